//! The errors, the statuses and the NaNs of matrices that have no result.

use super::*;

#[test]
#[ignore = "slow unless optimised"]
fn threads_change_neither_a_result_nor_the_matrix_that_an_error_names() -> Result<()> {
    let (a, batch) = (generic(DType::F64, [250, 250]), generic(DType::F64, [40, 20, 20]));
    let results =
        compile((&a, &batch), |(a, batch)| (svd(a), solve(a, a.t()), eigh(batch), qr(batch), inv(batch)))?;
    let signs = Tensor::from_iter((0..40).map(|at| if at >= 17 { -1.0 } else { 1.0 }));
    let failure = compile(&signs, |signs| cholesky(signs.reshape([40, 1, 1]) * eye(DType::F64, 20)))?;
    let [one, four] = [1, 4].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| (results.run((&a, &batch)).unwrap(), failure.run(&signs).unwrap_err().to_string()))
    });
    assert!(one == four);
    assert!(four.1.contains("matrix [17] of the batch"), "{}", four.1);
    Ok(())
}

#[test]
fn an_error_names_the_matrix_of_the_batch() {
    for n in [2, 10] {
        let a = (Eager::lift(eye(DType::F64, n))
            * Tensor::from([[1.0, 1.0], [0.0, 1.0]]).reshape([2, 2, 1, 1]).unwrap())
        .tensor()
        .unwrap();
        let b = Tensor::from(vec![1.0; n]);
        assert_fails(
            cholesky(Eager::from(&a)).tensor(),
            &["cholesky", "matrix [1, 0] of the batch is not positive definite"],
        );
        for x in [
            solve(Eager::from(&a), &b),
            inv(Eager::from(&a)),
            triangular_solve(Eager::from(&a), &b, true, false),
        ] {
            assert_fails(x.tensor(), &["matrix [1, 0] of the batch is singular"]);
        }
    }
    let shaped = |shape: &[usize]| Eager::from(generic(DType::F64, shape));
    assert_fails(eigh(shaped(&[2, 3])).0.tensor(), &["eigh", "must be square, but has 2 rows and 3 columns"]);
    assert_fails(svd(shaped(&[3])).0.tensor(), &["svd", "at least two axes"]);
    assert_fails(solve(shaped(&[3, 3]), shaped(&[2])).tensor(), &["solve", "a vector of 3 elements"]);
}

#[test]
fn a_failed_matrix_spoils_neither_the_others_nor_the_gradient() {
    for n in [2, 10] {
        let scales = Tensor::from([4.0, 0.0, f64::NAN]);
        let graph = graph_at([&scales], |[scales]| {
            let losses = |scales: Var| {
                let (a, b) = (scales.reshape([3, 1, 1]) * eye(DType::F64, n), Tensor::from(vec![1.0; n]));
                let ((l, is_definite), (x, is_regular)) = (try_cholesky(a), try_solve(a, &b));
                let whitened = triangular_solve(l, &b, true, false).powi(2);
                select(is_definite, whitened.reduce_mean([1]), -1)
                    + select(is_regular, x.reduce_mean([1]), -1)
            };
            (losses(scales), grad(scales, |scales| losses(scales).sum()))
        });
        assert_close(&run(&graph, &[&scales]), &[[0.5, -2.0, -2.0].into(), [-0.125, 0.0, 0.0].into()]);
    }
}

#[test]
fn a_matrix_that_is_not_finite_gives_nan_at_once() -> Result<()> {
    for (n, bad) in [(2, f64::NAN), (12, f64::NAN), (12, f64::INFINITY)] {
        let a = Eager::from(generic(DType::F64, [n, n])) + select(one_hot(1, DType::Bool, n), bad, 0.0);
        for result in [eigh(&a).0, svd(&a).0, eigvals(&a).re(), expm(&a), pinv(&a), qr(&a).1, det(&a)] {
            assert!(reals(&result.tensor()?).iter().all(|x| x.is_nan()));
        }
    }
    Ok(())
}

#[test]
fn a_masked_failure_stays_out_of_second_derivatives() -> Result<()> {
    type Attempt = fn(Var) -> (Var, Var);
    let losses: [(f64, Attempt, f64); 2] =
        [(-1.0, |a| try_cholesky(a), -1.0 / 32.0), (0.0, |a| try_solve(a, a * 0.0 + 1), 1.0 / 32.0)];
    for (bad, function, want) in losses {
        let loss = |x: Var| {
            let (y, is_fine) = function(x.reshape([2, 1, 1]));
            select(is_fine, y.reshape([2]), 0).sum()
        };
        let x = vector(&[4.0, bad]);
        let both = compile(&x, |x| [hessian(x, loss), jacrev(x, |x| grad(x, loss))])?.run(&x)?;
        assert_eq!(both, [diagonal(&[want, 0.0]), diagonal(&[want, 0.0])]);
    }
    Ok(())
}

#[test]
fn a_status_is_that_of_the_precision_that_solves() -> Result<()> {
    let (x, is_solved) =
        try_solve(Eager::from(Tensor::from([[7.0_f32, 7.0], [13.0, 13.0]])), vector(&[1.0, 0.0]));
    assert_eq!(is_solved.item::<bool>()?, reals(&x.tensor()?).iter().all(|x| x.is_finite()));
    Ok(())
}
