//! Sums and extremes of many terms.

use super::lower::Lowering;
use super::value::{Parts, UNROLLED};
use super::{Offset, Statement, VariableId};
use crate::array::{DType, Literal, Shape};
use crate::lane::{Binary, Compare, Instr, Reg, Unary};
use crate::primitive::Reduction;

/// A sum of more floats than this keeps its rounding errors, so that it does not drift.
const PLAIN_TERMS: usize = 16;

pub(super) fn is_compensated(dtype: DType, terms: usize) -> bool {
    dtype.is_differentiable() && terms > PLAIN_TERMS
}

/// A running total, with a variable for each part, and perhaps one for that part's error.
pub(super) struct Total {
    op: Binary,
    parts: Vec<(VariableId, Option<VariableId>)>,
}

impl Lowering {
    /// Folds the terms at each position of a domain.
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        dtype: DType,
        domain: &Shape,
        mut term: impl FnMut(&mut Self, &[Offset]) -> Parts,
    ) -> Parts {
        let op = match reduction {
            Reduction::Sum => Binary::Add,
            Reduction::Max => Binary::Max,
            Reduction::Min => Binary::Min,
        };
        if domain.size() <= UNROLLED {
            let mut terms = Vec::new();
            self.for_each(domain, |this, position| terms.push(term(this, position)));
            let folded = terms.into_iter().reduce(|a, b| self.each_part(op, &a, &b));
            return folded.unwrap_or_else(|| self.zero(dtype));
        }
        // An extreme starts from a term, since not every target has infinities.
        let first = if op == Binary::Add {
            self.zero(dtype)
        } else {
            term(self, &vec![Offset::default(); domain.rank()])
        };
        let total = self.start_total(op, &first, op == Binary::Add && is_compensated(dtype, domain.size()));
        self.for_each(domain, |this, position| {
            let term = term(this, position);
            this.add_to(&total, &term);
        });
        self.total(&total)
    }

    pub fn zero(&mut self, dtype: DType) -> Parts {
        Parts::from_elem(self.builder.constant(Literal::ZERO, dtype.real()), dtype.parts())
    }

    pub fn each_part(&mut self, op: Binary, a: &[Reg], b: &[Reg]) -> Parts {
        a.iter().zip(b).map(|(&a, &b)| self.builder.binary(op, a, b)).collect()
    }

    pub fn product(&mut self, a: &[Reg], b: &[Reg]) -> Parts {
        let (&[p, q], &[r, s]) = (a, b) else { return self.each_part(Binary::Mul, a, b) };
        let terms = self.each_part(Binary::Mul, &[p, q, p, q], &[r, s, s, r]);
        [(Binary::Sub, 0), (Binary::Add, 2)]
            .iter()
            .map(|&(op, at)| self.builder.binary(op, terms[at], terms[at + 1]))
            .collect()
    }

    pub fn start_total(&mut self, op: Binary, first: &[Reg], is_compensated: bool) -> Total {
        let parts = first.iter().map(|&part| {
            let dtype = self.builder.dtype(part);
            let zero = self.builder.constant(Literal::ZERO, dtype);
            (
                self.builder.declare(dtype, Some(part)),
                is_compensated.then(|| self.builder.declare(dtype, Some(zero))),
            )
        });
        Total { op, parts: parts.collect() }
    }

    pub fn add_to(&mut self, total: &Total, term: &[Reg]) {
        for (&(sum, error), &term) in total.parts.iter().zip(term) {
            let before = self.builder.get(sum);
            let after = self.builder.binary(total.op, before, term);
            if let Some(error) = error {
                let so_far = self.builder.get(error);
                let grown = self.with_rounding_error(so_far, [before, term, after]);
                self.builder.add(Statement::Assign(error, grown));
            }
            self.builder.add(Statement::Assign(sum, after));
        }
    }

    pub fn total(&mut self, total: &Total) -> Parts {
        let parts = total.parts.iter().map(|&(sum, error)| {
            let (sum, error) = (self.builder.get(sum), error.map(|error| self.builder.get(error)));
            error.map_or(sum, |error| self.corrected(sum, error))
        });
        parts.collect()
    }

    /// `error` plus what was lost when `a + b` was rounded to `sum`.
    pub fn with_rounding_error(&mut self, error: Reg, [a, b, sum]: [Reg; 3]) -> Reg {
        let mut op = |op, a, b| self.builder.binary(op, a, b);
        let of_b = op(Binary::Sub, sum, a);
        let of_a = op(Binary::Sub, sum, of_b);
        let lost = [op(Binary::Sub, a, of_a), op(Binary::Sub, b, of_b)];
        let lost = op(Binary::Add, lost[0], lost[1]);
        op(Binary::Add, error, lost)
    }

    /// After an overflow the error is NaN, and the sum alone is right.
    pub fn corrected(&mut self, sum: Reg, error: Reg) -> Reg {
        let dtype = self.builder.dtype(sum);
        let largest = Literal::Real(if dtype == DType::F32 { f32::MAX.into() } else { f64::MAX });
        let (size, largest) = (
            self.builder.push(Instr::Unary(Unary::Abs, error), dtype),
            self.builder.constant(largest, dtype),
        );
        let (is_finite, both) =
            (self.builder.compare(Compare::Le, size, largest), self.builder.binary(Binary::Add, sum, error));
        self.builder.select(is_finite, both, sum)
    }
}
