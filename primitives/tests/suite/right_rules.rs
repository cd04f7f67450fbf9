//! An op's test passes right rules, however awkward their kernels. Each op here brings its own test.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E};

use primula::check_op;
use primula::prelude::*;

#[test]
fn kinks_jumps_poles_and_loose_iterations_do_not_fail_a_right_rule() -> Result<()> {
    #[primitive(residuals = input(0))]
    fn sawtooth<T: Real>(x: T) -> T {
        jvp!(|dx| dx * sign(7 * x - round(7 * x)) * 7);
        (7 * x - (7 * x).round_ties_even()).abs() + (3 * x).floor()
    }

    #[primitive(residuals = output(0))]
    fn poles<T: Real>(x: T) -> T {
        jvp!(|dx| dx * (5 + 5 * output * output));
        (5 * x).tan()
    }

    #[primitive(residuals = output(0))]
    fn bisected_root(x: f64) -> f64 {
        jvp!(|dx| dx / (2 * output));
        assert!(x > 0.0);
        (-2..32).fold(0.0, |low: f64, bit| {
            Some(low + 0.5_f64.powi(bit)).filter(|next| next * next <= x).unwrap_or(low)
        })
    }

    #[primitive(residuals = input(0))]
    fn far_away<T: Real>(x: T) -> T {
        jvp!(|dx| dx / (x - 100.0));
        check!(x = 101.0..110.0);
        (x - 100.0).ln()
    }

    check_op::<Sawtooth>().and(check_op::<Poles>()).and(check_op::<BisectedRoot>()).and(check_op::<FarAway>())
}

#[test]
fn nor_does_fine_structure_or_cancellation_in_single_precision() -> Result<()> {
    #[primitive]
    fn quantize<T: Real>(x: T) -> T {
        jvp!(zero);
        (x * 65535).floor() / 65535
    }

    #[primitive(residuals = input(0))]
    fn hum<T: Real>(x: T) -> T {
        jvp!(|dx| dx * (1000 * cos(1000 * x)));
        (1000 * x).sin()
    }

    #[primitive(residuals = input(0))]
    fn versine<T: Real>(x: T) -> T {
        jvp!(|dx| dx * sin(x));
        check!(x = 0.001..0.01);
        1 - x.cos()
    }

    check_op::<Quantize>().and(check_op::<Hum>()).and(check_op::<Versine>())
}

#[primitive(residuals = output(0))]
fn tanh_from_output<T: Field>(x: T) -> T {
    jvp!(|dx| dx * (1 - output * output));
    x.tanh()
}

#[primitive(residuals = output(0))]
fn softplus_from_output(x: f64) -> f64 {
    jvp!(|dx| dx * (1 - exp(-output)));
    x.exp().ln_1p()
}

#[primitive(residuals = input(0))]
fn steep_logistic<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (8 * exp(-8 * x) / (1 + exp(-8 * x)).powi(2)));
    1 / (1 + (-8 * x).exp())
}

/// The kernel cancels to the fourth order near 0.
#[primitive(residuals = input(0))]
fn cosine_remainder(x: f64) -> f64 {
    jvp!(|dx| dx * (x - sin(x)));
    x.cos() - 1.0 + x * x / 2.0
}

#[primitive(residuals = input(0) | output(0))]
fn sinc<T: Real>(x: T) -> T {
    jvp!(|dx| dx * select(x.abs().lt(1e-4), -x / 3, (cos(x) - output) / x));
    T::select(x.abs().lt(1e-4), 1 - x * x / 6, x.sin() / x)
}

/// The kernel has a series that the rule does not, and a tail that the rule ignores.
#[primitive(residuals = input(0))]
fn softplus_in_pieces<T: Real>(x: T) -> T {
    jvp!(|dx| dx * sigmoid(x));
    T::select(x.gt(40), x, T::select(x.lt(-40), x.exp(), x.exp().ln_1p()))
}

#[primitive(residuals = input(0))]
fn huber<T: Real>(x: T, #[param] delta: f64) -> T {
    jvp!(|dx| dx * clamp(x, -delta, delta));
    T::select(x.abs().le(delta), 0.5 * x * x, delta * (x.abs() - 0.5 * delta))
}

#[primitive(residuals = inputs | output(0))]
fn geometric_mean<T: Real>(a: T, b: T) -> T {
    jvp!(|da, db| (da * b + a * db) / (2 * output));
    (a * b).sqrt()
}

#[primitive(residuals = input(0))]
fn magnitude<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (x / abs(x)));
    x.abs()
}

#[primitive]
fn stairs<T: Real>(x: T) -> T {
    jvp!(|dx| dx * 0.0);
    x.floor()
}

#[primitive(residuals = input(0))]
fn chirp(x: f64) -> f64 {
    jvp!(|dx| dx * (2e4 * x * cos(1e4 * x * x)));
    (1e4 * x * x).sin()
}

#[primitive(residuals = input(0))]
fn wild<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (-cos(recip(x)) / (x * x)));
    x.recip().sin()
}

/// A famous first guess from the bits, and Newton's method.
#[primitive(residuals = output(0))]
fn inverse_root(x: f64) -> f64 {
    jvp!(|dx| dx * (-0.5 * output.powi(3)));
    check!(x = 0.1..10.0);
    let guess = f64::from_bits(0x5FE6_EB50_C7B5_37A9 - (x.to_bits() >> 1));
    (0..4).fold(guess, |y, _| y * (1.5 - 0.5 * x * y * y))
}

/// The derivative of these micro-ops is 0.
#[primitive(residuals = output(0))]
fn root_by_selects<T: Real>(x: T) -> T {
    jvp!(|dx| dx / (2 * output));
    check!(x = 0.5..15.0);
    (-1..50).fold(T::from(0), |low, bit| {
        let next = low + 0.5_f64.powi(bit);
        T::select((next * next).le(x), next, low)
    })
}

/// Adding and subtracting a large number rounds, which the derivative of the micro-ops does not see.
#[primitive(residuals = output(0))]
fn exp_by_reduction<T: Real>(x: T) -> T {
    jvp!(|dx| dx * output);
    let large = if T::DTYPE == DType::F32 { 12_582_912.0 } else { 6_755_399_441_055_744.0 };
    let whole = (x * LOG2_E + large) - large;
    (x - whole * LN_2).exp() * whole.exp2()
}

/// Kepler's equation, by an iteration that converges only linearly.
#[primitive(residuals = output(0))]
fn anomaly(mean: f64) -> f64 {
    jvp!(|dm| dm / (1 - 0.7 * cos(output)));
    let mut e = mean;
    while (e - 0.7 * e.sin() - mean).abs() > 1e-11 {
        e = mean + 0.7 * e.sin();
    }
    e
}

/// Formula 7.1.26 of Abramowitz and Stegun.
#[primitive(residuals = input(0))]
fn fitted_erf<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (FRAC_2_SQRT_PI * exp(-x * x)));
    check!(accuracy = 1.5e-7);
    let t = (1 + 0.327_591_1 * x.abs()).recip();
    let terms = [1.061_405_429, -1.453_152_027, 1.421_413_741, -0.284_496_736, 0.254_829_592];
    (1 - terms.into_iter().fold(T::from(0), |sum, term| (sum + term) * t) * (-x * x).exp()).copysign(x)
}

/// It inherits the accuracy of the op that it calls.
#[primitive]
fn fitted_gelu(x: Var) -> Var {
    0.5 * x * (1 + fitted_erf(x * std::f64::consts::FRAC_1_SQRT_2))
}

#[primitive(residuals = input(0))]
fn guarded_reciprocal<T: Real>(x: T) -> T {
    jvp!(|dx| dx * (-2 * x / (1 + x * x).powi(2)));
    check!(unreached = 1);
    T::select((1 + x * x).lt(1e-30), 0, (1 + x * x).recip())
}

#[primitive(residuals = input(0) | output(0))]
fn length(x: In<f64>, y: Out<f64>) {
    shape!(x.with_shape([]));
    jvp!(|dx| sum(dx * x) / output);
    y[0] = x.iter().map(|x| x * x).sum::<f64>().sqrt();
}

#[primitive(residuals = output(0))]
fn plain_softmax<T: RealScalar>(x: In<T>, y: Out<T>) {
    shape!(x);
    jvp!(|dx| output * (dx - sum(dx * output)));
    let top = x.iter().map(|x| x.cast::<f64>()).fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = x.iter().map(|x| (x.cast::<f64>() - top).exp()).sum();
    y.iter_mut().zip(x).for_each(|(y, x)| *y = ((x.cast::<f64>() - top).exp() / total).cast());
}

#[primitive(residuals = input(0))]
fn variance_by_moments(x: Var) -> Result<Var> {
    jvp!(|dx| sum(dx * (x - x.mean())) * (2.0 / x.shape().size() as f64));
    ensure!(x.dtype().kind() == Kind::Real, "it takes reals");
    Ok((x * x).mean() - x.mean().powi(2))
}
