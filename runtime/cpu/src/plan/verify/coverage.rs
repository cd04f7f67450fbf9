//! Checks that every element of an array is written before the array is read or returned. Outputs start uninitialized.
//!
//! Listing the offsets would cost as much as a run. So a set of offsets is represented by the polynomial with a term
//! `xᵏ` for each offset `k`, which for a strided layout is a product of geometric series. The writers cover an array
//! exactly once if their polynomials add up to the whole array's. That identity is tested at one point, modulo a prime.

use primula_ir::Layout;
use primula_ir::prelude::*;

use super::Owners;
use crate::backend::routine::Routine;
use crate::backend::{Loop, Port};
use crate::lower::{Dataflow, Origin};
use crate::memory::ArrayId;
use crate::run::{Action, Procedure};

const PRIME: u64 = (1 << 61) - 1;
/// The point at which the polynomials are evaluated. Any random-looking number will do.
const POINT: u64 = 0x0b7e_1516_28ae_d2a6;

fn times(a: u64, b: u64) -> u64 {
    (u128::from(a) * u128::from(b) % u128::from(PRIME)) as u64
}

/// Returns `xⁿ` and `1 + x + … + xⁿ⁻¹`, modulo `PRIME`.
fn series(x: u64, n: usize) -> (u64, u64) {
    (0..usize::BITS - n.leading_zeros()).rev().fold((1, 0), |(power, sum), bit| {
        let (power, sum) = (times(power, power), times(sum, power + 1));
        if n >> bit & 1 == 1 { (times(power, x), (sum + power) % PRIME) } else { (power, sum) }
    })
}

fn polynomial(layout: &Layout) -> u64 {
    let power = |n| series(POINT, n).0;
    let factors = layout.axes.iter().map(|axis| series(power(axis.stride.unsigned_abs()), axis.extent).1);
    factors.fold(power(layout.offset_range().start as usize), times)
}

/// What has been written of one array. A complex element counts as two scalars.
#[derive(Clone, Copy, Default)]
struct Written {
    is_whole: bool,
    count: usize,
    polynomial: u64,
}

struct Coverage<'a> {
    flow: &'a Dataflow,
    owners: &'a Owners,
    written: IdVec<ArrayId, Written>,
}

impl Coverage<'_> {
    fn is_whole(&self, array: ArrayId) -> bool {
        self.written[self.owners[array]].is_whole
    }

    fn fill(&mut self, array: ArrayId) {
        self.written[self.owners[array]].is_whole = true;
    }

    /// Records a store. The layout must stay inside the array and be injective.
    fn write(&mut self, array: ArrayId, layout: &Layout) {
        let (size, written) = (self.flow.extent(Port::Array(array)).0, &mut self.written[self.owners[array]]);
        written.is_whole |= layout.size() == size;
        if !written.is_whole {
            written.count = written.count.saturating_add(layout.size());
            written.polynomial = (written.polynomial + polynomial(layout)) % PRIME;
            written.is_whole = written.count == size && written.polynomial == series(POINT, size).1;
        }
    }

    /// Checks and records the store of a routine, whose layout counts a complex element as one.
    fn write_elements(&mut self, array: ArrayId, layout: &Layout) -> Result<()> {
        let (ty, reach) = (&self.flow.arrays[array].ty, layout.offset_range());
        invariant!(reach.start >= 0 && reach.end <= ty.size() as i128, "a routine leaves {array}");
        // Threads take tiles of a product.
        invariant!(layout.is_injective(), "a routine may store an element of {array} twice");
        let parts = ty.dtype().parts();
        (0..parts).for_each(|part| self.write(array, &layout.part(part, parts)));
        Ok(())
    }

    fn read(&self, mut arrays: impl Iterator<Item = ArrayId>) -> Result<()> {
        arrays.try_for_each(|array| {
            invariant!(self.is_whole(array), "{array} is read before all of it is written");
            Ok(())
        })
    }

    fn run(&mut self, body: &Loop) -> Result<()> {
        self.read(body.reads())?;
        for sink in &body.sinks {
            match body.ports[sink.port] {
                Port::Array(array) => self.write(array, &sink.layout),
                // Every accumulator is initialized before the loop and stored after it.
                totals => self.fill(totals.array()),
            }
        }
        Ok(())
    }
}

pub(super) fn writes_before_reads(flow: &Dataflow, procedure: &Procedure, owners: &Owners) -> Result<()> {
    let mut coverage = Coverage { flow, owners, written: owners.table(Written::default()) };
    for (id, array) in flow.arrays.iter() {
        if matches!(array.origin, Origin::Input(_) | Origin::Constant(_)) || array.ty.size() == 0 {
            coverage.fill(id);
        }
    }
    for step in &procedure.steps {
        step.clears.iter().for_each(|&array| coverage.fill(array));
        match &step.action {
            // A loop of a nest may read what an earlier one writes.
            Action::Nest(nest) => nest.passes.iter().try_for_each(|pass| coverage.run(&pass.runner.body))?,
            Action::Scalars(runner) => coverage.run(&runner.body)?,
            Action::Routine(Routine::Product(product)) => {
                coverage.read(step.reads.iter().copied())?;
                coverage.write_elements(step.writes[0], &product.result.layout())?;
            }
            Action::Routine(Routine::CopyParts(parts)) => {
                coverage.read(step.reads.iter().copied())?;
                parts.layouts.iter().try_for_each(|[_, to]| coverage.write_elements(step.writes[0], to))?;
            }
            // These steps write whole arrays in order, or update an array that they also read.
            Action::Routine(_) | Action::Control(_) | Action::Sweeps(_) | Action::ScalarRegion(_) => {
                coverage.read(step.reads.iter().copied())?;
                step.writes.iter().for_each(|&array| coverage.fill(array));
            }
        }
    }
    for &(array, ref ty) in &procedure.outputs {
        invariant!(coverage.is_whole(array), "some of the output {array} is never written");
        invariant!(flow.arrays[array].ty.bytes() == ty.bytes(), "the output {array} is not the size of {ty}");
    }
    Ok(())
}
