//! The WGSL dialect: its statements and expressions, and the check that a schedule needs only WGSL's types.

use primula_ir::loops::{Array, ArrayId, Bounds, Check, Home, Outcome, Schedule, Statement};
use primula_ir::prelude::*;
use primula_ir::{Binary, Instr, Label, Reg, Unary};

use crate::expression::{Expression, Precedence, comparison, operator};
use crate::printer::Dialect;
use crate::signature::{Signature, VALIDITY};

pub(crate) struct Wgsl<'a> {
    pub schedule: &'a Schedule,
    pub signature: &'a Signature,
    /// Inputs and outputs have a binding, and so do the local arrays that lie in the workspace.
    pub bindings: IdVec<ArrayId, Option<Binding>>,
    /// The initial value of loop counters: `0`, or the name of a zero that the driver cannot fold.
    pub first: String,
    /// The name of a `u32` variable that is 0. WGSL rejects a constant that is infinite or NaN, so such a number's bits
    /// are combined with this variable.
    pub zero: String,
    /// The name of the flag that checks clear, if there are any.
    pub validity: Option<String>,
}

/// How the code reaches an input or an output.
pub(crate) enum Binding {
    /// A scalar, a vector or an array, which the expression `whole` names.
    Value { whole: Expression, is_scalar: bool },
    /// Elements of an array of the host, which has a `u32` for each bool.
    Host { array: String, base: Option<Expression> },
}

/// The WGSL name of a type. An `i64` becomes an `i32`, once [`check_types`] has shown that its values fit.
pub(crate) fn type_name(dtype: DType) -> &'static str {
    if dtype == DType::I64 { "i32" } else { dtype.name() }
}

/// The sum of two optional indices, where `None` stands for 0.
pub(crate) fn sum(base: Option<Expression>, offset: Option<Expression>) -> Option<Expression> {
    base.into_iter().chain(offset).reduce(|base, offset| base.infix("+", &offset))
}

/// Every register that the code computes or reads.
fn registers(schedule: &Schedule) -> Vec<Reg> {
    let mut regs = Vec::new();
    for statement in schedule.statements() {
        statement.for_each_operand(|operand| regs.push(operand));
        if let Statement::Let(reg) = *statement {
            schedule.for_each_operand(reg, |operand| regs.push(operand));
            regs.push(reg);
        }
    }
    regs.extend(schedule.outcomes.iter().flat_map(Outcome::registers));
    regs
}

/// Fails at the first op that needs a type which WGSL lacks.
pub(crate) fn check_types(schedule: &Schedule) -> Result<()> {
    let bounds = schedule.fixpoint_bounds();
    let depends_on_width = |instr| {
        matches!(
            instr,
            Instr::Bitcast(_)
                | Instr::Unary(Unary::LeadingZeros, _)
                | Instr::Binary(Binary::Shl | Binary::Shr | Binary::MulHigh, ..)
        )
    };
    for reg in registers(schedule) {
        let (instr, dtype) = schedule.program.instrs[reg];
        let Some(Label { op, .. }) = schedule.facts[reg].label else { continue };
        ensure!(dtype != DType::F64, ErrorKind::UnsupportedType => "`{op}` computes in f64, and WGSL has no f64");
        let fits = Bounds::of(DType::I32).contains(bounds[reg]) && !depends_on_width(instr);
        ensure!(
            dtype != DType::I64 || fits,
            ErrorKind::UnsupportedType => "`{op}` computes an i64 that may not fit in 32 bits, and WGSL has no i64"
        );
    }
    Ok(())
}

impl Wgsl<'_> {
    /// Whether some constant needs [`zero`](Self::zero).
    pub fn needs_zero(&self) -> bool {
        let values = registers(self.schedule).into_iter().filter_map(|reg| self.schedule.program.value(reg));
        let mut values =
            values.chain(self.schedule.arrays.values().filter_map(|array| array.elements()).flatten());
        values.any(|value| !value.re().is_finite())
    }

    /// If the array's elements have another type but are stored as `u32`, the conversions for a load and for a store.
    fn conversions(&self, array: ArrayId) -> Option<[String; 2]> {
        let Array { dtype, ref home, .. } = self.schedule.arrays[array];
        match (dtype, self.bindings[array].as_ref()?) {
            (DType::Bool, Binding::Host { .. }) => Some(["bool", "u32"].map(String::from)),
            (DType::U32, _) => None,
            _ => matches!(home, Home::Local)
                .then(|| [type_name(dtype), "u32"].map(|to| format!("bitcast<{to}>"))),
        }
    }

    fn element(&self, array: ArrayId, name: &str, index: Option<Expression>) -> Expression {
        let (whole, index) = match &self.bindings[array] {
            Some(Binding::Value { whole, is_scalar: true }) => return whole.clone(),
            Some(Binding::Value { whole, .. }) => (whole.enclosed(Precedence::Atom), index),
            Some(Binding::Host { array, base }) => (array.clone(), sum(base.clone(), index)),
            None => (name.into(), index),
        };
        Expression::atom(format!("{whole}[{}]", index.map_or("0".into(), |index| index.bare().to_string())))
    }

    /// The count of a shift. WGSL needs a `u32`, and rejects a constant count that is not less than the width.
    fn count(&self, reg: Reg, count: &Expression) -> Expression {
        if let Some(value) = self.schedule.program.value(reg) {
            return Expression::atom(format!("{}u", value.integer() & 31));
        }
        let is_unsigned = self.schedule.program.dtype(reg) == DType::U32;
        let count = if is_unsigned { count.clone() } else { Expression::call("u32", [count]) };
        let is_small = Bounds::new(0, 31).contains(self.schedule.facts[reg].bounds);
        if is_small { count } else { count.infix("&", &Expression::atom("31u")) }
    }
}

impl Dialect for Wgsl<'_> {
    fn literal(&self, value: Literal, dtype: DType) -> Expression {
        let digits = value.display(dtype);
        match value {
            Literal::Bool(_) => Expression::atom(digits),
            Literal::Integer(_) if dtype == DType::U32 => Expression::atom(digits + "u"),
            Literal::Integer(n) if n == i32::MIN.into() => Expression::call("i32", [digits]),
            Literal::Integer(_) => Expression::number(digits, "i"),
            _ if !value.re().is_finite() => {
                Expression::atom(format!("bitcast<f32>({:#x}u | {})", value.to_word(dtype), self.zero))
            }
            // The shortest decimal form of the largest `f32` exceeds it, and Tint rejects that.
            _ if value.re().abs() == f32::MAX.into() => Expression::number(format!("{:e}f", value.re()), ""),
            // Without a suffix, the digits of an extreme number are read as a double, which may round to another `f32`
            // or to none.
            _ if digits.contains('e') => Expression::number(digits + "f", ""),
            _ => Expression::number(digits, "f"),
        }
    }

    fn operation(&self, reg: Reg, operands: &[Expression]) -> Expression {
        let ((instr, dtype), a) = (self.schedule.program.instrs[reg], &operands[0]);
        let builtin = |name: &str| Expression::call(name, operands.iter().map(Expression::bare));
        match instr {
            Instr::Unary(Unary::Neg, _) if dtype == DType::U32 => Expression::atom("0u").infix("-", a),
            Instr::Unary(Unary::Neg, _) => a.prefixed('-'),
            Instr::Unary(Unary::Not, _) => a.prefixed(if dtype == DType::Bool { '!' } else { '~' }),
            Instr::Unary(Unary::LeadingZeros, _) => builtin("countLeadingZeros"),
            Instr::Unary(Unary::Math(function), _) => builtin(&format!("{function:?}").to_lowercase()),
            Instr::Unary(op, _) => builtin(&format!("{op:?}").to_lowercase()),
            Instr::Binary(Binary::Xor, ..) if dtype == DType::Bool => a.infix("!=", &operands[1]),
            Instr::Binary(op, _, right) => match operator(op) {
                Some(shift @ ("<<" | ">>")) => a.infix(shift, &self.count(right, &operands[1])),
                Some(operator) => a.infix(operator, &operands[1]),
                None => builtin(&format!("{op:?}").to_lowercase()),
            },
            Instr::Compare(op, ..) => a.infix(comparison(op), &operands[1]),
            Instr::MulAdd(..) => builtin("fma"),
            Instr::Select(..) => Expression::call("select", [&operands[2], &operands[1], a]),
            Instr::Bitcast(_) => builtin(&format!("bitcast<{}>", type_name(dtype))),
            Instr::Convert(from) if type_name(self.schedule.program.dtype(from)) == type_name(dtype) => {
                a.clone()
            }
            _ => builtin(type_name(dtype)),
        }
    }

    fn load(&self, array: ArrayId, name: &str, index: Option<Expression>) -> Expression {
        let element = self.element(array, name, index);
        self.conversions(array).map_or(element.clone(), |[from, _]| Expression::call(&from, [element]))
    }

    fn store(&self, array: ArrayId, name: &str, index: Option<Expression>, value: Expression) -> String {
        let value = self.conversions(array).map_or(value.bare(), |[_, to]| Expression::call(&to, [value]));
        format!("{} = {value};", self.element(array, name, index))
    }

    fn array(&self, id: ArrayId, name: &str, elements: Option<String>) -> Option<String> {
        let array = &self.schedule.arrays[id];
        let ty = format!("array<{}, {}>", type_name(array.dtype), array.length);
        match elements {
            Some(elements) => Some(format!("var {name} = {ty}({elements});")),
            None => self.bindings[id].is_none().then(|| format!("var {name}: {ty};")),
        }
    }

    fn variable(&self, name: &str, dtype: DType, first: Option<Expression>, _: bool) -> String {
        match first {
            Some(first) => format!("var {name} = {first};"),
            None => format!("var {name}: {};", type_name(dtype)),
        }
    }

    fn loop_head(&self, counter: &str, _: bool, turns: usize) -> String {
        format!("for (var {counter} = {}; {counter} < {turns}; {counter}++)", self.first)
    }

    /// Also tests the validity flag, since a loop might never end on the wrong values that follow a failed check.
    fn loop_condition(&self, condition: &str) -> Expression {
        let flags = self.validity.iter().map(Expression::atom);
        flags.fold(Expression::atom(condition), |condition, flag| condition.infix("&&", &flag))
    }

    fn failure(&self, _: &Check) -> String {
        format!("{} = false;", self.validity.as_deref().unwrap_or(VALIDITY))
    }
}
