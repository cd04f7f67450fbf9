//! Generates the code of a reduction.
//!
//! If the innermost axis is kept, each lane has its own total in memory. Otherwise a group's registers are combined
//! pairwise and folded into an accumulator, which is reduced horizontally into one total after each row, or
//! after all the rows that share that total. Only a long sum needs an accumulator that is wider than its terms.

use primula_ir::prelude::*;
use primula_ir::{Binary, Reduction};

use super::block::{Block, Location, OpKind};
use super::floats::{Floats, UNORDERED};
use super::insn::Insn::*;
use super::lanes::Lanes;
use super::peephole::{negated, negation_of};
use super::select::{binary, convert};
use super::streams::Access;
use super::width::Width;

/// The longest `f32` row that is summed without widening. Each lane of the accumulator then rounds at most 32 times.
pub(super) const LONGEST_NARROW_SUM: usize = 1 << 10;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Reducer {
    pub reduction: Reduction,
    pub dtype: DType,
    pub totals: Access,
    pub errors: Option<Access>,
    /// Partial sums of the terms' own type, which are updated instead of the totals.
    pub partials: Option<Access>,
    /// Whether all the rows of a call have one total, so that the accumulator is reduced only after the last of them.
    pub spans_rows: bool,
    /// Whether a row has at most [`LONGEST_NARROW_SUM`] terms.
    pub is_short: bool,
    /// The index of this reduction's first accumulator, if it has any.
    pub accumulator: u32,
}

/// Totals, and their rounding errors if those are kept.
type Sums<'a> = (Lanes<'a>, Option<Lanes<'a>>);

impl Reducer {
    pub fn accumulators(&self) -> u32 {
        if self.totals.step == 0 { 1 + u32::from(self.errors.is_some()) } else { 0 }
    }

    /// Whether AVX-512 can update the totals.
    pub fn fits_wide(&self) -> bool {
        self.totals.step == 0
            || self.totals.stores_wide(if self.partials.is_some() { self.dtype } else { self.wide() })
    }

    /// A cheap loop gains from AVX-512 if its rows have at least this many bytes. A total that a masked store has written is slow to load
    /// again, and each step across the lanes of an extreme has a comparison, which goes through a mask register.
    pub fn least_wide_row(&self) -> usize {
        match self.accumulators() {
            0 => 256,
            _ if self.is_real_extreme() && !self.spans_rows => 1024,
            _ => 128,
        }
    }

    fn wide(&self) -> DType {
        if self.dtype.kind() == Kind::Real { DType::F64 } else { DType::I64 }
    }

    fn is_real_extreme(&self) -> bool {
        self.reduction != Reduction::Sum && self.dtype.kind() == Kind::Real
    }

    /// The type in an accumulator.
    fn accumulated(&self) -> DType {
        // The rows of a call depend on the loop's nest, and a narrow sum over them would show that in its result.
        let is_narrow = self.dtype == DType::F32 && self.is_short && !self.spans_rows;
        if is_narrow || self.is_real_extreme() { self.dtype } else { self.wide() }
    }

    fn identity(&self, dtype: DType) -> u64 {
        // A cast from a float saturates.
        let value = match self.reduction {
            Reduction::Sum => 0.0,
            Reduction::Max => f64::NEG_INFINITY,
            Reduction::Min => f64::INFINITY,
        };
        Literal::Real(value).cast(dtype).to_word(dtype)
    }

    pub fn combine<'a>(&self, a: Lanes<'a>, b: Lanes<'a>, dtype: DType) -> Lanes<'a> {
        binary(self.reduction.into(), a, b, dtype).expect("there are instructions for every reduction")
    }

    fn widen<'a>(&self, terms: Lanes<'a>) -> Lanes<'a> {
        convert(terms, self.dtype, self.wide()).expect("there are instructions to widen every number")
    }

    /// Folds terms into totals. A compensated sum uses the formula of `Compensated::plus`.
    fn fold<'a>(&self, (totals, errors): Sums<'a>, (terms, their_errors): Sums<'a>) -> Sums<'a> {
        // Passing the totals last keeps the loop-carried dependency of a maximum short.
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
        let size = self.accumulated().size();
        let read = |number| {
            let value = block.push(OpKind::Read(vmovups, Location::Accumulator(number)), &[]);
            Lanes::new(block, block.width.bytes() / size, size, &[value])
        };
        (read(self.accumulator), self.errors.map(|_| read(self.accumulator + 1)))
    }

    fn write(&self, (totals, errors): Sums<'_>) {
        for (number, lanes) in (self.accumulator..).zip([Some(totals), errors].into_iter().flatten()) {
            lanes.block.push(OpKind::Write(store_whole, Location::Accumulator(number), 0), &[lanes.part(0)]);
        }
    }

    /// Folds lanes into as many totals in memory.
    fn update(&self, terms: Sums<'_>) {
        // These loads may be sunk to their uses, which is safe because every use comes before the stores.
        let load = |access: Access| access.load(terms.0.block, terms.0.count(), self.wide());
        let (totals, errors) = self.fold((load(self.totals), self.errors.map(load)), terms);
        if let (Some(access), Some(errors)) = (self.errors, errors) {
            access.store(errors, DType::F64);
        }
        self.totals.store(totals, self.wide());
    }

    pub fn start<'a>(&self, block: &'a Block<'a>) {
        if self.accumulators() > 0 {
            let size = self.accumulated().size();
            let totals =
                Lanes::filled(block, block.width.bytes() / size, size, self.identity(self.accumulated()));
            self.write((totals, self.errors.map(|_| totals)));
        }
    }

    /// Reduces `terms`. If it returns a register, the caller must pass that to [`accumulate`](Self::accumulate).
    pub fn add<'a>(&self, terms: Lanes<'a>) -> Option<Lanes<'a>> {
        if let Some(partials) = self.partials {
            let before = partials.load(terms.block, terms.count(), self.dtype);
            partials.store(self.combine(terms, before, self.dtype), self.dtype);
            return None;
        }
        if self.accumulators() == 0 {
            match (self.reduction, self.dtype, self.errors, negation_of(terms)) {
                (Reduction::Sum, DType::F64, None, Some(plain)) => {
                    let before = self.totals.load(terms.block, terms.count(), self.dtype);
                    self.totals.store((Floats::<false>(before) - Floats(plain)).0, self.dtype);
                }
                _ => self.update((self.widen(terms), None)),
            }
            return None;
        }
        if let (Reduction::Sum, Kind::Real, Some(plain)) =
            (self.reduction, self.dtype.kind(), negation_of(terms))
        {
            return self.add(plain).map(negated);
        }
        let clean = terms.map(|part, value| match terms.count_in(part) {
            count if count == terms.per_part() => value,
            count => terms.block.prefix(
                value,
                count * terms.size(),
                terms.splat(self.identity(self.dtype)).part(0),
            ),
        });
        if self.is_real_extreme() {
            self.write((self.extreme(clean), None));
            return None;
        }
        Some(self.fold_parts(clean, self.dtype))
    }

    /// Whether [`add`](Self::add) changes no total, and leaves that to [`accumulate`](Self::accumulate).
    pub fn defers(&self) -> bool {
        self.partials.is_none() && self.accumulators() > 0 && !self.is_real_extreme()
    }

    /// Whether [`add_products`](Self::add_products) applies to `count` lanes.
    pub fn takes_products(&self, count: usize, width: Width) -> bool {
        (self.reduction, self.dtype.kind()) == (Reduction::Sum, Kind::Real)
            && self.accumulators() > 0
            && (count * self.dtype.size()).is_multiple_of(width.bytes())
    }

    pub fn add_products<'a>(&self, a: Lanes<'a>, b: Lanes<'a>) -> Lanes<'a> {
        let (a, b) = (a.registers(), b.registers());
        let first = binary(Binary::Mul, a[0], b[0], self.dtype).expect("reals have a product");
        a.into_iter().zip(b).skip(1).fold(first, |sum, (a, b)| a.fused(b, sum))
    }

    /// Folds one register into the accumulator.
    pub fn accumulate(&self, terms: Lanes<'_>) {
        let (before, errors) = self.read(terms.block);
        let is_widened = self.accumulated() != self.dtype;
        let terms = if is_widened { self.fold_parts(self.widen(terms), self.wide()) } else { terms };
        let after = self.combine(terms, before, self.accumulated());
        // Kahan's correction, which is exact once the accumulator is larger than its terms.
        let errors = errors.map(|errors| {
            let [after, before, terms, errors] = [after, before, terms, errors].map(Floats::<false>);
            (errors + (terms - (after - before))).0
        });
        self.write((after, errors));
    }

    fn fold_parts<'a>(&self, lanes: Lanes<'a>, dtype: DType) -> Lanes<'a> {
        pairwise(&lanes.registers(), &|a, b| self.combine(a, b, dtype))
    }

    /// The maximum or minimum of the accumulator and `terms`. One comparison tests two registers for NaN.
    fn extreme<'a>(&self, terms: Lanes<'a>) -> Lanes<'a> {
        let insn = match self.reduction {
            Reduction::Max => terms.pick(vmaxps, vmaxpd),
            _ => terms.pick(vminps, vminpd),
        };
        let registers = terms.registers();
        let are_nan = registers.chunks(2).map(|pair| pair[0].compare(UNORDERED, pair[pair.len() - 1]));
        let is_nan = pairwise(&Vec::from_iter(are_nan), &|a, b| a | b);
        // `vmax` and `vmin` propagate a NaN in their second operand.
        pairwise(&registers, &|a, b| a.binary(insn, b)).binary(insn, self.read(terms.block).0) | is_nan
    }

    /// Does what [`start`](Self::start), [`accumulate`](Self::accumulate) and [`finish`](Self::finish) do for a row of one register.
    pub fn add_row(&self, terms: Lanes<'_>) {
        self.add_across(terms, self.dtype, self.errors.map(|_| terms.splat(0)));
    }

    pub fn finish<'a>(&self, block: &'a Block<'a>) {
        if self.accumulators() > 0 {
            let (totals, errors) = self.read(block);
            self.add_across(totals, self.accumulated(), errors);
        }
    }

    /// Folds all the lanes of a register into one total in memory.
    fn add_across<'a>(&self, lanes: Lanes<'a>, dtype: DType, errors: Option<Lanes<'a>>) {
        let wide = if dtype == self.wide() { lanes } else { self.fold_parts(self.widen(lanes), self.wide()) };
        let quarters = (lanes.block.width == Width::Avx512).then_some((vpermpd, 0b01_00_11_10));
        let swaps = [(upper_half, 0)].into_iter().chain(quarters).chain([(vpermilpd, 0b0101)]);
        let (totals, errors) = swaps.fold((wide, errors), |sums, (insn, order)| {
            self.fold(sums, (sums.0.unary(insn, order), sums.1.map(|errors| errors.unary(insn, order))))
        });
        let first = |lanes: Lanes<'a>| Lanes::new(lanes.block, 1, 8, &[lanes.part(0)]);
        self.update((first(totals), errors.map(first)));
    }
}

/// It splits at powers of two, so further registers of zeros would change no sum.
fn pairwise<'a>(registers: &[Lanes<'a>], combine: &dyn Fn(Lanes<'a>, Lanes<'a>) -> Lanes<'a>) -> Lanes<'a> {
    match registers.split_at(registers.len().next_power_of_two() / 2) {
        ([], only) => only[0],
        (first, second) => combine(pairwise(first, combine), pairwise(second, combine)),
    }
}
