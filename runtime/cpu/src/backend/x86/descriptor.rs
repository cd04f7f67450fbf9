//! Everything but its program that a kernel's code depends on.
//!
//! The code generator sees no [`Loop`], so two loops with equal programs and descriptors can run the same code. Long extents and
//! strides are left out, and reach the code as parameters in its frame.

use primula_ir::prelude::*;
use primula_ir::{Instr, MATH_COST, Reduction};

use super::calls::EXCHANGE_WORDS;
use super::reduce::{LONGEST_NARROW_SUM, Reducer};
use super::streams::{Access, Stream, Streams};
use super::width::Width;
use crate::backend::body::{Load, Loop, Motion, Sink};

/// How many inputs are tried as a factor of a whole row.
const MOST_FACTORS: usize = 4;
/// The longest distance between rows, in bytes, that is an immediate. Only a short row would notice the load of a parameter.
const LONGEST_IMMEDIATE: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Descriptor {
    pub width: Width,
    /// The lanes of a full group.
    pub group: usize,
    /// The lanes of a batch, if a group is long and is computed two registers at a time. A compensated sum then updates its
    /// accumulator less often, which matters in a cheap loop.
    pub batch: Option<usize>,
    /// For each stream, whether it points into an array, and its stride between lanes.
    pub streams: Vec<(bool, isize)>,
    /// One for each input of the program, unless it is dead.
    pub readers: Vec<Option<(Reader, Access)>>,
    /// Each writer, with the index of the output that it takes.
    pub writers: Vec<(usize, Writer)>,
    /// Each prefetch, with its parity.
    pub hints: Vec<(Access, usize)>,
    /// The accumulators of the reductions.
    pub accumulators: u32,
    /// The carries that may also stay in accumulators, each as its input and its output.
    pub carries: Vec<(u32, usize)>,
    /// A factor of every term that a whole row shares. Where it is zero, the row is skipped.
    pub row_factor: Option<(Access, DType)>,
}

/// How one input of the program is read.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reader {
    Load(DType),
    /// A load of the real (0) or imaginary (1) parts of complex elements.
    Part(usize),
    /// No load: the value is the offset.
    Offsets,
}

/// How one output of the program is written.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Writer {
    Store(Access),
    /// A store over an input of the next run, which waits until this run has read all its inputs and cannot exit.
    Carry(Access),
    /// A store of this output and the next one, which alternate in memory as the parts of complex elements do.
    Pair(Access),
    Reduce(Reducer),
}

/// How one function of a kernel walks its rows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Row {
    /// The number of full groups. It is an immediate only if it is 0 or 1.
    pub groups: Number,
    /// The lanes after the last full group.
    pub rest: usize,
    /// How far each stream moves from the end of the full groups to the next row.
    pub to_next: Vec<Number>,
    /// How far each stream moves over a row that is skipped. It is empty if no row can be.
    pub to_skip: Vec<Number>,
    /// The inputs that are the same in every row, and stay in registers, each with the accumulator of its first lanes.
    pub hoisted: Vec<(u32, u32)>,
    /// The number of accumulators, for the reductions and the hoisted inputs together.
    pub accumulators: u32,
    pub parameter_count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Number {
    Immediate(i32),
    /// The index of a parameter.
    Parameter(u32),
}

/// The values of a function's parameters.
pub(super) type Parameters = SmallVec<[usize; 4]>;

impl Descriptor {
    /// Describes a loop whose rows have at most `columns` positions. A [repeated](super::RepeatedKernel) kernel has `motions`.
    ///
    /// Returns `None` if an access or a call is unsupported.
    pub fn new(
        body: &Loop,
        shape: &Shape,
        columns: usize,
        motions: &[Motion],
        widest: Width,
    ) -> Option<(Self, Vec<Stream>)> {
        let (program, mut streams) = (&body.program, Streams::default());
        if program.calls.iter().any(|call| call.args.len().max(call.results.len()) > EXCHANGE_WORDS) {
            return None;
        }
        let (uses, mut readers) = (program.uses(), vec![None; body.loads.len()]);
        for (_, &(instr, dtype)) in program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0) {
            if let Instr::Input(index) = instr {
                let Load { port, layout, is_paired } = &body.loads[index as usize];
                let reader = match port {
                    None => Reader::Offsets,
                    Some(_) if *is_paired => Reader::Part(layout.start % 2),
                    Some(_) => Reader::Load(dtype),
                };
                readers[index as usize] = Some((reader, streams.add(*port, layout, dtype.size(), shape)?));
            }
        }
        let (mut writers, mut carries, mut accumulators) = (Vec::new(), Vec::new(), 0);
        let mut sinks = body.typed_sinks().enumerate().peekable();
        while let Some((output, (sink, dtype))) = sinks.next() {
            let mut access = |port, size| streams.add(Some(port), &sink.layout, size, shape);
            let Some(fold) = sink.fold else {
                let access = access(sink.port, dtype.size())?;
                if let Some(&Motion::Carried { input }) = motions.get(sink.port) {
                    let is_input = |load: &Load| {
                        input.is_some() && load.port == input && load.layout.start == sink.layout.start
                    };
                    let read = (dtype != DType::Bool && carries.len() < Width::Scalar.most_pinned() as usize)
                        .then(|| body.loads.iter().position(is_input));
                    if let Some(index) = read.flatten().filter(|&index| readers[index].is_some()) {
                        carries.push((index as u32, output));
                    }
                    writers.push((output, Writer::Carry(access)));
                    continue;
                }
                let interleaves = |(_, (next, _)): &(usize, (&Sink, DType))| {
                    (next.port, next.layout.start, &next.layout.axes)
                        == (sink.port, sink.layout.start + 1, &sink.layout.axes)
                };
                let is_paired = access.step == 2 * dtype.size() as i32
                    && dtype != DType::Bool
                    && sinks.next_if(interleaves).is_some();
                writers.push((output, if is_paired { Writer::Pair(access) } else { Writer::Store(access) }));
                continue;
            };
            let partials = fold.partials.and_then(|port| access(port, 4));
            let totals = partials.or_else(|| access(sink.port, 8))?;
            let (reduction, errors) = (fold.reduction, fold.errors.and_then(|port| access(port, 8)));
            let reducer = Reducer {
                reduction,
                dtype,
                totals,
                errors,
                partials,
                spans_rows: streams.list[totals.stream as usize].strides.ends_with(&[0, 0]),
                is_short: columns <= LONGEST_NARROW_SUM,
                accumulator: accumulators,
            };
            accumulators += reducer.accumulators();
            writers.push((output, Writer::Reduce(reducer)));
        }
        let hints = Vec::from_iter(body.hints.iter().filter_map(|hint| {
            Some((streams.add(Some(hint.port), &hint.layout, hint.size, shape)?, hint.parity))
        }));
        let width = match widest {
            _ if body.length == 1 => Width::Scalar,
            Width::Avx512
                if gains_from_wide(body, shape, columns, &writers)
                    && streams.fit_wide()
                    && fits_wide(body, &readers, &writers) =>
            {
                widest
            }
            _ => Width::Avx2,
        };
        let (group, batch) =
            if width.is_scalar() { (usize::MAX, None) } else { group_and_batch(body, &writers, width) };
        let descriptor = Self {
            width,
            group,
            batch,
            streams: streams.list.iter().map(|stream| (stream.port.is_some(), stream.stride(0))).collect(),
            row_factor: row_factor(body, &readers),
            readers,
            writers,
            hints,
            accumulators,
            carries,
        };
        Some((descriptor, streams.list))
    }

    /// The walk over rows of `columns` positions, and the parameters that it needs.
    pub fn row(&self, columns: usize, streams: &[Stream]) -> (Row, Parameters) {
        let (count, mut parameters) = (columns / self.group, Parameters::new());
        let mut number = |value: isize, longest: usize| {
            if value.unsigned_abs() <= longest {
                return Number::Immediate(value as i32);
            }
            parameters.push(value.cast_unsigned());
            Number::Parameter(parameters.len() as u32 - 1)
        };
        let groups = number(count as isize, 1);
        let mut distances = |covered: usize| {
            let distance = |stream: &Stream| match stream.strides[..] {
                [.., row, lane] => row.wrapping_sub(lane.wrapping_mul(covered as isize)),
                _ => 0,
            };
            Vec::from_iter(streams.iter().map(|stream| number(distance(stream), LONGEST_IMMEDIATE)))
        };
        let to_next = distances(count * self.group);
        let to_skip = if self.row_factor.is_some() { distances(0) } else { Vec::new() };
        let (hoisted, accumulators) = self.hoisted(columns, streams);
        let (rest, parameter_count) = (columns % self.group, parameters.len());
        (Row { groups, rest, to_next, to_skip, hoisted, accumulators, parameter_count }, parameters)
    }

    /// Gives the free accumulators to inputs that are the same in every row. Returns the fields of [`Row`] that say so.
    fn hoisted(&self, columns: usize, streams: &[Stream]) -> (Vec<(u32, u32)>, u32) {
        let (mut hoisted, mut accumulators) = (Vec::new(), self.accumulators);
        // The row must be one piece of straight-line code. Rows that are mostly skipped load too little to gain.
        if columns > self.group || self.batch.is_some() || self.row_factor.is_some() {
            return (hoisted, accumulators);
        }
        for (input, reader) in (0..).zip(&self.readers) {
            if let Some((Reader::Load(dtype), access)) = *reader
                && matches!(streams[access.stream as usize].strides[..], [.., 0, lane] if lane != 0)
                && dtype != DType::Bool
                && let end = accumulators + (columns * dtype.size()).div_ceil(self.width.bytes()) as u32
                && end <= self.width.most_pinned()
            {
                hoisted.push((input, std::mem::replace(&mut accumulators, end)));
            }
        }
        (hoisted, accumulators)
    }
}

/// Whether a loop is faster in AVX-512. What a row does once, at its end, takes longer there, and a short row of cheap work cannot repay that.
fn gains_from_wide(body: &Loop, shape: &Shape, columns: usize, writers: &[(usize, Writer)]) -> bool {
    let least = |(_, writer): &(usize, Writer)| match writer {
        _ if shape.len() == 1 || body.program.cost() >= MATH_COST => Width::Avx2.bytes() + 1,
        Writer::Reduce(reducer) => reducer.least_wide_row(),
        _ => 2 * Width::Avx512.bytes(),
    };
    writers.iter().all(|writer| columns * body.width() >= least(writer))
}

/// Whether AVX-512 has a quick form of every access. A loop that gathers its lanes one by one would gain little anyway.
fn fits_wide(body: &Loop, readers: &[Option<(Reader, Access)>], writers: &[(usize, Writer)]) -> bool {
    let program = &body.program;
    let loads = program.instrs.values().all(|&(instr, dtype)| match instr {
        Instr::Input(input) => readers[input as usize]
            .is_none_or(|(reader, access)| reader == Reader::Offsets || access.loads_wide(dtype)),
        _ => true,
    });
    loads
        && writers.iter().all(|(output, writer)| match writer {
            Writer::Store(access) | Writer::Carry(access) => {
                access.stores_wide(program.dtype(program.outputs[*output]))
            }
            Writer::Pair(_) => true,
            Writer::Reduce(reducer) => reducer.fits_wide(),
        })
}

/// The fields of [`Descriptor`] with those names.
fn group_and_batch(body: &Loop, writers: &[(usize, Writer)], width: Width) -> (usize, Option<usize>) {
    let (cost, lanes) = (body.program.cost(), width.bytes() / body.width());
    let mut reducers = writers
        .iter()
        .filter_map(|(_, writer)| if let Writer::Reduce(reducer) = writer { Some(reducer) } else { None });
    let is_batched = cost < MATH_COST
        && reducers.clone().all(|reducer| reducer.accumulators() > 0)
        && reducers.any(|reducer| reducer.errors.is_some());
    // Four independent chains hide the latency of a math function. A long body has enough parallelism with fewer,
    // and must still fit the micro-op cache. A body that has several chains of its own needs fewer sooner.
    let registers = match cost {
        _ if is_batched => 8,
        400..=600 if cost >= 3 * body.program.critical_path() => 3,
        ..=600 => 4,
        601..=2400 => 2,
        _ => 1,
    };
    (registers * lanes, is_batched.then_some(2 * lanes))
}

/// Finds [`Descriptor::row_factor`]. In the gradient of a minimum, it is zero for every row but the winner's.
fn row_factor(body: &Loop, readers: &[Option<(Reader, Access)>]) -> Option<(Access, DType)> {
    let is_sum = |sink: &Sink| sink.fold.is_some_and(|fold| fold.reduction == Reduction::Sum);
    (body.length > 1 && body.sinks.iter().all(is_sum)).then_some(())?;
    let shared = body.program.instrs.values().filter_map(|&(instr, dtype)| {
        let Instr::Input(input) = instr else { return None };
        let (load, (_, access)) = (&body.loads[input as usize], readers[input as usize]?);
        (access.step == 0 && load.port.is_some() && !load.layout.is_uniform())
            .then_some((input, (access, dtype)))
    });
    shared.take(MOST_FACTORS).find(|&(input, _)| body.program.vanishes_with(input)).map(|(_, factor)| factor)
}
