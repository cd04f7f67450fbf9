//! `find_nans` names the origin of a NaN that reaches a result or a gradient, and raises no other alarm.

use primula::ErrorKind;
use primula::prelude::*;

use crate::support::*;

fn search<const N: usize, O: primula::Tree>(
    inputs: [&Tensor; N],
    function: impl FnOnce([Var; N]) -> O,
) -> Result<Vec<Tensor>> {
    let tape = graph_at(inputs, function).compile()?;
    find_nans(|| tape.run(&inputs))
}

const ROOT_LINE: u32 = line!() + 2;
fn energy<V: Value + Methods>(x: V) -> V {
    let distances = (x.clone() * x).sqrt();
    distances.sum()
}

fn grid() -> Tensor {
    Tensor::from([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [0.0, 7.0]])
}

#[test]
fn a_gradient_is_traced_back_to_the_rule_that_divides_by_zero() -> Result<()> {
    let at = format!("in the derivative of `sqrt`, called at {}:{ROOT_LINE}:", file!());
    let parts = [&at, "element [3, 0], operand 0.0", "becomes a NaN in the derivative of `mul`"];
    let error = search([&grid()], |[x]| grad(x, energy)).unwrap_err();
    assert_eq!(
        (error.kind(), error.location().map(|at| at.line())),
        (ErrorKind::NotANumber, Some(ROOT_LINE))
    );
    assert_fails::<()>(Err(error), &parts);

    let slopes = jit(|x: Var| grad(x, energy));
    assert!(slopes.run(grid()).is_ok());
    assert_fails(find_nans(|| slopes.run(grid())), &parts);

    let x = Eager::leaf(grid());
    assert_fails(find_nans(|| energy(x.clone()).backward()), &parts);
    assert_fails(x.grad(), &["no backward pass"]);
    assert_fails(find_nans(|| grad(&x, energy)).tensor(), &parts);
    let compiled = jit(energy::<Var>);
    assert_fails(find_nans(|| compiled.call(&x).backward()), &parts);
    energy(x.clone()).backward()
}

#[test]
fn the_operand_is_that_of_the_call_and_not_of_its_rule() {
    let x = vector(&[0.5, 1.5]);
    let parts = ["in the derivative of `asin`", "element [1], operand 1.5"];
    assert_fails(search([&x], |[x]| grad(x, |x| x.asin().sum())), &parts);
    let x = Eager::from(x);
    assert_fails(find_nans(|| jvp(&x, &x, |x| x.asin())).1.tensor(), &parts);
}

#[test]
fn the_origin_is_followed_through_products_views_and_reductions() {
    for size in [5, 100] {
        let x = tabulate(&Type::f32([size, size]), |at| if at == size + 3 { -1.0 } else { 2.0 }.into());
        let outcome = search([&x], |[x]| matmul(x, x.ln().t()).at((1.., ..)).tanh().reduce_max([0]).sum());
        assert_fails(outcome, &["output 0 has a NaN, which arose in `log`", "element [1, 3], operand -1.0"]);
    }
}

#[test]
fn masks_and_discarded_values_raise_no_alarm() -> Result<()> {
    let x = vector(&[-1.0, 2.0, 3.0]);
    fn masked<V: Value + Methods>(x: V) -> V {
        let logits = select(x.gt(0), x.ln(), f64::NEG_INFINITY);
        softmax(logits, 0).at(1)
    }
    search([&x], |[x]| (value_and_grad(x, masked), x.exp().powi(1000)))?;
    let leaf = Eager::leaf(x);
    find_nans(|| masked(leaf.clone()).backward())?;
    assert!(reals(&leaf.grad()?).iter().all(|slope| slope.is_finite()));
    Ok(())
}

#[test]
fn a_discarded_nan_is_not_blamed_for_another() {
    let x = vector(&[-1.0, 4.0]);
    let outcome = search([&x], |[x]| select(x.gt(0), x.ln(), x.acosh()) + select(x.gt(0), x.asin(), 0).at(0));
    assert_fails(outcome, &["at [0], which arose in `acosh`"]);
    let outcome = search([&x], |[x]| concatenate([x.ln(), x.asin()], 0).at(1..).sum());
    assert_fails(outcome, &["arose in `asin`", "operand 4.0"]);
}

#[test]
fn an_infinity_is_followed_unless_it_is_a_mask() {
    let x = vector(&[1.0, 800.0]);
    assert_fails(
        search([&x], |[x]| x.exp() / x.exp().sum()),
        &["began as an infinity in `exp`", "operand 800.0", "`div`"],
    );
    assert_fails(
        search([&x], |[x]| select(x.gt(2), f64::NEG_INFINITY, x) * (x - 800)),
        &["arose in `mul`", "operands -inf, 0.0"],
    );
}

#[test]
fn a_nan_that_was_given_is_named_as_such() {
    let (x, y) = (vector(&[1.0, 2.0]), vector(&[1.0, f64::NAN]));
    assert_fails(search([&x, &y], |[x, y]| (x * y).sum()), &["was already in input 1, at [1]"]);
    assert_fails(
        find_nans(|| (Eager::from(x) * Eager::from(y)).sum().item::<f64>()),
        &["was already in an operand of `mul`"],
    );
}

#[test]
fn a_loop_and_a_batch_are_named() {
    let x = vector(&[4.0, 1.0, 0.0, 9.0]);
    let total = |x: Var| scan(0.0, x, |sum, x| (sum + (x * x).sqrt(), ())).0;
    assert_fails(
        search([&x], |[x]| grad(x, total)),
        &["derivative of `sqrt`", "in step 2 of a scan, operand 0.0"],
    );
    assert_fails(
        search([&x], |[x]| vmap(x, 0, |x| (x - 0.5).ln())),
        &["`log` under `vmap`", "element [2], operand -0.5"],
    );
    let long = |x: Var| for_range(0, 100_000, x.at(0), |_, x| (x - 5).sqrt());
    assert_fails(search([&x], |[x]| long(x)), &["`sqrt`", "in step 0 of a"]);
}

#[test]
fn an_error_at_run_time_speaks_of_vmap() {
    #[primitive]
    fn positive(x: In<f64>, y: Out<f64>) -> Result<()> {
        shape!(x);
        jvp!(|dx| dx);
        ensure!(x.iter().all(|&x| x > 0.0), "it is not positive");
        y.copy_from_slice(&x);
        Ok(())
    }

    let (x, at) = (vector(&[1.0, -1.0]), Tensor::from([0, 7]));
    let line = format!("nans.rs:{}", line!() + 1);
    let outcome = search([&x], |[x]| vmap(x, 0, positive));
    assert_fails(outcome, &["example 1 of a vmap: positive(f64[])", &line]);
    assert_fails(
        search([&x, &at], |[x, at]| vmap(at, 0, |at| x.take(at, 0))),
        &["in `take` under `vmap`", "index 7"],
    );
}
