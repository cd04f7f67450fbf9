//! Values that belong to no trace.

use std::fmt;

use super::apply::Target;
use super::{Arg, Callee, apply, build, with_builder};
use crate::array::{Literal, Type};
use crate::error::Result;
use crate::graph::{Graph, ValueId};
use crate::primitive::Roles;

/// The result of an op none of whose operands is traced, such as `iota`. It can join any trace.
///
/// It holds its computation and not its data, so it still fuses with the ops that use it. If the op
/// failed, the error travels in the value and is returned by the trace that it joins.
#[derive(Clone)]
pub struct Constant {
    /// A graph with no inputs and one output.
    graph: Result<Graph>,
    /// Arithmetic on literals gives a literal, which does not widen the type that it meets.
    pub(super) literal: Option<Literal>,
}

impl Constant {
    /// The element type and shape, or the error of the op that made this.
    pub fn ty(&self) -> Result<Type> {
        Ok(self.graph.clone()?.output_types().remove(0))
    }

    /// Applies an op to literals, tensors and other constants.
    pub(super) fn apply<const N: usize>(callee: &Callee, args: &[Arg]) -> [Self; N] {
        let inherited = args.iter().find_map(|arg| match arg {
            Arg::Constant(constant) => {
                Some(constant.graph.as_ref().map_or(&Roles::NONE, |graph| graph.roles))
            }
            _ => None,
        });
        let (roles, keeps_literals) = match &callee.target {
            Target::Op(op) => {
                ((op.rule().0.roles)(), op.rule().is_elementwise() && op.rule().0.selector.is_none())
            }
            Target::Operator(_) => (inherited.unwrap_or(&Roles::NONE), true),
        };
        let graph = build(roles, || {
            args.iter().try_for_each(Arg::check)?;
            Ok(apply(callee, args)?.values.to_vec())
        });
        let is_literal = keeps_literals && !args.is_empty() && args.iter().all(|arg| arg.literal().is_some());
        std::array::from_fn(|index| {
            let graph = graph.clone().map(|graph| graph.cut(&[], &[graph.outputs[index]]));
            let value =
                graph.as_ref().ok().filter(|_| is_literal).and_then(|graph| graph.interpret(&[]).ok());
            Self { graph, literal: value.map(|outputs| outputs[0].data().get(0)) }
        })
    }

    pub(super) fn graph(&self) -> Result<&Graph> {
        self.graph.as_ref().map_err(Clone::clone)
    }

    /// Copies the computation into the innermost frame.
    pub(super) fn join(&self) -> Result<ValueId> {
        let graph = self.graph()?;
        Ok(with_builder(|builder| builder.inline(graph, &[])[0]))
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
