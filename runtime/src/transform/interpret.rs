//! The reference interpreter: one op at a time, one element at a time, with no rewrites.
//!
//! Every faster path is tested against it, so it is kept plain.

use num_complex::Complex;
use primula_ir::{BLOCK, Class, Contraction, Data, Evaluator, Operation, Program};

use crate::declare::Storage;
use crate::graph::{Body, Call, Control, Def, Feed, Graph, PartialSums, Region};
use crate::prelude::*;

impl Graph {
    /// Evaluates the graph with the reference interpreter, which is slow and plain.
    ///
    /// It runs each op's kernel as written, so use it to check a [`Tape`](crate::Tape).
    pub fn interpret(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Tensor::check_all(inputs, &self.input_types()).map_err(|error| error.within("interpret"))?;
        let mut values = self.table(inputs.iter().map(|&input| Some(input.clone())));
        for node in self.steps() {
            let operands = Vec::from_iter(node.operands.iter().filter_map(|&value| values[value].as_ref()));
            let results = evaluate(&node.def, &operands).map_err(|error| node.site.blame(error))?;
            node.results().zip(results).for_each(|(value, tensor)| values[value] = Some(tensor));
        }
        Ok(self.outputs.iter().filter_map(|&output| values[output].clone()).collect())
    }
}

/// Evaluates one node.
pub(crate) fn evaluate(def: &Def, operands: &[&Tensor]) -> Result<Vec<Tensor>> {
    let call = match &def.operation {
        Operation::Input => unreachable!("inputs are not among a graph's steps"),
        Operation::Splat(value) => return Ok(vec![Tensor::splat(&def.results[0], *value)?]),
        Operation::Constant(tensor) => return Ok(vec![tensor.clone()]),
        Operation::Region(region) => return run(region, operands, &def.results),
        Operation::Call(call) => call,
    };
    let zeros = || def.results.iter().map(Data::zeros).collect::<Result<Vec<_>>>().map_err(|e| call.blame(e));
    // An error in a composite's body is reported at the location of the call.
    let blame = |error: Error| call.blame(error.unlocated());
    let results = match &call.body {
        Body::Composite(body) => return body.interpret(operands).map_err(blame),
        Body::Linearized(linearized) => {
            return linearized.forward().and_then(|body| body.interpret(operands)).map_err(blame);
        }
        Body::Elementwise(program) => map(program, operands, &def.results, zeros()?)?,
        Body::Array { run, class } => {
            let mut results = zeros()?;
            let inputs = operands.iter().map(|tensor| tensor.data().bytes());
            run.call(call, inputs, results.iter_mut().map(Storage::Data).zip(&def.results))?;
            if let (Some(Class::Contract(axes)), Some(_)) = (class, &call.strong) {
                guard_contraction(call, axes, operands, &def.results[0], &mut results[0]);
            }
            results
        }
    };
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

fn run(region: &Region, operands: &[&Tensor], types: &[Type]) -> Result<Vec<Tensor>> {
    let Region { control, graphs, feeds } = region;
    match control {
        Control::Cond => return graphs[usize::from(!operands[0].item::<bool>()?)].interpret(operands),
        Control::Checkpoint { .. } => return graphs[0].interpret(operands),
        Control::Scan { .. } | Control::Map { .. } | Control::While { .. } => {}
    }
    let sources = region.sources();
    let start = |(source, ty): (&Option<usize>, &Type)| match *source {
        Some(operand) => Ok(operands[operand].clone()),
        None => Tensor::zeros(ty),
    };
    let mut results = sources.iter().zip(types).map(start).collect::<Result<Vec<_>>>()?;
    let mut sums =
        Vec::from_iter(region.long_sums().into_iter().map(|(_, sum)| (sum.output, PartialSums::new())));
    for turn in 0..control.max_trips() {
        for (result, blocks) in sums.iter_mut().filter(|_| turn % BLOCK == BLOCK - 1) {
            blocks.push(std::mem::replace(&mut results[*result], Tensor::zeros(&types[*result])?), add)?;
        }
        let index = control.index(turn);
        let inputs = Vec::from_iter(operands.iter().zip(feeds).map(|(&operand, feed)| match *feed {
            Feed::Sliced => operand.row(index),
            Feed::Carried(result) => results[result].clone(),
            _ => operand.clone(),
        }));
        if control.has_predicate() && !inputs[0].item::<bool>()? {
            break;
        }
        let outputs = graphs[0].interpret(&Vec::from_iter(&inputs)).map_err(|e| control.blame(index, e))?;
        for ((result, output), source) in results.iter_mut().zip(outputs).zip(&sources) {
            match source {
                Some(_) => *result = output,
                None => result.set_row(index, &output),
            }
        }
    }
    for (result, blocks) in sums {
        results[result] = blocks.total(results[result].clone(), add)?;
    }
    match region.condition() {
        Some(result) if results[result].item::<bool>()? => Err(control.unfinished()),
        _ => Ok(results),
    }
}

fn add(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (mut sum, dtype) = (a.clone(), a.dtype());
    for index in 0..a.shape().size() {
        let [a, b] = [a, b].map(|term| term.data().get(index));
        let total = Complex::new(a.re() + b.re(), a.im() + b.im());
        sum.data_mut().set(index, Literal::Complex(total).cast(dtype));
    }
    Ok(sum)
}

fn map(program: &Program, operands: &[&Tensor], types: &[Type], mut results: Vec<Data>) -> Result<Vec<Data>> {
    let shape = types[0].shape();
    let mut evaluator = Evaluator::new(program);
    let mut inputs = Vec::new();
    for index in 0..shape.size() {
        inputs.clear();
        for operand in operands {
            inputs.extend(operand.data().get(broadcast_index(index, shape, operand.shape())).parts());
        }
        let mut outputs = evaluator.run(&inputs)?;
        for result in &mut results {
            result.set(index, Literal::from_parts(result.dtype(), &mut outputs));
        }
    }
    Ok(results)
}

/// Maps a flat index of the result to the flat index of the operand element that is broadcast to it.
fn broadcast_index(mut index: usize, result: &Shape, operand: &Shape) -> usize {
    let (mut found, mut stride) = (0, 1);
    for (&extent, &own) in result.iter().rev().zip(operand.iter().rev()) {
        found += index % extent % own * stride;
        index /= extent;
        stride *= own;
    }
    found
}
