//! Linear algebra at sizes on both sides of the plain loops, and at the points where it degenerates.

use primula::check_graph;
use primula::prelude::*;

use crate::support::*;

/// A matrix of full rank, whose entries have no pattern.
fn generic(dtype: DType, shape: impl Into<Shape>) -> Tensor {
    tabulate(&Type::new(dtype, shape), |at| {
        Complex::new(((at * at) as f64 + 1.0).sin(), ((at * at) as f64 * 0.7).cos())
    })
}

fn adjoint(a: Var) -> Var {
    a.t().conj()
}

fn diagonal(values: &[f64]) -> Tensor {
    embed_diag(Eager::from(vector(values)), 0, 1).tensor().unwrap()
}

/// The matrix with these eigenvalues in a generic basis.
fn rotated(values: &[f64]) -> Tensor {
    let q = qr(Eager::from(generic(DType::F64, [values.len(); 2]))).0;
    matmul(&q * vector(values), q.t()).tensor().unwrap()
}

/// The members of each pair must agree.
#[track_caller]
fn assert_identities(a: &Tensor, pairs: impl Fn(Var) -> Vec<(Var, Var)>) {
    let sides = graph_at([a], |[a]| pairs(a).into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    let results = sides.compile().unwrap().run(&[a]).unwrap();
    let (got, want) = results.split_at(results.len() / 2);
    assert_close(got, want);
}

/// The gradient of a weighted sum, by reverse mode, by forward mode and eagerly.
fn gradients(a: &Tensor, weights: &Tensor, function: fn(Var) -> Var) -> [Tensor; 3] {
    let loss = graph_at([a], |[a]| (function(a) * weights).sum());
    let [reverse, forward] =
        [loss.grad(&[0]), loss.jacfwd(&[0])].map(|graph| graph.unwrap().compile().unwrap().run(&[a]));
    let eager = grad(Eager::from(a), |a| loss.call(a).remove(0)).tensor();
    [reverse.unwrap().remove(0), forward.unwrap().remove(0), eager.unwrap()]
}

#[track_caller]
fn assert_gradient(a: &Tensor, weights: &Tensor, function: fn(Var) -> Var, want: &Tensor) {
    gradients(a, weights, function)
        .into_iter()
        .for_each(|got| assert_close(&[got], std::slice::from_ref(want)));
}

#[test]
fn square_factorizations_give_their_matrix_back() {
    for (dtype, n) in
        [DType::F64, DType::C64].into_iter().flat_map(|dtype| [1, 2, 3, 4, 5, 8, 9, 35].map(|n| (dtype, n)))
    {
        assert_identities(&generic(dtype, [n, n]), |a| {
            let (one, b) = (Var::lift(eye(dtype, n)), a.at((.., ..n.min(2))).sin());
            let gram = a.matmul(adjoint(a)) + one;
            let (l, (w, v), (values, vectors)) = (cholesky(gram), eigh(gram), eig(a));
            let (root, (sign, logarithm)) = (hermitian_power(gram, 0.5), slogdet(a));
            vec![
                (l.tril(0).matmul(adjoint(l)), gram),
                (l.matmul(triangular_solve(l, b, true, false)), b),
                (adjoint(l).matmul(triangular_solve(adjoint(l), b, false, false)), b),
                (a.matmul(solve(a, b)), b),
                (adjoint(a).matmul(vjp(b, b, |b| solve(a, b)).1), b),
                (a.matmul(inv(a)), one),
                ((v * w).matmul(adjoint(v)), gram),
                (a.matmul(vectors), vectors * values),
                (det(a).convert(DType::C64), values.reduce_prod([0])),
                (sign * logarithm.exp(), det(a)),
                (primula::ops::cofactors(a), det(a) * inv(a).t()),
                (root.matmul(root), gram),
                (expm(hermitian_log(gram)), gram),
            ]
        });
    }
}

#[test]
fn rectangular_factorizations_give_their_matrix_back() {
    for dtype in [DType::F64, DType::C64] {
        for [m, n] in [[1, 4], [2, 3], [4, 2], [4, 4], [5, 3], [12, 20], [70, 50], [48, 100]] {
            let full = generic(dtype, [m, n]);
            let repeating = take(Eager::from(&full), Tensor::from_iter((0..n as i32).map(|j| j / 2)), 1)
                .tensor()
                .unwrap();
            for a in [full, repeating, Tensor::zeros(Type::new(dtype, [m, n])).unwrap()] {
                assert_identities(&a, |a| {
                    let ((rows, l, u), (q, r), (left, s, vh), p) = (lu(a), qr(a), svd(a), pinv(a));
                    let (one, b) = (Var::lift(eye(dtype, m.min(n))), a.at((.., 0)).cos());
                    vec![
                        (l.matmul(u), a.take(rows, 0)),
                        (q.matmul(r.triu(0)), a),
                        (adjoint(q).matmul(q), one),
                        (extract_diag(r, 0, 1), extract_diag(r, 0, 1).abs().convert(dtype)),
                        ((left * s).matmul(vh), a),
                        (adjoint(left).matmul(left) + vh.matmul(adjoint(vh)), 2 * one),
                        (a.matmul(p).matmul(a), a),
                        (p.matmul(a).matmul(p), p),
                        (adjoint(a).matmul(a.matmul(lstsq(a, b))), adjoint(a).matmul(b)),
                    ]
                });
            }
        }
    }
}

#[test]
#[ignore = "slow unless optimised"]
fn sparse_matrices_with_many_equal_singular_values_keep_their_digits() {
    for seed in 0..90 {
        let (n, least) = (130 + seed % 7 * 21, [0.9999, 0.99999, 0.999][seed % 3]);
        let is_one = |at: usize| (((at / n + seed * 300) * 1000 + at % n) as f64).powi(2).sin() > least;
        let a = tabulate(&Type::f64([n, n]), |at| f64::from(u8::from(is_one(at))).into());
        assert_identities(&a, |a| {
            let ((u, s, vh), one) = (svd(a), Var::lift(eye(DType::F64, n)));
            let (w, v) = eigh(a + a.t());
            vec![
                ((u * s).matmul(vh), a),
                (u.t().matmul(u), one),
                (vh.matmul(vh.t()), one),
                ((v * w).matmul(v.t()), a + a.t()),
                (v.t().matmul(v), one),
            ]
        });
    }
}

/// A bidiagonal matrix reaches divide and conquer as it is, so each of these takes its own way through the deflation.
#[test]
fn clustered_and_graded_singular_values_keep_their_digits() -> Result<()> {
    const N: usize = 64;
    let kinds: [fn(f64, f64, bool) -> f64; 9] = [
        |_, _, _| 1.0,
        |_, noise, _| noise.round(),
        |_, noise, _| 1e-20_f64.powf(noise),
        |_, noise, _| 1e-320_f64.powf(noise),
        |row, _, _| 0.5_f64.powf(row),
        |_, noise, is_above| if is_above { 1e-14 * noise } else { 1.0 + 1e-14 * noise },
        |_, noise, is_above| if is_above { 1e-7 * noise } else { (3.0 * noise).floor() },
        |_, _, is_above| if is_above { 1.0 } else { 1e-9 },
        |row, _, is_above| if is_above { 1.0 } else { (row % 21.0 - 10.0).abs() },
    ];
    let errors = compile(Type::f64([N, N]), |a| {
        let ((u, s, vh), one) = (svd(a), Var::lift(eye(DType::F64, N)));
        let errors = [((u * s).matmul(vh) - a) / s.at(0), u.t().matmul(u) - one, vh.matmul(vh.t()) - one];
        (stack(errors, 0).abs().reduce_max([0, 1, 2]), (s.at(1..) - s.at(..N - 1)).reduce_max([0]))
    })?;
    for (kind, entry) in kinds.into_iter().enumerate() {
        // A square matrix is decomposed as its transpose.
        let a = tabulate(&Type::f64([N, N]), |at| {
            let (noise, offset) = (((at * at) as f64).sin().abs(), (at / N).wrapping_sub(at % N));
            if offset < 2 { entry((at / N) as f64, noise, offset == 1) } else { 0.0 }.into()
        });
        let (error, rise) = errors.run(&a)?;
        assert!(
            error.item::<f64>()? < 64.0 * f64::EPSILON && rise.item::<f64>()? <= 0.0,
            "{kind}: {error}, {rise}"
        );
    }
    Ok(())
}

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

/// Small integers give every kind of tie and of lost rank.
#[test]
fn tiny_iterations_converge_on_degenerate_matrices() -> Result<()> {
    for dtype in [DType::F32, DType::F64, DType::C32, DType::C64] {
        for [m, n] in [[2, 2], [3, 3], [4, 4], [2, 4], [4, 3]] {
            let a = round(real(Eager::from(generic(DType::C64, [2, 500, m, n]))));
            let a = convert(a.at(0) + Complex::I * a.at(1), dtype).tensor()?;
            let errors = graph_at([&a], |[a]| {
                let (square, one) = (a.at((.., ..m.min(n), ..m.min(n))), Var::lift(eye(dtype, m.min(n))));
                let adjoint = |a: Var| transpose(a, [0, 2, 1]).conj();
                let ((u, s, vh), (w, v)) = (svd(a), eigh(square + adjoint(square)));
                let errors = [
                    (u * s.expand_dims(1)).matmul(vh) - a,
                    (v * w.expand_dims(1)).matmul(adjoint(v)) - square - adjoint(square),
                    adjoint(u).matmul(u) - one,
                    vh.matmul(adjoint(vh)) - one,
                    adjoint(v).matmul(v) - one,
                ];
                stack(errors.map(|error| error.abs().reduce_max([0, 1, 2])), 0)
            });
            let epsilon = if dtype.real() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
            let errors = reals(&errors.compile()?.run(&[&a])?[0]);
            assert!(errors.iter().all(|&error| error < 40.0 * epsilon), "{dtype} {m} × {n}: {errors:?}");
        }
    }
    Ok(())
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
fn a_kernel_is_told_which_outputs_are_read() -> Result<()> {
    #[primitive]
    fn spy(x: In<f64>, first: Out<bool>, second: Out<bool>) {
        shape!((x.with_dtype(DType::Bool), x.with_dtype(DType::Bool)));
        let are_both_read = first.is_read() && second.is_read();
        first.fill(are_both_read);
        second.fill(are_both_read);
    }

    let calls = compile(Type::f64([]), |x| (spy(x), spy(-x).0, spy(x + 1).1))?;
    assert_eq!(calls.run(Tensor::scalar(1.0))?, ((true.into(), true.into()), false.into(), false.into()));
    assert_fails(primula::check_op::<Spy>(), &["the tape gives"]);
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
fn the_scale_of_a_matrix_does_not_matter() {
    for (dtype, scale) in
        [(DType::F64, 1e200_f64), (DType::F64, 1e-200), (DType::C64, 1e200), (DType::C64, 1e-200)]
    {
        for n in [3, 6, 10] {
            assert_identities(&generic(dtype, [n, n]), |a| {
                let (big, gram) = (a * scale, a.matmul(adjoint(a)) + eye(dtype, n));
                vec![
                    (svdvals(big) / scale, svdvals(a)),
                    (eigvalsh(big) / scale, eigvalsh(a)),
                    (eigvals(big).abs().sum() / scale, eigvals(a).abs().sum()),
                    (qr(big).0, qr(a).0),
                    (inv(big) * scale, inv(a)),
                    (cholesky(gram * scale) / scale.sqrt(), cholesky(gram)),
                    (slogdet(big).1, slogdet(a).1 + n as f64 * scale.ln()),
                ]
            });
        }
    }
    let graded = Eager::from(diagonal(&[1e200, 1e200, 1e-200, 1e-200]));
    assert_close(&[det(graded).tensor().unwrap()], &[1.0.into()]);
}

#[test]
fn the_exponential_of_a_matrix_that_is_far_from_normal_keeps_its_digits() -> Result<()> {
    let got = reals(&expm(Eager::from(Tensor::from([[1.0, 1e12], [0.0, -1.0]]))).tensor()?);
    let want = [1_f64.exp(), 1e12 * 1_f64.sinh(), 0.0, (-1_f64).exp()];
    approx::assert_relative_eq!(got[..], want[..], max_relative = 1e-13);
    Ok(())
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
fn repeated_and_defective_eigenvalues_have_finite_vectors() {
    let entries: [fn(usize, usize) -> bool; 3] =
        [|_, _| true, |i, j| i % 3 == j % 3, |i, j| j == i || j == i + 1];
    for (n, entry) in [24, 36, 48].into_iter().flat_map(|n| entries.map(|entry| (n, entry))) {
        let a = tabulate(&Type::f64([n, n]), |at| f64::from(u8::from(entry(at / n, at % n))).into());
        assert_identities(&a, |a| {
            let (values, vectors) = eig(a);
            vec![(a.matmul(vectors), vectors * values), (vectors.norm([0]), a.at(0) * 0.0 + 1)]
        });
    }
}

#[test]
fn the_exponential_keeps_a_slow_mode_beside_a_fast_one() -> Result<()> {
    for rate in [50.0_f64, 1e10, 1e18] {
        let got = reals(&expm(Eager::from(Tensor::from([[-rate, rate], [0.0, -1.0]]))).tensor()?);
        let (fast, slow) = ((-rate).exp(), (-1.0_f64).exp());
        let want = [fast, (slow - fast) * rate / (rate - 1.0), 0.0, slow];
        approx::assert_relative_eq!(got[..], want[..], max_relative = 1e-12, epsilon = 0.0);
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
fn a_tall_matrix_keeps_the_small_differences_between_its_columns() -> Result<()> {
    for (dtype, shape, offset) in
        [(DType::F32, [400, 20], 1e3), (DType::F32, [9000, 3], 100.0), (DType::C32, [2100, 5], 300.0)]
    {
        let a = (Eager::from(generic(dtype, shape)) + offset).tensor()?;
        let errors = compile(&a, |a| {
            let ((q, r), (u, s, vh), exact) = (qr(a), svd(a), svdvals(a.convert(DType::C64)));
            let error = |product: Var| ((product - a).norm([0, 1]) / a.norm([0, 1])).convert(DType::F64);
            let of_values = ((svdvals(a) - exact) / exact).norm([0]);
            [error(q.matmul(r)), error((u * s).matmul(vh)), of_values]
        })?;
        for (error, bound) in errors.run(&a)?.iter().zip([3e-6, 3e-6, 1e-3]) {
            assert!(error.item::<f64>()? < bound, "{error} for {shape:?}");
        }
    }
    Ok(())
}

#[test]
fn least_squares_on_many_rows_finds_the_true_rank() -> Result<()> {
    // An intercept, two dummies whose sum it is, and a feature on a small scale.
    let entry =
        |at: &[usize]| [1.0, (at[0] % 2) as f32, (1 - at[0] % 2) as f32, 0.005 * (at[0] as f32).sin()][at[1]];
    let a = Tensor::from_fn([40_000, 4], entry)?;
    let fit = compile(&a, |a| lstsq(a, a.matmul(Tensor::from([0.0_f32, 3.0, 0.0, 50.0]))))?.run(&a)?;
    approx::assert_relative_eq!(reals(&fit)[..], [1.0, 2.0, -1.0, 50.0][..], max_relative = 1e-4);
    Ok(())
}

#[test]
fn eigenvalues_that_span_the_range_of_floats_converge() -> Result<()> {
    let entry = |at: &[usize]| {
        if at[0].abs_diff(at[1]) > 1 { 0.0 } else { 0.5_f32.powi(118 - (at[0] + at[1]) as i32) }
    };
    let a = Tensor::from_fn([60, 60], entry)?;
    let sums = compile(&a, |a| [eigvalsh(a).sum(), eigh(a).0.powi(2).sum()])?.run(&a)?;
    approx::assert_relative_eq!(
        sums.map(|sum| reals(&sum)[0])[..],
        [4.0 / 3.0, 1.6][..],
        max_relative = 1e-4
    );
    Ok(())
}

#[test]
fn single_precision_resolves_close_and_small_values() -> Result<()> {
    // These singular values are about 200 ε apart.
    let tall =
        Tensor::from_fn([4000, 2], |at| if at[0] % 2 == at[1] { 1.0 + 2.5e-5 * at[1] as f32 } else { 0.0 })?;
    let slopes = compile(&tall, |a| grad(a, |a| svd(a).2.at((0, 0)) * svd(a).2.at((0, 1))))?.run(&tall)?;
    approx::assert_relative_eq!(reals(&slopes)[1], 10.0, max_relative = 0.02);

    let factor = Eager::from(generic(DType::F64, [150, 300])) / (iota(DType::F64, [150, 1], 0) + 1).powi(2);
    let graded = factor.matmul(factor.t()).convert(DType::F32).tensor()?;
    let error = compile(&graded, |a| {
        let ((values, vectors), exact) = (eigh(a), eigvalsh(a.convert(DType::F64)));
        (((values - exact) / exact).abs().reduce_max([0]), vectors)
    })?;
    assert!(error.run(&graded)?.0.item::<f64>()? < 1e-4);
    Ok(())
}

#[test]
fn the_companion_matrix_gives_the_roots_of_a_polynomial_in_any_unit() -> Result<()> {
    for unit in [1e-3, 1.0, 1e3] {
        let roots = Vec::from_iter((1..=8).map(|k| f64::from(k) * unit));
        let times = |c: Vec<f64>, root: &f64| {
            Vec::from_iter(
                [&c[..], &[0.0]].concat().iter().zip([&[0.0], &c[..]].concat()).map(|(a, b)| a - root * b),
            )
        };
        let coefficients = roots.iter().fold(vec![1.0], times);
        let entry = |at: usize| if at < 8 { -coefficients[at + 1] } else { f64::from(at / 8 == at % 8 + 1) };
        let a = Eager::from(Tensor::from_iter((0..64).map(entry)).reshape([8, 8])?);
        let (w, v) = eig(&a);
        approx::assert_relative_eq!(reals(&w.tensor()?)[..], roots[..], epsilon = 0.0, max_relative = 1e-9);
        // Each vector holds the powers of its root.
        approx::assert_relative_eq!(
            reals(&(v.at(6) / v.at(7)).tensor()?)[..],
            roots[..],
            epsilon = 0.0,
            max_relative = 1e-8
        );
    }
    Ok(())
}

#[test]
fn matrices_that_stall_the_qr_iteration_have_their_eigenvalues() {
    for power in 16..=30 {
        let e = 10_f64.powf(-0.5 * f64::from(power));
        let a = Tensor::from([
            [0.0, 1.0, 0.0, 0.0],
            [-1.0, 0.0, e, 0.0],
            [0.0, -e, 0.0, 1.0],
            [0.0, 0.0, -1.0, 0.0],
        ]);
        assert_identities(&a, |a| {
            let (w, v) = eig(a);
            vec![(matmul(a, v), v * w), (w.abs().sum(), Var::lift(4.0))]
        });
    }
}

#[test]
fn close_eigenvalues_whose_vectors_overflow_have_small_residuals() {
    let n = 60;
    let chain =
        |at: usize| if at / n == at % n { 1e-9 * (at / n) as f64 } else { f64::from(at % n == at / n + 1) };
    assert_identities(&Tensor::from_iter((0..n * n).map(chain)).reshape([n, n]).unwrap(), |a| {
        let (w, v) = eig(a);
        vec![(matmul(a, v), v * w), (v.norm([0]).mean(), Var::lift(1.0))]
    });
}

#[test]
fn the_exponential_has_its_third_derivative_where_the_cotangent_is_zero() {
    let slopes = derivatives(|t| 0.5 * (expm(t.reshape([1, 1])) - 1).powi(2).sum(), 0.0, 3);
    approx::assert_relative_eq!(slopes[2], 3.0, max_relative = 1e-12);
}

#[test]
fn the_exponential_of_a_matrix_whose_norm_overflows_is_not_the_identity() -> Result<()> {
    let a = Eager::from(Tensor::from([[-1e308, -1e308], [0.0, -1e308]]));
    assert_eq!(expm(a).tensor()?, Tensor::zeros(Type::f64([2, 2]))?);
    Ok(())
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

#[test]
fn a_status_is_that_of_the_precision_that_solves() -> Result<()> {
    let (x, is_solved) =
        try_solve(Eager::from(Tensor::from([[7.0_f32, 7.0], [13.0, 13.0]])), vector(&[1.0, 0.0]));
    assert_eq!(is_solved.item::<bool>()?, reals(&x.tensor()?).iter().all(|x| x.is_finite()));
    Ok(())
}
