//! The counted loop, whose bounds are promoted as the operands of the standard ops are.

use primula_runtime::__private::{counted_loop, first_counter, known_steps};

use crate::Comparison::Lt;
use crate::Tree;
use crate::prelude::*;

/// Applies `step` to a carry, with each integer from `start` up to but without `end`.
///
/// The counter has the type in which the bounds meet. If both are literals, less than 2³¹ apart, the loop is a [`scan`]. Otherwise
/// it is a [`while_loop`], so they may be known only at run time.
///
/// ```
/// # use primula::prelude::*;
/// let squares = trace([Type::u32([])], |[n]| for_range(0, n, 0, |i, total| total + i * i))?;
/// assert_eq!(squares.compile()?.run(&[&Tensor::scalar(10_u32)])?[0].item::<u32>()?, 285);
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn for_range<C: Tree, R: Tree<Vars = C::Vars>>(
    start: impl Tree<Vars = Var>,
    end: impl Tree<Vars = Var>,
    init: C,
    mut step: impl FnMut(Var, C::Vars) -> R,
) -> C::Vars {
    let (start, end) = (start.into_vars(), end.into_vars());
    let first = first(start, end).into_vars();
    let (init, mut step) = ((init, first).into_vars(), |(carry, i)| (step(i, carry), i + 1).into_vars());
    match known_steps(start, end, first.dtype()) {
        Some(length) => counted_loop(length, &init, &mut step).0,
        None => while_loop(init, |(_, i)| compare(i, end, Lt), &mut step).0,
    }
}

#[track_caller]
fn first(start: Var, end: Var) -> Result<Var> {
    let first = select(true, start, end);
    let is_integer = first.rank() == 0 && first.dtype().kind() == Kind::Integer;
    ensure!(is_integer, "for_range: the bounds must be integer scalars, not {} and {}", start.ty(), end.ty());
    first_counter(start, first)
}
