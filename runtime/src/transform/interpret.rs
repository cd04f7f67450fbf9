//! The reference interpreter: one op at a time, one element at a time, with no rewrites.
//!
//! Every faster path is tested against it, so it is kept plain.

use num_complex::Complex;
use primula_ir::{BLOCK, Class, Contraction, Data, Evaluator, Operation, Program, Reg};

use crate::declare::{Storage, Unread};
use crate::graph::{Body, Call, Control, Def, Feed, Graph, Node, PartialSums, Region};
use crate::prelude::*;

impl Graph {
    /// Evaluates the graph with the reference interpreter, which is slow and plain.
    ///
    /// It runs each op's kernel as written, so use it to check a [`Tape`](crate::Tape).
    pub fn interpret(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Tensor::check_all(inputs, &self.input_types()).map_err(|error| error.within("interpret"))?;
        self.interpret_with(inputs, &mut |node, operands, _| evaluate(&node.def, operands))
    }

    /// Runs the graph's regions and composites, and leaves each other node to `evaluate`.
    pub(crate) fn interpret_with<A: Array>(
        &self,
        inputs: &[&A],
        evaluate: &mut Evaluate<'_, A>,
    ) -> Result<Vec<A>> {
        self.interpret_in(None, inputs, evaluate)
    }

    fn interpret_in<A: Array>(
        &self,
        turn: Turn,
        inputs: &[&A],
        evaluate: &mut Evaluate<'_, A>,
    ) -> Result<Vec<A>> {
        let mut values = self.table(inputs.iter().map(|&input| Some(input.clone())));
        for node in self.steps() {
            let operands = Vec::from_iter(node.operands.iter().filter_map(|&value| values[value].as_ref()));
            let results = run_nested(&node.def, turn, &operands, evaluate)
                .unwrap_or_else(|| evaluate(node, &operands, turn));
            let results = results.map_err(|error| node.site.blame(error))?;
            node.results().zip(results).for_each(|(value, array)| values[value] = Some(array));
        }
        Ok(self.outputs.iter().filter_map(|&output| values[output].clone()).collect())
    }
}

/// What the interpreter passes between nodes: a tensor, perhaps with notes on its elements.
pub(crate) trait Array: Clone {
    fn new(tensor: Tensor) -> Self;
    fn tensor(&self) -> &Tensor;
    fn slice(&self, index: usize) -> Self;
    fn set_slice(&mut self, index: usize, slice: &Self);
    fn plus(&self, other: &Self) -> Result<Self>;
}

/// Evaluates a node that holds no graph.
pub(crate) type Evaluate<'a, A> = dyn FnMut(&Node, &[&A], Turn) -> Result<Vec<A>> + 'a;

/// The innermost loop that is running, if any, with the index of its step.
pub(crate) type Turn = Option<(Control, usize)>;

impl Array for Tensor {
    fn new(tensor: Self) -> Self {
        tensor
    }

    fn tensor(&self) -> &Self {
        self
    }

    fn slice(&self, index: usize) -> Self {
        self.row(index)
    }

    fn set_slice(&mut self, index: usize, slice: &Self) {
        self.set_row(index, slice);
    }

    fn plus(&self, other: &Self) -> Result<Self> {
        let mut sum = self.clone();
        for index in 0..self.shape().size() {
            let [a, b] = [self, other].map(|term| term.data().get(index));
            let total = Complex::new(a.re() + b.re(), a.im() + b.im());
            sum.data_mut().set(index, Literal::Complex(total).cast(self.dtype()));
        }
        Ok(sum)
    }
}

/// Runs a node that holds graphs, or returns `None` for any other.
fn run_nested<A: Array>(
    def: &Def,
    turn: Turn,
    operands: &[&A],
    evaluate: &mut Evaluate<'_, A>,
) -> Option<Result<Vec<A>>> {
    if let Some(region) = def.region() {
        return Some(run(region, turn, operands, &def.results, evaluate));
    }
    let call = def.call()?;
    let results = match &call.body {
        Body::Composite(body) => body.interpret_in(turn, operands, evaluate),
        Body::Linearized(linearized) => {
            linearized.forward().and_then(|body| body.interpret_in(turn, operands, evaluate))
        }
        Body::Elementwise(_) | Body::Array { .. } => return None,
    };
    // An error in a composite's body is reported at the location of the call.
    Some(results.map_err(|error| call.blame(error.unlocated())))
}

/// Evaluates one node.
pub(crate) fn evaluate(def: &Def, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
    evaluate_with(def, operands, &mut |_, _, _| {})
}

/// Sees the registers after each micro-op, with the position of the element, and may change the micro-op's result.
pub(crate) type AfterMicroOp<'a> = dyn FnMut(usize, Reg, &mut IdVec<Reg, Literal>) + 'a;

/// Like [`evaluate`], with a hook for the micro-ops of an elementwise node.
pub(crate) fn evaluate_with(
    def: &Def,
    operands: &[&Tensor],
    after: &mut AfterMicroOp<'_>,
) -> Result<Vec<Tensor>> {
    let call = match &def.operation {
        Operation::Splat(value) => return Ok(vec![Tensor::splat(&def.results[0], *value)?]),
        Operation::Constant(tensor) => return Ok(vec![tensor.clone()]),
        Operation::Call(call) if matches!(call.body, Body::Elementwise(_) | Body::Array { .. }) => call,
        _ => {
            let results =
                run_nested(def, None, operands, &mut |node, operands, _| evaluate(&node.def, operands));
            return results.expect("inputs are not among a graph's steps");
        }
    };
    let mut results =
        def.results.iter().map(Data::zeros).collect::<Result<Vec<_>>>().map_err(|e| call.blame(e))?;
    if let Body::Elementwise(program) = &call.body {
        map(program, operands, def.results[0].shape(), &mut results, after)?;
    } else if let Body::Array { run, class } = &call.body {
        let inputs = Vec::from_iter(operands.iter().map(|tensor| tensor.data().bytes()));
        let Ok(mut scratch) = bytemuck::try_zeroed_vec::<u128>(run.scratch_bytes() / 16) else {
            bail!(ErrorKind::OutOfMemory => "cannot allocate {} bytes of scratch memory", run.scratch_bytes())
        };
        let outputs = results.iter_mut().map(Storage::Data).zip(&def.results);
        run.call(call, &inputs, outputs, Unread::default(), bytemuck::cast_slice_mut(&mut scratch))?;
        if let (Some(Class::Contract(axes)), Some(_)) = (class, &call.strong) {
            guard_contraction(call, axes, operands, &def.results[0], &mut results[0]);
        }
    }
    Ok(def.results.iter().cloned().zip(results).map(|(ty, data)| Tensor::from_data(ty, data)).collect())
}

/// Applies strong zeros to a contraction: recomputes each NaN result, skipping the terms whose tangent factor is zero.
fn guard_contraction(call: &Call, axes: &Contraction, operands: &[&Tensor], ty: &Type, result: &mut Data) {
    let (domain, dims) = axes.spread(&call.operands, ty);
    let (strides, terms) = (domain.strides(), domain[ty.rank()..].iter().product::<usize>());
    let factor = |side: usize, position: usize| {
        let coordinate = |dim: usize| position / strides[dim] % domain[dim];
        let offset = dims[side].iter().fold(0, |offset, &dim| offset * domain[dim] + coordinate(dim));
        operands[side].data().get(offset)
    };
    for index in 0..ty.size() {
        if !result.get(index).parts().any(|part| part.re().is_nan()) {
            continue;
        }
        let pairs =
            (index * terms..(index + 1) * terms).map(|position| [0, 1].map(|side| factor(side, position)));
        let live = pairs.filter(|pair| !call.strong_operands().iter().any(|&side| pair[side].is_zero()));
        let products = live.map(|pair| match pair {
            [Literal::Complex(a), Literal::Complex(b)] => a * b,
            [a, b] => Complex::from(a.re() * b.re()),
        });
        result.set(index, Literal::Complex(products.sum()).cast(ty.dtype()));
    }
}

fn run<A: Array>(
    region: &Region,
    outer: Turn,
    operands: &[&A],
    types: &[Type],
    evaluate: &mut Evaluate<'_, A>,
) -> Result<Vec<A>> {
    let Region { control, graphs, feeds } = region;
    let holds = |predicate: &A| predicate.tensor().item::<bool>();
    match control {
        Control::Cond => {
            return graphs[usize::from(!holds(operands[0])?)].interpret_in(outer, operands, evaluate);
        }
        Control::Checkpoint { .. } => return graphs[0].interpret_in(outer, operands, evaluate),
        Control::Scan { .. } | Control::Map { .. } | Control::While { .. } => {}
    }
    let (sources, zeros) = (region.sources(), |ty| Tensor::zeros(ty).map(A::new));
    let start =
        |(source, ty): (&Option<usize>, _)| source.map_or_else(|| zeros(ty), |at| Ok(operands[at].clone()));
    let mut results = sources.iter().zip(types).map(start).collect::<Result<Vec<_>>>()?;
    // The inputs of each step, as far as the sweeps so far know them.
    let (mut history, last) = (Vec::<Vec<A>>::new(), region.last_sweep());
    for sweep in 0..=last {
        let is_own = |operand: usize| feeds[operand].carry().is_some_and(|(_, own)| own == sweep);
        let own = Vec::from_iter((0..types.len()).filter(|&result| sources[result].is_none_or(is_own)));
        let outputs = Vec::from_iter(own.iter().map(|&result| graphs[0].outputs[result]));
        let step = match last - sweep {
            _ if last == 0 => graphs[0].clone(),
            0 => graphs[0].with_outputs(&outputs),
            _ => graphs[0].cut(&Vec::from_iter(graphs[0].inputs()), &outputs),
        };
        let sums = region.long_sums().into_iter().filter(|&(operand, _)| is_own(operand));
        let mut sums = Vec::from_iter(sums.map(|(_, sum)| (sum.output, PartialSums::new())));
        for turn in 0..if sweep == 0 { control.max_trips() } else { history.len() } {
            for (result, blocks) in sums.iter_mut().filter(|_| turn % BLOCK == BLOCK - 1) {
                blocks.push(std::mem::replace(&mut results[*result], zeros(&types[*result])?), A::plus)?;
            }
            let index = if sweep % 2 == 1 { history.len() - 1 - turn } else { control.index(turn) };
            let inputs =
                Vec::from_iter(operands.iter().zip(feeds).enumerate().map(|(at, (&operand, feed))| {
                    match feed.carry() {
                        Some((result, own)) if own == sweep => results[result].clone(),
                        _ if sweep > 0 => history[index][at].clone(),
                        _ if *feed == Feed::Sliced => operand.slice(index),
                        _ => operand.clone(),
                    }
                }));
            if control.has_predicate() && !holds(&inputs[0])? {
                break;
            }
            let outputs = step.interpret_in(Some((*control, index)), &Vec::from_iter(&inputs), evaluate);
            for (&result, output) in own.iter().zip(outputs.map_err(|error| control.blame(index, error))?) {
                match sources[result] {
                    Some(_) => results[result] = output,
                    None => results[result].set_slice(index, &output),
                }
            }
            match sweep {
                _ if sweep == last => {}
                0 => history.push(inputs),
                _ => history[index] = inputs,
            }
        }
        for (result, blocks) in sums {
            results[result] = blocks.total(results[result].clone(), A::plus)?;
        }
        if region.condition().map(|result| holds(&results[result])).transpose()? == Some(true) {
            return Err(control.unfinished());
        }
    }
    Ok(results)
}

fn map(
    program: &Program,
    operands: &[&Tensor],
    shape: &Shape,
    results: &mut [Data],
    after: &mut AfterMicroOp<'_>,
) -> Result<()> {
    let mut evaluator = Evaluator::new(program);
    let mut inputs = Vec::new();
    for index in 0..shape.size() {
        inputs.clear();
        for operand in operands {
            inputs.extend(operand.data().get(broadcast_index(index, shape, operand.shape())).parts());
        }
        let mut outputs = evaluator.run_with(&inputs, |reg, values| after(index, reg, values))?;
        for result in &mut *results {
            result.set(index, Literal::from_parts(result.dtype(), &mut outputs));
        }
    }
    Ok(())
}

/// Maps a flat index of the result to the flat index of the operand element that is broadcast to it.
pub(crate) fn broadcast_index(mut index: usize, result: &Shape, operand: &Shape) -> usize {
    let (mut found, mut stride) = (0, 1);
    for (&extent, &own) in result.iter().rev().zip(operand.iter().rev()) {
        found += index % extent % own * stride;
        index /= extent;
        stride *= own;
    }
    found
}
