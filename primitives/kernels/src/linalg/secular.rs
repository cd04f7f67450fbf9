//! The singular values and vectors of a broken arrow: a diagonal matrix `d` whose first row is replaced by `z`.
//!
//! The squares `λ` of its values are the roots of the secular equation `1 + Σ zⱼ² / (dⱼ² − λ) = 0`. The vectors follow Gu
//! and Eisenstat, "A divide-and-conquer algorithm for the bidiagonal SVD" (1995): they are those of the nearby `z` for
//! which the computed roots are exact, and so they are orthogonal however close the roots are.

use faer::Mat;
use faer::traits::pulp::{Arch, Simd, WithSimd};

/// Bisection alone would exhaust the digits of a root in fewer steps.
const MOST_STEPS: usize = 400;

/// The rising values, and the left and the right vectors as columns.
///
/// `d` starts with 0 and rises strictly. No entry of `z` is 0, and the largest entry of the matrix is near 1.
pub fn broken_arrow(d: &[f64], z: &[f64]) -> (Vec<f64>, [Mat<f64>; 2]) {
    struct Arrow<'a>(&'a [f64], &'a [f64]);
    impl WithSimd for Arrow<'_> {
        type Output = (Vec<f64>, [Mat<f64>; 2]);

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
            decompose(simd, self.0, self.1)
        }
    }
    Arch::new().dispatch(Arrow(d, z))
}

/// This and its helpers are inlined, so that they are compiled for the instructions of `simd`.
#[inline(always)]
fn decompose(simd: impl Simd, d: &[f64], z: &[f64]) -> (Vec<f64>, [Mat<f64>; 2]) {
    let (n, weights) = (d.len(), Vec::from_iter(z.iter().map(|z| z * z)));
    let (mut u, mut v) = (Mat::zeros(n, n), Mat::zeros(n, n));
    // Column `i` of `v` first holds each `dⱼ² − λᵢ`.
    let mut values = Vec::with_capacity(n);
    for i in 0..n {
        values.push(root(simd, i, d, &weights, v.col_as_slice_mut(i)));
    }

    // Each root but the last is paired with a pole beside it, so that no partial product overflows.
    let mut exact = v.col_as_slice(n - 1).to_vec();
    for i in 0..n - 1 {
        for (rows, pole) in [(0..i + 1, d[i + 1]), (i + 1..n, d[i])] {
            let (gaps, d) = (&v.col_as_slice(i)[rows.clone()], &d[rows.clone()]);
            for ((product, gap), d) in exact[rows].iter_mut().zip(gaps).zip(d) {
                *product *= gap / ((d - pole) * (d + pole));
            }
        }
    }
    exact.iter_mut().zip(z).for_each(|(square, &z)| *square = square.abs().sqrt().copysign(z));

    for i in 0..n {
        let (u, v) = (u.col_as_slice_mut(i), v.col_as_slice_mut(i));
        v.iter_mut().zip(&exact).for_each(|(v, z)| *v = z / *v);
        u.iter_mut().zip(&*v).zip(d).for_each(|((u, v), d)| *u = d * v);
        u[0] = -1.0;
        for vector in [u, v] {
            let scale = length(simd, vector).recip();
            vector.iter_mut().for_each(|x| *x *= scale);
        }
    }
    (values, [u, v])
}

/// Returns value number `i`, which lies above `d[i]`, and writes each `dⱼ² − λ` to `gaps`.
///
/// The root is found as an offset from its nearest pole, so that every gap has all its digits. Each step replaces the
/// terms on either side by one pole with their value and slope, and bisects if the root of that leaves the bracket.
#[inline(always)]
fn root(simd: impl Simd, i: usize, d: &[f64], weights: &[f64], gaps: &mut [f64]) -> f64 {
    let measure_from = |pole: f64, gaps: &mut [f64]| {
        gaps.iter_mut().zip(d).for_each(|(gap, d)| *gap = (d - pole) * (d + pole));
    };
    let mut pole = d[i];
    measure_from(pole, gaps);
    let width = gaps.get(i + 1).copied();
    let mut offset = width.map_or_else(|| weights.iter().sum(), |width| width / 2.0);
    let (mut bracket, mut terms) = ([0.0, offset], sides(simd, i + 1, gaps, weights, offset));
    if width.is_some() && 1.0 + terms[0][0] + terms[1][0] < 0.0 {
        (pole, offset, bracket) = (d[i + 1], -offset, [-offset, 0.0]);
        measure_from(pole, gaps);
    }
    for _ in 0..MOST_STEPS {
        let [[below, below_slope], [above, above_slope]] = terms;
        let value = 1.0 + below + above;
        if value.abs() <= 4.0 * f64::EPSILON * (1.0 - below + above) {
            break;
        }
        bracket[usize::from(value > 0.0)] = offset;
        let [left, right] = [i, i + 1].map(|j| gaps.get(j).map_or(0.0, |gap| gap - offset));
        let constant = value - left * below_slope - right * above_slope;
        let [left, right] = [left * left * below_slope, right * right * above_slope];
        let next = match width {
            None => left / constant,
            Some(width) if offset > 0.0 => between_poles(constant, left, right, width),
            Some(width) => -between_poles(-constant, right, left, width),
        };
        let [low, high] = bracket;
        if (next - offset).abs().min(high - low) <= 2.0 * f64::EPSILON * offset.abs() {
            break;
        }
        offset = if low < next && next < high { next } else { low.midpoint(high) };
        terms = sides(simd, i + 1, gaps, weights, offset);
    }
    gaps.iter_mut().for_each(|gap| *gap -= offset);
    (pole * pole + offset).sqrt()
}

/// The root of `constant − near / x + far / (width − x)` between 0 and `width`.
fn between_poles(constant: f64, near: f64, far: f64, width: f64) -> f64 {
    let linear = constant * width + near + far;
    let root = ((constant * width - near + far).powi(2) + 4.0 * near * far).sqrt();
    if linear > 0.0 { 2.0 * near * width / (linear + root) } else { (linear - root) / (2.0 * constant) }
}

/// The sum of the first `split` terms of the equation and that of the rest, each with its slope.
#[inline(always)]
fn sides<S: Simd>(simd: S, split: usize, gaps: &[f64], weights: &[f64], offset: f64) -> [[f64; 2]; 2] {
    let mut sums = [[0.0; 2]; 2];
    for ([sum, slope], poles) in sums.iter_mut().zip([0..split, split..gaps.len()]) {
        let ((gaps, last_gaps), (weights, last_weights)) =
            (S::as_simd_f64s(&gaps[poles.clone()]), S::as_simd_f64s(&weights[poles]));
        let [mut sums, mut slopes, one, shift] = [0.0, 0.0, 1.0, offset].map(|x| simd.splat_f64s(x));
        for (&gap, &weight) in gaps.iter().zip(weights) {
            let inverse = simd.div_f64s(one, simd.sub_f64s(gap, shift));
            let term = simd.mul_f64s(weight, inverse);
            (sums, slopes) = (simd.add_f64s(sums, term), simd.mul_add_e_f64s(term, inverse, slopes));
        }
        (*sum, *slope) = (simd.reduce_sum_f64s(sums), simd.reduce_sum_f64s(slopes));
        for (gap, weight) in last_gaps.iter().zip(last_weights) {
            let inverse = (gap - offset).recip();
            (*sum, *slope) = (*sum + weight * inverse, *slope + weight * inverse * inverse);
        }
    }
    sums
}

#[inline(always)]
fn length<S: Simd>(simd: S, vector: &[f64]) -> f64 {
    let ((whole, rest), mut squares) = (S::as_simd_f64s(vector), simd.splat_f64s(0.0));
    for &x in whole {
        squares = simd.mul_add_e_f64s(x, x, squares);
    }
    rest.iter().fold(simd.reduce_sum_f64s(squares), |sum, x| sum + x * x).sqrt()
}
