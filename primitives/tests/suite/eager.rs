//! Eager mode gives what a trace gives, and refuses what would lose a gradient.

use primula::BackwardOptions;
use primula::prelude::*;

use crate::catalog::samples;
use crate::grower::{for_each_graph, random_tensors};
use crate::support::*;

fn number(value: &Eager) -> f64 {
    value.item().unwrap()
}

fn gradient(leaf: &Eager) -> Vec<f64> {
    reals(&leaf.grad().unwrap())
}

fn scalar(x: f64) -> Eager {
    Tensor::scalar(x).into()
}

/// Holds the eager gradients of a function to the traced ones.
#[track_caller]
fn assert_same_gradients(inputs: &[Tensor], traced: fn(&[Var]) -> Var, eager: fn(&[Eager]) -> Eager) {
    let graph = trace(Vec::from_iter(inputs.iter().map(Tensor::ty)), |x| traced(&x)).unwrap();
    let tape = graph.value_and_grad(&Vec::from_iter(0..inputs.len())).unwrap().compile().unwrap();
    let leaves = Vec::from_iter(inputs.iter().cloned().map(Eager::leaf));
    let loss = eager(&leaves);
    loss.backward().unwrap();
    let got = [loss.tensor()].into_iter().chain(leaves.iter().map(Eager::grad)).map(Result::unwrap);
    assert_close(&Vec::from_iter(got), &tape.run(&Vec::from_iter(inputs)).unwrap());
}

#[test]
fn generic_code_runs_both_ways_also_where_the_backward_pass_is_fused() {
    /// Its branches join, and it has more cheap ops in a row than one window takes.
    fn loss<V: Value>(v: &[V]) -> V {
        let (x, w) = (&v[0], &v[1]);
        let y = (0..5).fold(x.clone(), |y, _| tanh(&y) * w + 0.5 * &y);
        let mixed = matmul(&y, broadcast_in_dim(w, [w.shape()[0], 2], [0]));
        sum(softmax(&y, 1) * x - &y / (2 + x * x)) + sum(sin(mixed))
    }
    for rows in [3, 700] {
        assert_same_gradients(&[wave(&Type::f64([rows, 100])), wave(&Type::f64([100]))], loss, loss);
    }
}

#[test]
fn gradients_accumulate_until_they_are_reset() {
    let x = Eager::leaf(vec![1.0, 2.0]);
    assert_fails(x.grad(), &["no backward pass has reached this leaf"]);
    sum(&x * &x).backward().unwrap();
    sum(3 * x.clone()).backward().unwrap();
    assert_eq!(reals(&x.take_grad().unwrap()), [5.0, 7.0]);
    sum(&x).backward().unwrap();
    assert_eq!(gradient(&x), [1.0, 1.0]);
    x.reset_grad().unwrap();
    assert_fails(x.grad(), &["since it was made or reset"]);
}

#[test]
fn detach_and_no_grad_give_constants_and_a_flat_op_gives_zeros() {
    let x = Eager::leaf(Tensor::scalar(3.0));
    (&x * x.detach() + &x * no_grad(|| &x * &x) + &x * stop_gradient(&x)).backward().unwrap();
    assert_eq!(reals(&x.take_grad().unwrap()), [15.0]);
    assert_fails(no_grad(|| &x * 2).backward(), &["requires no gradient", "no_grad"]);
    assert_eq!(number(&no_grad(|| grad(&x, |x| &x * &x))), 6.0);
    floor(&x).backward().unwrap();
    assert_eq!(gradient(&x), [0.0]);
}

#[test]
fn derivatives_nest_in_any_order_without_confusion() {
    let fourth = |x: Eager| integer_pow(x, 4);
    assert_eq!(number(&grad(scalar(2.0), |x| grad(x, |x| grad(x, fourth)))), 48.0);
    assert_eq!(number(&jvp(scalar(2.0), scalar(0.5), |x| grad(x, fourth)).1), 24.0);
    assert_eq!(number(&grad(scalar(2.0), |x| jvp(x, scalar(0.5), fourth).1)), 24.0);
    // d/dx (x · d/dy (x + y)) is 1. Mixing up the two tangents gives 2.
    let outer = |x: Eager| &x * jvp(scalar(1.0), scalar(1.0), |y| &x + y).1;
    assert_eq!(number(&jvp(scalar(1.0), scalar(1.0), outer).1), 1.0);

    let k = Eager::leaf(Tensor::scalar(3.0));
    let force = grad(scalar(2.0), |x| &k * &x * &x);
    assert_fails(k.grad(), &["no backward pass"]);
    (&force * &force).backward().unwrap();
    assert_eq!(gradient(&k), [96.0]);
}

#[test]
fn a_freed_graph_is_an_error_that_changes_no_gradient() {
    let (x, y) = (Eager::leaf(vec![1.0, 2.0]), Eager::leaf(vec![1.0, 1.0]));
    let square = &x * &x;
    sum(&square).backward_with(BackwardOptions::new().keep_graph(true)).unwrap();
    sum(&square).backward().unwrap();
    assert_fails(sum(&square * &y).backward(), &["has freed mul(f64[2], f64[2])", "keep_graph", "eager.rs"]);
    assert_eq!(gradient(&x), [4.0, 8.0]);
    assert_fails(y.grad(), &["no backward pass"]);
}

#[test]
fn only_a_real_scalar_needs_no_seed() {
    let x = Eager::leaf(vec![1.0, 2.0]);
    let from = |seed: Tensor| (&x * &x).backward_with(BackwardOptions::new().seed(seed));
    assert_fails((&x * &x).backward(), &["f64[2] is not a real scalar", "seed"]);
    assert_fails((sum(&x) * Complex::new(0.0, 1.0)).backward(), &["c64[] is not a real scalar"]);
    assert_fails(from(Tensor::scalar(1.0)), &["the seed must be f64[2], not f64[]"]);
    from(vector(&[10.0, 100.0])).unwrap();
    assert_eq!(gradient(&x), [20.0, 400.0]);
}

#[test]
fn a_gradient_is_never_lost_between_modes() {
    let w = Eager::leaf(Tensor::scalar(2.0));
    assert_fails(trace([Type::f64([])], |[x]| x * &w), &["requires a gradient", "detach", "eager.rs"]);
    assert_fails(trace([Type::f64([])], |[x]| sin(&w) + x), &["requires a gradient"]);
    let graph = trace([Type::f64([])], |[x]| x * w.detach()).unwrap();
    assert_eq!(run_reals(&graph, &[&Tensor::scalar(4.0)]), [[8.0]]);
    assert_fails(grad(scalar(1.0), |x| (&x * &w).backward().map(|()| x)).tensor(), &["use `grad` inside"]);
    assert_fails((&w - 1).grad(), &["is not a leaf", "`set`"]);
    assert_fails(Eager::leaf(vec![1, 2]).tensor(), &["i32[2] has no gradient"]);
}

#[test]
fn an_error_travels_in_the_value() {
    let x = Eager::leaf(vec![1.0, 2.0]);
    let loss = sum(exp(&x + vector(&[1.0; 3])));
    assert_fails(loss.item::<f64>(), &["add(f64[2], f64[3])", "eager.rs"]);
    assert_fails(loss.backward(), &["add(f64[2], f64[3])"]);
    assert_fails(take(&x, Tensor::from(vec![2]), 0).tensor(), &["take(", "2"]);
}

#[test]
fn changing_a_saved_tensor_leaves_the_gradient_alone() {
    let mut factor = vector(&[3.0, 4.0]);
    let x = Eager::leaf(vec![1.0, 2.0]);
    let mut power = exp(0.0 * &x);
    let loss = sum(&x * &x * &factor + &power * &x);
    let negate = graph_at([&factor], |[x]| -x).compile().unwrap();
    for target in [&mut factor, &mut x.tensor().unwrap(), &mut power.tensor().unwrap()] {
        negate.run_into(&[&vector(&[9.0, 9.0])], std::slice::from_mut(target)).unwrap();
    }
    x.set(vector(&[50.0, 60.0])).unwrap();
    power *= 7;
    loss.backward().unwrap();
    assert_eq!(gradient(&x), [7.0, 17.0]);
    assert_fails(x.set(vector(&[1.0])), &["the leaf is f64[2], but the value is f64[1]"]);
}

/// Calls a graph as one node, and differentiates its first output, and then all.
fn assert_call_agrees(graph: &Graph, inputs: &[Tensor], seeds: &[Tensor]) {
    let values = |tensors: &[Tensor]| Vec::from_iter(tensors.iter().map(Eager::from));
    for count in [1, seeds.len()] {
        let (outputs, cotangents) =
            vjp(values(inputs), values(&seeds[..count]), |x| graph.call(x)[..count].to_vec());
        let got = Vec::from_iter(outputs.iter().chain(&cotangents).map(|value| value.tensor().unwrap()));
        let chosen = graph.select_outputs(&Vec::from_iter(0..count)).unwrap();
        let traced = chosen.vjp(&Vec::from_iter(0..inputs.len())).unwrap();
        assert_close(&got, &traced.interpret(&Vec::from_iter(inputs.iter().chain(&seeds[..count]))).unwrap());
    }
}

#[test]
fn a_random_graph_is_one_node_with_the_traced_derivative() {
    for_each_graph(&[DType::F64, DType::C64], 16, |graph, rng| {
        let (inputs, seeds) =
            (random_tensors(graph.input_types(), rng), random_tensors(graph.output_types(), rng));
        assert_call_agrees(graph, &inputs, &seeds);
    });
}

#[test]
fn so_is_each_op_and_control_flow() {
    for sample in samples().iter().filter(|sample| !sample.shapes.is_empty()) {
        if let Some(graph) =
            sample.graph(DType::F64).ok().filter(|g| g.output_types()[0].dtype() == DType::F64)
        {
            let (inputs, seeds) =
                (sample.tensors(graph.input_types(), 0), sample.tensors(graph.output_types(), 1));
            assert_call_agrees(&graph, &inputs, &seeds);
        }
    }
    let x = wave(&Type::f64([4]));
    let graph = graph_at([&x], |[xs]| {
        scan(1.0, xs, |y, x| {
            (cond(compare(x, 1, Comparison::Gt), || sin(y * x), || checkpoint(|| y * y + x)), y)
        })
    });
    assert_call_agrees(&graph, &[x], &[Tensor::scalar(2.0), vector(&[1.0, -2.0, 3.0, 0.5])]);

    let (norm, y) = (jit(|x: Var| sqrt(sum(x * x))), Eager::leaf(vec![3.0, 4.0]));
    (5 * norm.call(&y)).backward().unwrap();
    assert_close(&[y.grad().unwrap()], &[vector(&[3.0, 4.0])]);
    assert_fails(graph.call(&y)[0].tensor(), &["call: ", "f64[4]", "f64[2]"]);
}

#[test]
fn threads_have_their_own_graphs_and_may_share_a_leaf() {
    let shared = Eager::leaf(Tensor::scalar(1.0));
    std::thread::scope(|scope| {
        for k in 1..=4 {
            let shared = &shared;
            scope.spawn(move || {
                let own = Eager::leaf(Tensor::scalar(f64::from(k)));
                (0..200).for_each(|_| (&own * &own * shared).backward().unwrap());
                assert_eq!(gradient(&own), [400.0 * f64::from(k)]);
            });
        }
    });
    assert_eq!(gradient(&shared), [200.0 * 30.0]);
}

/// Its kernel panics below 0, and so its derivative does below 1.
#[primitive(residuals = input(0))]
fn fragile(x: f64) -> f64 {
    jvp!(|dx| dx * (fragile(x - 1.0) + 1.0));
    check!(skip);
    assert!(x >= 0.0, "a negative argument");
    x
}

#[test]
fn a_panic_in_a_kernel_leaves_the_thread_usable() {
    let at = |x: f64| Eager::leaf(vec![x; 3]);
    assert_fails(fragile(at(-1.0)).tensor(), &["fragile", "a negative argument"]);
    assert_fails(sum(fragile(at(0.5))).backward(), &["fragile", "a negative argument"]);
    assert!(std::panic::catch_unwind(|| no_grad(|| panic!("the caller's own"))).is_err());
    let x = at(4.0);
    sum(fragile(&x)).backward().unwrap();
    assert_eq!(gradient(&x), [4.0; 3]);
}

#[test]
fn a_value_kept_from_inside_a_derivative_is_an_ordinary_one_afterwards() {
    let (mut average, k) = (scalar(0.0), Eager::leaf(Tensor::scalar(3.0)));
    for _ in 0..5_000 {
        let (mut loss, mut square) = (scalar(0.0), scalar(0.0));
        _ = grad(scalar(2.0), |w| {
            loss = &w * &w;
            loss.clone()
        });
        _ = jvp(scalar(2.0), scalar(1.0), |w| {
            square = &w * &w;
            w
        });
        average = (average + loss + square) / 3;
    }
    assert!(!average.requires_grad());
    approx::assert_relative_eq!(number(&average), 4.0, epsilon = 1e-12);

    let mut energy = scalar(0.0);
    let force = grad(scalar(1.0), |x| {
        energy = x * &k * &k;
        energy.clone()
    });
    (force + energy).backward().unwrap();
    assert_eq!(gradient(&k), [12.0]);
}

#[test]
fn a_trace_refuses_no_grad_and_a_leaf_even_under_it() {
    assert_fails(
        trace([Type::f64([])], |[x]| x * no_grad(|| x * x)),
        &["no_grad", "stop_gradient", "eager.rs"],
    );
    let w = Eager::leaf(Tensor::scalar(2.0));
    let scaled = jit(move |x: Var| x * &w);
    assert_fails(no_grad(|| scaled.call(scalar(3.0))).tensor(), &["requires a gradient"]);
}

#[test]
fn every_result_of_a_failed_jit_holds_the_error() {
    let results =
        jit(|[a, b]: [Var; 2]| (a + b, a * b)).call([2, 3].map(|n| Eager::from(vector(&vec![0.0; n]))));
    assert_fails(results.1.tensor(), &["do not broadcast"]);
}

#[primitive]
fn doubled(x: f64) -> f64 {
    transpose!(x, unsupported);
    2.0 * x
}

#[test]
fn an_output_with_no_reverse_mode_blocks_only_itself() {
    let (graph, x) =
        (trace([Type::f64([])], |[x]| (x * x, doubled(x))).unwrap(), Eager::leaf(Tensor::scalar(3.0)));
    graph.call(&x)[0].backward().unwrap();
    assert_eq!(gradient(&x), [6.0]);
    assert_fails(graph.call(&x)[1].backward(), &["no reverse rule"]);
}
