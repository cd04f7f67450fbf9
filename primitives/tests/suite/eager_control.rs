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
        &["one slice gives f64[2] and another f64[4]"],
    );
    assert_fails(vmap(&x, 0, |x| x.at(3)).tensor(), &["more subscripts than axes"]);
}
