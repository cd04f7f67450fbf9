//! Strong zeros in a matrix product, at the price of reading one line of its result.
//!
//! `gemm` computes the plain product first. An infinity or a NaN in a factor makes a whole row or column of the result
//! non-finite, so scanning one line across them detects it. Only then is the product redone: `gemm` runs with finite
//! stand-ins, and each non-finite term whose other factor is not a zero tangent is then added.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use primula_ir::prelude::*;
use primula_ir::{AnyScalar, Complex, FieldScalar, Layout};

use super::gemm::{self, Matrix};
use crate::memory::Span;

/// Recomputes each NaN in `result = factors[0] · factors[1]ᵀ` that a zero in a strong factor should have prevented.
#[inline]
pub(super) fn repair<T: FieldScalar + Pod>(
    factors: &[Matrix; 2],
    is_strong: [bool; 2],
    result: &Matrix,
) -> Result<()> {
    // Row `i` of factor `side` affects the result's elements whose index on axis `side` is `i`.
    let is_suspect = [0, 1].map(|side| {
        is_strong[1 - side]
            && !result.layout.select(&[side]).offsets().all(|at| is_finite(result.array.get::<T>(at)))
    });
    if is_suspect == [false; 2] { Ok(()) } else { redo::<T>(factors, is_suspect, result) }
}

fn is_finite<T: FieldScalar>(x: T) -> bool {
    x.cast::<Complex<f64>>().is_finite()
}

fn is_nan<T: FieldScalar>(x: T) -> bool {
    x.cast::<Complex<f64>>().is_nan()
}

fn zeros<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    let refused = |()| {
        Error::new(format_args!("cannot allocate {count} elements to redo a product that has NaN"))
            .with_kind(ErrorKind::OutOfMemory)
    };
    bytemuck::try_zeroed_vec(count).map_err(refused)
}

/// A factor whose non-finite elements may have been set aside.
struct Screened<T> {
    /// Row-major, with ±1 in place of each element that is set aside.
    stand_ins: Vec<T>,
    /// Bit sets for each row: the elements that are set aside, and the elements that are not zero.
    set_aside: Vec<u64>,
    nonzero: Vec<u64>,
}

impl<T: FieldScalar + Pod> Screened<T> {
    /// A stand-in keeps the element's sign, which matters where it is multiplied by an infinite tangent.
    fn new(factor: &Matrix, sets_aside: bool, words: usize) -> Result<Self> {
        let [lines, terms] = [0, 1].map(|axis| factor.layout.axes[axis].extent);
        let mut this = Self {
            stand_ins: zeros(lines * terms)?,
            set_aside: zeros(lines * words)?,
            nonzero: zeros(lines * words)?,
        };
        let mut offsets = factor.layout.offsets();
        for (line, stand_ins) in this.stand_ins.chunks_mut(terms).enumerate() {
            for ((term, stand_in), offset) in stand_ins.iter_mut().enumerate().zip(&mut offsets) {
                let (x, word) = (factor.array.get::<T>(offset), line * words + term / 64);
                let is_set_aside = sets_aside && !is_finite(x);
                this.set_aside[word] |= u64::from(is_set_aside) << (term % 64);
                this.nonzero[word] |= u64::from(x != T::zero()) << (term % 64);
                *stand_in = if is_set_aside { AnyScalar::cast(1_f64.copysign(x.cast())) } else { x };
            }
        }
        Ok(this)
    }
}

fn row_major<T: Pod>(elements: &mut [T], like: &Matrix) -> Matrix {
    let layout = Layout::row_major(&Shape::from_iter(like.layout.axes.iter().map(|axis| axis.extent)));
    Matrix { array: Span::of_working(cast_slice_mut(elements)), layout, is_conjugate: like.is_conjugate }
}

#[cold]
fn redo<T: FieldScalar + Pod>(factors: &[Matrix; 2], sets_aside: [bool; 2], result: &Matrix) -> Result<()> {
    let (columns, terms) = (result.layout.axes[1].extent, factors[0].layout.axes[1].extent);
    let words = terms.div_ceil(64);
    let mut left = Screened::<T>::new(&factors[0], sets_aside[0], words)?;
    let mut right = Screened::<T>::new(&factors[1], sets_aside[1], words)?;
    let mut finite = zeros::<T>(result.layout.size())?;
    let stand_ins =
        [row_major(&mut left.stand_ins, &factors[0]), row_major(&mut right.stand_ins, &factors[1])];
    gemm::multiply::<T>(&stand_ins[0], &stand_ins[1], &row_major(&mut finite, result));

    let element = |factor: &Matrix, position: usize| {
        let x = factor.array.get::<T>(factor.layout.offset(position));
        if factor.is_conjugate { AnyScalar::cast(x.cast::<Complex<f64>>().conj()) } else { x }
    };
    for ((position, offset), mut total) in result.layout.offsets().enumerate().zip(finite) {
        if !is_nan(result.array.get::<T>(offset)) {
            continue;
        }
        let (row, column) = (position / columns, position % columns);
        for word in 0..words {
            let (a, b) = (row * words + word, column * words + word);
            let mut live = left.set_aside[a] & right.nonzero[b] | left.nonzero[a] & right.set_aside[b];
            while live != 0 && !is_nan(total) {
                let term = 64 * word + live.trailing_zeros() as usize;
                total +=
                    element(&factors[0], row * terms + term) * element(&factors[1], column * terms + term);
                live &= live - 1;
            }
        }
        result.array.set(offset, total);
    }
    Ok(())
}
