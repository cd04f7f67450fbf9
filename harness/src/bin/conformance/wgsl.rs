//! Runs the cases on a device, and tells what WGSL does not promise from what is wrong.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use primula::prelude::{Complex, DType, Graph, Tensor};
use primula::{ErrorKind, Interface};
use primula_examples::targets::Gpu;

use crate::case::{Case, Stop};
use crate::check::{Verdict, check_excusing, check_one_way};
use crate::tensor::Written;
use crate::way::Traced;

/// The turns after which Mesa's software device ends every loop of a shader.
const MOST_TURNS: usize = 65_535;
/// The error that WGSL allows `log` near 1, which is the least of its absolute ones.
const ABSOLUTE_ERROR: f64 = 1.0 / (1 << 21) as f64;
/// From here on, the usual reduction of an angle by one product leaves too few digits.
const WIDE_ANGLE: f64 = 1e3;

/// A case is skipped if it needs a type that WGSL lacks. Any other is run, and skipped only if each element that
/// then goes wrong does so in a way that WGSL allows.
pub fn check(case: &Case, gpu: &Gpu) -> Verdict {
    let longest_loop = Cell::new(0);
    let way = Traced(|graph: &Graph, inputs: &[&Tensor]| {
        let source =
            graph.to_wgsl(Interface::new("main").fallible(true)).map(String::from).unwrap_or_default();
        let heads = source.lines().filter(|line| line.trim_start().starts_with("for ("));
        let ends = heads.flat_map(|head| head.split([';', '<'])).filter_map(|part| part.trim().parse().ok());
        longest_loop.set(ends.fold(longest_loop.get(), usize::max));
        match gpu.run(graph, inputs).map_err(Stop::from) {
            Err(Stop::Refused(error)) if error.kind() == ErrorKind::UnsupportedType => {
                Err(Stop::Inexpressible(error.to_string()))
            }
            outcome => outcome,
        }
    });
    let verdict = check_one_way(case, &way);
    if !matches!(verdict, Verdict::Differs(_)) {
        return verdict;
    }

    if longest_loop.get() > MOST_TURNS {
        return Verdict::Skipped("it has a loop of over 65,535 turns, which a device may cut short".into());
    }

    let has_angles = case.program.iter().any(|step| matches!(&*step.op, "sin" | "cos" | "tan"));
    let (abnormal, wide) =
        (dependents(case, is_abnormal), dependents(case, |size| has_angles && size > WIDE_ANGLE));
    let huge = dependents(case, |size| size > f64::from(f32::MAX / 2.0));
    let (values, reasons) =
        (case.value.as_ref().map_or(&[][..], Written::floats), RefCell::new(BTreeSet::new()));
    let is_excused = |field: &str, want: &Written, index: usize, error: f64| {
        let place = (field.to_owned(), index);
        // A slope depends on the value of the same element, or on the only one.
        let value = if values.len() == want.floats().len() {
            values.get(index)
        } else {
            values.first().filter(|_| values.len() == 1)
        };
        let has_abnormal = |z: &Complex<f64>| is_abnormal(z.re.abs()) || is_abnormal(z.im.abs());
        let reason = if abnormal.contains(&place)
            || want.floats().get(index).into_iter().chain(value).any(has_abnormal)
        {
            "it depends on an infinity, a NaN or a subnormal, which WGSL need not keep"
        } else if wide.contains(&place) {
            "it has an angle far beyond ±π, where WGSL promises no accuracy"
        } else if error <= ABSOLUTE_ERROR {
            "it needs an error below 2⁻²¹ in a tail, where WGSL may reorder sums and flush subnormals"
        } else if huge.contains(&place) && error.is_infinite() {
            "it overflows when its sums are reordered, as WGSL allows"
        } else {
            return false;
        };
        reasons.borrow_mut().insert(reason);
        true
    };
    match check_excusing(case, &way, &is_excused) {
        Verdict::Passed => Verdict::Skipped(Vec::from_iter(reasons.take()).join("; ")),
        verdict => verdict,
    }
}

fn is_abnormal(size: f64) -> bool {
    size != 0.0 && !(size as f32).is_normal()
}

/// The elements of each field that change when the given numbers of some size are replaced by ordinary ones.
fn dependents(case: &Case, is_replaced: impl Fn(f64) -> bool) -> BTreeSet<(String, usize)> {
    let wrong_with = |ordinary: Option<f64>| {
        let replace = |part: f64| ordinary.filter(|_| is_replaced(part.abs())).unwrap_or(part);
        let changed = |input: &&Tensor| {
            if !input.dtype().is_differentiable() {
                return Ok((*input).clone());
            }
            let wide = input.convert(DType::C64)?;
            let elements =
                wide.as_slice::<Complex<f64>>()?.iter().map(|z| Complex::new(replace(z.re), replace(z.im)));
            Tensor::new(input.shape(), elements.collect())?.convert(input.dtype())
        };
        let way = Traced(|graph: &Graph, inputs: &[&Tensor]| {
            graph
                .interpret(&Vec::from_iter(&inputs.iter().map(changed).collect::<primula::Result<Vec<_>>>()?))
        });
        let wrong = RefCell::new(BTreeSet::new());
        check_excusing(case, &way, &|field, _, index, _| {
            wrong.borrow_mut().insert((field.to_owned(), index));
            true
        });
        wrong.take()
    };
    &(&wrong_with(Some(0.75)) | &wrong_with(Some(-30.0))) - &wrong_with(None)
}
