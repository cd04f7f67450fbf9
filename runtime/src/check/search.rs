//! Searches for points on both sides of each branch.
//!
//! It walks along lines through a known point, over many magnitudes. Where a branch changes sides between two stops, it
//! bisects to the border, and takes points on each side at several distances. Where a branch only comes close, it
//! follows the margin downhill. A branch that needs two inputs to move is found from the points that moved one.

use num_complex::Complex;

use super::branches::{BOTH, Outcome, Probe, Sides};
use super::numbers::{Precision, elements, from_elements};
use super::points::{Point, Purpose, Sampler};
use crate::declare::Distribution;
use crate::prelude::*;

/// The most borders that are located, besides those of required branches that have one side only.
const MOST_BORDERS: usize = 12;
/// The most points from which lines are walked.
const MOST_STARTS: usize = 12;
/// A kernel of ordinary Rust may take as many steps as its input is large, so it gets no larger input than this.
const LARGEST_FOR_OPAQUE: f64 = 1e4;

pub struct Search<'a, 'b> {
    probe: &'a Probe,
    sampler: &'a mut Sampler<'b>,
    /// For each branch, the sides that some point takes.
    pub sides: Vec<Sides>,
    has_border: Vec<bool>,
    /// The points that first took a side.
    starts: Vec<Vec<Tensor>>,
    /// The new points, at all of which the results are finite.
    pub points: Vec<Point>,
}

/// Inputs as a function of one number. That is the first element of one operand, or else a factor of all.
struct Line {
    start: Vec<Tensor>,
    operands: Vec<usize>,
    is_factor: bool,
}

impl Line {
    fn at(&self, number: f64) -> Result<Vec<Tensor>> {
        let mut inputs = self.start.clone();
        for &operand in &self.operands {
            let mut all = elements(&inputs[operand..=operand]);
            match self.is_factor {
                true => all.iter_mut().for_each(|x| *x *= number),
                false => all[0] = Complex::new(number, 0.3 * number),
            }
            inputs[operand] = from_elements(&inputs[operand].ty(), all.into_iter())?;
        }
        Ok(inputs)
    }
}

impl<'a, 'b> Search<'a, 'b> {
    /// Starts from the sides that these points take.
    pub fn new(probe: &'a Probe, sampler: &'a mut Sampler<'b>, known: &[Point]) -> Self {
        let (sides, has_border) = (vec![0; probe.branches.len()], vec![false; probe.branches.len()]);
        let mut search = Self { probe, sampler, sides, has_border, starts: Vec::new(), points: Vec::new() };
        for point in
            known.iter().filter(|point| point.purpose != Purpose::Special && !probe.branches.is_empty())
        {
            search.record(&point.inputs);
        }
        search
    }

    /// Whether a required branch has yet to take both sides. The steps of an unrolled loop count as one branch.
    fn lacks(&self, branch: usize) -> bool {
        let branches = &self.probe.branches;
        let alike = (0..branches.len()).filter(|&other| branches[other].site == branches[branch].site);
        branches[branch].is_required && alike.fold(0, |sides, other| sides | self.sides[other]) != BOTH
    }

    fn is_done(&self) -> bool {
        !(0..self.sides.len()).any(|branch| self.lacks(branch))
    }

    /// Notes the sides that a point takes, and returns a branch for which its side is new.
    fn record(&mut self, inputs: &[Tensor]) -> Option<usize> {
        let mut new = None;
        for (branch, outcome) in self.probe.observe(inputs).into_iter().enumerate() {
            if outcome.sides & !self.sides[branch] != 0 && (new.is_none() || self.lacks(branch)) {
                new = Some(branch);
            }
            self.sides[branch] |= outcome.sides;
        }
        self.starts.extend(new.map(|_| inputs.to_vec()));
        new
    }

    fn keep(&mut self, inputs: Vec<Tensor>, branch: usize, is_border: bool) {
        let purpose = match &self.probe.branches[branch] {
            _ if is_border => Purpose::Special,
            branch if branch.is_required => Purpose::Branch(branch.site),
            _ => Purpose::Magnitude,
        };
        // A step from a number that is nearly subnormal has too few digits.
        let tiny = Precision::of(&self.sampler.case.graph).tiny;
        let is_usable = elements(&inputs).iter().all(|x| x.norm() >= tiny || x.norm() == 0.0);
        self.points.extend(
            (is_usable && self.sampler.outcome(&inputs).is_ok()).then_some(Point { inputs, purpose }),
        );
    }

    /// Keeps a point if it takes a new side.
    fn try_point(&mut self, inputs: Vec<Tensor>) {
        if let Some(branch) = self.record(&inputs) {
            self.keep(inputs, branch, false);
        }
    }

    /// If the op `is_costly`, it searches only for the sides that are required.
    pub fn run(&mut self, is_costly: bool) -> Result<()> {
        if is_costly && self.is_done() {
            return Ok(());
        }
        let has_table = self.probe.branches.iter().any(|branch| branch.is_table);
        for attempt in 0..if has_table { 400 } else { 40 * usize::from(!self.is_done()) } {
            let inputs = self.sampler.draw(attempt)?;
            self.try_point(inputs);
        }
        // The first start gets the usual magnitudes. All magnitudes are tried only for a branch that is still lacking.
        let mut next = 0;
        self.walk_from(0, 12)?;
        while !self.is_done() && next < self.starts.len().min(MOST_STARTS) {
            self.walk_from(if next == 0 { 0 } else { self.starts.len() - next }, 320)?;
            next += 1;
        }
        Ok(())
    }

    /// Walks each line through a start, with magnitudes up to this power of ten and down to its reciprocal.
    fn walk_from(&mut self, start: usize, decades: i32) -> Result<()> {
        let Some(start) = self.starts.get(start).cloned() else { return Ok(()) };
        let (subject, case, is_opaque) =
            (self.sampler.subject, self.sampler.case, self.probe.graph.may_fail());
        let distributions = Vec::from_iter(subject.sampled(case).map(|sampled| &sampled.distribution));
        let can_move = |&operand: &usize| {
            let (dtype, is_drawn) =
                (start[operand].dtype(), matches!(distributions[operand], Distribution::Draw(_)));
            !is_drawn
                && start[operand].shape().size() > 0
                && dtype != DType::Bool
                && (dtype.is_differentiable() || !is_opaque)
        };
        let movable = Vec::from_iter((0..start.len()).filter(can_move));
        let floats =
            Vec::from_iter(movable.iter().copied().filter(|&at| start[at].dtype().is_differentiable()));
        let has_factor = floats.iter().map(|&at| start[at].shape().size()).sum::<usize>() > 1;
        let lines =
            movable.iter().map(|&operand| (vec![operand], false)).chain(has_factor.then_some((floats, true)));

        let exponents = (-decades..=decades.min(300)).filter(|e: &i32| e.abs() <= 12 || e % 20 == 0);
        // The stops avoid round numbers, which are likely to be kinks.
        let sizes = Vec::from_iter(exponents.map(|exponent| 1.234 * libm::exp10(exponent.into())));
        for (operands, is_factor) in lines {
            let line = Line { start: start.clone(), operands, is_factor };
            let mut stops = Vec::new();
            for number in sizes.iter().rev().map(|size| -size).chain(sizes.iter().copied()) {
                let inputs = line.at(number)?;
                let is_safe = |&operand: &usize| {
                    let is_allowed =
                        |x: f64| x.abs() <= LARGEST_FOR_OPAQUE && distributions[operand].allows(x);
                    elements(&inputs[operand..=operand]).iter().all(|x| is_allowed(x.re))
                };
                if !is_opaque || line.operands.iter().all(is_safe) {
                    stops.push((number, self.probe.observe(&inputs)));
                }
            }
            for branch in 0..self.sides.len() {
                self.follow(&line, &stops, branch, &distributions)?;
            }
        }
        Ok(())
    }

    /// Looks for the border of one branch on a line.
    fn follow(
        &mut self,
        line: &Line,
        stops: &[(f64, Vec<Outcome>)],
        branch: usize,
        distributions: &[&Distribution],
    ) -> Result<()> {
        let is_spent =
            self.has_border[branch] || self.has_border.iter().filter(|&&has| has).count() >= MOST_BORDERS;
        if is_spent && !self.lacks(branch) {
            return Ok(());
        }
        let probe = self.probe;
        let outcome = |number: f64| Ok::<_, Error>(probe.observe(&line.at(number)?)[branch]);
        let stops = Vec::from_iter(
            stops.iter().map(|(at, all)| (*at, all[branch])).filter(|(_, own)| own.sides != 0),
        );
        let changes = stops.windows(2).filter(|pair| pair[0].1.sides != pair[1].1.sides);
        // The borders nearest to 1 are the likeliest to be meant.
        let mut brackets = Vec::from_iter(changes.map(|pair| [pair[0].0, pair[1].0]));
        sort_by_number(&mut brackets, |[low, high]| (low * high).abs().ln().abs() as usize);
        if brackets.is_empty() && self.lacks(branch) {
            let closest = (0..stops.len()).min_by(|&a, &b| stops[a].1.margin.total_cmp(&stops[b].1.margin));
            let Some(at) = closest.filter(|&at| stops[at].1.margin.is_finite()) else { return Ok(()) };
            let (mut low, mut high) = (stops[at.saturating_sub(1)].0, stops[(at + 1).min(stops.len() - 1)].0);
            for _ in 0..50 {
                let inner = [low + 0.45 * (high - low), low + 0.55 * (high - low)];
                let [left, right] = [outcome(inner[0])?, outcome(inner[1])?];
                if left.sides != stops[at].1.sides {
                    brackets.push([low, inner[0]]);
                    break;
                }
                if left.margin < right.margin { high = inner[1] } else { low = inner[0] }
            }
        }
        for [mut low, mut high] in brackets.into_iter().take(2) {
            let side = outcome(low)?.sides;
            // Floats of one sign are ordered like their bits, so this takes at most 64 steps.
            let middle = |low: f64, high: f64| match (low < 0.0, high > 0.0) {
                (true, true) => 0.0,
                (is_negative, _) => {
                    let size = f64::from_bits(low.abs().to_bits().midpoint(high.abs().to_bits()));
                    if is_negative { -size } else { size }
                }
            };
            while let Some(number) = Some(middle(low, high)).filter(|&number| low < number && number < high) {
                if outcome(number)?.sides == side { low = number } else { high = number }
            }
            self.has_border[branch] = true;
            let (scale, is_lacking) = (if low.is_normal() { low.abs() } else { 1.0 }, self.lacks(branch));
            let offsets = [0.3, 1e-2, 1e-6, 0.0].map(|distance| distance * scale);
            for (number, offset) in
                offsets.into_iter().flat_map(|offset| [(low - offset, offset), (high + offset, offset)])
            {
                let inputs = line.at(number)?;
                // Only a branch that lacks a side is followed out of the range that `check!` gives.
                let is_inside =
                    |&at: &usize| elements(&inputs[at..=at]).iter().all(|x| distributions[at].allows(x.re));
                if is_lacking && !probe.graph.may_fail() || line.operands.iter().all(is_inside) {
                    self.record(&inputs);
                    self.keep(inputs, branch, offset == 0.0);
                }
            }
        }
        Ok(())
    }
}
