//! Batching (`vmap`). Inside the pass, a value that differs between examples has its batch axis first.

use super::{regions, strong};
use crate::declare::{Inputs, Kernel};
use crate::graph::{Body, Call, Control, Feed, Graph, Node, Values};
use crate::prelude::*;
use crate::trace::{
    BatchArgs, Var, apply_linear, broadcast, build, declare, enter_block, expanding, graph_of, move_axis,
    place_axes, push_region, reuse_saved, run_block, type_of, with_builder, zeros,
};

#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub size: usize,
    /// Whether a loop may run on one example after another. That copies each example's arrays once.
    pub may_serialize: bool,
}

impl Batch {
    pub fn of(size: usize) -> Self {
        Self { size, may_serialize: true }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Batched {
    pub value: ValueId,
    /// Whether the value has a batch axis. If not, all the examples share it.
    pub is_mapped: bool,
}

impl Batched {
    pub fn mapped(value: ValueId) -> Self {
        Self { value, is_mapped: true }
    }

    pub fn shared(value: ValueId) -> Self {
        Self { value, is_mapped: false }
    }

    /// The value with a leading batch axis. A shared value is broadcast.
    pub fn spread(self, size: usize) -> Result<ValueId> {
        if self.is_mapped {
            Ok(self.value)
        } else {
            broadcast(self.value, &type_of(self.value).stacked(size))
        }
    }

    /// The value in a shape that broadcasts against a batch of examples of this rank.
    pub fn aligned(self, rank: usize) -> Result<ValueId> {
        let ty = type_of(self.value);
        if !self.is_mapped || ty.rank() > rank {
            return Ok(self.value);
        }
        let (shape, added) = (ty.shape(), rank + 1 - ty.rank());
        let places = [0].into_iter().chain(1 + added..=rank).collect();
        place_axes(self.value, [&shape[..1], &vec![1; added], &shape[1..]].concat().into(), places)
    }
}

impl Graph {
    /// The same function of a batch of `size` examples, with no loop over them.
    ///
    /// Each input gains an axis of that extent at its position in `axes`, or is shared by all the examples if
    /// that is `None`. Each output gains a first axis. An array op with no `batch!` is called once per example.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let dot = trace([Type::i32([2]), Type::i32([2])], |[a, b]| (a * b).sum())?;
    /// let each_row = dot.vmap(2, &[Some(0), None])?.compile()?;
    /// assert_eq!(each_row.run(&[&[[1, 2], [3, 4]].into(), &[10, 1].into()])?, [[12, 34].into()]);
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn vmap(&self, size: usize, axes: &[Option<usize>]) -> Result<Graph> {
        vmap(self, size, axes).map_err(|error| error.within("vmap"))
    }
}

fn vmap(graph: &Graph, size: usize, axes: &[Option<usize>]) -> Result<Graph> {
    let (given, expected) = (axes.len(), graph.input_count);
    ensure!(given == expected, "`axes` has length {given}, but the graph has {}", count(expected, "input"));
    let types = graph.input_types().into_iter().zip(axes).enumerate().map(|(position, (ty, &axis))| {
        if let Some(axis) = axis {
            ensure!(axis <= ty.rank(), "a batch of input {position}, {ty}, has no axis {axis}");
        }
        let ty = with_batch_axis(&ty, size, axis);
        ty.check_size().map(|()| ty)
    });
    let types = types.collect::<Result<Vec<_>>>()?;
    build(graph.roles, || {
        let inputs = declare(types).into_iter().zip(axes).map(|(input, &axis)| batch_first(input, axis));
        map(graph, &inputs.collect::<Result<Vec<_>>>()?, Batch::of(size))
    })
}

fn with_batch_axis(ty: &Type, size: usize, axis: Option<usize>) -> Type {
    let mut extents = ty.shape().to_vec();
    axis.into_iter().for_each(|axis| extents.insert(axis, size));
    ty.with_shape(extents)
}

fn batch_first(value: ValueId, axis: Option<usize>) -> Result<Batched> {
    axis.map_or(Ok(Batched::shared(value)), |axis| move_axis(value, axis, 0).map(Batched::mapped))
}

/// Inlines the batched form of `graph` into the graph being built. Every output gets a leading batch axis.
pub(super) fn map(graph: &Graph, inputs: &[Batched], whole: Batch) -> Result<Vec<ValueId>> {
    if whole.size == 0 {
        return Ok(graph.output_types().iter().map(|ty| zeros(&ty.stacked(0))).collect());
    }
    batch(graph, inputs, whole)?.into_iter().map(|output| output.spread(whole.size)).collect()
}

/// Like [`map`], but shared outputs stay shared. The batch must not be empty.
pub(super) fn batch(graph: &Graph, inputs: &[Batched], whole: Batch) -> Result<Vec<Batched>> {
    graph.walk(inputs, |node, operands| {
        with_builder(|builder| _ = builder.visit(node));
        let is_mapped = operands.iter().any(|operand| operand.is_mapped);
        match (node.call(), node.region()) {
            (Some(call), _) if is_mapped => {
                with_builder(|builder| builder.site = builder.site.batched());
                expanding(false, || batch_call(node, call, operands, whole))
                    .map_err(|error| call.blame(error))
            }
            (_, Some(region)) if is_mapped => regions::batch(region, operands, whole),
            _ => {
                let operands = operands.iter().map(|operand| operand.value).collect();
                let results = with_builder(|builder| builder.push(&node.def, operands));
                Ok(results.into_iter().map(Batched::shared).collect())
            }
        }
    })
}

fn batch_call(node: &Node, call: &Call, operands: &[Batched], whole: Batch) -> Result<Vec<Batched>> {
    let (rule, types, size) = (call.op.rule(), &node.def.results, whole.size);
    let one_at_a_time = |control| {
        let feed = |operand: &Batched| if operand.is_mapped { Feed::Sliced } else { Feed::Fixed };
        let wires = Vec::from_iter(operands.iter().map(|operand| (operand.value, feed(operand))));
        let example = graph_of(call.operands.to_vec(), |inputs| {
            Ok(with_builder(|builder| builder.visit(node).push(&node.def, inputs.into())).to_vec())
        });
        push_region(control, vec![example?], &wires)
    };
    let results = match (&call.body, &rule.0.kernel) {
        (Body::Elementwise(_), _) => {
            let operands = operands.iter().map(|operand| operand.aligned(types[0].rank()));
            apply_linear(call.op.clone(), &operands.collect::<Result<Values>>()?, call.strong_operands())?
        }
        (Body::Composite(body), _) if !rule.has_own_derivative() => return batch(body, operands, whole),
        (Body::Composite(_) | Body::Linearized(_), _) => one_at_a_time(Control::Map { size })?,
        (Body::Array { .. }, Kernel::Array { batch: Some(block), .. }) => {
            let axes = Vec::from_iter(operands.iter().map(|operand| operand.is_mapped.then_some(0)));
            let arguments = Vec::from_iter(operands.iter().map(|operand| Some(operand.value)));
            let mut results = Vec::new();
            let is_tangent = |at| call.strong_operands().contains(&at);
            let values = strong::inherit(&arguments, is_tangent, |arguments| {
                let shared =
                    arguments.iter().zip(&axes).map(|(&value, axis)| value.filter(|_| axis.is_none()));
                reuse_saved(call, &Vec::from_iter(shared))?;
                let given = run_block("`batch!`", || {
                    let _block = enter_block(&call.op);
                    let inputs = Vec::from_iter(arguments.iter().flatten().copied().map(Var::new));
                    block(&call.op, &BatchArgs { inputs: Inputs::new(&call.op, &inputs), axes: &axes })
                })?;
                results = fit_all(&given, types, size)?;
                Ok(results.iter().map(|result| Some(result.value)).collect())
            })?;
            let guarded = results.into_iter().zip(values.into_iter().flatten());
            return Ok(guarded.map(|(result, value)| Batched { value, ..result }).collect());
        }
        (Body::Array { .. }, _) => one_at_a_time(Control::over_examples(size))?,
    };
    Ok(results.into_iter().map(Batched::mapped).collect())
}

/// Checks the outputs of a `batch!` block against one example's result types, and moves their batch axes first.
fn fit_all(given: &[(Var, Option<usize>)], types: &[Type], size: usize) -> Result<Vec<Batched>> {
    let expected = types.len();
    ensure!(given.len() == expected, "its `batch!` gives {}, not {expected}", count(given.len(), "output"));
    let results = given.iter().zip(types).map(|(&(output, axis), ty)| {
        let (value, found) = (output.value()?, output.ty());
        ensure!(
            axis <= Some(ty.rank()) && found == with_batch_axis(ty, size, axis),
            "its `batch!` gives {found} with the batch axis {axis:?}, for {size} results of type {ty}"
        );
        batch_first(value, axis)
    });
    results.collect()
}
