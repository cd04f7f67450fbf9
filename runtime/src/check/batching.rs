//! Holds an op's batched form to the op itself, called on each example.

use super::numbers::{Precision, elements, largest, locate, run, show, show_all};
use crate::graph::Graph;
use crate::prelude::*;

/// Unlike the extents of the usual samples, so that a wrong axis shows in the shape.
const SIZE: usize = 5;
/// With more inputs than this, only some subsets of them are mapped.
const MOST_FOR_EVERY_SUBSET: usize = 4;

/// Takes some points at which the op runs.
pub fn check(graph: &Graph, points: &[Vec<Tensor>]) -> Result<()> {
    let count = graph.input_count;
    let subsets: Vec<Vec<bool>> = match count {
        _ if points.is_empty() => Vec::new(),
        ..=MOST_FOR_EVERY_SUBSET => {
            (1..1 << count).map(|bits| (0..count).map(|bit| bits >> bit & 1 == 1).collect()).collect()
        }
        _ => {
            (0..=count).map(|only| (0..count).map(|input| only == count || input == only).collect()).collect()
        }
    };
    for is_mapped in subsets {
        let axes = Vec::from_iter(is_mapped.iter().map(|&is_mapped| is_mapped.then_some(0)));
        let checked = match graph.vmap(SIZE, &axes) {
            // A small set need not have the ops that batching takes.
            Err(error) if error.kind() == ErrorKind::MissingOp => Ok(()),
            batched => batched.and_then(|batched| compare(graph, &batched, &is_mapped, points)),
        };
        checked.map_err(|error| error.with("axes", format_args!("{axes:?}")))?;
    }
    Ok(())
}

fn compare(graph: &Graph, batched: &Graph, is_mapped: &[bool], points: &[Vec<Tensor>]) -> Result<()> {
    // A mixture of two points may be outside the domain, but the first point is not.
    let examples = points.iter().filter_map(|point| {
        let inputs = is_mapped
            .iter()
            .enumerate()
            .map(|(at, &is_mapped)| if is_mapped { point } else { &points[0] }[at].clone());
        let inputs = Vec::from_iter(inputs);
        run(graph, &[&inputs]).ok().map(|outputs| (inputs, outputs))
    });
    let examples = Vec::from_iter(examples);
    let examples = || examples.iter().cycle().take(SIZE).enumerate();

    let mut inputs = points[0].clone();
    for (at, input) in inputs.iter_mut().enumerate().filter(|&(at, _)| is_mapped[at]) {
        *input = Tensor::zeros(input.ty().stacked(SIZE))?;
        examples().for_each(|(index, (example, _))| input.set_row(index, &example[at]));
    }
    let (results, tolerance) = (run(&batched.inlined(), &[&inputs])?, Precision::of(graph).tolerance);
    for (index, (example, expected)) in examples() {
        let (got, want) =
            (elements(&Vec::from_iter(results.iter().map(|result| result.row(index)))), elements(expected));
        let allowed = tolerance * largest(&want);
        let agrees = |at: usize| !want[at].is_finite() || (got[at] - want[at]).norm() <= allowed;
        if let Some(at) = (0..want.len()).find(|&at| !agrees(at)) {
            let (got, want, place) = (show(got[at]), show(want[at]), locate(expected, at));
            let error = Error::new(format!(
                "batched, it gives {got} for example {index}, but alone it gives {want}, in {place}"
            ));
            return Err(error.with("at", show_all(example)));
        }
    }
    Ok(())
}
