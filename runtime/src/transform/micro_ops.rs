//! Differentiates a lane program micro-op by micro-op. This uses no op's rule, so it is a reference for the rules.
//!
//! It is exact but for rounding wherever no comparison in the program changes its outcome. Elsewhere, and where an
//! intermediate overflows, it may be anything.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

use primula_ir::{Binary, Instr, Math, Program, ProgramBuilder, Reg, Unary};

use super::scattered;
use super::tangents::Tangents;
use crate::graph::{Body, Call, Def, Values};
use crate::lane::{self, Element, Lane, LaneArgs, Real};
use crate::prelude::*;
use crate::trace::{type_of, with_builder};

/// The error for a tangent that reaches ordinary Rust, or is taken apart into bits.
pub(super) fn opaque() -> Error {
    Error::new("the kernel has no derivative of its own").with_kind(ErrorKind::NoDerivative)
}

/// Emits the tangents of an elementwise call, as one node that only the interpreter may see.
pub(super) fn push(
    call: &Call,
    program: &Program,
    types: &[Type],
    operands: &[ValueId],
    tangents: &[Option<ValueId>],
) -> Result<Tangents> {
    let parts = call
        .operands
        .iter()
        .zip(tangents)
        .flat_map(|(ty, tangent)| vec![tangent.is_some(); ty.dtype().parts()]);
    let body = Body::Elementwise(derivative(program, &Vec::from_iter(parts))?.into());
    let given = Values::from_iter(operands.iter().chain(tangents.iter().flatten()).copied());
    let call = Call {
        op: call.op.clone(),
        operands: given.iter().copied().map(type_of).collect(),
        body,
        strong: None,
    };
    let has_tangent = Vec::from_iter(types.iter().map(|ty| ty.dtype().is_differentiable()));
    let def = Def::of_call(call, types.iter().filter(|ty| ty.dtype().is_differentiable()).cloned().collect());
    Ok(scattered(with_builder(|builder| builder.push(&def, given)), &has_tangent).collect())
}

/// The program from the inputs, and then the tangents of the active ones, to the tangents of the real outputs.
fn derivative(program: &Program, is_active: &[bool]) -> Result<Program> {
    let (mut builder, uses) = (ProgramBuilder::default(), program.uses());
    let live = Vec::from_iter(program.instrs.ids().filter(|&reg| uses[reg] > 0));
    let every_value = Program { outputs: live.clone(), ..program.clone() };
    let copies =
        builder.splice_with(&every_value, |builder, index, dtype| builder.push(Instr::Input(index), dtype));
    let (mut values, mut tangents) = (program.instrs.table(Reg::default()), program.instrs.table(None));
    let or_zero = |builder: &mut ProgramBuilder, tangent: Option<Reg>, dtype| {
        tangent.unwrap_or_else(|| builder.constant(Literal::ZERO, dtype))
    };
    for (reg, copy) in live.into_iter().zip(copies) {
        let ((instr, dtype), mut moves) = (program.instrs[reg], false);
        values[reg] = copy;
        program.for_each_operand(reg, |operand| moves |= tangents[operand].is_some());
        tangents[reg] = match instr {
            Instr::Input(index) if is_active[index as usize] => {
                let earlier = is_active[..index as usize].iter().filter(|&&is_active| is_active).count();
                Some(builder.push(Instr::Input((is_active.len() + earlier) as u32), dtype))
            }
            Instr::Bitcast(_) | Instr::Result { .. } if moves => return Err(opaque()),
            _ if !moves || dtype.kind() != Kind::Real => None,
            Instr::Unary(Unary::Floor | Unary::Ceil | Unary::Round, _) => None,
            Instr::Convert(a) => tangents[a].map(|tangent| builder.push(Instr::Convert(tangent), dtype)),
            Instr::Select(condition, a, b) => {
                let [a, b] = [a, b].map(|arm| or_zero(&mut builder, tangents[arm], dtype));
                Some(builder.push(Instr::Select(values[condition], a, b), dtype))
            }
            // A guard fires only on a NaN, and a reference that is NaN is not used.
            Instr::Guard(.., value) => tangents[value],
            _ => {
                let operands = instr.operands();
                let [first, second] = [0, operands.len().min(2) - 1].map(|at| values[operands[at]]);
                let slopes = builder.splice(&slopes(instr, dtype)?, &[first, second, copy]);
                let terms = operands
                    .iter()
                    .zip(slopes)
                    .filter_map(|(&operand, slope)| Some((tangents[operand]?, slope)));
                terms.fold(None, |sum, (tangent, slope)| {
                    let term = builder.push(Instr::Binary(Binary::Mul, tangent, slope), dtype);
                    Some(sum.map_or(term, |sum| builder.push(Instr::Binary(Binary::Add, sum, term), dtype)))
                })
            }
        };
    }
    let reals = program.outputs.iter().filter(|&&output| program.dtype(output).kind() == Kind::Real);
    let outputs =
        reals.map(|&output| or_zero(&mut builder, tangents[output], program.dtype(output))).collect();
    Ok(builder.finish(outputs).compacted())
}

/// The program from a micro-op's first two operands and its result to its slope by each operand.
fn slopes(instr: Instr, dtype: DType) -> Result<Program> {
    fn kernel<T: Real>(instr: Instr, args: &mut LaneArgs) {
        let ([a, b, y], one) = ([0, 1, 2].map(|index| args.input::<T>(index)), T::from(1));
        let (first, second) = match instr {
            Instr::Unary(op, _) => (unary_slope(op, a, y), one),
            Instr::Binary(Binary::Add, ..) => (one, one),
            Instr::Binary(Binary::Sub, ..) => (one, -one),
            Instr::Binary(Binary::Div, ..) => (b.recip(), -y / b),
            Instr::Binary(Binary::Rem, ..) => (one, ((y - a) / b).round_ties_even()),
            Instr::Binary(Binary::Min | Binary::Max, ..) => (y.ne(b).cast(), y.eq(b).cast()),
            Instr::Binary(Binary::CopySign, ..) => (one.copysign(a) * one.copysign(b), T::from(0)),
            Instr::Binary(Binary::Pow, ..) => (b * a.powf(b - 1), y * a.ln()),
            // A product, perhaps with a third operand to add.
            _ => (b, a),
        };
        [first, second, one].into_iter().for_each(|slope| args.output(slope));
    }

    let kernel = if dtype == DType::F32 { kernel::<Lane<f32>> } else { kernel::<Lane<f64>> };
    lane::record(&[dtype; 3], &|args| kernel(instr, args))
}

fn unary_slope<T: Real>(op: Unary, x: T, y: T) -> T {
    match op {
        Unary::Neg => T::from(-1),
        Unary::Abs => T::from(1).copysign(x),
        Unary::Sqrt => 0.5 / y,
        Unary::Math(Math::Exp) => y,
        Unary::Math(Math::Exp2) => y * LN_2,
        Unary::Math(Math::Expm1) => x.exp(),
        Unary::Math(Math::Log) => x.recip(),
        Unary::Math(Math::Log2) => LOG2_E / x,
        Unary::Math(Math::Log1p) => (x + 1).recip(),
        Unary::Math(Math::Sin) => x.cos(),
        Unary::Math(Math::Cos) => -x.sin(),
        Unary::Math(Math::Tan) => y * y + 1,
        Unary::Math(Math::Atan) => (x * x + 1).recip(),
        Unary::Math(Math::Tanh) => x.cosh().recip().powi(2),
        Unary::Math(Math::Erf) => (-x * x).exp() * FRAC_2_SQRT_PI,
        Unary::Math(Math::Erfc) => (-x * x).exp() * -FRAC_2_SQRT_PI,
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::Not | Unary::LeadingZeros => T::from(0),
    }
}
