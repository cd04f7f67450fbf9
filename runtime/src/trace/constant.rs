//! Lazy constants: the results of ops on literals and tensors, which belong to no trace.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Arg, Callee, Target, Var, apply, build, frame, with_builder};
use crate::declare::{Form, Roles};
use crate::graph::Graph;
use crate::prelude::*;

/// The result of an op that has no traced or eager operand, such as `iota`. It can be used in a trace or eagerly, as an
/// operand or as the receiver of a method. Where its type must be that of a value, [`Value::lift`](crate::Value::lift) converts it.
///
/// A constant holds its computation instead of its data, so it still fuses with the ops that use it. If the op failed,
/// the constant carries the error, and the trace that uses it returns that error.
#[derive(Clone)]
pub struct Constant {
    call: Result<Arc<Deferred>>,
    /// Which result of the call this is.
    index: usize,
    /// The folded value, if this is the result of arithmetic on literals, which is again a literal.
    pub(super) literal: Option<Literal>,
    /// Whether it is weakly typed, as a `Var` can be.
    pub(super) is_weak: bool,
}

/// One call, as a graph whose inputs are the results of earlier calls.
struct Deferred {
    graph: Graph,
    operands: Vec<(Arc<Deferred>, usize)>,
    /// The results, once eager mode has needed them.
    tensors: OnceLock<Vec<Tensor>>,
}

/// The results of the deferred calls that are already inlined in a frame, by address. The `Arc` keeps the address from
/// being reused.
#[derive(Default)]
pub(super) struct InlinedConstants(FxHashMap<*const Deferred, (Arc<Deferred>, Vec<ValueId>)>);

impl Constant {
    /// The element type and shape, or the error of the op that made this.
    pub fn ty(&self) -> Result<Type> {
        Ok(self.call.clone()?.graph.output_types().swap_remove(self.index))
    }

    /// Computes the elements on first use, and caches them.
    pub(crate) fn evaluate(&self) -> Result<Tensor> {
        /// With no array larger than this, interpreting is faster than compiling.
        const SMALL: usize = 256;
        let call = self.call.as_ref().map_err(Clone::clone)?;
        let evaluate = || {
            let graph = build(call.graph.roles, || Ok(Self::inline_call(call)))?;
            let is_small = graph.steps().flat_map(|node| &node.def.results).all(|ty| ty.size() <= SMALL);
            if is_small { graph.interpret(&[]) } else { graph.compile()?.run(&[]) }
        };
        if call.tensors.get().is_none() {
            _ = call.tensors.set(evaluate()?);
        }
        Ok(call.tensors.wait()[self.index].clone())
    }

    /// An operand that fails any call with this error.
    pub(super) fn failed(error: Error) -> Self {
        Self { call: Err(error), index: 0, literal: None, is_weak: false }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.call.clone().map(drop)
    }

    /// Applies an op to literals, tensors and other constants.
    pub(super) fn apply<'a, const N: usize>(callee: &Callee, args: &[Arg<'a>]) -> [Self; N] {
        let (roles, keeps_literals) = match &callee.target {
            Target::Op(op) => {
                ((op.rule().0.roles)(), op.rule().form() != Form::Array && op.rule().0.selector.is_none())
            }
            Target::Operator(_) => {
                let inherited = args.iter().find_map(|arg| match arg {
                    Arg::Constant(constant) => constant.call.as_ref().ok(),
                    _ => None,
                });
                (inherited.map_or(&Roles::NONE, |call| call.graph.roles), true)
            }
        };
        let (mut operands, mut is_weak) = (Vec::new(), false);
        let graph = build(roles, || {
            let to_input = |arg: &Arg<'a>| match arg {
                Arg::Constant(constant @ Self { literal: None, .. }) => {
                    operands.push((constant.call.clone()?, constant.index));
                    let ty = constant.ty()?;
                    let input = with_builder(|builder| builder.input(ty));
                    Ok(Arg::Var(Var::new(input).weak_if(constant.is_weak)))
                }
                other => Ok(other.clone()),
            };
            let applied = apply(callee, &args.iter().map(to_input).collect::<Result<Vec<_>>>()?)?;
            is_weak = applied.is_weak;
            Ok(applied.values.to_vec())
        });

        let is_literal = keeps_literals && !args.is_empty() && args.iter().all(|arg| arg.literal().is_some());
        let is_plain = |ty: &Type| ty.rank() == 0 && ty.dtype() == ty.dtype().kind().default_dtype();
        let scalars =
            graph.as_ref().ok().filter(|graph| is_literal && graph.output_types().iter().all(is_plain));
        let values = scalars.and_then(|graph| graph.interpret(&[]).ok());
        let call = graph.map(|graph| Arc::new(Deferred { graph, operands, tensors: OnceLock::new() }));
        std::array::from_fn(|index| {
            let literal = values.as_ref().map(|values| values[index].data().get(0));
            Self { call: call.clone(), index, literal, is_weak }
        })
    }

    /// This constant as a value of the innermost graph.
    pub(super) fn to_value(&self) -> Result<ValueId> {
        Ok(Self::inline_call(self.call.as_ref().map_err(Clone::clone)?)[self.index])
    }

    /// Inlines a call into the innermost graph, after any calls that it depends on and that are not there yet.
    fn inline_call(root: &Arc<Deferred>) -> Vec<ValueId> {
        frame::with_constants(|builder, InlinedConstants(inlined)| {
            let mut pending = vec![root];
            while let Some(call) = pending.pop() {
                let inputs = call.operands.iter().map(|(operand, index)| {
                    inlined.get(&Arc::as_ptr(operand)).map(|(_, results)| results[*index]).ok_or(operand)
                });
                match inputs.collect::<Result<Vec<_>, _>>() {
                    Ok(inputs) => {
                        let results = builder.inline(&call.graph, &inputs);
                        inlined.insert(Arc::as_ptr(call), (call.clone(), results));
                    }
                    Err(missing) => pending.extend([call, missing]),
                }
            }
            inlined[&Arc::as_ptr(root)].1.clone()
        })
    }
}

impl Drop for Deferred {
    /// Frees a long chain without recursion.
    fn drop(&mut self) {
        while let Some((operand, _)) = self.operands.pop() {
            if let Some(mut last_use) = Arc::into_inner(operand) {
                self.operands.append(&mut last_use.operands);
            }
        }
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty() {
            Ok(ty) => write!(f, "Constant({ty})"),
            Err(error) => write!(f, "Constant({error})"),
        }
    }
}
