//! What is left of a rejected op, so that its callers get no errors of their own.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{FnArg, ItemFn, Path, Type};

use crate::model;
use crate::parse::{is_hidden, is_param, last_segment, member_of, returned_types};

/// A function of the same arguments that takes a tangent anywhere.
pub fn function(function: &ItemFn, krate: &Path) -> TokenStream {
    let (vis, signature) = (&function.vis, &function.sig);
    let is_one_of = |ty: &Type, names: &[&str]| {
        last_segment(ty).is_some_and(|last| names.iter().any(|name| last.ident == name))
    };
    let is_operand = |ty: &Type| {
        is_one_of(ty, &["In", "Var", "Real", "Complex", "Bool", "f32", "f64", "i32", "i64", "u32", "bool"])
            || signature.generics.type_params().any(|param| is_one_of(ty, &[&param.ident.to_string()]))
    };
    let (mut arguments, mut generics, mut operands, mut outs) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for argument in &signature.inputs {
        let FnArg::Typed(typed) = argument else { continue };
        let (member, generic) = (member_of(&typed.ty), format_ident!("Input{}", generics.len()));
        if typed.attrs.iter().any(is_hidden) {
            continue;
        }
        if is_one_of(&typed.ty, &["Out"]) {
            outs += 1;
        } else if typed.attrs.iter().any(is_param)
            || !is_operand(member.unwrap_or(&typed.ty))
            || generics.len() == model::MOST_SLOTS
        {
            arguments.push(quote!(_: impl ::core::marker::Sized));
        } else {
            arguments.push(quote!(_: #generic));
            operands.push(if member.is_some() {
                quote!(#krate::__private::Many<#generic>)
            } else {
                quote!(#generic)
            });
            generics.push(generic);
        }
    }
    let results = (0..returned_types(&signature.output).len().max(outs).max(1)).map(|_| quote!(OpOutput));
    let name = &signature.ident;
    quote! {
        #[allow(unused_parens)]
        #vis fn #name<#(#generics,)* OpOutput>(#(#arguments),*) -> (#(#results),*)
        where
            (#(#operands,)*): #krate::Operands<#krate::__private::Rejected, Output = OpOutput>,
        {
            ::core::unreachable!()
        }
    }
}

/// A type that does not exist fits every use, and rustc does not report it beside a macro's own error.
pub fn op_type(function: &ItemFn) -> TokenStream {
    let (vis, name) = (&function.vis, model::type_name(&function.sig.ident));
    quote!(#vis type #name = RejectedByPrimitive;)
}
