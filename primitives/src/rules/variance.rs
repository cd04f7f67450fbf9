//! The variance. It has a file to itself, because the type of its op is named `Var` too.

use super::statistics::{centred, squares};
use crate::ops::mean;
use crate::{Result, primitive};

/// `Σ |x − mean|² / (n − ddof)` over these axes. `ddof` is 0 for a population and 1 for a sample.
#[primitive(shape_polymorphic)]
pub fn var(x: crate::Var, #[axis] axes: Vec<usize>, #[param] ddof: usize) -> Result<crate::Var> {
    let (deviations, divisor) = centred(x, &axes, ddof)?;
    // A mean does not overflow where the sum would.
    Ok(mean(squares(deviations), &axes[..]) * if ddof == 0 { 1.0 } else { (divisor + ddof as f64) / divisor })
}
