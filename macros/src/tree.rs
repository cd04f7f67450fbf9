//! `#[derive(Tree)]`, which treats a struct as the tuple of its fields.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, GenericParam, Ident, Member, Path, Result};

use crate::parse::{default_crate, path};
use crate::scan::mentions;

pub fn expand(input: TokenStream) -> TokenStream {
    syn::parse2(input).and_then(|input| derive(&input)).unwrap_or_else(Error::into_compile_error)
}

/// The one type parameter, which stands for the leaves.
fn leaf(input: &DeriveInput) -> Result<&Ident> {
    let (name, generics) = (&input.ident, &input.generics);
    let [param] = Vec::from_iter(generics.type_params())[..] else {
        let advice = format!(
            "a `Tree` has one type parameter, which stands for every leaf, as in `struct {name}<T> {{ weights: T, layers: Vec<Layer<T>> }}`"
        );
        return Err(Error::new_spanned(name, advice));
    };
    let bounds =
        param.bounds.iter().map(Spanned::span).chain(generics.where_clause.iter().map(Spanned::span));
    match bounds.chain(generics.lifetimes().map(Spanned::span)).next() {
        Some(span) => {
            Err(Error::new(span, "a `Tree` takes leaves of any type: move bounds and lifetimes to its impls"))
        }
        None => Ok(&param.ident),
    }
}

fn crate_path(input: &DeriveInput) -> Result<Path> {
    let mut krate = default_crate();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("tree")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("crate") {
                return Err(option.error("the only option is `crate = path`"));
            }
            path(&option).map(|path| krate = path)
        })?;
    }
    Ok(krate)
}

fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "only a struct can be a `Tree`"));
    };
    let (name, leaf, krate) = (&input.ident, leaf(input)?, crate_path(input)?);
    if let Some(field) = data.fields.iter().find(|field| !mentions(&field.ty, leaf)) {
        let advice =
            format!("each field of a `Tree` holds leaves of type `{leaf}`; keep settings outside it");
        return Err(Error::new_spanned(&field.ty, advice));
    }

    let constants = input.generics.const_params().map(|param| (&param.ident, &param.ty));
    let constants = TokenStream::from_iter(constants.map(|(name, ty)| quote!(const #name: #ty,)));
    let with = |leaf: TokenStream| {
        let arguments = input.generics.params.iter().map(|param| match param {
            GenericParam::Const(constant) => constant.ident.to_token_stream(),
            _ => leaf.clone(),
        });
        quote!(#name<#(#arguments),*>)
    };
    let hidden = quote!(#krate::__private);
    let [path, visit, depth, filler] =
        ["path", "visit", "depth", "filler"].map(|name| Ident::new(name, Span::mixed_site()));
    let literal = |value: &dyn Fn(&Member, Span) -> TokenStream| {
        let values = data.fields.members().zip(&data.fields).map(|(member, field)| {
            let value = value(&member, field.ty.span());
            quote!(#member: #value)
        });
        quote!(#name { #(#values),* })
    };
    let walked = literal(&|member, span| {
        let text = match member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        };
        quote_spanned!(span=> #krate::Structure::<__Leaf>::__walk(&self.#member, #path.field(#text), #visit))
    });
    let converted =
        literal(&|member, span| quote_spanned!(span=> #krate::Tree::<__Leaf>::into_vars(self.#member)));
    let filled =
        literal(&|_, span| quote_spanned!(span=> #krate::Vars::<__Leaf>::filled_to(#depth, #filler)));
    let [own, mapped, traced] = [quote!(#leaf), quote!(#leaf::With<__Other>), quote!(#leaf::Vars)].map(with);
    Ok(quote! {
        #[automatically_derived]
        impl<__Leaf, #leaf: #krate::Structure<__Leaf>, #constants> #krate::Structure<__Leaf> for #own {
            type With<__Other> = #mapped;

            fn __walk<__Other>(
                &self,
                #path: #hidden::Path<'_>,
                #visit: &mut impl ::core::ops::FnMut(#hidden::Path<'_>, &__Leaf) -> __Other,
            ) -> Self::With<__Other> {
                #walked
            }
        }

        #[automatically_derived]
        impl<__Leaf, #leaf: #krate::Tree<__Leaf>, #constants> #krate::Tree<__Leaf> for #own {
            type Vars = #traced;

            fn into_vars(self) -> Self::Vars {
                #converted
            }
        }

        #[automatically_derived]
        impl<__Leaf, #leaf: #krate::Vars<__Leaf>, #constants> #krate::Vars<__Leaf> for #own {
            fn filled_to(#depth: ::core::primitive::usize, #filler: &__Leaf) -> Self {
                #filled
            }
        }
    })
}
