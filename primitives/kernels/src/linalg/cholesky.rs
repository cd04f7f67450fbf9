//! The Cholesky factorization.

use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{MatMut, Par};

use super::SMALL;
use super::entry::Entry;
use super::workspace::with_stack;

/// An entry of the Hermitian part of `a`.
#[inline(always)]
pub fn hermitian<T: Entry>(a: &[T], n: usize, row: usize, column: usize) -> T {
    a[row * n + column].times(0.5) + a[column * n + row].conjugate().times(0.5)
}

fn is_positive(x: f64) -> bool {
    x > 0.0 && x < f64::INFINITY
}

pub fn factor<T: Entry>(a: &[T], l: &mut [T], n: usize) -> bool {
    if n > SMALL { blocked(a, l, n) } else { unrolled!(n => plain(&a[..n * n], &mut l[..n * n], n)) }
}

#[inline(always)]
fn plain<T: Entry>(a: &[T], l: &mut [T], n: usize) -> bool {
    for j in 0..n {
        let mut reciprocal = 0.0;
        for i in j..n {
            let mut rest = hermitian(a, n, i, j);
            for k in 0..j {
                rest -= l[i * n + k] * l[j * n + k].conjugate();
            }
            if i > j {
                l[i * n + j] = rest.times(reciprocal);
            } else if is_positive(rest.widen().re) {
                let root = rest.widen().re.sqrt();
                (l[i * n + j], reciprocal) = (T::of(root), root.recip());
            } else {
                return false;
            }
        }
    }
    true
}

/// faer is fastest on columns, so it factors in column-major order, and the result is transposed in place.
fn blocked<T: Entry>(a: &[T], l: &mut [T], n: usize) -> bool {
    for (j, column) in l.chunks_mut(n).enumerate() {
        (j..n).for_each(|i| column[i] = hermitian(a, n, i, j));
    }
    let is_factored = with_stack(cholesky_in_place_scratch::<T>(n, Par::Seq, Default::default()), |stack| {
        let matrix = MatMut::from_column_major_slice_mut(l, n, n);
        cholesky_in_place(matrix, Default::default(), Par::Seq, stack, Default::default()).is_ok()
    });
    for i in 0..n {
        (0..i).for_each(|j| l[i * n + j] = std::mem::replace(&mut l[j * n + i], T::zero()));
        l[i * n + i] = T::of(l[i * n + i].widen().re);
    }
    is_factored && (0..n).all(|i| is_positive(l[i * n + i].widen().re))
}
