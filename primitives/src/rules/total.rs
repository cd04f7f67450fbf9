//! Sums for the bodies of array ops.

use crate::prelude::*;

/// A running sum. Floats are added in double precision with their rounding errors kept, so that a long
/// sum does not drift.
#[derive(Clone, Copy, Default)]
pub struct Total<T> {
    float: Complex<f64>,
    error: Complex<f64>,
    integer: T,
}

impl<T: Scalar> Total<T> {
    pub fn new(first: T) -> Self {
        Self { float: first.cast(), error: Complex::ZERO, integer: first }
    }

    pub fn add(&mut self, term: T) {
        match T::DTYPE.kind() {
            Kind::Integer => self.integer = self.integer.wrapping_add(term),
            _ => {
                let (before, term) = (self.float, term.cast::<Complex<f64>>());
                self.float += term;
                let added = self.float - before;
                self.error += (before - (self.float - added)) + (term - added);
            }
        }
    }

    pub fn value(&self) -> T {
        match T::DTYPE.kind() {
            Kind::Integer => self.integer,
            // Adding an error of 0 would turn −0 into 0.
            _ if self.error.is_finite() => (self.float - (Complex::<f64>::ZERO - self.error)).cast(),
            _ => self.float.cast(),
        }
    }
}
