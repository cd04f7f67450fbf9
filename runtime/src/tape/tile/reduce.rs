//! Reductions. Totals are kept in `f64` or `i64`, so that a long `f32` sum does not drift.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use num_traits::AsPrimitive;

use super::kernels::with_lane_type;
use super::{Sink, Tile};
use crate::array::{DType, Data, Kind};
use crate::primitive::Reduction;
use crate::simd::{Level, with_simd};

/// How many partial totals a run keeps, so that its additions do not wait for each other.
const CHAINS: usize = 16;

trait Total: Pod {
    const LEAST: Self;
    const GREATEST: Self;

    fn plus(self, other: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;

    fn identity(reduction: Option<Reduction>) -> Self {
        match reduction {
            Some(Reduction::Max) => Self::LEAST,
            Some(Reduction::Min) => Self::GREATEST,
            _ => Self::zeroed(),
        }
    }
}

impl Total for f64 {
    const LEAST: Self = Self::NEG_INFINITY;
    const GREATEST: Self = Self::INFINITY;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        if self > other || self.is_nan() { self } else { other }
    }

    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        if self < other || self.is_nan() { self } else { other }
    }
}

impl Total for i64 {
    const LEAST: Self = Self::MIN;
    const GREATEST: Self = Self::MAX;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        self.max(other)
    }

    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        self.min(other)
    }
}

/// A sum with the rounding errors of its additions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Compensated(f64, f64);

impl AsPrimitive<Compensated> for f64 {
    #[inline(always)]
    fn as_(self) -> Compensated {
        Compensated(self, 0.0)
    }
}

impl Compensated {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        let sum = self.0 + other.0;
        let added = sum - self.0;
        Self(sum, self.1 + other.1 + ((self.0 - (sum - added)) + (other.0 - added)))
    }
}

/// Whether so many `f64` are added to each total in turn that their rounding errors must be kept.
fn is_compensated(sink: &Sink, dtype: DType) -> bool {
    let (inner, outer) = sink.layout.axes.split_last().expect("a merged layout has an axis");
    let runs = if inner.stride == 0 { inner.extent.div_ceil(512) } else { 1 };
    let additions =
        outer.iter().filter(|axis| axis.stride == 0).fold(runs, |count, axis| count * axis.extent);
    dtype == DType::F64 && sink.reduction == Some(Reduction::Sum) && additions > 1 << 13
}

/// How many words the totals take.
pub fn words(sink: &Sink, dtype: DType) -> usize {
    let kept = sink.layout.axes.iter().filter(|axis| axis.stride != 0);
    kept.map(|axis| axis.extent).product::<usize>() * (1 + usize::from(is_compensated(sink, dtype)))
}

pub fn start(sink: &Sink, dtype: DType, totals: &mut [u64]) {
    totals.fill(match dtype.kind() {
        Kind::Real => f64::identity(sink.reduction).to_bits(),
        _ => i64::identity(sink.reduction).cast_unsigned(),
    });
}

pub fn fold(level: Level, sink: &Sink, dtype: DType, tile: &Tile<'_>, register: &[u8], totals: &mut [u64]) {
    if is_compensated(sink, dtype) {
        let (register, totals) = (cast_slice::<_, f64>(register), cast_slice_mut(totals));
        return with_simd!(level, _simd => fold_runs(sink, tile, register, totals, Compensated(0.0, 0.0), Compensated::plus));
    }
    let fold = match dtype {
        DType::I32 => fold_as::<i32, i64>,
        DType::I64 => fold_as::<i64, i64>,
        DType::U32 => fold_as::<u32, i64>,
        DType::F32 => fold_as::<f32, f64>,
        DType::F64 => fold_as::<f64, f64>,
        _ => unreachable!("only the parts of numbers are reduced"),
    };
    fold(level, sink, tile, register, totals);
}

fn fold_as<T: Pod + AsPrimitive<A>, A: Total>(
    level: Level,
    sink: &Sink,
    tile: &Tile<'_>,
    register: &[u8],
    totals: &mut [u64],
) {
    let (register, totals) = (cast_slice::<_, T>(register), cast_slice_mut::<_, A>(totals));
    with_simd!(level, _simd => match sink.reduction {
        Some(Reduction::Max) => fold_runs(sink, tile, register, totals, A::LEAST, A::larger),
        Some(Reduction::Min) => fold_runs(sink, tile, register, totals, A::GREATEST, A::smaller),
        _ => fold_runs(sink, tile, register, totals, A::zeroed(), A::plus),
    });
}

#[inline(always)]
fn fold_runs<T: AsPrimitive<A>, A: Pod>(
    sink: &Sink,
    tile: &Tile<'_>,
    register: &[T],
    totals: &mut [A],
    identity: A,
    combine: impl Fn(A, A) -> A,
) {
    for run in sink.layout.runs(tile.positions.clone()) {
        let lanes = &register[run.lanes.clone()];
        // The innermost axis is either reduced, or is the innermost of the totals too.
        if run.stride != 0 {
            for (total, lane) in totals[run.span()].iter_mut().zip(lanes) {
                *total = combine(*total, lane.as_());
            }
            continue;
        }
        let (blocks, rest) = lanes.as_chunks::<CHAINS>();
        let mut total = rest.iter().fold(identity, |total, lane| combine(total, lane.as_()));
        if !blocks.is_empty() {
            let mut partial = [identity; CHAINS];
            for block in blocks {
                for lane in 0..CHAINS {
                    partial[lane] = combine(partial[lane], block[lane].as_());
                }
            }
            total = partial.into_iter().fold(total, &combine);
        }
        totals[run.start] = combine(totals[run.start], total);
    }
}

pub fn finish(sink: &Sink, dtype: DType, totals: &[u64], array: &mut Data) {
    let bytes = array.bytes_mut();
    if is_compensated(sink, dtype) {
        let elements = cast_slice_mut::<_, f64>(bytes)[sink.part..].iter_mut().step_by(sink.parts);
        let value = |&Compensated(sum, error)| if error.is_finite() { sum + error } else { sum };
        return elements.zip(cast_slice(totals)).for_each(|(element, total)| *element = value(total));
    }
    with_lane_type!(dtype, T => {
        let elements = cast_slice_mut::<_, T>(bytes)[sink.part..].iter_mut().step_by(sink.parts);
        for (element, &total) in elements.zip(totals) {
            *element = if dtype.kind() == Kind::Real { f64::from_bits(total).as_() } else { total.as_() };
        }
    });
}
