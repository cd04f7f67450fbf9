//! Arithmetic on tensors as flat lists of complex numbers.

use num_complex::Complex;

use crate::declare::Rng;
use crate::graph::Graph;
use crate::prelude::*;

pub type C64 = Complex<f64>;

pub fn elements(tensors: &[Tensor]) -> Vec<C64> {
    let literals =
        tensors.iter().flat_map(|tensor| (0..tensor.shape().size()).map(|at| tensor.data().get(at)));
    literals.map(|literal| Complex::new(literal.re(), literal.im())).collect()
}

pub fn from_elements(ty: &Type, elements: impl Iterator<Item = C64>) -> Result<Tensor> {
    Tensor::new(ty.shape(), elements.take(ty.size()).collect())?.convert(ty.dtype())
}

/// `x + factor·dx`, in the type of `x`.
pub fn add_scaled(x: &Tensor, factor: f64, dx: &Tensor) -> Result<Tensor> {
    let [start, step] = [x, dx].map(|tensor| elements(std::slice::from_ref(tensor)));
    from_elements(&x.ty(), start.into_iter().zip(step).map(|(x, dx)| x + factor * dx))
}

pub fn is_finite(tensor: &Tensor) -> bool {
    elements(std::slice::from_ref(tensor)).iter().all(|z| z.is_finite())
}

/// The largest finite magnitude.
pub fn largest(numbers: &[C64]) -> f64 {
    numbers.iter().map(|z| z.norm()).filter(|norm| norm.is_finite()).fold(0.0, f64::max)
}

/// The first position at which `want` is finite and `got` is not within `allowed` of it.
pub fn first_mismatch(got: &[C64], want: &[C64], allowed: f64) -> Option<usize> {
    let agrees = |at: usize| !want[at].is_finite() || (got[at] - want[at]).norm() <= allowed;
    (0..want.len()).find(|&at| !agrees(at))
}

/// `Re⟨a, b⟩`, and the sum of the magnitudes of its terms.
pub fn inner(a: &[C64], b: &[C64]) -> (f64, f64) {
    let terms = a.iter().zip(b).map(|(a, b)| a.conj() * b);
    terms.fold((0.0, 0.0), |(sum, size), term| (sum + term.re, size + term.norm()))
}

/// Whether two results of [`inner`] are finite and agree, relative to the magnitudes of their terms.
pub fn products_agree(a: (f64, f64), b: (f64, f64), tolerance: f64, slack: f64) -> bool {
    (a.0 - b.0).abs() <= tolerance * (a.1 + b.1) + slack && (a.1 + b.1).is_finite()
}

/// Zeros in place of all the seeds but one.
pub fn only(seeds: &[Tensor], kept: usize) -> Result<Vec<Tensor>> {
    seeds
        .iter()
        .enumerate()
        .map(|(at, seed)| if at == kept { Ok(seed.clone()) } else { Tensor::zeros(seed.ty()) })
        .collect()
}

pub fn directions(types: &[Type], rng: &mut Rng) -> Result<Vec<Tensor>> {
    types.iter().map(|ty| rng.direction(ty)).collect()
}

pub fn show(number: C64) -> String {
    if number.im == 0.0 { format!("{:?}", number.re) } else { format!("{:?}{:+?}i", number.re, number.im) }
}

pub fn show_tensor(tensor: &Tensor) -> String {
    if tensor.rank() == 0 { tensor.data().get(0).display(tensor.dtype()) } else { format!("{tensor:?}") }
}

pub fn show_all(tensors: &[Tensor]) -> String {
    list(tensors.iter().map(show_tensor))
}

/// Describes a position in the flat list as an element of an output.
pub fn locate(tensors: &[Tensor], mut position: usize) -> String {
    let is_before =
        |tensor: &&Tensor| position.checked_sub(tensor.shape().size()).map(|rest| position = rest).is_some();
    let output = tensors.iter().take_while(is_before).count();
    format!("element {position} of output {output}")
}

pub fn run(graph: &Graph, inputs: &[&[Tensor]]) -> Result<Vec<Tensor>> {
    graph.interpret(&Vec::from_iter(inputs.iter().copied().flatten()))
}

/// The same graph with only its real and complex outputs.
pub fn differentiable_part(graph: &Graph) -> Graph {
    let is_differentiable = |&output: &ValueId| graph.nodes.ty(output).dtype().is_differentiable();
    graph.with_outputs(&Vec::from_iter(graph.outputs.iter().copied().filter(is_differentiable)))
}

/// The tolerances and step sizes for the least precise type in a graph.
#[derive(Clone, Copy)]
pub struct Precision {
    pub epsilon: f64,
    /// The relative error that a few hundred roundings may add up to.
    pub rounding: f64,
    /// Below this, a number may have lost digits by underflow on its way.
    pub tiny: f64,
    /// The relative difference allowed between a rule and finite differences, or another algorithm.
    pub tolerance: f64,
    /// The relative steps for finite differences. Those after the first three serve only to settle a doubt.
    pub steps: &'static [f64],
}

impl Precision {
    pub fn of(graph: &Graph) -> Self {
        let mut types = graph.nodes.iter().flat_map(|node| &node.def.results);
        if types.any(|ty| ty.dtype().real() == DType::F32) {
            let (epsilon, steps) = (f32::EPSILON.into(), &[2e-2, 2e-3, 1e-1, 6e-3, 2e-4]);
            return Self { epsilon, rounding: 512.0 * epsilon, tiny: 1e-24, tolerance: 1e-3, steps };
        }
        let (epsilon, steps) = (f64::EPSILON, &[1e-3, 1e-5, 1e-1, 1e-2, 1e-4, 1e-7, 1e-9]);
        Self { epsilon, rounding: 4096.0 * epsilon, tiny: 1e-276, tolerance: 1e-7, steps }
    }
}
