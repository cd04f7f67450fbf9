//! `einsum`'s notation and its order of contraction.

use primula::prelude::*;

use crate::support::*;

fn traced(spec: &str, shapes: &[&[usize]]) -> Result<Graph> {
    trace(Vec::from_iter(shapes.iter().map(|&shape| Type::i64(shape))), |operands| einsum(operands, spec))
}

/// Each operand counts up from 1.
#[track_caller]
fn check(spec: &str, shapes: &[&[usize]], shape: &[usize], expected: &[i64]) {
    let graph = traced(spec, shapes).unwrap();
    let inputs =
        Vec::from_iter(graph.input_types().iter().map(|ty| tabulate(ty, |at| (at as f64 + 1.0).into())));
    assert_eq!(run(&graph, &Vec::from_iter(&inputs)), [Tensor::new(shape, expected.to_vec()).unwrap()]);
}

#[test]
fn the_notation_is_numpys() {
    check("ij, jk", &[&[2, 2], &[2, 2]], &[2, 2], &[7, 10, 15, 22]);
    check("ba", &[&[2, 3]], &[3, 2], &[1, 4, 2, 5, 3, 6]);
    check("iii", &[&[2, 2, 2]], &[], &[9]);
    check("iji->ji", &[&[2, 1, 2]], &[1, 2], &[1, 4]);
    check("i,j,->ji", &[&[2], &[3], &[]], &[3, 2], &[1, 2, 2, 4, 3, 6]);
    check("i,i,i->", &[&[2], &[2], &[2]], &[], &[9]);
    check("ij,ij->i", &[&[2, 1], &[2, 3]], &[2], &[6, 30]);
    check("...i,...i", &[&[2, 1, 2], &[3, 2]], &[2, 3], &[5, 11, 17, 11, 25, 39]);
    check("i...->...", &[&[2, 2]], &[2], &[4, 6]);
    check("...i->i", &[&[2, 2]], &[2], &[4, 6]);
    check("ij,jk->ik", &[&[1, 0], &[0, 2]], &[1, 2], &[0, 0]);
}

#[test]
fn a_chain_is_contracted_from_its_cheap_end() {
    // Any other order builds a matrix.
    for spec in ["ij,jk,k->i", "kj,ji,k->i"] {
        for (n, options) in back_ends(50, 500) {
            let tape = traced(spec, &[&[n, n], &[n, n], &[n]]).unwrap().compile_with(&options).unwrap();
            assert!(tape.peak_memory() < n * n * 8 / 4, "{tape}");
        }
    }
}

#[test]
fn a_bad_spec_is_refused() {
    let faults = [
        ("ij->i", "names 1 operands, but there are 2"),
        ("i,jk", "`i` does not fit an operand of rank 2"),
        ("ij,jk", "`j` has the extents 3 and 2"),
        ("ii,jk", "`i` has the extents 2 and 3"),
        ("ij,ij->k", "`k` is in the output, but in no operand"),
        ("ij,ij->ii", "`i` is repeated"),
        ("i1,ij", "`1` is not a label"),
    ];
    for (spec, cause) in faults {
        assert_fails(traced(spec, &[&[2, 3], &[2, 3]]), &["einsum", cause]);
    }
}

#[test]
fn a_batch_of_vector_products_reads_its_matrices_in_order() -> Result<()> {
    for dtype in [DType::F32, DType::C64] {
        let [matrices, vectors] = [&[24, 20, 40][..], &[40, 20]].map(|shape| wave(&Type::new(dtype, shape)));
        let inputs = [&matrices, &vectors];
        let graph = graph_at(inputs, |[m, v]| dot_general(m.conj(), v.conj(), [(1, 1)], [(2, 0)]));
        run(&graph, &inputs);
        let listing = graph.compile()?.to_string();
        assert!(dtype != DType::F32 || listing.contains("<- a0[0; 24×800, 40×1]"), "{listing}");
    }
    Ok(())
}
