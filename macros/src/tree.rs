//! `#[derive(Tree)]`, which treats a struct, or a variant of an enum, as the tuple of its fields.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Error, Fields, GenericParam, Ident, Member, Path, Result, Type};

use crate::parse::{default_crate, path};
use crate::scan::mentions;

pub fn expand(input: TokenStream) -> TokenStream {
    syn::parse2(input).and_then(|input| derive(&input)).unwrap_or_else(Error::into_compile_error)
}

/// A variant of an enum, or a whole struct.
struct Variant<'a> {
    name: Option<Ident>,
    fields: Vec<Field<'a>>,
}

struct Field<'a> {
    member: Member,
    /// The local that a pattern binds it to.
    binding: Ident,
    ty: &'a Type,
    is_setting: bool,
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

/// The same place, as a part of this derive's code. rustc reports no use of a deprecated item there, as for `Clone`.
fn derived(span: Span) -> Span {
    span.resolved_at(Span::call_site())
}

fn variant<'a>(name: Option<&Ident>, fields: &'a Fields) -> Result<Variant<'a>> {
    let fields = fields.members().zip(fields).enumerate().map(|(index, (mut member, field))| {
        match &mut member {
            Member::Named(name) => name.set_span(derived(name.span())),
            Member::Unnamed(index) => index.span = derived(index.span),
        }
        let binding = Ident::new(&format!("field{index}"), Span::mixed_site().located_at(field.ty.span()));
        Ok(Field {
            member,
            binding,
            ty: &field.ty,
            is_setting: option(&field.attrs, ("setting", "setting"), |_| Ok(()))?.is_some(),
        })
    });
    let mut name = name.cloned();
    name.iter_mut().for_each(|name| name.set_span(derived(name.span())));
    Ok(Variant { name, fields: fields.collect::<Result<_>>()? })
}

/// The type parameters that stand for leaves or for structures of them. Any other serves only settings.
fn structures<'a>(input: &'a DeriveInput, variants: &[Variant<'_>]) -> Result<Vec<&'a Ident>> {
    let (name, generics, fields) =
        (&input.ident, &input.generics, || variants.iter().flat_map(|variant| &variant.fields));
    let params = Vec::from_iter(
        generics
            .type_params()
            .filter(|param| fields().any(|field| !field.is_setting && mentions(field.ty, &param.ident))),
    );
    let Some(first) = params.first().copied().or(generics.type_params().next()) else {
        let advice = format!(
            "a `Tree` has a type parameter that stands for every leaf, as in `struct {name}<T> {{ weights: T, layers: Vec<Layer<T>> }}`"
        );
        return Err(Error::new_spanned(name, advice));
    };
    let names = if params.is_empty() {
        vec![&first.ident]
    } else {
        params.iter().map(|param| &param.ident).collect()
    };
    let predicates =
        generics.where_clause.iter().filter(|clause| names.iter().any(|name| mentions(clause, name)));
    let mut bounds =
        params.iter().flat_map(|param| &param.bounds).map(Spanned::span).chain(predicates.map(Spanned::span));
    if let Some(span) = bounds.next().or(generics.lifetimes().next().map(Spanned::span)) {
        return Err(Error::new(
            span,
            "a `Tree` takes leaves of any type: move bounds and lifetimes to its impls",
        ));
    }
    for field in fields() {
        let advice = match (
            field.is_setting,
            names.iter().find(|name| mentions(field.ty, name) || field.holds_self()),
        ) {
            (true, Some(leaf)) => {
                format!("a setting cannot hold leaves of type `{leaf}`; remove `#[tree(setting)]`")
            }
            (false, None) => {
                format!(
                    "this field holds no leaf of type `{}`; make it one, or mark it `#[tree(setting)]` if it needs no gradient",
                    names[0]
                )
            }
            _ => continue,
        };
        return Err(Error::new_spanned(field.ty, advice));
    }
    Ok(names)
}

impl Field<'_> {
    fn holds_self(&self) -> bool {
        mentions(self.ty, &Ident::new("Self", Span::call_site()))
    }
}

impl Variant<'_> {
    /// An expression or a pattern of the type `name`, with these tokens for each field.
    fn literal(&self, name: &Ident, value: impl Fn(&Field<'_>, Span) -> TokenStream) -> TokenStream {
        let values = self.fields.iter().map(|field| {
            let (member, value) = (&field.member, value(field, derived(field.ty.span())));
            quote!(#member: #value)
        });
        let variant = self.name.iter();
        quote!(#name #(::#variant)* { #(#values),* })
    }
}

fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let variants = match &input.data {
        Data::Struct(data) => vec![variant(None, &data.fields)?],
        Data::Enum(data) => {
            data.variants.iter().map(|own| variant(Some(&own.ident), &own.fields)).collect::<Result<_>>()?
        }
        Data::Union(_) => {
            return Err(Error::new_spanned(&input.ident, "only a struct or an enum can be a `Tree`"));
        }
    };
    let (mut name, structures) = (input.ident.clone(), structures(input, &variants)?);
    name.set_span(derived(name.span()));
    let krate: Path = option(&input.attrs, ("crate", "crate = path"), path)?.unwrap_or_else(default_crate);
    let hidden = quote!(#krate::__private);
    let [path, visit, depth, filler] =
        ["path", "visit", "depth", "filler"].map(|name| Ident::new(name, Span::mixed_site()));
    let pattern = |variant: &Variant<'_>| variant.literal(&name, |field, _| field.binding.to_token_stream());

    let walks = variants.iter().map(|variant| {
        let walked = variant.literal(&name, |Field { member, binding, is_setting, .. }, span| {
            let text = match member {
                Member::Named(name) => name.unraw().to_string(),
                Member::Unnamed(index) => index.index.to_string(),
            };
            // A variant that only wraps a layer adds nothing to the names of its leaves.
            let is_wrapper =
                variant.name.is_some() && variant.fields.len() == 1 && matches!(member, Member::Unnamed(_));
            let own = if is_wrapper { quote!(#path) } else { quote_spanned!(span=> &#path.field(#text)) };
            match is_setting {
                true => quote_spanned!(span=> #hidden::Path::setting(#own, #binding)),
                false => quote_spanned!(span=> #krate::Structure::<__Leaf>::__walk(#binding, #own, #visit)),
            }
        });
        let (pattern, text) = (pattern(variant), variant.name.iter().map(|name| name.unraw().to_string()));
        quote!(#pattern => { #(let #path = &#path.variant(#text);)* #walked })
    });
    let conversions = variants.iter().map(|variant| {
        let converted = variant.literal(&name, |Field { binding, is_setting, .. }, span| match is_setting {
            true => quote!(#binding),
            false => quote_spanned!(span=> #krate::Tree::<__Leaf>::__try_into_vars(#binding)?),
        });
        let pattern = pattern(variant);
        quote!(#pattern => #converted,)
    });
    if variants.is_empty() {
        return Err(Error::new_spanned(&name, "a `Tree` needs a variant"));
    }
    // A placeholder holds its error in its leaves, so a variant that surely has one comes first.
    let mut simplest_first = Vec::from_iter(&variants);
    simplest_first.sort_by_key(|Variant { fields, .. }| {
        let is_recursive = |field: &Field<'_>| mentions(field.ty, &name) || field.holds_self();
        (fields.iter().all(|field| field.is_setting), fields.iter().any(is_recursive))
    });
    let fillings = simplest_first.into_iter().map(|variant| {
        variant.literal(&name, |field, span| match field.is_setting {
            true => quote_spanned!(span=> ::core::default::Default::default()),
            false => quote_spanned!(span=> #krate::Vars::<__Leaf>::__filled(#depth, #filler)?),
        })
    });

    // The parameters of an impl, where each structure has this trait, and the type with each structure replaced.
    let generics = |bound: TokenStream| {
        let params = input.generics.params.iter().map(|param| match param {
            GenericParam::Type(syn::TypeParam { ident, .. }) if structures.contains(&ident) => {
                quote!(#ident: #krate::#bound<__Leaf>)
            }
            GenericParam::Type(syn::TypeParam { ident, bounds, .. }) => {
                let bounds = bounds.iter();
                quote!(#ident: #(#bounds +)* #hidden::Setting + ::core::default::Default)
            }
            GenericParam::Const(syn::ConstParam { ident, ty, .. }) => quote!(const #ident: #ty),
            GenericParam::Lifetime(_) => TokenStream::new(),
        });
        quote!(<__Leaf, #(#params),*>)
    };
    let with = |suffix: TokenStream| {
        let arguments = input.generics.params.iter().map(|param| match param {
            GenericParam::Type(syn::TypeParam { ident, .. }) if structures.contains(&ident) => {
                quote!(#ident #suffix)
            }
            GenericParam::Type(syn::TypeParam { ident, .. })
            | GenericParam::Const(syn::ConstParam { ident, .. }) => quote!(#ident),
            GenericParam::Lifetime(_) => TokenStream::new(),
        });
        quote!(#name<#(#arguments),*>)
    };
    let [own, mapped, traced] = [TokenStream::new(), quote!(::With<__Other>), quote!(::Vars)].map(with);
    let ([as_structure, as_tree, as_vars], bounds) =
        ([quote!(Structure), quote!(Tree), quote!(Vars)].map(generics), &input.generics.where_clause);
    Ok(quote! {
        #[automatically_derived]
        impl #as_structure #krate::Structure<__Leaf> for #own #bounds {
            type With<__Other> = #mapped;

            fn __walk<__Other>(
                &self,
                #path: &#hidden::Path<'_>,
                #visit: &mut impl ::core::ops::FnMut(&#hidden::Path<'_>, &__Leaf) -> __Other,
            ) -> Self::With<__Other> {
                match self { #(#walks)* }
            }
        }

        #[automatically_derived]
        impl #as_tree #krate::Tree<__Leaf> for #own #bounds {
            type Vars = #traced;

            fn __try_into_vars(self) -> #krate::Result<Self::Vars> {
                ::core::result::Result::Ok(match self { #(#conversions)* })
            }
        }

        #[automatically_derived]
        impl #as_vars #krate::Vars<__Leaf> for #own #bounds {
            fn __filled(#depth: ::core::primitive::usize, #filler: &__Leaf) -> ::core::option::Option<Self> {
                ::core::option::Option::None #(.or_else(|| ::core::option::Option::Some(#fillings)))*
            }
        }
    })
}
