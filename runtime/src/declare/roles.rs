//! Roles: how the engine finds the ops that it emits, such as `add`. The engine names no op, so each op set says which
//! of its ops plays each role.

use super::{Op, Primitive, Rule};
use crate::prelude::*;

/// A rule table made by `primitive_set!`, which is the only way to implement this trait. A trace takes its operators
/// from an op set.
pub trait OpSet: Sized + 'static {
    #[doc(hidden)]
    fn roles() -> &'static Roles;
    #[doc(hidden)]
    fn from_rule(rule: &Rule) -> Option<Self>;
}

/// The default set of an op that is declared directly on the runtime crate and names no set.
pub enum NoOps {}

impl OpSet for NoOps {
    fn roles() -> &'static Roles {
        &Roles::NONE
    }

    fn from_rule(_: &Rule) -> Option<Self> {
        None
    }
}

/// Builds a primitive from a tuple of its parameters.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot play this role, which needs the parameters `{Params}`",
    label = "has other parameters"
)]
pub trait FromParams<Params> {
    /// The primitive with these parameters.
    fn from_params(params: Params) -> Self;
}

/// The op that plays one role.
pub struct RoleOp<Params> {
    rule: &'static Rule,
    make: fn(Params) -> Op,
}

impl<Params> RoleOp<Params> {
    /// Assigns `P` to the role.
    pub const fn of<P: Primitive + FromParams<Params>>() -> Option<Self> {
        Some(Self { rule: P::RULE, make: |params| Op::new(P::from_params(params)) })
    }
}

macro_rules! roles {
    ($($role:ident $Operator:ident),*; $($other:ident $params:ty),*) => {
        /// The roles of one set.
        pub struct Roles {
            /// The name of the set.
            pub set: &'static str,
            $(#[doc = concat!("`#[role(", stringify!($role), ")]`.")] pub $role: Option<RoleOp<()>>,)*
            $(#[doc = concat!("`#[role(", stringify!($other), ")]`.")] pub $other: Option<RoleOp<$params>>,)*
        }

        /// A role whose op has no parameters.
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum Operator {
            $($Operator,)*
        }

        impl Roles {
            /// A set with no roles.
            pub const NONE: Self = Self { set: "NoOps", $($role: None,)* $($other: None,)* };

            pub(crate) fn operator(&self, operator: Operator) -> Result<Op> {
                match operator {
                    $(Operator::$Operator => self.make(&self.$role, stringify!($role), ()),)*
                }
            }

            /// Whether `op` plays this role.
            pub(crate) fn plays(&self, op: &Op, operator: Operator) -> bool {
                match operator {
                    $(Operator::$Operator => self.$role.as_ref().is_some_and(|role| role.rule == op.rule()),)*
                }
            }

            $(pub(crate) fn $other(&self, params: $params) -> Result<Op> {
                self.make(&self.$other, stringify!($other), params)
            })*
        }
    };
}

// The macro crate repeats these names for its error messages. Keep the two lists in step.
roles! {
    add Add, sub Sub, mul Mul, div Div, rem Rem, neg Neg, and And, or Or, xor Xor, not Not, shl Shl, shr Shr,
    strong_mul StrongMul, strong_div StrongDiv, recip Recip, eq Eq, select Select, stop_gradient StopGradient,
    abs Abs, sqrt Sqrt, exp Exp, exp2 Exp2, expm1 Expm1, log Log, log2 Log2, log10 Log10, cbrt Cbrt, log1p Log1p, pow Pow, sin Sin, cos Cos,
    tan Tan, asin Asin, acos Acos, atan Atan, atan2 Atan2, hypot Hypot, sinh Sinh, cosh Cosh, tanh Tanh,
    asinh Asinh, acosh Acosh, atanh Atanh, erf Erf, erfc Erfc, floor Floor, ceil Ceil, round Round, minimum Minimum,
    maximum Maximum, real Real, imag Imag, conj Conj, clz Clz, mul_hi MulHi, update_slice UpdateSlice;
    broadcast (Shape, Vec<usize>), sum (Vec<usize>,), convert (DType,), iota (DType, Shape, usize),
    reshape (Shape,), slice (Vec<usize>, Vec<usize>, Vec<usize>), concatenate (usize,), take (usize,),
    argmax (usize,), integer_pow (i32,), bitcast (DType,), less (bool,), dynamic_slice (Shape,)
}

impl Roles {
    pub(crate) fn is_reshape(&self, op: &Op) -> bool {
        self.reshape.as_ref().is_some_and(|role| role.rule == op.rule())
    }

    pub(crate) fn is_take(&self, op: &Op) -> bool {
        self.take.as_ref().is_some_and(|role| role.rule == op.rule())
    }

    fn make<Params>(&self, role: &Option<RoleOp<Params>>, name: &str, params: Params) -> Result<Op> {
        let Some(role) = role else {
            bail!(ErrorKind::MissingOp => "the set `{}` has no op for this: mark one with `#[role({name})]`", self.set)
        };
        Ok((role.make)(params))
    }
}
