//! The blocks, each as a closure that binds the names which it may use.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Expr, ExprClosure, Ident, Pat, parse_quote};

use super::{Expansion, local, mark_used, mentions, with_levels};
use crate::model::{
    Adjoint, Block, Definitions, Direction, Forward, JvpRule, Packed, Param, Residual, Saved, Transpose,
};
use crate::parse::split_attributes;
use crate::{lints, scan};

impl Expansion<'_> {
    pub(super) fn jvp(&self) -> TokenStream {
        let hidden = &self.hidden;
        let attributes = self.op.blocks.jvp.as_ref().map_or(&[][..], |block| &block.attributes);
        let variant = match self.op.forward() {
            Forward::Written(JvpRule::Closure(closure)) if self.is_valid => {
                let block = self.rule(closure, Direction::Forward, attributes);
                quote!(Block(#block))
            }
            Forward::FromVjp if self.is_valid => quote!(Reverse),
            Forward::Written(JvpRule::Zero) | Forward::NotNeeded => quote!(Zero),
            Forward::FromTransposes => quote!(Derived),
            Forward::FromBody => quote!(Body),
            Forward::Written(_) | Forward::FromVjp | Forward::Missing => quote!(Unsupported),
        };
        quote!(#hidden::Jvp::#variant)
    }

    pub(super) fn vjp(&self) -> Option<TokenStream> {
        let block = self.op.blocks.vjp.as_ref().filter(|_| self.is_valid)?;
        Some(self.rule(&block.content, Direction::Reverse, &block.attributes))
    }

    /// It sees each input as a value, unless the op is linear in that input.
    pub(super) fn save(&self) -> Option<TokenStream> {
        let Self { op, krate, hidden, .. } = self;
        let (block, args) = (op.blocks.save.as_ref().filter(|_| self.is_valid)?, local("_args"));
        let mut inputs = self.inputs(&args.to_token_stream());
        for &linear in op.blocks.transposes.iter().flat_map(|block| &block.content.inputs) {
            inputs[linear].1 = quote!(#args.unreadable::<#hidden::LinearInSave>(#linear));
        }
        let names = Vec::from_iter(op.signature.saved_slots(true).map(|slot| &slot.name));
        let (definitions, count) = (definitions(&block.content), names.len());
        let finish = quote!(#hidden::Results::<#krate::Var, #count>::into_results);
        Some(self.closure(
            inputs,
            TokenStream::new(),
            &parse_quote!({ #definitions (#(#names,)*) }),
            &finish,
            &block.attributes,
        ))
    }

    /// The `prepare!` block, as a function with the kernel's type parameters.
    pub(super) fn prepare_function(&self) -> Option<TokenStream> {
        let Self { op, krate, hidden, .. } = self;
        let (block, signature) = (op.blocks.prepare.as_ref().filter(|_| self.is_valid)?, &op.signature);
        let (made, definitions) = (local("preparation"), definitions(&block.content));
        let states = signature.prepared.iter().map(|Param { name, ty }| quote!(#made.state::<#ty>(#name);));
        let scratch =
            signature.scratch.iter().map(|Param { name, ty }| quote!(#made.scratch::<#ty>(#name)?;));
        let body = parse_quote!({
            #definitions
            let mut #made = <#hidden::Preparation as ::core::default::Default>::default();
            #(#scratch)*
            #(#states)*
            #made
        });
        let (this, args, generics) = (local("_op"), local("_args"), &op.kernel.sig.generics);
        let (finish, bounds) = (quote!(::core::result::Result::Ok), &generics.where_clause);
        let code = self.code(self.all_inputs(), TokenStream::new(), &body, &finish, &block.attributes);
        Some(quote! {
            fn __primula_prepare #generics(#this: &#hidden::Op, #args: &#hidden::Inputs<'_, #krate::Type>)
                -> #krate::Result<#hidden::Preparation> #bounds
            #code
        })
    }

    pub(super) fn transposes(&self) -> Vec<TokenStream> {
        let hidden = &self.hidden;
        let blocks = self.op.blocks.transposes.iter().map(|block| {
            let transpose @ Transpose { inputs, each, adjoint } = &block.content;
            let adjoint = match adjoint {
                Adjoint::Closure(closure) if self.is_valid => {
                    let block = self.rule(closure, Direction::Transpose(transpose), &block.attributes);
                    quote!(Block(#block))
                }
                Adjoint::Body => quote!(Body),
                _ => quote!(Unsupported),
            };
            quote!(#hidden::Transpose { inputs: &[#(#inputs),*], each: #each, adjoint: #hidden::Adjoint::#adjoint })
        });
        blocks.collect()
    }

    pub(super) fn shape(&self) -> TokenStream {
        let Self { op, krate, hidden, .. } = self;
        let count = op.signature.outputs.len() + op.signature.saved_slots(false).count();
        match &op.blocks.shape {
            Some(block) => {
                self.input_block(block, quote!(#hidden::Results::<#krate::Type, #count>::into_results))
            }
            None => quote!(|_, _| ::core::result::Result::Ok(::std::vec::Vec::new())),
        }
    }

    pub(super) fn lower(&self) -> Option<TokenStream> {
        let block = self.op.blocks.lower.as_ref()?;
        Some(self.input_block(block, quote!(::core::result::Result::Ok)))
    }

    /// It sees each input as a value, and gives the saved outputs too.
    pub(super) fn stablehlo(&self) -> Option<TokenStream> {
        let Self { op, krate, hidden, .. } = self;
        let block = op.blocks.stablehlo.as_ref().filter(|_| self.is_valid)?;
        let count = op.signature.outputs.len() + op.signature.saved_slots(false).count();
        Some(self.input_block(block, quote!(#hidden::Results::<#krate::Var, #count>::into_results)))
    }

    /// It sees each input as a value. Its axes are an array, unless their number varies.
    pub(super) fn batch(&self) -> Option<TokenStream> {
        let Block { content: closure, attributes, .. } =
            self.op.blocks.batch.as_ref().filter(|_| self.is_valid)?;
        let (hidden, args, inputs) = (&self.hidden, local("_args"), &self.op.signature.inputs);
        let (pattern, count) = (&closure.inputs[0], inputs.len());
        let axes = if inputs.iter().any(|input| input.many) {
            quote!(#args.axes)
        } else {
            quote!(#args.axes::<#count>())
        };
        let (prelude, finish) = (bind(pattern, &axes), quote!(#hidden::Batched::into_batched));
        Some(self.closure(self.inputs(&quote!(#args.inputs)), prelude, &closure.body, &finish, attributes))
    }

    /// Each input by its name, from a list with an item per operand.
    fn inputs(&self, list: &TokenStream) -> Vec<(&Ident, TokenStream)> {
        let inputs = self.op.signature.inputs.iter().enumerate().map(|(index, input)| {
            (&input.name, if input.many { quote!(#list.many(#index)) } else { quote!(#list.one(#index)) })
        });
        inputs.collect()
    }

    /// Each input by its name, saved ones too.
    fn all_inputs(&self) -> Vec<(&Ident, TokenStream)> {
        let (args, saved) = (local("_args"), self.op.signature.saved.iter().filter(|saved| saved.is_input));
        let saved = saved.map(|Saved { slot, position, .. }| (&slot.name, quote!(#args.one(#position))));
        self.inputs(&args.to_token_stream()).into_iter().chain(saved).collect()
    }

    /// A block that sees every input, as a `Type` or as a value.
    fn input_block(&self, block: &Block<Expr>, finish: TokenStream) -> TokenStream {
        self.closure(self.all_inputs(), TokenStream::new(), &block.content, &finish, &block.attributes)
    }

    /// A derivative block. What it may not read is bound to a type that holds no value.
    fn rule(&self, closure: &ExprClosure, direction: Direction<'_>, attributes: &[Attribute]) -> TokenStream {
        let transpose = direction.transpose();
        let Self { op, hidden, .. } = self;
        let (signature, declared, args) = (&op.signature, op.declared(), local("_args"));

        let inputs = signature.inputs.iter().enumerate().map(|(index, input)| {
            let unreadable = match transpose {
                Some(transpose) if transpose.inputs.contains(&index) => {
                    Some(quote!(#hidden::LinearInTranspose))
                }
                _ if declared.contains(&Residual::Input(index)) => None,
                _ => Some(quote!(#hidden::InputNotInResiduals<#index>)),
            };
            let value = match (unreadable, input.many) {
                (None, _) if input.packed.is_some() => self.packed_input(index, &quote!(#args.all())),
                (Some(why), _) if input.packed.is_some() => quote!(#args.unreadable_inputs::<#why>(#index)),
                (None, false) => quote!(#args.input(#index)),
                (None, true) => quote!(#args.inputs(#index)),
                (Some(why), false) => quote!(#args.unreadable_input::<#why>(#index)),
                (Some(why), true) => quote!(&*#args.unreadable_inputs::<#why>(#index)),
            };
            (&input.name, value)
        });
        let mut bindings: Vec<_> = inputs.collect();

        bindings.extend(signature.saved.iter().map(|Saved { slot, is_input, position }| {
            match (is_input, transpose) {
                (true, _) => (&slot.name, quote!(#args.input(#position))),
                (false, None) => (&slot.name, quote!(#args.output(#position))),
                (false, Some(_)) => {
                    (&slot.name, quote!(#args.unreadable_output::<#hidden::OutputInTranspose>(#position)))
                }
            }
        }));

        let outputs = signature.outputs.iter().enumerate().map(|(index, output)| {
            let unreadable = match transpose {
                Some(_) => Some(quote!(#hidden::OutputInTranspose)),
                None if declared.contains(&Residual::Output(index)) => None,
                None => Some(quote!(#hidden::OutputNotInResiduals<#index>)),
            };
            match (unreadable, &output.packed) {
                (None, None) => quote!(#args.output(#index)),
                (None, Some(_)) => quote!(#args.outputs(#index).to_vec()),
                (Some(why), None) => quote!(#args.unreadable_output::<#why>(#index)),
                (Some(why), Some(_)) => quote!(#args.unreadable_outputs::<#why>(#index)),
            }
        });
        let output = if outputs.len() == 1 { quote!(#(#outputs)*) } else { quote!((#(#outputs),*)) };
        // Each mention is bound at its own span, since `macro_rules!` may have given each its own hygiene.
        let names = scan::identifiers(closure.body.to_token_stream());
        let names = names.iter().filter(|&name| name == "output" && !signature.binds("output"));
        bindings.extend(names.map(|name| (name, output.clone())));

        let (takes, gives) = match direction {
            Direction::Forward => (&signature.inputs, signature.differentiable(&signature.outputs).len()),
            Direction::Reverse => (&signature.outputs, signature.differentiable(&signature.inputs).len()),
            Direction::Transpose(transpose) => (&signature.outputs, transpose.inputs.len()),
        };
        let tangents = closure.inputs.iter().zip(signature.differentiable(takes)).map(|(pattern, index)| {
            let value = match (direction, &takes[index].packed) {
                (Direction::Forward, Some(Packed::Function(_))) => quote!(&*#args.capture_tangents(#index)),
                (Direction::Forward, Some(_)) => quote!(#args.tangents(#index).to_vec()),
                (Direction::Forward, None) if takes[index].many => quote!(#args.tangents(#index)),
                (Direction::Forward, None) => quote!(#args.tangent(#index)),
                (_, Some(_)) => quote!(#args.cotangents(#index).to_vec()),
                (_, None) => quote!(#args.cotangent(#index)),
            };
            bind(pattern, &value)
        });
        self.closure(
            bindings,
            tangents.collect(),
            &closure.body,
            &quote!(#hidden::Tangents::<#gives>::into_tangents),
            attributes,
        )
    }

    /// The [`code`](Self::code) of a block, as a closure.
    fn closure<'a>(
        &'a self,
        bindings: Vec<(&'a Ident, TokenStream)>,
        prelude: TokenStream,
        body: &Expr,
        finish: &TokenStream,
        attributes: &[Attribute],
    ) -> TokenStream {
        let (this, args, code) =
            (local("_op"), local("_args"), self.code(bindings, prelude, body, finish, attributes));
        quote!(|#this, #args| #code)
    }

    /// Binds the names that `body` mentions, and passes its value to `finish`, which gives a `Result`.
    fn code<'a>(
        &'a self,
        mut bindings: Vec<(&'a Ident, TokenStream)>,
        prelude: TokenStream,
        body: &Expr,
        finish: &TokenStream,
        attributes: &[Attribute],
    ) -> TokenStream {
        let params = self.op.signature.params.iter().enumerate();
        bindings.extend(params.map(|(index, param)| (&param.name, self.param_value(index))));
        let bindings = bindings.iter().filter(|(name, _)| mentions(body, name));
        let bindings = bindings.map(|(name, value)| {
            let (levels, used) = (lints::repeated(self.argument_attributes(Some(name))), mark_used(name));
            quote!(#levels let #name = #value; #used)
        });

        let value = Ident::new("value", proc_macro2::Span::mixed_site().located_at(body.span()));
        let mut body = body.clone();
        FinishReturns(finish).visit_expr_mut(&mut body);
        let result = quote_spanned!(value.span()=> #finish(#value));
        let code = quote!({ #(#bindings)* #prelude
            let #value = #body;
            #result
        });
        with_levels(attributes, code)
    }
}

fn definitions(entries: &Definitions) -> TokenStream {
    entries.iter().map(|(pattern, value)| quote!(let #pattern = #value;)).collect()
}

/// Binds an argument of a block's closure, under its attributes.
fn bind(pattern: &Pat, value: &TokenStream) -> TokenStream {
    let (attributes, pattern) = split_attributes(pattern);
    quote!(#(#attributes)* let #pattern = #value;)
}

/// Lets a block `return` its value, although the closure around it returns a `Result` for `?`.
struct FinishReturns<'a>(&'a TokenStream);

impl VisitMut for FinishReturns<'_> {
    fn visit_expr_return_mut(&mut self, statement: &mut syn::ExprReturn) {
        visit_mut::visit_expr_return_mut(self, statement);
        let is_error = |value: &Expr| matches!(value, Expr::Call(call) if call.func.to_token_stream().to_string() == "Err");
        if let Some(value) = statement.expr.as_mut().filter(|value| !is_error(value)) {
            let finish = self.0;
            **value = parse_quote!(#finish(#value));
        }
    }

    fn visit_expr_closure_mut(&mut self, _: &mut ExprClosure) {}

    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
}
