//! Compares an op under `vmap` with the op called on each example.

use super::numbers::{Precision, elements, first_mismatch, largest, locate, run, show, show_all};
use crate::graph::Graph;
use crate::prelude::*;

/// The batch size. It differs from the extents of the usual samples, so that a wrong axis shows in the shape.
const SIZE: usize = 5;
/// With more inputs than this, only some subsets of them are mapped.
const MOST_FOR_EVERY_SUBSET: usize = 4;

/// Maps subsets of the inputs in turn. The op must run at each of `points`.
pub fn check(graph: &Graph, points: &[Vec<Tensor>]) -> Result<()> {
    let count = graph.input_count;
    let subsets: Vec<Vec<bool>> = match count {
        _ if points.is_empty() => Vec::new(),
        ..=MOST_FOR_EVERY_SUBSET => {
            (1..1 << count).map(|bits| (0..count).map(|bit| bits >> bit & 1 == 1).collect()).collect()
        }
        _ => (0..=count).map(|only| (0..count).map(|at| only == count || at == only).collect()).collect(),
    };
    for is_mapped in subsets {
        let axes = Vec::from_iter(is_mapped.iter().map(|&is_mapped| is_mapped.then_some(0)));
        let checked = match graph.vmap(SIZE, &axes) {
            // A small op set may lack the ops that batching needs.
            Err(error) if error.kind() == ErrorKind::MissingOp => Ok(()),
            batched => batched.and_then(|batched| compare(graph, &batched, &is_mapped, points)),
        };
        checked.map_err(|error| error.with("axes", format_args!("{axes:?}")))?;
    }
    Ok(())
}

fn compare(graph: &Graph, batched: &Graph, is_mapped: &[bool], points: &[Vec<Tensor>]) -> Result<()> {
    // Mixing the inputs of two points may leave the domain, but the first point always gives an example.
    let examples = Vec::from_iter(points.iter().filter_map(|point| {
        let input = |at: usize| if is_mapped[at] { point[at].clone() } else { points[0][at].clone() };
        let inputs = Vec::from_iter((0..is_mapped.len()).map(input));
        run(graph, &[&inputs]).ok().map(|outputs| (inputs, outputs))
    }));
    let examples = || examples.iter().cycle().take(SIZE).enumerate();

    let mut inputs = points[0].clone();
    for (at, input) in inputs.iter_mut().enumerate().filter(|&(at, _)| is_mapped[at]) {
        *input = Tensor::zeros(input.ty().stacked(SIZE))?;
        examples().for_each(|(index, (example, _))| input.set_row(index, &example[at]));
    }
    let (results, tolerance) = (run(&batched.inlined(), &[&inputs])?, Precision::of(graph).tolerance);
    for (index, (example, expected)) in examples() {
        let got = elements(&Vec::from_iter(results.iter().map(|result| result.row(index))));
        let want = elements(expected);
        if let Some(at) = first_mismatch(&got, &want, tolerance * largest(&want)) {
            let (got, want, place) = (show(got[at]), show(want[at]), locate(expected, at));
            let message =
                format!("batched, it gives {got} for example {index}, but alone it gives {want}, in {place}");
            return Err(Error::new(message).with("at", show_all(example)));
        }
    }
    Ok(())
}
