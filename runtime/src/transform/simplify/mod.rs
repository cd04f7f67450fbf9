//! The simplifier. It rebuilds a graph node by node, folding [`constants`], applying [`identities`] and simplifying
//! [`regions`]. The builder adds CSE and dead code elimination, as it does for every graph.

mod constants;
mod identities;
mod regions;

use primula_ir::Operation;

use self::constants::{fold, fold_splats};
use crate::graph::{Body, Builder, Call, Graph, Node, Values};
use crate::prelude::*;

/// What [`Graph::simplify_with`] may do. The default is what [`simplify`](Graph::simplify) does.
#[derive(Clone, Debug, Default)]
pub struct SimplifyOptions {
    is_algebraic: bool,
}

impl SimplifyOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to rewrite as for real numbers: `x + 0` is `x`; `x * 0`, `0 / x`, `x - x` and `x + (-x)` are 0;
    /// `x / x` and `x * (1 / x)` are 1. That changes results where there is a NaN, an infinity or a zero.
    #[must_use]
    pub fn algebraic(self, is_algebraic: bool) -> Self {
        Self { is_algebraic }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// A quick pass over a graph that will still be read and differentiated, so composites are not inlined.
    Tidy,
    /// Every rewrite that preserves derivatives.
    Simplify {
        is_algebraic: bool,
    },
    Compile,
}

impl Graph {
    /// The same function and derivatives, bit for bit, with no rewrite left to make.
    ///
    /// It folds constants, applies identities such as `x * 1` and `-(-x)`, resolves branches on constants, hoists loop
    /// invariants, and removes loop carries that no output reads. Compiling does not need it.
    #[must_use]
    pub fn simplify(&self) -> Self {
        self.simplify_with(&SimplifyOptions::new())
    }

    /// [`simplify`](Self::simplify) with other options than the default.
    #[must_use]
    pub fn simplify_with(&self, &SimplifyOptions { is_algebraic }: &SimplifyOptions) -> Self {
        let mut graph = self.clone();
        loop {
            let simpler = graph.rewritten(Goal::Simplify { is_algebraic });
            if simpler.is_same(&graph) {
                return graph;
            }
            graph = simpler;
        }
    }

    /// Folds ops on splats, and drops factors of one.
    pub(crate) fn tidy(&self) -> Self {
        self.rewritten(Goal::Tidy)
    }

    /// Inlines the graph into `builder` with the rewrites of [`tidy`](Self::tidy), and returns its outputs.
    pub(super) fn inline_tidily(&self, builder: &mut Builder, inputs: &[ValueId]) -> Values {
        rewrite(builder, self, inputs, Goal::Tidy)
    }

    /// Like [`tidy`](Self::tidy), but also folds other small constants, and inlines composites, losing their rules.
    pub(crate) fn inlined(&self) -> Self {
        self.rewritten(Goal::Compile)
    }

    fn rewritten(&self, goal: Goal) -> Self {
        let is_constant = |value| {
            matches!(self.nodes.owner(value).def.operation, Operation::Splat(_) | Operation::Constant(_))
        };
        let is_one = |value| self.nodes.splat(value).is_some_and(|splat| splat.re() == 1.0);
        let may_change = |node: &Node| {
            node.region().is_some()
                || node.call().is_some_and(|call| {
                    goal == Goal::Compile
                        && (node.def.meta.is_distinct || matches!(call.body, Body::Composite(_)))
                        || node.operands.iter().copied().all(is_constant)
                        || node.operands.iter().copied().any(is_one)
                })
        };
        if !matches!(goal, Goal::Simplify { .. }) && !self.steps().any(may_change) {
            return self.clone();
        }
        let graph = self.prune();
        let graph = Builder::graph(self.roles, self.input_types(), |builder, inputs| {
            rewrite(builder, &graph, inputs, goal)
        });
        graph.prune()
    }
}

fn rewrite(builder: &mut Builder, graph: &Graph, inputs: &[ValueId], goal: Goal) -> Values {
    builder.is_final |= goal == Goal::Compile;
    let mut values = graph.table(inputs.iter().copied());
    for node in graph.steps() {
        let operands = node.map_operands(|operand| values[operand]);
        builder.visit(node);
        let simpler = match &node.def.operation {
            Operation::Call(call) => rewrite_call(builder, node, call, &operands, goal),
            Operation::Region(region) => Some(regions::simplify(builder, region, &operands, goal)),
            _ => None,
        };
        let set = |(value, result)| values[value] = result;
        match simpler {
            Some(results) => node.results().zip(results).for_each(set),
            None => node.results().zip(builder.add(&node.def, operands).results()).for_each(set),
        }
    }
    graph.outputs.iter().map(|&output| values[output]).collect()
}

/// Inlines the body of a call. Its nodes get the source location of that call.
fn expand(builder: &mut Builder, body: &Graph, operands: &[ValueId]) -> Values {
    let was_pinned = std::mem::replace(&mut builder.is_pinned, true);
    let results = rewrite(builder, body, operands, Goal::Compile);
    builder.is_pinned = was_pinned;
    results
}

fn rewrite_call(
    builder: &mut Builder,
    node: &Node,
    call: &Call,
    operands: &[ValueId],
    goal: Goal,
) -> Option<Values> {
    let types = &node.def.results;
    match &call.body {
        Body::Composite(body) if goal == Goal::Compile => return Some(expand(builder, body, operands)),
        // If the transpose fails, the node stays, and `flatten` reports the error.
        Body::Linearized(linearized) if goal == Goal::Compile => {
            return linearized.forward().ok().map(|body| expand(builder, &body, operands));
        }
        _ => {}
    }
    let apply_identity = |builder: &mut Builder| match goal {
        Goal::Simplify { is_algebraic } => {
            identities::apply(builder, call, &types[0], operands, is_algebraic)
        }
        _ => identities::drop_unit_factor(builder, call, &types[0], operands),
    };
    fold_splats(builder, call, types, operands)
        .or_else(|| Some(smallvec![apply_identity(builder)?]))
        .or_else(|| if goal == Goal::Tidy { None } else { fold(builder, node, operands) })
}
