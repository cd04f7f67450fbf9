//! Strong zeros in a lane program: guards that keep a zero tangent zero, even if it is scaled by ∞ or NaN.

use super::{Binary, Compare, Instr, Program, ProgramBuilder, Reg, ScalarCall, Unary};
use crate::prelude::*;

/// The longest chain of constant factors and negations that `unscaled` looks through.
const MOST_FACTORS: usize = 4;

/// How a register depends on a tangent.
#[derive(Clone, Copy, Default)]
struct Dependence {
    /// The register has a term that is proportional to the tangent.
    is_linear: bool,
    /// The register is certainly zero when the whole tangent is.
    vanishes: bool,
}

impl Program {
    /// This program with guards, or `None` if it needs none. It must be linear in the inputs that `tangent` lists.
    ///
    /// Each product or quotient of a tangent gets its own guard, so that in `a·da + b·db` one zero tangent is enough to
    /// zero its term. An output that those guards do not cover, such as the result of a scalar kernel, is guarded as a
    /// whole. If `is_complex`, only outputs are guarded, since a complex tangent is zero only if both its parts are.
    pub fn guarded(&self, tangent: &[u32], is_complex: bool) -> Option<Self> {
        let (uses, mut builder, mut is_changed) = (self.uses(), ProgramBuilder::default(), false);
        let mut copies = self.instrs.table(Reg::default());
        let mut known = self.instrs.table(Dependence::default());
        let (mut parts, mut results) = (Vec::new(), vec![None; self.calls.len()]);
        for (reg, &(instr, dtype)) in self.instrs.iter() {
            let is_tangent = matches!(instr, Instr::Input(index) if tangent.contains(&index));
            copies[reg] = match instr {
                _ if uses[reg] == 0 && !is_tangent => continue,
                Instr::Result { call, index } => results[call as usize].get_or_insert_with(|| {
                    let call = &self.calls[call as usize];
                    let args = call.args.iter().map(|&arg| copies[arg]).collect();
                    builder.call(ScalarCall { args, ..call.clone() })
                })[index as usize],
                _ => builder.push(instr.map(|operand| copies[operand]), dtype),
            };
            if dtype.kind() != Kind::Real {
                continue;
            }
            parts.extend(is_tangent.then_some(copies[reg]));

            let either = |a: Dependence, b: Dependence| Dependence {
                is_linear: a.is_linear || b.is_linear,
                vanishes: a.vanishes && b.vanishes,
            };
            let zero = Dependence { is_linear: false, vanishes: true };
            let linear_factor = |a: Reg, b: Reg| [a, b].into_iter().find(|&factor| known[factor].is_linear);
            // The factor that is linear in the tangent, and the addend of a `MulAdd`.
            let (scaled, term) = match instr {
                Instr::Binary(Binary::Mul, a, b) => (linear_factor(a, b), None),
                Instr::Binary(Binary::Div, a, _) => (linear_factor(a, a), None),
                Instr::MulAdd(a, b, c) => (linear_factor(a, b), Some(c)),
                _ => (None, None),
            };
            known[reg] = match (instr, scaled) {
                (_, Some(scaled)) => {
                    let fallback =
                        term.map_or_else(|| builder.constant(Literal::ZERO, dtype), |term| copies[term]);
                    let guarded = builder.guard(&[copies[scaled]], fallback, copies[reg]);
                    let needs_guard = guarded != copies[reg];
                    if needs_guard && is_complex {
                        Dependence { is_linear: true, vanishes: false }
                    } else {
                        (copies[reg], is_changed) = (guarded, is_changed || needs_guard);
                        either(known[scaled], term.map_or(zero, |term| known[term]))
                    }
                }
                (Instr::Input(_), _) => Dependence { is_linear: is_tangent, vanishes: is_tangent },
                (Instr::Const(value), _) if value.is_zero() => zero,
                (Instr::Unary(Unary::Neg, a) | Instr::Convert(a), _) => known[a],
                (Instr::MulAdd(.., c), _) => Dependence { vanishes: false, ..known[c] },
                (Instr::Binary(Binary::Add | Binary::Sub, a, b), _) => either(known[a], known[b]),
                (Instr::Select(_, a, b) | Instr::Guard(_, a, b), _) => either(known[a], known[b]),
                _ => Dependence::default(),
            };
        }

        let outputs = self.outputs.iter().map(|&output| {
            if known[output].vanishes || self.dtype(output).kind() != Kind::Real {
                return copies[output];
            }
            let zero = builder.constant(Literal::ZERO, self.dtype(output));
            let guarded = builder.guard(&parts, zero, copies[output]);
            is_changed |= guarded != copies[output];
            guarded
        });
        let outputs = outputs.collect();
        is_changed.then(|| builder.finish(outputs).compacted())
    }

    /// Whether `value` can be NaN where `condition` holds. It cannot if it is a finite multiple of the tangent that
    /// `condition` compares with zero.
    pub(super) fn guard_can_fire(&self, condition: Reg, value: Reg) -> bool {
        match self.instrs[condition].0 {
            Instr::Const(holds) => !holds.is_zero(),
            Instr::Compare(Compare::Eq, tangent, _) => {
                !self.unscaled(value).any(|origin| self.unscaled(tangent).any(|other| other == origin))
            }
            _ => true,
        }
    }

    /// Yields `reg`, then the chain of registers of which it is a finite, nonzero constant multiple.
    fn unscaled(&self, reg: Reg) -> impl Iterator<Item = Reg> {
        let is_scale = |reg| self.value(reg).is_some_and(|value| value.re().is_finite() && !value.is_zero());
        let inner = move |&reg: &Reg| match self.instrs[reg].0 {
            Instr::Unary(Unary::Neg, x) => Some(x),
            Instr::Binary(Binary::Mul | Binary::Div, x, factor) if is_scale(factor) => Some(x),
            Instr::Binary(Binary::Mul, factor, x) if is_scale(factor) => Some(x),
            _ => None,
        };
        std::iter::successors(Some(reg), inner).take(1 + MOST_FACTORS)
    }
}
