//! The counted loop. It needs a comparison, which the engine has no role for.

use crate::Comparison::Lt;
use crate::Tree;
use crate::prelude::*;

/// Applies `step` to a carry, with each integer from `start` up to but without `end`.
///
/// The bounds may be known only at run time, and the counter has the type in which they meet. It is a [`while_loop`].
/// If they are known when tracing, [`scan`] over `0..n` has a faster reverse mode.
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
    let end = end.into_vars();
    let first = first(start.into_vars(), end).into_vars();
    while_loop((init, first), |(_, i)| compare(i, end, Lt), |(carry, i)| (step(i, carry), i + 1)).0
}

#[track_caller]
fn first(start: Var, end: Var) -> Result<Var> {
    let first = select(true, start, end);
    let is_integer = first.rank() == 0 && first.dtype().kind() == Kind::Integer;
    ensure!(is_integer, "for_range: the bounds must be integer scalars, not {} and {}", start.ty(), end.ty());
    Ok(first)
}
