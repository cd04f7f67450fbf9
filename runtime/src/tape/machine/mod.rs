//! Machine code for loops, on x86-64 with AVX2 and FMA.
//!
//! [`translate`] turns a lane program into blocks of vector instructions, [`allocate`] assembles each
//! with registers, and [`emit`] puts loops around them. A tape's kernels share one mapping, which is
//! written, and only then made executable.

mod allocate;
mod assembler;
mod block;
mod calls;
mod emit;
mod enter;
mod floats;
mod frame;
mod insn;
mod lanes;
mod reduce;
mod select;
mod streams;
mod translate;

use std::io;
use std::ops::Range;

use memmap2::{Mmap, MmapMut};
use num_integer::Integer;

use self::assembler::Assembler;
use self::calls::Callback;
use self::emit::Emitter;
use self::enter::call;
use self::streams::Stream;
use self::translate::Translator;
use super::backend::Scratch;
use super::body::Loop;
use crate::error::Result;
use crate::lane::Program;
use crate::simd::Level;

/// Displacements into a longer program's frame or constants might not fit 32 bits.
const LONGEST_PROGRAM: usize = 1 << 24;

/// The kernels of a tape that is being compiled.
pub(super) struct Assembly(Assembler);

#[derive(Default)]
pub(super) struct Executable(Option<Mmap>);

pub(super) struct Kernel {
    streams: Vec<Stream>,
    length: usize,
    /// The extents of all the axes but the innermost.
    outer: Vec<usize>,
    /// The functions, by their columns. On one axis, the second is for a last block that is shorter.
    functions: [(usize, usize); 2],
    frame_bytes: usize,
}

impl Assembly {
    pub fn new(level: Level) -> Option<Self> {
        level.as_avx2().map(|_| Self(Assembler::new()))
    }

    /// A kernel for blocks of so many positions, unless the loop needs something that is not emitted.
    pub fn add(&mut self, body: &Loop, block: usize) -> Option<Kernel> {
        let shape = body.shape().filter(|_| body.program.instrs.len() <= LONGEST_PROGRAM)?;
        let (&inner, outer) = shape.split_last()?;
        let columns = if outer.is_empty() {
            [block.min(body.length), body.length % block.min(body.length)]
        } else {
            [inner, 0]
        };
        let (translator, streams) = Translator::new(body, &shape, columns[0])?;
        let mut emitter = Emitter::new(&mut self.0, body, translator, &streams);
        let rows = [emitter.translate(columns[0])?, emitter.translate(columns[1])?];

        let mut functions = columns.map(|columns| (columns, 0));
        for ((_, entry), row) in functions.iter_mut().zip(rows).filter(|((columns, _), _)| *columns > 0) {
            *entry = emitter.function(row);
        }
        let frame_bytes = emitter.finish();
        Some(Kernel { streams, length: body.length, outer: outer.into(), functions, frame_bytes })
    }

    pub fn finish(self) -> io::Result<Executable> {
        let code = self.0.finish().ok_or(io::ErrorKind::OutOfMemory)?;
        if code.is_empty() {
            return Ok(Executable(None));
        }
        let mut pages = MmapMut::map_anon(code.len())?;
        pages.copy_from_slice(&code);
        Ok(Executable(Some(pages.make_exec()?)))
    }
}

impl Kernel {
    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    /// `executable` and `program` are those of this kernel's tape and loop.
    #[inline]
    pub fn run(
        &self,
        executable: &Executable,
        program: &Program,
        positions: Range<usize>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { ports, registers, literals } = scratch;
        let frame: &mut [usize] = bytemuck::cast_slice_mut(registers.bytes(self.frame_bytes)?);
        let mut callback = Callback { program, literals, error: None };
        frame[0] = std::ptr::from_mut(&mut callback).expose_provenance();
        let code = executable.0.as_deref().unwrap_or_default();
        let mut run = |entry: usize, rows: usize, offset: &dyn Fn(&[isize]) -> isize| {
            for (pointer, stream) in frame[1..].iter_mut().zip(&self.streams) {
                *pointer = stream.pointer(ports, offset(&stream.strides));
            }
            call(code, entry, frame, rows);
        };

        assert!(positions.start < positions.end && positions.end <= self.length);
        let Some(&extent) = self.outer.last() else {
            let (columns, entry) = self.functions[usize::from(positions.len() != self.functions[0].0)];
            assert_eq!(columns, positions.len());
            run(entry, 1, &|strides| positions.start as isize * strides[0]);
            return callback.error.map_or(Ok(()), Err);
        };
        let (columns, entry) = self.functions[0];
        let [(mut row, 0), (end, 0)] =
            [positions.start, positions.end].map(|position| position.div_rem(&columns))
        else {
            unreachable!("a block is whole rows")
        };
        while row < end {
            let rows = (end - row).min(extent - row % extent);
            run(entry, rows, &|strides| {
                let axes = self.outer.iter().zip(strides).skip(1).rev();
                let (offset, first) = axes.fold((0, row), |(offset, rest), (extent, stride)| {
                    (offset + (rest % extent) as isize * stride, rest / extent)
                });
                offset + first as isize * strides[0]
            });
            row += rows;
        }
        Ok(())
    }

    /// As [`Runner::repeat`](super::backend::Runner::repeat). `goes_on` is called after a run that fails too.
    #[inline]
    pub fn repeat(
        &self,
        executable: &Executable,
        program: &Program,
        Scratch { ports, registers, literals }: &mut Scratch,
        mut goes_on: impl FnMut() -> bool,
    ) -> Result<()> {
        assert_eq!(self.length, 1);
        let (count, code) = (self.streams.len(), executable.0.as_deref().unwrap_or_default());
        let words: &mut [usize] =
            bytemuck::cast_slice_mut(registers.bytes(self.frame_bytes + 3 * 8 * count)?);
        let (frame, pointers) = words.split_at_mut(self.frame_bytes / 8);
        let streams = (0..3).flat_map(|run| self.streams.iter().map(move |stream| (run, stream)));
        for (pointer, (run, stream)) in pointers.iter_mut().zip(streams) {
            *pointer = stream.pointer(&ports[run * ports.len() / 3..], 0);
        }
        let (mut now, rest) = pointers.split_at_mut(count);
        let (mut next, distances) = rest.split_at_mut(count);
        distances.iter_mut().zip(&*now).for_each(|(third, first)| *third = third.wrapping_sub(*first));

        let mut callback = Callback { program, literals, error: None };
        loop {
            frame[0] = std::ptr::from_mut(&mut callback).expose_provenance();
            for ((slot, pointer), distance) in frame[1..].iter_mut().zip(&mut *now).zip(&*distances) {
                *slot = std::mem::replace(pointer, pointer.wrapping_add(*distance));
            }
            call(code, self.functions[0].1, frame, 1);
            if !goes_on() || callback.error.is_some() {
                return callback.error.map_or(Ok(()), Err);
            }
            (now, next) = (next, now);
        }
    }
}
