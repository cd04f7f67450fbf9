//! Tests of derivative rules: the one that each declaration brings, and the same for a whole graph.
//!
//! [`sample`] picks types and points for an op. [`derivative`] checks a graph at one point, against the
//! finite differences of [`difference`], [`linearity`] checks what a `transpose!` claims, and [`batching`] what
//! `vmap` makes of the op.

mod batching;
mod derivative;
mod difference;
mod linearity;
mod numbers;
mod sample;
mod twin;

use self::derivative::{Checker, Evidence};
use self::numbers::show_all;
use self::sample::{Instance, Sampler};
use crate::declare::{Form, Jvp, Primitive, Rng, Rule};
use crate::graph::Graph;
use crate::prelude::*;

/// Runs the checks of an op's generated test. Call it for an op that is declared inside a function,
/// where Rust runs no test.
///
/// In each element type, and with each subset of tangents absent, it holds the JVP to finite differences
/// and the VJP to the JVP, then does the same for the second derivative. It checks that each
/// `transpose!` is of a linear map and is its adjoint, that the kernel fits what `shape!` accepts, and
/// that the tape and `vmap` agree with the kernel. Samples are seeded, and those at a kink or outside the
/// domain are left out. It is an error if none is left.
///
/// ```
/// # use primula::prelude::*;
/// primula::check_op::<primula::ops::Tanh>()?;
/// # Ok::<(), primula::Error>(())
/// ```
pub fn check_op<P: Primitive>() -> Result<()> {
    check_rule(P::RULE).map_err(|error| {
        let is_derived =
            error.kind() == ErrorKind::WrongDerivative && matches!(P::RULE.0.jvp, Jvp::Reverse(_));
        let error = if is_derived {
            error.with("note", "the rule to mend is the `vjp!`, which gives both modes")
        } else {
            error
        };
        error.within(format_args!("`{}` fails its check", P::RULE.name()))
    })
}

/// Checks a graph's first two derivatives at one point, by all its real and complex inputs, as
/// [`check_op`] does for an op. It is an error if the graph is not finite and smooth there.
pub fn check_graph(graph: &Graph, inputs: &[&Tensor]) -> Result<()> {
    let check = || {
        graph.interpret(inputs)?;
        let inputs = Vec::from_iter(inputs.iter().copied().cloned());
        let evidence = Checker::new(graph)?.check(&inputs, &mut Rng::new())?;
        ensure!(
            evidence >= Evidence::Derivative,
            "no derivative could be checked here: try a point where it is smooth"
        );
        Ok(())
    };
    check().map_err(|error| error.within("check_graph"))
}

fn check_rule(rule: &'static Rule) -> Result<()> {
    let Some(samples) = rule.0.samples else { return Ok(()) };
    let mut sampler = Sampler::new(rule, samples())?;
    let mut best = Evidence::None;
    for focus in sampler.foci() {
        let (mut found, mut wanted) = (Evidence::None, Evidence::None);
        for instance in sampler.instances(focus) {
            let evidence = check_instance(rule, &instance, &mut sampler)
                .map_err(|error| error.with("call", &instance))?;
            sampler.record(&instance, evidence > Evidence::None);
            found = found.max(evidence);
            wanted =
                wanted.max(if instance.has_derivative() { Evidence::Derivative } else { Evidence::None });
        }
        if found < wanted {
            return Err(sampler.ask_for_samples(format_args!("no sample in {} is usable", focus.dtype)));
        }
        best = best.max(found);
    }
    match sampler.unused_param() {
        _ if best < if matches!(rule.0.jvp, Jvp::Zero) { Evidence::Value } else { Evidence::Derivative } => {
            Err(sampler.ask_for_samples("no sample is usable"))
        }
        Some(param) => Err(sampler.ask_for_samples(format_args!("no sample with {param} is usable"))),
        None => Ok(()),
    }
}

/// Checks one choice of types and parameters at several points.
fn check_instance(rule: &'static Rule, instance: &Instance, sampler: &mut Sampler) -> Result<Evidence> {
    let (mut checker, mut evidence) = (None, Evidence::None);
    let (mut panic, mut has_run, mut points) = (None, false, Vec::new());
    for attempt in 0..sampler.points() {
        let point = match sampler.point(instance, attempt)? {
            Ok(point) => point,
            Err(error) => {
                has_run |= error.kind() != ErrorKind::Panic;
                panic = Some(sampler.note(error));
                continue;
            }
        };
        has_run = true;
        let at = |error: Error| error.with("at", show_all(&point));
        for (_, group) in rule.linear_groups(point.len()) {
            linearity::check(instance, &group, &point, &mut sampler.rng).map_err(at)?;
        }
        let checker = match &checker {
            Some(checker) => checker,
            None => checker.insert(Checker::new(&instance.graph)?),
        };
        let found = checker.check(&point, &mut sampler.rng);
        let is_in_doubt = found.as_ref().map_or_else(
            |error| error.kind() == ErrorKind::WrongDerivative,
            |&found| found == Evidence::None,
        );
        let is_excused = is_in_doubt && twin::vouches(instance, &point);
        evidence = evidence.max(if is_excused { Evidence::Derivative } else { found.map_err(at)? });
        points.push(point);
    }
    batching::check(&instance.graph, &points)?;
    match panic {
        // A panic at some values marks the domain. One at every value is about the shapes.
        Some(error) if !has_run && rule.form() == Form::Array => bail!(
            "`shape!` accepts these types, but the kernel does not: {error}\n\
             help: correct `shape!`, refuse such inputs there, or give valid samples with `check!`"
        ),
        _ => Ok(evidence),
    }
}
