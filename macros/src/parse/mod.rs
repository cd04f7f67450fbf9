//! From tokens to the model.

mod blocks;
mod marks;
mod options;
mod packed;
mod signature;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, ItemFn};

pub use blocks::{is_block, peel};
pub use marks::{is_hidden, is_param};
pub use options::{default_crate, options, path};
pub use signature::{last_segment, member_of, returned_types};

use crate::Errors;
use crate::model::{Op, Options};

/// Gives `None` only if the signature is unusable. A faulty block is reported and left out.
pub fn op(options: Options, mut kernel: ItemFn, errors: &mut Errors) -> Option<Op> {
    let signature = errors.keep(signature::parse(&mut kernel.sig))?;
    let blocks = blocks::take(&mut kernel, &signature, errors);
    Some(Op { options, kernel, signature, blocks })
}

/// The outer attributes of any piece of syntax, and the rest of it.
pub fn split_attributes(node: &impl ToTokens) -> (Vec<Attribute>, TokenStream) {
    let split = |input: ParseStream<'_>| Ok((Attribute::parse_outer(input)?, input.parse()?));
    split.parse2(node.to_token_stream()).unwrap_or_else(|_| (Vec::new(), node.to_token_stream()))
}
