//! Each workload's inputs and loss.

use clap::ValueEnum;
use primula::prelude::*;
use serde::Serialize;

use crate::inputs::{dense, doubles, labels, norm, singles, tabulate, unit};
use crate::losses;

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
    PendulumScan,
    PerExample,
}

type Loss = Box<dyn Fn(&[Var]) -> Var>;

pub struct Workload {
    pub inputs: Vec<Tensor>,
    /// How many of the first inputs have gradients.
    pub parameters: usize,
    pub loss: Loss,
    pub derivative: Derivative,
}

pub enum Derivative {
    Gradient,
    /// With the last input.
    HessianProduct,
    /// A gradient for each row of the inputs that are not parameters.
    PerExample,
}

impl Workload {
    /// Gives the loss, and last an array for each parameter.
    pub fn graph(&self) -> Result<Graph> {
        let (mut types, wrt) =
            (Vec::from_iter(self.inputs.iter().map(Tensor::ty)), Vec::from_iter(0..self.parameters));
        let gradient = |types: &[Type]| trace(types, |vars| (self.loss)(&vars))?.value_and_grad(&wrt);
        match self.derivative {
            Derivative::Gradient => gradient(&types),
            Derivative::HessianProduct => {
                gradient(&types[..types.len() - 1])?.jvp(&wrt)?.select_outputs(&[0, 3])
            }
            Derivative::PerExample => {
                let size = types[self.parameters].shape()[0];
                types[self.parameters..].iter_mut().for_each(|ty| *ty = ty.with_shape(&ty.shape()[1..]));
                gradient(&types)?.vmap(
                    size,
                    &Vec::from_iter((0..types.len()).map(|at| (at >= self.parameters).then_some(0))),
                )
            }
        }
    }
}

impl Name {
    /// With `scale` times the arithmetic of the standard workload.
    pub fn build(self, scale: usize) -> Result<Workload> {
        let (long, square) = (&[scale << 20], &[512 * scale, 512]);
        let (inputs, parameters, loss): (_, _, fn(&[Var]) -> Var) = match self {
            Self::GeluF32 => {
                (vec![singles(1, long, 1.0, 0.0)?, singles(2, long, 1.0, 0.0)?], 1, losses::weighted_gelu)
            }
            Self::GeluF64 => (vec![doubles(1, long)?, doubles(2, long)?], 1, losses::weighted_gelu),
            Self::Rosenbrock => (vec![doubles(1, long)?], 1, losses::rosenbrock),
            Self::SoftmaxXent => {
                let inputs =
                    vec![singles(1, &[1024 * scale, 1024], 4.0, 0.0)?, labels(2, 1024 * scale, 1024)?];
                (inputs, 1, |v| losses::cross_entropy(v[0], v[1]))
            }
            Self::LayerNorm => {
                let ([gain, bias], shape) = (norm(2, 768)?, &[2048 * scale, 768]);
                let inputs = vec![singles(1, shape, 1.0, 0.0)?, gain, bias, singles(4, shape, 1.0, 0.0)?];
                (inputs, 3, |v| sum(losses::normalized(v[0], &v[1..]) * v[3]))
            }
            Self::Mlp => {
                let data = [singles(1, &[256 * scale, 784], 1.0, 0.0)?, labels(2, 256 * scale, 10)?];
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
                    [attention, feed_forward, vec![singles(1, &[4 * scale, 128, 256], 1.0, 0.0)?]].concat(),
                    12,
                    losses::transformer,
                )
            }
            Self::TinyMatmul => (vec![doubles(1, &[2 * scale, 3])?, doubles(2, &[3, 2])?], 2, |v| {
                sum(integer_pow(matmul(v[0], v[1]), 2))
            }),
            Self::Logistic => (
                vec![
                    doubles(1, &[16])?,
                    doubles(2, &[256 * scale, 16])?,
                    labels(3, 256 * scale, 2)?.cast(DType::F64)?,
                ],
                1,
                losses::logistic,
            ),
            Self::LennardJones => {
                let lattice = |at: usize| [at / 3 / 64, at / 3 / 8 % 8, at / 3 % 8][at % 3] as f64;
                (
                    vec![tabulate(&[(512.0 * (scale as f64).sqrt()) as usize, 3], |at| {
                        1.2 * lattice(at) + 0.1 * unit(1, at)
                    })?],
                    1,
                    losses::lennard_jones,
                )
            }
            Self::Hvp => (vec![doubles(1, square)?, doubles(2, square)?, doubles(3, square)?], 1, |v| {
                sum(logsumexp(tanh(v[0]) * v[1], 1))
            }),
            Self::CustomOp => (vec![doubles(1, long)?, doubles(2, long)?], 1, |v| {
                sum(losses::lambert_w(exp(2 * v[0])) * v[1])
            }),
            Self::Mps => {
                let site = |k: u32| {
                    let shape =
                        [if k == 0 { 1 } else { 64 }, 2, if k + 1 == 16 * scale as u32 { 1 } else { 64 }];
                    tabulate(&shape, |at| 0.125 * Complex::new(unit(2 * k + 1, at), unit(2 * k + 2, at)))
                };
                (
                    (0..16 * scale as u32).map(site).collect::<Result<_>>()?,
                    16 * scale,
                    losses::matrix_product_state,
                )
            }
            Self::Pendulum | Self::PendulumScan => {
                let inputs = [1.0, 0.5, 9.81, 0.3].map(Tensor::scalar).into();
                let loss = Box::new(move |inputs: &[Var]| match self {
                    Self::Pendulum => losses::pendulum(inputs, 200 * scale),
                    _ => losses::pendulum_scan(inputs, 100_000 * scale),
                });
                return Ok(Workload { inputs, parameters: 4, loss, derivative: Derivative::Gradient });
            }
            Self::PerExample => {
                let data = [singles(1, &[256 * scale, 32], 1.0, 0.0)?, labels(2, 256 * scale, 10)?];
                (
                    [dense(3, 32, 64)?, dense(5, 64, 64)?, dense(7, 64, 10)?, data].concat(),
                    6,
                    losses::one_example,
                )
            }
        };
        let derivative = match self {
            Self::Hvp => Derivative::HessianProduct,
            Self::PerExample => Derivative::PerExample,
            _ => Derivative::Gradient,
        };
        Ok(Workload { inputs, parameters, loss: Box::new(loss), derivative })
    }
}
