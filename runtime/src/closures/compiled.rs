//! `compile`: turns a closure into a tape that takes and returns structures of tensors.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use primula_cpu::{CompileOptions, Profile, Tape};

use crate::compile::Function;
use crate::declare::OpSet;
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::structure::{Outline, Structure, refilled};
use crate::trace::{Tree, Var, trace_for};

/// A [`Type`], or a [`Tensor`] that stands for its type.
pub trait Typed: HasType {}

impl Typed for Type {}
impl Typed for Tensor {}

pub trait HasType {
    fn type_of(&self) -> Type;
}

impl HasType for Type {
    fn type_of(&self) -> Type {
        self.clone()
    }
}

impl HasType for Tensor {
    fn type_of(&self) -> Type {
        self.ty()
    }
}

/// A function from one [`Structure`] of tensors to another, for inputs of fixed types. It comes from `compile`.
///
/// Any number of threads may run it at once. Clones share their tape.
#[derive(Clone)]
pub struct Compiled<I, O> {
    function: Arc<Function>,
    outline: Outline,
    /// A template for the structure of the outputs. Its leaves are placeholders.
    outputs: O,
    inputs: PhantomData<fn(I)>,
}

/// Traces a closure on a structure like `inputs`, with the operators of set `S`, and compiles it.
#[track_caller]
pub fn compile<S: OpSet, L: Typed, I: Structure<L>, O: Tree<Vars: Structure<Var, With<Tensor> = R>>, R>(
    inputs: I,
    function: impl FnOnce(I::With<Var>) -> O,
) -> Result<Compiled<I::With<Tensor>, R>> {
    let mut types = Vec::new();
    inputs.map_leaves(|leaf| types.push(leaf.type_of()));
    let (graph, outputs) = trace_structure::<S, L, I, O, R>(&inputs, types, function, Location::caller());
    let (graph, outputs) = (graph?, outputs.expect("the closure has returned"));
    let function = compiled(graph, &CompileOptions::new())?;
    Ok(Compiled { function, outline: Outline::of(&inputs), outputs, inputs: PhantomData })
}

fn compiled(graph: Graph, options: &CompileOptions) -> Result<Arc<Function>> {
    let function = Function::of_user(graph, options, &Arc::default());
    function.standalone_tape()?;
    Ok(function)
}

/// Traces a closure on a structure like `inputs`, whose leaves have these types. Also returns the structure of the
/// outputs if the closure returned, which it may do even after an error.
pub(crate) fn trace_structure<S: OpSet, L, I: Structure<L>, O, R>(
    inputs: &I,
    types: Vec<Type>,
    function: impl FnOnce(I::With<Var>) -> O,
    caller: &'static Location<'static>,
) -> (Result<Graph>, Option<R>)
where
    O: Tree<Vars: Structure<Var, With<Tensor> = R>>,
{
    let mut outputs = None;
    let traced = |vars| {
        let results = function(refilled(inputs, vars)).into_vars();
        outputs = Some(blank(&results));
        results
    };
    (trace_for::<S, _, _>(caller, types, traced), outputs)
}

/// The same structure with placeholder leaves, so that it holds no data and may cross threads.
pub(crate) fn blank<L, T: Structure<L>>(structure: &T) -> T::With<Tensor> {
    let nothing = Tensor::scalar(false);
    structure.map_leaves(|_| nothing.clone())
}

impl<I: Structure<Tensor>, O: Structure<Tensor, With<Tensor> = O>> Compiled<I, O> {
    /// Computes the outputs. Any part of the inputs may be a reference. If a leaf's type differs from the compiled
    /// type, the error names that leaf.
    ///
    /// A tensor that is passed by value and has no clone lends its memory to an output of its size, so state is updated in place. A
    /// call that fails has still consumed it. No other tensor is ever written to.
    pub fn run(&self, inputs: impl Structure<Tensor, With<Tensor> = I>) -> Result<O> {
        self.outline.check(&inputs)?;
        let (tensors, graph) = (inputs.leaves(), self.graph());
        drop(inputs);
        for (tensor, input) in tensors.iter().zip(graph.inputs()) {
            let ty = graph.nodes.ty(input);
            if !tensor.has_type(ty) {
                let name = self.input_names().swap_remove(input.index());
                let name = if name.is_empty() { "the input".into() } else { format!("the input `{name}`") };
                bail!("{name} was compiled for {ty}, but the tensor is {}", tensor.ty());
            }
        }
        Ok(refilled(&self.outputs, self.function.run(tensors)?))
    }

    /// Runs the function for about a fifth of a second, and times each step of its tape.
    pub fn profile(&self, inputs: impl Structure<Tensor, With<Tensor> = I>) -> Result<Profile> {
        self.outline.check(&inputs)?;
        self.tape().profile(&Vec::from_iter(&inputs.leaves()))
    }

    /// The same function, compiled again with these options.
    pub fn with_options(self, options: &CompileOptions) -> Result<Self> {
        Ok(Self { function: compiled(self.graph().clone(), options)?, ..self })
    }

    /// The function of the leaves, in their order, for further transforms or for emitting.
    pub fn graph(&self) -> &Graph {
        self.function.prototype()
    }

    /// The compiled form of [`graph`](Self::graph).
    pub fn tape(&self) -> &Tape {
        self.function.standalone_tape().expect("it was compiled at once")
    }

    /// The [name](Structure::leaf_names) of each input of the graph.
    pub fn input_names(&self) -> Vec<String> {
        self.outline.leaf_names()
    }

    /// The [name](Structure::leaf_names) of each output of the graph.
    pub fn output_names(&self) -> Vec<String> {
        self.outputs.leaf_names()
    }
}

impl<I, O> fmt::Debug for Compiled<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Compiled").field(self.function.prototype()).finish()
    }
}
