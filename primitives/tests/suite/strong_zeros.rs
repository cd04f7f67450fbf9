//! A tangent or cotangent that is exactly zero stays zero, on every back end and to any order.

use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn ramp<V: Value>(x: V) -> V {
    x.gt(0).select(x.sqrt(), 0)
}

fn ramp_slope(x: f64) -> f64 {
    if x > 0.0 { 0.5 / x.sqrt() } else { 0.0 }
}

#[test]
fn an_unused_branch_is_silent_at_every_order() {
    let x = Tensor::scalar(-4.0);
    let mut graph = graph_at([&x], |[x]| x.gt(0).select(x * log(x) + sqrt(x), x * x * x));
    for expected in [48.0, -24.0, 6.0, 0.0] {
        let forward = run_reals(&graph.jvp(&[0]).unwrap(), &[&x, &Tensor::scalar(1.0)]);
        graph = graph.grad(&[0]).unwrap();
        assert_eq!((forward[1][0], run_reals(&graph, &[&x])[0][0]), (expected, expected));
    }

    let f = |x: Eager| x.gt(0).select(&x * x.ln() + x.sqrt(), &x * &x * &x);
    let third = grad(Eager::from(&x), |x| grad(x, |x| grad(x, f)));
    assert_eq!(third.item::<f64>().unwrap(), 6.0);
}

#[test]
fn it_is_silent_in_loops_batches_checkpoints_and_called_graphs() {
    let bent = |x: Var| x.gt(0).select(x.sqrt(), 3 * x);
    let called = trace([Type::f64([])], |[x]| bent(x)).unwrap();
    let x = Tensor::scalar(-4.0);
    let graph = graph_at([&x], |[x]| {
        let copies = broadcast_in_dim(x, [2], []);
        [
            grad(x, |x| scan(x, 0..2, |x, _| (bent(x), ())).0),
            grad(x, |x| checkpoint(|| bent(x))),
            grad(x, |x| called.call(x)[0]),
            vmap(copies, 0, |x| grad(x, bent)).sum(),
            vmap(copies, 0, |x| hessian(x, |x| x * bent(x))).sum(),
        ]
    });
    assert_eq!(run_reals(&graph, &[&x]).concat(), [9.0, 3.0, 3.0, 6.0, 12.0]);

    let leaf = Eager::leaf(-4.0);
    called.call(&leaf)[0].backward().unwrap();
    assert_eq!(leaf.grad().unwrap(), 3.0.into());
}

/// A loop first runs without its guards. Wherever that fails, it must run again, and count no term twice.
#[test]
fn one_masked_element_anywhere_leaves_the_others_and_their_sums_as_they_are() {
    for (rows, columns) in [(1, 3), (1, 45), (1, 1700), (5, 7), (6, 100)] {
        for dtype in [DType::F32, DType::F64] {
            let ty = Type::new(dtype, [rows, columns]);
            let graph = trace([ty.clone()], |[x]| {
                let slopes = grad(x, |x| ramp(x).sum());
                let totals =
                    (slopes.reduce_sum([0]), slopes.reduce_sum([1]), (slopes * x).sum(), x.reduce_sum([0]));
                (slopes, totals, slopes.reduce_max([1]))
            });
            let (graph, size) = (graph.unwrap(), rows * columns);
            for masked in [0, size / 3, size - 1] {
                let x = tabulate(&ty, |at| if at == masked { -1.0 } else { 1.0 + (at % 7) as f64 }.into());
                let expected = Vec::from_iter(reals(&x).into_iter().map(ramp_slope));
                approx::assert_relative_eq!(run_reals(&graph, &[&x])[0][..], expected[..], epsilon = 1e-7);
            }
        }
    }
}

#[primitive]
fn reject_nan(x: f64) -> f64 {
    jvp!(zero);
    check!(skip);
    assert!(!x.is_nan());
    x
}

#[test]
fn what_could_swallow_a_nan_sees_the_zero() {
    for length in [1, 2, 100] {
        let x = tabulate(&Type::f64([length]), |at| if at % 2 == 0 { -1.0 } else { 4.0 }.into());
        let readers: [fn(Var) -> Var; 5] = [
            |slope| slope.abs().lt(0.1),
            |slope| convert(slope + 3, DType::I32),
            |slope| pow(1.0, slope) + bitcast(slope.abs(), DType::I64),
            |slope| slope.lt(0.1).select(1.0, slope),
            |slope| reject_nan(slope),
        ];
        for reader in readers {
            let expected = vector(&Vec::from_iter(reals(&x).into_iter().map(ramp_slope)));
            let wanted = graph_at([&expected], |[slope]| reader(slope)).interpret(&[&expected]).unwrap();
            assert_eq!(run(&graph_at([&x], |[x]| reader(grad(x, |x| ramp(x).sum()))), &[&x]), wanted);
        }
    }
}

#[test]
fn a_zero_coefficient_is_not_strong_and_values_keep_their_nan() {
    let graph = trace([Type::f64([]), Type::f64([])], |[x, c]| x * c).unwrap().jvp(&[0]).unwrap();
    let at = |numbers: [f64; 3]| format!("{:?}", run_reals(&graph, &numbers.map(Tensor::scalar).each_ref()));
    assert_eq!(at([1.0, 0.0, INF]), "[[0.0], [NaN]]");
    assert_eq!(at([0.0, INF, 0.0]), "[[NaN], [0.0]]");
    assert_eq!(at([1.0, NAN, 1.0]), "[[NaN], [NaN]]");
}

#[test]
fn a_jacobian_keeps_its_finite_entries() {
    let p = vector(&[-3.0, 2.0]);
    let power = graph_at([&p], |[p]| p.at(0).powf(p.at(1)));
    for jacobian in [power.jacfwd(&[0]), power.jacrev(&[0])] {
        assert_eq!(format!("{:?}", run_reals(&jacobian.unwrap(), &[&p])), "[[-6.0, NaN]]");
    }
    let x = vector(&[1.0, 0.0, 4.0]);
    let rows = graph_at([&x], |[x]| sqrt(x) + pad(x, [1], [-1], [0]));
    assert_eq!(run_reals(&rows.sparse_jacobian(&[0]).unwrap().graph, &[&x]), [[0.5, 1.0, INF, 1.0, 0.25]]);
}

/// Small integers, so that every sum is exact, among which a share are these others.
fn sprinkled(ty: &Type, others: &[f64], share: f64, rng: &mut Pcg64) -> Tensor {
    tabulate(ty, |_| match rng.random_bool(share) {
        true => others[rng.random_range(0..others.len())].into(),
        false => f64::from(rng.random_range(-3..4)).into(),
    })
}

#[test]
fn a_matrix_product_skips_just_the_terms_of_zero_tangents() {
    let rng = &mut Pcg64::seed_from_u64(1);
    for [m, k, n] in [[2, 3, 2], [1, 40, 9], [9, 70, 8], [5, 2100, 6]] {
        for dtype in [DType::F32, DType::F64] {
            let (left, right) = (Type::new(dtype, [m, k]), Type::new(dtype, [k, n]));
            let (t, c) = (
                sprinkled(&left, &[0.0], 0.6, rng),
                sprinkled(&right, &[INF, -INF, NAN], 2.0 / k as f64, rng),
            );
            let (tangents, coefficients) = (reals(&t), reals(&c));
            let expected = (0..m * n).map(|at| {
                let terms = (0..k).map(|i| (tangents[at / n * k + i], coefficients[i * n + at % n]));
                terms.filter(|&(t, _)| t != 0.0).fold(0.0, |total, (t, c)| total + t * c)
            });
            let expected = format!("{:?}", Vec::from_iter(expected));
            let graph = graph_at([&t, &c], |[t, c]| {
                let flipped = jvp(t, t, |x| matmul(transpose(c, [1, 0]), transpose(x, [1, 0]))).1;
                [
                    jvp(t, t, |x| x.matmul(c)).1,
                    transpose(flipped, [1, 0]),
                    vmap(t, 0, |t| jvp(t, t, |x| x.matmul(c)).1),
                ]
            });
            for got in run_reals(&graph, &[&t, &c]) {
                assert_eq!(
                    format!("{:?}", Vec::from_iter(got.iter().map(|x| x + 0.0))),
                    expected,
                    "{m}×{k}×{n}"
                );
            }
        }
    }
}

#[test]
fn a_row_of_missing_data_adds_nothing_to_the_first_two_derivatives() {
    for dtype in [DType::F64, DType::C64] {
        let (w, clean) = (wave(&Type::new(dtype, [9, 8])), complexes(&wave(&Type::new(dtype, [12, 9]))));
        let data = |missing: f64| {
            tabulate(&Type::new(dtype, [12, 9]), |at| if at / 9 == 5 { missing.into() } else { clean[at] })
        };
        let is_known = Tensor::from_fn([12, 1], |at| at[0] != 5).unwrap();
        let graph = graph_at([&w, &data(0.0)], |[w, x]| {
            let loss =
                |w: Var| real(select(&is_known, x.matmul(w).matmul(transpose(w, [1, 0])).powi(2), 0).sum());
            jvp(w, w, |w| grad(w, loss))
        });
        assert_close(&run(&graph, &[&w, &data(NAN)]), &run(&graph, &[&w, &data(0.0)]));
    }
}

#[primitive(residuals = input(2) | input(3))]
fn weighted<T: Real>(a: T, b: T, p: T, q: T) -> T {
    jvp!(|da, db, _, _| weighted(da, db, p, q));
    transpose!((a, b), |ct| (ct * p, ct * q));
    check!(skip);
    a.mul_add(p, b * q)
}

#[primitive(residuals = input(0))]
fn scalar_root(x: f64) -> f64 {
    vjp!(|ct| scalar_root_backward(x, ct));
    check!(x = 0.5..2.0);
    x.sqrt()
}

#[primitive]
fn scalar_root_backward(x: f64, ct: f64) -> f64 {
    jvp!(unsupported);
    transpose!(ct, unsupported);
    ct / (2.0 * x.sqrt())
}

#[primitive]
fn scaled_thrice(x: Var, factor: Var) -> Var {
    transpose!(x);
    transpose!(factor, unsupported);
    check!(skip);
    scan(x, 0..3, |x, _| (x * factor, ())).0
}

#[test]
fn an_outside_op_that_scales_a_tangent_in_its_own_kernel_is_guarded() {
    let x = vector(&[-1.0, 4.0]);
    let graph = graph_at([&x], |[x]| {
        let (first, root) = (Var::lift(vector(&[0.0, 1.0])), x.sqrt());
        [
            grad(x, |x| x.gt(0).select(scalar_root(x), 0).sum()),
            jvp((x, x), (first, 1 - first), |(a, b)| weighted(a, b, root, 5.0)).1,
            jvp(x, first, |x| scaled_thrice(x, root)).1,
        ]
    });
    assert_eq!(run_reals(&graph, &[&x]), [[0.0, 0.25], [5.0, 2.0], [0.0, 8.0]]);
}

#[test]
fn a_store_has_a_gradient_by_its_value_alone() {
    let (buffer, value) = (vector(&[1.0, 2.0, 3.0]), Tensor::scalar(5.0));
    let graph = graph_at([&buffer, &value], |[buffer, value]| store(buffer, 1, value).powi(2).sum());
    assert_eq!(run_reals(&graph.grad(&[1]).unwrap(), &[&buffer, &value]), [[10.0]]);
}

#[test]
fn a_gradient_lists_as_its_formula_and_a_constant_factor_needs_no_guard() {
    let slope = trace([Type::f64([100]), Type::f64([100])], |[x, ct]| vjp(x, ct, |x| x.sin()).1).unwrap();
    assert_eq!(slope.op_count(), 2, "{slope}");
    assert!(slope.compile().unwrap().to_string().contains("guard"));
    let scaled = trace([Type::f64([100]), Type::f64([100])], |[x, ct]| vjp(x, ct, |x| 3 * x / 7).1).unwrap();
    assert!(!scaled.compile().unwrap().to_string().contains("guard"));
}

#[test]
fn a_product_skips_the_zeros_around_the_cotangent_of_a_slice() {
    let (a, b) = (wave(&Type::f64([3, 60, 50])), wave(&Type::f64([3, 50, 70])));
    let graph = graph_at([&a, &b], |[a, b]| a.matmul(b).at((1.., 5..40, 60..)).sin().sum());
    let sliced = graph_at([&a, &b], |[a, b]| a.at((1.., 5..40)).matmul(b.at((1.., .., 60..))).sin().sum());
    let [got, want] = [graph, sliced].map(|graph| run(&graph.grad(&[0, 1]).unwrap(), &[&a, &b]));
    assert_close(&got, &want);
}
