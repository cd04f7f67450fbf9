//! An eager value with its op set erased, and calls of ops and graphs on such values.

use std::any::Any;
use std::borrow::Cow;
use std::fmt::Display;
use std::panic::Location;
use std::sync::{Arc, Mutex, PoisonError};

use super::array::{Array, Dispatcher};
use crate::autograd::Executor;
use crate::compile::Function;
use crate::compile::signatures::{self, OperandKey};
use crate::declare::Roles;
use crate::prelude::*;
use crate::trace::{Arg, Callee, Computed, Target};

#[derive(Clone)]
pub(super) struct Handle {
    pub(super) state: State,
    /// Whether the value is weakly typed: literals alone set its type, as for a `Var`.
    pub(super) is_weak: bool,
}

#[derive(Clone)]
pub(super) enum State {
    Fixed(Array),
    /// Clones of a leaf share this cell, so they all see each array that `set` stores.
    Leaf(Arc<Mutex<Array>>),
    /// An error with a guess at the type, so that code that asks for an extent can continue until the error is read.
    Failed(Arc<(Error, Type)>),
}

impl Handle {
    #[inline]
    pub(super) fn new(array: Result<Array>) -> Self {
        array.map_or_else(
            |error| Self::failed(error, Type::f64([])),
            |array| Self { state: State::Fixed(array), is_weak: false },
        )
    }

    fn failed(error: Error, ty: Type) -> Self {
        Self { state: State::Failed(Arc::new((error, ty))), is_weak: false }
    }

    #[inline]
    pub(super) fn array(&self) -> Result<Cow<'_, Array>> {
        match &self.state {
            State::Fixed(array) => Ok(Cow::Borrowed(array.current())),
            State::Leaf(shared) => {
                Ok(Cow::Owned(shared.lock().unwrap_or_else(PoisonError::into_inner).clone()))
            }
            State::Failed(failure) => Err(failure.0.clone()),
        }
    }

    /// Converts any operand that is not traced.
    pub(super) fn of(arg: &Arg) -> Self {
        let is_weak = arg.is_weak() || arg.literal().is_some();
        Self { is_weak, ..Self::new(array_of(arg).map(Cow::into_owned)) }
    }
}

impl Computed for Handle {
    fn check(&self) -> Result<()> {
        self.array().map(drop)
    }

    fn ty(&self) -> Type {
        match (&self.state, self.array()) {
            (State::Failed(failure), _) => failure.1.clone(),
            (_, array) => array.map_or_else(|_| Type::f64([]), |array| array.ty().clone()),
        }
    }

    fn is_weak(&self) -> bool {
        self.is_weak
    }

    fn to_constant(&self) -> Result<Tensor> {
        let array = self.array()?;
        ensure!(
            array.level().is_none(),
            "this eager value requires a gradient, which a trace would lose; `detach` it, or make it an input and \
             `call` the graph on it"
        );
        Ok(array.tensor()?.into_owned())
    }
}

fn array_of<'a>(arg: &Arg<'a>) -> Result<Cow<'a, Array>> {
    let tensor = match arg {
        &Arg::Eager(handle) => {
            return (handle as &dyn Any).downcast_ref::<Handle>().expect("no other type is computed").array();
        }
        Arg::Tensor(tensor) => tensor.clone(),
        Arg::Constant(constant) => constant.evaluate()?,
        Arg::Literal(literal) => Tensor::of_literal(*literal, literal.kind().default_dtype()),
        Arg::Var(_) | Arg::Tangent(_) | Arg::Lane(..) => unreachable!("such an operand decides the mode"),
    };
    Ok(Cow::Owned(Array::Plain(tensor)))
}

/// Runs an op.
pub(super) fn apply<const N: usize>(roles: &'static Roles, callee: &Callee, args: &[Arg]) -> [Handle; N] {
    let (mut results, mut count) = ([const { None }; N], 0);
    let outcome = run_op(roles, callee, args, &mut |array| {
        results[count] = Some(array);
        count += 1;
    });
    match outcome {
        Ok(is_weak) => {
            results.map(|array| Handle { state: State::Fixed(array.expect("the op has N outputs")), is_weak })
        }
        Err(error) => {
            let (error, types) =
                (callee.location.into_iter().fold(error, Error::or_at), likely_types(roles, callee, args));
            std::array::from_fn(|at| Handle::failed(error.clone(), types[at % types.len()].clone()))
        }
    }
}

/// The types of the results of an op that has failed. They are exact unless the operands' types were the cause.
#[cold]
fn likely_types(roles: &'static Roles, callee: &Callee, args: &[Arg]) -> Vec<Type> {
    let types = Vec::from_iter(
        args.iter().map(|arg| if let Arg::Eager(handle) = arg { handle.ty() } else { Handle::of(arg).ty() }),
    );
    let keys = types.iter().zip(args).map(|(ty, arg)| key(arg, Some(ty).filter(|_| arg.literal().is_none())));
    let exact = signatures::op(roles, &callee.target, keys)
        .and_then(|instance| Ok(instance.function.graph()?.output_types()));
    exact.unwrap_or_else(|_| {
        vec![types.iter().rev().max_by_key(|ty| ty.rank()).cloned().unwrap_or_else(|| Type::f64([]))]
    })
}

/// A literal has no type yet.
#[inline]
fn key<'a>(arg: &Arg, ty: Option<&'a Type>) -> OperandKey<&'a Type> {
    match ty {
        None => OperandKey::Literal(arg.literal().map_or(Kind::Bool, Literal::kind)),
        Some(ty) if arg.is_weak() => OperandKey::Weak(ty),
        Some(ty) => OperandKey::Typed(ty),
    }
}

/// Runs an op, and passes each result to `result`. Returns whether the results are weakly typed.
fn run_op(
    roles: &'static Roles,
    callee: &Callee,
    args: &[Arg],
    result: &mut dyn FnMut(Array),
) -> Result<bool> {
    // A literal becomes an array only once the op's signature has fixed its type.
    let mut arrays = SmallVec::<[_; 3]>::new();
    for arg in args {
        arrays.push(if arg.literal().is_some() { None } else { Some(array_of(arg)?) });
    }
    let shapes = arrays.iter().zip(args).map(|(array, arg)| key(arg, array.as_ref().map(|array| array.ty())));
    let instance = signatures::op(roles, &callee.target, shapes)?;

    let mut operands = SmallVec::<[&Array; 4]>::new();
    for ((array, arg), &dtype) in arrays.iter_mut().zip(args).zip(&instance.dtypes) {
        if let Some(literal) = arg.literal() {
            literal.check_fits(dtype).map_err(|error| error.within(instance.call.op.call(args)))?;
            *array = Some(Cow::Owned(Array::Plain(Tensor::of_literal(literal, dtype))));
        }
        array.iter().for_each(|array| operands.push(array));
    }
    Dispatcher::new(roles, callee.location).run(&instance.function, &operands, result)?;
    Ok(instance.function.is_weak)
}

/// The arrays of `given`, which must have these types. A weakly typed value is converted if the type can hold it.
pub(super) fn fitted<D: Display>(
    dispatcher: &mut Dispatcher,
    noun: &str,
    label: impl Fn(usize) -> D,
    given: &[Handle],
    types: &[Type],
) -> Result<Vec<Array>> {
    given.iter().try_for_each(Handle::check)?;
    Type::check_count(noun, given.len(), types)?;
    let arrays = given.iter().zip(types).enumerate().map(|(position, (handle, ty))| {
        let (mut array, own) = (handle.array()?.into_owned(), handle.ty());
        if handle.is_weak && own.dtype() != ty.dtype() && own.dtype().kind() <= ty.dtype().kind() {
            let target = Target::Op(dispatcher.roles.convert((ty.dtype(),))?);
            let convert = signatures::op(dispatcher.roles, &target, [OperandKey::Typed(&own)].into_iter())?;
            array = dispatcher.results(&convert.function, &[&array])?.remove(0);
        }
        ty.check_is(noun, label(position), array.ty()).map(|()| array)
    });
    arrays.collect()
}

/// Runs a graph as one call.
#[track_caller]
pub(super) fn call(roles: &'static Roles, function: &Function, inputs: &[Handle]) -> Vec<Handle> {
    let (graph, caller) = (function.prototype(), Location::caller());
    let dispatcher = &mut Dispatcher::new(roles, Some(caller));
    let mut results = Vec::new();
    let mut push = |array| results.push(Handle::new(Ok(array)));
    let inputs = fitted(dispatcher, "input", |position| position, inputs, &graph.input_types());
    match inputs.and_then(|inputs| dispatcher.run(function, &Vec::from_iter(&inputs), &mut push)) {
        Ok(()) => results,
        Err(error) => {
            let error = error.within("call").or_at(caller);
            graph.output_types().into_iter().map(|ty| Handle::failed(error.clone(), ty)).collect()
        }
    }
}
