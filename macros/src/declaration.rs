//! `#[primitive]`: takes a declaration through the stages, and keeps going after a mistake.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{AttrStyle, ItemFn};

use crate::expand::{self, fallback};
use crate::model::{Form, Op};
use crate::{Errors, branches, conditions, grouping, parse, validate};

pub fn expand(option_tokens: TokenStream, item: TokenStream) -> TokenStream {
    let (mut errors, item) = (Errors::default(), grouping::parenthesize(item));
    let options = parse::options(option_tokens.clone(), &mut errors);
    let Ok(mut function) = syn::parse2::<ItemFn>(item.clone()) else {
        // The item goes back as it came, so that rustc reports any syntax error in its own words.
        let error = syn::Error::new(Span::call_site(), "`#[primitive]` goes on a function with a body");
        return [error.into_compile_error(), item].into_iter().collect();
    };
    let krate = options.krate.clone();
    if let Some(both) = conditions::split(&krate, &option_tokens, &item) {
        return both;
    }
    conditions::strip(&mut function);
    function.attrs.iter_mut().for_each(|attribute| attribute.style = AttrStyle::Outer);
    let mut op = parse::op(options, function.clone(), &mut errors);
    op.iter_mut().for_each(|op| reject_branches(op, &mut errors));
    if let Some(op) = op.as_ref().filter(|_| errors.is_empty()) {
        validate::op(op, &mut errors);
    }
    let code = op.map_or_else(|| fallback::op_type(&function), |op| expand::op(&op, errors.is_empty()));
    let fallback = (!errors.is_empty()).then(|| fallback::function(&function, &krate));
    let errors = errors.into_tokens();
    quote!(#errors #fallback #code)
}

fn reject_branches(Op { kernel, signature, .. }: &mut Op, errors: &mut Errors) {
    let before = errors.len();
    if signature.form == Form::Lane {
        branches::check(kernel, signature, errors);
    }
    if errors.len() > before {
        // The compiler would report the same branch again.
        kernel.block = syn::parse_quote!({ ::core::unreachable!() });
        kernel.attrs.push(syn::parse_quote!(#[allow(unused_variables)]));
    }
}
