//! The derivatives of a [`Function`], which are functions too. Those of a modelled function are modelled where their rules allow.

use std::borrow::Cow;
use std::sync::Arc;

use super::cache::{Cache, Limits};
use super::function::VARIANTS;
use super::model::{self, Derivation, Modelled};
use super::{Flags, Function, Once, Settings, signatures};
use crate::declare::{Form, Op, Operator, Roles, Rule};
use crate::graph::marked;
use crate::prelude::*;
use crate::trace::is_polymorphic;
use crate::transform::forward::{Rules, jvp};
use crate::transform::{PrunedDerivative, Stages, where_possible};

/// A derivative that omits its symbolic zero tangents or cotangents. `is_given` marks the ones that it returns.
pub(crate) struct Derivative {
    pub function: Arc<Function>,
    pub is_given: Vec<bool>,
}

/// Forward mode for one set of active inputs.
pub(crate) struct Forward {
    /// Takes the inputs, then the active inputs' tangents. Gives the outputs, then the tangents that are not zero.
    pub function: Arc<Function>,
    /// For each output, whether its tangent is given, or why it has none.
    pub tangents: Vec<Result<bool>>,
}

/// Reverse mode for one set of active inputs.
pub(crate) struct Reverse {
    /// A replacement for the function that also returns the intermediate values to save, if there are any.
    pub first: Option<Arc<Function>>,
    /// The values to save, as positions among the operands followed by the results.
    pub kept: SmallVec<[usize; 4]>,
    /// For each output, whether gradients flow back through it.
    pub is_tracked: Flags,
    op: Option<Op>,
    is_active: Flags,
    /// For each input, its type and the function that adds two cotangents of that type.
    inputs: Vec<(Type, Once<Result<Arc<Function>>>)>,
    pullbacks: Pullbacks,
    roles: &'static Roles,
}

enum Pullbacks {
    Traced(Box<Traced>),
    /// At most one output is tracked, so there is no other.
    Modelled(Arc<Derivative>),
}

struct Traced {
    /// An error is reported only by the backward pass, since the caller may want just the values.
    stages: Result<Stages>,
    options: Settings,
    is_polymorphic: bool,
    whole: Once<Result<Arc<Derivative>>>,
    partial: Cache<Flags, Arc<Derivative>>,
}

/// A derivative of a modelled function, if that has a model too.
fn modelled(derivation: Derivation, parent: &Modelled) -> Option<Arc<Function>> {
    model::derived(derivation, &[parent]).ok().filter(|function| function.modelled().is_some())
}

impl Forward {
    pub(super) fn of(function: &Function, is_active: Flags) -> Result<Arc<Self>> {
        if let Some(parent) = function.modelled() {
            let Some(function) = modelled(Derivation::Jvp(is_active.clone()), parent) else {
                return parent.resized()?.jvp(is_active);
            };
            return Ok(Arc::new(Self {
                function,
                tangents: parent.sample().jvp(is_active)?.tangents.clone(),
            }));
        }
        let (graph, wrt) = (function.graph()?, Vec::from_iter(marked(0.., &is_active)));
        let derive =
            |wanted: &[bool]| jvp(graph, &wrt, wanted, Rules::Forward).map_err(|error| error.within("jvp"));
        let (derived, is_polymorphic) = is_polymorphic(|| where_possible(graph, derive));
        let (both, errors) = derived?;
        // An error names the real extents.
        let is_polymorphic = is_polymorphic && errors.iter().all(Option::is_none);
        let both = PrunedDerivative::new(&both, graph.input_count, graph.outputs.len());
        let mut is_given = both.is_given.into_iter();
        let tangents =
            errors.into_iter().map(|error| error.map_or_else(|| Ok(is_given.next() == Some(true)), Err));
        let function = Arc::new(Function::traced(both.graph, function.options.clone(), is_polymorphic));
        Ok(Arc::new(Self { function, tangents: tangents.collect() }))
    }
}

impl Reverse {
    pub(super) fn of(function: &Function, is_active: &Flags) -> Result<Arc<Self>> {
        let Some(parent) = function.modelled() else {
            return Ok(Arc::new(Self::traced(function, is_active)));
        };
        match Self::modelled(function, parent, is_active) {
            Some(reverse) => Ok(Arc::new(reverse)),
            None => parent.resized()?.reverse(is_active),
        }
    }

    /// Both stages need a model, since one that is derived for the real extents may save other values.
    fn modelled(function: &Function, parent: &Modelled, is_active: &Flags) -> Option<Self> {
        (Self::tracked(function).iter().filter(|&&is_tracked| is_tracked).count() <= 1).then_some(())?;
        let pullback = modelled(Derivation::Pullback(is_active.clone()), parent)?;
        let sample = parent.sample().reverse(is_active).ok()?;
        let first = match sample.first {
            Some(_) => Some(modelled(Derivation::First(is_active.clone()), parent)?),
            None => None,
        };
        let is_given = sample.pullback(sample.is_tracked.iter().copied()).ok()?.is_given.clone();
        let pullbacks = Pullbacks::Modelled(Arc::new(Derivative { function: pullback, is_given }));
        Some(Self::new(function, is_active, first, &sample.kept, pullbacks))
    }

    fn traced(function: &Function, is_active: &Flags) -> Self {
        let (wrt, options) = (Vec::from_iter(marked(0.., is_active)), function.options.clone());
        // A mask cannot name a saved value, or a costly one inside a composite that differentiates its body.
        let has_only_ends = |rule: &&Rule| {
            rule.saved_counts() == [0, 0] && (rule.form() != Form::Composite || rule.has_own_derivative())
        };
        let mask = function.op.as_ref().map(Op::rule).filter(has_only_ends).map(Rule::residual_spec);
        let (stages, is_polymorphic) = is_polymorphic(|| Stages::new(function.prototype(), &wrt, mask));
        let first = stages.as_ref().ok().and_then(|stages| stages.first.clone());
        let first = first.map(|first| Arc::new(Function::traced(first, options.clone(), is_polymorphic)));
        let kept = stages.as_ref().map(|stages| stages.kept.clone()).unwrap_or_default();
        let (whole, partial) = (Once::default(), Cache::new(Limits::entries(VARIANTS)));
        let pullbacks =
            Pullbacks::Traced(Box::new(Traced { stages, options, is_polymorphic, whole, partial }));
        Self::new(function, is_active, first, &kept, pullbacks)
    }

    fn new(
        function: &Function,
        is_active: &Flags,
        first: Option<Arc<Function>>,
        kept: &[usize],
        pullbacks: Pullbacks,
    ) -> Self {
        let graph = function.prototype();
        let input = |input| (function.resized(graph.nodes.ty(input)), Once::default());
        Self {
            first,
            kept: kept.into(),
            is_tracked: Self::tracked(function),
            op: function.op.clone(),
            is_active: is_active.clone(),
            inputs: graph.inputs().map(input).collect(),
            pullbacks,
            roles: graph.roles,
        }
    }

    fn tracked(function: &Function) -> Flags {
        let graph = function.prototype();
        // Other ops with a zero derivative pass zeros back, but `stop_gradient` also releases the earlier history.
        let is_stopped = function.op.as_ref().is_some_and(|op| graph.roles.plays(op, Operator::StopGradient));
        graph
            .outputs
            .iter()
            .map(|&output| graph.nodes.ty(output).dtype().is_differentiable() && !is_stopped)
            .collect()
    }

    /// The op's call, for errors.
    pub fn name(&self) -> String {
        self.op.as_ref().map_or_else(|| "a graph".into(), |op| op.call(self.inputs.iter().map(|(ty, _)| ty)))
    }

    /// The pullback for these seeded outputs. It takes the saved values, then the cotangents that are present.
    #[inline]
    pub fn pullback(
        &self,
        is_seeded: impl Iterator<Item = bool> + Clone,
    ) -> Result<Cow<'_, Arc<Derivative>>> {
        let traced = match &self.pullbacks {
            Pullbacks::Traced(traced) => traced,
            Pullbacks::Modelled(only) => return Ok(Cow::Borrowed(only)),
        };
        let make = || traced.pullback(&Flags::from_iter(is_seeded.clone()));
        match is_seeded.clone().eq(self.is_tracked.iter().copied()) {
            true => traced.whole.get_or_init(make).as_ref().map(Cow::Borrowed).map_err(Clone::clone),
            false => traced.partial.get_or_make(is_seeded.clone().collect(), make).map(Cow::Owned),
        }
    }

    /// For each active input, a way to get the function that adds two of its cotangents.
    #[inline]
    pub fn sums<'a>(&'a self) -> impl Iterator<Item = impl FnOnce() -> Result<&'a Arc<Function>>> {
        marked(&self.inputs, &self.is_active).map(|(ty, sum)| {
            || sum.get_or_init(|| signatures::sum(self.roles, ty)).as_ref().map_err(Clone::clone)
        })
    }
}

impl Traced {
    fn pullback(&self, is_seeded: &[bool]) -> Result<Arc<Derivative>> {
        let (second, is_polymorphic) =
            is_polymorphic(|| self.stages.as_ref().map_err(Clone::clone)?.second(is_seeded));
        let PrunedDerivative { graph, is_given } = second?;
        let function = Function::traced(graph, self.options.clone(), self.is_polymorphic && is_polymorphic);
        Ok(Arc::new(Derivative { function: Arc::new(function), is_given }))
    }
}
