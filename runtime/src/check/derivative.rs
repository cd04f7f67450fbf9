//! Checks a graph's derivatives at one point.

use primula_cpu::Tape;
use primula_ir::if_supported;

use super::Rng;
use super::difference::Line;
use super::numbers::{
    C64, Precision, differentiable_part, elements, first_mismatch, inner, largest, locate, products_agree,
    run, show, show_all,
};
use crate::graph::Graph;
use crate::prelude::*;

/// With more inputs than this, only some subsets of them are tried.
pub const MOST_FOR_EVERY_SUBSET: usize = 4;

/// How much a check at one point has verified.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    Value,
    /// The derivative is right, or else there is no rule for it.
    Derivative,
}

/// A graph, with the transforms of it that are checked.
pub struct Checker {
    first: GraphChecker,
    /// Checks the graph of the first derivative, and so the second derivative.
    second: Option<GraphChecker>,
}

/// Checks one graph's tape and first derivatives.
struct GraphChecker {
    graph: Graph,
    tape: Tape,
    /// The graph with only its real and complex outputs.
    smooth: Graph,
    precision: Precision,
    derivatives: Vec<Partial>,
}

/// The JVP and VJP with respect to one subset of the inputs. A mode with no rule is `None`.
struct Partial {
    wrt: Vec<usize>,
    jvp: Option<Graph>,
    vjp: Option<Graph>,
}

/// Where the `J·dx` that a VJP is compared with comes from.
enum Baseline {
    ForwardMode,
    Differences,
}

impl Checker {
    pub fn new(graph: &Graph) -> Result<Self> {
        let types = graph.input_types();
        let all = Vec::from_iter((0..types.len()).filter(|&input| types[input].dtype().is_differentiable()));
        let without = |skipped: usize| Vec::from_iter(all.iter().copied().filter(|&input| input != skipped));
        let subsets = match all.len() {
            count @ ..=MOST_FOR_EVERY_SUBSET => Vec::from_iter((1..1 << count).map(|bits: usize| {
                Vec::from_iter((0..count).filter(|bit| bits >> bit & 1 == 1).map(|bit| all[bit]))
            })),
            _ => all.iter().flat_map(|&input| [vec![input], without(input)]).chain([all.clone()]).collect(),
        };
        let first = GraphChecker::new(graph.clone(), subsets)?;
        let derived = first.derivatives.last().and_then(|whole| whole.vjp.as_ref().or(whole.jvp.as_ref()));
        let second = derived.map(|derived| {
            let inputs = Vec::from_iter(derived.inputs());
            GraphChecker::new(derived.cut(&inputs, &derived.outputs[first.smooth.outputs.len()..]), vec![all])
        });
        let second = second.transpose().map_err(|error| error.within("in the second derivative"))?;
        Ok(Self { first, second })
    }

    pub fn check(&self, point: &[Tensor], rng: &mut Rng) -> Result<Evidence> {
        let evidence = self.first.check(point, rng)?;
        if let Some(second) = self.second.as_ref().filter(|_| evidence == Evidence::Derivative) {
            let seeds = directions(&second.graph.input_types()[point.len()..], rng)?;
            let annotate =
                |error: Error| error.within("in the second derivative").with("seeds", show_all(&seeds));
            second.check(&[point, &seeds].concat(), rng).map_err(annotate)?;
        }
        Ok(evidence)
    }
}

pub fn directions(types: &[Type], rng: &mut Rng) -> Result<Vec<Tensor>> {
    types.iter().map(|ty| rng.direction(ty, 1.0)).collect()
}

impl GraphChecker {
    fn new(graph: Graph, subsets: Vec<Vec<usize>>) -> Result<Self> {
        let smooth = differentiable_part(&graph);
        let derivatives = subsets.into_iter().filter(|_| !smooth.outputs.is_empty()).map(|wrt| {
            Ok(Partial { jvp: if_supported(smooth.jvp(&wrt))?, vjp: if_supported(smooth.vjp(&wrt))?, wrt })
        });
        let derivatives = derivatives.collect::<Result<_>>()?;
        Ok(Self { tape: graph.compile()?, precision: Precision::of(&graph), graph, smooth, derivatives })
    }

    fn check(&self, point: &[Tensor], rng: &mut Rng) -> Result<Evidence> {
        let mut is_conclusive = true;
        for derivative in &self.derivatives {
            let tangents = derivative.wrt.iter().map(|&input| {
                let size = largest(&elements(&point[input..=input]));
                rng.direction(&point[input].ty(), if size > 0.0 { size } else { 1.0 })
            });
            let tangents = tangents.collect::<Result<Vec<_>>>()?;
            let line = Line { graph: &self.smooth, point, wrt: &derivative.wrt, tangents: &tangents };
            let along =
                |error: Error| error.with("wrt", list(&derivative.wrt)).with("dx", show_all(&tangents));
            is_conclusive &= self.check_derivative(derivative, &line, rng).map_err(along)?;
        }
        // Near a jump, the last bit of an intermediate could decide the result.
        if !is_conclusive {
            return Ok(Evidence::None);
        }
        self.check_tape(point)?;
        Ok(if self.derivatives.is_empty() { Evidence::Value } else { Evidence::Derivative })
    }

    fn check_tape(&self, point: &[Tensor]) -> Result<()> {
        let (compiled, plain) = (self.tape.run(&Vec::from_iter(point))?, run(&self.graph, &[point])?);
        let (got, want) = (elements(&compiled), elements(&plain));
        let allowed = self.precision.tolerance * largest(&want)
            + 100.0 * self.precision.epsilon * largest(&elements(point));
        let Some(at) = first_mismatch(&got, &want, allowed) else { return Ok(()) };
        let (got, want, place) = (show(got[at]), show(want[at]), locate(&plain, at));
        bail!("the tape gives {got}, but the kernel gives {want}, in {place}")
    }

    /// Returns whether the check was conclusive: whether this point can tell a wrong rule from a right one.
    fn check_derivative(&self, derivative: &Partial, line: &Line<'_>, rng: &mut Rng) -> Result<bool> {
        match (&derivative.jvp, &derivative.vjp) {
            (Some(jvp), vjp) => {
                let pushed = run(jvp, &[line.point, line.tangents])?.split_off(self.smooth.outputs.len());
                let (is_conclusive, pushed) = (self.check_jvp(line, &pushed)?, elements(&pushed));
                if let Some(vjp) = vjp.as_ref().filter(|_| pushed.iter().all(|tangent| tangent.is_finite())) {
                    self.check_vjp(vjp, line, &pushed, Baseline::ForwardMode, rng)?;
                }
                Ok(is_conclusive)
            }
            (None, Some(vjp)) => {
                let Some(slopes) = self.known_slopes(line)? else { return Ok(false) };
                self.check_vjp(vjp, line, &slopes, Baseline::Differences, rng).map(|()| true)
            }
            (None, None) => Ok(true),
        }
    }

    /// Checks that `⟨Jᵀ·ct, dx⟩` equals `⟨ct, J·dx⟩`, where `pushed` is `J·dx`.
    fn check_vjp(
        &self,
        vjp: &Graph,
        line: &Line<'_>,
        pushed: &[C64],
        baseline: Baseline,
        rng: &mut Rng,
    ) -> Result<()> {
        let (source, kind, tolerance) = match baseline {
            Baseline::ForwardMode => {
                ("forward mode gives", ErrorKind::WrongTranspose, self.precision.tolerance)
            }
            Baseline::Differences => ("finite differences give", ErrorKind::WrongDerivative, 1e-3),
        };
        // One sum could hide an error among large terms, so each output is also pulled back alone.
        let (cotangents, count) = (directions(&self.smooth.output_types(), rng)?, self.smooth.outputs.len());
        for only in (0..count).map(Some).filter(|_| count > 1).chain([None]) {
            let seeds = cotangents.iter().enumerate().map(|(output, seed)| match only {
                Some(only) if only != output => Tensor::zeros(seed.ty()),
                _ => Ok(seed.clone()),
            });
            let seeds = seeds.collect::<Result<Vec<_>>>()?;
            let pulled = elements(&run(vjp, &[line.point, &seeds])?[count..]);
            let reverse = inner(&pulled, &elements(line.tangents));
            let forward = inner(&elements(&seeds), pushed);
            if !products_agree(reverse, forward, tolerance) {
                let (got, want) = (reverse.0, forward.0);
                let message = format!("reverse mode gives {got:?} for ⟨ct, J·dx⟩, but {source} {want:?}");
                return Err(Error::new(message).with_kind(kind).with("ct", show_all(&seeds)));
            }
        }
        Ok(())
    }

    /// Compares the JVP with finite differences, and returns whether that was conclusive. An element fails if a smooth
    /// estimate rejects its tangent, and no step both resolves and admits it.
    fn check_jvp(&self, line: &Line<'_>, pushed: &[Tensor]) -> Result<bool> {
        let tangents = elements(pushed);
        let (mut mismatches, mut is_settled) = (vec![None; tangents.len()], vec![false; tangents.len()]);
        let mut is_conclusive = false;
        for &step in self.precision.steps {
            let slopes = line.slopes(step, self.precision)?;
            for (at, slope) in slopes.iter().enumerate().filter(|(_, slope)| slope.is_smooth) {
                match slope.admits(tangents[at]) {
                    // An estimate too noisy to resolve the tangent does not clear a mismatch at another step.
                    true => is_settled[at] |= slope.resolves(tangents[at]),
                    false => mismatches[at] = mismatches[at].or(Some(slope.value)),
                }
                is_conclusive |= slope.resolves(tangents[at]);
            }
            if is_conclusive && (0..tangents.len()).all(|at| mismatches[at].is_none() || is_settled[at]) {
                return Ok(true);
            }
        }
        let failure =
            (0..tangents.len()).find_map(|at| Some((at, mismatches[at].filter(|_| !is_settled[at])?)));
        let Some((at, slope)) = failure else { return Ok(tangents.is_empty()) };
        let (got, want, place) = (show(tangents[at]), show(slope), locate(pushed, at));
        bail!(ErrorKind::WrongDerivative => "the JVP is {got}, but finite differences give {want}, in {place}")
    }

    /// The slope of every element, if one step resolves them all.
    fn known_slopes(&self, line: &Line<'_>) -> Result<Option<Vec<C64>>> {
        for &step in self.precision.steps {
            let slopes = line.slopes(step, self.precision)?;
            let values = Vec::from_iter(slopes.iter().map(|slope| slope.value));
            let allowed = 1e-3 * values.iter().map(|value| value.norm()).sum::<f64>();
            let error: f64 = slopes.iter().map(|slope| slope.error).sum();
            if !slopes.is_empty() && slopes.iter().all(|slope| slope.is_smooth) && error <= allowed {
                return Ok(Some(values));
            }
        }
        Ok(None)
    }
}
