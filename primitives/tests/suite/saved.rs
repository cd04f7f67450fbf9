//! Values that callers never see: saved intermediates, prepared state and scratch memory. Also inputs with no derivative.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use primula::ErrorKind;
use primula::prelude::*;

use crate::support::*;

thread_local! {
    static FACTORISATIONS: Cell<usize> = const { Cell::new(0) };
}

/// The "factors" of a diagonal matrix.
#[primitive]
fn factor(a: In<f64>, factors: Out<f64>) {
    shape!(a);
    jvp!(unsupported);
    FACTORISATIONS.set(FACTORISATIONS.get() + 1);
    factors.iter_mut().zip(a).for_each(|(factor, a)| *factor = a.recip());
}

#[primitive(residuals = input(0) | output(0) | saved(factors))]
fn solve(a: In<f64>, b: In<f64>, #[saved] factors: In<f64>, x: Out<f64>) {
    shape!({
        ensure!(a == b, "the shapes differ");
        b
    });
    save!(factors = factor(a));
    jvp!(|da, db| solve(a, db - da * output));
    transpose!(b, |ct| solve(a, ct));
    x.iter_mut().zip(b.iter().zip(factors)).for_each(|(x, (b, factor))| *x = b * factor);
}

fn factorisations<T>(work: impl FnOnce() -> T) -> (T, usize) {
    FACTORISATIONS.set(0);
    (work(), FACTORISATIONS.get())
}

#[test]
fn the_value_the_gradient_and_the_hessian_share_one_factorisation() -> Result<()> {
    let (a, b) = (vector(&[2.0, 4.0]), vector(&[1.0, 8.0]));
    let loss = |a: Var| sum(solve(a, &b));
    let graph = graph_at([&a], |[a]| (loss(a), grad(a, loss), hessian(a, loss)));
    let want = [2.5.into(), vector(&[-0.25, -0.5]), Tensor::new([2, 2], vec![0.25, 0.0, 0.0, 0.25])?];
    let tape = graph.compile()?;
    assert_eq!(factorisations(|| tape.run(&[&a]).unwrap()), (want.to_vec(), 1));
    Ok(())
}

#[test]
fn so_do_eager_derivatives() -> Result<()> {
    let (a, b) = (Eager::leaf(vec![2.0, 4.0]), Eager::leaf(vec![1.0, 8.0]));
    assert_eq!(factorisations(|| solve(&a, &b).sum().backward().unwrap()).1, 1);
    assert_eq!(a.grad()?, vector(&[-0.25, -0.5]));
    let curvatures = || grad(&a, |a| grad(&a, |a| solve(&a, &b).sum()).sum()).tensor().unwrap();
    assert_eq!(factorisations(curvatures), (vector(&[0.25, 0.25]), 1));
    Ok(())
}

#[test]
fn a_batch_of_right_hand_sides_shares_it_too() -> Result<()> {
    let (a, b) = (vector(&[2.0, 4.0]), wave(&Type::f64([5, 2])));
    let tape = graph_at([&a, &b], |[a, b]| grad(a, |a| vmap(b, 0, |b| solve(a, b)).sum())).compile()?;
    assert_eq!(factorisations(|| tape.run(&[&a, &b]).unwrap()).1, 1);
    Ok(())
}

/// The kernel finds its slope on the way.
#[primitive(residuals = saved(slope))]
fn sine(x: f64, #[saved] slope: &mut f64) -> f64 {
    jvp!(|dx| dx * slope);
    let sine;
    (sine, *slope) = x.sin_cos();
    sine
}

#[primitive(residuals = saved(slope))]
fn smooth_sine<T: Real>(x: T, #[saved] slope: T) -> T {
    save!(slope = cos(x));
    jvp!(|dx| dx * slope);
    x.sin()
}

#[primitive(residuals = saved(order))]
fn largest(x: In<f64>, y: Out<f64>, #[saved] order: Out<i64>) {
    shape!({
        ensure!(x.rank() == 1 && x.shape()[0] > 0, "it takes a vector");
        (x.with_shape([]), Type::new(DType::I64, []))
    });
    jvp!(|dx| take(dx, order, 0));
    let at = (0..x.len()).max_by(|&i, &j| x[i].total_cmp(&x[j])).unwrap_or(0);
    (y[0], order[0]) = (x[at], at as i64);
}

#[test]
fn a_derivative_through_a_saved_value_is_right_or_an_error() -> Result<()> {
    assert_eq!(derivatives(sine, 0.0, 1), [1.0]);
    let first = trace([Type::f64([])], |[x]| sine(x))?.grad(&[0])?;
    assert_eq!(first.grad(&[0]).unwrap_err().kind(), ErrorKind::NoDerivative);
    assert_fails(first.grad(&[0]), &["`slope`", "compute that in `save!`"]);
    let x = Eager::from(Tensor::scalar(1.0));
    assert_fails(grad(&x, |x| grad(&x, |x| sine(&x))).tensor(), &["`slope`"]);

    assert_close(&[vector(&derivatives(smooth_sine, 0.7, 4))], &[vector(&derivatives(sin, 0.7, 4))]);
    let x = vector(&[1.0, 3.0, 2.0]);
    let curvatures = graph_at([&x], |[x]| grad(x, |x| grad(x, |x| largest(x).powi(2)).sum()));
    assert_eq!(run_reals(&curvatures, &[&x]), [[0.0, 2.0, 0.0]]);
    Ok(())
}

#[primitive(residuals = inputs)]
fn power(#[no_derivative] order: f64, x: f64) -> f64 {
    jvp!(|dx| dx * (order * power(order - 1, x)));
    check!(x = 0.5..3.0);
    x.powf(order)
}

#[test]
fn an_input_with_no_derivative_is_named_when_one_is_asked_for() -> Result<()> {
    assert_eq!(derivatives(|x| power(3.0, x), 2.0, 3), [12.0, 12.0, 6.0]);
    let graph = trace([Type::f64([]), Type::f64([])], |[order, x]| power(2 * order, x))?;
    for outcome in [graph.grad(&[0]), graph.jvp(&[0, 1])] {
        assert_eq!(outcome.as_ref().unwrap_err().kind(), ErrorKind::NoDerivative);
        assert_fails(outcome, &["no derivative by `order`", "saved.rs"]);
    }
    assert!(trace([Type::f64([])], |[x]| power(stop_gradient(x), x))?.grad(&[0]).is_ok());

    let (order, x) = (Eager::leaf(3.0), Eager::leaf(2.0));
    assert_fails(power(&order, &x).backward(), &["`order`"]);
    power(order.detach(), &x).backward()?;
    assert_eq!(x.grad()?, 12.0.into());
    Ok(())
}

static PLANS: AtomicUsize = AtomicUsize::new(0);

fn weights(length: usize) -> Vec<f64> {
    PLANS.fetch_add(usize::from(length == 1234), Relaxed);
    (1..=length).map(|at| at as f64).collect()
}

/// Weights each element by its position, and reverses.
#[primitive]
fn weighted(x: In<f64>, y: Out<f64>, #[prepared] plan: &Vec<f64>, #[scratch] work: &mut [f64]) {
    shape!(x.with_shape([x.shape().size()]));
    prepare!(plan = weights(x.shape().size()), work = x.shape().size());
    transpose!(|ct| reshape(reverse(ct, [0]) * (1 + iota(DType::F64, ct.shape(), 0)), x.shape()));
    // It relies on zeros in the scratch memory.
    work.iter_mut().zip(x.iter().zip(plan)).for_each(|(work, (x, weight))| *work += x * weight);
    y.iter_mut().zip(work.iter().rev()).for_each(|(y, &work)| *y = work);
}

#[test]
fn state_is_prepared_once_and_scratch_memory_comes_from_the_tape() -> Result<()> {
    let x = Tensor::from(vec![1.0; 1234]);
    let graph = graph_at([&x], |[x]| scan(x, 0..3, |x, _| (weighted(x) / 1000, ())).0 + weighted(2 * x));
    let want = run(&graph, &[&x]);
    let tape = graph.compile()?;
    let mut outputs = tape.run(&[&x])?;
    tape.run_into(&[&x], &mut outputs)?;
    let allocated = allocation_counter::measure(|| tape.run_into(&[&x], &mut outputs).unwrap());
    assert_eq!((outputs, allocated.count_total), (want, 0));
    weighted(Eager::from(x)).tensor()?;
    assert_eq!(PLANS.load(Relaxed), 1);
    Ok(())
}
