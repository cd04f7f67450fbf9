//! Finds the [`Function`] for a call of an op or a graph. The caches are thread-local, so threads never contend.

use std::cell::{Cell, OnceCell, RefCell};
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use primula_cpu::Tape;
use rustc_hash::FxBuildHasher;

use super::cache::{Cache, Entries, Limits};
use super::{Function, Settings, templates};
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

/// An op instantiated for one signature. Its function takes each literal as a scalar of the type that the op expects.
pub(crate) struct OpInstance {
    pub op: Op,
    /// The element type of each input of the function.
    pub dtypes: SmallVec<[DType; 8]>,
    /// Whether literals alone set the types of its results.
    pub is_weak: bool,
    /// The function's tape, if a template gave it for a call that needed nothing else. The graph, which is larger, was then dropped.
    pub tape: Option<Tape>,
    function: OnceCell<Arc<Function>>,
    roles: &'static Roles,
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

impl OpInstance {
    /// Traces the op again, if only its tape was kept.
    #[inline]
    pub fn function(&self) -> Result<&Arc<Function>> {
        if let Some(function) = self.function.get() {
            return Ok(function);
        }
        let (graph, _) = traced(self.roles, &self.op, &self.operands)?;
        Ok(self.function.get_or_init(|| Function::of_op(graph, &self.op)))
    }
}

/// Finds or creates the instance of an op. For a new one, `needs_only_tape` says whether this call will do nothing with its graph
/// but run it.
#[inline]
pub(crate) fn op<'a>(
    roles: &'static Roles,
    target: &Target,
    operands: impl Iterator<Item = OperandKey<&'a Type>> + Clone,
    needs_only_tape: impl Fn(&Graph) -> bool,
) -> Result<Rc<OpInstance>> {
    let mut state = FxBuildHasher.build_hasher();
    (std::ptr::from_ref(roles), target).hash(&mut state);
    operands.clone().for_each(|operand| operand.hash(&mut state));
    let fits = |found: &Rc<OpInstance>| {
        std::ptr::eq(found.roles, roles)
            && found.target == *target
            && found.operands.len() == operands.clone().count()
            && found.operands.iter().zip(operands.clone()).all(|(own, other)| own.map(|ty| ty) == other)
    };
    if let Some(found) = INSTANCES.with_borrow_mut(|cache| cache.get(&state.finish()).cloned()).filter(fits) {
        return Ok(found);
    }
    let operands = operands.map(|operand| operand.map(|&ty| ty.clone())).collect();
    let (made, bytes) = instantiate(roles, target, operands, &needs_only_tape)?;
    let _evicted = INSTANCES.with_borrow_mut(|cache| cache.insert(state.finish(), made.clone(), bytes));
    Ok(made)
}

/// The function that adds two arrays of type `ty`.
pub(crate) fn sum(roles: &'static Roles, ty: &Type) -> Result<Arc<Function>> {
    let operands = std::iter::repeat_n(OperandKey::Typed(ty), 2);
    op(roles, &Target::Operator(Operator::Add), operands, |_| false)?.function().cloned()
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

/// Also returns the bytes that the instance may come to hold.
#[cold]
fn instantiate(
    roles: &'static Roles,
    target: &Target,
    operands: Vec<OperandKey<Type>>,
    needs_only_tape: &dyn Fn(&Graph) -> bool,
) -> Result<(Rc<OpInstance>, usize)> {
    let op = match target {
        Target::Op(op) => op.clone(),
        Target::Operator(operator) => roles.operator(*operator)?,
    };
    let (graph, is_weak) = traced(roles, &op, &operands)?;
    let dtypes = graph.inputs().map(|input| graph.nodes.ty(input).dtype()).collect();
    let (bytes, usage) = (graph.cached_bytes(&mut |_| true), Settings::eager().usage(Vec::new()));
    let tape = needs_only_tape(&graph).then(|| templates::tape(&graph, &usage)).flatten().transpose()?;
    let function = if tape.is_some() { OnceCell::new() } else { Function::of_op(graph, &op).into() };
    Ok((
        Rc::new(OpInstance { op, dtypes, is_weak, tape, function, roles, target: target.clone(), operands }),
        bytes,
    ))
}

/// The graph of one call, and whether its results are weakly typed.
fn traced(roles: &'static Roles, op: &Op, operands: &[OperandKey<Type>]) -> Result<(Graph, bool)> {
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
