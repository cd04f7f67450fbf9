//! Transfer functions: how each class of op maps the column sets of its linear operands to those of its results.

use std::iter::repeat;

use primula_ir::{Class, Contraction, IndexMap, Indexing, Layout};

use super::fact::Fact;
use super::set::Set;
use crate::declare::{Operator, Roles};
use crate::graph::{Body, Call};
use crate::prelude::*;

/// The state for computing the sets of one result of a call that has linear operands.
struct Transfer<'a> {
    types: &'a [Type],
    operands: &'a [Fact],
    result: &'a Type,
    sets: Vec<Set>,
}

pub(super) fn follow(call: &Call, roles: &Roles, operands: &[Fact], results: &[Type]) -> Result<Vec<Fact>> {
    let results = results.iter().map(|result| {
        if !result.dtype().is_differentiable() {
            return Ok(Fact::Unknown);
        }
        let mut transfer =
            Transfer { types: &call.operands, operands, result, sets: Set::for_each_element(result)? };
        match &call.body {
            _ if result.size() == 0 => {}
            Body::Elementwise(_) => transfer.elementwise(|operator| roles.plays(&call.op, operator)),
            Body::Array { class: Some(class), .. } => transfer.class(class)?,
            _ => transfer.opaque(),
        }
        Ok(Fact::linear(transfer.sets))
    });
    results.collect()
}

/// For each position of `domain`, the flat offset in `array` that `map` takes it to.
fn offsets(array: &Type, map: &IndexMap, domain: &Shape) -> impl Iterator<Item = usize> + use<> {
    let offsets =
        (domain.size() > 0).then(|| Layout::row_major(array.shape()).through(map, domain).offsets());
    offsets.into_iter().flatten()
}

fn broadcast_offsets(array: &Type, domain: &Shape) -> impl Iterator<Item = usize> + use<> {
    offsets(array, &IndexMap::broadcasting(array.shape(), domain), domain)
}

/// For each `(to, from)` pair, adds `sources[from]` to `targets[to]`.
fn propagate(targets: &mut [Set], sources: &[Set], pairs: impl Iterator<Item = (usize, usize)>) {
    pairs.for_each(|(to, from)| targets[to].add(&sources[from]));
}

/// Gives each element the union of the sets of all the elements that differ from it only along `axes`.
fn union_along(sets: &[Set], ty: &Type, axes: &[usize]) -> Result<Vec<Set>> {
    let collapse = IndexMap::following((0..ty.rank()).map(|axis| (!axes.contains(&axis)).then_some(axis)));
    let firsts = || offsets(ty, &collapse, ty.shape());
    let mut unions = Set::for_each_element(ty)?;
    propagate(&mut unions, sets, firsts().zip(0..));
    unions.iter_mut().for_each(Set::normalize);
    Ok(firsts().map(|first| unions[first].clone()).collect())
}

impl Transfer<'_> {
    /// Calls [`propagate`] from an operand to the result, if that operand is linear.
    fn pass(&mut self, operand: usize, pairs: impl Iterator<Item = (usize, usize)>) {
        if let Some(sets) = self.operands[operand].as_linear() {
            propagate(&mut self.sets, sets, pairs);
        }
    }

    fn opaque(&mut self) {
        let mut all = Set::default();
        self.operands.iter().filter_map(Fact::as_linear).flatten().for_each(|set| all.add(set));
        all.normalize();
        self.sets.fill(all);
    }

    /// No dependence passes where a constant factor is zero, or where a constant condition selects the other operand.
    fn elementwise(&mut self, plays: impl Fn(Operator) -> bool) {
        let (operands, shape) = (self.operands, self.result.shape());
        for operand in (0..operands.len()).filter(|&operand| operands[operand].as_linear().is_some()) {
            let gate = match () {
                _ if plays(Operator::Mul) || plays(Operator::StrongMul) => Some((1 - operand, true)),
                _ if plays(Operator::Select) => Some((0, operand == 1)),
                _ => None,
            };
            let pairs = (0..).zip(broadcast_offsets(&self.types[operand], shape));
            if let Some((other, shuts_at_zero)) = gate
                && let Some(gate) = operands[other].as_constant()
            {
                let is_open = broadcast_offsets(&gate.ty(), shape)
                    .map(|at| gate.data().get(at).is_zero() != shuts_at_zero);
                self.pass(operand, pairs.zip(is_open).filter_map(|(pair, is_open)| is_open.then_some(pair)));
            } else {
                self.pass(operand, pairs);
            }
        }
    }

    fn class(&mut self, class: &Class) -> Result<()> {
        let (types, result) = (self.types, self.result);
        let in_order = || (0..result.size()).zip(0..);
        match class {
            Class::Iota(_) => {}
            Class::Reshape => self.pass(0, in_order()),
            Class::View(map) => self.pass(0, (0..).zip(offsets(&types[0], map, result.shape()))),
            Class::Sliding(sliding) => self.pass(
                0,
                (0..).zip(Layout::row_major(types[0].shape()).sliding(*sliding, result.shape()).offsets()),
            ),
            Class::Place(parts) => parts.iter().enumerate().for_each(|(operand, part)| {
                let to = offsets(result, &part.to, &part.domain);
                self.pass(operand, to.zip(offsets(&types[operand], &part.from, &part.domain)));
            }),
            Class::Reduce(_, axes) => {
                let kept = IndexMap::following(types[0].shape().other_axes(axes)?.into_iter().map(Some));
                self.pass(0, offsets(result, &kept, types[0].shape()).zip(0..));
            }
            Class::PrefixSum(axis) => {
                self.pass(0, in_order());
                let (extent, width) = (result.shape()[*axis], result.shape().strides()[*axis]);
                for at in (0..result.size()).filter(|at| at / width % extent > 0) {
                    let (before, rest) = self.sets.split_at_mut(at);
                    rest[0].add(&before[at - width]);
                    rest[0].normalize();
                }
            }
            Class::Contract(axes) => (0..2).try_for_each(|side| self.contract(axes, side))?,
            Class::Gather(indexing) => {
                let (named, unknown) = self.named(indexing);
                self.read(named, &unknown)?;
            }
            Class::Scatter(indexing) => {
                let (named, unknown) = self.named(indexing);
                let updates = broadcast_offsets(&types[2], &indexing.domain);
                self.write(2, named.into_iter().zip(updates), &unknown)?;
                self.pass(0, in_order());
            }
            Class::Window => {
                let (named, unknown) = self.window(result.shape(), self.operands[1].as_constant());
                self.read(named, &unknown)?;
            }
            Class::AddWindow => {
                let (named, unknown) = self.window(types[1].shape(), self.operands[2].as_constant());
                self.write(1, named.into_iter().zip(0..), &unknown)?;
                self.pass(0, in_order());
            }
            Class::Overwrite => {
                let (named, unknown) = self.window(types[1].shape(), self.operands[2].as_constant());
                let mut is_kept = vec![true; result.size()];
                named.iter().for_each(|&at| is_kept[at] = !unknown.is_empty());
                self.write(1, named.into_iter().zip(0..), &unknown)?;
                self.pass(0, in_order().filter(|&(at, _)| is_kept[at]));
            }
        }
        Ok(())
    }

    fn contract(&mut self, axes: &Contraction, side: usize) -> Result<()> {
        let (Some(sets), result) = (self.operands[side].as_linear(), self.result) else { return Ok(()) };
        let (domain, dims) = axes.spread(self.types, result);
        let within = |side: usize, domain: &Shape| {
            offsets(&self.types[side], &IndexMap::following(dims[side].iter().copied().map(Some)), domain)
        };
        if let Some(factor) = self.operands[1 - side].as_constant() {
            let pairs =
                offsets(result, &IndexMap::identity(result.rank()), &domain).zip(within(side, &domain));
            let terms =
                pairs.zip(within(1 - side, &domain)).filter(|&(_, at)| !factor.data().get(at).is_zero());
            propagate(&mut self.sets, sets, terms.map(|(pair, _)| pair));
            return Ok(());
        }
        // The other factor is not constant, so the result's sets are the same along its free axes.
        let own: Shape = (0..domain.rank())
            .map(|axis| if dims[side].contains(&axis) { domain[axis] } else { 1 })
            .collect();
        let reduced = result.with_shape(&own[..result.rank()]);
        let mut unions = Set::for_each_element(&reduced)?;
        let targets = offsets(&reduced, &IndexMap::identity(result.rank()), &own);
        propagate(&mut unions, sets, targets.zip(within(side, &own)));
        unions.iter_mut().for_each(Set::normalize);
        propagate(&mut self.sets, &unions, (0..).zip(broadcast_offsets(&reduced, result.shape())));
        Ok(())
    }

    /// The offset in operand 0 that each position indexes, and the axes along which the index is unknown.
    fn named(&self, Indexing { domain, array, indices, axis }: &Indexing) -> (Vec<usize>, Vec<usize>) {
        let (extent, stride) = (self.types[0].shape()[*axis], self.types[0].shape().strides()[*axis]);
        let known = self.operands[1].as_constant().and_then(|listed| {
            let index =
                |at| usize::try_from(listed.data().get(at).integer()).ok().filter(|&index| index < extent);
            offsets(&self.types[1], indices, domain).map(index).collect::<Option<Vec<_>>>()
        });
        let unknown = Vec::from_iter(known.is_none().then_some(*axis));
        let firsts = offsets(&self.types[0], array, domain).filter(|_| extent > 0);
        let indices = known.into_iter().flatten().chain(repeat(0));
        (firsts.zip(indices).map(|(first, index)| first + index * stride).collect(), unknown)
    }

    /// The offset in operand 0 of each element of a window, and the axes along which its start is unknown.
    fn window(&self, sizes: &Shape, start: Option<&Tensor>) -> (Vec<usize>, Vec<usize>) {
        let room = |axis: usize| self.types[0].shape()[axis] - sizes[axis];
        let first = |axis| {
            start.map_or(0, |start| start.data().get(axis).integer().clamp(0, room(axis) as i64) as usize)
        };
        let map = IndexMap::strided((0..sizes.rank()).map(|axis| (first(axis), 1)));
        let unknown = (0..sizes.rank()).filter(|&axis| start.is_none() && room(axis) > 0);
        (offsets(&self.types[0], &map, sizes).collect(), unknown.collect())
    }

    fn read(&mut self, named: Vec<usize>, unknown: &[usize]) -> Result<()> {
        let pairs = (0..).zip(named);
        match self.operands[0].as_linear().filter(|_| !unknown.is_empty()) {
            Some(sets) => propagate(&mut self.sets, &union_along(sets, &self.types[0], unknown)?, pairs),
            None => self.pass(0, pairs),
        }
        Ok(())
    }

    fn write(
        &mut self,
        operand: usize,
        pairs: impl Iterator<Item = (usize, usize)>,
        unknown: &[usize],
    ) -> Result<()> {
        self.pass(operand, pairs);
        if !unknown.is_empty() {
            self.sets = union_along(&self.sets, self.result, unknown)?;
        }
        Ok(())
    }
}
