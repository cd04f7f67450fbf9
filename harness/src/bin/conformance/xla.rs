//! Runs the cases on XLA.

use primula::ErrorKind;
use primula::prelude::{Graph, Tensor, Var};
use primula::xla::Client;

use crate::case::{Case, Stop};
use crate::check::{Verdict, check_excusing, check_one_way};
use crate::way::Traced;

const SINGLE: f64 = f32::MIN_POSITIVE as f64;

/// The cases in which a subnormal intermediate is scaled up to a normal result, with the smallest normal number of their type.
/// `docs/xla.md` lists them too.
const FLUSHED: [(&str, f64); 7] = [
    ("silu/value/f32", SINGLE),
    ("silu/slope0/f32", SINGLE),
    ("silu/value/f64", f64::MIN_POSITIVE),
    ("silu/slope0/f64", f64::MIN_POSITIVE),
    ("gelu/value/f32", SINGLE),
    ("gelu/slope0/f32", SINGLE),
    ("tan/jvp/c32", SINGLE),
];

/// None of those scales a subnormal by more than this, so any larger error is still a failure.
const MOST_GAIN: f64 = 1024.0;

pub fn check(case: &Case, client: &Client) -> Verdict {
    let way = Traced(|graph: &Graph, inputs: &[&Tensor]| {
        let outcome =
            client.compile(inputs, |inputs: Vec<Var>| graph.call(inputs)).and_then(|code| code.run(inputs));
        outcome.map_err(|error| {
            if error.kind() == ErrorKind::Xla { Stop::Broken(error.to_string()) } else { error.into() }
        })
    });
    let verdict = check_one_way(case, &way);
    let Some(&(_, smallest)) = FLUSHED
        .iter()
        .find(|(name, _)| *name == case.name)
        .filter(|_| matches!(verdict, Verdict::Differs(_)))
    else {
        return verdict;
    };
    match check_excusing(case, &way, &|_, _, _, error| error <= MOST_GAIN * smallest) {
        Verdict::Passed => {
            Verdict::Skipped("a factor of a tiny result is subnormal, and XLA flushes that to zero".into())
        }
        verdict => verdict,
    }
}
