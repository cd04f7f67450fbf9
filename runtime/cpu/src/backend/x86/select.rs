//! Instruction selection for micro-ops. `None` means that AVX2 has no short sequence for the micro-op.

use primula_ir::prelude::*;
use primula_ir::{Binary, Compare, Instr, Program, Reg, Table, Unary};

use super::block::{Location, OpKind};
use super::floats::{AT_MOST, EQUAL, Floats, LESS, UNEQUAL, UNORDERED};
use super::insn::Insn::*;
use super::lanes::Lanes;
use crate::backend::simd::{self, Vector, logarithm};

/// Selects the code of an instruction that has operands.
pub(super) fn select<'a>(program: &Program, reg: Reg, get: impl Fn(Reg) -> Lanes<'a>) -> Option<Lanes<'a>> {
    let (instr, to) = program.instrs[reg];
    match instr {
        Instr::Unary(op, a) => match to {
            DType::F32 => Some(unary_real(op, Floats::<true>(get(a))).0),
            DType::F64 => Some(unary_real(op, Floats::<false>(get(a))).0),
            _ => unary_integer(op, get(a), to),
        },
        Instr::Binary(op, a, b) => binary(op, get(a), get(b), to),
        Instr::Compare(op, a, b) => Some(compare(op, get(a), get(b), program.dtype(a))),
        Instr::MulAdd(a, b, c) => Some(get(a).fused(get(b), get(c))),
        Instr::Select(condition, a, b) => Some(get(b).unless(get(condition), get(a).mask_of(get(b).size()))),
        Instr::Guard(condition, a, b) => {
            Some(get(b).unless(get(b).compare(UNORDERED, get(b)) & get(condition), get(a)))
        }
        Instr::Convert(a) => convert(get(a), program.dtype(a), to),
        Instr::Bitcast(a) => Some(get(a)),
        Instr::Lookup(table, index) => Some(lookup(table, get(index))),
        Instr::Input(_) | Instr::Const(_) | Instr::Result { .. } => None,
    }
}

/// Every lane of the index is clamped, even one that holds garbage, so the gather stays inside the table.
fn lookup(table: Table, index: Lanes<'_>) -> Lanes<'_> {
    let (block, size) = (index.block, table.entries().dtype().size());
    let index = index.binary(vpmaxsd, index.splat(0)).binary(vpminsd, index.splat(table.last() as u64));
    // A gather clobbers its mask and its destination, so each is a load that no other op shares.
    let fresh = |word| block.push(OpKind::Read(vmovups, Location::Constant(block.number([word; 8]))), &[]);
    Lanes::from_fn(block, index.count(), size, |part| {
        let indices = match (size, part % 2) {
            (4, _) => index.part(part),
            (_, 0) => index.part(part / 2),
            _ => block.compute(upper_half, &[index.part(part / 2)], 0),
        };
        block.push(OpKind::Gather(table), &[indices, fresh(!0), fresh(0)])
    })
}

fn unary_real<V: Vector>(op: Unary, x: V) -> V {
    match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sqrt => x.sqrt(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round(),
        Unary::Math(function) => simd::with_function!(function, f => f(x)),
        Unary::Not | Unary::LeadingZeros => unreachable!("the lane traits offer no {op:?} on reals"),
    }
}

fn unary_integer(op: Unary, x: Lanes<'_>, dtype: DType) -> Option<Lanes<'_>> {
    let negated = || x.splat(0).binary(x.pick(vpsubd, vpsubq), x);
    match (op, dtype) {
        (Unary::Not, _) => Some(!x),
        (Unary::Neg, _) => Some(negated()),
        (Unary::Abs, DType::I32) => Some(x.unary(vpabsd, 0)),
        (Unary::Abs, DType::I64) => Some(x.unless(greater(x.splat(0), x, dtype), negated())),
        (Unary::Abs, _) => Some(x),
        _ => None,
    }
}

pub(super) fn binary<'a>(op: Binary, a: Lanes<'a>, b: Lanes<'a>, dtype: DType) -> Option<Lanes<'a>> {
    match dtype {
        DType::F32 => binary_real(op, Floats::<true>(a), Floats(b)),
        DType::F64 => binary_real(op, Floats::<false>(a), Floats(b)),
        _ => binary_integer(op, a, b, dtype),
    }
}

fn binary_real<'a, const S: bool>(op: Binary, a: Floats<'a, S>, b: Floats<'a, S>) -> Option<Lanes<'a>> {
    let extreme = |insn| {
        // The instruction gives its second operand on a tie or a NaN, and only zeros can tie unequally.
        let is_plain = |bits: u64| (1..=a.0.bits_of(f64::INFINITY)).contains(&(bits & !a.0.sign_bit()));
        match b.0.constant() {
            Some(bits) if is_plain(bits) => b.0.binary(insn, a.0),
            _ => a.0.binary(insn, b.0) | a.0.compare(UNORDERED, a.0),
        }
    };
    let is_two = |x: Floats<'a, S>| x.0.constant() == Some(x.0.bits_of(2.0));
    Some(match op {
        Binary::Add => (a + b).0,
        Binary::Sub => (a - b).0,
        // Adders are often idle where multipliers are not.
        Binary::Mul if is_two(a) => (b + b).0,
        Binary::Mul if is_two(b) => (a + a).0,
        Binary::Mul => (a * b).0,
        Binary::Div => (a / b).0,
        Binary::Min => extreme(a.0.pick(vminps, vminpd)),
        Binary::Max => extreme(a.0.pick(vmaxps, vmaxpd)),
        Binary::CopySign => a.copysign(b).0,
        Binary::Pow => logarithm::pow(a, b).0,
        _ => return None,
    })
}

fn binary_integer<'a>(op: Binary, a: Lanes<'a>, b: Lanes<'a>, dtype: DType) -> Option<Lanes<'a>> {
    let count = || b.and(8 * a.size() as u64 - 1);
    Some(match (op, dtype) {
        (Binary::And, _) => a & b,
        (Binary::Or, _) => a | b,
        (Binary::Xor, _) => a.binary(vxorps, b.mask_of(a.size())),
        (Binary::Add, _) => a.binary(a.pick(vpaddd, vpaddq), b),
        (Binary::Sub, _) => a.binary(a.pick(vpsubd, vpsubq), b),
        (Binary::Mul, DType::I64) => {
            let crossed = |a: Lanes<'a>, b| a.unary(vpsrlq, 32).binary(vpmuludq, b);
            let high = crossed(a, b).binary(vpaddq, crossed(b, a)).unary(vpsllq, 32);
            high.binary(vpaddq, a.binary(vpmuludq, b))
        }
        (Binary::Mul, _) => a.binary(vpmulld, b),
        (Binary::Div | Binary::Rem, _)
            if let Some(power) = b.constant().filter(|&bits| bits.is_power_of_two() && bits < 1 << 31) =>
        {
            let shift = |x, count: u32| binary_integer(Binary::Shr, x, a.splat(count.into()), dtype);
            // A quotient rounds towards zero, so a negative dividend is first raised by almost the divisor.
            let raised = match dtype {
                DType::U32 => a,
                _ => binary_integer(Binary::Add, a, greater(a.splat(0), a, dtype).and(power - 1), dtype)?,
            };
            match op {
                Binary::Div => shift(raised, power.ilog2())?,
                _ => binary_integer(
                    Binary::Sub,
                    a,
                    raised.and(a.pick(u32::MAX.into(), u64::MAX) & !(power - 1)),
                    dtype,
                )?,
            }
        }
        (Binary::Div | Binary::Rem, DType::I32) if !a.block.width.is_scalar() => {
            let is = |x: Lanes<'a>, value: i32| x.binary(vpcmpeqd, x.splat(value.cast_unsigned().into()));
            let divisor = b.unless(is(b, 0) | (is(b, -1) & is(a, i32::MIN)), b.splat(1));
            // Rounding to double precision never takes such a quotient past an integer.
            let exact = Floats::<false>(convert(a, dtype, DType::F64)?)
                / Floats(convert(divisor, dtype, DType::F64)?);
            let quotient = exact.0.narrowed(vcvttpd2dq);
            if op == Binary::Div { quotient } else { a.binary(vpsubd, quotient.binary(vpmulld, divisor)) }
        }
        (Binary::Div | Binary::Rem, _) if a.block.width.is_scalar() => {
            let [a, b] = [convert(a, dtype, DType::I64)?, convert(b, dtype, DType::I64)?];
            let is = |x: Lanes<'a>, value: i64| x.binary(vpcmpeqq, x.splat(value.cast_unsigned()));
            // Both divisions that would trap are defined to give what a divisor of 1 does.
            let divisor = b.unless(is(b, 0) | (is(b, -1) & is(a, i64::MIN)), b.splat(1));
            let kind = OpKind::Divide { is_remainder: op == Binary::Rem };
            convert(a.map(|_, a| divisor.block.push(kind, &[a, divisor.part(0)])), DType::I64, dtype)?
        }
        (Binary::Min, DType::I32) => a.binary(vpminsd, b),
        (Binary::Max, DType::I32) => a.binary(vpmaxsd, b),
        (Binary::Min, DType::U32) => a.binary(vpminud, b),
        (Binary::Max, DType::U32) => a.binary(vpmaxud, b),
        (Binary::Min, _) => a.unless(greater(a, b, dtype), b),
        (Binary::Max, _) => b.unless(greater(a, b, dtype), a),
        (Binary::Shl, _) => a.binary(a.pick(vpsllvd, vpsllvq), count()),
        (Binary::Shr, DType::I32) => a.binary(vpsravd, count()),
        (Binary::Shr, DType::U32) => a.binary(vpsrlvd, count()),
        (Binary::Shr, _) => {
            let sign = greater(a.splat(0), a, dtype);
            a.binary(vxorps, sign).binary(vpsrlvq, count()).binary(vxorps, sign)
        }
        _ => return None,
    })
}

fn greater<'a>(a: Lanes<'a>, b: Lanes<'a>, dtype: DType) -> Lanes<'a> {
    match dtype {
        DType::Bool => a & !b,
        DType::U32 => a.xor(a.sign_bit()).binary(vpcmpgtd, b.xor(a.sign_bit())),
        _ => a.binary(a.pick(vpcmpgtd, vpcmpgtq), b),
    }
}

fn compare<'a>(op: Compare, a: Lanes<'a>, b: Lanes<'a>, dtype: DType) -> Lanes<'a> {
    let equal = || a.binary(a.pick(vpcmpeqd, vpcmpeqq), b.mask_of(a.size()));
    match (op, dtype.kind()) {
        (Compare::Eq, Kind::Real) => a.compare(EQUAL, b),
        (Compare::Ne, Kind::Real) => a.compare(UNEQUAL, b),
        (Compare::Lt, Kind::Real) => a.compare(LESS, b),
        (Compare::Le, Kind::Real) => a.compare(AT_MOST, b),
        (Compare::Eq, _) => equal(),
        (Compare::Ne, _) => !equal(),
        (Compare::Lt, _) => greater(b, a, dtype),
        (Compare::Le, _) => !greater(a, b, dtype),
    }
}

pub(super) fn convert(x: Lanes<'_>, from: DType, to: DType) -> Option<Lanes<'_>> {
    use DType::*;

    let power = |exponent| 2_f64.powi(exponent);
    Some(match (from, to) {
        _ if from == to => x,
        (_, Bool) => compare(Compare::Ne, x, x.splat(0), from),
        (Bool, F32 | F64) => x.mask_of(to.size()) & x.mask_of(to.size()).float(1.0),
        (Bool, _) => x.mask_of(to.size()).and(1),
        (I32, U32) | (U32, I32) => x,
        (I64, I32 | U32) => x.truncated(),
        (I32, I64) => x.widened(vpmovsxdq),
        (U32, I64) => x.widened(vpmovzxdq),
        (I32, F32) => x.unary(vcvtdq2ps, 0),
        (I32, F64) => x.widened(vcvtdq2pd),
        (F32, F64) => x.widened(vcvtps2pd),
        (F64, F32) => x.narrowed(vcvtpd2ps),
        // The step to `f64` is exact.
        (U32, F32) | (F32, I32) => convert(convert(x, from, F64)?, F64, to)?,
        (U32, F64) => convert(x.widened(vpmovzxdq), I64, F64)?,
        (I64, F64) => {
            // Each half is placed in the significand of a power of two, which is then subtracted.
            let high = Floats::<false>(x.unary(vpsrlq, 32).xor((power(84) + power(63)).to_bits()));
            let low = Floats(x.and(u32::MAX.into()) | x.float(power(52)));
            (high - (power(84) + power(63) + power(52)) + low).0
        }
        (F32, I64) if x.block.width.is_scalar() => convert(convert(x, from, F64)?, F64, to)?,
        (F64, I64) if x.block.width.is_scalar() => {
            let truncated = x.map(|_, value| x.block.push(OpKind::Truncate, &[value]));
            let limited = truncated.unless(x.float(power(63)).compare(AT_MOST, x), x.splat(i64::MAX as u64));
            limited.unless(x.compare(UNORDERED, x), x.splat(0))
        }
        (F64, I32) => {
            let limited = Floats::<false>(x).at_most(i32::MAX.into()).at_least(i32::MIN.into());
            limited.unless(x.compare(UNORDERED, x), 0.0).0.narrowed(vcvttpd2dq)
        }
        _ => return None,
    })
}
