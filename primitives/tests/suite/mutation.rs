//! Damages each call in the rules of the standard lane and composite ops, and counts what their tests catch.

use primula::__private::mutants::{Fate, mutate};
use primula::{Form, PrimitiveOpKind};
use rayon::prelude::*;

#[test]
#[ignore = "slow unless optimised: cargo test --release -p primula mutation -- --ignored --nocapture"]
fn the_generated_tests_catch_nearly_every_mutant_that_changes_a_derivative() {
    let is_mutated = |kind: &&PrimitiveOpKind| {
        matches!(kind.rule().form(), Form::Lane | Form::Composite) && **kind != PrimitiveOpKind::StopGradient
    };
    let kinds = PrimitiveOpKind::ALL.par_iter().filter(is_mutated);
    let mutants: Vec<_> = kinds
        .flat_map_iter(|kind| mutate(kind.rule()).unwrap().into_iter().map(|one| (kind.name(), one)))
        .collect();
    let count = |fate: Fate| mutants.iter().filter(|(_, (_, own))| *own == fate).count();
    let (caught, escaped) = (count(Fate::Caught), count(Fate::Escaped));
    println!("{caught} caught, {escaped} escaped, {} equivalent", count(Fate::Equivalent));
    for (name, (mutant, fate)) in mutants.iter().filter(|(_, (_, fate))| *fate != Fate::Caught) {
        println!(
            "{fate:?}: {:?} of `{}` in the rule of `{name}`, at {}",
            mutant.damage, mutant.op, mutant.location
        );
    }
    assert!(caught > 500 && 100 * caught >= 98 * (caught + escaped));
}
