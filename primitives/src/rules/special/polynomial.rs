//! Polynomials in a lane kernel and in a rule.

use crate::prelude::*;

/// A polynomial in the distance from `centre`, for each precision. It starts with its constant term.
pub struct Fit {
    pub centre: f64,
    pub single: &'static [f64],
    pub double: &'static [f64],
}

impl Fit {
    pub fn coefficients(&self, dtype: DType) -> &'static [f64] {
        by_precision(dtype, self.single, self.double)
    }

    /// Its value in a lane kernel.
    pub fn at<T: Real>(&self, x: T) -> T {
        horner(x - self.centre, self.coefficients(T::DTYPE))
    }

    /// Its value in a rule or a composite.
    pub fn of(&self, x: Var) -> Var {
        horner_of(x - self.centre, self.coefficients(x.dtype()))
    }
}

pub fn by_precision<T>(dtype: DType, single: T, double: T) -> T {
    if dtype == DType::F32 { single } else { double }
}

pub fn horner<T: Real>(x: T, coefficients: &[f64]) -> T {
    coefficients.iter().rev().map(|&c| T::from(c)).reduce(|sum, c| sum.mul_add(x, c)).unwrap_or(T::from(0))
}

pub fn horner_of(x: Var, coefficients: &[f64]) -> Var {
    coefficients.iter().rev().map(|&c| Var::from(c)).reduce(|sum, c| sum * x + c).unwrap_or(Var::from(0.0))
}
