//! An eager op on a new shape borrows the code of other shapes, and gives the bits that its own code gives.

use primula::CompileOptions;
use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

fn noise(rng: &mut Pcg64, dtype: DType, shape: &[usize]) -> Tensor {
    let numbers = (0..shape.iter().product()).map(|_: usize| rng.random_range(-30.0..30.0));
    Tensor::from_iter(numbers).reshape(shape).unwrap().convert(dtype).unwrap()
}

/// Every digit, and the sign of a zero.
fn digits(values: &[Eager]) -> Vec<String> {
    let text = |tensor: Tensor| {
        format!("{} {:?}", tensor.ty(), tensor.convert(DType::C64).unwrap().as_slice::<Complex<f64>>())
    };
    values.iter().map(|value| text(value.tensor().unwrap())).collect()
}

#[test]
fn new_lengths_compile_almost_nothing() -> Result<()> {
    let (before, bias) = (Eager::compilations(), Eager::from(Tensor::from([1.0, 2.0, 3.0])));
    for n in 400..600 {
        let x = Eager::from(Tensor::zeros(Type::f64([n, 3]))?);
        let slopes = grad(&x, |x| ((x + &bias) * 2).sum());
        assert_eq!(((x.tanh() + &bias).t() * 2).sum().item::<f64>()?, 12.0 * n as f64);
        assert_eq!(slopes.at((0, 0)).item::<f64>()?, 2.0);
    }
    let compiled = Eager::compilations() - before;
    assert!((1..=250).contains(&compiled), "{compiled}");
    Ok(())
}

#[test]
fn the_first_runs_have_the_bits_of_the_later_ones() {
    let rng = &mut Pcg64::seed_from_u64(0);
    for round in 0..40 {
        let dtype = [DType::F32, DType::F64, DType::C32, DType::C64, DType::I32][round % 5];
        let shape =
            [rng.random_range(4..[9, 40, 180][round % 3]), rng.random_range(9..[20, 60, 180][round % 3])];
        let [x, row, column] =
            [&shape[..], &shape[1..], &[shape[0], 1]].map(|shape| Eager::from(noise(rng, dtype, shape)));
        let run = || {
            let mut results = vec![
                x.sum(),
                x.t().sum(),
                &x * &row - &column,
                x.t() * 3,
                x.at(1..).abs().reduce_max([0, 1]),
            ];
            if dtype.is_differentiable() {
                results.extend([
                    x.exp(),
                    &x / &column,
                    x.sigmoid(),
                    grad(&x, |x| (x.sin() * &row).abs().sum()),
                ]);
            }
            results
        };
        let first = digits(&run());
        let before = Eager::compilations();
        (0..16).for_each(|_| drop(run()));
        assert!(Eager::compilations() > before, "an op that keeps running gets its own tape");
        assert!(first == digits(&run()), "{dtype} {shape:?}");
    }
}

#[test]
fn zeros_at_the_end_change_no_sum() -> Result<()> {
    let rng = &mut Pcg64::seed_from_u64(1);
    for round in 0..240 {
        let (dtype, n) = (
            [DType::F32, DType::F64, DType::C64][round % 3],
            17 + rng.random_range(0..1_usize << (round % 15)),
        );
        let x = noise(rng, dtype, &[n]);
        let padded = pad(Eager::from(&x), [0], [(n.next_power_of_two() - n) as isize], [0]).tensor()?;
        let options = CompileOptions::new().portable(round % 2 == 0);
        let sum = |x: &Tensor| trace([x.ty()], |[x]| x.sum())?.compile_with(&options)?.run(&[x]);
        assert!(sum(&x)? == sum(&padded)?, "{dtype} {n} {options:?}");
    }
    Ok(())
}

#[test]
fn a_sum_of_negative_zeros_keeps_its_sign_from_call_to_call() {
    for n in 1..70 {
        let x = Eager::from(Tensor::from(vec![-0.0; n]));
        let sums = digits(&Vec::from_iter((0..20).map(|_| x.sum())));
        assert_eq!(sums[0], sums[19], "{n}");
    }
}
