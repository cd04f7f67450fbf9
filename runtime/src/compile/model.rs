//! Spares an eager op on a new shape its trace, and its derivatives theirs.
//!
//! A function whose trace [`is_polymorphic`](crate::trace::is_polymorphic) is traced twice more, for the greatest and the least extents
//! that have the same stand-ins. If both give one outline, that is the *model* of every shape between them. A [`Modelled`] function
//! has only a model and its extents, and is traced after all if someone needs its graph.

use std::sync::Arc;

use num_traits::Float;
use primula_cpu::{Tape, Usage};

use super::extents::Extents;
use super::fusion::Wiring;
use super::outline::{Outline, Particulars};
use super::signatures::OpCall;
use super::{Cache, Flags, Function, Limits, Once, templates};
use crate::prelude::*;

/// About what an entry of the cache takes without its models.
const ENTRY_BYTES: usize = 1 << 10;

/// What the functions of many shapes have in common.
pub(super) struct Model {
    /// The function for the stand-ins themselves, and that for the least extents.
    samples: [Arc<Function>; 2],
    outline: Arc<Outline>,
    /// The outline's constants for the stand-ins. Each is marked if it is a multiple of some of them, as a count of elements is.
    constants: Vec<(Literal, DType, bool)>,
}

pub(super) struct Modelled {
    model: Arc<Model>,
    extents: Extents,
    origin: Origin,
    traced: Once<Result<Arc<Function>>>,
}

/// Makes a function from one or more others, which are its parents.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Derivation {
    /// Each of the first three is for these active inputs.
    Jvp(Flags),
    /// The first stage of reverse mode, which must differ from the function.
    First(Flags),
    /// The pullback from all the outputs that are tracked.
    Pullback(Flags),
    Fusion(Arc<Wiring>),
}

/// How to trace a function.
enum Origin {
    Op(Arc<OpCall>),
    Derived(Derivation, SmallVec<[Arc<Modelled>; 1]>),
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
pub(super) fn of_op(call: &Arc<OpCall>) -> Result<Arc<Function>> {
    let mut extents = Extents::default();
    match call.with_shapes(|shape| extents.outlined(shape)) {
        Some(outlined) => find(Key::Op(outlined), Origin::Op(call.clone()), extents),
        None => call.function(),
    }
}

/// A function of these parents.
pub(super) fn derived<'a>(
    derivation: Derivation,
    parents: impl IntoIterator<Item = &'a Arc<Modelled>>,
) -> Result<Arc<Function>> {
    let parents = SmallVec::<[_; 1]>::from_iter(parents.into_iter().cloned());
    let addresses = parents.iter().map(|parent| Arc::as_ptr(&parent.model).addr()).collect();
    let (key, extents) = (Key::Derived(derivation.clone(), addresses), parents[0].extents.clone());
    let are_alike = parents.iter().all(|parent| parent.extents == extents);
    let origin = Origin::Derived(derivation, parents);
    if are_alike { find(key, origin, extents) } else { origin.traced() }
}

fn find(key: Key, origin: Origin, extents: Extents) -> Result<Arc<Function>> {
    let Some(ends) = extents.ends().filter(|_| extents.len() > 0) else { return origin.traced() };
    let known = MODELS.with(|models| models.entries().get(&key).map(|(model, _)| model.clone()));
    let traced = Once::default();
    let model = match known {
        Some(model) => model,
        None => {
            // The real extents come first, so that an op that may single them out never sees any others.
            let function = traced.get_or_init(|| origin.traced()).clone()?;
            if !function.is_polymorphic {
                return Ok(function);
            }
            remember(key, &origin, ends)
        }
    };
    match model {
        Some(model) => Ok(Arc::new(Function::of_model(Modelled { model, extents, origin, traced }))),
        None => traced.get_or_init(|| origin.traced()).clone(),
    }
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

/// Resizes the stand-ins that a constant has for factors.
fn resized((value, dtype): (Literal, DType), extents: &Extents) -> (Literal, DType) {
    let (mantissa, exponent, sign) = value.re().integer_decode();
    let size = extents.resize().number(mantissa as usize) as f64 * 2_f64.powi(exponent.into());
    (Literal::Real(f64::from(sign) * size).cast(dtype), dtype)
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
        (outline == other).then_some(())?;
        let constants = constants.into_iter().zip(others).map(|(own, other)| {
            (own == other || resized(own, &ends[1]) == other).then_some((own.0, own.1, own != other))
        });
        let constants = constants.collect::<Option<_>>()?;
        Some(Self { samples: [greatest, least], outline: Arc::new(outline), constants })
    }
}

impl Modelled {
    /// The function for the stand-ins.
    pub fn sample(&self) -> &Function {
        &self.model.samples[0]
    }

    /// A type of the sample, with the real extents.
    pub fn resized(&self, ty: &Type) -> Type {
        self.extents.resize().ty(ty)
    }

    /// The function for the real extents.
    pub fn traced(&self) -> Result<&Arc<Function>> {
        self.traced.get_or_init(|| self.origin.traced()).as_ref().map_err(Clone::clone)
    }

    pub fn cached_bytes(&self) -> usize {
        self.model.outline.bytes()
    }

    /// `None` if the function must be compiled for its own shapes.
    pub fn tape(&self, usage: &Usage) -> Option<Result<Tape>> {
        templates::tape(self.model.outline.clone(), &self.particulars(), usage)
    }

    pub fn agrees_with_trace(&self) -> bool {
        let traced = self.traced().ok().and_then(|own| Outline::new(own.prototype(), self.extents.clone()));
        traced.is_some_and(|(outline, own)| outline == *self.model.outline && own == self.particulars())
    }

    fn particulars(&self) -> Particulars {
        let constants = self.model.constants.iter().map(|&(value, dtype, varies)| {
            if varies { resized((value, dtype), &self.extents) } else { (value, dtype) }
        });
        Particulars { extents: self.extents.clone(), constants: constants.collect() }
    }
}

impl Origin {
    fn parents(&self) -> &[Arc<Modelled>] {
        if let Self::Derived(_, parents) = self { parents } else { &[] }
    }

    fn traced(&self) -> Result<Arc<Function>> {
        match self {
            Self::Op(call) => call.function(),
            Self::Derived(derivation, parents) => {
                let parents = parents.iter().map(|parent| parent.traced().cloned());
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
