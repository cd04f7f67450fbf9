//! The sweeps of a `while_loop`, which are how it has a reverse mode with no bound on its steps.
//!
//! Each carry belongs to a sweep. Sweep 0 is the loop itself, and decides the number of steps. Each later sweep goes over
//! the same steps again, backwards if its number is odd. At each step it sees what the earlier sweeps had at that step.
//!
//! So a gradient has its primal carries in sweep 0 and its cotangents in sweep 1, and each further transposition adds
//! sweeps. All of them share one graph, so that the other passes see an ordinary loop, and no value has a size that
//! depends on the number of steps. Only a back end splits the graph, and stores what passes between its parts.

use std::collections::BTreeSet;

use super::{Control, Feed, Node, Purpose, Region};
use crate::prelude::*;

/// One sweep, as a loop of its own that stacks values for later sweeps.
pub struct Sweep {
    pub number: usize,
    /// The operands and the results of the whole region that it has.
    pub operands: Vec<usize>,
    pub results: Vec<usize>,
    /// The values of the step that it takes from earlier sweeps, and those that it stacks.
    pub reads: Vec<ValueId>,
    pub saves: Vec<ValueId>,
    /// A feed for each of `operands` and `reads`.
    pub feeds: Vec<Feed>,
}

impl Sweep {
    /// The scan that a later sweep is, once the number of steps is known.
    pub fn scan(&self, length: usize, purpose: Purpose) -> Control {
        Control::Scan { length, is_reversed: self.number % 2 == 1, is_transposed: self.number > 0, purpose }
    }

    /// The values at which to cut the sweep's own graph out of the step: its inputs, and its outputs.
    pub fn ends(&self, step: &impl Ssa) -> [Vec<ValueId>; 2] {
        let inputs = self.operands.iter().copied().map(ValueId::new).chain(self.reads.iter().copied());
        let outputs =
            self.results.iter().map(|&result| step.parts().2[result]).chain(self.saves.iter().copied());
        [inputs.collect(), outputs.collect()]
    }
}

impl<G: Ssa> Region<G> {
    /// This is 0 for every region but a transposed `while_loop`.
    pub fn last_sweep(&self) -> usize {
        self.feeds.iter().filter_map(|feed| Some(feed.carry()?.1)).max().unwrap_or(0)
    }

    /// How many steps of a loop one run of its graph takes. That is more than one if they are grouped into blocks.
    pub fn steps_per_turn(&self) -> usize {
        let length = self.graphs[0].steps().find_map(|node| match node.region()?.control {
            Control::Scan { length, purpose: Purpose::Block, .. } => Some(length),
            _ => None,
        });
        length.unwrap_or(1)
    }

    /// The first sweep that knows each value of the step, or `None` if the value is the same at every step.
    pub fn first_sweeps(&self) -> IdVec<ValueId, Option<usize>> {
        let step = &self.graphs[0];
        let mut known = step.table(self.feeds.iter().map(|feed| Some(feed.carry()?.1)));
        for node in step.steps() {
            let sweep = node.operands.iter().filter_map(|&operand| known[operand]).max();
            node.results().for_each(|result| known[result] = sweep);
        }
        known
    }

    /// The sweeps that have any work, in order. A node that `is_free` is computed again and not stacked.
    pub fn sweeps(&self, is_free: fn(&Node<G>) -> bool) -> Result<Vec<Sweep>> {
        let (nodes, input_count, outputs) = self.graphs[0].parts();
        let known = self.first_sweeps();
        let (mut saves, mut sweeps) = (vec![BTreeSet::new(); self.last_sweep() + 1], Vec::new());
        while let Some(own_saves) = saves.pop() {
            let number = saves.len();
            let is_own =
                |&operand: &usize| self.feeds[operand].carry().is_none_or(|(_, sweep)| sweep == number);
            let operands = Vec::from_iter((0..input_count).filter(is_own));
            let results = Vec::from_iter(operands.iter().filter_map(|&at| Some(self.feeds[at].carry()?.0)));
            let mut pending =
                Vec::from_iter(results.iter().map(|&result| outputs[result]).chain(own_saves.clone()));
            let (mut seen, mut reads) = (FxHashSet::default(), Vec::new());
            while let Some(value) = pending.pop() {
                let (node, sweep) = (nodes.owner(value), known[value].unwrap_or(number));
                ensure!(sweep <= number, ErrorKind::Internal => "internal error: a sweep needs a later one");
                if !seen.insert(value) {
                    continue;
                }
                if sweep == number || is_free(node) {
                    pending.extend(&node.operands);
                } else {
                    reads.push(value);
                    saves[sweep].insert(value);
                }
            }
            let mut places = 0..;
            let own = operands.iter().map(|&at| self.feeds[at].carry().and_then(|_| places.next()));
            let feeds = own
                .map(|place| place.map_or(Feed::Fixed, Feed::Carried))
                .chain(reads.iter().map(|_| Feed::Sliced));
            if !results.is_empty() || !own_saves.is_empty() {
                let (feeds, saves) = (feeds.collect(), own_saves.into_iter().collect());
                sweeps.insert(0, Sweep { number, operands, results, reads, saves, feeds });
            }
        }
        Ok(sweeps)
    }
}
