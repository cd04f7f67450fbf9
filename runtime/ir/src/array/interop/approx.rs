//! Approximate equality of tensors, through the traits of the `approx` crate.

use approx::{AbsDiffEq, RelativeEq, UlpsEq};

use crate::prelude::*;

/// Compares two tensors of one type by each part of each element, in the tensors' own precision. Integers and bools
/// must be equal.
fn all_pairs(
    a: &Tensor,
    b: &Tensor,
    single: impl Fn(&f32, &f32) -> bool,
    double: impl Fn(&f64, &f64) -> bool,
) -> bool {
    fn all<T: bytemuck::Pod>(tensors: [&Tensor; 2], agree: impl Fn(&T, &T) -> bool) -> bool {
        let [a, b] = tensors.map(|tensor| bytemuck::cast_slice::<u8, T>(tensor.data().bytes()));
        a.iter().zip(b).all(|(a, b)| agree(a, b))
    }
    a.has_type(b.type_ref())
        && match a.dtype().real() {
            DType::F32 => all([a, b], single),
            DType::F64 => all([a, b], double),
            _ => a == b,
        }
}

/// Converts a tolerance to `f32`. The default, `f64::EPSILON`, becomes `f32::EPSILON`.
fn single(tolerance: f64) -> f32 {
    if tolerance == f64::EPSILON { f32::EPSILON } else { tolerance as f32 }
}

/// Tensors of different types are never close. The default tolerances are those of the elements.
impl AbsDiffEq for Tensor {
    type Epsilon = f64;

    fn default_epsilon() -> f64 {
        f64::EPSILON
    }

    fn abs_diff_eq(&self, other: &Self, epsilon: f64) -> bool {
        all_pairs(self, other, |a, b| a.abs_diff_eq(b, single(epsilon)), |a, b| a.abs_diff_eq(b, epsilon))
    }
}

impl RelativeEq for Tensor {
    fn default_max_relative() -> f64 {
        f64::EPSILON
    }

    fn relative_eq(&self, other: &Self, epsilon: f64, relative: f64) -> bool {
        let singles = |a: &f32, b: &f32| a.relative_eq(b, single(epsilon), single(relative));
        all_pairs(self, other, singles, |a, b| a.relative_eq(b, epsilon, relative))
    }
}

impl UlpsEq for Tensor {
    fn default_max_ulps() -> u32 {
        f64::default_max_ulps()
    }

    fn ulps_eq(&self, other: &Self, epsilon: f64, ulps: u32) -> bool {
        all_pairs(self, other, |a, b| a.ulps_eq(b, single(epsilon), ulps), |a, b| a.ulps_eq(b, epsilon, ulps))
    }
}
