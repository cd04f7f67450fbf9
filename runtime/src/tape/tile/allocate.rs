//! Picks a kernel for each micro-op, and a register for each value. A register is reused once its
//! value is dead, so the scratch memory follows what is live.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::kernels::{self, Fused, Kernel};
use super::{BLOCK, Load, Loop, reduce, transfer};
use crate::array::{DType, Kind};
use crate::ids::IdVec;
use crate::lane::{Binary, Instr, Program, Reg, Unary};
use crate::simd::{self, Level};

/// The size of a tile of the widest type in a loop. Smaller tiles pay more for dispatch, and larger ones
/// spill from the first-level cache.
const TILE_BYTES: usize = 6144;
/// Holds a block of any type, as a whole number of cache lines.
const UNIFORM_BYTES: usize = BLOCK * 8;
/// Staggers the tiles, which would otherwise all fall in the same sets of the cache.
const GAP: usize = 64;

#[derive(Default)]
pub struct Code {
    /// The positions in a tile.
    pub lanes: usize,
    /// The size of all registers together.
    pub bytes: usize,
    /// The first registers, ready to copy.
    pub constants: Vec<u8>,
    /// Computes the other uniform registers.
    pub prologue: Vec<Operation>,
    pub operations: Vec<Operation>,
    /// For each sink that reduces: its index, its type and its totals.
    pub reductions: Vec<(usize, DType, Range<usize>)>,
    pub totals: usize,
    /// The loads whose elements lie in order, each with the size of one.
    pub streams: Vec<(usize, usize)>,
}

pub struct Operation {
    pub action: Action,
    pub dtype: DType,
    /// The register that it writes, which is none of those that it reads.
    pub target: Option<usize>,
}

pub enum Action {
    Compute(Kernel, SmallVec<[Operand; 3]>),
    Load(usize),
    Store(usize, Operand),
    Fold(usize, Operand, Range<usize>),
    /// A scalar kernel, with the register of each result that is used.
    Call(usize, Vec<Operand>, Vec<(Option<usize>, DType)>),
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub offset: usize,
    pub dtype: DType,
    pub is_uniform: bool,
    /// The stream that gives this value. It skips the register for a tile that can be read in place.
    pub load: Option<usize>,
}

struct Allocator<'a> {
    body: &'a Loop,
    code: Code,
    tile_bytes: usize,
    free: Vec<usize>,
    operands: IdVec<Reg, Option<Operand>>,
    /// The reads that are still to come.
    uses: IdVec<Reg, u32>,
}

pub fn allocate(body: &Loop, level: Level) -> Code {
    let (program, uses) = (&body.program, body.program.uses());
    let live: Vec<_> = program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0).collect();
    let widest = live.iter().map(|(_, (_, dtype))| dtype.size()).fold(4, usize::max);
    let lanes = (TILE_BYTES / widest).min(body.length.next_multiple_of(BLOCK));

    let mut is_absorbed = program.instrs.table(false);
    let mut fused = program.instrs.table(None);
    // Going backwards, a product is claimed by its reader before it can absorb one itself.
    for &(reg, _) in live.iter().rev() {
        fused[reg] = contraction(program, reg, &uses, level).filter(|_| !is_absorbed[reg]);
        fused[reg].iter().for_each(|&(_, product, _)| is_absorbed[product] = true);
    }
    let mut sinks = program.instrs.table(SmallVec::<[usize; 1]>::new());
    program.outputs.iter().enumerate().for_each(|(sink, &reg)| sinks[reg].push(sink));
    let mut results = vec![Vec::new(); program.calls.len()];
    let (code, operands) = (Code { lanes, ..Code::default() }, program.instrs.table(None));
    let mut allocator =
        Allocator { body, code, tile_bytes: lanes * widest + GAP, free: Vec::new(), operands, uses };

    for &(reg, &(instr, dtype)) in &live {
        match instr {
            Instr::Const(value) => {
                let mut block = [0; UNIFORM_BYTES];
                block.chunks_mut(dtype.size()).for_each(|lane| transfer::write_literal(value, dtype, lane));
                allocator.code.constants.extend(block);
                allocator.define(reg, true);
            }
            Instr::Result { call, index } => results[call as usize].push((index as usize, reg)),
            _ => {}
        }
    }
    for &(reg, &(instr, dtype)) in live.iter().filter(|&&(reg, _)| !is_absorbed[reg]) {
        match (instr, fused[reg]) {
            (Instr::Const(_), _) => {}
            (Instr::Input(load), _) => allocator.load(reg, load as usize),
            (Instr::Result { call, .. }, _) => {
                allocator.call(call as usize, &std::mem::take(&mut results[call as usize]))
            }
            (_, Some((kind, product, other))) => {
                let operands = [&operands_of(program, product)[..], &[other]].concat();
                allocator.compute(reg, kernels::fused(kind, dtype), &operands);
            }
            _ => {
                let operands = operands_of(program, reg);
                allocator.compute(reg, kernels::select(instr, program.dtype(operands[0]), dtype), &operands);
            }
        }
        sinks[reg].iter().for_each(|&sink| allocator.sink(sink, reg));
    }
    allocator.code
}

fn operands_of(program: &Program, reg: Reg) -> SmallVec<[Reg; 3]> {
    let mut operands = SmallVec::new();
    program.for_each_operand(reg, |operand| operands.push(operand));
    operands
}

/// How an op absorbs a product or a negation that nothing else reads, with that register and its other operand.
fn contraction(
    program: &Program,
    reg: Reg,
    uses: &IdVec<Reg, u32>,
    level: Level,
) -> Option<(Fused, Reg, Reg)> {
    let candidates = match program.instrs[reg] {
        (_, dtype) if dtype.kind() != Kind::Real => return None,
        (Instr::Binary(Binary::Mul, a, b), _) => [(Fused::Mul, b, a), (Fused::Mul, a, b)],
        _ if !simd::has_fma(level) => return None,
        (Instr::Binary(Binary::Add, a, b), _) => [(Fused::Add, b, a), (Fused::Add, a, b)],
        (Instr::Binary(Binary::Sub, a, b), _) => [(Fused::SubFrom, b, a), (Fused::Sub, a, b)],
        _ => return None,
    };
    let mut candidates = candidates.into_iter().filter(|&(_, inner, _)| uses[inner] == 1);
    candidates.find_map(|(kind, inner, other)| match (kind, program.instrs[inner].0) {
        (_, Instr::Binary(Binary::Mul, ..)) => Some((kind, inner, other)),
        (Fused::Mul, Instr::Unary(Unary::Neg, _)) => Some((Fused::NegMul, inner, other)),
        _ => None,
    })
}

impl Allocator<'_> {
    fn operand(&self, reg: Reg) -> Operand {
        self.operands[reg].expect("operands come first")
    }

    fn claim(&mut self, is_uniform: bool) -> usize {
        let reused = if is_uniform { None } else { self.free.pop() };
        reused.unwrap_or_else(|| {
            let offset = self.code.bytes;
            self.code.bytes += if is_uniform { UNIFORM_BYTES } else { self.tile_bytes };
            offset
        })
    }

    fn define(&mut self, reg: Reg, is_uniform: bool) -> Operand {
        let operand = Operand {
            offset: self.claim(is_uniform),
            dtype: self.body.program.dtype(reg),
            is_uniform,
            load: None,
        };
        *self.operands[reg].insert(operand)
    }

    fn release(&mut self, reg: Reg) {
        self.uses[reg] -= 1;
        let Operand { offset, is_uniform, .. } = self.operand(reg);
        self.free.extend((self.uses[reg] == 0 && !is_uniform).then_some(offset));
    }

    fn emit(&mut self, action: Action, result: Operand) {
        let list = if result.is_uniform { &mut self.code.prologue } else { &mut self.code.operations };
        list.push(Operation { action, dtype: result.dtype, target: Some(result.offset) });
    }

    /// In a loop of one block, a uniform register would save nothing and never be reused.
    fn hoists(&self) -> bool {
        self.body.length > BLOCK
    }

    fn load(&mut self, reg: Reg, load: usize) {
        let result = self.define(reg, self.hoists() && self.body.loads[load].layout.is_uniform());
        let Load { source, layout } = &self.body.loads[load];
        if source.is_some() && layout.is_contiguous() && self.hoists() {
            self.code.streams.push((load, result.dtype.size()));
            self.operands[reg] = Some(Operand { load: Some(load), ..result });
        }
        self.emit(Action::Load(load), result);
    }

    fn compute(&mut self, reg: Reg, kernel: Kernel, regs: &[Reg]) {
        let operands: SmallVec<_> = regs.iter().map(|&reg| self.operand(reg)).collect();
        let result =
            self.define(reg, self.hoists() && operands.iter().all(|operand: &Operand| operand.is_uniform));
        self.emit(Action::Compute(kernel, operands), result);
        regs.iter().for_each(|&operand| self.release(operand));
    }

    /// A copy of a value in a whole tile of scratch memory. The caller frees it.
    fn spread(&mut self, value: Operand) -> Operand {
        let copy = Operand { offset: self.claim(false), is_uniform: false, load: None, ..value };
        self.emit(Action::Compute(kernels::copy(value.dtype), smallvec![value]), copy);
        copy
    }

    /// Calls a scalar kernel, unless an earlier result already has and left `used` empty.
    fn call(&mut self, index: usize, used: &[(usize, Reg)]) {
        let (call, Some(&(_, first))) = (&self.body.program.calls[index], used.first()) else { return };
        let mut copies = Vec::new();
        let arguments = call.args.iter().map(|&reg| match self.operand(reg) {
            operand @ Operand { load: Some(_), .. } => {
                let copy = self.spread(operand);
                copies.push(copy.offset);
                copy
            }
            operand => operand,
        });
        let arguments = arguments.collect();
        let mut results: Vec<_> = call.results.iter().map(|&dtype| (None, dtype)).collect();
        used.iter().for_each(|&(index, reg)| results[index].0 = Some(self.define(reg, false).offset));
        let (action, dtype) = (Action::Call(index, arguments, results), self.body.program.dtype(first));
        self.code.operations.push(Operation { action, dtype, target: None });
        // Each result that is used counts as a read of every argument.
        used.iter().flat_map(|_| &call.args).for_each(|&reg| self.release(reg));
        self.free.extend(copies);
    }

    fn sink(&mut self, index: usize, reg: Reg) {
        let (sink, mut value) = (&self.body.sinks[index], self.operand(reg));
        if value.is_uniform {
            value = self.spread(value);
            self.free.push(value.offset);
        }
        let action = if sink.reduction.is_some() {
            let start = self.code.totals;
            self.code.totals = start.saturating_add(reduce::words(sink, value.dtype));
            self.code.reductions.push((index, value.dtype, start..self.code.totals));
            Action::Fold(index, value, start..self.code.totals)
        } else {
            Action::Store(index, value)
        };
        self.code.operations.push(Operation { action, dtype: value.dtype, target: None });
        self.release(reg);
    }
}
