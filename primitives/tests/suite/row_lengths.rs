//! Loops of each kind of access agree with the reference interpreter, wherever a row ends in a vector or in a group of vectors.

use primula::prelude::*;

use crate::support::*;

/// The lengths on either side of each multiple of a vector, and a few between.
fn lengths() -> impl Iterator<Item = usize> {
    (5..20).chain([23, 24, 25, 31, 32, 33, 39, 47, 48, 49, 63, 64, 65, 71, 127, 128, 129, 132, 141, 264, 271])
}

fn check(dtypes: &[DType], function: fn(Var, Var) -> Vec<Var>) {
    for (&dtype, n, rows) in
        dtypes.iter().flat_map(|dtype| lengths().flat_map(move |n| [(dtype, n, 1), (dtype, n, 5)]))
    {
        let numbers = |shape: &[usize]| {
            let number = |at: &[usize]| ((at[0] * 5 + at[at.len() - 1].pow(2) * 3) % 23) as f64 - 9.0;
            Tensor::from_fn(shape, number).unwrap().convert(dtype).unwrap()
        };
        let (x, row) = (numbers(&[rows, n]), numbers(&[n]));
        let graph = graph_at([&x, &row], |[x, row]| function(x, row));
        assert_close(
            &graph.compile().unwrap().run(&[&x, &row]).unwrap(),
            &graph.interpret(&[&x, &row]).unwrap(),
        );
    }
}

#[test]
fn maps_and_reductions() {
    let dtypes = [DType::F32, DType::F64, DType::I32, DType::I64];
    check(&dtypes, |x, row| {
        let y = select(x.gt(row), x * row, x + 1);
        let reductions =
            [0, 1].map(|axis| [y.reduce_sum([axis]), y.reduce_max([axis]), (x * row).reduce_min([axis])]);
        [vec![y, y.sum()], reductions.concat()].concat()
    });
    // Without extremes or sums of columns, shorter rows take the widest vectors.
    check(&dtypes, |x, row| vec![x - row, (x - row).sum(), (x * row).reduce_sum([1])]);
}

#[test]
fn bools_and_types_of_two_widths() {
    check(&[DType::F32, DType::F64], |x, row| {
        let (mask, index) = (x.lt(row), Var::lift(iota(DType::I32, x.shape(), 1)));
        let wide = select(mask, x.convert(DType::F64) / 3, index.convert(DType::F64));
        vec![mask, wide, wide.convert(DType::F32), x.convert(DType::I32).convert(DType::I64) * index]
    });
    check(&[DType::Bool], |x, row| vec![select(x, row, !row), x.convert(DType::I32).reduce_sum([1])]);
}

#[test]
fn complex_numbers_and_every_other_element() {
    check(&[DType::C32, DType::C64], |x, row| {
        let z = x * Complex::new(0.5, 2.0) + row;
        vec![z * row, z.abs(), z.reduce_sum([0]), z.reduce_sum([1])]
    });
    check(&[DType::F32, DType::F64], |x, _| {
        let [rows, n] = [0, 1].map(|axis| x.shape()[axis]);
        vec![slice(x, [0, 1], [rows, n], [1, 2]).powi(2) + 1]
    });
}
