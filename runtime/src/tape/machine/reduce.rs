//! The code of a reduction.
//!
//! If the innermost axis is kept, each lane has its own total in memory. Otherwise a few registers are
//! combined pairwise, widened, and folded into an accumulator, whose lanes join one total after each row.

use super::block::{Block, Kind, Location, WIDTH};
use super::floats::Floats;
use super::insn::Insn::*;
use super::lanes::Lanes;
use super::select::{binary, convert};
use super::streams::Access;
use crate::array::{self, DType, Literal};
use crate::primitive::Reduction;
use crate::tape::scalar::to_word;

pub(super) struct Reducer {
    pub reduction: Reduction,
    pub dtype: DType,
    pub totals: Access,
    pub errors: Option<Access>,
    /// The first of its accumulators, if it has any.
    pub accumulator: u32,
}

/// Totals, and their rounding errors if those are kept.
type Sums<'a> = (Lanes<'a>, Option<Lanes<'a>>);

impl Reducer {
    pub fn accumulators(&self) -> u32 {
        if self.totals.step == 0 { 1 + u32::from(self.errors.is_some()) } else { 0 }
    }

    fn wide(&self) -> DType {
        if self.dtype.kind() == array::Kind::Real { DType::F64 } else { DType::I64 }
    }

    fn identity(&self, dtype: DType) -> u64 {
        // A cast from a float saturates.
        let value = match self.reduction {
            Reduction::Sum => 0.0,
            Reduction::Max => f64::NEG_INFINITY,
            Reduction::Min => f64::INFINITY,
        };
        to_word(Literal::Real(value).cast(dtype), dtype)
    }

    fn combine<'a>(&self, a: Lanes<'a>, b: Lanes<'a>, dtype: DType) -> Lanes<'a> {
        binary(self.reduction.into(), a, b, dtype).expect("there are instructions for every reduction")
    }

    fn widen<'a>(&self, terms: Lanes<'a>) -> Lanes<'a> {
        convert(terms, self.dtype, self.wide()).expect("there are instructions to widen every number")
    }

    /// As `Compensated::plus` does, where there are errors.
    fn fold<'a>(&self, (totals, errors): Sums<'a>, (terms, their_errors): Sums<'a>) -> Sums<'a> {
        // With the totals last, a maximum waits for them as briefly as it can.
        let combined = self.combine(terms, totals, self.wide());
        let errors = errors.map(|errors| {
            let [sum, before, term, errors] = [combined, totals, terms, errors].map(Floats::<false>);
            let added = sum - before;
            let lost = (before - (sum - added)) + (term - added);
            (errors + their_errors.map_or(lost, |theirs| lost + Floats(theirs))).0
        });
        (combined, errors)
    }

    fn read<'a>(&self, block: &'a Block<'a>) -> Sums<'a> {
        let read = |number| {
            Lanes::from_fn(block, 4, 8, |_| {
                block.push(Kind::Read(vmovups, Location::Accumulator(number)), &[])
            })
        };
        (read(self.accumulator), self.errors.map(|_| read(self.accumulator + 1)))
    }

    fn write(&self, (totals, errors): Sums<'_>) {
        for (number, lanes) in (self.accumulator..).zip([Some(totals), errors].into_iter().flatten()) {
            lanes.block.push(Kind::Write(store_256, Location::Accumulator(number), 0), lanes.parts());
        }
    }

    /// Folds lanes into as many totals in memory.
    fn update(&self, terms: Sums<'_>) {
        // These loads may be made late, but everything that reads them comes before the stores.
        let load = |access: Access| access.load(terms.0.block, terms.0.count, self.wide());
        let (totals, errors) = self.fold((load(self.totals), self.errors.map(load)), terms);
        self.errors.zip(errors).into_iter().for_each(|(access, errors)| access.store(errors, DType::F64));
        self.totals.store(totals, self.wide());
    }

    pub fn start_row<'a>(&self, block: &'a Block<'a>) {
        if self.accumulators() > 0 {
            let totals = Lanes::filled(block, 4, 8, self.identity(self.wide()));
            self.write((totals, self.errors.map(|_| totals)));
        }
    }

    pub fn add(&self, terms: Lanes<'_>) {
        if self.accumulators() == 0 {
            return self.update((self.widen(terms), None));
        }
        let clean = terms.map(|part, value| match terms.count_in(part) * terms.size {
            WIDTH => value,
            bytes => {
                let identity = terms.splat(self.identity(self.dtype)).parts()[0];
                terms.block.compute(vblendps, &[value, identity], 0xff << (bytes / 4))
            }
        });
        let wide = self.widen(self.pairwise(clean, 0..clean.parts().len(), self.dtype));
        self.write(
            self.fold(
                self.read(terms.block),
                (self.pairwise(wide, 0..wide.parts().len(), self.wide()), None),
            ),
        );
    }

    fn pairwise<'a>(&self, lanes: Lanes<'a>, parts: std::ops::Range<usize>, dtype: DType) -> Lanes<'a> {
        let middle = parts.start.midpoint(parts.end);
        match parts.len() {
            1 => lanes.part(parts.start),
            _ => self.combine(
                self.pairwise(lanes, parts.start..middle, dtype),
                self.pairwise(lanes, middle..parts.end, dtype),
                dtype,
            ),
        }
    }

    pub fn finish_row<'a>(&self, block: &'a Block<'a>) {
        if self.accumulators() > 0 {
            let swaps = [(vpermpd, 0b01_00_11_10), (vpermilpd, 0b0101)];
            let (totals, errors) = swaps.into_iter().fold(self.read(block), |sums, (insn, order)| {
                self.fold(sums, (sums.0.unary(insn, order), sums.1.map(|errors| errors.unary(insn, order))))
            });
            let first = |lanes: Lanes<'a>| Lanes::from_fn(block, 1, 8, |_| lanes.parts()[0]);
            self.update((first(totals), errors.map(first)));
        }
    }
}
