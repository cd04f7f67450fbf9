//! A `take` of a `take` reads the table directly, with no row in between.

use primula::prelude::*;

use crate::support::*;

const SHAPE: [usize; 3] = [20, 33, 18];

type Read = fn(Var, Var, Var) -> Var;

const READS: [Read; 6] = [
    |t, i, j| t.take(i, 0).take(j, 0),
    |t, i, j| t.take(i, 0).take(j, 0).take(i, 0),
    |t, i, j| t.take(j, 1).take(i, 0),
    |t, i, j| t.take(j, 1).take(i, 1),
    |t, i, j| t.take(stack([i, i - 1], 0), 0).take(j, 1),
    |t, i, j| t.take(i.convert(DType::I64), 0).take(stack([j, j - 2], 0).convert(DType::U32), 0),
];

#[test]
fn they_give_the_same_elements_and_gradients() {
    let (t, i, j) = (wave(&Type::f64(SHAPE)), Tensor::scalar(17), Tensor::scalar(32));
    for read in READS {
        let plain = graph_at([&t, &i, &j], |[t, i, j]| read(t, i, j).sin());
        let merged = graph_at([&t, &i, &j], |[t, i, j]| checkpoint(|| read(t, i, j).sin()));
        let has_row = |graph: &Graph| {
            ["f64[33, 18]", "f64[20, 18]", "f64[2, 33, 18]"].iter().any(|ty| graph.to_string().contains(ty))
        };
        assert!(has_row(&plain) && !has_row(&merged), "{merged}");
        let seed = wave(&plain.output_types()[0]);
        let [plain, merged] = [plain, merged].map(|graph| graph.vjp(&[0]).unwrap());
        assert_close(&run(&merged, &[&t, &i, &j, &seed]), &plain.interpret(&[&t, &i, &j, &seed]).unwrap());
    }
}

#[test]
fn each_index_is_checked_against_its_own_axis() -> Result<()> {
    let t = wave(&Type::f64(SHAPE));
    let read = trace([t.ty(), Type::i64([]), Type::i64([])], |[t, i, j]| checkpoint(|| READS[2](t, i, j)))?
        .compile()?;
    let at = |i: i64, j: i64| read.run(&[&t, &Tensor::scalar(i), &Tensor::scalar(j)]);
    assert_fails(at(0, 33), &["index 33 is out of range for axis 1, of extent 33", "flat_reads.rs"]);
    assert_fails(at(1, -1), &["index -1 is out of range for axis 1"]);
    assert_fails(at(1 << 32, 0), &["index 4294967296 is out of range for axis 0, of extent 20"]);
    Ok(())
}

#[test]
fn a_row_from_before_an_update_is_kept_so_that_the_table_is_not() {
    let step = |i: Var, t: Var| {
        let row = t.take(i, 0);
        let t = index_add(t, i, 1.0, 0);
        index_add(t, i + 1, row.take(t.take(i, 0).argmax(0), 0), 0)
    };
    let t = wave(&Type::f64([50, 100]));
    let graph = graph_at([&t], |[t]| for_range(0, 9, t, step));
    run(&graph, &[&t]);
    assert!(!graph.to_string().contains("f64[5000]"), "{graph}");
}
