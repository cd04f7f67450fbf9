//! Tensors that remember how they were computed, if they hold a NaN or an infinity.

use std::sync::Arc;

use primula_cpu::TapeExt;
use primula_ir::{Site, Values};

use crate::declare::Roles;
use crate::graph::{Builder, Def, Graph, Node};
use crate::prelude::*;
use crate::transform::interpret::{Array, Turn, evaluate};

/// From this many elements on, a node is compiled and not interpreted.
const LARGE: usize = 1 << 12;
/// The most operands that an error shows.
const MOST_SHOWN: usize = 4;

#[derive(Clone)]
pub struct Sourced(pub(super) Arc<Record>);

#[derive(Clone)]
pub(super) struct Record {
    pub tensor: Tensor,
    pub site: Site,
    pub turn: Turn,
    /// The operands of the user's call at `site`, as far as this value was computed from them.
    pub given: Vec<Tensor>,
    pub source: Source,
    /// The values that `source` refers to.
    pub parents: Vec<Sourced>,
}

#[derive(Clone)]
pub(super) enum Source {
    /// A constant, an eager value from outside, or a value that is finite.
    Unknown,
    Input(usize),
    /// One result of a node.
    Node(Arc<Def>, &'static Roles, usize),
    /// One output of a graph that has run as a whole.
    Call(Graph, usize),
    /// The slice of the parent at this index.
    Slice(usize),
    /// A stack, with the position among the parents of the slice at each index.
    Stack(FxHashMap<usize, usize>),
    Sum,
}

impl Drop for Record {
    /// Frees a long chain without recursion.
    fn drop(&mut self) {
        while let Some(parent) = self.parents.pop() {
            self.parents.extend(
                Arc::into_inner(parent.0).map_or(Vec::new(), |mut last| std::mem::take(&mut last.parents)),
            );
        }
    }
}

pub(super) fn is_nan(number: Literal) -> bool {
    number.re().is_nan() || number.im().is_nan()
}

pub(super) fn is_finite(number: Literal) -> bool {
    number.re().is_finite() && number.im().is_finite()
}

pub(super) fn find(tensor: &Tensor, is_wanted: impl Fn(Literal) -> bool) -> Option<usize> {
    let size = if tensor.dtype().is_differentiable() { tensor.shape().size() } else { 0 };
    (0..size).find(|&at| is_wanted(tensor.data().get(at)))
}

pub(super) fn first_nan(tensor: &Tensor) -> Option<usize> {
    find(tensor, is_nan)
}

impl Sourced {
    /// The source is kept only if the tensor is not finite.
    fn derived(
        tensor: Tensor,
        (site, turn): (Site, Turn),
        given: Vec<Tensor>,
        source: Source,
        parents: &[&Self],
    ) -> Self {
        let (source, parents) = match find(&tensor, |x| !is_finite(x)) {
            Some(_) => (source, parents.iter().copied().cloned().collect()),
            None => (Source::Unknown, Vec::new()),
        };
        Self(Arc::new(Record { tensor, site, turn, given, source, parents }))
    }

    pub(super) fn input(tensor: Tensor, index: usize) -> Self {
        Self::derived(tensor, (Site::UNKNOWN, None), Vec::new(), Source::Input(index), &[])
    }

    /// An output of a graph, which was called at `site`.
    pub(crate) fn of_call(graph: &Graph, site: Site, inputs: &[Self], output: usize, tensor: Tensor) -> Self {
        let is_derivative = graph.nodes.owner(graph.outputs[output]).site.is_derivative();
        let given =
            inputs.iter().filter(|_| !is_derivative).take(MOST_SHOWN).map(|input| input.0.tensor.clone());
        let place = (if is_derivative { site.derivative() } else { site }, None);
        Self::derived(
            tensor,
            place,
            given.collect(),
            Source::Call(graph.clone(), output),
            &Vec::from_iter(inputs),
        )
    }

    /// Runs a graph node by node. A node with no site of its own is a part of the call at `site`.
    pub(super) fn replay(graph: &Graph, site: Site, inputs: &[Self]) -> Result<Vec<Self>> {
        graph.inlined().interpret_with(&Vec::from_iter(inputs), &mut |node, operands, turn| {
            let tensors = Vec::from_iter(operands.iter().map(|operand| operand.tensor()));
            let results = match node.def.meta.has_effect {
                true => vec![Tensor::zeros(&node.def.results[0])?],
                false => run(&node.def, graph.roles, &tensors)?,
            };
            // A constant is marked as a derivative, so that neither is taken for an operand of the user's.
            let site = match node.site.call() {
                _ if node.call().is_none() => Site::UNKNOWN.derivative(),
                Some(_) => node.site,
                None if node.site.is_derivative() => site.derivative(),
                None => site.primal(),
            };
            let given = given(node, site, turn, operands);
            let sourced = results.into_iter().enumerate().map(|(result, tensor)| {
                let source = node
                    .call()
                    .map_or(Source::Unknown, |_| Source::Node(node.def.clone(), graph.roles, result));
                Self::derived(tensor, (site, turn), given.clone(), source, operands)
            });
            Ok(sourced.collect())
        })
    }
}

/// The operands of the user's call. A node inside a composite or a rule inherits them from the other nodes of that call.
fn given(node: &Node, site: Site, turn: Turn, operands: &[&Sourced]) -> Vec<Tensor> {
    let Some(call) = node.call() else { return Vec::new() };
    let is_the_call =
        !site.is_derivative() && site.call().is_none_or(|(name, _)| name == call.op.rule().name());
    let mut given: Vec<Tensor> = Vec::new();
    for (at, Sourced(operand)) in operands.iter().copied().enumerate() {
        let is_own =
            operand.site.is_same_call(site) && operand.turn.map(|turn| turn.1) == turn.map(|turn| turn.1);
        let tensors = match () {
            () if is_the_call => std::slice::from_ref(&operand.tensor),
            () if call.strong_operands().contains(&at) || !is_own && operand.site.is_derivative() => &[],
            () if is_own => &operand.given,
            () => std::slice::from_ref(&operand.tensor),
        };
        for tensor in tensors {
            let is_new = is_the_call || given.iter().all(|known| !std::ptr::eq(known.data(), tensor.data()));
            given.extend((is_new && given.len() < MOST_SHOWN).then(|| tensor.clone()));
        }
    }
    given
}

/// Runs one node.
pub(super) fn run(def: &Arc<Def>, roles: &'static Roles, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
    let types = Vec::from_iter(operands.iter().map(|operand| operand.ty()));
    if def.call().is_none() || types.iter().chain(&def.results).all(|ty| ty.size() < LARGE) {
        return evaluate(def, operands);
    }
    let (graph, mut results) =
        (Builder::graph(roles, types, |builder, inputs| builder.push(def, Values::from(inputs))), Vec::new());
    graph.compile()?.run_each(operands, |result| results.push(result))?;
    Ok(results)
}

impl Array for Sourced {
    fn new(tensor: Tensor) -> Self {
        let (given, parents) = Default::default();
        Self(Arc::new(Record {
            tensor,
            site: Site::UNKNOWN,
            turn: None,
            given,
            source: Source::Unknown,
            parents,
        }))
    }

    fn tensor(&self) -> &Tensor {
        &self.0.tensor
    }

    fn slice(&self, index: usize) -> Self {
        match &self.0.source {
            Source::Stack(slices) if let Some(&at) = slices.get(&index) => self.0.parents[at].clone(),
            _ => {
                let site =
                    if self.0.site.is_derivative() { Site::UNKNOWN.derivative() } else { Site::UNKNOWN };
                Self::derived(
                    self.0.tensor.row(index),
                    (site, None),
                    Vec::new(),
                    Source::Slice(index),
                    &[self],
                )
            }
        }
    }

    fn set_slice(&mut self, index: usize, slice: &Self) {
        let Record { tensor, source, parents, .. } = Arc::make_mut(&mut self.0);
        tensor.set_row(index, slice.tensor());
        match source {
            Source::Stack(slices) => _ = slices.insert(index, parents.len()),
            _ => *source = Source::Stack(FxHashMap::from_iter([(index, 0)])),
        }
        parents.push(slice.clone());
    }

    fn plus(&self, other: &Self) -> Result<Self> {
        let sum = self.tensor().plus(other.tensor())?;
        Ok(Self::derived(sum, (self.0.site, self.0.turn), Vec::new(), Source::Sum, &[self, other]))
    }
}
