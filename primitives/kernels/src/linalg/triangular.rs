//! Forward and back substitution.

use faer::linalg::triangular_solve as blocked;
use faer::{Conj, MatMut, MatRef, Par};

use super::entry::Entry;
use super::threads::{Threads, both};
use super::{SMALL, Triangle};

/// The fewest columns of a right-hand side that a thread solves for.
const NARROWEST: usize = 96;

pub fn solve<T: Entry>(a: &[T], b: &[T], x: &mut [T], n: usize, triangle: Triangle, threads: Threads) {
    with_strong_zeros(x, |x, skips_zeros| {
        x.copy_from_slice(b);
        substitute(a, x, n, triangle, skips_zeros, threads);
    });
}

/// Runs a solve, and runs it again with its zero terms skipped if that could change its result.
pub fn with_strong_zeros<T: Entry>(x: &mut [T], solve: impl Fn(&mut [T], bool)) {
    solve(x, false);
    if !x.iter().all(|x| x.is_finite()) {
        solve(x, true);
    }
}

/// Solves in place, for a right-hand side of `n` rows.
pub fn substitute<T: Entry>(
    a: &[T],
    x: &mut [T],
    n: usize,
    triangle: Triangle,
    skips_zeros: bool,
    threads: Threads,
) {
    let width = x.len() / n;
    if n > SMALL && !skips_zeros {
        let (a, x) = (MatRef::from_row_major_slice(a, n, n), MatMut::from_row_major_slice_mut(x, n, width));
        return by_halves(a, x, triangle, threads);
    }
    match skips_zeros {
        false => unrolled!(n => plain(&a[..n * n], x, [n, width], triangle, false)),
        true => plain(a, x, [n, width], triangle, true),
    }
}

fn by_halves<T: Entry>(a: MatRef<'_, T>, x: MatMut<'_, T>, triangle: Triangle, threads: Threads) {
    let (n, width) = x.shape();
    if width >= 2 * NARROWEST {
        let halves = x.split_at_col_mut((width / 2).next_multiple_of(16));
        return both(threads, n * n * width / 2, halves.into(), |x| by_halves(a, x, triangle, threads));
    }
    let Triangle { is_lower, is_unit, is_adjoint } = triangle;
    let (a, conj) = if is_adjoint { (a.transpose(), Conj::Yes) } else { (a, Conj::No) };
    match (is_lower != is_adjoint, is_unit) {
        (true, false) => blocked::solve_lower_triangular_in_place_with_conj(a, conj, x, Par::Seq),
        (true, true) => blocked::solve_unit_lower_triangular_in_place_with_conj(a, conj, x, Par::Seq),
        (false, false) => blocked::solve_upper_triangular_in_place_with_conj(a, conj, x, Par::Seq),
        (false, true) => blocked::solve_unit_upper_triangular_in_place_with_conj(a, conj, x, Par::Seq),
    }
}

#[inline(always)]
fn plain<T: Entry>(a: &[T], x: &mut [T], [n, width]: [usize; 2], triangle: Triangle, skips_zeros: bool) {
    let Triangle { is_lower, is_unit, is_adjoint } = triangle;
    let entry = |i: usize, j: usize| if is_adjoint { a[j * n + i].conjugate() } else { a[i * n + j] };
    let row = |step: usize| if is_lower == is_adjoint { n - 1 - step } else { step };
    let is_skipped = |x: T| skips_zeros && x.is_zero();
    for column in 0..width {
        for step in 0..n {
            let i = row(step);
            let mut rest = x[i * width + column];
            for j in (0..step).map(row) {
                let solved = x[j * width + column];
                if !is_skipped(solved) {
                    rest -= entry(i, j) * solved;
                }
            }
            x[i * width + column] = if is_unit || is_skipped(rest) { rest } else { rest.over(entry(i, i)) };
        }
    }
}
