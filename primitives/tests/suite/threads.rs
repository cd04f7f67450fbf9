//! A tape in a pool of threads, and many threads on one tape.

use std::collections::HashSet;
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Duration;

use approx::assert_relative_eq;
use primula::CompileOptions;
use primula::prelude::*;

use crate::support::*;

fn in_pool<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

#[track_caller]
fn assert_same_bits(tape: &primula::Tape, inputs: &[&Tensor]) {
    let alone = in_pool(1, || tape.run(inputs).unwrap());
    for threads in [2, 3, 7] {
        assert!(
            in_pool(threads, || tape.run(inputs).unwrap()) == alone,
            "{threads} threads differ on {tape}"
        );
    }
}

#[test]
fn loops_give_the_same_bits_on_any_number_of_threads() {
    for dtype in [DType::F32, DType::F64] {
        let (x, gain) = (wave(&Type::new(dtype, [301, 67])), wave(&Type::new(dtype, [67])));
        let loss = graph_at([&x, &gain], |[x, gain]| sum(exp(layer_norm(x, 1, 1e-5) * gain) * softmax(x, 0)));
        for options in every_option() {
            assert_same_bits(
                &loss.value_and_grad(&[0, 1]).unwrap().compile_with(&options).unwrap(),
                &[&x, &gain],
            );
        }
    }
}

#[test]
fn so_do_matrix_products() {
    let shapes: [(DType, &[usize], &[usize]); 8] = [
        (DType::F32, &[171, 600], &[600, 165]),
        (DType::F64, &[130, 1100], &[1100, 20]),
        (DType::F64, &[2, 3000], &[3000, 400]),
        (DType::C32, &[3, 100, 500], &[3, 500, 67]),
        (DType::C64, &[101, 530], &[530, 163]),
        (DType::F32, &[37, 2500], &[2500, 50]),
        (DType::C64, &[70, 110], &[110, 75]),
        (DType::F64, &[9, 60, 70], &[9, 70, 60]),
    ];
    for (dtype, left, right) in shapes {
        let [a, b] = [left, right].map(|shape| wave(&Type::new(dtype, shape)));
        assert_same_bits(&graph_at([&a, &b], |[a, b]| matmul(a, b)).compile().unwrap(), &[&a, &b]);
    }
}

static VISITORS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());

/// Notes each thread that runs it, and dawdles until two have.
#[primitive]
fn visit(x: f64) -> f64 {
    jvp!(zero);
    check!(skip);
    let mut visitors = VISITORS.lock().unwrap();
    visitors.push(thread::current().id());
    let is_alone = visitors.len() < 500 && visitors.iter().all(|&visitor| visitor == visitors[0]);
    drop(visitors);
    thread::sleep(Duration::from_millis(if is_alone { 20 } else { 0 }));
    x
}

#[test]
fn a_large_step_runs_in_the_pool_of_its_caller() {
    let x = wave(&Type::f64([300]));
    let map = graph_at([&x], |[x]| visit(x)).compile_with(&CompileOptions::new().__miniature());
    let all_pairs = graph_at([&x], |[x]| visit(x.expand_dims(1) - x).reduce_sum([1])).compile();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let members = HashSet::<_>::from_iter(pool.broadcast(|_| thread::current().id()));
    for tape in [map, all_pairs] {
        pool.install(|| tape.unwrap().run(&[&x])).unwrap();
        assert_eq!(HashSet::from_iter(VISITORS.lock().unwrap().drain(..)), members);
    }
}

#[primitive]
fn picky(x: f64) -> f64 {
    jvp!(zero);
    check!(skip);
    assert!(x >= 0.0, "{x} is negative");
    x
}

#[test]
fn the_first_failure_is_reported_and_the_tape_stays_usable() {
    for (length, options) in
        [1, 900].into_iter().flat_map(|length| every_option().map(|options| (length, options)))
    {
        let tape = trace([Type::f64([length])], |[x]| picky(picky(x) + 1.0))
            .unwrap()
            .compile_with(&options)
            .unwrap();
        let bad = vector(&Vec::from_iter((0..length).map(|at| (length / 2) as f64 - at as f64 - 0.5)));
        assert_fails(in_pool(3, || tape.run(&[&bad])), &["`picky`", "-0.5 is negative"]);
        assert_eq!(
            in_pool(3, || tape.run(&[&vector(&vec![1.0; length])])).unwrap(),
            [vector(&vec![2.0; length])]
        );
    }
}

#[test]
fn threads_share_a_tape_and_no_run_sees_another() {
    let tape = trace([Type::f64([2000])], |[x]| sum(pad(x + 1.0, [1], [1], [1]) / sum(x)))
        .unwrap()
        .compile()
        .unwrap();
    thread::scope(|scope| {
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

#[test]
fn the_independent_steps_of_a_loop_are_shared() {
    let xs = tabulate(&Type::f64([13, 40]), |at| if at / 40 % 4 == 3 { -1.0 } else { at as f64 }.into());
    let compile = |step: fn(Var) -> Var| {
        let graph = graph_at([&xs], |[xs]| scan((), xs, |(), x| ((), step(x).cumsum(0).sin())).1);
        graph.compile_with(&CompileOptions::new().__miniature()).unwrap()
    };
    let tape = compile(|x| x * x);
    assert!(tape.profile(&[&xs]).unwrap().to_string().contains("with independent steps"));
    assert_same_bits(&tape, &[&xs]);
    assert_fails(in_pool(3, || compile(picky).run(&[&xs])), &["step 3 of a scan", "-1 is negative"]);

    let [q, k, v] =
        [2, 3, 4].map(|scale| tabulate(&Type::f32([64, 2]), |at| f64::sin((scale * at) as f64).into()));
    let loss = graph_at([&q, &k, &v], |[q, k, v]| attention(q, k, v, false).sin().sum());
    assert_same_bits(
        &loss.grad(&[0, 1, 2]).unwrap().compile_with(&CompileOptions::new().__miniature()).unwrap(),
        &[&q, &k, &v],
    );
}

#[test]
fn jobs_that_compile_and_drop_tapes_share_their_code_safely() {
    use rayon::prelude::*;
    let job = |job: usize| {
        let columns = 5 + 64 * (2 + job % 7);
        let x = tabulate(&Type::f32([3, columns]), |at| ((at / columns) as f64).into());
        let tape = graph_at([&x], |[x]| (x * x + 1).reduce_sum([1])).compile().unwrap();
        assert_eq!(reals(&tape.run(&[&x]).unwrap()[0]), [1.0, 2.0, 5.0].map(|term| term * columns as f64));
    };
    in_pool(4, || (0..200).into_par_iter().for_each(job));
}
