//! Plans for Fourier transforms. None of them scales its result.

use std::sync::Arc;

use realfft::RealFftPlanner;
pub use realfft::{ComplexToReal, RealToComplex};
pub use rustfft::Fft;
use rustfft::{FftDirection, FftNum, FftPlanner};

/// A real type that has planners.
pub trait Plans: FftNum {
    /// The transform of `n` complex numbers, or its inverse.
    fn complex(n: usize, is_inverse: bool) -> Arc<dyn Fft<Self>>;
    /// The transform of `n` real numbers.
    fn from_real(n: usize) -> Arc<dyn RealToComplex<Self>>;
    /// The inverse transform that gives `n` real numbers.
    fn to_real(n: usize) -> Arc<dyn ComplexToReal<Self>>;
}

macro_rules! plans {
    ($($Real:ty),*) => {$(
        impl Plans for $Real {
            #[inline(never)]
            fn complex(n: usize, is_inverse: bool) -> Arc<dyn Fft<Self>> {
                FftPlanner::new().plan_fft(n, if is_inverse { FftDirection::Inverse } else { FftDirection::Forward })
            }

            #[inline(never)]
            fn from_real(n: usize) -> Arc<dyn RealToComplex<Self>> {
                RealFftPlanner::new().plan_fft_forward(n)
            }

            #[inline(never)]
            fn to_real(n: usize) -> Arc<dyn ComplexToReal<Self>> {
                RealFftPlanner::new().plan_fft_inverse(n)
            }
        }
    )*};
}

plans!(f32, f64);
