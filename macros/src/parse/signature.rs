//! The function's signature, which decides the form.

use quote::{ToTokens, format_ident};
use syn::{
    Attribute, Error, FnArg, GenericArgument, GenericParam, Generics, Ident, Pat, PathArguments, PathSegment,
    Result, ReturnType, Type, TypeParamBound, WherePredicate,
};

use crate::model::DType::{self, Bool, C32, C64, F32, F64, I32, I64, U32};
use crate::model::{Argument, Form, MOST_SLOTS, Param, Signature, Slot, SlotType, TypeParam};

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

pub fn is_param(attribute: &Attribute) -> bool {
    attribute.path().is_ident("param")
}

fn is_index(attribute: &Attribute) -> bool {
    attribute.path().is_ident("index")
}

/// Looks through parentheses, and the invisible groups of `macro_rules!`.
fn peel(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => peel(&group.elem),
        Type::Paren(paren) => peel(&paren.elem),
        _ => ty,
    }
}

pub fn last_segment(ty: &Type) -> Option<&PathSegment> {
    if let Type::Path(path) = peel(ty) { path.path.segments.last() } else { None }
}

fn is_named(ty: &Type, name: &str) -> bool {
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

/// Also removes the `#[param]` and `#[index]` marks.
pub fn parse(function: &mut syn::Signature) -> Result<Signature> {
    if let Some(token) = function.asyncness {
        return error(token, "a kernel cannot be `async`");
    }
    let (mut arguments, mut indices) = (Vec::new(), Vec::new());
    for argument in &mut function.inputs {
        let FnArg::Typed(typed) = argument else {
            return error(argument, "an op is a free function, with no `self`");
        };
        let Pat::Ident(pattern) = &*typed.pat else {
            return error(&typed.pat, "give this argument a plain name");
        };
        arguments.push((pattern.ident.clone(), (*typed.ty).clone(), typed.attrs.iter().any(is_param)));
        indices.push(typed.attrs.iter().find(|attribute| is_index(attribute)).cloned());
        typed.attrs.retain(|attribute| !is_param(attribute) && !is_index(attribute));
    }
    let returned = returned_types(&function.output);
    let operands =
        arguments.iter().filter(|(.., is_param)| !is_param).map(|(_, ty, _)| member_of(ty).unwrap_or(ty));
    let types: Vec<_> = operands.chain(returned.iter().copied()).collect();
    let form = match () {
        () if types.iter().any(|ty| is_named(ty, "In") || is_named(ty, "Out")) => Form::Array,
        () if types.iter().any(|ty| is_named(ty, "Var")) => Form::Composite,
        () if function.generics.type_params().next().is_some() => Form::Lane,
        () => Form::Scalar,
    };

    let mut signature = Signature {
        form,
        type_params: type_params(&function.generics, form)?,
        inputs: Vec::new(),
        outputs: Vec::new(),
        params: Vec::new(),
        order: Vec::new(),
        selector: None,
    };
    for ((name, ty, is_param), index) in arguments.into_iter().zip(indices) {
        let argument = signature.add_argument(name, ty, is_param)?;
        match (index, argument, form) {
            (None, ..) => {}
            (Some(_), Argument::Input(input), Form::Composite) => {
                signature.inputs[input].ty = SlotType::Index
            }
            (Some(mark), ..) => {
                return error(
                    mark,
                    "`#[index]` marks a `Var` of a composite; in a kernel, write an integer type",
                );
            }
        }
        signature.order.push(argument);
    }
    if form != Form::Array {
        signature.add_results(&function.output, &returned)?;
    }
    if signature.outputs.is_empty() {
        let help = if form == Form::Array { "add an argument `y: Out<T>`" } else { "give it a return type" };
        return error(&function.ident, format!("this op has no output; {help}"));
    }
    if signature.inputs.len().max(signature.outputs.len()) > MOST_SLOTS {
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

fn type_params(generics: &Generics, form: Form) -> Result<Vec<TypeParam>> {
    let params = generics.params.iter().map(|param| match param {
        GenericParam::Type(_) if form == Form::Composite => {
            error(param, "a composite takes `Var`s, and is not generic")
        }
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

fn type_param(param: &syn::TypeParam, generics: &Generics, form: Form) -> Result<TypeParam> {
    let predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    let later = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(predicate) if is_named(&predicate.bounded_ty, &param.ident.to_string()) => {
            Some(&predicate.bounds)
        }
        _ => None,
    });
    let first = param.bounds.iter().chain(later.flatten()).find_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last().map(|segment| &segment.ident),
        _ => None,
    });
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
    fn add_argument(&mut self, name: Ident, ty: Type, is_param: bool) -> Result<Argument> {
        if is_param {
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
            return Ok(Argument::Param(self.params.len() - 1));
        }
        if let Some(element) = argument_of(&ty, "Out") {
            self.outputs.push(self.slot(name, element)?);
            return Ok(Argument::Output);
        }
        let member = member_of(&ty);
        if member.is_some() && matches!(self.form, Form::Lane | Form::Scalar) {
            return error(
                ty,
                "only a composite or an array op takes a slice of inputs; for a whole array, write `In<T>` and `Out<T>`",
            );
        }
        if member.is_some() && self.inputs.iter().any(|input| input.many) {
            return error(ty, "an op takes at most one slice of inputs");
        }
        let one = member.unwrap_or(&ty);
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
            self.outputs.push(self.slot(format_ident!("output"), ty)?);
        }
        Ok(())
    }

    fn slot(&self, name: Ident, ty: &Type) -> Result<Slot> {
        let may_be_alias = last_segment(ty).is_some_and(|last| {
            last.arguments.is_none() && !OTHER_PRIMITIVES.split(' ').any(|primitive| last.ident == primitive)
        });
        match self.element(ty) {
            Err(_) if self.form == Form::Scalar && may_be_alias => {
                Ok(Slot { name, ty: SlotType::Param(0), many: false, alias: Some(ty.clone()) })
            }
            element => Ok(Slot { name, ty: element?, many: false, alias: None }),
        }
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
