//! Judges what a rule says about the derivative along one line, number by number.
//!
//! The first reference is the derivative of the kernel's own micro-ops, which is exact but for rounding. A kernel that
//! bisects or plays with bits has a meaningless one, and a kernel of ordinary Rust has none. There finite differences
//! decide. They convict a rule only if two steps agree against it, and no step sides with it.

use super::difference::{Line, Slope};
use super::numbers::{C64, Precision, elements, inner, largest, only, run};
use super::rounding::{Run, error_bounds};
use crate::graph::Graph;
use crate::prelude::*;

/// The error that is allowed in the slope of a kernel with this error. The error of a fit swings quickly, most of all at
/// the ends of short pieces, so its slope is far larger than itself.
pub fn slope_error(accuracy: f64) -> f64 {
    (1000.0 * accuracy).min(2.0 * accuracy.sqrt())
}

/// The inverse of [`slope_error`].
fn accuracy_for(slope_error: f64) -> f64 {
    (slope_error / 1000.0).max((slope_error / 2.0).powi(2))
}

/// An iteration may stop at an absolute tolerance, which dwarfs the result at a tiny input. Finite differences allow for
/// one of up to about this fraction of the usual result.
const ABSOLUTE_TOLERANCE: f64 = 1e-9;
const LONGEST_REACH: f64 = 100.0;

/// How much a comparison has shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// The function is not smooth here.
    #[default]
    None,
    /// The rule agrees, but the slope is too small to tell it from a wrong one.
    Flat,
    Resolved,
}

/// A number for which the rule and a reference differ.
pub struct Mismatch {
    pub at: usize,
    pub got: C64,
    pub want: C64,
    /// Whether `want` is the exact derivative.
    pub is_exact: bool,
    /// The least `accuracy` in `check!` that would allow it.
    pub accuracy: f64,
}

#[derive(Default)]
pub struct Verdict {
    pub evidence: Evidence,
    /// Finite differences show that the rule is wrong.
    pub failure: Option<Mismatch>,
    /// The rule differs from the exact derivative, and finite differences are too coarse to take a side.
    pub doubt: Option<Mismatch>,
    /// Whether finite differences have sided with the rule against the exact derivative.
    pub refutes_exact: bool,
}

/// A rule's derivative along a line.
pub struct Claim<'a> {
    pub line: Line<'a>,
    /// The JVP, or the VJP if the line has cotangents.
    pub rule: &'a Graph,
    /// The JVP of the micro-ops.
    pub exact: Option<&'a Graph>,
    pub precision: Precision,
    pub accuracy: f64,
    /// Whether the inputs are much smaller or larger than usual.
    pub is_extreme: bool,
    /// The usual magnitude of each output. A kernel may round at that size even where its result is far smaller.
    pub typical: &'a [f64],
}

impl Claim<'_> {
    /// The derivative of each observed number, by the rule.
    pub fn claimed(&self, run: &mut Run<'_>) -> Result<Vec<C64>> {
        let (Line { point, tangents, .. }, count) = (self.line, self.line.graph.outputs.len());
        let Some(cotangents) = self.line.cotangents else { return self.pushed(self.rule, run) };
        let pull = |output: usize| {
            let pulled = run(self.rule, &[point, &only(cotangents, output)?])?;
            Ok(inner(&elements(&pulled[count..]), &elements(tangents)).0.into())
        };
        (0..count).map(pull).collect()
    }

    fn pushed(&self, jvp: &Graph, run: &mut Run<'_>) -> Result<Vec<C64>> {
        let outputs = run(jvp, &[self.line.point, self.line.tangents])?;
        Ok(self.line.observe(&outputs[self.line.graph.outputs.len()..]))
    }

    /// The magnitude of each observed number, taking each element of an output to be at least `least` of it.
    fn sizes(&self, outputs: &[Tensor], least: impl Fn(usize) -> f64) -> Vec<f64> {
        let sizes = (0..outputs.len()).flat_map(|at| {
            let own = Vec::from_iter(elements(&outputs[at..=at]).iter().map(|x| x.norm().max(least(at))));
            if self.line.cotangents.is_some() { vec![own.iter().sum()] } else { own }
        });
        sizes.collect()
    }

    /// A tangent is as large as its input. This is how far it may move a number, in units of that number.
    fn reach(&self) -> f64 {
        largest(&elements(self.line.tangents)).clamp(1.0, LONGEST_REACH)
    }

    fn is_huge(&self) -> bool {
        self.reach() == LONGEST_REACH
    }

    /// The rounding error that is allowed for each of these derivatives without measuring it.
    pub fn slack(&self, outputs: &[Tensor], got: &[C64]) -> Vec<f64> {
        let (sizes, reach, Precision { rounding, tiny, .. }) =
            (self.sizes(outputs, |_| 0.0), self.reach(), self.precision);
        let steepest = self.line.spans().flat_map(|span| vec![largest(&got[span.clone()]); span.len()]);
        steepest.zip(sizes).map(|(steepest, size)| rounding * (steepest + size * reach) + tiny).collect()
    }

    /// `outputs` are the graph's at the point, and `got` is what the rule [claims](Self::claimed).
    pub fn judge(&self, outputs: &[Tensor], got: &[C64]) -> Result<Verdict> {
        let exact = self.exact.and_then(|exact| self.pushed(exact, &mut run).ok());
        let sizes = self.sizes(outputs, |output| self.typical[output]);
        // At a tiny input the tangent is tiny too, and so is what an approximation can add to the derivative.
        let length = if self.is_extreme { largest(&elements(self.line.tangents)).min(1.0) } else { 1.0 };
        let mut numbers =
            Vec::from_iter(self.slack(outputs, got).into_iter().enumerate().map(|(at, slack)| Number {
                claim: self,
                at,
                got: got[at],
                exact: exact.as_ref().map(|exact| exact[at]).filter(|exact| exact.is_finite()),
                slack,
                scale: sizes[at] * self.reach() * length,
                slopes: Vec::new(),
            }));

        for number in numbers.iter_mut().filter(|number| self.is_extreme && number.exact.is_none()) {
            number.slack += ABSOLUTE_TOLERANCE * sizes[number.at];
        }

        let (mut verdict, mut is_measured) = (Verdict::default(), false);
        let mut steps = self.precision.steps.iter().enumerate();
        loop {
            numbers.retain(|number| {
                number.settled().map(|found| verdict.evidence = verdict.evidence.max(found)).is_none()
            });
            if !is_measured && numbers.iter().any(Number::is_suspect) {
                is_measured = true;
                self.measure_rounding(&mut numbers)?;
                continue;
            }
            let goes_on = |&(turn, _): &(usize, _)| numbers.iter().any(|number| turn < 3 || number.is_open());
            let Some((_, &step)) = steps.next().filter(goes_on) else { break };
            let slopes = self.line.slopes(step, &sizes, self.precision)?;
            numbers.iter_mut().for_each(|number| number.slopes.extend(slopes.get(number.at)));
        }
        numbers.iter().for_each(|number| number.conclude(&mut verdict));
        Ok(verdict)
    }

    fn measure_rounding(&self, numbers: &mut [Number<'_>]) -> Result<()> {
        let of_rule = error_bounds(self.precision, |run| self.claimed(run))?;
        let of_exact =
            self.exact.and_then(|exact| error_bounds(self.precision, |run| self.pushed(exact, run)).ok());
        for number in numbers {
            number.slack += of_rule[number.at];
            if let (Some(bounds), Some(exact)) = (&of_exact, number.exact) {
                // An exact derivative that rounding could move so far is no reference.
                number.exact = Some(exact).filter(|exact| {
                    (number.got - exact).norm() > bounds[number.at] || !number.got.is_finite()
                });
            }
        }
        Ok(())
    }
}

/// What is known about the derivative of one observed number.
struct Number<'a> {
    claim: &'a Claim<'a>,
    at: usize,
    got: C64,
    exact: Option<C64>,
    /// The rule's rounding error.
    slack: f64,
    /// What the error of an approximating kernel is relative to, besides the derivative itself.
    scale: f64,
    slopes: Vec<Slope>,
}

impl Number<'_> {
    fn inaccuracy(&self, want: C64) -> f64 {
        slope_error(self.claim.accuracy) * (want.norm() + self.scale)
    }

    fn agrees(&self, want: C64, error: f64) -> bool {
        (self.got - want).norm() <= error + self.slack + self.inaccuracy(want)
    }

    fn admits(&self, slope: &Slope) -> bool {
        self.agrees(slope.value, 2.0 * slope.error + self.claim.precision.tolerance * slope.value.norm())
    }

    fn evidence(&self, want: C64, error: f64) -> Evidence {
        if want.norm() > 100.0 * (error + self.slack) + self.inaccuracy(want) {
            Evidence::Resolved
        } else {
            Evidence::Flat
        }
    }

    /// The evidence, if the rule agrees with a reference that further steps could not improve.
    fn settled(&self) -> Option<Evidence> {
        if let Some(exact) = self.exact {
            return self.agrees(exact, 0.0).then(|| self.evidence(exact, 0.0));
        }
        let is_sharp = |slope: &&Slope| slope.error <= self.claim.precision.tolerance * slope.value.norm();
        let slope = self.slopes.iter().filter(is_sharp).find(|slope| self.admits(slope))?;
        Some(self.evidence(slope.value, slope.error))
    }

    fn objections(&self) -> impl Iterator<Item = &Slope> + Clone {
        self.slopes.iter().filter(|slope| slope.is_smooth() && !self.admits(slope))
    }

    fn is_suspect(&self) -> bool {
        self.exact.is_some() || self.objections().next().is_some()
    }

    fn is_open(&self) -> bool {
        self.is_suspect() || !self.slopes.iter().any(Slope::is_smooth)
    }

    fn conclude(&self, verdict: &mut Verdict) {
        let tolerance = self.claim.precision.tolerance;
        let concur = |a: &Slope, b: C64, error: f64| {
            (a.value - b).norm() <= 2.0 * (a.error + error) + tolerance * b.norm()
        };
        let seconded = self
            .objections()
            .filter(|a| self.objections().filter(|b| concur(a, b.value, b.error)).count() > 1);
        let witness = seconded.min_by(|a, b| a.error.total_cmp(&b.error));
        // At a huge input, every step but the shortest may stride over the function's fine structure.
        let finest = self.slopes.iter().max_by(|a, b| a.noise.total_cmp(&b.noise));
        let witness = witness.filter(|_| !self.claim.is_huge() || finest.is_some_and(Slope::is_smooth));
        let exact = self.exact.filter(|&exact| witness.is_none_or(|witness| concur(witness, exact, 0.0)));
        let rival = exact.or(witness.map(|witness| witness.value));

        // A long step sees through the stairs of a kernel that bisects or stops early, where short steps do not.
        let gap = rival.map_or(f64::INFINITY, |rival| (self.got - rival).norm());
        let supports = |slope: &&Slope| {
            let is_known = if rival.is_some() { slope.is_known_to(1.0 / 8.0) } else { slope.is_smooth() };
            is_known
                && self.admits(slope)
                && slope.error.max((slope.value - self.got).norm() / 4.0) <= gap / 16.0
        };
        if let Some(found) =
            self.slopes.iter().filter(supports).map(|slope| self.evidence(slope.value, slope.error)).max()
        {
            verdict.evidence = verdict.evidence.max(found);
            verdict.refutes_exact |= self.exact.is_some();
        } else if let Some(want) = rival {
            let accuracy = accuracy_for(gap / (want.norm() + self.scale));
            let mismatch = Mismatch { at: self.at, got: self.got, want, is_exact: exact.is_some(), accuracy };
            if witness.is_some() { &mut verdict.failure } else { &mut verdict.doubt }.get_or_insert(mismatch);
        }
    }
}
