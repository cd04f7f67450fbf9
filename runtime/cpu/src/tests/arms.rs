//! Machine code gives the same bits whichever arms of its selects it skips.

use primula_ir::prelude::*;
use primula_ir::{Binary, Compare, Evaluator, Instr, ProgramBuilder, Reg};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::{backends, is_same, run};
use crate::backend::x86::arms::{Arms, Item};

/// A value that reads many `older` ones, so that registers spill on both sides of each jump. The first of them is the input.
fn piecewise(
    builder: &mut ProgramBuilder,
    rng: &mut Pcg64,
    older: &[Reg],
    dtype: DType,
    depth: usize,
) -> Reg {
    let (mut all, mut last) = (older.to_vec(), *older.choose(rng).unwrap());
    for _ in 0..rng.random_range(0..24) {
        let instr = if depth > 0 && rng.random_ratio(1, 8) {
            let bound = builder.push(Instr::Const(Literal::Real(rng.random_range(-8..8).into())), dtype);
            let condition = builder.push(Instr::Compare(Compare::Lt, older[0], bound), DType::Bool);
            let [a, b] = [(); 2].map(|()| piecewise(builder, rng, &all, dtype, depth - 1));
            Instr::Binary(Binary::Add, last, builder.push(Instr::Select(condition, a, b), dtype))
        } else {
            let op = [Binary::Add, Binary::Sub, Binary::Max, Binary::CopySign].choose(rng).unwrap();
            Instr::Binary(*op, last, *all.choose(rng).unwrap())
        };
        last = builder.push(instr, dtype);
        all.push(last);
    }
    last
}

#[test]
fn random_piecewise_functions_agree_with_the_evaluator() {
    let (mut rng, mut arms) = (Pcg64::seed_from_u64(1), 0);
    for dtype in [DType::F32, DType::F64].repeat(20) {
        let mut builder = ProgramBuilder::default();
        let inputs = [0, 1].map(|index| builder.push(Instr::Input(index), dtype));
        let output = piecewise(&mut builder, &mut rng, &inputs, dtype, 3);
        let program = builder.finish(vec![output]);
        let items = Arms::new(&program, std::iter::empty(), true).items;
        arms += items.iter().filter(|item| matches!(item, Item::Leave)).count();

        // The first input rises, so most groups of lanes agree on every condition.
        let columns = [|at: f64| at / 40.0 - 9.0, f64::sin]
            .map(|element| Tensor::from_iter((0..723).map(|at| element(at.into()))).convert(dtype).unwrap());
        let results =
            Vec::from_iter(backends().into_iter().take(2).map(|backend| run(&program, &columns, backend)));
        let mut evaluator = Evaluator::new(&program);
        for (row, results) in (0..723).flat_map(|row| results.iter().map(move |results| (row, results))) {
            let operands = columns.each_ref().map(|column| column.data().get(row));
            let (got, want) = (results.data().get(row), evaluator.run(&operands).unwrap().next().unwrap());
            assert!(is_same(got, want), "{program}of {operands:?}: {got}, not {want}");
        }
    }
    assert!(arms > 100, "{arms}");
}
