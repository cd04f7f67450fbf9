//! Machine code for loops, on x86-64 with AVX2 and FMA. A loop takes the [`width`] of AVX-512 where that is faster.
//!
//! A loop is first reduced to its program and a [`descriptor`], by which [`reuse`] may find code for it. Otherwise
//! [`translate`] turns the program into SSA [`block`]s of vector instructions ([`insn`], [`evex`]), using [`select`] and
//! [`peephole`] for micro-ops, [`arms`] for costly selects, [`streams`] for memory and [`reduce`] for reductions. Its values are [`lanes`] and
//! [`floats`]. [`allocate`] assigns registers and feeds the [`assembler`], and [`emit`] wraps the blocks in loops.
//! [`schedule`] does the same for scalar code with branches and loops of its own. The
//! new kernels of a tape share one [`Executable`] ([`pages`], [`enter`]). At run time they use a [`frame`] and [`calls`].

mod allocate;
pub(crate) mod arms;
mod assembler;
mod block;
mod calls;
mod descriptor;
mod emit;
mod enter;
mod evex;
mod floats;
mod frame;
mod insn;
mod lanes;
mod pages;
mod peephole;
mod reduce;
mod reuse;
mod schedule;
mod select;
mod streams;
mod translate;
mod width;

use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use num_integer::Integer;
use primula_ir::Program;
use primula_ir::prelude::*;

use self::assembler::Assembler;
use self::calls::Callback;
use self::descriptor::{Descriptor, Parameters, Row};
use self::emit::Emitter;
use self::enter::{Entry, Executable, Function};
use self::reuse::{Functions, Key, Recipe};
pub(crate) use self::schedule::ScheduleKernel;
use self::streams::Stream;
use self::translate::Translator;
use self::width::Width;
use super::LONGEST_WITH_SLOW_PATH;
use super::body::{Loop, Motion, Repetition};
use super::scalar::Interpreter;
use super::simd::Level;
use crate::memory::Scratch;
use crate::resize::Resize;

/// Displacements into a longer program's frame or constants might not fit 32 bits.
const LONGEST_PROGRAM: usize = 1 << 24;

/// The kernels of a tape that is being compiled.
pub(crate) struct Assembly {
    assembler: Assembler,
    executable: Arc<Executable>,
    functions: Functions,
    widest: Width,
}

/// A scalar program that is the whole step of a loop, with that loop around it.
pub(crate) struct RepeatedKernel {
    /// The first stride of each is its motion from step to step.
    streams: Vec<Stream>,
    step: RowFunction,
}

pub(crate) struct Kernel {
    recipe: Arc<Recipe>,
    streams: Vec<Stream>,
    length: usize,
    /// The extents of all the axes but the innermost.
    outer: Vec<usize>,
    full: RowFunction,
    /// For the last block of a 1-D loop, if that is shorter.
    short: Option<RowFunction>,
    frame_bytes: usize,
    /// The slow path of a long scalar program, once a run has needed it.
    interpreter: OnceLock<Box<Interpreter>>,
}

/// A function, with its parameters for rows of one length.
struct RowFunction {
    function: Function,
    parameters: Parameters,
    columns: usize,
}

impl Assembly {
    pub fn new(level: Level) -> Option<Self> {
        let (executable, functions) = Default::default();
        let widest = if level.as_avx512().is_some() { Width::Avx512 } else { Width::Avx2 };
        level.as_avx2().map(|_| Self { assembler: Assembler::new(), executable, functions, widest })
    }

    /// Compiles a kernel for blocks of `block` positions. Returns `None` if the loop needs something unsupported.
    pub fn add(&mut self, body: &Loop, block: usize) -> Option<Kernel> {
        let shape = body.shape().filter(|_| body.program.instrs.len() <= LONGEST_PROGRAM)?;
        let (descriptor, streams) =
            Descriptor::new(body, &shape, columns(&shape, block)[0], &[], self.widest)?;
        self.kernel(body, block, &shape, Arc::new(Recipe::new(&body.program, descriptor)), streams)
    }

    /// The kernel for `body`, which is the loop of `kernel` resized. No start, and no stride between lanes, may have changed.
    pub fn add_resized(
        &mut self,
        kernel: &Kernel,
        body: &Loop,
        block: usize,
        resize: &Resize<'_>,
    ) -> Option<Kernel> {
        let inner = kernel.length / kernel.outer.iter().product::<usize>();
        let shape = kernel.outer.iter().chain([&inner]).map(|&extent| resize.number(extent)).collect();
        let streams = kernel.streams.iter().map(|stream| {
            let mut strides = SmallVec::from_slice(&stream.strides);
            strides.iter_mut().for_each(|stride| *stride = resize.stride(*stride));
            Stream { strides, ..*stream }
        });
        self.kernel(body, block, &shape, kernel.recipe.clone(), streams.collect())
    }

    fn kernel(
        &mut self,
        body: &Loop,
        block: usize,
        shape: &Shape,
        recipe: Arc<Recipe>,
        streams: Vec<Stream>,
    ) -> Option<Kernel> {
        let mut for_rows = |columns| {
            let (row, parameters) = recipe.descriptor.row(columns, &streams);
            Some(RowFunction {
                function: self.function(&body.program, (recipe.clone(), row))?,
                parameters,
                columns,
            })
        };
        let [full, short] = columns(shape, block);
        let (full, short) = (for_rows(full)?, if short > 0 { Some(for_rows(short)?) } else { None });
        let frame_bytes =
            full.function.frame_bytes.max(short.as_ref().map_or(0, |short| short.function.frame_bytes));
        let (length, outer, interpreter) = (body.length, shape[..shape.rank() - 1].into(), OnceLock::new());
        Some(Kernel { recipe, streams, length, outer, full, short, frame_bytes, interpreter })
    }

    /// Compiles a loop of one position, to run many times over.
    pub fn add_repeated(
        &mut self,
        body: &Loop,
        Repetition { motions, condition }: &Repetition,
    ) -> Option<RepeatedKernel> {
        (body.length == 1 && body.program.instrs.len() <= LONGEST_WITH_SLOW_PATH).then_some(())?;
        let (descriptor, mut streams) = Descriptor::new(body, &[1].into(), 1, motions, Width::Scalar)?;
        for stream in &mut streams {
            let distance = if let Some(Motion::Sliced(bytes)) = stream.port.map(|port| motions[port]) {
                bytes
            } else {
                0
            };
            stream.strides = smallvec![distance, 0];
        }
        let (row, parameters) = descriptor.row(1, &streams);
        let condition = body.sinks.iter().position(|sink| Some(sink.port) == *condition);
        let function = self.emit(&body.program, &descriptor, &row, |emitter| emitter.repeated(condition))?;
        Some(RepeatedKernel { streams, step: RowFunction { function, parameters, columns: 1 } })
    }

    /// Makes the code executable. No kernel may run before that.
    pub fn finish(self) -> io::Result<()> {
        self.executable.load(self.assembler)?;
        self.functions.publish(&self.executable);
        Ok(())
    }

    fn function(&mut self, program: &Program, key: Key) -> Option<Function> {
        self.functions.find(&key).or_else(|| {
            let function = self.emit(program, &key.0.descriptor, &key.1, |emitter| emitter.function())?;
            self.functions.insert(key, function.clone());
            Some(function)
        })
    }

    fn emit(
        &mut self,
        program: &Program,
        descriptor: &Descriptor,
        row: &Row,
        body: impl FnOnce(&mut Emitter<'_>) -> Option<Entry>,
    ) -> Option<Function> {
        let mut emitter = Emitter::new(&mut self.assembler, Translator::new(program, descriptor, row)?);
        let entry = body(&mut emitter)?;
        Some(Function::new(&self.executable, entry, emitter.finish()))
    }
}

/// The length of a row of a kernel, and that of the last block of a 1-D loop if it is shorter, or else 0.
fn columns(shape: &Shape, block: usize) -> [usize; 2] {
    match shape[..] {
        [length] => [block.min(length), length % block.min(length)],
        _ => [shape[shape.rank() - 1], 0],
    }
}

impl RowFunction {
    /// Fills in the part of the frame that stays the same from call to call.
    #[inline(always)]
    fn prepare(&self, frame: &mut [usize], callback: &mut Callback<'_>, streams: &[Stream]) {
        frame[0] = std::ptr::from_mut(callback).expose_provenance();
        frame[1 + streams.len()..].iter_mut().zip(&self.parameters).for_each(|(word, &value)| *word = value);
    }
}

impl Kernel {
    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    /// `body` must be this kernel's loop.
    #[inline]
    pub fn run(&self, body: &Loop, positions: Range<usize>, scratch: &mut Scratch) -> Result<()> {
        let Scratch { ports, registers, literals } = scratch;
        let frame: &mut [usize] = bytemuck::cast_slice_mut(registers.bytes(self.frame_bytes)?);
        let mut callback = Callback { program: &body.program, literals, error: None };
        let rows = self.short.as_ref().filter(|short| short.columns == positions.len()).unwrap_or(&self.full);
        let (function, columns) = (&rows.function, rows.columns);
        rows.prepare(frame, &mut callback, &self.streams);
        assert!(positions.start < positions.end && positions.end <= self.length);
        let Some(&extent) = self.outer.last() else {
            assert_eq!(columns, positions.len());
            for (pointer, stream) in frame[1..].iter_mut().zip(&self.streams) {
                *pointer = stream.pointer(ports, positions.start as isize * stream.strides[0]);
            }
            function.call(frame, 1);
            callback.error.map_or(Ok(()), Err)?;
            if frame[0] == 0 {
                return self
                    .interpreter
                    .get_or_init(|| Box::new(Interpreter::of_point(body)))
                    .run_point(&body.program, scratch);
            }
            return Ok(());
        };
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
            for (pointer, stream) in frame[1..].iter_mut().zip(&self.streams) {
                let offset = index.iter().zip(&stream.strides).map(|(&own, stride)| own as isize * stride);
                *pointer = stream.pointer(ports, offset.sum());
            }
            function.call(frame, rows);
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
        self.step.function.frame_bytes
    }

    /// Runs at least the first of these steps, and returns how many it ran, with one that failed.
    ///
    /// `scratch` holds the ports of step 0, whose arrays must reach to the last step.
    #[inline]
    pub fn run(&self, program: &Program, steps: Range<usize>, scratch: &mut Scratch) -> (usize, Result<()>) {
        let Scratch { ports, registers, literals } = scratch;
        let frame: &mut [usize] = match registers.bytes(self.frame_bytes()) {
            Ok(bytes) => bytemuck::cast_slice_mut(bytes),
            Err(error) => return (1, Err(error)),
        };
        let mut callback = Callback { program, literals, error: None };
        self.step.prepare(frame, &mut callback, &self.streams);
        for (pointer, stream) in frame[1..].iter_mut().zip(&self.streams) {
            *pointer = stream.pointer(ports, (steps.start as isize).wrapping_mul(stream.strides[0]));
        }
        assert!(!steps.is_empty());
        // The code does not notice that a scalar kernel has failed.
        let count = if program.calls.is_empty() { steps.len() } else { 1 };
        let left = self.step.function.call(frame, count);
        (count - left, callback.error.map_or(Ok(()), Err))
    }
}
