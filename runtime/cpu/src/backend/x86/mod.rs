//! Machine code for loops, on x86-64 with AVX2 and FMA.
//!
//! [`translate`] turns a lane program into SSA [`block`]s of vector instructions ([`insn`]), using [`select`] and
//! [`peephole`] for micro-ops, [`streams`] for memory and [`reduce`] for reductions. Its values are [`lanes`] and
//! [`floats`]. [`allocate`] assigns registers and feeds the [`assembler`], and [`emit`] wraps the blocks in loops.
//! [`schedule`] does the same for scalar code with branches and loops of its own. A
//! tape's kernels share one [`Executable`] ([`pages`], [`enter`]). At run time they use a [`frame`] and [`calls`].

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
mod pages;
mod peephole;
mod reduce;
mod schedule;
mod select;
mod streams;
mod translate;

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use num_integer::Integer;
use primula_ir::Program;
use primula_ir::prelude::*;

use self::assembler::Assembler;
use self::calls::Callback;
use self::emit::Emitter;
pub(crate) use self::enter::Executable;
use self::enter::{Entry, call};
pub(crate) use self::schedule::ScheduleKernel;
use self::streams::Stream;
use self::translate::Translator;
use super::LONGEST_WITH_SLOW_PATH;
use super::body::{Loop, Motion, Repetition};
use super::scalar::Interpreter;
use super::simd::Level;
use crate::memory::Scratch;

/// Displacements into a longer program's frame or constants might not fit 32 bits.
const LONGEST_PROGRAM: usize = 1 << 24;

/// The kernels of a tape that is being compiled.
pub(crate) struct Assembly(Assembler);

/// A scalar program that is the whole step of a loop, with that loop around it.
pub(crate) struct RepeatedKernel {
    /// The first stride of each is its motion from step to step.
    streams: Vec<Stream>,
    entry: Entry,
    frame_bytes: usize,
}

pub(crate) struct Kernel {
    streams: Vec<Stream>,
    length: usize,
    /// The extents of all the axes but the innermost.
    outer: Vec<usize>,
    /// The entry points, each with its row length. In a 1-D loop, the second handles a shorter last block, if any.
    functions: [(usize, Entry); 2],
    frame_bytes: usize,
    /// The slow path of a long scalar program, once a run has needed it.
    interpreter: OnceLock<Interpreter>,
}

impl Assembly {
    pub fn new(level: Level) -> Option<Self> {
        level.as_avx2().map(|_| Self(Assembler::new()))
    }

    /// Compiles a kernel for blocks of `block` positions. Returns `None` if the loop needs something unsupported.
    pub fn add(&mut self, body: &Loop, block: usize) -> Option<Kernel> {
        let shape = body.shape().filter(|_| body.program.instrs.len() <= LONGEST_PROGRAM)?;
        let (&inner, outer) = shape.split_last()?;
        let block = block.min(body.length);
        let columns = if outer.is_empty() { [block, body.length % block] } else { [inner, 0] };
        let (translator, streams) = Translator::new(body, &shape, columns[0], &[])?;
        let mut emitter = Emitter::new(&mut self.0, translator, &streams);
        let [full, short] = [emitter.translate(columns[0])?, emitter.translate(columns[1])?];

        let first = (columns[0], emitter.function(full));
        let functions = [first, if columns[1] > 0 { (columns[1], emitter.function(short)) } else { first }];
        let frame_bytes = emitter.finish();
        Some(Kernel {
            streams,
            length: body.length,
            outer: outer.into(),
            functions,
            frame_bytes,
            interpreter: OnceLock::new(),
        })
    }

    /// Compiles a loop of one position, to run many times over.
    pub fn add_repeated(
        &mut self,
        body: &Loop,
        Repetition { motions, condition }: &Repetition,
    ) -> Option<RepeatedKernel> {
        (body.length == 1 && body.program.instrs.len() <= LONGEST_WITH_SLOW_PATH).then_some(())?;
        let (translator, mut streams) = Translator::new(body, &[1].into(), 1, motions)?;
        for stream in &mut streams {
            let distance = if let Some(Motion::Sliced(bytes)) = stream.port.map(|port| motions[port]) {
                bytes
            } else {
                0
            };
            stream.strides = smallvec![distance, 0];
        }
        let mut emitter = Emitter::new(&mut self.0, translator, &streams);
        let entry = emitter.repeated(emitter.translate(1)?, *condition);
        Some(RepeatedKernel { frame_bytes: emitter.finish(), streams, entry })
    }

    pub fn finish(self) -> io::Result<Executable> {
        Executable::new(self.0)
    }
}

impl Kernel {
    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    /// `executable` and `body` must be this kernel's tape and loop.
    #[inline]
    pub fn run(
        &self,
        executable: &Executable,
        body: &Loop,
        positions: Range<usize>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { ports, registers, literals } = scratch;
        let frame: &mut [usize] = bytemuck::cast_slice_mut(registers.bytes(self.frame_bytes)?);
        let mut callback = Callback { program: &body.program, literals, error: None };
        frame[0] = std::ptr::from_mut(&mut callback).expose_provenance();
        let mut run = |entry: Entry, rows: usize, offset: &dyn Fn(&[isize]) -> isize| {
            for (pointer, stream) in frame[1..].iter_mut().zip(&self.streams) {
                *pointer = stream.pointer(ports, offset(&stream.strides));
            }
            call(executable, entry, frame, rows);
        };

        assert!(positions.start < positions.end && positions.end <= self.length);
        let Some(&extent) = self.outer.last() else {
            let (columns, entry) = self.functions[usize::from(positions.len() != self.functions[0].0)];
            assert_eq!(columns, positions.len());
            run(entry, 1, &|strides| positions.start as isize * strides[0]);
            callback.error.map_or(Ok(()), Err)?;
            if frame[0] == 0 {
                return self
                    .interpreter
                    .get_or_init(|| Interpreter::of_point(body))
                    .run_point(&body.program, scratch);
            }
            return Ok(());
        };
        let (columns, entry) = self.functions[0];
        let [(mut row, 0), (end, 0)] =
            [positions.start, positions.end].map(|position| position.div_rem(&columns))
        else {
            unreachable!("a block is whole rows")
        };
        let mut index = SmallVec::<[usize; 6]>::from_elem(0, self.outer.len());
        index.iter_mut().zip(&self.outer).rev().fold(row, |rest, (own, extent)| {
            let (rest, remainder) = rest.div_rem(extent);
            *own = remainder;
            rest
        });
        let index = &mut index[..];
        while row < end {
            let (last, outer) = index.split_last().expect("the loop has an outer axis");
            let rows = (end - row).min(extent - last);
            let next = outer.iter().zip(&self.outer).rposition(|(own, extent)| own + 1 < *extent);
            run(entry, rows, &|strides| {
                index.iter().zip(strides).map(|(&own, stride)| own as isize * stride).sum()
            });
            if let Some(axis) = next {
                index[axis] += 1;
                index[axis + 1..].fill(0);
            }
            row += rows;
        }
        Ok(())
    }
}

impl RepeatedKernel {
    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    /// Runs at least the first of these steps, and returns how many it ran, with one that failed.
    ///
    /// `scratch` holds the ports of step 0, whose arrays must reach to the last step.
    #[inline]
    pub fn run(
        &self,
        executable: &Executable,
        program: &Program,
        steps: Range<usize>,
        scratch: &mut Scratch,
    ) -> (usize, Result<()>) {
        let Scratch { ports, registers, literals } = scratch;
        let frame: &mut [usize] = match registers.bytes(self.frame_bytes) {
            Ok(bytes) => bytemuck::cast_slice_mut(bytes),
            Err(error) => return (1, Err(error)),
        };
        let mut callback = Callback { program, literals, error: None };
        frame[0] = std::ptr::from_mut(&mut callback).expose_provenance();
        for (pointer, stream) in frame[1..].iter_mut().zip(&self.streams) {
            *pointer = stream.pointer(ports, (steps.start as isize).wrapping_mul(stream.strides[0]));
        }
        assert!(!steps.is_empty());
        // The code does not notice that a scalar kernel has failed.
        let count = if program.calls.is_empty() { steps.len() } else { 1 };
        let left = call(executable, self.entry, frame, count);
        (count - left, callback.error.map_or(Ok(()), Err))
    }
}
