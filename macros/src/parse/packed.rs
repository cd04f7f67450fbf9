//! The functions and structures among a composite's inputs and outputs.

use syn::{Error, GenericArgument, Ident, PathArguments, Result, Type};

use super::signature::{is_named, last_segment, peel};
use crate::model::{Function, Layout, Packed, Signature};

/// How a slot of this type is flattened, unless it is neither a function nor a structure.
pub fn parse(ty: &Type, structures: &[Ident]) -> Result<Option<Packed>> {
    if let Ok(Layout::Structure(param)) = layout(ty, structures) {
        return Ok(Some(Packed::Structure(param)));
    }
    let Some(segment) = last_segment(ty).filter(|segment| segment.ident == "TracedFn") else {
        return Ok(None);
    };
    if let PathArguments::AngleBracketed(list) = &segment.arguments
        && let [GenericArgument::Type(argument), GenericArgument::Type(result)] =
            Vec::from_iter(&list.args)[..]
    {
        let (argument, result) = (layout(argument, structures)?, layout(result, structures)?);
        return Ok(Some(Packed::Function(Box::new(Function { argument, result, traced_at: None }))));
    }
    Err(Error::new_spanned(ty, "write the types of the function's argument and result: `TracedFn<Var, Var>`"))
}

fn layout(ty: &Type, structures: &[Ident]) -> Result<Layout> {
    match (peel(ty), structures.iter().position(|param| is_named(ty, &param.to_string()))) {
        (_, Some(param)) => Ok(Layout::Structure(param)),
        (Type::Tuple(tuple), _) => tuple
            .elems
            .iter()
            .map(|member| layout(member, structures))
            .collect::<Result<_>>()
            .map(Layout::Tuple),
        _ if is_named(ty, "Var") => Ok(Layout::Var),
        _ => Err(Error::new_spanned(
            ty,
            "expected `Var`, a type parameter such as `X: Vars`, or a tuple of those",
        )),
    }
}

/// Checks that a call can find out the structure of every type parameter, and the argument types of every function.
pub fn check(signature: &Signature) -> Result<()> {
    fn has_default(layout: &Layout, signature: &Signature) -> bool {
        match layout {
            Layout::Var => false,
            Layout::Structure(param) => signature.input_of_structure(*param).is_some(),
            Layout::Tuple(members) => members.iter().all(|member| has_default(member, signature)),
        }
    }

    let functions = || signature.inputs.iter().filter_map(|slot| Some((&slot.name, slot.function()?)));
    for (name, function) in functions().filter(|(_, function)| function.traced_at.is_none()) {
        if !has_default(&function.argument, signature) {
            let help = "mark it `#[traced_at(x)]`, where `x` is an input, or an expression of inputs, with those types";
            return Err(Error::new_spanned(
                name,
                format!("the types of `{name}`'s argument are not known\nhelp: {help}"),
            ));
        }
    }
    for (param, name) in signature.structures.iter().enumerate() {
        let gives = |function: &Function| function.result.structures().iter().any(|(own, _)| *own == param);
        if signature.input_of_structure(param).is_none() && !functions().any(|(_, function)| gives(function))
        {
            return Err(Error::new_spanned(
                name,
                format!("no input has the type `{name}`, and no function gives it"),
            ));
        }
    }
    let slice = signature.inputs.iter().find(|slot| slot.many);
    match slice.or(signature.saved.first().map(|saved| &saved.slot)).filter(|_| signature.is_packed()) {
        Some(slot) => Err(Error::new_spanned(
            &slot.name,
            "an op that takes a function or a structure has no slice and no `#[saved]` argument; use a type parameter",
        )),
        None => Ok(()),
    }
}
