//! Peephole rewrites of real arithmetic, which round exactly as the original instructions do.
//!
//! Only exact products are contracted here. Lowering decides on all others, so a value has the same bits in every loop.

use primula_ir::prelude::*;
use primula_ir::{Binary, Instr, Program, Reg};

use super::lanes::Lanes;
use super::select::binary;

#[derive(Default)]
pub(super) struct Peephole {
    /// The factors of each single-use product by a power of two, which is exact unless it overflows or is subnormal.
    exact: FxHashMap<Reg, [Reg; 2]>,
    /// Maps `x·c`, for a constant `c`, to an earlier `x·(−c)` in the same arm.
    opposites: FxHashMap<Reg, Reg>,
}

impl Peephole {
    pub fn new(program: &Program, uses: &IdVec<Reg, u32>, arm_of: &IdVec<Reg, Option<usize>>) -> Self {
        let (mut peephole, mut products) = (Self::default(), FxHashMap::default());
        for (reg, &(instr, dtype)) in program.instrs.iter().filter(|&(reg, _)| uses[reg] > 0) {
            let (Instr::Binary(Binary::Mul, a, b), Kind::Real) = (instr, dtype.kind()) else { continue };
            let scaled = |[x, factor]: [Reg; 2]| Some((x, factor, program.value(factor)?.re()));
            let Some((x, factor, value)) = scaled([a, b]).or_else(|| scaled([b, a])) else { continue };
            if uses[reg] == 1 && Literal::Real(value).is_power_of_two() {
                peephole.exact.insert(reg, [x, factor]);
            } else {
                if let Some(&opposite) = products.get(&(x, (-value).to_bits(), arm_of[reg])) {
                    peephole.opposites.insert(reg, opposite);
                }
                products.insert((x, value.to_bits(), arm_of[reg]), reg);
            }
        }
        peephole
    }

    pub fn find<'a>(
        &self,
        reg: Reg,
        instr: Instr,
        dtype: DType,
        get: impl Fn(Reg) -> Lanes<'a>,
    ) -> Option<Lanes<'a>> {
        if let Instr::MulAdd(a, b, term) = instr {
            // A term `x·(−2)` becomes `x + x`, which runs on an adder, and the negation folds into the multiply-add.
            let &[x, power] = self.exact.get(&term)?;
            let doubled = (get(power).constant() == Some(get(power).bits_of(-2.0)))
                .then(|| binary(Binary::Add, get(x), get(x), dtype))??;
            return Some(get(a).fused(get(b), negated(doubled)));
        }
        let Instr::Binary(op, a, b) = instr else { return None };
        match op {
            _ if dtype.kind() != Kind::Real => None,
            Binary::Add | Binary::Sub => {
                let sign = |lanes: Lanes<'a>| if op == Binary::Sub { negated(lanes) } else { lanes };
                let subtract = |a, b| binary(Binary::Sub, get(a), negation_of(get(b))?, dtype);
                match (self.exact.get(&a), self.exact.get(&b)) {
                    (_, Some(&[x, power])) => Some(get(x).fused(sign(get(power)), get(a))),
                    (Some(&[x, power]), _) => Some(get(x).fused(get(power), sign(get(b)))),
                    _ if op == Binary::Sub => binary(Binary::Add, get(a), negation_of(get(b))?, dtype),
                    _ => subtract(a, b).or_else(|| subtract(b, a)),
                }
            }
            // A negation moves outward, where a sum may absorb it.
            Binary::Mul if let Some(&opposite) = self.opposites.get(&reg) => Some(negated(get(opposite))),
            Binary::Mul => [(a, b), (b, a)]
                .into_iter()
                .find_map(|(a, b)| binary(Binary::Mul, negation_of(get(a))?, get(b), dtype).map(negated)),
            _ => None,
        }
    }
}

pub(super) fn negated(lanes: Lanes<'_>) -> Lanes<'_> {
    negation_of(lanes).unwrap_or_else(|| lanes.xor(lanes.sign_bit()))
}

/// Returns `x` if `lanes` is `−x`.
pub(super) fn negation_of(lanes: Lanes<'_>) -> Option<Lanes<'_>> {
    lanes.flipped(lanes.sign_bit())
}
