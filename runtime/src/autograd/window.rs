//! Fuses neighbouring steps of a backward pass.
//!
//! No cotangent is observable before the pass ends. So up to a few cheap calls on large arrays are deferred, and then
//! run as one fused function that stores only the cotangents that are still live.

use std::cell::OnceCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::{Executor, Outputs};
use crate::compile::{Function, Wire, Wiring};
use crate::prelude::*;

/// The most calls in a window. Their residuals are freed together.
const MAX_CALLS: usize = 8;

#[derive(Clone)]
pub(super) enum Cotangent<A> {
    Ready(A),
    /// A result of the window, by index. The cell is filled when the window is flushed.
    Deferred(usize, Rc<OnceCell<A>>),
}

pub(super) struct Window<'a, E: Executor> {
    pub executor: &'a mut E,
    functions: Vec<Arc<Function>>,
    /// The operands of each function in turn.
    args: Vec<Wire>,
    inputs: Vec<E::Array>,
    results: Vec<Weak<OnceCell<E::Array>>>,
}

impl<A> Cotangent<A> {
    #[inline]
    pub fn get(&self) -> Option<&A> {
        match self {
            Self::Ready(array) => Some(array),
            Self::Deferred(_, cell) => cell.get(),
        }
    }
}

impl<'a, E: Executor> Window<'a, E> {
    pub fn new(executor: &'a mut E) -> Self {
        let (functions, args, inputs, results) = Default::default();
        Self { executor, functions, args, inputs, results }
    }

    /// Calls a function on residuals and then cotangents, now or later.
    #[inline]
    pub fn call(
        &mut self,
        function: &Arc<Function>,
        residuals: &[E::Array],
        cotangents: &[Option<Cotangent<E::Array>>],
    ) -> Result<Outputs<Cotangent<E::Array>>> {
        let (cotangents, mut results) = (cotangents.iter().flatten(), Outputs::new());
        if function.prototype().steps().len() == 0 && residuals.is_empty() {
            // The pullback of an addition only forwards its cotangent, so nothing needs to run.
            let forwarded = function
                .prototype()
                .outputs
                .iter()
                .filter_map(|output| cotangents.clone().nth(output.index()));
            forwarded.for_each(|cotangent| results.push(cotangent.clone()));
            return Ok(results);
        }
        if function.is_worth_fusing && self.executor.fuses() {
            return self.defer(function, residuals, cotangents);
        }
        if cotangents.clone().any(|cotangent| cotangent.get().is_none()) {
            self.flush()?;
        }
        let mut operands = SmallVec::<[_; 4]>::new();
        residuals
            .iter()
            .chain(cotangents.filter_map(Cotangent::get))
            .for_each(|operand| operands.push(operand));
        self.executor.run(function, &operands, &mut |result| results.push(Cotangent::Ready(result)))?;
        Ok(results)
    }

    pub fn finish(&mut self, cotangent: Cotangent<E::Array>) -> Result<E::Array> {
        self.flush()?;
        Ok(match cotangent {
            Cotangent::Ready(array) => array,
            deferred => deferred.get().expect("a flush fills each cell that is held").clone(),
        })
    }

    fn defer<'c>(
        &mut self,
        function: &Arc<Function>,
        residuals: &[E::Array],
        cotangents: impl Iterator<Item = &'c Cotangent<E::Array>>,
    ) -> Result<Outputs<Cotangent<E::Array>>>
    where
        E::Array: 'c,
    {
        let has_other_roles =
            |first: &Arc<Function>| !std::ptr::eq(first.prototype().roles, function.prototype().roles);
        if self.functions.len() == MAX_CALLS || self.functions.first().is_some_and(has_other_roles) {
            self.flush()?;
        }
        let residuals = Vec::from_iter(residuals.iter().cloned().map(Cotangent::Ready));
        let mut connect = |operand: &Cotangent<E::Array>| {
            self.args.push(match (operand, operand.get()) {
                (&Cotangent::Deferred(result, _), None) => Wire::Result(result),
                _ => Wire::Input,
            });
            self.inputs.extend(operand.get().cloned());
        };
        residuals.iter().for_each(&mut connect);
        cotangents.for_each(connect);
        self.functions.push(function.clone());
        let deferred = function.prototype().outputs.iter().map(|_| {
            let cell = Rc::default();
            self.results.push(Rc::downgrade(&cell));
            Cotangent::Deferred(self.results.len() - 1, cell)
        });
        Ok(deferred.collect())
    }

    fn flush(&mut self) -> Result<()> {
        if self.functions.is_empty() {
            return Ok(());
        }
        let (functions, operands) = (std::mem::take(&mut self.functions), std::mem::take(&mut self.args));
        let cells = Vec::from_iter(self.results.drain(..).map(|cell| cell.upgrade()));
        let fused =
            Wiring { operands, is_wanted: cells.iter().map(Option::is_some).collect() }.fused(functions)?;
        let mut cells = cells.into_iter().flatten();
        let inputs = std::mem::take(&mut self.inputs);
        let mut fill = |result| _ = cells.next().map(|cell| cell.set(result));
        self.executor.run(&fused, &Vec::from_iter(&inputs), &mut fill)
    }
}
