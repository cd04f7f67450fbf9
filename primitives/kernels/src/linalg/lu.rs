//! The LU factorization with partial pivoting, and solves with it.

use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::{Mat, MatMut, MatRef, Par};

use super::entry::Entry;
use super::threads::Threads;
use super::triangular::{substitute, with_strong_zeros};
use super::workspace::with_stack;
use super::{SMALL, Triangle};

pub fn factor<T: Entry>(a: &[T], lu: &mut [T], order: &mut [i64]) {
    let (rows, columns) = (order.len(), a.len() / order.len());
    // faer divides by a zero pivot, where the plain loops skip its column.
    if rows.min(columns) > SMALL && blocked(MatRef::from_row_major_slice(a, rows, columns), lu, order) {
        return;
    }
    match rows == columns {
        true => unrolled!(rows => plain(a, &mut lu[..rows * rows], &mut order[..rows], rows)),
        false => plain(a, lu, order, columns),
    }
}

#[inline(always)]
fn plain<T: Entry>(a: &[T], lu: &mut [T], order: &mut [i64], columns: usize) {
    let rows = order.len();
    lu.copy_from_slice(a);
    order.iter_mut().zip(0..).for_each(|(source, row)| *source = row);
    for k in 0..rows.min(columns) {
        let size = |row: usize| lu[row * columns + k].size();
        let best = (k + 1..rows).fold(k, |best, row| if size(row) > size(best) { row } else { best });
        order.swap(k, best);
        (0..columns).for_each(|column| lu.swap(k * columns + column, best * columns + column));
        let (above, below) = lu.split_at_mut((k + 1) * columns);
        let (&pivot, pivot_row) = above[k * columns + k..].split_first().expect("the row has a pivot");
        for row in below.chunks_exact_mut(columns).filter(|_| !pivot.is_zero()) {
            let factor = row[k].over(pivot);
            row[k] = factor;
            row[k + 1..].iter_mut().zip(pivot_row).for_each(|(x, &above)| *x -= factor * above);
        }
    }
}

/// Returns whether the factors are finite.
fn blocked<T: Entry>(a: MatRef<'_, T>, lu: &mut [T], order: &mut [i64]) -> bool {
    let (rows, columns) = a.shape();
    let (mut factors, mut sources, mut inverse): (Mat<T>, _, _) =
        (a.to_owned(), vec![0; rows], vec![0; rows]);
    with_stack(lu_in_place_scratch::<usize, T>(rows, columns, Par::Seq, Default::default()), |stack| {
        lu_in_place::<usize, T>(
            factors.as_mut(),
            &mut sources,
            &mut inverse,
            Par::Seq,
            stack,
            Default::default(),
        );
    });
    MatMut::from_row_major_slice_mut(lu, rows, columns).copy_from(&factors);
    order.iter_mut().zip(sources).for_each(|(order, source)| *order = source as i64);
    lu.iter().all(|x| x.is_finite())
}

pub fn solve<T: Entry>(lu: &[T], order: &[i64], b: &[T], x: &mut [T], is_adjoint: bool, threads: Threads) {
    let (n, width) = (order.len(), b.len() / order.len());
    with_strong_zeros(x, |x, skips_zeros| {
        if is_adjoint {
            x.copy_from_slice(b);
        } else {
            for (row, &source) in x.chunks_exact_mut(width).zip(order) {
                row.copy_from_slice(&b[source as usize * width..][..width]);
            }
        }
        for is_lower in [!is_adjoint, is_adjoint] {
            substitute(lu, x, n, Triangle { is_lower, is_unit: is_lower, is_adjoint }, skips_zeros, threads);
        }
        if is_adjoint {
            for (i, j) in swaps(order) {
                (0..width).for_each(|column| x.swap(i * width + column, j * width + column));
            }
        }
    });
}

/// Swaps of two rows that together move each row `i` to `order[i]`. Each cycle is walked from its least member.
pub fn swaps(order: &[i64]) -> impl Iterator<Item = (usize, usize)> {
    let others = |start: usize| {
        std::iter::successors(Some(order[start] as usize), |&at| Some(order[at] as usize))
            .take_while(move |&at| at != start)
    };
    let starts = (0..order.len()).filter(move |&start| others(start).all(|at| at > start));
    starts.flat_map(move |start| others(start).map(move |at| (start, at)))
}
