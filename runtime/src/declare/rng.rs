//! The seeded random generator from which an op's test draws its inputs.

use std::ops::Range;

use num_complex::Complex;

use crate::prelude::*;

/// The seeded generator that a closure in `check!` is given.
#[derive(Debug)]
pub struct Rng(pub(crate) fastrand::Rng);

impl Rng {
    pub(crate) fn new() -> Self {
        Self(fastrand::Rng::with_seed(1))
    }

    /// A number drawn uniformly from a range.
    pub fn number(&mut self, range: Range<f64>) -> f64 {
        range.start + self.0.f64_inclusive() * (range.end - range.start)
    }

    /// An `f64` tensor whose elements are drawn uniformly from a range.
    pub fn uniform(&mut self, shape: impl Into<Shape>, range: Range<f64>) -> Tensor {
        Tensor::repeating(shape.into(), || self.number(range.clone()))
    }

    /// A `c64` tensor whose real and imaginary parts are drawn uniformly from a range.
    pub fn uniform_complex(&mut self, shape: impl Into<Shape>, range: Range<f64>) -> Tensor {
        Tensor::repeating(shape.into(), || {
            Complex::new(self.number(range.clone()), self.number(range.clone()))
        })
    }

    /// An `i64` tensor of integers from a range. An empty range gives its start.
    pub fn integers(&mut self, shape: impl Into<Shape>, range: Range<i64>) -> Tensor {
        Tensor::repeating(shape.into(), || {
            if range.is_empty() { range.start } else { self.0.i64(range.clone()) }
        })
    }

    /// A `bool` tensor.
    pub fn bools(&mut self, shape: impl Into<Shape>) -> Tensor {
        Tensor::repeating(shape.into(), || self.0.bool())
    }

    /// A random tangent. Each real or imaginary part has a magnitude between 0.4 and 1, so none is near zero.
    pub(crate) fn direction(&mut self, ty: &Type) -> Result<Tensor> {
        let mut part = || self.number(0.4..1.0) * if self.0.bool() { 1.0 } else { -1.0 };
        Tensor::repeating(ty.shape().clone(), || Complex::new(part(), part())).convert(ty.dtype())
    }
}
