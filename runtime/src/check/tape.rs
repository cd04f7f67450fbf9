//! Compares the tape, which runs fused loops and an op's `lower!` class, with the kernel as it is written.

use super::numbers::{Precision, elements, largest, locate, run, show, show_all};
use super::rounding::error_bounds;
use crate::graph::Graph;
use crate::prelude::*;

/// The graph must run at each of `points`.
pub fn check(graph: &Graph, points: &[Vec<Tensor>]) -> Result<()> {
    let (tape, precision) = (graph.compile()?, Precision::of(graph));
    for point in points {
        let (compiled, plain) = (tape.run(&Vec::from_iter(point))?, run(graph, &[point])?);
        let (got, want) = (elements(&compiled), elements(&plain));
        let allowed =
            precision.tolerance * largest(&want) + 100.0 * precision.epsilon * largest(&elements(point));
        let differs = |at: usize, slack: f64| {
            want[at].is_finite() && !(0.0..=allowed + slack).contains(&(got[at] - want[at]).norm())
        };
        if (0..want.len()).any(|at| differs(at, 0.0)) {
            let bounds = error_bounds(precision, |run| Ok(elements(&run(graph, &[point])?)))?;
            if let Some(at) = (0..want.len()).find(|&at| differs(at, bounds[at])) {
                let (got, want, place) = (show(got[at]), show(want[at]), locate(&plain, at));
                let error =
                    Error::new(format!("the tape gives {got}, but the kernel gives {want}, in {place}"));
                return Err(error.with("at", show_all(point)));
            }
        }
    }
    Ok(())
}
