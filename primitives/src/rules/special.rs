//! The error functions.

use std::f64::consts::FRAC_2_SQRT_PI;

use crate::prelude::*;

/// The error function.
#[primitive(residuals = input(0))]
pub fn erf<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (FRAC_2_SQRT_PI * exp(-x * x)));
    x.erf()
}

/// `1 − erf x`, accurate in the tail.
#[primitive(residuals = input(0))]
pub fn erfc<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (-FRAC_2_SQRT_PI * exp(-x * x)));
    x.erfc()
}
