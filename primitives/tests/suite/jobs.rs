//! No rayon job sees the state of another, although they share threads.

use std::cell::Cell;
use std::sync::mpsc;
use std::time::Duration;

use primula::prelude::*;
use rayon::prelude::*;

use crate::support::*;

/// Runs in a pool, and fails where that would hang.
fn in_time(threads: usize, test: impl FnOnce() + Send + 'static) {
    let (done, finished) = mpsc::channel();
    std::thread::spawn(move || {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(test);
        done.send(())
    });
    finished.recv_timeout(Duration::from_secs(200)).unwrap();
}

/// A tape whose steps are cut into chunks for threads, and its input.
fn shared_work() -> (primula::Tape, Tensor) {
    let x = Tensor::from(vec![0.5_f32; 1 << 12]);
    (
        graph_at([&x], |[x]| x.sin().sum())
            .compile_with(&primula::CompileOptions::new().__miniature())
            .unwrap(),
        x,
    )
}

fn assert_records() {
    let w = Eager::leaf(1.0);
    (&w * 2 + &w).backward().unwrap();
    assert_eq!(w.grad().unwrap(), 3.0.into());
    assert_eq!(no_grad(|| &w + 1).item::<f64>().unwrap(), 2.0);
}

#[test]
fn a_thread_that_runs_a_tape_takes_no_other_job() {
    thread_local!(static IS_IN_TAPE: Cell<bool> = const { Cell::new(false) });
    in_time(4, || {
        let (tape, x) = shared_work();
        (0..400).into_par_iter().with_max_len(1).for_each(|_| {
            assert!(!IS_IN_TAPE.replace(true));
            tape.run(&[&x]).unwrap();
            IS_IN_TAPE.set(false);
        });
    });
}

/// An author's kernel that lets its thread run other jobs.
#[primitive]
fn yielding(x: In<f64>, y: Out<f64>) {
    shape!(x);
    transpose!(|ct| yielding(ct));
    rayon::yield_now();
    y.copy_from_slice(&x);
}

#[test]
fn jobs_in_a_parallel_iterator_keep_their_own_scopes() {
    in_time(4, || {
        let (tape, x) = shared_work();
        let work = || {
            tape.run(&[&x]).unwrap();
            yielding(Eager::from(Tensor::scalar(1.0))).item::<f64>().unwrap()
        };
        (0..150).into_par_iter().with_max_len(1).for_each(|job| match job % 3 {
            0 => assert!(!no_grad(|| Eager::leaf(1.0) * work()).requires_grad()),
            1 => assert_eq!(trace([Type::f64([])], |[x]| x + work()).unwrap().op_count(), 1),
            _ => assert_records(),
        });
    });
}

#[test]
fn a_job_that_runs_inside_a_kernel_sees_no_scope_around_it() {
    in_time(1, || {
        let work = || yielding(Eager::from(Tensor::scalar(1.0))).item::<f64>().unwrap();
        rayon::scope(|scope| {
            scope.spawn(|_| assert_records());
            no_grad(work);
            scope.spawn(|_| assert_records());
            trace([Type::f64([])], |[x]| x + work()).unwrap();
        });
    });
}

#[test]
fn jobs_share_a_jit_whose_closure_uses_the_pool() {
    for threads in [1, 4] {
        in_time(threads, || {
            let (tape, ones) = shared_work();
            let scaled = jit(move |x: Var| {
                tape.run(&[&ones]).unwrap();
                rayon::yield_now();
                x * (0..8).into_par_iter().sum::<i32>()
            });
            (0..8)
                .into_par_iter()
                .with_max_len(1)
                .for_each(|_| assert_eq!(scaled.run(Tensor::scalar(1.0)).unwrap(), 28.0.into()));
        });
    }
}
