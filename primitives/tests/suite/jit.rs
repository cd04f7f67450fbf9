//! Compiling once per signature.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use primula::Jit;
use primula::prelude::*;

use crate::support::*;

fn counted() -> (Jit<Tensor, Tensor>, Arc<AtomicUsize>) {
    let traces = Arc::new(AtomicUsize::new(0));
    let counter = traces.clone();
    let total = jit(move |x: Var| {
        counter.fetch_add(1, SeqCst);
        reduce_sum(x, [0])
    });
    (total, traces)
}

#[test]
fn the_least_recently_used_tape_makes_room() {
    let (total, traces) = counted();
    let total = total.with_cache_size(2);
    let counts = [1, 2, 1, 3, 1, 2].map(|n| {
        assert_eq!(total.run(vector(&vec![1.0; n])).unwrap(), Tensor::scalar(n as f64));
        traces.load(SeqCst)
    });
    assert_eq!(counts, [1, 2, 2, 3, 3, 4]);
    assert_eq!(total.run(Tensor::from(vec![1, 1])).unwrap(), Tensor::scalar(2));
}

#[test]
fn threads_compile_each_signature_once() {
    let (total, traces) = counted();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (1..6).for_each(|n| {
                    assert_eq!(reals(&total.run(vector(&vec![2.0; n])).unwrap()), [2.0 * n as f64])
                })
            });
        }
    });
    assert_eq!(traces.load(SeqCst), 5);
}

#[test]
fn an_error_leaves_it_usable() {
    let (total, _) = counted();
    assert_fails(total.run(Tensor::scalar(1.0)), &["reduce_sum(f64[]", "jit.rs"]);
    assert_fails(trace([Type::f64([])], |[x]| total.call(x)), &["reduce_sum(f64[]"]);
    assert_eq!(total.run(vector(&[1.0, 2.0])).unwrap(), Tensor::scalar(3.0));
}

#[test]
fn the_lengths_of_lists_are_part_of_a_signature() {
    let scaled =
        jit(|(xs, ks): (Vec<Var>, Vec<Var>)| Vec::from_iter(xs.iter().map(|x| x * ks.iter().sum::<Var>())));
    let numbers = [2.0, 3.0, 5.0].map(Tensor::scalar);
    assert_eq!(scaled.run(numbers.split_at(1)).unwrap(), [16.0.into()]);
    assert_eq!(scaled.run(numbers.split_at(2)).unwrap(), [10.0.into(), 15.0.into()]);
    let slope = compile(&numbers[0], |x| grad(x, |x| scaled.call((vec![x], vec![x, x]))[0])).unwrap();
    assert_eq!(slope.run(&numbers[0]).unwrap(), 8.0.into());
}

#[test]
fn a_failed_call_has_the_structure_that_the_closure_gave() {
    let rows = jit(|x: Var| Vec::from_iter((0..3).map(|row| x.at(row))));
    let results = rows.call(Eager::from(vector(&[1.0, 2.0])));
    assert_eq!(results.len(), 3);
    results.iter().for_each(|row| assert_fails(row.tensor(), &["2 is out of range"]));
}

#[test]
fn settings_of_zero_and_minus_zero_are_two_signatures() {
    #[derive(Clone, Tree)]
    struct Ray<T> {
        x: T,
        #[tree(setting)]
        ys: Vec<Option<f32>>,
    }

    let angle = jit(|ray: Ray<Var>| atan2(f64::from(ray.ys[1].unwrap()), ray.x));
    for y in [0.0, -0.0, 0.0] {
        let found = angle.run(Ray { x: Tensor::scalar(-1.0), ys: vec![Some(-0.01), Some(y)] }).unwrap();
        assert_eq!(found, f64::from(y).atan2(-1.0).into());
    }
}

#[test]
fn a_full_cache_misses_in_proportion() -> Result<()> {
    let misses = |lengths: usize| {
        let double = jit(|x: Var| x * 2).with_cache_size(40);
        (0..10 * lengths)
            .for_each(|call| drop(double.clone().run(Tensor::from(vec![1.0; call % lengths])).unwrap()));
        double.compilations() - lengths
    };
    assert_eq!(misses(40), 0);
    assert!((1..100).contains(&misses(44)), "{} of 396", misses(44));
    Ok(())
}

#[test]
fn a_cache_counts_the_constants_of_each_trace_but_not_those_of_its_closure() -> Result<()> {
    let large = || Tensor::from_iter((0..1 << 17).map(f64::from));
    let (held, lengths) = (large(), || (0..60).map(|call| Tensor::from(vec![0; call % 20])));
    let sharing = jit(move |at: Var| take(&held, at, 0)).with_cache_bytes(4 << 20);
    let copying = jit(move |at: Var| take(large(), at, 0)).with_cache_bytes(4 << 20);
    lengths().try_for_each(|at| sharing.run(&at).and(copying.run(&at)).map(drop))?;
    assert!(sharing.compilations() <= 22 && copying.compilations() > 40, "{sharing:?} {copying:?}");
    Ok(())
}

#[test]
fn the_tapes_of_a_cache_share_their_working_memory() {
    crate::support::on_one_thread(|| {
        let step = jit(|x: Var| x.matmul(x.t()).matmul(x.matmul(x.t())).sum());
        let run = |rows: usize| {
            assert_eq!(
                step.run(Tensor::from(vec![[1.0_f32; 2]; rows])).unwrap(),
                (4.0 * (rows as f32).powi(3)).into()
            )
        };
        let one = allocation_counter::measure(|| run(256)).bytes_current;
        let others = allocation_counter::measure(|| (240..256).for_each(run)).bytes_current;
        assert!(others < 2 * one, "{one} bytes for one, and {others} for sixteen more");
    });
}

#[test]
fn a_failed_input_is_not_traced() {
    let scaled = jit(|x: Var| x / x.shape()[1]);
    let failed = Eager::from(vector(&[1.0, 2.0, 3.0])).reshape([2, 2]);
    assert_fails(scaled.call::<Eager>(&failed).tensor(), &["reshape"]);
}
