//! Checks of derivative rules: the test that each declaration generates, and the same checks for a whole graph.
//!
//! [`op_test`] drives an op's test. [`cases`] picks types and parameters, [`points`] draws inputs, and [`search`] adds
//! points on each side of the [`branches`]. [`derivative`] checks a graph at one point. Its [`verdict`] weighs a rule
//! against the kernel's own derivative and a finite [`difference`], and allows for [`rounding`]. In `f32`, the [`twin`]
//! in `f64` may stand in. [`linearity`] checks a `transpose!`, and [`tape`] and [`batching`] hold the other ways of
//! running an op to its kernel. [`polymorphism`] checks that declaration. [`numbers`] has their shared arithmetic.

mod batching;
mod branches;
mod cases;
mod derivative;
mod difference;
mod linearity;
#[cfg(feature = "mutants")]
pub mod mutants;
mod numbers;
mod op_test;
mod points;
mod polymorphism;
mod rounding;
mod search;
mod tape;
mod twin;
mod verdict;

use self::derivative::{Checker, Settings};
use self::points::{Point, Purpose};
use self::verdict::Evidence;
use crate::declare::{Jvp, Primitive, Rng};
use crate::graph::{Body, Graph};
use crate::prelude::*;

/// Runs the checks of an op's generated test. Call it for an op that is declared inside a function,
/// where Rust runs no test.
///
/// It holds the rule to the derivative of the kernel within rounding, or to finite differences within 1e-7 where the
/// kernel is ordinary Rust. It holds reverse mode to forward mode, and does both again for the second derivative. It
/// checks that each `transpose!` is of a linear map and is its adjoint, that the kernel fits what `shape!` accepts, and
/// that the tape and `vmap` agree with the kernel. An op that is declared `shape_polymorphic` must treat the extents from 33 to 127 alike.
///
/// Samples are seeded. They cover each element type, each combination of parameters, ranks up to 4, long vectors,
/// broadcasting, several magnitudes, 0, ±1, ties, and both sides of each comparison. Those at a kink or outside the
/// domain are left out. It is an error if they leave a branch or a slope unchecked, or if the op says `check!(skip)`.
///
/// ```
/// # use primula::prelude::*;
/// primula::check_op::<primula::ops::Tanh>()?;
/// # Ok::<(), primula::Error>(())
/// ```
pub fn check_op<P: Primitive>() -> Result<()> {
    op_test::run(P::RULE, P::RULE.0.shape_polymorphism.is_some()).map_err(|mut error| {
        if error.kind() == ErrorKind::WrongDerivative && matches!(P::RULE.0.jvp, Jvp::Reverse) {
            error = error.with("note", "the rule to mend is the `vjp!`, which gives both modes");
        }
        error.within(format_args!("`{}` fails its check", P::RULE.name()))
    })
}

/// Checks a graph's first two derivatives at one point, by all its real and complex inputs, against finite
/// differences. It is an error if the graph is not finite and smooth there.
pub fn check_graph(graph: &Graph, inputs: &[&Tensor]) -> Result<()> {
    let check = || {
        graph.interpret(inputs)?;
        let point = Point { inputs: inputs.iter().copied().cloned().collect(), purpose: Purpose::Ordinary };
        let names = (0..inputs.len()).map(|input| format!("input {input}")).collect();
        let (settings, rng) =
            (Settings { is_exact: false, accuracy: inherited_accuracy(graph) }, &mut Rng::new());
        let mut first = Checker::new(graph, names, true, settings)?;
        first.check(&point, rng, &|error| error)?;
        let is_checked = first.partials.iter().map(|partial| partial.evidence).min() > Some(Evidence::None);
        ensure!(is_checked, "no derivative could be checked here: try a point where it is smooth");
        first.second(settings)?.map_or(Ok(()), |mut second| second.check_second(&point, rng))?;
        tape::check(graph, &[point.inputs])
    };
    check().map_err(|error| error.within("check_graph"))
}

/// The largest `accuracy` that the `check!` of an op in this graph states.
fn inherited_accuracy(graph: &Graph) -> f64 {
    let (mut pending, mut seen, mut accuracy) = (vec![graph], FxHashSet::default(), 0.0);
    while let Some(graph) = pending.pop() {
        for node in graph.steps().filter(|node| seen.insert(std::sync::Arc::as_ptr(&node.def))) {
            pending.extend(node.region().iter().flat_map(|region| &region.graphs));
            let Some(call) = node.call() else { continue };
            accuracy = call.op.rule().0.samples.map_or(accuracy, |samples| samples().accuracy.max(accuracy));
            if let Body::Composite(body) = &call.body {
                pending.push(body);
            }
        }
    }
    accuracy
}
