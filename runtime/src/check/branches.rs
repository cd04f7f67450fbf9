//! Finds the branches in an op's kernel and rules, and reports which side of each a point takes.

use primula_ir::{Binary, Compare, Instr, Program, Reg, Site, Unary};

use super::cases::Case;
use crate::declare::{Adjoint, Jvp, Rule};
use crate::graph::{Body, Call, Control, Graph, Node, Values};
use crate::prelude::*;
use crate::trace::{Tangent, build, declare, run_rule_block, with_builder};
use crate::transform::interpret::evaluate_with;

/// The sides of a branch that have been taken, as bits. A comparison has two, and a table one for each entry.
pub type Sides = u64;
pub const BOTH: Sides = 0b11;

/// The thresholds inside a longer program are the concern of its own op's test.
const LONGEST_SEARCHED: usize = 12;

/// One micro-op that chooses.
pub struct Branch {
    pub site: Site,
    /// Whether the test fails unless it takes both sides. That holds for the ordered comparisons of reals that the
    /// author wrote, and their combinations. Kinks, equalities and tables are only searched.
    pub is_required: bool,
    pub is_table: bool,
    reg: Reg,
}

/// What one point does at one branch, over all elements and all steps of a loop.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub sides: Sides,
    /// The least distance between the two numbers that are compared.
    pub margin: f64,
}

/// A call's kernel and rule blocks in one graph, whose nodes keep the lines on which the author wrote them.
pub struct Probe {
    pub graph: Graph,
    pub branches: Vec<Branch>,
    /// The indices of the branches of each node, by its address.
    by_node: FxHashMap<*const Node, Vec<usize>>,
}

impl Probe {
    pub fn new(rule: &'static Rule, case: &Case) -> Result<Self> {
        let graph = build(case.graph.roles, || {
            let mut expanded = Vec::new();
            case.graph.walk(&declare(case.graph.input_types()), |node, operands| {
                let results = with_builder(|builder| builder.visit(node).push(&node.def, operands.into()));
                if let Some(call) = node.call().filter(|call| call.op.rule() == rule) {
                    expanded.extend(expand(call, &node.def.results, operands, &results));
                }
                Ok(results)
            })?;
            Ok(expanded)
        })?;
        let graph = graph.tidy();
        let mut probe = Self { graph: graph.clone(), branches: Vec::new(), by_node: FxHashMap::default() };
        probe.collect(&graph, rule, rule.has_own_derivative() && case.has_derivative());
        Ok(probe)
    }

    fn collect(&mut self, graph: &Graph, rule: &Rule, is_own: bool) {
        let (ends_loop, mut is_required) = (loop_conditions(graph), graph.table([]));
        let varies = graph.dependents(std::iter::repeat(true));
        for node in graph.steps().filter(|node| node.operands.iter().any(|&operand| varies[operand])) {
            for nested in node.region().iter().flat_map(|region| &region.graphs) {
                self.collect(nested, rule, is_own && !is_while(node));
            }
            let Some(call) = node.call().filter(|call| call.op.rule() != rule) else { continue };
            match &call.body {
                Body::Composite(body) if !call.op.rule().has_own_derivative() => {
                    self.collect(body, rule, false)
                }
                Body::Elementwise(program) if program.instrs.len() <= LONGEST_SEARCHED => {
                    let is_infinite =
                        |&operand: &ValueId| graph.nodes.splat(operand).is_some_and(|x| !x.re().is_finite());
                    let is_ordered = |reg: Reg| match program.instrs[reg].0 {
                        Instr::Compare(Compare::Lt | Compare::Le, a, _) => {
                            program.dtype(a).kind() == Kind::Real
                        }
                        Instr::Binary(Binary::And | Binary::Or, ..) => {
                            node.operands.iter().all(|&x| is_required[x])
                        }
                        _ => false,
                    };
                    let needs_both = is_own
                        && !ends_loop[node.first]
                        && !node.operands.iter().any(is_infinite)
                        && is_ordered(program.outputs[0]);
                    is_required[node.first] = needs_both;
                    for reg in
                        program.instrs.ids().filter(|&reg| choice(program, reg, |_| Literal::ZERO).is_some())
                    {
                        self.by_node.entry(node).or_default().push(self.branches.len());
                        let is_table = matches!(program.instrs[reg].0, Instr::Lookup(..));
                        self.branches.push(Branch {
                            site: node.site,
                            is_required: needs_both,
                            is_table,
                            reg,
                        });
                    }
                }
                _ => {}
            }
        }
    }

    /// Roughly how many micro-ops it takes to run the kernel and its rules at this point.
    pub fn cost(&self, inputs: &[Tensor]) -> usize {
        const PER_NODE: usize = 30;
        let mut cost = 0;
        _ = self.graph.interpret_with(&Vec::from_iter(inputs), &mut |node, operands, _| {
            cost += PER_NODE + node.def.results[0].size();
            evaluate_with(&node.def, operands, &mut |_, _, _| cost += 1)
        });
        cost
    }

    /// The outcome of each branch. If a kernel fails here, the branches after it take no side.
    pub fn observe(&self, inputs: &[Tensor]) -> Vec<Outcome> {
        let mut outcomes = vec![Outcome { sides: 0, margin: f64::INFINITY }; self.branches.len()];
        _ = self.graph.interpret_with(&Vec::from_iter(inputs), &mut |node, operands, _| {
            let own = self.by_node.get(&std::ptr::from_ref(node)).map_or(&[][..], Vec::as_slice);
            evaluate_with(&node.def, operands, &mut |_, reg, values| {
                for &index in own.iter().filter(|&&index| self.branches[index].reg == reg) {
                    let Some(Body::Elementwise(program)) = node.call().map(|call| &call.body) else {
                        continue;
                    };
                    // A comparison with a NaN is false, but that takes no side.
                    if let Some((side, margin)) =
                        choice(program, reg, |reg| values[reg]).filter(|(_, x)| !x.is_nan())
                    {
                        outcomes[index].sides |= 1 << (side % Sides::BITS);
                        outcomes[index].margin = outcomes[index].margin.min(margin.abs());
                    }
                }
            })
        });
        outcomes
    }
}

/// Emits the kernel as ops, and each rule block on tangents of 1. A part that fails is left out, since the check of
/// the derivative reports that.
fn expand(call: &Call, types: &[Type], operands: &[ValueId], results: &Values) -> Vec<ValueId> {
    let body = call.as_ops(types).ok().flatten();
    let mut outputs =
        body.map_or_else(Vec::new, |body| with_builder(|builder| builder.inline(&body, operands)));
    let declaration = &call.op.rule().0;
    let forward =
        if let Jvp::Block(block) = declaration.jvp { Some((block, &call.operands[..])) } else { None };
    let adjoints = declaration.transposes.iter().filter_map(|transpose| match transpose.adjoint {
        Adjoint::Block(block) => Some(block),
        _ => None,
    });
    for (block, seeded) in adjoints.chain(declaration.vjp).map(|block| (block, types)).chain(forward) {
        let one = |ty: &Type| match ty.dtype().is_differentiable() {
            true => Tangent::new(with_builder(|builder| builder.splat(Literal::ONE, ty.clone()))),
            false => Tangent::zero_of(ty.clone()),
        };
        let (values, seeds) =
            (operands.iter().chain(results).copied().map(Some), Vec::from_iter(seeded.iter().map(one)));
        let tangents = run_rule_block(("rule", block), (call, types), values, &seeds).unwrap_or_default();
        outputs.extend(tangents.iter().filter_map(|tangent| tangent.value().ok().flatten()));
    }
    outputs
}

/// If a micro-op chooses, the side that it takes and the difference that decides.
fn choice(program: &Program, reg: Reg, value: impl Fn(Reg) -> Literal) -> Option<(u32, f64)> {
    let difference = |a, b| if value(a).re() == value(b).re() { 0.0 } else { value(a).re() - value(b).re() };
    let margin = match program.instrs[reg] {
        (Instr::Compare(Compare::Lt | Compare::Le, a, b), _) => {
            return Some((value(reg).re() as u32, difference(a, b)));
        }
        (Instr::Binary(Binary::And | Binary::Or | Binary::Xor, ..), DType::Bool) => {
            return Some((value(reg).re() as u32, f64::INFINITY));
        }
        (Instr::Lookup(table, index), _) => {
            return Some((value(index).integer().clamp(0, table.last().into()) as u32, f64::INFINITY));
        }
        // An equality holds on the border between its two sides.
        (Instr::Compare(_, a, b) | Instr::Binary(Binary::Min | Binary::Max, a, b), _) => difference(a, b),
        (Instr::Unary(Unary::Abs, a) | Instr::Binary(Binary::CopySign, _, a), _) => value(a).re(),
        _ => return None,
    };
    Some((u32::from(margin < 0.0), margin))
}

pub fn is_while(node: &Node) -> bool {
    node.region().is_some_and(|region| matches!(region.control, Control::While { .. }))
}

/// Marks the bools that decide whether a `while_loop` takes its first step.
fn loop_conditions(graph: &Graph) -> IdVec<ValueId, bool> {
    let mut marks = graph.table([]);
    for node in graph.steps().rev() {
        let count = if is_while(node) { 1 } else { usize::from(marks[node.first]) * node.operands.len() };
        for &operand in &node.operands[..count] {
            marks[operand] |= graph.nodes.ty(operand).dtype() == DType::Bool;
        }
    }
    marks
}
