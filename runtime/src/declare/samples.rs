//! The expansion of a `check!` block: the distributions and parameter values that an op's test samples.

use std::any::Any;
use std::ops::{Range, RangeInclusive};

use super::{Op, Rng};
use crate::prelude::*;
use crate::trace::{Constant, Var};

/// Where an op's test takes its inputs and parameters from.
pub struct Samples {
    /// One per input that is not a function, and then one for each value that the test's functions capture.
    pub inputs: Vec<Sampled>,
    /// One per parameter.
    pub params: Vec<Listed>,
    /// How to call the op.
    pub make: Make,
    /// The error of a kernel that only approximates its function, or else 0.
    pub accuracy: f64,
    /// How many of the op's branches no input can reach.
    pub unreached: usize,
}

/// An array that the test draws.
pub struct Sampled {
    /// Its name in `check!`.
    pub name: &'static str,
    /// The declared input that it is, unless a function captures it.
    pub input: Option<usize>,
    /// Where it comes from.
    pub distribution: Distribution,
}

/// Each closure first takes an index into each parameter's list of values.
pub enum Make {
    /// Builds the op.
    Op(Box<MakeOp>),
    /// Calls an op that takes functions or structures, on a value for each sample.
    Call(Box<MakeCall>),
}

type MakeOp = dyn Fn(&[usize]) -> Op;
type MakeCall = dyn Fn(&[usize], &[Var]) -> Vec<Var>;
type Draw = dyn Fn(&mut Rng) -> Result<Tensor>;

/// Describes the list of test values for one parameter.
pub struct Listed {
    /// The parameter's name.
    pub name: &'static str,
    /// The number of values.
    pub count: usize,
    /// Whether the author listed the values, in which case the test must use them all.
    pub is_given: bool,
}

/// The distribution from which one input is sampled.
pub enum Distribution {
    /// Several ranges around zero.
    Default,
    /// A range of reals.
    Reals(Range<f64>),
    /// A range of integers.
    Integers(Range<i64>),
    /// A closure.
    Draw(Box<Draw>),
}

impl Distribution {
    /// Wraps a closure of the form `|rng| tensor`.
    pub fn draw<T: Drawn>(draw: impl Fn(&mut Rng) -> T + 'static) -> Self {
        Self::Draw(Box::new(move |rng| draw(rng).into_tensor()))
    }
}

/// A range or a function in `check!`.
#[diagnostic::on_unimplemented(
    message = "`check!` cannot sample an input from `{Self}`",
    note = "write a range, as in `x = 0.1..10.0`, or a closure, as in `x = |rng| rng.uniform([3], 0.0..1.0)`"
)]
pub trait IntoDistribution {
    /// Converts the range or function to a distribution.
    fn into_distribution(self) -> Distribution;
}

macro_rules! intervals {
    ($($Range:ty, |$range:ident| $source:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl IntoDistribution for $Range {
            fn into_distribution(self) -> Distribution {
                let $range = self;
                $source
            }
        }
    )*};
}

intervals! {
    Range<f64>, |range| Distribution::Reals(range);
    RangeInclusive<f64>, |range| Distribution::Reals(*range.start()..*range.end());
    Range<i32>, |range| Distribution::Integers(range.start.into()..range.end.into());
    RangeInclusive<i32>, |range| Distribution::Integers(i64::from(*range.start())..i64::from(*range.end()) + 1);
}

#[diagnostic::do_not_recommend]
impl<F: Fn(&mut Rng) -> T + 'static, T: Drawn> IntoDistribution for F {
    fn into_distribution(self) -> Distribution {
        Distribution::draw(self)
    }
}

/// The return type of a closure in `check!`.
#[diagnostic::on_unimplemented(
    message = "a closure in `check!` gives a `Tensor`, not `{Self}`",
    note = "it may also give ops applied to tensors, or a `Result`"
)]
pub trait Drawn {
    /// The sample.
    fn into_tensor(self) -> Result<Tensor>;
}

impl Drawn for Tensor {
    fn into_tensor(self) -> Result<Tensor> {
        Ok(self)
    }
}

impl Drawn for Constant {
    fn into_tensor(self) -> Result<Tensor> {
        self.evaluate()
    }
}

impl<T: Drawn> Drawn for Result<T> {
    fn into_tensor(self) -> Result<Tensor> {
        self?.into_tensor()
    }
}

/// Values to try for a parameter that `check!` does not list. There are none for an unknown type.
pub fn default_params<T: 'static>() -> Vec<T> {
    default_lists().into_iter().find_map(|list| list.downcast().ok()).map_or_else(Vec::new, |list| *list)
}

/// A `Vec` of default values for each supported parameter type.
fn default_lists() -> [Box<dyn Any>; 14] {
    [
        Box::new(vec![false, true]),
        Box::new(vec![1_usize, 0, 2]),
        Box::new(vec![1_u8, 0, 2]),
        Box::new(vec![1_u32, 0, 2]),
        Box::new(vec![1_u64, 0, 2]),
        Box::new(vec![2_isize, -1, 3, 0]),
        Box::new(vec![2_i32, -1, 3, 0]),
        Box::new(vec![2_i64, -1, 3, 0]),
        Box::new(vec![0.3_f32, 1.7, -0.7, 0.0]),
        Box::new(vec![0.3_f64, 1.7, -0.7, 0.0]),
        Box::new(vec![vec![0.3_f64, -1.2, 1.7]]),
        Box::new(vec![vec![0_usize], vec![1], vec![1, 0]]),
        Box::new(vec![Shape::from([3]), Shape::from([3, 2])]),
        Box::new(DType::ALL.to_vec()),
    ]
}
