//! The values of the example ops, and their edges. Their generated tests check the derivatives.

use approx::assert_relative_eq;
use primula::prelude::*;
use primula_examples::*;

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
    let second = trace([Type::f64([])], |[x]| integer_pow(round_through(x), 3))?.grad(&[0])?.grad(&[0])?;
    assert_eq!(second.compile()?.run(&[&Tensor::scalar(1.6)])?[0].item::<f64>()?, 12.0);
    Ok(())
}

#[test]
fn a_sparse_matrix_is_shared_by_its_address() -> Result<()> {
    let matrix = SparseMatrix::new([1, 2], vec![(0, 1, 3.0), (0, 0, 1.0), (0, 1, 1.0)])?;
    assert_eq!(value_and_grad(|x| spmv(x, matrix.clone(), false), &[5.0, 7.0])?, (33.0, vec![1.0, 4.0]));
    let twice = trace([Type::f64([2])], |[x]| [(); 2].map(|()| spmv(x, matrix.clone(), false)))?;
    assert_eq!(twice.op_count(), 1);
    Ok(())
}

#[test]
fn a_fixed_point_has_the_derivatives_of_its_closed_form() -> Result<()> {
    let root = |a: Var| fixed_point(|x| (x + a / x) / 2, 1.0);
    let all = compile(Type::f64([]), |a| [root(a), grad(a, root), grad(a, |a| grad(a, root))])?;
    for (got, want) in all.run(Tensor::scalar(4.0))?.iter().zip([2.0, 0.25, -1.0 / 32.0]) {
        assert!((got.item::<f64>()? - want).abs() < 1e-13, "{got} is not {want}");
    }
    Ok(())
}

#[test]
fn both_modes_of_the_ode_solver_follow_an_exponential() -> Result<()> {
    let end = |rate: Var| odeint(3.0, |y| rate * y);
    let all =
        compile(Type::f64([]), |rate| [end(rate), jacfwd(rate, end), grad(rate, end), hessian(rate, end)])?;
    for got in all.run(Tensor::scalar(-2.0))? {
        assert!((got.item::<f64>()? - 3.0 * (-2.0_f64).exp()).abs() < 1e-6, "{got}");
    }
    Ok(())
}

#[test]
fn dawsons_integral_has_its_known_values() -> Result<()> {
    let values = dawson(Eager::from(Tensor::from([0.0, 1.0, -2.0, 10.0, f64::INFINITY]))).tensor()?;
    for (got, want) in
        values.as_slice::<f64>()?.iter().zip([0.0, 0.538_079_507, -0.301_340_389, 0.050_253_847, 0.0])
    {
        assert!((got - want).abs() <= 5e-6 * f64::abs(want), "{got} is not {want}");
    }
    Ok(())
}
