//! The workloads, written as a user would write them.

use std::f64::consts::FRAC_1_SQRT_2;

use clap::ValueEnum;
use primula::prelude::*;
use serde::Serialize;

const LENGTH: u32 = 1 << 20;

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Name {
    GeluF32,
    GeluF64,
    Rosenbrock,
}

pub struct Workload {
    pub inputs: Vec<Tensor>,
    pub wrt: &'static [usize],
    pub loss: fn(&[Var]) -> Var,
}

impl Name {
    pub fn build(self) -> Workload {
        match self {
            Self::GeluF32 => Workload {
                inputs: vec![uniform::<f32>(1), uniform::<f32>(2)],
                wrt: &[0],
                loss: weighted_gelu,
            },
            Self::GeluF64 => Workload {
                inputs: vec![uniform::<f64>(1), uniform::<f64>(2)],
                wrt: &[0],
                loss: weighted_gelu,
            },
            Self::Rosenbrock => Workload { inputs: vec![uniform::<f64>(1)], wrt: &[0], loss: rosenbrock },
        }
    }
}

fn weighted_gelu(inputs: &[Var]) -> Var {
    let (x, w) = (3.0 * inputs[0], inputs[1]);
    sum(0.5 * x * (1.0 + erf(x * FRAC_1_SQRT_2)) * w)
}

fn rosenbrock(inputs: &[Var]) -> Var {
    let (x, n) = (inputs[0], inputs[0].shape()[0]);
    let (head, tail) = (slice(x, [0], [n - 1], [1]), slice(x, [1], [n], [1]));
    sum(100.0 * integer_pow(tail - head * head, 2) + integer_pow(1.0 - head, 2))
}

/// Numbers in [−1, 1) that every peer can reproduce.
fn uniform<T: RealScalar>(seed: u32) -> Tensor {
    let number = |index: u32| {
        let mut hash = index.wrapping_mul(2_654_435_761).wrapping_add(seed.wrapping_mul(40503));
        hash = (hash ^ hash >> 16).wrapping_mul(0x7feb_352d);
        hash = (hash ^ hash >> 15).wrapping_mul(0x846c_a68b);
        (f64::from(hash ^ hash >> 16) / 2_147_483_648.0 - 1.0).cast::<T>()
    };
    Vec::from_iter((0..LENGTH).map(number)).into()
}
