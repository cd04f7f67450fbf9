//! Walks back from a NaN to the op that made it, one element at a time.
//!
//! No op says which operand elements a result depends on. So the walk finds out by experiment: it replaces suspects
//! by 1, runs the op again, and bisects on whether the result is still not finite.

use std::fmt::Display;
use std::ops::Range;

use primula_ir::Evaluator;

use super::lineage::{Record, Source, Sourced, find, first_nan, is_finite, is_nan, run};
use crate::graph::Body;
use crate::prelude::*;
use crate::transform::interpret::{Array, broadcast_index};

/// One element of a value.
#[derive(Clone)]
struct Element {
    value: Sourced,
    at: usize,
}

fn is_infinite(number: Literal) -> bool {
    !is_finite(number) && !is_nan(number)
}

impl Sourced {
    /// Fails if the tensor has a NaN. `noun` names it in the error.
    pub(crate) fn check(&self, noun: impl Display) -> Result<()> {
        let Some(at) = first_nan(self.tensor()) else { return Ok(()) };
        let start = Element { value: self.clone(), at };
        let (story, culprit) = start.story()?;
        let error = Error::new(format_args!("{noun} has a NaN{}, which {story}", start.index(" at ")));
        let location = culprit.and_then(|culprit| culprit.value.0.site.call()).map(|(_, location)| location);
        Err(location.into_iter().fold(error, Error::at).with_kind(ErrorKind::NotANumber))
    }
}

impl Element {
    fn number(&self) -> Literal {
        self.value.tensor().data().get(self.at)
    }

    /// How this NaN arose, and the element to blame.
    fn story(&self) -> Result<(String, Option<Self>)> {
        let (nan, reader) = self.clone().earliest(is_nan)?;
        match (&nan.value.0.source, reader) {
            (Source::Input(index), _) => {
                return Ok((format!("was already in input {index}{}", nan.index(", at ")), None));
            }
            (Source::Unknown, Some(reader)) => {
                return Ok((format!("was already in an operand of {}", reader.place()), Some(reader)));
            }
            (Source::Unknown, None) => {
                return Ok(("is a constant, or was computed outside `find_nans`".into(), None));
            }
            (Source::Call(..), _) => {
                let cause =
                    "a fused multiply-add or a reordered sum has moved some value out of an op's domain";
                return Ok((format!("does not arise when the ops run one at a time, so {cause}"), Some(nan)));
            }
            _ => {}
        }
        // An infinity from outside is a mask or a bound, and is meant.
        let infinity = nan.cause(is_infinite)?.map(|infinity| infinity.earliest(is_infinite)).transpose()?;
        Ok(
            match infinity
                .map(|(infinity, _)| infinity)
                .filter(|infinity| matches!(infinity.value.0.source, Source::Node(..)))
            {
                Some(infinity) => {
                    let sequel = format!("that becomes a NaN in {}{}", nan.place(), nan.formula(", where "));
                    let story = format!(
                        "began as an infinity in {}{}\n   note: {sequel}",
                        infinity.place(),
                        infinity.formula("\n   note: there ")
                    );
                    (story, Some(infinity))
                }
                None => (format!("arose in {}{}", nan.place(), nan.formula("\n   note: there ")), Some(nan)),
            },
        )
    }

    /// The first element in a chain of causes that are all of one sort, and the result of the first op that read it.
    fn earliest(mut self, is_sort: fn(Literal) -> bool) -> Result<(Self, Option<Self>)> {
        let mut reader = None;
        while let Some(cause) = self.cause(is_sort)? {
            let effect = std::mem::replace(&mut self, cause);
            reader = matches!(effect.value.0.source, Source::Node(..)).then_some(effect).or(reader);
        }
        Ok((self, reader))
    }

    /// An element of one sort that makes this one not finite.
    fn cause(&self, is_sort: fn(Literal) -> bool) -> Result<Option<Self>> {
        let Record { tensor, site, source, parents, .. } = &*self.value.0;
        let parent = |index: usize, at| Some(Self { value: parents[index].clone(), at });
        let cause = match source {
            Source::Unknown | Source::Input(_) => None,
            Source::Call(graph, output) => Some(Self {
                value: Sourced::replay(graph, *site, parents)?.swap_remove(*output),
                at: self.at,
            }),
            Source::Slice(index) => parent(0, index * tensor.shape().size() + self.at),
            Source::Stack(slices) => {
                let size = tensor.ty().unstacked().size();
                slices.get(&(self.at / size)).and_then(|&index| parent(index, self.at % size))
            }
            Source::Sum => {
                (0..2).filter_map(|index| parent(index, self.at)).find(|term| is_sort(term.number()))
            }
            Source::Node(..) => self.operand(is_sort).and_then(|(index, at)| parent(index, at)),
        };
        Ok(cause.filter(|cause| is_sort(cause.number())))
    }

    /// The operand of a node, and the position in it, of a cause.
    fn operand(&self, is_sort: fn(Literal) -> bool) -> Option<(usize, usize)> {
        let Record { tensor, source: Source::Node(def, roles, result), parents, .. } = &*self.value.0 else {
            return None;
        };
        let program = if let Body::Elementwise(program) = &def.call()?.body { Some(program) } else { None };
        let own = |operand: &Sourced| broadcast_index(self.at, tensor.shape(), operand.tensor().shape());
        let operands = Vec::from_iter(parents.iter().map(|operand| match program {
            Some(_) => {
                Tensor::of_literal(operand.tensor().data().get(own(operand)), operand.tensor().dtype())
            }
            None => operand.tensor().clone(),
        }));

        // Whether the result is still not finite if only this range of one operand keeps its suspects.
        let survives = |kept: usize, range: Range<usize>| {
            let mut operands = operands.clone();
            for (index, operand) in operands.iter_mut().enumerate() {
                for at in (0..operand.shape().size()).filter(|at| index != kept || !range.contains(at)) {
                    if is_sort(operand.data().get(at)) {
                        let one = Literal::ONE.cast(operand.dtype());
                        operand.data_mut().set(at, one);
                    }
                }
            }
            let number = match program {
                Some(program) => {
                    let inputs =
                        Vec::from_iter(operands.iter().flat_map(|operand| operand.data().get(0).parts()));
                    let mut evaluator = Evaluator::new(program);
                    let mut parts = evaluator.run(&inputs).ok()?;
                    Vec::from_iter(def.results.iter().map(|ty| Literal::from_parts(ty.dtype(), &mut parts)))
                        [*result]
                }
                None => run(def, roles, &Vec::from_iter(&operands)).ok()?[*result].data().get(self.at),
            };
            (is_nan(number) || is_sort(number)).then_some(())
        };
        let suspects =
            Vec::from_iter((0..operands.len()).filter(|&index| find(&operands[index], is_sort).is_some()));
        if suspects.is_empty() || survives(0, 0..0).is_some() {
            return None;
        }
        let index = suspects
            .iter()
            .copied()
            .find(|&index| survives(index, 0..usize::MAX).is_some())
            .unwrap_or(suspects[0]);
        let mut range = 0..operands[index].shape().size();
        while range.len() > 1 {
            let middle = range.start.midpoint(range.end);
            let has_suspect = (middle..range.end).any(|at| is_sort(operands[index].data().get(at)));
            let is_early = !has_suspect || survives(index, range.start..middle).is_some();
            range = if is_early { range.start..middle } else { middle..range.end };
        }
        Some((index, if program.is_some() { own(&parents[index]) } else { range.start }))
    }

    /// The position on each axis after a prefix, or nothing for a scalar.
    fn index(&self, prefix: &str) -> String {
        let shape = self.value.tensor().shape();
        let index = Vec::from_iter(
            shape.strides().iter().zip(shape.iter()).map(|(stride, extent)| self.at / stride % extent),
        );
        if index.is_empty() { String::new() } else { format!("{prefix}{index:?}") }
    }

    /// The elements of these tensors that are broadcast to this position, if they all can be.
    fn aligned<'a>(&self, tensors: impl Iterator<Item = &'a Tensor>) -> Option<Vec<String>> {
        let shape = self.value.tensor().shape();
        let element = |tensor: &Tensor| {
            tensor.data().get(broadcast_index(self.at, shape, tensor.shape())).display(tensor.dtype())
        };
        tensors.map(|tensor| tensor.shape().broadcasts_to(shape).then(|| element(tensor))).collect()
    }

    /// Such as "the derivative of `sqrt`, called at src/energy.rs:12:5, element [3, 0], operand 0.0".
    fn place(&self) -> String {
        let Record { site, turn, given, source, .. } = &*self.value.0;
        let call = if let Source::Node(def, ..) = source { def.call() } else { None };
        let mut text = match site.call() {
            Some((op, location)) => format!("{}, called at {location}", site.subject(op)),
            None => site.subject(call.map_or("add", |call| call.op.rule().name())),
        };
        text.extend(turn.map(|(control, index)| format!(", in {}", control.turn(index))));
        text += &self.index(", element ");
        let is_elementwise = call.is_some_and(|call| matches!(call.body, Body::Elementwise(_)));
        match self.aligned(given.iter()).filter(|_| is_elementwise).as_deref() {
            None | Some([]) => text,
            Some([operand]) => format!("{text}, operand {operand}"),
            Some(operands) => format!("{text}, operands {}", list(operands)),
        }
    }

    /// The node's own op with its operands and its result, after a prefix.
    fn formula(&self, prefix: &str) -> String {
        let Record { tensor, source: Source::Node(def, ..), parents, .. } = &*self.value.0 else {
            return String::new();
        };
        let Some(call) = def.call() else { return String::new() };
        let numbers = self
            .aligned(parents.iter().map(Sourced::tensor))
            .filter(|_| matches!(call.body, Body::Elementwise(_)));
        let text = numbers.map_or_else(|| call.op.call(&call.operands), |numbers| call.op.call(numbers));
        format!("{prefix}{text} gives {}", self.number().display(tensor.dtype()))
    }
}
