//! Prints a lane program, with an elementwise operation for each micro-op.

use primula_ir::loops::Formulas;
use primula_ir::prelude::*;
use primula_ir::{
    Binary, Compare, IndexMap, Indexing, Instr, Math, Program, ProgramBuilder, Reg, Table, Unary,
};

use super::builder::{Builder, Value};

/// A program of more micro-ops than this is a private function, which keeps `main` short.
const LONGEST_INLINED: usize = 4;

impl Builder {
    pub fn map(
        &mut self,
        op: &str,
        program: &Program,
        operands: &[Value],
        types: &[Type],
    ) -> Result<Vec<Value>> {
        let constants = operands.iter().flat_map(|operand| match operand.as_splat() {
            Some(number) => number.parts().map(Some).collect(),
            None => vec![None; operand.ty.dtype().parts()],
        });
        let program = expanded(program, &Vec::from_iter(constants), self.formulas)?;
        let shape = types[0].shape();
        if shape.size() == 0 {
            return Ok(types.iter().map(Value::zeros).collect());
        }
        let varying = operands.iter().filter(|operand| operand.as_splat().is_none());
        let varying =
            Vec::from_iter(varying.map(|x| self.view(x, &IndexMap::broadcasting(x.shape(), shape), shape)));
        let work =
            program.instrs.values().filter(|(instr, _)| !matches!(instr, Instr::Input(_) | Instr::Const(_)));
        Ok(match work.count() {
            ..=LONGEST_INLINED => self.lanes(&program, &varying, types),
            _ => self.call(op, &varying, |callee, arguments| callee.lanes(&program, &arguments, types)),
        })
    }

    fn lanes(&mut self, program: &Program, operands: &[Value], types: &[Type]) -> Vec<Value> {
        let parts = Vec::from_iter(
            operands.iter().flat_map(|x| (0..x.ty.dtype().parts()).map(move |part| (x, part))),
        );
        let mut values = IdVec::<Reg, Value>::default();
        for &(instr, dtype) in program.instrs.values() {
            let value = match instr {
                Instr::Input(index) => match parts[index as usize] {
                    (x, _) if x.ty.dtype() == dtype => self.named(x),
                    (z, part) => self.op(["real", "imag"][part], [z], "", z.ty.with_dtype(dtype)),
                },
                _ => self.micro_op(instr, &values, types[0].with_dtype(dtype)),
            };
            let value = if is_fenced(program, instr, dtype) { self.fence(&value) } else { value };
            let is_product = match instr {
                Instr::Binary(Binary::Mul, ..) => dtype.kind() == Kind::Real,
                Instr::Unary(Unary::Neg, a) => self.is_product(&values[a]),
                _ => false,
            };
            self.products.extend(value.number().filter(|_| is_product));
            values.push(value);
        }
        let mut outputs = program.outputs.iter().map(|&output| &values[output]);
        let results =
            types.iter().map(|ty| match Vec::from_iter(outputs.by_ref().take(ty.dtype().parts()))[..] {
                [re, im] => self.op("complex", [re, im], "", ty.clone()),
                ref real => real[0].clone(),
            });
        results.collect()
    }

    fn micro_op(&mut self, instr: Instr, values: &IdVec<Reg, Value>, ty: Type) -> Value {
        let (dtype, is_real) = (ty.dtype(), ty.dtype().kind() == Kind::Real);
        match instr {
            Instr::Const(number) => Value::splat(number, &ty),
            Instr::Unary(Unary::Abs, a) if dtype == DType::U32 => values[a].clone(),
            Instr::Unary(Unary::Math(Math::Atan), a) => {
                self.apply("atan2", &[&values[a], &values[a].filled(1.0)])
            }
            Instr::Unary(op, a) => self.apply(unary(op), &[&values[a]]),
            Instr::Binary(Binary::Div, a, b)
                if is_real && !values[b].as_splat().is_some_and(is_invertible) =>
            {
                // XLA would multiply by the reciprocal of a divisor that is constant or broadcast. This one depends on the dividend.
                let (a, b) = (&values[a], &values[b]);
                let is_nan = self.compare("NE", a, a);
                let divisor = self.select(&is_nan, a, b);
                self.apply("divide", &[a, &divisor])
            }
            Instr::Binary(Binary::Add, a, b) if let Some(x) = added_to_zero([&values[a], &values[b]]) => {
                // XLA would drop the addition, which turns −0 into 0.
                let is_zero = self.compare("EQ", x, &x.filled(0.0));
                self.select(&is_zero, &x.filled(0.0), x)
            }
            Instr::Binary(op @ (Binary::Add | Binary::Sub), a, b)
                if self.is_product(&values[a]) && self.is_product(&values[b]) =>
            {
                // Equal products must cancel, so a select keeps either from fusing with the sum.
                let [a, b] = [&values[a], &values[b]].map(|product| {
                    let is_nan = self.compare("NE", product, product);
                    self.select(&is_nan, &product.filled(f64::NAN), product)
                });
                self.apply(binary(op, dtype), &[&a, &b])
            }
            Instr::Binary(op, a, b) => self.apply(binary(op, dtype), &[&values[a], &values[b]]),
            Instr::Compare(op, a, b) => {
                let direction = match op {
                    Compare::Eq => "EQ",
                    Compare::Ne => "NE",
                    Compare::Lt => "LT",
                    Compare::Le => "LE",
                };
                self.compare(direction, &values[a], &values[b])
            }
            Instr::MulAdd(a, b, c) => {
                let product = self.apply("multiply", &[&values[a], &values[b]]);
                self.apply("add", &[&product, &values[c]])
            }
            // Where a guard's condition holds, its value is NaN or equals the fallback.
            Instr::Select(condition, a, b) | Instr::Guard(condition, a, b) => {
                self.select(&values[condition], &values[a], &values[b])
            }
            Instr::Convert(a) => self.convert(&values[a], dtype),
            Instr::Bitcast(a) => self.op("bitcast_convert", [&values[a]], "", ty),
            Instr::Lookup(table, index) => self.lookup(table, &values[index]),
            Instr::Input(_) | Instr::Result { .. } => unreachable!("the caller has dealt with it"),
        }
    }

    fn is_product(&self, x: &Value) -> bool {
        x.number().is_some_and(|number| self.products.contains(&number))
    }

    /// A gather clamps its indices, as a lookup does.
    fn lookup(&mut self, table: Table, index: &Value) -> Value {
        let (array, indices) = (IndexMap::following([None]), IndexMap::identity(index.ty.rank()));
        let entries = self.constant(table.entries());
        self.gather(&Indexing { domain: index.shape().clone(), array, indices, axis: 0 }, &entries, index)
    }

    /// The identity, as an operation that XLA's algebraic simplifier does not see through.
    fn fence(&mut self, x: &Value) -> Value {
        let (exponent, mantissa) = if x.ty.dtype() == DType::F32 { (8, 23) } else { (11, 52) };
        let details = format!("{{exponent_bits = {exponent} : i32, mantissa_bits = {mantissa} : i32}}");
        self.op("reduce_precision", [x], &details, x.ty.clone())
    }
}

fn added_to_zero([a, b]: [&Value; 2]) -> Option<&Value> {
    [(a, b), (b, a)]
        .into_iter()
        .find_map(|(x, zero)| (zero.as_splat() == Some(Literal::Real(0.0))).then_some(x))
}

fn is_invertible(divisor: Literal) -> bool {
    divisor.is_power_of_two() && (divisor.re().recip() as f32).is_normal()
}

/// Whether XLA would merge this micro-op with its reader by the algebra of real numbers, as in `(x + a) + b`, `x·a·b`, `a / b / c`,
/// `exp(a)·exp(b)` or a conversion there and back. Kernels rely on each rounding, and on scaling in steps.
fn is_fenced(program: &Program, instr: Instr, dtype: DType) -> bool {
    dtype.kind() == Kind::Real
        && match instr {
            Instr::Binary(Binary::Add | Binary::Sub | Binary::Mul, a, b) => {
                program.value(a).or(program.value(b)).is_some()
            }
            Instr::Binary(Binary::Div | Binary::Pow, ..)
            | Instr::Unary(Unary::Sqrt | Unary::Math(Math::Exp), _) => true,
            Instr::Convert(a) => matches!(program.dtype(a), DType::Bool | DType::F64),
            _ => false,
        }
}

/// The program with its constant inputs folded, the others renumbered, and formulas for the micro-ops that need them.
fn expanded(program: &Program, constants: &[Option<Literal>], formulas: Formulas) -> Result<Program> {
    let mut builder = ProgramBuilder::default();
    let outputs = builder.splice_with(program, |builder, index, dtype| match constants[index as usize] {
        Some(number) => builder.constant(number, dtype),
        None => builder.push(
            Instr::Input(constants[..index as usize].iter().filter(|number| number.is_none()).count() as u32),
            dtype,
        ),
    });
    let program = builder.finish(outputs.to_vec()).compacted();
    ensure!(program.calls.is_empty(), ErrorKind::OpaqueKernel => "its kernel is ordinary Rust; write it in the lane form to export it");

    let (mut builder, mut copies) = (ProgramBuilder::default(), program.instrs.table(Reg::default()));
    for (reg, &(instr, dtype)) in program.instrs.iter() {
        let (copy, from) = (
            instr.map(|operand| copies[operand]),
            instr.operands().first().map_or(dtype, |&first| program.dtype(first)),
        );
        copies[reg] = match formulas(instr, from, dtype).filter(|_| !is_horner_step(&program, instr)) {
            Some(formula) => builder.splice(&formula.compacted(), &copy.operands())[0],
            None => builder.push(copy, dtype),
        };
    }
    Ok(builder.finish(program.outputs.iter().map(|&output| copies[output]).collect()).compacted())
}

/// Whether this is a later step of a polynomial. It may round twice, where an exact multiply-add would take twenty operations.
fn is_horner_step(program: &Program, instr: Instr) -> bool {
    let adds_coefficient = |instr| matches!(instr, Instr::MulAdd(.., c) if matches!(program.instrs[c].0, Instr::Const(_) | Instr::Lookup(..)));
    adds_coefficient(instr)
        && instr.operands()[..2].iter().any(|&factor| adds_coefficient(program.instrs[factor].0))
}

fn unary(op: Unary) -> &'static str {
    match op {
        Unary::Neg => "negate",
        Unary::Abs => "abs",
        Unary::Not => "not",
        Unary::LeadingZeros => "count_leading_zeros",
        Unary::Sqrt => "sqrt",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "round_nearest_even",
        Unary::Math(Math::Exp) => "exponential",
        Unary::Math(Math::Log) => "log",
        Unary::Math(Math::Sin) => "sine",
        Unary::Math(Math::Cos) => "cosine",
        Unary::Math(Math::Tan) => "tan",
        Unary::Math(_) => unreachable!("{op:?} has a formula"),
    }
}

fn binary(op: Binary, dtype: DType) -> &'static str {
    match op {
        Binary::Add => "add",
        Binary::Sub => "subtract",
        Binary::Mul => "multiply",
        Binary::Div => "divide",
        Binary::Rem => "remainder",
        Binary::Min => "minimum",
        Binary::Max => "maximum",
        Binary::And => "and",
        Binary::Or => "or",
        Binary::Xor => "xor",
        Binary::Shl => "shift_left",
        Binary::Shr if dtype == DType::U32 => "shift_right_logical",
        Binary::Shr => "shift_right_arithmetic",
        Binary::Pow => "power",
        Binary::MulHigh | Binary::CopySign => unreachable!("{op:?} has a formula"),
    }
}
