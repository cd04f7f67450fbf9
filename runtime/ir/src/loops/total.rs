//! Reductions, compensated summation, and arithmetic on elements that may be complex.

use super::lower::Lowering;
use super::memory::Work;
use super::value::{Regs, UNROLLED, Value};
use super::{Offset, Statement, VariableId};
use crate::lane::{Binary, Compare, Instr, Reg, Unary};
use crate::module::Reduction;
use crate::prelude::*;

/// A sum of more floats than this is compensated.
const PLAIN_TERMS: usize = 16;

pub(super) fn is_compensated(dtype: DType, terms: usize) -> bool {
    dtype.is_differentiable() && terms > PLAIN_TERMS
}

/// An accumulator. Each part has a variable, and a second one for its rounding error if the sum is compensated.
pub(super) struct Total {
    op: Binary,
    parts: Vec<(VariableId, Option<VariableId>)>,
}

impl Lowering {
    /// Reduces the terms at all positions of a domain.
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        dtype: DType,
        domain: &Shape,
        term: Work<'_, Regs>,
    ) -> Regs {
        let op = Binary::from(reduction);
        if domain.size() <= UNROLLED {
            let mut terms = Vec::new();
            self.for_each(domain, &mut |this, position| terms.push(term(this, position)));
            let folded = terms.into_iter().reduce(|a, b| self.each_part(op, &a, &b));
            return folded.unwrap_or_else(|| self.zero(dtype));
        }
        // A maximum or a minimum starts from the first term, since not every target has infinities.
        let first = if op == Binary::Add {
            self.zero(dtype)
        } else {
            term(self, &vec![Offset::default(); domain.rank()])
        };
        let total = self.start_total(op, &first, op == Binary::Add && is_compensated(dtype, domain.size()));
        self.for_each(domain, &mut |this, position| {
            let term = term(this, position);
            this.add_to(&total, &term);
        });
        self.total(&total)
    }

    pub fn zero(&mut self, dtype: DType) -> Regs {
        Regs::from_elem(self.builder.constant(Literal::ZERO, dtype.real()), dtype.parts())
    }

    pub fn each_part(&mut self, op: Binary, a: &[Reg], b: &[Reg]) -> Regs {
        a.iter().zip(b).map(|(&a, &b)| self.builder.binary(op, a, b)).collect()
    }

    pub fn product(&mut self, a: &[Reg], b: &[Reg]) -> Regs {
        let (&[p, q], &[r, s]) = (a, b) else { return self.each_part(Binary::Mul, a, b) };
        let terms = self.each_part(Binary::Mul, &[p, q, p, q], &[r, s, s, r]);
        let re = self.builder.binary(Binary::Sub, terms[0], terms[1]);
        smallvec![re, self.builder.binary(Binary::Add, terms[2], terms[3])]
    }

    /// Applies the strong-zero guard: the product is zero if its factor `tangent` is zero.
    pub fn guarded(&mut self, tangent: &[Reg], product: &[Reg]) -> Regs {
        let (dtype, builder) = (self.builder.dtype(product[0]), &mut self.builder);
        let zero = builder.constant(Literal::ZERO, dtype);
        let are_zero = Regs::from_iter(tangent.iter().map(|&part| builder.compare(Compare::Eq, part, zero)));
        let is_zero = are_zero.into_iter().reduce(|re, im| builder.binary(Binary::And, re, im));
        let is_zero = is_zero.expect("a number has a part");
        product.iter().map(|&part| builder.push(Instr::Guard(is_zero, zero, part), dtype)).collect()
    }

    pub fn start_total(&mut self, op: Binary, first: &[Reg], is_compensated: bool) -> Total {
        let parts = first.iter().map(|&part| {
            let dtype = self.builder.dtype(part);
            let zero = self.builder.constant(Literal::ZERO, dtype);
            let sum = self.builder.declare(dtype, Some(part));
            (sum, is_compensated.then(|| self.builder.declare(dtype, Some(zero))))
        });
        Total { op, parts: parts.collect() }
    }

    pub fn add_to(&mut self, total: &Total, term: &[Reg]) {
        for (&(sum, error), &term) in total.parts.iter().zip(term) {
            let before = self.builder.get(sum);
            let after = match error {
                None => self.builder.binary(total.op, before, term),
                Some(error) => {
                    let carried = self.builder.get(error);
                    let (after, lost) = self.compensated_sum(before, carried, term);
                    self.builder.add(Statement::Assign(error, lost));
                    after
                }
            };
            self.builder.add(Statement::Assign(sum, after));
        }
    }

    pub fn total(&mut self, total: &Total) -> Regs {
        total.parts.iter().map(|&(sum, _)| self.builder.get(sum)).collect()
    }

    /// An element of `sums` plus a term. With `errors`, the sum is compensated, and its new error is stored there.
    pub fn sum_at(
        &mut self,
        sums: &Value,
        errors: Option<&Value>,
        position: &[Offset],
        term: &[Reg],
    ) -> Regs {
        let before = self.element(sums, position);
        let Some(errors) = errors else { return self.each_part(Binary::Add, &before, term) };
        let carried = self.element(errors, position).into_iter().enumerate();
        let (after, lost): (Regs, Regs) =
            carried.map(|(at, carried)| self.compensated_sum(before[at], carried, term[at])).unzip();
        self.store(errors, position, &lost);
        after
    }

    /// The compensated sum of two arrays, in place of the first.
    pub fn accumulate(&mut self, sums: Value, terms: &Value, errors: &Value) -> Value {
        self.force_all();
        let next = |this: &mut Self, sums: &Value, position: &[Offset]| {
            let term = this.element(terms, position);
            this.sum_at(sums, Some(errors), position, &term)
        };
        if sums.ty.size() <= UNROLLED {
            return self.tabulate(&sums.ty, &mut |this, position| next(this, &sums, position));
        }
        let sums = self.owned(sums);
        self.for_each_of(terms, &mut |this, position| {
            let after = next(this, &sums, position);
            this.store(&sums, position, &after);
        });
        sums
    }

    /// An array of zeros that may be written.
    pub fn zeros(&mut self, ty: &Type) -> Value {
        let zeros = self.splat(Literal::ZERO, ty);
        self.owned(zeros)
    }

    /// One step of Kahan summation. Returns the next sum, and the rounding error to add to the next term.
    fn compensated_sum(&mut self, sum: Reg, carried: Reg, term: Reg) -> (Reg, Reg) {
        let (dtype, builder) = (self.builder.dtype(sum), &mut self.builder);
        let term = builder.binary(Binary::Add, term, carried);
        let next = builder.binary(Binary::Add, sum, term);
        let gained = builder.binary(Binary::Sub, next, sum);
        let lost = builder.binary(Binary::Sub, term, gained);
        // Once the sum is infinite, the error is NaN, and must not be added back.
        let largest = Literal::Real(if dtype == DType::F32 { f32::MAX.into() } else { f64::MAX });
        let [largest, zero] = [largest, Literal::ZERO].map(|value| builder.constant(value, dtype));
        let size = builder.push(Instr::Unary(Unary::Abs, lost), dtype);
        let is_finite = builder.compare(Compare::Le, size, largest);
        (next, builder.select(is_finite, lost, zero))
    }
}
