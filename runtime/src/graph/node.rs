//! What a graph's nodes compute: calls of ops, and the hashing and equality of definitions for CSE.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use primula_ir::{Class, Operation, Program, catch_panic};
use rustc_hash::FxBuildHasher;

use super::{Def, Graph, Region};
use crate::debug::is_print;
use crate::declare::{ArrayArgs, Inputs, Jvp, Op, Preparation, Roles, Storage, Unread};
use crate::prelude::*;
use crate::trace::scope::unscoped;

/// The result types of a node.
pub(crate) type Types = SmallVec<[Type; 1]>;

/// The per-definition data that CSE uses.
#[derive(Default)]
pub struct Identity {
    /// Whether the node is or contains a call with a `vjp!`. Such a block need not be linear (it may clip the
    /// gradient), so each call must get its own cotangent. Until the last derivative has been taken, the node is
    /// neither merged by CSE nor hoisted out of a loop.
    pub(crate) is_distinct: bool,
    /// Whether the node is or contains a print. It is then never merged, folded, hoisted or dropped as dead code.
    pub(crate) has_effect: bool,
    pub(super) hash: u64,
}

/// An op, instantiated for the types of its operands.
pub struct Call {
    pub(crate) op: Op,
    pub(crate) operands: SmallVec<[Type; 2]>,
    pub(crate) body: Body,
    /// `Some` if the call scales a tangent, and so must preserve that tangent's zeros.
    pub(crate) strong: Option<Box<Strong>>,
}

/// The strong-zero data of a guarded call. An elementwise program or a composite's body already contains the guards.
/// Each back end guards a contraction itself.
pub(crate) struct Strong {
    /// The sorted positions of the operands whose zeros override an infinity or a NaN.
    pub operands: Vec<usize>,
    /// The same call with no guards.
    pub plain: Arc<Def>,
    /// Equivalent graphs of unguarded ops for a foreign runtime to try, built on first use.
    pub expansions: OnceLock<Vec<Graph>>,
}

pub(crate) enum Body {
    /// The lane and scalar forms. Operands broadcast to the shape of the results.
    Elementwise(Arc<Program>),
    Composite(Graph),
    /// The derivative of an op that has a `vjp!`, instead of the op itself.
    Linearized(Linearized),
    Array {
        run: ArrayKernel,
        class: Option<Class>,
    },
}

/// An array kernel with its type arguments, and what its `prepare!` gave.
#[derive(Clone)]
pub(crate) struct ArrayKernel {
    pub function: fn(&Op, &[DType], &mut ArrayArgs<'_>) -> Result<()>,
    pub type_args: SmallVec<[DType; 8]>,
    pub preparation: Option<Arc<Preparation>>,
}

fn new_def(operation: Operation<Graph>, results: Types, hash: u64, is_distinct: bool) -> Arc<Def> {
    let has_effect = match &operation {
        Operation::Call(call) if let Body::Composite(body) = &call.body => body.has_effects(),
        Operation::Call(call) => is_print(&call.op),
        Operation::Region(region) => region.has_effects(),
        _ => false,
    };
    Arc::new(Def { operation, results, meta: Identity { is_distinct, has_effect, hash } })
}

#[easy_ext::ext(DefExt)]
pub(crate) impl Def {
    fn splat(value: Literal, ty: Type) -> Arc<Self> {
        let value = value.cast(ty.dtype());
        let hash = FxBuildHasher.hash_one((value, &ty));
        new_def(Operation::Splat(value), smallvec![ty], hash, false)
    }

    fn constant(tensor: Tensor) -> Arc<Self> {
        if let Some(value) = tensor.uniform_value() {
            return Self::splat(value, tensor.ty());
        }
        let (ty, hash) = (tensor.ty(), FxBuildHasher.hash_one(tensor.data().bytes()));
        new_def(Operation::Constant(tensor), smallvec![ty], hash, false)
    }

    fn of_call(call: Call, results: Types) -> Arc<Self> {
        let hash = Call::hash(&call.op, call.operands.iter());
        let declaration = &call.op.rule().0;
        let is_distinct = declaration.vjp.is_some()
            || matches!((&declaration.jvp, &call.body), (Jvp::Body, Body::Composite(body)) if body.has_distinct_calls());
        new_def(Operation::Call(Box::new(call)), results, hash, is_distinct)
    }

    fn of_region(region: Region) -> Arc<Self> {
        let mut state = FxBuildHasher.build_hasher();
        (region.control, &region.feeds).hash(&mut state);
        region.graphs.iter().for_each(|graph| graph.hash_nodes(&mut state));
        let (results, hash) = (region.result_types().into(), state.finish());
        let is_distinct = region.graphs.iter().any(Graph::has_distinct_calls);
        new_def(Operation::Region(Box::new(region)), results, hash, is_distinct)
    }

    /// Whether both definitions compute the same results from the same operands.
    fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self.meta.hash == other.meta.hash
                && self.results == other.results
                && match (&self.operation, &other.operation) {
                    (Operation::Splat(a), Operation::Splat(b)) => a == b,
                    (Operation::Constant(a), Operation::Constant(b)) => a.data().bytes() == b.data().bytes(),
                    (Operation::Call(a), Operation::Call(b)) => {
                        a.op == b.op
                            && a.operands == b.operands
                            && a.strong_operands() == b.strong_operands()
                            && !a.is_linearized()
                            && !b.is_linearized()
                    }
                    (Operation::Region(a), Operation::Region(b)) => {
                        (a.control, &a.feeds) == (b.control, &b.feeds)
                            && a.graphs.iter().zip(&b.graphs).all(|(a, b)| a.is_same(b))
                    }
                    _ => false,
                }
    }
}

impl Call {
    pub(super) fn hash<'a>(op: &Op, operands: impl Iterator<Item = &'a Type>) -> u64 {
        operands.fold(FxBuildHasher.hash_one(op), |hash, ty| FxBuildHasher.hash_one((hash, ty)))
    }

    pub fn strong_operands(&self) -> &[usize] {
        self.strong.as_ref().map_or(&[], |strong| &strong.operands)
    }

    pub fn is_linearized(&self) -> bool {
        matches!(self.body, Body::Linearized(_))
    }

    /// Whether a derivative can depend on the tangent of each operand, or `None` if it can on all.
    #[inline]
    pub fn read_tangents(&self) -> Option<Vec<bool>> {
        let rule = self.op.rule();
        let reads_all = rule.0.inputs.iter().all(|slot| rule.reads_tangent(slot)) || self.is_linearized();
        (!reads_all)
            .then(|| self.op.slots(self.operands.len()).map(|slot| rule.reads_tangent(slot)).collect())
    }

    /// Prefixes an error with the op's name and operand types.
    pub fn blame(&self, error: Error) -> Error {
        error.within(self.op.call(&self.operands))
    }
}

impl ArrayKernel {
    pub fn scratch_bytes(&self) -> usize {
        self.preparation.as_ref().map_or(0, |preparation| preparation.scratch_bytes)
    }

    /// Runs the kernel of `call` on outputs and scratch memory that hold zeros.
    pub fn call<'a>(
        &self,
        call: &'a Call,
        inputs: &[&[u8]],
        outputs: impl Iterator<Item = (Storage<'a>, &'a Type)>,
        unread: Unread,
        scratch: &mut [u8],
    ) -> Result<()> {
        let outputs = &mut outputs.map(|(storage, ty)| (storage as Storage<'_>, ty));
        let (types, preparation) = (Inputs::new(&call.op, &call.operands), self.preparation.as_deref());
        let mut args = ArrayArgs { types, inputs, outputs, unread, preparation, scratch };
        unscoped(|| catch_panic("kernel", || (self.function)(&call.op, &self.type_args, &mut args)))
            .map_err(|e| call.blame(e))
    }
}

/// The derivative of one call with a `vjp!`. It takes the declared residuals, then the tangents that are present, and
/// gives a tangent for each real or complex result.
pub(crate) struct Linearized {
    pub primal: Arc<Def>,
    pub roles: &'static Roles,
    /// Positions among the call's operands followed by its results.
    pub residuals: Vec<usize>,
    /// The operands that have tangents.
    pub active: Vec<usize>,
}
