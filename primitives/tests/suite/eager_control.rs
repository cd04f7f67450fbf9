//! `cond`, `scan` and `vmap` on eager values.

use primula::prelude::*;

use crate::support::{assert_close, assert_fails, wave};

fn program<V: Value>(xs: V, w: V) -> (V, V, V) {
    let (last, steps) =
        scan(w.at(0), &xs, |h, x| (cond(x.sum().gt(0), || (h.matmul(&w) + &x).tanh(), || &h * &x), h));
    (last, steps.clone(), vmap((&steps, &w), [Some(1), None], |(column, w)| column.sum() * w))
}

#[test]
fn both_modes_give_the_same_values_and_gradients() -> Result<()> {
    fn all<V: Value>(inputs: (V, V)) -> Vec<V> {
        let loss = |(xs, w)| program::<V>(xs, w).leaves().iter().map(|y| y.sin().sum()).sum::<V>();
        (program(inputs.0.clone(), inputs.1.clone()), grad(inputs, loss)).leaves()
    }
    for length in [0, 1, 37] {
        let inputs = (wave(&Type::f64([length, 3])), wave(&Type::f64([3, 3])));
        let eagerly = all(inputs.map_leaves(|tensor| Eager::from(tensor))).try_map_leaves(Eager::tensor)?;
        assert_close(&eagerly, &compile(&inputs, all)?.run(&inputs)?);
    }
    Ok(())
}

#[test]
fn a_misuse_is_an_error_in_the_result() {
    let x = Eager::from(Tensor::from([1.0, 2.0]));
    assert_fails(cond(x.gt(0), || x.clone(), || -&x).tensor(), &["cond", "must be bool[], not bool[2]"]);
    assert_fails(vmap((&x, x.at(..1)), 0, |(a, b)| a + b).tensor(), &["vmap", "batch sizes differ"]);
    assert_fails(scan(&x, x.sum(), |c, _| (c, ())).0.tensor(), &["scan", "no axis to scan"]);
    assert_fails(
        scan(&x, &x, |c, _| (concatenate([&c, &c], 0), c)).1.tensor(),
        &["carry 0 changes its type: it starts as f64[2], but a step gives f64[4]"],
    );
    assert_fails(
        vmap(&x, 0, |y| cond(y.gt(1), || x.clone(), || &y)).tensor(),
        &["one slice gives f64[] and another f64[2]"],
    );
    assert_fails(vmap(&x, 0, |x| x.at(3)).tensor(), &["more subscripts than axes"]);
}

#[test]
fn a_literal_takes_the_type_that_it_meets_in_both_modes() -> Result<()> {
    fn program<V: Value>(xs: V) -> Vec<V> {
        let sums = scan(V::lift(0.0), &xs, |total, x| (&total + x, total));
        let reset = scan(xs.sum(), &xs, |total, _| (V::lift(1), total));
        (sums, reset, vmap(&xs, 0, |x| cond(x.gt(0), || x.sqrt(), || V::lift(0.0)))).leaves()
    }
    let xs = Tensor::from([-1.0_f32, 4.0, 9.0]);
    assert_eq!(program(Eager::from(&xs)).try_map_leaves(Eager::tensor)?, compile(&xs, program)?.run(&xs)?);
    Ok(())
}

#[test]
fn an_empty_batch_keeps_its_types_its_errors_and_its_history() -> Result<()> {
    let (xs, w) = (Eager::leaf(Tensor::zeros(Type::f64([0, 3]))?), Eager::leaf(wave(&Type::f64([3, 2]))));
    assert_fails(vmap(&xs, 0, |x| x + w.at(0)).tensor(), &["add(f64[3], f64[2])"]);

    let labels = Eager::from(Tensor::zeros(Type::i32([0]))?);
    assert_eq!(vmap(&labels, 0, |label| w.take(label - 1, 0).sin()).tensor()?.ty(), Type::f64([0, 2]));

    vmap(&xs, 0, |x| x.ln().matmul(&w)).sum().backward()?;
    assert_eq!((xs.grad()?.ty(), w.grad()?), (xs.ty(), Tensor::zeros(w.ty())?));
    Ok(())
}

#[test]
fn a_first_step_does_not_run_in_the_type_of_a_literal() -> Result<()> {
    fn halves<V: Value>(xs: V) -> (V, V) {
        scan(V::lift(1), &xs, |total, x| (&total / 2 + x, total / 2))
    }
    for xs in [vec![1.5_f32, 5.0], vec![1.5], Vec::new()].map(Tensor::from) {
        assert_eq!(halves(Eager::from(&xs)).try_map_leaves(Eager::tensor)?, compile(&xs, halves)?.run(&xs)?);
    }
    Ok(())
}
