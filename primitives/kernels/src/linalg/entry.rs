//! The arithmetic that the kernels need of an element.

use std::ops::Neg;

use faer::traits::ComplexField;
use faer::{MatMut, MatRef, unzip, zip};
use num_complex::Complex;
use num_traits::NumAssign;

/// A complex number in double precision, in which scales and phases are computed for every element type.
pub type Wide = Complex<f64>;

/// A real or complex element.
pub trait Entry: ComplexField + Copy + NumAssign + Neg<Output = Self> {
    /// The type of the same kind in double precision.
    type Double: Entry;

    const EPSILON: f64;

    fn widen(self) -> Wide;
    /// A real type keeps the real part.
    fn narrow(wide: Wide) -> Self;
    fn conjugate(self) -> Self;
    /// Multiplies each part by a real number.
    fn times(self, factor: f64) -> Self;
    /// A quotient that does not square its divisor, and so does not overflow early.
    fn over(self, divisor: Self) -> Self;

    fn of(real: f64) -> Self {
        Self::narrow(real.into())
    }

    fn cast<U: Entry>(self) -> U {
        U::narrow(self.widen())
    }

    fn nan() -> Self {
        Self::narrow(Wide::new(f64::NAN, f64::NAN))
    }

    /// The larger magnitude of the two parts.
    fn size(self) -> f64 {
        let wide = self.widen();
        if Self::IS_REAL { wide.re.abs() } else { wide.re.abs().max(wide.im.abs()) }
    }

    fn modulus(self) -> f64 {
        if Self::IS_REAL { self.size() } else { self.widen().norm() }
    }

    /// The square of the modulus.
    fn square(self) -> f64 {
        if Self::IS_REAL { self.widen().re.powi(2) } else { self.widen().norm_sqr() }
    }

    /// The number of modulus 1 in this direction, or 1 for 0.
    fn direction(self) -> Self {
        if self.is_zero() { Self::one() } else { Self::narrow(self.widen() / self.modulus()) }
    }

    fn is_finite(self) -> bool {
        self.widen().is_finite()
    }
}

macro_rules! entries {
    ($($Real:ty),*) => {$(
        impl Entry for $Real {
            type Double = f64;

            const EPSILON: f64 = <$Real>::EPSILON as f64;

            fn widen(self) -> Wide {
                f64::from(self).into()
            }

            fn narrow(wide: Wide) -> Self {
                wide.re as Self
            }

            fn conjugate(self) -> Self {
                self
            }

            fn times(self, factor: f64) -> Self {
                (f64::from(self) * factor) as Self
            }

            fn over(self, divisor: Self) -> Self {
                self / divisor
            }
        }

        impl Entry for Complex<$Real> {
            type Double = Wide;

            const EPSILON: f64 = <$Real>::EPSILON as f64;

            fn widen(self) -> Wide {
                Wide::new(self.re.into(), self.im.into())
            }

            fn narrow(wide: Wide) -> Self {
                Self::new(wide.re as $Real, wide.im as $Real)
            }

            fn conjugate(self) -> Self {
                self.conj()
            }

            fn times(self, factor: f64) -> Self {
                Self::narrow(self.widen() * factor)
            }

            fn over(self, divisor: Self) -> Self {
                let size = divisor.size() as $Real;
                (self / size) / (divisor / size)
            }
        }
    )*};
}

entries!(f32, f64);

/// `z·2ᵉ`, also where the power alone would overflow.
pub fn shifted(z: Wide, exponent: i64) -> Wide {
    let exponent = exponent.clamp(-9999, 9999) as i32;
    Wide::new(libm::scalbn(z.re, exponent), libm::scalbn(z.im, exponent))
}

/// The power of two that brings the largest entry near 1, or `None` if an entry is not finite.
pub fn normalizer<T: Entry>(a: &[T]) -> Option<f64> {
    let largest = a.iter().try_fold(0.0, |largest: f64, x| x.is_finite().then(|| largest.max(x.size())))?;
    Some(libm::scalbn(1.0, -libm::frexp(largest).1.clamp(-1022, 1022)))
}

/// Copies a matrix into one of another precision.
pub fn convert<T: Entry, U: Entry>(from: MatRef<'_, T>, to: MatMut<'_, U>) {
    zip!(to, from).for_each(|unzip!(to, from)| *to = from.cast());
}
