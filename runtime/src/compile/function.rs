//! A callable graph, whose tapes and derivatives are each built on first use.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use primula_cpu::{CompileOptions, Tape, TapeExt, Usage, Workspaces};
use primula_ir::{Class, Layout};

use super::cache::{Cache, Limits};
use super::once::Once;
use super::{signatures, templates};
use crate::debug::finds_nans;
use crate::declare::{Form, Op, Operator, Roles, Rule};
use crate::graph::{Body, Graph, marked};
use crate::prelude::*;
use crate::transform::forward::{Rules, jvp};
use crate::transform::{PrunedDerivative, Stages, where_possible};

/// A flag for each input, or for each output.
pub(crate) type Flags = SmallVec<[bool; 16]>;

/// How many derivatives are cached, each for one set of active inputs or of seeded outputs.
const VARIANTS: usize = 8;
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
    pub(super) fn usage(&self, layouts: Vec<Option<Layout>>) -> Usage {
        // A backward pass recomputes the values that the call did not save, and must get the same bits.
        Usage { workspaces: self.workspaces.clone(), layouts, is_reproducible: true, lends: false }
    }
}

pub struct Function {
    pub(crate) graph: Graph,
    /// The op, if the graph is one call of it.
    op: Option<Op>,
    pub(crate) options: Settings,
    tape: Once<Result<Tape>>,
    standalone_tape: Once<Result<Tape>>,
    /// The tapes that read some operands through views.
    strided_tapes: Cache<Vec<Option<Layout>>, Tape>,
    jvps: Cache<Flags, Arc<Forward>>,
    /// Indexed by the bitmask of active inputs, if there are few inputs. This is faster than `reverses`.
    few_reverses: [Once<Arc<Reverse>>; VARIANTS],
    reverses: Cache<Flags, Arc<Reverse>>,
    /// Whether the function is cheap and its arrays are large, so that it is bound by memory bandwidth.
    pub(crate) is_worth_fusing: bool,
}

/// A derivative that omits its symbolic zero tangents or cotangents. `is_given` marks the ones that it returns.
pub(crate) struct Derivative {
    pub function: Arc<Function>,
    pub is_given: Vec<bool>,
}

/// Forward mode for one set of active inputs.
pub(crate) struct Forward {
    /// Takes the inputs, then the active inputs' tangents. Gives the outputs, then the tangents that are not zero.
    pub function: Function,
    /// For each output, whether its tangent is given, or why it has none.
    pub tangents: Vec<Result<bool>>,
}

/// Reverse mode for one set of active inputs.
pub(crate) struct Reverse {
    /// A replacement for the function that also returns the intermediate values to save, if there are any.
    pub first: Option<Function>,
    /// For each output, whether gradients flow back through it.
    pub is_tracked: Flags,
    /// The op's call, for errors.
    pub name: String,
    /// An error is reported only by the backward pass, since the caller may want just the values.
    stages: Result<Stages>,
    options: Settings,
    whole: Once<Result<Arc<Derivative>>>,
    partial: Cache<Flags, Arc<Derivative>>,
    /// For each active input, its type and the function that adds two cotangents of that type.
    sums: Vec<(Type, Once<Result<Arc<Function>>>)>,
    roles: &'static Roles,
}

impl Function {
    pub(crate) fn new(graph: Graph, op: Option<Op>, options: Settings) -> Self {
        let (tape, standalone_tape, few_reverses) = Default::default();
        let (jvps, reverses) = (Cache::new(Limits::entries(VARIANTS)), Cache::new(Limits::entries(VARIANTS)));
        let is_large = |value| graph.nodes.ty(value).size() >= LARGE;
        let is_large = graph.inputs().chain(graph.outputs.iter().copied()).any(is_large);
        let is_worth_fusing = options.is_eager && is_large && !graph.may_fail() && is_cheap(&graph);
        Self {
            graph,
            op,
            options,
            tape,
            standalone_tape,
            strided_tapes: Cache::new(Limits::entries(VARIANTS)),
            jvps,
            few_reverses,
            reverses,
            is_worth_fusing,
        }
    }

    /// The function of one eager call of an op.
    pub(super) fn of_op(graph: Graph, op: &Op) -> Arc<Self> {
        Arc::new(Self::new(
            graph,
            Some(op.clone()),
            Settings { name: Some(op.rule().name()), ..Settings::eager() },
        ))
    }

    /// The function behind `compile` or `jit`.
    pub(crate) fn of_user(graph: Graph, options: &CompileOptions, workspaces: &Arc<Workspaces>) -> Arc<Self> {
        Arc::new(Self::new(
            graph,
            None,
            Settings {
                compile: options.clone(),
                workspaces: Some(workspaces.clone()),
                ..Settings::default()
            },
        ))
    }

    /// The tape for a run that no backward pass follows, which is free to fuse multiply-adds.
    pub(crate) fn standalone_tape(&self) -> Result<&Tape> {
        let usage = || Usage { workspaces: self.options.workspaces.clone(), lends: true, ..Usage::default() };
        let tape =
            self.standalone_tape.get_or_init(|| self.graph.compile_checked(&self.options.compile, usage()));
        tape.as_ref().map_err(Clone::clone)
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
        self.options.is_eager.then(|| templates::tape(&self.graph, &usage)).flatten().unwrap_or_else(|| {
            signatures::count_compilation();
            self.graph.compile_for(&self.options.compile, usage)
        })
    }

    pub(crate) fn jvp(&self, is_active: Flags) -> Result<Arc<Forward>> {
        self.jvps.get_or_make(is_active.clone(), || {
            let (graph, wrt) = (&self.graph, Vec::from_iter(marked(0.., &is_active)));
            let derive = |wanted: &[bool]| {
                jvp(graph, &wrt, wanted, Rules::Forward).map_err(|error| error.within("jvp"))
            };
            let (both, errors) = where_possible(graph, derive)?;
            let both = PrunedDerivative::new(&both, graph.input_count, graph.outputs.len());
            let mut is_given = both.is_given.into_iter();
            let tangents =
                errors.into_iter().map(|error| error.map_or_else(|| Ok(is_given.next() == Some(true)), Err));
            let function = Self::new(both.graph, None, self.options.clone());
            Ok(Arc::new(Forward { function, tangents: tangents.collect() }))
        })
    }

    #[inline]
    pub(crate) fn reverse(&self, is_active: &Flags) -> Result<Arc<Reverse>> {
        let make = || Arc::new(Reverse::new(self, is_active));
        if is_active.len() > VARIANTS.ilog2() as usize {
            return self.reverses.get_or_make(is_active.clone(), || Ok(make()));
        }
        let bits = is_active.iter().fold(0, |bits, &is_active| bits << 1 | usize::from(is_active));
        Ok(self.few_reverses[bits].get_or_init(make).clone())
    }
}

/// Whether the graph has no matrix product and no control flow.
fn is_cheap(graph: &Graph) -> bool {
    graph.steps().all(|node| match node.call().map(|call| &call.body) {
        Some(Body::Composite(body)) => is_cheap(body),
        Some(Body::Array { class: Some(Class::Contract(axes)), .. }) => axes.contract[0].is_empty(),
        _ => node.region().is_none(),
    })
}

impl Derivative {
    fn new(PrunedDerivative { graph, is_given }: PrunedDerivative, options: &Settings) -> Arc<Self> {
        Arc::new(Self { function: Arc::new(Function::new(graph, None, options.clone())), is_given })
    }
}

impl Reverse {
    fn new(Function { graph, op, options, .. }: &Function, is_active: &[bool]) -> Self {
        let wrt = Vec::from_iter(marked(0.., is_active));
        // A mask cannot name a saved value, or a costly one inside a composite that differentiates its body.
        let has_only_ends = |rule: &&Rule| {
            rule.saved_counts() == [0, 0] && (rule.form() != Form::Composite || rule.has_own_derivative())
        };
        let stages = Stages::new(
            graph,
            &wrt,
            op.as_ref().map(Op::rule).filter(has_only_ends).map(Rule::residual_spec),
        );
        // Other ops with a zero derivative pass zeros back, but `stop_gradient` also releases the earlier history.
        let is_stopped = op.as_ref().is_some_and(|op| graph.roles.plays(op, Operator::StopGradient));
        let first = stages.as_ref().ok().and_then(|stages| stages.first.clone());
        let is_tracked = |ty: &Type| ty.dtype().is_differentiable() && !is_stopped;
        Self {
            first: first.map(|first| Function::new(first, None, options.clone())),
            is_tracked: graph.output_types().iter().map(is_tracked).collect(),
            name: op.as_ref().map_or_else(|| "a graph".into(), |op| op.call(graph.input_types())),
            stages,
            options: options.clone(),
            whole: Once::default(),
            partial: Cache::new(Limits::entries(VARIANTS)),
            sums: marked(graph.input_types(), is_active).map(|ty| (ty, Once::default())).collect(),
            roles: graph.roles,
        }
    }

    /// The values to save, as positions among the operands followed by the results.
    pub fn kept(&self) -> &[usize] {
        self.stages.as_ref().map_or(&[], |stages| &stages.kept)
    }

    /// The pullback for these seeded outputs. It takes the saved values, then the cotangents that are present.
    #[inline]
    pub fn pullback(
        &self,
        is_seeded: impl Iterator<Item = bool> + Clone,
    ) -> Result<Cow<'_, Arc<Derivative>>> {
        let make = || {
            let is_seeded = Flags::from_iter(is_seeded.clone());
            let second = self.stages.as_ref().map_err(Clone::clone)?.second(&is_seeded);
            Ok(Derivative::new(second?, &self.options))
        };
        match is_seeded.clone().eq(self.is_tracked.iter().copied()) {
            true => self.whole.get_or_init(make).as_ref().map(Cow::Borrowed).map_err(Clone::clone),
            false => self.partial.get_or_make(is_seeded.clone().collect(), make).map(Cow::Owned),
        }
    }

    /// The function that adds two cotangents of an active input.
    #[inline]
    pub fn sum(&self, active: usize) -> Result<&Arc<Function>> {
        let (ty, sum) = &self.sums[active];
        sum.get_or_init(|| signatures::sum(self.roles, ty)).as_ref().map_err(Clone::clone)
    }
}
