//! Values and slopes where an intermediate of the usual formula leaves the range of floats.

use approx::assert_relative_eq;
use primula::ops::standard_deviation;
use primula::prelude::*;

use crate::support::*;

/// Checks the slopes of the sum of a function, in forward and in reverse mode.
#[track_caller]
fn assert_slopes(function: impl Fn(Var) -> Var, at: &[f32], expected: &[f64]) {
    let x = Tensor::from(at.to_vec());
    let graph = graph_at([&x], |[x]| function(x).sum());
    for slopes in [graph.grad(&[0]), graph.jacfwd(&[0])] {
        assert_relative_eq!(
            run_reals(&slopes.unwrap(), &[&x])[0][..],
            expected,
            max_relative = 1e-5,
            epsilon = 0.0
        );
    }
}

#[track_caller]
fn assert_values(function: impl Fn(Var) -> Var, at: &[f32], expected: &[f64]) {
    let x = Tensor::from(at.to_vec());
    assert_relative_eq!(
        run_reals(&graph_at([&x], |[x]| function(x)), &[&x])[0][..],
        expected,
        max_relative = 1e-6,
        epsilon = 0.0
    );
}

const TINY: f32 = f32::from_bits(1);

#[test]
fn powers() {
    assert_slopes(|x| x.powf(0.0), &[1e-40, TINY, 0.0, -TINY], &[0.0; 4]);
    let (x, y) = (f64::from(1e-40_f32), f64::from(1e-3_f32));
    assert_slopes(|x| x.powf(1e-3), &[1e-40], &[y * x.powf(y - 1.0)]);
    for y in [16_777_216.0, 33_554_432.0, 16_777_218.0, -16_777_216.0] {
        assert_slopes(|x| x.powf(y), &[-1.0, 1.0], &[-y, y]);
    }
    assert_slopes(|x| x.powf(5.0), &[-1.0], &[5.0]);
    let near_one = 1.0 + 3.0 * f32::EPSILON;
    for n in [30_001, -30_001, 100_000_001] {
        assert_values(|x| x.powi(n), &[-near_one], &[-f64::from(near_one).powf(n.into())]);
    }
}

#[test]
fn large_powers_of_complex_numbers() {
    let narrow = Complex::new(0.6_f32, 0.8);
    let wide = Complex::new(f64::from(narrow.re), f64::from(narrow.im));
    for n in [257, 100_003, -10_000_019] {
        let z = Tensor::scalar(narrow);
        let power = run(&graph_at([&z], |[z]| z.powi(n)), &[&z])[0].item::<Complex<f32>>().unwrap();
        let error = Complex::new(f64::from(power.re), f64::from(power.im)) / wide.powi(n) - 1.0;
        assert!(error.norm() < 1e-6, "the power {n} is off by {error}");
    }
}

#[test]
fn products() {
    let product = |x: Var| x.reduce_prod([0]);
    assert_slopes(product, &[1e-30, 1e-30], &[1e-30; 2]);
    assert_slopes(product, &[1e30, -1e30], &[-1e30, 1e30]);
    assert_slopes(product, &[1e-30, 0.0, 1e30, 1e-30, 2.0], &[0.0, 2e-30, 0.0, 0.0, 0.0]);
    assert_slopes(product, &[f32::INFINITY, 3.0], &[3.0, f64::INFINITY]);
}

#[test]
fn norms() {
    assert_slopes(|x| root_mean_square(x - x.mean(), 0, 0.0), &[3.0; 4], &[0.0; 4]);
    let half = 0.5_f64.sqrt();
    for size in [TINY, f32::MAX] {
        assert_slopes(|x| hypot(x.at(0), x.at(1)), &[size, -size], &[half, -half]);
    }
    assert_slopes(|x| root_mean_square(x, 0, 0.0), &[TINY, 0.0], &[half, 0.0]);
    assert_values(|x| rms_norm(x, 0, 0.0), &[TINY, 0.0], &[2.0 * half, 0.0]);
    assert_values(|x| layer_norm(x, 0, 0.0), &[TINY, 0.0], &[1.0, -1.0]);
    let lopsided = [f32::MAX, -f32::MAX, -f32::MAX];
    assert_values(|x| layer_norm(x, 0, 1e-5), &lopsided, &[2.0 * half, -half, -half]);
    assert_slopes(|x| standard_deviation(x, 0, 0.0), &[f32::MAX, -f32::MAX], &[0.5, -0.5]);
    assert_slopes(|x| standard_deviation(x, 0, 0.0), &[3.0; 4], &[0.0; 4]);
    let halves = [[f32::MAX; 40], [-f32::MAX; 40]].concat();
    assert_values(|x| layer_norm(x, 0, 1e-5), &halves, &[[1.0; 40], [-1.0; 40]].concat());
}

#[test]
fn a_mean_of_the_largest_numbers_is_finite() {
    for count in [3, 7, 10, 25] {
        assert_values(|x| x.mean(), &vec![f32::MAX; count], &[f32::MAX.into()]);
    }
    assert_values(|x| x.mean(), &[f32::INFINITY, 1.0], &[f64::INFINITY]);
}

#[test]
fn a_spread_overflows_only_where_its_result_does() -> Result<()> {
    let signs = |size: f32| Eager::from(Tensor::from([size, -size].repeat(2000)));
    approx::assert_relative_eq!(signs(1e37).std([0], 0).item::<f32>()?, 1e37, max_relative = 1e-6);
    approx::assert_relative_eq!(signs(1e18).var([0], 0).item::<f32>()?, 1e36, max_relative = 1e-6);
    Ok(())
}
