//! Each workload's inputs and loss.

use std::f64::consts::TAU;
use std::ops::Range;

use clap::ValueEnum;
use primula::prelude::*;
use serde::Serialize;

use crate::inputs::{dense, doubles, labels, norm, singles, tabulate, unit};
use crate::{losses, programs};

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
    Lstm,
    Attention,
    Convnet,
    SmallMatrices,
    Kmeans,
    GaussianProcess,
    SvdTruncation,
    Kalman,
    Burgers,
    NegativeBinomial,
    BouncingBall,
}

pub struct Workload {
    name: Name,
    /// How many times the arithmetic of the standard workload it has.
    scale: usize,
    pub inputs: Vec<Tensor>,
    /// How many of the first inputs have gradients.
    pub parameters: usize,
}

impl Workload {
    fn loss<V: Value>(&self, v: &[V]) -> V {
        match self.name {
            Name::GeluF32 | Name::GeluF64 => losses::weighted_gelu(v),
            Name::Rosenbrock => losses::rosenbrock(&v[0]),
            Name::SoftmaxXent => losses::mean_cross_entropy(&v[0], &v[1]),
            Name::LayerNorm => losses::weighted_sum(&losses::normalized(&v[0], &v[1..]), &v[3]),
            Name::Mlp => losses::mlp(v),
            Name::Transformer => losses::transformer(v),
            Name::TinyMatmul => sum(integer_pow(matmul(&v[0], &v[1]), 2)),
            Name::Logistic => losses::logistic(v),
            Name::LennardJones => losses::lennard_jones(&v[0]),
            Name::Hvp => sum(logsumexp(tanh(&v[0]) * &v[1], 1)),
            Name::CustomOp => sum(losses::lambert_w(exp(2 * &v[0])) * &v[1]),
            Name::Mps => losses::matrix_product_state(v),
            Name::Pendulum => losses::pendulum(v, 200 * self.scale),
            Name::PerExample => losses::one_example(v),
            Name::Attention => programs::causal_attention(v),
            Name::Convnet => programs::convnet(v),
            Name::SmallMatrices => programs::small_matrices(v),
            Name::Kmeans => programs::kmeans(&v[0], &v[1]),
            Name::GaussianProcess => programs::gaussian_process(&v[0], &v[1], &v[2]),
            Name::SvdTruncation => programs::svd_truncation(&v[0], &v[1]),
            Name::NegativeBinomial => programs::negative_binomial(v),
            Name::PendulumScan | Name::Lstm | Name::Kalman | Name::Burgers | Name::BouncingBall => {
                unreachable!("a loop needs a trace")
            }
        }
    }

    fn traced_loss(&self, v: &[Var]) -> Var {
        match self.name {
            Name::PendulumScan => losses::pendulum_scan(v, 100_000 * self.scale),
            Name::Lstm => programs::lstm(v),
            Name::Kalman => programs::kalman(v[0], v[1], v[2]),
            Name::Burgers => programs::burgers(v[0], v[1], 200 * self.scale),
            Name::BouncingBall => programs::bouncing_ball(v, 20_000 * self.scale),
            _ => self.loss(v),
        }
    }

    /// Gives the loss, and last an array for each parameter.
    pub fn graph(&self) -> Result<Graph> {
        let (mut types, wrt) =
            (Vec::from_iter(self.inputs.iter().map(Tensor::ty)), Vec::from_iter(0..self.parameters));
        let gradient = |types: &[Type]| trace(types, |vars| self.traced_loss(&vars))?.value_and_grad(&wrt);
        match self.name {
            Name::Hvp => gradient(&types[..2])?.jvp(&wrt)?.select_outputs(&[0, 3]),
            Name::PerExample => {
                let size = types[self.parameters].shape()[0];
                types[self.parameters..].iter_mut().for_each(|ty| *ty = ty.with_shape(&ty.shape()[1..]));
                let axes = (0..types.len()).map(|at| (at >= self.parameters).then_some(0));
                gradient(&types)?.vmap(size, &Vec::from_iter(axes))
            }
            _ => gradient(&types),
        }
    }

    /// A call that gives the same, one op at a time.
    pub fn eager(&self) -> Result<impl Fn() -> Result<Vec<Tensor>>> {
        ensure!(self.name.is_eager(), "`scan` and `vmap` have no eager form");
        let leaves = if self.name == Name::Hvp { 0 } else { self.parameters };
        let inputs = self.inputs.iter().cloned().enumerate();
        let v = Vec::from_iter(
            inputs.map(|(at, input)| if at < leaves { Eager::leaf(input) } else { input.into() }),
        );
        Ok(move || {
            if self.name == Name::Hvp {
                let ((loss, _), (_, product)) =
                    jvp(&v[0], &v[2], |x| value_and_grad(x, |x| self.loss(&[x, v[1].clone()])));
                return Ok(vec![loss.tensor()?, product.tensor()?]);
            }
            let loss = self.loss(&v);
            loss.backward()?;
            [loss.tensor()].into_iter().chain(v[..leaves].iter().map(Eager::take_grad)).collect()
        })
    }
}

impl Name {
    pub fn is_eager(self) -> bool {
        !matches!(
            self,
            Self::PendulumScan
                | Self::PerExample
                | Self::Lstm
                | Self::Kalman
                | Self::Burgers
                | Self::BouncingBall
        )
    }

    /// With `scale` times the arithmetic of the standard workload.
    pub fn build(self, scale: usize) -> Result<Workload> {
        let (long, square) = (&[scale << 20], &[512 * scale, 512]);
        let side = |standard: f64| (standard * (scale as f64).cbrt()) as usize;
        let plain = |seeds: Range<u32>, shape: &[usize]| {
            seeds.map(|seed| singles(seed, shape, 1.0, 0.0)).collect::<Result<_>>()
        };
        let (inputs, parameters) = match self {
            Self::GeluF32 => (vec![singles(1, long, 1.0, 0.0)?, singles(2, long, 1.0, 0.0)?], 1),
            Self::GeluF64 | Self::CustomOp => (vec![doubles(1, long)?, doubles(2, long)?], 1),
            Self::Rosenbrock => (vec![doubles(1, long)?], 1),
            Self::SoftmaxXent => {
                (vec![singles(1, &[1024 * scale, 1024], 4.0, 0.0)?, labels(2, 1024 * scale, 1024)?], 1)
            }
            Self::LayerNorm => {
                let ([gain, bias], shape) = (norm(2, 768)?, &[2048 * scale, 768]);
                (vec![singles(1, shape, 1.0, 0.0)?, gain, bias, singles(4, shape, 1.0, 0.0)?], 3)
            }
            Self::Mlp => {
                let data = [singles(1, &[256 * scale, 784], 1.0, 0.0)?, labels(2, 256 * scale, 10)?];
                ([dense(3, 784, 512)?, dense(5, 512, 512)?, dense(7, 512, 10)?, data].concat(), 6)
            }
            Self::Transformer => {
                let attention = [norm(2, 256)?, dense(4, 256, 768)?, dense(6, 256, 256)?].concat();
                let feed_forward = [norm(8, 256)?, dense(10, 256, 1024)?, dense(12, 1024, 256)?].concat();
                ([attention, feed_forward, vec![singles(1, &[4 * scale, 128, 256], 1.0, 0.0)?]].concat(), 12)
            }
            Self::TinyMatmul => (vec![doubles(1, &[2 * scale, 3])?, doubles(2, &[3, 2])?], 2),
            Self::Logistic => {
                let outcomes = labels(3, 256 * scale, 2)?.convert(DType::F64)?;
                (vec![doubles(1, &[16])?, doubles(2, &[256 * scale, 16])?, outcomes], 1)
            }
            Self::LennardJones => {
                let lattice = |at: usize| [at / 3 / 64, at / 3 / 8 % 8, at / 3 % 8][at % 3] as f64;
                let shape = [(512.0 * (scale as f64).sqrt()) as usize, 3];
                (vec![tabulate(&shape, |at| 1.2 * lattice(at) + 0.1 * unit(1, at))?], 1)
            }
            Self::Hvp => (vec![doubles(1, square)?, doubles(2, square)?, doubles(3, square)?], 1),
            Self::Mps => {
                let site = |k: u32| {
                    let shape =
                        [if k == 0 { 1 } else { 64 }, 2, if k + 1 == 16 * scale as u32 { 1 } else { 64 }];
                    tabulate(&shape, |at| 0.125 * Complex::new(unit(2 * k + 1, at), unit(2 * k + 2, at)))
                };
                ((0..16 * scale as u32).map(site).collect::<Result<_>>()?, 16 * scale)
            }
            Self::Pendulum | Self::PendulumScan => ([1.0, 0.5, 9.81, 0.3].map(Tensor::scalar).into(), 4),
            Self::PerExample => {
                let data = [singles(1, &[256 * scale, 32], 1.0, 0.0)?, labels(2, 256 * scale, 10)?];
                ([dense(3, 32, 64)?, dense(5, 64, 64)?, dense(7, 64, 10)?, data].concat(), 6)
            }
            Self::Lstm => {
                let ([weights, bias], [recurrent, _]) = (dense(2, 256, 2048)?, dense(4, 512, 2048)?);
                (vec![weights, bias, recurrent, singles(1, &[100 * scale, 4, 256], 1.0, 0.0)?], 3)
            }
            Self::Attention => (plain(1..5, &[8 * scale, 1024, 64])?, 3),
            Self::Convnet => {
                let shapes = [[32, 3, 3, 3], [32, 1, 3, 3], [64, 32, 3, 3], [64, 64, 3, 3]];
                let filters = (3..)
                    .zip(shapes)
                    .map(|(seed, shape)| singles(seed, &shape, (6.0 / (9 * shape[1]) as f64).sqrt(), 0.0));
                let data = vec![singles(1, &[8 * scale, 3, 64, 64], 1.0, 0.0)?, labels(2, 8 * scale, 10)?];
                ([filters.collect::<Result<_>>()?, dense(7, 64, 10)?.into(), data].concat(), 6)
            }
            Self::SmallMatrices => (plain(1..4, &[20_000 * scale, 6, 6])?, 2),
            Self::Kmeans => (vec![doubles(1, &[100, 16])?, doubles(2, &[10_000 * scale, 16])?], 1),
            Self::GaussianProcess => {
                let x = tabulate(&[side(500.0), 2], |at| 3.0 * unit(1, at))?;
                (vec![[0.0, -0.5, -2.0].into(), x, doubles(2, &[side(500.0)])?], 1)
            }
            Self::SvdTruncation => (vec![doubles(1, &[side(256.0); 2])?, doubles(2, &[side(256.0); 2])?], 1),
            Self::Kalman => {
                let dynamics = tabulate(&[6, 6], |at| 0.8 * f64::from(at % 7 == 0) + 0.1 * unit(1, at))?;
                (vec![dynamics, doubles(2, &[3, 6])?, doubles(3, &[1000 * scale, 3])?], 2)
            }
            Self::Burgers => (
                vec![
                    tabulate(&[1024], |at| (TAU * at as f64 / 1024.0).sin() + 0.01 * unit(1, at))?,
                    0.01.into(),
                ],
                2,
            ),
            Self::NegativeBinomial => {
                let (weights, counts) =
                    (tabulate(&[16], |at| 0.3 * unit(1, at))?, labels(3, 10_000 * scale, 20)?);
                (
                    vec![
                        weights,
                        1.0.into(),
                        doubles(2, &[10_000 * scale, 16])?,
                        counts.convert(DType::F64)?,
                    ],
                    2,
                )
            }
            Self::BouncingBall => ([1.0, 0.0, 0.95, 0.01].map(Tensor::scalar).into(), 4),
        };
        Ok(Workload { name: self, scale, inputs, parameters })
    }
}
