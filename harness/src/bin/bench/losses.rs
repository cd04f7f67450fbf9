//! The losses, written as a user would write them, to run both traced and eagerly.

use std::f64::consts::FRAC_1_SQRT_2;

use primula::prelude::*;

/// One op, as in PyTorch, and so one eager pass. A tape inlines it.
#[primitive]
fn gelu_erf(x: Var) -> Var {
    0.5 * x * (1.0 + erf(x * FRAC_1_SQRT_2))
}

/// Likewise, a layer norm with its gain and bias.
#[primitive]
fn affine_norm(x: Var, gain: Var, bias: Var) -> Result<Var> {
    // A row of two always becomes ±1, so its slope is only rounding.
    check!(
        x = |rng| rng.uniform([2, 5], -2.0..2.0),
        gain = |rng| rng.uniform([5], 0.5..2.0),
        bias = |rng| rng.uniform([5], -1.0..1.0)
    );
    ensure!(x.rank() > 0, "a scalar has no axis to normalise");
    Ok(layer_norm(x, x.rank() - 1, 1e-5) * gain + bias)
}

/// `sum(y·w)`, as a dot product.
pub fn weighted_sum<V: Value>(y: &V, w: &V) -> V {
    einsum([y, w], "...,...->")
}

pub fn weighted_gelu<V: Value>(inputs: &[V]) -> V {
    weighted_sum(&gelu_erf(3.0 * &inputs[0]), &inputs[1])
}

pub fn rosenbrock<V: Value>(x: &V) -> V {
    let n = x.shape()[0];
    let (head, tail) = (slice(x, [0], [n - 1], [1]), slice(x, [1], [n], [1]));
    sum(100.0 * integer_pow(tail - &head * &head, 2) + integer_pow(1.0 - head, 2))
}

pub fn mean_cross_entropy<V: Value>(logits: &V, labels: &V) -> V {
    let rows = logits.shape()[0];
    let picked = gather(logits, reshape(labels, [rows, 1]), 1);
    mean(logsumexp(logits, 1) - reshape(picked, [rows]), [0])
}

/// With the gain and the bias at the start of `weights`.
pub fn normalized<V: Value>(x: &V, weights: &[V]) -> V {
    affine_norm(x, &weights[0], &weights[1])
}

pub fn dense<V: Value>(x: &V, weights: &[V]) -> V {
    matmul(x, &weights[0]) + &weights[1]
}

pub fn mlp<V: Value>(inputs: &[V]) -> V {
    let hidden = gelu_tanh(dense(&gelu_tanh(dense(&inputs[6], inputs)), &inputs[2..]));
    mean_cross_entropy(&dense(&hidden, &inputs[4..]), &inputs[7])
}

pub fn transformer<V: Value>(inputs: &[V]) -> V {
    const HEADS: usize = 8;
    let (x, shape) = (&inputs[12], inputs[12].shape());
    let (batch, length, width) = (shape[0], shape[1], shape[2]);
    let qkv = dense(&normalized(x, inputs), &inputs[2..]);
    let [q, k, v] = [0, 1, 2].map(|part| {
        let columns = slice(&qkv, [0, 0, part * width], [batch, length, (part + 1) * width], [1; 3]);
        reshape(columns, [batch, length, HEADS, width / HEADS])
    });
    let scores = einsum([q, k], "bihd,bjhd->bhij") / ((width / HEADS) as f64).sqrt();
    let is_seen = tril(broadcast_in_dim(true, [length, length], []), 0);
    let weights = softmax(select(is_seen, scores, f64::NEG_INFINITY), 3);
    let x = x + dense(&reshape(einsum([weights, v], "bhij,bjhd->bihd"), shape), &inputs[4..]);
    let x = &x + dense(&gelu_tanh(dense(&normalized(&x, &inputs[6..]), &inputs[8..])), &inputs[10..]);
    mean(&x * &x, [0, 1, 2])
}

pub fn logistic<V: Value>(inputs: &[V]) -> V {
    let z = matmul(&inputs[1], &inputs[0]);
    mean(softplus(&z) - &inputs[2] * &z, [0])
}

pub fn lennard_jones<V: Value>(p: &V) -> V {
    let n = p.shape()[0];
    let squared = reduce_sum_squares(reshape(p, [n, 1, 3]) - p, [2]);
    let is_self = compare(iota(DType::I32, [n, 1], 0), iota(DType::I32, [n], 0), Comparison::Eq);
    let s = integer_pow(recip(select(&is_self, 1, squared)), 3);
    2 * sum(select(&is_self, 0, &s * &s - &s))
}

/// Four of Halley's steps towards the `y` with `y·eʸ = z`.
#[primitive(residuals = input(0) | output(0))]
pub fn lambert_w<T: Real>(z: T) -> T {
    jvp!(|dz| dz * (output / (z * (1 + output))));
    check!(z = 0.1..8.0);
    (0..4).fold(z.ln_1p(), |y, _| {
        let e = y.exp();
        let f = y * e - z;
        y - f / (e * (y + 1) - (y + 2) * f / (2 * y + 2))
    })
}

pub fn matrix_product_state<V: Value>(sites: &[V]) -> V {
    let first = einsum((conj(&sites[0]), &sites[0]), "asc,asd->cd");
    let environment = sites[1..]
        .iter()
        .fold(first, |e, site| einsum([conj(site), einsum([&e, site], "ab,bsd->asd")], "asc,asd->cd"));
    log(real(reshape(environment, [])))
}

/// One step of Runge and Kutta's method, given the stiffness and the damping.
fn swing<V: Value>([angle, speed]: &[V; 2], h: f64, constants: &[V]) -> [V; 2] {
    let acceleration = |angle: &V, speed: &V| -&constants[0] * sin(angle) - &constants[1] * speed;
    let a1 = acceleration(angle, speed);
    let v2 = speed + h / 2.0 * &a1;
    let a2 = acceleration(&(angle + h / 2.0 * speed), &v2);
    let v3 = speed + h / 2.0 * &a2;
    let a3 = acceleration(&(angle + h / 2.0 * &v2), &v3);
    let v4 = speed + h * &a3;
    let a4 = acceleration(&(angle + h * &v3), &v4);
    [angle + h / 6.0 * (speed + 2 * (v2 + v3) + v4), speed + h / 6.0 * (a1 + 2 * (a2 + a3) + a4)]
}

/// The square of the angle after some steps, which are unrolled.
pub fn pendulum<V: Value>(inputs: &[V], steps: usize) -> V {
    let start = [inputs[0].clone(), inputs[1].clone()];
    let [angle, _] = (0..steps).fold(start, |state, _| swing(&state, 0.02, &inputs[2..]));
    &angle * &angle
}

/// The same after four seconds, in a loop of any number of steps.
pub fn pendulum_scan(inputs: &[Var], steps: usize) -> Var {
    let h = 4.0 / steps as f64;
    let ([angle, _], ()) =
        scan([inputs[0], inputs[1]], 0..steps, |state, _| (swing(&state, h, &inputs[2..]), ()));
    angle * angle
}

/// The loss of a small network on one example.
pub fn one_example<V: Value>(inputs: &[V]) -> V {
    let logits = dense(&tanh(dense(&tanh(dense(&inputs[6], inputs)), &inputs[2..])), &inputs[4..]);
    logsumexp(&logits, 0) - take(&logits, &inputs[7], 0)
}
