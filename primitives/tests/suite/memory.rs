//! What a run allocates, and what it does to the caller's tensors.

use allocation_counter::measure;
use primula::prelude::*;

use crate::support::*;

#[primitive(residuals = input(0))]
fn cube(x: f64) -> f64 {
    jvp!(|dx| dx * (3.0 * x * x));
    x * x * x
}

/// Gradients that between them have every kind of step but array kernels.
fn gradients() -> Vec<Graph> {
    let at = Tensor::from(vec![3, 1, 3, 0]);
    let losses: [&dyn Fn(Var) -> Var; 8] = [
        &|x| sum(scan(x, x, |y, row| (checkpoint(|| sin(y * row)), ())).0),
        &|x| capped_loop(9, sum(x), |y| compare(abs(y), 0.1, Comparison::Gt), |y| cube(sin(y))),
        &|x| sum(layer_norm(softmax(x, 1), 1, 1e-5) * reduce_max(x, [0])),
        &|x| sum(cube(pad(transpose(x, [1, 0]), [1, 2], [3, -1], [1, 0]))) * cube(sum(x)),
        &|x| sum(sin(cumsum(take(x, &at, 0), 1)) * sum(matmul(x, reduce_sum(x, [0])))),
        &|x| sum(sin(matmul(x, transpose(x, [1, 0])) / 99.0)),
        &|x| sum(exp(dynamic_slice(x, Tensor::from(vec![2, 1]), [3, 3]))),
        &|x| sum(x * convert(convert(x * 5.0, DType::I64) % 3, DType::F64)),
    ];
    let graphs = [[4, 4], [90, 70]]
        .into_iter()
        .flat_map(|shape| losses.map(|loss| trace([Type::f64(shape)], |[x]| loss(x))));
    graphs.map(|graph| graph.unwrap().value_and_grad(&[0]).unwrap()).collect()
}

#[test]
fn a_warm_run_allocates_only_its_outputs_and_run_into_nothing() {
    on_one_thread(|| {
        for (graph, options) in
            gradients().iter().flat_map(|graph| every_option().map(|options| (graph, options)))
        {
            let (tape, x) = (graph.compile_with(&options).unwrap(), wave(&graph.input_types()[0]));
            let expected = tape.run(&[&x]).unwrap();
            // The list, and for each tensor its elements and the count of its clones.
            assert_eq!(measure(|| drop(tape.run(&[&x]))).count_total, 5, "{tape}");

            let mut outputs = Vec::from_iter(tape.output_types().iter().map(wave));
            assert_eq!(measure(|| tape.run_into(&[&x], &mut outputs).unwrap()).count_total, 0, "{tape}");
            assert_eq!(outputs, expected);
        }
    });
}

#[test]
fn the_peak_that_a_tape_reports_is_what_a_first_run_takes() {
    on_one_thread(|| {
        let x = wave(&Type::f64([200, 300]));
        let graph = graph_at([&x], |[x]| {
            let y = (0..20).fold(x, |y, _| softmax(cumsum(transpose(exp(y), [1, 0]), 0), 1));
            (y, reduce_sum(y, [0]))
        });
        let tape = graph.compile().unwrap();
        let (reported, taken) =
            (tape.peak_memory() as f64, measure(|| drop(tape.run(&[&x]))).bytes_max as f64);
        assert!(
            (taken / reported - 1.0).abs() < 0.05 && reported < 4.5 * 8.0 * 60_000.0,
            "{reported} and {taken}"
        );
    });
}

#[test]
fn run_into_copies_an_output_that_is_not_computed_and_changes_no_clone() {
    let x = vector(&[1.0, 2.0]);
    let tape = graph_at([&x], |[x]| (x, vector(&[3.0, 4.0]), -x, reshape(-x, [2, 1]))).compile().unwrap();
    let mut outputs = tape.run(&[&x]).unwrap();
    let before = outputs.clone();
    let y = vector(&[5.0, 6.0]);
    tape.run_into(&[&y], &mut outputs).unwrap();
    assert_eq!(
        Vec::from_iter(outputs.iter().map(reals)),
        [[5.0, 6.0], [3.0, 4.0], [-5.0, -6.0], [-5.0, -6.0]]
    );
    assert_eq!(
        Vec::from_iter(before.iter().map(reals)),
        [[1.0, 2.0], [3.0, 4.0], [-1.0, -2.0], [-1.0, -2.0]]
    );
    assert_eq!(reals(&x), [1.0, 2.0]);
    assert_eq!(measure(|| tape.run_into(&[&x], &mut outputs).unwrap()).count_total, 0);
}

#[test]
fn run_into_refuses_outputs_of_other_types() {
    let x = vector(&[1.0, 2.0]);
    let tape = graph_at([&x], |[x]| -x).compile().unwrap();
    assert_fails(tape.run_into(&[&x], &mut []), &["run_into: expected 1 output, but got 0"]);
    assert_fails(
        tape.run_into(&[&x], &mut [vector(&[0.0])]),
        &["output 0 has type f64[2], but the tensor is f64[1]"],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn no_page_is_writable_and_executable() {
    let _tape = gradients()[5].compile().unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let permissions = Vec::from_iter(maps.lines().filter_map(|line| line.split(' ').nth(1)));
    assert!(
        permissions.contains(&"r-xp") && !permissions.iter().any(|bits| bits.starts_with("rwx")),
        "{maps}"
    );
}

#[test]
fn a_scatter_of_rows_has_totals_only_where_updates_meet() {
    let keys = Tensor::from_iter((0..300).map(|at| at * at % 499));
    for dtype in [DType::F32, DType::F64, DType::C32, DType::C64] {
        let shapes = [
            ([500, 24], [300, 24], 0),
            ([500, 24], [300, 1], 0),
            ([3, 5000], [3, 300], 1),
            ([5000, 1], [300, 1], 0),
        ];
        for (shape, rows, axis) in shapes {
            let [table, updates] = [shape, rows].map(|shape| wave(&Type::new(dtype, shape)));
            let inputs = [&table, &keys, &updates];
            let graph = graph_at(inputs, |[table, keys, updates]| index_add(table, keys, updates, axis));
            run(&graph, &inputs);
            assert!(
                peak_memory(&graph) < 2 * peak_memory(&graph_at([&table], |[table]| -table)),
                "{}",
                graph.compile().unwrap()
            );
        }
    }
    // Each of these terms is below the rounding of the first.
    let (table, keys) = (Tensor::from(vec![1e8_f32; 1000]), Tensor::from([[7; 8], [9; 8], [7; 8]]));
    let spread =
        |[table, keys]: [Var; 2]| index_add(table, broadcast_in_dim(keys.at((.., 0)), [3, 8], [0]), 1.0, 0);
    let got = run_reals(&graph_at([&table, &keys], spread), &[&table, &keys]).remove(0);
    assert_eq!(got[6..10], [1e8, 1e8 + 16.0, 1e8, 1e8 + 8.0]);
}
