//! The residual mask, which declares the primal values that an op's derivative rules may read.

use std::fmt;
use std::ops::BitOr;

/// The inputs and outputs that an op's derivative rules may read. It prints as it is declared, but with a number
/// for each saved value.
///
/// ```
/// # use primula_runtime::ResidualSpec;
/// let spec = ResidualSpec::input(1) | ResidualSpec::output(0);
/// assert!(spec.has_input(1) && !spec.has_input(0));
/// assert_eq!(spec.to_string(), "input(1) | output(0)");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ResidualSpec {
    inputs: u64,
    outputs: u64,
    saved: u64,
}

/// The macro allows far fewer than 64 inputs or outputs, so a larger index names nothing.
const fn bit(index: usize) -> u64 {
    if index < 64 { 1 << index } else { 0 }
}

impl ResidualSpec {
    /// No residuals.
    pub const NONE: Self = Self { inputs: 0, outputs: 0, saved: 0 };

    /// One input. Parameters are not counted, and a slice of inputs counts as one.
    pub const fn input(index: usize) -> Self {
        Self { inputs: bit(index), ..Self::NONE }
    }

    /// One output.
    pub const fn output(index: usize) -> Self {
        Self { outputs: bit(index), ..Self::NONE }
    }

    /// One `#[saved]` argument, counted among those.
    pub const fn saved(index: usize) -> Self {
        Self { saved: bit(index), ..Self::NONE }
    }

    /// The union of two masks. Unlike `|`, it can be used in a `const`.
    pub const fn union(self, other: Self) -> Self {
        Self {
            inputs: self.inputs | other.inputs,
            outputs: self.outputs | other.outputs,
            saved: self.saved | other.saved,
        }
    }

    /// Whether this input is a residual.
    pub const fn has_input(self, index: usize) -> bool {
        self.inputs & bit(index) != 0
    }

    /// Whether this output is a residual.
    pub const fn has_output(self, index: usize) -> bool {
        self.outputs & bit(index) != 0
    }
}

impl BitOr for ResidualSpec {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.union(other)
    }
}

impl fmt::Display for ResidualSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [("input", self.inputs), ("output", self.outputs), ("saved", self.saved)];
        let terms = kinds.iter().flat_map(|&(kind, bits)| {
            (0..64).filter(move |&index| bits & bit(index) != 0).map(move |index| format!("{kind}({index})"))
        });
        let terms = Vec::from_iter(terms);
        if terms.is_empty() { f.pad("none") } else { f.pad(&terms.join(" | ")) }
    }
}

impl fmt::Debug for ResidualSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
