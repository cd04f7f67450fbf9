//! Declares the inputs of a trace from a list of types.

use super::{Var, declare};
use crate::prelude::*;

/// The input types of a trace: an array, a `Vec` or a slice.
pub trait TraceInputs: Sealed + AsRef<[Type]> {
    /// What the closure gets: an array of [`Var`]s for an array of types, else a `Vec`.
    type Vars: TryFrom<Vec<Var>>;
}

pub trait Sealed {}

impl Sealed for &[Type] {}
impl Sealed for Vec<Type> {}
impl<const N: usize> Sealed for [Type; N] {}

impl TraceInputs for &[Type] {
    type Vars = Vec<Var>;
}

impl TraceInputs for Vec<Type> {
    type Vars = Vec<Var>;
}

impl<const N: usize> TraceInputs for [Type; N] {
    type Vars = [Var; N];
}

pub(super) fn declare_inputs<I: TraceInputs>(types: I) -> Result<I::Vars> {
    for (position, ty) in types.as_ref().iter().enumerate() {
        ty.check_size().map_err(|error| error.within(format_args!("input {position} of the trace")))?;
    }
    let vars = Vec::from_iter(declare(types.as_ref().to_vec()).into_iter().map(Var::new));
    Ok(vars.try_into().ok().expect("there is one for each type"))
}
