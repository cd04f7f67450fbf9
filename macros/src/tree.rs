//! `#[derive(Tree)]`, which treats a struct as the tuple of its fields.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Field, GenericParam, Ident, Member, Path, Result};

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

/// Reads the one option that these attributes may have, if they have it.
fn option<T>(
    attributes: &[Attribute],
    (name, spelling): (&str, &str),
    read: impl Fn(&ParseNestedMeta<'_>) -> Result<T>,
) -> Result<Option<T>> {
    let mut value = None;
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("tree")) {
        attribute.parse_nested_meta(|option| match () {
            _ if !option.path.is_ident(name) => {
                Err(option.error(format!("the only option here is `{spelling}`")))
            }
            _ if value.is_some() => Err(option.error(format!("`{name}` is given twice"))),
            _ => read(&option).map(|read| value = Some(read)),
        })?;
    }
    Ok(value)
}

fn is_setting(field: &Field, leaf: &Ident) -> Result<bool> {
    let is_marked = option(&field.attrs, ("setting", "setting"), |_| Ok(()))?.is_some();
    let advice = match (is_marked, mentions(&field.ty, leaf)) {
        (true, true) => format!("a setting cannot hold leaves of type `{leaf}`; remove `#[tree(setting)]`"),
        (false, false) => format!(
            "this field holds no leaf of type `{leaf}`; make it one, or mark it `#[tree(setting)]` if it needs no gradient"
        ),
        _ => return Ok(is_marked),
    };
    Err(Error::new_spanned(&field.ty, advice))
}

/// The same place, as a part of this derive's code. rustc reports no use of a deprecated item there, as for `Clone`.
fn derived(span: Span) -> Span {
    span.resolved_at(Span::call_site())
}

fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "only a struct can be a `Tree`"));
    };
    let (mut name, leaf) = (input.ident.clone(), leaf(input)?);
    name.set_span(derived(name.span()));
    let krate: Path = option(&input.attrs, ("crate", "crate = path"), path)?.unwrap_or_else(default_crate);
    let settings = data.fields.iter().map(|field| is_setting(field, leaf)).collect::<Result<Vec<_>>>()?;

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
    let literal = |value: &dyn Fn(&Member, Span, bool) -> TokenStream| {
        let values = data.fields.members().zip(&data.fields).zip(&settings).map(
            |((mut member, field), &is_setting)| {
                match &mut member {
                    Member::Named(name) => name.set_span(derived(name.span())),
                    Member::Unnamed(index) => index.span = derived(index.span),
                }
                let value = value(&member, derived(field.ty.span()), is_setting);
                quote!(#member: #value)
            },
        );
        quote!(#name { #(#values),* })
    };
    let walked = literal(&|member, span, is_setting| {
        let text = match member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        };
        match is_setting {
            true => quote_spanned!(span=> #hidden::Path::setting(&#path.field(#text), &self.#member)),
            false => {
                quote_spanned!(span=> #krate::Structure::<__Leaf>::__walk(&self.#member, &#path.field(#text), #visit))
            }
        }
    });
    let converted = literal(&|member, span, is_setting| match is_setting {
        true => quote!(self.#member),
        false => quote_spanned!(span=> #krate::Tree::<__Leaf>::__try_into_vars(self.#member)?),
    });
    let filled = literal(&|_, span, is_setting| match is_setting {
        true => quote_spanned!(span=> ::core::default::Default::default()),
        false => quote_spanned!(span=> #krate::Vars::<__Leaf>::__filled(#depth, #filler)),
    });
    let [own, mapped, traced] = [quote!(#leaf), quote!(#leaf::With<__Other>), quote!(#leaf::Vars)].map(with);
    Ok(quote! {
        #[automatically_derived]
        impl<__Leaf, #leaf: #krate::Structure<__Leaf>, #constants> #krate::Structure<__Leaf> for #own {
            type With<__Other> = #mapped;

            fn __walk<__Other>(
                &self,
                #path: &#hidden::Path<'_>,
                #visit: &mut impl ::core::ops::FnMut(&#hidden::Path<'_>, &__Leaf) -> __Other,
            ) -> Self::With<__Other> {
                #walked
            }
        }

        #[automatically_derived]
        impl<__Leaf, #leaf: #krate::Tree<__Leaf>, #constants> #krate::Tree<__Leaf> for #own {
            type Vars = #traced;

            fn __try_into_vars(self) -> #krate::Result<Self::Vars> {
                ::core::result::Result::Ok(#converted)
            }
        }

        #[automatically_derived]
        impl<__Leaf, #leaf: #krate::Vars<__Leaf>, #constants> #krate::Vars<__Leaf> for #own {
            fn __filled(#depth: ::core::primitive::usize, #filler: &__Leaf) -> Self {
                #filled
            }
        }
    })
}
