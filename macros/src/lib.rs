//! Primula's macros. Use them through the `primula` crate, which documents them.
//!
//! Once its `conditions` are resolved, a `declaration` goes through three stages. `parse` turns it into the `model`. `validate` rejects
//! mistakes, with the help of `scan`, which finds the residuals that each block reads. `expand` cannot
//! fail: it emits a description of the op, on which the runtime acts.

#![forbid(unsafe_code)]

mod branches;
mod conditions;
mod declaration;
mod expand;
mod grouping;
mod lints;
mod model;
mod parse;
mod scan;
mod set;
#[cfg(test)]
mod tests;
mod tree;
mod validate;

use proc_macro::TokenStream;

/// Declares an op from its kernel and its derivative rules.
#[proc_macro_attribute]
pub fn primitive(options: TokenStream, item: TokenStream) -> TokenStream {
    declaration::expand(options.into(), item.into()).into()
}

/// Declares an enum of ops, with a table of their rules.
#[proc_macro]
pub fn primitive_set(input: TokenStream) -> TokenStream {
    set::expand(input.into()).into()
}

/// Makes a struct a structure of values.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: TokenStream) -> TokenStream {
    tree::expand(input.into()).into()
}

/// Gathers independent mistakes, so that they are reported together.
#[derive(Default)]
struct Errors(Vec<syn::Error>);

impl Errors {
    fn add(&mut self, at: impl quote::ToTokens, message: impl std::fmt::Display) {
        self.0.push(syn::Error::new_spanned(at, message));
    }

    fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn into_tokens(self) -> proc_macro2::TokenStream {
        self.0.into_iter().map(syn::Error::into_compile_error).collect()
    }
}
