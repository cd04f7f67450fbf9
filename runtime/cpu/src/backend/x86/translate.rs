//! Translates a loop to blocks of vector code.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;

use primula_ir::prelude::*;
use primula_ir::{Binary, Instr, MATH_COST, Math, Program, Reduction, Reg, Speculation, Unary};

use super::block::{Block, Constants, Location, OpKind, Value, VecOp, WIDTH};
use super::calls::EXCHANGE_WORDS;
use super::floats::{EQUAL, UNORDERED};
use super::frame::MOST_PINNED;
use super::insn::Insn::*;
use super::lanes::Lanes;
use super::peephole::Peephole;
use super::reduce::Reducer;
use super::select::select;
use super::streams::{Access, Stream, Streams, mask_of_bytes};
use crate::backend::body::{Load, Loop, Motion, Sink};
use crate::backend::simd::ScalarMath;

pub(super) type Ops = IdVec<Value, VecOp>;

/// How many inputs are tried as a factor of a whole row.
const MOST_FACTORS: usize = 4;

/// How one output of the program is written.
enum Writer {
    Store(Access),
    /// A store over an input of the next run, which waits until this run has read all its inputs and cannot exit.
    Carry(Access),
    /// A store of this output and the next one, which alternate in memory as the parts of complex elements do.
    Pair(Access),
    Reduce(Reducer),
}

/// The loop's program, or the same without its guards.
struct Variant<'a> {
    program: Cow<'a, Program>,
    uses: IdVec<Reg, u32>,
    /// As in [`Speculation`].
    is_checked: IdVec<Reg, bool>,
    /// The index of each writer, sorted by the register after which it runs.
    schedule: Vec<(Reg, usize)>,
    peephole: Peephole,
}

/// What a block speculates on. If the speculation fails, the block exits to one that assumes `Nothing`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Assumption {
    Nothing,
    /// No strong-zero guard fires.
    NoNan,
    /// As `NoNan`, and the arguments of math functions are in the ranges of their fast paths.
    Ordinary,
}

/// Work that the batches of a block defer to its end.
struct Pending<'a> {
    /// For each writer, the terms that are still to be accumulated, or the carry that is still to be stored.
    terms: Vec<Option<Lanes<'a>>>,
    /// A mask of the lanes in which a checked register was NaN.
    nans: Option<Value>,
}

pub(super) struct Translator<'a> {
    pub body: &'a Loop,
    guarded: Variant<'a>,
    speculative: Option<Variant<'a>>,
    pub constants: RefCell<Constants>,
    pub accumulators: u32,
    loads: Vec<Option<Access>>,
    /// Each writer, with the index of the output that it takes.
    writers: Vec<(usize, Writer)>,
    hints: Vec<(Access, usize)>,
    /// The carries that also stay in accumulators, each as its input and its output. There are none if a call would clobber them.
    pinned: Vec<(u32, usize)>,
    /// Whether a group is long and is computed in batches of two registers. A compensated sum then updates its
    /// accumulator less often, which matters in a cheap loop.
    pub is_batched: bool,
}

impl<'a> Variant<'a> {
    fn new(program: Cow<'a, Program>, is_checked: IdVec<Reg, bool>, writers: &[(usize, Writer)]) -> Self {
        let uses = program.uses();
        let is_math =
            |instr| matches!(instr, Instr::Unary(Unary::Math(_), _) | Instr::Binary(Binary::Pow, ..));
        let may_exit = |&reg: &Reg| is_checked[reg] || uses[reg] > 0 && is_math(program.instrs[reg].0);
        let last_exit = program.instrs.ids().rfind(may_exit);
        let ready = writers.iter().map(|&(output, ref writer)| {
            let reg = program.outputs[output];
            match writer {
                Writer::Pair(_) => (reg.max(program.outputs[output + 1]), false),
                // A store can be repeated after a side exit, but a fold cannot, so it waits for the last exit.
                Writer::Reduce(reducer) if !reducer.defers() => (reg.max(last_exit.unwrap_or(reg)), true),
                // A value is stored as soon as it is known, which frees its registers.
                Writer::Store(_) | Writer::Carry(_) | Writer::Reduce(_) => (reg, false),
            }
        });
        let mut order = Vec::from_iter(ready.zip(0..));
        sort_by_number(&mut order, |&((reg, is_late), _)| 2 * reg.index() + usize::from(is_late));
        let schedule = order.into_iter().map(|((reg, _), writer)| (reg, writer)).collect();
        Self { peephole: Peephole::new(&program, &uses), program, uses, is_checked, schedule }
    }
}

impl<'a> Pending<'a> {
    /// One comparison finds a NaN in either of two registers.
    fn check_nan(&mut self, lanes: Lanes<'a>) {
        for pair in lanes.registers().chunks(2) {
            let found = pair[0].compare(UNORDERED, pair[pair.len() - 1]).part(0);
            self.nans =
                Some(self.nans.map_or(found, |earlier| lanes.block.compute(vorps, &[earlier, found], 0)));
        }
    }

    fn exit_on_nan(&mut self, block: &Block<'_>) {
        let Some(mut nans) = self.nans.take() else { return };
        if block.is_scalar {
            nans = block.compute(vandps, &[nans, block.constant([u32::MAX.into(), 0, 0, 0])], 0);
        }
        block.push(OpKind::Exit, &[nans]);
    }
}

impl<'a> Translator<'a> {
    /// Prepares for rows of at most `columns` positions. A [repeated](super::RepeatedKernel) kernel has `motions`.
    ///
    /// Returns `None` if an access or a call is unsupported.
    pub fn new(
        body: &'a Loop,
        shape: &Shape,
        columns: usize,
        motions: &[Motion],
    ) -> Option<(Self, Vec<Stream>)> {
        let (program, mut streams) = (&body.program, Streams::default());
        if program.calls.iter().any(|call| call.args.len().max(call.results.len()) > EXCHANGE_WORDS) {
            return None;
        }
        let (uses, mut loads) = (program.uses(), vec![None; body.loads.len()]);
        for (_, &(instr, dtype)) in program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0) {
            if let Instr::Input(index) = instr {
                let load = &body.loads[index as usize];
                loads[index as usize] = Some(streams.add(load.port, &load.layout, dtype.size(), shape)?);
            }
        }
        let (mut writers, mut accumulators) = (Vec::new(), 0);
        let mut pinned = Vec::new();
        let mut sinks = body.typed_sinks().enumerate().peekable();
        while let Some((output, (sink, dtype))) = sinks.next() {
            let mut access = |port, size| streams.add(Some(port), &sink.layout, size, shape);
            let Some(fold) = sink.fold else {
                let access = access(sink.port, dtype.size())?;
                if let Some(&Motion::Carried { input }) = motions.get(sink.port) {
                    let is_input = |load: &Load| {
                        input.is_some() && load.port == input && load.layout.start == sink.layout.start
                    };
                    let read = (dtype != DType::Bool && pinned.len() < MOST_PINNED as usize)
                        .then(|| body.loads.iter().position(is_input));
                    if let Some(index) = read.flatten().filter(|&index| loads[index].is_some()) {
                        pinned.push((index as u32, output));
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
            let spans_rows = streams.list[totals.stream as usize].strides.ends_with(&[0, 0]);
            let reducer = Reducer {
                reduction,
                dtype,
                totals,
                errors,
                partials,
                spans_rows,
                columns,
                accumulator: accumulators,
            };
            accumulators += reducer.accumulators();
            writers.push((output, Writer::Reduce(reducer)));
        }
        let hints = body.hints.iter().filter_map(|hint| {
            Some((streams.add(Some(hint.port), &hint.layout, hint.size, shape)?, hint.parity))
        });
        let hints = hints.collect();
        let mut reducers = writers.iter().filter_map(|(_, writer)| {
            if let Writer::Reduce(reducer) = writer { Some(reducer) } else { None }
        });
        let is_batched = program.cost() < MATH_COST
            && reducers.clone().all(|reducer| reducer.accumulators() > 0)
            && reducers.any(|reducer| reducer.errors.is_some());
        let guarded = Variant::new(Cow::Borrowed(program), program.instrs.table(false), &writers);
        let speculative = program.speculated().map(|Speculation { program, is_checked }| {
            Variant::new(Cow::Owned(program), is_checked, &writers)
        });
        let constants = RefCell::default();
        let mut translator = Self {
            body,
            guarded,
            speculative,
            constants,
            accumulators,
            loads,
            writers,
            hints,
            is_batched,
            pinned,
        };
        let is_call = |op: &VecOp| matches!(op.kind, OpKind::Call(_) | OpKind::Evaluate(_));
        if !translator.pinned.is_empty() && translator.group(1, Assumption::Nothing)?.values().any(is_call) {
            translator.pinned.clear();
        }
        translator.accumulators += translator.pinned.len() as u32;
        Some((translator, streams.list))
    }

    /// Code that exits if the row would add only zeros to its totals, because a factor that the whole row shares is zero.
    ///
    /// Most rows of the gradient of a minimum are like that.
    pub fn zero_row_test(&self) -> Option<Ops> {
        let Loop { program, sinks, loads, .. } = self.body;
        sinks
            .iter()
            .all(|sink| sink.fold.is_some_and(|fold| fold.reduction == Reduction::Sum))
            .then_some(())?;
        let shared = program.instrs.values().filter_map(|&(instr, dtype)| {
            let Instr::Input(input) = instr else { return None };
            let (load, access) = (&loads[input as usize], self.loads[input as usize]?);
            (access.step == 0 && load.port.is_some() && !load.layout.is_uniform())
                .then_some((input, access, dtype))
        });
        let (_, access, dtype) =
            shared.take(MOST_FACTORS).find(|&(input, ..)| program.vanishes_with(input))?;
        let block = Block::new(&self.constants, false);
        let factor = access.load(&block, WIDTH / dtype.size(), dtype);
        block.push(OpKind::Exit, &[factor.compare(EQUAL, factor.splat(0)).part(0)]);
        Some(block.finish())
    }

    /// The code that loads the carries that stay in accumulators.
    pub fn first_carries(&self) -> Ops {
        let (block, Loop { program, .. }) = (Block::new(&self.constants, true), self.body);
        for (at, &(input, output)) in (0..).zip(&self.pinned) {
            let access = self.loads[input as usize].expect("only a carry that is read has an accumulator");
            let first = access.load(&block, 1, program.dtype(program.outputs[output]));
            block.push(OpKind::Write(store_128, Location::Accumulator(at), 0), &[first.part(0)]);
        }
        block.finish()
    }

    /// Where a scalar kernel stores to a port.
    pub fn carry(&self, port: usize) -> Option<Location> {
        self.writers.iter().find_map(|(output, writer)| match writer {
            Writer::Carry(access) if self.body.sinks[*output].port == port => Some(access.at(0)),
            _ => None,
        })
    }

    /// The code that starts or finishes the accumulators of one row, or else those that span all the rows of a call.
    pub fn edge(&self, edge: for<'b> fn(&Reducer, &'b Block<'b>), spans_rows: bool) -> Ops {
        let block = Block::new(&self.constants, false);
        for (_, writer) in &self.writers {
            if let Writer::Reduce(reducer) = writer
                && reducer.spans_rows == spans_rows
            {
                edge(reducer, &block);
            }
        }
        block.finish()
    }

    /// The code for `count` consecutive positions.
    pub fn group(&self, count: usize, assumption: Assumption) -> Option<Ops> {
        let mut block = Block::new(&self.constants, self.body.length == 1);
        block.has_fast_paths = assumption == Assumption::Ordinary;
        let variant =
            self.speculative.as_ref().filter(|_| assumption >= Assumption::NoNan).unwrap_or(&self.guarded);
        self.hints.iter().for_each(|&(access, parity)| access.prefetch(&block, count, parity));
        let batch = if self.is_batched { 2 * WIDTH / self.body.width() } else { count };
        let mut pending = Pending { terms: vec![None; self.writers.len()], nans: None };
        for first in (0..count).step_by(batch) {
            self.batch(&block, variant, first..count.min(first + batch), &mut pending)?;
        }
        pending.exit_on_nan(&block);
        for ((output, writer), terms) in self.writers.iter().zip(pending.terms) {
            match (writer, terms) {
                (Writer::Reduce(reducer), Some(terms)) => reducer.accumulate(terms),
                (Writer::Carry(access), Some(next)) => {
                    access.store(next, variant.program.dtype(variant.program.outputs[*output]));
                    if let Some(at) = self.pinned.iter().position(|(_, own)| own == output) {
                        block.push(
                            OpKind::Write(store_128, Location::Accumulator(at as u32), 0),
                            &[next.part(0)],
                        );
                    }
                }
                _ => {}
            }
        }
        Some(block.finish())
    }

    fn batch<'b>(
        &self,
        block: &'b Block<'b>,
        variant: &Variant<'_>,
        positions: Range<usize>,
        pending: &mut Pending<'b>,
    ) -> Option<()> {
        let (Variant { program, uses, is_checked, schedule, peephole }, count) = (variant, positions.len());
        let (mut schedule, mut latest_call) = (schedule.iter().peekable(), None);
        let mut known = program.instrs.table(None);
        for (reg, &(instr, dtype)) in program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0) {
            let get = |reg: Reg| known[reg].expect("operands come first");
            let lanes = match instr {
                Instr::Const(value) => constant(block, count, value, dtype),
                Instr::Input(index)
                    if let Some(at) = self.pinned.iter().position(|&(input, _)| input == index) =>
                {
                    let value = block.push(OpKind::Fetch(vmovups, Location::Accumulator(at as u32)), &[]);
                    Lanes::new(block, 1, dtype.size(), &[value])
                }
                Instr::Input(index) => {
                    let access = self.loads[index as usize]?.skip(positions.start);
                    match &self.body.loads[index as usize] {
                        Load { port: None, .. } => access.offsets(block, count, dtype.size()),
                        Load { is_paired: true, layout, .. } => {
                            access.load_part(block, count, dtype, layout.start % 2)
                        }
                        _ => access.load(block, count, dtype),
                    }
                }
                Instr::Unary(Unary::Math(function), a) if block.is_scalar => call(function, get(a)),
                Instr::Result { call, index } if latest_call.replace(call) == Some(call) => {
                    read_exchange(block, index, dtype)
                }
                _ => {
                    if matches!(instr, Instr::Result { .. }) {
                        pending.exit_on_nan(block);
                    }
                    let selected =
                        peephole.find(reg, instr, dtype, get).or_else(|| select(program, reg, get));
                    selected.or_else(|| block.is_scalar.then(|| evaluate(block, program, reg, get)))?
                }
            };
            let get = |other: Reg| if other == reg { lanes } else { get(other) };
            let mut is_unchecked = is_checked[reg];
            while let Some(&(_, index)) = schedule.next_if(|&&(ready, _)| ready == reg) {
                let (output, writer) = &self.writers[index];
                let value = program.outputs[*output];
                match writer {
                    Writer::Store(access) => access.skip(positions.start).store(lanes, dtype),
                    Writer::Carry(_) => {
                        pending.terms[index] = Some(lanes.map(|_, value| block.detached(value)))
                    }
                    Writer::Pair(access) => {
                        let parts = [value, program.outputs[output + 1]].map(get);
                        access.skip(positions.start).store_pair(parts, dtype);
                    }
                    Writer::Reduce(reducer) => {
                        if !reducer.defers() {
                            if std::mem::take(&mut is_unchecked) {
                                pending.check_nan(lanes);
                            }
                            pending.exit_on_nan(block);
                        }
                        let terms = match program.instrs[value].0 {
                            Instr::Binary(Binary::Mul, a, b)
                                if uses[value] == 1 && reducer.takes_products(count) =>
                            {
                                Some(reducer.add_products(get(a), get(b)))
                            }
                            _ => reducer.add(get(value)),
                        };
                        let Some(terms) = terms else { continue };
                        // A NaN among the terms propagates to their sum, so one register is enough to check.
                        if std::mem::take(&mut is_unchecked) {
                            pending.check_nan(terms);
                        }
                        let combine = |earlier| reducer.combine(earlier, terms, reducer.dtype);
                        pending.terms[index] = Some(pending.terms[index].map_or(terms, combine));
                    }
                }
            }
            if is_unchecked {
                pending.check_nan(lanes);
            }
            known[reg] = Some(lanes);
        }
        Some(())
    }
}

pub(super) fn constant<'a>(block: &'a Block<'a>, count: usize, value: Literal, dtype: DType) -> Lanes<'a> {
    let word = value.to_word(dtype);
    Lanes::filled(
        block,
        count,
        dtype.size().max(4),
        if dtype == DType::Bool { word.wrapping_neg() } else { word },
    )
}

/// Calls a math function out of line. For one lane, that is smaller and faster than inlining it.
pub(super) fn call(function: Math, x: Lanes<'_>) -> Lanes<'_> {
    let address = x.pick(f32::math(function) as usize, f64::math(function) as usize);
    x.map(|_, value| x.block.push(OpKind::Call(x.block.number([address as u64; 4])), &[value]))
}

pub(super) fn evaluate<'a>(
    block: &'a Block<'a>,
    program: &Program,
    reg: Reg,
    get: impl Fn(Reg) -> Lanes<'a>,
) -> Lanes<'a> {
    let mut word = 0;
    program.for_each_operand(reg, |operand| {
        block.push(OpKind::Write(store_low_64, Location::Exchange(word), 0), &[get(operand).part(0)]);
        word += 1;
    });
    block.push(OpKind::Evaluate(reg), &[]);
    let (instr, dtype) = program.instrs[reg];
    read_exchange(block, if let Instr::Result { index, .. } = instr { index } else { 0 }, dtype)
}

fn read_exchange<'a>(block: &'a Block<'a>, word: u32, dtype: DType) -> Lanes<'a> {
    let value = block.push(OpKind::Read(load_64, Location::Exchange(word)), &[]);
    let lanes = Lanes::new(block, 1, dtype.size().max(4), &[value]);
    if dtype == DType::Bool { mask_of_bytes(lanes) } else { lanes }
}
