//! One loop per micro-op and element type. A bool is a byte that holds 0 or 1.
//!
//! Float arithmetic and math use explicit vectors. The rest are plain loops over a block, which the
//! compiler vectorizes for the chosen instruction set.

use std::ops::{BitAnd, BitOr, BitXor, Rem};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use num_traits::{
    AsPrimitive, PrimInt, WrappingAdd, WrappingMul, WrappingNeg, WrappingShl, WrappingShr, WrappingSub,
};
use primula_ir::prelude::*;
use primula_ir::{Binary, Compare, Instr, Table, Unary};

use super::BLOCK;
use crate::backend::dispatch::{with_lane_type, with_type};
use crate::backend::simd::{Float, Level, Packed, Vector, logarithm, with_function, with_simd};

/// Computes a register from three operands. An operand that is shorter than the result is uniform. If the micro-op has
/// fewer operands, the last is repeated.
pub type TileKernel = fn(Level, &mut [u8], &[&[u8]; 3]);

/// An op that has absorbed the one before it. Each of the two still rounds.
#[derive(Clone, Copy)]
pub enum Fused {
    /// `a·b + c`.
    Add,
    /// `a·b − c`.
    Sub,
    /// `c − a·b`.
    SubFrom,
    /// `(a·b)·c`, which saves a pass over the tile.
    Mul,
    /// `(−a)·b`.
    NegMul,
}

/// The blocks of an operand.
struct Blocks<'a, T> {
    blocks: &'a [T],
    /// 0 for a uniform operand.
    step: usize,
}

impl<'a, T: Pod> Blocks<'a, T> {
    #[inline(never)]
    fn new(register: &'a [u8], wanted: usize) -> Self {
        let blocks = cast_slice(register);
        Self { blocks, step: usize::from(blocks.len() == wanted) }
    }

    #[inline]
    fn get(&self, index: usize) -> T {
        self.blocks[index * self.step]
    }
}

/// The blocks of a result. Like [`Blocks::new`], this keeps the checks of a cast out of hundreds of kernels.
#[inline(never)]
fn blocks_mut<T: Pod>(register: &mut [u8]) -> &mut [T] {
    cast_slice_mut(register)
}

/// Evaluates `$body` on each block.
///
/// This loop is instantiated hundreds of times, so it has no closure, which would be instantiated as often.
macro_rules! blocks {
    ($result:ident, $operands:ident, |$($operand:ident: $Block:ty),*| $body:expr) => {{
        let (result, [$($operand,)* ..]) = (blocks_mut($result), $operands);
        $(let $operand = Blocks::<$Block>::new($operand, result.len());)*
        for (i, result) in result.iter_mut().enumerate() {
            $(let $operand = $operand.get(i);)*
            *result = $body;
        }
    }};
}

/// Like `blocks!`, for a `$body` that is cheaper than the indexing. The loop is specialized for each combination of
/// uniform operands, which then stay in registers.
macro_rules! cheap_blocks {
    ($result:ident, $operands:ident, |$($operand:ident: $Block:ty),*| $body:expr) => {{
        let (result, [$($operand,)* ..]) = (cast_slice_mut($result), $operands);
        $(let $operand: &[$Block] = cast_slice($operand);)*
        cheap_blocks!(@branch result, [$($operand)*] [] $body)
    }};
    (@branch $result:ident, [] [$($get:ident)*] $body:expr) => {
        for (i, result) in $result.iter_mut().enumerate() {
            $(let $get = $get(i);)*
            *result = $body;
        }
    };
    (@branch $result:ident, [$next:ident $($rest:ident)*] [$($get:ident)*] $body:expr) => {
        if $next.len() == $result.len() {
            let $next = |i: usize| $next[i];
            cheap_blocks!(@branch $result, [$($rest)*] [$($get)* $next] $body)
        } else {
            let first = $next[0];
            let $next = |_| first;
            cheap_blocks!(@branch $result, [$($rest)*] [$($get)* $next] $body)
        }
    };
}

/// The kernel of a function on vectors of `T`, which takes four at a time.
///
/// That many would fill half the registers of SSE2, which therefore takes two, or one for a `long` function.
macro_rules! vectorwise {
    (|$($operand:ident),*| $body:expr) => { vectorwise!(@with blocks, [T::Packed; 2], [$($operand)*] $body) };
    (cheap, |$($operand:ident),*| $body:expr) => { vectorwise!(@with cheap_blocks, [T::Packed; 2], [$($operand)*] $body) };
    (long, |$($operand:ident),*| $body:expr) => { vectorwise!(@with blocks, T::Packed, [$($operand)*] $body) };
    (@with $each:ident, $Baseline:ty, $names:tt $body:expr) => {
        |level, result, operands| with_simd!(
            level, simd => vectorwise!(@on [[T::Packed; 2]; 2], $each(result, operands), simd, $names $body),
            sse2 => vectorwise!(@on $Baseline, blocks(result, operands), simd, $names $body)
        )
    };
    (@on $Packed:ty, $each:ident($($register:ident),*), $simd:ident, [$($operand:ident)*] $body:expr) => {
        $each!($($register,)* |$($operand: $Packed),*| {
            $(let $operand = $operand.load($simd);)*
            <$Packed>::store($body)
        })
    };
}

/// The kernel of a function on single elements.
macro_rules! lanewise {
    (|$a:ident, $b:ident: $T:ty| $body:expr) => { lanewise!(|$a: $T, $b: $T| $body) };
    (|$($operand:ident: $T:ty),*| $body:expr) => {
        |level, result, operands| with_simd!(level, _simd => blocks!(result, operands, |$($operand: [$T; BLOCK]),*| {
            let mut lanes: [_; BLOCK] = Zeroable::zeroed();
            for lane in 0..BLOCK {
                $(let $operand = $operand[lane];)*
                lanes[lane] = $body;
            }
            lanes
        }))
    };
}

/// The kernel of a function that has no vector instruction, and so is not compiled for each instruction set.
macro_rules! one_by_one {
    (|$a:ident, $b:pat_param| $body:expr) => {
        |_, result, operands| each::<T>(result, operands, |$a, $b| $body)
    };
}

fn each<T: Pod>(result: &mut [u8], [a, b, _]: &[&[u8]; 3], f: impl Fn(T, T) -> T) {
    let (a, b) = (cast_slice::<_, T>(a), cast_slice::<_, T>(b));
    // A uniform operand is one block of equal elements.
    let masks = [a, b].map(|operand| if size_of_val(operand) == result.len() { usize::MAX } else { 0 });
    for (index, result) in cast_slice_mut(result).iter_mut().enumerate() {
        *result = f(a[index & masks[0]], b[index & masks[1]]);
    }
}

/// The kernel of an instruction whose first operand has the type `from`.
pub fn select(instr: Instr, from: DType, to: DType) -> TileKernel {
    match (instr, to) {
        (Instr::Compare(op, ..), _) => with_lane_type!(from, T => compare::<T>(op)),
        (Instr::Convert(_), DType::Bool) => with_lane_type!(from, T => is_nonzero::<T>()),
        (Instr::Convert(_), _) => with_lane_type!(from, A => with_type!(to, R => convert::<A, R>();
            I32 i32, I64 i64, U32 u32, F32 f32, F64 f64; "no register is complex")),
        (Instr::Bitcast(_), _) => copy(),
        (Instr::Select(..), DType::Bool) => choose::<u8>(),
        (Instr::Select(..), DType::I64 | DType::F64) => choose::<i64>(),
        (Instr::Select(..), _) => choose::<i32>(),
        (Instr::Guard(..), DType::F32) => guard::<f32>(),
        (Instr::Guard(..), _) => guard::<f64>(),
        (Instr::Unary(Unary::Not, _), DType::Bool) => lanewise!(|a: u8| a ^ 1),
        (Instr::Binary(op, ..), DType::Bool) => bitwise::<u8>(op),
        (_, DType::I32) => ordered::<i32>(instr).unwrap_or_else(|| wrapping::<i32>(instr)),
        (_, DType::U32) => ordered::<u32>(instr).unwrap_or_else(|| wrapping::<i32>(instr)),
        (_, DType::I64) => ordered::<i64>(instr).unwrap_or_else(|| wrapping::<i64>(instr)),
        (_, DType::F32) => real::<f32>(instr),
        _ => real::<f64>(instr),
    }
}

pub fn copy() -> TileKernel {
    |_, result, [from, ..]| {
        result.chunks_mut(from.len()).for_each(|part| part.copy_from_slice(&from[..part.len()]))
    }
}

/// Looks up each `i32` index in a table.
pub fn lookup(table: Table, result: &mut [u8], indices: &[u8]) {
    fn of<T: Pod>(table: Table, result: &mut [T], indices: &[i32]) {
        let (entries, last) = (cast_slice::<_, T>(table.entries().data().bytes()), table.last());
        for (result, &index) in result.iter_mut().zip(indices) {
            *result = entries[index.max(0).min(last) as usize];
        }
    }

    match table.entries().dtype().size() {
        4 => of::<u32>(table, cast_slice_mut(result), cast_slice(indices)),
        _ => of::<u64>(table, cast_slice_mut(result), cast_slice(indices)),
    }
}

pub fn fused(kind: Fused, dtype: DType) -> TileKernel {
    fn of<T: Float>(kind: Fused) -> TileKernel {
        match kind {
            Fused::Add => vectorwise!(cheap, |a, b, c| a * b + c),
            Fused::Sub => vectorwise!(cheap, |a, b, c| a * b - c),
            Fused::Mul => vectorwise!(cheap, |a, b, c| a * b * c),
            Fused::NegMul => vectorwise!(|a, b| -a * b),
            Fused::SubFrom => vectorwise!(cheap, |a, b, c| c - a * b),
        }
    }

    if dtype == DType::F32 { of::<f32>(kind) } else { of::<f64>(kind) }
}

fn compare<T: Pod + PartialOrd>(op: Compare) -> TileKernel {
    match op {
        Compare::Eq => lanewise!(|a, b: T| u8::from(a == b)),
        Compare::Ne => lanewise!(|a, b: T| u8::from(a != b)),
        Compare::Lt => lanewise!(|a, b: T| u8::from(a < b)),
        Compare::Le => lanewise!(|a, b: T| u8::from(a <= b)),
    }
}

fn is_nonzero<T: Pod + PartialEq>() -> TileKernel {
    lanewise!(|a: T| u8::from(a != T::zeroed()))
}

fn convert<A: Pod + AsPrimitive<R>, R: Pod>() -> TileKernel {
    lanewise!(|a: A| a.as_())
}

fn choose<T: Pod>() -> TileKernel {
    lanewise!(|condition: u8, a: T, b: T| std::hint::select_unpredictable(condition != 0, a, b))
}

fn guard<T: Pod + num_traits::Float>() -> TileKernel {
    lanewise!(|condition: u8, a: T, b: T| std::hint::select_unpredictable(
        (condition != 0) & b.is_nan(),
        a,
        b
    ))
}

/// Whether any float of a register is NaN.
pub fn has_nan(level: Level, dtype: DType, register: &[u8]) -> bool {
    #[inline(always)]
    fn any<T: Pod + num_traits::Float>(register: &[u8]) -> bool {
        cast_slice::<_, T>(register).iter().fold(false, |found, x| found | x.is_nan())
    }
    with_simd!(level, _simd => if dtype == DType::F32 { any::<f32>(register) } else { any::<f64>(register) })
}

fn bitwise<T: Pod + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>>(op: Binary) -> TileKernel {
    match op {
        Binary::And => lanewise!(|a, b: T| a & b),
        Binary::Or => lanewise!(|a, b: T| a | b),
        Binary::Xor => lanewise!(|a, b: T| a ^ b),
        _ => unreachable!("the lane traits offer no {op:?} on this type"),
    }
}

/// The integer micro-ops that ignore signedness, so that `i32` and `u32` share a kernel.
fn wrapping<T>(instr: Instr) -> TileKernel
where
    T: Pod + PrimInt + AsPrimitive<u32> + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg + WrappingShl,
{
    match instr {
        Instr::Unary(Unary::Neg, _) => lanewise!(|a: T| a.wrapping_neg()),
        Instr::Unary(Unary::Not, _) => lanewise!(|a: T| !a),
        Instr::Binary(Binary::Add, ..) => lanewise!(|a, b: T| a.wrapping_add(&b)),
        Instr::Binary(Binary::Sub, ..) => lanewise!(|a, b: T| a.wrapping_sub(&b)),
        Instr::Binary(Binary::Mul, ..) => lanewise!(|a, b: T| a.wrapping_mul(&b)),
        Instr::Binary(Binary::Shl, ..) => lanewise!(|a, b: T| a.wrapping_shl(b.as_())),
        Instr::Binary(op, ..) => bitwise::<T>(op),
        _ => unreachable!("the lane traits offer no {instr:?} on integers"),
    }
}

/// The other integer micro-ops.
fn ordered<T>(instr: Instr) -> Option<TileKernel>
where
    T: Pod + PrimInt + AsPrimitive<u32> + Into<i128> + WrappingNeg + WrappingShr,
    i128: AsPrimitive<T>,
{
    Some(match instr {
        Instr::Unary(Unary::Abs, _) => lanewise!(|a: T| if a < T::zero() { a.wrapping_neg() } else { a }),
        Instr::Unary(Unary::LeadingZeros, _) => {
            one_by_one!(|a, _| <i128 as From<u32>>::from(a.leading_zeros()).as_())
        }
        Instr::Binary(Binary::MulHigh, ..) => {
            one_by_one!(|a, b| ((a.into() * b.into()) >> (8 * size_of::<T>())).as_())
        }
        Instr::Binary(Binary::Div, ..) => one_by_one!(|a, b| a.checked_div(&b).unwrap_or(a)),
        Instr::Binary(Binary::Rem, ..) => {
            one_by_one!(|a, b| a.checked_div(&b).map_or(T::zero(), |quotient| a - quotient * b))
        }
        Instr::Binary(Binary::Min, ..) => lanewise!(|a, b: T| a.min(b)),
        Instr::Binary(Binary::Max, ..) => lanewise!(|a, b: T| a.max(b)),
        Instr::Binary(Binary::Shr, ..) => lanewise!(|a, b: T| a.wrapping_shr(b.as_())),
        _ => return None,
    })
}

fn real<T: Float + Rem<Output = T>>(instr: Instr) -> TileKernel {
    match instr {
        Instr::MulAdd(..) => vectorwise!(|a, b, c| a.fused_mul_add(b, c)),
        Instr::Unary(Unary::Neg, _) => vectorwise!(|x| -x),
        Instr::Unary(Unary::Abs, _) => vectorwise!(|x| x.abs()),
        Instr::Unary(Unary::Sqrt, _) => vectorwise!(|x| x.sqrt()),
        Instr::Unary(Unary::Floor, _) => vectorwise!(|x| x.floor()),
        Instr::Unary(Unary::Ceil, _) => vectorwise!(|x| x.ceil()),
        Instr::Unary(Unary::Round, _) => vectorwise!(|x| x.round()),
        Instr::Unary(Unary::Math(function), _) => with_function!(function, f => vectorwise!(long, |x| f(x))),
        Instr::Binary(Binary::Add, ..) => vectorwise!(cheap, |a, b| a + b),
        Instr::Binary(Binary::Sub, ..) => vectorwise!(cheap, |a, b| a - b),
        Instr::Binary(Binary::Mul, ..) => vectorwise!(cheap, |a, b| a * b),
        Instr::Binary(Binary::Div, ..) => vectorwise!(cheap, |a, b| a / b),
        Instr::Binary(Binary::Rem, ..) => one_by_one!(|a, b| a % b),
        Instr::Binary(Binary::Min, ..) => vectorwise!(|a, b| b.unless(a.lt(b) | !a.eq(a), a)),
        Instr::Binary(Binary::Max, ..) => vectorwise!(|a, b| b.unless(a.gt(b) | !a.eq(a), a)),
        Instr::Binary(Binary::CopySign, ..) => vectorwise!(|a, b| a.copysign(b)),
        Instr::Binary(Binary::Pow, ..) => vectorwise!(long, |a, b| logarithm::pow(a, b)),
        _ => unreachable!("the lane traits offer no {instr:?} on reals"),
    }
}
