//! Fuses neighbouring steps of a backward pass.
//!
//! No cotangent is observable before the pass ends. So up to a few cheap calls on large arrays are deferred, and then
//! run as one fused function that stores only the cotangents that are still live.

use std::cell::OnceCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::{Executor, Outputs};
use crate::compile::{Cache, Function, Limits, Settings};
use crate::graph::{Builder, Graph, marked};
use crate::prelude::*;

/// The most calls in a window. Their residuals are freed together.
const MAX_CALLS: usize = 8;
const CACHED: usize = 256;

#[derive(Clone)]
pub(super) enum Cotangent<A> {
    Ready(A),
    /// A result of the window, by index. The cell is filled when the window is flushed.
    Deferred(usize, Rc<OnceCell<A>>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum WindowArg {
    Input(usize),
    Result(usize),
}

pub(super) struct Window<'a, E: Executor> {
    pub executor: &'a mut E,
    functions: Vec<Arc<Function>>,
    /// The operands of each function in turn.
    args: Vec<WindowArg>,
    inputs: Vec<E::Array>,
    results: Vec<Weak<OnceCell<E::Array>>>,
}

/// The addresses of the functions, their operands, and which results are live.
type Key = (Vec<usize>, Vec<WindowArg>, Vec<bool>);

/// The fused function, and the functions that it came from, which are held so that their addresses are not reused.
type Fused = Arc<(Function, Vec<Arc<Function>>)>;

thread_local! {
    static FUSED: Cache<Key, Fused> = Cache::new(Limits::entries(CACHED));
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
        if function.graph.steps().len() == 0 && residuals.is_empty() {
            // The pullback of an addition only forwards its cotangent, so nothing needs to run.
            let forwarded =
                function.graph.outputs.iter().filter_map(|output| cotangents.clone().nth(output.index()));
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
        let has_other_roles = |first: &Arc<Function>| !std::ptr::eq(first.graph.roles, function.graph.roles);
        if self.functions.len() == MAX_CALLS || self.functions.first().is_some_and(has_other_roles) {
            self.flush()?;
        }
        let residuals = Vec::from_iter(residuals.iter().cloned().map(Cotangent::Ready));
        let mut connect = |operand: &Cotangent<E::Array>| {
            self.args.push(match (operand, operand.get()) {
                (&Cotangent::Deferred(result, _), None) => WindowArg::Result(result),
                _ => WindowArg::Input(self.inputs.len()),
            });
            self.inputs.extend(operand.get().cloned());
        };
        residuals.iter().for_each(&mut connect);
        cotangents.for_each(connect);
        self.functions.push(function.clone());
        let deferred = function.graph.outputs.iter().map(|_| {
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
        let (functions, args) = (std::mem::take(&mut self.functions), std::mem::take(&mut self.args));
        let cells = Vec::from_iter(self.results.drain(..).map(|cell| cell.upgrade()));
        let is_wanted = Vec::from_iter(cells.iter().map(Option::is_some));
        let addresses = functions.iter().map(|function| Arc::as_ptr(function).addr()).collect();
        let key = (addresses, args.clone(), is_wanted.clone());
        let fuse = || {
            let graph = compose(&functions, &args, &is_wanted);
            Ok(Arc::new((Function::new(graph, None, Settings::eager()), functions)))
        };
        let fused = FUSED.with(|cache| cache.get_or_make(key, fuse))?;
        let mut cells = cells.into_iter().flatten();
        let inputs = std::mem::take(&mut self.inputs);
        let mut fill = |result| _ = cells.next().map(|cell| cell.set(result));
        self.executor.run(&fused.0, &Vec::from_iter(&inputs), &mut fill)
    }
}

fn compose(functions: &[Arc<Function>], args: &[WindowArg], is_wanted: &[bool]) -> Graph {
    let operands = functions.iter().flat_map(|function| function.graph.input_types()).zip(args);
    let types = operands.filter_map(|(ty, arg)| matches!(arg, WindowArg::Input(_)).then_some(ty));
    Builder::graph(functions[0].graph.roles, types.collect(), |builder, inputs| {
        let (mut args, mut results) = (args.iter(), Vec::new());
        for function in functions {
            let operands = args.by_ref().take(function.graph.input_count).map(|arg| match *arg {
                WindowArg::Input(input) => inputs[input],
                WindowArg::Result(result) => results[result],
            });
            results.extend(builder.inline(&function.graph, &Vec::from_iter(operands)));
        }
        marked(results, is_wanted).collect()
    })
}
