//! Builds a lane program, with constant folding, peephole rewrites and CSE as each micro-op is added.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Binary, Compare, Instr, Program, Reg, ScalarCall, Unary, eval};
use crate::interner::Interner;
use crate::prelude::*;

#[derive(Default)]
pub struct ProgramBuilder {
    pub(super) program: Program,
    interned: Interner,
}

impl ProgramBuilder {
    /// Adds a micro-op, or returns an existing register that holds the same value.
    pub fn push(&mut self, instr: Instr, dtype: DType) -> Reg {
        let instr = eval::compute(instr, dtype, |reg| self.value(reg)).map_or(instr, Instr::Const);
        if let Some(reg) = self.program.existing_value(instr, dtype) {
            return reg;
        }
        if let Some(reg) = self.without_negation(instr, dtype) {
            return reg;
        }
        let instr = match self.join_factors(instr, dtype).unwrap_or(instr) {
            Instr::Binary(op @ (Binary::Add | Binary::Mul), a, b) => Instr::Binary(op, a.min(b), a.max(b)),
            // Lets `f(x)` and `f(−x)` share whatever depends on `|x|`.
            Instr::Unary(Unary::Abs, a) if dtype.kind() == Kind::Real => match self.program.instrs[a].0 {
                Instr::Unary(Unary::Neg, original) => Instr::Unary(Unary::Abs, original),
                product => match self.scaled(product) {
                    Some((x, factor)) if factor < 0.0 => {
                        let factor = self.constant(Literal::Real(-factor), dtype);
                        Instr::Unary(Unary::Abs, self.push(Instr::Binary(Binary::Mul, x, factor), dtype))
                    }
                    _ => instr,
                },
            },
            Instr::Select(condition, a, b) => {
                let chosen = |reg: Reg, side: usize| match self.program.instrs[reg].0 {
                    Instr::Select(same, a, b) if same == condition => [a, b][side],
                    _ => reg,
                };
                Instr::Select(condition, chosen(a, 0), chosen(b, 1))
            }
            other => other,
        };
        let (instrs, mut latest) = (&mut self.program.instrs, None);
        instr.map(|operand| {
            latest = latest.max(Some(operand.index()));
            operand
        });
        let hash = || FxBuildHasher.hash_one((instr, dtype));
        let is_same = |index| instrs[Reg::new(index)] == (instr, dtype);
        let existing = self.interned.find_or_insert(instrs.len(), latest, hash, is_same);
        existing.map_or_else(|| instrs.push((instr, dtype)), Reg::new)
    }

    /// Like [`push`](Self::push), but first checks the types of the micro-op.
    pub fn push_checked(&mut self, instr: Instr, dtype: DType) -> Result<Reg> {
        self.program.check_at(self.program.instrs.next_id(), instr, dtype)?;
        Ok(self.push(instr, dtype))
    }

    /// Guards `value`: the result is `fallback` where `value` is NaN and every part of `tangent` is zero.
    pub fn guard(&mut self, tangent: &[Reg], fallback: Reg, value: Reg) -> Reg {
        let mut is_zero = None;
        for &part in tangent {
            let zero = self.constant(Literal::ZERO, self.program.dtype(part));
            let own = self.push(Instr::Compare(Compare::Eq, part, zero), DType::Bool);
            let both = is_zero.map(|rest| self.push(Instr::Binary(Binary::And, rest, own), DType::Bool));
            is_zero = both.or(Some(own));
        }
        let Some(is_zero) = is_zero else { return value };
        self.push(Instr::Guard(is_zero, fallback, value), self.program.dtype(value))
    }

    pub fn constant(&mut self, value: Literal, dtype: DType) -> Reg {
        self.push(Instr::Const(value.cast(dtype)), dtype)
    }

    pub fn call(&mut self, call: ScalarCall) -> Vec<Reg> {
        let (id, results) = (self.program.calls.len() as u32, call.results.clone());
        self.program.calls.push(call);
        (0..).zip(results).map(|(index, dtype)| self.push(Instr::Result { call: id, index }, dtype)).collect()
    }

    /// Inlines a program that has no dead code, and returns its outputs.
    pub fn splice(&mut self, program: &Program, inputs: &[Reg]) -> SmallVec<[Reg; 2]> {
        self.copy(program, |_| true, |_, index, _| inputs[index as usize])
    }

    /// Inlines the live part of a program, and returns its outputs. `input` supplies the register for each input.
    pub fn splice_with(
        &mut self,
        program: &Program,
        input: impl FnMut(&mut Self, u32, DType) -> Reg,
    ) -> SmallVec<[Reg; 2]> {
        let uses = program.uses();
        self.copy(program, |reg| uses[reg] > 0, input)
    }

    fn copy(
        &mut self,
        program: &Program,
        is_live: impl Fn(Reg) -> bool,
        mut input: impl FnMut(&mut Self, u32, DType) -> Reg,
    ) -> SmallVec<[Reg; 2]> {
        let mut regs = SmallVec::<[Reg; 16]>::new();
        let mut results = vec![None; program.calls.len()];
        for (reg, &(instr, dtype)) in program.instrs.iter() {
            let copy = match instr {
                _ if !is_live(reg) => Reg::default(),
                Instr::Input(index) => input(self, index, dtype),
                Instr::Result { call, index } => results[call as usize].get_or_insert_with(|| {
                    let call = &program.calls[call as usize];
                    let args = call.args.iter().map(|&arg| regs[arg.index()]).collect();
                    self.call(ScalarCall { args, ..call.clone() })
                })[index as usize],
                _ => self.push(instr.map(|operand| regs[operand.index()]), dtype),
            };
            regs.push(copy);
        }
        let mut outputs = SmallVec::new();
        program.outputs.iter().for_each(|&output| outputs.push(regs[output.index()]));
        outputs
    }

    pub fn finish(self, outputs: Vec<Reg>) -> Program {
        Program { outputs, ..self.program }
    }

    /// The value of a register that is a constant.
    pub fn value(&self, reg: Reg) -> Option<Literal> {
        self.program.value(reg)
    }

    /// Folds a negation into a constant factor, or into the sum that reads it. Rounding is unchanged.
    fn without_negation(&mut self, instr: Instr, dtype: DType) -> Option<Reg> {
        let instrs = &self.program.instrs;
        let negated = |reg: Reg| if let Instr::Unary(Unary::Neg, a) = instrs[reg].0 { Some(a) } else { None };
        let instr = match instr {
            _ if dtype.kind() != Kind::Real => return None,
            Instr::Binary(Binary::Add, a, b) => [(a, b), (b, a)]
                .into_iter()
                .find_map(|(a, b)| Some(Instr::Binary(Binary::Sub, a, negated(b)?)))?,
            Instr::Binary(Binary::Sub, a, b) => Instr::Binary(Binary::Add, a, negated(b)?),
            Instr::Binary(Binary::Mul, ..) => {
                let (x, factor) = self.scaled(instr)?;
                Instr::Binary(Binary::Mul, negated(x)?, self.constant(Literal::Real(-factor), dtype))
            }
            Instr::Unary(Unary::Neg, a) => {
                let (x, factor) = self.scaled(instrs[a].0)?;
                Instr::Binary(Binary::Mul, x, self.constant(Literal::Real(-factor), dtype))
            }
            _ => return None,
        };
        Some(self.push(instr, dtype))
    }

    /// Matches a product with a constant, and returns the other factor and the constant.
    fn scaled(&self, instr: Instr) -> Option<(Reg, f64)> {
        let Instr::Binary(Binary::Mul, a, b) = instr else { return None };
        [(a, b), (b, a)].into_iter().find_map(|(x, factor)| Some((x, self.value(factor)?.re())))
    }

    /// Rewrites `(2·x)·c` as `x·(2c)`. Doubling is exact, and if it overflows, so does a product with `|c| ≥ 1`.
    fn join_factors(&mut self, instr: Instr, dtype: DType) -> Option<Instr> {
        let (inner, factor) = self.scaled(instr).filter(|_| dtype.kind() == Kind::Real)?;
        let (x, 2.0) = self.scaled(self.program.instrs[inner].0)? else { return None };
        let joined = Literal::Real(2.0 * factor).cast(dtype);
        (factor.abs() >= 1.0 && joined.re().is_finite())
            .then(|| Instr::Binary(Binary::Mul, x, self.constant(joined, dtype)))
    }
}
