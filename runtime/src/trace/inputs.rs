//! Declares the inputs of a trace from a list of types.

use super::{Var, with_builder};
use crate::prelude::*;

/// The input types of a trace: an array, a `Vec` or a slice.
pub trait TraceInputs: Sealed {
    /// What the closure gets: an array of [`Var`]s for an array of types, else a `Vec`.
    type Vars;
    #[doc(hidden)]
    fn declare(self) -> Result<Self::Vars>;
}

pub trait Sealed {}

impl Sealed for &[Type] {}
impl Sealed for Vec<Type> {}
impl<const N: usize> Sealed for [Type; N] {}

impl TraceInputs for &[Type] {
    type Vars = Vec<Var>;

    fn declare(self) -> Result<Vec<Var>> {
        let vars = self.iter().enumerate().map(|(position, ty)| {
            ty.check_size().map_err(|error| error.within(format_args!("input {position} of the trace")))?;
            Ok(Var::new(with_builder(|builder| builder.input(ty.clone()))))
        });
        vars.collect()
    }
}

impl TraceInputs for Vec<Type> {
    type Vars = Vec<Var>;

    fn declare(self) -> Result<Vec<Var>> {
        self[..].declare()
    }
}

impl<const N: usize> TraceInputs for [Type; N] {
    type Vars = [Var; N];

    fn declare(self) -> Result<[Var; N]> {
        let vars = self[..].declare()?;
        Ok(std::array::from_fn(|index| vars[index]))
    }
}
