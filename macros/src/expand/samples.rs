//! The op's test, and the samples that `check!` gives it.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use super::interface::is_converted;
use super::{Expansion, local, optional, with_levels};
use crate::model::{Argument, Check, Param, Slot};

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

    /// The name of each array that the test draws, with its position if it is an input.
    fn sampled(&self) -> Vec<(&Ident, Option<usize>)> {
        let inputs =
            self.op.signature.inputs.iter().enumerate().filter(|(_, input)| input.function().is_none());
        let entries = match self.op.blocks.check.as_ref().map(|block| &block.content) {
            Some(Check::Samples(entries)) => &entries[..],
            _ => &[],
        };
        let captured =
            entries.iter().filter(|(name, _)| self.op.is_captured(name)).map(|(name, _)| (name, None));
        inputs.map(|(index, input)| (&input.name, Some(index))).chain(captured).collect()
    }

    /// Calls the op's function with the closures of `check!`, and gives the leaves of its results.
    fn test_call(&self) -> TokenStream {
        let Self { op, krate, .. } = self;
        let (signature, function) = (&op.signature, &op.kernel.sig.ident);
        let arguments = signature.order.iter().filter_map(|argument| match *argument {
            Argument::Input(index) => {
                let input @ Slot { name, .. } = &signature.inputs[index];
                Some(input.function().and(op.sample(name)).map_or(quote!(#name), |closure| quote!(#closure)))
            }
            Argument::Param(index) => {
                let name = &signature.params[index].name;
                Some(quote!(::core::clone::Clone::clone(&#name)))
            }
            _ => None,
        });
        quote!(#krate::Structure::<#krate::Var>::leaves(&#function(#(#arguments),*)))
    }

    /// The declaration's `samples` field.
    pub(super) fn samples(&self) -> TokenStream {
        let Self { op, name, hidden, .. } = self;
        let given = |name: &Ident| op.sample(name);
        let sampled = self.sampled();
        let inputs = sampled.iter().map(|&(name, input)| {
            let distribution = match given(name) {
                None => quote!(#hidden::Distribution::Default),
                Some(closure @ Expr::Closure(_)) => {
                    quote_spanned!(closure.span()=> #hidden::Distribution::draw(#closure))
                }
                Some(range) => {
                    quote_spanned!(range.span()=> #hidden::IntoDistribution::into_distribution(#range))
                }
            };
            let (name, input) = (name.unraw().to_string(), optional(input.map(|input| quote!(#input))));
            quote!(#hidden::Sampled { name: #name, input: #input, distribution: #distribution })
        });
        let setting = |name: &str, default: TokenStream| {
            let name = format_ident!("{name}");
            given(&name).filter(|_| op.is_setting(&name)).map_or(default, |value| quote!(#value))
        };
        let (accuracy, unreached) = (setting("accuracy", quote!(0.0)), setting("unreached", quote!(0)));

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
            fields.push((name, value));
        }
        let (names, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        let make = if op.signature.is_packed() {
            let (vars, inputs, call) =
                (local("_vars"), sampled.iter().map(|(name, _)| name), self.test_call());
            let positions = 0..sampled.len();
            quote!(Call(::std::boxed::Box::new(move |#choices, #vars| {
                #(let #inputs = #vars[#positions];)*
                #(let #names = #values;)*
                #call
            })))
        } else {
            quote!(Op(::std::boxed::Box::new(move |#choices| #hidden::Op::new(#name { #(#names: #values),* }))))
        };
        optional(self.is_checked().then(|| {
            let code = quote!({
                #(#lists)*
                #hidden::Samples {
                    inputs: ::std::vec![#(#inputs),*],
                    params: ::std::vec![#(#counts),*],
                    make: #hidden::Make::#make,
                    accuracy: #accuracy,
                    unreached: #unreached,
                }
            });
            let code = with_levels(op.blocks.check.as_ref().map_or(&[], |block| &block.attributes), code);
            quote!(|| #code)
        }))
    }
}
