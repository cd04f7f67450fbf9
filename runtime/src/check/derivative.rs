//! Checks a graph's derivatives at a point: each mode against a reference, and the two modes against each other.

use primula_cpu::Tape;
use primula_ir::if_supported;

use super::branches::is_while;
use super::difference::Line;
use super::numbers::{
    C64, Precision, add_scaled, differentiable_part, directions, elements, from_elements, inner, largest,
    locate, only, products_agree, run, show, show_all,
};
use super::points::{Point, Purpose, USUAL};
use super::rounding::{Run, error_bounds};
use super::verdict::{Claim, Evidence, Mismatch, slope_error};
use crate::declare::Rng;
use crate::graph::Graph;
use crate::prelude::*;
use crate::transform::SimplifyOptions;
use crate::transform::forward::{Rules, jvp};

#[derive(Clone, Copy)]
pub struct Settings {
    /// Whether the derivative of the micro-ops serves as a reference.
    pub is_exact: bool,
    /// The error of kernels that only approximate their functions.
    pub accuracy: f64,
}

/// Checks the first derivatives of one graph.
pub struct Checker {
    /// The graph with only its real and complex outputs.
    graph: Graph,
    tape: Option<Tape>,
    names: Vec<String>,
    precision: Precision,
    accuracy: f64,
    /// One for each input that has a derivative, and last one for them all.
    pub partials: Vec<Partial>,
    /// For each output, the sum and the count of the logarithms of its magnitudes at ordinary points.
    magnitudes: Vec<(f64, f64)>,
    /// What the exact derivative has said at ordinary points, and at the others.
    exact: [Standing; 2],
}

#[derive(Default)]
struct Standing {
    /// The first mismatch that only the exact derivative has seen.
    doubt: Option<Error>,
    /// Whether finite differences have shown that derivative to be meaningless.
    is_refuted: bool,
}

/// The derivatives by some of the inputs. A mode with no rule is `None`.
pub struct Partial {
    pub wrt: Vec<usize>,
    pub evidence: Evidence,
    jvp: Option<Graph>,
    vjp: Option<Graph>,
    exact: Option<Graph>,
}

impl Partial {
    /// Whether the rule gives zero whatever the inputs are.
    pub fn is_zero(&self, checker: &Checker) -> bool {
        self.jvp.iter().chain(&self.vjp).take(1).all(|graph| {
            let graph = graph.inlined().simplify_with(&SimplifyOptions::new().algebraic(true));
            let mut derivatives = graph.outputs[checker.graph.outputs.len()..].iter();
            derivatives.all(|&output| graph.nodes.splat(output).is_some_and(Literal::is_zero))
        })
    }
}

/// Whether a loop stops on a condition. The derivative of such a loop is that of the steps taken, and not of their limit.
fn iterates(graph: &Graph) -> bool {
    graph
        .steps()
        .any(|node| is_while(node) || node.region().is_some_and(|region| region.graphs.iter().any(iterates)))
}

impl Checker {
    /// Checks the derivative by all the named inputs together, and if `each`, by each alone.
    pub fn new(graph: &Graph, names: Vec<String>, each: bool, settings: Settings) -> Result<Self> {
        let (graph, types) = (differentiable_part(graph), graph.input_types());
        let inlined = graph.inlined();
        let tape = iterates(&inlined).then(|| inlined.compile()).transpose()?;
        let inlined = Some(inlined).filter(|_| settings.is_exact && tape.is_none());
        let partial = |wrt: Vec<usize>| -> Result<Option<Partial>> {
            let wanted = vec![true; graph.outputs.len()];
            let exact =
                inlined.as_ref().and_then(|inlined| jvp(inlined, &wrt, &wanted, Rules::MicroOps).ok());
            let (jvp, vjp) = (if_supported(graph.jvp(&wrt))?, if_supported(graph.vjp(&wrt))?);
            Ok((jvp.is_some() || vjp.is_some()).then_some(Partial {
                wrt,
                evidence: Evidence::None,
                jvp,
                vjp,
                exact,
            }))
        };
        let has_tangent =
            |&input: &usize| types[input].dtype().is_differentiable() && !graph.outputs.is_empty();
        let mut inputs = Vec::from_iter((0..names.len()).filter(has_tangent));
        let mut whole = if inputs.len() > 1 { partial(inputs.clone())? } else { None };
        let mut partials = Vec::new();
        if each || whole.is_none() {
            partials =
                inputs.iter().filter_map(|&input| partial(vec![input]).transpose()).collect::<Result<_>>()?;
            inputs = partials.iter().map(|partial| partial.wrt[0]).collect();
        }
        if whole.is_none() && inputs.len() > 1 {
            whole = partial(inputs)?;
        }
        partials.extend(whole);
        let (precision, magnitudes) = (Precision::of(&graph), vec![(0.0, 0.0); graph.outputs.len()]);
        let accuracy = settings.accuracy;
        Ok(Self { graph, tape, names, precision, accuracy, partials, magnitudes, exact: Default::default() })
    }

    /// A checker for the graph of the first derivative, which takes seeds after the inputs.
    pub fn second(&self, settings: Settings) -> Result<Option<Self>> {
        let derived = self.partials.last().and_then(|whole| whole.vjp.as_ref().or(whole.jvp.as_ref()));
        let checker = derived.map(|derived| {
            let derivative = derived.with_outputs(&derived.outputs[self.graph.outputs.len()..]);
            Self::new(&derivative, self.names.clone(), false, settings)
        });
        checker.transpose().map_err(|error| error.within("in the second derivative"))
    }

    /// Checks a graph from [`second`](Self::second), with random seeds.
    pub fn check_second(&mut self, point: &Point, rng: &mut Rng) -> Result<()> {
        let seeds = directions(&self.graph.input_types()[point.inputs.len()..], rng)?;
        let point = Point { inputs: [&point.inputs[..], &seeds].concat(), purpose: point.purpose };
        self.check(&point, rng, &|error| {
            error.within("in the second derivative").with("seeds", show_all(&seeds))
        })
    }

    /// `annotate` adds what the caller knows to each error.
    pub fn check(&mut self, point: &Point, rng: &mut Rng, annotate: &dyn Fn(Error) -> Error) -> Result<()> {
        let Ok(outputs) = run(&self.graph, &[&point.inputs]) else { return Ok(()) };
        for (at, (sum, count)) in
            self.magnitudes.iter_mut().enumerate().filter(|_| point.purpose == Purpose::Ordinary)
        {
            for size in elements(&outputs[at..=at]).iter().map(|x| x.norm()).filter(|size| size.is_normal()) {
                (*sum, *count) = (*sum + size.ln(), *count + 1.0);
            }
        }
        let annotate = |error: Error| {
            let inputs = self
                .names
                .iter()
                .zip(&point.inputs)
                .map(|(name, input)| format!("{name} = {}", show_all(std::slice::from_ref(input))));
            let error = annotate(error.with("at", list(inputs)));
            match point.purpose {
                Purpose::Branch(site) if let Some((_, location)) = site.call() => error
                    .with("note", format_args!("the point lies on one side of the comparison at {location}")),
                _ => error,
            }
        };
        for at in 0..self.partials.len() {
            let (evidence, doubt, refutes) =
                self.check_partial(&self.partials[at], point, &outputs, rng).map_err(annotate)?;
            self.partials[at].evidence = self.partials[at].evidence.max(evidence);
            let standing = &mut self.exact[usize::from(point.purpose != Purpose::Ordinary)];
            standing.doubt = standing.doubt.take().or(doubt.map(annotate));
            standing.is_refuted |= refutes;
        }
        Ok(())
    }

    /// Reports a mismatch with the exact derivative, unless finite differences have refuted that at some point.
    pub fn finish(&self) -> Result<()> {
        self.exact
            .iter()
            .take_while(|standing| !standing.is_refuted)
            .find_map(|standing| standing.doubt.clone())
            .map_or(Ok(()), Err)
    }

    /// Returns the evidence, any doubt, and whether the exact derivative was refuted.
    fn check_partial(
        &self,
        partial: &Partial,
        point: &Point,
        outputs: &[Tensor],
        rng: &mut Rng,
    ) -> Result<(Evidence, Option<Error>, bool)> {
        let (tangents, cotangents) =
            (tangents(&point.inputs, &partial.wrt, rng)?, directions(&self.graph.output_types(), rng)?);
        let typical = Vec::from_iter(
            self.magnitudes.iter().map(|&(sum, n)| if n > 0.0 { (sum / n).exp() } else { 0.0 }),
        );
        let claim = Claim {
            line: Line {
                graph: &self.graph,
                tape: self.tape.as_ref(),
                point: &point.inputs,
                wrt: &partial.wrt,
                tangents: &tangents,
                cotangents: partial.jvp.is_none().then_some(&cotangents),
            },
            rule: partial.jvp.as_ref().or(partial.vjp.as_ref()).expect("a partial has some rule"),
            // At a tie, the micro-ops follow one branch, whose derivative need not be that of the function.
            exact: partial
                .exact
                .as_ref()
                .filter(|_| point.purpose != Purpose::Special && !self.exact[0].is_refuted),
            precision: self.precision,
            accuracy: self.accuracy,
            is_extreme: point.purpose == Purpose::Magnitude,
            typical: &typical,
        };
        let inconclusive = Ok((Evidence::None, None, false));
        let got = match claim.claimed(&mut run) {
            Err(_) if point.purpose != Purpose::Ordinary => return inconclusive,
            got => got?,
        };
        // Far from the usual samples, a right formula may overflow on its way.
        let is_usual = |x: &C64| x.norm() <= USUAL && x.norm() >= 1e-12;
        let may_overflow =
            point.purpose == Purpose::Magnitude && !elements(&point.inputs).iter().all(is_usual);
        if may_overflow && !got.iter().all(|x| x.is_finite()) {
            return inconclusive;
        }
        let verdict = claim.judge(outputs, &got)?;
        if let Some(mismatch) = &verdict.failure {
            // A pair of directions may miss a kink by chance.
            for _ in 0..if point.purpose == Purpose::Special { 12 } else { 0 } {
                if !self.is_differentiable(&claim, outputs, rng)? {
                    return inconclusive;
                }
            }
            return Err(self.describe(&claim.line, outputs, mismatch));
        }
        let is_comparable =
            point.purpose != Purpose::Special && !may_overflow && got.iter().all(|x| x.is_finite());
        if let Some(vjp) = partial.vjp.as_ref().filter(|_| partial.jvp.is_some() && is_comparable) {
            self.check_vjp(vjp, &claim, &got, &claim.slack(outputs, &got), &cotangents)?;
        }
        let doubt = verdict.doubt.map(|mismatch| self.describe(&claim.line, outputs, &mismatch));
        Ok((verdict.evidence, doubt, verdict.refutes_exact))
    }

    /// Whether the slopes in two directions through all the inputs exist, and add up to the slope along their sum. A
    /// function such as `√(x·y)` has a slope along each axis at the origin, but no derivative for a rule to give.
    fn is_differentiable(&self, claim: &Claim<'_>, outputs: &[Tensor], rng: &mut Rng) -> Result<bool> {
        let (point, wrt) = (claim.line.point, &self.partials[self.partials.len() - 1].wrt);
        let (u, v) = (tangents(point, wrt, rng)?, tangents(point, wrt, rng)?);
        let sum = u.iter().zip(&v).map(|(u, v)| add_scaled(u, 1.0, v)).collect::<Result<Vec<_>>>()?;
        let size = largest(&elements(outputs)).max(claim.typical.iter().copied().fold(0.0, f64::max));
        let sizes = vec![size; elements(outputs).len()];
        for &step in self.precision.steps.iter().filter(|&&step| step > 1e-8) {
            let along = |tangents| {
                Line { wrt, tangents, cotangents: None, ..claim.line }.slopes(step, &sizes, self.precision)
            };
            let all = [along(&u)?, along(&v)?, along(&sum)?];
            if all
                .iter()
                .all(|slopes| slopes.len() == sizes.len() && slopes.iter().all(|slope| slope.is_smooth()))
            {
                let adds_up = |at: usize| {
                    let [u, v, sum] = all.each_ref().map(|slopes| slopes[at]);
                    (u.value + v.value - sum.value).norm() <= 4.0 * (u.error + v.error + sum.error)
                };
                return Ok((0..sizes.len()).all(adds_up));
            }
        }
        Ok(false)
    }

    /// Checks that `⟨Jᵀ·ct, dx⟩` equals `⟨ct, J·dx⟩`, where `pushed` is `J·dx` with a rounding error of `slack`.
    fn check_vjp(
        &self,
        vjp: &Graph,
        claim: &Claim<'_>,
        pushed: &[C64],
        slack: &[f64],
        cotangents: &[Tensor],
    ) -> Result<()> {
        let (Line { point, tangents, .. }, count) = (claim.line, cotangents.len());
        let tolerance = self.precision.tolerance + slope_error(self.accuracy);
        // One sum could hide an error among large terms, so each output is also pulled back alone.
        let alone = (0..count).filter(|_| count > 1).map(|output| only(cotangents, output));
        for seeds in alone.chain([Ok(cotangents.to_vec())]) {
            let (seeds, weights) = seeds.map(|seeds| (seeds.clone(), elements(&seeds)))?;
            let pull = |run: &mut Run<'_>| {
                Ok(inner(&elements(&run(vjp, &[point, &seeds])?[count..]), &elements(tangents)))
            };
            let (reverse, forward) = (pull(&mut run)?, inner(&weights, pushed));
            let slack: f64 = weights.iter().zip(slack).map(|(weight, slack)| weight.norm() * slack).sum();
            let gap = |run: &mut Run<'_>| {
                Ok(vec![C64::from(pull(run)?.0 - inner(&weights, &claim.claimed(run)?).0)])
            };
            if !products_agree(reverse, forward, tolerance, slack)
                && !products_agree(reverse, forward, tolerance, slack + error_bounds(self.precision, gap)?[0])
            {
                let message = format!(
                    "reverse mode gives {:?} for ⟨ct, J·dx⟩, but forward mode gives {:?}",
                    reverse.0, forward.0
                );
                let error = Error::new(message)
                    .with_kind(ErrorKind::WrongTranspose)
                    .with("by", self.named(claim.line.wrt));
                return Err(error.with("dx", show_all(tangents)).with("ct", show_all(&seeds)));
            }
        }
        Ok(())
    }

    fn named(&self, inputs: &[usize]) -> String {
        list(inputs.iter().map(|&input| format!("`{}`", self.names[input])))
    }

    fn describe(&self, line: &Line<'_>, outputs: &[Tensor], mismatch: &Mismatch) -> Error {
        let (&Mismatch { at, got, want, is_exact, accuracy }, by) = (mismatch, self.named(line.wrt));
        let source = if is_exact { "differentiating the kernel gives" } else { "finite differences give" };
        let error = match (line.cotangents, &elements(line.tangents)[..]) {
            (Some(cotangents), _) => {
                let (got, want) = (show(got), show(want));
                let message = format!(
                    "reverse mode gives {got} for ⟨ct, J·dx⟩ by {by} in output {at}, but {source} {want}"
                );
                Error::new(message)
                    .with("dx", show_all(line.tangents))
                    .with("ct", show_all(&cotangents[at..=at]))
            }
            (None, dx) => {
                let is_slope = matches!(dx, [dx] if dx.im == 0.0);
                let [got, want] =
                    [got, want].map(|tangent| show(if is_slope { tangent / dx[0].re } else { tangent }));
                let place = if elements(outputs).len() > 1 {
                    format!(", in {}", locate(outputs, at))
                } else {
                    String::new()
                };
                match is_slope {
                    true => {
                        Error::new(format!("the rule's slope by {by} is {got}, but {source} {want}{place}"))
                    }
                    false => Error::new(format!("the JVP by {by} is {got}, but {source} {want}{place}"))
                        .with("dx", show_all(line.tangents)),
                }
            }
        };
        let ratio = got / want;
        let help = match () {
            () if !got.is_finite() => {
                "the op is smooth here, so `select` a series for the rule nearby".into()
            }
            () if got == C64::ZERO => {
                "look for a missing term, or a branch that the kernel does not have".into()
            }
            () if (ratio + 1.0).norm() < 1e-3 => "look at the signs".into(),
            () if (ratio - 1.0).norm() < 0.05 || want == C64::ZERO && accuracy < 1e-6 => format!(
                "they differ by {:.1e}, so look for a rounded constant or a small missing term; if the kernel only \
                 approximates its function, state its error, as in `check!(accuracy = 1e{})`",
                (got - want).norm() / got.norm().max(want.norm()),
                (30.0 * accuracy).log10().ceil().min(-2.0)
            ),
            () if ratio.im == 0.0 && (1e-4..1e6).contains(&ratio.re.abs()) => {
                format!("the rule gives {:.6} times as much", ratio.re)
            }
            () if ratio.is_finite() && ratio.im == 0.0 => {
                format!("the rule gives {:.1e} times as much", ratio.re)
            }
            () if ratio.is_finite() => "look for a missing `conj` or a missing term".into(),
            () => "the op is constant here, so look for a branch that the rule does not have".into(),
        };
        error.with_kind(ErrorKind::WrongDerivative).with("help", help)
    }
}

/// A random tangent for each of some inputs. Each element is about as large as that of the input, unless that is 0.
fn tangents(point: &[Tensor], wrt: &[usize], rng: &mut Rng) -> Result<Vec<Tensor>> {
    let tangent = |&input: &usize| {
        let (ty, sizes) = (point[input].ty(), elements(&point[input..=input]));
        let direction = elements(&[rng.direction(&ty)?]).into_iter().zip(sizes);
        from_elements(&ty, direction.map(|(dx, x)| if x == C64::ZERO { dx } else { dx * x.norm() }))
    };
    wrt.iter().map(tangent).collect()
}
