//! The lint levels that an author sets on an op, an argument or a block.
//!
//! One function becomes several items, and each needs those levels. Generated code sets none of its own where it can
//! avoid the lint, since an `allow` is an error in a crate that forbids that lint.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, Meta, Path, Token};

use crate::scan::mentions;

/// Which of the items that an op becomes can raise a lint.
#[derive(PartialEq)]
pub enum Raiser {
    /// The function that callers see.
    Interface,
    /// The author's kernel and blocks.
    Code,
    /// A plain function would raise it, but one that a macro has written does not.
    Neither,
}

pub fn is_level(attribute: &Attribute) -> bool {
    ["allow", "expect", "warn", "deny", "forbid"].iter().any(|name| attribute.path().is_ident(name))
}

pub fn raiser(lint: &Path, function: &Ident) -> Raiser {
    match &*lint.segments.last().map(|last| last.ident.to_string()).unwrap_or_default() {
        "dead_code"
        | "unreachable_pub"
        | "missing_errors_doc"
        | "missing_panics_doc"
        | "module_name_repetitions"
        | "must_use_candidate" => Raiser::Neither,
        "missing_docs" | "too_long_first_doc_paragraph" => Raiser::Interface,
        "non_snake_case" if function.to_string().contains(char::is_uppercase) => Raiser::Interface,
        name if name.starts_with("doc_")
            || lint.segments.first().is_some_and(|tool| tool.ident == "rustdoc") =>
        {
            Raiser::Interface
        }
        _ => Raiser::Code,
    }
}

/// The levels among these attributes. Each copy of an `expect` must be met, so it is an `allow` unless the lint `is_raised` here.
pub fn levels<'a>(
    attributes: impl IntoIterator<Item = &'a Attribute>,
    is_raised: impl Fn(&Path) -> bool,
) -> TokenStream {
    let copies = attributes.into_iter().filter(|attribute| is_level(attribute)).map(|attribute| {
        let entries = attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
        let (Ok(entries), true) = (entries, attribute.path().is_ident("expect")) else {
            return attribute.to_token_stream();
        };
        let (lints, reasons): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| matches!(entry, Meta::Path(_)));
        let each = lints.iter().map(|lint| {
            let level =
                if is_raised(lint.path()) { attribute.path().to_token_stream() } else { quote!(allow) };
            quote!(#[#level(#lint #(, #reasons)*)])
        });
        each.collect()
    });
    copies.collect()
}

/// The levels for code that only repeats some of the author's tokens.
pub fn repeated<'a>(attributes: impl IntoIterator<Item = &'a Attribute>) -> TokenStream {
    levels(
        attributes
            .into_iter()
            .filter(|attribute| ["allow", "expect"].iter().any(|name| attribute.path().is_ident(name))),
        |_| false,
    )
}

/// Allows a lint of Clippy's that the form of an op forces on its author, unless the author has set its level.
pub fn excuse(attributes: &[Attribute], lint: &str) -> Option<TokenStream> {
    let lint = quote::format_ident!("{lint}");
    (!attributes.iter().any(|attribute| is_level(attribute) && mentions(attribute, &lint)))
        .then(|| quote!(#[allow(clippy::#lint)]))
}
