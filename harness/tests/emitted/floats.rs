//! Floats in emitted code, where the conformance cases do not reach.

use std::f32::consts::{FRAC_2_SQRT_PI, FRAC_PI_2};

use primula::prelude::*;
use primula_examples::targets::Compiled;

use crate::support::{Trial, assert_everywhere};

fn is_close(got: &Tensor, want: &Tensor) -> bool {
    let pairs = got.as_slice::<f32>().unwrap().iter().zip(want.as_slice::<f32>().unwrap());
    got.ty() == want.ty() && pairs.into_iter().all(|(a, b)| (a - b).abs() <= 2e-4 * b.abs().max(1.0))
}

fn wave(ty: &Type, phase: usize) -> Tensor {
    Tensor::new(ty.shape(), (0..ty.shape().size()).map(|at| ((3 * at + phase) as f32).sin()).collect())
        .unwrap()
}

fn against_the_reference(graph: Graph) -> Trial {
    let runs = (0..3).map(|phase| {
        let inputs = Vec::from_iter(graph.input_types().iter().map(|ty| wave(ty, phase)));
        let outputs = graph.interpret(&Vec::from_iter(&inputs)).unwrap();
        (inputs, outputs)
    });
    Trial { runs: runs.collect(), graph }
}

#[test]
fn layers_loops_and_their_derivatives_agree() -> Result<()> {
    let layers = trace([Type::f32([6, 3]), Type::f32([3]), Type::f32([2, 6])], |[w, x, v]| {
        logsumexp(matmul(v, tanh(matmul(w, x))), 0)
    })?;
    let recurrence = trace([Type::f32([5]), Type::f32([7, 5])], |[first, xs]| {
        let (last, states) = scan(first, xs, |state, x| {
            let next = cond(compare(sum(x), 0, Comparison::Gt), || sin(state) + x, || state * x);
            (next, sum(next))
        });
        sum(last) * sum(cumsum(states, 0))
    })?;
    let root = trace([Type::f32([])], |[x]| {
        let square = 2 + x;
        let is_far = |root| compare(abs(root * root - square), 1e-5, Comparison::Gt);
        bounded_while_loop(9, square, is_far, |root| (root + square / root) / 2)
    })?;
    let mut trials = Vec::new();
    for graph in [layers, recurrence, root] {
        trials.extend([graph.value_and_grad(&[0])?, graph.hessian(&[0])?].map(against_the_reference));
    }
    assert_everywhere(&trials, is_close);
    Ok(())
}

#[test]
fn long_sums_in_rust_neither_drift_nor_lose_an_infinity() -> Result<()> {
    const TERMS: usize = 1 << 21;
    let graph = trace([Type::f32([]), Type::i32([])], |[x, at]| {
        let terms = broadcast_in_dim(x, [TERMS], []);
        let places = broadcast_in_dim(at, [TERMS], []);
        let scattered = scatter_add(Tensor::from(vec![0.0_f32]), places, terms, 0);
        [sum(terms), load(cumsum(terms, 0), TERMS as i32 - 1), sum(scattered)]
    })?;
    let compiled = Compiled::new([&graph]).unwrap();
    for term in [0.1_f32, 1e35, f32::NEG_INFINITY] {
        for total in compiled.run(&graph, &[&Tensor::scalar(term), &Tensor::scalar(0)]).unwrap() {
            approx::assert_ulps_eq!(total.item::<f32>()?, term * TERMS as f32, max_ulps = 2);
        }
    }
    Ok(())
}

#[test]
fn functions_that_wgsl_defines_less_widely_keep_their_meaning() {
    let f = |elements: &[f32]| Tensor::from(elements.to_vec());
    let trials = [
        Trial::new(
            [f(&[-2.0, -2.0, 0.5, 0.0, 0.0]), f(&[3.0, 2.0, -3.0, 2.0, 0.0])],
            |[x, y]| pow(x, y),
            [f(&[-8.0, 4.0, 8.0, 0.0, 1.0])],
        ),
        Trial::new(
            [f(&[1e-9, -1e-9])],
            |[x]| [expm1(x), log1p(x), tanh(x), erf(x)].map(|y| y / x),
            [1.0, 1.0, 1.0, FRAC_2_SQRT_PI].map(|slope| f(&[slope; 2])),
        ),
        Trial::new([f(&[1.0 + f32::EPSILON])], |[x]| log(x) / (x - 1), [f(&[1.0])]),
        Trial::new(
            [f(&[1.0, -1.0])],
            |[x]| [atan2(x, 0.0), asin(x), x * acos(x * x - 1)],
            [(); 3].map(|()| f(&[FRAC_PI_2, -FRAC_PI_2])),
        ),
        Trial::new([f(&[200.0, -200.0])], |[x]| tanh(x), [f(&[1.0, -1.0])]),
    ];
    assert_everywhere(&trials, is_close);
}

#[test]
fn a_few_updates_of_a_large_array_do_not_drift() -> Result<()> {
    const UPDATES: usize = 6000;
    let at = Tensor::from(Vec::from_iter((0..UPDATES as i32).map(|k| [7, 7, 19_999, k][k as usize % 4])));
    for dtype in [DType::F32, DType::C32] {
        let (x, terms) = (
            Tensor::from_fn([20_000], |at| at[0] as f32)?.convert(dtype)?,
            Tensor::from(vec![0.1_f32; UPDATES]).convert(dtype)?,
        );
        let graph = trace([x.ty(), at.ty(), terms.ty()], |[x, at, terms]| index_add(x, at, terms, 0))?;
        let inputs = [&x, &at, &terms];
        let [got, want] =
            [Compiled::new([&graph]).unwrap().run(&graph, &inputs).unwrap(), graph.interpret(&inputs)?]
                .map(|outputs| outputs[0].convert(DType::F32).unwrap());
        approx::assert_ulps_eq!(got.as_slice::<f32>()?, want.as_slice::<f32>()?, max_ulps = 2);
    }
    Ok(())
}

#[test]
fn sparse_scatters_long_gradients_and_unused_branches_agree() -> Result<()> {
    let rows = trace([Type::f32([60, 2]), Type::f32([20, 2])], |[x, terms]| {
        index_add(x, convert(terms.reduce_sum([1]).abs() * 9, DType::I32) % 60, terms, 0)
    })?;
    let steps = trace([Type::f32([6]), Type::f32([70])], |[w, xs]| {
        scan(0.0, (xs, 0..70), |h, (x, i)| (tanh(0.3 * h + (w * x).sum() + load(w, i % 6)), ())).0
    })?;
    let unused = trace([Type::f32([9])], |[x]| select(x.gt(2), (x - 2).sqrt(), x * x).sum())?;
    assert_everywhere(&[rows, steps.grad(&[0])?, unused.grad(&[0])?].map(against_the_reference), is_close);
    Ok(())
}

#[test]
fn a_table_lookup_and_its_derived_rule_are_emitted() -> Result<()> {
    #[primitive]
    fn polyline<T: Real>(x: T) -> T {
        jvp!(derive);
        let [intercept, slope] = T::lookup(&[[0.5, 1.0], [-1.0, 2.0], [3.0, -4.0]], 4 * x + 1);
        intercept + slope * x
    }

    let graph = trace([Type::f32([9])], |[x]| sum(polyline(x)))?.value_and_grad(&[0])?;
    assert_everywhere(&[against_the_reference(graph)], is_close);
    Ok(())
}
