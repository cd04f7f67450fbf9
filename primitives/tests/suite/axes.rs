//! Negative axes, plain numbers as operands, and the methods of constants and tangents.

use primula::prelude::*;

use crate::support::{assert_fails, wave};

/// The sums of neighbours along an axis. Its rule calls methods of a tangent.
#[primitive]
fn pair_sums(x: Var, #[axis] axis: usize) -> Var {
    jvp!(|dx| dx + dx.roll(1, axis));
    x + x.roll(1, axis)
}

#[test]
fn a_negative_axis_counts_from_the_end() -> Result<()> {
    let x = Eager::from(wave(&Type::f64([2, 3, 4])));
    let (key, [_, half]) = (Eager::from(Tensor::from([1_u32, 2])), split(&x, -1));
    let pairs = [
        (x.softmax(-1), x.softmax(2)),
        (reduce_sum(&x, [0, -1]), x.reduce_sum(vec![0, 2])),
        (x.reduce_sum([]), x.clone()),
        (x.swap_axes(-1, -2), x.transpose([0, 2, 1])),
        (x.expand_dims(-1), x.reshape([2, 3, 4, 1])),
        (stack([&x, &x], -4), stack([&x, &x], 0)),
        (concatenate([&x, &x], -2), concatenate([&x, &x], 1)),
        (random_categorical(&key, &x, -1), random_categorical(&key, &x, 2)),
        (embed_diag(&x, -2, -1), embed_diag(&x, 2, 3)),
        (extract_diag(embed_diag(&x, -3, -1), -3, -1), x.clone()),
        (half, x.at((.., .., 2..))),
        (pair_sums(&x, -2), pair_sums(&x, 1)),
        (x.keeping([0, -1], |x, axes| x.var(axes, 1)), x.var([0, 2], 1).reshape([1, 3, 1])),
    ];
    for (got, expected) in pairs {
        assert_eq!(got.tensor()?, expected.tensor()?);
    }
    assert_fails(x.softmax(-4).tensor(), &["softmax: axis -4 is out of range for shape [2, 3, 4]", file!()]);
    assert_fails(trace([x.ty()], |[x]| x.reduce_sum([-1, -5])), &["axis -5 is out of range", file!()]);
    assert_fails(pair_sums(&x, 3).tensor(), &["pair_sums(f64[2, 3, 4], axis=3): axis 3 is out of range"]);
    assert_fails(x.reduce_sum([2, -1]).tensor(), &["axis 2 is repeated"]);
    assert_fails(x.at(9).softmax(-7).tensor(), &["9 is out of range"]);
    Ok(())
}

#[test]
fn any_plain_number_is_a_literal() -> Result<()> {
    let (x, rate, count) = (Tensor::from([1.0_f32, 3.0]), 0.5_f32, 2_usize);
    let scaled = compile(&x, |x| {
        ((0.5 * x).sum() + (x * 2.0).sum(), (x * rate / count).maximum(count - 1), pow(x, 2_i64) + 1_u32)
    })?;
    assert_eq!(scaled.run(&x)?, (10.0_f32.into(), [1.0_f32, 1.0].into(), [2.0_f32, 10.0].into()));
    assert_fails((Eager::from(Tensor::scalar(1)) + (1_usize << 40)).tensor(), &["i32 cannot hold"]);
    Ok(())
}

#[test]
fn a_constant_has_the_methods_and_mixes_with_values() -> Result<()> {
    let x = Tensor::from([2.0, 0.0, 1.0]);
    let masks = compile(&x, |x| {
        let places = iota(DType::F64, [3], 0);
        (
            places.expand_dims(1).le(&places).select(x, 0).reduce_sum([-1]),
            [places.lt(x), places.powi(2).mean().into()],
        )
    })?;
    assert_eq!(masks.run(&x)?, ([3.0, 1.0, 1.0].into(), [[true, false, false].into(), (5.0 / 3.0).into()]));
    Ok(())
}

#[test]
fn traceable_functions_agree_on_numbers_and_values() -> Result<()> {
    fn mixed<T: Traceable>(x: T) -> T {
        x.log10().mul_add(x.cbrt(), 0.5)
    }
    assert_eq!(mixed(1000.0), 30.5);
    let (value, slope) = compile(Type::f64([]), |x| value_and_grad(x, mixed))?.run(Tensor::scalar(1000.0))?;
    assert_eq!(value, 30.5.into());
    approx::assert_relative_eq!(
        slope.item::<f64>()?,
        0.01 * std::f64::consts::LOG10_E + 0.01,
        epsilon = 1e-15
    );
    Ok(())
}

#[test]
fn the_axis_of_a_batch_may_count_from_the_end_of_each_leaf() -> Result<()> {
    fn scaled<V: Value>(table: V, factors: V, axis: i32) -> V {
        vmap((table, factors), axis, |(column, factor): (V, V)| column.sum() * factor)
    }
    let (table, factors) = (Tensor::from([[1, 2, 3], [4, 5, 6]]), Tensor::from([1, 10, 100]));
    let traced = |axis| {
        compile((&table, &factors), |(table, factors)| scaled(table, factors, axis))?.run((&table, &factors))
    };
    let eager = |axis| scaled(Eager::from(&table), Eager::from(&factors), axis).tensor();
    for way in [&traced as &dyn Fn(i32) -> Result<Tensor>, &eager] {
        assert_eq!(way(-1)?, [5, 70, 900].into());
        assert_fails(way(-2), &["vmap", "i32[3]", "no axis -2"]);
    }
    Ok(())
}
