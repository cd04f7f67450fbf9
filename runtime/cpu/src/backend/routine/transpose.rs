//! A copy whose source and destination are contiguous along different axes.
//!
//! It passes through a panel in the cache, so that both arrays are touched in long runs. A loop over tiles would miss
//! the cache at nearly every line, and with a stride of a power of two its lines would also evict each other.

use bytemuck::{Pod, cast_slice_mut};
use num_integer::Integer;
use primula_ir::prelude::*;
use primula_ir::{Axis, Layout};

use super::with_bytes_of;
use crate::memory::{LINE, Span};
use crate::resize::Resize;
use crate::threads::{Worker, Workers};

/// The rows of the source in a panel, and its columns.
const PANEL: [usize; 2] = [256, 64];
/// The distance between the rows of a panel, which is no power of two.
const PITCH: usize = PANEL[1] + LINE / 4;
/// A smaller matrix gains nothing over a loop.
const SHORTEST: usize = 32;
/// The elements that pay for waking a thread.
const CHUNK: usize = 1 << 17;

#[derive(Clone)]
pub(crate) struct Transpose {
    dtype: DType,
    /// Where each matrix starts, in the source and in the destination.
    batches: [Layout; 2],
    /// The rows of the source, which are contiguous in the destination, and the rows of the destination.
    rows: [Axis; 2],
}

impl Transpose {
    /// Returns `None` unless the copy transposes matrices that are large enough.
    pub fn new(dtype: DType, layouts: [Layout; 2]) -> Option<Self> {
        let shape = Layout::common_shape(layouts[0].size(), &layouts)?;
        let layouts = [layouts[0].reshaped(&shape)?, layouts[1].reshaped(&shape)?];
        let contiguous =
            |layout: &Layout| layout.axes.iter().position(|axis| axis.stride == 1 && axis.extent >= SHORTEST);
        let (across, down) = (contiguous(&layouts[0])?, contiguous(&layouts[1])?);
        let others = Vec::from_iter((0..shape.rank()).filter(|axis| ![across, down].contains(axis)));
        let rows = [layouts[0].axes[down], layouts[1].axes[across]];
        (across != down && rows[0].stride != 0).then(|| Self {
            dtype,
            batches: layouts.map(|layout| layout.select(&others).merged()),
            rows,
        })
    }

    /// Where the source and the destination start.
    pub fn starts(&self) -> [usize; 2] {
        self.batches.each_ref().map(|batch| batch.start)
    }

    pub fn resized(&self, resize: &Resize<'_>) -> Self {
        let batches = self.batches.each_ref().map(|batch| resize.layout(batch));
        Self { batches, rows: self.rows.map(|axis| resize.axis(axis)), ..*self }
    }

    pub fn working_bytes(&self) -> usize {
        PANEL[0] * (PITCH + 1) * self.dtype.size()
    }

    pub fn run(&self, source: Span, target: Span, workers: &mut Workers) -> Result<()> {
        let bands = self.batches[0].size() * self.rows[1].extent.div_ceil(PANEL[1]);
        let per_chunk = (CHUNK / PANEL[1]).div_ceil(self.rows[0].extent);
        let copy = with_bytes_of!(self.dtype, T => Self::band::<T>);
        workers.for_each_chunk(bands.div_ceil(per_chunk), |chunk, worker: &mut Worker| {
            let room = worker.rows.bytes(self.working_bytes())?;
            (chunk * per_chunk..bands)
                .take(per_chunk)
                .for_each(|band| copy(self, band, source, target, room));
            Ok(())
        })
    }

    /// Writes as many rows of one matrix of the destination as a panel has columns.
    fn band<T: Pod>(&self, band: usize, source: Span, target: Span, room: &mut [u8]) {
        let ([down, across], (line, panel)) =
            (self.rows, cast_slice_mut::<_, T>(room).split_at_mut(PANEL[0]));
        let (matrix, band) = band.div_rem(&across.extent.div_ceil(PANEL[1]));
        let (left, width) = (band * PANEL[1], PANEL[1].min(across.extent - band * PANEL[1]));
        let row = |side: usize, at: usize| {
            self.batches[side].offset(matrix).wrapping_add_signed(at as isize * self.rows[side].stride)
        };
        let panel = panel.as_chunks_mut::<PITCH>().0;
        for top in (0..down.extent).step_by(PANEL[0]) {
            let (height, from) = (PANEL[0].min(down.extent - top), row(0, top) + left);
            for (at, own) in panel[..height].iter_mut().enumerate() {
                let first = from.wrapping_add_signed(at as isize * down.stride);
                own[..width].copy_from_slice(source.slice(first..first + width));
            }
            for column in 0..width {
                let fours = line[..height.next_multiple_of(4)].as_chunks_mut::<4>().0.iter_mut();
                for (four, rows) in fours.zip(panel.as_chunks::<4>().0) {
                    *four = [rows[0][column], rows[1][column], rows[2][column], rows[3][column]];
                }
                target.write(row(1, left + column) + top, &line[..height]);
            }
        }
    }
}
