//! Strong zeros: a tangent or cotangent that is exactly zero stays zero, even times an infinity or a NaN.
//!
//! Derivative rules do not handle this themselves. A call that takes a tangent is still the same op, but its definition
//! is a guarded variant of the plain one. So listings and op counts match the formula, and a set needs no extra ops.

use std::iter::repeat_n;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use primula_ir::{Class, Program};

use super::{Body, Builder, Call, Def, Graph, Nodes, Strong, Values};
use crate::compile::{Cache, Limits, program_bytes};
use crate::declare::{Operator, Roles};
use crate::prelude::*;

/// Positions among the operands of a call.
pub(crate) type Positions = SmallVec<[usize; 2]>;

/// Caches `[original, guarded]` definitions by the original's address and the tangent positions. Holding the original
/// keeps its address from being reused.
pub(super) type GuardedCalls = FxHashMap<(usize, Positions), [Arc<Def>; 2]>;

/// A program's address, its inputs that are a tangent, and whether that is complex.
type GuardKey = (usize, SmallVec<[u32; 4]>, bool);

thread_local! {
    /// Each guarded program, after the original, which is held so that its address is not reused.
    static PROGRAMS: Cache<GuardKey, (Arc<Program>, Option<Arc<Program>>)> = Cache::new(Limits::bytes(1 << 20));
}

impl Builder {
    /// Adds a call in which the operands at these positions are tangents.
    #[inline]
    pub fn push_linear(&mut self, def: &Arc<Def>, operands: Values, tangents: Positions) -> Values {
        let is_plain = |call| scales_by_safe_constant(&self.nodes, self.roles, call, &operands, &tangents);
        if tangents.is_empty() || def.call().is_none_or(is_plain) {
            return self.push(def, operands);
        }
        let entry = self.guarded.entry((Arc::as_ptr(def).addr(), tangents.clone()));
        let [_, guarded] =
            entry.or_insert_with(|| [def.clone(), guarded(def, &tangents).unwrap_or(def.clone())]);
        let guarded = guarded.clone();
        self.push(&guarded, operands)
    }

    /// Inlines a graph whose marked inputs are tangents, and guards each call that scales a tangent.
    pub fn inline_linear(&mut self, graph: &Graph, inputs: &[ValueId], is_tangent: &[bool]) -> Values {
        let linear = graph.dependents(is_tangent.iter().copied());
        let mut values = graph.table(inputs.iter().copied());
        for node in graph.steps() {
            let operands = node.map_operands(|at| values[at]);
            let marks = node.operands.iter().map(|&at| linear[at]);
            self.visit(node);
            let results = match node.region() {
                Some(region) if marks.clone().any(|mark| mark) => {
                    let marks = region.dependents(marks).operands;
                    let graphs = region.graphs.iter().map(|graph| graph.with_guards(&marks));
                    self.region(region.with_graphs(graphs.collect()), operands)
                }
                _ => self.push_linear(&node.def, operands, marks.positions(|mark| mark).collect()),
            };
            node.results().zip(results).for_each(|(value, result)| values[value] = result);
        }
        graph.outputs.iter().map(|&output| values[output]).collect()
    }
}

impl Graph {
    fn with_guards(&self, is_tangent: &[bool]) -> Self {
        Builder::graph(self.roles, self.input_types(), |builder, inputs| {
            builder.inline_linear(self, inputs, is_tangent)
        })
    }

    /// Whether a call in this graph has guards that could change its result, given which of its operands are constants.
    pub(crate) fn needs_guard(&self, call: &Call, operands: &[ValueId]) -> bool {
        call.strong.is_some()
            && !matches!(call.body, Body::Array { class: None, .. })
            && !scales_by_safe_constant(&self.nodes, self.roles, call, operands, call.strong_operands())
    }
}

/// Whether the call is a product or quotient with a finite, nonzero constant operand. That cannot be `0·∞` or `0/0`, so
/// it needs no guard.
fn scales_by_safe_constant(
    nodes: &Nodes,
    roles: &Roles,
    call: &Call,
    operands: &[ValueId],
    tangents: &[usize],
) -> bool {
    let &[a, b] = operands else { return false };
    let is_safe =
        |value| nodes.splat(value).is_some_and(|x| x.re().is_finite() && x.im().is_finite() && !x.is_zero());
    let scales =
        || roles.plays(&call.op, Operator::Mul) || roles.plays(&call.op, Operator::Div) && tangents == [0];
    (is_safe(a) || is_safe(b)) && scales()
}

/// The variant of a call that also preserves the zeros of these operands, or `None` if the call needs no more guards.
fn guarded(def: &Arc<Def>, tangents: &[usize]) -> Option<Arc<Def>> {
    let call = def.call()?;
    let is_new = |operand: &usize| tangents.contains(operand) && !call.strong_operands().contains(operand);
    let groups = call.op.linear_groups(call.operands.len()).into_iter().map(|(_, group)| group);
    let groups = Vec::from_iter(groups.filter(|group| group.iter().any(is_new)));
    let mut operands = groups.concat();
    let body = match &call.body {
        Body::Elementwise(program) => {
            let mut guarded = None;
            for group in &groups {
                // A complex operand is two inputs of the program.
                let owners =
                    call.operands.iter().enumerate().flat_map(|(at, ty)| repeat_n(at, ty.dtype().parts()));
                let inputs =
                    (0..).zip(owners).filter(|(_, owner)| group.contains(owner)).map(|(input, _)| input);
                let is_complex = group.iter().any(|&at| call.operands[at].dtype().kind() == Kind::Complex);
                guarded = guarded_program(guarded.as_ref().unwrap_or(program), inputs.collect(), is_complex)
                    .or(guarded);
            }
            Body::Elementwise(guarded?)
        }
        Body::Composite(body) => {
            operands = tangents.iter().copied().filter(is_new).collect();
            let is_tangent = Vec::from_iter((0..call.operands.len()).map(|at| operands.contains(&at)));
            Body::Composite(Some(body.with_guards(&is_tangent)).filter(|guarded| !guarded.is_same(body))?)
        }
        Body::Array { run, class: class @ Some(Class::Contract(_)) }
            if !groups.is_empty() && def.results[0].dtype().is_differentiable() =>
        {
            Body::Array { run: run.clone(), class: class.clone() }
        }
        // A kernel keeps its own zeros. The mark tells its rule that its result is a tangent too.
        Body::Array { run, class: None } if !groups.is_empty() && def.results.len() == 1 => {
            Body::Array { run: run.clone(), class: None }
        }
        Body::Array { .. } | Body::Linearized(_) => return None,
    };
    operands.extend(call.strong_operands());
    operands.sort_unstable();
    operands.dedup();
    let plain = call.strong.as_ref().map_or(def, |strong| &strong.plain).clone();
    let strong = Some(Box::new(Strong { operands, plain, expansions: OnceLock::new() }));
    let call = Call { op: call.op.clone(), operands: call.operands.clone(), body, strong };
    Some(Def::of_call(call, def.results.clone()))
}

/// As [`Program::guarded`]. A program that calls a kernel is not cached, since that would keep the op's parameters alive.
fn guarded_program(
    program: &Arc<Program>,
    tangent: SmallVec<[u32; 4]>,
    is_complex: bool,
) -> Option<Arc<Program>> {
    let guard = || program.guarded(&tangent, is_complex).map(Arc::new);
    if !program.calls.is_empty() {
        return guard();
    }
    let make = || Ok(((program.clone(), guard()), 2 * program_bytes(program)));
    let key = (Arc::as_ptr(program).addr(), tangent.clone(), is_complex);
    PROGRAMS.with(|programs| programs.get_or_weigh(key, make)).ok()?.1
}
