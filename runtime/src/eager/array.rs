//! An eager array: a tensor wrapped in a layer for each derivative that tracks it.
//!
//! A call strips the highest layer and runs a function on the arrays below: either the JVP, or the function itself
//! while saving residuals. A backward pass also runs on the arrays below. So lower layers differentiate the higher
//! ones, there is no perturbation confusion between derivatives, and no history can refer to itself.

use std::borrow::Cow;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use primula_cpu::TapeExt;
use primula_ir::Site;

use super::view::{View, rearranged, run_through};
use crate::autograd::{self, Executor, Outputs};
use crate::compile::{Flags, Function, signatures};
use crate::debug::{Sourced, finds_nans};
use crate::declare::Roles;
use crate::graph::{Fixpoints, Need};
use crate::prelude::*;
use crate::trace::scope::{DerivativeLevel, Level, floor};
use crate::transform::interpret::Array as _;

pub(super) type Link = autograd::Link<Array, GradSlot>;

/// An immutable tensor with its derivative layers.
#[derive(Clone)]
pub enum Array {
    Plain(Tensor),
    View(Arc<View>),
    /// The result of a call inside `find_nans`.
    Sourced(Sourced),
    Layered(Arc<Layer>),
}

pub struct Layer {
    tier: DerivativeLevel,
    below: Array,
    mark: Mark,
}

pub(super) enum Mark {
    History(Link),
    Tangent(Array),
    /// A tangent for which a rule is missing. It is an error to read it.
    Unknown(Error),
}

/// The accumulated gradient of a leaf.
#[derive(Default)]
pub(super) struct GradSlot(Mutex<Option<Array>>);

impl GradSlot {
    pub fn lock(&self) -> MutexGuard<'_, Option<Array>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Array {
    #[inline]
    pub(super) fn under(self, tier: &DerivativeLevel, mark: Option<Mark>) -> Self {
        match mark {
            Some(mark) => Self::Layered(Arc::new(Layer { tier: tier.clone(), below: self, mark })),
            None => self,
        }
    }

    /// The tensor that holds the elements, and for a view perhaps others.
    #[inline]
    pub(super) fn source(&self) -> &Tensor {
        let mut array = self;
        loop {
            match array {
                Self::Plain(tensor) => return tensor,
                Self::View(view) => return &view.source,
                Self::Sourced(sourced) => return sourced.tensor(),
                Self::Layered(layer) => array = &layer.below,
            }
        }
    }

    #[inline]
    pub(super) fn view(&self) -> Option<&View> {
        if let Self::View(view) = self.bottom() { Some(view) } else { None }
    }

    #[inline]
    pub(super) fn ty(&self) -> &Type {
        self.view().map_or_else(|| self.source().type_ref(), |view| &view.ty)
    }

    /// The elements in row-major order, which for a view are a copy.
    #[inline]
    pub(super) fn tensor(&self) -> Result<Cow<'_, Tensor>> {
        if let Self::View(view) = self.bottom() {
            view.tensor().map(Cow::Owned)
        } else {
            Ok(Cow::Borrowed(self.source()))
        }
    }

    /// The array below every layer.
    #[inline]
    pub(super) fn bottom(&self) -> &Self {
        self.split(0).0
    }

    /// Fails if the array was computed inside `find_nans` and has a NaN. `noun` names it in that error.
    #[inline]
    pub(super) fn checked(&self, noun: &str) -> Result<&Self> {
        if let Self::Sourced(sourced) = self.bottom() {
            sourced.check(noun)?;
        }
        Ok(self)
    }

    /// The tier of the highest layer.
    #[inline]
    fn tier(&self) -> Option<&DerivativeLevel> {
        if let Self::Layered(layer) = self { Some(&layer.tier) } else { None }
    }

    #[inline]
    pub(super) fn level(&self) -> Option<Level> {
        self.tier().map(|tier| tier.level)
    }

    /// The array without the layers of closures that have ended. A value has such layers if it escaped from a closure.
    #[inline]
    pub(super) fn current(&self) -> &Self {
        let mut array = self;
        while let Self::Layered(layer) = array
            && layer.tier.has_ended()
        {
            array = &layer.below;
        }
        array
    }

    /// The array below `level`, and the mark at `level`. Any higher layer belongs to a closure that has ended.
    #[inline]
    pub(super) fn split(&self, level: Level) -> (&Self, Option<&Mark>) {
        let mut array = self;
        while let Self::Layered(layer) = array
            && layer.tier.level >= level
        {
            array = &layer.below;
            if layer.tier.level == level {
                return (array, Some(&layer.mark));
            }
        }
        (array, None)
    }
}

impl Mark {
    #[inline]
    pub fn link(&self) -> Option<&Link> {
        if let Self::History(link) = self { Some(link) } else { None }
    }

    pub fn tangent(&self) -> Result<Option<&Array>> {
        match self {
            Self::Tangent(tangent) => Ok(Some(tangent)),
            Self::Unknown(error) => Err(error.clone()),
            Self::History(_) => Ok(None),
        }
    }
}

/// The eager executor. It dispatches a call through each layer of the operands, and then runs a tape.
pub(super) struct Dispatcher {
    pub roles: &'static Roles,
    floor: Level,
    finds_nans: bool,
    /// The source location to report if a later backward pass fails on this call.
    pub location: Option<&'static Location<'static>>,
}

impl Dispatcher {
    #[inline]
    pub fn new(roles: &'static Roles, location: Option<&'static Location<'static>>) -> Self {
        Self { roles, floor: floor(), finds_nans: finds_nans(), location }
    }

    pub fn results(&mut self, function: &Function, operands: &[&Array]) -> Result<Outputs<Array>> {
        let mut results = Outputs::new();
        self.run(function, operands, &mut |result| results.push(result))?;
        Ok(results)
    }

    pub fn add(&mut self, total: Option<&Array>, term: Array) -> Result<Array> {
        let Some(total) = total else { return Ok(term) };
        Ok(self.results(&*signatures::sum(self.roles, term.ty())?, &[total, &term])?.remove(0))
    }

    /// Runs a function on arrays with no layer that counts, and notes where each result comes from.
    #[cold]
    fn run_with_sources(
        &self,
        function: &Function,
        operands: &[&Array],
        result: &mut dyn FnMut(Array),
    ) -> Result<()> {
        let inputs = operands.iter().map(|operand| match operand.bottom() {
            Array::Sourced(sourced) => Ok(sourced.clone()),
            plain => Ok(Sourced::new(plain.tensor()?.into_owned())),
        });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let site =
            self.location.map_or(Site::UNKNOWN, |at| Site::new(function.options.name.unwrap_or("call"), at));
        let (graph, mut outputs) = (function.graph()?, 0..);
        function.tape()?.run_each(&Vec::from_iter(inputs.iter().map(Sourced::tensor)), |tensor| {
            let output = outputs.next().unwrap_or_default();
            result(Array::Sourced(Sourced::of_call(graph, site, &inputs, output, tensor)));
        })
    }

    fn push_forward(
        &mut self,
        function: &Function,
        tier: &DerivativeLevel,
        primals: &[&Array],
        marks: &[Option<&Mark>],
        result: &mut dyn FnMut(Array),
    ) -> Result<()> {
        let (mut operands, mut is_active) = (SmallVec::<[_; 4]>::from_slice(primals), Flags::new());
        for (input, mark) in function.prototype().inputs().zip(marks) {
            let tangent = mark.map_or(Ok(None), Mark::tangent).or_else(|error| {
                let (graph, fixpoints) = (function.prototype(), &mut Fixpoints::default());
                let is_read =
                    graph.needed(Need::Tangents, &vec![true; graph.outputs.len()], fixpoints)[input];
                if is_read { Err(error) } else { Ok(None) }
            })?;
            is_active.push(tangent.is_some());
            operands.extend(tangent);
        }
        if !is_active.contains(&true) {
            return self.run(function, primals, result);
        }
        let jvp = function.jvp(is_active)?;
        let mut values = self.results(&jvp.function, &operands)?;
        let mut tangents = Outputs::from_iter(values.drain(jvp.tangents.len()..)).into_iter();
        for (value, is_given) in values.into_iter().zip(&jvp.tangents) {
            let mark = match is_given {
                Ok(is_given) => is_given.then(|| tangents.next()).flatten().map(Mark::Tangent),
                Err(error) => {
                    Some(Mark::Unknown(self.location.into_iter().fold(error.clone(), Error::or_at)))
                }
            };
            result(value.under(tier, mark));
        }
        Ok(())
    }
}

impl Executor for Dispatcher {
    type Array = Array;
    type Slot = GradSlot;

    fn fuses(&self) -> bool {
        !self.finds_nans
    }

    fn locate(&mut self, location: Option<&'static Location<'static>>) {
        self.location = location;
    }

    fn check(&self, gradient: &Array) -> Result<()> {
        gradient.checked("a gradient").map(drop)
    }

    fn type_of(&self, array: &Array) -> Type {
        array.ty().clone()
    }

    fn array(&mut self, tensor: Tensor) -> Result<Array> {
        Ok(Array::Plain(tensor))
    }

    fn run(&mut self, function: &Function, operands: &[&Array], result: &mut dyn FnMut(Array)) -> Result<()> {
        let highest = operands.iter().filter_map(|operand| operand.tier()).max_by_key(|tier| tier.level);
        let Some(tier) = highest.filter(|tier| tier.level >= self.floor) else {
            if self.finds_nans {
                return self.run_with_sources(function, operands, result);
            }
            if let Some(array) = rearranged(function, operands) {
                result(array);
                return Ok(());
            }
            if operands.iter().any(|operand| operand.view().is_some()) {
                return run_through(function, operands)
                    .map(|tensors| tensors.into_iter().map(Array::Plain).for_each(result));
            }
            let mut tensors = SmallVec::<[_; 4]>::new();
            operands.iter().for_each(|operand| tensors.push(operand.source()));
            return function.tape()?.run_each(&tensors, |tensor| result(Array::Plain(tensor)));
        };
        let (mut below, mut marks) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
        for (array, mark) in operands.iter().map(|operand| operand.split(tier.level)) {
            below.push(array);
            marks.push(mark);
        }
        if marks.iter().flatten().any(|mark| mark.link().is_none()) {
            return self.push_forward(function, tier, &below, &marks, result);
        }
        let (links, location) = (marks.iter().map(|mark| mark.and_then(Mark::link)), self.location);
        autograd::record(self, function, &below, links, location, |array, link| {
            result(array.under(tier, link.map(Mark::History)))
        })
    }

    fn accumulate(&mut self, slot: &GradSlot, gradient: Array) -> Result<()> {
        // Compare and swap. The lock is not held while adding, since a thread that waits in rayon may steal another
        // backward pass.
        let address =
            |held: &Option<Array>| held.as_ref().map(|array| std::ptr::from_ref(array.source().data()));
        loop {
            let earlier = slot.lock().clone();
            let total = self.add(earlier.as_ref(), gradient.clone())?;
            let mut held = slot.lock();
            if address(&held) == address(&earlier) {
                *held = Some(total);
                return Ok(());
            }
        }
    }
}
