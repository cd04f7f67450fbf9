//! Interns the lane programs of maps: the ops' programs, and the few that lowering builds itself.

use primula_ir::prelude::*;
use primula_ir::{Binary, Body, Call, Def, Instr, Program, ProgramBuilder, Reduction, Reg, Unary, marked};

use super::dataflow::{Formula, FormulaId};

/// What an op's lane program computes, recognized from its instructions and not from the op's name.
#[derive(Clone, Copy)]
pub(super) enum Pattern {
    /// The first operand.
    Identity {
        is_conjugate: bool,
    },
    /// A real or integer first operand plus the second.
    Sum,
    /// A real first operand minus the second.
    Difference,
    /// A real first operand, negated.
    Negation,
    /// The last instruction is a real product, perhaps guarded, which a sum may absorb into an FMA.
    Product,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Builtin {
    /// `a·b`, which is zero wherever a strong factor is.
    Product { is_strong: [bool; 2] },
    /// The formula that combines two elements of a reduction.
    Fold(Reduction),
}

#[derive(Default)]
pub(super) struct Formulas {
    pub list: IdVec<FormulaId, Formula>,
    /// Keyed by the program's address, which is stable because the module keeps each program alive.
    of_ops: FxHashMap<*const Program, (FormulaId, Pattern)>,
    builtin: FxHashMap<(Builtin, DType), FormulaId>,
    mul_adds: FxHashMap<(FormulaId, [bool; 2]), FormulaId>,
}

impl Formulas {
    /// The formula of an elementwise node.
    pub fn of(&mut self, def: &Def) -> Option<(FormulaId, Pattern)> {
        let Call { body: Body::Map(program), operands, .. } = def.call()? else { return None };
        if let Some(&known) = self.of_ops.get(&std::ptr::from_ref(program)) {
            return Some(known);
        }
        let formula = self.add(program);
        let pattern = match &def.results[..] {
            [result] if operands.iter().all(|ty| ty.dtype() == result.dtype()) => {
                Pattern::of(&self.list[formula].program)
            }
            _ => Pattern::Other,
        };
        self.of_ops.insert(program, (formula, pattern));
        Some((formula, pattern))
    }

    /// An FMA: a [product](Pattern::Product) with `operands` inputs, plus one more input, rounded once. `is_negated`
    /// applies to the product and to the addend.
    pub fn mul_add(&mut self, product: FormulaId, operands: usize, is_negated: [bool; 2]) -> FormulaId {
        if let Some(&formula) = self.mul_adds.get(&(product, is_negated)) {
            return formula;
        }
        let (mut builder, program) = (ProgramBuilder::default(), &self.list[product].program);
        let dtype = program.dtype(program.outputs[0]);
        let (factors, conditions) = unguarded_product(program).expect("it has the pattern");
        let inputs =
            Vec::from_iter((0..=operands).map(|index| builder.push(Instr::Input(index as u32), dtype)));
        let parts = builder
            .splice(&Program { outputs: [&factors[..], &conditions].concat(), ..program.clone() }, &inputs);
        let mut negate_if = |is_negated: bool, reg| {
            if is_negated { builder.push(Instr::Unary(Unary::Neg, reg), dtype) } else { reg }
        };
        let a = negate_if(is_negated[0], parts[0]);
        let term = negate_if(is_negated[1], inputs[operands]);
        let sum = builder.push(Instr::MulAdd(a, parts[1], term), dtype);
        let guard = |sum, &is_zero| builder.push(Instr::Guard(is_zero, term, sum), dtype);
        let guarded = parts[2..].iter().fold(sum, guard);
        let formula = self.add(&builder.finish(vec![guarded]));
        // The negations are free, since the FMA instruction absorbs them.
        self.list[formula].cost = self.list[product].cost;
        self.mul_adds.insert((product, is_negated), formula);
        formula
    }

    fn add(&mut self, program: &Program) -> FormulaId {
        let program = program.compacted();
        self.list.push(Formula { cost: program.cost(), program })
    }

    pub fn builtin(&mut self, builtin: Builtin, dtype: DType) -> FormulaId {
        if let Some(&formula) = self.builtin.get(&(builtin, dtype)) {
            return formula;
        }
        let (mut builder, real) = (ProgramBuilder::default(), dtype.real());
        let mut push = |instr| builder.push(instr, real);
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| push(Instr::Input(index)));
        let mut outputs = match (builtin, dtype.parts()) {
            (Builtin::Product { .. }, 1) => vec![push(Instr::Binary(Binary::Mul, a, b))],
            (Builtin::Product { .. }, _) => {
                let [ac, bd, ad, bc] =
                    [(a, c), (b, d), (a, d), (b, c)].map(|(x, y)| push(Instr::Binary(Binary::Mul, x, y)));
                vec![push(Instr::Binary(Binary::Sub, ac, bd)), push(Instr::Binary(Binary::Add, ad, bc))]
            }
            (Builtin::Fold(reduction), 1) => vec![push(Instr::Binary(reduction.into(), a, b))],
            (Builtin::Fold(_), _) => {
                [(a, c), (b, d)].map(|(x, y)| push(Instr::Binary(Binary::Add, x, y))).into()
            }
        };
        if let Builtin::Product { is_strong } = builtin {
            let zero = builder.constant(Literal::ZERO, real);
            for tangent in marked([a, b, c, d].chunks(dtype.parts()), &is_strong) {
                outputs.iter_mut().for_each(|part| *part = builder.guard(tangent, zero, *part));
            }
        }
        let formula = self.add(&builder.finish(outputs));
        self.builtin.insert((builtin, dtype), formula);
        formula
    }
}

impl Pattern {
    /// Classifies a program with one result, whose type is also that of every operand.
    fn of(program: &Program) -> Self {
        let input = |reg| input_index(program, reg);
        match (&program.outputs[..], program.outputs.last().map(|&reg| program.instrs[reg])) {
            _ if program.is_identity() => Self::Identity { is_conjugate: false },
            (&[re, _], Some((Instr::Unary(Unary::Neg, im), _)))
                if [input(re), input(im)] == [Some(0), Some(1)] =>
            {
                Self::Identity { is_conjugate: true }
            }
            (_, Some((_, dtype))) if program.is_sum(dtype) => Self::Sum,
            ([_], Some((instr, dtype))) if dtype.kind() == Kind::Real => match instr {
                Instr::Unary(Unary::Neg, a) if input(a) == Some(0) => Self::Negation,
                Instr::Binary(Binary::Sub, a, b) if [input(a), input(b)] == [Some(0), Some(1)] => {
                    Self::Difference
                }
                _ if unguarded_product(program).is_some() => Self::Product,
                _ => Self::Other,
            },
            _ => Self::Other,
        }
    }
}

/// The index of the input that `reg` holds, if it is an input.
pub(super) fn input_index(program: &Program, reg: Reg) -> Option<usize> {
    if let Instr::Input(index) = program.instrs[reg].0 { Some(index as usize) } else { None }
}

/// If a program's only output is a product, its two factors and the guard conditions that make it zero.
fn unguarded_product(program: &Program) -> Option<([Reg; 2], Vec<Reg>)> {
    let (mut reg, mut conditions) = (program.outputs[0], Vec::new());
    loop {
        match program.instrs[reg].0 {
            Instr::Binary(Binary::Mul, a, b) => return Some(([a, b], conditions)),
            Instr::Guard(condition, fallback, value)
                if program.value(fallback).is_some_and(Literal::is_zero) =>
            {
                conditions.push(condition);
                reg = value;
            }
            _ => return None,
        }
    }
}
