//! The backward pass over recorded calls.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};

use primula_ir::BLOCK;

use super::history::{GradNode, NodeKind, Saved};
use super::window::{Cotangent, Window};
use super::{Executor, Link};
use crate::compile::{Function, Reverse};
use crate::graph::PartialSums;
use crate::prelude::*;

/// The seed of a backward pass, and whether the pass keeps the recorded calls. `T` is the type of a tensor.
#[derive(Clone, Debug)]
pub struct BackwardOptions<T = Tensor> {
    pub(crate) seed: Option<T>,
    pub(crate) keeps_graph: bool,
}

impl<T> BackwardOptions<T> {
    /// Starts from 1, and frees the graph.
    pub fn new() -> Self {
        Self { seed: None, keeps_graph: false }
    }

    /// Starts from this cotangent, which has the type of the value. Any value but a real scalar needs one.
    #[must_use]
    pub fn seed(self, cotangent: T) -> Self {
        Self { seed: Some(cotangent), ..self }
    }

    /// Whether to keep the recorded calls and their residuals, for another pass.
    #[must_use]
    pub fn keep_graph(self, keeps_graph: bool) -> Self {
        Self { keeps_graph, ..self }
    }
}

impl<T> Default for BackwardOptions<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Adds the gradients of one array to the slots of its leaves.
pub(crate) fn backward<E: Executor>(
    executor: &mut E,
    array: &E::Array,
    link: Option<&Link<E::Array, E::Slot>>,
    BackwardOptions { seed, keeps_graph }: BackwardOptions<E::Array>,
) -> Result<()> {
    let ty = executor.type_of(array);
    let Some(link) = link else {
        bail!(
            "this {ty} requires no gradient: it comes from no leaf, or only through integers, `detach`, \
             `stop_gradient` or `no_grad`"
        )
    };
    let seed = match seed {
        Some(seed) => seed,
        None if ty.size() == 1 && ty.dtype().kind() == Kind::Real => {
            executor.array(Tensor::splat(&ty, Literal::ONE)?)?
        }
        None => bail!("{ty} is not a real scalar; reduce it, or give `backward_with` a seed"),
    };
    ensure!(executor.type_of(&seed) == ty, "the seed must be {ty}, not {}", executor.type_of(&seed));
    pull_back(executor, [(link.clone(), seed)], keeps_graph)
}

/// Runs a backward pass from the cotangents of distinct arrays. No slot changes unless every pullback succeeds.
pub(crate) fn pull_back<E: Executor>(
    executor: &mut E,
    seeds: impl IntoIterator<Item = (Link<E::Array, E::Slot>, E::Array)>,
    keeps_graph: bool,
) -> Result<()> {
    let window = Window::new(executor);
    let mut pass = Pass { window, pending: BTreeMap::new(), long_sums: FxHashMap::default(), keeps_graph };
    for (link, seed) in seeds {
        *pending_entry(&mut pass.pending, link).0 = Some(Cotangent::Ready(seed));
    }
    let mut leaves = Vec::new();
    while let Some((order, (node, mut cotangents, additions))) = pass.pending.pop_last() {
        if additions > BLOCK {
            pass.finish_long_sums(order, &mut cotangents)?;
        }
        match &node.kind {
            NodeKind::Leaf(_, ty) => {
                let zeros = || pass.window.executor.array(Tensor::zeros(ty)?).map(Cotangent::Ready);
                let gradient = cotangents.pop().flatten().map_or_else(zeros, Ok)?;
                gradient.get().map_or(Ok(()), |gradient| pass.window.executor.check(gradient))?;
                leaves.push((node, gradient));
            }
            NodeKind::Call { reverse, location, saved } => {
                let saved =
                    pass.release(&mut saved.lock().unwrap_or_else(PoisonError::into_inner), &cotangents);
                pass.window.executor.locate(*location);
                let outcome = pass.visit(reverse, saved, cotangents);
                outcome.map_err(|error| location.iter().copied().fold(error, Error::at))?;
            }
        }
    }
    leaves.into_iter().try_for_each(|(node, gradient)| {
        let (NodeKind::Leaf(slot, _), gradient) = (&node.kind, pass.window.finish(gradient)?) else {
            return Ok(());
        };
        pass.window.executor.accumulate(slot, gradient)
    })
}

/// A cotangent for each result of a node. A symbolic zero is `None`.
type Cotangents<A> = SmallVec<[Option<Cotangent<A>>; 1]>;

/// The worklist, keyed by node order: each reached node, its cotangents, and the number of additions into them.
type Pending<A, S> = BTreeMap<u64, (Arc<GradNode<A, S>>, Cotangents<A>, usize)>;

/// The earlier terms of a cotangent with many terms, such as a weight's in a long loop. They are summed pairwise.
struct PairwiseSum<A> {
    terms: usize,
    blocks: PartialSums<Cotangent<A>>,
    add: Arc<Function>,
}

#[inline]
fn pending_entry<A, S>(
    pending: &mut Pending<A, S>,
    Link { node, result }: Link<A, S>,
) -> (&mut Option<Cotangent<A>>, &mut usize) {
    let (_, cotangents, additions) = pending.entry(node.order).or_insert_with(|| {
        let count =
            if let NodeKind::Call { reverse, .. } = &node.kind { reverse.is_tracked.len() } else { 1 };
        (node, if count == 1 { SmallVec::from_buf([None]) } else { (0..count).map(|_| None).collect() }, 0)
    });
    (&mut cotangents[result], additions)
}

fn sum<E: Executor>(
    window: &mut Window<'_, E>,
    add: &Arc<Function>,
    terms: [&Cotangent<E::Array>; 2],
) -> Result<Cotangent<E::Array>> {
    Ok(window.call(add, &[], &terms.map(|term| Some(term.clone())))?.remove(0))
}

struct Pass<'a, E: Executor> {
    window: Window<'a, E>,
    pending: Pending<E::Array, E::Slot>,
    /// Keyed by the order of a node and the index of its result.
    long_sums: FxHashMap<(u64, usize), PairwiseSum<E::Array>>,
    keeps_graph: bool,
}

type MaybeSaved<E> = Option<Saved<<E as Executor>::Array, <E as Executor>::Slot>>;

impl<E: Executor> Pass<'_, E> {
    fn finish_long_sums(&mut self, order: u64, cotangents: &mut Cotangents<E::Array>) -> Result<()> {
        for (result, cotangent) in cotangents.iter_mut().enumerate() {
            if let Some(PairwiseSum { blocks, add, .. }) = self.long_sums.remove(&(order, result))
                && let Some(last) = cotangent.take()
            {
                *cotangent = Some(blocks.total(last, |a, b| sum(&mut self.window, &add, [a, b]))?);
            }
        }
        Ok(())
    }

    /// Takes a call's saved state. Clones it instead if the graph is kept, or if only symbolic zeros reach the call.
    #[inline]
    fn release(&self, saved: &mut MaybeSaved<E>, cotangents: &Cotangents<E::Array>) -> MaybeSaved<E> {
        if !self.keeps_graph && cotangents.iter().any(Option::is_some) {
            return saved.take();
        }
        let Saved { residuals, parents } = saved.as_ref()?;
        Some(Saved { residuals: residuals.clone(), parents: parents.clone() })
    }

    #[inline]
    fn visit(
        &mut self,
        reverse: &Reverse,
        saved: MaybeSaved<E>,
        cotangents: Cotangents<E::Array>,
    ) -> Result<()> {
        if cotangents.iter().all(Option::is_none) {
            for parent in saved.into_iter().flat_map(|saved| saved.parents) {
                pending_entry(&mut self.pending, parent);
            }
            return Ok(());
        }
        let Some(Saved { residuals, parents }) = saved else {
            bail!(
                "an earlier backward pass has freed {}; run that one with `keep_graph(true)`, or compute the value again",
                reverse.name()
            )
        };
        let pullback = reverse.pullback(cotangents.iter().map(Option::is_some))?;
        let mut terms = self.window.call(&pullback.function, &residuals, &cotangents)?.into_iter();
        drop(residuals);
        drop(cotangents);
        for ((parent, &is_given), find_sum) in parents.into_iter().zip(&pullback.is_given).zip(reverse.sums())
        {
            let key = (parent.node.order, parent.result);
            let (total, additions) = pending_entry(&mut self.pending, parent);
            match is_given.then(|| terms.next()).flatten() {
                None => {}
                term if total.is_none() => *total = term,
                term => {
                    let add = find_sum()?;
                    *additions += 1;
                    if *additions > BLOCK {
                        let long = self.long_sums.entry(key).or_insert_with(|| PairwiseSum {
                            terms: 0,
                            blocks: PartialSums::new(),
                            add: add.clone(),
                        });
                        long.terms += 1;
                        if let Some(block) = total.take_if(|_| long.terms.is_multiple_of(BLOCK)) {
                            long.blocks.push(block, |a, b| sum(&mut self.window, add, [a, b]))?;
                            *total = term;
                            continue;
                        }
                    }
                    *total = self.window.call(add, &[], &[total.take(), term])?.pop();
                }
            }
        }
        Ok(())
    }
}
