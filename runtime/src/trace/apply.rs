//! Adds one call of an op to the innermost graph: promotes its operands, and drops symbolic zeros.

use std::panic::Location;
use std::sync::Arc;

use super::caller::in_users_code;
use super::instantiate::instantiate;
use super::saved::append_saved;
use super::{Arg, Tangent, Var, broadcast, convert, roles, with_builder, zeros};
use crate::declare::{Given, Jvp, Op, Operator, Signature, SlotType};
use crate::graph::{Body, Builder, Def, Positions, Values};
use crate::prelude::*;

/// The op or operator being called, and the call site.
pub struct Callee {
    pub(crate) target: Target,
    pub(crate) location: Option<&'static Location<'static>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Op(Op),
    /// Whichever op plays this role in the trace's set.
    Operator(Operator),
}

impl Callee {
    /// Blames errors on the caller.
    #[track_caller]
    pub(crate) fn here(target: Target) -> Self {
        Self { target, location: Some(Location::caller()) }
    }
}

impl From<Op> for Callee {
    fn from(op: Op) -> Self {
        Self { target: Target::Op(op), location: None }
    }
}

impl From<Operator> for Callee {
    fn from(operator: Operator) -> Self {
        Self { target: Target::Operator(operator), location: None }
    }
}

/// The results of a call.
pub(crate) struct Applied {
    /// The results that the caller sees.
    pub values: Values,
    /// Whether the op was linear in operands that were all symbolic zeros.
    pub is_zero: bool,
    /// Whether the results are weakly typed, because only literals determined their types.
    pub is_weak: bool,
}

impl Applied {
    pub fn tangent(&self, index: usize) -> Tangent {
        Tangent { var: Some(Var::new(self.values[index])), is_zero: self.is_zero }
    }
}

/// Applies an op with one result to values of the innermost graph.
pub(crate) fn apply_to_values(callee: impl Into<Callee>, operands: &[ValueId]) -> Result<ValueId> {
    Ok(apply_linear(callee, operands, &[])?[0])
}

/// Applies an op to all its operands, saved ones too, and gives all its results. `tangents` lists the positions of the operands that are tangents.
pub(crate) fn apply_linear(
    callee: impl Into<Callee>,
    operands: &[ValueId],
    tangents: &[usize],
) -> Result<Values> {
    let mut args = SmallVec::<[Arg; 2]>::new();
    operands.iter().for_each(|&operand| args.push(Arg::Var(Var::new(operand))));
    tangents.iter().for_each(|&at| args[at] = Arg::Tangent(Tangent::new(operands[at])));
    Ok(apply_with(&callee.into(), &args, true)?.values)
}

pub(crate) fn apply(callee: &Callee, args: &[Arg]) -> Result<Applied> {
    apply_with(callee, args, false)
}

/// If `is_whole`, the arguments include the op's saved inputs, and the results its saved outputs.
pub(crate) fn apply_with(callee: &Callee, args: &[Arg], is_whole: bool) -> Result<Applied> {
    let location = callee.location.map(in_users_code);
    let here = |error: Error| if let Some(at) = location { error.at(at) } else { error };
    args.iter().try_for_each(Arg::check)?;
    let op = match &callee.target {
        Target::Op(op) => op,
        Target::Operator(operator) => {
            &with_builder(|builder| builder.operator(*operator).cloned()).map_err(here)?
        }
    };
    #[cfg(feature = "mutants")]
    if let Some(applied) = crate::check::mutants::intercept(callee, op, args) {
        return applied;
    }
    if let Some(location) = location {
        with_builder(|builder| builder.locate(op.rule().name(), location));
    }
    let mut applied = match apply_cached(op, args) {
        Some(values) => Applied { values, is_zero: false, is_weak: false },
        None => apply_op(op, args, is_whole).map_err(|error| here(error.within(op.call(args))))?,
    };
    if applied.values.len() > 1 && !is_whole {
        applied.values.truncate(applied.values.len() - op.rule().saved_counts()[1]);
    }
    Ok(applied)
}

/// The fast path: the op is already instantiated for exactly these operand types, so no operand needs promotion.
#[inline]
fn apply_cached(op: &Op, args: &[Arg]) -> Option<Values> {
    let mut operands = Values::new();
    for arg in args {
        let (Arg::Var(var) | Arg::Tangent(Tangent { var: Some(var), is_zero: false })) = arg else {
            return None;
        };
        operands.push(var.value().ok().filter(|_| !arg.is_weak())?);
    }
    // If the first input is generic and no operand is weak, the results are not weak either.
    matches!(op.rule().0.inputs.first()?.ty, SlotType::Param(_)).then_some(())?;
    with_builder(|builder| {
        let def =
            builder.find_call(op, &operands).filter(|def| def.results[0].dtype().is_differentiable())?;
        Some(push(builder, &def, operands, args))
    })
}

/// Adds a call with strong-zero guards for its tangent arguments. An identity call is folded away.
#[inline]
fn push(builder: &mut Builder, def: &Arc<Def>, operands: Values, args: &[Arg]) -> Values {
    let mut tangents = Positions::new();
    (0..args.len()).filter(|&at| args[at].tangent().is_some()).for_each(|at| tangents.push(at));
    if is_identity(def) { operands } else { builder.push_linear(def, operands, tangents) }
}

fn apply_op(op: &Op, args: &[Arg], is_whole: bool) -> Result<Applied> {
    let (inputs, missing) = (op.rule().0.inputs, if is_whole { 0 } else { op.rule().saved_counts()[0] });
    ensure!(
        inputs.len() == args.len() + missing || op.packing.is_some() || inputs.iter().any(|slot| slot.many),
        "its role needs an op of {}",
        count(args.len(), "input")
    );
    let takes_function = inputs.iter().any(|slot| slot.ty == SlotType::Captures);
    ensure!(
        op.packing.is_some() || !takes_function,
        "it takes a function, so call it by its name inside a trace"
    );
    let (mut operands, Signature { type_args, is_weak, .. }) = promote(op, args)?;
    if missing > 0 {
        append_saved(op, &mut operands, &type_args)?;
    }
    let def = match with_builder(|builder| builder.find_call(op, &operands)) {
        Some(def) => def,
        None => {
            let mut types = SmallVec::new();
            with_builder(|builder| {
                operands.iter().for_each(|&value| types.push(builder.nodes.ty(value).clone()))
            });
            let def = instantiate(op, types, type_args)?;
            with_builder(|builder| builder.remember_call(&def));
            def
        }
    };
    // A composite chooses its own result types. A result type that no operand has is deliberate, and so is not weak.
    let is_inherited =
        |ty: &Type| with_builder(|b| operands.iter().any(|&v| b.nodes.ty(v).dtype() == ty.dtype()));
    let is_weak = is_weak && (op.rule().is_elementwise() || def.results.iter().all(is_inherited));

    let mut tangents = args.iter().filter_map(Arg::tangent).peekable();
    if tangents.peek().is_some() {
        if tangents.all(|tangent| tangent.is_zero) {
            let values = def.results.iter().map(zeros).collect();
            return Ok(Applied { values, is_zero: true, is_weak: false });
        }
        ensure!(
            def.results.iter().any(|ty| ty.dtype().is_differentiable()),
            "it is not linear here: a tangent cannot become {}",
            def.results[0].dtype()
        );
        if let Some(value) = drop_zero_term(op, args, &operands, &def.results[0])? {
            return Ok(Applied { values: smallvec![value], is_zero: false, is_weak: false });
        }
    }
    let values = with_builder(|builder| push(builder, &def, operands, args));
    Ok(Applied { values, is_zero: false, is_weak })
}

/// Resolves the call's signature, and converts each operand to the type that the signature requires.
fn promote(op: &Op, args: &[Arg]) -> Result<(Values, Signature)> {
    enum Supplied {
        Literal(Literal),
        Value(ValueId, DType),
    }

    // Pushing is several times faster than collecting.
    let (mut supplied, mut given) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
    for (position, arg) in args.iter().enumerate() {
        if let Some(literal) = arg.literal() {
            supplied.push(Supplied::Literal(literal));
            given.push(Given::Literal(literal.kind()));
            continue;
        }
        let value = arg.to_value().map_err(|error| error.within(format_args!("operand {position}")))?;
        let dtype = with_builder(|builder| builder.nodes.ty(value).dtype());
        supplied.push(Supplied::Value(value, dtype));
        given.push(if arg.is_weak() { Given::Literal(dtype.kind()) } else { Given::Typed(dtype) });
    }
    let (signature, mut values) = (Signature::resolve(op, &given)?, Values::new());
    for (operand, &wanted) in supplied.iter().zip(&signature.operands) {
        values.push(match *operand {
            Supplied::Literal(literal) => {
                literal.check_fits(wanted)?;
                with_builder(|builder| builder.splat(literal, Type::new(wanted, [])))
            }
            Supplied::Value(value, dtype) if dtype == wanted => value,
            Supplied::Value(value, _) => convert(value, wanted)?,
        });
    }
    Ok((values, signature))
}

/// The result of a sum or a difference of tangents, if one of them is a symbolic zero.
fn drop_zero_term(op: &Op, args: &[Arg], operands: &[ValueId], result: &Type) -> Result<Option<ValueId>> {
    let roles = roles();
    let subtracts = roles.plays(op, Operator::Sub);
    if !subtracts && !roles.plays(op, Operator::Add) {
        return Ok(None);
    }
    let term = match args.iter().position(|arg| arg.tangent().is_some_and(|tangent| tangent.is_zero)) {
        None => return Ok(None),
        Some(0) if subtracts => apply_to_values(Operator::Neg, &[operands[1]])?,
        Some(zero) => operands[1 - zero],
    };
    broadcast(term, result).map(Some)
}

/// Whether the call and its derivative both pass the operand through, as `conj` of a real does.
fn is_identity(def: &Def) -> bool {
    def.call().is_some_and(|call| {
        matches!(call.op.rule().0.jvp, Jvp::Derived)
            && call.operands.len() == 1
            && call.operands[..] == def.results[..]
            && match &call.body {
                Body::Elementwise(program) => program.is_identity(),
                Body::Array { class: Some(class), .. } => class.keeps_positions(call.operands[0].shape()),
                _ => false,
            }
    })
}
