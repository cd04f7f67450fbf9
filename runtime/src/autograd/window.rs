//! Fuses neighbouring steps of a backward pass.
//!
//! Nobody sees a cotangent before the pass ends. So a few cheap calls on large arrays are put off, and then run as
//! one function that stores only the cotangents which are still wanted.

use std::cell::OnceCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::{Executor, Results};
use crate::compile::{Cache, Function, Settings};
use crate::graph::{Builder, Graph, marked};
use crate::prelude::*;

/// The most calls in a window. Their residuals are freed together.
const LONGEST: usize = 8;
const CACHED: usize = 256;

#[derive(Clone)]
pub(super) enum Cotangent<A> {
    Ready(A),
    /// A result of the window, by its number, until the cell is filled.
    Promised(usize, Rc<OnceCell<A>>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Wire {
    Input(usize),
    Result(usize),
}

pub(super) struct Window<'a, E: Executor> {
    pub executor: &'a mut E,
    functions: Vec<Arc<Function>>,
    /// The operands of each function in turn.
    wires: Vec<Wire>,
    inputs: Vec<E::Array>,
    results: Vec<Weak<OnceCell<E::Array>>>,
}

/// The addresses of the functions, their wires, and which results are wanted.
type Key = (Vec<usize>, Vec<Wire>, Vec<bool>);

/// With the functions, so that their addresses are not used again.
type Fused = Arc<(Function, Vec<Arc<Function>>)>;

thread_local! {
    static FUSED: Cache<Key, Fused> = Cache::new(CACHED);
}

impl<A> Cotangent<A> {
    #[inline]
    fn get(&self) -> Option<&A> {
        match self {
            Self::Ready(array) => Some(array),
            Self::Promised(_, cell) => cell.get(),
        }
    }
}

impl<'a, E: Executor> Window<'a, E> {
    pub fn new(executor: &'a mut E) -> Self {
        let (functions, wires, inputs, results) = Default::default();
        Self { executor, functions, wires, inputs, results }
    }

    /// Calls a function on residuals and then cotangents, now or later.
    #[inline]
    pub fn call(
        &mut self,
        function: &Arc<Function>,
        residuals: &[E::Array],
        cotangents: &[Option<Cotangent<E::Array>>],
    ) -> Result<Results<Cotangent<E::Array>>> {
        let (cotangents, mut results) = (cotangents.iter().flatten(), Results::new());
        if function.graph.steps().len() == 0 && residuals.is_empty() {
            // The pullback of a sum only hands its cotangent on.
            let handed =
                function.graph.outputs.iter().filter_map(|output| cotangents.clone().nth(output.index()));
            handed.for_each(|cotangent| results.push(cotangent.clone()));
            return Ok(results);
        }
        if E::FUSES && function.is_worth_fusing {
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
            promised => promised.get().expect("a flush fills each cell that is held").clone(),
        })
    }

    fn defer<'c>(
        &mut self,
        function: &Arc<Function>,
        residuals: &[E::Array],
        cotangents: impl Iterator<Item = &'c Cotangent<E::Array>>,
    ) -> Result<Results<Cotangent<E::Array>>>
    where
        E::Array: 'c,
    {
        if self.functions.len() == LONGEST
            || self
                .functions
                .first()
                .is_some_and(|first| !std::ptr::eq(first.graph.roles, function.graph.roles))
        {
            self.flush()?;
        }
        let residuals = Vec::from_iter(residuals.iter().cloned().map(Cotangent::Ready));
        let mut connect = |operand: &Cotangent<E::Array>| {
            self.wires.push(match (operand, operand.get()) {
                (&Cotangent::Promised(result, _), None) => Wire::Result(result),
                _ => Wire::Input(self.inputs.len()),
            });
            self.inputs.extend(operand.get().cloned());
        };
        residuals.iter().for_each(&mut connect);
        cotangents.for_each(connect);
        self.functions.push(function.clone());
        let promises = function.graph.outputs.iter().map(|_| {
            let cell = Rc::default();
            self.results.push(Rc::downgrade(&cell));
            Cotangent::Promised(self.results.len() - 1, cell)
        });
        Ok(promises.collect())
    }

    fn flush(&mut self) -> Result<()> {
        if self.functions.is_empty() {
            return Ok(());
        }
        let (functions, wires) = (std::mem::take(&mut self.functions), std::mem::take(&mut self.wires));
        let cells = Vec::from_iter(self.results.drain(..).map(|cell| cell.upgrade()));
        let is_wanted = Vec::from_iter(cells.iter().map(Option::is_some));
        let addresses = functions.iter().map(|function| Arc::as_ptr(function).addr()).collect();
        let key = (addresses, wires.clone(), is_wanted.clone());
        let fuse = || {
            let graph = compose(&functions, &wires, &is_wanted);
            Ok(Arc::new((Function::new(graph, None, Settings::frugal()), functions)))
        };
        let (fused, mut cells) =
            (FUSED.with(|cache| cache.get_or_make(key, fuse))?, cells.into_iter().flatten());
        let inputs = std::mem::take(&mut self.inputs);
        self.executor.run(&fused.0, &Vec::from_iter(&inputs), &mut |result| {
            _ = cells.next().map(|cell| cell.set(result))
        })
    }
}

fn compose(functions: &[Arc<Function>], wires: &[Wire], is_wanted: &[bool]) -> Graph {
    let operands = functions.iter().flat_map(|function| function.graph.input_types()).zip(wires);
    let types = operands.filter_map(|(ty, wire)| matches!(wire, Wire::Input(_)).then_some(ty));

    Builder::graph(functions[0].graph.roles, types.collect(), |builder, inputs| {
        let (mut wires, mut results) = (wires.iter(), Vec::new());
        for function in functions {
            let operands = wires.by_ref().take(function.graph.input_count).map(|wire| match *wire {
                Wire::Input(input) => inputs[input],
                Wire::Result(result) => results[result],
            });
            results.extend(builder.inline(&function.graph, &Vec::from_iter(operands)));
        }
        marked(results, is_wanted).collect()
    })
}
