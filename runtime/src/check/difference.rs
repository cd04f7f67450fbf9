//! Finite differences with an error estimate, so that a kink or a pole is skipped and not reported as a failure.

use super::numbers::{C64, Precision, add_scaled, elements, largest, run};
use crate::graph::Graph;
use crate::prelude::*;

/// A slope counts as known if its error is within this fraction of it. A rule that is off by 1% is
/// well beyond that.
const RESOLUTION: f64 = 1e-3;

/// The estimated directional derivative of one output element.
#[derive(Clone, Copy)]
pub struct Slope {
    pub value: C64,
    pub error: f64,
    /// Whether the estimates at three steps agree, as they do not near a kink.
    pub is_smooth: bool,
    /// The part of `error` that is due to rounding.
    noise: f64,
    /// Extra tolerance for an iterative kernel, whose slope may be inexact where it is small beside the output's
    /// steepest.
    slack: f64,
}

impl Slope {
    /// Whether `tangent` agrees with this estimate, within its error.
    pub fn admits(&self, tangent: C64) -> bool {
        (tangent - self.value).norm() <= 2.0 * self.error + 3.0 * RESOLUTION * self.value.norm() + self.slack
    }

    /// Whether rounding leaves enough digits to tell this tangent from a wrong one, or both are zero.
    pub fn resolves(&self, tangent: C64) -> bool {
        self.noise <= RESOLUTION * self.value.norm()
            || self.value.norm() <= self.noise && tangent.norm() <= RESOLUTION * self.noise
    }
}

/// A straight line through a graph's inputs.
pub struct Line<'a> {
    pub graph: &'a Graph,
    pub point: &'a [Tensor],
    pub wrt: &'a [usize],
    pub tangents: &'a [Tensor],
}

impl Line<'_> {
    /// The outputs at this distance along the line, or `None` if the graph fails there.
    fn at(&self, distance: f64) -> Result<Option<Vec<C64>>> {
        let mut point = self.point.to_vec();
        for (&input, tangent) in self.wrt.iter().zip(self.tangents) {
            point[input] = add_scaled(&point[input], distance, tangent)?;
        }
        Ok(run(self.graph, &[&point]).ok().map(|outputs| elements(&outputs)))
    }

    /// The slope of each output element, by Richardson extrapolation of central differences. The result is empty if the
    /// line leaves the domain.
    pub fn slopes(&self, step: f64, precision: Precision) -> Result<Vec<Slope>> {
        let distances = [0.0, 1.0, -1.0, 0.5, -0.5, 0.25, -0.25].map(|fraction| fraction * step);
        let values = distances.into_iter().map(|distance| self.at(distance));
        let Some(values) = values.collect::<Result<Option<Vec<_>>>>()? else { return Ok(Vec::new()) };
        let secants = |element: usize| {
            let f = |at: usize| values[at][element];
            let central = [1, 3, 5].map(|at| (f(at) - f(at + 1)) / (2.0 * distances[at]));
            // The gap between the one-sided slopes. It halves with the step on a smooth curve, but not at a kink.
            let bend = [1, 3, 5].map(|at| (f(at) + f(at + 1) - 2.0 * f(0)) / distances[at]);
            let extrapolated = [0, 1].map(|at| (4.0 * central[at + 1] - central[at]) / 3.0);
            let roughness = (bend[0] - 2.0 * bend[1]).norm() + (bend[1] - 2.0 * bend[2]).norm();
            (extrapolated[1], (extrapolated[0] - extrapolated[1]).norm() + roughness / 4.0)
        };
        let mut slopes = Vec::new();
        for ty in self.graph.output_types() {
            let own = slopes.len()..slopes.len() + ty.size();
            let secants = Vec::from_iter(own.clone().map(secants));
            let reliable = secants.iter().filter(|(slope, error)| *error <= slope.norm());
            let steepest = largest(&Vec::from_iter(reliable.map(|secant| secant.0)));
            // The outputs are rounded, and so are the inputs.
            let noise = 8.0 * precision.epsilon * (largest(&values[0][own]) + steepest) / step;
            slopes.extend(secants.into_iter().map(|(value, error)| {
                let is_smooth = value.is_finite() && error <= RESOLUTION * value.norm() + noise;
                Slope { value, error: error + noise, is_smooth, noise, slack: 1e-5 * steepest }
            }));
        }
        Ok(slopes)
    }
}
