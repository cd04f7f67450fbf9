//! Finds the [`Function`] for a call of an op or a graph. The caches are thread-local, so threads never contend.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use rustc_hash::FxBuildHasher;

use super::cache::{Cache, Entries, Limits};
use super::{Function, Settings};
use crate::declare::{Given, Op, Operator, Roles, Signature};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::{Arg, Target, Var, apply, build, declare};

const OPS: Limits = Limits::bytes(64 << 20);
const GRAPHS: Limits = Limits { entries: 32, bytes: 64 << 20 };

/// An operand's part of a cache key. A literal's value is left out, so that a new value does not recompile the op.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum OperandKey<T> {
    Typed(T),
    /// A weakly typed array, which promotes as a literal does.
    Weak(T),
    Literal(Kind),
}

/// An op instantiated for one signature.
pub(crate) struct OpInstance {
    pub function: Arc<Function>,
    pub op: Op,
    /// Whether literals alone set the types of its results.
    pub is_weak: bool,
    target: Target,
    operands: Vec<OperandKey<Type>>,
}

/// The function of a caller's graph.
#[derive(Clone)]
struct Called {
    function: Arc<Function>,
    /// The outputs of that graph, which are gone once the caller has dropped it.
    outputs: Weak<[ValueId]>,
}

thread_local! {
    /// Keyed by the hash of the roles, the target and the operands.
    static INSTANCES: RefCell<Entries<u64, Rc<OpInstance>>> = RefCell::new(Entries::new(OPS));
    /// Keyed by the addresses of the graph's nodes and outputs. The entry holds both, so they cannot be reused.
    static FUNCTIONS: Cache<(usize, usize), Called> = Cache::new(GRAPHS);
    static COMPILATIONS: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn count_compilation() {
    COMPILATIONS.set(COMPILATIONS.get() + 1);
}

/// How many tapes this thread has compiled for eager calls.
pub(crate) fn compilations() -> usize {
    COMPILATIONS.get()
}

impl<T> OperandKey<T> {
    fn map<'a, U>(&'a self, f: impl FnOnce(&'a T) -> U) -> OperandKey<U> {
        match self {
            Self::Typed(ty) => OperandKey::Typed(f(ty)),
            Self::Weak(ty) => OperandKey::Weak(f(ty)),
            Self::Literal(kind) => OperandKey::Literal(*kind),
        }
    }
}

/// Finds or creates the instance of an op. Its function takes each literal as a scalar of the type that the op expects.
#[inline]
pub(crate) fn op<'a>(
    roles: &'static Roles,
    target: &Target,
    operands: impl Iterator<Item = OperandKey<&'a Type>> + Clone,
) -> Result<Rc<OpInstance>> {
    let mut state = FxBuildHasher.build_hasher();
    (std::ptr::from_ref(roles), target).hash(&mut state);
    operands.clone().for_each(|operand| operand.hash(&mut state));
    let fits = |found: &Rc<OpInstance>| {
        std::ptr::eq(found.function.graph.roles, roles)
            && found.target == *target
            && found.operands.len() == operands.clone().count()
            && found.operands.iter().zip(operands.clone()).all(|(own, other)| own.map(|ty| ty) == other)
    };
    if let Some(found) = INSTANCES.with_borrow_mut(|cache| cache.get(&state.finish()).cloned()).filter(fits) {
        return Ok(found);
    }
    let made = Rc::new(instantiate(roles, target, &Vec::from_iter(operands))?);
    let bytes = made.function.graph.cached_bytes(&mut |_| true);
    let _evicted = INSTANCES.with_borrow_mut(|cache| cache.insert(state.finish(), made.clone(), bytes));
    Ok(made)
}

/// The function that adds two arrays of type `ty`.
pub(crate) fn sum(roles: &'static Roles, ty: &Type) -> Result<Arc<Function>> {
    let add = op(roles, &Target::Operator(Operator::Add), std::iter::repeat_n(OperandKey::Typed(ty), 2))?;
    Ok(add.function.clone())
}

pub(crate) fn graph(graph: &Graph) -> Result<Arc<Function>> {
    let key = (Arc::as_ptr(&graph.nodes).addr(), Arc::as_ptr(&graph.outputs).addr());
    FUNCTIONS.with(|cache| {
        let make = || {
            // Constants weigh nothing while the caller's own graph holds them, so no entry may outlast that graph for long.
            let _dropped = cache.entries().remove_if(|called| called.outputs.strong_count() == 0);
            let copy = Graph { outputs: graph.outputs[..].into(), ..graph.clone() };
            let function = Arc::new(Function::new(copy, None, Settings::default()));
            Ok((
                Called { function, outputs: Arc::downgrade(&graph.outputs) },
                graph.cached_bytes(&mut |_| false),
            ))
        };
        Ok(cache.get_or_weigh(key, make)?.function)
    })
}

#[cold]
fn instantiate(roles: &'static Roles, target: &Target, operands: &[OperandKey<&Type>]) -> Result<OpInstance> {
    let op = match target {
        Target::Op(op) => op.clone(),
        Target::Operator(operator) => roles.operator(*operator)?,
    };
    let operands = Vec::from_iter(operands.iter().map(|operand| operand.map(|&ty| ty.clone())));
    let given = Vec::from_iter(operands.iter().map(|operand| match operand {
        OperandKey::Typed(ty) => Given::Typed(ty.dtype()),
        OperandKey::Weak(ty) => Given::Literal(ty.dtype().kind()),
        OperandKey::Literal(kind) => Given::Literal(*kind),
    }));
    // If this fails, so does the call below, with its operands in the message.
    let wanted = Signature::resolve(&op, &given).ok().map(|signature| signature.operands);
    let mut is_weak = false;
    let graph = build(roles, || {
        let args = operands.iter().enumerate().map(|(position, operand)| {
            let ty = match operand {
                OperandKey::Typed(ty) | OperandKey::Weak(ty) => ty.clone(),
                OperandKey::Literal(kind) => {
                    Type::new(wanted.as_ref().map_or(kind.default_dtype(), |all| all[position]), [])
                }
            };
            Arg::Var(Var::new(declare([ty])[0]).weak_if(!matches!(operand, OperandKey::Typed(_))))
        });
        let applied = apply(&op.clone().into(), &Vec::from_iter(args))?;
        is_weak = applied.is_weak;
        Ok(applied.values.to_vec())
    })?;
    let function = Arc::new(Function::new(
        graph,
        Some(op.clone()),
        Settings { name: Some(op.rule().name()), ..Settings::eager() },
    ));
    Ok(OpInstance { function, op, is_weak, target: target.clone(), operands })
}
