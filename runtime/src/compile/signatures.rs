//! Finds the [`Function`] for a call of an op or a graph. The caches are thread-local, so threads never contend.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use rustc_hash::FxBuildHasher;

use super::cache::{Cache, Entries, Limits};
use super::{Function, Settings, model};
use crate::declare::{Given, Op, Operator, Roles, Signature};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::{Arg, Target, Var, apply, build, declare, is_polymorphic};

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

/// An op with the signature of one call.
#[derive(Clone)]
pub(crate) struct OpCall {
    pub op: Op,
    roles: &'static Roles,
    operands: SmallVec<[OperandKey<Type>; 2]>,
}

/// An op instantiated for one signature.
pub(crate) struct OpInstance {
    pub call: OpCall,
    /// It takes each literal as a scalar of the type that the op expects.
    pub function: Arc<Function>,
    /// The element type of each input of the function.
    pub dtypes: SmallVec<[DType; 8]>,
    target: Target,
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

impl PartialEq for OpCall {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.roles, other.roles) && self.op == other.op && self.operands == other.operands
    }
}

impl Eq for OpCall {}

impl Hash for OpCall {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.op, &self.operands).hash(state);
    }
}

/// Finds or creates the instance of an op.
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
        std::ptr::eq(found.call.roles, roles)
            && found.target == *target
            && found.call.operands.len() == operands.clone().count()
            && found.call.operands.iter().zip(operands.clone()).all(|(own, other)| own.map(|ty| ty) == other)
    };
    if let Some(found) = INSTANCES.with_borrow_mut(|cache| cache.get(&state.finish()).cloned()).filter(fits) {
        return Ok(found);
    }
    let operands = operands.map(|operand| operand.map(|&ty| ty.clone())).collect();
    let made = instantiate(roles, target, operands)?;
    let bytes = made.function.cached_bytes();
    let _evicted = INSTANCES.with_borrow_mut(|cache| cache.insert(state.finish(), made.clone(), bytes));
    Ok(made)
}

/// The function that adds two arrays of type `ty`.
pub(crate) fn sum(roles: &'static Roles, ty: &Type) -> Result<Arc<Function>> {
    let operands = std::iter::repeat_n(OperandKey::Typed(ty), 2);
    Ok(op(roles, &Target::Operator(Operator::Add), operands)?.function.clone())
}

pub(crate) fn graph(graph: &Graph) -> Result<Arc<Function>> {
    let key = (Arc::as_ptr(&graph.nodes).addr(), Arc::as_ptr(&graph.outputs).addr());
    FUNCTIONS.with(|cache| {
        let make = || {
            // Constants weigh nothing while the caller's own graph holds them, so no entry may outlast that graph for long.
            let _dropped = cache.entries().remove_if(|called| called.outputs.strong_count() == 0);
            let copy = Graph { outputs: graph.outputs[..].into(), ..graph.clone() };
            let function = Arc::new(Function::new(copy, Settings::default()));
            Ok((
                Called { function, outputs: Arc::downgrade(&graph.outputs) },
                graph.cached_bytes(&mut |_| false),
            ))
        };
        Ok(cache.get_or_weigh(key, make)?.function)
    })
}

#[cold]
fn instantiate(
    roles: &'static Roles,
    target: &Target,
    operands: SmallVec<[OperandKey<Type>; 2]>,
) -> Result<Rc<OpInstance>> {
    let op = match target {
        Target::Op(op) => op.clone(),
        Target::Operator(operator) => roles.operator(*operator)?,
    };
    let call = OpCall { op, roles, operands };
    let function = model::of_op(&call)?;
    let graph = function.prototype();
    let dtypes = graph.inputs().map(|input| graph.nodes.ty(input).dtype()).collect();
    Ok(Rc::new(OpInstance { call, function, dtypes, target: target.clone() }))
}

impl OpCall {
    /// The same call with other shapes for its operands, and for the parameters of an op that is shape-polymorphic.
    pub(super) fn with_shapes(&self, mut other: impl FnMut(&Shape) -> Option<Shape>) -> Option<Self> {
        let mut call = self.clone();
        for operand in &mut call.operands {
            if let OperandKey::Typed(ty) | OperandKey::Weak(ty) = operand {
                *ty = ty.with_shape(other(ty.shape())?);
            }
        }
        Some(Self { op: self.op.with_shapes(&mut other)?, ..call })
    }

    /// Traces the call.
    pub fn function(&self) -> Result<Arc<Function>> {
        let (outcome, is_polymorphic) = is_polymorphic(|| traced(self));
        let (graph, is_weak) = outcome?;
        let options = Settings { name: Some(self.op.rule().name()), ..Settings::eager() };
        let mut function = Function::traced(graph, options, is_polymorphic);
        (function.op, function.is_weak) = (Some(self.op.clone()), is_weak);
        Ok(Arc::new(function))
    }
}

/// The graph of one call, and whether its results are weakly typed.
fn traced(OpCall { op, roles, operands }: &OpCall) -> Result<(Graph, bool)> {
    let given = Vec::from_iter(operands.iter().map(|operand| match operand {
        OperandKey::Typed(ty) => Given::Typed(ty.dtype()),
        OperandKey::Weak(ty) => Given::Literal(ty.dtype().kind()),
        OperandKey::Literal(kind) => Given::Literal(*kind),
    }));
    // If this fails, so does the call below, with its operands in the message.
    let wanted = Signature::resolve(op, &given).ok().map(|signature| signature.operands);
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
    Ok((graph, is_weak))
}
