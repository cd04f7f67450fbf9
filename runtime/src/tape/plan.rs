//! The buffer plan: arrays whose lives do not overlap share a buffer.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::dataflow::{ArrayId, Dataflow, Origin};
use super::step::Step;
use crate::array::{DType, Data, Tensor, Type};
use crate::error::Result;
use crate::ids::{IdVec, define_id};

define_id! {
    /// A buffer of a workspace.
    BufferId, "b"
}

/// Where an array's elements are.
#[derive(Clone)]
pub(super) enum Home {
    /// Fused away.
    Nowhere,
    Input(usize),
    Constant(Tensor),
    Buffer(BufferId),
}

pub(super) struct Buffer {
    /// The type of the largest array that it holds.
    pub ty: Type,
    /// How each run allocates an output's buffer, which goes to the caller. The others are kept.
    pub output: Option<fn(&Type) -> Result<Data>>,
}

pub(super) struct Plan {
    pub homes: IdVec<ArrayId, Home>,
    pub buffers: IdVec<BufferId, Buffer>,
    /// For each step, the buffers to clear before it, with the number of elements.
    pub clears: Vec<Vec<(BufferId, usize)>>,
}

impl Plan {
    pub fn new(flow: &Dataflow<'_>, steps: &[Step]) -> Self {
        let homes = flow.arrays.values().map(|array| match &array.origin {
            Origin::Input(index) => Home::Input(*index),
            Origin::Constant(tensor) => Home::Constant(tensor.clone()),
            Origin::Computed | Origin::Appended | Origin::Zeros => Home::Nowhere,
        });
        let mut plan = Self { homes: homes.collect(), buffers: IdVec::default(), clears: Vec::new() };
        for &output in &flow.outputs {
            if let Home::Nowhere = plan.homes[output] {
                let array = &flow.arrays[output];
                let allocate =
                    if matches!(array.origin, Origin::Appended) { Data::with_room } else { Data::zeros };
                let buffer = Buffer { ty: array.ty.clone(), output: Some(allocate) };
                plan.homes[output] = Home::Buffer(plan.buffers.push(buffer));
            }
        }

        let mut last_use = flow.arrays.table(0);
        for (index, step) in steps.iter().enumerate() {
            step.reads.iter().chain(&step.writes).for_each(|&array| last_use[array] = index);
        }
        let mut free = FxHashMap::<DType, BTreeSet<(usize, BufferId)>>::default();
        for (index, step) in steps.iter().enumerate() {
            let mut clears = Vec::new();
            for (id, array) in step.writes.iter().map(|&id| (id, &flow.arrays[id])) {
                if let Home::Nowhere = plan.homes[id] {
                    let buffer = plan.claim(&array.ty, free.entry(array.ty.dtype()).or_default());
                    plan.homes[id] = Home::Buffer(buffer);
                    clears.extend(matches!(array.origin, Origin::Zeros).then_some((buffer, array.ty.size())));
                }
            }
            plan.clears.push(clears);
            for &array in step.reads.iter().chain(&step.writes).filter(|&&array| last_use[array] == index) {
                if let Home::Buffer(id) = plan.homes[array]
                    && let Buffer { ty, output: None } = &plan.buffers[id]
                {
                    free.entry(ty.dtype()).or_default().insert((ty.size(), id));
                }
            }
        }
        plan
    }

    /// The smallest free buffer that is large enough, else the largest made larger, else a new one.
    fn claim(&mut self, ty: &Type, free: &mut BTreeSet<(usize, BufferId)>) -> BufferId {
        let Some(&(size, id)) = free.range((ty.size(), BufferId::default())..).next().or(free.last()) else {
            return self.buffers.push(Buffer { ty: ty.clone(), output: None });
        };
        free.remove(&(size, id));
        if size < ty.size() {
            self.buffers[id].ty = ty.clone();
        }
        id
    }

    /// The buffer of an array that some step writes.
    pub fn buffer(&self, array: ArrayId) -> BufferId {
        match self.homes[array] {
            Home::Buffer(buffer) => buffer,
            _ => unreachable!("inputs and constants are never written"),
        }
    }
}
