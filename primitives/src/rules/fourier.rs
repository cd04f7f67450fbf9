//! Discrete Fourier transforms, with NumPy's signs and scaling. Each length is planned once.

use std::sync::Arc;

use primula_kernels::fft::{self as planned, ComplexToReal, Plans, RealToComplex};

use super::lines::map_lines;
use super::positions::{indices_along, long};
use crate::prelude::*;
use crate::{ErrorKind, stablehlo};

/// A plan is made while tracing, and takes time and memory in proportion to its length.
const LONGEST: usize = 1 << 28;

/// `y[k] = Σ x[j]·e^(−2πi·jk/n)` along an axis.
#[primitive]
pub fn fft<T: RealScalar + Plans>(
    x: In<T::Complex>,
    y: Out<T::Complex>,
    #[axis] axis: usize,
    #[prepared] plan: &Arc<dyn planned::Fft<T>>,
    #[scratch] work: &mut [T::Complex],
) {
    shape!(length(x.shape().extent(axis)?).map(|_| x.clone()));
    prepare!(plan = T::complex(x.shape()[axis], false), work = plan.get_immutable_scratch_len());
    transpose!(|ct| ifft(ct, axis) * x.shape()[axis] as f64);
    batch!(|_| (fft(x, axis + 1), 0));
    stablehlo!(exported("FFT", x, axis, x.shape()[axis]));
    map_lines(x, &mut y, axis, &mut |x, y| plan.process_immutable_with_scratch(x, y, work));
}

/// The inverse of [`fft()`], which divides by the length.
#[primitive]
pub fn ifft<T: RealScalar + Plans>(
    x: In<T::Complex>,
    y: Out<T::Complex>,
    #[axis] axis: usize,
    #[prepared] plan: &Arc<dyn planned::Fft<T>>,
    #[scratch] work: &mut [T::Complex],
) {
    shape!(length(x.shape().extent(axis)?).map(|_| x.clone()));
    prepare!(plan = T::complex(x.shape()[axis], true), work = plan.get_immutable_scratch_len());
    transpose!(|ct| fft(ct, axis) * (x.shape()[axis] as f64).recip());
    batch!(|_| (ifft(x, axis + 1), 0));
    stablehlo!(exported("IFFT", x, axis, x.shape()[axis]));
    let scale: T = (plan.len() as f64).recip().cast();
    map_lines(x, &mut y, axis, &mut |x, y| {
        plan.process_immutable_with_scratch(x, y, work);
        y.iter_mut().for_each(|y| *y = y.scale(scale));
    });
}

/// The first `n/2 + 1` terms of the [`fft()`] of `n` real numbers. The others are their conjugates.
#[primitive]
pub fn rfft<T: RealScalar + Plans>(
    x: In<T>,
    y: Out<T::Complex>,
    #[axis] axis: usize,
    #[prepared] plan: &Arc<dyn RealToComplex<T>>,
    #[scratch] line: &mut [T],
    #[scratch] work: &mut [T::Complex],
) {
    shape!(Type::new(
        x.dtype().complex(),
        x.shape().with_extent(axis, length(x.shape().extent(axis)?)? / 2 + 1)?
    ));
    prepare!(plan = T::from_real(x.shape()[axis]), line = plan.len(), work = plan.get_scratch_len());
    transpose!(|ct| {
        let n = x.shape()[axis];
        irfft(ct * select(is_own_conjugate(&ct.shape(), axis, n), n as f64, n as f64 / 2.0), n, axis)
    });
    batch!(|_| (rfft(x, axis + 1), 0));
    stablehlo!(exported("RFFT", x, axis, x.shape()[axis]));
    map_lines(x, &mut y, axis, &mut |x, y| {
        line.copy_from_slice(x);
        plan.process_with_scratch(line, y, work).expect("the lengths are those of the plan");
    });
}

/// The `n` real numbers whose [`rfft()`] is `x`, which is first cut or padded to `n/2 + 1` terms. It ignores the imaginary
/// part of a term that must be real.
#[primitive]
pub fn irfft<T: RealScalar + Plans>(
    x: In<T::Complex>,
    y: Out<T>,
    #[param] n: usize,
    #[axis] axis: usize,
    #[prepared] plan: &Arc<dyn ComplexToReal<T>>,
    #[scratch] line: &mut [T::Complex],
    #[scratch] work: &mut [T::Complex],
) {
    shape!({
        ensure!(x.shape().extent(axis)? > 0, "axis {axis} has no terms");
        Type::new(x.dtype().real(), x.shape().with_extent(axis, length(n)?)?)
    });
    prepare!(plan = T::to_real(n), line = n / 2 + 1, work = plan.get_scratch_len());
    transpose!(|ct| {
        let (terms, mut missing) = (rfft(ct, axis), vec![0; x.rank()]);
        let weights = select(is_own_conjugate(&terms.shape(), axis, n), 1.0 / n as f64, 2.0 / n as f64);
        missing[axis] = x.shape()[axis] as isize - terms.shape()[axis] as isize;
        pad(terms * weights, vec![0; x.rank()], missing, vec![0; x.rank()])
    });
    batch!(|_| (irfft(x, n, axis + 1), 0));
    stablehlo!({
        let mut missing = vec![0; x.rank()];
        missing[axis] = (n / 2 + 1) as isize - x.shape()[axis] as isize;
        let terms = pad(x, vec![0; x.rank()], missing, vec![0; x.rank()]);
        exported("IRFFT", select(is_own_conjugate(&terms.shape(), axis, n), terms.re(), terms), axis, n)
    });
    check!(n = [1, 4, 7]);
    let scale: T = (n as f64).recip().cast();
    map_lines(x, &mut y, axis, &mut |x, y| {
        line.iter_mut().zip(x).for_each(|(term, x)| *term = x.scale(scale));
        line[x.len().min(n / 2 + 1)..].fill(Complex::default());
        line[0].im = T::zero();
        if n.is_multiple_of(2) {
            line[n / 2].im = T::zero();
        }
        plan.process_with_scratch(line, y, work).expect("the lengths are those of the plan");
    });
}

/// [`fft()`] along each of these axes.
#[primitive]
pub fn fftn(x: Var, #[axis] axes: Vec<usize>) -> Result<Var> {
    transpose!(x);
    let (last, others) = last_and_others(x, &axes)?;
    Ok(others.iter().fold(fft(x, last), |x, &axis| fft(x, axis)))
}

/// [`ifft()`] along each of these axes.
#[primitive]
pub fn ifftn(x: Var, #[axis] axes: Vec<usize>) -> Result<Var> {
    transpose!(x);
    let (last, others) = last_and_others(x, &axes)?;
    Ok(others.iter().fold(ifft(x, last), |x, &axis| ifft(x, axis)))
}

/// [`rfft()`] along the last of these axes, and then [`fft()`] along the others.
#[primitive]
pub fn rfftn(x: Var, #[axis] axes: Vec<usize>) -> Result<Var> {
    transpose!(x);
    let (last, others) = last_and_others(x, &axes)?;
    Ok(others.iter().fold(rfft(x, last), |x, &axis| fft(x, axis)))
}

/// The inverse of [`rfftn()`], with `n` numbers along the last of these axes.
#[primitive]
pub fn irfftn(x: Var, #[param] n: usize, #[axis] axes: Vec<usize>) -> Result<Var> {
    transpose!(x);
    let (last, others) = last_and_others(x, &axes)?;
    Ok(irfft(others.iter().fold(x, |x, &axis| ifft(x, axis)), n, last))
}

/// StableHLO's transform of this kind and length, which runs along the last axis.
fn exported(kind: &str, x: Var, axis: usize, n: usize) -> Result<Var> {
    let lines = swap_axes(x, axis, -1);
    let (dtype, extent) = match kind {
        "RFFT" => (x.dtype().complex(), n / 2 + 1),
        "IRFFT" => (x.dtype().real(), n),
        _ => (x.dtype(), n),
    };
    let details = format!("{{fft_type = #stablehlo<fft_type {kind}>, fft_length = array<i64: {n}>}}");
    let [y] = stablehlo::op(
        "stablehlo.fft",
        &[lines],
        &details,
        [Type::new(dtype, lines.shape().with_extent(x.rank() - 1, extent)?)],
    )?;
    Ok(swap_axes(y, axis, -1))
}

fn length(n: usize) -> Result<usize> {
    ensure!(n > 0, "a transform of length 0 is not defined");
    ensure!(n <= LONGEST, ErrorKind::TooLarge => "a transform of length {n} is past the limit of 2²⁸");
    Ok(n)
}

fn last_and_others(x: Var, axes: &[usize]) -> Result<(usize, &[usize])> {
    x.shape().other_axes(axes)?;
    let [others @ .., last] = axes else { bail!("it needs at least one axis") };
    Ok((*last, others))
}

/// Marks the terms of a half spectrum that stand for one term of the whole, and not for two.
fn is_own_conjugate(shape: &Shape, axis: usize, n: usize) -> Var {
    let k = Var::lift(indices_along(shape, axis));
    k.eq(0) | (k + k).eq(long(n))
}
