//! From the model to code.
//!
//! An op becomes a type, a function, and one `static` that describes it. The author's tokens keep
//! their spans, and the locals that we add are hygienic.

mod blocks;
pub mod fallback;
mod interface;
mod kernel;
mod packed;
mod params;
mod samples;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Attribute, FnArg, Ident};

use crate::lints::{self, Raiser};
use crate::model::{self, DType, Op, Residual, Slot, SlotType};
use crate::scan::mentions;

/// The code of an op. If it is not valid, that has no rules and no function.
pub fn op(op: &Op, is_valid: bool) -> TokenStream {
    Expansion::new(op, is_valid).all()
}

struct Expansion<'a> {
    op: &'a Op,
    /// A rejected op is emitted without its rules and its function. Its kernel is still checked.
    is_valid: bool,
    /// The op's type.
    name: Ident,
    krate: TokenStream,
    /// The runtime's hidden module.
    hidden: TokenStream,
}

/// A name that the author's code cannot see.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// A statement that keeps a variable from being reported as unused, if it would be.
fn mark_used(name: &Ident) -> Option<TokenStream> {
    (!name.unraw().to_string().starts_with('_')).then(|| quote!(let _ = &#name;))
}

/// A block of code, under the lint levels among the attributes of the author's block.
fn with_levels(attributes: &[Attribute], code: TokenStream) -> TokenStream {
    let levels = lints::levels(attributes, |_| true);
    if levels.is_empty() { code } else { quote!({ #levels #code }) }
}

impl<'a> Expansion<'a> {
    fn new(op: &'a Op, is_valid: bool) -> Self {
        let krate = op.options.krate.to_token_stream();
        let hidden = quote!(#krate::__private);
        Self { op, is_valid, name: model::type_name(&op.kernel.sig.ident), krate, hidden }
    }

    fn all(&self) -> TokenStream {
        let Self { op, name, krate, hidden, .. } = self;
        let signature = &op.signature;
        let (ty, function, impls) =
            (self.type_definition(), self.is_valid.then(|| self.function()), self.trait_impls());
        let (kernel_function, kernel) = (self.kernel_function(), self.kernel());
        let (jvp, transposes, items) = (self.jvp(), self.transposes(), &op.blocks.items);

        let text = op.kernel.sig.ident.unraw().to_string();
        let (call, doc) = (self.signature_text(), self.doc_text());
        let (test, samples) = (self.test(), self.samples());
        let shape_polymorphism = optional(op.options.is_shape_polymorphic.then(|| self.with_shapes()));
        let type_params = signature.type_params.iter().map(|param| {
            let dtypes = param.dtypes.iter().map(|&dtype| self.dtype(dtype));
            quote!(&[#(#dtypes),*])
        });
        let saved = |is_input| signature.saved_slots(is_input).map(|slot| self.slot(slot, "Saved"));
        let inputs = signature.inputs.iter().enumerate().map(|(index, slot)| match () {
            () if slot.is_refused => self.slot(slot, "Refused"),
            () if op.ignores_tangent(index) => self.slot(slot, "Ignored"),
            () => self.slot(slot, "Read"),
        });
        let inputs = inputs.chain(saved(true));
        let outputs = signature.outputs.iter().map(|slot| self.slot(slot, "Read")).chain(saved(false));
        let (vjp, save, prepare_function) =
            (optional(self.vjp()), optional(self.save()), self.prepare_function());
        let this = local("_op");
        let selector = optional(signature.selector.map(|index| {
            let field = &signature.params[index].name;
            quote!(|#this| #this.get::<#name>().#field)
        }));
        let set =
            op.options.set.as_ref().map_or_else(|| quote!(#hidden::DefaultSet), ToTokens::to_token_stream);
        let residuals = op.mask().into_iter().map(|residual| match residual {
            Residual::Input(index) => quote!(#krate::ResidualSpec::input(#index)),
            Residual::Output(index) => quote!(#krate::ResidualSpec::output(#index)),
            Residual::Saved(index) => quote!(#krate::ResidualSpec::saved(#index)),
        });

        let levels =
            lints::levels(&op.kernel.attrs, |lint| lints::raiser(lint, &op.kernel.sig.ident) == Raiser::Code);

        quote! {
            #ty
            #function
            #test

            #levels
            const _: () = {
                impl #name {
                    /// The inputs and outputs that this op's derivative reads.
                    pub const RESIDUALS: #krate::ResidualSpec = #krate::ResidualSpec::NONE #(.union(#residuals))*;
                }

                #[automatically_derived]
                impl #krate::Primitive for #name {
                    const RESIDUALS: #krate::ResidualSpec = #name::RESIDUALS;
                    const RULE: &'static #krate::Rule = &__PRIMULA_RULE;
                }

                #[automatically_derived]
                impl #hidden::Declared for #name {}

                #impls
                // Rules may call the standard ops as methods, whatever their module imports. The function makes that a use.
                use #hidden::Methods as __PrimulaMethods;
                const fn _primula_methods<__Value: __PrimulaMethods>(_: &__Value) {}
                #(#items)*
                #kernel_function
                #prepare_function

                static __PRIMULA_RULE: #krate::Rule = #krate::Rule(#hidden::Declaration {
                    name: #text,
                    signature: #call,
                    doc: #doc,
                    type_params: &[#(#type_params),*],
                    inputs: &[#(#inputs),*],
                    outputs: &[#(#outputs),*],
                    params: |#this| __primula_params(#this.get::<#name>()),
                    selector: #selector,
                    residuals: #name::RESIDUALS,
                    shape_polymorphism: #shape_polymorphism,
                    kernel: #kernel,
                    jvp: #jvp,
                    vjp: #vjp,
                    save: #save,
                    transposes: &[#(#transposes),*],
                    samples: #samples,
                    roles: <#set as #krate::OpSet>::roles,
                });
            };
        }
    }

    /// The attributes of the argument of this name, or of them all.
    fn argument_attributes(&self, name: Option<&Ident>) -> impl Iterator<Item = &Attribute> {
        self.op.kernel.sig.inputs.iter().flat_map(move |argument| match argument {
            FnArg::Typed(typed) if name.is_none_or(|name| mentions(&typed.pat, name)) => &typed.attrs[..],
            _ => &[],
        })
    }

    /// The lint levels for an item that repeats the names and the types of the arguments.
    fn repeated_levels(&self) -> TokenStream {
        lints::repeated(self.op.kernel.attrs.iter().chain(self.argument_attributes(None)))
    }

    fn dtype(&self, dtype: DType) -> TokenStream {
        let (krate, variant) = (&self.krate, format_ident!("{dtype:?}"));
        quote!(#krate::DType::#variant)
    }

    fn slot(&self, slot: &Slot, tangent: &str) -> TokenStream {
        let (hidden, name, many) = (&self.hidden, slot.name.unraw().to_string(), slot.many);
        let ty = match slot.ty {
            SlotType::Param(index) => quote!(Param(#index)),
            SlotType::RealOf(index) => quote!(RealOf(#index)),
            SlotType::ComplexOf(index) => quote!(ComplexOf(#index)),
            SlotType::Fixed(dtype) => {
                let dtype = self.dtype(dtype);
                quote!(Fixed(#dtype))
            }
            SlotType::Any if slot.function().is_some() => quote!(Captures),
            SlotType::Any => quote!(Any),
            SlotType::Index => quote!(Index),
        };
        let tangent = format_ident!("{tangent}");
        quote!(#hidden::Slot { name: #name, ty: #hidden::SlotType::#ty, many: #many, tangent: #hidden::TangentUse::#tangent })
    }

    /// A copy of a parameter, inside a closure whose op is `_op`.
    fn param_value(&self, index: usize) -> TokenStream {
        let (name, this, field) = (&self.name, local("_op"), &self.op.signature.params[index].name);
        Self::clone_param(index, &quote!(#this.get::<#name>().#field))
    }

    fn clone_param(index: usize, place: &TokenStream) -> TokenStream {
        let clone = format_ident!("__PRIMULA_CLONE_{index}");
        quote!(#clone(&#place))
    }
}

fn optional(value: Option<TokenStream>) -> TokenStream {
    value.map_or_else(
        || quote!(::core::option::Option::None),
        |value| quote!(::core::option::Option::Some(#value)),
    )
}
