//! Checks, while a tape is built, the invariants that unsafe code relies on at run time. This file checks loops, calls
//! and the memory plan, [`coverage`] checks for uninitialized reads, and [`windows`] checks nests for data races.
//!
//! No graph should fail here. A failure is a bug in an earlier pass, which would otherwise touch the wrong memory. Each
//! check takes nearly linear time.

use std::collections::BTreeMap;
use std::ops::Range;

use primula_ir::prelude::*;
use primula_ir::{Feed, Instr, Region};

use crate::backend::{Loop, Port};
use crate::lower::{Dataflow, Origin};
use crate::memory::ArrayId;
use crate::run::{Home, Procedure, Step};

/// Like `ensure!`, but reports an internal error.
macro_rules! invariant {
    ($condition:expr, $($format:tt)+) => {
        ensure!($condition, ErrorKind::Internal => "internal error: {}", format_args!($($format)+))
    };
}

mod coverage;
mod windows;

pub(crate) use self::windows::nest;

/// Checks that a loop is well typed and stays inside its arrays, and that no sink stores an element twice.
pub(crate) fn body(flow: &Dataflow, body: &Loop) -> Result<()> {
    body.program.check().map_err(|error| error.within("internal error").with_kind(ErrorKind::Internal))?;
    for (port, layout) in body.accesses().map(|(port, layout)| (body.ports[port], layout)) {
        let (reach, (count, _)) = (layout.offset_range(), flow.extent(port));
        let is_inside = layout.size() == body.length && reach.start >= 0 && reach.end <= count as i128;
        invariant!(is_inside, "a loop leaves {}", port.array());
    }
    for &(instr, dtype) in body.program.instrs.values() {
        if let Instr::Input(index) = instr
            && let Some(port) = body.loads[index as usize].port.map(|port| body.ports[port])
        {
            invariant!(dtype.size() == flow.extent(port).1, "a loop loads {dtype} from {}", port.array());
        }
    }
    for (sink, dtype) in body.typed_sinks() {
        let (port, array) = (body.ports[sink.port], body.ports[sink.port].array());
        let is_writable = matches!(flow.arrays[array].origin, Origin::Computed | Origin::Zeros);
        invariant!(is_writable, "a loop writes {array}, which is an input or a constant");
        if sink.fold.is_some() {
            let is_in_order = sink.layout.axes.last().is_some_and(|axis| matches!(axis.stride, 0 | 1));
            let is_total = matches!(port, Port::Totals(..));
            invariant!(is_total, "a loop folds into {array}, and not into its totals");
            invariant!(is_in_order, "a loop takes the totals of {array} out of order");
        } else {
            invariant!(dtype.size() == flow.extent(port).1, "a loop stores {dtype} in {array}");
            invariant!(sink.layout.is_injective(), "a loop may store an element of {array} twice");
        }
    }
    Ok(())
}

/// Checks that a region's operands and results have the sizes of a procedure's inputs and outputs.
pub(crate) fn call(
    flow: &Dataflow,
    region: &Region,
    [reads, writes]: [&[ArrayId]; 2],
    parts: &[Option<Range<usize>>],
    Procedure { input_types, outputs, .. }: &Procedure,
) -> Result<()> {
    let (control, counts) = (region.control, [input_types.len(), region.feeds.len(), outputs.len()]);
    let expected = [reads.len(), reads.len(), writes.len()];
    invariant!(counts == expected, "a {control} has the wrong number of arrays");
    let operands = input_types.iter().zip(&region.feeds).map(|(ty, &feed)| (ty, feed == Feed::Sliced));
    let results = outputs.iter().zip(region.sources()).map(|((_, ty), source)| (ty, source.is_none()));
    for (at, (&array, (ty, is_stacked))) in
        reads.iter().chain(writes).zip(operands.chain(results)).enumerate()
    {
        let is_whole = is_stacked && !matches!(flow.arrays[array].origin, Origin::Stack);
        let ty = control.extent().filter(|_| is_whole).map_or(ty.clone(), |extent| ty.stacked(extent));
        let fits = match (parts.get(at).cloned().flatten(), flow.arrays[array].ty.bytes()) {
            (Some(part), bytes) => is_stacked && part.len() == ty.bytes() && part.end <= bytes,
            (None, bytes) => bytes == ty.bytes(),
        };
        invariant!(fits, "a {control} takes {array} for {ty}");
    }
    for (operand, result) in region.carries() {
        let is_kept = input_types[operand].bytes() == outputs[result].1.bytes();
        invariant!(is_kept, "a {control} changes the size of the carry {}", reads[operand]);
    }
    Ok(())
}

/// Checks that each array has its own memory while it is live, and is written before it is read or returned.
///
/// A step may read an array twice, or update it in place, but may not reach an array that it writes through an alias.
pub(crate) fn procedure(flow: &Dataflow, procedure: &Procedure) -> Result<()> {
    let mut owners: IdVec<ArrayId, ArrayId> = flow.arrays.ids().collect();
    for &(alias, array) in &procedure.aliases {
        owners[alias] = array;
    }
    for &(alias, array) in &procedure.aliases {
        let fits = owners[array] == array && flow.arrays[alias].ty.bytes() == flow.arrays[array].ty.bytes();
        invariant!(fits, "{alias} cannot lie where {array} does");
    }
    arena(flow, procedure, &owners)?;
    exclusive_writes(procedure, &owners)?;
    coverage::writes_before_reads(flow, procedure, &owners)
}

/// For each array, the array whose home it uses. That is the array itself, unless it is an alias.
type Owners = IdVec<ArrayId, ArrayId>;

fn arena(flow: &Dataflow, procedure: &Procedure, owners: &Owners) -> Result<()> {
    let Procedure { steps, homes, arena_bytes, .. } = procedure;
    let mut last_use = owners.table(0);
    for (index, step) in steps.iter().enumerate() {
        step.arrays().for_each(|array| last_use[owners[array]] = index);
    }
    // The arena ranges that are live and not empty, keyed by their start.
    let (mut live, mut is_placed) = (BTreeMap::new(), owners.table(false));
    for (index, step) in steps.iter().enumerate() {
        let arrays = || step.arrays().map(|array| owners[array]);
        for array in arrays().filter(|&array| !std::mem::replace(&mut is_placed[array], true)) {
            invariant!(!matches!(homes[array], Home::Nowhere), "{array} has no memory");
            let Home::Arena(Range { start, end }) = homes[array] else { continue };
            let fits = end.checked_sub(start) == Some(flow.arrays[array].ty.bytes()) && end <= *arena_bytes;
            invariant!(fits, "{array} does not fit its place in the arena");
            if start < end {
                let is_free = live.range(..end).next_back().is_none_or(|(_, &other_end)| other_end <= start);
                invariant!(is_free, "{array} overlaps an array that is still needed");
                live.insert(start, end);
            }
        }
        for array in arrays().filter(|&array| last_use[array] == index) {
            if let Home::Arena(bytes) = &homes[array]
                && !bytes.is_empty()
            {
                live.remove(&bytes.start);
            }
        }
    }
    Ok(())
}

fn exclusive_writes(Procedure { steps, homes, .. }: &Procedure, owners: &Owners) -> Result<()> {
    // The latest step to write each owner's memory, and the array through which it wrote.
    let mut latest = owners.table(None);
    for (index, Step { reads, writes, .. }) in steps.iter().enumerate() {
        for &array in writes {
            let is_writable = matches!(homes[owners[array]], Home::Output(_) | Home::Arena(_));
            invariant!(is_writable, "a step writes {array}, which is an input or a constant");
            let before = latest[owners[array]].replace((index, array));
            invariant!(before.is_none_or(|(step, _)| step < index), "a step writes {array} twice");
        }
        for &array in reads {
            let is_apart = latest[owners[array]].is_none_or(|(step, name)| step < index || name == array);
            invariant!(is_apart, "a step writes {array} under another name while it reads it");
        }
    }
    Ok(())
}
