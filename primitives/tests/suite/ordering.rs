//! Sorting, searching and scans, against plain loops and at their ties.

use primula::prelude::*;
use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64;

use crate::support::*;

fn slopes(x: &[f64], weights: &[f64], function: impl FnOnce(Var) -> Var) -> Vec<f64> {
    let x = vector(x);
    run_reals(&graph_at([&x], |[x]| vjp(x, vector(weights), function).1), &[&x]).remove(0)
}

#[test]
fn scans_of_every_short_length_agree_with_a_loop() {
    for n in 0..20 {
        let x = wave(&Type::f64([n]));
        let running = |step: fn(f64, f64) -> f64| {
            let totals = reals(&x)
                .into_iter()
                .scan(None, |total, x| Some(*total.insert(total.map_or(x, |t| step(t, x)))));
            Tensor::from_iter(totals)
        };
        let got = run(&graph_at([&x], |[x]| [cumprod(x, 0), cummax(x, 0), cumlogsumexp(x, 0)]), &[&x]);
        assert_close(
            &got,
            &[running(|a, b| a * b), running(f64::max), running(|a, b| (a.exp() + b.exp()).ln())],
        );
    }
}

#[test]
fn a_running_product_overflows_only_where_its_result_does() -> Result<()> {
    let last = |x: Vec<f64>| cumprod(Eager::from(vector(&x)), 0).at(-1).item::<f64>();
    approx::assert_relative_eq!(last(vec![1e-300, 1.0, 1e200, 1e200])?, 1e100, max_relative = 1e-14);
    assert_eq!(last([vec![0.0], vec![10.0; 2000]].concat())?, 0.0);
    assert_eq!(last(vec![10.0; 2000])?, f64::INFINITY);
    Ok(())
}

#[test]
fn the_slopes_of_a_running_product_hold_where_it_leaves_the_range() -> Result<()> {
    let (mut rng, ty) = (Pcg64::seed_from_u64(1), Type::f32([6]));
    let both = compile((&ty, &ty), |(x, seed)| {
        [vjp(x, seed, |x| cumprod(x, 0)).1, jvp(x, seed, |x| cumprod(x, 0)).1]
    })?;
    let factors = [0.0, 1e-42, 1e-30, 1e-20, 1e-3, 0.7, 1.0, 1e10, 1e30, 3e38_f32];
    for _ in 0..2000 {
        let [x, seed] = [&factors[..], &[0.0, 0.0, 1e-3, 1.0]]
            .map(|choices| Tensor::from_iter((0..6).map(|_| *choices.choose(&mut rng).unwrap())));
        let (got, x, seed) = (both.run((&x, &seed))?.map(|got| reals(&got)), reals(&x), reals(&seed));
        // Double precision has room for these products.
        let slope = |i: usize, j: usize| (0..=i).filter(|&k| k != j).map(|k| x[k]).product::<f64>();
        for at in 0..6 {
            let reverse: f64 = (at..6).map(|i| seed[i] * slope(i, at)).sum();
            let forward: f64 = (0..=at).map(|j| seed[j] * slope(at, j)).sum();
            for (got, want) in [(got[0][at], reverse), (got[1][at], forward)] {
                let is_right = got == f64::from(want as f32) || (got - want).abs() < 1e-5 * want + 1e-40;
                assert!(is_right, "element {at} is {got}, not {want}, at {x:?} for {seed:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_running_product_has_its_second_derivatives_at_zeros_and_ignores_an_unread_nan() {
    let x = vector(&[2.0, 0.0, 3.0, 0.0, f64::NAN]);
    let last = |x: Var| cumprod(x, 0).at(3);
    let mut want = [0.0; 25];
    (want[5 + 3], want[15 + 1]) = (6.0, 6.0);
    let got = run_reals(&graph_at([&x], |[x]| (grad(x, last), hessian(x, last))), &[&x]);
    assert_eq!(got, [&[0.0; 5][..], &want]);

    for x in [[1e20_f32, 1e-20], [1e-25, 1e25]].map(Tensor::from) {
        let got = run_reals(&graph_at([&x], |[x]| hessian(x, |x| cumprod(x, 0).at(1))), &[&x]);
        approx::assert_relative_eq!(got[0][..], [0.0, 1.0, 1.0, 0.0][..], max_relative = 1e-6);
    }
    assert!(slopes(&[1.0, 1.0, f64::NAN], &[f64::INFINITY, 0.0, 1.0], |x| cumprod(x, 0))[0].is_nan());
    assert!(slopes(&[1.0, 1e-300, 1e-300, f64::NAN], &[1.0; 4], |x| cumprod(x, 0))[0].is_nan());
}

#[test]
fn a_product_with_one_tiny_factor_has_its_second_derivatives() {
    let x = Tensor::from([1e-36_f32, 4000.0, 4000.0]);
    let got = run_reals(&graph_at([&x], |[x]| hessian(x, |x| reduce_prod(x, [0]))), &[&x]).remove(0);
    assert_eq!([got[1], got[2], got[3], got[6]], [4000.0; 4]);
}

#[test]
fn ties_in_a_running_maximum_split_the_slope_evenly() {
    assert_eq!(
        slopes(&[2.0, 2.0, 1.0, 2.0, 3.0], &[0.0, 0.0, 2.0, 3.0, 1.0], |x| cummax(x, 0)),
        [2.0, 2.0, 0.0, 1.0, 1.0]
    );
    assert_eq!(
        slopes(&[1.0, 2.0, 0.0], &[1.0, 1.0, f64::INFINITY], |x| cummax(x, 0)),
        [1.0, f64::INFINITY, 0.0]
    );
}

#[test]
fn a_running_logsumexp_has_exact_slopes_at_masks_and_large_offsets() {
    let mask = f64::NEG_INFINITY;
    assert_eq!(
        slopes(&[mask, mask, 4e15, mask, 4e15], &[1.0; 5], |x| cumlogsumexp(x, 0)),
        [0.0, 0.0, 2.5, 0.0, 0.5]
    );
}

#[test]
fn sorting_along_an_inner_axis_orders_each_line() {
    let x = wave(&Type::f64([2, 30, 19]));
    let graph = graph_at([&x], |[x]| (sort(x, 1), sort(x.transpose([0, 2, 1]), 2).transpose([0, 2, 1])));
    let sorted = run(&graph, &[&x]);
    assert_eq!(sorted[0], sorted[1]);
    assert!(reals(&sorted[0]).into_iter().step_by(19).take(30).is_sorted());
}

#[test]
fn top_k_takes_nan_first_and_keeps_ties_in_order() -> Result<()> {
    let x = Eager::from(vector(&[0.0, 3.0, f64::NAN, -0.0, 3.0, 0.0]));
    assert_eq!(top_k(&x, 5, 0).1.tensor()?, [2_i64, 1, 4, 0, 3].into());
    assert_eq!(
        argsort(Eager::from(Tensor::from([i64::MAX, i64::MIN, i64::MAX - 1])), 0).tensor()?,
        [1_i64, 2, 0].into()
    );
    Ok(())
}

#[test]
fn narrow_elements_sort_as_wide_ones_do() -> Result<()> {
    let next = 1.0_f32.next_up();
    let reals = [f32::NAN, next, f32::INFINITY, 1.0, 0.0, -1e-45, -0.0, 1e-45, -next, -1.0, f32::MIN, next];
    for x in [reals.into(), [i32::MAX, 0, i32::MIN, -1, 1, 0].into(), Tensor::from([u32::MAX, 1, 0, 1 << 31])]
    {
        let orders = |x: Tensor| {
            Ok::<_, primula::Error>([
                argsort(Eager::from(&x), 0).tensor()?,
                top_k(Eager::from(x), 3, 0).1.tensor()?,
            ])
        };
        assert_eq!(orders(x.clone())?, orders(x.convert(DType::F64)?)?);
    }
    Ok(())
}

#[test]
fn a_search_counts_the_elements_below() -> Result<()> {
    let (all, x) = ([1.0, 2.0, 2.0, 2.0, 5.0, 7.0, f64::NAN], [0.0, 1.0, 2.0, 3.0, 7.0, 9.0, f64::NAN]);
    for n in 0..=all.len() {
        let below = |x: f64| all[..n].iter().filter(|y| y.total_cmp(&x).is_lt()).count() as i64;
        assert_eq!(searchsorted(Eager::from(vector(&all[..n])), vector(&x)).tensor()?, x.map(below).into());
    }
    Ok(())
}

#[test]
fn long_products_of_factors_near_one_do_not_drift() -> Result<()> {
    let x = Tensor::from_fn([60_000], |at| 1.0 + 1e-4 * ((at[0] * at[0]) as f64).sin() as f32)?;
    let exact = reals(&x).iter().product::<f64>();
    let results = compile(&x, |x| {
        let (product, slopes) = value_and_grad(x, |x| reduce_prod(x, [0]));
        let (last, running_slopes) = value_and_grad(x, |x| cumprod(x, 0).at(-1));
        [product, slopes.at(7) * x.at(7), last, running_slopes.at(7) * x.at(7)]
    })?;
    for result in results.run(&x)? {
        approx::assert_relative_eq!(reals(&result)[0], exact, max_relative = 2e-5);
    }
    Ok(())
}

#[test]
fn a_recurrence_forgets_an_overflow_at_a_zero() -> Result<()> {
    let last = |a: Vec<f32>, b: Vec<f32>| {
        primula::ops::linear_recurrence(Eager::from(Tensor::from(a)), Tensor::from(b), 0).at(-1).item::<f32>()
    };
    assert_eq!(last([vec![2.0; 511], vec![0.0]].concat(), vec![1.0; 512])?, 1.0);
    assert_eq!(last(vec![2.0; 512], [vec![0.0; 508], vec![1.0; 4]].concat())?, 15.0);
    Ok(())
}
