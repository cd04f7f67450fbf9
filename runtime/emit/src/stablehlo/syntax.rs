//! MLIR's spelling of types, literals and strings.

use std::fmt::{Display, Write};

use itertools::Itertools;
use primula_ir::prelude::*;

/// A vector of up to this many elements is printed as numbers, and anything else as bytes.
const LONGEST_LISTED: usize = 16;

/// A type as StableHLO writes it, such as `tensor<2x3xf32>`.
pub fn tensor_type(ty: &Type) -> String {
    let element = match ty.dtype() {
        DType::Bool => "i1",
        DType::U32 => "ui32",
        DType::C32 => "complex<f32>",
        DType::C64 => "complex<f64>",
        other => other.name(),
    };
    format!(
        "tensor<{}{element}>",
        ty.shape().iter().format_with("", |extent, f| f(&format_args!("{extent}x")))
    )
}

pub(super) fn tensor_types<'a>(types: impl IntoIterator<Item = &'a Type>) -> String {
    list(types.into_iter().map(tensor_type))
}

/// A string literal. Every byte that could end it, or its line, is escaped.
pub(super) fn quoted(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => literal.push(byte.into()),
            _ => _ = write!(literal, "\\{byte:02X}"),
        }
    }
    literal + "\""
}

/// An attribute that is a list of integers.
pub(super) fn integers(items: impl IntoIterator<Item: Display>) -> String {
    match list(items) {
        items if items.is_empty() => "array<i64>".into(),
        items => format!("array<i64: {items}>"),
    }
}

pub(super) fn literal(value: Literal, dtype: DType) -> String {
    match value {
        Literal::Bool(_) | Literal::Integer(_) => value.to_string(),
        Literal::Complex(_) => format!("({})", list(value.parts().map(|part| literal(part, dtype.real())))),
        Literal::Real(real) => {
            // MLIR needs a decimal point, and reads every float in double precision first.
            let digits = value.display(dtype);
            let is_exact =
                real.is_finite() && digits.parse().is_ok_and(|read| Literal::Real(read).cast(dtype) == value);
            match is_exact {
                true if digits.contains('.') => digits,
                true => digits.replace('e', ".0e"),
                false => format!("{:#X}", value.to_word(dtype)),
            }
        }
    }
}

/// The elements of a constant, as they stand in `dense<…>`. Bools must form a vector, since MLIR's versions pack their bytes differently.
pub(super) fn elements(tensor: &Tensor) -> String {
    let (size, dtype) = (tensor.shape().size(), tensor.dtype());
    if tensor.rank() == 1 && (size <= LONGEST_LISTED || dtype == DType::Bool) {
        return format!("[{}]", list((0..size).map(|index| literal(tensor.data().get(index), dtype))));
    }
    format!("\"0x{:02X}\"", tensor.data().bytes().iter().format(""))
}
