//! What compiling does, and the edges of the tile loops.

use approx::assert_relative_eq;
use primula::prelude::*;

use crate::support::*;

fn wave(ty: &Type) -> Tensor {
    tabulate(ty, |at| Complex::new((at as f64).sin(), (at as f64 * 0.7).cos()) * 3.0)
}

fn listing(graph: &Graph) -> String {
    graph.compile().unwrap().to_string()
}

#[test]
fn a_value_and_its_gradient_are_one_loop_with_no_buffers() {
    let loss = trace(vec![Type::f32([5000]); 2], |v| sum(v[0] * (1.0 + erf(v[0])) * v[1])).unwrap();
    let listing = listing(&loss.value_and_grad(&[0]).unwrap());
    assert_eq!(listing.matches("loop").count(), 1, "{listing}");
    assert!(listing.ends_with("with 0 bytes of arrays between steps"), "{listing}");
}

#[test]
fn constants_fold_and_views_copy_nothing() {
    let graph = trace([Type::f64([20, 30])], |[x]| transpose(x, [1, 0]) * (exp(Tensor::scalar(0.0)) + 2.0));
    let expected = "tape(a0: f64[20, 30]) {
  a1 = loop 600 {
    input 0 <- a0[0; 30×1, 20×30]
    r0: f64 = input 0
    r1: f64 = 3.0
    r2: f64 = mul r0, r1
    a1 <- r2
  }
  return a1
} with 0 bytes of arrays between steps";
    assert_eq!(listing(&graph.unwrap()), expected);
}

#[test]
fn buffers_follow_what_is_live() {
    let graph = trace([Type::f64([20, 20])], |[w]| sum((0..50).fold(w, |h, _| tanh(matmul(h, w))))).unwrap();
    let peak = graph.compile().unwrap().peak_memory();
    assert!((2 * 3200..3 * 3200).contains(&peak), "{peak}");
}

#[test]
fn rewrites_keep_ieee_results() {
    let x = vector(&[f64::INFINITY, -0.0]);
    let graph = graph_at([&x], |[x]| (x * 0.0, x - x, x / x, 1.0 / (x + 0.0)));
    assert_eq!(
        format!("{:?}", run_reals(&graph, &[&x])),
        "[[NaN, -0.0], [NaN, 0.0], [NaN, NaN], [0.0, inf]]"
    );
}

#[test]
fn every_length_around_a_block_and_a_tile_works() {
    for dtype in [DType::F32, DType::F64, DType::C32] {
        for length in [0, 1, 2, 15, 16, 17, 31, 32, 33, 767, 768, 769, 1535, 1536, 1537, 3104] {
            let (x, k) = (wave(&Type::new(dtype, [length])), Tensor::scalar(0.5_f32));
            let graph = graph_at([&x, &k], |[x, k]| {
                let y = select(compare(real(x), k, Comparison::Lt), x * k + 1.0, reverse(x, [0]));
                (y, sum(y * y), compare(x, y, Comparison::Eq))
            });
            run(&graph, &[&x, &k]);
        }
    }
}

#[test]
fn many_values_can_be_live_at_once() {
    let x = wave(&Type::f64([700]));
    let graph = graph_at([&x], |[x]| {
        let terms = Vec::from_iter((0..100).map(|k| x + k));
        terms.iter().rev().zip(&terms).fold(x, |total, (a, b)| total + a * b)
    });
    run(&graph, &[&x]);
}

#[test]
fn an_output_may_be_an_input_a_constant_or_another_output() {
    let x = vector(&[1.0, 2.0]);
    let graph = graph_at([&x], |[x]| (x, vector(&[3.0, 4.0]), -x, reshape(-x, [2, 1]), -x));
    assert_eq!(run_reals(&graph, &[&x]), [[1.0, 2.0], [3.0, 4.0], [-1.0, -2.0], [-1.0, -2.0], [-1.0, -2.0]]);
}

#[test]
fn a_long_single_precision_sum_does_not_drift_along_either_axis() {
    let tenth = Tensor::scalar(0.1_f32);
    for (shape, axis) in [([300_000, 2], 0), ([2, 300_000], 1)] {
        let tape =
            graph_at([&tenth], |[x]| reduce_sum(broadcast_in_dim(x, shape, []), [axis])).compile().unwrap();
        assert_relative_eq!(reals(&tape.run(&[&tenth]).unwrap()[0])[..], [30_000.0; 2], max_relative = 1e-7);
    }
}

#[test]
fn nor_does_a_long_double_precision_sum_or_matrix_product() {
    let tenth = Tensor::scalar(0.1);
    let graph = graph_at([&tenth], |[x]| reduce_sum(broadcast_in_dim(x, [100_000, 2], []), [0]));
    assert_eq!(run_within(&graph, &[&tenth], |_| 0.0), [vector(&[10_000.0; 2])]);

    let (tenths, ones) =
        (Tensor::new([2, 300_001], vec![0.1_f32; 600_002]).unwrap(), Tensor::from(vec![1_f32; 300_001]));
    let tape = graph_at([&tenths, &ones], |[a, b]| matmul(a, b)).compile().unwrap();
    assert_relative_eq!(
        reals(&tape.run(&[&tenths, &ones]).unwrap()[0])[..],
        [30_000.1; 2],
        max_relative = 2e-5
    );
}

#[test]
fn matrix_products_read_strided_operands() {
    let views: [fn(Var) -> Var; 5] = [
        |x| x,
        |x| transpose(x, [0, 2, 1]),
        |x| reverse(x, [0, 1, 2]),
        |x| broadcast_in_dim(reshape(slice(x, [1, 2, 0], [2, 3, 9], [1; 3]), [9]), [2, 9, 9], [1]),
        |x| broadcast_in_dim(sum(x) / 100.0, [2, 9, 9], []),
    ];
    for dtype in [DType::F32, DType::F64, DType::C32, DType::C64] {
        let x = wave(&Type::new(dtype, [2, 9, 9]));
        for left in views {
            let graph = graph_at([&x], |[x]| views.map(|right| matmul(left(x), right(x))));
            assert_eq!(listing(&graph).matches("gemm").count(), 5);
            run(&graph, &[&x]);
        }
    }
}

#[test]
fn threads_share_a_tape_and_no_run_sees_another() {
    let tape = trace([Type::f64([2000])], |[x]| sum(pad(x + 1.0, [1], [1], [1]) / sum(x)))
        .unwrap()
        .compile()
        .unwrap();
    std::thread::scope(|scope| {
        for value in [1.0, 2.0, 4.0, 8.0] {
            let (tape, x) = (&tape, vector(&[value; 2000]));
            scope.spawn(move || {
                for _ in 0..10 {
                    let ratio: f64 = tape.run(&[&x]).unwrap()[0].item().unwrap();
                    assert_relative_eq!(ratio, (value + 1.0) / value, max_relative = 1e-12);
                }
            });
        }
    });
}
