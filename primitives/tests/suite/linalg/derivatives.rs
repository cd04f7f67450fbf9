//! Derivatives, also at singular matrices and repeated values.

use super::*;

#[test]
#[ignore = "slow unless optimised"]
fn a_large_cholesky_factor_has_its_derivatives_by_bands() {
    for (dtype, n) in [(DType::F64, 500), (DType::C64, 250)] {
        assert_identities(&generic(dtype, [2, n, n]), |x| {
            let h = |a: Var| swap_axes(a, -1, -2).conj();
            let (a, da) = (x.matmul(h(x)) / n + eye(dtype, n), x + h(x));
            let ((l, dl), slope) = (jvp(a, da, cholesky), vjp(a, x, cholesky).1);
            let pairing = |a: Var, b: Var| (a * b).sum().re() / n;
            vec![
                (dl.matmul(h(l)) + l.matmul(h(dl)), da),
                (dl.tril(0), dl),
                (pairing(slope.conj(), da), pairing(x.conj(), dl)),
            ]
        });
    }
}

#[test]
fn derivatives_hold_past_the_plain_loops() {
    for dtype in [DType::F64, DType::C64] {
        let (square, wide) = (generic(dtype, [10, 10]), generic(dtype, [9, 11]));
        let of_square = |a: Var| {
            let gram = a.matmul(adjoint(a)) + eye(dtype, 10);
            (cholesky(gram), solve(a, a.at(0)), det(a), eigh(gram), eig(a), expm(a), hermitian_log(gram))
        };
        check_graph(&graph_at([&square], |[a]| of_square(a)), &[&square]).unwrap();
        check_graph(&graph_at([&wide], |[a]| [a, a.t()].map(|a| (lu(a), qr(a), svd(a), pinv(a)))), &[&wide])
            .unwrap();
    }
}

#[test]
fn derivatives_and_batches_share_one_factorization() -> Result<()> {
    let (a, b) = (generic(DType::F64, [5, 5]), generic(DType::F64, [3, 5, 2]));
    let loss = graph_at([&a, &b], |[a, b]| solve(a, b).powi(2).sum() + det(a) + slogdet(a).1 + inv(a).sum());
    for graph in [loss.value_and_grad(&[0, 1])?, loss.grad(&[0])?.jvp(&[0])?, loss.vmap(4, &[None, Some(0)])?]
    {
        let listing = graph.compile()?.to_string();
        assert_eq!(listing.matches("lu_factor").count(), 1, "{listing}");
    }
    Ok(())
}

#[test]
fn a_singular_determinant_has_its_true_gradient() {
    for (n, zeros) in [(2, 1), (3, 1), (4, 1), (4, 2), (11, 1)] {
        for place in [0, 1, n - zeros] {
            let mut elements = reals(&generic(DType::F64, [n, n]));
            (0..n * n)
                .filter(|at| (place..place + zeros).contains(&(at % n)))
                .for_each(|at| elements[at] = 0.0);
            let det_of = |elements: Vec<f64>| {
                det(Eager::from(Tensor::new([n, n], elements).unwrap())).item::<f64>().unwrap()
            };
            // The determinant is linear in each entry, and 0 here.
            let slope =
                |at: usize| det_of(Vec::from_iter((0..n * n).map(|k| elements[k] + f64::from(k == at))));
            let want = Tensor::new([n, n], (0..n * n).map(slope).collect()).unwrap();
            assert_gradient(&Tensor::new([n, n], elements.clone()).unwrap(), &1.0.into(), det, &want);
        }
    }
}

#[test]
fn the_hessian_of_a_singular_determinant_is_right_or_nan() -> Result<()> {
    let curvature = |a: Tensor| compile(&a, |a| hessian(a, det).at((0, 0, 1, 1)))?.run(&a)?.item::<f64>();
    assert_eq!(curvature(diagonal(&[0.0, 0.0]))?, 1.0);
    assert_eq!(curvature(diagonal(&[0.0, 0.0, 5.0]))?, 5.0);
    assert!(curvature(rotated(&[0.0, 1.0, 2.0, 3.0]))?.is_nan());
    Ok(())
}

#[test]
fn symmetric_functions_of_repeated_values_have_their_true_gradients() {
    for values in [[2.0, 2.0, 2.0], [1.0, 1.0, 3.0], [0.0, 0.0, 3.0]] {
        for a in [diagonal(&values), rotated(&values)] {
            let twice = (2 * Eager::from(&a)).tensor().unwrap();
            assert_gradient(&a, &1.0.into(), |a| eigh(a).0.powi(2), &twice);
            assert_gradient(&a, &1.0.into(), |a| svd(a).1.powi(2), &twice);
            assert_gradient(&a, &1.0.into(), |a| eigvals(a).powi(2).re(), &twice);
        }
    }
}

#[test]
fn the_largest_of_tied_values_has_a_subgradient() -> Result<()> {
    let a = Eager::leaf(diagonal(&[1.0; 3]));
    (eigh(&a).0.at(-1) + svd(&a).1.at(0)).backward()?;
    assert_close(&[extract_diag(Eager::from(a.grad()?), 0, 1).sum().tensor()?], &[2.0.into()]);
    Ok(())
}

#[test]
fn a_truncation_that_discards_equal_or_zero_values_has_its_true_gradient() {
    fn truncated(a: Var) -> Var {
        let (u, s, vh) = svd(a);
        (u.at((.., ..2)) * s.at(..2)).matmul(vh.at(..2))
    }
    for rest in [0.0, 1.0] {
        for square in [diagonal(&[5.0, 3.0, rest, rest]), rotated(&[5.0, 3.0, rest, rest])] {
            for [rows, columns] in [[0, 0], [2, 0], [0, 2]] {
                let a = pad(Eager::from(&square), [0, 0], [rows, columns], [0, 0]).tensor().unwrap();
                let (weights, direction) = (generic(DType::F64, a.shape()), wave(&a.ty()));
                let [reverse, ..] = gradients(&a, &weights, truncated);
                let slopes = compile(&a, |a| {
                    let at = |step: f64| (truncated(a + step * Var::lift(&direction)) * &weights).sum();
                    ((at(1e-6) - at(-1e-6)) / 2e-6, (Var::lift(&reverse) * &direction).sum())
                });
                let (measured, claimed) = slopes.unwrap().run(&a).unwrap();
                approx::assert_abs_diff_eq!(reals(&measured)[0], reals(&claimed)[0], epsilon = 1e-7);
                assert_gradient(&a, &weights, truncated, &reverse);
            }
        }
    }
}

#[test]
fn a_derivative_through_the_vectors_of_a_repeated_value_is_nan() {
    fn through(a: Var, function: fn(Var) -> Var) -> Var {
        let (w, v) = eigh(a);
        (v * function(w)).matmul(v.t())
    }
    let functions: [fn(Var) -> Var; 3] = [
        |a| through(a, exp),
        |a| through(a, log),
        |a| {
            let (u, s, vh) = svd(a);
            (u * (s - 1)).matmul(vh)
        },
    ];
    let corner = Tensor::from([[0.0, 1.0, 0.0], [0.0; 3], [0.0; 3]]);
    for a in [diagonal(&[1.0; 3]), diagonal(&[1.0, 1.0, 2.0]), rotated(&[1.0, 1.0, 2.0])] {
        for weights in [generic(DType::F64, [3, 3]), 1.0.into(), corner.clone()] {
            for got in functions.into_iter().flat_map(|function| gradients(&a, &weights, function)) {
                assert!(reals(&got).iter().any(|x| x.is_nan()), "{got} at {a}");
            }
        }
    }
}

#[test]
fn a_defective_eigenvalue_has_no_finite_gradient() {
    for a in [[[1.0, 1.0], [0.0, 1.0]], [[2.0, 1.0], [-1.0, 0.0]]] {
        for got in gradients(&a.into(), &[1.0, 0.0].into(), |a| eigvals(a).re()) {
            assert!(reals(&got).iter().all(|x| x.is_nan()), "{got}");
        }
    }
    let companion = [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0], [1.0, -3.0, 3.0]];
    for a in [
        companion,
        [[0.0; 3], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0]],
        [[5.0, -3.0, 2.0], [15.0, -9.0, 6.0], [10.0, -6.0, 4.0]],
    ] {
        for got in gradients(&a.into(), &[1.0, 2.0, 3.0].into(), |a| eigvals(a).re()) {
            assert!(reals(&got).iter().any(|x| x.is_nan()), "{got} at {a:?}");
        }
    }
}

#[test]
fn a_badly_scaled_matrix_with_simple_eigenvalues_has_their_gradient() -> Result<()> {
    for (dtype, frequency) in [(DType::F32, 1e6), (DType::F32, 1e9), (DType::F64, 1e8), (DType::F64, 1e30)] {
        let a = Tensor::from([[0.0, 1.0], [-frequency * frequency, 0.0]]).convert(dtype)?;
        // The second eigenvalue is `i·√(−a₀₁·a₁₀)`, and that over `a₀₁` is the ratio of its vector's entries.
        let functions: [fn(Var) -> Var; 2] =
            [|a| eigvals(a).im(), |a| (eig(a).1.at(1) / eig(a).1.at(0)).im()];
        for (function, sign) in functions.into_iter().zip([1.0, -1.0]) {
            for got in gradients(&a, &Tensor::from([0.0, 1.0]).convert(dtype)?, function) {
                approx::assert_relative_eq!(reals(&got)[1], sign * frequency / 2.0, max_relative = 1e-4);
                approx::assert_relative_eq!(reals(&got)[2] * frequency, -0.5, max_relative = 1e-4);
            }
        }
    }
    Ok(())
}

#[test]
fn functions_of_a_hermitian_matrix_have_gradients_at_repeated_values() {
    let weights = generic(DType::F64, [3, 3]);
    let symmetric =
        |factor: f64| (factor / 2.0 * (Eager::from(&weights) + Eager::from(&weights).t())).tensor().unwrap();
    for a in [diagonal(&[4.0; 3]), rotated(&[4.0; 3]), rotated(&[4.0, 4.0 + 1e-13, 4.0 - 1e-12])] {
        assert_gradient(&a, &weights, hermitian_log, &symmetric(0.25));
        assert_gradient(&a, &weights, |a| hermitian_power(a, 0.5), &symmetric(0.25));
        assert_gradient(&a, &weights, |a| hermitian_power(a, -1.0), &symmetric(-1.0 / 16.0));
    }
    let semidefinite = Eager::from(rotated(&[0.0, 0.0, 0.0, 4.0]));
    let root = hermitian_power(&semidefinite, 0.5);
    assert_close(&[root.matmul(root.clone()).tensor().unwrap()], &[semidefinite.tensor().unwrap()]);
}

#[test]
fn empty_matrices_and_batches_have_values_and_gradients() {
    let square =
        |a: Var| (det(a), slogdet(a), inv(a), try_cholesky(a), eigh(a), eig(a), expm(a), hermitian_log(a));
    let any = |a: Var| (lu(a), qr(a), svd(a), pinv(a), lstsq(a, a));
    for dtype in [DType::F32, DType::C64] {
        for shape in [&[0, 0][..], &[2, 0, 0], &[0, 5, 5], &[0, 3], &[2, 3, 0]] {
            let (a, is_square) = (generic(dtype, shape), shape[shape.len() - 1] == shape[shape.len() - 2]);
            let graph = graph_at([&a], |[a]| {
                let all = |a| if is_square { (square(a), any(a)).leaves() } else { any(a).leaves() };
                value_and_grad(a, |a| all(a).into_iter().map(|x| x.convert(dtype).sum().re()).sum::<Var>())
            });
            let results = run(&graph, &[&a]);
            assert!(reals(&results[0])[0].is_finite() && results[1].ty() == a.ty());
        }
    }
}

#[test]
fn a_hessian_at_repeated_values_is_nan_even_where_the_slopes_are_zero() -> Result<()> {
    let rank_one = Tensor::from([[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]]);
    type Loss = fn(Var) -> Var;
    let cases: [(Tensor, Loss); 5] = [
        (diagonal(&[1.0, 1.0]), |a| (svdvals(a) - 1).powi(2).sum()),
        (diagonal(&[1.0, 1.0, 1.0]), |a| eigvalsh(a).ln().powi(2).sum()),
        (diagonal(&[0.0, 0.0]), |a| eigvals(a).powi(2).re().sum()),
        (rank_one.clone(), |a| svdvals(a).powi(2).sum()),
        (rank_one, |a| svdvals(a.t()).powi(2).sum()),
    ];
    for (a, loss) in cases {
        let last = |h: Var| h.reshape([h.shape().size()]).at(h.shape().size() - 1);
        let both = compile(&a, |a| [hessian(a, loss), jacrev(a, |a| grad(a, loss))].map(last))?;
        assert!(both.run(&a)?.iter().all(|curvature| reals(curvature)[0].is_nan()), "at {a}");
    }
    Ok(())
}

#[test]
fn a_tiny_determinant_has_its_second_derivative() -> Result<()> {
    let (d, f) = (Tensor::from([1e-12_f32; 4]), |d: Var| det(embed_diag(d, 0, 1)));
    let got = compile(&d, |d| jvp(d, d, |d| grad(d, f)).1.at(0))?.run(&d)?.item::<f32>()?;
    approx::assert_relative_eq!(got, 3e-36, max_relative = 1e-5, epsilon = 0.0);
    Ok(())
}

#[test]
fn the_exponential_has_its_third_derivative_where_the_cotangent_is_zero() {
    let slopes = derivatives(|t| 0.5 * (expm(t.reshape([1, 1])) - 1).powi(2).sum(), 0.0, 3);
    approx::assert_relative_eq!(slopes[2], 3.0, max_relative = 1e-12);
}

#[test]
fn the_slopes_of_least_squares_hold_at_any_scale() -> Result<()> {
    for scale in [1e-200, 1e200] {
        let (a, b) = (Tensor::from([[scale], [2.0 * scale]]), vector(&[scale, 0.0]));
        let slopes = compile((&a, &b), |(a, b)| scale * grad(a, |a| lstsq(a, b).sum()))?.run((&a, &b))?;
        assert_close(&[slopes], &[[[0.12], [-0.16]].into()]);
    }
    Ok(())
}
