//! Eager mode: each op runs at once, on a tape that was made for its signature.
//!
//! An [`Eager`] is a [`handle`] on an [`array`](mod@array), which has a layer for each derivative that tracks it.
//! Its elements are a tensor or a [`view`] of one. [`operands`] makes it an operand of ops, [`transforms`] differentiates closures on
//! it, and [`control`] branches and loops.

mod array;
mod control;
mod handle;
mod operands;
mod transforms;
mod view;

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::{Arc, Mutex, PoisonError};

use primula_ir::AnyScalar;

use self::array::{Array, Dispatcher, GradSlot, Link, Mark};
use self::handle::{Handle, State};
use crate::autograd::{BackwardOptions, backward};
use crate::declare::OpSet;
use crate::prelude::*;
use crate::trace::scope::DerivativeLevel;
use crate::trace::{Arg, Computed, Constant, Fixed, Operand};

/// A tensor on which ops run at once, with the operators of the set `S`.
///
/// A value computed from a [`leaf`](Self::leaf) records its history, so that [`backward`](Self::backward) can find the
/// gradients. An op that fails gives a value that holds the error. Later ops propagate the error, and reading the value
/// returns it.
pub struct Eager<S> {
    handle: Handle,
    set: PhantomData<fn() -> S>,
}

impl<S: OpSet> Eager<S> {
    fn wrap(handle: Handle) -> Self {
        Self { handle, set: PhantomData }
    }

    /// A value that requires a gradient. Clones share the gradient, and see each update by [`set`](Self::set).
    #[track_caller]
    pub fn leaf(tensor: impl Into<Tensor>) -> Self {
        let tensor = tensor.into();
        Self::wrap(match Link::leaf(GradSlot::default(), tensor.ty()) {
            Ok(link) => {
                let array = Array::Plain(tensor).under(&DerivativeLevel::LEAVES, Some(Mark::History(link)));
                Handle { state: State::Leaf(Arc::new(Mutex::new(array))), is_weak: false }
            }
            Err(error) => Handle::new(Err(error.within("leaf").at(Location::caller()))),
        })
    }

    /// The elements, or the error of the first op that failed while computing them.
    pub fn tensor(&self) -> Result<Tensor> {
        self.handle.array()?.checked("the value")?.tensor().map(Cow::into_owned)
    }

    /// The only element, as [`Tensor::item`] gives it.
    pub fn item<T: AnyScalar>(&self) -> Result<T> {
        self.handle.array()?.checked("the value")?.tensor()?.item()
    }

    /// The element type and shape. After an op has failed, they are only a guess.
    pub fn ty(&self) -> Type {
        self.handle.ty()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty().dtype()
    }

    /// The extents.
    pub fn shape(&self) -> Shape {
        self.ty().shape().clone()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.ty().rank()
    }

    /// Whether a derivative tracks this value, because it comes from a leaf or from the argument of `grad` or `jvp`.
    pub fn requires_grad(&self) -> bool {
        self.handle.array().is_ok_and(|array| array.level().is_some())
    }

    /// The same elements, as a constant to every derivative. The result keeps no history alive.
    #[must_use]
    pub fn detach(&self) -> Self {
        Self::wrap(Handle {
            is_weak: self.handle.is_weak,
            ..Handle::new(self.handle.array().map(|array| array.bottom().clone()))
        })
    }

    /// Adds the gradient of this real scalar to the gradient of each leaf that it depends on.
    ///
    /// The recorded ops are freed on the way, so a second pass through any of them is an error. After an error, no
    /// gradient has changed.
    pub fn backward(&self) -> Result<()> {
        self.backward_with(BackwardOptions::new())
    }

    /// [`backward`](Self::backward) from a seed, or keeping the graph.
    pub fn backward_with(&self, BackwardOptions { seed, keeps_graph }: BackwardOptions) -> Result<()> {
        let array = self.handle.array()?;
        ensure!(
            array.level() <= Some(0),
            "backward: this value comes from the argument of a `grad`, `vjp` or `jvp`, whose derivative would be lost; \
             use `grad` inside such a closure, and `backward` outside"
        );
        array.checked("backward: the loss")?;
        let (below, mark) = array.split(0);
        let options = BackwardOptions { seed: seed.map(Array::Plain), keeps_graph };
        backward(&mut Dispatcher::new(S::roles(), None), below, mark.and_then(Mark::link), options)
            .map_err(|error| error.within("backward"))
    }

    /// The sum of this leaf's gradients, or an error if no backward pass has reached it since it was reset.
    pub fn grad(&self) -> Result<Tensor> {
        self.gradient("grad", |slot| slot.clone())
    }

    /// Like [`grad`](Self::grad), but also resets the gradient.
    pub fn take_grad(&self) -> Result<Tensor> {
        self.gradient("take_grad", Option::take)
    }

    /// Forgets this leaf's gradient, if it has one.
    pub fn reset_grad(&self) -> Result<()> {
        self.with_slot("reset_grad", |slot| *slot = None)
    }

    /// Replaces the elements of this leaf and its clones by others of the same type, as an optimiser's step does.
    ///
    /// The leaf keeps its gradient, and takes no history from `value`. Ops that have run keep the elements that they saw.
    pub fn set(&self, value: impl Into<Self>) -> Result<()> {
        let tensor = value.into().tensor()?;
        let (shared, link) = self.as_leaf("set")?;
        let ty = self.ty();
        ensure!(tensor.has_type(&ty), "set: the leaf is {ty}, but the value is {}", tensor.ty());
        let array = Array::Plain(tensor).under(&DerivativeLevel::LEAVES, Some(Mark::History(link)));
        *shared.lock().unwrap_or_else(PoisonError::into_inner) = array;
        Ok(())
    }

    /// How many tapes this thread has compiled for eager calls. A tape that it adapts from a template does not count.
    pub fn compilations() -> usize {
        crate::compile::signatures::compilations()
    }

    fn as_leaf(&self, name: &str) -> Result<(&Mutex<Array>, Link)> {
        match (&self.handle.state, self.handle.array()?.split(0).1.and_then(Mark::link)) {
            (State::Leaf(shared), Some(link)) => Ok((shared, link.clone())),
            _ => bail!(
                "{name}: this {} is not a leaf; make one with `Eager::leaf`, and update it with `set`, not `-=`",
                self.ty()
            ),
        }
    }

    fn with_slot<T>(&self, name: &str, f: impl FnOnce(&mut Option<Array>) -> T) -> Result<T> {
        let (_, link) = self.as_leaf(name)?;
        Ok(f(&mut link.slot().expect("a leaf has a slot").lock()))
    }

    fn gradient(&self, name: &str, read: fn(&mut Option<Array>) -> Option<Array>) -> Result<Tensor> {
        let Some(array) = self.with_slot(name, read)? else {
            bail!("{name}: no backward pass has reached this leaf since it was made or reset")
        };
        Ok(array.tensor()?.into_owned())
    }

    /// Converts any operand that is not traced.
    fn of(operand: &impl Operand<Linearity = Fixed>) -> Self {
        Self::wrap(Handle::of(&Arg::of(operand)))
    }
}

impl<S> Clone for Eager<S> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), set: PhantomData }
    }
}

impl<S: OpSet> From<&Self> for Eager<S> {
    fn from(value: &Self) -> Self {
        value.clone()
    }
}

macro_rules! conversions {
    ($($From:ty),*) => {$(
        impl<S: OpSet> From<$From> for Eager<S> {
            /// A value that requires no gradient.
            fn from(source: $From) -> Self {
                Self::of(&source)
            }
        }
    )*};
}

conversions!(Tensor, &Tensor, Constant);

impl<S: OpSet> fmt::Debug for Eager<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tensor() {
            Ok(tensor) if self.requires_grad() => write!(f, "Eager({tensor:?}, requires a gradient)"),
            Ok(tensor) => write!(f, "Eager({tensor:?})"),
            Err(error) => write!(f, "Eager(error: {error})"),
        }
    }
}

impl<S: OpSet> fmt::Display for Eager<S> {
    /// Prints the tensor, or the error.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tensor() {
            Ok(tensor) => fmt::Display::fmt(&tensor, f),
            Err(error) => write!(f, "error: {error}"),
        }
    }
}
