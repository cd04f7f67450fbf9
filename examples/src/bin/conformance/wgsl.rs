//! Runs the cases on a device, and tells what WGSL does not promise from what is wrong.

use std::cell::Cell;

use primula::Interface;
use primula::prelude::{Graph, Tensor};
use primula_examples::targets::Gpu;

use crate::case::{Case, Stop};
use crate::check::{Verdict, check_excusing, check_one_way};
use crate::way::Traced;

/// The turns after which Mesa's software device ends every loop of a shader.
const MOST_TURNS: usize = 65_535;
/// The error that WGSL allows `log` near 1, which is the least of its absolute ones.
const ABSOLUTE_ERROR: f64 = 1.0 / (1 << 21) as f64;
/// From here on, the usual reduction of an angle by one product leaves too few digits.
const WIDE_ANGLE: f64 = 1e3;

/// A case is skipped if it needs a type that WGSL lacks. Any other is run, and skipped only if it then goes wrong in
/// a way that WGSL allows.
pub fn check(case: &Case, gpu: &Gpu) -> Verdict {
    let longest_loop = Cell::new(0);
    let way = Traced(|graph: &Graph, inputs: &[&Tensor]| {
        let source =
            graph.to_wgsl(Interface::new("main").fallible(true)).map(String::from).unwrap_or_default();
        let heads = source.lines().filter(|line| line.trim_start().starts_with("for ("));
        let ends = heads.flat_map(|head| head.split([';', '<'])).filter_map(|part| part.trim().parse().ok());
        longest_loop.set(ends.fold(longest_loop.get(), usize::max));
        match gpu.run(graph, inputs).map_err(Stop::from) {
            Err(Stop::Refused(error)) if error.to_string().contains("WGSL has no") => {
                Err(Stop::Inexpressible(error.to_string()))
            }
            outcome => outcome,
        }
    });
    let verdict = check_one_way(case, &way);
    if !matches!(verdict, Verdict::Differs(_)) {
        return verdict;
    }

    let optional = [&case.value, &case.jvp, &case.cotangent].into_iter().flatten();
    let lists = [&case.tangents, &case.vjp, &case.hvp].into_iter().flatten().flatten();
    let sizes =
        Vec::from_iter(case.inputs.iter().chain(optional).chain(lists).flat_map(|tensor| tensor.sizes()));
    let has_angles = case.program.iter().any(|step| matches!(&*step.op, "sin" | "cos" | "tan"));
    let may_overflow = sizes.iter().any(|&size| size > f64::from(f32::MAX / 2.0));
    let is_all =
        |is_excused: &dyn Fn(f64) -> bool| matches!(check_excusing(case, &way, is_excused), Verdict::Passed);
    Verdict::Skipped(String::from(if sizes.iter().any(|&size| size != 0.0 && !(size as f32).is_normal()) {
        "it depends on an infinity, a NaN or a subnormal, which WGSL need not keep"
    } else if longest_loop.get() > MOST_TURNS {
        "it has a loop of over 65,535 turns, which a device may cut short"
    } else if has_angles && case.inputs.iter().flat_map(|input| input.sizes()).any(|size| size > WIDE_ANGLE) {
        "it has an angle far beyond ±π, where WGSL promises no accuracy"
    } else if is_all(&|error| error <= ABSOLUTE_ERROR) {
        "it needs an error below 2⁻²¹ in a tail, where WGSL may reorder sums and flush subnormals"
    } else if may_overflow && is_all(&f64::is_infinite) {
        "it overflows when its sums are reordered, as WGSL allows"
    } else {
        return verdict;
    }))
}
