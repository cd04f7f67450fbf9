//! The test of one op: which checks run on which cases, and what the samples must have shown in the end.

use std::collections::BTreeMap;
use std::fmt;

use primula_ir::Site;

use super::branches::{BOTH, Probe, Sides};
use super::cases::{Case, Subject};
use super::derivative::{Checker, Settings};
use super::linearity::LinearGroup;
use super::numbers::show_all;
use super::points::{Point, Purpose, Sampler};
use super::search::Search;
use super::verdict::Evidence;
use super::{batching, inherited_accuracy, polymorphism, tape, twin};
use crate::declare::{Form, Jvp, Kernel, Rng, Rule};
use crate::prelude::*;

/// The first cases of each element type get every check. Later ones add a shape or a parameter, and get fewer points.
const THOROUGH_CASES: usize = 2;
/// At most this many later cases search for a branch that is still lacking.
const EXTRA_SEARCHES: usize = 12;
/// How many of a parameter's default values are positive. The others may lie outside the op's domain.
const USUAL_DEFAULTS: usize = 2;
/// The micro-ops that the points of one case may take, if the kernel and the rules run once at each.
const BUDGET: usize = 200_000;
/// However costly the op, it keeps this many points for each purpose.
const LEAST_POINTS: usize = 5;
/// From this many micro-ops on, only required branches are searched.
const COSTLY: usize = 10_000;

struct OpTest<'a> {
    subject: &'a Subject,
    rng: Rng,
    /// The sides that have been taken of each required branch.
    required: BTreeMap<Site, Sides>,
    searches: usize,
    /// For each sampled array by which the rule has a slope, whether a sample has resolved that.
    is_resolved: BTreeMap<usize, bool>,
    /// For each parameter, which of its values have given a usable sample.
    is_used: Vec<Vec<bool>>,
    checks_polymorphism: bool,
    /// The ranks of the operands in each case whose shape polymorphism has been checked.
    ranks: FxHashSet<Vec<usize>>,
    /// Why the latest sample was left out.
    rejection: Option<Error>,
}

/// How much effort a case gets.
#[derive(Clone, Copy)]
struct Effort {
    /// Whether the element type is the op's widest, in which mistakes show best.
    is_widest: bool,
    is_early: bool,
}

/// `checks_polymorphism` says whether to check that declaration, which goes through the thread's eager caches.
pub fn run(rule: &'static Rule, checks_polymorphism: bool) -> Result<()> {
    let subject = &Subject::new(rule)?;
    let (required, is_resolved, ranks, rejection) = Default::default();
    let is_used = subject.samples.params.iter().map(|param| vec![false; param.count]).collect();
    let mut test = OpTest {
        subject,
        rng: Rng::new(),
        required,
        searches: 0,
        is_resolved,
        is_used,
        checks_polymorphism,
        ranks,
        rejection,
    };
    let (mut has_sample, mut has_double) = (false, false);
    for focus in subject.foci() {
        let is_widest = focus.dtype.real() == DType::F64 || !has_double;
        let (cases, rejection) = subject.cases(focus, !has_double, &mut test.rng);
        test.rejection = rejection.filter(|_| focus.dtype == DType::F64).or(test.rejection);
        let mut usable = Vec::new();
        for case in &cases {
            let effort = Effort { is_widest, is_early: usable.len() < THOROUGH_CASES };
            let outcome =
                test.check(case, effort).or_else(|error| test.excuse(case, usable.first().copied(), error));
            if outcome.map_err(|error| error.with("call", subject.describe(case)))? {
                test.is_used
                    .iter_mut()
                    .zip(&case.choices)
                    .for_each(|(is_used, &choice)| is_used[choice] = true);
                usable.push(case);
            }
        }
        if usable.is_empty() && cases.iter().any(Case::has_derivative) {
            return Err(test.ask_for_samples(format_args!("no sample in {} is usable", focus.dtype)));
        }
        has_double |= focus.dtype.real() == DType::F64 && usable.iter().any(|case| case.has_derivative());
        has_sample |= usable.iter().any(|case| case.has_derivative() || matches!(rule.0.jvp, Jvp::Zero));
    }
    if has_sample { test.conclude() } else { Err(test.ask_for_samples("no sample is usable")) }
}

/// About this many of the points, with some for each purpose.
fn thinned(points: Vec<Point>, wanted: usize) -> Vec<Point> {
    let stride = points.len().div_ceil(wanted.max(1));
    let mut seen = Vec::new();
    let is_kept = |point: &Point| {
        let earlier = seen.iter().filter(|&&purpose| purpose == point.purpose).count();
        seen.push(point.purpose);
        earlier < LEAST_POINTS || earlier % stride == 0
    };
    points.into_iter().filter(is_kept).collect()
}

impl OpTest<'_> {
    /// Checks one choice of types and parameters. Returns whether it had a usable sample.
    fn check(&mut self, case: &Case, effort: Effort) -> Result<bool> {
        let (subject, is_thorough) = (self.subject, effort.is_widest && effort.is_early);
        let probe = Probe::new(subject.rule, case)?;
        let points = self.points(case, &probe, effort)?;
        let ordinary =
            Vec::from_iter(points.iter().take_while(|point| point.purpose == Purpose::Ordinary).cloned());
        if ordinary.is_empty() {
            return Ok(false);
        }
        let accuracy = subject.samples.accuracy.max(inherited_accuracy(&probe.graph));
        if case.has_derivative() && (effort.is_widest || !twin::agrees_with_f64(subject, case, &ordinary)) {
            for group in LinearGroup::all(subject, case, accuracy)? {
                for point in points
                    .iter()
                    .filter(|point| matches!(point.purpose, Purpose::Ordinary | Purpose::Branch(_)))
                {
                    group
                        .check(point, &mut self.rng)
                        .map_err(|error| error.with("at", show_all(&point.inputs)))?;
                }
            }
            let has_second =
                is_thorough || effort.is_widest && subject.rule.is_elementwise() && case.size() <= 1;
            self.check_derivatives(case, &points, accuracy, has_second)?;
        }
        let (has_class, has_batch) = match subject.rule.0.kernel {
            Kernel::Array { class, batch, .. } => (class.is_some(), batch.is_some()),
            _ => (false, false),
        };
        let inputs = Vec::from_iter(ordinary.into_iter().take(10).map(|point| point.inputs));
        if effort.is_early || has_class {
            tape::check(&case.graph, &inputs)?;
        }
        // A kernel may skip the outputs that nothing reads, which must not change the others.
        if effort.is_early && subject.rule.form() == Form::Array && case.graph.outputs.len() > 1 {
            case.graph
                .outputs
                .iter()
                .try_for_each(|&output| tape::check(&case.graph.with_outputs(&[output]), &inputs))?;
        }
        if is_thorough || has_batch && effort.is_widest {
            batching::check(&case.graph, &inputs)?;
        }
        let ranks = || case.graph.input_types().iter().map(Type::rank).collect();
        if self.checks_polymorphism && (self.ranks.insert(ranks()) || is_thorough) {
            polymorphism::check(subject, case)?;
        }
        Ok(true)
    }

    /// The points of a case, with the ordinary ones first.
    fn points(
        &mut self,
        case: &Case,
        probe: &Probe,
        Effort { is_widest, is_early }: Effort,
    ) -> Result<Vec<Point>> {
        let mut sampler = Sampler { subject: self.subject, case, rng: &mut self.rng, rejections: Vec::new() };
        let count = match (case.size(), is_widest && is_early) {
            (..=1, true) => 60,
            (..=1, false) => 15,
            (..=32, true) => 5,
            (..=32, false) => 2,
            _ => 1,
        };
        let mut points = sampler.ordinary(count)?;
        // A panic at some points marks the edge of the domain. A panic at every point means that the shapes are wrong.
        let only_panics =
            points.is_empty() && sampler.rejections.iter().all(|error| error.kind() == ErrorKind::Panic);
        match sampler.rejections.pop() {
            Some(error) if only_panics && self.subject.rule.form() == Form::Array => bail!(
                "`shape!` accepts these types, but the kernel does not: {error}\n\
                 help: correct `shape!`, refuse such inputs there, or give valid samples with `check!`"
            ),
            Some(error) => self.rejection = Some(error),
            None => {}
        }
        if !is_widest || !case.has_derivative() || points.is_empty() {
            return Ok(points);
        }
        let cost = probe.cost(&points[0].inputs);
        if is_early || case.size() <= 1 {
            let magnitudes = if is_early { sampler.magnitudes(&points)? } else { Vec::new() };
            let specials = sampler.specials(&points)?;
            points.extend(magnitudes.into_iter().chain(specials));
        }

        let mut search = Search::new(probe, &mut sampler, &points);
        let required = || probe.branches.iter().enumerate().filter(|(_, branch)| branch.is_required);
        let known = |site| self.required.get(&site).copied().unwrap_or(0);
        let is_lacking = required().any(|(at, branch)| search.sides[at] | known(branch.site) != BOTH);
        let is_new = required().any(|(_, branch)| known(branch.site) == 0);
        if is_early || (is_lacking || is_new) && self.searches < EXTRA_SEARCHES && case.size() <= 32 {
            self.searches += usize::from(!is_early);
            search.run(cost > COSTLY)?;
        }
        required()
            .for_each(|(at, branch)| *self.required.entry(branch.site).or_default() |= search.sides[at]);
        points.append(&mut search.points);
        Ok(thinned(points, BUDGET / cost.max(1)))
    }

    fn check_derivatives(
        &mut self,
        case: &Case,
        points: &[Point],
        accuracy: f64,
        has_second: bool,
    ) -> Result<()> {
        let rule = self.subject.rule;
        let names = self.subject.sampled(case).map(|sampled| sampled.name.into()).collect();
        let settings = Settings { is_exact: rule.form() != Form::Array, accuracy };
        let mut first = Checker::new(&case.graph, names, case.size() <= 32, settings)?;
        let is_derived = rule.is_elementwise() && matches!(rule.0.jvp, Jvp::Body);
        let advise = |error: Error| match is_derived && error.kind() == ErrorKind::WrongDerivative {
            true => error.with(
                "note",
                "`jvp!(derive)` is wrong where kinks or branches meet smoothly; write the rule",
            ),
            false => error,
        };
        points.iter().try_for_each(|point| first.check(point, &mut self.rng, &advise))?;
        first.finish()?;
        for partial in first.partials.iter().filter(|_| rule.has_own_derivative()) {
            if let [input] = partial.wrt[..]
                && self.is_resolved.get(&case.sources[input]) != Some(&true)
                && (partial.evidence == Evidence::Resolved || !partial.is_zero(&first))
            {
                self.is_resolved.insert(case.sources[input], partial.evidence == Evidence::Resolved);
            }
        }
        let settings = Settings { is_exact: true, accuracy };
        let Some(mut second) = has_second.then(|| first.second(settings)).transpose()?.flatten() else {
            return Ok(());
        };
        // A derived rule promises every order, and may be right to first order only where two kinks cancel.
        let ordinary = points.iter().filter(|point| point.purpose == Purpose::Ordinary).step_by(2);
        let specials = points.iter().filter(|point| is_derived && point.purpose == Purpose::Special);
        ordinary
            .chain(specials)
            .try_for_each(|point| second.check_second(point, &mut self.rng))
            .map_err(advise)?;
        second.finish()
    }

    /// Skips a failed case if the test itself chose a zero or negative parameter, and that closed one side of a branch,
    /// as a negative width does. Such a value is outside the op's domain. It also skips shapes that a small op set cannot broadcast.
    fn excuse(&mut self, case: &Case, usual: Option<&Case>, error: Error) -> Result<bool> {
        if usual.is_some() && error.kind() == ErrorKind::MissingOp {
            return Ok(false);
        }
        let mut params = self.subject.samples.params.iter().zip(&case.choices);
        let unusual = params.find(|&(param, &choice)| !param.is_given && choice >= USUAL_DEFAULTS);
        let (Some((param, _)), Some(usual)) = (unusual, usual) else { return Err(error) };
        let mut two_sided = |case: &Case| {
            let probe = Probe::new(self.subject.rule, case)?;
            let mut sampler =
                Sampler { subject: self.subject, case, rng: &mut self.rng, rejections: Vec::new() };
            let points = sampler.ordinary(20)?;
            let mut search = Search::new(&probe, &mut sampler, &points);
            search.run(false)?;
            Ok::<_, Error>(Vec::from_iter(
                probe.branches.iter().zip(search.sides).map(|(branch, sides)| (branch.site, sides == BOTH)),
            ))
        };
        let (usual, own) = (two_sided(usual)?, two_sided(case)?);
        if usual.iter().any(|&(site, has_both)| has_both && own.contains(&(site, false))) {
            return Ok(false);
        }
        Err(error.with(
            "note",
            format_args!("if `{0}` cannot have this value, list some with `check!({0} = […])`", param.name),
        ))
    }

    /// Fails if the samples have left a parameter value, a branch or a slope unchecked.
    fn conclude(&self) -> Result<()> {
        let samples = &self.subject.samples;
        for (param, is_used) in samples.params.iter().zip(&self.is_used).filter(|(param, _)| param.is_given) {
            if let Some(choice) = is_used.iter().position(|is_used| !is_used) {
                return Err(self.ask_for_samples(format_args!(
                    "no sample with value {choice} of `{}` is usable",
                    param.name
                )));
            }
        }
        let unreached = Vec::from_iter(self.required.iter().filter(|&(_, &sides)| sides != BOTH));
        if unreached.len() > samples.unreached {
            let lines = unreached.iter().map(|&(site, &sides)| {
                let (place, side) =
                    (site.call().map(|(_, location)| location), ["reached", "true", "false"][sides as usize]);
                format!("\n   the condition at {} is never {side}", list(place))
            });
            bail!(
                "no sample takes one side of a branch, so the rule there is unchecked:{}\n\
                 help: give samples that do with `check!`, or if no input can, write `check!(unreached = {})`",
                String::from_iter(lines),
                unreached.len()
            );
        }
        let Some((&source, _)) = self.is_resolved.iter().find(|&(_, is_resolved)| !is_resolved) else {
            return Ok(());
        };
        bail!(
            "the slope by `{0}` is 0 at every sample, or too small or too rough to measure, which proves nothing\n\
             help: say where the op changes, as in `check!({0} = 490.0..510.0)`, or if it never does, give `Tangent::ZERO`",
            samples.inputs[source].name
        )
    }

    fn ask_for_samples(&self, problem: impl fmt::Display) -> Error {
        let latest =
            self.rejection.iter().map(|error| format!("\nnote: one was left out because of this: {error}"));
        let example = self.subject.samples.inputs.first().map_or("x", |sampled| sampled.name);
        let help = if self.subject.rule.is_elementwise() {
            format!("say where the op is finite and smooth, as in `check!({example} = 0.1..10.0)`")
        } else {
            format!("give valid inputs, as in `check!({example} = |rng| rng.uniform([2, 3], 0.1..10.0))`")
        };
        Error::new(format!("{problem}{}\nhelp: {help}", list(latest)))
    }
}
