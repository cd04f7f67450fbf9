//! The example ops, one of each form.

use approx::assert_relative_eq;
use primula::prelude::*;
use primula_examples::{lambert_w, log_cosh, roll, round_through};

/// The value and the gradient of the sum of a function.
fn value_and_grad(function: impl FnOnce(Var) -> Var, x: &[f64]) -> Result<(f64, Vec<f64>)> {
    let x = Tensor::from(x.to_vec());
    let out = trace([x.ty()], |[x]| sum(function(x)))?.value_and_grad(&[0])?.compile()?.run(&[&x])?;
    Ok((out[0].item()?, out[1].as_slice()?.to_vec()))
}

#[test]
fn log_cosh_does_not_overflow() -> Result<()> {
    let (value, gradient) = value_and_grad(log_cosh, &[0.5, -1000.0])?;
    assert_relative_eq!(value, 0.5_f64.cosh().ln() + 1000.0 - 2_f64.ln());
    assert_relative_eq!(gradient[..], [0.5_f64.tanh(), -1.0]);
    Ok(())
}

#[test]
fn lambert_w_has_its_taylor_coefficients_at_zero() -> Result<()> {
    let mut graph = trace([Type::f64([])], |[x]| lambert_w(x))?;
    for expected in [1.0, -2.0, 9.0, -64.0] {
        graph = graph.grad(&[0])?;
        assert_eq!(graph.compile()?.run(&[&Tensor::scalar(0.0)])?[0].item::<f64>()?, expected);
    }
    Ok(())
}

#[test]
fn lambert_w_solves_its_equation() -> Result<()> {
    for x in [1e-9, 1.0, 50.0, 1e300] {
        let (w, _) = value_and_grad(lambert_w, &[x])?;
        assert_relative_eq!(w.ln() + w, x.ln(), max_relative = 1e-15, epsilon = 1e-15);
    }
    Ok(())
}

#[test]
fn rounding_passes_its_gradient_through() -> Result<()> {
    assert_eq!(value_and_grad(|x| 3.0 * round_through(x), &[0.4, 1.6])?, (6.0, vec![3.0, 3.0]));
    Ok(())
}

#[test]
fn rolling_transposes_to_rolling_back() -> Result<()> {
    let weights = Tensor::from(vec![1.0, 10.0, 100.0]);
    assert_eq!(value_and_grad(|x| roll(x, 1) * weights, &[1.0, 2.0, 3.0])?, (213.0, vec![10.0, 100.0, 1.0]));
    Ok(())
}
