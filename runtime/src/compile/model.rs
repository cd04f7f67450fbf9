//! Lets an eager op and its derivatives run on a new shape without being traced again.
//!
//! A function whose trace [`is_polymorphic`](crate::trace::is_polymorphic) is traced twice more, for the greatest and the least extents
//! that have the same stand-ins. If both give one outline, that is the *model* of every shape between them. A [`Modelled`] function
//! has only a model and its extents, and gets a graph only if someone needs that.

use std::sync::Arc;

use primula_cpu::{Tape, Usage};

use super::extents::Extents;
use super::fusion::Wiring;
use super::outline::{Outline, Particulars};
use super::signatures::OpCall;
use super::{Cache, Flags, Function, Limits, Once, resize, templates};
use crate::graph::Graph;
use crate::prelude::*;

/// About what an entry of the cache takes without its models.
const ENTRY_BYTES: usize = 1 << 10;

/// What the functions of many shapes have in common.
pub(super) struct Model {
    /// The function for the stand-ins themselves, and that for the least extents.
    samples: [Arc<Function>; 2],
    outline: Arc<Outline>,
    /// The constants of the outline, with their value in each sample.
    constants: Vec<([Literal; 2], DType)>,
}

pub(super) struct Modelled {
    model: Arc<Model>,
    extents: Extents,
    resized: Once<Result<Arc<Function>>>,
}

/// Makes a function from one or more others, which are its parents.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Derivation {
    /// Forward mode. Here and below, the flags mark the active inputs.
    Jvp(Flags),
    /// The first stage of reverse mode, which must differ from the function.
    First(Flags),
    /// The pullback from all the outputs that are tracked.
    Pullback(Flags),
    Fusion(Arc<Wiring>),
}

/// How to trace a function.
enum Origin<'a> {
    Op(&'a OpCall),
    Derived(Derivation, &'a [&'a Modelled]),
}

/// An origin without its extents.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Op(OpCall),
    /// With the addresses of the parents' models.
    Derived(Derivation, SmallVec<[usize; 1]>),
}

/// A model if there is one, and those of its parents, which are held so that their addresses are not reused.
type Entry = (Option<Arc<Model>>, Arc<[Arc<Model>]>);

thread_local! {
    static MODELS: Cache<Key, Entry> = Cache::new(Limits::bytes(16 << 20));
}

/// The function of an eager call.
pub(super) fn of_op(call: &OpCall) -> Result<Arc<Function>> {
    let mut extents = Extents::default();
    match call.with_shapes(|shape| extents.outlined(shape)) {
        Some(outlined) => find(Key::Op(outlined), &Origin::Op(call), extents),
        None => call.function(),
    }
}

/// A function of these parents.
pub(super) fn derived(derivation: Derivation, parents: &[&Modelled]) -> Result<Arc<Function>> {
    let addresses = parents.iter().map(|parent| Arc::as_ptr(&parent.model).addr()).collect();
    let (key, extents) = (Key::Derived(derivation.clone(), addresses), parents[0].extents.clone());
    let are_alike = parents.iter().all(|parent| parent.extents == extents);
    let origin = Origin::Derived(derivation, parents);
    if are_alike { find(key, &origin, extents) } else { origin.traced() }
}

fn find(key: Key, origin: &Origin, extents: Extents) -> Result<Arc<Function>> {
    let Some(ends) = extents.ends().filter(|_| extents.len() > 0) else { return origin.traced() };
    let model = match MODELS.with(|models| models.entries().get(&key).map(|(model, _)| model.clone())) {
        Some(Some(model)) => model,
        Some(None) => return origin.traced(),
        None => {
            // The real extents come first, so that an op that may single them out never sees any others.
            let function = origin.traced()?;
            let Some(model) = function.is_polymorphic.then(|| remember(key, origin, ends)).flatten() else {
                return Ok(function);
            };
            model
        }
    };
    Ok(Arc::new(Function::of_model(Modelled { model, extents, resized: Once::default() })))
}

#[cold]
fn remember(key: Key, origin: &Origin, ends: [Extents; 2]) -> Option<Arc<Model>> {
    let model = Model::new(origin, ends).map(Arc::new);
    let parents = Arc::from_iter(origin.parents().iter().map(|parent| parent.model.clone()));
    let bytes = parents.iter().chain(&model).map(|held| held.samples.len() * held.outline.bytes());
    let bytes = ENTRY_BYTES + bytes.sum::<usize>();
    let _evicted = MODELS.with(|models| models.entries().insert(key, (model.clone(), parents), bytes));
    model
}

impl Model {
    fn new(origin: &Origin, ends: [Extents; 2]) -> Option<Self> {
        let sample = |end: usize| {
            let function = origin.sample(end, &ends[end]).ok().filter(|own| own.is_polymorphic)?;
            let (outline, particulars) = Outline::new(function.prototype(), ends[end].clone())?;
            // Any further extent has been computed from the operands', or could be mistaken for one of those.
            (particulars.extents == ends[end]).then_some((function, outline, particulars.constants))
        };
        let ((greatest, outline, constants), (least, other, others)) = (sample(0)?, sample(1)?);
        let pairs = constants.iter().zip(&others);
        let constants = pairs.map(|(&(own, dtype), &(other, _))| ([own, other], dtype)).collect();
        let model = Self { samples: [greatest, least], outline: Arc::new(outline), constants };
        // The second sample must follow from the first as every other shape will.
        let follows = *model.outline == other
            && model.particulars(&ends[1]).constants == others
            && model.graph(&ends[1]).is_ok_and(|graph| graph.is_same(model.samples[1].prototype()));
        follows.then_some(model)
    }

    fn particulars(&self, extents: &Extents) -> Particulars {
        let constants =
            self.constants.iter().map(|&(ends, dtype)| (resize::constant(ends, dtype, extents), dtype));
        Particulars { extents: extents.clone(), constants: constants.collect() }
    }

    fn graph(&self, extents: &Extents) -> Result<Graph> {
        resize::graph(self.samples.each_ref().map(|sample| sample.prototype()), extents)
    }
}

impl Modelled {
    /// The function for the stand-ins.
    pub fn sample(&self) -> &Function {
        &self.model.samples[0]
    }

    /// A type of the sample, with the real extents.
    pub fn ty(&self, ty: &Type) -> Type {
        self.extents.resize().ty(ty)
    }

    /// The same function with a graph of its own.
    pub fn resized(&self) -> Result<&Arc<Function>> {
        let make = || Ok(Arc::new(self.sample().with_graph(self.model.graph(&self.extents)?)));
        self.resized.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    pub fn cached_bytes(&self) -> usize {
        self.model.outline.bytes()
    }

    /// `None` if the function must be compiled for its own shapes.
    pub fn tape(&self, usage: &Usage) -> Option<Result<Tape>> {
        templates::tape(self.model.outline.clone(), &self.model.particulars(&self.extents), usage)
    }

    /// Whether a graph for the real extents computes what the model does.
    pub fn agrees_with(&self, graph: &Graph) -> bool {
        let expected = self.model.outline.fingerprint(&self.model.particulars(&self.extents));
        Outline::new(graph, self.extents.clone())
            .is_some_and(|(outline, own)| outline.fingerprint(&own) == expected)
    }
}

impl Origin<'_> {
    fn parents(&self) -> &[&Modelled] {
        if let Self::Derived(_, parents) = self { parents } else { &[] }
    }

    fn traced(&self) -> Result<Arc<Function>> {
        match self {
            Self::Op(call) => call.function(),
            Self::Derived(derivation, parents) => {
                let parents = parents.iter().map(|parent| parent.resized().cloned());
                derivation.of(&parents.collect::<Result<Vec<_>>>()?)
            }
        }
    }

    /// The function for one of the [`Extents::ends`].
    fn sample(&self, end: usize, extents: &Extents) -> Result<Arc<Function>> {
        match self {
            Self::Op(call) => {
                let mut own = Extents::default();
                let call = call.with_shapes(|shape| Some(extents.resize().shape(&own.outlined(shape)?)));
                call.expect("these shapes have been outlined before").function()
            }
            Self::Derived(derivation, parents) => {
                derivation.of(&Vec::from_iter(parents.iter().map(|parent| parent.model.samples[end].clone())))
            }
        }
    }
}

impl Derivation {
    /// Derives from functions that have been traced.
    fn of(&self, parents: &[Arc<Function>]) -> Result<Arc<Function>> {
        Ok(match self {
            Self::Jvp(is_active) => parents[0].jvp(is_active.clone())?.function.clone(),
            Self::First(is_active) => {
                parents[0].reverse(is_active)?.first.as_ref().unwrap_or(&parents[0]).clone()
            }
            Self::Pullback(is_active) => {
                let reverse = parents[0].reverse(is_active)?;
                reverse.pullback(reverse.is_tracked.iter().copied())?.function.clone()
            }
            Self::Fusion(wiring) => wiring.composed(parents)?,
        })
    }
}
