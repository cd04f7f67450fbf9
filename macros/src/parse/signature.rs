//! The function's signature, which decides the form.

use quote::{ToTokens, format_ident};
use syn::{
    Error, FnArg, GenericArgument, GenericParam, Generics, Ident, Pat, PathArguments, PathSegment, Result,
    ReturnType, Type, TypeParamBound, WherePredicate,
};

use super::marks::{self, Mark};
use super::packed;
use crate::model::DType::{self, Bool, C32, C64, F32, F64, I32, I64, U32};
use crate::model::{
    Argument, AxisParam, Form, MOST_SLOTS, Packed, Param, Saved, Signature, Slot, SlotType, TypeParam,
};

/// The lane bound and the array bound that name each set of element types.
const BOUNDS: &[(&str, &str, &[DType])] = &[
    ("Real", "RealScalar", &[F32, F64]),
    ("Field", "FieldScalar", &[F32, F64, C32, C64]),
    ("Number", "Scalar", &[I32, I64, U32, F32, F64, C32, C64]),
    ("Ordered", "OrderedScalar", &[I32, I64, U32, F32, F64]),
    ("Integer", "IntegerScalar", &[I32, I64, U32]),
    ("Bits", "", &[Bool, I32, I64, U32]),
    ("Element", "AnyScalar", &[Bool, I32, I64, U32, F32, F64, C32, C64]),
];

/// The primitive types that are not element types.
const OTHER_PRIMITIVES: &str = "char i8 i16 i128 isize u8 u16 u64 u128 usize";

fn error<T>(at: impl ToTokens, message: impl std::fmt::Display) -> Result<T> {
    Err(Error::new_spanned(at, message))
}

/// Looks through parentheses, and the invisible groups of `macro_rules!`.
pub(super) fn peel(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => peel(&group.elem),
        Type::Paren(paren) => peel(&paren.elem),
        _ => ty,
    }
}

pub fn last_segment(ty: &Type) -> Option<&PathSegment> {
    if let Type::Path(path) = peel(ty) { path.path.segments.last() } else { None }
}

pub(super) fn is_named(ty: &Type, name: &str) -> bool {
    last_segment(ty).is_some_and(|segment| segment.ident == name)
}

/// The `X` in `name<X>`.
fn argument_of<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    let segment = last_segment(ty).filter(|segment| segment.ident == name)?;
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else { return None };
    arguments.args.iter().find_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    })
}

/// The `X` in `&[X]`.
pub fn member_of(ty: &Type) -> Option<&Type> {
    let Type::Reference(reference) = peel(ty) else { return None };
    if let Type::Slice(slice) = peel(&reference.elem) { Some(&slice.elem) } else { None }
}

/// Also removes the marks of the arguments.
pub fn parse(function: &mut syn::Signature) -> Result<Signature> {
    if let Some(token) = function.asyncness {
        return error(token, "a kernel cannot be `async`");
    }
    let mut arguments = Vec::new();
    for argument in &mut function.inputs {
        let FnArg::Typed(typed) = argument else {
            return error(argument, "an op is a free function, with no `self`");
        };
        let Pat::Ident(pattern) = &*typed.pat else {
            return error(&typed.pat, "give this argument a plain name");
        };
        arguments.push((pattern.ident.clone(), (*typed.ty).clone(), marks::take(&mut typed.attrs)?));
    }
    let returned = returned_types(&function.output);
    let operands = arguments.iter().filter(|(.., mark)| !matches!(mark, Some((Mark::Param, _))));
    let types: Vec<_> =
        operands.map(|(_, ty, _)| member_of(ty).unwrap_or(ty)).chain(returned.iter().copied()).collect();
    let generics = &function.generics;
    let is_structure =
        |param: &syn::TypeParam| first_bound(param, generics).is_some_and(|bound| bound == "Vars");
    let form = match () {
        () if types.iter().any(|ty| is_named(ty, "In") || is_named(ty, "Out")) => Form::Array,
        () if types.iter().any(|ty| is_named(ty, "Var") || is_named(ty, "TracedFn")) => Form::Composite,
        () if generics.type_params().any(is_structure) => Form::Composite,
        () if generics.type_params().next().is_some() => Form::Lane,
        () => Form::Scalar,
    };

    let structures = generics.type_params().filter(|param| form == Form::Composite && is_structure(param));
    let structures = Vec::from_iter(structures.map(|param| param.ident.clone()));
    let (inputs, outputs, saved, prepared, scratch, params, order, selector) = Default::default();
    let type_params = type_params(generics, form, &structures)?;
    let mut signature = Signature {
        form,
        type_params,
        structures,
        inputs,
        outputs,
        saved,
        prepared,
        scratch,
        params,
        axes: Vec::new(),
        order,
        selector,
    };
    if form != Form::Array {
        signature.add_results(&function.output, &returned)?;
    }
    for (name, ty, mark) in arguments {
        let argument = match mark {
            Some((mark, attribute)) => signature.add_marked(name, ty, mark, &attribute)?,
            None => signature.add_argument(name, &ty)?,
        };
        signature.order.push(argument);
    }
    packed::check(&signature)?;
    if signature.outputs.is_empty() {
        let help = if form == Form::Array { "add an argument `y: Out<T>`" } else { "give it a return type" };
        return error(&function.ident, format!("this op has no output; {help}"));
    }
    if signature.inputs.len().max(signature.outputs.len()) + signature.saved.len() > MOST_SLOTS {
        return error(
            &function.ident,
            format!("an op has at most {MOST_SLOTS} inputs and {MOST_SLOTS} outputs"),
        );
    }
    signature.find_selector()?;
    Ok(signature)
}

pub fn returned_types(output: &ReturnType) -> Vec<&Type> {
    let ReturnType::Type(_, ty) = output else { return Vec::new() };
    match peel(argument_of(ty, "Result").unwrap_or(ty)) {
        Type::Tuple(tuple) => tuple.elems.iter().collect(),
        single => vec![single],
    }
}

fn type_params(generics: &Generics, form: Form, structures: &[Ident]) -> Result<Vec<TypeParam>> {
    let is_structure = |param: &&GenericParam| matches!(param, GenericParam::Type(param) if structures.contains(&param.ident));
    let params = generics.params.iter().filter(|param| !is_structure(param)).map(|param| match param {
        GenericParam::Type(_) if form == Form::Composite => error(
            param,
            "a composite takes `Var`s of any element type, and is generic only over structures: `X: Vars`",
        ),
        GenericParam::Type(param) => type_param(param, generics, form),
        _ => error(param, "an op is generic only over element types; pass other choices as a `#[param]`"),
    });
    let mut params = params.collect::<Result<Vec<_>>>()?;
    if form == Form::Scalar {
        // To the runtime, `f64` is a type parameter that may also be `f32`.
        params.push(TypeParam { name: format_ident!("f64"), dtypes: &[F32, F64] });
    }
    Ok(params)
}

fn first_bound<'a>(param: &'a syn::TypeParam, generics: &'a Generics) -> Option<&'a Ident> {
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let later = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(predicate) if is_named(&predicate.bounded_ty, &param.ident.to_string()) => {
            Some(&predicate.bounds)
        }
        _ => None,
    });
    param.bounds.iter().chain(later.flatten()).find_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last().map(|segment| &segment.ident),
        _ => None,
    })
}

fn type_param(param: &syn::TypeParam, generics: &Generics, form: Form) -> Result<TypeParam> {
    let first = first_bound(param, generics);
    let bounds =
        BOUNDS.iter().map(|&(lane, array, dtypes)| (if form == Form::Lane { lane } else { array }, dtypes));
    let bounds: Vec<_> = bounds.filter(|(name, _)| !name.is_empty()).collect();
    if let Some(&(_, dtypes)) = bounds.iter().find(|(name, _)| first.is_some_and(|first| first == name)) {
        return Ok(TypeParam { name: param.ident.clone(), dtypes });
    }
    let names: Vec<_> = bounds.iter().map(|(name, _)| format!("`{name}`")).collect();
    let kernel = if form == Form::Lane { "a lane" } else { "an array" };
    let message = format!("the first bound in {kernel} kernel names its element types; write one of");
    error(first.unwrap_or(&param.ident), format!("{message} {}", names.join(", ")))
}

impl Signature {
    fn add_marked(
        &mut self,
        name: Ident,
        ty: Type,
        mark: Mark,
        attribute: &syn::Attribute,
    ) -> Result<Argument> {
        let referent = |is_mutable: bool| match peel(&ty) {
            Type::Reference(to) if to.mutability.is_some() == is_mutable => Some((*to.elem).clone()),
            _ => None,
        };
        let argument = match mark {
            Mark::Param => return self.add_param(name, ty),
            Mark::Axis(input, is_new) => return self.add_axis(name, ty, input.as_ref(), is_new),
            Mark::Saved => return self.add_saved(name, &ty, referent(true)),
            Mark::Prepared | Mark::Scratch if self.form != Form::Array => {
                return error(attribute, "only an array kernel, with `In` and `Out`, takes this mark");
            }
            Mark::Prepared => {
                let Some(state) = referent(false) else {
                    return error(ty, "a `#[prepared]` argument is a `&` reference");
                };
                let ty = member_of(&ty).map_or(state, |member| syn::parse_quote!(::std::vec::Vec<#member>));
                self.prepared.push(Param { name, ty });
                return Ok(Argument::Prepared(self.prepared.len() - 1));
            }
            Mark::Scratch => {
                let Some(element) = referent(true).and(member_of(&ty)).cloned() else {
                    return error(ty, "a `#[scratch]` argument is a slice of numbers: `&mut [T]`");
                };
                self.scratch.push(Param { name, ty: element });
                return Ok(Argument::Scratch(self.scratch.len() - 1));
            }
            _ => self.add_argument(name, &ty)?,
        };
        let input = if let Argument::Input(input) = argument { Some(&mut self.inputs[input]) } else { None };
        match (mark, input) {
            (Mark::Index, Some(input)) if self.form == Form::Composite && input.packed.is_none() => {
                input.ty = SlotType::Index
            }
            (Mark::Index, _) => {
                return error(
                    attribute,
                    "`#[index]` marks a `Var` of a composite; in a kernel, write an integer type",
                );
            }
            (Mark::TracedAt(at), Some(Slot { packed: Some(Packed::Function(function)), .. })) => {
                function.traced_at = Some(*at)
            }
            (Mark::TracedAt(_), _) => return error(attribute, "`#[traced_at]` marks a `TracedFn`"),
            (_, Some(input)) => input.is_refused = true,
            (_, None) => return error(attribute, "`#[no_derivative]` marks an input"),
        }
        Ok(argument)
    }

    fn add_axis(&mut self, name: Ident, ty: Type, input: Option<&Ident>, is_new: bool) -> Result<Argument> {
        let is_list = last_segment(&ty).is_some_and(|last| last.ident == "Vec");
        if !is_list && !is_named(&ty, "usize") {
            return error(ty, "an `#[axis]` is a `usize` or a `Vec<usize>`");
        }
        let position = self.inputs.iter().position(|slot| input.is_none_or(|name| slot.name == *name));
        let Some(operand) =
            position.filter(|&position| self.inputs[..position].iter().all(|slot| !slot.many))
        else {
            return error(
                input.unwrap_or(&name),
                "an `#[axis]` comes after the input whose axis it is, and no slice of inputs comes before that",
            );
        };
        self.axes.push(AxisParam { param: self.params.len(), operand, is_list, is_new });
        self.add_param(name, ty)
    }

    fn add_param(&mut self, name: Ident, ty: Type) -> Result<Argument> {
        let is_static = |lifetime: &syn::Lifetime| lifetime.ident == "static";
        let is_borrowed =
            matches!(peel(&ty), Type::Reference(to) if !to.lifetime.as_ref().is_some_and(is_static));
        if is_borrowed || matches!(peel(&ty), Type::ImplTrait(_)) {
            return error(
                ty,
                "a graph keeps its parameters, so write an owned type, such as `Vec<_>` or `String`",
            );
        }
        self.params.push(Param { name, ty });
        Ok(Argument::Param(self.params.len() - 1))
    }

    /// `written` is the `X` of an argument `&mut X`.
    fn add_saved(&mut self, name: Ident, ty: &Type, written: Option<Type>) -> Result<Argument> {
        let (element, is_input) = match (self.form, argument_of(ty, "In"), argument_of(ty, "Out"), &written) {
            (Form::Array, Some(element), ..) => (element, true),
            (Form::Array, _, Some(element), _) | (Form::Scalar, .., Some(element)) => (element, false),
            (Form::Array, ..) => {
                return error(ty, "expected an `In<…>` that `save!` computes, or an `Out<…>`");
            }
            (.., Some(_)) => {
                return error(
                    ty,
                    "only a scalar kernel writes a saved value; take it by value, from `save!`",
                );
            }
            _ => (ty, true),
        };
        let position =
            if is_input { &self.inputs } else { &self.outputs }.len() + self.saved_slots(is_input).count();
        self.saved.push(Saved { slot: self.slot(name, element)?, is_input, position });
        Ok(Argument::Saved(self.saved.len() - 1))
    }

    fn add_argument(&mut self, name: Ident, ty: &Type) -> Result<Argument> {
        let element = argument_of(ty, "Out");
        if let Some(saved) = self.saved_slots(element.is_none()).next() {
            return error(
                &saved.name,
                format!("a `#[saved]` argument comes after the others; move it behind `{name}`"),
            );
        }
        if let Some(element) = element {
            self.outputs.push(self.slot(name, element)?);
            return Ok(Argument::Output);
        }
        if matches!(peel(ty), Type::ImplTrait(_)) {
            return error(
                ty,
                "to take a closure, write a composite with an argument `f: TracedFn<Var, Var>`",
            );
        }
        let member = member_of(ty);
        if member.is_some() && matches!(self.form, Form::Lane | Form::Scalar) {
            return error(
                ty,
                "only a composite or an array op takes a slice of inputs; for a whole array, write `In<T>` and `Out<T>`",
            );
        }
        if member.is_some() && self.inputs.iter().any(|input| input.many) {
            return error(ty, "an op takes at most one slice of inputs");
        }
        let one = member.unwrap_or(ty);
        let element = match (self.form, argument_of(one, "In")) {
            (Form::Array, None) => {
                return error(one, "expected `In<…>` or `Out<…>`; mark a static argument `#[param]`");
            }
            (_, element) => element.unwrap_or(one),
        };
        self.inputs.push(Slot { many: member.is_some(), ..self.slot(name, element)? });
        Ok(Argument::Input(self.inputs.len() - 1))
    }

    fn add_results(&mut self, output: &ReturnType, types: &[&Type]) -> Result<()> {
        if let ReturnType::Type(_, ty) = output {
            if self.form != Form::Composite && is_named(ty, "Result") {
                return error(ty, "only the composite and array forms return a `Result`; return NaN instead");
            }
            if matches!(peel(ty), Type::Tuple(tuple) if tuple.elems.len() == 1) {
                return error(ty, "write one output without a tuple");
            }
        }
        for ty in types {
            let slot = self.slot(format_ident!("output"), ty)?;
            if slot.function().is_some() {
                return error(ty, "an op cannot return a function");
            }
            self.outputs.push(slot);
        }
        Ok(())
    }

    fn slot(&self, name: Ident, ty: &Type) -> Result<Slot> {
        let may_be_alias = last_segment(ty).is_some_and(|last| {
            last.arguments.is_none() && !OTHER_PRIMITIVES.split(' ').any(|primitive| last.ident == primitive)
        });
        let packed = if self.form == Form::Composite { packed::parse(ty, &self.structures)? } else { None };
        let (ty, alias) = match self.element(ty) {
            _ if packed.is_some() => (SlotType::Any, None),
            Err(_) if self.form == Form::Scalar && may_be_alias => (SlotType::Param(0), Some(ty.clone())),
            element => (element?, None),
        };
        Ok(Slot { name, ty, many: false, alias, packed, is_refused: false })
    }

    fn element(&self, ty: &Type) -> Result<SlotType> {
        let segments: Vec<_> = match peel(ty) {
            Type::Path(path) => path.path.segments.iter().map(|segment| segment.ident.to_string()).collect(),
            _ => Vec::new(),
        };
        let segments: Vec<_> = segments.iter().map(String::as_str).collect();
        let param =
            segments.first().and_then(|first| self.type_params.iter().position(|param| param.name == first));
        let complex_of = |real| argument_of(ty, "Complex").is_some_and(|part| is_named(part, real));
        let concrete = match segments.last().copied() {
            Some("bool" | "Mask") => Some(Bool),
            Some("i32") => Some(I32),
            Some("i64") => Some(I64),
            Some("u32") => Some(U32),
            Some("f32") => Some(F32),
            Some("f64") => Some(F64),
            _ if complex_of("f32") => Some(C32),
            _ if complex_of("f64") => Some(C64),
            _ => None,
        };
        let expected = match (self.form, param, &segments[..], concrete) {
            (Form::Composite, _, [.., "Var"], _) => return Ok(SlotType::Any),
            (Form::Composite, ..) => "`Var`",
            (_, Some(param), [_], _) => return Ok(SlotType::Param(param)),
            (_, Some(param), [_, "Real"], _) => return Ok(SlotType::RealOf(param)),
            (_, Some(param), [_, "Complex"], _) => return Ok(SlotType::ComplexOf(param)),
            (Form::Lane, Some(_), [_, "Bool"], _) => return Ok(SlotType::Fixed(Bool)),
            (Form::Scalar, _, _, Some(C64)) => return Ok(SlotType::ComplexOf(0)),
            (.., Some(dtype)) => return Ok(SlotType::Fixed(dtype)),
            (Form::Scalar, ..) => "`f64`, `Complex<f64>`, `i32`, `i64`, `u32` or `bool`",
            _ => "`T`, `T::Real`, `T::Complex`, or a concrete element type such as `i64` or `bool`",
        };
        error(ty, format!("expected {expected}; mark a static argument `#[param]`"))
    }

    fn find_selector(&mut self) -> Result<()> {
        let is_free =
            |&(index, _): &(usize, _)| self.inputs.iter().all(|input| input.ty.param() != Some(index));
        let free: Vec<&TypeParam> =
            self.type_params.iter().enumerate().filter(is_free).map(|(_, p)| p).collect();
        let selector = self.params.iter().position(|param| is_named(&param.ty, "DType"));
        self.selector = match (&free[..], selector) {
            ([], _) => None,
            ([_], Some(_)) => selector,
            _ if self.form == Form::Scalar => None,
            ([TypeParam { name, .. }], None) => {
                return error(
                    name,
                    format!("no input has the type `{name}`; add `#[param] dtype: DType` to select it"),
                );
            }
            ([.., last], _) => {
                return error(&last.name, "only one type parameter can be left to a `#[param]`");
            }
        };
        Ok(())
    }
}
