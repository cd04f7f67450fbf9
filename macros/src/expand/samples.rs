//! The op's test, and the samples that `check!` gives it.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Expr;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::interface::is_converted;
use super::{Expansion, local, optional, with_levels};
use crate::model::{Check, Param};
use crate::parse::peel;

impl Expansion<'_> {
    fn is_checked(&self) -> bool {
        self.is_valid
            && !matches!(self.op.blocks.check.as_ref().map(|block| &block.content), Some(Check::Skip))
    }

    pub(super) fn test(&self) -> Option<TokenStream> {
        let Self { op, name, krate, .. } = self;
        let test = format_ident!("primitive_check_{}", op.kernel.sig.ident.unraw(), span = Span::call_site());
        self.is_checked().then(|| {
            quote! {
                // Inside a function the lint can be allowed only on a module, and a module there cannot
                // name the op. An inherent method reaches it from anywhere.
                #[cfg(test)]
                #[allow(unnameable_test_items)]
                mod #test {
                    pub(super) struct Test;

                    #[::core::prelude::v1::test]
                    fn rule() -> impl ::std::process::Termination {
                        Test::run()
                    }
                }

                #[cfg(test)]
                impl #test::Test {
                    pub(crate) fn run() -> #krate::Result<()> {
                        #krate::check_op::<#name>()
                    }
                }
            }
        })
    }

    /// The declaration's `samples` field.
    pub(super) fn samples(&self) -> TokenStream {
        let Self { op, name, hidden, .. } = self;
        let given = |wanted: &syn::Ident| match op.blocks.check.as_ref().map(|block| &block.content) {
            Some(Check::Samples(entries)) => {
                entries.iter().find(|(name, _)| name == wanted).map(|(_, value)| peel(value))
            }
            _ => None,
        };
        let inputs = op.signature.inputs.iter().map(|input| match given(&input.name) {
            None => quote!(#hidden::Distribution::Default),
            Some(closure @ Expr::Closure(_)) => {
                quote_spanned!(closure.span()=> #hidden::Distribution::draw(#closure))
            }
            Some(range) => {
                quote_spanned!(range.span()=> #hidden::IntoDistribution::into_distribution(#range))
            }
        });

        let (mut lists, mut counts, mut fields) = (Vec::new(), Vec::new(), Vec::new());
        let choices = local("_choices");
        for (index, param @ Param { name, ty }) in op.signature.params.iter().enumerate() {
            let values = match given(name) {
                None => quote!(#hidden::default_params()),
                Some(Expr::Array(array)) if is_converted(param) => {
                    let values = array.elems.iter();
                    quote!(::std::vec![#(::core::convert::Into::into(#values)),*])
                }
                Some(values) => {
                    quote_spanned!(values.span()=> ::core::iter::FromIterator::from_iter(#values))
                }
            };
            let (list, text, is_given) =
                (local(&format!("list{index}")), name.unraw().to_string(), given(name).is_some());
            let value = Self::clone_param(index, &quote!(#list[#choices[#index]]));
            lists.push(quote!(let #list: ::std::vec::Vec<#ty> = #values;));
            counts.push(quote!(#hidden::Listed { name: #text, count: #list.len(), is_given: #is_given }));
            fields.push(quote!(#name: #value));
        }
        optional(self.is_checked().then(|| {
            let code = quote!({
                #(#lists)*
                #hidden::Samples {
                    inputs: ::std::vec![#(#inputs),*],
                    params: ::std::vec![#(#counts),*],
                    make: ::std::boxed::Box::new(move |#choices| #hidden::Op::new(#name { #(#fields),* })),
                }
            });
            let code = with_levels(op.blocks.check.as_ref().map_or(&[], |block| &block.attributes), code);
            quote!(|| #code)
        }))
    }
}
