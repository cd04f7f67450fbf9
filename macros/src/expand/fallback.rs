//! What is left of an op whose signature was rejected, so that its callers still find a function.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{FnArg, ItemFn, Path, ReturnType, Type};

use crate::parse::{is_param, last_segment};

pub fn function(function: &ItemFn, krate: &Path) -> TokenStream {
    let (vis, name) = (&function.vis, &function.sig.ident);
    let is_output = |argument: &&FnArg| {
        matches!(argument, FnArg::Typed(typed) if !typed.attrs.iter().any(is_param)
            && last_segment(&typed.ty).is_some_and(|segment| segment.ident == "Out"))
    };
    let (outputs, arguments): (Vec<_>, Vec<_>) = function.sig.inputs.iter().partition(is_output);
    let returned = match &function.sig.output {
        ReturnType::Type(_, ty) => {
            if let Type::Tuple(tuple) = &**ty {
                tuple.elems.len()
            } else {
                1
            }
        }
        ReturnType::Default => 0,
    };
    let arguments = arguments.iter().map(|_| quote!(_: impl ::core::marker::Sized));
    let results = (0..returned.max(outputs.len()).max(1)).map(|_| quote!(#krate::Var));
    quote! {
        #[allow(dead_code, missing_docs, unused_parens)]
        #vis fn #name(#(#arguments),*) -> (#(#results),*) {
            ::core::unreachable!("the declaration was rejected")
        }
    }
}
