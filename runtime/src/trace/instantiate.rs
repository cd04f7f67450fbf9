//! Specialises an op for the types of its operands: finds its results' types and records its body.

use std::sync::Arc;

use primula_ir::{Class, Instr, Program, ProgramBuilder, ScalarCall, catch_panic};

use super::polymorphism::note_read;
use super::scope::unscoped;
use super::{Var, broadcast, enter_block, graph_of, roles, run_block};
use crate::compile::{Cache, Limits, program_bytes};
use crate::declare::{Given, Inputs, Kernel, Op, Preparation, ScalarArgs, Signature, Slot, SlotType};
use crate::graph::{ArrayKernel, Body, Call, Def, Graph, Types};
use crate::lane;
use crate::prelude::*;

type DTypes = SmallVec<[DType; 8]>;

thread_local! {
    /// The program of each lane kernel, which does not depend on shapes. The key has the address of the roles, and the element types of
    /// the operands and of the type parameters. An op that owns memory is left out, since this would keep that alive.
    static PROGRAMS: Cache<(Op, usize, DTypes, DTypes), Arc<Program>> = Cache::new(Limits::bytes(1 << 20));
}

/// Makes a user's new trace record each kernel itself, so that its graph does not depend on the traces before it.
pub(super) fn forget_programs() {
    PROGRAMS.with(|programs| programs.entries().remove_if(|_| true));
}

pub(super) fn instantiate(op: &Op, operands: SmallVec<[Type; 2]>, type_args: DTypes) -> Result<Arc<Def>> {
    let (rule, _block) = (op.rule(), enter_block(op));
    let mut dtypes = DTypes::new();
    rule.0.outputs.iter().filter_map(|slot| slot.dtype(&type_args)).for_each(|dtype| dtypes.push(dtype));
    let elementwise = |program| -> Result<(Body, Types)> {
        let (mut shape, mut results) = (Shape::default(), Types::new());
        for ty in &operands {
            if shape != *ty.shape() {
                shape = shape.broadcast(ty.shape())?;
            }
        }
        dtypes.iter().for_each(|&dtype| results.push(Type::new(dtype, &shape)));
        Ok((Body::Elementwise(program), results))
    };
    let (body, results) = match rule.0.kernel {
        Kernel::Lane(kernel) => {
            let mut inputs = DTypes::new();
            operands.iter().for_each(|ty| inputs.push(ty.dtype()));
            let record = || {
                let program = lane::record(&inputs, &|args| kernel(op, &type_args, args))?;
                program.check_results(&dtypes)?;
                let bytes = program_bytes(&program);
                Ok((Arc::new(program), bytes))
            };
            let [operand_key, type_key] = [&inputs, &type_args].map(|dtypes| DTypes::from_slice(dtypes));
            let key = || (op.clone(), std::ptr::from_ref(roles()).addr(), operand_key, type_key);
            elementwise(match op.owns_memory() {
                true => record()?.0,
                false => PROGRAMS.with(|programs| programs.get_or_weigh(key(), record))?,
            })?
        }
        Kernel::Scalar(kernel) => elementwise(Arc::new(scalar_program(op, kernel, &operands, &dtypes)))?,
        Kernel::Composite(kernel) => {
            let graph = graph_of(operands.to_vec(), |inputs| {
                let inputs = Vec::from_iter(inputs.iter().copied().map(Var::new));
                let outputs = run_block("body", || kernel(op, Inputs::new(op, &inputs)))?;
                outputs.into_iter().map(Var::value).collect()
            })?;
            let (given, expected) = (graph.outputs.len(), op.result_slots().count());
            ensure!(given == expected, "its body gives {}, not {expected}", count(given, "array"));
            let results = graph.output_types().into();
            (Body::Composite(graph), results)
        }
        Kernel::Array { run, shape, class, prepare, .. } => {
            note_read();
            let results = catch_panic("`shape!`", || shape(op, Inputs::new(op, &operands)))?;
            for ((ty, &dtype), slot) in results.iter().zip(&dtypes).zip(rule.0.outputs) {
                ty.check_size()?;
                ensure!(ty.dtype() == dtype, "its `shape!` gives {ty}, but `{}` holds {dtype}", slot.name);
            }
            let class = class
                .map(|class| catch_panic("`lower!`", || class(op, Inputs::new(op, &operands))))
                .transpose()?;
            if let Some(Class::Scatter(indexing)) = &class {
                // A scatter broadcasts its updates, so its domain may be larger than any operand.
                results[0].with_shape(&indexing.domain).check_size()?;
            }
            if let Some(class) = &class {
                let [result] = &results[..] else { bail!("its `lower!` needs exactly one result") };
                class.check(&operands, result).map_err(|error| error.within("its `lower!` is wrong"))?;
            }
            let preparation = prepare.map(|block| {
                let prepare =
                    || catch_panic("`prepare!`", || block(op, &type_args, Inputs::new(op, &operands)));
                Preparation::shared((op.clone(), operands.to_vec(), type_args.to_vec()), || unscoped(prepare))
            });
            let run = ArrayKernel { function: run, preparation: preparation.transpose()?, type_args };
            (Body::Array { run, class }, results.into())
        }
    };
    results.iter().try_for_each(Type::check_size)?;
    Ok(Def::of_call(Call { op: op.clone(), operands, body, strong: None }, results))
}

impl Call {
    /// The body of a composite or of a lane op, as a graph of other ops. `results` are the types of the call's results.
    pub(crate) fn as_ops(&self, results: &[Type]) -> Result<Option<Graph>> {
        let kernel = match (&self.body, &self.op.rule().0.kernel) {
            (Body::Composite(body), _) => return Ok(Some(body.clone())),
            (Body::Elementwise(_), Kernel::Lane(kernel)) => kernel,
            _ => return Ok(None),
        };
        let given = Vec::from_iter(self.operands.iter().map(|ty| Given::Typed(ty.dtype())));
        let Signature { type_args, .. } = Signature::resolve(&self.op, &given)?;
        let graph = graph_of(self.operands.to_vec(), |inputs| {
            let outputs = lane::record_ops(inputs, &|args| kernel(&self.op, &type_args, args))?;
            outputs.into_iter().zip(results).map(|(output, ty)| broadcast(output, ty)).collect()
        });
        graph.map(Some)
    }
}

/// A lane program that calls a scalar kernel. Generic slots are converted to and from double precision.
fn scalar_program(
    op: &Op,
    kernel: fn(&Op, &mut ScalarArgs<'_>),
    operands: &[Type],
    results: &[DType],
) -> Program {
    /// For each real or imaginary part of each slot, its type in the graph and its type in the kernel.
    fn parts(slots: &[Slot], dtypes: impl Iterator<Item = DType>) -> Vec<(DType, DType)> {
        let parts = slots.iter().zip(dtypes).flat_map(|(slot, dtype)| {
            let inner = if matches!(slot.ty, SlotType::Fixed(_)) { dtype.real() } else { DType::F64 };
            std::iter::repeat_n((dtype.real(), inner), dtype.parts())
        });
        parts.collect()
    }

    let (rule, op) = (op.rule(), op.clone());
    let mut builder = ProgramBuilder::default();
    let inputs = parts(rule.0.inputs, operands.iter().map(Type::dtype)).into_iter().zip(0..);
    let args = inputs.map(|((outer, inner), index)| {
        let input = builder.push(Instr::Input(index), outer);
        builder.push(Instr::Convert(input), inner)
    });
    let args = args.collect();
    let (outer, inner): (Vec<_>, Vec<_>) = parts(rule.0.outputs, results.iter().copied()).into_iter().unzip();
    let kernel = Arc::new(move |inputs: &[Literal], outputs: &mut Vec<Literal>| {
        kernel(&op, &mut ScalarArgs { inputs: inputs.iter().copied(), outputs });
    });
    let results = builder.call(ScalarCall { name: rule.name(), kernel, args, results: inner });
    let outputs = results.into_iter().zip(outer).map(|(reg, dtype)| builder.push(Instr::Convert(reg), dtype));
    let outputs = outputs.collect();
    builder.finish(outputs)
}
