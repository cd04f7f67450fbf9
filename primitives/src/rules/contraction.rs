//! Matrix products and their generalisation.

use super::batching::preceded;
use super::positions::{for_each_position, inverse, offset};
use super::total::Total;
use crate::lower::{Class, Contraction};
use crate::prelude::*;

/// Sums products over the pairs of axes in `contract`, keeping the pairs in `batch` in step. A pair is
/// an axis of `a` and one of `b`. The result has the batch axes, then the other axes of `a`, then of `b`.
#[primitive(residuals = inputs, shape_polymorphic)]
pub fn dot_general<T: Scalar>(
    a: In<T>,
    b: In<T>,
    y: Out<T>,
    #[param] contract: Vec<(usize, usize)>,
    #[param] batch: Vec<(usize, usize)>,
) -> Result<()> {
    shape!({
        let [left, right] = Axes::of([a.shape(), b.shape()], &contract, &batch)?;
        let extents = left.batch.iter().chain(&left.free).map(|&axis| a.shape()[axis]);
        a.with_shape(Shape::from_iter(extents.chain(right.free.iter().map(|&axis| b.shape()[axis]))))
    });
    lower!({
        let [left, right] = Axes::of([a.shape(), b.shape()], &contract, &batch)?;
        Class::Contract(Contraction {
            contract: [left.contract, right.contract],
            batch: [left.batch, right.batch],
        })
    });
    transpose!(a, |ct| {
        let [left, right] = Axes::of([&a.shape(), &b.shape()], &contract, &batch)?;
        let (summed, paired) = right.against_result(batch.len() + left.free.len());
        let product = dot_general(ct, conj(b), swapped(summed), swapped(paired));
        transpose(product, inverse(&[&left.batch[..], &left.free, &left.partners(&right)].concat()))
    });
    transpose!(b, |ct| {
        let [left, right] = Axes::of([&a.shape(), &b.shape()], &contract, &batch)?;
        let (summed, paired) = left.against_result(batch.len());
        let product = dot_general(conj(a), ct, summed, paired);
        transpose(product, inverse(&[&right.batch[..], &right.partners(&left), &right.free].concat()))
    });
    batch!(|axes| {
        let [i, j] = axes.map(|axis| axis.map_or(0, |_| 1));
        let [contract, batch] =
            [contract, batch].map(|pairs| Pairs::from_iter(pairs.iter().map(|(a, b)| (a + i, b + j))));
        let paired = batch.len();
        match axes {
            [Some(_), Some(_)] => (dot_general(a, b, contract, preceded((0, 0), &batch)), 0),
            [Some(_), None] => (dot_general(a, b, contract, batch), paired),
            // A matrix times a batch of vectors. This way round, the result has each example in one piece.
            _ if b.rank() == 1 + paired + contract.len() => {
                (dot_general(b, a, swapped(contract), swapped(batch)), paired)
            }
            _ => (dot_general(a, b, &contract[..], batch), a.rank() - contract.len()),
        }
    });
    check!(contract = [vec![(1, 0)], vec![]], batch = [vec![], vec![(0, 1)]]);
    let [left, right] = Axes::of([a.shape(), b.shape()], &contract, &batch)?;
    let summed = Vec::from_iter(left.contract.iter().map(|&axis| a.shape()[axis]));
    let (from_a, from_b) = (inverse(&left.all()), inverse(&right.all()));
    for_each_position(y.shape(), &mut |index, at| {
        let (both, free) = at.split_at(batch.len());
        let (free_a, free_b) = free.split_at(left.free.len());
        let mut total = Total::default();
        for_each_position(&summed, &mut |_, k| {
            let (at_a, at_b) = ([both, free_a, k].concat(), [both, free_b, k].concat());
            let (i, j) =
                (offset(a.shape(), |axis| at_a[from_a[axis]]), offset(b.shape(), |axis| at_b[from_b[axis]]));
            total.add(a[i].wrapping_mul(b[j]));
        });
        y[index] = total.value();
    });
    Ok(())
}

/// The matrix product, as in NumPy: leading axes are a batch and broadcast, and a vector's missing axis
/// is left out of the result.
#[primitive(shape_polymorphic)]
pub fn matmul(a: Var, b: Var) -> Result<Var> {
    transpose!(a);
    transpose!(b);
    let (left, right) = (a.shape(), b.shape());
    ensure!(left.rank() > 0 && right.rank() > 0, "a scalar is not a matrix; use `*`");
    let (last, inner) = (left.rank() - 1, right.rank().saturating_sub(2));
    ensure!(left[last] == right[inner], "the inner extents {} and {} differ", left[last], right[inner]);
    if left.rank() == 1 || right.rank() <= 2 {
        return Ok(dot_general(a, b, [(last, inner)], []));
    }
    let batch = Shape::from(&left[..last - 1]).broadcast(&right[..inner].into())?;
    let n = batch.rank();
    let [a, b] = [(a, left), (b, right)].map(|(x, shape)| {
        broadcast_in_dim(
            x,
            [&batch, &shape[shape.rank() - 2..]].concat(),
            Vec::from_iter(n + 2 - shape.rank()..n + 2),
        )
    });
    Ok(dot_general(a, b, [(n + 1, n)], Vec::from_iter((0..n).map(|axis| (axis, axis)))))
}

/// The axes of one operand of `dot_general`.
struct Axes {
    batch: Vec<usize>,
    free: Vec<usize>,
    contract: Vec<usize>,
}

type Pairs = Vec<(usize, usize)>;

impl Axes {
    fn of(shapes: [&Shape; 2], contract: &[(usize, usize)], batch: &[(usize, usize)]) -> Result<[Self; 2]> {
        let side = |shape: &Shape, pick: fn(&(usize, usize)) -> usize| {
            let [batch, contract] = [batch, contract].map(|pairs| Vec::from_iter(pairs.iter().map(pick)));
            shape.other_axes(&[&batch[..], &contract].concat()).map(|free| Self { batch, free, contract })
        };
        let sides = [side(shapes[0], |pair| pair.0)?, side(shapes[1], |pair| pair.1)?];
        for &(i, j) in contract.iter().chain(batch) {
            let (m, n) = (shapes[0][i], shapes[1][j]);
            ensure!(m == n, "axis {i} of `a` has extent {m}, but axis {j} of `b` has extent {n}");
        }
        Ok(sides)
    }

    fn all(&self) -> Vec<usize> {
        [&self.batch[..], &self.free, &self.contract].concat()
    }

    /// Pairs the free axes and the batch axes with the result's, where the former start at `first`.
    fn against_result(&self, first: usize) -> (Pairs, Pairs) {
        (self.free.iter().copied().zip(first..).collect(), self.batch.iter().copied().zip(0..).collect())
    }

    /// The contracted axes, in the order that their partners have in the other operand.
    fn partners(&self, other: &Self) -> Vec<usize> {
        let mut pairs: Pairs = other.contract.iter().copied().zip(self.contract.iter().copied()).collect();
        pairs.sort_unstable();
        pairs.into_iter().map(|(_, own)| own).collect()
    }
}

fn swapped(pairs: Pairs) -> Pairs {
    pairs.into_iter().map(|(i, j)| (j, i)).collect()
}
