//! What callers see: the op's type and its function.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Attribute;
use syn::ext::IdentExt;

use super::{Expansion, local};
use crate::lints::{self, Raiser};
use crate::model::{Argument, AxisParam, Op, Param};
use crate::parse::last_segment;

/// Whether callers pass `impl Into` for this parameter.
pub fn is_converted(param: &Param) -> bool {
    last_segment(&param.ty)
        .is_some_and(|segment| ["Vec", "String", "Shape"].iter().any(|name| segment.ident == name))
}

/// A parameter as callers pass it.
pub fn parameter(param @ Param { name, ty }: &Param) -> TokenStream {
    if is_converted(param) { quote!(#name: impl ::core::convert::Into<#ty>) } else { quote!(#name: #ty) }
}

/// Sets a parameter's field from its argument.
fn field(param @ Param { name, .. }: &Param) -> TokenStream {
    if is_converted(param) { quote!(#name: ::core::convert::Into::into(#name)) } else { quote!(#name) }
}

/// Whether an attribute is about the author's code, and not about the function that callers see.
pub fn is_for_kernel(attribute: &Attribute) -> bool {
    ["inline", "cold"].iter().any(|name| attribute.path().is_ident(name))
}

impl Expansion<'_> {
    pub(super) fn type_definition(&self) -> TokenStream {
        let (name, vis) = (&self.name, &self.op.kernel.vis);
        let doc = format!("The op behind [`{}()`].", self.op.kernel.sig.ident.unraw());
        let (params, levels) = (&self.op.signature.params, self.repeated_levels());
        if params.is_empty() {
            return quote! {
                #[doc = #doc]
                #levels
                #[derive(::core::clone::Clone, ::core::marker::Copy, ::core::fmt::Debug)]
                #[derive(::core::cmp::PartialEq, ::core::cmp::Eq, ::core::hash::Hash)]
                #vis struct #name;
            };
        }
        let fields = params.iter().map(|Param { name, ty }| {
            let doc = format!("The parameter `{}`.", name.unraw());
            quote!(#[doc = #doc] pub #name: #ty)
        });
        let (arguments, values) = (params.iter().map(parameter), params.iter().map(field));
        let excuse = self.excuse_arguments();
        quote! {
            #[doc = #doc]
            #levels
            #[non_exhaustive]
            #vis struct #name { #(#fields),* }

            #levels
            impl #name {
                /// The op with these parameters, for a `Recorder`.
                #[must_use]
                #excuse
                #vis fn new(#(#arguments),*) -> Self {
                    Self { #(#values),* }
                }
            }
        }
    }

    /// An op cannot group its arguments in a struct.
    pub(super) fn excuse_arguments(&self) -> Option<TokenStream> {
        const CLIPPY_LIMIT: usize = 7;
        lints::excuse(&self.op.kernel.attrs, "too_many_arguments")
            .filter(|_| self.op.signature.order.len() > CLIPPY_LIMIT)
    }

    pub(super) fn function(&self) -> TokenStream {
        let Self { op, .. } = self;
        let (vis, function) = (&op.kernel.vis, &op.kernel.sig.ident);
        let attributes = op
            .kernel
            .attrs
            .iter()
            .filter(|attribute| !is_for_kernel(attribute) && !lints::is_level(attribute));
        let levels =
            lints::levels(&op.kernel.attrs, |lint| lints::raiser(lint, function) == Raiser::Interface);
        let (repeated, excuse) = (lints::repeated(self.argument_attributes(None)), self.excuse_arguments());
        let has_must_use = op.kernel.attrs.iter().any(|attribute| attribute.path().is_ident("must_use"));
        let must_use = (!has_must_use).then(|| quote!(#[must_use]));
        let rest = if op.signature.is_packed() { self.packed_function() } else { self.plain_function() };
        quote! {
            #(#attributes)*
            #must_use
            #[track_caller]
            #levels
            #repeated
            #excuse
            #vis fn #function #rest
        }
    }

    /// What follows the function's name, for an op whose inputs are all arrays.
    fn plain_function(&self) -> TokenStream {
        let Self { op: Op { signature, .. }, name, krate, hidden, .. } = self;
        let generics: Vec<_> =
            (0..signature.inputs.len()).map(|index| format_ident!("Input{index}")).collect();
        let as_axis = |param: usize| signature.axes.iter().find(|axis| axis.param == param);
        let arguments = signature.order.iter().filter_map(|argument| match *argument {
            Argument::Param(index) if let Some(axis) = as_axis(index) => {
                let (name, bound) =
                    (&signature.params[index].name, if axis.is_list { quote!(Axes) } else { quote!(Axis) });
                Some(quote!(#name: impl #krate::#bound))
            }
            Argument::Input(index) => {
                let (name, ty) = (&signature.inputs[index].name, &generics[index]);
                Some(quote!(#name: #ty))
            }
            Argument::Param(index) => Some(parameter(&signature.params[index])),
            _ => None,
        });
        let (types, values): (Vec<_>, Vec<_>) = (signature.inputs.iter().zip(&generics))
            .map(|(input, ty)| match (input.many, &input.name) {
                (true, name) => (quote!(#hidden::Many<#ty>), quote!(#hidden::Many(#name))),
                (false, name) => (quote!(#ty), quote!(#name)),
            })
            .unzip();
        let counter = local("counter");
        let fields = signature.params.iter().enumerate().map(|(index, param @ Param { name, .. })| {
            match as_axis(index) {
                Some(&AxisParam { operand, is_list, is_new, .. }) => {
                    let (method, added) =
                        (if is_list { quote!(many) } else { quote!(one) }, usize::from(is_new));
                    quote!(#name: #counter.#method(#name, #operand, #added))
                }
                None => field(param),
            }
        });
        let call = match signature.axes.is_empty() {
            true => quote!(#hidden::call(#name { #(#fields),* }, (#(#values,)*))),
            false => quote!(#hidden::call_with_axes(|#counter| #name { #(#fields),* }, (#(#values,)*))),
        };
        let results: Vec<_> =
            (0..signature.outputs.len()).map(|index| local(&format!("result{index}"))).collect();
        let result_types = results.iter().map(|_| quote!(OpOutput));
        let (result_type, result) = match results.len() {
            1 => (quote!(#(#result_types)*), quote!(#(#results)*)),
            _ => (quote!((#(#result_types),*)), quote!((#(#results),*))),
        };
        quote! {
            <#(#generics,)* OpOutput>(#(#arguments),*) -> #result_type
            where
                (#(#types,)*): #krate::Operands<#name, Output = OpOutput>,
            {
                let [#(#results),*] = #call;
                #result
            }
        }
    }

    pub(super) fn signature_text(&self) -> String {
        let signature = &self.op.signature;
        let arguments = signature.order.iter().filter_map(|argument| match *argument {
            Argument::Input(index) if signature.inputs[index].many => {
                Some(format!("[{}]", signature.inputs[index].name))
            }
            Argument::Input(index) => Some(signature.inputs[index].name.to_string()),
            Argument::Param(index) => {
                let Param { name, ty } = &signature.params[index];
                let spaced = quote!(#ty).to_string();
                let ty = [" <", "< ", " >", " ,", " ;", " ::", ":: "]
                    .iter()
                    .fold(spaced, |ty, gap| ty.replace(gap, gap.trim()));
                Some(format!("{name}: {ty}"))
            }
            _ => None,
        });
        format!("{}({})", self.op.kernel.sig.ident, arguments.collect::<Vec<_>>().join(", "))
    }

    /// An expression, since a doc attribute may hold a macro call.
    pub(super) fn doc_text(&self) -> TokenStream {
        let docs = self.op.kernel.attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
        let lines =
            docs.filter_map(|attribute| attribute.meta.require_name_value().ok()).map(|doc| &doc.value);
        quote!(::core::concat!(#(#lines, "\n"),*).trim_ascii())
    }

    pub(super) fn trait_impls(&self) -> TokenStream {
        let Self { op, name, hidden, .. } = self;
        let (names, types): (Vec<_>, Vec<_>) = op.signature.params.iter().map(|p| (&p.name, &p.ty)).unzip();
        let (accepts, params) = (self.accepts(), self.param_impls());
        let values = Vec::from_iter((0..names.len()).map(|index| local(&format!("param{index}"))));
        quote! {
            #accepts
            #params

            #[automatically_derived]
            impl #hidden::FromParams<(#(#types,)*)> for #name {
                fn from_params((#(#values,)*): (#(#types,)*)) -> Self {
                    Self { #(#names: #values),* }
                }
            }
        }
    }

    /// One impl for values, and one for each way in which the op takes tangents.
    fn accepts(&self) -> TokenStream {
        let Self { op, name, hidden, .. } = self;
        let inputs = &op.signature.inputs;
        let accept = |linear: &[usize], slice_role: &str| {
            let roles =
                inputs.iter().enumerate().map(|(index, input)| match (linear.contains(&index), input.many) {
                    (false, _) => format_ident!("Fixed"),
                    (true, false) => format_ident!("Linear"),
                    (true, true) => format_ident!("{slice_role}"),
                });
            let result = if linear.is_empty() { quote!(Fixed) } else { quote!(Linear) };
            let tokens = quote! {
                #[automatically_derived]
                impl #hidden::Accepts<(#(#hidden::#roles,)*)> for #name { type Linearity = #hidden::#result; }
            };
            (tokens.to_string(), tokens)
        };
        let mut impls = std::collections::BTreeMap::from([accept(&[], "")]);
        for transpose in op.blocks.transposes.iter().map(|block| &block.content) {
            let slice_role = if transpose.each { "OneLinear" } else { "Linear" };
            impls.extend([slice_role, "Sole"].map(|role| accept(&transpose.inputs, role)));
        }
        impls.into_values().collect()
    }
}
