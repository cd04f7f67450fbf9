//! Results whose length depends on data.

use primula::ErrorKind;
use primula::prelude::*;

use crate::support::{assert_close, assert_fails, graph_at, run};

fn eager(tensor: impl Into<Tensor>) -> Eager {
    Eager::from(tensor.into())
}

#[test]
fn eagerly_a_result_has_its_true_length() -> Result<()> {
    let x = eager([[0.0, 2.0, 0.0], [f64::NAN, -1.0, 2.0]]);
    assert_eq!(nonzero(&x, None).0.tensor()?, [[0_i64, 1], [1, 0], [1, 1], [1, 2]].into());
    assert_eq!(masked_select(&x, x.gt(0), 5).0.tensor()?, [2.0, 2.0].into());
    assert_eq!(masked_select(&x, eager([true, false]), None).0.tensor()?, [[0.0, 2.0, 0.0]].into());
    assert_eq!(unique(concatenate([&x, &x], 0), None).0.to_string(), "[-1.  0.  2. nan]");
    assert_eq!(truncate(&x, eager(1), -1, None).shape(), [2, 1]);
    for shape in [&[0][..], &[2, 0], &[], &[3]] {
        let zeros = Eager::from(Tensor::zeros(Type::i32(shape))?);
        assert_eq!(nonzero(&zeros, 4).0.tensor()?.shape(), [0, shape.len()]);
        assert_eq!(unique(&zeros, None).1.item::<i64>()?, i64::from(!shape.contains(&0)));
    }
    Ok(())
}

#[test]
fn in_a_trace_a_result_is_padded_and_counted() {
    let x = Tensor::from([3, 0, 3, 1]);
    let graph = graph_at([&x], |[x]| {
        (
            nonzero(x, 3),
            unique(x, None),
            masked_select(x, x.gt(1), 6),
            masked_select(x.at(..0), x.at(..0).gt(1), 2),
        )
    });
    let count = |count: i64| Tensor::scalar(count);
    assert_eq!(
        run(&graph, &[&x]),
        [
            [[0_i64], [2], [3]].into(),
            count(3),
            [0, 1, 3, 0].into(),
            count(3),
            [3, 3, 0, 0, 0, 0].into(),
            count(2),
            [0, 0].into(),
            count(0)
        ]
    );
    let rows = Tensor::from([[1, 0, 2], [0, 0, 5]]);
    let batched = graph_at([&rows], |[rows]| vmap(rows, 0, |row| masked_select(row, row.gt(0), 2)));
    assert_eq!(run(&batched, &[&rows]), [[[1, 2], [5, 0]].into(), [2_i64, 1].into()]);
}

#[test]
fn both_modes_have_the_same_derivatives() -> Result<()> {
    fn loss<V: Value>(x: V) -> V {
        let (u, s, vh) = svd(x.reshape([2, 3]));
        let rank = s.gt(3).convert(DType::I32).sum();
        let nearest =
            (truncate(u, &rank, 1, None) * truncate(s, &rank, 0, None)).matmul(truncate(vh, &rank, 0, None));
        masked_select(&x, x.gt(1), 5).0.powi(2).sum()
            + unique(&x, None).0.powi(3).sum()
            + nearest.powi(2).sum()
    }
    let x = Tensor::from([2.0, -1.0, 2.0, 3.0, 0.5, 4.0]);
    let traced = compile(&x, |x| grad(x, loss))?.run(&x)?;
    assert_close(&[traced], &[grad(eager(x.clone()), loss).tensor()?]);
    assert_eq!(grad(eager(x), |x| unique(x, None).0.sum()).tensor()?, [1.0, 1.0, 0.0, 1.0, 1.0, 1.0].into());
    Ok(())
}

#[test]
fn exceeding_the_bound_is_an_error() -> Result<()> {
    let x = Tensor::from([1.0, 2.0, 3.0]);
    let value = compile(&x, |x| nonzero(x, 2).0)?.run(&x);
    let slope = compile(&x, |x| grad(x, |x| masked_select(x, x.gt(0), 2).0.sum()))?.run(&x);
    for outcome in [value, slope, unique(Eager::from(&x), 2).0.tensor()] {
        let error = outcome.unwrap_err();
        assert!(
            error.kind() == ErrorKind::TooLarge
                && error.to_string().contains("the count is 3, which exceeds the bound of 2"),
            "{error}"
        );
        assert_eq!(error.location().map(|at| at.file()), Some(file!()));
    }
    let x = Eager::from(x);
    assert_fails(truncate(&x, eager(-1), 0, None).tensor(), &["-1, which is negative"]);
    assert_fails(truncate(&x, eager(4), 0, 9).tensor(), &["4, which exceeds the bound of 3"]);
    assert_fails(truncate(&x, eager(0), 1, None).tensor(), &["axis 1 is out of range"]);
    assert_fails(masked_select(&x, &x, None).0.tensor(), &["mask must be of bools"]);
    assert_fails(masked_select(&x, eager([true]), None).0.tensor(), &["shape of the first axes"]);
    Ok(())
}

#[test]
fn an_error_names_the_callers_line_and_the_cause() {
    let x = eager([[1.0, 2.0], [3.0, 4.0]]);
    assert_fails(
        masked_select(&x, eager([true]), None).0.tensor(),
        &["the shape of the first axes", file!()],
    );
    let rows = vmap(x, 0, |row| masked_select(&row, row.gt(1), 2).0);
    assert_fails(rows.tensor(), &["vmap", "one slice gives f64[1] and another f64[2]"]);
}

#[test]
fn truncating_reports_the_first_error() {
    let (x, three) = (eager([[1, 2, 3], [4, 5, 6]]), eager(3));
    assert_fails(truncate(x.reshape([7]), &three, 0, None).tensor(), &["reshape"]);
    assert_fails(truncate(&x, &three, 2, None).tensor(), &["axis 2 is out of range"]);
    assert_fails(truncate(&x, &three, -4, None).tensor(), &["axis -4 is out of range"]);
}
