//! The pointers that a kernel moves through its arrays, and the loads and stores through them.

use primula_ir::Layout;
use primula_ir::prelude::*;

use super::block::{Block, Location, OpKind, Value};
use super::insn::Insn::*;
use super::lanes::Lanes;
use super::width::Width;
use crate::memory::{LINE, Span};

/// Accesses whose starts differ only in this many low bits share a pointer. Together with `LONGEST_STEP`, this keeps
/// every displacement within 32 bits.
const NEAR_BITS: u32 = 24;
const LONGEST_STEP: usize = 1 << 24;
/// An AVX-512 group has twice as many lanes.
const LONGEST_WIDE_STEP: usize = LONGEST_STEP / 2;

type Strides = SmallVec<[isize; 2]>;

/// A strided pointer into a port, in bytes. A stream with no port is an induction variable, in elements.
pub(super) struct Stream {
    pub port: Option<usize>,
    pub start: isize,
    /// One for each axis of the kernel.
    pub strides: Strides,
}

impl Stream {
    /// The stride along an axis, counted from the innermost.
    pub fn stride(&self, back: usize) -> isize {
        self.strides.iter().nth_back(back).copied().unwrap_or(0)
    }

    /// The stream's address at `distance` from its start.
    #[inline]
    pub fn pointer(&self, ports: &[Span], distance: isize) -> usize {
        let offset = self.start + distance;
        self.port.map_or(offset.cast_unsigned(), |port| ports[port].address(offset).expose_provenance())
    }
}

#[derive(Default)]
pub(super) struct Streams {
    pub list: Vec<Stream>,
    numbers: FxHashMap<(Option<usize>, isize, Strides), u32>,
}

/// Where the lanes of one load or sink lie.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Access {
    pub stream: u32,
    offset: i32,
    /// The stride between lanes.
    pub step: i32,
}

impl Streams {
    pub fn fit_wide(&self) -> bool {
        self.list.iter().all(|stream| stream.stride(0).unsigned_abs() <= LONGEST_WIDE_STEP)
    }

    /// The access to elements of `size` bytes at `layout`, on the kernel's `shape`. Reuses a nearby stream if possible.
    pub fn add(
        &mut self,
        port: Option<usize>,
        layout: &Layout,
        size: usize,
        shape: &Shape,
    ) -> Option<Access> {
        let (layout, size) = (layout.reshaped(shape)?, if port.is_some() { size as isize } else { 1 });
        let start = layout.start as isize * size;
        let strides = Strides::from_iter(layout.axes.iter().map(|axis| axis.stride * size));
        let step = *strides.last().filter(|step| step.unsigned_abs() <= LONGEST_STEP)? as i32;
        let stream = *self.numbers.entry((port, start >> NEAR_BITS, strides.clone())).or_insert_with(|| {
            self.list.push(Stream { port, start, strides });
            self.list.len() as u32 - 1
        });
        Some(Access { stream, offset: (start - self.list[stream as usize].start) as i32, step })
    }
}

/// Converts 4-byte lanes that hold a bool in their lowest byte to a mask.
pub(super) fn mask_of_bytes(bytes: Lanes<'_>) -> Lanes<'_> {
    bytes.binary(vpcmpgtd, bytes.splat(0))
}

impl Access {
    /// The access that starts `lanes` lanes later.
    pub fn skip(self, lanes: usize) -> Self {
        Self { offset: self.offset + lanes as i32 * self.step, ..self }
    }

    pub fn at(self, lane: usize) -> Location {
        Location::Stream(self.stream, self.offset + lane as i32 * self.step)
    }

    /// Loads `count` lanes, and reads no memory beyond them.
    pub fn load<'a>(self, block: &'a Block<'a>, count: usize, dtype: DType) -> Lanes<'a> {
        let size = dtype.size().max(4);
        let (full, is_wide) = (block.width.bytes() / size, block.width == Width::Avx512);
        let fetch = |insn, lane| block.push(OpKind::Fetch(insn, self.at(lane)), &[]);
        let (one, all) = match (dtype.size(), block.width.is_scalar()) {
            (1, _) => (vpbroadcastb, vpmovzxbd),
            (4, true) => (load_32, vmovups),
            (_, true) => (load_64, vmovups),
            (4, false) => (vbroadcastss, vmovups),
            (_, false) => (vbroadcastsd, vmovups),
        };
        let lanes = Lanes::from_fn(block, count, size, |part| {
            let (first, end) = (part * full, count.min((part + 1) * full));
            if self.step == dtype.size() as i32 && end - first == full {
                return fetch(all, first);
            }
            if is_wide && self.step != 0 && end - first > 1 {
                return self.skip(first).load_wide(block, end - first, dtype);
            }
            if self.step == 2 * size as i32 && dtype.size() == size && end - first == full {
                // The second load starts one element early, so that it ends at the last lane.
                let upper = Self { offset: self.offset - size as i32, ..self }.at(first + full / 2);
                let pair = [fetch(all, first), block.push(OpKind::Fetch(all, upper), &[])];
                let picks = if size == 4 { 0b11_01_10_00 } else { 0b11_10_01_00 };
                return block.compute(vpermpd, &[block.compute(vshufps, &pair, picks)], 0b11_01_10_00);
            }
            let others = (first + 1..end).filter(|_| self.step != 0);
            others.fold(fetch(one, first), |gathered, lane| {
                let bits = if size == 4 { 1 << (lane - first) } else { 3 << (2 * (lane - first)) };
                block.compute(vblendps, &[gathered, fetch(one, lane)], bits)
            })
        });
        if dtype == DType::Bool { mask_of_bytes(lanes) } else { lanes }
    }

    /// Whether AVX-512 can load this: one element, adjacent ones, or every other one.
    pub fn loads_wide(self, dtype: DType) -> bool {
        self.stores_wide(dtype)
            || self.step == 0
            || self.step == 2 * dtype.size() as i32 && dtype != DType::Bool
    }

    pub fn stores_wide(self, dtype: DType) -> bool {
        self.step == dtype.size() as i32
    }

    /// Loads one AVX-512 register, of adjacent elements that do not fill it, or of every other element.
    fn load_wide<'a>(self, block: &'a Block<'a>, count: usize, dtype: DType) -> Value {
        if self.stores_wide(dtype) {
            let insn = load_first { size: dtype.size() as u8, count: count as u8 };
            return block.push(OpKind::Fetch(insn, self.at(0)), &[]);
        }
        let mixed = Self { step: self.step / 2, ..self }.load(block, 2 * count - 1, dtype);
        mixed.alternate(count, dtype.size(), mixed.pick(0b10_00_10_00, 0b01_00_01_00)).part(0)
    }

    /// Loads the real (`part` 0) or imaginary (`part` 1) parts of complex elements.
    pub fn load_part<'a>(self, block: &'a Block<'a>, count: usize, dtype: DType, part: usize) -> Lanes<'a> {
        let size = dtype.size() as i32;
        if self.step != 2 * size {
            return self.load(block, count, dtype);
        }
        let interleaved = Self { offset: self.offset - part as i32 * size, step: size, ..self };
        let mixed = interleaved.load(block, 2 * count, dtype);
        let picks = mixed.pick([0b10_00_10_00, 0b11_01_11_01], [0b01_00_01_00, 0b11_10_11_10]);
        mixed.alternate(count, dtype.size(), picks[part])
    }

    /// Interleaves two values and stores them contiguously. `self` is the access of the first.
    pub fn store_pair(self, parts: [Lanes<'_>; 2], dtype: DType) {
        let ([re, im], block) = (parts, parts[0].block);
        let mixed = if block.width == Width::Avx512 {
            let words = re.size() / 4;
            Lanes::from_fn(block, 2 * re.count(), re.size(), |index| {
                let source = |word: usize| {
                    let element = word / words;
                    16 * (element % 2) + 8 * (index % 2) + element / 2 * words + word % words
                };
                block.permute(re.part(index / 2), im.part(index / 2), source)
            })
        } else {
            let [re, im] = parts.map(|lanes| lanes.unary(vpermpd, 0b11_01_10_00));
            let halves =
                re.pick([vunpcklps, vunpckhps], [vunpcklpd, vunpckhpd]).map(|insn| re.binary(insn, im));
            Lanes::from_fn(block, 2 * re.count(), re.size(), |index| halves[index % 2].part(index / 2))
        };
        Self { step: self.step / 2, ..self }.store(mixed, dtype);
    }

    /// Prefetches every other cache line of `count` lanes.
    pub fn prefetch(self, block: &Block<'_>, count: usize, parity: usize) {
        for byte in (0..count as i32 * self.step).step_by(LINE).skip(parity).step_by(2) {
            block.push(OpKind::Write(prefetch, Location::Stream(self.stream, self.offset + byte), 0), &[]);
        }
    }

    /// The element offsets of the lanes, for a load that has no port.
    pub fn offsets<'a>(self, block: &'a Block<'a>, count: usize, size: usize) -> Lanes<'a> {
        let (spread, add) = if size == 4 { (vbroadcastss, vpaddd) } else { (vbroadcastsd, vpaddq) };
        let first = block.push(OpKind::Fetch(spread, Location::Pointer(self.stream)), &[]);
        Lanes::from_fn(block, count, size, |part| {
            let offset =
                |lane: usize| self.offset + (part * block.width.bytes() / size + lane) as i32 * self.step;
            let words = match size {
                4 => bytemuck::cast(std::array::from_fn::<_, 16, _>(offset)),
                _ => std::array::from_fn(|lane| i64::from(offset(lane)).cast_unsigned()),
            };
            block.compute(add, &[first, block.constant(words)], 0)
        })
    }

    /// Stores the valid lanes, and writes no memory beyond them.
    pub fn store(self, lanes: Lanes<'_>, dtype: DType) {
        let (block, size) = (lanes.block, dtype.size());
        let lanes = if dtype == DType::Bool { lanes.mask_of(4).and(1) } else { lanes };
        let write = |insn, lane, value: Value, immediate| {
            block.push(OpKind::Write(insn, self.at(lane), immediate), &[value]);
        };
        let (is_dense, half) = (self.step == size as i32, lanes.per_part() / 2);
        for (part, whole) in lanes.parts().enumerate() {
            let (first, count) = (2 * half * part, lanes.count_in(part));
            if block.width == Width::Avx512 {
                let insn = match (size, count) {
                    (4, 1) => store_low_32,
                    (8, 1) => store_low_64,
                    (4, 16) | (8, 8) => store_whole,
                    _ => store_first { size: size as u8, count: count as u8 },
                };
                write(insn, first, whole, 0);
                continue;
            }
            let upper = || block.compute(upper_half, &[whole], 0);
            if is_dense && count == 2 * half && size == 1 {
                let words = block.compute(vpackssdw, &[whole, upper()], 0);
                write(store_low_64, first, block.compute(vpacksswb, &[words, words], 0), 0);
                continue;
            } else if is_dense && count == 2 * half {
                write(store_whole, first, whole, 0);
                continue;
            }
            for skipped in (0..count).step_by(half) {
                let value = if skipped == 0 { whole } else { upper() };
                let (first, count) = (first + skipped, half.min(count - skipped));
                if is_dense && count == half && size > 1 {
                    write(store_128, first, value, 0);
                    continue;
                }
                for lane in 0..count {
                    let (insn, element) = match (size, lane as u8) {
                        (1, lane) => (store_8, 4 * lane),
                        (4, 0) => (store_low_32, 0),
                        (4, lane) => (store_32, lane),
                        (_, 0) => (store_low_64, 0),
                        _ => (store_high_64, 0),
                    };
                    write(insn, first + lane, value, element);
                }
            }
        }
    }
}
