//! Interval analysis of integer registers.
//!
//! Bounds remove redundant clamps and checks, and show when an `i64` fits in 32 bits, for a target without `i64`.

use super::{Array, Home, Place, Read, Schedule, Statement};
use crate::lane::{Binary, Compare, Instr, Program, Reg, Unary};
use crate::prelude::*;

/// A closed interval. A bool is 0 or 1, and the bounds of a float mean nothing.
#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    pub low: i128,
    pub high: i128,
}

/// How often the bounds of a variable or an array may grow before they are widened to the whole type.
const MAX_GROWTH: usize = 4;

impl Bounds {
    pub fn new(low: impl Into<i128>, high: impl Into<i128>) -> Self {
        Self { low: low.into(), high: high.into() }
    }

    /// The bounds of a whole type. Any result that may have wrapped gets these bounds.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::new(0, 1),
            DType::I32 => Self::new(i32::MIN, i32::MAX),
            DType::U32 => Self::new(0, u32::MAX),
            _ => Self::new(i64::MIN, i64::MAX),
        }
    }

    pub(super) fn of_array(array: &Array) -> Self {
        let each = array.elements().map(|elements| elements.map(Self::of_literal));
        each.and_then(|each| each.reduce(Self::join)).unwrap_or(Self::of(array.dtype))
    }

    fn of_literal(value: Literal) -> Self {
        match value.kind() {
            Kind::Real => Self::of(DType::F64),
            _ => Self::new(value.integer(), value.integer()),
        }
    }

    pub fn contains(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// The bounds of a function that is monotonic in each argument.
    fn corners(self, other: Self, f: impl Fn(i128, i128) -> i128) -> Self {
        let along =
            |a| Self::new(f(a, other.low).min(f(a, other.high)), f(a, other.low).max(f(a, other.high)));
        along(self.low).join(along(self.high))
    }

    /// The bounds of a micro-op's result, from the bounds of its operands.
    pub(super) fn of_result(program: &Program, instr: Instr, dtype: DType, of: impl Fn(Reg) -> Self) -> Self {
        let is_real = |reg| program.dtype(reg).kind() == Kind::Real;
        let ideal = match instr {
            _ if dtype.kind() == Kind::Real => None,
            Instr::Const(value) => Some(Self::of_literal(value)),
            Instr::Convert(a) if !is_real(a) => Some(of(a)),
            Instr::Select(_, a, b) => Some(of(a).join(of(b))),
            Instr::Compare(op, a, b) if !is_real(a) => compare(op, of(a), of(b)).map(|is| Self::new(is, is)),
            Instr::Unary(op, a) => unary(op, of(a), dtype),
            Instr::Binary(op, a, b) => binary(op, of(a), of(b), dtype),
            _ => None,
        };
        ideal.filter(|&ideal| Self::of(dtype).contains(ideal)).unwrap_or(Self::of(dtype))
    }
}

fn compare(op: Compare, a: Bounds, b: Bounds) -> Option<bool> {
    let are_apart = a.high < b.low || b.high < a.low;
    let (always, never) = match op {
        Compare::Eq => (false, are_apart),
        Compare::Ne => (are_apart, false),
        Compare::Lt => (a.high < b.low, a.low >= b.high),
        Compare::Le => (a.high <= b.low, a.low > b.high),
    };
    (always || never).then_some(always)
}

fn unary(op: Unary, a: Bounds, dtype: DType) -> Option<Bounds> {
    match op {
        Unary::Neg => Some(Bounds::new(-a.high, -a.low)),
        Unary::Abs => Some(Bounds::new(0, a.high.max(-a.low))),
        Unary::LeadingZeros => Some(Bounds::new(0, 8 * dtype.size() as i128)),
        _ => None,
    }
}

fn binary(op: Binary, a: Bounds, b: Bounds, dtype: DType) -> Option<Bounds> {
    let is_count = Bounds::new(0, 8 * dtype.size() as i128 - 1).contains(b);
    let all_bits = (a.high.max(b.high).max(0) as u128 + 1).next_power_of_two() as i128 - 1;
    Some(match op {
        Binary::Add => a.corners(b, |a, b| a + b),
        Binary::Sub => a.corners(b, |a, b| a - b),
        Binary::Mul => a.corners(b, |a, b| a * b),
        Binary::Min => a.corners(b, i128::min),
        Binary::Max => a.corners(b, i128::max),
        Binary::Div if b.low > 0 => a.corners(b, |a, b| a / b),
        Binary::Rem if b.low > 0 => Bounds::new(a.low.clamp(1 - b.high, 0), a.high.clamp(0, b.high - 1)),
        Binary::And => {
            Bounds::new(0, [a, b].iter().filter(|side| side.low >= 0).map(|side| side.high).min()?)
        }
        Binary::Or if a.low >= 0 && b.low >= 0 => Bounds::new(a.low.max(b.low), all_bits),
        Binary::Xor if a.low >= 0 && b.low >= 0 => Bounds::new(0, all_bits),
        Binary::Shl if is_count => a.corners(b, |a, b| a << b),
        Binary::Shr if is_count => a.corners(b, |a, b| a >> b),
        _ => return None,
    })
}

impl Schedule {
    /// Tighter bounds than those in `facts`, found by following values through variables and arrays to a fixpoint.
    pub fn fixpoint_bounds(&self) -> IdVec<Reg, Bounds> {
        let mut bounds: IdVec<Reg, _> = self.facts.values().map(|facts| facts.bounds).collect();
        let mut held = FxHashMap::<Place, (Bounds, usize)>::default();
        let is_ours =
            |place| !matches!(place, Place::Array(id) if matches!(self.arrays[id].home, Home::Input(_)));
        for round in 0.. {
            let mut has_grown = false;
            for statement in self.statements() {
                if let Statement::Let(reg) = *statement {
                    let (instr, dtype) = self.program.instrs[reg];
                    bounds[reg] = match self.source(reg).and_then(Read::place) {
                        Some(place) => held.get(&place).map_or(self.facts[reg].bounds, |&(known, _)| known),
                        None => Bounds::of_result(&self.program, instr, dtype, |operand| bounds[operand]),
                    };
                } else if let Some((place, value)) = statement.write().filter(|&(place, _)| is_ours(place)) {
                    let (known, growth) = held.entry(place).or_insert((bounds[value], 0));
                    if !known.contains(bounds[value]) {
                        *growth += usize::from(round > 0);
                        let whole = Bounds::of(self.program.dtype(value));
                        *known = if *growth > MAX_GROWTH { whole } else { known.join(bounds[value]) };
                        has_grown = true;
                    }
                }
            }
            if !has_grown {
                break;
            }
        }
        bounds
    }
}
