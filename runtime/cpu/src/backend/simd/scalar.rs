//! Scalar math functions whose results are bit-identical to the vector forms.
//!
//! The same value may be computed in a vector loop in one place and as a scalar in another, as when a backward pass
//! recomputes it. Calling `libm` for the scalar would change its last bit, and with that the outcome of a comparison.

use primula_ir::Math;

use super::vector::{Native, Vector, VectorOperand, methods, native_items};
use super::{Level, logarithm, with_function, with_simd};

/// A function that machine code can call.
#[cfg(target_arch = "x86_64")]
pub type Callable<T> = extern "sysv64" fn(T, T) -> T;
#[cfg(not(target_arch = "x86_64"))]
pub type Callable<T> = extern "C" fn(T, T) -> T;

/// Wraps an expression on two vectors as a [`Callable`].
macro_rules! callable {
    ($T:ty, |$x:ident, $y:pat_param| $body:expr) => {{
        #[inline(always)]
        fn on_lanes<V: Vector>($x: V, $y: V) -> V {
            $body
        }

        #[inline(always)]
        fn dispatch(x: $T, y: $T) -> $T {
            const HAS_FMA: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
            with_simd!(
                Level::new(), _simd => on_lanes(Native::<$T, HAS_FMA>(x), Native(y)).0,
                sse2 => on_lanes(Native::<$T, false>(x), Native(y)).0
            )
        }

        #[cfg(target_arch = "x86_64")]
        extern "sysv64" fn call(x: $T, y: $T) -> $T {
            dispatch(x, y)
        }
        #[cfg(not(target_arch = "x86_64"))]
        extern "C" fn call(x: $T, y: $T) -> $T {
            dispatch(x, y)
        }
        call as Callable<$T>
    }};
}

/// `f32` or `f64`.
pub trait ScalarMath: Sized {
    /// A function of its first argument, which ignores the second.
    fn math(function: Math) -> Callable<Self>;
    /// The first argument to the power of the second.
    fn power() -> Callable<Self>;
}

macro_rules! floats {
    ($($float:ident),*) => {$(
        impl ScalarMath for $float {
            fn math(function: Math) -> Callable<Self> {
                with_function!(function, f => callable!($float, |x, _| f(x)))
            }

            fn power() -> Callable<Self> {
                callable!($float, |x, y| logarithm::pow(x, y))
            }
        }

        impl<const HAS_FMA: bool> Vector for Native<$float, HAS_FMA> {
            type Mask = bool;

            const IS_SCALAR: bool = true;

            native_items!($float, $float, wrapping_add, wrapping_sub);

            methods! {
                #[inline(always)] x;
                mul_add(a, b) -> Self = Self(if HAS_FMA { x.mul_add(a, b) } else { x * a + b });
                fused_mul_add(a, b) -> Self = Self(x.mul_add(a, b));
                eq(other) -> bool = x == other;
                lt(other) -> bool = x < other;
                gt(other) -> bool = x > other;
            }

            #[inline(always)]
            fn splat(self, value: f64) -> Self {
                Self(value as $float)
            }

            #[inline(always)]
            fn unless(self, mask: bool, other: impl VectorOperand<Self>) -> Self {
                if mask { other.to_vector(self) } else { self }
            }

            #[inline(always)]
            fn is_clear(mask: bool) -> bool {
                !mask
            }

            #[inline(always)]
            fn unless_rare(self, mask: bool, function: fn(f64) -> f64, x: Self) -> Self {
                if mask { self.splat(function(x.0.into())) } else { self }
            }
        }
    )*};
}

floats!(f32, f64);
