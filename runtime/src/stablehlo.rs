//! What a `stablehlo!` block uses to state an array op in StableHLO, so that it runs on XLA.
//!
//! The block sees each input as a [`Var`], and gives one for each output. It may call any op that can be exported.
//!
//! ```
//! use primula::prelude::*;
//! use primula::stablehlo;
//!
//! /// The number of bits that are set in each word, none of which may be 0.
//! #[primitive]
//! fn population(words: In<u32>, counts: Out<u32>) -> Result<()> {
//!     shape!(words);
//!     stablehlo!({
//!         let [counts] = stablehlo::op("stablehlo.popcnt", &[words], "", [words.ty()])?;
//!         stablehlo::require(words.ne(0), "a word is 0", counts)
//!     });
//!     ensure!(!words.contains(&0), "a word is 0");
//!     counts.iter_mut().zip(words).for_each(|(count, word)| *count = word.count_ones());
//!     Ok(())
//! }
//!
//! let module = trace([Type::u32([8])], |[words]| population(words))?.to_stablehlo("count")?;
//! assert!(module.contains("stablehlo.popcnt"));
//! # Ok::<(), primula::Error>(())
//! ```

use std::cell::RefCell;
use std::sync::Arc;

pub use primula_emit::tensor_type;
use primula_ir::Export;
use primula_macros::primitive;

use crate::compile::flatten_for_export;
use crate::declare::{In, Inputs, Kernel, Op, Out, Primitive, Roles};
use crate::graph::{ArrayKernel, Body, Call, Def, Graph, Values};
use crate::prelude::*;
use crate::trace::{Var, build, declare, run_block, type_of, with_builder};

/// One operation of MLIR, such as `stablehlo.sort` or `chlo.zeta`, with results of these types.
///
/// `details` is what stands between the operands and the types in MLIR's generic form: any regions in parentheses, and then any
/// attributes in braces, as in `{dimensions = array<i64: 0>}`. It is code, and is printed as it is. The names of values in it must start with a letter.
pub fn op<const N: usize>(
    name: &str,
    operands: &[Var],
    details: &str,
    results: [Type; N],
) -> Result<[Var; N]> {
    let op = Op::new(StablehloOp { name: name.into(), details: details.into(), results: results.to_vec() });
    let values = push(op, operands, &results)?;
    Ok(std::array::from_fn(|index| Var::new(values[index])))
}

/// Gives `value`, and makes the module fail with this message unless all the bools of `holds` are true. The block's outputs must
/// depend on the result.
pub fn require(holds: Var, message: &str, value: Var) -> Result<Var> {
    let (condition, ty) = (type_of(holds.value()?), type_of(value.value()?));
    ensure!(condition.dtype() == DType::Bool, "`require` takes bools, not {condition}");
    REQUIRED
        .with_borrow_mut(|messages| messages.iter_mut().for_each(|messages| messages.push(message.into())));
    Ok(Var::new(push(Op::new(StablehloRequire { message: message.into() }), &[holds, value], &[ty])?[0]))
}

// A signature cannot declare operands and results of any number and type, so these two only carry their parameters.

#[primitive(crate = crate)]
fn stablehlo_op(
    _x: In<bool>,
    _y: Out<bool>,
    #[param] name: String,
    #[param] details: String,
    #[param] results: Vec<Type>,
) {
    shape!(_x);
    check!(skip);
}

#[primitive(crate = crate)]
fn stablehlo_require(_x: In<bool>, _y: Out<bool>, #[param] message: String) {
    shape!(_x);
    check!(skip);
}

fn push(op: Op, operands: &[Var], results: &[Type]) -> Result<Values> {
    ensure!(
        REQUIRED.with_borrow(Option::is_some),
        "`stablehlo::op` and `stablehlo::require` can only be called in a `stablehlo!` block"
    );
    ensure!(!results.is_empty(), "an operation needs a result");
    results.iter().try_for_each(Type::check_size)?;
    let values = operands.iter().map(|operand| operand.value()).collect::<Result<Values>>()?;
    let run = ArrayKernel {
        function: |_, _, _| bail!("only XLA can run it"),
        type_args: SmallVec::new(),
        preparation: None,
    };
    let call = Call {
        op,
        operands: values.iter().copied().map(type_of).collect(),
        body: Body::Array { run, class: None },
        strong: None,
    };
    Ok(with_builder(|builder| builder.push(&Def::of_call(call, results.into()), values)))
}

thread_local! {
    /// While a `stablehlo!` block runs, the message of each requirement so far.
    static REQUIRED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Whether a requirement is still in a graph. One whose result nothing reads has been dropped.
fn has_requirement(graph: &Graph, message: &str) -> bool {
    graph.steps().any(|node| match node.call() {
        Some(Call { body: Body::Composite(body), .. }) => has_requirement(body, message),
        Some(Call { op, .. }) => {
            op.rule() == StablehloRequire::RULE && op.get::<StablehloRequire>().message == message
        }
        None => node
            .region()
            .is_some_and(|region| region.graphs.iter().any(|graph| has_requirement(graph, message))),
    })
}

/// Builds the StableHLO form of a call of an array kernel, if it has one.
pub(crate) fn exporter(
    def: &Arc<Def>,
    roles: &'static Roles,
) -> Option<Box<dyn Fn() -> Result<Export> + Send + Sync>> {
    let (op, operands) = def.call().map(|call| (call.op.clone(), call.operands.to_vec()))?;
    if op.rule() == StablehloOp::RULE {
        let StablehloOp { name, details, .. } = op.get::<StablehloOp>().clone();
        return Some(Box::new(move || {
            Ok(Export::Operation { name: name.clone(), details: details.clone() })
        }));
    } else if op.rule() == StablehloRequire::RULE {
        return Some(Box::new(move || Ok(Export::Requirement(op.get::<StablehloRequire>().message.clone()))));
    }
    let (Kernel::Array { stablehlo: Some(block), .. }, results) = (&op.rule().0.kernel, def.results.to_vec())
    else {
        return None;
    };
    Some(Box::new(move || {
        let _outer = scopeguard::guard(REQUIRED.replace(Some(Vec::new())), |outer| REQUIRED.set(outer));
        let graph = build(roles, || {
            let inputs = Vec::from_iter(declare(operands.clone()).into_iter().map(Var::new));
            run_block("`stablehlo!`", || block(&op, Inputs::new(&op, &inputs)))?
                .into_iter()
                .map(Var::value)
                .collect()
        })?;
        if let Some(message) =
            REQUIRED.take().into_iter().flatten().find(|message| !has_requirement(&graph, message))
        {
            bail!("its `stablehlo!` does not use the result of the `require` for {message:?}");
        }
        let given = graph.output_types();
        ensure!(
            given == results,
            "its `stablehlo!` gives ({}), but its `shape!` gives ({})",
            list(&given),
            list(&results)
        );
        flatten_for_export(&graph).map(Export::Form)
    }))
}
