//! Optimisers over any structure, for traced and eager values.
//!
//! An optimiser is itself a structure. So it passes through [`compile`] with its model, both are updated in place, and it can be saved.
//!
//! ```
//! use primula::optim::AdamW;
//! use primula::prelude::*;
//!
//! let model = Tensor::from([3.0_f32, -2.0]);
//! let mut state = (AdamW::new(&model, 0.1)?, model);
//! let step = compile(&state, |(optimiser, model)| optimiser.step(&model, &grad(&model, |x| (x - 1).powi(2).sum())))?;
//! for _ in 0..300 {
//!     state = step.run(state)?;
//! }
//! assert!(state.1.as_slice::<f32>()?.iter().all(|x| (x - 1.0).abs() < 0.01));
//! # Ok::<(), primula::Error>(())
//! ```

use crate::prelude::*;

/// Gradient descent with momentum, as PyTorch's `SGD` does it. `M` is the model's structure, and `T` a leaf.
#[derive(Clone, Debug, Tree)]
pub struct Sgd<M, T = Tensor> {
    /// The learning rate. It is a leaf, so a schedule can change it without compiling again.
    pub rate: T,
    /// The decaying sum of the gradients.
    pub velocity: M,
    /// How much of the velocity is kept at each step.
    #[tree(setting)]
    pub momentum: f64,
}

/// Adam with decoupled weight decay, as PyTorch's `AdamW` does it. `M` is the model's structure, and `T` a leaf.
#[derive(Clone, Debug, Tree)]
pub struct AdamW<M, T = Tensor> {
    /// The learning rate. It is a leaf, so a schedule can change it without compiling again.
    pub rate: T,
    /// The number of steps so far.
    pub steps: T,
    /// The moving averages of the gradients.
    pub means: M,
    /// The moving averages of their squares. The two parts of a complex number are squared apart.
    pub squares: M,
    /// How much of each of those is kept at each step. They start as 0.9 and 0.999.
    #[tree(setting)]
    pub betas: (f64, f64),
    /// What is added to the root of the squares. It starts as 10⁻⁸.
    #[tree(setting)]
    pub epsilon: f64,
    /// Each step shrinks the weights by this times the rate. It starts as 0.01.
    #[tree(setting)]
    pub weight_decay: f64,
}

fn zeros_like<P: Parameters>(model: &P) -> Result<P> {
    model.try_map_leaves(|weight| Tensor::zeros(weight.ty()))
}

/// The leaves of `other`, with the settings of the model, which may have changed since the optimiser was made.
///
/// A leaf of another shape or precision would broadcast, and silently change the model's, so it is an error.
fn matched<V: Value, M: Vars<V>>(model: &M, noun: &str, other: &M) -> Result<M> {
    let (names, leaves) = (model.leaf_names(), other.leaves());
    if names != other.leaf_names() {
        model.zip_leaves(other, |_, _| ())?;
    }
    for ((name, weight), leaf) in names.into_iter().zip(model.leaves()).zip(&leaves) {
        let (own, other) = (weight.ty(), leaf.ty());
        if own != other || !own.dtype().is_differentiable() {
            weight.__check().and(leaf.__check())?;
            ensure!(own == other, "step: the weight `{name}` is {own}, but its {noun} is {other}");
            bail!("step: the weight `{name}` is {own}, and only reals and complex numbers have gradients");
        }
    }
    let mut leaves = leaves.into_iter();
    Ok(model.map_leaves(|_| leaves.next().expect("equal names are as many")))
}

/// Applies a real function to two reals, or to each part of two complex numbers.
fn by_parts<V: Value>(a: &V, b: &V, f: impl Fn(&V, &V) -> V) -> V {
    if a.dtype() == a.dtype().real() {
        return f(a, b);
    }
    f(&a.re(), &b.re()) + f(&a.im(), &b.im()) * V::lift(Tensor::scalar(Complex::<f32>::I))
}

/// A scalar in the precision of a weight, which it would otherwise promote.
fn like<V: Value>(weight: &V, scalar: &V) -> V {
    scalar.convert(weight.dtype().real())
}

impl<P: Parameters> Sgd<P> {
    /// An optimiser at rest, for a model like this one.
    pub fn new(model: &P, rate: f64, momentum: f64) -> Result<Self> {
        Ok(Self { rate: rate.into(), velocity: zeros_like(model)?, momentum })
    }
}

impl<M: Vars<V>, V: Value> Sgd<M, V> {
    /// The optimiser and the model after one step.
    pub fn step(self, model: &M, slopes: &M) -> Result<(Self, M)> {
        let slopes = &matched(model, "gradient", slopes)?;
        let velocity = matched(model, "velocity", &self.velocity)?
            .zip_leaves(slopes, |velocity, slope| velocity * self.momentum + slope)?;
        let model =
            model.zip_leaves(&velocity, |weight, velocity| weight - like(weight, &self.rate) * velocity)?;
        Ok((Self { velocity, ..self }, model))
    }
}

impl<P: Parameters> AdamW<P> {
    /// An optimiser that has taken no step, for a model like this one.
    pub fn new(model: &P, rate: f64) -> Result<Self> {
        let (means, squares) = (zeros_like(model)?, zeros_like(model)?);
        Ok(Self {
            rate: rate.into(),
            steps: 0.0.into(),
            means,
            squares,
            betas: (0.9, 0.999),
            epsilon: 1e-8,
            weight_decay: 0.01,
        })
    }
}

impl<M: Vars<V>, V: Value> AdamW<M, V> {
    /// The optimiser and the model after one step.
    pub fn step(self, model: &M, slopes: &M) -> Result<(Self, M)> {
        let slopes = &matched(model, "gradient", slopes)?;
        let ((first, second), steps) = (self.betas, &self.steps + 1);
        let means = matched(model, "mean", &self.means)?
            .zip_leaves(slopes, |mean, slope| mean * first + slope * (1.0 - first))?;
        let squares = matched(model, "mean square", &self.squares)?.zip_leaves(slopes, |square, slope| {
            square * second + by_parts(slope, slope, |a, b| a * b) * (1.0 - second)
        })?;
        // The averages start from zero, and these undo that bias.
        let (length, scale) = (&self.rate / (1.0 - pow(first, &steps)), rsqrt(1.0 - pow(second, &steps)));
        let kept = 1.0 - &self.rate * self.weight_decay;
        let model = model.zip_leaves((&means, &squares), |weight, (mean, square)| {
            let (length, scale) = (like(weight, &length), like(weight, &scale));
            weight * like(weight, &kept)
                - by_parts(mean, square, |mean, square| {
                    &length * mean / (square.sqrt() * &scale + self.epsilon)
                })
        })?;
        Ok((Self { steps, means, squares, ..self }, model))
    }
}
