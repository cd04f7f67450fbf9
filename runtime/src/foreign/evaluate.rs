//! Runs a graph on a foreign runtime, one op at a time.

use primula_ir::BLOCK;

use super::{Call, Feed, Node, Operation, Runtime};
use crate::declare::{Operator, Roles};
use crate::graph::{Control, Graph, PartialSums, Region};
use crate::prelude::*;
use crate::trace::{apply_to_values, build, declare, reshape};

impl Graph {
    /// Computes the outputs with a runtime's own ops. Each value is dropped after its last use.
    ///
    /// A `scan` needs the runtime to have `slice`, `reshape` and `concatenate`.
    pub fn evaluate<R: Runtime + ?Sized>(
        &self,
        runtime: &mut R,
        inputs: &[&R::Tensor],
    ) -> Result<Vec<R::Tensor>> {
        check_inputs(self, runtime, inputs)
            .and_then(|()| evaluate(self, runtime, inputs))
            .map_err(|e| e.within("evaluate"))
    }
}

pub(super) fn check_inputs<R: Runtime + ?Sized>(
    graph: &Graph,
    runtime: &R,
    inputs: &[&R::Tensor],
) -> Result<()> {
    let types = graph.input_types();
    Type::check_count("input", inputs.len(), &types)?;
    (0..).zip(&types).try_for_each(|(at, ty)| ty.check_is("input", at, &runtime.type_of(inputs[at])))
}

/// Checks the types of a runtime's results. A mistake in the runtime would otherwise show far from its cause, or not at
/// all.
pub(super) fn check_results<R: Runtime + ?Sized>(
    runtime: &R,
    results: &[R::Tensor],
    types: &[Type],
) -> Result<()> {
    let given = Vec::from_iter(results.iter().map(|result| runtime.type_of(result)));
    ensure!(given == types, "the runtime gives ({}), not ({})", list(&given), list(types));
    Ok(())
}

pub(super) fn evaluate<R: Runtime + ?Sized>(
    graph: &Graph,
    runtime: &mut R,
    inputs: &[&R::Tensor],
) -> Result<Vec<R::Tensor>> {
    let mut uses = vec![0_usize; graph.nodes().next_back().map_or(inputs.len(), |node| node.results().end)];
    graph.nodes().flat_map(|node| node.operands()).chain(graph.outputs()).for_each(|value| uses[value] += 1);
    let mut values = Vec::from_iter(inputs.iter().map(|&input| Some(input.clone())));
    for node in graph.nodes() {
        let operands = Vec::from_iter(node.operands().filter_map(|operand| values[operand].as_ref()));
        let results = Evaluator { runtime, roles: graph.roles }.node(node, &operands)?;
        for (result, value) in results.into_iter().zip(node.results()) {
            values.push((uses[value] > 0).then_some(result));
        }
        for operand in node.operands() {
            uses[operand] -= 1;
            values[operand].take_if(|_| uses[operand] == 0);
        }
    }
    Ok(graph.outputs().filter_map(|output| values[output].clone()).collect())
}

struct Evaluator<'r, R: ?Sized> {
    runtime: &'r mut R,
    roles: &'static Roles,
}

impl<R: Runtime + ?Sized> Evaluator<'_, R> {
    fn node(&mut self, node: Node<'_>, operands: &[&R::Tensor]) -> Result<Vec<R::Tensor>> {
        // If every guarded expansion fails, fall back to the plain op, which reports any failure that the guards did
        // not cause.
        let run = |guarded| evaluate(guarded, self.runtime, operands).ok();
        if let Some(results) = node.expansions().iter().find_map(run) {
            return Ok(results);
        }
        let types = node.result_types();
        let constant = match node.unguarded()? {
            Operation::Fill(scalar) => self.runtime.fill(&scalar, &types[0]),
            Operation::Constant(tensor) => self.runtime.upload(tensor),
            Operation::Call(call) => return self.call(call, operands).map_err(|error| error.within(call)),
            Operation::Graph(graph) => return evaluate(&graph, self.runtime, operands),
            Operation::Cond { if_true, if_false } => {
                let holds = self.runtime.is_true(operands[0]).map_err(|error| error.within("cond"))?;
                return evaluate(if holds { if_true } else { if_false }, self.runtime, operands);
            }
            Operation::Scan { .. } | Operation::While { .. } => {
                return self.repeat(node.node.region().expect("a loop is a region"), operands, types);
            }
        };
        let results = constant.map(|constant| vec![constant]);
        let checked =
            results.and_then(|results| check_results(self.runtime, &results, types).map(|()| results));
        checked.map_err(|error| error.within(format_args!("a constant of type {}", types[0])))
    }

    fn call(&mut self, call: Call<'_>, operands: &[&R::Tensor]) -> Result<Vec<R::Tensor>> {
        match (self.runtime.execute(call, operands)?, call.body()) {
            (Some(results), _) => {
                check_results(self.runtime, &results, call.result_types()).map(|()| results)
            }
            (None, Some(body)) => evaluate(body, self.runtime, operands),
            (None, None) => {
                bail!(ErrorKind::MissingOp => "the runtime lacks the op `{}`", call.rule().name())
            }
        }
    }

    fn repeat(&mut self, region: &Region, operands: &[&R::Tensor], types: &[Type]) -> Result<Vec<R::Tensor>> {
        let (control, step, feeds) = (region.control, &region.graphs[0], &region.feeds);
        let (mut carries, mut stacks) = (vec![None; types.len()], vec![Vec::new(); types.len()]);
        for (&operand, feed) in operands.iter().zip(feeds) {
            if let Feed::Carried(result) = *feed {
                carries[result] = Some(operand.clone());
            }
        }
        let mut sums =
            Vec::from_iter(region.long_sums().into_iter().map(|(_, sum)| (sum.output, PartialSums::new())));
        for turn in 0..control.max_trips() {
            for (result, blocks) in sums.iter_mut().filter(|_| turn % BLOCK == BLOCK - 1) {
                let ty = &types[*result];
                let zeros = self.runtime.fill(&Tensor::of_literal(Literal::ZERO, ty.dtype()), ty)?;
                let block = carries[*result].replace(zeros).expect("a sum is carried");
                blocks.push(block, |a, b| self.add(a, b))?;
            }
            let index = control.index(turn);
            let blame = |error| control.blame(index, error);
            let inputs = operands.iter().zip(feeds).map(|(&operand, feed)| match *feed {
                Feed::Sliced => self.row(operand, index),
                Feed::Carried(result) => Ok(carries[result].as_ref().unwrap_or(operand).clone()),
                _ => Ok(operand.clone()),
            });
            let inputs = inputs.collect::<Result<Vec<_>>>().map_err(blame)?;
            if control.has_predicate() && !self.runtime.is_true(&inputs[0]).map_err(blame)? {
                break;
            }
            let outputs = evaluate(step, self.runtime, &Vec::from_iter(&inputs)).map_err(blame)?;
            for (result, output) in outputs.into_iter().enumerate() {
                match &mut carries[result] {
                    Some(carry) => *carry = output,
                    None => stacks[result].push(output),
                }
            }
        }
        for (result, blocks) in sums {
            let last = carries[result].take().expect("a sum is carried");
            carries[result] = Some(blocks.total(last, |a, b| self.add(a, b))?);
        }
        if let Control::While { bound: Some(_), .. } = control
            && let Some(last) = region.condition().and_then(|result| carries[result].as_ref())
            && self.runtime.is_true(last).map_err(|error| error.within(control.name()))?
        {
            return Err(control.unfinished());
        }
        let results = carries.into_iter().zip(stacks).zip(types).map(|((carry, mut rows), ty)| {
            if control.is_reversed() {
                rows.reverse();
            }
            carry.map_or_else(|| self.stack(&rows, ty).map_err(|error| error.within(control.name())), Ok)
        });
        results.collect()
    }

    fn add(&mut self, a: &R::Tensor, b: &R::Tensor) -> Result<R::Tensor> {
        self.apply(&[a, b], |terms| apply_to_values(Operator::Add, terms))
    }

    fn row(&mut self, array: &R::Tensor, index: usize) -> Result<R::Tensor> {
        let ty = self.runtime.type_of(array);
        let (mut start, mut stop) = (vec![0; ty.rank()], ty.shape().to_vec());
        (start[0], stop[0]) = (index, index + 1);
        let slice = self.roles.slice((start, stop, vec![1; ty.rank()]))?;
        self.apply(&[array], |array| reshape(apply_to_values(slice, array)?, ty.unstacked().shape()))
    }

    fn stack(&mut self, rows: &[R::Tensor], ty: &Type) -> Result<R::Tensor> {
        if rows.is_empty() {
            return self.runtime.upload(&Tensor::zeros(ty)?);
        }
        let (concatenate, row_type) = (self.roles.concatenate((0,))?, ty.unstacked().stacked(1));
        self.apply(&Vec::from_iter(rows), |rows| {
            let rows = rows.iter().map(|&row| reshape(row, row_type.shape()));
            apply_to_values(concatenate, &rows.collect::<Result<Vec<_>>>()?)
        })
    }

    /// Traces `ops` into a small graph with one output, and evaluates it on the runtime.
    fn apply(
        &mut self,
        operands: &[&R::Tensor],
        ops: impl FnOnce(&[ValueId]) -> Result<ValueId>,
    ) -> Result<R::Tensor> {
        let types = Vec::from_iter(operands.iter().map(|operand| self.runtime.type_of(operand)));
        let graph = build(self.roles, || Ok(vec![ops(&declare(types))?]))?;
        Ok(evaluate(&graph, self.runtime, operands)?.remove(0))
    }
}
