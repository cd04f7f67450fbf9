//! A backward pass for a foreign runtime's tensors.

use std::fmt;
use std::panic::Location;

use super::GradientSlots;
use super::evaluate::{check_inputs, check_results};
use crate::autograd::{BackwardOptions, Executor, Link, backward, record};
use crate::compile::Function;
use crate::compile::signatures::{self, OperandKey};
use crate::declare::{Op, Primitive};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::Target;

/// Runs ops and graphs on a runtime, and records in their results what a backward pass will need.
///
/// A recorder has no state besides the runtime. So one may be created for each call, and values pass freely between
/// recorders.
#[derive(Debug)]
pub struct Recorder<R> {
    runtime: Adapter<R>,
}

/// A runtime's tensor with its history. The history lives as long as any value that is computed from the tensor.
pub struct Recorded<R: GradientSlots> {
    tensor: R::Tensor,
    link: Option<Link<R::Tensor, R::Slot>>,
}

impl<R: GradientSlots> Recorder<R> {
    /// Wraps a runtime.
    pub fn new(runtime: R) -> Self {
        Self { runtime: Adapter(runtime) }
    }

    /// The runtime.
    pub fn runtime(&self) -> &R {
        &self.runtime.0
    }

    /// The runtime, mutably.
    pub fn runtime_mut(&mut self) -> &mut R {
        &mut self.runtime.0
    }

    /// A value whose gradients go to a slot, or an error if its elements are not floats.
    pub fn leaf(&self, tensor: R::Tensor, slot: R::Slot) -> Result<Recorded<R>> {
        let link = Link::leaf(slot, self.runtime.type_of(&tensor)).map_err(|error| error.within("leaf"))?;
        Ok(Recorded { tensor, link: Some(link) })
    }

    /// Runs an op, such as `ops::Mul` or `ops::ReduceSum::new([0])`. The results keep only those declared residuals
    /// that are needed for the gradients of operands with a history.
    #[track_caller]
    pub fn apply<P: Primitive>(&mut self, op: P, operands: &[&Recorded<R>]) -> Result<Vec<Recorded<R>>> {
        let (rule, caller) = (&P::RULE.0, Location::caller());
        let types = Vec::from_iter(operands.iter().map(|operand| self.runtime.type_of(&operand.tensor)));
        let single = rule.inputs.iter().filter(|slot| !slot.many).count();
        ensure!(
            types.len() == single || types.len() > single && single < rule.inputs.len(),
            "`{}` cannot take {}",
            rule.signature,
            count(types.len(), "operand")
        );
        signatures::op((rule.roles)(), &Target::Op(Op::new(op)), types.iter().map(OperandKey::Typed))
            .and_then(|instance| self.record(&instance.function, operands, caller))
            .map_err(|error| error.or_at(caller))
    }

    /// Runs a graph as one node of the history. The node saves the inputs, outputs and costly values (such as matrix
    /// products) that the derivative reads. The backward pass rematerializes the rest.
    #[track_caller]
    pub fn call(&mut self, graph: &Graph, inputs: &[&Recorded<R>]) -> Result<Vec<Recorded<R>>> {
        let caller = Location::caller();
        check_inputs(graph, self.runtime(), &Vec::from_iter(inputs.iter().map(|input| &input.tensor)))
            .and_then(|()| self.record(&*signatures::graph(graph)?, inputs, caller))
            .map_err(|error| error.within("call").or_at(caller))
    }

    /// Accumulates the gradient of a real scalar in the slot of each leaf that it depends on.
    ///
    /// The history is freed on the way, so a second pass through any of it is an error.
    pub fn backward(&mut self, value: &Recorded<R>) -> Result<()> {
        self.backward_with(value, BackwardOptions::new())
    }

    /// Like [`backward`](Self::backward), with options to give a seed or to keep the history.
    pub fn backward_with(&mut self, value: &Recorded<R>, options: BackwardOptions<R::Tensor>) -> Result<()> {
        backward(&mut self.runtime, &value.tensor, value.link.as_ref(), options)
            .map_err(|error| error.within("backward"))
    }

    fn record(
        &mut self,
        function: &Function,
        operands: &[&Recorded<R>],
        caller: &'static Location<'static>,
    ) -> Result<Vec<Recorded<R>>> {
        let tensors = Vec::from_iter(operands.iter().map(|operand| &operand.tensor));
        let links = operands.iter().map(|operand| operand.link.as_ref());
        let mut results = Vec::new();
        let output = |tensor, link| results.push(Recorded { tensor, link });
        record(&mut self.runtime, function, &tensors, links, Some(caller), output)?;
        Ok(results)
    }
}

impl<R: GradientSlots> Recorded<R> {
    /// A value with no history.
    pub fn constant(tensor: R::Tensor) -> Self {
        Self { tensor, link: None }
    }

    /// The runtime's tensor.
    pub fn tensor(&self) -> &R::Tensor {
        &self.tensor
    }

    /// Whether the value depends on a leaf.
    pub fn requires_grad(&self) -> bool {
        self.link.is_some()
    }

    /// Its slot, if it is a leaf.
    pub fn slot(&self) -> Option<&R::Slot> {
        self.link.as_ref()?.slot()
    }
}

impl<R: GradientSlots> Clone for Recorded<R> {
    fn clone(&self) -> Self {
        Self { tensor: self.tensor.clone(), link: self.link.clone() }
    }
}

impl<R: GradientSlots<Tensor: fmt::Debug>> fmt::Debug for Recorded<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorded")
            .field("tensor", &self.tensor)
            .field("requires_grad", &self.requires_grad())
            .finish()
    }
}

#[derive(Debug)]
struct Adapter<R>(R);

impl<R: GradientSlots> Executor for Adapter<R> {
    type Array = R::Tensor;
    type Slot = R::Slot;

    fn type_of(&self, array: &R::Tensor) -> Type {
        self.0.type_of(array)
    }

    fn array(&mut self, tensor: Tensor) -> Result<R::Tensor> {
        self.0.upload(&tensor)
    }

    fn run(
        &mut self,
        function: &Function,
        operands: &[&R::Tensor],
        result: &mut dyn FnMut(R::Tensor),
    ) -> Result<()> {
        let graph = function.graph()?;
        let results = self.0.run(graph, operands)?;
        check_results(&self.0, &results, &graph.output_types())?;
        results.into_iter().for_each(result);
        Ok(())
    }

    fn accumulate(&mut self, slot: &R::Slot, gradient: R::Tensor) -> Result<()> {
        self.0.accumulate(slot, gradient)
    }
}
