//! An eager op is not traced for a new shape, unless its blocks may single out an extent.

use std::cell::RefCell;

use primula::prelude::*;
use primula::{check_op, find_nans};

use crate::support::{assert_close, assert_fails, reals};

thread_local! {
    /// The argument of each call of [`note`].
    static NOTES: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

fn note(number: usize) {
    NOTES.with_borrow_mut(|notes| notes.push(number));
}

fn ones(n: usize) -> Eager {
    Tensor::from(vec![1.0; n]).into()
}

fn first(x: &Eager) -> f64 {
    reals(&x.tensor().unwrap())[0]
}

/// The square of each element of a vector.
#[primitive(residuals = input(0))]
fn blind_square(x: Var) -> Var {
    check!(skip);
    jvp!(|dx| {
        note(x.rank());
        2 * x * dx
    });
    note(x.rank());
    x * x.t()
}

#[primitive(shape_polymorphic)]
fn times_size(x: Var) -> Var {
    note(x.rank());
    x * x.shape().size()
}

#[primitive]
fn doubled_at_100(x: Var) -> Var {
    check!(skip);
    note(x.shape()[0]);
    if x.shape()[0] == 100 { 2 * x } else { x * 1 }
}

#[primitive(shape_polymorphic)]
fn calls_doubled_at_100(x: Var) -> Var {
    check!(skip);
    doubled_at_100(reshape(x.abs(), x.shape()))
}

#[primitive]
fn steeper_at_100<T: Real>(x: T) -> T {
    check!(skip);
    jvp!(|dx| dx * if format!("{dx:?}").contains("100") { 2 } else { 1 });
    x
}

/// Its second derivative is the first of [`steeper_at_100`].
#[primitive(residuals = input(0))]
fn half_square<T: Real>(x: T) -> T {
    check!(skip);
    jvp!(|dx| dx * steeper_at_100(x));
    0.5 * x * x
}

#[test]
fn an_op_that_singles_out_no_extent_is_not_traced_again() {
    let run = |n: usize| {
        let (x, f) = (ones(n), |x: Eager| blind_square(times_size(x)).sum());
        let slope = 2.0 * (n * n) as f64;
        assert_eq!(first(&grad(&x, f)), slope);
        assert_eq!(first(&jvp(&x, &x, f).1), slope * n as f64);
        assert_eq!(first(&grad(&x, |x| grad(x, f).sum())), slope);
    };
    // The backward pass fuses its steps on the longer ones.
    for lengths in [130..190, 70_001..70_005] {
        run(lengths.start);
        assert!(!NOTES.take().is_empty());
        lengths.for_each(run);
        assert!(NOTES.take().is_empty());
    }
}

#[test]
fn an_op_that_reads_its_extents_is_traced_for_the_real_ones_only() {
    for op in [doubled_at_100, calls_doubled_at_100] as [fn(Eager) -> Eager; 2] {
        for n in 97..104 {
            assert_eq!(first(&op(ones(n))), if n == 100 { 2.0 } else { 1.0 });
            assert_eq!(NOTES.take(), [n]);
        }
    }
}

#[test]
fn a_rule_of_any_order_may_single_out_an_extent() {
    for n in 97..104 {
        let (x, slope) = (ones(n), if n == 100 { 2.0 } else { 1.0 });
        assert_eq!(first(&grad(&x, |x| steeper_at_100(x).sum())), slope);
        assert_eq!(first(&jvp(&x, &x, steeper_at_100).1), slope);
        let gradient = |x: Eager| grad(x, |x| half_square(x).sum());
        assert_eq!(first(&grad(&x, |x| gradient(x).sum())), slope);
        assert_eq!(first(&jvp(&x, &x, gradient).1), slope);
    }
}

#[test]
fn a_parameter_is_not_taken_for_an_extent() -> Result<()> {
    for classes in [62, 100, 127] {
        for n in [127, 62, 100, 101] {
            let marks = one_hot(Eager::from(Tensor::from(vec![61; n])), DType::F32, classes);
            assert_eq!((marks.ty(), marks.sum().item::<f32>()?), (Type::f32([n, classes]), n as f32));
        }
    }
    Ok(())
}

#[test]
fn errors_name_the_real_extents() -> Result<()> {
    for n in 70..73 {
        assert_fails((ones(n) + ones(n + 9)).tensor(), &[&format!("add(f64[{n}], f64[{}])", n + 9)]);
        let y = Eager::leaf(ones(n).tensor()?).tanh();
        y.sum().backward()?;
        assert_fails(y.mean().backward(), &[&format!("has freed tanh(f64[{n}])")]);
        let last_is_negative = Eager::from(Tensor::from_iter((0..n).map(|at| (n - at) as f64 - 1.5)));
        let report = find_nans(|| last_is_negative.sqrt().tensor());
        assert_fails(report, &["`sqrt`", &format!("element [{}], operand -0.5", n - 1)]);
    }
    Ok(())
}

/// For 100 elements, its two quotients are one value.
#[primitive(shape_polymorphic)]
fn quotients(x: Var, w: Var) -> (Var, Var) {
    ((x / x.shape().size()).sin().sum() + w.sin().sum(), (x / 100).sin().sum())
}

/// Likewise, although it reads no shape.
#[primitive]
fn slopes(x: Var, w: Var) -> (Var, Var) {
    let (of_mean, of_sum) = (vjp(x, x.sum(), |x| x.mean()).1, vjp(x, x.sum() / 100, |x| x.sum()).1);
    (of_mean.sin() + w.sum().sin(), of_sum.sin())
}

#[primitive]
fn product_of_quotients(x: Var, w: Var) -> Var {
    let (a, b) = quotients(x, w);
    a.sin() * b.cos() * x
}

#[test]
fn a_count_may_equal_another_constant() -> Result<()> {
    fn derivatives<V: Value>([x, w]: [V; 2]) -> Vec<V> {
        let losses: [fn([V; 2]) -> V; 4] = [
            |[x, w]| quotients(x, w).0,
            |[x, w]| slopes(x, w).0.sum(),
            |[x, w]| product_of_quotients(x, w).sum(),
            |[x, w]| grad(&x, |x| product_of_quotients(x, &w).sum()).sin().sum(),
        ];
        let inputs = [x, w];
        let both = |loss| {
            let (slopes, changes) = jvp(inputs.clone(), inputs.clone(), |inputs| grad(inputs, loss));
            [grad(inputs.clone(), loss), slopes, changes].concat()
        };
        losses.into_iter().flat_map(both).collect()
    }
    for n in [99, 100, 101] {
        let inputs = [0.2, 0.7].map(|value| Tensor::from(vec![value; n]));
        let expected = compile(&inputs, derivatives)?.run(&inputs)?;
        let eager = || {
            derivatives(inputs.each_ref().map(Eager::from))
                .iter()
                .map(Eager::tensor)
                .collect::<Result<Vec<_>>>()
        };
        assert_close(&eager()?, &expected);
        assert_close(&find_nans(eager)?, &expected);
    }
    Ok(())
}

#[test]
fn a_false_declaration_fails_its_check() {
    #[primitive(shape_polymorphic)]
    fn odd_one_out(x: Var) -> Var {
        if x.shape().contains(&50) { x.sin() } else { x.cos() }
    }

    #[primitive(shape_polymorphic)]
    fn refuses_wide(x: Var) -> Result<Var> {
        ensure!(x.rank() != 2 || x.shape()[1] < 20 + x.shape()[0], "it is too wide");
        Ok(x.sin())
    }

    #[primitive(residuals = input(0), shape_polymorphic)]
    fn odd_rule(x: Var) -> Var {
        jvp!(|dx| dx * if x.shape().contains(&99) { x.sin() } else { x.cos() });
        x.sin()
    }

    #[primitive(shape_polymorphic)]
    fn odd_vectors(x: Var) -> Var {
        if x.rank() == 1 && x.shape()[0].is_multiple_of(3) { x.sin() } else { x.cos() }
    }

    let checks =
        [check_op::<OddVectors>(), check_op::<OddOneOut>(), check_op::<RefusesWide>(), check_op::<OddRule>()];
    checks.into_iter().for_each(|outcome| assert_fails(outcome, &["is declared `shape_polymorphic`"]));
}
