//! `primitive_set!`: an enum over a table of rules, and the roles that its ops play.

use std::collections::BTreeSet;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Ident, Path, Result, Token, Visibility, braced};

use crate::{Errors, parse};

/// The fields of the runtime's `Roles`.
const ROLES: &str = "add, sub, mul, div, rem, neg, and, or, xor, not, shl, shr, broadcast, sum, convert, strong_mul, \
    strong_div, recip, eq, select, stop_gradient, iota, reshape, slice, concatenate, take, argmax, abs, sqrt, \
    exp, exp2, expm1, log, log2, log10, cbrt, log1p, pow, sin, cos, tan, asin, acos, atan, atan2, hypot, sinh, cosh, tanh, \
    asinh, acosh, atanh, erf, erfc, floor, ceil, round, minimum, maximum, real, imag, conj, clz, mul_hi, \
    integer_pow, bitcast, less, update_slice, dynamic_slice";

struct Set {
    attributes: Vec<Attribute>,
    vis: Visibility,
    name: Ident,
    members: Punctuated<Member, Token![,]>,
}

/// The type of an op, whose last segment names the variant.
struct Member {
    attributes: Vec<Attribute>,
    path: Path,
    variant: Ident,
}

impl Parse for Set {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (attributes, vis) = (input.call(Attribute::parse_outer)?, input.parse()?);
        input.parse::<Token![enum]>()?;
        let name = input.parse()?;
        let content;
        braced!(content in input);
        Ok(Self { attributes, vis, name, members: Punctuated::parse_terminated(&content)? })
    }
}

impl Parse for Member {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (attributes, path) = (input.call(Attribute::parse_outer)?, input.call(Path::parse_mod_style)?);
        let variant = path.segments.last().ok_or_else(|| input.error("expected an op's type"))?.ident.clone();
        Ok(Self { attributes, path, variant })
    }
}

/// Removes and returns the attributes with this name.
fn take(attributes: &mut Vec<Attribute>, name: &str) -> Vec<Attribute> {
    attributes.extract_if(.., |attribute| attribute.path().is_ident(name)).collect()
}

pub fn expand(input: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let Some(mut set) = errors.keep(syn::parse2::<Set>(input)) else { return errors.into_tokens() };

    let mut krate = parse::default_crate();
    for attribute in take(&mut set.attributes, "primitive") {
        let Some(list) = errors.keep(attribute.meta.require_list()) else { continue };
        let options = parse::options(list.tokens.clone(), &mut errors);
        if options.set.is_some() || options.residuals.is_some() || options.is_shape_polymorphic {
            errors.add(list, "a set takes only `crate = …`");
        }
        krate = options.krate;
    }

    let (mut members, mut roles) = (Vec::<Member>::new(), Vec::new());
    let mut cast = BTreeSet::new();
    for mut member in std::mem::take(&mut set.members) {
        if members.iter().any(|earlier| earlier.variant == member.variant) {
            errors.add(&member.path, format!("`{}` is in this set twice; remove one", member.variant));
            continue;
        }
        for attribute in take(&mut member.attributes, "role") {
            let Some(role) = errors.keep(attribute.parse_args::<Ident>()) else { continue };
            if !ROLES.split(", ").any(|known| role == known) {
                errors.add(&role, format!("unknown role `{role}`; the roles are {ROLES}"));
            } else if !cast.insert(role.to_string()) {
                errors.add(&role, format!("another op already has the role `{role}`"));
            } else {
                let (path, conditions) = (&member.path, conditions(&member));
                let value = quote_spanned!(member.variant.span()=> #krate::__private::RoleOp::of::<#path>());
                roles.push(quote!(#conditions #role: #value));
            }
        }
        members.push(member);
    }
    [errors.into_tokens(), table(&set, &members, &roles, &krate)].into_iter().collect()
}

/// A member's `cfg` attributes, which go wherever it is mentioned.
fn conditions(member: &Member) -> TokenStream {
    let conditions = member.attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    quote!(#(#conditions)*)
}

fn table(set: &Set, members: &[Member], roles: &[TokenStream], krate: &Path) -> TokenStream {
    let Set { attributes, vis, name, .. } = set;
    let text = name.to_string();
    let variants = members.iter().map(|Member { attributes, variant, .. }| {
        let doc = format!("The op `{variant}`.");
        quote!(#[doc = #doc] #(#attributes)* #variant)
    });
    let (all, rules): (Vec<_>, Vec<_>) = (members.iter())
        .map(|member @ Member { path, variant, .. }| {
            let conditions = conditions(member);
            (quote!(#conditions Self::#variant), quote!(#conditions <#path as #krate::Primitive>::RULE))
        })
        .unzip();
    quote! {
        #(#attributes)*
        #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
        #[derive(::core::cmp::PartialEq, ::core::cmp::Eq, ::core::hash::Hash)]
        #[non_exhaustive]
        #vis enum #name { #(#variants),* }

        impl #name {
            /// Every op of the set. The order may change between releases.
            pub const ALL: &'static [Self] = &[#(#all),*];
            /// The number of ops in the set.
            pub const COUNT: ::core::primitive::usize = Self::ALL.len();

            /// The op's entry in the rule table.
            #[must_use]
            pub fn rule(self) -> &'static #krate::Rule {
                static __PRIMULA_TABLE: [&#krate::Rule; #name::COUNT] = [#(#rules),*];
                __PRIMULA_TABLE[self as ::core::primitive::usize]
            }

            /// The name of the op's function.
            #[must_use]
            pub fn name(self) -> &'static ::core::primitive::str {
                self.rule().name()
            }

            /// The op whose function has this name.
            #[must_use]
            pub fn from_name(name: &::core::primitive::str) -> ::core::option::Option<Self> {
                ::core::iter::Iterator::find(&mut Self::ALL.iter(), |op| op.name() == name).copied()
            }

            /// The inputs and outputs that the op's derivative reads.
            #[must_use]
            pub fn residual_spec(self) -> #krate::ResidualSpec {
                self.rule().residual_spec()
            }
        }

        #[automatically_derived]
        impl #krate::OpSet for #name {
            fn roles() -> &'static #krate::__private::Roles {
                #[allow(clippy::needless_update)]
                static __PRIMULA_ROLES: #krate::__private::Roles =
                    #krate::__private::Roles { set: #text, #(#roles,)* ..#krate::__private::Roles::NONE };
                &__PRIMULA_ROLES
            }

            fn from_rule(rule: &#krate::Rule) -> ::core::option::Option<Self> {
                ::core::iter::Iterator::find(&mut Self::ALL.iter(), |op| op.rule() == rule).copied()
            }
        }
    }
}
