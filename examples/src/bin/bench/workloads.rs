//! Each workload's inputs and loss.

use clap::ValueEnum;
use primula::prelude::*;
use serde::Serialize;

use crate::inputs::{dense, doubles, labels, norm, singles, tabulate, unit};
use crate::losses;

const LONG: &[usize] = &[1 << 20];

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Name {
    GeluF32,
    GeluF64,
    Rosenbrock,
    SoftmaxXent,
    LayerNorm,
    Mlp,
    Transformer,
    TinyMatmul,
    Logistic,
    LennardJones,
    Hvp,
    CustomOp,
    Mps,
    Pendulum,
}

pub struct Workload {
    pub inputs: Vec<Tensor>,
    /// How many of the first inputs have gradients.
    pub parameters: usize,
    pub loss: fn(&[Var]) -> Var,
    /// For a product with the Hessian, in place of the gradient.
    pub direction: Option<Tensor>,
}

impl Name {
    pub fn build(self) -> Result<Workload> {
        let (inputs, parameters, loss): (_, _, fn(&[Var]) -> Var) = match self {
            Self::GeluF32 => {
                (vec![singles(1, LONG, 1.0, 0.0)?, singles(2, LONG, 1.0, 0.0)?], 1, losses::weighted_gelu)
            }
            Self::GeluF64 => (vec![doubles(1, LONG)?, doubles(2, LONG)?], 1, losses::weighted_gelu),
            Self::Rosenbrock => (vec![doubles(1, LONG)?], 1, losses::rosenbrock),
            Self::SoftmaxXent => {
                let inputs = vec![singles(1, &[1024, 1024], 4.0, 0.0)?, labels(2, 1024, 1024)?];
                (inputs, 1, |v| losses::cross_entropy(v[0], v[1]))
            }
            Self::LayerNorm => {
                let ([gain, bias], shape) = (norm(2, 768)?, &[2048, 768]);
                let inputs = vec![singles(1, shape, 1.0, 0.0)?, gain, bias, singles(4, shape, 1.0, 0.0)?];
                (inputs, 3, |v| sum(losses::normalized(v[0], &v[1..]) * v[3]))
            }
            Self::Mlp => {
                let data = [singles(1, &[256, 784], 1.0, 0.0)?, labels(2, 256, 10)?];
                (
                    [dense(3, 784, 512)?, dense(5, 512, 512)?, dense(7, 512, 10)?, data].concat(),
                    6,
                    losses::mlp,
                )
            }
            Self::Transformer => {
                let attention = [norm(2, 256)?, dense(4, 256, 768)?, dense(6, 256, 256)?].concat();
                let feed_forward = [norm(8, 256)?, dense(10, 256, 1024)?, dense(12, 1024, 256)?].concat();
                (
                    [attention, feed_forward, vec![singles(1, &[4, 128, 256], 1.0, 0.0)?]].concat(),
                    12,
                    losses::transformer,
                )
            }
            Self::TinyMatmul => (vec![doubles(1, &[2, 3])?, doubles(2, &[3, 2])?], 2, |v| {
                sum(integer_pow(matmul(v[0], v[1]), 2))
            }),
            Self::Logistic => (
                vec![doubles(1, &[16])?, doubles(2, &[256, 16])?, labels(3, 256, 2)?.cast(DType::F64)?],
                1,
                losses::logistic,
            ),
            Self::LennardJones => {
                let lattice = |at: usize| (at / 3 / [64, 8, 1][at % 3] % 8) as f64;
                (
                    vec![tabulate(&[512, 3], |at| 1.2 * lattice(at) + 0.1 * unit(1, at))?],
                    1,
                    losses::lennard_jones,
                )
            }
            Self::Hvp => (vec![doubles(1, &[512, 512])?, doubles(2, &[512, 512])?], 1, |v| {
                sum(logsumexp(tanh(v[0]) * v[1], 1))
            }),
            Self::CustomOp => (vec![doubles(1, LONG)?, doubles(2, LONG)?], 1, |v| {
                sum(losses::lambert_w(exp(2 * v[0])) * v[1])
            }),
            Self::Mps => {
                let site = |k: u32| {
                    let shape = [if k == 0 { 1 } else { 64 }, 2, if k == 15 { 1 } else { 64 }];
                    tabulate(&shape, |at| 0.125 * Complex::new(unit(2 * k + 1, at), unit(2 * k + 2, at)))
                };
                ((0..16).map(site).collect::<Result<_>>()?, 16, losses::matrix_product_state)
            }
            Self::Pendulum => ([1.0, 0.5, 9.81, 0.3].map(Tensor::scalar).into(), 4, losses::pendulum),
        };
        let direction = (self == Self::Hvp).then(|| doubles(3, &[512, 512])).transpose()?;
        Ok(Workload { inputs, parameters, loss, direction })
    }
}
