//! The innermost loops of a matrix product, which keep a tile of its result in vector registers.
//!
//! They see only reals. A complex row of the left factor counts as two rows, one for each part, and a tile combines the two at its end.
//! Each function checks its operands against their arrays once, and then reads through pointers.
#![expect(unsafe_code, reason = "a bounds check for each load would halve the speed")]

use bytemuck::Pod;
use fearless_simd::{Simd, SimdBase, SimdFloat, SimdFloatElement};
use num_traits::Float;
use primula_ir::Axis;

use crate::backend::simd::{Level, prefetch, with_widest_simd};
use crate::memory::{LINE, Span};

/// The rows of a tile.
pub(super) const ROWS: usize = 6;

/// The reals in the widest row of a tile, on any processor.
const WIDEST: usize = 64;

/// How many terms ahead a panel is prefetched.
const AHEAD: isize = 8;

/// A tile with this many terms has time to prefetch its part of the result.
const LONG: usize = 48;

pub(super) trait Real: Pod + Float + SimdFloatElement {
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;
}

impl Real for f32 {
    type Vector<S: Simd> = S::f32s;
}

impl Real for f64 {
    type Vector<S: Simd> = S::f64s;
}

/// Whether there are 32 vector registers, so that a row of a tile has four vectors. With 16, it has two.
const fn is_roomy<S: Simd>() -> bool {
    S::u8s::LEN == 64 || cfg!(target_arch = "aarch64")
}

/// The size of a vector, and that of a row of a tile, which is also a row of a panel.
pub(crate) fn widths(level: Level) -> [usize; 2] {
    fn of<S: Simd>(_: S) -> [usize; 2] {
        [S::u8s::LEN, S::u8s::LEN * if is_roomy::<S>() { 4 } else { 2 }]
    }
    with_widest_simd!(level, simd => of(simd))
}

/// Reals of an array, along three axes that are not empty.
#[derive(Clone, Copy)]
pub(super) struct Strided {
    pub array: Span,
    pub start: usize,
    pub axes: [Axis; 3],
}

impl Strided {
    /// A pointer to the first real. Checks that all of them lie in the array.
    fn first<T>(&self) -> *mut T {
        let (mut least, mut last) = (self.start, self.start);
        for Axis { extent, stride } in self.axes {
            let reach = (extent - 1).saturating_mul(stride.unsigned_abs());
            match stride < 0 {
                true => least = least.checked_sub(reach).expect("a product stays in its arrays"),
                false => last = last.saturating_add(reach),
            }
        }
        self.array.pointer::<T>(least..last.saturating_add(1)).wrapping_add(self.start - least)
    }
}

/// How the totals of a tile reach the result.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub is_added: bool,
    /// For a complex product, whether each factor is conjugated.
    pub conjugates: Option<[bool; 2]>,
}

/// The operands of one tile.
struct Tile<T> {
    left: *const T,
    /// The offset of each real row of `left`, and the number of those rows.
    offsets: [isize; ROWS],
    height: usize,
    step: isize,
    panel: *const T,
    terms: Axis,
    /// Where the last vector of a row starts. It overlaps the one before it if the row is ragged.
    last: usize,
    result: *mut T,
    pitch: isize,
    ending: Ending,
}

/// Multiplies a matrix by panels.
///
/// The axes of `left` are its rows, its terms and their real parts. Those of `panels` are the panels, the terms and the reals in a row of a
/// tile. Those of `result` are its rows, its contiguous columns and their parts.
pub(super) fn multiply_panels<T: Real>(level: Level, operands: [Strided; 3], ending: Ending) {
    with_widest_simd!(level, simd => for_each_tile::<T, _>(simd, &operands, ending));
}

#[inline(always)]
fn for_each_tile<T: Real, S: Simd>(simd: S, [left, panels, result]: &[Strided; 3], ending: Ending) {
    let ([rows, left_terms, parts], [count, terms, width]) = (left.axes, panels.axes);
    let (columns, lanes) = (result.axes[1].extent * result.axes[2].extent, T::Vector::<S>::LEN);
    let (shift, widest) =
        (usize::from(ending.conjugates.is_some()), lanes * if is_roomy::<S>() { 4 } else { 2 });
    assert!(width.stride == 1 && (lanes..=widest.min(WIDEST)).contains(&width.extent));
    assert!(parts == Axis { extent: 1 << shift, stride: 1 } && left_terms.extent == terms.extent);
    assert!(
        result.axes[2] == parts
            && result.axes[1].stride == 1 << shift
            && result.axes[0].extent == rows.extent
    );
    assert!((count.extent - 1) * width.extent < columns && columns <= count.extent * width.extent);
    let (pitch, firsts) = (result.axes[0].stride, [left.first::<T>(), panels.first(), result.first()]);
    let (mut spare, mut row) = (None, 0);
    while row < rows.extent {
        // The last eight real rows make two tiles of four, since one of two has too few sums to hide their latency.
        let rest = (rows.extent - row) << shift;
        let real_height = if matches!(rest, 7 | 8) { 4 } else { rest.min(ROWS) };
        let (height, mut offsets) = (real_height >> shift, [0; ROWS]);
        for (at, offset) in offsets.iter_mut().enumerate() {
            *offset = (at.min(real_height - 1) >> shift) as isize * rows.stride + (at & shift) as isize;
        }
        for panel in 0..count.extent {
            let (column, length) = (panel * width.extent, width.extent.min(columns - panel * width.extent));
            let target = firsts[2].wrapping_offset(row as isize * pitch).wrapping_add(column);
            let mut tile = Tile {
                left: firsts[0].wrapping_offset(row as isize * rows.stride),
                offsets,
                height: real_height,
                step: left_terms.stride,
                panel: firsts[1].wrapping_offset(panel as isize * count.stride),
                terms,
                last: length.saturating_sub(lanes),
                result: target,
                pitch,
                ending,
            };
            let is_narrow = length < lanes;
            if is_narrow {
                tile.result = spare.get_or_insert_with(|| [T::zero(); ROWS * WIDEST]).as_mut_ptr();
                tile.pitch = WIDEST as isize;
            }
            // SAFETY: the assertions hold the three operands to one shape, and `first` holds each to its array. A tile that is
            // narrower than a vector is written to `spare`. By the plan's invariant nothing else reaches the result.
            unsafe {
                if is_narrow && ending.is_added {
                    copy_rows((target, pitch), (tile.result, tile.pitch), [height, length]);
                }
                match length.div_ceil(lanes) {
                    4 if const { is_roomy::<S>() } => of_any_height::<T, S, 4>(simd, &tile),
                    3 if const { is_roomy::<S>() } => of_any_height::<T, S, 3>(simd, &tile),
                    2 => of_any_height::<T, S, 2>(simd, &tile),
                    _ => of_any_height::<T, S, 1>(simd, &tile),
                }
                if is_narrow {
                    copy_rows((tile.result, tile.pitch), (target, pitch), [height, length]);
                }
            }
        }
        row += height;
    }
}

/// # Safety
/// Both matrices must have these rows and columns, and must not overlap.
#[inline(never)]
unsafe fn copy_rows<T>(from: (*mut T, isize), to: (*mut T, isize), [rows, columns]: [usize; 2]) {
    for row in 0..rows as isize {
        // SAFETY: the caller has promised it.
        unsafe { to.0.offset(row * to.1).copy_from_nonoverlapping(from.0.offset(row * from.1), columns) }
    }
}

/// # Safety
/// Each row of the tile's panel and result must have `N` vectors, of which the last starts at `last`.
#[inline(always)]
unsafe fn of_any_height<T: Real, S: Simd, const N: usize>(simd: S, tile: &Tile<T>) {
    // SAFETY: the caller has promised it.
    unsafe {
        match tile.height {
            ..=2 => multiply_tile::<T, S, 2, N>(simd, tile),
            3 | 4 => multiply_tile::<T, S, 4, N>(simd, tile),
            _ => multiply_tile::<T, S, ROWS, N>(simd, tile),
        }
    }
}

/// # Safety
/// The pointer must reach a whole vector.
#[inline(always)]
unsafe fn load<T: Real, S: Simd>(simd: S, first: *const T) -> T::Vector<S> {
    // SAFETY: the caller has promised it, and an array of reals is aligned as they are.
    T::Vector::<S>::load_array(simd, unsafe { *first.cast() })
}

/// Adds each element's terms in order, so its bits do not depend on how the result is cut into tiles.
///
/// # Safety
/// The tile must have `M` rows or one fewer, and be as [`of_any_height`] requires.
#[inline(always)]
unsafe fn multiply_tile<T: Real, S: Simd, const M: usize, const N: usize>(simd: S, tile: &Tile<T>) {
    let &Tile { mut left, mut panel, offsets, terms, last, result, pitch, ending, .. } = tile;
    let (lanes, zero) = (T::Vector::<S>::LEN, T::Vector::<S>::splat(simd, T::zero()));
    let (mut totals, mut right) = ([[zero; N]; M], [zero; N]);
    let start = |at: usize| if at + 1 == N { last } else { at * lanes };
    let height = tile.height >> usize::from(ending.conjugates.is_some());
    if terms.extent >= LONG {
        for row in 0..height as isize {
            for at in (0..N * lanes).step_by(LINE / size_of::<T>()) {
                prefetch(simd, result.wrapping_offset(row * pitch).wrapping_add(at).cast());
            }
        }
    }
    // SAFETY: a missing last row reads the one before it, and is not stored. The caller has promised the rest.
    unsafe {
        for _ in 0..terms.extent {
            for (at, right) in right.iter_mut().enumerate() {
                *right = load(simd, panel.add(start(at)));
                if (at * lanes * size_of::<T>()).is_multiple_of(LINE) {
                    prefetch(
                        simd,
                        panel.wrapping_offset(AHEAD * terms.stride).wrapping_add(at * lanes).cast(),
                    );
                }
            }
            for row in 0..M {
                let factor = T::Vector::<S>::splat(simd, *left.offset(offsets[row]));
                for at in 0..N {
                    totals[row][at] = factor.mul_add(right[at], totals[row][at]);
                }
            }
            (left, panel) = (left.wrapping_offset(tile.step), panel.wrapping_offset(terms.stride));
        }
        if let Some(conjugates) = ending.conjugates {
            let [a, b] = [sign::<T, S>(simd, conjugates[0]), sign::<T, S>(simd, conjugates[1])];
            let signs = [sign::<T, S>(simd, false).interleave(b).0, (-a * b).interleave(a).0];
            for row in 0..M / 2 {
                #[expect(clippy::needless_range_loop, reason = "it reads two rows and writes a third")]
                for at in 0..N {
                    let (even, odd) = totals[2 * row + 1][at].deinterleave(totals[2 * row + 1][at]);
                    totals[row][at] =
                        odd.interleave(even).0.mul_add(signs[1], totals[2 * row][at] * signs[0]);
                }
            }
        }
        for (row, totals) in totals.iter_mut().enumerate() {
            if row < height {
                let first = result.offset(row as isize * pitch);
                // The vectors may overlap, so all are read before one is written.
                if ending.is_added {
                    for (at, total) in totals.iter_mut().enumerate() {
                        *total = load(simd, first.add(start(at))) + *total;
                    }
                }
                for (at, total) in totals.iter().enumerate() {
                    *first.add(start(at)).cast() = total.to_array();
                }
            }
        }
    }
}

#[inline(always)]
fn sign<T: Real, S: Simd>(simd: S, is_negative: bool) -> T::Vector<S> {
    T::Vector::<S>::splat(simd, if is_negative { -T::one() } else { T::one() })
}

/// Computes each element of a real result as a dot product, with the terms across the lanes. The terms must be contiguous.
///
/// The first two axes of each factor are its rows and its terms, and those of `result` are its rows and its columns.
pub(super) fn multiply_rows<T: Real>(level: Level, operands: [Strided; 3], is_added: bool) {
    #[inline(always)]
    fn of_any_width<T: Real, S: Simd>(simd: S, operands: &[Strided; 3], is_added: bool) {
        if const { is_roomy::<S>() } {
            dot_products::<T, S, 4>(simd, operands, is_added)
        } else {
            dot_products::<T, S, 2>(simd, operands, is_added)
        }
    }
    with_widest_simd!(level, simd => of_any_width::<T, _>(simd, &operands, is_added));
}

#[inline(always)]
fn dot_products<T: Real, S: Simd, const N: usize>(
    simd: S,
    [left, right, result]: &[Strided; 3],
    is_added: bool,
) {
    const M: usize = 4;
    let (lanes, zero) = (T::Vector::<S>::LEN, T::Vector::<S>::splat(simd, T::zero()));
    let (m, n, terms) = (left.axes[0].extent, right.axes[0].extent, left.axes[1].extent);
    let line = |factor: &Strided, row: usize| {
        let first = factor
            .start
            .wrapping_add_signed(row.min(factor.axes[0].extent - 1) as isize * factor.axes[0].stride);
        factor.array.slice::<T>(first..first + terms)
    };
    for row in (0..m).step_by(M) {
        let lefts: [_; M] = std::array::from_fn(|at| line(left, row + at));
        for column in (0..n).step_by(N) {
            let rights: [_; N] = std::array::from_fn(|at| line(right, column + at));
            let (mut totals, mut loaded, mut sums) = ([[zero; N]; M], [zero; N], [[T::zero(); N]; M]);
            for first in 0..terms / lanes {
                // SAFETY: each line has `terms` reals.
                unsafe {
                    for at in 0..N {
                        loaded[at] = load(simd, rights[at].as_ptr().add(first * lanes));
                    }
                    for own in 0..M {
                        let factor = load(simd, lefts[own].as_ptr().add(first * lanes));
                        for at in 0..N {
                            totals[own][at] = factor.mul_add(loaded[at], totals[own][at]);
                        }
                    }
                }
            }
            for (sum, total) in sums.as_flattened_mut().iter_mut().zip(totals.as_flattened()) {
                *sum = total.reduce_sum();
            }
            for own in 0..M.min(m - row) {
                for at in 0..N.min(n - column) {
                    let offset = (row + own) as isize * result.axes[0].stride
                        + (column + at) as isize * result.axes[1].stride;
                    let (target, mut sum) = (result.start.wrapping_add_signed(offset), sums[own][at]);
                    for term in terms / lanes * lanes..terms {
                        sum += lefts[own][term] * rights[at][term];
                    }
                    result
                        .array
                        .set(target, if is_added { result.array.get::<T>(target) + sum } else { sum });
                }
            }
        }
    }
}

/// Transposes as many lines as a vector has lanes, into rows that are `width` apart. A line has a whole number of vectors.
pub(super) fn transpose<T: Real>(level: Level, lines: &[T], rows: &mut [T], width: usize, count: usize) {
    with_widest_simd!(level, simd => transpose_squares(simd, lines, rows, width, count));
}

#[inline(always)]
fn transpose_squares<T: Real, S: Simd>(simd: S, lines: &[T], rows: &mut [T], width: usize, count: usize) {
    let (lanes, zero) = (T::Vector::<S>::LEN, T::Vector::<S>::splat(simd, T::zero()));
    let pitch = lines.len() / lanes;
    assert!(count.next_multiple_of(lanes) <= pitch);
    for first in (0..count).step_by(lanes) {
        let mut square = [zero; 16];
        for (at, vector) in square[..lanes].iter_mut().enumerate() {
            // SAFETY: the assertion covers it.
            *vector = unsafe { load(simd, lines.as_ptr().add(at * pitch + first)) };
        }
        // Each perfect shuffle rotates the bits of an element's position by one.
        for _ in 0..lanes.ilog2() {
            let before = square;
            for at in 0..lanes / 2 {
                (square[2 * at], square[2 * at + 1]) = before[at].interleave(before[at + lanes / 2]);
            }
        }
        for (at, vector) in square[..lanes].iter().enumerate() {
            if first + at < count {
                vector.store_slice(&mut rows[(first + at) * width..][..lanes]);
            }
        }
    }
}
