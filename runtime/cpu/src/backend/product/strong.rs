//! Strong zeros in a matrix product, at the price of reading one line of its result.
//!
//! The plain product comes first. An infinity or a NaN in a factor makes a whole row or column of the result
//! non-finite, so scanning one line across them detects it. Only then is the product redone, with finite
//! stand-ins, and each non-finite term whose other factor is not a zero tangent is then added.

use bytemuck::{Zeroable, cast_slice_mut};
use primula_ir::prelude::*;
use primula_ir::{Axis, Complex, Layout};

use super::blocking::{Blocking, Target};
use super::factor::{Block, Factor, ROWS, TERMS};
use super::microkernel::Real;
use crate::memory::Span;

/// The terms that are redone at a time, which bounds the memory.
const DEPTH: usize = 1024;

/// Recomputes each NaN in `result = factors[0] · factors[1]ᵀ` that a zero in a strong factor should have prevented.
#[inline]
pub(super) fn repair(
    blocking: &Blocking,
    factors: &[Block<'_>; 2],
    is_strong: [bool; 2],
    result: Target,
) -> Result<()> {
    // Row `i` of factor `side` affects the result's elements whose index on axis `side` is `i`.
    let is_suspect = |side: usize| {
        is_strong[1 - side]
            && match blocking.dtype.real() {
                DType::F32 => !is_finite::<f32>(result, side, blocking.dtype.parts()),
                _ => !is_finite::<f64>(result, side, blocking.dtype.parts()),
            }
    };
    let is_suspect = [is_suspect(0), is_suspect(1)];
    if is_suspect == [false; 2] { Ok(()) } else { redo(blocking, factors, is_suspect, result) }
}

/// Whether the first line along an axis is finite. A complex factor that is not finite spoils both parts, so one is enough.
fn is_finite<T: Real>(result: Target, axis: usize, parts: usize) -> bool {
    let Axis { extent, stride } = result.axes[axis];
    (0..extent as isize)
        .all(|at| result.array.get::<T>(result.start.wrapping_add_signed(at * stride) * parts).is_finite())
}

fn read(array: Span, dtype: DType, offset: usize) -> Complex<f64> {
    match dtype {
        DType::F32 => f64::from(array.get::<f32>(offset)).into(),
        DType::F64 => array.get::<f64>(offset).into(),
        DType::C32 => {
            Complex::new(array.get::<f32>(2 * offset).into(), array.get::<f32>(2 * offset + 1).into())
        }
        _ => array.get(offset),
    }
}

fn write(array: Span, dtype: DType, offset: usize, value: Complex<f64>) {
    match dtype {
        DType::F32 => array.set(offset, value.re as f32),
        DType::F64 => array.set(offset, value.re),
        DType::C32 => array.set(offset, [value.re as f32, value.im as f32]),
        _ => array.set(offset, value),
    }
}

fn zeros<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    let refused = |()| {
        Error::new(format_args!("cannot allocate {count} elements to redo a product that has NaN"))
            .with_kind(ErrorKind::OutOfMemory)
    };
    bytemuck::try_zeroed_vec(count).map_err(refused)
}

/// Memory for this many elements, aligned for any of them.
fn elements(count: usize, dtype: DType) -> Result<Vec<u64>> {
    zeros((count * dtype.size()).div_ceil(8))
}

fn span(words: &mut [u64]) -> Span {
    Span::of_working(cast_slice_mut(words))
}

/// A block whose non-finite elements may have been set aside.
struct Screened {
    factor: Factor,
    /// Row-major, with ±1 in place of each element that is set aside.
    stand_ins: Vec<u64>,
    /// Bit sets for each row: the elements that are set aside, and the elements that are not zero.
    set_aside: Vec<u64>,
    nonzero: Vec<u64>,
}

impl Screened {
    /// A stand-in keeps the element's sign, which matters where it is multiplied by an infinite tangent.
    fn new(block: &Block<'_>, dtype: DType, sets_aside: bool) -> Result<Self> {
        let [rows, terms] = [ROWS, TERMS].map(|group| block.extent(group));
        let (words, whole) = (terms.div_ceil(64), Layout::row_major(&[rows, terms].into()));
        let groups = [ROWS, TERMS].map(|group| whole.select(&[group]));
        let mut this = Self {
            factor: Factor { batch: Layout::point(0), groups, is_conjugate: block.factor.is_conjugate },
            stand_ins: elements(rows * terms, dtype)?,
            set_aside: zeros(rows * words)?,
            nonzero: zeros(rows * words)?,
        };
        let stand_ins = span(&mut this.stand_ins);
        for row in 0..rows {
            for term in 0..terms {
                let (x, word) =
                    (read(block.array, dtype, block.offset([row, term])), row * words + term / 64);
                let is_set_aside = sets_aside && !x.is_finite();
                this.set_aside[word] |= u64::from(is_set_aside) << (term % 64);
                this.nonzero[word] |= u64::from(x != Complex::ZERO) << (term % 64);
                write(
                    stand_ins,
                    dtype,
                    row * terms + term,
                    if is_set_aside { 1_f64.copysign(x.re).into() } else { x },
                );
            }
        }
        Ok(this)
    }

    fn block(&mut self) -> Block<'_> {
        let ranges = self.factor.groups.each_ref().map(|group| 0..group.size());
        Block { factor: &self.factor, array: span(&mut self.stand_ins), start: 0, ranges }
    }
}

#[cold]
fn redo(blocking: &Blocking, factors: &[Block<'_>; 2], sets_aside: [bool; 2], result: Target) -> Result<()> {
    let (blocking, dtype) = (blocking.plain(), blocking.dtype);
    let ([rows, columns], terms) = (result.axes.map(|axis| axis.extent), factors[0].extent(TERMS));
    let (mut totals, mut finite) = (zeros::<Complex<f64>>(rows * columns)?, elements(rows * columns, dtype)?);
    let mut room = zeros::<u64>(blocking.bytes([rows, columns, DEPTH]) / 8)?;
    let axes = [Axis { extent: rows, stride: columns as isize }, Axis { extent: columns, stride: 1 }];
    let finite = Target { array: span(&mut finite), start: 0, axes };
    let target = |position: usize| result.offset([position / columns, position % columns]);
    let is_wrong = |position: usize| read(result.array, dtype, target(position)).is_nan();
    for first in (0..terms).step_by(DEPTH) {
        let factors = factors.each_ref().map(|block| block.part(TERMS, first, DEPTH));
        let mut left = Screened::new(&factors[0], dtype, sets_aside[0])?;
        let mut right = Screened::new(&factors[1], dtype, sets_aside[1])?;
        blocking.multiply(&[left.block(), right.block()], finite, cast_slice_mut(&mut room), &mut Vec::new());
        let element = |side: usize, position| {
            let x = read(factors[side].array, dtype, factors[side].offset(position));
            if factors[side].factor.is_conjugate { x.conj() } else { x }
        };
        let words = factors[0].extent(TERMS).div_ceil(64);
        for (position, total) in totals.iter_mut().enumerate().filter(|&(position, _)| is_wrong(position)) {
            let (row, column) = (position / columns, position % columns);
            *total += read(finite.array, dtype, position);
            for word in 0..words {
                let (a, b) = (row * words + word, column * words + word);
                let mut live = left.set_aside[a] & right.nonzero[b] | left.nonzero[a] & right.set_aside[b];
                while live != 0 && !total.is_nan() {
                    let term = 64 * word + live.trailing_zeros() as usize;
                    let (x, y) = (element(0, [row, term]), element(1, [column, term]));
                    // A complex product would turn a real infinity into NaN.
                    *total += if dtype.parts() == 1 { (x.re * y.re).into() } else { x * y };
                    live &= live - 1;
                }
            }
        }
    }
    for (position, &total) in totals.iter().enumerate().filter(|&(position, _)| is_wrong(position)) {
        write(result.array, dtype, target(position), total);
    }
    Ok(())
}
