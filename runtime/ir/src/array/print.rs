//! Prints a tensor as NumPy's `print` does, with its default options.

use std::fmt;

use itertools::iproduct;

use super::with_scalar;
use crate::prelude::*;

/// A tensor with more elements than this shows only the ends of each long axis.
const ABRIDGED_ABOVE: usize = 1000;
/// How many positions an abridged axis shows at each end.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;
/// The most digits after the point, unless the format gives a precision.
const DIGITS: usize = 8;

impl fmt::Display for Tensor {
    /// Prints as NumPy does. A precision, as in `{:.3}`, limits the digits after the point. A scalar takes a precision
    /// and a width as a number does.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rank() == 0 && (f.precision().is_some() || f.width().is_some()) {
            return with_scalar!(self.dtype(), T => fmt::Display::fmt(&self.data().slice::<T>()[0], f));
        }
        let size = self.shape().size();
        // The positions shown on each axis, with `None` for the ellipsis.
        let shown = Vec::from_iter(self.shape().iter().map(|&extent| match extent {
            _ if size == 0 => Vec::new(),
            _ if size <= ABRIDGED_ABOVE || extent <= 2 * EDGE => (0..extent).map(Some).collect(),
            _ => (0..EDGE).map(Some).chain([None]).chain((extent - EDGE..extent).map(Some)).collect(),
        }));
        let offsets = shown.iter().zip(self.shape().iter()).fold(vec![0], |offsets, (positions, extent)| {
            iproduct!(offsets, positions.iter().flatten()).map(|(offset, at)| offset * extent + at).collect()
        });
        let elements = Vec::from_iter(offsets.into_iter().map(|offset| self.data().get(offset)));
        let mut cells = cells(&elements, self.dtype(), f.precision(), self.rank() == 0).into_iter();
        f.write_str(&bracketed(&shown, 0, &mut cells))
    }
}

/// Lays out the axes from `depth` inward in nested brackets, and wraps long rows.
fn bracketed(shown: &[Vec<Option<usize>>], depth: usize, cells: &mut impl Iterator<Item = String>) -> String {
    let Some(positions) = shown.get(depth) else { return cells.next().unwrap_or_default() };
    let (mut text, indent) = (String::from("["), " ".repeat(depth + 1));
    let (below, mut column) = (shown.len() - depth - 1, indent.len());
    for (index, position) in positions.iter().enumerate() {
        let part = position.map_or("...".into(), |_| bracketed(shown, depth + 1, cells));
        if index > 0 && (below > 0 || column + 1 + part.len() > LINE_WIDTH - shown.len()) {
            text.truncate(text.trim_end().len());
            text += &("\n".repeat(below.max(1)) + &indent);
            column = indent.len();
        } else if index > 0 {
            text.push(' ');
            column += 1;
        }
        column += part.len();
        text += &part;
    }
    text + "]"
}

/// Formats the elements, padded to a common width.
fn cells(elements: &[Literal], dtype: DType, precision: Option<usize>, is_scalar: bool) -> Vec<String> {
    let part = |index, sign| {
        let numbers = elements.iter().filter_map(|element| element.parts().nth(index)).map(Literal::re);
        floats(&Vec::from_iter(numbers), dtype.real(), precision.unwrap_or(DIGITS), sign)
    };
    let cell = |element: &Literal| match element {
        Literal::Bool(true) if !is_scalar => " True".into(),
        Literal::Bool(value) => if *value { "True" } else { "False" }.into(),
        _ => element.integer().to_string(),
    };
    match dtype.kind() {
        Kind::Real | Kind::Complex if is_scalar => vec![scalar_text(elements[0], dtype)],
        Kind::Real => part(0, ""),
        Kind::Complex => {
            let both = part(0, "").into_iter().zip(part(1, "+"));
            both.map(|(re, im)| format!("{re}{:1$}", im.trim_end().to_owned() + "j", im.len() + 1)).collect()
        }
        _ => aligned(elements.iter().map(cell).collect()),
    }
}

/// Formats a real or complex scalar with all its digits, as Python does.
fn scalar_text(element: Literal, dtype: DType) -> String {
    let parts = Vec::from_iter(element.parts().map(|part| {
        let size = part.re().abs();
        let has_exponent = dtype.real() == DType::F32 && (size >= 1e6 || size > 0.0 && size < 1e-4);
        let text = if has_exponent {
            format!("{:e}", part.re() as f32)
        } else {
            part.display(dtype.real()).to_lowercase()
        };
        let exponent =
            text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
        exponent.map_or(text.clone(), |(digits, power)| format!("{digits}e{power:+03}"))
    }));
    let [re, im] = &parts[..] else { return parts.concat() };
    let [re, im] = [re, im].map(|part| part.trim_end_matches(".0"));
    let plus = if im.starts_with('-') { "" } else { "+" };
    if re == "0" { format!("{im}j") } else { format!("({re}{plus}{im}j)") }
}

fn aligned(cells: Vec<String>) -> Vec<String> {
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    cells.iter().map(|cell| format!("{cell:>width$}")).collect()
}

/// Formats floats with the fewest digits that identify them, aligned at the point. All use scientific notation if the
/// magnitudes are very large, very small or far apart.
fn floats(numbers: &[f64], dtype: DType, digits: usize, plus: &str) -> Vec<String> {
    let sizes = || numbers.iter().map(|x| x.abs()).filter(|size| size.is_finite() && *size > 0.0);
    let (least, most) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    // NumPy compares in the type of the elements.
    let has_exponents = match dtype {
        DType::F32 => most >= 1e6 || (least as f32) < 1e-4 || most as f32 / least as f32 > 1e3,
        _ => most >= 1e8 || least < 1e-4 || most / least > 1e3,
    };
    let sign = |x: f64| if x.is_sign_negative() && !x.is_nan() { "-" } else { plus };
    let split = |x: f64| {
        let size = x.abs();
        let shortest = match (has_exponents, dtype == DType::F32) {
            (true, true) => format!("{:e}", size as f32),
            (true, false) => format!("{size:e}"),
            (false, true) => (size as f32).to_string(),
            (false, false) => size.to_string(),
        };
        let rounded = if has_exponents { format!("{size:.digits$e}") } else { format!("{size:.digits$}") };
        let text = if shortest.len() <= rounded.len() { shortest } else { rounded };
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = exponent.parse::<i32>().unwrap_or(0);
        (format!("{}{whole}", sign(x)), fraction.trim_end_matches('0').to_owned(), exponent)
    };
    let parts = Vec::from_iter(numbers.iter().map(|&x| x.is_finite().then(|| split(x))));
    let places = parts.iter().flatten().map(|(_, fraction, _)| fraction.len()).max().unwrap_or(0);
    let exponent_width = if parts.iter().flatten().any(|(.., exponent)| exponent.abs() > 99) { 4 } else { 3 };
    let cells = numbers.iter().zip(parts).map(|(&x, parts)| match parts {
        // A short mantissa is filled with its true digits, and not with zeros.
        Some((_, fraction, _)) if has_exponents && fraction.len() < places => {
            let text = format!("{:.places$e}", x.abs());
            let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            format!("{}{mantissa}e{:+0exponent_width$}", sign(x), exponent.parse::<i32>().unwrap_or(0))
        }
        Some((whole, fraction, exponent)) if has_exponents => {
            format!("{whole}.{fraction}e{exponent:+0exponent_width$}")
        }
        Some((whole, fraction, _)) => format!("{whole}.{fraction:places$}"),
        None => format!("{}{}", sign(x), if x.is_nan() { "nan" } else { "inf" }),
    });
    aligned(cells.collect())
}
