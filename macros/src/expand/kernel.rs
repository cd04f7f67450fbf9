//! The author's body, and the glue that calls it for each element type.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::visit_mut::VisitMut;
use syn::{
    Expr, FnArg, Ident, Pat, PathArguments, PathSegment, ReturnType, Stmt, Type, Visibility, parse_quote,
};

use super::interface::is_for_kernel;
use super::{Expansion, local, mark_used, mentions, optional};
use crate::lints;
use crate::model::{Argument, DType, Form, Saved, Slot, SlotType};
use crate::parse::{last_segment, peel};

fn kernel_name() -> Ident {
    format_ident!("__primula_kernel")
}

/// Writes `In<T>` as `In<'_, T>`, and likewise `Out<T>`.
struct ElideLifetimes;

impl VisitMut for ElideLifetimes {
    fn visit_path_segment_mut(&mut self, segment: &mut PathSegment) {
        if let PathArguments::AngleBracketed(list) = &mut segment.arguments
            && (segment.ident == "In" || segment.ident == "Out")
            && list.args.len() == 1
        {
            list.args.insert(0, parse_quote!('_));
        }
    }
}

impl Expansion<'_> {
    /// The function as written, less its blocks.
    pub(super) fn kernel_function(&self) -> TokenStream {
        let signature = &self.op.signature;
        let mut kernel = self.op.kernel.clone();
        kernel.sig.ident = kernel_name();
        kernel.vis = Visibility::Inherited;
        kernel.attrs.retain(is_for_kernel);
        let mut uses = TokenStream::new();

        for (argument, &role) in kernel.sig.inputs.iter_mut().zip(&signature.order) {
            let FnArg::Typed(typed) = argument else { continue };
            let Pat::Ident(pattern) = &mut *typed.pat else { continue };
            let unused = format_ident!("unused_variables");
            let mut attributes = self.op.kernel.attrs.iter().chain(&typed.attrs);
            let is_expected = attributes
                .any(|attribute| attribute.path().is_ident("expect") && mentions(attribute, &unused));
            if signature.form == Form::Array {
                ElideLifetimes.visit_type_mut(&mut typed.ty);
            }
            // An argument may serve only the blocks, and an `Out` is there to be written.
            if self.blocks_mention(&pattern.ident) || matches!(role, Argument::Param(_) | Argument::Saved(_))
            {
                uses.extend(mark_used(&pattern.ident).filter(|_| !is_expected));
            }
            let is_saved_out =
                |index: usize| signature.form == Form::Array && !signature.saved[index].is_input;
            let is_out = matches!(role, Argument::Output)
                || matches!(role, Argument::Saved(index) if is_saved_out(index));
            match role {
                _ if is_out && pattern.mutability.is_none() => {
                    pattern.mutability = Some(Default::default());
                    let name = &pattern.ident;
                    uses.extend(quote!(let _ = &mut #name;));
                }
                Argument::Input(index) => self.make_symbolic(&mut typed.ty, &signature.inputs[index]),
                Argument::Saved(index) => self.make_symbolic(&mut typed.ty, &signature.saved[index].slot),
                _ => {}
            }
        }
        if let (Form::Lane, ReturnType::Type(_, returned)) = (signature.form, &mut kernel.sig.output) {
            match &mut **returned {
                Type::Tuple(tuple) => {
                    tuple
                        .elems
                        .iter_mut()
                        .zip(&signature.outputs)
                        .for_each(|(ty, slot)| self.make_symbolic(ty, slot));
                }
                single => self.make_symbolic(single, &signature.outputs[0]),
            }
        }
        // A last block may owe its braces to a `cfg`, or to `macro_rules!`. No lint calls them unnecessary under an attribute.
        if let Some(Stmt::Expr(last, None)) = kernel.block.stmts.last_mut()
            && let Expr::Block(block) = peel(last)
        {
            *last = parse_quote!(#[cfg(true)] #block);
        }
        let uses: syn::Block = parse_quote!({ #uses });
        kernel.block.stmts.splice(..0, uses.stmts);
        // Views and parameters are passed by value, whatever the kernel does with them.
        let takes_values =
            signature.form == Form::Array || !signature.params.is_empty() || signature.is_packed();
        let by_value =
            lints::excuse(&self.op.kernel.attrs, "needless_pass_by_value").filter(|_| takes_values);
        let many = self.excuse_arguments();
        quote!(#by_value #many #kernel)
    }

    fn blocks_mention(&self, name: &Ident) -> bool {
        let blocks = &self.op.blocks;
        self.op.closures().any(|(closure, _)| mentions(closure, name))
            || blocks.shape.iter().chain(&blocks.stablehlo).any(|block| mentions(&block.content, name))
            || blocks
                .save
                .iter()
                .chain(&blocks.prepare)
                .flat_map(|block| &block.content)
                .any(|(_, value)| mentions(value, name))
            || blocks.batch.iter().any(|block| mentions(&block.content, name))
    }

    /// In a lane kernel, an element declared `i32` or `bool` is symbolic like the rest.
    fn make_symbolic(&self, ty: &mut Type, slot: &Slot) {
        if let (Form::Lane, SlotType::Fixed(dtype)) = (self.op.signature.form, slot.ty) {
            let lane = self.element_type(dtype);
            *ty = parse_quote!(#lane);
        }
    }

    /// The type that instantiates the kernel for one element type.
    fn element_type(&self, dtype: DType) -> TokenStream {
        let krate = &self.krate;
        let plain = match dtype {
            DType::C32 => quote!(#krate::Complex<::core::primitive::f32>),
            DType::C64 => quote!(#krate::Complex<::core::primitive::f64>),
            _ => {
                let name = format_ident!("{}", format!("{dtype:?}").to_lowercase());
                quote!(::core::primitive::#name)
            }
        };
        if self.op.signature.form == Form::Lane { quote!(#krate::Lane<#plain>) } else { plain }
    }

    /// The declaration's `kernel` field.
    pub(super) fn kernel(&self) -> TokenStream {
        let Self { op, krate, hidden, .. } = self;
        let signature = &op.signature;
        let (this, types, args) = (local("_op"), local("_types"), local("_args"));
        let input = |slot: &Slot, index: usize| match (signature.form, &slot.alias) {
            (Form::Lane, _) => quote!(#args.input(#index)),
            (Form::Scalar, Some(alias)) => quote!(#args.aliased_input::<#alias>()),
            (Form::Scalar, None) => quote!(#args.input()),
            _ if slot.packed.is_some() => self.packed_input(index, &quote!(#args)),
            _ if !slot.many => quote!(#args.one(#index)),
            (Form::Array, _) => quote!(&#args.many(#index)),
            (Form::Composite, _) => quote!(#args.many(#index)),
        };
        let result = |index: usize| local(&format!("result{index}"));
        let arguments = signature.order.iter().map(|argument| match *argument {
            Argument::Param(index) => self.param_value(index),
            Argument::Input(index) => input(&signature.inputs[index], index),
            Argument::Saved(index) => match &signature.saved[index] {
                Saved { slot, is_input: true, position } => input(slot, *position),
                _ if signature.form == Form::Array => quote!(#args.output()),
                Saved { position, .. } => {
                    let written = result(*position);
                    quote!(&mut #written)
                }
            },
            Argument::Output => quote!(#args.output()),
            Argument::Prepared(index)
                if last_segment(&signature.prepared[index].ty).is_some_and(|last| last.ident == "Vec") =>
            {
                quote!(#args.prepared::<::std::vec::Vec<_>>(#index))
            }
            Argument::Prepared(index) => quote!(#args.prepared(#index)),
            Argument::Scratch(index) => quote!(#args.scratch(#index)),
        });
        let arguments = quote!(#(#arguments),*);
        let (kernel, count) = (kernel_name(), signature.outputs.len());
        let results: Vec<_> = (0..count).map(result).collect();
        let saved = Vec::from_iter((count..count + signature.saved_slots(false).count()).map(result));
        let all = [&results[..], &saved].concat();
        let pattern = if count == 1 { quote!(#(#results)*) } else { quote!((#(#results),*)) };
        let outputs =
            Vec::from_iter(signature.outputs.iter().chain(signature.saved_slots(false)).map(|slot| {
                match &slot.alias {
                    Some(alias) => quote!(aliased_output::<#alias>),
                    None => quote!(output),
                }
            }));
        let elementwise = |type_args: &[TokenStream]| {
            quote!({
                #(let mut #saved = ::core::default::Default::default();)*
                let #pattern = #kernel::<#(#type_args),*>(#arguments);
                #(#args.#outputs(#all);)*
            })
        };
        match signature.form {
            Form::Scalar => {
                let call = elementwise(&[]);
                quote!(#hidden::Kernel::Scalar(|#this, #args| #call))
            }
            Form::Lane => {
                let call = self.dispatch(Vec::new(), &elementwise);
                quote!(#hidden::Kernel::Lane(|#this, #types, #args| #call))
            }
            Form::Composite => quote! {
                #hidden::Kernel::Composite(|#this, #args| {
                    #hidden::Results::<#krate::Var, #count>::into_results(#kernel(#arguments))
                })
            },
            Form::Array => {
                let error = local("error");
                let call = self.dispatch(Vec::new(), &|type_args| {
                    quote! {
                        #hidden::KernelResult::into_result(#kernel::<#(#type_args),*>(#arguments)).map_err(|#error| {
                            use #hidden::Printable as _;
                            #error.into_error()
                        })
                    }
                });
                let (shape, class, batch) = (self.shape(), optional(self.lower()), optional(self.batch()));
                let stablehlo = optional(self.stablehlo());
                let prepare = optional(op.blocks.prepare.as_ref().filter(|_| self.is_valid).map(|_| {
                    let call = self.dispatch(
                        Vec::new(),
                        &|type_args| quote!(__primula_prepare::<#(#type_args),*>(#this, &#args)),
                    );
                    quote!(|#this, #types, #args| #call)
                }));
                quote! {
                    #hidden::Kernel::Array {
                        run: |#this, #types, #args| #call,
                        shape: #shape,
                        class: #class,
                        stablehlo: #stablehlo,
                        prepare: #prepare,
                        batch: #batch,
                    }
                }
            }
        }
    }

    /// Matches on each type argument that is not yet `chosen`.
    fn dispatch(
        &self,
        chosen: Vec<TokenStream>,
        call: &dyn Fn(&[TokenStream]) -> TokenStream,
    ) -> TokenStream {
        let position = chosen.len();
        let Some(param) = self.op.signature.type_params.get(position) else { return call(&chosen) };
        let arms = param.dtypes.iter().map(|&dtype| {
            let (pattern, chosen) =
                (self.dtype(dtype), [chosen.clone(), vec![self.element_type(dtype)]].concat());
            let body = self.dispatch(chosen, call);
            quote!(#pattern => #body,)
        });
        let types = local("_types");
        quote!(match #types[#position] { #(#arms)* _ => ::core::unreachable!("the runtime checks type arguments") })
    }
}
