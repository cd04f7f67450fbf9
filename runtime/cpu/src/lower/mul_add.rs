//! FMA contraction: finds the sums that can absorb a single-use product and round only once.
//!
//! Deciding this once, on the graph, gives a value the same bits in every loop that rematerializes it. If each loop
//! decided for itself, the largest element in one loop could differ from the maximum that another loop had found.
//!
//! A difference of equal products must be 0, but an FMA would return the rounding error of one of them. So a product is
//! fused only with a term that cannot cancel it in that way.

use primula_ir::prelude::*;
use primula_ir::{Binary, Body, Class, Instr, Module, Node, Operation, Program, Reg, Region, Unary};

use super::dataflow::FormulaId;
use super::formula::{Formulas, Pattern, input_index};

/// Whether a value is a rounded product, perhaps negated, selected or moved.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rounded {
    #[default]
    No,
    /// A sum that contains a product, a constant that may be a folded product, or the result of opaque code.
    Perhaps,
    Yes,
}

/// A sum that has absorbed a product.
pub(super) struct MulAdd {
    /// The formula's inputs are the operands of the product, followed by the addend.
    pub formula: FormulaId,
    pub operands: Vec<ValueId>,
    pub product: ValueId,
}

pub(super) struct MulAdds {
    /// Keyed by the sum's value.
    pub sums: FxHashMap<ValueId, MulAdd>,
    /// Marks the absorbed products and their negations, which are not lowered separately.
    pub is_absorbed: IdVec<ValueId, bool>,
    known: IdVec<ValueId, Facts>,
}

/// What is known of a real value.
#[derive(Clone, Copy, Default)]
struct Facts {
    rounded: Rounded,
    is_never_negative: bool,
    /// Whether the value is a constant power of two, by which multiplication is exact.
    is_power_of_two: bool,
    /// Whether the value is a product with such a constant.
    is_exact: bool,
}

impl Facts {
    fn of_number(x: f64) -> Self {
        Self {
            rounded: Rounded::Perhaps,
            is_never_negative: x >= 0.0,
            is_power_of_two: Literal::Real(x).is_power_of_two(),
            is_exact: false,
        }
    }

    fn moved(rounded: impl IntoIterator<Item = Rounded>) -> Self {
        Self { rounded: rounded.into_iter().max().unwrap_or_default(), ..Self::default() }
    }
}

/// Propagates facts through a lane program. `operand` gives the facts and the graph value of each input.
fn follow(program: &Program, operand: impl Fn(usize) -> (Facts, ValueId)) -> IdVec<Reg, Facts> {
    let mut facts = program.instrs.table(Facts::default());
    let input = |reg| Some(operand(input_index(program, reg)?).1);
    for (reg, &(instr, _)) in program.instrs.iter() {
        let both = |a: Reg, b: Reg| facts[a].is_never_negative && facts[b].is_never_negative;
        facts[reg] = match instr {
            Instr::Input(index) => operand(index as usize).0,
            Instr::Const(value) => Facts::of_number(value.re()),
            Instr::Binary(Binary::Mul, a, b) => Facts {
                rounded: [[a, b], [b, a]]
                    .iter()
                    .find(|[_, factor]| facts[*factor].is_power_of_two)
                    .map_or(Rounded::Yes, |&[x, _]| facts[x].rounded),
                is_never_negative: a == b || input(a).is_some_and(|own| Some(own) == input(b)) || both(a, b),
                is_power_of_two: false,
                is_exact: facts[a].is_power_of_two || facts[b].is_power_of_two,
            },
            // The other term may be zero.
            Instr::Binary(op @ (Binary::Add | Binary::Sub), a, b) => Facts {
                rounded: facts[a].rounded.max(facts[b].rounded).min(Rounded::Perhaps),
                is_never_negative: op == Binary::Add && both(a, b),
                ..Facts::default()
            },
            Instr::MulAdd(..) => Facts::moved([Rounded::Perhaps]),
            Instr::Binary(Binary::Pow, ..) | Instr::Result { .. } => Facts::moved([Rounded::Perhaps]),
            Instr::Binary(Binary::Div, a, b) if facts[b].is_power_of_two => Facts::moved([facts[a].rounded]),
            Instr::Binary(Binary::Div, ..)
            | Instr::Unary(Unary::Math(_) | Unary::Sqrt, _)
            | Instr::Compare(..) => Facts::default(),
            _ => Facts::moved(instr.operands().into_iter().map(|operand| facts[operand].rounded)),
        };
    }
    facts
}

fn facts(module: &Module, inputs: &[Rounded]) -> IdVec<ValueId, Facts> {
    let mut known = module.table(inputs.iter().map(|&rounded| Facts::moved([rounded])));
    for node in module.steps() {
        let operands = node.operands.iter().map(|&operand| known[operand].rounded);
        let own = match (&node.def.operation, node.call().map(|call| (&call.body, &call.operands))) {
            (Operation::Splat(value), _) => Facts::of_number(value.re()),
            (_, Some((Body::Map(program), types))) if types.iter().all(|ty| ty.dtype().parts() == 1) => {
                let regs = follow(program, |index| (known[node.operands[index]], node.operands[index]));
                match program.outputs[..] {
                    [only] => regs[only],
                    ref several => Facts::moved(several.iter().map(|&output| regs[output].rounded)),
                }
            }
            (_, Some((Body::Array(Class::Contract(_)), _))) => Facts::moved([Rounded::Perhaps]),
            (_, Some((Body::Array(_), _))) => Facts::moved(operands),
            _ => Facts::moved(operands.chain([Rounded::Perhaps])),
        };
        node.results().for_each(|result| known[result] = own);
    }
    known
}

impl MulAdds {
    /// What the graphs of a region may assume about their inputs. This is a fixpoint over the carries.
    pub fn region_inputs(&self, region: &Region, operands: &[ValueId]) -> Vec<Rounded> {
        let mut inputs = Vec::from_iter(operands.iter().map(|&operand| self.known[operand].rounded));
        // If two rounds do not converge, assume that every carry is a rounded product.
        for round in 0.. {
            let (step, before) = (&region.graphs[0], inputs.clone());
            let known = facts(step, &inputs);
            for (operand, result) in region.carries() {
                let carried = if round < 2 { known[step.outputs[result]].rounded } else { Rounded::Yes };
                inputs[operand] = inputs[operand].max(carried);
            }
            if inputs == before {
                break;
            }
        }
        inputs
    }
}

pub(super) fn find(module: &Module, inputs: &[Rounded], formulas: &mut Formulas) -> MulAdds {
    let (known, uses) = (facts(module, inputs), module.use_counts());
    let (mut sums, mut is_absorbed) = (FxHashMap::default(), module.table([]));
    for node in module.steps() {
        let is_difference = match formulas.of(&node.def) {
            Some((_, Pattern::Sum)) => false,
            Some((_, Pattern::Difference)) => true,
            _ => continue,
        };
        let mut sole = |value: ValueId| {
            let owner: &Node = module.nodes.owner(value);
            let is_sole = uses[value] == 1 && owner.def.results == node.def.results;
            is_sole.then(|| formulas.of(&owner.def)).flatten().map(|formula| (formula, owner))
        };
        let candidates = [1, 0].map(|side| {
            let (term, other) = (node.operands[side], node.operands[1 - side]);
            let product =
                if let Some(((_, Pattern::Negation), owner)) = sole(term) { owner.operands[0] } else { term };
            let ((formula, Pattern::Product), owner) = sole(product)? else { return None };
            // A tangent's product is added to an accumulator or a seed, so only a certain product prevents its fusion.
            let most = if !owner.call()?.strong.is_empty() { Rounded::Perhaps } else { Rounded::No };
            let have_one_sign =
                !is_difference && known[term].is_never_negative && known[other].is_never_negative;
            let is_negated = [(product != term) != (is_difference && side == 1), is_difference && side == 0];
            let is_safe = known[other].rounded <= most || have_one_sign || known[product].is_exact;
            is_safe.then_some((formula, owner, [term, other], is_negated))
        });
        let best = candidates.into_iter().flatten().min_by_key(|candidate| known[candidate.1.first].is_exact);
        let Some((formula, owner, [term, other], is_negated)) = best else { continue };
        let formula = formulas.mul_add(formula, owner.operands.len(), is_negated);
        let operands = [&owner.operands[..], &[other]].concat();
        sums.insert(node.first, MulAdd { formula, operands, product: owner.first });
        (is_absorbed[term], is_absorbed[owner.first]) = (true, true);
    }
    MulAdds { sums, is_absorbed, known }
}
