//! The factors, spectra and functions of matrices.

use super::*;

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
fn the_exponential_of_a_matrix_whose_norm_overflows_is_not_the_identity() -> Result<()> {
    let a = Eager::from(Tensor::from([[-1e308, -1e308], [0.0, -1e308]]));
    assert_eq!(expm(a).tensor()?, Tensor::zeros(Type::f64([2, 2]))?);
    Ok(())
}
