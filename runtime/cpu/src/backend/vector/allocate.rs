//! Picks a kernel for each micro-op, and a register for each value. A register is reused once its
//! value is dead, so the scratch memory follows what is live.

use bytemuck::{cast_slice, cast_slice_mut};
use primula_ir::prelude::*;
use primula_ir::{Binary, Instr, Program, Reg, Speculation, Table, Unary};

use super::BLOCK;
use super::kernels::{self, Fused, TileKernel};
use super::prefetch::Prefetcher;
use crate::backend::body::{Fold, Load, Loop};
use crate::memory::Span;

/// The size of a tile of the widest type in a loop. Smaller tiles pay more for dispatch, and larger ones
/// spill from the first-level cache.
const TILE_BYTES: usize = 6144;
/// Holds a block of any type, as a whole number of cache lines.
const UNIFORM_BYTES: usize = BLOCK * 8;
/// Staggers the tiles, which would otherwise all fall in the same sets of the cache.
const GAP: usize = 64;

#[derive(Default)]
pub struct TileCode {
    /// The positions in a tile.
    pub lanes: usize,
    /// The size of all registers together.
    pub bytes: usize,
    /// The initial bytes of the constant registers, which come first.
    pub constants: Vec<u8>,
    /// Computes the other uniform registers.
    pub prologue: Vec<Operation>,
    pub operations: Vec<Operation>,
    pub prefetcher: Prefetcher,
}

pub struct Operation {
    pub action: TileOp,
    pub dtype: DType,
    /// The destination register, which never aliases an operand.
    pub target: Option<usize>,
}

pub enum TileOp {
    Compute(TileKernel, SmallVec<[TileOperand; 3]>),
    Lookup(Table, TileOperand),
    Load(usize),
    /// A contiguous load, which needs no copy for a full tile.
    Stream(usize),
    Store(usize, TileOperand),
    Fold(usize, Fold, TileOperand),
    /// Abandons the speculative tile if a value has a NaN, which a guard might have replaced.
    Check(TileOperand),
    /// A scalar kernel, with the register of each result that is used.
    Call(usize, Vec<TileOperand>, Vec<(Option<usize>, DType)>),
}

#[derive(Clone, Copy)]
pub struct TileOperand {
    pub offset: usize,
    pub dtype: DType,
    pub is_uniform: bool,
    /// The contiguous load that defines this value, if any. A full tile is read in place, bypassing the register.
    pub load: Option<usize>,
}

struct TileAllocator<'a> {
    body: &'a Loop,
    program: &'a Program,
    code: TileCode,
    tile_bytes: usize,
    free: Vec<usize>,
    operands: IdVec<Reg, Option<TileOperand>>,
    /// The number of remaining uses of each value.
    uses: IdVec<Reg, u32>,
}

/// The code for a loop's own program, or for a speculation on it.
pub fn allocate(body: &Loop, speculation: Option<&Speculation>, block: usize) -> TileCode {
    let program = speculation.map_or(&*body.program, |speculation| &speculation.program);
    let mut uses = program.uses();
    let is_checked = |reg: Reg| speculation.is_some_and(|speculation| speculation.is_checked[reg]);
    program.instrs.ids().filter(|&reg| is_checked(reg)).for_each(|reg| uses[reg] += 1);
    let live: Vec<_> = program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0).collect();
    let widest = body.width();
    let lanes = (TILE_BYTES / widest).min(block.next_multiple_of(BLOCK));

    let mut is_absorbed = program.instrs.table(false);
    let mut fused = program.instrs.table(None);
    // Go backwards, so that an op is absorbed by its user before it can absorb an operand itself.
    for &(reg, _) in live.iter().rev() {
        fused[reg] = absorption(program, reg, &uses).filter(|_| !is_absorbed[reg]);
        if let Some((_, inner, _)) = fused[reg] {
            is_absorbed[inner] = true;
        }
    }
    let mut sinks = program.instrs.table(SmallVec::<[usize; 1]>::new());
    let last_check = program.instrs.ids().rfind(|&reg| is_checked(reg));
    for (sink, &reg) in program.outputs.iter().enumerate() {
        // A store can be repeated after a failed check, but a fold cannot, so it waits for the last check.
        let last_check = last_check.filter(|_| body.sinks[sink].fold.is_some());
        sinks[reg.max(last_check.unwrap_or(reg))].push(sink);
    }
    let mut results = vec![Vec::new(); program.calls.len()];
    let (code, operands) = (TileCode { lanes, ..TileCode::default() }, program.instrs.table(None));
    let mut allocator = TileAllocator {
        body,
        program,
        code,
        tile_bytes: lanes * widest + GAP,
        free: Vec::new(),
        operands,
        uses,
    };

    for &(reg, &(instr, dtype)) in &live {
        match instr {
            Instr::Const(value) => {
                let mut block = [0_u64; UNIFORM_BYTES / 8];
                let (lanes, word) = (Span::of_working(cast_slice_mut(&mut block)), value.to_word(dtype));
                (0..BLOCK).for_each(|lane| lanes.set_word(lane, dtype.size(), word));
                allocator.code.constants.extend_from_slice(cast_slice(&block));
                allocator.define(reg, true);
            }
            Instr::Result { call, index } => results[call as usize].push((index as usize, reg)),
            _ => {}
        }
    }
    for &(reg, &(instr, dtype)) in live.iter().filter(|&&(reg, _)| !is_absorbed[reg]) {
        match (instr, &fused[reg]) {
            (Instr::Const(_), _) => {}
            (Instr::Input(load), _) => allocator.load(reg, load as usize),
            (Instr::Result { call, .. }, _) => {
                allocator.call(call as usize, &std::mem::take(&mut results[call as usize]))
            }
            (Instr::Lookup(table, index), _) => allocator.lookup(reg, table, index),
            (_, Some((kind, _, operands))) => allocator.compute(reg, kernels::fused(*kind, dtype), operands),
            _ => {
                let operands = instr.operands();
                allocator.compute(reg, kernels::select(instr, program.dtype(operands[0]), dtype), &operands);
            }
        }
        if is_checked(reg) {
            allocator.check(reg);
        }
        sinks[reg].iter().for_each(|&sink| allocator.sink(sink, program.outputs[sink]));
    }
    allocator.code
}

/// Matches an op that can absorb a single-use product or negation. Returns the combined kernel, the absorbed register
/// and the combined operands. Rounding does not change.
fn absorption(program: &Program, reg: Reg, uses: &IdVec<Reg, u32>) -> Option<(Fused, Reg, Vec<Reg>)> {
    let sole = |inner: Reg| (uses[inner] == 1).then_some(program.instrs[inner].0);
    match program.instrs[reg] {
        (_, dtype) if dtype.kind() != Kind::Real => None,
        (Instr::Binary(Binary::Mul, a, b), _) => {
            [(b, a), (a, b)].into_iter().find_map(|(inner, c)| match sole(inner)? {
                Instr::Binary(Binary::Mul, a, b) => Some((Fused::Mul, inner, vec![a, b, c])),
                Instr::Unary(Unary::Neg, a) => Some((Fused::NegMul, inner, vec![a, c])),
                _ => None,
            })
        }
        (Instr::Binary(op @ (Binary::Add | Binary::Sub), a, b), _) => {
            let kinds = if op == Binary::Add { [Fused::Add; 2] } else { [Fused::SubFrom, Fused::Sub] };
            [(b, a), (a, b)].into_iter().zip(kinds).find_map(|((inner, c), kind)| match sole(inner)? {
                Instr::Binary(Binary::Mul, a, b) => Some((kind, inner, vec![a, b, c])),
                _ => None,
            })
        }
        _ => None,
    }
}

impl TileAllocator<'_> {
    fn operand(&self, reg: Reg) -> TileOperand {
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

    fn define(&mut self, reg: Reg, is_uniform: bool) -> TileOperand {
        let (offset, dtype) = (self.claim(is_uniform), self.program.dtype(reg));
        *self.operands[reg].insert(TileOperand { offset, dtype, is_uniform, load: None })
    }

    fn release(&mut self, reg: Reg) {
        self.uses[reg] -= 1;
        let TileOperand { offset, is_uniform, .. } = self.operand(reg);
        self.free.extend((self.uses[reg] == 0 && !is_uniform).then_some(offset));
    }

    fn emit(&mut self, action: TileOp, result: TileOperand) {
        let list = if result.is_uniform { &mut self.code.prologue } else { &mut self.code.operations };
        list.push(Operation { action, dtype: result.dtype, target: Some(result.offset) });
    }

    fn emit_effect(&mut self, action: TileOp, dtype: DType) {
        self.code.operations.push(Operation { action, dtype, target: None });
    }

    /// Whether to hoist uniform values. In a loop of one block, that saves nothing and prevents register reuse.
    fn hoists(&self) -> bool {
        self.body.length > BLOCK
    }

    fn load(&mut self, reg: Reg, load: usize) {
        let result = self.define(reg, self.hoists() && self.body.loads[load].layout.is_uniform());
        let Load { port, layout, .. } = &self.body.loads[load];
        match port.filter(|_| layout.is_contiguous() && self.hoists()) {
            Some(port) => {
                self.code.prefetcher.add(port, layout.start, result.dtype.size(), self.code.lanes);
                self.operands[reg] = Some(TileOperand { load: Some(load), ..result });
                self.emit(TileOp::Stream(load), result);
            }
            None => self.emit(TileOp::Load(load), result),
        }
    }

    fn compute(&mut self, reg: Reg, kernel: TileKernel, regs: &[Reg]) {
        let operands: SmallVec<[_; 3]> = regs.iter().map(|&reg| self.operand(reg)).collect();
        let is_uniform = self.hoists() && operands.iter().all(|operand| operand.is_uniform);
        let result = self.define(reg, is_uniform);
        self.emit(TileOp::Compute(kernel, operands), result);
        regs.iter().for_each(|&operand| self.release(operand));
    }

    fn lookup(&mut self, reg: Reg, table: Table, index: Reg) {
        let indices = self.operand(index);
        let result = self.define(reg, indices.is_uniform);
        self.emit(TileOp::Lookup(table, indices), result);
        self.release(index);
    }

    /// Copies a value to a full tile register, which the caller must free.
    fn materialize(&mut self, value: TileOperand) -> TileOperand {
        let copy = TileOperand { offset: self.claim(false), is_uniform: false, load: None, ..value };
        self.emit(TileOp::Compute(kernels::copy(), smallvec![value]), copy);
        copy
    }

    /// Emits a scalar kernel call. `used` lists its live results, and is empty if the call was already emitted.
    fn call(&mut self, index: usize, used: &[(usize, Reg)]) {
        let (call, Some(&(_, first))) = (&self.program.calls[index], used.first()) else { return };
        let mut copies = Vec::new();
        let arguments = call.args.iter().map(|&reg| match self.operand(reg) {
            operand @ TileOperand { load: Some(_), .. } => {
                let copy = self.materialize(operand);
                copies.push(copy.offset);
                copy
            }
            operand => operand,
        });
        let arguments = arguments.collect();
        let mut results: Vec<_> = call.results.iter().map(|&dtype| (None, dtype)).collect();
        used.iter().for_each(|&(index, reg)| results[index].0 = Some(self.define(reg, false).offset));
        self.emit_effect(TileOp::Call(index, arguments, results), self.program.dtype(first));
        // Each result that is used counts as a read of every argument.
        used.iter().flat_map(|_| &call.args).for_each(|&reg| self.release(reg));
        self.free.extend(copies);
    }

    fn check(&mut self, reg: Reg) {
        let value = self.operand(reg);
        self.emit_effect(TileOp::Check(value), value.dtype);
        self.release(reg);
    }

    fn sink(&mut self, index: usize, reg: Reg) {
        let (sink, mut value) = (&self.body.sinks[index], self.operand(reg));
        if value.is_uniform {
            value = self.materialize(value);
            self.free.push(value.offset);
        }
        if sink.fold.is_none() && sink.layout.is_contiguous() && self.hoists() {
            self.code.prefetcher.add(sink.port, sink.layout.start, value.dtype.size(), self.code.lanes);
        }
        let action = sink.fold.map_or(TileOp::Store(index, value), |fold| TileOp::Fold(index, fold, value));
        self.emit_effect(action, value.dtype);
        self.release(reg);
    }
}
