//! What holds for every standard op.

use primula::CompileOptions;
use primula::prelude::*;
use primula::{Form, PrimitiveOpKind};

use crate::catalog::{Sample, samples};
use crate::support::*;

/// Each sample at each double-precision type in which it has a derivative, with all its inputs.
fn for_each_differentiable(check: impl Fn(&Sample, Graph, &[usize])) {
    for sample in samples().iter().filter(|sample| !sample.shapes.is_empty()) {
        for graph in [DType::F64, DType::C64].into_iter().filter_map(|dtype| sample.graph(dtype).ok()) {
            if graph.output_types()[0].dtype().is_differentiable() {
                check(sample, graph, &Vec::from_iter(0..sample.shapes.len()));
            }
        }
    }
}

fn evaluate(graph: &Graph, inputs: &[&[Tensor]]) -> Vec<Tensor> {
    graph.interpret(&Vec::from_iter(inputs.iter().copied().flatten())).unwrap()
}

fn flat(tensors: &[Tensor]) -> Vec<Complex<f64>> {
    tensors.iter().flat_map(complexes).collect()
}

/// Checks a graph's JVP against central differences, and its VJP against the JVP.
fn check_derivative(sample: &Sample, graph: &Graph, wrt: &[usize]) {
    const STEP: f64 = 1e-6;
    let (primals, cotangents) =
        (sample.tensors(graph.input_types(), 0), sample.tensors(graph.output_types(), 2));
    let tangents = sample.tensors(graph.input_types()[..wrt.len()].to_vec(), 1);
    let [ahead, behind] = [STEP, -STEP].map(|step| {
        let mut moved = primals.clone();
        for (primal, tangent) in moved.iter_mut().zip(&tangents) {
            let (x, dx) = (complexes(primal), complexes(tangent));
            *primal = tabulate(&primal.ty(), |at| x[at] + step * dx[at]);
        }
        flat(&evaluate(graph, &[&moved]))
    });
    let jvp = flat(&evaluate(&graph.jvp(wrt).unwrap(), &[&primals, &tangents])[cotangents.len()..]);
    for ((ahead, behind), jvp) in ahead.iter().zip(behind).zip(&jvp) {
        let slope = (ahead - behind) / (2.0 * STEP);
        assert!(
            (slope - jvp).norm() <= 1e-7 * (1.0 + slope.norm()),
            "the JVP is {jvp}, not {slope}, of {graph}"
        );
    }
    let vjp = flat(&evaluate(&graph.vjp(wrt).unwrap(), &[&primals, &cotangents])[cotangents.len()..]);
    let inner =
        |a: &[Complex<f64>], b: &[Tensor]| a.iter().zip(flat(b)).map(|(a, b)| (a.conj() * b).re).sum::<f64>();
    approx::assert_relative_eq!(
        inner(&jvp, &cotangents),
        inner(&vjp, &tangents),
        max_relative = 1e-11,
        epsilon = 1e-12
    );
}

#[test]
fn the_first_two_derivatives_match_finite_differences() {
    for_each_differentiable(|sample, graph, wrt| {
        if sample.op != PrimitiveOpKind::StopGradient {
            check_derivative(sample, &graph, wrt);
            check_derivative(sample, &graph.vjp(wrt).unwrap(), wrt);
        }
    });
}

#[test]
fn the_set_is_closed_under_differentiation() {
    for_each_differentiable(|_, graph, wrt| {
        let third = graph.vjp(wrt).and_then(|g| g.jvp(wrt)).and_then(|g| g.vjp(wrt)).unwrap().to_string();
        for name in third.lines().filter_map(|line| line.split_once(" = ")?.1.split('(').next()) {
            assert!(
                name == "fill" || PrimitiveOpKind::from_name(name).is_some(),
                "`{name}` is not in the set"
            );
        }
    });
}

#[test]
fn the_tape_agrees_with_the_kernel_in_every_type() {
    for sample in samples() {
        let graphs = Vec::from_iter(DType::ALL.iter().filter_map(|&dtype| sample.graph(dtype).ok()));
        let takes_only_a_key =
            matches!(sample.op, PrimitiveOpKind::RandomSplit | PrimitiveOpKind::RandomPermutation);
        assert!(graphs.len() >= if takes_only_a_key { 1 } else { 2 }, "{:?}", sample.op);
        for graph in graphs {
            run(&graph, &Vec::from_iter(&sample.tensors(graph.input_types(), 0)));
        }
    }
}

#[test]
fn a_derivative_in_single_precision_never_widens() {
    for sample in
        samples().iter().filter(|sample| !sample.shapes.is_empty() && sample.op != PrimitiveOpKind::Convert)
    {
        for graph in [DType::F32, DType::C32].into_iter().filter_map(|dtype| sample.graph(dtype).ok()) {
            // An unrolled sum would show its totals, which are double on purpose.
            let (graph, options) =
                (graph.vjp(&Vec::from_iter(0..sample.shapes.len())), CompileOptions::new().__miniature());
            let listing = graph.unwrap().compile_with(&options).unwrap().to_string();
            assert!(!listing.contains("f64") && !listing.contains("c64"), "{:?}: {listing}", sample.op);
        }
    }
}

#[test]
fn any_shapes_give_a_result_or_a_clear_error() {
    let shapes: [&[usize]; 9] = [&[], &[0], &[1], &[0, 3], &[2, 0], &[1, 1], &[3, 4], &[2, 0, 3], &[2, 3, 3]];
    for sample in samples().iter().filter(|sample| !sample.shapes.is_empty()) {
        for (input, shape) in (0..=sample.shapes.len()).flat_map(|input| shapes.map(|shape| (input, shape))) {
            // One input changes, or else all do.
            let changed = |(index, own): (usize, &Shape)| {
                if index == input || input == sample.shapes.len() { shape.into() } else { own.clone() }
            };
            let shapes = Vec::from_iter(sample.shapes.iter().enumerate().map(changed));
            let outcome = sample.graph_for(&shapes, DType::F64).and_then(|graph| {
                let graph = graph.vjp(&Vec::from_iter(0..shapes.len())).unwrap();
                let inputs = sample.tensors(graph.input_types(), 0);
                graph
                    .interpret(&Vec::from_iter(&inputs))
                    .map(|_| run_within(&graph, &Vec::from_iter(&inputs), |_| 1e-11))
            });
            if let Err(error) = outcome {
                let message = error.to_string();
                assert!(message.starts_with(sample.op.name()) && !message.contains("panicked"), "{message}");
            }
        }
    }
}

#[test]
fn an_op_that_is_linear_in_all_its_inputs_keeps_nothing() {
    let linear =
        ["add", "sub", "neg", "conj", "convert", "reshape", "transpose", "slice", "pad", "concatenate"];
    for name in
        linear.into_iter().chain(["reduce_sum", "sum", "mean", "cumsum", "tril", "triu", "embed_diag"])
    {
        assert_eq!(PrimitiveOpKind::from_name(name).unwrap().residual_spec().to_string(), "none", "{name}");
    }
    for name in ["exp", "sqrt", "recip", "relu", "softmax"] {
        assert_eq!(
            PrimitiveOpKind::from_name(name).unwrap().residual_spec().to_string(),
            "output(0)",
            "{name}"
        );
    }
    assert_eq!(PrimitiveOpKind::Softmax.rule().form(), Form::Composite);
}

/// tenferro 0.8 needs 9, 24, 23, 45 and 30 ops for these.
#[test]
fn gradient_graphs_stay_small() {
    let functions: [fn(Var) -> Var; 5] = [erf, sigmoid, gelu, |x| softmax(x, 0), |x| layer_norm(x, 0, 1e-5)];
    let sizes = functions
        .map(|function| trace([Type::f64([4])], |[x]| function(x)).unwrap().vjp(&[0]).unwrap().op_count());
    assert_eq!(sizes, [6, 5, 12, 16, 16]);
}
