//! Maps between an op's declared inputs and outputs, and the flat operands and results of a call.

use std::hash::{Hash, Hasher};
use std::iter::repeat_n;
use std::ops::Range;

use super::{Op, Slot, SlotType, Transpose};
use crate::graph::Graph;
use crate::prelude::*;

/// How the functions and structures of one call are flattened into operands and results.
#[derive(Default)]
pub(crate) struct Packing {
    /// The number of operands of each input: the leaves of a structure, or the values that a function has captured.
    pub inputs: Vec<usize>,
    /// The number of results of each output.
    pub outputs: Vec<usize>,
    /// The number of leaves of each type parameter.
    pub structures: Vec<usize>,
    /// The graph of each input that is a function. It takes the leaves of its argument, then the captured values.
    pub functions: Vec<Option<Graph>>,
}

impl PartialEq for Packing {
    fn eq(&self, other: &Self) -> bool {
        let mut graphs = self.functions.iter().flatten().zip(other.functions.iter().flatten());
        (&self.inputs, &self.structures) == (&other.inputs, &other.structures)
            && graphs.all(|(a, b)| a.is_same(b))
    }
}

impl Hash for Packing {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.functions.iter().flatten().for_each(|graph| graph.hash_nodes(state));
    }
}

fn span(lengths: &[usize], index: usize) -> Range<usize> {
    let start = lengths[..index].iter().sum();
    start..start + lengths[index]
}

impl Op {
    /// The range of a call's `total` operands that belongs to one declared input. At most one input is a slice.
    #[inline]
    pub(crate) fn operands_of(&self, input: usize, total: usize) -> Range<usize> {
        if let Some(packing) = &self.packing {
            return span(&packing.inputs, input);
        }
        let inputs = self.rule().0.inputs;
        let start = |input: usize| match inputs[..input].iter().any(|slot| slot.many) {
            true => total - (inputs.len() - input),
            false => input,
        };
        start(input)..start(input + 1)
    }

    /// The range of a call's results that belongs to one declared output.
    pub(crate) fn results_of(&self, output: usize) -> Range<usize> {
        self.packing.as_ref().map_or(output..output + 1, |packing| span(&packing.outputs, output))
    }

    /// The input that each of a call's `total` operands belongs to.
    pub(crate) fn slots(&self, total: usize) -> impl Iterator<Item = &'static Slot> + Clone {
        let inputs = self.rule().0.inputs.iter().enumerate();
        inputs.flat_map(move |(input, slot)| repeat_n(slot, self.operands_of(input, total).len()))
    }

    /// The output that each of a call's results belongs to.
    pub(crate) fn result_slots(&self) -> impl Iterator<Item = &'static Slot> + Clone {
        let outputs = self.rule().0.outputs.iter().enumerate();
        outputs.flat_map(|(output, slot)| repeat_n(slot, self.results_of(output).len()))
    }

    /// Whether each operand, of these types, has a tangent in the rules. A function hides its integers and bools.
    pub(crate) fn has_tangents(&self, types: &[Type]) -> impl Iterator<Item = bool> {
        self.slots(types.len()).zip(types).map(|(slot, ty)| {
            self.rule().may_be_differentiable(slot)
                && (slot.ty != SlotType::Captures || ty.dtype().is_differentiable())
        })
    }

    /// The groups of a call's `total` operands in which the op is linear, each with its `transpose!` block.
    pub(crate) fn linear_groups(&self, total: usize) -> Vec<(&'static Transpose, Vec<usize>)> {
        let mut groups = Vec::new();
        for transpose in self.rule().0.transposes {
            let operands = transpose.inputs.iter().flat_map(|&input| self.operands_of(input, total));
            match transpose.each {
                true => groups.extend(operands.map(|operand| (transpose, vec![operand]))),
                false => groups.push((transpose, operands.collect())),
            }
        }
        groups
    }
}
