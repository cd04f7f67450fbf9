//! A callable graph, whose tapes and derivatives are each built on first use.

use std::sync::{Arc, LazyLock};

use primula_cpu::{CompileOptions, Tape, TapeExt, Usage, Workspaces};
use primula_ir::{Class, Layout};

use super::cache::{Cache, Limits};
use super::derivatives::{Forward, Reverse};
use super::model::Modelled;
use super::once::Once;
use super::{signatures, templates};
use crate::debug::finds_nans;
use crate::declare::Op;
use crate::graph::{Body, Graph};
use crate::prelude::*;

/// A flag for each input, or for each output.
pub(crate) type Flags = SmallVec<[bool; 16]>;

/// How many derivatives are cached, each for one set of active inputs or of seeded outputs.
pub(super) const VARIANTS: usize = 8;
/// From this many elements on, the memory traffic that fusion saves soon repays the compile time.
const LARGE: usize = 1 << 16;

/// The most working memory that eager ops keep, for each one that runs at a time.
const EAGER_WORKSPACE: usize = 8 << 20;

/// How a function and its derivatives are compiled.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub compile: CompileOptions,
    /// Whether the function is a step of eager code, and so may be fused with its neighbours.
    pub is_eager: bool,
    /// As in [`Usage`].
    pub workspaces: Option<Arc<Workspaces>>,
    /// The op that the function is or differentiates, if it is one op.
    pub name: Option<&'static str>,
}

impl Settings {
    pub fn eager() -> Self {
        static WORKSPACES: LazyLock<Arc<Workspaces>> =
            LazyLock::new(|| Arc::new(Workspaces::up_to(EAGER_WORKSPACE)));
        Self { is_eager: true, workspaces: Some(WORKSPACES.clone()), ..Self::default() }
    }

    /// How an eager call uses its tape, for operands with these layouts.
    fn usage(&self, layouts: Vec<Option<Layout>>) -> Usage {
        // A backward pass recomputes the values that the call did not save, and must get the same bits.
        Usage { workspaces: self.workspaces.clone(), layouts, is_reproducible: true, lends: false }
    }
}

pub struct Function {
    source: Source,
    /// The op, if the graph is one call of it.
    pub(super) op: Option<Op>,
    /// Whether literals alone set the types of that op's results.
    pub(crate) is_weak: bool,
    /// Whether its graph is known to depend on no extent in particular.
    pub(super) is_polymorphic: bool,
    /// Whether the function is cheap and its arrays are large, so that it is bound by memory bandwidth.
    pub(crate) is_worth_fusing: bool,
    /// Whether it only passes its input through views, and so may need no tape.
    pub(crate) only_rearranges: bool,
    pub(crate) options: Settings,
    tape: Once<Result<Tape>>,
    standalone_tape: Once<Result<Tape>>,
    /// The tapes that read some operands through views.
    strided_tapes: Cache<Vec<Option<Layout>>, Tape>,
    jvps: Cache<Flags, Arc<Forward>>,
    /// Indexed by the bitmask of active inputs, if there are few inputs. This is faster than `reverses`.
    few_reverses: [Once<Result<Arc<Reverse>>>; VARIANTS],
    reverses: Cache<Flags, Arc<Reverse>>,
}

enum Source {
    Traced(Graph),
    Modelled(Modelled),
}

impl Function {
    pub(crate) fn new(graph: Graph, options: Settings) -> Self {
        let is_worth_fusing =
            options.is_eager && has_large_ends(&graph, Type::size) && !graph.may_fail() && is_cheap(&graph);
        let only_rearranges = graph.input_count == 1 && has_only_views(&graph);
        Self { is_worth_fusing, only_rearranges, ..Self::of(Source::Traced(graph), options) }
    }

    fn of(source: Source, options: Settings) -> Self {
        let (tape, standalone_tape, few_reverses) = Default::default();
        Self {
            source,
            op: None,
            is_weak: false,
            is_polymorphic: false,
            is_worth_fusing: false,
            only_rearranges: false,
            options,
            tape,
            standalone_tape,
            strided_tapes: Cache::new(Limits::entries(VARIANTS)),
            jvps: Cache::new(Limits::entries(VARIANTS)),
            few_reverses,
            reverses: Cache::new(Limits::entries(VARIANTS)),
        }
    }

    pub(super) fn traced(graph: Graph, options: Settings, is_polymorphic: bool) -> Self {
        Self { is_polymorphic, ..Self::new(graph, options) }
    }

    pub(super) fn of_model(modelled: Modelled) -> Self {
        let sample = modelled.sample();
        let is_worth_fusing =
            sample.is_worth_fusing && has_large_ends(sample.prototype(), |ty| modelled.ty(ty).size());
        let (op, options) = (sample.op.clone(), sample.options.clone());
        let &Self { is_weak, only_rearranges, .. } = sample;
        Self {
            op,
            is_weak,
            only_rearranges,
            is_polymorphic: true,
            is_worth_fusing,
            ..Self::of(Source::Modelled(modelled), options)
        }
    }

    /// The same function for other extents, which `graph` has.
    pub(super) fn with_graph(&self, graph: Graph) -> Self {
        let function = Self::traced(graph, self.options.clone(), self.is_polymorphic);
        Self { op: self.op.clone(), is_weak: self.is_weak, ..function }
    }

    /// The function behind `compile` or `jit`.
    pub(crate) fn of_user(graph: Graph, options: &CompileOptions, workspaces: &Arc<Workspaces>) -> Arc<Self> {
        Arc::new(Self::new(
            graph,
            Settings {
                compile: options.clone(),
                workspaces: Some(workspaces.clone()),
                ..Settings::default()
            },
        ))
    }

    pub(super) fn modelled(&self) -> Option<&Modelled> {
        if let Source::Modelled(modelled) = &self.source { Some(modelled) } else { None }
    }

    /// Whether this function's model, if it has one, gives what a trace of the same function has.
    pub(crate) fn agrees_with(&self, traced: &Self) -> bool {
        self.modelled().is_none_or(|modelled| modelled.agrees_with(traced.prototype()))
    }

    /// The graph with its real extents. A modelled function makes it on first use.
    pub(crate) fn graph(&self) -> Result<&Graph> {
        match &self.source {
            Source::Traced(graph) => Ok(graph),
            Source::Modelled(modelled) => modelled.resized()?.graph(),
        }
    }

    /// The graph, except that for a modelled function its extents are stand-ins.
    #[inline]
    pub(crate) fn prototype(&self) -> &Graph {
        match &self.source {
            Source::Traced(graph) => graph,
            Source::Modelled(modelled) => modelled.sample().prototype(),
        }
    }

    /// A type of the prototype, with its real extents.
    pub(crate) fn resized(&self, ty: &Type) -> Type {
        self.modelled().map_or_else(|| ty.clone(), |modelled| modelled.ty(ty))
    }

    /// The bytes that the function may come to hold.
    pub(super) fn cached_bytes(&self) -> usize {
        match &self.source {
            Source::Traced(graph) => graph.cached_bytes(&mut |_| true),
            Source::Modelled(modelled) => modelled.cached_bytes(),
        }
    }

    /// The tape for a run that no backward pass follows, which is free to fuse multiply-adds.
    pub(crate) fn standalone_tape(&self) -> Result<&Tape> {
        let usage = || Usage { workspaces: self.options.workspaces.clone(), lends: true, ..Usage::default() };
        let compile = || self.graph()?.compile_checked(&self.options.compile, usage());
        self.standalone_tape.get_or_init(compile).as_ref().map_err(Clone::clone)
    }

    /// Runs that tape. An input that nothing shares may become an output, unless `find_nans` may need it afterwards.
    pub(crate) fn run(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let tape = self.standalone_tape()?;
        if finds_nans() { tape.run(&Vec::from_iter(&inputs)) } else { tape.run_owned(inputs) }
    }

    #[inline]
    pub(crate) fn tape(&self) -> Result<&Tape> {
        self.tape.get_or_init(|| self.compile(Vec::new())).as_ref().map_err(Clone::clone)
    }

    /// Like [`tape`](Self::tape), for inputs with these layouts.
    pub(crate) fn strided_tape(&self, layouts: Vec<Option<Layout>>) -> Result<Tape> {
        self.strided_tapes.get_or_make(layouts.clone(), || self.compile(layouts))
    }

    fn compile(&self, layouts: Vec<Option<Layout>>) -> Result<Tape> {
        let usage = self.options.usage(layouts);
        let adapted = match &self.source {
            Source::Modelled(modelled) => modelled.tape(&usage),
            Source::Traced(graph) if self.options.is_eager => templates::graph_tape(graph, &usage),
            Source::Traced(_) => None,
        };
        adapted.unwrap_or_else(|| {
            signatures::count_compilation();
            self.graph()?.compile_for(&self.options.compile, usage)
        })
    }

    pub(crate) fn jvp(&self, is_active: Flags) -> Result<Arc<Forward>> {
        self.jvps.get_or_make(is_active.clone(), || Forward::of(self, is_active))
    }

    #[inline]
    pub(crate) fn reverse(&self, is_active: &Flags) -> Result<Arc<Reverse>> {
        let make = || Reverse::of(self, is_active);
        if is_active.len() > VARIANTS.ilog2() as usize {
            return self.reverses.get_or_make(is_active.clone(), make);
        }
        let bits = is_active.iter().fold(0, |bits, &is_active| bits << 1 | usize::from(is_active));
        self.few_reverses[bits].get_or_init(make).clone()
    }
}

/// Whether an input or an output has many elements.
fn has_large_ends(graph: &Graph, size: impl Fn(&Type) -> usize) -> bool {
    graph.inputs().chain(graph.outputs.iter().copied()).any(|value| size(graph.nodes.ty(value)) >= LARGE)
}

/// Whether the graph has no matrix product and no control flow.
fn is_cheap(graph: &Graph) -> bool {
    graph.steps().all(|node| match node.call().map(|call| &call.body) {
        Some(Body::Composite(body)) => is_cheap(body),
        Some(Body::Array { class: Some(Class::Contract(axes)), .. }) => axes.contract[0].is_empty(),
        _ => node.region().is_none(),
    })
}

fn has_only_views(graph: &Graph) -> bool {
    graph.steps().all(|node| match node.call().map(|call| &call.body) {
        Some(Body::Composite(body)) => has_only_views(body),
        Some(Body::Elementwise(program)) => program.is_identity(),
        Some(Body::Array { class, .. }) => {
            matches!(class, Some(Class::View(_) | Class::Sliding(_) | Class::Reshape))
        }
        _ => false,
    })
}
