//! The scope in which a NaN in a result is an error.

use std::cell::Cell;

use super::lineage::{Sourced, first_nan};
use crate::graph::Graph;
use crate::prelude::*;

thread_local! {
    static FINDS_NANS: Cell<bool> = const { Cell::new(false) };
}

/// Runs a closure in which a NaN that reaches a result or a gradient is an error that says where the NaN came from.
///
/// It covers each tape that this thread runs, also through `compile` and `jit`, whenever that was compiled. An eager
/// value that is computed here gives the error when it is read, and `backward` gives it for a loss or a gradient.
/// An infinity raises no alarm, and nor does a NaN that a `select` discards. A NaN that arose from an infinity is traced
/// back to where that arose. The error's kind is [`ErrorKind::NotANumber`].
///
/// Code runs as it always does, and each result is then scanned. Only after a NaN is the work repeated op by op, which
/// keeps every intermediate value.
///
/// ```
/// # use primula::prelude::*;
/// let slopes = compile(Type::f64([2]), |x| grad(x, |x| (x * x).sqrt().sum()))?;
/// let error = find_nans(|| slopes.run(Tensor::from([3.0, 0.0]))).unwrap_err().to_string();
/// assert!(error.contains("in the derivative of `sqrt`, called at ") && error.contains("element [1], operand 0.0"));
/// # Ok::<(), primula::Error>(())
/// ```
pub fn find_nans<T>(body: impl FnOnce() -> T) -> T {
    let _restore = scopeguard::guard(FINDS_NANS.replace(true), |before| FINDS_NANS.set(before));
    body()
}

#[inline]
pub(crate) fn finds_nans() -> bool {
    FINDS_NANS.get()
}

/// Inside [`find_nans`], fails if a graph has given a NaN.
pub(crate) fn check_results(graph: &Graph, inputs: &[&Tensor], outputs: &[Tensor]) -> Result<()> {
    let has_nan = |output: &Tensor| first_nan(output).is_some();
    let Some(index) = finds_nans().then(|| outputs.iter().position(has_nan)).flatten() else { return Ok(()) };
    let inputs =
        Vec::from_iter(inputs.iter().enumerate().map(|(index, &input)| Sourced::input(input.clone(), index)));
    let output = Sourced::of_call(graph, Default::default(), &inputs, index, outputs[index].clone());
    output.check(format_args!("output {index}"))
}
