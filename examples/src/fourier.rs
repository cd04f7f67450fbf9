//! Fourier transforms along the last axis, with a kernel from `rustfft`.

use primula::prelude::*;
use rustfft::{FftNum, FftPlanner};

/// The discrete Fourier transform.
#[primitive]
pub fn fft<T: RealScalar + FftNum>(z: In<T::Complex>, y: Out<T::Complex>) {
    shape!(length(&z).map(|_| z.clone()));
    transpose!(|ct| conj(fft(conj(ct))));
    y.copy_from_slice(&z);
    transform(&mut y, z.shape());
}

/// The first `n/2 + 1` terms of the transform of a real signal. The rest are their conjugates.
#[primitive]
pub fn rfft<T: RealScalar + FftNum>(x: In<T>, y: Out<T::Complex>) {
    shape!(Type::new(
        x.dtype().complex(),
        x.shape().with_extent(x.rank().saturating_sub(1), length(&x)? / 2 + 1)?
    ));
    // The input is real, so the engine takes the real part.
    transpose!(|ct| {
        let missing =
            Vec::from_iter(x.shape().iter().zip(ct.shape().iter()).map(|(n, kept)| (n - kept) as isize));
        fft(pad(conj(ct), vec![0; x.rank()], missing, vec![0; x.rank()]))
    });
    let mut whole = Vec::from_iter(x.iter().map(|&x| Complex::from(x)));
    let n = transform(&mut whole, x.shape());
    for (kept, all) in y.chunks_mut(n / 2 + 1).zip(whole.chunks(n)) {
        kept.copy_from_slice(&all[..kept.len()]);
    }
}

fn length(x: &Type) -> Result<usize> {
    match x.shape().last() {
        Some(&n) if n > 0 => Ok(n),
        _ => bail!("it needs a last axis that is not empty"),
    }
}

/// Transforms each row in place, and gives their length.
fn transform<T: FftNum>(rows: &mut [Complex<T>], shape: &Shape) -> usize {
    let n = shape[shape.rank() - 1];
    if !rows.is_empty() {
        FftPlanner::new().plan_fft_forward(n).process(rows);
    }
    n
}
