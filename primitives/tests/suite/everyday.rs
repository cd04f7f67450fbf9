//! Norms, spreads, arranging, and the parts of a network that have ops of their own.

use primula::prelude::*;

use crate::support::*;

fn value_and_slopes(x: impl Into<Tensor>, function: impl FnOnce(Var) -> Var) -> Vec<f64> {
    let x = x.into();
    run_reals(&graph_at([&x], |[x]| value_and_grad(x, |x| function(x).sum())), &[&x]).concat()
}

#[test]
fn a_norm_and_a_spread_of_zero_have_slopes_of_zero() {
    assert_eq!(value_and_slopes([0.0; 3], |x| x.norm([0])), [0.0; 4]);
    assert_eq!(value_and_slopes([0.1; 3], |x| x.std([0], 1)), [0.0; 4]);
    assert_eq!(value_and_slopes([[0.0, 0.0], [3.0, 4.0]], |x| x.norm([1])), [5.0, 0.0, 0.0, 0.6, 0.8]);
}

#[test]
fn a_norm_neither_overflows_nor_underflows() {
    for scale in [2_f64.powi(1000), 2_f64.powi(-1000), f64::from_bits(1)] {
        assert_eq!(value_and_slopes([3.0 * scale, 4.0 * scale], |x| x.norm([0])), [5.0 * scale, 0.6, 0.8]);
    }
    for scale in [2_f32.powi(120), f32::from_bits(1)] {
        assert_eq!(
            value_and_slopes([3.0 * scale, 4.0 * scale], |x| x.norm([0])),
            [5.0 * scale, 0.6, 0.8].map(f64::from)
        );
    }
}

#[test]
fn a_variance_ignores_a_large_mean() {
    assert_eq!(value_and_slopes([4e15, 4e15 + 1.0, 4e15 + 2.0], |x| x.var([0], 1)), [1.0, -1.0, 0.0, 1.0]);
    let z = Eager::from(Tensor::from([Complex::new(1.0, 2.0), Complex::new(-1.0, -2.0)]));
    assert_eq!(z.var([0], 0).item::<f64>().unwrap(), 5.0);
    assert_fails(z.std([0], 2).tensor(), &["std", "`ddof` is 2"]);
}

#[test]
fn stacking_undoes_splitting() -> Result<()> {
    let x = Eager::from(Tensor::from([[1, 2, 3, 4], [5, 6, 7, 8]]));
    assert_eq!(stack(split::<2, _, _>(&x, 1), 1).reshape([2, 4]).tensor()?, x.tensor()?);
    let parts = split_into(&x, &[3, 0, 1], 1);
    assert_eq!(concatenate([&parts[2], &parts[1], &parts[0]], 1).tensor()?, x.roll(-7, 1).tensor()?);
    assert_eq!(x.roll(1, 1).at(0).tensor()?, [4, 1, 2, 3].into());
    assert_fails(
        split::<3, _, _>(&x, 1)[0].tensor(),
        &["split", "extent 4, which 3 does not divide", "everyday.rs"],
    );
    assert_fails(split_into(&x, &[1, 2], 1)[0].tensor(), &["split", "the parts add up to 3"]);
    Ok(())
}

#[test]
fn a_class_out_of_range_is_an_error() -> Result<()> {
    let hot = |index: i32| one_hot(Eager::from(Tensor::from([0, index])), DType::F32, 3).tensor();
    assert_eq!(hot(2)?, [[1_f32, 0.0, 0.0], [0.0, 0.0, 1.0]].into());
    assert_fails(hot(3), &["index 3 is out of range"]);
    let slopes = compile(Type::f64([3]), |logits| grad(logits, |logits| cross_entropy(logits, -1)))?;
    assert_fails(slopes.run(vector(&[0.0; 3])), &["index -1 is out of range"]);
    Ok(())
}

#[test]
fn a_tiny_cross_entropy_keeps_its_digits() {
    let (got, tiny) =
        (value_and_slopes([1e3, 950.0, f64::NEG_INFINITY], |x| cross_entropy(x, 0)), (-50_f64).exp());
    approx::assert_relative_eq!(got[..], [tiny, -tiny, tiny, 0.0][..], max_relative = 1e-14, epsilon = 0.0);
}

#[test]
fn causal_attention_for_the_last_queries_is_the_end_of_the_whole() {
    let (x, v) = (wave(&Type::f64([2, 5, 4])), wave(&Type::f64([5, 3])));
    let graph = graph_at([&x, &v], |[x, v]| {
        let (whole, k) = (attention(x, x.cos(), v, true), x.cos());
        let plain = (einsum([x.at((.., -1)), k], "bd,bjd->bj") / 2).softmax(1).matmul(v);
        let got = [attention(x.at((.., 3..)), k, v, true), whole.at((.., -1)), whole.at((1, 0))];
        (got, [whole.at((.., 3..)), plain, v.at(0)])
    });
    let results = run(&graph, &[&x, &v]);
    assert_close(&results[..3], &results[3..]);
}
