//! The special functions, against mpmath and at their edges.

use primula::prelude::*;

use crate::support::*;

/// The name in the file of values, the function, and the most error in its value and in its slopes, in units of ε.
type Bound = (&'static str, fn(&[Var]) -> Var, f64, f64);

const BOUNDS: [Bound; 18] = [
    ("log10", |x| log10(x[0]), 2.0, 2.0),
    ("cbrt", |x| cbrt(x[0]), 2.0, 3.0),
    ("xlogy", |x| xlogy(x[0], x[1]), 2.0, 2.0),
    ("lgamma", |x| lgamma(x[0]), 4.0, 4.0),
    ("lgamma/negative", |x| lgamma(x[0]), 4.0, 10.0),
    ("digamma", |x| digamma(x[0]), 4.0, 6.0),
    ("digamma/negative", |x| digamma(x[0]), 10.0, 6.0),
    ("polygamma/1", |x| polygamma(x[0], 1), 8.0, 8.0),
    ("polygamma/4", |x| polygamma(x[0], 4), 8.0, 8.0),
    ("polygamma/20", |x| polygamma(x[0], 20), 25.0, 25.0),
    ("polygamma/3/negative", |x| polygamma(x[0], 3), 10.0, 12.0),
    ("erfinv", |x| erfinv(x[0]), 2.0, 60.0),
    ("ndtri", |x| ndtri(x[0]), 3.0, 1500.0),
    ("erfcx", |x| erfcx(x[0]), 4.0, 60.0),
    ("log_ndtr", |x| log_ndtr(x[0]), 4.0, 300.0),
    ("i0e", |x| i0e(x[0]), 3.0, 40.0),
    ("i1e", |x| i1e(x[0]), 3.0, 40.0),
    ("gammainc", |x| gammainc(x[0], x[1]), 300.0, 300.0),
];

/// The worst errors of a value and of its slopes, where those are normal numbers. Each row has the arguments, the value
/// and the slopes.
fn worst_errors(
    name: &str,
    function: fn(&[Var]) -> Var,
    rows: &[Vec<f64>],
    dtype: DType,
) -> Result<[f64; 2]> {
    let (arity, is_single) = (rows[0].len() / 2, dtype == DType::F32);
    let is_exact = |row: &&Vec<f64>| !is_single || row[..arity].iter().all(|&x| f64::from(x as f32) == x);
    let rows = Vec::from_iter(rows.iter().filter(is_exact));
    let column = |at: usize| Tensor::from_iter(rows.iter().map(|row| row[at])).convert(dtype);
    let inputs = (0..arity).map(column).collect::<Result<Vec<_>>>()?;
    let all = compile(&inputs, |x| [vec![function(&x)], grad(&x, |x| function(&x).sum())].concat())?;

    let (epsilon, mut worst) = (if is_single { f32::EPSILON.into() } else { f64::EPSILON }, [0.0_f64; 2]);
    for (field, got) in all.run(&inputs)?.iter().enumerate() {
        for (got, row) in reals(got).into_iter().zip(&rows) {
            let want = row[arity + field];
            // Next to these roots, only the absolute error is small.
            let has_root =
                name.ends_with("negative") || (name, field) == ("i1e", 1) && (1.0..2.5).contains(&row[0]);
            let error = (got - want).abs() / want.abs().max(has_root.into()) / epsilon;
            if if is_single { (want as f32).is_normal() } else { want.is_normal() } {
                assert!(error.is_finite(), "field {field} of {name} in {dtype} is {got} for {row:?}");
                worst[field.min(1)] = worst[field.min(1)].max(error);
            }
        }
    }
    Ok(worst)
}

/// `SPECIAL_VALUES` names a longer file from `scripts/special_values.py`.
#[test]
fn each_function_is_within_its_stated_error() -> Result<()> {
    let longer = std::env::var_os("SPECIAL_VALUES").map(|path| std::fs::read_to_string(path).unwrap());
    let text = longer.as_deref().unwrap_or(include_str!("special_values.txt"));
    for (name, function, of_value, of_slopes) in BOUNDS {
        let lines = text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        let rows =
            Vec::from_iter(lines.map(|line| line.split(' ').map(|word| word.parse().unwrap()).collect()));
        for dtype in [DType::F32, DType::F64] {
            let [value, slopes] = worst_errors(name, function, &rows, dtype)?;
            println!("{name:22}{dtype} {value:8.1} {slopes:8.1}");
            assert!(value <= of_value && slopes <= of_slopes, "{name} in {dtype}: {value} and {slopes}");
        }
    }
    Ok(())
}

#[track_caller]
fn assert_gives(function: impl Fn(Var) -> Var, pairs: &[(f64, f64)]) {
    for dtype in [DType::F32, DType::F64] {
        let x = Tensor::from_iter(pairs.iter().map(|pair| pair.0)).convert(dtype).unwrap();
        for (got, (x, want)) in run_reals(&graph_at([&x], |[x]| function(x)), &[&x])[0].iter().zip(pairs) {
            assert!(got == want || got.is_nan() && want.is_nan(), "{got} is not {want} at {x} in {dtype}");
        }
    }
}

#[test]
fn poles_and_ends_have_their_limits() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    assert_gives(
        lgamma,
        &[(1.0, 0.0), (2.0, 0.0), (-0.0, inf), (-7.0, inf), (-1e30, inf), (-inf, inf), (nan, nan)],
    );
    assert_gives(digamma, &[(0.0, -inf), (-0.0, inf), (-2.0, nan), (inf, inf), (nan, nan)]);
    assert_gives(|x| polygamma(x, 1), &[(0.0, inf), (-2.0, inf), (inf, 0.0), (nan, nan)]);
    assert_gives(ndtri, &[(0.0, -inf), (0.5, 0.0), (1.0, inf), (-0.1, nan), (1.1, nan), (nan, nan)]);
    assert_gives(erfcx, &[(inf, 0.0), (-30.0, inf), (-inf, inf), (nan, nan)]);
    assert_gives(log_ndtr, &[(inf, 0.0), (-inf, -inf), (nan, nan)]);
    assert_gives(i0e, &[(0.0, 1.0), (inf, 0.0), (-inf, 0.0), (nan, nan)]);
    assert_gives(cbrt, &[(0.0, 0.0), (-inf, -inf), (nan, nan), (-27.0, -3.0), (1000.0, 10.0), (0.125, 0.5)]);
    assert_gives(log10, &[(0.0, -inf), (inf, inf), (-1.0, nan), (nan, nan)]);
    for a in [0.5, 3.0, 500.0] {
        assert_gives(|x| gammainc(a, x), &[(0.0, 0.0), (inf, 1.0), (1e30, 1.0), (-1.0, nan), (nan, nan)]);
    }
    assert_gives(|a| gammainc(a, a), &[(inf, nan)]);
    assert_gives(|a| gammainc(a, 2.0), &[(-1.0, nan), (inf, 0.0), (nan, nan)]);
    assert_gives(|a| grad(a, |a| gammainc(a, 0.0).sum()), &[(0.5, 0.0), (40.0, 0.0)]);
    assert_gives(
        |a| grad(0.0 * a, |x| gammainc(a, x).sum()),
        &[(0.5, inf), (1.0, 1.0), (2.0, 0.0), (40.0, 0.0)],
    );
}

#[test]
fn polygamma_of_a_negative_number_overflows_only_where_its_result_does() -> Result<()> {
    for (dtype, orders) in [(DType::F32, [26, 27, 28, 40]), (DType::F64, [148, 149, 150, 255])] {
        let x = Tensor::from([-0.5, -0.499, -20.5, -3.25, -0.01]).convert(dtype)?;
        for n in orders {
            let got = reals(&polygamma(Eager::from(&x), n).tensor()?);
            for (x, got) in reals(&x).into_iter().zip(got) {
                // At an even order and a half-integer, the terms of the negative poles cancel as many of the others.
                let first = if n % 2 == 0 && x.fract() == -0.5 { 1.0 - x } else { x };
                let term = |k: i32| {
                    let base = -(first + f64::from(k)).recip();
                    (1..=n).fold(base / 1e9, |term, order| term * (base * f64::from(order)))
                };
                let want = reals(&Tensor::scalar(1e9 * (0..400).map(term).sum::<f64>()).convert(dtype)?)[0];
                let both_overflow = got == want || want.is_nan() && got.is_infinite();
                assert!(
                    both_overflow || (got / want - 1.0).abs() < 1e-4,
                    "{got} is not {want} at {x}, order {n}"
                );
            }
        }
    }
    assert_gives(|x| polygamma(x, 200), &[(-0.01, f64::INFINITY), (-0.99, f64::NEG_INFINITY)]);
    Ok(())
}

#[test]
fn log10_of_a_power_of_ten_is_whole() {
    let power = |k: i32| (format!("1e{k}").parse().unwrap(), f64::from(k));
    assert_gives(log10, &Vec::from_iter((-37..=38).map(power)));
    let (x, want): (Vec<_>, Vec<_>) = (-307..=308).map(power).unzip();
    assert_eq!(log10(Eager::from(vector(&x))).tensor().unwrap(), vector(&want));
}

#[test]
fn second_derivatives_hold_in_the_tails() {
    let second = |function: fn(Var) -> Var, x| derivatives(function, x, 2)[1];
    approx::assert_relative_eq!(second(log_ndtr, -1e6), -1.0 + 1e-12, max_relative = 1e-13);
    assert_eq!(second(log_ndtr, 50.0), 0.0);
    approx::assert_relative_eq!(second(i1e, 1e-9), -1.0 + 1.875e-9, max_relative = 1e-13);
}

#[test]
fn a_complex_logaddexp_is_the_principal_logarithm() -> Result<()> {
    let (a, b) = (Complex::new(1.0, 9.0), Complex::new(0.5, -4.0));
    let got = logaddexp(Eager::from(Tensor::from([a, a + 1e4])), Tensor::from([b, b + 1e4])).tensor()?;
    let want = (a.exp() + b.exp()).ln();
    assert_close(&[got], &[[want, want + 1e4].into()]);
    Ok(())
}
