//! Mutation testing of the generated test: damages one call in an op's rule blocks, and sees whether the test fails.
//!
//! It exists only with the feature `mutants`, which Primula's own tests turn on.

use std::cell::{Cell, RefCell};
use std::panic::Location;

use super::cases::Subject;
use super::numbers::{C64, differentiable_part, directions, elements, from_elements, largest, run};
use super::op_test;
use super::points::Sampler;
use crate::declare::{Op, Operator, Rng, Rule};
use crate::prelude::*;
use crate::trace::{Applied, Arg, Callee, Var, apply, broadcast, roles, type_of};

/// The ways in which a call is damaged. Each keeps the rule linear, so an author could have written it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// The literal at this position is 1% too large, or 0.01 if it was 0.
    Constant(usize),
    /// The result is negated.
    Sign,
    /// A sum or a product has only the operand at this position.
    Term(usize),
    /// The last two operands are exchanged.
    Swap,
    /// This arm of a `select` is half as large again.
    Branch(usize),
}

/// One damaged call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mutant {
    /// Where the rule calls an op.
    pub location: &'static Location<'static>,
    /// The op that it calls.
    pub op: &'static str,
    /// What is done to the call.
    pub damage: Damage,
}

/// What becomes of a mutant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// The derivative has changed, and the op's test fails.
    Caught,
    /// The derivative has changed, but the test passes.
    Escaped,
    /// The derivative is unchanged at random inputs between 1e-4 and 1e4.
    Equivalent,
}

thread_local! {
    static TARGET: Cell<Option<&'static Rule>> = const { Cell::new(None) };
    /// Whether a rule block of the target is making calls, and no op that it called is.
    static IS_IN_RULE: Cell<bool> = const { Cell::new(false) };
    static ACTIVE: Cell<Option<Mutant>> = const { Cell::new(None) };
    static SEEN: RefCell<Vec<Mutant>> = const { RefCell::new(Vec::new()) };
}

/// Runs an op's test on each mutant of its rules.
pub fn mutate(rule: &'static Rule) -> Result<Vec<(Mutant, Fate)>> {
    TARGET.set(Some(rule));
    let _restore = scopeguard::guard((), |()| {
        TARGET.set(None);
        ACTIVE.set(None);
        SEEN.take();
    });
    let mut original = Vec::new();
    derivatives(rule, &mut |numbers| {
        original.push(numbers);
        true
    })?;
    let fate = |mutant: Mutant| {
        ACTIVE.set(Some(mutant));
        let mut original = original.iter();
        let mut is_same = |changed: Vec<C64>| {
            let agrees = |a: &Vec<C64>| {
                a.iter().zip(changed).all(|(x, y)| !x.is_finite() || (x - y).norm() <= 1e-9 * largest(a))
            };
            original.next().is_some_and(agrees)
        };
        let fate = match derivatives(rule, &mut is_same) {
            Ok(true) => Fate::Equivalent,
            // A model from an earlier mutant would disagree with any later one.
            _ if op_test::run(rule, false).is_err() => Fate::Caught,
            _ => Fate::Escaped,
        };
        Ok((mutant, fate))
    };
    SEEN.take().into_iter().map(fate).collect()
}

/// Shows `accepts` the values and both derivatives in double precision, at seeded points that owe nothing to the test's
/// search. Returns whether it accepted them all.
fn derivatives(rule: &'static Rule, accepts: &mut dyn FnMut(Vec<C64>) -> bool) -> Result<bool> {
    let (subject, rng) = (&Subject::new(rule)?, &mut Rng(fastrand::Rng::with_seed(2)));
    for focus in subject.foci().into_iter().filter(|focus| focus.dtype.real() == DType::F64) {
        for case in
            subject.cases(focus, true, rng).0.iter().filter(|case| case.has_derivative() && case.size() <= 32)
        {
            let (graph, types) = (differentiable_part(&case.graph), case.graph.input_types());
            let wrt =
                Vec::from_iter((0..types.len()).filter(|&input| types[input].dtype().is_differentiable()));
            let (jvp, vjp) = (graph.jvp(&wrt)?, graph.vjp(&wrt)?);
            for attempt in 0..if case.size() <= 1 { 200 } else { 4 } {
                let mut inputs = Sampler { subject, case, rng, rejections: Vec::new() }.draw(attempt)?;
                for &input in wrt.iter().filter(|_| attempt % 2 == 1) {
                    let (factor, all) =
                        (libm::exp10(rng.number(-4.0..4.0)), elements(&inputs[input..=input]));
                    inputs[input] = from_elements(&types[input], all.into_iter().map(|x| x * factor))?;
                }
                let tangents =
                    directions(&Vec::from_iter(wrt.iter().map(|&input| types[input].clone())), rng)?;
                let cotangents = directions(&graph.output_types(), rng)?;
                let is_defined = run(&graph, &[&inputs])
                    .is_ok_and(|outputs| elements(&outputs).iter().all(|x| x.is_finite()));
                for (derived, seeds) in
                    [(&jvp, &tangents), (&vjp, &cotangents)].into_iter().filter(|_| is_defined)
                {
                    if !accepts(elements(&run(derived, &[&inputs, seeds])?)) {
                        return Ok(false);
                    }
                }
            }
        }
    }
    Ok(true)
}

/// Runs a rule block of an op.
pub(crate) fn in_rule<T>(op: &Op, block: impl FnOnce() -> T) -> T {
    let _restore =
        scopeguard::guard(IS_IN_RULE.replace(TARGET.get() == Some(op.rule())), |was| IS_IN_RULE.set(was));
    block()
}

/// Makes a call on behalf of a rule block of the target, and damages it if it is the active mutant.
pub(crate) fn intercept(callee: &Callee, op: &Op, args: &[Arg]) -> Option<Result<Applied>> {
    let location = callee.location.filter(|_| IS_IN_RULE.replace(false))?;
    let _restore = scopeguard::guard((), |()| IS_IN_RULE.set(true));
    let call = || {
        let plain = apply(callee, args)?;
        let mutants =
            damages(op, args, &plain).map(|damage| Mutant { location, op: op.rule().name(), damage });
        for mutant in mutants {
            if ACTIVE.get() == Some(mutant) {
                return damaged(callee, args, &plain, mutant.damage);
            }
            SEEN.with_borrow_mut(|seen| seen.extend((!seen.contains(&mutant)).then_some(mutant)));
        }
        Ok(plain)
    };
    Some(call())
}

fn damages(op: &Op, args: &[Arg], plain: &Applied) -> impl Iterator<Item = Damage> + use<> {
    let (plays, is_tangent) =
        (|operator| roles().plays(op, operator), |at: usize| args[at].tangent().is_some());
    let is_float = type_of(plain.values[0]).dtype().is_differentiable();
    let commutes = [Operator::Add, Operator::Mul, Operator::And, Operator::Or].into_iter().any(plays);
    let mut all = Vec::from_iter(is_float.then_some(Damage::Sign));
    for (at, arg) in args.iter().enumerate() {
        let is_number = matches!(arg, Arg::Literal(x) if x.kind() != Kind::Bool && x.re().is_finite());
        all.extend(is_number.then_some(Damage::Constant(at)));
        let has_terms = commutes || plays(Operator::Sub) || plays(Operator::Div);
        all.extend((has_terms && (is_tangent(at) || !is_tangent(1 - at))).then_some(Damage::Term(at)));
        all.extend((plays(Operator::Select) && at > 0).then_some(Damage::Branch(at)));
    }
    let can_swap = args.len() >= 2 && !commutes && is_tangent(args.len() - 1) == is_tangent(args.len() - 2);
    all.into_iter().chain(can_swap.then_some(Damage::Swap))
}

fn damaged(callee: &Callee, args: &[Arg], plain: &Applied, damage: Damage) -> Result<Applied> {
    let is_linear = args.iter().any(|arg| arg.tangent().is_some());
    let result = |applied: &Applied| match is_linear {
        true => Arg::Tangent(applied.tangent(0)),
        false => Arg::Var(Var::new(applied.values[0]).weak_if(applied.is_weak)),
    };
    let scaled = |arg: &Arg, factor| apply(&Operator::Mul.into(), &[arg.clone(), Arg::Literal(factor)]);
    let (mut args, count) = (args.to_vec(), args.len());
    match damage {
        Damage::Sign => return apply(&Operator::Neg.into(), &[result(plain)]),
        Damage::Term(at) => {
            let is_bool = type_of(plain.values[0]).dtype() == DType::Bool;
            let twice = [args[at].clone(), args[at].clone()];
            let mut term = if is_bool { apply(callee, &twice) } else { scaled(&args[at], Literal::ONE) }?;
            term.values[0] = broadcast(term.values[0], &type_of(plain.values[0]))?;
            return Ok(term);
        }
        Damage::Constant(at) => {
            let value = args[at].literal().unwrap_or(Literal::ZERO);
            args[at] = Arg::Literal(match value {
                Literal::Complex(z) => Literal::Complex(1.01 * z),
                _ => Literal::Real(if value.is_zero() { 0.01 } else { 1.01 * value.re() }),
            });
        }
        Damage::Swap => args.swap(count - 2, count - 1),
        Damage::Branch(at) => args[at] = result(&scaled(&args[at], Literal::Real(1.5))?),
    }
    apply(callee, &args)
}
