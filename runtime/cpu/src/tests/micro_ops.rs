//! Each exact micro-op agrees with the reference evaluator, on every combination of edge cases.

use primula_ir::prelude::*;
use primula_ir::{Binary, Compare, Data, Evaluator, Instr, ProgramBuilder, Reg, Unary};

use super::{backends, is_same, run};

const TYPES: [DType; 6] = [DType::Bool, DType::I32, DType::I64, DType::U32, DType::F32, DType::F64];

fn edge_cases(dtype: DType) -> Vec<Literal> {
    let integers =
        [0, 1, -1, 2, -7, 31, 32, 65, i32::MAX.into(), i32::MIN.into(), i64::MAX, i64::MIN, (1 << 53) + 1];
    let magnitudes =
        [0.0, 1.0, 0.5, 1.5, 2.5, 0.1, 3e9, 1e19, 1e-40, 1e-310, f64::MAX, f64::INFINITY, f64::NAN];
    match dtype.kind() {
        Kind::Real => magnitudes.into_iter().flat_map(|x| [x, -x]).map(Literal::Real).collect(),
        _ => integers.map(Literal::Integer).into(),
    }
}

fn check(inputs: &[DType], result: DType, instr: impl Fn(&[Reg]) -> Instr) {
    check_with(inputs, result, |_, regs| instr(regs));
}

fn check_with(inputs: &[DType], result: DType, instr: impl Fn(&mut ProgramBuilder, &[Reg]) -> Instr) {
    let mut builder = ProgramBuilder::default();
    let regs =
        Vec::from_iter((0..).zip(inputs).map(|(index, &dtype)| builder.push(Instr::Input(index), dtype)));
    let instr = instr(&mut builder, &regs);
    let output = builder.push(instr, result);
    let program = builder.finish(vec![output]);

    let (length, mut period) = (inputs.iter().map(|&dtype| edge_cases(dtype).len()).product(), 1);
    let columns = inputs.iter().map(|&dtype| {
        let (ty, values) = (Type::new(dtype, [length]), edge_cases(dtype));
        let mut data = Data::zeros(&ty).unwrap();
        (0..length).for_each(|row| data.set(row, values[row / period % values.len()]));
        period *= values.len();
        Tensor::from_data(ty, data)
    });
    let (columns, mut evaluator) = (Vec::from_iter(columns), Evaluator::new(&program));
    for backend in backends() {
        let results = run(&program, &columns, backend);
        for row in 0..length {
            let operands = Vec::from_iter(columns.iter().map(|column| column.data().get(row)));
            let (got, want) = (results.data().get(row), evaluator.run(&operands).unwrap().next().unwrap());
            assert!(is_same(got, want), "{backend:?}\n{program}of {operands:?}: {got}, not {want}");
        }
    }
}

#[test]
fn arithmetic_and_bit_operations() {
    use Binary::*;
    use Unary::*;

    for dtype in TYPES {
        let (unary, binary): (&[_], &[_]) = match dtype.kind() {
            Kind::Bool => (&[Not], &[And, Or, Xor]),
            Kind::Integer => (
                &[Neg, Abs, Not, LeadingZeros],
                &[Add, Sub, Mul, MulHigh, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr],
            ),
            _ => (&[Neg, Abs, Sqrt, Floor, Ceil, Round], &[Add, Sub, Mul, Div, Rem, Min, Max, CopySign]),
        };
        unary.iter().for_each(|&op| check(&[dtype], dtype, |r| Instr::Unary(op, r[0])));
        binary.iter().for_each(|&op| check(&[dtype; 2], dtype, |r| Instr::Binary(op, r[0], r[1])));
    }
}

#[test]
fn integers_divided_by_constants() {
    for dtype in [DType::I32, DType::U32, DType::I64] {
        for (op, divisor) in [1, 2, 3, 256, 1 << 30, 1 << 31, -4]
            .into_iter()
            .flat_map(|by| [(Binary::Div, by), (Binary::Rem, by)])
        {
            check_with(&[dtype], dtype, |builder, r| {
                Instr::Binary(op, r[0], builder.constant(Literal::Integer(divisor), dtype))
            });
        }
    }
}

#[test]
fn a_fused_multiply_add_rounds_once() {
    for dtype in [DType::F32, DType::F64] {
        check(&[dtype; 3], dtype, |r| Instr::MulAdd(r[0], r[1], r[2]));
    }
}

#[test]
fn comparisons_selections_and_conversions() {
    for dtype in TYPES {
        for op in [Compare::Eq, Compare::Ne, Compare::Lt, Compare::Le] {
            check(&[dtype; 2], DType::Bool, |r| Instr::Compare(op, r[0], r[1]));
        }
        check(&[DType::Bool, dtype, dtype], dtype, |r| Instr::Select(r[0], r[1], r[2]));
        TYPES.into_iter().for_each(|to| check(&[dtype], to, |r| Instr::Convert(r[0])));
        let alike = TYPES.into_iter().filter(|to| to.size() == dtype.size());
        alike.for_each(|to| check(&[dtype], to, |r| Instr::Bitcast(r[0])));
    }
}
