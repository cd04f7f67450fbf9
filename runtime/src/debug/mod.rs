//! Aids for debugging. [`print`](mod@print) shows values, and [`nans`] turns a NaN in a result into an error. That error's
//! [`origin`] is found by walking back through the [`lineage`] of one element.

mod lineage;
mod nans;
mod origin;
mod print;

pub(crate) use self::lineage::Sourced;
pub use self::nans::find_nans;
pub(crate) use self::nans::{check_results, finds_nans};
pub(crate) use self::print::is_print;
pub use self::print::{debug_gradient, debug_print};
