//! What the suites share.

use std::fmt::Display;

use primula::CompileOptions;
use primula::prelude::*;

pub fn vector(elements: &[f64]) -> Tensor {
    elements.to_vec().into()
}

/// A tensor whose element at each offset is `element(offset)`, converted.
pub fn tabulate(ty: &Type, element: impl FnMut(usize) -> Complex<f64>) -> Tensor {
    Tensor::new(ty.shape(), (0..ty.shape().size()).map(element).collect())
        .unwrap()
        .convert(ty.dtype())
        .unwrap()
}

/// Elements of either sign, all different.
pub fn wave(ty: &Type) -> Tensor {
    tabulate(ty, |at| Complex::new((at as f64).sin(), (at as f64 * 0.7).cos()) * 3.0)
}

/// The real parts, in double precision.
pub fn reals(tensor: &Tensor) -> Vec<f64> {
    tensor.convert(DType::F64).unwrap().as_slice().unwrap().to_vec()
}

pub fn complexes(tensor: &Tensor) -> Vec<Complex<f64>> {
    tensor.convert(DType::C64).unwrap().as_slice().unwrap().to_vec()
}

/// Traces a function at the types of these tensors.
#[track_caller]
pub fn graph_at<const N: usize, O: primula::Tree>(
    inputs: [&Tensor; N],
    function: impl FnOnce([Var; N]) -> O,
) -> Graph {
    trace(inputs.map(Tensor::ty), function).unwrap()
}

/// So that a counting allocator sees everything.
pub fn on_one_thread<T: Send>(test: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(test)
}

/// Both back ends, as they are and as they would treat larger arrays, and the schedule that the emitters print.
pub fn every_option() -> [CompileOptions; 6] {
    let [native, portable] = [false, true].map(|is_portable| CompileOptions::new().portable(is_portable));
    [
        native.clone().__scheduled(),
        portable.clone().__scheduled(),
        native.clone().__miniature(),
        portable.clone().__miniature(),
        portable,
        native,
    ]
}

/// Each back end, with the size at which to bound its memory. A portable loop has some kilobytes of registers, so
/// it takes arrays far larger than that to tell whether one of them is stored.
pub fn back_ends(native_size: usize, portable_size: usize) -> Vec<(usize, CompileOptions)> {
    let native = cfg!(target_arch = "x86_64").then(|| (native_size, CompileOptions::new()));
    native.into_iter().chain([(portable_size, CompileOptions::new().portable(true))]).collect()
}

/// The peak memory of the native tape or the portable one, whichever is more.
pub fn peak_memory(graph: &Graph) -> usize {
    let peak =
        |is_portable| graph.compile_with(&CompileOptions::new().portable(is_portable)).unwrap().peak_memory();
    peak(false).max(peak(true))
}

/// Runs a graph on tapes with every option, and checks that the reference interpreter agrees to within a
/// multiple of each output's largest element. With the feature `xla` it runs there too. Returns the default tape's outputs.
#[track_caller]
pub fn run_within(graph: &Graph, inputs: &[&Tensor], tolerance: impl Fn(DType) -> f64) -> Vec<Tensor> {
    let (expected, mut outputs) = (graph.interpret(inputs).unwrap(), Vec::new());
    for options in every_option() {
        let tape = graph.compile_with(&options).unwrap();
        outputs = tape.run(inputs).unwrap();
        compare_outputs(graph, &tape, &outputs, &expected, &tolerance);
    }
    for options in [CompileOptions::new(), CompileOptions::new().__miniature()] {
        // These inputs are shared with nobody, so they lend their memory.
        let owned = Vec::from_iter(inputs.iter().map(|input| input.convert(input.dtype()).unwrap()));
        let compiled = compile(inputs, |inputs| graph.call(inputs))
            .and_then(|compiled| compiled.with_options(&options))
            .unwrap();
        compare_outputs(graph, compiled.tape(), &compiled.run(owned).unwrap(), &expected, &tolerance);
    }
    #[cfg(feature = "xla")]
    if let Some((source, outputs)) = crate::xla::run_if_exported(graph, inputs) {
        compare_outputs(graph, &source, &outputs, &expected, &tolerance);
    }
    outputs
}

#[track_caller]
fn compare_outputs(
    graph: &Graph,
    code: &dyn Display,
    outputs: &[Tensor],
    expected: &[Tensor],
    tolerance: impl Fn(DType) -> f64,
) {
    assert_eq!(Vec::from_iter(outputs.iter().map(Tensor::ty)), graph.output_types());
    for (index, (got, want)) in outputs.iter().zip(expected).enumerate() {
        if !got.dtype().is_differentiable() {
            assert_eq!(got, want, "output {index} of {graph}\n{code}");
            continue;
        }
        let (dtype, got, want) = (got.dtype(), complexes(got), complexes(want));
        let scale = want.iter().map(|z| z.norm()).filter(|norm| norm.is_finite()).fold(1.0, f64::max);
        for (at, (got, want)) in got.into_iter().zip(want).enumerate() {
            let agrees = got == want
                || got.is_nan() && want.is_nan()
                || (got - want).norm() <= tolerance(dtype) * scale;
            assert!(agrees, "element {at} of output {index} is {got}, not {want}, in {graph}\n{code}");
        }
    }
}

#[track_caller]
pub fn run(graph: &Graph, inputs: &[&Tensor]) -> Vec<Tensor> {
    run_within(graph, inputs, |dtype| if dtype.real() == DType::F32 { 1e-5 } else { 1e-13 })
}

/// The outputs' real parts.
#[track_caller]
pub fn run_reals(graph: &Graph, inputs: &[&Tensor]) -> Vec<Vec<f64>> {
    run(graph, inputs).iter().map(reals).collect()
}

/// Double-precision results agree but for rounding.
#[track_caller]
pub fn assert_close(got: &[Tensor], want: &[Tensor]) {
    assert_eq!(Vec::from_iter(got.iter().map(Tensor::ty)), Vec::from_iter(want.iter().map(Tensor::ty)));
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        let scale = complexes(want).iter().map(|z| z.norm()).fold(1.0, f64::max);
        let agrees =
            complexes(got).into_iter().zip(complexes(want)).all(|(a, b)| (a - b).norm() <= 1e-11 * scale);
        assert!(agrees, "output {index} is {got:?}, not {want:?}");
    }
}

/// The sparse Jacobian has the entries of the dense one, which has no others.
#[track_caller]
pub fn assert_sparse_agrees(graph: &Graph, wrt: &[usize], inputs: &[&Tensor]) {
    let sparse = graph.sparse_jacobian(wrt).unwrap();
    let (rows, columns) = sparse.sparsity.shape();
    let mut scattered = vec![0.0; rows * columns];
    let values = reals(&sparse.graph.compile().unwrap().run(inputs).unwrap()[0]);
    assert_eq!(values.len(), sparse.sparsity.entries().count());
    sparse
        .sparsity
        .entries()
        .zip(values)
        .for_each(|((row, column), value)| scattered[row * columns + column] = value);

    let (blocks, mut dense) =
        (graph.jacfwd(wrt).unwrap().compile().unwrap().run(inputs).unwrap(), Vec::new());
    for (blocks, output) in blocks.chunks(wrt.len()).zip(graph.output_types()) {
        let (blocks, height) = (Vec::from_iter(blocks.iter().map(reals)), output.shape().size());
        for row in 0..height {
            blocks
                .iter()
                .for_each(|block| dense.extend(&block[row * block.len() / height..][..block.len() / height]));
        }
    }
    assert_close(&[vector(&scattered)], &[vector(&dense)]);
}

/// The first `count` derivatives of a scalar function.
#[track_caller]
pub fn derivatives(function: impl FnOnce(Var) -> Var, at: f64, count: usize) -> Vec<f64> {
    let mut graph = trace([Type::f64([])], |[x]| function(x)).unwrap();
    let mut next = || {
        graph = graph.grad(&[0]).unwrap();
        run(&graph, &[&Tensor::scalar(at)])[0].item::<f64>().unwrap()
    };
    (0..count).map(|_| next()).collect()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}

/// A loop that stops after `cap` steps on purpose.
pub fn capped_loop<C: primula::Vars + primula::Tree<Vars = C>>(
    cap: usize,
    init: C,
    goes_on: impl Fn(C) -> Var,
    step: impl Fn(C) -> C,
) -> C {
    let condition = |(steps, carry): (Var, C)| steps.lt(cap as i32) & goes_on(carry);
    bounded_while_loop(cap, (0, init), condition, |(steps, carry)| (steps + 1, step(carry))).1
}

/// A `for_range` that is a `while_loop` even though its bounds are literals.
pub fn while_range<C: primula::Tree, R: primula::Tree<Vars = C::Vars>>(
    start: i32,
    end: i32,
    init: C,
    step: impl FnMut(Var, C::Vars) -> R,
) -> C::Vars {
    for_range(start, Var::lift(end) + 0, init, step)
}
