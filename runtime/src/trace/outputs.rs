//! The shapes of a traced closure's argument and result.

use super::{Arg, Constant, Var, with_builder};
use crate::array::{Tensor, Type};
use crate::error::Result;
use crate::primitive::Results;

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

/// What a traced closure returns: a value, or a tuple, array, `Vec` or `Result` of them.
#[diagnostic::on_unimplemented(
    message = "a traced closure cannot return `{Self}`",
    note = "return a `Var`, or a tuple, an array or a `Vec` of them"
)]
pub trait TraceOutputs {
    #[doc(hidden)]
    fn collect(self, outputs: &mut Vec<Arg>) -> Result<()>;
}

macro_rules! leaves {
    ($($Leaf:ident),*) => {$(
        impl TraceOutputs for $Leaf {
            fn collect(self, outputs: &mut Vec<Arg>) -> Result<()> {
                outputs.push(Arg::$Leaf(self));
                Ok(())
            }
        }
    )*};
}

leaves!(Var, Constant, Tensor);

impl<T: TraceOutputs> TraceOutputs for Result<T> {
    fn collect(self, outputs: &mut Vec<Arg>) -> Result<()> {
        self?.collect(outputs)
    }
}

impl<T: TraceOutputs> TraceOutputs for Vec<T> {
    fn collect(self, outputs: &mut Vec<Arg>) -> Result<()> {
        self.into_iter().try_for_each(|member| member.collect(outputs))
    }
}

impl<T: TraceOutputs, const N: usize> TraceOutputs for [T; N] {
    fn collect(self, outputs: &mut Vec<Arg>) -> Result<()> {
        Vec::from(self).collect(outputs)
    }
}

macro_rules! tuple_outputs {
    ($count:literal $($A:ident $a:ident)*) => {
        impl<$($A: TraceOutputs),*> TraceOutputs for ($($A,)*) {
            fn collect(self, outputs: &mut Vec<Arg>) -> Result<()> {
                let ($($a,)*) = self;
                $($a.collect(outputs)?;)*
                Ok(())
            }
        }
    };
}

for_each_tuple!(tuple_outputs);

impl Results<Var, 1> for Var {
    fn into_results(self) -> Result<Vec<Var>> {
        Ok(vec![self])
    }
}

impl TryFrom<Constant> for Var {
    type Error = crate::Error;

    /// Joins the current trace, for code that needs a `Var` itself and not any operand.
    fn try_from(constant: Constant) -> Result<Self> {
        constant.check()?;
        let joined = super::frame::deferring(|| {
            Ok(Self::new(constant.join()?).weak_if(constant.is_weak || constant.literal.is_some()))
        });
        joined.ok_or_else(|| crate::Error::new("a constant can become a `Var` only inside a trace"))
    }
}
