//! What shares a loop or a nest, and what is never stored.

use primula::prelude::*;

use crate::support::*;

/// The steps that take real time, leaving out scalars.
fn steps(graph: &Graph) -> Vec<String> {
    let inputs = Vec::from_iter(graph.input_types().iter().map(wave));
    let profile = graph.compile().unwrap().profile(&Vec::from_iter(&inputs)).unwrap();
    profile
        .steps
        .into_iter()
        .map(|step| step.description)
        .filter(|text| !text.starts_with("scalars"))
        .collect()
}

/// The memory that a tape needs beyond its outputs, as a share of its first input.
fn overhead(graph: &Graph) -> f64 {
    let bytes = |ty: &Type| 8 * ty.shape().size();
    let outputs: usize = graph.output_types().iter().map(bytes).sum();
    (peak_memory(graph) - outputs) as f64 / bytes(&graph.input_types()[0]) as f64
}

fn gradient(shape: &[usize], loss: impl FnOnce(Var) -> Var) -> Graph {
    trace([Type::f64(shape)], |[x]| loss(x)).unwrap().value_and_grad(&[0]).unwrap()
}

fn rosenbrock(x: Var) -> Var {
    let n = x.shape()[0];
    let (head, tail) = (slice(x, [0], [n - 1], [1]), slice(x, [1], [n], [1]));
    sum(100.0 * integer_pow(tail - head * head, 2) + integer_pow(1.0 - head, 2))
}

#[test]
fn a_reduction_that_is_broadcast_back_goes_row_by_row() {
    let rowwise: [fn(Var) -> Var; 5] = [
        |x| softmax(x, 1),
        |x| log_softmax(x, 1),
        |x| layer_norm(x, 1, 1e-5),
        |x| rms_norm(x, 1, 1e-5),
        |x| x / reshape(reduce_max(x, [1]), [x.shape()[0], 1]),
    ];
    for function in rowwise {
        let graph = gradient(&[1000, 300], |x| sum(sin(function(x * x))));
        assert_eq!(steps(&graph).len(), 1, "{:#?}", steps(&graph));
        assert!(overhead(&graph) < 0.1, "{:?}", graph.compile());
    }
}

#[test]
fn a_nest_that_cannot_be_cut_still_finishes_each_reduction_in_time() {
    let x = wave(&Type::f64([35, 6]));
    // The reshape has 7 rows, and the runs of the transpose that it copies allow only 6.
    let graph = graph_at([&x], |[x]| exp(reduce_sum(reshape(transpose(x, [1, 0]), [7, 30]), [1]) / 30.0));
    run(&graph, &[&x]);
}

#[test]
fn slices_and_pads_are_loads() {
    for (n, options) in back_ends(100_000, 1_000_000) {
        let graph = gradient(&[n], rosenbrock);
        assert_eq!(steps(&graph).len(), 1, "{:#?}", steps(&graph));
        let (tape, outputs) = (graph.compile_with(&options).unwrap(), 8 * (1 + n));
        assert!(tape.peak_memory() - outputs < 8 * n / 100, "{tape}");
    }

    let joined =
        trace([Type::f64([300, 300])], |[x]| sum(tanh(concatenate([x, pad(x, [1, 0], [-1, 5], [0, 0])], 1))))
            .unwrap();
    assert!(overhead(&joined) < 0.05, "{:?}", joined.compile());
}

#[test]
fn the_gradient_of_many_slices_takes_one_array() {
    let loss = |x: Var, width: usize| {
        let rows =
            Vec::from_iter((0..x.shape()[0] - width).map(|at| slice(x, [at, 0], [at + width, 3], [1, 1])));
        rows.windows(2).map(|pair| sum(real(pair[0] * pair[1]))).fold(sum(real(x * x)), |a, b| a + b)
    };
    for (dtype, width) in [(DType::F64, 1), (DType::F32, 3), (DType::C64, 2)] {
        let x = wave(&Type::new(dtype, [60, 3]));
        run(&graph_at([&x], |[x]| loss(x, width)).grad(&[0]).unwrap(), &[&x]);
    }
    assert!(overhead(&gradient(&[1000, 3], |x| loss(x, 1))) < 10.0);
}

#[test]
fn the_gradient_of_a_filter_does_not_store_each_tap() {
    let graph = gradient(&[50_030], |x| {
        let taps = (0..31).map(|tap| slice(x, [tap], [tap + 50_000], [1]) * (tap as f64 + 0.5));
        sum(tanh(taps.reduce(|a, b| a + b).unwrap()))
    });
    assert!(overhead(&graph) < 5.0, "{}", overhead(&graph));
}

#[test]
fn transposes_go_by_tiles_at_any_extents() {
    for shape in [[64, 96], [40, 24], [33, 64], [31, 37]] {
        let x = wave(&Type::f32(shape));
        let graph = graph_at([&x], |[x]| {
            let y = transpose(x, [1, 0]);
            (
                reduce_sum(y, [0]),
                reduce_max(y, [1]),
                y * iota(DType::F32, y.shape(), 1),
                sum(y * reshape(x, y.shape())),
            )
        });
        run(&graph, &[&x]);
    }
}

#[test]
fn a_short_axis_is_unrolled_wherever_it_is() {
    let n = 400;
    let last = gradient(&[n, 3], |p| sum(exp(-reduce_sum_squares(reshape(p, [n, 1, 3]) - p, [2]))));
    let first = gradient(&[3, n], |p| {
        sum(exp(-reduce_sum_squares(reshape(p, [3, n, 1]) - reshape(p, [3, 1, n]), [0])))
    });
    for graph in [last, first] {
        assert!(peak_memory(&graph) < 8 * n * n / 4, "{:?}", graph.compile());
    }
}

#[test]
fn a_gathered_gradient_is_added_in_place() {
    let labels = Tensor::new([500, 1], Vec::from_iter((0..500).map(|row| row * 7 % 400))).unwrap();
    let graph = gradient(&[500, 400], |z| sum(logsumexp(z, 1)) - sum(gather(z, &labels, 1)));
    assert!(overhead(&graph) < 0.1, "{:?}", graph.compile());
}

#[test]
fn a_product_reads_and_writes_through_views() {
    let z = wave(&Type::c64([2, 12, 12]));
    let functions: [fn(Var) -> Var; 4] = [
        |z| transpose(matmul(conj(z), transpose(conj(z), [0, 2, 1])), [0, 2, 1]),
        |z| einsum([z, conj(z)], "bij,bjk->ibk"),
        |z| concatenate([matmul(z, z), transpose(matmul(conj(z), z), [0, 2, 1])], 2),
        |z| pad(matmul(z, conj(z)), [0, 1, 2], [1, 0, 3], [0, 1, 0]),
    ];
    for function in functions {
        let graph = graph_at([&z], |[z]| function(z));
        assert!(steps(&graph).iter().all(|step| step.starts_with("gemm")), "{:#?}", steps(&graph));
        run(&graph, &[&z]);
    }
}

#[test]
fn a_tiny_graph_is_one_run_of_scalars() {
    let graph =
        gradient(&[3, 3], |a| sum(integer_pow(matmul(a, transpose(a, [1, 0])), 2)) * reduce_max(a, [0, 1]));
    let listing = graph.compile().unwrap().to_string();
    assert!(
        listing.matches("scalars").count() == 1 && !listing.contains("loop") && !listing.contains("gemm"),
        "{listing}"
    );
}

#[test]
fn memory_does_not_follow_the_number_of_branches() {
    let branches: [fn(Var, f64) -> Var; 3] = [
        |y, k| matmul(tanh(y + k), y),
        |y, k| exp(y * k) / sum(exp(y * k)),
        |y, k| transpose(sin(y + k), [1, 0]),
    ];
    for branch in branches {
        let overhead = |count: u32| {
            let total = |x| (1..=count).map(|k| branch(exp(x), k.into())).reduce(|a, b| a + b).unwrap();
            overhead(&trace([Type::f64([64, 64])], |[x]| total(x)).unwrap())
        };
        assert!(
            overhead(200) < 30.0,
            "{} arrays for 200 branches, and {} for 20",
            overhead(200),
            overhead(20)
        );
    }
}

/// A product that fused with a sum in one loop and not in another would differ from its own maximum.
#[test]
fn a_value_has_the_same_bits_in_every_loop() {
    let scores: [fn(Var) -> Var; 4] = [
        |x| x * 1e9,
        |x| x * x * 1e9 + x,
        |x| x * 0.3 - (x * 0.7) * x,
        |x| pad(sin(x) * 1e9, [0, 1], [0, 1], [0, 0]),
    ];
    for (dtype, score) in
        [DType::F32, DType::F64].into_iter().flat_map(|dtype| scores.map(|score| (dtype, score)))
    {
        let x = wave(&Type::new(dtype, [70, 50]));
        let graph = graph_at([&x], |[x]| {
            let (y, columns) = (score(x), score(x).shape()[1]);
            let gaps = y - reshape(reduce_max(y, [1]), [70, 1]);
            let shifted = slice(y, [1, 0], [70, columns], [1, 1]);
            let peaks = slice(reduce_max(y, [1]), [1], [70], [1]);
            (reduce_max(gaps, [1]), reduce_max(transpose(shifted, [1, 0]) - peaks, [0]))
        });
        for options in every_option() {
            let gaps = graph.compile_with(&options).unwrap().run(&[&x]).unwrap();
            assert!(gaps.iter().flat_map(reals).all(|gap| gap == 0.0), "{options:?}: {gaps:?}");
        }
    }
}

#[test]
fn a_profile_names_what_fused_and_what_moved() {
    let x = wave(&Type::f32([64, 64]));
    let tape = graph_at([&x], |[x]| sum(tanh(matmul(x, x)) * x)).compile().unwrap();
    let profile = tape.profile(&[&x]).unwrap();
    let summary =
        Vec::from_iter(profile.steps.iter().map(|step| (&step.ops[..], step.bytes_read, step.bytes_written)));
    assert_eq!(summary, [(&["dot_general"][..], 16384, 16384), (&["tanh", "mul", "reduce_sum"], 32768, 4)]);
    assert!(profile.steps.iter().all(|step| !step.time.is_zero()));
    let text = profile.to_string();
    assert!(text.contains("16.0 KiB") && text.contains("gemm of 64×64 by 64×64"), "{text}");
    assert_fails(tape.profile(&[]), &["profile: expected 1 input"]);
}

#[test]
fn a_sum_over_a_stencil_shares_a_loop_with_its_gradient() {
    for (dtype, reach, n) in [(DType::F64, 1, 70_001), (DType::F32, 3, 66_000), (DType::C32, 2, 66_003)] {
        let x = wave(&Type::new(dtype, [n]));
        let loss = graph_at([&x], |[x]| {
            let (head, tail) = (slice(x, [0], [n - reach], [1]), slice(x, [reach], [n], [1]));
            sum(real((tail - head * head) * conj(tail)))
        });
        let graph = loss.value_and_grad(&[0]).unwrap();
        run(&graph, &[&x]);
        let listing = graph.compile().unwrap().to_string();
        let lengths =
            listing.split("loop ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap());
        assert_eq!(lengths.filter(|&length: &usize| length > n / 2).count(), 1, "{listing}");
    }
}

#[test]
fn a_product_is_written_in_the_order_in_which_it_is_read() {
    let [a, b, c] = [[40, 30], [30, 50], [50, 40]].map(|shape| wave(&Type::c64(shape)));
    let graph = graph_at([&a, &b, &c], |[a, b, c]| conj(transpose(matmul(a, b), [1, 0])) + c);
    run(&graph, &[&a, &b, &c]);
    let profile = graph.compile().unwrap().profile(&[&a, &b, &c]).unwrap();
    assert!(profile.to_string().contains("loop over [2000]"), "{profile}");
}

#[test]
fn single_precision_sums_of_rows_and_of_columns_do_not_drift() {
    for shape in [[1003, 1024], [203, 1025], [51, 3001]] {
        let x = Tensor::new(shape, vec![0.1_f32; shape[0] * shape[1]]).unwrap();
        let tape = graph_at([&x], |[x]| (reduce_sum(x, [0]), reduce_sum(x * x, [1]))).compile().unwrap();
        let exact = [0.1_f32.into(), f64::from(0.1_f32).powi(2)];
        for ((totals, terms), term) in tape.run(&[&x]).unwrap().iter().zip(shape).zip(exact) {
            assert!(
                reals(totals).iter().all(|total| (total / (term * terms as f64) - 1.0).abs() < 1e-6),
                "{totals:?}"
            );
        }
    }
}

#[test]
fn the_code_of_many_overlapping_sums_grows_as_their_number() {
    let lines = |lags: usize| {
        let graph = trace([Type::f32([200_000])], |[x]| {
            Vec::from_iter((1..=lags).map(|lag| (x.at(..200_000 - 2 * lag) * x.at(2 * lag..)).sum()))
        });
        graph.unwrap().compile().unwrap().to_string().lines().count()
    };
    assert!(lines(160) < 5 * lines(40));
}
