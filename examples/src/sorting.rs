//! An op whose rule reads an integer output.

use primula::prelude::*;

/// Sorts along the last axis, and also gives where each element came from. Ties keep their order.
#[primitive(residuals = output(1))]
pub fn sort<T: RealScalar>(x: In<T>, sorted: Out<T>, origins: Out<i64>) {
    shape!({
        ensure!(x.rank() > 0, "a scalar has no axis to sort along");
        (x.clone(), x.with_dtype(DType::I64))
    });
    jvp!(|dx| gather(dx, output.1, x.rank() - 1));
    let n = x.shape()[x.shape().rank() - 1].max(1);
    for ((row, sorted), origins) in x.chunks(n).zip(sorted.chunks_mut(n)).zip(origins.chunks_mut(n)) {
        origins.iter_mut().zip(0..).for_each(|(origin, index)| *origin = index);
        origins.sort_by(|&i, &j| row[i as usize].cast::<f64>().total_cmp(&row[j as usize].cast()));
        sorted.iter_mut().zip(origins).for_each(|(element, origin)| *element = row[*origin as usize]);
    }
}
