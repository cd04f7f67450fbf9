//! Cache blocking: cuts one product into blocks that stay in the caches, and packs those that need it.
//!
//! The usual method keeps the panels of a block of the right factor in the second cache, and passes a few rows of the left factor
//! at a time over all of them. A thin product whose factors are both contiguous along their terms takes dot products instead, since
//! transposing the larger factor would take most of its time.

use bytemuck::cast_slice_mut;
use primula_ir::prelude::*;
use primula_ir::{Axis, Run};

use super::factor::{Block, Factor, Packer, ROWS, TERMS, pitch};
use super::microkernel::{self, Ending, Real, Strided, widths};
use crate::backend::simd::Level;
use crate::memory::{LINE, Span};

/// The terms that a tile adds in its registers, before it adds their sum to the result.
const DEPTH: usize = 256;

/// The same for a factor that is read once, through a long stride. The processor can prefetch only so many lines at a time.
const STREAMED_DEPTH: usize = 32;

/// The same for dot products.
const DOT_DEPTH: usize = 1024;

/// The rows of the left factor that are packed at a time.
const HEIGHT: usize = 16 * microkernel::ROWS;

/// With at most this many rows on the left, packing the right factor does not pay.
pub(super) const THIN: usize = 16;

/// A factor of up to this many bytes stays in the first cache, so packing it does not pay either.
const SMALL_BYTES: usize = 24 << 10;

/// A matrix in an array, counted in elements.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub array: Span,
    pub start: usize,
    pub axes: [Axis; 2],
}

impl Target {
    pub fn offset(&self, [row, column]: [usize; 2]) -> usize {
        self.start
            .wrapping_add_signed(row as isize * self.axes[0].stride + column as isize * self.axes[1].stride)
    }

    /// Up to `count` rows or columns, after the first `skipped`.
    pub fn part(mut self, axis: usize, skipped: usize, count: usize) -> Self {
        self.start = self.start.wrapping_add_signed(skipped as isize * self.axes[axis].stride);
        self.axes[axis].extent = count.min(self.axes[axis].extent - skipped);
        self
    }

    fn reals(&self, parts: usize) -> Strided {
        let [rows, columns] = self.axes.map(|axis| Axis { stride: axis.stride * parts as isize, ..axis });
        Strided {
            array: self.array,
            start: self.start * parts,
            axes: [rows, columns, Axis { extent: parts, stride: 1 }],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// The result's columns must be contiguous.
    Panels,
    /// Likewise, but the right factor is read where it lies, as far as its panels are a vector wide.
    Unpacked,
    /// The product must be real, and its right factor the thinner one.
    Dots,
}

/// How a product is computed. It is chosen for the whole product, so no element depends on how threads share the work.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    level: Level,
    widths: [usize; 2],
    pub dtype: DType,
    method: Method,
    /// Whether the left factor is packed, and whether any of the right one may be.
    packs: [bool; 2],
    /// The most terms and columns in a block, and the columns in a panel.
    depth: usize,
    widest: usize,
    pub panel_width: usize,
}

impl Blocking {
    fn new(level: Level, dtype: DType, method: Method) -> Self {
        let (widths, depth) = (widths(level), if method == Method::Dots { DOT_DEPTH } else { DEPTH });
        // The panels take half of the second cache, which has at least 1 MiB where vectors have 64 bytes.
        let (bytes, panel_width) =
            (if widths[0] == 64 { 512 << 10 } else { 256 << 10 }, widths[1] / dtype.size());
        Self {
            level,
            widths,
            dtype,
            method,
            packs: [true; 2],
            depth,
            widest: bytes / (DEPTH * dtype.size()),
            panel_width,
        }
    }

    /// The blocking by dot products.
    pub fn by_dots(level: Level, dtype: DType, [left, right]: [&Factor; 2]) -> Self {
        Self { packs: [!left.is_dense(), !right.is_dense()], ..Self::new(level, dtype, Method::Dots) }
    }

    /// The blocking by panels for a product of these sizes.
    pub fn by_panels(
        mut level: Level,
        dtype: DType,
        [m, n, k]: [usize; 3],
        [left, right]: [&Factor; 2],
    ) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(narrower) = level.as_avx2().filter(|_| n * dtype.size() < 64) {
            level = Level::Avx2(narrower);
        }
        let stride = |factor: &Factor| factor.innermost(TERMS).stride.unsigned_abs() * dtype.size();
        let plain = Self::new(level, dtype, Method::Panels);
        // Packing the left factor pays if it is read again for another panel, and would not be in the first cache by then.
        let is_near = n <= plain.panel_width || stride(left).saturating_mul(k.min(DEPTH)) <= 2 * SMALL_BYTES;
        let packs_left = !(left.is_dense() || left.is_plain() && is_near);
        let (stride, is_thin, is_ragged) =
            (stride(right), m * dtype.parts() <= THIN, (n * dtype.size()) & (plain.widths[0] - 1) != 0);
        let packed = Self { packs: [packs_left, true], ..plain };
        let unpacked = Self { method: Method::Unpacked, packs: [packs_left, is_ragged], ..plain };
        match right.innermost(ROWS) {
            Axis { stride: 1, extent }
                if stride == packed.widths[1] && extent == packed.panel_width && right.is_paneled() =>
            {
                unpacked
            }
            Axis { stride: 1, .. } if right.is_plain() && stride.saturating_mul(k) <= SMALL_BYTES => unpacked,
            Axis { stride: 1, .. } if right.is_plain() && is_thin && stride < 1024 => unpacked,
            Axis { stride: 1, .. } if right.is_plain() && is_thin => {
                Self { depth: STREAMED_DEPTH, widest: packed.widest * DEPTH / STREAMED_DEPTH, ..unpacked }
            }
            // With few terms, a block can have more columns.
            _ => Self { widest: packed.widest * (DEPTH / k).max(1), ..packed },
        }
    }

    /// The same product, packed in the plainest way.
    pub fn plain(self) -> Self {
        Self::new(self.level, self.dtype, Method::Panels)
    }

    /// The bytes for a packed block of each factor, and for the lines on their way to a transposed panel.
    fn rooms(&self, [m, n, k]: [usize; 3]) -> [usize; 3] {
        let (height, depth, size) = (m.min(HEIGHT), k.min(self.depth), self.dtype.size());
        let (width, line) = (n.min(self.widest), pitch(depth * size, 1));
        let left = if self.packs[0] { (height * line).max(depth * pitch(height * size, 1)) } else { 0 };
        let staging = line * self.widths[0] / 4;
        let [right, staging] = match self.method {
            _ if !self.packs[1] => [0, 0],
            Method::Dots => [width * line, 0],
            Method::Unpacked => [self.widths[1] * depth, staging],
            Method::Panels => [(width * size + self.widths[1]) * depth, staging],
        };
        [left, right.next_multiple_of(LINE), staging]
    }

    /// How many columns of a right factor that is read in place are worth a tile of their own, if it is too large for the second cache.
    pub fn streamed_width(&self, [_, n, k]: [usize; 3]) -> Option<usize> {
        let (bytes, cached) =
            (k.saturating_mul(self.dtype.size()), self.widest * self.depth * self.dtype.size());
        (self.method == Method::Unpacked && self.depth == DEPTH && n.saturating_mul(bytes) > 2 * cached)
            .then(|| (cached / 2 / bytes).max(1).next_multiple_of(self.panel_width))
    }

    /// The room that a product with these rows, columns and terms needs.
    pub fn bytes(&self, sizes: [usize; 3]) -> usize {
        self.rooms(sizes).iter().sum()
    }

    /// Computes `result = left · rightᵀ`.
    pub fn multiply(&self, factors: &[Block<'_>; 2], result: Target, room: &mut [u8], runs: &mut Vec<Run>) {
        let packer = Packer { level: self.level, widths: self.widths, parts: self.dtype.parts(), runs };
        match self.dtype.real() {
            DType::F32 => self.blocks::<f32>(packer, factors, result, room),
            _ => self.blocks::<f64>(packer, factors, result, room),
        }
    }

    /// The columns in the next block, when this many are left. Blocks that are read in place have equal panels.
    fn next_width(&self, left: usize) -> usize {
        let whole_panels = left & !(self.panel_width - 1);
        self.widest.min(if self.method == Method::Unpacked && whole_panels > 0 { whole_panels } else { left })
    }

    fn blocks<T: Real>(
        &self,
        mut packer: Packer<'_>,
        [left, right]: &[Block<'_>; 2],
        result: Target,
        room: &mut [u8],
    ) {
        let (m, n, k) = (left.extent(ROWS), right.extent(ROWS), left.extent(TERMS));
        let (parts, size, [left_bytes, right_bytes, staging_bytes]) =
            (packer.parts, self.dtype.size(), self.rooms([m, n, k]));
        let (left_room, rest) = cast_slice_mut::<_, T>(&mut room[..left_bytes + right_bytes + staging_bytes])
            .split_at_mut(left_bytes / size_of::<T>());
        let (right_room, staging) = rest.split_at_mut(right_bytes / size_of::<T>());
        let is_dots = self.method == Method::Dots;
        let conjugates = (parts == 2).then_some([left.factor.is_conjugate, right.factor.is_conjugate]);
        // Equal blocks leave no short last one, which would pay for a pass over the result with few terms.
        let depth = if k <= self.depth { k } else { k.div_ceil(k.div_ceil(self.depth)).next_multiple_of(16) };
        let mut next = [0, 0];
        while next[0] < n {
            let [column, term] = next;
            let right = right.part(ROWS, column, self.next_width(n - column)).part(TERMS, term, depth);
            let (left, width) = (left.part(TERMS, term, depth), right.extent(ROWS));
            next = if term + depth < k { [column, term + depth] } else { [column + width, 0] };
            let is_readable = self.method == Method::Unpacked && width * size >= self.widths[0];
            let result = result.part(1, column, width);
            let right =
                match is_readable.then(|| right.as_panels(width.min(self.panel_width), parts)).flatten() {
                    Some(panels) => panels,
                    None if is_dots && !self.packs[1] => right.in_place(1),
                    None if is_dots => packer.lines(&right, TERMS, right_room),
                    None => packer.panels(&right, right_room, staging),
                };
            let is_in_place = !self.packs[0] || left.is_dense();
            let (mut row, height) = (0, if is_in_place { m } else { HEIGHT });
            while row < m {
                let (own, result) = (left.part(ROWS, row, height), result.part(0, row, height).reals(parts));
                row += own.extent(ROWS);
                let own = if is_in_place {
                    own.in_place(parts)
                } else {
                    packer.lines(&own, if is_dots { TERMS } else { left.factor.finer_group() }, left_room)
                };
                match is_dots {
                    true => microkernel::multiply_rows::<T>(self.level, [own, right, result], term > 0),
                    false => {
                        let ending = Ending { is_added: term > 0, conjugates };
                        microkernel::multiply_panels::<T>(self.level, [own, right, result], ending);
                    }
                }
            }
        }
    }
}
