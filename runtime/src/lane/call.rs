//! Calls of ops from a lane kernel: those that the author writes, and those that stand for the kernel's methods.

use num_complex::Complex;
use primula_ir::{AnyScalar, Class, Operation, Reg};

use super::record::{Handle, records_ops, step, with_program};
use super::symbolic::Symbolic;
use super::{Field, Lane, Mask, Number};
use crate::declare::{Op, Operator, Roles};
use crate::graph::{Body, Graph};
use crate::prelude::*;
use crate::trace::{
    Arg, Args, Callee, Constant, Fixed, Join, Mode, Operand, Target, Var, apply, graph_of, roles,
};

impl<E: AnyScalar> Operand for Lane<E> {
    type Mode = Self;
    type Linearity = Fixed;

    fn push_to<'s>(&'s self, args: &mut Args<'s>) {
        args.push(Arg::Lane(self.handle(), E::DTYPE));
    }
}

impl<E: AnyScalar> Mode for Lane<E> {
    fn apply<const N: usize>(callee: &Callee, args: &[Arg]) -> [Self; N] {
        let results = call(callee, args, E::DTYPE);
        std::array::from_fn(|index| Self::from_handle(results.get(index).copied().unwrap_or_default()))
    }
}

/// The results of a call have the type of its floats, or else of its integers.
macro_rules! joins {
    ($([$($generics:tt)*] $Left:ty, $Right:ty => $Joined:ty;)*) => {$(
        impl<$($generics)*> Join<$Right> for $Left {
            type Joined = $Joined;
        }
    )*};
    (integers: $($I:ty),*) => {$(
        joins!([] Lane<$I>, Mask => Self; [T: Field] Lane<$I>, T => T;);
    )*};
    (floats: $($F:ty),*) => {$(
        joins! {
            [] Lane<$F>, Mask => Self;
            [] Lane<$F>, Lane<i32> => Self;
            [] Lane<$F>, Lane<i64> => Self;
            [] Lane<$F>, Lane<u32> => Self;
        }
    )*};
}

joins! {
    [E: AnyScalar] Lane<E>, Self => Self;
    [E: AnyScalar] Lane<E>, Constant => Self;
    [T: Number] Mask, T => T;
}
joins!(integers: i32, i64, u32);
joins!(floats: f32, f64, Complex<f32>, Complex<f64>);

/// Records a call of an op, all of whose results must be of this type.
fn call(callee: &Callee, args: &[Arg], dtype: DType) -> Vec<Handle> {
    let apply_to = |values: &[ValueId]| {
        let mut values = values.iter().map(|&value| Arg::Var(Var::new(value)));
        let args = args
            .iter()
            .filter_map(|arg| if let Arg::Lane(..) = arg { values.next() } else { Some(arg.clone()) });
        Ok(apply(callee, &Vec::from_iter(args))?.values.to_vec())
    };
    let lanes = args
        .iter()
        .filter_map(|arg| if let Arg::Lane(handle, dtype) = *arg { Some((handle, dtype)) } else { None });
    step(|| {
        if records_ops() {
            let values = lanes.map(|(handle, _)| handle.value()).collect::<Result<Vec<_>>>()?;
            return Ok(apply_to(&values)?.into_iter().map(Handle::new).collect());
        }
        // On a single element, a reduction or a view would pass for an elementwise op.
        let graph = graph_of(lanes.clone().map(|(_, dtype)| Type::new(dtype, [2])).collect(), apply_to)?;
        let name = graph.steps().rev().find_map(|node| node.call()).map_or("", |call| call.op.rule().name());
        let inputs = lanes.map(|(handle, dtype)| (0..dtype.parts()).map(|part| handle.reg(part)).collect());
        let inputs = Vec::from_iter(inputs);
        let results = step(|| {
            splice(&graph, &inputs, dtype).map_err(|error| {
                let error = error.within(format_args!("its kernel calls `{name}`"));
                callee.location.into_iter().fold(error, Error::at)
            })
        });
        Ok(results)
    })
}

/// Appends the micro-ops of a graph that works on each element alone.
fn splice(graph: &Graph, inputs: &[Vec<Reg>], dtype: DType) -> Result<Vec<Handle>> {
    let outputs = graph.inlined().walk(inputs, |node, operands| {
        let types = &node.def.results;
        let mut parts = match (&node.def.operation, node.call().map(|call| (&call.body, &call.operands))) {
            (Operation::Splat(value), _) => {
                let constant = |part| with_program(|builder| builder.constant(part, types[0].dtype().real()));
                value.parts().map(constant).collect()
            }
            (_, Some((Body::Elementwise(program), _))) => {
                let inputs = operands.concat();
                with_program(|builder| builder.splice_with(program, |_, input, _| inputs[input as usize]))
                    .to_vec()
            }
            (_, Some((Body::Array { class: Some(Class::View(_)), .. }, from))) if from[0].rank() == 0 => {
                operands[0].clone()
            }
            _ => bail!("it does not work on each element alone"),
        }
        .into_iter();
        Ok(Vec::from_iter(types.iter().map(|ty| parts.by_ref().take(ty.dtype().parts()).collect::<Vec<_>>())))
    })?;
    if let Some(other) = graph.output_types().iter().find(|ty| ty.dtype() != dtype) {
        bail!(
            "it gives {}, but a call in a kernel must give the type of its operands, {dtype}; use the element's method, \
             or `cast` the operands",
            other.dtype()
        );
    }
    let handle = |parts: &Vec<Reg>| parts.iter().copied().map(Handle::new).reduce(Handle::from_parts);
    Ok(outputs.iter().filter_map(handle).collect())
}

impl Handle {
    /// If the kernel is being recorded as ops, calls the op that plays a role.
    #[inline(never)]
    #[track_caller]
    pub(super) fn as_role(operator: Operator, operands: &[Self]) -> Option<Self> {
        Self::as_op(&|roles| roles.operator(operator), operands)
    }

    /// If the kernel is being recorded as ops, calls the op that `choose` gives.
    #[track_caller]
    pub(super) fn as_op(choose: &dyn Fn(&Roles) -> Result<Op>, operands: &[Self]) -> Option<Self> {
        let location = Some(std::panic::Location::caller());
        let call = || {
            let args = operands.iter().map(|operand| Ok(Arg::Var(Var::new(operand.value()?))));
            let callee = Callee { target: Target::Op(choose(roles())?), location };
            Ok(Self::new(apply(&callee, &args.collect::<Result<Vec<_>>>()?)?.values[0]))
        };
        records_ops().then(|| step(call))
    }
}
