//! Determinants and cofactors, from an LU factorization.

use super::Triangle;
use super::entry::{Entry, Wide, shifted};
use super::lu::swaps;
use super::threads::alone;
use super::triangular::substitute;

/// A product that cannot overflow or underflow: a mantissa times a power of two.
#[derive(Clone, Copy, Debug)]
pub struct Determinant {
    mantissa: Wide,
    exponent: i64,
}

impl Determinant {
    /// The product, rounded to the range of floats.
    pub fn value(self) -> Wide {
        shifted(self.mantissa, self.exponent)
    }

    /// The product over its modulus, or 0.
    pub fn sign(self) -> Wide {
        if self.mantissa == Wide::ZERO { Wide::ZERO } else { self.mantissa / self.mantissa.norm() }
    }

    /// The logarithm of the modulus.
    pub fn logarithm(self) -> f64 {
        self.mantissa.norm().ln() + self.exponent as f64 * std::f64::consts::LN_2
    }

    /// A number, with its power of two split off only if it is far from 1.
    fn new(z: Wide) -> Self {
        let exponent = if (1e-100..1e100).contains(&z.size()) { 0 } else { libm::frexp(z.size()).1.into() };
        Self { mantissa: if exponent == 0 { z } else { shifted(z, -exponent) }, exponent }
    }

    fn times<T: Entry>(self, factor: T) -> Self {
        let factor = Self::new(factor.widen());
        let (a, b) = (self.mantissa, factor.mantissa);
        // A complex product would turn a real infinity into NaN.
        let product = Self::new(if T::IS_REAL { (a.re * b.re).into() } else { a * b });
        Self { exponent: self.exponent + factor.exponent + product.exponent, ..product }
    }

    fn over(self, divisor: Wide) -> Self {
        let divisor = Self::new(divisor);
        Self { mantissa: self.mantissa.over(divisor.mantissa), exponent: self.exponent - divisor.exponent }
    }
}

fn signed_product<T: Entry>(pivots: impl Iterator<Item = T>, order: &[i64]) -> Determinant {
    let sign = if swaps(order).count().is_multiple_of(2) { 1.0 } else { -1.0 };
    pivots.fold(Determinant::new(sign.into()), Determinant::times)
}

pub fn of<T: Entry>(lu: &[T], order: &[i64]) -> Determinant {
    signed_product(lu.iter().copied().step_by(order.len() + 1), order)
}

/// With `P·A = L·D·U`, the adjugate of `A` is `±adj(U)·det(D)·D⁻¹·L⁻¹·P`. Here `D` has the pivots, with 1 for a zero
/// one, so the diagonal of `U` has only ones and zeros. The cofactors are the transpose of the adjugate.
pub fn cofactors<T: Entry>(lu: &[T], order: &[i64], cofactors: &mut [T]) {
    let n = order.len();
    let is_zero = |k: usize| lu[k * n + k].is_zero();
    let pivot = |k: usize| if is_zero(k) { T::one() } else { lu[k * n + k] };

    // Entry (i, j) of adj(U) has the factors of U's diagonal outside i..=j, and otherwise follows back substitution.
    // That has no division, and a sum stops at the first zero on the diagonal.
    let mut adjugate = vec![T::zero(); n * n];
    for i in (0..n).rev() {
        let (row, below) = adjugate[i * n..].split_at_mut(n);
        row[i] = T::one();
        for (k, later) in (i + 1..n).zip(below.chunks_exact(n)) {
            let factor = lu[i * n + k].over(pivot(i));
            row[k..].iter_mut().zip(&later[k..]).for_each(|(x, &later)| *x -= factor * later);
            if is_zero(k) {
                break;
            }
        }
    }
    let rows = 0..=(0..n).position(is_zero).unwrap_or(n - 1);
    let total = signed_product((0..n).map(pivot), order);
    for j in (0..n).rposition(is_zero).unwrap_or(0)..n {
        let scale = total.over(pivot(j).widen());
        for i in rows.clone() {
            cofactors[j * n + i] = T::narrow(scale.times(adjugate[i * n + j]).value().conj());
        }
    }
    substitute(lu, cofactors, n, Triangle { is_lower: true, is_unit: true, is_adjoint: true }, false, alone);
    cofactors.iter_mut().for_each(|x| *x = x.conjugate());
    for (i, j) in swaps(order) {
        (0..n).for_each(|column| cofactors.swap(i * n + column, j * n + column));
    }
}
