//! Ops that take a function, and the solvers that are built on them.

use primula::ErrorKind;
use primula::prelude::*;

use crate::support::*;

#[derive(Clone, Tree)]
struct Pair<T> {
    u: T,
    v: T,
}

/// Richardson's iteration, for a matrix near the identity.
fn iterate(matvec: &dyn Fn(Var) -> Var, b: Var) -> Var {
    while_loop(b, |x| (b - matvec(x)).abs().sum().gt(1e-14 * b.abs().sum()), |x| x + b - matvec(x))
}

fn newton(f: &dyn Fn(Var) -> Var, guess: Var) -> Var {
    while_loop(guess, |x| f(x).abs().gt(1e-14), |x| x - f(x) / grad(x, f))
}

fn cube_root(a: Var) -> Var {
    custom_root(|x| x * x * x - a, 1.0, newton, |g, y| y / g(1.0.into()))
}

#[test]
fn a_root_has_derivatives_of_every_order() {
    let want = derivatives(|a| a.powf(1.0 / 3.0), 2.0, 4);
    assert_close(&[vector(&derivatives(cube_root, 2.0, 4))], &[vector(&want)]);
    let a = Tensor::scalar(2.0);
    let forward = graph_at([&a], |[a]| jacfwd(a, |a| jacfwd(a, cube_root)));
    assert_close(&run(&forward, &[&a]), &[want[1].into()]);
}

#[test]
fn a_root_batches_with_a_different_number_of_steps_for_each_example() {
    let a = vector(&[1.0, 8.0, 0.001]);
    let graph =
        graph_at([&a], |[a]| (vmap(a, 0, |a| grad(a, cube_root)), grad(a, |a| vmap(a, 0, cube_root).sum())));
    let want = vector(&[1.0 / 3.0, 1.0 / 12.0, 100.0 / 3.0]);
    assert_close(&run(&graph, &[&a]), &[want.clone(), want]);
}

#[test]
fn a_linear_solve_with_a_matrix_that_is_not_symmetric() {
    let (m, b) = (wave(&Type::f64([3, 3])), vector(&[1.0, -2.0, 0.5]));
    let solved = |[m, b]: [Var; 2]| custom_linear_solve(|x| x + 0.05 * matmul(m, x), b, iterate, iterate);
    let series = |[m, b]: [Var; 2]| (0..40).fold(b, |x, _| b - 0.05 * matmul(m, x));
    let all = |solve: &dyn Fn([Var; 2]) -> Var| {
        let loss = |inputs| solve(inputs).sin().sum();
        let graph =
            graph_at([&m, &b], |at| (solve(at), grad(at, loss), hessian(at[0], |m| loss([m, at[1]]))));
        run_within(&graph, &[&m, &b], |_| 1e-12)
    };
    assert_close(&all(&solved), &all(&series));
}

#[test]
fn unknowns_may_be_a_structure_and_the_tangent_solver_may_iterate() {
    let a = vector(&[0.3, -0.2]);
    let step = |a: Var, x: &Pair<Var>| Pair { u: 0.3 * (x.v * a).sin(), v: 0.2 * x.u.sum().cos() };
    let relax = |g: &dyn Fn(Pair<Var>) -> Pair<Var>, y: Pair<Var>| {
        let update = |x: Pair<Var>| {
            let image = g(x.clone());
            Pair { u: x.u + y.u - image.u, v: x.v + y.v - image.v }
        };
        while_loop((0, y.clone()), |(steps, _)| steps.lt(40), |(steps, x)| (steps + 1, update(x))).1
    };
    let implicit = |a: Var| {
        let residual = |x: Pair<Var>| Pair { u: x.u - step(a, &x).u, v: x.v - step(a, &x).v };
        let zero = Pair { u: 0.0 * stop_gradient(a), v: Var::from(0.0) };
        custom_root(residual, zero, relax, relax)
    };
    let unrolled = |a: Var| (0..40).fold(Pair { u: 0.0 * a, v: Var::from(0.0) }, |x, _| step(a, &x));
    let all = |solve: &dyn Fn(Var) -> Pair<Var>| {
        let loss = |a| Some(solve(a)).map(|x| (x.u * x.v).exp().sum()).unwrap();
        run(&graph_at([&a], |[a]| (loss(a), grad(a, loss), hessian(a, loss))), &[&a])
    };
    assert_close(&all(&implicit), &all(&unrolled));
}

#[test]
fn a_closure_may_capture_integers_and_values_of_an_enclosing_loop() {
    let (a, n) = (vector(&[2.0, 5.0]), Tensor::scalar(1));
    let total =
        |a: Var, n: Var| scan(Var::from(0.0), a, |sum, each| (sum + cube_root(each * a.take(n, 0)), ())).0;
    let plain = |a: Var, n: Var| (a * a.take(n, 0)).powf(1.0 / 3.0).sum();
    let slopes =
        |f: &dyn Fn(Var, Var) -> Var| run(&graph_at([&a, &n], |[a, n]| grad(a, |a| f(a, n))), &[&a, &n]);
    assert_close(&slopes(&total), &slopes(&plain));
}

#[test]
fn it_runs_in_single_precision_and_eagerly_through_jit() -> Result<()> {
    let inverse = jit(|a: Var| custom_linear_solve(|x| a * x, a.powi(0), |_, b| b / a, |_, b| b / a));
    let a = Eager::leaf(4.0_f32);
    inverse.call(&a).backward()?;
    assert_eq!(a.grad()?, (-0.0625_f32).into());
    Ok(())
}

#[test]
fn misuse_names_the_function() {
    let scalar = || [Type::f64([])];
    let not_linear = trace(scalar(), |[a]| custom_linear_solve(|x| x.sin(), a, iterate, iterate));
    assert_fails(not_linear, &["`matvec` must be linear", "sin"]);
    let wrong_shape = trace([Type::f64([2])], |[a]| custom_root(|x| (x - a).sum(), a, |_, x| x, |_, y| y));
    assert_fails(wrong_shape, &["`f` gives f64[] for f64[2]", "implicit.rs"]);

    let ignores_g =
        |a: Var| custom_root(|x| x - a, 0.0, |_, _| a, |_, y| while_loop(y, |y| y.lt(y), |y| 2 * y));
    let graph = trace(scalar(), |[a]| ignores_g(a)).unwrap();
    assert!(graph.jvp(&[0]).is_ok());
    assert_eq!(graph.grad(&[0]).unwrap_err().kind(), ErrorKind::NoDerivative);
}

/// Each mode has a rule of its own, which shows in its factor.
#[primitive]
fn two_faced(x: Var) -> Var {
    jvp!(|dx| 2 * dx);
    vjp!(|ct| 3 * ct);
    check!(skip);
    x
}

#[test]
fn an_op_with_both_rules_uses_each_for_its_mode() -> Result<()> {
    let x = Tensor::scalar(1.0);
    let graph = graph_at([&x], |[x]| {
        (jacfwd(x, two_faced), grad(x, two_faced), jacfwd(x, |x| grad(x, |x| two_faced(x).powi(2))))
    });
    assert_eq!(run_reals(&graph, &[&x]), [[2.0], [3.0], [12.0]]);
    let x = Eager::leaf(1.0);
    two_faced(&x).backward()?;
    assert_eq!(x.grad()?, 3.0.into());
    Ok(())
}

#[primitive(residuals = inputs)]
fn power(#[no_derivative] order: f64, x: f64) -> f64 {
    jvp!(|dx| dx * (order * power(order - 1, x)));
    check!(skip);
    x.powf(order)
}

#[test]
fn an_iterative_tangent_solver_does_not_differentiate_by_what_is_captured() -> Result<()> {
    let solve = |g: &dyn Fn(Var) -> Var, y: Var| iterate(&|v| g(v) / 12.5, y / 12.5);
    let inputs = (Tensor::scalar(8.0), Tensor::scalar(3.0));
    let slope =
        compile(&inputs, |(a, order)| grad(a, |a| custom_root(|x| power(order, x) - a, 1.0, newton, solve)))?;
    approx::assert_relative_eq!(slope.run(&inputs)?.item::<f64>()?, 1.0 / 12.0, max_relative = 1e-10);
    Ok(())
}

#[primitive]
fn passes_back_more(x: Var, t: Var) -> Var {
    jvp!(|dx, _| dx);
    vjp!(|ct| (ct, 5 * ct));
    check!(skip);
    x + 0.0 * t
}

#[test]
fn a_tangent_that_forward_mode_ignores_still_gets_its_cotangent() {
    assert_eq!(derivatives(|t| passes_back_more(1.0, t), 1.0, 1), [5.0]);
}
