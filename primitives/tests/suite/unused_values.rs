//! A NaN or an infinity that the program does not use never reaches a gradient.
//!
//! The reference is eager mode with Rust's own `if` and `for`, which never computes what it does not use.

use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

/// A function of a number, which may read a parameter and a datum.
#[derive(Debug)]
enum Program {
    Smooth,
    /// It has a value and a slope only for a positive number.
    Partial(usize),
    /// It reads the datum only if that is finite.
    Masked,
    Then(Box<[Program; 2]>),
    Branch {
        is_select: bool,
        arms: Box<[Program; 2]>,
    },
    Repeat {
        is_scan: bool,
        count: usize,
        step: Box<Program>,
    },
}

fn partial<V: Value>(kind: usize, x: V, w: V) -> V {
    match kind {
        0 => x.sqrt() * w,
        1 => x.clone() * x.ln() + w,
        2 => w / x.relu(),
        _ => x.powf(w),
    }
    .sin()
}

impl Program {
    fn random(depth: usize, rng: &mut Pcg64) -> Self {
        let (kind, flag, count) = (
            rng.random_range(0..if depth == 0 { 4 } else { 9 }),
            rng.random_bool(0.5),
            rng.random_range(0..4),
        );
        let mut inner = || Self::random(depth - 1, rng);
        match kind {
            0 => Self::Smooth,
            1 => Self::Masked,
            2 | 3 => Self::Partial(count),
            4 | 5 => Self::Then(Box::new([inner(), inner()])),
            6 => Self::Branch { is_select: flag, arms: Box::new([inner(), inner()]) },
            _ => Self::Repeat { is_scan: flag, count, step: Box::new(inner()) },
        }
    }

    fn traced(&self, x: Var, [w, datum]: [Var; 2]) -> Var {
        let inner = |program: &Self, x| program.traced(x, [w, datum]);
        match self {
            Self::Smooth => (3 * x * w).sin(),
            Self::Partial(kind) => select(x.gt(0), partial(*kind, x, w), x + w),
            Self::Masked => select(datum.abs().lt(f64::INFINITY), (x * datum + w).sin(), -x),
            Self::Then(parts) => inner(&parts[1], inner(&parts[0], x)),
            // Each arm is NaN throughout where it is not taken.
            Self::Branch { is_select, arms } => {
                let (first, second) =
                    (|| inner(&arms[0], (x - 0.25).sqrt()), || inner(&arms[1], -(0.25 - x).sqrt()));
                if *is_select {
                    select(x.gt(0.25), first(), second())
                } else {
                    cond(x.gt(0.25), first, second)
                }
            }
            // The second carry is never read.
            Self::Repeat { is_scan: true, count, step } => {
                scan((x, x), 0..*count, |(x, junk), _| ((inner(step, x), junk + (x * datum).ln()), ())).0.0
            }
            Self::Repeat { count, step, .. } => {
                capped_loop(*count, x, |x| x.gt(-0.5), |x| inner(step, x + (w / (x + 0.5).relu()).atan()))
            }
        }
    }

    fn eager(&self, x: Eager, w: &Eager, datum: f64) -> Eager {
        let (inner, number) =
            (|program: &Self, x| program.eager(x, w, datum), |x: &Eager| x.item::<f64>().unwrap());
        match self {
            Self::Smooth => (3 * x * w).sin(),
            Self::Partial(kind) if number(&x) > 0.0 => partial(*kind, x, w.clone()),
            Self::Partial(_) => x + w,
            Self::Masked if datum.is_finite() => (x * datum + w).sin(),
            Self::Masked => -x,
            Self::Then(parts) => inner(&parts[1], inner(&parts[0], x)),
            Self::Branch { arms, .. } if number(&x) > 0.25 => inner(&arms[0], (x - 0.25).sqrt()),
            Self::Branch { arms, .. } => inner(&arms[1], -(0.25 - x).sqrt()),
            Self::Repeat { is_scan: true, count, step } => (0..*count).fold(x, |x, _| inner(step, x)),
            Self::Repeat { count, step, .. } => (0..*count).fold(x, |x, _| {
                if number(&x) > -0.5 { inner(step, &x + (w / (&x + 0.5).relu()).atan()) } else { x }
            }),
        }
    }
}

#[test]
fn a_traced_gradient_equals_the_eager_one() {
    let data = vector(&[0.7, f64::NAN, f64::INFINITY, -1.3, f64::NEG_INFINITY]);
    for seed in 0..std::env::var("GRAPHS").map_or(40, |count| count.parse().unwrap()) {
        let rng = &mut Pcg64::seed_from_u64(seed);
        let program = Program::random(3, rng);
        println!("seed {seed}: {program:?}");
        let (xs, w) = (
            vector(&[(); 5].map(|()| rng.random_range(-1.5..1.5))),
            Tensor::scalar(rng.random_range(0.5..1.5)),
        );
        let expected = grad([Eager::from(&xs), Eager::from(&w)], |[xs, w]| {
            let each = (0..).zip(reals(&data)).map(|(at, datum)| program.eager(xs.at(at), &w, datum));
            // The last term keeps both arguments in use.
            each.fold(0.0 * (xs.sum() + &w), |total, y| total + y)
        });
        let expected = expected.map(|slopes| slopes.tensor().unwrap());

        let inputs = [&xs, &w, &data];
        let loss = graph_at(inputs, |[xs, w, data]| match seed % 2 {
            0 => vmap((xs, data), 0, |(x, datum)| program.traced(x, [w, datum])).sum(),
            _ => scan(0.0, (xs, data), |total, (x, datum)| (total + program.traced(x, [w, datum]), ())).0,
        });
        let slopes = if seed % 5 == 0 { loss.jacfwd(&[0, 1]) } else { loss.grad(&[0, 1]) }.unwrap();
        assert_close(&slopes.interpret(&inputs).unwrap(), &expected);
        assert_close(
            &slopes.compile_with(&every_option()[rng.random_range(0..5)]).unwrap().run(&inputs).unwrap(),
            &expected,
        );
    }
}
