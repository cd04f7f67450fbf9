//! From a loop to blocks of vector code.

use std::cell::RefCell;
use std::ops::Range;

use super::block::{Block, Constants, Kind, Location, Op, Value, WIDTH};
use super::calls;
use super::insn::Insn::*;
use super::lanes::Lanes;
use super::reduce::Reducer;
use super::select::select;
use super::streams::{Access, Stream, Streams, mask_of_bytes};
use crate::array::{DType, Shape};
use crate::ids::IdVec;
use crate::lane::{Binary, Instr, MATH_COST, Math, Program, Reg, Unary};
use crate::simd::ScalarMath;
use crate::tape::body::{Load, Loop};

pub(super) type Ops = IdVec<Value, Op>;

enum Outlet {
    Store(Access),
    /// Both parts of complex elements in order, given the access of the real one.
    Pair(Access, [Reg; 2]),
    Reduce(Reducer, Reg),
}

pub(super) struct Translator<'a> {
    body: &'a Loop,
    uses: IdVec<Reg, u32>,
    pub constants: RefCell<Constants>,
    pub accumulators: u32,
    loads: Vec<Option<Access>>,
    /// With the register after which each can be done.
    outlets: Vec<(Reg, Outlet)>,
    hints: Vec<(Access, usize)>,
    /// Whether a group is long, and is worked off a few registers at a time. A compensated sum is then folded less
    /// often, which matters where little else is done.
    pub takes_turns: bool,
}

impl<'a> Translator<'a> {
    /// For rows of at most so many columns.
    pub fn new(body: &'a Loop, shape: &Shape, columns: usize) -> Option<(Self, Vec<Stream>)> {
        let (program, mut streams) = (&body.program, Streams::default());
        let (uses, mut loads) = (program.uses(), vec![None; body.loads.len()]);
        for (_, &(instr, dtype)) in program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0) {
            if let Instr::Input(index) = instr {
                let load = &body.loads[index as usize];
                loads[index as usize] = Some(streams.add(load.port, &load.layout, dtype.size(), shape)?);
            }
        }
        let (mut outlets, mut accumulators) = (Vec::new(), 0);
        let is_math =
            |&reg: &Reg| uses[reg] > 0 && matches!(program.instrs[reg].0, Instr::Unary(Unary::Math(_), _));
        let last_math = program.instrs.ids().rfind(is_math);
        let mut sinks = body.typed_sinks().zip(&program.outputs);
        while let Some(((sink, dtype), &reg)) = sinks.next() {
            let mut access = |port, size| streams.add(Some(port), &sink.layout, size, shape);
            let Some(fold) = sink.fold else {
                let access = access(sink.port, dtype.size())?;
                let is_dense_pair = sink.is_paired && access.step == 2 * dtype.size() as i32;
                outlets.push(match is_dense_pair.then(|| sinks.next()).flatten() {
                    Some((_, &im)) => (reg.max(im), Outlet::Pair(access, [reg, im])),
                    None => (reg, Outlet::Store(access)),
                });
                continue;
            };
            let partials = fold.partials.and_then(|port| access(port, 4));
            let totals = partials.or_else(|| access(sink.port, 8))?;
            let (reduction, errors) = (fold.reduction, fold.errors.and_then(|port| access(port, 8)));
            let reducer =
                Reducer { reduction, dtype, totals, errors, partials, columns, accumulator: accumulators };
            accumulators += reducer.accumulators();
            // A store may be done over again after a guard has failed, but a fold may not.
            outlets.push((reg.max(last_math.unwrap_or(reg)), Outlet::Reduce(reducer, reg)));
        }
        // A value is stored as soon as it is known, which frees its registers.
        outlets.sort_by_key(|&(reg, _)| reg);
        let hints = body.hints.iter().filter_map(|hint| {
            Some((streams.add(Some(hint.port), &hint.layout, hint.size, shape)?, hint.parity))
        });
        let hints = hints.collect();
        let mut reducers = outlets.iter().filter_map(|(_, outlet)| {
            if let Outlet::Reduce(reducer, _) = outlet { Some(reducer) } else { None }
        });
        let takes_turns = program.cost() < MATH_COST
            && reducers.clone().all(|reducer| reducer.accumulators() > 0)
            && reducers.any(|reducer| reducer.errors.is_some());
        program
            .calls
            .iter()
            .all(|call| call.args.len().max(call.results.len()) <= calls::EXCHANGE_WORDS)
            .then_some(())?;
        Some((
            Self {
                body,
                uses,
                constants: RefCell::default(),
                accumulators,
                loads,
                outlets,
                hints,
                takes_turns,
            },
            streams.list,
        ))
    }

    /// The code for the start of a row, or for its end.
    pub fn row_edge(&self, is_end: bool) -> Ops {
        let block = Block::new(&self.constants, false);
        for (_, outlet) in &self.outlets {
            match outlet {
                Outlet::Reduce(reducer, _) if is_end => reducer.finish_row(&block),
                Outlet::Reduce(reducer, _) => reducer.start_row(&block),
                Outlet::Store(_) | Outlet::Pair(..) => {}
            }
        }
        block.finish()
    }

    /// The code for so many consecutive positions. If it `is_hopeful`, it may give up at a guard.
    pub fn group(&self, count: usize, is_hopeful: bool) -> Option<Ops> {
        let mut block = Block::new(&self.constants, self.body.length == 1);
        block.is_hopeful = is_hopeful;
        self.hints.iter().for_each(|&(access, parity)| access.prefetch(&block, count, parity));
        let turn = if self.takes_turns { 2 * WIDTH / self.body.width() } else { count };
        let mut pending = vec![None; self.outlets.len()];
        for first in (0..count).step_by(turn) {
            self.turn(&block, first..count.min(first + turn), first + turn >= count, &mut pending)?;
        }
        Some(block.finish())
    }

    /// `pending` has, for each outlet, the terms that earlier turns have left to the last.
    fn turn<'b>(
        &self,
        block: &'b Block<'b>,
        positions: Range<usize>,
        is_last: bool,
        pending: &mut [Option<Lanes<'b>>],
    ) -> Option<()> {
        let (program, count) = (&self.body.program, positions.len());
        let (mut outlets, mut latest_call) = (self.outlets.iter().zip(pending).peekable(), None);
        // Each value's size, and where its parts are listed.
        let (mut known, mut listed) = (program.instrs.table((0, 0)), Vec::new());
        for (reg, &(instr, dtype)) in program.instrs.iter().filter(|&(reg, _)| self.uses[reg] > 0) {
            let get = |reg: Reg| {
                let (size, first): (u8, u32) = known[reg];
                Lanes::from_fn(block, count, size.into(), |part| listed[first as usize + part])
            };
            let lanes = match instr {
                Instr::Const(value) if dtype == DType::Bool => {
                    Lanes::filled(block, count, 4, value.to_word(dtype).wrapping_neg())
                }
                Instr::Const(value) => Lanes::filled(block, count, dtype.size(), value.to_word(dtype)),
                Instr::Input(index) => {
                    match (
                        self.loads[index as usize]?.skip(positions.start),
                        &self.body.loads[index as usize],
                    ) {
                        (access, Load { port: None, .. }) => access.count(block, count, dtype.size()),
                        (access, load @ Load { is_paired: true, .. }) => {
                            access.load_part(block, count, dtype, load.layout.start % 2)
                        }
                        (access, _) => access.load(block, count, dtype),
                    }
                }
                Instr::Unary(Unary::Math(function), a) if block.is_scalar => call(function, get(a)),
                Instr::Result { call, index } if latest_call.replace(call) == Some(call) => {
                    exchanged(block, index, dtype)
                }
                _ => {
                    let mut from = None;
                    program.for_each_operand(reg, |operand| from = from.or(Some(program.dtype(operand))));
                    let selected = select(instr, from.unwrap_or(dtype), dtype, get);
                    selected.or_else(|| block.is_scalar.then(|| evaluate(block, program, reg, get)))?
                }
            };
            let get = |other: Reg| if other == reg { lanes } else { get(other) };
            while let Some(((_, outlet), pending)) = outlets.next_if(|((output, _), _)| *output == reg) {
                match outlet {
                    Outlet::Store(access) => access.skip(positions.start).store(lanes, dtype),
                    Outlet::Pair(access, parts) => {
                        access.skip(positions.start).store_pair(parts.map(get), dtype)
                    }
                    Outlet::Reduce(reducer, terms) => {
                        let terms = match program.instrs[*terms].0 {
                            Instr::Binary(Binary::Mul, a, b)
                                if self.uses[*terms] == 1 && reducer.takes_products(count) =>
                            {
                                Some(reducer.add_products(get(a), get(b)))
                            }
                            _ => reducer.add(get(*terms)),
                        };
                        *pending = pending
                            .iter()
                            .copied()
                            .chain(terms)
                            .reduce(|a, b| reducer.combine(a, b, reducer.dtype));
                        pending.iter().filter(|_| is_last).for_each(|&terms| reducer.accumulate(terms));
                    }
                }
            }
            known[reg] = (lanes.size as u8, listed.len() as u32);
            listed.extend(lanes.parts());
        }
        Some(())
    }
}

/// Calls a math function, which takes less code and less time than its expansion does for one lane.
fn call(function: Math, x: Lanes<'_>) -> Lanes<'_> {
    let address = x.pick(f32::math(function) as usize, f64::math(function) as usize);
    x.map(|_, value| x.block.push(Kind::Call(x.block.number([address as u64; 4])), &[value]))
}

fn evaluate<'a>(
    block: &'a Block<'a>,
    program: &Program,
    reg: Reg,
    get: impl Fn(Reg) -> Lanes<'a>,
) -> Lanes<'a> {
    let mut words = 0..;
    program.for_each_operand(reg, |operand| {
        block.push(
            Kind::Write(store_low_64, Location::Exchange(words.next().unwrap_or(0)), 0),
            get(operand).parts(),
        );
    });
    block.push(Kind::Evaluate(reg), &[]);
    let (instr, dtype) = program.instrs[reg];
    exchanged(block, if let Instr::Result { index, .. } = instr { index } else { 0 }, dtype)
}

fn exchanged<'a>(block: &'a Block<'a>, word: u32, dtype: DType) -> Lanes<'a> {
    let lanes = Lanes::from_fn(block, 1, dtype.size().max(4), |_| {
        block.push(Kind::Read(load_64, Location::Exchange(word)), &[])
    });
    if dtype == DType::Bool { mask_of_bytes(lanes) } else { lanes }
}
