//! Exact results at kinks, ties, infinities and refusals. The conformance cases hold more of each kind.

use approx::assert_relative_eq;
use primula::prelude::*;

use crate::support::*;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// The value, the JVP along ones, and the VJP of ones.
fn at(graph: &Graph, x: &[f64]) -> [Vec<f64>; 3] {
    let ones = |ty: &Type| tabulate(ty, |_| 1.0.into());
    let x = vector(x);
    let [value, jvp] = run_reals(&graph.jvp(&[0]).unwrap(), &[&x, &ones(&x.ty())]).try_into().unwrap();
    [value, jvp, run_reals(&graph.vjp(&[0]).unwrap(), &[&x, &ones(&graph.output_types()[0])]).remove(1)]
}

fn plain(function: impl FnOnce(Var) -> Var, x: &[f64]) -> [Vec<f64>; 3] {
    at(&graph_at([&vector(x)], |[x]| function(x)), x)
}

#[test]
fn ties_split_evenly() {
    assert_eq!(plain(|x| reduce_min(x, [0]), &[2.0, 1.0, 1.0, 1.0, 1.0])[2], [0.0, 0.25, 0.25, 0.25, 0.25]);
    assert_eq!(plain(|x| reduce_max(x, [0]), &[-INF, -INF])[2], [0.5, 0.5]);
    assert_eq!(plain(|x| minimum(x, 1.0), &[0.0, 1.0, 2.0])[1], [1.0, 0.5, 0.0]);
    assert_eq!(
        plain(|x| logaddexp(x, reverse(x, [0])), &[INF, -INF, INF]),
        [[INF, -INF, INF], [1.0; 3], [1.0; 3]]
    );
}

#[test]
fn the_first_extreme_or_nan_gives_the_index() {
    let x = Tensor::new([3, 3], vec![1.0, 5.0, 5.0, 2.0, NAN, NAN, -INF, -INF, -INF]).unwrap();
    assert_eq!(
        run_reals(&graph_at([&x], |[x]| (argmax(x, 1), argmin(x, 1))), &[&x]),
        [[1.0, 1.0, 0.0], [0.0, 1.0, 0.0]]
    );
}

#[test]
fn slopes_at_zero_are_zero_or_true() {
    assert_eq!(plain(|x| hypot(x, x), &[0.0]), [[0.0]; 3]);
    assert_eq!(plain(|x| abs(x * Complex::I) + real(sign(x * Complex::I)), &[0.0]), [[0.0]; 3]);
    assert_eq!(derivatives(|x| pow(x, 3.0), 0.0, 5), [0.0, 0.0, 6.0, 0.0, 0.0]);
    assert_eq!(derivatives(|x| integer_pow(x, 2), 0.0, 4), [0.0, 2.0, 0.0, 0.0]);
    assert_eq!(derivatives(|x| reduce_prod(broadcast_in_dim(x, [3], []), [0]), 0.0, 4), [0.0, 0.0, 6.0, 0.0]);
    assert_relative_eq!(derivatives(|x| logaddexp(x, 0.0), 0.0, 4)[..], [0.5, 0.25, 0.0, -0.125]);
}

#[test]
fn activations_reach_their_limits_at_infinity() {
    for activation in [relu, softplus, silu, gelu, gelu_tanh] {
        assert_eq!(plain(activation, &[-INF, INF]), [[0.0, INF], [0.0, 1.0], [0.0, 1.0]]);
        assert!(plain(activation, &[NAN])[0][0].is_nan());
    }
    assert_eq!(plain(tanh, &[-INF, INF]), [[-1.0, 1.0], [0.0; 2], [0.0; 2]]);
}

#[test]
fn a_masked_entry_has_no_weight_and_makes_no_nan() {
    assert_eq!(plain(|x| softmax(x, 0), &[-INF, -INF]), [[0.0; 2]; 3]);
    assert_eq!(plain(|x| logsumexp(x, 0), &[-INF, -INF]), [&[-INF][..], &[0.0], &[0.0; 2]]);
    assert_eq!(plain(|x| log_softmax(x, 0), &[-INF, 3.0]), [[-INF, 0.0], [0.0; 2], [1.0, -1.0]]);
    assert_eq!(plain(|x| logaddexp(x, 1.0), &[-INF]), [[1.0], [0.0], [0.0]]);
    let x = vector(&[-INF, 0.0, 0.0]);
    let hessian = graph_at([&x], |[x]| logsumexp(x, 0)).grad(&[0]).unwrap().jvp(&[0]).unwrap();
    assert_eq!(run_reals(&hessian, &[&x, &vector(&[1.0, 1.0, 0.0])])[1], [0.0, 0.25, -0.25]);
}

#[test]
fn many_updates_of_one_single_precision_element_do_not_drift() {
    for length in [1, 10_000, 100_000] {
        let (x, indices) = (Tensor::from(vec![0_f32; length]), Tensor::from(vec![0_u32; 100_000]));
        let gradient = graph_at([&x, &indices], |[x, at]| sum(0.1 * take(x, at, 0))).grad(&[0]).unwrap();
        assert_relative_eq!(run_reals(&gradient, &[&x, &indices])[0][0], 10_000.0, max_relative = 1e-7);
    }
}

#[test]
fn bad_axes_and_shapes_are_refused_by_name() {
    let refuses = |function: fn(Var) -> Var, parts: &[&str]| {
        assert_fails(trace([Type::f32([2, 3])], |[m]| function(m)), parts)
    };
    refuses(|m| softmax(m, 2), &["softmax(f32[2, 3], axis=2)", "axis 2 is out of range"]);
    refuses(|m| mean(m, [1, 1]), &["mean", "axis 1 is repeated"]);
    refuses(|m| reverse(m, [usize::MAX]), &["reverse", "out of range"]);
    refuses(|m| transpose(m, [0]), &["transpose", "`perm` has length 1, but the rank is 2"]);
    refuses(|m| extract_diag(m, 1, 1), &["extract_diag", "`axis_a` must come before `axis_b`"]);
    refuses(|m| dot_general(m, m, [(0, 0)], [(0, 0)]), &["dot_general", "axis 0 is repeated"]);
    refuses(|m| pad(m, [-2, 0], [-1, 0], [0, 0]), &["pad", "axis 0 would have the extent -1"]);
    refuses(|m| pad(m, [0, 0], [0, 0], [0, usize::MAX]), &["pad", "overflows"]);
    refuses(|m| reshape(m, [usize::MAX, usize::MAX]), &["reshape", "number of elements"]);
    refuses(
        |m| m + broadcast_in_dim(m, [1 << 31, 1 << 31, 2, 3], [2, 3]),
        &["broadcast_in_dim", "overflows"],
    );
    refuses(
        |m| dynamic_slice(m, Tensor::from(vec![0, 0]), [3, 1]),
        &["dynamic_slice", "a window of 3 does not fit"],
    );
    refuses(|m| take(m, m, 0), &["take", "not defined on f32"]);
    refuses(|m| rms_norm(m, 0, -1.0), &["rms_norm", "`eps` must not be negative"]);
    refuses(|m| softmax(convert(m, DType::I32), 0), &["softmax", "not defined on i32"]);
}

#[test]
fn a_huge_step_takes_one_element() {
    assert_eq!(
        plain(|x| slice(x, [1], [3], [usize::MAX]), &[1.0, 2.0, 3.0]),
        [&[2.0][..], &[1.0], &[0.0, 1.0, 0.0]]
    );
}

#[test]
fn an_index_out_of_range_is_an_error_in_the_gradient_too() {
    let x = vector(&[1.0, 2.0]);
    for index in [-1, 2, i64::MAX] {
        let at = Tensor::from(vec![index]);
        for read in [take, gather] {
            let loss = graph_at([&x, &at], |[x, at]| sum(read(x, at, 0)));
            for graph in [loss.grad(&[0]).unwrap(), loss] {
                assert_fails(
                    graph.compile().unwrap().run(&[&x, &at]),
                    &[&format!("index {index} is out of range for axis 0")],
                );
            }
        }
    }
}

#[test]
fn no_partial_product_overflows() {
    let periodic = Tensor::from([2_f32, 0.5].repeat(300));
    let graph = graph_at([&periodic], |[x]| reduce_prod(x, [0])).value_and_grad(&[0]).unwrap();
    assert_eq!(run_reals(&graph, &[&periodic]), [vec![1.0], [0.5, 2.0].repeat(300)]);
    assert_eq!(plain(|x| reduce_prod(x, [0]), &[0.0, 1e300, 1e300, 1e300])[0], [0.0]);
    assert_relative_eq!(
        plain(|x| reduce_prod(x, [0]), &[1e-200, 1e200, 1e-250, 1e100])[0][0],
        1e-150,
        epsilon = 0.0,
        max_relative = 1e-15
    );
}

#[test]
fn strong_products_have_true_derivatives_at_zero() {
    assert_eq!(derivatives(|x| strong_mul(x, strong_mul(x, x)), 0.0, 4), [0.0, 0.0, 6.0, 0.0]);
    assert_eq!(derivatives(|x| strong_div(x, 1.0 + x), 0.0, 3), [1.0, -2.0, 6.0]);
}

#[test]
fn an_infinite_tangent_at_a_masked_entry_makes_no_nan() {
    assert_eq!(plain(|p| softmax(log(p), 0), &[0.0, 1.0, 1.0])[1], [0.0; 3]);
    assert_eq!(plain(|p| logsumexp(log(p), 0), &[0.0, 1.0, 1.0])[1], [1.0]);
}

#[test]
fn slopes_do_not_cancel_beside_a_pole_or_a_dominant_entry() {
    let (z, one) =
        (Complex::new(1e-9, std::f64::consts::FRAC_PI_2 - 3e-8), Tensor::scalar(Complex::new(1.0, 0.0)));
    let point = Tensor::scalar(z);
    let slope = complexes(&run(&graph_at([&point], |[z]| tanh(z)).jvp(&[0]).unwrap(), &[&point, &one])[1])[0];
    assert!((slope * z.cosh() * z.cosh() - 1.0).norm() < 1e-14, "{slope}");
    // The slope of x / √(x² + eps) is eps / (x² + eps)^1.5.
    assert_relative_eq!(
        plain(|x| rms_norm(x, 0, 1e-30), &[2.0])[2][0],
        1.25e-31,
        epsilon = 0.0,
        max_relative = 1e-14
    );
}

#[test]
fn indices_and_updates_broadcast() {
    let column = |x: Var| reshape(x, [2, 1]);
    let at = |shape: [usize; 2], indices: &[i32]| Tensor::new(shape, indices.to_vec()).unwrap();
    let [value, _, vjp] = plain(|x| gather(column(x), at([1, 3], &[1, 1, 0]), 0), &[5.0, 7.0]);
    assert_eq!((value, vjp), (vec![7.0, 7.0, 5.0], vec![1.0, 2.0]));
    let [value, _, vjp] = plain(|x| gather(column(x), at([1, 2], &[0, 0]), 1), &[5.0, 7.0]);
    assert_eq!((value, vjp), (vec![5.0, 5.0, 7.0, 7.0], vec![2.0, 2.0]));
    let [value, _, vjp] = plain(|x| scatter_add(column(x), at([1, 2], &[0, 0]), sum(x), 1), &[5.0, 7.0]);
    assert_eq!((value, vjp), (vec![29.0, 7.0], vec![3.0, 3.0]));
    let [value, _, vjp] = plain(|x| index_add(x, Tensor::from(vec![1, 1, 1]), sum(x), 0), &[5.0, 7.0]);
    assert_eq!((value, vjp), (vec![5.0, 43.0], vec![4.0, 4.0]));
}

#[test]
fn a_complex_number_converts_by_its_real_part_and_has_a_logarithm_when_subnormal() {
    let z = Tensor::from(vec![Complex::new(0.0, 1.0), Complex::new(5e-324, 5e-324)]);
    let outputs = run_reals(&graph_at([&z], |[z]| (convert(z, DType::Bool), log(z))), &[&z]);
    assert_eq!(outputs[0], [0.0, 1.0]);
    assert_relative_eq!(outputs[1][1], -1073.5 * 2_f64.ln(), max_relative = 1e-15);
}

#[test]
fn a_negative_power_of_an_integer_is_its_truncated_quotient() {
    let power = |x: Tensor, n| run(&graph_at([&x], |[x]| integer_pow(x, n)), &[&x]).remove(0);
    assert_eq!(power([1, 2, 1 << 16, u32::MAX].into(), -2), [1_u32, 0, 0, 0].into());
    assert_eq!(power([1, -1, 1 << 16, i32::MIN].into(), -3), [1, -1, 0, 0].into());
}
