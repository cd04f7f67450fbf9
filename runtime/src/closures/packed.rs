//! Calls of composites that take functions or structures.
//!
//! Such an op is generic for its callers, but has one rule. So its function flattens each structure to its leaves, and
//! each closure to a graph and its captured values. The body and the rules see a `Vec<Var>` for each type parameter.

use std::panic::Location;

use super::{TracedFn, defer};
use crate::declare::{Inputs, Op, Packing, Primitive, Rule, SlotType};
use crate::prelude::*;
use crate::trace::structure::{Outline, Structure};
use crate::trace::{
    Applied, Arg, Callee, Operand, Tangent, Target, Tree, Unreadable, Var, Vars, apply, convert, deferring,
    tree,
};

/// An input of an op that takes functions or structures: any [`Tree`], or in a rule a [`Tangent`] or a list of them.
///
/// Only Primula implements this trait.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a value, a structure of values, a tangent or a list of tangents",
    note = "an op that takes a function or a structure runs in a trace; eagerly, `call` a `jit` of it"
)]
pub trait TreeOperand {
    /// The same structure with a [`Var`] at each leaf.
    type Vars: Vars;
    /// The type of its leaves.
    type Leaf: Operand;

    /// The structure, of which only the types count, and its leaves.
    #[doc(hidden)]
    fn __split(self) -> (Self::Vars, Vec<Arg<'static>>);
}

#[diagnostic::do_not_recommend]
impl<T: Tree> TreeOperand for T {
    type Vars = T::Vars;
    type Leaf = Var;

    fn __split(self) -> (Self::Vars, Vec<Arg<'static>>) {
        let vars = self.into_vars();
        let leaves = vars.leaves().into_iter().map(Arg::Var).collect();
        (vars, leaves)
    }
}

macro_rules! rule_operands {
    ($([$($generics:tt)*] $Type:ty => $Vars:ty, $Leaf:ty, |$it:pat_param| $tangents:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> TreeOperand for $Type {
            type Vars = $Vars;
            type Leaf = $Leaf;

            fn __split(self) -> ($Vars, Vec<Arg<'static>>) {
                let $it = self;
                let tangents = $tangents;
                let vars = tangents.map_leaves(|tangent: &Tangent| Var::from_tangent(*tangent));
                (vars, tangents.leaves().into_iter().map(Arg::Tangent).collect())
            }
        }
    )*};
}

// No op accepts an unreadable leaf. Those impls only lead the compiler to the message that says so.
rule_operands! {
    [] Tangent => Var, Tangent, |tangent| tangent;
    [] Vec<Tangent> => Vec<Var>, Tangent, |tangents| tangents;
    [] &Vec<Tangent> => Vec<Var>, Tangent, |tangents| tangents;
    [] &[Tangent] => Vec<Var>, Tangent, |tangents| tangents;
    [Why] Unreadable<Why> => Var, Unreadable<Why>, |_| Tangent::ZERO;
    [Why] Vec<Unreadable<Why>> => Vec<Var>, Unreadable<Why>, |_| vec![Tangent::ZERO];
    [Why] &Vec<Unreadable<Why>> => Vec<Var>, Unreadable<Why>, |_| vec![Tangent::ZERO];
}

/// A [`Var`] or a [`Tangent`].
pub trait TracedLeaf: Copy {
    #[doc(hidden)]
    fn from_tangent(tangent: Tangent) -> Self;
}

impl TracedLeaf for Tangent {
    fn from_tangent(tangent: Self) -> Self {
        tangent
    }
}

impl TracedLeaf for Var {
    fn from_tangent(tangent: Tangent) -> Self {
        tangent.var.unwrap_or_else(|| 0.0.into())
    }
}

impl Var {
    pub(super) fn into_tangent(self) -> Tangent {
        Tangent { var: Some(self), is_zero: false }
    }
}

/// Builds one call. Generated code gives it each [`tree`](Self::tree), then [`settles`](Self::settled) them, traces each
/// [`function`](Self::function), and declares each use of a [`structure`](Self::structure).
pub struct Packer {
    rule: &'static Rule,
    caller: &'static Location<'static>,
    operands: Vec<Vec<Arg<'static>>>,
    packing: Packing,
    /// For each type parameter, the input where it was first seen, and its outline there.
    outlines: Vec<Option<(usize, Outline)>>,
}

impl Packer {
    /// Starts a call of an op with this many type parameters.
    #[track_caller]
    pub fn new(rule: &'static Rule, structures: usize) -> Self {
        let inputs = rule.0.inputs.len();
        let packing =
            Packing { structures: vec![0; structures], functions: vec![None; inputs], ..Packing::default() };
        let (operands, outlines) = (vec![Vec::new(); inputs], vec![None; structures]);
        Self { rule, caller: Location::caller(), operands, packing, outlines }
    }

    /// Takes an input that is not a function.
    pub fn tree<T: TreeOperand>(&mut self, input: usize, tree: T) -> T::Vars {
        let (vars, leaves) = tree.__split();
        self.operands[input] = leaves;
        vars
    }

    /// Gives the literals of an input the common type of the inputs, as for any composite, before a function sees them.
    pub fn settled<X: Vars>(&mut self, input: usize, vars: X) -> X {
        let is_index = |input: usize| self.rule.0.inputs[input].ty == SlotType::Index;
        let data = (0..self.operands.len())
            .filter(|&input| !is_index(input))
            .flat_map(|input| &self.operands[input]);
        let leaves =
            data.filter_map(|arg| if let Arg::Var(var) = arg { Some(*var) } else { arg.tangent()?.var });
        let common = leaves.filter(|var| !var.is_weak).map(|var| var.dtype()).reduce(DType::promote);
        let common = common.filter(|_| !is_index(input));
        let mut operands = self.operands[input].iter_mut();
        vars.map_leaves(|&var| match operands.next() {
            Some(Arg::Var(operand)) if var.is_weak => {
                let dtype = common.filter(|_| var.dtype() != DType::Bool);
                let dtype = dtype.map_or(var.dtype(), |common| common.promote_literal(var.dtype().kind()));
                *operand = defer(Var::failed, || convert(var.value()?, dtype).map(Var::new));
                // The operand is marked weak until the call, so that it sets no other literal's type.
                std::mem::replace(operand, operand.weak_if(true))
            }
            _ => var,
        })
    }

    /// Traces an input that is a function, and returns the structure of its result.
    pub fn function<A: Vars, O: Tree>(
        &mut self,
        input: usize,
        like: &A,
        closure: impl FnOnce(A) -> O,
    ) -> O::Vars {
        let traced = deferring(|| TracedFn::new(like, closure).map_err(|error| self.blame(input, error)));
        let Some(TracedFn { graph, captured, result, .. }) = traced else { return tree::failed() };
        self.operands[input] = captured.into_iter().map(Arg::Var).collect();
        self.packing.functions[input] = Some(graph);
        result
    }

    /// Declares that this part of an input has a type parameter for its type. All such parts must be alike.
    pub fn structure(&mut self, param: usize, input: usize, vars: &impl Vars) {
        let Some((first, outline)) = &self.outlines[param] else {
            self.packing.structures[param] = vars.leaves().len();
            self.outlines[param] = Some((input, Outline::of(vars)));
            return;
        };
        let context = format_args!("it must be like `{}`", self.rule.0.inputs[*first].name);
        deferring(|| outline.check(vars).map_err(|error| self.blame(input, error.within(context))));
    }

    fn blame(&self, input: usize, error: Error) -> Error {
        error
            .within(format_args!("{}: `{}`", self.rule.name(), self.rule.0.inputs[input].name))
            .or_at(self.caller)
    }

    /// Calls the op. `outputs` has the type parameter of each output that is a structure.
    pub fn finish(self, primitive: impl Primitive, outputs: &[Option<usize>]) -> Unpacker {
        self.call(Op::new(primitive), outputs)
    }

    fn call(mut self, op: Op, outputs: &[Option<usize>]) -> Unpacker {
        let Packing { inputs, outputs: lengths, structures, .. } = &mut self.packing;
        inputs.extend(self.operands.iter().map(Vec::len));
        lengths.extend(outputs.iter().map(|output| output.map_or(1, |param| structures[param])));
        let callee = Callee { target: Target::Op(op.packed(self.packing)), location: Some(self.caller) };
        let args = self.operands.into_iter().flatten();
        let args = Vec::from_iter(
            args.map(|arg| if let Arg::Var(var) = arg { Arg::Var(var.weak_if(false)) } else { arg }),
        );
        Unpacker { applied: deferring(|| apply(&callee, &args)), next: 0 }
    }
}

/// The results of a call, in order.
pub struct Unpacker {
    applied: Option<Applied>,
    next: usize,
}

impl Unpacker {
    /// The next output, which is one array.
    pub fn leaf<L: TracedLeaf>(&mut self) -> L {
        self.next += 1;
        let tangent = self.applied.as_ref().map(|applied| applied.tangent(self.next - 1));
        L::from_tangent(tangent.unwrap_or(Var::failed().into_tangent()))
    }

    /// The next output, which has this structure.
    pub fn like<L: TracedLeaf, X: Vars>(&mut self, structure: &X) -> <X as Structure<Var>>::With<L> {
        structure.map_leaves(|_| self.leaf::<L>())
    }
}

impl Inputs<'_, Var> {
    /// An input that is a function, given the structures of its argument and of its result.
    pub fn function<A, R>(&self, input: usize, argument: A, result: R) -> TracedFn<A, R> {
        let graph = self.packing().functions[input].clone().expect("the input is a function");
        TracedFn { graph, captured: self.many(input).to_vec(), argument, result }
    }

    /// A placeholder for one array in such a structure.
    pub fn blank_leaf(&self) -> Var {
        Var::failed()
    }

    /// Placeholders for the leaves of a type parameter in such a structure.
    pub fn blank_leaves(&self, param: usize) -> Vec<Var> {
        vec![Var::failed(); self.packing().structures[param]]
    }

    fn packing(&self) -> &Packing {
        self.op.packing.as_ref().expect("the op takes a function or a structure")
    }
}
