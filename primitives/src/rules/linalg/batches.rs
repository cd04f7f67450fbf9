//! The shapes of batches of matrices, and the loops over them.

use std::iter::from_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use primula_kernels::linalg::{Dense, SHARED_WORK};

use crate::prelude::*;
use crate::{Constant, Error, Rng, in_parallel};

/// An element type that has the matrix kernels.
pub trait Entry:
    Dense<Part: RealScalar> + FieldScalar<Real = <Self as Dense>::Part, Complex = Complex<<Self as Dense>::Part>>
{
}

impl<T: Dense<Part: RealScalar> + FieldScalar<Real = T::Part, Complex = Complex<T::Part>>> Entry for T {}

/// The rows and the columns of each matrix.
#[inline]
pub fn sides(shape: &[usize]) -> Result<[usize; 2]> {
    let [.., rows, columns] = *shape else {
        bail!("`a` must have at least two axes, for its rows and its columns")
    };
    Ok([rows, columns])
}

/// The order of each matrix, which must be square.
#[inline]
pub fn order(shape: &[usize]) -> Result<usize> {
    let [rows, columns] = sides(shape)?;
    ensure!(rows == columns, "`a` must be square, but has {rows} rows and {columns} columns");
    Ok(rows)
}

/// The type that has an array of this shape for each matrix of `a`.
pub fn per_matrix(a: &Type, dtype: DType, shape: &[usize]) -> Type {
    Type::new(dtype, [&a.shape()[..a.rank() - 2], shape].concat())
}

#[inline(always)]
fn size(shape: &[usize], axes: usize) -> usize {
    shape[shape.len() - axes..].iter().product::<usize>().max(1)
}

/// The arrays that the last `axes` axes form. There are none if they are empty.
///
/// It does not use `chunks`, whose `zip` divides to count them. That would show in the time of one tiny matrix.
pub fn each<'a, T>(x: &'a In<T>, axes: usize) -> impl Iterator<Item = &'a [T]> {
    let (size, mut rest) = (size(x.shape(), axes), &x[..]);
    from_fn(move || rest.split_off(..size))
}

pub fn each_mut<'a, T>(x: &'a mut Out<T>, axes: usize) -> impl Iterator<Item = &'a mut [T]> {
    let (size, mut rest) = (size(x.shape(), axes), &mut x[..]);
    from_fn(move || rest.split_off_mut(..size))
}

/// The threads of the caller's pool, for the kernel of one large matrix.
pub fn pool(jobs: [&mut (dyn FnMut() + Send); 2]) {
    in_parallel(jobs, |job| job());
}

/// Runs a kernel on the operands of each matrix in a batch of this shape. Returns the first position at which it gives false.
#[inline]
pub fn first_failure<I: Iterator + Send>(
    shape: &Shape,
    mut operands: I,
    kernel: impl Fn(I::Item) -> bool + Sync,
) -> Option<usize> {
    /// A matrix of fewer elements is done sooner than threads can agree who takes it.
    const LEAST_SHARED: usize = 100;
    let size = size(shape, 2);
    if size < LEAST_SHARED || shape.size().saturating_mul(size.isqrt()) < SHARED_WORK / 16 {
        return operands.position(|operands| !kernel(operands));
    }
    let first = AtomicUsize::new(usize::MAX);
    in_parallel(operands.enumerate(), |(index, operands)| {
        if index < first.load(Relaxed) && !kernel(operands) {
            first.fetch_min(index, Relaxed);
        }
    });
    Some(first.into_inner()).filter(|&index| index < usize::MAX)
}

/// [`first_failure`] for a kernel that cannot fail.
#[inline]
pub fn for_each<I: Iterator + Send>(shape: &Shape, operands: I, kernel: impl Fn(I::Item) + Sync) {
    first_failure(shape, operands, |operands| {
        kernel(operands);
        true
    });
}

/// The error for matrix number `index` of a batch of this shape.
#[cold]
pub fn fault(shape: &Shape, index: usize, problem: &str) -> Error {
    let batch = Shape::from(&shape[..shape.rank() - 2]);
    let position =
        Vec::from_iter(batch.iter().zip(batch.strides()).map(|(extent, stride)| index / stride % extent));
    match batch.rank() {
        0 => Error::new(format_args!("the matrix {problem}")),
        _ => Error::new(format_args!("matrix {position:?} of the batch {problem}")),
    }
}

/// Samples for the generated tests, whose Hermitian parts are positive definite.
pub fn definite(rng: &mut Rng) -> Constant {
    add(rng.uniform([2, 3, 3], -0.5..0.5), Tensor::from([[2.0, 0.0, 0.0], [0.0, 4.0, 0.0], [0.0, 0.0, 6.0]]))
}

/// Samples that need pivoting.
pub fn invertible(rng: &mut Rng) -> Constant {
    roll(definite(rng), 1, 1)
}

pub fn right_side(rng: &mut Rng) -> Tensor {
    rng.uniform([2, 3, 2], -1.0..1.0)
}
