//! What eager mode keeps alive, by a counting allocator.

use allocation_counter::measure;
use primula::BackwardOptions;
use primula::prelude::*;

use crate::support::*;

const SHAPE: [usize; 2] = [128, 128];
const BYTES: f64 = 128.0 * 128.0 * 8.0;

fn ones() -> Tensor {
    Tensor::new(SHAPE, vec![1.0; 128 * 128]).unwrap()
}

/// How many arrays some bytes amount to. The nodes of a hundred ops round to none.
fn arrays(bytes: i64) -> i64 {
    (bytes as f64 / BYTES).round() as i64
}

/// How many arrays stay alive for the sum of a function of a leaf, once its kernels are compiled.
fn retained(function: impl Fn(&Eager) -> Eager + Send + Sync) -> i64 {
    on_one_thread(|| {
        let (x, mut loss) = (Eager::leaf(ones()), None);
        sum(function(&x)).backward().unwrap();
        arrays(measure(|| loss = Some(sum(function(&x)))).bytes_current)
    })
}

#[test]
fn a_chain_of_linear_ops_retains_no_tensor() {
    assert_eq!(retained(|x| (0..100).fold(x.clone(), |y, _| y + x)), 0);
    assert_eq!(retained(|x| (0..50).fold(x.clone(), |y, _| reduce_sum(y, [0]) + x)), 0);
    assert_eq!(retained(|x| (0..50).fold(x.clone(), |y, _| transpose(y, [1, 0]) * 0.5)), 0);
}

#[test]
fn exp_retains_its_output_and_sin_its_input() {
    // The leaf is there already, so only what is computed from it counts.
    assert_eq!(retained(|x| exp(x)), 1);
    assert_eq!(retained(|x| exp(x + 1)), 1);
    assert_eq!(retained(|x| sin(x)), 0);
    assert_eq!(retained(|x| sin(x + 1)), 1);
}

#[test]
fn a_product_retains_only_what_its_active_factors_need() {
    let fixed = Eager::from(ones());
    assert_eq!(retained(|x| (x + 1) * (x + 2)), 2);
    assert_eq!(retained(|x| (x + 1) * &fixed), 0);
    assert_eq!(retained(|x| x * (&fixed + 1)), 1);
    assert_eq!(retained(|x| matmul(x + 1, &fixed)), 0);
    assert_eq!(retained(|x| no_grad(|| exp(x + 1)) + x), 0);
}

#[primitive]
fn ripple(x: Var) -> Var {
    (0..10).fold(x, |y, _| sin(y) * y)
}

#[test]
fn a_composite_or_a_graph_retains_none_of_its_cheap_values() {
    let graph = trace([Type::f64(SHAPE)], |[x]| (0..10).fold(x, |y, _| sin(y) * y)).unwrap();
    assert_eq!(retained(|x| (0..10).fold(x + 1, |y, _| sin(&y) * y)), 20);
    assert_eq!(retained(|x| ripple(x + 1)), 1);
    assert_eq!(retained(|x| graph.call(x + 1).remove(0)), 1);
}

#[test]
fn residuals_are_freed_as_the_pass_goes_by_unless_the_graph_is_kept() {
    on_one_thread(|| {
        // Each layer retains one array, and leaves one as its gradient.
        let leaves = Vec::from_iter((0..30).map(|_| Eager::leaf(ones())));
        let loss = || sum(leaves.iter().fold(Eager::from(ones()), |y, leaf| exp(-y + leaf)));
        for (keeps_graph, held) in [(false, 30), (true, 60)] {
            let mut kept = None;
            let mut step = || {
                let loss = kept.insert(loss());
                loss.backward_with(BackwardOptions::new().keep_graph(keeps_graph)).unwrap();
            };
            loss().backward().unwrap();
            leaves.iter().for_each(|leaf| leaf.reset_grad().unwrap());
            let counts = measure(&mut step);
            // The last gradient or two may be one array.
            assert!((held - 1..=held).contains(&arrays(counts.bytes_current)), "{counts:?}");
            assert!(arrays(counts.bytes_max as i64) <= held + 3, "{counts:?}");
        }
    });
}

#[test]
fn a_training_loop_holds_its_memory_flat() {
    on_one_thread(|| {
        let w = Eager::leaf(vec![0.0, 0.0]);
        let train = |steps: std::ops::Range<i32>| {
            for step in steps {
                sum(integer_pow(&w - vector(&[1.0, -2.0]), 2)).backward().unwrap();
                // A new literal in each step must not compile anything.
                w.set(&w - Eager::from(w.take_grad().unwrap()) / f64::from(step + 2)).unwrap();
            }
        };
        train(0..2);
        assert_eq!(measure(|| train(2..10_000)).bytes_current, 0);
        assert_eq!(reals(&w.tensor().unwrap()), [1.0, -2.0]);
    });
}

#[test]
fn the_cache_of_kernels_is_bounded() {
    on_one_thread(|| {
        let run = |lengths: std::ops::Range<usize>| {
            let each =
                |n| assert_eq!(reshape(Eager::from(vector(&[])), [n, 0]).tensor().unwrap().shape()[0], n);
            measure(|| lengths.for_each(each)).bytes_current
        };
        let (filled, more) = (run(1..6000), run(6000..7500));
        assert!(filled < 64 << 20 && more < filled / 50, "{filled} bytes, and then {more}");
    });
}

#[test]
fn a_million_ops_run_backward_and_drop_on_a_small_stack() {
    let test = || {
        let x = Eager::leaf(Tensor::scalar(1.0));
        let y = (0..1_000_000).fold(x.clone(), |y, _| -y);
        y.backward_with(BackwardOptions::new().keep_graph(true)).unwrap();
        drop(y);
        assert_eq!(x.grad().unwrap(), Tensor::scalar(1.0));
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn a_graph_that_was_called_and_dropped_frees_its_constants() {
    let x = Eager::from(Tensor::scalar(2.0));
    let call = |_| {
        let graph = trace([x.ty()], |[x]| (x * ones()).sum()).unwrap();
        assert_eq!(graph.call(&x)[0].item::<f64>().unwrap(), 2.0 * 128.0 * 128.0);
    };
    assert!(on_one_thread(|| arrays(measure(|| (0..20).for_each(call)).bytes_current)) <= 2);
}
