//! The losses of the whole programs. Those without a loop run eagerly too.

use primula::prelude::*;

use crate::losses::{dense, weighted_sum};

pub fn lstm(inputs: &[Var]) -> Var {
    let (recurrent, xs) = (inputs[2], inputs[3]);
    let zeros = full(DType::F32, [xs.shape()[1], recurrent.shape()[0]], 0.0);
    let (_, states) = scan((&zeros, &zeros), dense(&xs, inputs), |(h, c), projected| {
        let [i, f, g, o] = split(projected + h.matmul(recurrent), 1);
        let c = f.sigmoid() * c + i.sigmoid() * g.tanh();
        let h = o.sigmoid() * c.tanh();
        ((h, c), h)
    });
    states.powi(2).mean()
}

pub fn causal_attention<V: Value>(inputs: &[V]) -> V {
    weighted_sum(&attention(&inputs[0], &inputs[1], &inputs[2], true), &inputs[3])
}

pub fn convnet<V: Value>(inputs: &[V]) -> V {
    let layer = |x: &V, w: &V, stride: usize| {
        conv(x, w, [stride; 2], [(1, 1); 2], [1; 2], x.shape()[1] / w.shape()[1]).relu()
    };
    let h = max_pool(layer(&inputs[6], &inputs[0], 1), [2; 2], [2; 2], [(0, 0); 2]);
    let h = layer(&layer(&layer(&h, &inputs[1], 1), &inputs[2], 2), &inputs[3], 1);
    cross_entropy(dense(&h.reduce_mean([2, 3]), &inputs[4..]), &inputs[7]).mean()
}

pub fn small_matrices<V: Value>(inputs: &[V]) -> V {
    weighted_sum(&inputs[0].matmul(inputs[1].clone()).softmax(2), &inputs[2])
}

pub fn kmeans<V: Value>(centres: &V, points: &V) -> V {
    (points.expand_dims(1) - centres).powi(2).reduce_sum([2]).reduce_min([1]).sum()
}

/// `|z|²/2 + Σ log diag L`, where `L` is a Cholesky factor and `z` is what it whitens.
fn half_deviance<V: Value>(factor: &V, z: &V) -> V {
    z.powi(2).sum() / 2 + extract_diag(factor, 0, 1).ln().sum()
}

pub fn gaussian_process<V: Value>(logs: &V, x: &V, y: &V) -> V {
    let [variance, length, noise] = [0, 1, 2].map(|at| logs.exp().at(at));
    let squares = (x.expand_dims(1) - x).powi(2).reduce_sum([2]);
    let factor =
        cholesky(variance * (-squares / (2 * length.powi(2))).exp() + noise * eye(DType::F64, y.shape()[0]));
    half_deviance(&factor, &triangular_solve(&factor, y, true, false))
}

pub fn svd_truncation<V: Value>(a: &V, w: &V) -> V {
    let (u, s, vh) = svd(a);
    weighted_sum(&matmul(u.at((.., ..32)) * s.at(..32), vh.at(..32)), w)
}

pub fn kalman(f: Var, h: Var, ys: Var) -> Var {
    let identity = |n| eye(DType::F64, n);
    let (_, losses) = scan((Tensor::from([0.0; 6]), identity(6)), ys, |(m, p), y| {
        let (m, p) = (f.matmul(m), f.matmul(p).matmul(f.t()) + 0.1 * identity(6));
        let factor = cholesky(h.matmul(p).matmul(h.t()) + 0.5 * identity(3));
        let [gain, z] = [h.matmul(p), y - h.matmul(m)].map(|b| triangular_solve(factor, b, true, false));
        ((m + gain.t().matmul(z), p - gain.t().matmul(gain)), half_deviance(&factor, &z))
    });
    losses.sum()
}

pub fn burgers(u: Var, viscosity: Var, steps: usize) -> Var {
    const H: f64 = 1e-4;
    let n = u.shape()[0];
    let k = Var::lift(iota(DType::F64, [n / 2 + 1], 0));
    let (spectrum, ()) = scan(rfft(u, 0), 0..steps, |spectrum, _| {
        let flux = rfft(irfft(spectrum, n, 0).powi(2) / 2, 0);
        ((spectrum - H * Complex::I * k * flux) / (1 + H * viscosity * k.powi(2)), ())
    });
    irfft(spectrum, n, 0).powi(2).mean()
}

pub fn negative_binomial<V: Value>(inputs: &[V]) -> V {
    let (log_r, y) = (&inputs[1], &inputs[3]);
    let (r, z) = (log_r.exp(), matmul(&inputs[2], &inputs[0]));
    (r.lgamma() - (y + &r).lgamma() - &r * log_r - y * &z + (y + &r) * logaddexp(&z, log_r)).mean()
}

pub fn bouncing_ball(inputs: &[Var], steps: usize) -> Var {
    const H: f64 = 1e-3;
    let (bounce, drag) = (inputs[2], inputs[3]);
    let ((y, v), ()) = scan((inputs[0], inputs[1]), 0..steps, |(y, v), _| {
        (cond(y.lt(0), || (-y, -bounce * v), || (y + H * v, v - H * (9.81 + drag * v * v.abs()))), ())
    });
    9.81 * y + v * v / 2
}
