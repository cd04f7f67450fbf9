//! Nodes that hold graphs: branches, loops, checkpoints and batched calls.
//!
//! Every graph of a region has an input for each operand and an output for each result. The kinds of region therefore
//! differ only in how often their graphs run, and a pass can treat them mostly alike.

use std::fmt;

use crate::prelude::*;

#[derive(Clone)]
pub struct Region<G> {
    pub control: Control,
    pub graphs: Vec<G>,
    /// One for each operand.
    pub feeds: Vec<Feed>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Control {
    /// Runs the first graph if operand 0 is true, and the second otherwise.
    Cond,
    /// Runs `length` times. An output that is not carried is stacked along a new first axis. Back ends compensate the
    /// [accumulators](Region::long_sums) of a transposed scan.
    Scan { length: usize, is_reversed: bool, is_transposed: bool, purpose: Purpose },
    /// Runs while operand 0 is true. That operand and every output are carried. The loop fails if the condition is
    /// still true after `bound` turns. Its transpose has further [sweeps](super::Sweep). A loop that `is_coalesced` runs the steps of
    /// a whole nest. No error names its turns, and no pass may end it by a count, which could stop it within a step of the nest.
    While { bound: Option<usize>, is_coalesced: bool },
    /// Runs once. Its derivative saves only the operands, and rematerializes the rest in a copy of the region. The copy
    /// is sealed: it is never inlined, so CSE cannot merge it with the first run.
    Checkpoint { is_sealed: bool },
    /// A `vmap`, as a scan with no carry. It is batched only when compiling, since differentiation still needs the
    /// rules of its composites.
    Map { size: usize },
}

/// What a scan stands for. It decides how an error names the steps, and which passes may rewrite them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// A loop of the program.
    Loop,
    /// A `for_range` whose bounds are literals. Its backward pass may run it again, if its residuals would take much memory.
    Range,
    /// The `vmap` of an op that has no batching rule, or of a loop that is faster on one example at a time.
    Vmap,
    /// Work that a pass has cut into steps, such as the strips of an array op. No error names them.
    Internal,
    /// Several steps of the `while_loop` around it.
    Block,
}

/// How an operand of a loop reaches each run of its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feed {
    /// Every run gets the whole operand.
    Fixed,
    /// Each run gets one slice of the operand's first axis.
    Sliced,
    /// The first run gets the operand, and each later run gets this output of the previous run.
    Carried(usize),
    /// A carry of a later [sweep](super::Sweep) over the steps of a `while_loop`.
    #[doc(hidden)]
    Swept { result: usize, sweep: usize },
}

impl Control {
    /// The scan that a user writes.
    pub fn scan(length: usize) -> Self {
        Self::Scan { length, is_reversed: false, is_transposed: false, purpose: Purpose::Loop }
    }

    /// The `while_loop` that a user writes.
    pub fn while_loop(bound: Option<usize>) -> Self {
        Self::While { bound, is_coalesced: false }
    }

    pub fn is_unbounded(self) -> bool {
        matches!(self, Self::While { bound: None, .. })
    }

    /// The scan that stands for a `vmap`.
    pub fn over_examples(length: usize) -> Self {
        Self::Scan { length, is_reversed: false, is_transposed: false, purpose: Purpose::Vmap }
    }

    pub fn has_predicate(self) -> bool {
        matches!(self, Self::Cond | Self::While { .. })
    }

    /// Whether this is a `scan` or a `while_loop`, the two kinds that may have carries.
    pub fn is_loop(self) -> bool {
        matches!(self, Self::Scan { .. } | Self::While { .. })
    }

    pub fn is_reversed(self) -> bool {
        matches!(self, Self::Scan { is_reversed: true, .. })
    }

    /// The most times that a graph runs.
    pub fn max_trips(self) -> usize {
        match self {
            Self::Scan { length: turns, .. } | Self::Map { size: turns } => turns,
            Self::While { bound, .. } => bound.unwrap_or(usize::MAX),
            Self::Cond | Self::Checkpoint { .. } => 1,
        }
    }

    /// The index of the slice that a turn reads and writes. A reversed scan counts down.
    #[inline]
    pub fn index(self, turn: usize) -> usize {
        if let Self::Scan { length, is_reversed: true, .. } = self { length - 1 - turn } else { turn }
    }

    /// The extent of the axis that is sliced and stacked, if there is one.
    pub fn extent(self) -> Option<usize> {
        match self {
            Self::Scan { length: extent, .. } | Self::Map { size: extent } => Some(extent),
            _ => None,
        }
    }

    /// Names one turn of a loop.
    pub fn turn(self, index: usize) -> String {
        match self {
            Self::Scan { purpose: Purpose::Vmap, .. } | Self::Map { .. } => {
                format!("example {index} of a vmap")
            }
            _ => format!("step {index} of a {}", self.name()),
        }
    }

    /// Prefixes an error with the step of the loop in which it arose.
    pub fn blame(self, step: usize, error: Error) -> Error {
        match self {
            Self::Scan { purpose: Purpose::Internal, .. } | Self::While { is_coalesced: true, .. } => {
                error.out_of_block()
            }
            Self::Scan { purpose: Purpose::Block, length, .. } => error.in_block(step, length),
            _ => error.at_step(step, |step| self.turn(step)),
        }
    }

    /// The error of a loop whose condition still holds after its last turn.
    #[cold]
    pub fn unfinished(self) -> Error {
        let bound = count(self.max_trips(), "step");
        Error::new(format_args!("bounded_while_loop: the condition still holds at the bound of {bound}"))
            .with_kind(ErrorKind::IterationLimit)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cond => "cond",
            Self::Scan { purpose: Purpose::Range, .. } => "for_range",
            Self::Scan { .. } => "scan",
            Self::While { .. } => "while_loop",
            Self::Checkpoint { .. } => "checkpoint",
            Self::Map { .. } => "vmap",
        }
    }
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match *self {
            Self::Scan { length, is_reversed: true, .. } => write!(f, "[{length}, reversed]"),
            Self::Scan { length: extent, .. } | Self::Map { size: extent } => write!(f, "[{extent}]"),
            Self::While { bound: Some(bound), .. } => write!(f, "[at most {bound}]"),
            Self::Checkpoint { is_sealed: true } => f.write_str("[recomputed]"),
            _ => Ok(()),
        }
    }
}

#[easy_ext::ext(FeedExt)]
pub impl Feed {
    /// The type of the input that an operand of this type feeds.
    fn input_type(self, operand: &Type) -> Type {
        if self == Self::Sliced { operand.unstacked() } else { operand.clone() }
    }

    /// The inverse of `input_type`.
    fn operand_type(self, input: Type, control: Control) -> Type {
        match control.extent() {
            Some(extent) if self == Self::Sliced => input.stacked(extent),
            _ => input,
        }
    }

    /// The same feed after the outputs have been renumbered.
    fn renumbered(self, number: impl FnOnce(usize) -> usize) -> Self {
        self.carry().map_or(self, |(result, sweep)| Self::of_carry(number(result), sweep))
    }

    fn of_carry(result: usize, sweep: usize) -> Self {
        if sweep == 0 { Self::Carried(result) } else { Self::Swept { result, sweep } }
    }

    /// The result and the sweep, if this is a carry.
    fn carry(self) -> Option<(usize, usize)> {
        match self {
            Self::Carried(result) => Some((result, 0)),
            Self::Swept { result, sweep } => Some((result, sweep)),
            Self::Fixed | Self::Sliced => None,
        }
    }
}

impl<G: Ssa> Region<G> {
    /// Each carry, as the positions of its operand and its result.
    pub fn carries(&self) -> impl Iterator<Item = (usize, usize)> {
        self.feeds.iter().enumerate().filter_map(|(operand, feed)| Some((operand, feed.carry()?.0)))
    }

    /// For each result, the operand that is its initial value, if the result is a carry.
    pub fn sources(&self) -> Vec<Option<usize>> {
        let mut sources = vec![None; self.result_count()];
        self.carries().for_each(|(operand, result)| sources[result] = Some(operand));
        sources
    }

    /// The position of the result that is the loop condition, if this is a `while_loop`.
    pub fn condition(&self) -> Option<usize> {
        match self.feeds.first() {
            Some(&Feed::Carried(result)) if self.control.has_predicate() => Some(result),
            _ => None,
        }
    }

    /// The same region around other graphs of the same signature.
    pub fn with_graphs<H>(&self, graphs: Vec<H>) -> Region<H> {
        Region { control: self.control, graphs, feeds: self.feeds.clone() }
    }

    pub fn operand_types(&self) -> Vec<Type> {
        let inputs = self.graphs[0].input_types().into_iter().zip(&self.feeds);
        inputs.map(|(ty, feed)| feed.operand_type(ty, self.control)).collect()
    }

    pub fn result_count(&self) -> usize {
        self.graphs[0].parts().2.len()
    }

    pub fn result_types(&self) -> Vec<Type> {
        let types = self.graphs[0].output_types().into_iter().zip(self.sources());
        let types = types.map(|(ty, source)| match (self.control.extent(), source) {
            (Some(extent), None) => ty.stacked(extent),
            _ => ty,
        });
        types.collect()
    }
}

/// The items whose flags are set.
pub fn marked<T>(items: impl IntoIterator<Item = T>, flags: &[bool]) -> impl Iterator<Item = T> {
    items.into_iter().zip(flags).filter_map(|(item, &flag)| flag.then_some(item))
}
