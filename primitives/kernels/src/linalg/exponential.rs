//! The matrix exponential, by scaling and squaring with the Padé approximant of degree 13.
//!
//! The method and its threshold are from Higham (2005). As in Al-Mohy and Higham (2009), the norms of powers choose the
//! scale, since the norm of a matrix that is far from normal would ask for too many squarings.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::entry::Entry;
use super::lu;
use super::threads::alone;

/// Up to this norm, the approximant's backward error is below the rounding of `f64`.
const THRESHOLD: f64 = 5.371_920_351_148_152;

fn product<T: Entry>(a: &[T], b: &[T], n: usize) -> Vec<T> {
    let mut result = vec![T::zero(); n * n];
    let [a, b] = [a, b].map(|x| MatRef::from_row_major_slice(x, n, n));
    matmul(MatMut::from_row_major_slice_mut(&mut result, n, n), Accum::Replace, a, b, T::one(), Par::Seq);
    result
}

/// The largest sum of moduli in a row.
fn norm(a: &[impl Entry], n: usize) -> f64 {
    a.chunks_exact(n).map(|row| row.iter().map(|x| x.widen().norm()).sum()).fold(0.0, f64::max)
}

fn squarings(norm: f64) -> i32 {
    (norm / THRESHOLD).log2().ceil().clamp(0.0, 1100.0) as i32
}

fn exponential<T: Entry>(a: &[T], n: usize) -> Vec<T> {
    // One factor could underflow.
    let scaled = |a: &[T], exponent: i32| {
        let [first, second] = [exponent / 2, exponent - exponent / 2].map(|half| libm::scalbn(1.0, half));
        Vec::from_iter(a.iter().map(|x| x.times(first).times(second)))
    };
    let most = squarings(norm(a, n));
    let a = scaled(a, -most);
    let a2 = product(&a, &a, n);
    let a4 = product(&a2, &a2, n);
    let a6 = product(&a4, &a2, n);
    let growth = norm(&a4, n).powf(1.0 / 4.0).max(norm(&a6, n).powf(1.0 / 6.0));
    // A power that has underflowed says nothing, so the saving is limited.
    let count = squarings(libm::scalbn(growth, most)).clamp((most - 100).max(0), most);
    let [a, a2, a4, a6] =
        [(&a, 1), (&a2, 2), (&a4, 4), (&a6, 6)].map(|(x, power)| scaled(x, power * (most - count)));

    let mut coefficients = [1.0; 14];
    for k in 1..14 {
        coefficients[k] = coefficients[k - 1] * (14 - k) as f64 / ((27 - k) * k) as f64;
    }
    let even_polynomial = |first: usize| {
        let c = |power: usize| coefficients[first + power];
        let mix = |at: usize, low: usize| {
            a2[at].times(c(low)) + a4[at].times(c(low + 2)) + a6[at].times(c(low + 4))
        };
        let mut total = product(&a6, &Vec::from_iter((0..n * n).map(|at| mix(at, 8))), n);
        total.iter_mut().enumerate().for_each(|(at, x)| *x += mix(at, 2));
        total.iter_mut().step_by(n + 1).for_each(|x| *x += T::of(c(0)));
        total
    };
    let (odd, even) = (product(&a, &even_polynomial(1), n), even_polynomial(0));
    // This is the approximant less the identity.
    let (numerator, denominator): (Vec<_>, Vec<_>) =
        even.iter().zip(&odd).map(|(&v, &u)| (u + u, v - u)).unzip();
    let (mut factors, mut order, mut result) = (even, vec![0; n], odd);
    lu::factor(&denominator, &mut factors, &mut order);
    lu::solve(&factors, &order, &numerator, &mut result, false, alone);
    squared(result, n, count)
}

/// Squares `I + rest` this many times.
///
/// Beside a very fast mode, a slow one starts within rounding of 1. So the 1 of each diagonal entry is kept apart, until
/// the entry has moved far from it.
fn squared<T: Entry>(mut rest: Vec<T>, n: usize, count: i32) -> Vec<T> {
    let mut ones = vec![1.0; n];
    for _ in 0..count {
        for (one, x) in ones.iter_mut().zip(rest.iter_mut().step_by(n + 1)).filter(|(_, x)| x.size() > 0.5) {
            *x += T::of(std::mem::take(one));
        }
        let mut square = product(&rest, &rest, n);
        for ((square, rest), own) in square.chunks_mut(n).zip(rest.chunks(n)).zip(&ones) {
            let terms = square.iter_mut().zip(rest).zip(&ones).filter(|(_, other)| own + *other > 0.0);
            terms.for_each(|((square, x), other)| *square += x.times(own + other));
        }
        rest = square;
    }
    rest.iter_mut().step_by(n + 1).zip(ones).for_each(|(x, one)| *x += T::of(one));
    rest
}

/// It works in double precision for every type, so that the squarings lose none of the digits of `f32`.
pub fn expm<T: Entry>(a: &[T], result: &mut [T], n: usize) {
    let wide = a.iter().map(|x| x.widen());
    if !a.iter().all(|x| x.is_finite()) {
        result.fill(T::nan());
    } else if T::IS_REAL {
        let real = Vec::from_iter(wide.map(|z| z.re));
        result.iter_mut().zip(exponential(&real, n)).for_each(|(to, x)| *to = T::of(x));
    } else {
        result.iter_mut().zip(exponential(&Vec::from_iter(wide), n)).for_each(|(to, z)| *to = T::narrow(z));
    }
}
