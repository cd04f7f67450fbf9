//! The graph of recorded calls that the backward pass walks.

use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Executor, Outputs};
use crate::compile::{Flags, Function, Reverse};
use crate::prelude::*;

/// An edge to the source of an array: a leaf, or one result of a call.
pub(crate) struct Link<A, S> {
    pub(super) node: Arc<GradNode<A, S>>,
    pub(super) result: usize,
}

pub(super) struct GradNode<A, S> {
    /// A topological order: unique in the process, and greater than the order of every parent.
    pub order: u64,
    pub kind: NodeKind<A, S>,
}

pub(super) enum NodeKind<A, S> {
    Leaf(S, Type),
    Call {
        reverse: Arc<Reverse>,
        location: Option<&'static Location<'static>>,
        /// `None` once a backward pass has freed the residuals.
        saved: Mutex<Option<Saved<A, S>>>,
    },
}

pub(super) struct Saved<A, S> {
    pub residuals: SmallVec<[A; 2]>,
    /// A link for each active operand.
    pub parents: SmallVec<[Link<A, S>; 2]>,
}

impl<A, S> GradNode<A, S> {
    fn new(kind: NodeKind<A, S>) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { order: NEXT.fetch_add(1, Ordering::Relaxed), kind })
    }

    fn take(&mut self) -> Option<Saved<A, S>> {
        let NodeKind::Call { saved, .. } = &mut self.kind else { return None };
        saved.get_mut().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<A, S> Drop for GradNode<A, S> {
    /// Frees a long chain without recursion.
    fn drop(&mut self) {
        let Some(Saved { mut parents, .. }) = self.take() else { return };
        while let Some(parent) = parents.pop() {
            if let Some(saved) = Arc::into_inner(parent.node).and_then(|mut last_use| last_use.take()) {
                parents.extend(saved.parents);
            }
        }
    }
}

impl<A, S> Link<A, S> {
    pub fn leaf(slot: S, ty: Type) -> Result<Self> {
        ensure!(ty.dtype().is_differentiable(), "{ty} has no gradient; convert it to a float first");
        Ok(Self { node: GradNode::new(NodeKind::Leaf(slot, ty)), result: 0 })
    }

    pub fn slot(&self) -> Option<&S> {
        if let NodeKind::Leaf(slot, _) = &self.node.kind { Some(slot) } else { None }
    }
}

impl<A, S> Clone for Link<A, S> {
    fn clone(&self) -> Self {
        Self { node: self.node.clone(), result: self.result }
    }
}

impl<A, S> PartialEq for Link<A, S> {
    fn eq(&self, other: &Self) -> bool {
        (self.node.order, self.result) == (other.node.order, other.result)
    }
}

impl<A, S> Eq for Link<A, S> {}

impl<A, S> Hash for Link<A, S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.node.order, self.result).hash(state);
    }
}

type Linked<E> = Link<<E as Executor>::Array, <E as Executor>::Slot>;

/// Runs a function, and records the call if any operand has a link. `output` receives each result and its link, if any.
#[inline]
pub(crate) fn record<'a, E: Executor<Array: 'a, Slot: 'a>>(
    executor: &mut E,
    function: &Function,
    operands: &[&E::Array],
    links: impl Iterator<Item = Option<&'a Linked<E>>>,
    location: Option<&'static Location<'static>>,
    mut output: impl FnMut(E::Array, Option<Linked<E>>),
) -> Result<()> {
    let mut is_active = Flags::new();
    let mut saved = Saved { residuals: SmallVec::new(), parents: SmallVec::new() };
    for link in links {
        is_active.push(link.is_some());
        link.into_iter().for_each(|link| saved.parents.push(link.clone()));
    }
    if saved.parents.is_empty() {
        return executor.run(function, operands, &mut |result| output(result, None));
    }
    let (reverse, mut results) = (function.reverse(&is_active)?, Outputs::new());
    executor
        .run(reverse.first.as_deref().unwrap_or(function), operands, &mut |result| results.push(result))?;
    for &position in &reverse.kept {
        let value = operands.get(position).copied().unwrap_or_else(|| &results[position - operands.len()]);
        saved.residuals.push(value.clone());
    }
    let is_tracked = Flags::from_slice(&reverse.is_tracked);
    let node = GradNode::new(NodeKind::Call { reverse, location, saved: Mutex::new(Some(saved)) });
    let nodes = std::iter::repeat_n(node, is_tracked.len());
    for (result, (array, node)) in results.into_iter().zip(nodes).enumerate() {
        output(array, is_tracked[result].then_some(Link { node, result }));
    }
    Ok(())
}
