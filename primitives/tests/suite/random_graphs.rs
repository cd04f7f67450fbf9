//! Random graphs hold the tape to the reference interpreter, and each VJP to its JVP.

use primula::prelude::*;
use rand_pcg::Pcg64;

use crate::grower::{for_each_graph, random_tensors};
use crate::support::*;

fn tolerance(dtype: DType) -> f64 {
    if dtype.real() == DType::F32 { 1e-4 } else { 1e-12 }
}

fn run_random(graph: &Graph, rng: &mut Pcg64) {
    let inputs = random_tensors(graph.input_types(), rng);
    run_within(graph, &Vec::from_iter(&inputs), tolerance);
}

#[test]
fn integer_graphs_agree_exactly() {
    for_each_graph(&[DType::I32, DType::I64, DType::U32], 150, run_random);
}

#[test]
fn float_graphs_and_their_gradients_agree() {
    for_each_graph(&[DType::F32, DType::F64, DType::C32, DType::C64], 100, |graph, rng| {
        run_random(&graph.vjp(&[0, 1, 2]).unwrap(), rng);
    });
}

#[test]
fn each_vjp_is_the_adjoint_of_its_jvp() {
    let inner = |a: &[Tensor], b: &[Tensor]| {
        let pairs = a.iter().flat_map(complexes).zip(b.iter().flat_map(complexes));
        pairs.map(|(a, b)| (a.conj() * b).re).sum::<f64>()
    };
    for_each_graph(&[DType::F64, DType::C64], 60, |graph, rng| {
        let [primals, tangents] = [(); 2].map(|()| random_tensors(graph.input_types(), rng));
        let cotangents = random_tensors(graph.output_types(), rng);
        let derivative = |graph: Result<Graph>, seeds: &[Tensor]| {
            let outputs = graph.unwrap().compile().unwrap().run(&Vec::from_iter(primals.iter().chain(seeds)));
            outputs.unwrap().split_off(cotangents.len())
        };
        let forward = inner(&derivative(graph.jvp(&[0, 1, 2]), &tangents), &cotangents);
        let reverse = inner(&derivative(graph.vjp(&[0, 1, 2]), &cotangents), &tangents);
        assert!(
            (forward - reverse).abs() <= 1e-10 * (1.0 + forward.abs()),
            "{forward} and {reverse} in {graph}"
        );
    });
}
