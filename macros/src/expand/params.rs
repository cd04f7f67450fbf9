//! The traits of an op that has parameters. Each bound on a parameter's type is relied on in one place,
//! so that a missing one is one error.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::{Expansion, local};
use crate::model::Param;

impl Expansion<'_> {
    pub(super) fn param_impls(&self) -> TokenStream {
        let Self { op, name, hidden, .. } = self;
        let (params, this) = (&op.signature.params, local("_op"));
        let entries = params.iter().map(|Param { name, ty }| {
            let (text, value) = (
                name.unraw().to_string(),
                quote_spanned!(ty.span()=> { let value: &#ty = &#this.#name; value }),
            );
            quote!((#text, #value))
        });
        let listing =
            quote!(fn __primula_params(#this: &#name) -> #hidden::Params<'_> { ::std::vec![#(#entries),*] });
        if params.is_empty() {
            return listing;
        }

        let clones = params.iter().enumerate().map(|(index, Param { ty, .. })| {
            let clone = format_ident!("__PRIMULA_CLONE_{index}");
            quote!(const #clone: fn(&#ty) -> #ty = <#ty as ::core::clone::Clone>::clone;)
        });
        let fields = params.iter().enumerate().map(|(index, Param { name, .. })| {
            let value = Self::clone_param(index, &quote!(self.#name));
            quote!(#name: #value)
        });
        let (text, formatter, equality) = (name.to_string(), local("formatter"), self.equality());
        quote! {
            #listing
            #(#clones)*
            #equality

            #[automatically_derived]
            impl ::core::clone::Clone for #name {
                fn clone(&self) -> Self {
                    Self { #(#fields),* }
                }
            }

            #[automatically_derived]
            impl ::core::fmt::Debug for #name {
                fn fmt(&self, #formatter: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    #hidden::debug(#formatter, #text, __primula_params(self))
                }
            }
        }
    }

    /// A closure that gives the op with other values for the parameters that are shapes.
    pub(super) fn with_shapes(&self) -> TokenStream {
        let Self { op, name, hidden, .. } = self;
        let (this, map) = (local("_op"), local("_map"));
        let fields = op.signature.params.iter().enumerate().map(|(index, Param { name, .. })| {
            let (value, copy) = (self.param_value(index), local("copy"));
            quote!(#name: { let mut #copy = #value; #hidden::map_shape(&mut #copy, #map)?; #copy })
        });
        quote!(|#this, #map| ::core::option::Option::Some(#hidden::Op::new(#name { #(#fields),* })))
    }

    /// `Eq` and `Hash` over the parameters, with floats by their bits.
    fn equality(&self) -> TokenStream {
        let Self { op, name, hidden, .. } = self;
        let (other, state) = (local("other"), local("state"));
        let keys = |owner: TokenStream| {
            let keys = op.signature.params.iter().map(|Param { name, ty }| {
                let key = quote_spanned!(ty.span()=> key);
                quote!((&#hidden::Param(&#owner.#name)).#key())
            });
            keys.collect::<Vec<_>>()
        };
        let (ours, theirs) = (keys(quote!(self)), keys(quote!(#other)));
        quote! {
            use #hidden::{ByBits as _, ByEq as _};

            #[automatically_derived]
            impl ::core::cmp::PartialEq for #name {
                fn eq(&self, #other: &Self) -> ::core::primitive::bool {
                    #(#ours == #theirs)&&*
                }
            }

            #[automatically_derived]
            impl ::core::cmp::Eq for #name {}

            #[automatically_derived]
            impl ::core::hash::Hash for #name {
                fn hash<__Hasher: ::core::hash::Hasher>(&self, #state: &mut __Hasher) {
                    #(::core::hash::Hash::hash(&#ours, #state);)*
                }
            }
        }
    }
}
