//! The function of a composite that takes functions or structures, and the glue that gives them to its blocks.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Index};

use super::interface::{is_converted, parameter};
use super::{Expansion, local, mentions};
use crate::model::{Argument, Function, Layout, Packed, Param, Slot};

impl Layout {
    /// A type or an expression in the shape of this layout.
    fn build(&self, var: &TokenStream, structure: &dyn Fn(usize) -> TokenStream) -> TokenStream {
        match self {
            Self::Var => var.clone(),
            Self::Structure(param) => structure(*param),
            Self::Tuple(members) => {
                let members = members.iter().map(|member| member.build(var, structure));
                quote!((#(#members,)*))
            }
        }
    }
}

/// The local that holds a value of a type parameter, for its structure.
fn template(param: usize) -> Ident {
    local(&format!("_like{param}"))
}

impl Expansion<'_> {
    /// A function or a structure as the body and the rules see it, from the call's `Inputs`.
    pub(super) fn packed_input(&self, index: usize, inputs: &TokenStream) -> TokenStream {
        let Some(Function { argument, result, .. }) = self.op.signature.inputs[index].function() else {
            return quote!(#inputs.many(#index).to_vec());
        };
        let blank = |layout: &Layout| {
            layout.build(&quote!(#inputs.blank_leaf()), &|param| quote!(#inputs.blank_leaves(#param)))
        };
        let (argument, result) = (blank(argument), blank(result));
        quote!(#inputs.function(#index, #argument, #result))
    }

    /// What follows the function's name.
    pub(super) fn packed_function(&self) -> TokenStream {
        let Self { op, name, krate, hidden, .. } = self;
        let (signature, structures, var) = (&op.signature, &op.signature.structures, quote!(#krate::Var));
        let type_of = |layout: &Layout| {
            layout.build(&var, &|param| quote::ToTokens::to_token_stream(&structures[param]))
        };
        let generics = Vec::from_iter((0..signature.inputs.len()).map(|index| format_ident!("Input{index}")));
        let arguments = signature.order.iter().filter_map(|argument| match *argument {
            Argument::Input(index) => {
                let (input @ Slot { name, .. }, generic) = (&signature.inputs[index], &generics[index]);
                let argument = input.function().map(|function| type_of(&function.argument));
                Some(argument.map_or(
                    quote!(#name: #generic),
                    |ty| quote!(#name: impl ::core::ops::FnOnce(#ty) -> #generic),
                ))
            }
            Argument::Param(index) => Some(parameter(&signature.params[index])),
            _ => None,
        });
        let bound = |(input, generic): (&Slot, &Ident)| {
            let operand =
                |vars| (quote!(#generic: #krate::TreeOperand<Vars = #vars>), quote!(#generic::Leaf));
            match &input.packed {
                Some(Packed::Function(function)) => {
                    let result = type_of(&function.result);
                    (quote!(#generic: #krate::Tree<Vars = #result>), var.clone())
                }
                Some(Packed::Structure(param)) => operand(type_of(&Layout::Structure(*param))),
                None => operand(var.clone()),
            }
        };
        let (bounds, leaves): (Vec<_>, Vec<_>) = signature.inputs.iter().zip(&generics).map(bound).unzip();

        let (call, results) = (local("call"), local("results"));
        let outputs = signature.outputs.iter().map(|output| match output.structure() {
            Some(param) => {
                let (ty, like) = (&structures[param], template(param));
                let value = quote!(#results.like::<OpOutput, #ty>(&#like));
                (
                    quote!(<#ty as #krate::Structure<#var>>::With<OpOutput>),
                    value,
                    quote!(::core::option::Option::Some(#param)),
                )
            }
            None => (quote!(OpOutput), quote!(#results.leaf()), quote!(::core::option::Option::None)),
        });
        let (types, values, params): (Vec<_>, Vec<_>, Vec<_>) = outputs.collect();
        let tuple = |members: Vec<TokenStream>| {
            if members.len() == 1 { quote!(#(#members)*) } else { quote!((#(#members),*)) }
        };
        let (result_type, result, packing, count) =
            (tuple(types), tuple(values), self.packing(&call), structures.len());
        let fields = signature.params.iter().map(|param| &param.name);
        quote! {
            <#(#structures: #krate::Vars,)* #(#generics,)* OpOutput: #hidden::TracedLeaf>(#(#arguments),*) -> #result_type
            where
                #(#bounds,)*
                (#(#leaves,)*): #krate::Operands<#name, Output = OpOutput>,
            {
                let mut #call = #hidden::Packer::new(<#name as #krate::Primitive>::RULE, #count);
                #packing
                let mut #results = #call.finish(#name { #(#fields),* }, &[#(#params),*]);
                #result
            }
        }
    }

    /// The statements that give the inputs to the `Packer`. Functions come last, since they are traced at the others.
    fn packing(&self, call: &Ident) -> TokenStream {
        let signature = &self.op.signature;
        let mut code = TokenStream::new();
        for Param { name, ty } in signature.params.iter().filter(|param| is_converted(param)) {
            code.extend(quote!(let #name: #ty = ::core::convert::Into::into(#name);));
        }
        let value = |index: usize| local(&format!("_input{index}"));
        let trees = || signature.inputs.iter().enumerate().filter(|(_, input)| input.function().is_none());
        for (index, Slot { name, .. }) in trees() {
            let value = value(index);
            code.extend(quote!(let #value = #call.tree(#index, #name);));
        }
        let declare = |param: usize, index: usize, part: TokenStream| {
            let like = template(param);
            quote!(let #like = ::core::clone::Clone::clone(&#part); #call.structure(#param, #index, &#like);)
        };
        for (index, input) in trees() {
            let value = value(index);
            code.extend(quote!(let #value = #call.settled(#index, #value);));
            code.extend(input.structure().map(|param| declare(param, index, quote!(#value))));
        }
        for (index, input @ Slot { name, .. }) in signature.inputs.iter().enumerate() {
            let Some(function) = input.function() else { continue };
            let at = match &function.traced_at {
                Some(at) => {
                    let params = signature.params.iter().map(|param| (&param.name, param.name.clone()));
                    let seen = trees().map(|(index, input)| (&input.name, value(index))).chain(params);
                    let (names, values): (Vec<_>, Vec<_>) =
                        seen.filter(|(name, _)| mentions(at, name)).unzip();
                    let krate = &self.krate;
                    let at = quote_spanned!(at.span()=> #krate::Tree::<#krate::Var>::into_vars(#at));
                    quote!({ #(let #names = ::core::clone::Clone::clone(&#values);)* #at })
                }
                None => function.argument.build(&TokenStream::new(), &|param| {
                    let first = signature.inputs.iter().position(|input| input.structure() == Some(param));
                    let first = first.map(value);
                    quote!(::core::clone::Clone::clone(&#first))
                }),
            };
            let (argument, result) = (local("_argument"), local("_result"));
            code.extend(
                quote!(let #argument = #at; let #result = #call.function(#index, &#argument, #name);),
            );
            for (whole, layout) in [(argument, &function.argument), (result, &function.result)] {
                for (param, path) in layout.structures() {
                    let path = path.into_iter().map(Index::from);
                    code.extend(declare(param, index, quote!(#whole #(.#path)*)));
                }
            }
        }
        code
    }
}
