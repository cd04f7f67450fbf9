//! Broadcasts the two sides of a linear system without repeating a matrix.

use super::batches::order;
use super::matrices::Matrices;
use crate::prelude::*;
use crate::rules::positions::inverse;

/// Matrices and right-hand sides with equal batches. Right-hand sides that share a matrix stand side by side as its
/// columns, so that it is factored once.
pub struct System {
    pub a: Var,
    pub b: Var,
    /// How the axes of the broadcast `b` were reordered, and the shape that this gave.
    axes: Vec<usize>,
    reordered: Shape,
    /// The shape of the solution.
    shape: Shape,
}

impl System {
    /// `b` is a batch of matrices, or a single vector.
    pub fn new(a: Var, b: Var) -> Result<Self> {
        let (n, is_vector) = (order(&a.shape())?, b.rank() == 1);
        let b = columns(b, n)?;
        let (own, other) = (&a.shape()[..a.rank() - 2], &b.shape()[..b.rank() - 2]);
        let batch = Shape::from(own).broadcast(&other.into())?;
        let (rank, width) = (batch.rank(), b.shape()[b.rank() - 1]);
        let is_own =
            |&axis: &usize| (axis + own.len()).checked_sub(rank).is_some_and(|at| own[at] == batch[axis]);
        let (kept, shared): (Vec<_>, Vec<_>) = (0..rank).partition(is_own);

        let whole = [&batch[..], &[n, width]].concat();
        let axes = [&kept[..], &[rank], &shared, &[rank + 1]].concat();
        let b = transpose(
            broadcast_in_dim(b, &whole[..], Vec::from_iter(rank + 2 - b.rank()..rank + 2)),
            &axes[..],
        );
        let reordered = Shape::from_iter(axes.iter().map(|&axis| whole[axis]));
        let (rows, rest) = reordered.split_at(kept.len() + 1);
        let (a, b) =
            (reshape(a, [rows, &[n]].concat()), reshape(b, [rows, &[Shape::from(rest).size()]].concat()));
        Ok(Self { a, b, axes, reordered, shape: whole[..whole.len() - usize::from(is_vector)].into() })
    }

    /// Takes the solution for `self.b`, and gives that for the `b` that was given.
    pub fn restore(&self, x: Var) -> Var {
        reshape(transpose(reshape(x, &self.reordered), inverse(&self.axes)), &self.shape)
    }

    pub fn solved(&self, solve: impl FnOnce(Var, Var) -> Var) -> Var {
        self.restore(solve(self.a, self.b))
    }
}

/// A right-hand side as matrices of this many rows.
pub fn columns(b: Var, rows: usize) -> Result<Var> {
    let b = if b.rank() == 1 { b.column() } else { b };
    ensure!(
        matches!(b.shape()[..], [.., own, _] if own == rows),
        "`b` must be a vector of {rows} elements, or have {rows} rows in its last two axes"
    );
    Ok(b)
}

/// The type of the solution, if the two sides have equal batches.
pub fn solution(a: &Type, b: &Type) -> Result<Type> {
    order(a.shape())?;
    let rows = a.rank() - 1;
    ensure!(
        b.rank() == a.rank() && a.shape()[..rows] == b.shape()[..rows],
        "`b` must have the batch and the rows of `a`"
    );
    Ok(b.clone())
}
