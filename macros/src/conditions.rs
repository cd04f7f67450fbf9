//! `cfg` and `cfg_attr` inside a declaration, which rustc leaves to an attribute macro.
//!
//! A macro cannot evaluate a predicate. So a declaration that has one comes back as two, one for each answer, each under
//! its own `cfg`. rustc keeps one of them and expands it again, until no predicate is left.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ItemFn, Meta, Path, Token};

use crate::parse::{is_block, split_attributes};

/// The two declarations, unless this one has no open predicate.
pub fn split(krate: &Path, options: &TokenStream, item: &TokenStream) -> Option<TokenStream> {
    let mut predicate = None;
    let [if_true, if_false] = [true, false].map(|holds| assume(item.clone(), &mut predicate, holds));
    let (predicate, again) = (predicate?, quote!(#[#krate::__private::primitive(#options)]));
    Some(quote!(#[cfg(#predicate)] #again #if_true #[cfg(not(#predicate))] #again #if_false))
}

/// What marks code that is known to be disabled.
fn never() -> TokenStream {
    quote!(cfg(any()))
}

fn is_same(a: &impl ToTokens, b: &impl ToTokens) -> bool {
    a.to_token_stream().to_string() == b.to_token_stream().to_string()
}

/// Resolves each use of a predicate. If none is given, it takes the first.
fn assume(tokens: TokenStream, predicate: &mut Option<TokenStream>, holds: bool) -> TokenStream {
    let mut done = Vec::new();
    for token in tokens {
        let TokenTree::Group(group) = token else {
            done.push(token);
            continue;
        };
        let is =
            |token: &TokenTree, sign| matches!(token, TokenTree::Punct(punct) if punct.as_char() == sign);
        let marks = match &done[..] {
            [.., hash] if is(hash, '#') => 1,
            [.., hash, bang] if is(hash, '#') && is(bang, '!') => 2,
            _ => 0,
        };
        let regroup = |stream| {
            let mut new = Group::new(group.delimiter(), stream);
            new.set_span(group.span());
            TokenTree::from(new)
        };
        let is_attribute = marks > 0 && group.delimiter() == Delimiter::Bracket;
        match is_attribute.then(|| resolve(group.stream(), predicate, holds)).flatten() {
            Some(attributes) => {
                let marks = done.split_off(done.len() - marks);
                done.extend(
                    attributes
                        .into_iter()
                        .flat_map(|attribute| marks.iter().cloned().chain([regroup(attribute)])),
                );
            }
            None => done.push(regroup(assume(group.stream(), predicate, holds))),
        }
    }
    done.into_iter().collect()
}

/// The attributes that take the place of this one, if it depends on the predicate.
fn resolve(
    attribute: TokenStream,
    predicate: &mut Option<TokenStream>,
    holds: bool,
) -> Option<Vec<TokenStream>> {
    let Ok(Meta::List(list)) = syn::parse2(attribute) else { return None };
    let is_cfg = list.path.is_ident("cfg");
    // One that has a `$` belongs to a `macro_rules!` in the body.
    if !(is_cfg || list.path.is_ident("cfg_attr"))
        || is_same(&list, &never())
        || list.tokens.to_string().contains('$')
    {
        return None;
    }
    let tokens = Vec::from_iter(list.tokens);
    let parts = tokens.split(|token| matches!(token, TokenTree::Punct(punct) if punct.as_char() == ','));
    let mut parts = parts.filter(|part| !part.is_empty()).map(|part| quote!(#(#part)*));
    let own = parts.next()?;
    is_same(predicate.get_or_insert_with(|| own.clone()), &own).then(|| match (is_cfg, holds) {
        (true, false) => vec![never()],
        (false, true) => parts.collect(),
        _ => Vec::new(),
    })
}

/// Removes what is disabled from the signature and the body, so that nothing reads it as part of the op.
pub fn strip(function: &mut ItemFn) {
    Strip.visit_item_fn_mut(function);
}

struct Strip;

fn is_enabled(node: &impl ToTokens) -> bool {
    let (attributes, _) = split_attributes(node);
    !attributes.iter().any(|attribute| is_same(&attribute.meta, &never()))
}

fn retain_enabled<T: ToTokens + Clone>(list: &mut Punctuated<T, Token![,]>) {
    if !list.iter().all(is_enabled) {
        *list = list.iter().filter(is_enabled).cloned().collect();
    }
}

impl VisitMut for Strip {
    fn visit_signature_mut(&mut self, signature: &mut syn::Signature) {
        retain_enabled(&mut signature.inputs);
        retain_enabled(&mut signature.generics.params);
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        block.stmts.retain(is_enabled);
        visit_mut::visit_block_mut(self, block);
    }

    fn visit_expr_closure_mut(&mut self, closure: &mut syn::ExprClosure) {
        retain_enabled(&mut closure.inputs);
        visit_mut::visit_expr_closure_mut(self, closure);
    }

    fn visit_expr_tuple_mut(&mut self, tuple: &mut syn::ExprTuple) {
        retain_enabled(&mut tuple.elems);
        visit_mut::visit_expr_tuple_mut(self, tuple);
    }

    fn visit_expr_call_mut(&mut self, call: &mut syn::ExprCall) {
        retain_enabled(&mut call.args);
        visit_mut::visit_expr_call_mut(self, call);
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        let has_disabled = is_block(call) && call.tokens.to_string().contains("cfg");
        let Some(Ok(mut arguments)) =
            has_disabled.then(|| call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated))
        else {
            return;
        };
        // In `#[cfg(…)] x = 0..1`, the tokens of the whole assignment begin with the attribute.
        retain_enabled(&mut arguments);
        arguments.iter_mut().for_each(|argument| self.visit_expr_mut(argument));
        call.tokens = arguments.into_token_stream();
    }
}
