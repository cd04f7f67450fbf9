//! Random numbers. The expected ones are those of JAX 0.10.2, with `jax_enable_x64`.

use primula::prelude::*;

use crate::support::*;

fn drawn<O: Tree>(function: impl FnOnce(Var) -> O) -> Vec<Tensor> {
    let key = random_key((5 << 32) + 42);
    run(&graph_at([&key], |[key]| function(key)), &[&key])
}

#[test]
fn double_precision_has_the_bits_of_jax() {
    let got = drawn(|key| (random_bits(key, DType::I64, [3]), random_uniform(key, DType::F64, [3])));
    assert_eq!(
        got[0],
        [-474_711_583_482_773_598_i64, -3_883_912_806_407_904_792, -1_439_211_218_682_884_240].into()
    );
    assert_eq!(got[1], [0.974_265_833_494_196_9, 0.789_452_664_877_413_8, 0.921_980_203_501_925_1].into());
    let normal = [1.947_554_162_171_504_2, 0.804_523_556_799_266_6, 1.418_517_980_398_13];
    assert_close(&drawn(|key| random_normal(key, DType::F64, [3])), &[normal.into()]);
}

#[test]
fn discrete_draws_are_those_of_jax() {
    let coins =
        drawn(|key| [DType::F64, DType::F32].map(|dtype| random_bernoulli(key, constant(dtype, 0.4), [10])));
    assert_eq!(
        coins,
        [[0, 0, 0, 1, 1, 0, 1, 0, 1, 1], [0, 0, 0, 1, 0, 1, 1, 0, 1, 1]]
            .map(|bits| bits.map(|bit| bit == 1).into())
    );
    let logits = || Var::lift(broadcast_in_dim(vector(&[0.0, 1.0, -1.0, 0.5]), [8, 4], [1]));
    let classes = drawn(|key| {
        (random_categorical(key, logits(), 1), random_categorical(key, logits().convert(DType::F32).t(), 0))
    });
    assert_eq!(classes, [[0_i64, 1, 3, 3, 1, 1, 3, 2].into(), [3_i64, 3, 1, 3, 1, 1, 1, 0].into()]);
    let orders = drawn(|key| (random_permutation(key, 10), random_permutation(key, 2000).at(..6)));
    assert_eq!(
        orders,
        [[6_i64, 9, 2, 4, 0, 1, 8, 7, 5, 3].into(), [810_i64, 1629, 448, 603, 1888, 562].into()]
    );
}

#[test]
fn a_draw_fuses_with_its_readers() -> Result<()> {
    let n = 1 << 22;
    let graph = trace([Type::u32([2])], |[key]| random_normal(key, DType::F32, [n]).powi(2).mean())?;
    assert!(peak_memory(&graph) < n / 4);
    Ok(())
}

#[test]
fn a_key_of_another_type_is_an_error() {
    for key in [Tensor::from([1_u32, 2, 3]), Tensor::from([1, 2]), Tensor::from([[1_u32, 2]])] {
        assert_fails(
            random_normal(Eager::from(key), DType::F32, [2]).tensor(),
            &["random_normal", "a key is a u32[2]"],
        );
    }
}
