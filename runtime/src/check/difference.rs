//! Finite differences with an error estimate, so that a kink or a pole is skipped and not reported as a failure.

use std::ops::Range;

use primula_cpu::Tape;

use super::numbers::{C64, Precision, add_scaled, elements, inner, largest, run};
use crate::graph::Graph;
use crate::prelude::*;

/// The estimated directional derivative of one number.
#[derive(Clone, Copy)]
pub struct Slope {
    pub value: C64,
    pub error: f64,
    /// The part of `error` that is due to rounding.
    pub noise: f64,
}

impl Slope {
    /// Whether the estimates at three steps agree to this fraction of the slope, as they do not near a kink.
    pub fn is_known_to(&self, fraction: f64) -> bool {
        self.value.is_finite() && self.error <= fraction * self.value.norm() + 2.0 * self.noise
    }

    pub fn is_smooth(&self) -> bool {
        self.is_known_to(1e-3)
    }
}

/// A straight line through a graph's inputs, and the numbers that are observed along it.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub graph: &'a Graph,
    /// The graph's tape, if it has loops, which are too slow to interpret so often.
    pub tape: Option<&'a Tape>,
    pub point: &'a [Tensor],
    pub wrt: &'a [usize],
    pub tangents: &'a [Tensor],
    /// If present, each output is observed by its inner product with one of these, and otherwise element by element.
    pub cotangents: Option<&'a [Tensor]>,
}

impl Line<'_> {
    pub fn observe(&self, outputs: &[Tensor]) -> Vec<C64> {
        let Some(cotangents) = self.cotangents else { return elements(outputs) };
        let product =
            |at: usize| inner(&elements(&cotangents[at..=at]), &elements(&outputs[at..=at])).0.into();
        (0..outputs.len()).map(product).collect()
    }

    /// The positions of each output's numbers among those observed.
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.graph.output_types().into_iter().scan(0, |end, ty| {
            let start = std::mem::replace(end, *end + if self.cotangents.is_some() { 1 } else { ty.size() });
            Some(start..*end)
        })
    }

    /// The numbers at this distance along the line, or `None` if the graph fails there.
    fn at(&self, distance: f64) -> Result<Option<Vec<C64>>> {
        let mut point = self.point.to_vec();
        for (&input, tangent) in self.wrt.iter().zip(self.tangents) {
            point[input] = add_scaled(&point[input], distance, tangent)?;
        }
        let outputs =
            self.tape.map_or_else(|| run(self.graph, &[&point]), |tape| tape.run(&Vec::from_iter(&point)));
        Ok(outputs.ok().map(|outputs| self.observe(&outputs)))
    }

    /// The slope of each number, by Richardson extrapolation of central differences. `sizes` are the magnitudes at
    /// which the numbers are rounded. The result is empty if the line leaves the domain.
    pub fn slopes(&self, step: f64, sizes: &[f64], precision: Precision) -> Result<Vec<Slope>> {
        let distances = [0.0, 1.0, -1.0, 0.5, -0.5, 0.25, -0.25].map(|fraction| fraction * step);
        let values = distances.into_iter().map(|distance| self.at(distance));
        let Some(values) = values.collect::<Result<Option<Vec<_>>>>()? else { return Ok(Vec::new()) };
        let secants = |number: usize| {
            let f = |at: usize| values[at][number];
            let central = [1, 3, 5].map(|at| (f(at) - f(at + 1)) / (2.0 * distances[at]));
            // The gap between the one-sided slopes. It halves with the step on a smooth curve, but not at a kink.
            let bend = [1, 3, 5].map(|at| (f(at) + f(at + 1) - 2.0 * f(0)) / distances[at]);
            let extrapolated = [0, 1].map(|at| (4.0 * central[at + 1] - central[at]) / 3.0);
            let roughness = (bend[0] - 2.0 * bend[1]).norm() + (bend[1] - 2.0 * bend[2]).norm();
            (extrapolated[1], (extrapolated[0] - extrapolated[1]).norm() + roughness / 4.0)
        };
        let mut slopes = Vec::new();
        for span in self.spans() {
            let secants = Vec::from_iter(span.clone().map(secants));
            let reliable = secants.iter().filter(|(slope, error)| *error <= slope.norm());
            let steepest = largest(&Vec::from_iter(reliable.map(|secant| secant.0)));
            slopes.extend(secants.into_iter().zip(&sizes[span]).map(|((value, error), size)| {
                // The outputs are rounded, and so are the inputs.
                let noise = 8.0 * precision.epsilon * (size + steepest) / step;
                Slope { value, error: error + noise, noise }
            }));
        }
        Ok(slopes)
    }
}
