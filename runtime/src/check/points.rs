//! Draws the inputs at which a call is checked.

use std::ops::Range;

use itertools::Itertools;
use num_complex::Complex;
use primula_ir::{Site, catch_panic};

use super::cases::{Case, Subject};
use super::numbers::{C64, elements, from_elements, is_finite, largest, run};
use crate::declare::{Distribution, Rng, Sampled};
use crate::prelude::*;

/// The default ranges of samples. Together they cover both signs, the usual domains and the usual thresholds.
const RANGES: [Range<f64>; 5] = [-2.0..2.0, 0.1..0.9, 1.1..3.0, -0.9..-0.1, -USUAL..USUAL];
/// No ordinary sample is larger, unless `check!` says so.
pub const USUAL: f64 = 9.0;

#[derive(Clone)]
pub struct Point {
    pub inputs: Vec<Tensor>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Ordinary,
    /// Much smaller or larger than usual.
    Magnitude,
    /// On one side of this comparison, which the op's author wrote.
    Branch(Site),
    /// At 0, ±1, a tie or a threshold, where the op need not be smooth.
    Special,
}

/// Draws points for one case.
pub struct Sampler<'a> {
    pub subject: &'a Subject,
    pub case: &'a Case,
    pub rng: &'a mut Rng,
    /// Why each point was left out.
    pub rejections: Vec<Error>,
}

impl Distribution {
    /// Whether the test may choose this value itself.
    pub(super) fn allows(&self, value: f64) -> bool {
        match self {
            Self::Default => true,
            Self::Reals(range) => (range.start..=range.end).contains(&value),
            Self::Integers(range) => (range.start as f64..range.end as f64).contains(&value),
            Self::Draw(_) => false,
        }
    }
}

impl Sampler<'_> {
    /// Up to `count` random points at which the results are finite.
    pub fn ordinary(&mut self, count: usize) -> Result<Vec<Point>> {
        let mut points = Vec::new();
        for attempt in 0..(2 * count).max(20 * RANGES.len() / self.case.size().clamp(1, 10)) {
            let inputs = self.draw(attempt)?;
            match self.outcome(&inputs) {
                Ok(()) => points.push(Point { inputs, purpose: Purpose::Ordinary }),
                Err(error) => self.rejections.push(error),
            }
            if points.len() == count {
                break;
            }
        }
        Ok(points)
    }

    /// Whether the op gives finite results here, or else why not.
    pub fn outcome(&self, inputs: &[Tensor]) -> Result<()> {
        let outputs = run(&self.case.graph, &[inputs])?;
        ensure!(outputs.iter().all(is_finite), "the result is not finite at {inputs:?}");
        Ok(())
    }

    /// Ordinary points with some or all of their inputs scaled.
    pub fn magnitudes(&mut self, ordinary: &[Point]) -> Result<Vec<Point>> {
        let (sizes, rounds): (&[f64], _) = match self.case.size() {
            ..=1 => (&[1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 12.0, 25.0, 50.0], 4),
            _ => (&[1e-6, 1e-3, 25.0], 1),
        };
        let mut points = Vec::new();
        for ((round, size), base) in (0..rounds).cartesian_product(sizes).zip(ordinary.iter().cycle()) {
            // The first two rounds give the first input each sign, and the others leave some inputs as they are.
            let factors = Vec::from_iter(base.inputs.iter().enumerate().map(|(operand, input)| {
                let all = elements(std::slice::from_ref(input));
                let is_flipped =
                    operand == 0 && all.first().is_some_and(|x| (x.re < 0.0) == (round % 2 == 0));
                let factor = size * self.rng.number(1.0..1.25) / largest(&all);
                match round < 2 || self.rng.0.bool() {
                    true if factor.is_finite() => {
                        if is_flipped {
                            -factor
                        } else {
                            factor
                        }
                    }
                    _ => 1.0,
                }
            }));
            points.extend(self.changed(base, Purpose::Magnitude, |operand, _, x| x * factors[operand])?);
        }
        Ok(points)
    }

    /// Ordinary points with zeros, ones and ties put in.
    pub fn specials(&mut self, ordinary: &[Point]) -> Result<Vec<Point>> {
        let Some(first) = ordinary.first() else { return Ok(Vec::new()) };
        type Change = dyn Fn(usize, usize, C64) -> C64;
        let mut changes: Vec<Box<Change>> = Vec::new();
        for special in [0.0, 1.0, -1.0].map(Complex::from) {
            changes.push(Box::new(move |_, _, _| special));
            // One element of one operand, then two, and then all.
            let counts = [1, 2, usize::MAX].into_iter().take(if self.case.size() > 1 && special.re == 0.0 {
                3
            } else {
                1
            });
            for (only, count) in (0..first.inputs.len().min(6)).cartesian_product(counts) {
                changes.push(Box::new(
                    move |operand, at, x| if operand == only && at < count { special } else { x },
                ));
            }
        }
        if first.inputs.len() > 1 {
            for pair in [[0.0, 1.0], [1.0, 0.0], [0.0, -1.0], [-1.0, 0.0], [1.0, -1.0], [-1.0, 1.0]] {
                changes.push(Box::new(move |operand, _, x| pair.get(operand).map_or(x, Complex::from)));
            }
        }
        let tie = elements(&first.inputs).first().copied().unwrap_or_default();
        changes.push(Box::new(move |_, at, x| if at < 2 { tie } else { x }));
        changes.push(Box::new(move |operand, _, _| if operand % 2 == 0 { tie } else { -tie }));

        let mut points: Vec<Point> = Vec::new();
        for (change, base) in changes.iter().zip(ordinary.iter().cycle()) {
            let point = self.changed(base, Purpose::Special, change)?;
            points.extend(point.filter(|point| points.iter().all(|known| known.inputs != point.inputs)));
        }
        Ok(points)
    }

    /// Changes each real or complex element, given its operand and its position, where `check!` allows. Returns the
    /// point if it is new and the results are finite.
    fn changed(
        &self,
        base: &Point,
        purpose: Purpose,
        change: impl Fn(usize, usize, C64) -> C64,
    ) -> Result<Option<Point>> {
        let mut inputs = base.inputs.clone();
        for (operand, (input, sampled)) in inputs.iter_mut().zip(self.subject.sampled(self.case)).enumerate()
        {
            if input.dtype().is_differentiable() {
                let changed = elements(std::slice::from_ref(input)).into_iter().enumerate().map(|(at, x)| {
                    Some(change(operand, at, x))
                        .filter(|new| sampled.distribution.allows(new.re))
                        .unwrap_or(x)
                });
                *input = from_elements(&input.ty(), changed)?;
            }
        }
        Ok((inputs != base.inputs && self.outcome(&inputs).is_ok()).then_some(Point { inputs, purpose }))
    }

    /// Random inputs. The first few attempts take all from the same default range, and later ones mix the ranges.
    pub fn draw(&mut self, attempt: usize) -> Result<Vec<Tensor>> {
        let is_mixed = attempt / RANGES.len() % 2 == 1;
        let inputs = self.subject.sampled(self.case).zip(self.case.graph.input_types()).enumerate();
        let tensors = inputs.map(|(operand, (sampled, ty))| {
            let range = if is_mixed && operand > 0 { self.rng.0.usize(..2 * RANGES.len()) } else { attempt };
            tensor(sampled, &ty, range, self.rng)
        });
        tensors.collect()
    }
}

fn tensor(sampled: &Sampled, ty: &Type, range: usize, rng: &mut Rng) -> Result<Tensor> {
    let shape = Shape::clone(ty.shape());
    let (tensor, spread) = match (&sampled.distribution, ty.dtype().kind()) {
        (Distribution::Draw(draw), _) => (catch_panic("`check!`", || draw(rng))?, 0.1),
        (_, Kind::Bool) => (rng.bools(shape), 0.0),
        (Distribution::Integers(range), Kind::Integer) => (rng.integers(shape, range.clone()), 0.0),
        (Distribution::Default, Kind::Integer) => {
            (rng.integers(shape, [0..2, 1..4, 0..3, -3..4][range % 4].clone()), 0.0)
        }
        (Distribution::Integers(range), _) => (rng.uniform(shape, range.start as f64..range.end as f64), 0.5),
        (Distribution::Reals(range), _) => (rng.uniform(shape, range.clone()), 0.5),
        (Distribution::Default, _) => (rng.uniform(shape, RANGES[range % RANGES.len()].clone()), 0.5),
    };
    ensure!(
        tensor.shape() == ty.shape(),
        "the closure for `{}` in `check!` must always give one shape",
        sampled.name
    );
    if ty.dtype().kind() != Kind::Complex || tensor.dtype().kind() == Kind::Complex {
        return tensor.convert(ty.dtype());
    }
    // A missing `conj` shows only off the real axis.
    let tilt = |x| x * Complex::new(1.0, spread * rng.number(-1.0..1.0));
    from_elements(ty, elements(&[tensor]).into_iter().map(tilt))
}
