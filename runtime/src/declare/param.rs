//! Compares and hashes parameters: by `Eq` and `Hash` where the type has them, else floats by bits.
//!
//! `(&Param(&value)).key()` picks between the two by method resolution, which tries [`ByEq`] first.

use std::any::Any;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use num_complex::Complex;
use primula_ir::Shape;

/// The name and value of each parameter of an op.
pub type Params<'a> = Vec<(&'static str, &'a dyn fmt::Debug)>;

/// Prints an op as `derive(Debug)` would.
pub fn debug(f: &mut fmt::Formatter<'_>, name: &str, params: Params<'_>) -> fmt::Result {
    params
        .into_iter()
        .fold(&mut f.debug_struct(name), |fields, (name, value)| fields.field(name, value))
        .finish()
}

/// Gives another shape for each, or fails.
pub type ShapeMap<'a> = &'a mut dyn FnMut(&Shape) -> Option<Shape>;

/// Replaces a parameter if it is a shape.
pub fn map_shape(param: &mut dyn Any, map: ShapeMap<'_>) -> Option<()> {
    if let Some(shape) = param.downcast_mut() {
        *shape = map(shape)?;
    }
    Some(())
}

/// Wraps a parameter so that method resolution can choose its comparison key.
pub struct Param<'a, T>(pub &'a T);

/// The key of a parameter that is `Eq + Hash`.
pub trait ByEq<'a, T> {
    /// The value itself.
    fn key(&self) -> &'a T;
}

impl<'a, T: Eq + Hash> ByEq<'a, T> for Param<'a, T> {
    fn key(&self) -> &'a T {
        self.0
    }
}

/// The key of any other parameter.
pub trait ByBits<T> {
    /// The bits of every float in the value.
    fn key(&self) -> Vec<u64>
    where
        T: FloatParam;
}

impl<T> ByBits<T> for &Param<'_, T> {
    fn key(&self) -> Vec<u64>
    where
        T: FloatParam,
    {
        let mut bits = Vec::new();
        self.0.push_bits(&mut bits);
        bits
    }
}

/// Floats, and containers of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a `#[param]`",
    label = "not `Eq + Hash`",
    note = "graphs share equal ops, so write `#[derive(Clone, Debug, PartialEq, Eq, Hash)]` on the type",
    note = "if it is large or holds floats, write `Shared<{Self}>`, which is compared by its address"
)]
pub trait FloatParam {
    /// Appends words that identify the value.
    fn push_bits(&self, bits: &mut Vec<u64>);
}

macro_rules! float_params {
    ($([$($generics:tt)*] $Type:ty, |$value:ident, $bits:ident| $body:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> FloatParam for $Type {
            fn push_bits(&self, $bits: &mut Vec<u64>) {
                let $value = self;
                $body;
            }
        }
    )*};
}

float_params! {
    [] f64, |x, bits| bits.push(x.to_bits());
    [] f32, |x, bits| bits.push(x.to_bits().into());
    [T: FloatParam + Copy] Complex<T>, |z, bits| (z.re, z.im).push_bits(bits);
    [T: FloatParam] [T], |items, bits| {
        bits.push(items.len() as u64);
        items.iter().for_each(|item| item.push_bits(bits))
    };
    [T: FloatParam, const N: usize] [T; N], |items, bits| items.as_slice().push_bits(bits);
    [T: FloatParam] Vec<T>, |items, bits| items.as_slice().push_bits(bits);
    [T: FloatParam] Option<T>, |item, bits| item.as_slice().push_bits(bits);
    [T: FloatParam + ?Sized] Arc<T>, |shared, bits| (**shared).push_bits(bits);
}

macro_rules! tuple_params {
    ($count:literal $($A:ident $a:ident)*) => {
        float_params! {
            [$($A: FloatParam),*] ($($A,)*), |members, bits| {
                let ($($a,)*) = members;
                $($a.push_bits(bits);)*
            };
        }
    };
}

for_each_tuple!(tuple_params);
