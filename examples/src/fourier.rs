//! Fourier transforms along the last axis, with a kernel from `rustfft`.

use std::sync::Arc;

use primula::prelude::*;
use rustfft::{FftNum, FftPlanner};

type Plan<T> = Arc<dyn rustfft::Fft<T>>;

/// The discrete Fourier transform. It is planned once for each length, and a run allocates nothing.
#[primitive]
pub fn fft<T: RealScalar + FftNum>(
    z: In<T::Complex>,
    y: Out<T::Complex>,
    #[prepared] plan: &Plan<T>,
    #[scratch] work: &mut [T::Complex],
) {
    shape!(length(&z).map(|_| z.clone()));
    prepare!(plan = FftPlanner::new().plan_fft_forward(length(&z)?), work = plan.get_inplace_scratch_len());
    transpose!(|ct| conj(fft(conj(ct))));
    y.copy_from_slice(&z);
    y.chunks_mut(plan.len()).for_each(|row| plan.process_with_scratch(row, work));
}

/// The first `n/2 + 1` terms of the transform of a real signal. The rest are their conjugates.
#[primitive]
pub fn rfft<T: RealScalar + FftNum>(
    x: In<T>,
    y: Out<T::Complex>,
    #[prepared] plan: &Plan<T>,
    #[scratch] work: &mut [T::Complex],
) {
    shape!(Type::new(
        x.dtype().complex(),
        x.shape().with_extent(x.rank().saturating_sub(1), length(&x)? / 2 + 1)?
    ));
    prepare!(
        plan = FftPlanner::new().plan_fft_forward(length(&x)?),
        work = plan.len() + plan.get_inplace_scratch_len()
    );
    // The input is real, so the engine takes the real part.
    transpose!(|ct| {
        let missing =
            Vec::from_iter(x.shape().iter().zip(ct.shape().iter()).map(|(n, kept)| (n - kept) as isize));
        fft(pad(conj(ct), vec![0; x.rank()], missing, vec![0; x.rank()]))
    });
    let (whole, work) = work.split_at_mut(plan.len());
    for (row, kept) in x.chunks(plan.len()).zip(y.chunks_mut(plan.len() / 2 + 1)) {
        whole.iter_mut().zip(row).for_each(|(z, &x)| *z = x.into());
        plan.process_with_scratch(whole, work);
        kept.copy_from_slice(&whole[..kept.len()]);
    }
}

fn length(x: &Type) -> Result<usize> {
    match x.shape().last() {
        Some(&n) if n > 0 => Ok(n),
        _ => bail!("it needs a last axis that is not empty"),
    }
}
