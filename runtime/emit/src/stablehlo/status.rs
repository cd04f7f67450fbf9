//! Failures at run time. XLA would clamp a bad index and go on, so a module returns a status that names the first check that failed.

use std::sync::Arc;

use primula_ir::prelude::*;
use primula_ir::{Control, Def, Site};

use super::builder::{Builder, Value};

/// Two `i64` scalars.
#[derive(Clone)]
pub(super) struct Status {
    /// The number of the check that failed, counted from 1, or else 0.
    pub check: Value,
    /// The index that it found.
    pub index: Value,
}

impl Status {
    pub fn success() -> Self {
        Self { check: Value::index(0), index: Value::index(0) }
    }

    pub fn values(&self) -> [Value; 2] {
        [self.check.clone(), self.index.clone()]
    }

    /// Takes the last two of some values.
    pub fn split_off(values: &mut Vec<Value>) -> Self {
        let last = values.split_off(values.len() - 2);
        Self { check: last[0].clone(), index: last[1].clone() }
    }
}

pub(super) enum Failure {
    /// An index lies outside this axis of a call's first operand.
    Index(Arc<Def>, usize),
    Unfinished(Control),
    /// A kernel's requirement does not hold, somewhere in a batch of this shape.
    Requirement(Arc<Def>, String, Shape),
}

/// The checks of a module, in the order of their numbers.
#[derive(Default)]
pub struct Failures(Vec<(Failure, Site)>);

impl Failures {
    /// The error that a status stands for.
    pub fn check(&self, [check, index]: [i64; 2]) -> Result<()> {
        match usize::try_from(check - 1).ok().and_then(|position| self.0.get(position)) {
            Some((failure, site)) => Err(site.blame(failure.error(Some(index)))),
            None => Ok(()),
        }
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(failure, site)| site.blame(failure.error(None)).to_string())
    }
}

impl Failure {
    fn error(&self, index: Option<i64>) -> Error {
        fn call(def: &Def) -> &primula_ir::Call {
            def.call().expect("only a call has this check")
        }
        match (self, index) {
            (Self::Unfinished(control), _) => control.unfinished(),
            (Self::Index(def, axis), Some(index)) => {
                call(def).out_of_range(format_args!("index {index} is"), *axis)
            }
            (Self::Index(def, axis), None) => call(def).out_of_range("an index is", *axis),
            (Self::Requirement(def, message, batch), _) => {
                let place = index.filter(|_| batch.rank() > 0).map(|index| {
                    let position = batch
                        .iter()
                        .zip(batch.strides())
                        .map(|(extent, stride)| index as usize / stride % extent);
                    format!(", at index [{}]", list(position))
                });
                call(def).blame(
                    Error::new(message.clone() + &place.unwrap_or_default()).with_kind(ErrorKind::Kernel),
                )
            }
        }
    }
}

impl Builder {
    /// Holds if `condition` does and no check has failed yet.
    pub fn unless_failed(&mut self, condition: &Value) -> Value {
        let check = self.status.check.clone();
        if check.as_splat().is_some() {
            return condition.clone();
        }
        let is_healthy = self.compare("EQ", &check, &Value::index(0));
        self.apply("and", &[condition, &is_healthy])
    }

    pub fn fail_if(&mut self, condition: &Value, index: &Value, failure: Failure, site: Site) {
        self.failures.0.push((failure, site));
        let (is_first, before) = (self.unless_failed(condition), self.status.clone());
        let check = self.select(&is_first, &Value::index(self.failures.0.len()), &before.check);
        self.status = Status { check, index: self.select(&is_first, index, &before.index) };
    }

    /// Fails unless each index lies below `extent`, and is not negative.
    pub fn check_indices(&mut self, indices: &Value, extent: usize, failure: Failure, site: Site) {
        let (indices, axes) = (self.convert(indices, DType::I64), Vec::from_iter(0..indices.ty.rank()));
        let least = self.reduce("minimum", &indices, &axes, Literal::Integer(i64::MAX));
        let greatest = self.reduce("maximum", &indices, &axes, Literal::Integer(i64::MIN));
        let (is_below, is_above) = (
            self.compare("LT", &least, &Value::index(0)),
            self.compare("GE", &greatest, &Value::index(extent)),
        );
        let (is_outside, index) =
            (self.apply("or", &[&is_below, &is_above]), self.select(&is_below, &least, &greatest));
        self.fail_if(&is_outside, &index, failure, site);
    }

    /// Fails unless every element holds, with the offset of the first that does not.
    pub fn check_all(&mut self, holds: &Value, failure: Failure, site: Site) {
        let size = holds.ty.size();
        if size > 0 {
            let (flat, offsets) = (self.reshape(holds, &[size].into()), self.iota(&Type::i64([size]), 0));
            let faults = self.select(&flat, &offsets.filled(f64::INFINITY), &offsets);
            let first = self.reduce("minimum", &faults, &[0], Literal::Integer(i64::MAX));
            let has_failed = self.compare("LT", &first, &Value::index(size));
            self.fail_if(&has_failed, &first, failure, site);
        }
    }

    /// The last result of a module.
    pub fn status_vector(&mut self) -> Value {
        if self.status.check.as_splat().is_some() {
            return Value::zeros(&Type::i64([2]));
        }
        let parts = self.status.values().map(|scalar| self.reshape(&scalar, &[1].into()));
        self.concatenate(&parts, 0)
    }
}
