//! Merges flat loops of nearly one length where they overlap, so that they share loads and arithmetic.
//!
//! A sum over a stencil and its gradient are such loops. The few positions at either end are peeled off.

use std::ops::Range;

use primula_ir::prelude::*;
use primula_ir::{Axis, Instr, Layout, ProgramBuilder};

use crate::backend::{Fold, Load, Loop, Ports, Sink};

/// The most positions by which the loops may differ in length, or be shifted.
const FARTHEST: usize = 16;
/// The shortest peeled loop. A loop of one position would be straight-line code, which cannot reduce.
const SHORTEST: usize = 2;
/// The most loops that become one. Each merge peels off a copy of all the earlier ones.
const MOST_MERGED: usize = 8;

/// The loops must be independent of each other.
pub(super) fn merge(loops: Vec<Loop>) -> Vec<Loop> {
    let (mut merged, mut ends) = (Vec::<Loop>::new(), Vec::new());
    let mut count = 0;
    for body in loops {
        count += 1;
        let Some(last) = merged.pop_if(|last| count <= MOST_MERGED && can_merge(last, &body)) else {
            merged.push(body);
            count = 1;
            continue;
        };
        let choices = shifts(&last, &body).into_iter().map(|shift| overlap(&last, &body, shift));
        let choices = choices.map(|[a, b]| (join(&[(&last, a.clone()), (&body, b.clone())]), [a, b]));
        let (both, [a, b]) =
            choices.min_by_key(|(both, _)| both.work() / both.length).expect("no shift is a choice");
        for (whole, Range { start, end }) in [(&last, a), (&body, b)] {
            let rest = [0..start, end..whole.length].into_iter().filter(|rest| !rest.is_empty());
            ends.extend(rest.map(|rest| join(&[(whole, rest)])));
        }
        merged.push(both);
    }
    merged.append(&mut ends);
    merged
}

fn can_merge(a: &Loop, b: &Loop) -> bool {
    let is_flat = |body: &Loop| body.shape().is_some_and(|shape| shape.rank() == 1);
    is_flat(a) && is_flat(b) && a.length.abs_diff(b.length) <= FARTHEST && a.length > 4 * FARTHEST
}

/// The candidate shifts of `a` against `b`: zero, and each at which both loops load the same element together.
fn shifts(a: &Loop, b: &Loop) -> Vec<isize> {
    let starts = |body: &Loop| {
        Vec::from_iter(body.loads.iter().filter_map(|load| Some((body.ports[load.port?], load.layout.start))))
    };
    let theirs = starts(b);
    let meetings = starts(a).into_iter().flat_map(|(port, start)| {
        theirs.iter().filter(move |other| other.0 == port).map(move |other| other.1 as isize - start as isize)
    });
    let mut shifts = Vec::from_iter(meetings.filter(|shift| shift.unsigned_abs() <= FARTHEST).chain([0]));
    sort_by_number(&mut shifts, |&shift| 2 * shift.unsigned_abs() + usize::from(shift > 0));
    shifts.dedup();
    shifts
}

/// The range of each loop's positions that goes into the merged loop.
fn overlap(a: &Loop, b: &Loop, shift: isize) -> [Range<usize>; 2] {
    let margin = if shift == 0 { 0 } else { SHORTEST };
    let starts = [shift, -shift].map(|lead| margin + lead.max(0).cast_unsigned());
    let length = (a.length - starts[0]).min(b.length - starts[1]) - SHORTEST;
    starts.map(|start| start..start + length)
}

/// Builds one loop from equally long ranges of several loops, and shares their common loads.
fn join(parts: &[(&Loop, Range<usize>)]) -> Loop {
    let (mut builder, mut ports, mut known) =
        (ProgramBuilder::default(), Ports::default(), FxHashMap::default());
    let (mut loads, mut sinks, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
    for (body, positions) in parts {
        let mut number = |port: usize| ports.number(body.ports[port]);
        let cut = |layout: &Layout| Layout {
            start: layout.offset(positions.start),
            axes: layout.merged().axes.iter().map(|&axis| Axis { extent: positions.len(), ..axis }).collect(),
        };
        outputs.extend(builder.splice_with(&body.program, |builder, index, dtype| {
            let Load { port, layout, is_paired } = &body.loads[index as usize];
            let (port, layout) = (port.map(&mut number), cut(layout));
            *known.entry((port, layout.clone(), dtype)).or_insert_with(|| {
                loads.push(Load { port, layout, is_paired: *is_paired });
                builder.push(Instr::Input(loads.len() as u32 - 1), dtype)
            })
        }));
        sinks.extend(body.sinks.iter().map(|sink| Sink {
            port: number(sink.port),
            layout: cut(&sink.layout),
            fold: sink.fold.map(|fold| Fold { errors: fold.errors.map(&mut number), ..fold }),
        }));
    }
    let (length, program) = (parts[0].1.len(), builder.finish(outputs));
    let ops = parts.iter().flat_map(|(body, _)| &body.ops).copied().collect();
    Loop { length, program: program.into(), ports: ports.list, loads, sinks, hints: Vec::new(), ops }
}
