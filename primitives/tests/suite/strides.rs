//! Loops over arrays that are not contiguous: in whatever order the tape visits them, they agree with the reference interpreter.

use primula::CompileOptions;
use primula::prelude::*;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

fn tolerance(dtype: DType) -> f64 {
    if dtype == DType::F32 { 1e-5 } else { 1e-13 }
}

fn pairs(dtypes: &[DType], lengths: &[usize]) -> Vec<(DType, usize)> {
    dtypes.iter().flat_map(|&dtype| lengths.iter().map(move |&length| (dtype, length))).collect()
}

fn listing(graph: &Graph) -> String {
    graph.compile_with(&CompileOptions::new()).unwrap().to_string()
}

/// Every other element of the last axis, from `first` on.
fn alternate(x: Var, first: usize) -> Var {
    let (mut start, mut step) = (vec![0; x.rank()], vec![1; x.rank()]);
    (start[x.rank() - 1], step[x.rank() - 1]) = (first, 2);
    slice(x, start, x.shape().to_vec(), step)
}

#[test]
fn rows_that_are_transposed_after_a_reduction_agree() {
    let mut rng = Pcg64::seed_from_u64(0);
    for _ in 0..12 {
        let inner = (0..rng.random_range(2..=4)).map(|_| *[2, 3, 9, 17].choose(&mut rng).unwrap());
        let shape = Vec::from_iter([3].into_iter().chain(inner));
        let (rank, mut order) = (shape.len(), Vec::from_iter(0..shape.len()));
        order[1..].shuffle(&mut rng);
        let x = wave(&Type::new(*[DType::F32, DType::F64].choose(&mut rng).unwrap(), &shape[..]));
        let graph = graph_at([&x], |[x]| {
            let peak = x.keeping(Vec::from_iter(1..rank), Methods::reduce_max);
            ((x - peak).exp().transpose(order.clone()), (x * peak).transpose(order).sin())
        });
        run_within(&graph, &[&x], tolerance);
    }
}

#[test]
fn a_loop_of_a_nest_runs_along_the_axis_that_most_of_its_arrays_do() {
    let x = wave(&Type::f32([6, 5, 40]));
    let graph =
        graph_at([&x, &x], |[x, y]| ((x - x.keeping([1, 2], Methods::reduce_max)) * y).transpose([0, 2, 1]));
    let listing = listing(&graph);
    assert!(
        listing.contains("input 0 <- a0\n      input 1") && listing.contains("6×200, 5×1, 40×5]"),
        "{listing}"
    );
    run(&graph, &[&x, &x]);
}

#[test]
fn even_and_odd_elements_are_read_and_interleaved_at_every_length() {
    for (dtype, length) in pairs(&[DType::F32, DType::F64, DType::I32], &[7, 8, 16, 17, 45]) {
        let x = tabulate(&Type::new(dtype, [3, 2 * length]), |at| (at as f64).into());
        let graph = graph_at([&x], |[x]| {
            let (even, odd) = (alternate(x, 0), alternate(x, 1));
            stack([even + odd, odd * even], 2)
        });
        let evens = (0..3 * length).map(|at| (2 * at) as f64);
        let expected = Vec::from_iter(evens.flat_map(|even| [2.0 * even + 1.0, even * (even + 1.0)]));
        assert_eq!(run_reals(&graph, &[&x])[0], expected);
    }
}

#[test]
fn one_total_takes_many_rows_with_gaps_between_them() {
    for (dtype, width) in pairs(&[DType::F32, DType::F64], &[5, 16, 32, 37]) {
        let x = tabulate(&Type::new(dtype, [3, 21, 40]), |at| ((at % 40) as f64 - (at / 840) as f64).into());
        // The rows with a weight of zero are skipped, and the last row is one of them.
        let w = tabulate(&Type::new(dtype, [21, 1]), |at| ((at % 2) as f64).into());
        let scales = wave(&Type::new(dtype, [3, 1, 1]));
        let graph = graph_at([&x, &w, &scales], |[x, w, scales]| {
            let part = x.at((.., .., ..width));
            (grad(scales, |scales| (scales * part * w).sum()), part.reduce_min([1, 2]))
        });
        let row = |matrix: usize| (width * (width - 1) / 2) as f64 - (matrix * width) as f64;
        assert_eq!(
            run_reals(&graph, &[&x, &w, &scales]),
            [[0, 1, 2].map(|at| 10.0 * row(at)), [0.0, -1.0, -2.0]]
        );
    }
}

#[test]
fn a_long_sum_does_not_join_a_loop_of_short_runs_that_it_does_not_need() {
    let x = wave(&Type::f32([100, 6, 6]));
    let graph = graph_at([&x], |[x]| (2 * x.transpose([0, 2, 1]), x.powi(2).sum()));
    let listing = listing(&graph);
    assert!(listing.matches("loop 3600").count() == 2, "{listing}");
    run_within(&graph, &[&x], tolerance);
}

#[test]
fn tapes_that_share_code_keep_their_own_extents() -> Result<()> {
    // Rows whose lengths differ by whole groups of lanes run the same functions.
    let cases = (1..8).map(|step| {
        let inputs = [wave(&Type::f32([3 + step, 5 + 64 * step])), wave(&Type::f32([5 + 64 * step]))];
        let graph = trace(inputs.each_ref().map(Tensor::ty), |[x, w]| {
            (x * w).softmax(1).at((.., 2..)).reduce_max([1]).sum()
        })?;
        let graph = graph.value_and_grad(&[0, 1])?;
        Ok((graph.compile()?, graph.interpret(&inputs.each_ref())?, inputs))
    });
    // The first tape assembled the code, and is dropped before the others run.
    for (tape, expected, inputs) in cases.collect::<Result<Vec<_>>>()? {
        for (got, expected) in tape.run(&inputs.each_ref())?.iter().zip(&expected) {
            approx::assert_relative_eq!(reals(got)[..], reals(expected)[..], epsilon = 1e-6);
        }
    }
    Ok(())
}
