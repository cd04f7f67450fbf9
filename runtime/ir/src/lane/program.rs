//! The lane IR: straight-line SSA programs of micro-ops, which every back end reads.

use std::fmt;
use std::sync::Arc;

use super::Table;
use crate::define_id;
use crate::prelude::*;

define_id! {
    /// The result of one micro-op.
    Reg, "r"
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    Not,
    LeadingZeros,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest integer, halves to even.
    Round,
    Math(Math),
}

/// Real functions that a back end implements itself. The others are recorded in terms of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log1p,
    Sin,
    Cos,
    Tan,
    Atan,
    Tanh,
    Erf,
    Erfc,
}

/// Integers wrap, `x / 0` is `x`, `x % 0` is 0, and shifts are taken modulo the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// The upper half of the exact product of two integers.
    MulHigh,
    Div,
    Rem,
    /// NaN if either operand is, and the second operand on a tie.
    Min,
    /// NaN if either operand is, and the second operand on a tie.
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    CopySign,
    Pow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
}

/// One step of a [`Program`]. Operands have the result's type, except where noted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instr {
    Input(u32),
    Const(Literal),
    Unary(Unary, Reg),
    Binary(Binary, Reg, Reg),
    /// Two operands of one type give a bool.
    Compare(Compare, Reg, Reg),
    /// `a * b + c`, rounded once.
    MulAdd(Reg, Reg, Reg),
    /// `Select(condition, a, b)` is `a` where the bool `condition` holds, and `b` elsewhere.
    Select(Reg, Reg, Reg),
    /// `Guard(condition, fallback, value)` is `value`, unless that is NaN and `condition` holds, when it is `fallback`.
    /// This keeps a zero tangent zero.
    ///
    /// A back end may [speculate](Program::speculated) that there is no NaN.
    Guard(Reg, Reg, Reg),
    /// Converts from any type, as [`Literal::cast`] does.
    Convert(Reg),
    /// The same bits, from a number of the same size.
    Bitcast(Reg),
    /// The entry of a table at an `i32` index, which is clamped to the table.
    Lookup(Table, Reg),
    /// One result of an entry in `Program::calls`.
    Result {
        call: u32,
        index: u32,
    },
}

impl Instr {
    /// This instruction with each operand replaced.
    pub fn map(self, mut f: impl FnMut(Reg) -> Reg) -> Self {
        match self {
            Self::Input(_) | Self::Const(_) | Self::Result { .. } => self,
            Self::Unary(op, a) => Self::Unary(op, f(a)),
            Self::Binary(op, a, b) => Self::Binary(op, f(a), f(b)),
            Self::Compare(op, a, b) => Self::Compare(op, f(a), f(b)),
            Self::MulAdd(a, b, c) => Self::MulAdd(f(a), f(b), f(c)),
            Self::Select(c, a, b) => Self::Select(f(c), f(a), f(b)),
            Self::Guard(c, a, b) => Self::Guard(f(c), f(a), f(b)),
            Self::Convert(a) => Self::Convert(f(a)),
            Self::Bitcast(a) => Self::Bitcast(f(a)),
            Self::Lookup(table, a) => Self::Lookup(table, f(a)),
        }
    }

    /// The operands in order, excluding the arguments of a scalar call.
    pub fn operands(self) -> SmallVec<[Reg; 3]> {
        let mut operands = SmallVec::new();
        self.map(|operand| {
            operands.push(operand);
            operand
        });
        operands
    }
}

/// What a math function costs, in additions.
pub const MATH_COST: usize = 40;

type ScalarKernel = dyn Fn(&[Literal], &mut Vec<Literal>) + Send + Sync;

/// A call of a scalar-form kernel, which is ordinary Rust and so runs an element at a time.
#[derive(Clone)]
pub struct ScalarCall {
    pub name: &'static str,
    /// Reads the arguments, and pushes the results.
    pub kernel: Arc<ScalarKernel>,
    pub args: Vec<Reg>,
    pub results: Vec<DType>,
}

impl ScalarCall {
    /// Passes the kernel to `calls`, and turns a panic there into an error that names the op.
    pub fn guard(&self, calls: impl FnOnce(&ScalarKernel)) -> Result<()> {
        let outcome = crate::error::catch_panic("kernel", || {
            calls(&*self.kernel);
            Ok(())
        });
        outcome.map_err(|error| error.within(format_args!("`{}`", self.name)))
    }
}

/// Straight-line code for one element, in SSA form. No register is complex.
#[derive(Clone, Default)]
pub struct Program {
    pub instrs: IdVec<Reg, (Instr, DType)>,
    /// Each call runs when the first of its results is reached.
    pub calls: Vec<ScalarCall>,
    pub outputs: Vec<Reg>,
}

impl Program {
    pub fn dtype(&self, reg: Reg) -> DType {
        self.instrs[reg].1
    }

    /// The value of a register that is a constant.
    pub fn value(&self, reg: Reg) -> Option<Literal> {
        if let Instr::Const(value) = self.instrs[reg].0 { Some(value) } else { None }
    }

    /// Visits the registers that `reg` is computed from.
    pub fn for_each_operand(&self, reg: Reg, mut visit: impl FnMut(Reg)) {
        let instr = self.instrs[reg].0;
        if let Instr::Result { call, .. } = instr {
            self.calls[call as usize].args.iter().copied().for_each(&mut visit);
        }
        instr.map(|operand| {
            visit(operand);
            operand
        });
    }

    /// The number of live uses of each register, outputs included. A count of 0 marks dead code.
    pub fn uses(&self) -> IdVec<Reg, u32> {
        let mut uses = self.instrs.table(0);
        for &output in &self.outputs {
            uses[output] += 1;
        }
        for reg in self.instrs.ids().rev() {
            if uses[reg] > 0 {
                self.for_each_operand(reg, |operand| uses[operand] += 1);
            }
        }
        uses
    }

    /// The estimated cost of one element, in additions. Guards are not counted, since they seldom run.
    pub fn cost(&self) -> usize {
        let speculation = self.speculated();
        let program = speculation.as_ref().map_or(self, |speculation| &speculation.program);
        program.uses().iter().filter(|&(_, &uses)| uses > 0).map(|(reg, _)| program.cost_of(reg)).sum()
    }

    /// The cost of the longest chain of instructions that depend on each other.
    pub fn critical_path(&self) -> usize {
        let mut ready = self.instrs.table(0);
        for reg in self.instrs.ids() {
            let mut start = 0;
            self.for_each_operand(reg, |operand| start = start.max(ready[operand]));
            ready[reg] = start + self.cost_of(reg);
        }
        self.outputs.iter().map(|&output| ready[output]).max().unwrap_or(0)
    }

    /// The cost of one instruction.
    pub fn cost_of(&self, reg: Reg) -> usize {
        match self.instrs[reg].0 {
            Instr::Input(_) | Instr::Const(_) => 0,
            Instr::Unary(Unary::Math(_), _) => MATH_COST,
            Instr::Binary(Binary::Pow | Binary::Rem, ..) | Instr::Result { .. } => 4 * MATH_COST,
            Instr::Binary(Binary::Div, ..) | Instr::Unary(Unary::Sqrt, _) | Instr::Lookup(..) => 8,
            _ => 1,
        }
    }

    /// Whether the program just adds its two operands of this type. A complex operand is two inputs.
    pub fn is_sum(&self, dtype: DType) -> bool {
        let is_input = |reg: Reg, at: usize| self.instrs[reg] == (Instr::Input(at as u32), dtype.real());
        let adds = |(part, &output): (usize, &Reg)| match self.instrs[output].0 {
            Instr::Binary(Binary::Add, a, b) => is_input(a, part) && is_input(b, part + dtype.parts()),
            _ => false,
        };
        self.outputs.len() == dtype.parts() && self.outputs.iter().enumerate().all(adds)
    }

    /// Whether the outputs are the first inputs, in order.
    pub fn is_identity(&self) -> bool {
        self.outputs.iter().zip(0..).all(|(&output, index)| self.instrs[output].0 == Instr::Input(index))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uses = self.uses();
        for (reg, &(instr, dtype)) in self.instrs.iter().filter(|&(reg, _)| uses[reg] > 0) {
            let name = match instr {
                Instr::Input(index) => format!("input {index}"),
                Instr::Const(value) => value.display(dtype),
                Instr::Unary(Unary::Math(op), _) => format!("{op:?}").to_lowercase(),
                Instr::Unary(op, _) => format!("{op:?}").to_lowercase(),
                Instr::Binary(op, ..) => format!("{op:?}").to_lowercase(),
                Instr::Compare(op, ..) => format!("{op:?}").to_lowercase(),
                Instr::MulAdd(..) => "mul_add".into(),
                Instr::Select(..) => "select".into(),
                Instr::Guard(..) => "guard".into(),
                Instr::Convert(_) => "convert".into(),
                Instr::Bitcast(_) => "bitcast".into(),
                Instr::Lookup(table, _) => format!("lookup {table:?}"),
                Instr::Result { call, index } => format!("call {}.{index}", self.calls[call as usize].name),
            };
            let mut operands = Vec::new();
            self.for_each_operand(reg, |operand| operands.push(operand));
            writeln!(f, "{}", format!("{reg}: {dtype} = {name} {}", list(operands)).trim_end())?;
        }
        Ok(())
    }
}
