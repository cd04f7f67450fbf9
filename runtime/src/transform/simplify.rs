//! Rewrites that keep IEEE results. Rebuilding a graph also shares equal nodes and drops dead ones, as every
//! way of building one does.

use smallvec::smallvec;

use crate::array::{Kind, Literal, Tensor, Type};
use crate::graph::{Body, Builder, Call, Def, Graph, Node, Operation, ValueId, Values};
use crate::lane::Evaluator;
use crate::primitive::{Class, Operator};
use crate::reference;

/// Larger constants are left to the tape, where they fuse and take no memory between runs.
const LARGEST_FOLDED: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// A graph that is still read and differentiated, so its composites stay.
    Tidy,
    Compile,
}

impl Graph {
    /// Folds ops on filled constants, and drops factors of one.
    pub(crate) fn tidy(&self) -> Self {
        self.simplify(Goal::Tidy)
    }

    /// Copies the graph into another as [`tidy`](Self::tidy) would, and returns its outputs.
    pub(super) fn inline_tidily(&self, builder: &mut Builder, inputs: &[ValueId]) -> Values {
        rewrite(builder, self, inputs, Goal::Tidy)
    }

    /// Also inlines composites, which forgets their rules, and folds other small constants.
    pub(crate) fn flatten(&self) -> Self {
        self.simplify(Goal::Compile)
    }

    fn simplify(&self, goal: Goal) -> Self {
        let is_constant = |value| {
            matches!(self.nodes.owner(value).def.operation, Operation::Splat(_) | Operation::Constant(_))
        };
        let is_one = |value| self.nodes.splat(value).is_some_and(|splat| splat.re() == 1.0);
        let may_change = |node: &Node| {
            node.call().is_some_and(|call| {
                goal == Goal::Compile && matches!(call.body, Body::Composite(_) | Body::Linearized(_))
                    || node.operands.iter().copied().all(is_constant)
                    || node.operands.iter().copied().any(is_one)
            })
        };
        if !self.steps().any(may_change) {
            return self.clone();
        }
        let mut builder = Builder::new(self.roles);
        let inputs: Vec<_> = self.input_types().into_iter().map(|ty| builder.input(ty)).collect();
        let outputs = rewrite(&mut builder, self, &inputs, goal);
        Self { strong_zeros: self.strong_zeros, ..builder.finish(&outputs) }
    }
}

fn rewrite(builder: &mut Builder, graph: &Graph, inputs: &[ValueId], goal: Goal) -> Values {
    let mut values = graph.table(inputs.iter().copied());
    for node in graph.steps() {
        let operands = node.map_operands(|operand| values[operand]);
        let simpler = node.call().and_then(|call| match &call.body {
            Body::Composite(body) if goal == Goal::Compile => Some(rewrite(builder, body, &operands, goal)),
            // If this fails, the node stays, and lowering reports why.
            Body::Linearized(linearized) if goal == Goal::Compile => {
                linearized.forward().ok().map(|body| rewrite(builder, &body, &operands, goal))
            }
            _ => fold_splats(builder, call, &node.def.results, &operands)
                .or_else(|| drop_unit_factor(builder, call, &node.def.results[0], &operands))
                .or_else(|| if goal == Goal::Compile { fold(builder, node, &operands) } else { None }),
        });
        let set = |(value, result)| values[value] = result;
        match simpler {
            Some(results) => node.results().zip(results).for_each(set),
            None => node.results().zip(builder.add(&node.def, operands).results()).for_each(set),
        }
    }
    graph.outputs.iter().map(|&output| values[output]).collect()
}

/// An elementwise op or a view of filled constants is one itself, at any size.
fn fold_splats(builder: &mut Builder, call: &Call, types: &[Type], operands: &[ValueId]) -> Option<Values> {
    let splats = operands.iter().map(|&operand| builder.nodes.splat(operand));
    let splats = splats.clone().all(|splat| splat.is_some()).then(|| Vec::from_iter(splats.flatten()))?;
    match &call.body {
        Body::Elementwise(program) => {
            let inputs: Vec<_> = splats.into_iter().flat_map(Literal::parts).collect();
            let mut evaluator = Evaluator::new(program);
            let mut parts = evaluator.run(&inputs).ok()?;
            let splat = |ty: &Type| builder.splat(Literal::from_parts(ty.dtype(), &mut parts), ty.clone());
            Some(types.iter().map(splat).collect())
        }
        Body::Array { class: Some(Class::View(_) | Class::Reshape), .. } => {
            Some(smallvec![builder.splat(splats[0], types[0].clone())])
        }
        _ => None,
    }
}

/// `1 * x` is `x`, except for complex numbers, where it can turn an infinity into NaN.
fn drop_unit_factor(builder: &Builder, call: &Call, result: &Type, operands: &[ValueId]) -> Option<Values> {
    let &[a, b] = operands else { return None };
    if !builder.roles.plays(&call.op, Operator::Mul) || result.dtype().kind() == Kind::Complex {
        return None;
    }
    let one = Some(Literal::ONE.cast(result.dtype()));
    let is_unit = |&(unit, other): &_| builder.nodes.splat(unit) == one && builder.nodes.ty(other) == result;
    [(a, b), (b, a)].into_iter().find(is_unit).map(|(_, other)| smallvec![other])
}

/// Evaluates a small op on constants. One that fails is left to fail when the tape runs.
fn fold(builder: &mut Builder, node: &Node, operands: &[ValueId]) -> Option<Values> {
    let types = node.def.results.iter().chain(&node.call()?.operands);
    if types.into_iter().any(|ty| ty.size() > LARGEST_FOLDED) {
        return None;
    }
    let constants = operands.iter().map(|&operand| &builder.nodes.owner(operand).def);
    if constants.clone().any(|def| !matches!(def.operation, Operation::Splat(_) | Operation::Constant(_))) {
        return None;
    }
    let tensors: Vec<Tensor> =
        constants.map(|def| reference::evaluate(def, &[]).ok()?.pop()).collect::<Option<_>>()?;
    let results = reference::evaluate(&node.def, &tensors.iter().collect::<Vec<_>>()).ok()?;
    Some(results.into_iter().map(|tensor| builder.push(&Def::constant(tensor), Values::new())[0]).collect())
}
