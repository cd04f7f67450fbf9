//! Translates a loop to blocks of vector code.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;

use primula_ir::prelude::*;
use primula_ir::{Binary, Instr, Math, Program, Reg, Speculation, Unary};

use super::arms::{Arms, Item};
use super::block::{Block, Constants, Location, OpKind, Value, VecOp};
use super::descriptor::{Descriptor, Number, Reader, Row, Writer};
use super::floats::{EQUAL, UNORDERED};
use super::insn::Insn::*;
use super::lanes::Lanes;
use super::peephole::Peephole;
use super::reduce::Reducer;
use super::select::select;
use super::streams::mask_of_bytes;
use crate::backend::simd::ScalarMath;

pub(super) type Ops = IdVec<Value, VecOp>;

/// The loop's program, or the same without its guards.
struct Variant<'a> {
    program: Cow<'a, Program>,
    uses: IdVec<Reg, u32>,
    /// As in [`Speculation`].
    is_checked: IdVec<Reg, bool>,
    /// The index of each writer, sorted by the register after which it runs.
    schedule: Vec<(Reg, usize)>,
    peephole: Peephole,
    items: Vec<Item>,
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
    pub descriptor: &'a Descriptor,
    pub row: &'a Row,
    guarded: Variant<'a>,
    speculative: Option<Variant<'a>>,
    pub constants: RefCell<Constants>,
    /// The descriptor's carries, or none if a call would clobber their accumulators.
    pinned: &'a [(u32, usize)],
}

impl<'a> Variant<'a> {
    fn new(program: Cow<'a, Program>, is_checked: IdVec<Reg, bool>, descriptor: &Descriptor) -> Self {
        let checked = program.instrs.ids().filter(|&reg| is_checked[reg]);
        let (uses, arms) = (program.uses(), Arms::new(&program, checked, !descriptor.width.is_scalar()));
        let is_math =
            |instr| matches!(instr, Instr::Unary(Unary::Math(_), _) | Instr::Binary(Binary::Pow, ..));
        let may_exit = |&reg: &Reg| is_checked[reg] || uses[reg] > 0 && is_math(program.instrs[reg].0);
        let last_exit = program.instrs.ids().filter(may_exit).map(|reg| arms.outside(reg)).max();
        let ready = descriptor.writers.iter().map(|&(output, ref writer)| {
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
        Self {
            peephole: Peephole::new(&program, &uses, &arms.arm_of),
            items: arms.items,
            program,
            uses,
            is_checked,
            schedule,
        }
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
        if block.width.is_scalar() {
            nans = block.compute(vandps, &[nans, block.constant([u32::MAX.into(), 0, 0, 0, 0, 0, 0, 0])], 0);
        }
        block.push(OpKind::Exit, &[nans]);
    }
}

impl<'a> Translator<'a> {
    /// Returns `None` if a repeated program has an unsupported micro-op.
    pub fn new(program: &'a Program, descriptor: &'a Descriptor, row: &'a Row) -> Option<Self> {
        let guarded = Variant::new(Cow::Borrowed(program), program.instrs.table(false), descriptor);
        let speculative = program.speculated().map(|Speculation { program, is_checked }| {
            Variant::new(Cow::Owned(program), is_checked, descriptor)
        });
        let (constants, pinned) = (Constants::new(descriptor.width), &descriptor.carries[..]);
        let mut translator = Self { descriptor, row, guarded, speculative, constants, pinned };
        let is_call = |op: &VecOp| matches!(op.kind, OpKind::Call(_) | OpKind::Evaluate(_));
        if !pinned.is_empty() && translator.group(1, Assumption::Nothing)?.values().any(is_call) {
            translator.pinned = &[];
        }
        Some(translator)
    }

    pub fn program(&self) -> &Program {
        &self.guarded.program
    }

    pub fn accumulators(&self) -> u32 {
        self.row.accumulators + self.pinned.len() as u32
    }

    /// Code that exits if the row would add only zeros to its totals.
    pub fn zero_row_test(&self) -> Option<Ops> {
        let (access, dtype) = self.descriptor.row_factor?;
        let block = Block::new(&self.constants);
        let factor = access.load(&block, block.width.bytes() / dtype.size(), dtype);
        block.push(OpKind::Exit, &[factor.compare(EQUAL, factor.splat(0)).part(0)]);
        Some(block.finish())
    }

    /// The code that loads the carries that stay in accumulators.
    pub fn first_carries(&self) -> Ops {
        let (block, program) = (Block::new(&self.constants), self.program());
        for (at, &(input, output)) in (0..).zip(self.pinned) {
            let (_, access) = self.descriptor.readers[input as usize]
                .expect("only a carry that is read has an accumulator");
            let first = access.load(&block, 1, program.dtype(program.outputs[output]));
            block.push(OpKind::Write(store_128, Location::Accumulator(at), 0), &[first.part(0)]);
        }
        block.finish()
    }

    /// The code that loads the inputs that are the same in every row.
    pub fn hoisted(&self) -> Ops {
        let block = Block::new(&self.constants);
        let columns = if self.row.rest > 0 { self.row.rest } else { self.descriptor.group };
        for &(input, first) in &self.row.hoisted {
            if let Some((Reader::Load(dtype), access)) = self.descriptor.readers[input as usize] {
                for (at, part) in (first..).zip(access.load(&block, columns, dtype).parts()) {
                    block.push(OpKind::Write(store_whole, Location::Accumulator(at), 0), &[part]);
                }
            }
        }
        block.finish()
    }

    /// Where a scalar kernel stores an output that is a carry.
    pub fn carry(&self, output: usize) -> Option<Location> {
        self.descriptor.writers.iter().find_map(|(own, writer)| match writer {
            Writer::Carry(access) if *own == output => Some(access.at(0)),
            _ => None,
        })
    }

    /// The code that starts or finishes the accumulators of one row, or else those that span all the rows of a call.
    pub fn edge(&self, edge: for<'b> fn(&Reducer, &'b Block<'b>), spans_rows: bool) -> Ops {
        let block = Block::new(&self.constants);
        for (_, writer) in &self.descriptor.writers {
            if let Writer::Reduce(reducer) = writer
                && reducer.spans_rows == spans_rows
                && !self.ends_in_block(reducer)
            {
                edge(reducer, &block);
            }
        }
        block.finish()
    }

    /// Whether one block has all the terms of a total, which then needs no accumulator.
    fn ends_in_block(&self, reducer: &Reducer) -> bool {
        let is_one_block =
            matches!((self.row.groups, self.row.rest), (Number::Immediate(1), 0) | (Number::Immediate(0), _));
        is_one_block && reducer.defers() && !reducer.spans_rows && !self.descriptor.width.is_scalar()
    }

    /// The code for `count` consecutive positions.
    pub fn group(&self, count: usize, assumption: Assumption) -> Option<Ops> {
        let mut block = Block::new(&self.constants);
        block.has_fast_paths = assumption == Assumption::Ordinary;
        let variant =
            self.speculative.as_ref().filter(|_| assumption >= Assumption::NoNan).unwrap_or(&self.guarded);
        self.descriptor.hints.iter().for_each(|&(access, parity)| access.prefetch(&block, count, parity));
        let batch = self.descriptor.batch.unwrap_or(count);
        let mut pending = Pending { terms: vec![None; self.descriptor.writers.len()], nans: None };
        for first in (0..count).step_by(batch) {
            self.batch(&block, variant, first..count.min(first + batch), &mut pending)?;
        }
        pending.exit_on_nan(&block);
        for ((output, writer), terms) in self.descriptor.writers.iter().zip(pending.terms) {
            match (writer, terms) {
                (Writer::Reduce(reducer), Some(terms)) if self.ends_in_block(reducer) => {
                    reducer.add_row(terms)
                }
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
        let (Variant { program, uses, is_checked, schedule, peephole, items }, count) =
            (variant, positions.len());
        let (mut schedule, mut latest_call) = (schedule.iter().peekable(), None);
        let (mut known, mut skips) = (program.instrs.table(None::<Lanes<'b>>), Vec::new());
        for &item in items {
            let get = |reg: Reg| known[reg].expect("operands come first");
            let reg = match item {
                Item::Instr(reg) => reg,
                Item::Enter { condition, taken } => {
                    skips.push(block.push(OpKind::Skip, &[get(condition).any(taken)]));
                    continue;
                }
                Item::Leave => {
                    block.join(skips.pop().expect("the arm was entered"));
                    continue;
                }
            };
            let (instr, dtype) = program.instrs[reg];
            let lanes = match instr {
                Instr::Const(value) => constant(block, count, value, dtype),
                Instr::Input(index)
                    if let Some(at) = self.pinned.iter().position(|&(input, _)| input == index) =>
                {
                    let value = block.push(OpKind::Fetch(vmovups, Location::Accumulator(at as u32)), &[]);
                    Lanes::new(block, 1, dtype.size(), &[value])
                }
                Instr::Input(index)
                    if let Some(&(_, first)) =
                        self.row.hoisted.iter().find(|&&(input, _)| input == index) =>
                {
                    Lanes::from_fn(block, count, dtype.size(), |part| {
                        block.push(OpKind::Fetch(vmovups, Location::Accumulator(first + part as u32)), &[])
                    })
                }
                Instr::Input(index) => {
                    let (reader, access) = self.descriptor.readers[index as usize]?;
                    let access = access.skip(positions.start);
                    match reader {
                        Reader::Load(_) => access.load(block, count, dtype),
                        Reader::Part(part) => access.load_part(block, count, dtype, part),
                        Reader::Offsets => access.offsets(block, count, dtype.size()),
                    }
                }
                Instr::Unary(Unary::Math(function), a) if block.width.is_scalar() => call(function, get(a)),
                Instr::Result { call, index } if latest_call.replace(call) == Some(call) => {
                    read_exchange(block, index, dtype)
                }
                _ => {
                    if matches!(instr, Instr::Result { .. }) {
                        pending.exit_on_nan(block);
                    }
                    let selected =
                        peephole.find(reg, instr, dtype, get).or_else(|| select(program, reg, get));
                    selected
                        .or_else(|| block.width.is_scalar().then(|| evaluate(block, program, reg, get)))?
                }
            };
            let get = |other: Reg| if other == reg { lanes } else { get(other) };
            let mut is_unchecked = is_checked[reg];
            while let Some(&(_, index)) = schedule.next_if(|&&(ready, _)| ready == reg) {
                let (output, writer) = &self.descriptor.writers[index];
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
                                if uses[value] == 1 && reducer.takes_products(count, block.width) =>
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
    x.map(|_, value| x.block.push(OpKind::Call(x.block.number([address as u64; 8])), &[value]))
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
