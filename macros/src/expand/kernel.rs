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
use crate::model::{Argument, DType, Form, Slot, SlotType};
use crate::parse::peel;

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
            if self.blocks_mention(&pattern.ident) || matches!(role, Argument::Param(_)) {
                uses.extend(mark_used(&pattern.ident).filter(|_| !is_expected));
            }
            match role {
                Argument::Output if pattern.mutability.is_none() => {
                    pattern.mutability = Some(Default::default());
                    let name = &pattern.ident;
                    uses.extend(quote!(let _ = &mut #name;));
                }
                Argument::Input(index) => self.make_symbolic(&mut typed.ty, &signature.inputs[index]),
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
        let takes_values = signature.form == Form::Array || !signature.params.is_empty();
        let by_value =
            lints::excuse(&self.op.kernel.attrs, "needless_pass_by_value").filter(|_| takes_values);
        let many = self.excuse_arguments();
        quote!(#by_value #many #kernel)
    }

    fn blocks_mention(&self, name: &Ident) -> bool {
        let blocks = &self.op.blocks;
        self.op.closures().any(|(closure, _)| mentions(closure, name))
            || blocks.shape.iter().any(|block| mentions(&block.content, name))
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
        let arguments = signature.order.iter().map(|argument| match (*argument, signature.form) {
            (Argument::Param(index), _) => self.param_value(index),
            (Argument::Output, _) => quote!(#args.output()),
            (Argument::Input(index), Form::Lane) => quote!(#args.input(#index)),
            (Argument::Input(index), Form::Scalar) => match &signature.inputs[index].alias {
                Some(alias) => quote!(#args.aliased_input::<#alias>()),
                None => quote!(#args.input()),
            },
            (Argument::Input(index), _) if !signature.inputs[index].many => quote!(#args.one(#index)),
            (Argument::Input(index), Form::Array) => quote!(&#args.many(#index)),
            (Argument::Input(index), _) => quote!(#args.many(#index)),
        });
        let arguments = quote!(#(#arguments),*);
        let (kernel, count) = (kernel_name(), signature.outputs.len());
        let results: Vec<_> = (0..count).map(|index| local(&format!("result{index}"))).collect();
        let pattern = if count == 1 { quote!(#(#results)*) } else { quote!((#(#results),*)) };
        let outputs = Vec::from_iter(signature.outputs.iter().map(|slot| match &slot.alias {
            Some(alias) => quote!(aliased_output::<#alias>),
            None => quote!(output),
        }));
        let elementwise = |type_args: &[TokenStream]| {
            quote!({
                let #pattern = #kernel::<#(#type_args),*>(#arguments);
                #(#args.#outputs(#results);)*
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
                quote!(#hidden::Kernel::Array { run: |#this, #types, #args| #call, shape: #shape, class: #class, batch: #batch })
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
