//! Holds each real function to 4 ulp of `pxfm`, whose results are correctly rounded.
//!
//! `SWEEP=1000000 cargo test --release -p primula-cpu accuracy -- --nocapture` takes that many samples of each kind,
//! and prints the worst errors.

use itertools::chain;
use primula::{Methods, Var};
use primula_ir::prelude::*;
use primula_ir::{Body, Program};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::{backends, is_same, run};
use crate::backend::simd::{Level, has_fma};

const MOST_ULPS: f64 = 4.0;

/// Zeros, subnormals, infinities and NaN, and the neighbourhoods where a formula changes or overflows.
fn edge_cases(dtype: DType) -> Vec<f64> {
    let (tiny, least, most, epsilon) = match dtype {
        DType::F32 => (1e-45, f32::MIN_POSITIVE.into(), f32::MAX.into(), f32::EPSILON.into()),
        _ => (5e-324, f64::MIN_POSITIVE, f64::MAX, f64::EPSILON),
    };
    let extremes = [0.0, tiny, least, most, f64::INFINITY, f64::NAN];
    let ordinary = [0.5, 1.0, 2.0, 3.0, 32.0, 1e5, 1e9, 1e12, 16793388.0];
    let overflows = [most.ln(), most.ln() + 2_f64.ln(), most.log2()];
    let underflows = [least.ln(), least.log2(), f64::ln(tiny), f64::log2(tiny)];
    let points = chain!(extremes, ordinary, overflows, underflows);
    let nudged = points.flat_map(|x| [x, x * (1.0 - epsilon), x * (1.0 + epsilon)]);
    nudged.flat_map(|x| [x, -x]).collect()
}

fn samples(dtype: DType, rng: &mut Pcg64) -> Vec<f64> {
    let count = std::env::var("SWEEP").map_or(4000, |count| count.parse().unwrap());
    let draws = (0..count).flat_map(|_| {
        let any_bits = if dtype == DType::F32 {
            f32::from_bits(rng.random()).into()
        } else {
            f64::from_bits(rng.random())
        };
        let mut scaled =
            |least: f64, most: f64| rng.random_range(-1.0..1.0) * rng.random_range(least..most).exp2();
        let near_root = scaled(0.0, 42.0).round() * std::f64::consts::FRAC_PI_2;
        [
            any_bits,
            near_root,
            scaled(-1.0, 3.0),
            scaled(3.0, 11.0),
            scaled(-30.0, 42.0),
            1.0 + scaled(-50.0, 0.0),
        ]
    });
    draws.collect()
}

/// The error in ulps. Infinities are clamped to the largest finite number, so that a result next to overflow may round
/// either way. Zeros must have the right sign.
fn ulps(got: f64, want: f64, dtype: DType) -> f64 {
    let (bits, least, most) =
        if dtype == DType::F32 { (23, -126, f32::MAX.into()) } else { (52, -1022, f64::MAX) };
    if got.is_nan() || want.is_nan() || got.is_sign_negative() != want.is_sign_negative() {
        return if got.is_nan() && want.is_nan() { 0.0 } else { f64::INFINITY };
    }
    let (got, want) = (got.clamp(-most, most), want.clamp(-most, most));
    let exponent = if want == 0.0 { least } else { libm::ilogb(want).max(least) };
    // In double precision the reference has itself been rounded.
    libm::scalbn((got - want).abs(), bits - exponent) + if dtype == DType::F64 { 0.5 } else { 0.0 }
}

fn check(
    name: &str,
    program: &Program,
    dtype: DType,
    columns: &[Vec<f64>],
    reference: impl Fn(&[f64]) -> f64,
) {
    let inputs =
        Vec::from_iter(columns.iter().map(|column| Tensor::from(column.clone()).convert(dtype).unwrap()));
    let point = |row| Vec::from_iter(inputs.iter().map(|input| input.data().get(row).re()));
    let wanted = Vec::from_iter((0..columns[0].len()).map(|row| reference(&point(row))));
    let native = run(program, &inputs, backends()[0]);
    for backend in backends() {
        let results = run(program, &inputs, backend);
        // All native code generators must agree bit for bit, since one may recompute a value that another computed.
        for row in (0..wanted.len()).filter(|_| has_fma(backend.level) == has_fma(Level::new())) {
            let (got, first) = (results.data().get(row), native.data().get(row));
            assert!(is_same(got, first), "{backend:?} differs at {:?}", point(row));
        }
        let errors =
            (0..wanted.len()).map(|row| (ulps(results.data().get(row).re(), wanted[row], dtype), row));
        let (error, row) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!("{name} {dtype} {backend:?}: {error:.2} ulp at {:?}", point(row));
        assert!(error <= MOST_ULPS, "got {}, not {:?}", results.data().get(row), wanted[row]);
    }
}

/// The program of a standard op of `N` operands, for each real type.
fn programs<const N: usize>(op: fn([Var; N]) -> Var) -> [(DType, Program); 2] {
    [DType::F32, DType::F64].map(|dtype| {
        let graph = primula::trace([(); N].map(|()| Type::new(dtype, [])), op).unwrap();
        let module = primula::__private::flatten(&graph).unwrap();
        let Some(Body::Map(program)) = module.steps().next().unwrap().body() else { panic!("{module}") };
        (dtype, program.clone())
    })
}

macro_rules! unary {
    ($($name:ident = $reference:expr;)*) => {$(
        #[test]
        fn $name() {
            for (dtype, program) in programs(|[x]| x.$name()) {
                let points = [edge_cases(dtype), samples(dtype, &mut Pcg64::seed_from_u64(1))].concat();
                check(stringify!($name), &program, dtype, &[points], |x| $reference(x[0]));
            }
        }
    )*};
}

unary! {
    exp = pxfm::f_exp;
    exp2 = pxfm::f_exp2;
    exp_m1 = pxfm::f_expm1;
    ln = pxfm::f_log;
    log2 = pxfm::f_log2;
    ln_1p = pxfm::f_log1p;
    sin = pxfm::f_sin;
    cos = pxfm::f_cos;
    tan = pxfm::f_tan;
    asin = pxfm::f_asin;
    acos = pxfm::f_acos;
    atan = pxfm::f_atan;
    sinh = pxfm::f_sinh;
    cosh = pxfm::f_cosh;
    tanh = pxfm::f_tanh;
    asinh = pxfm::f_asinh;
    acosh = pxfm::f_acosh;
    atanh = pxfm::f_atanh;
    erf = pxfm::f_erf;
    erfc = pxfm::f_erfc;
}

/// Every pair of edge cases, then random pairs.
fn pairs(dtype: DType, rng: &mut Pcg64) -> [Vec<f64>; 2] {
    let edges = edge_cases(dtype);
    let (a, mut b): (Vec<_>, Vec<_>) = edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b))).unzip();
    b.extend(samples(dtype, rng));
    [[a, samples(dtype, rng)].concat(), b]
}

#[test]
fn atan2() {
    for (dtype, program) in programs(|[y, x]| y.atan2(x)) {
        let columns = pairs(dtype, &mut Pcg64::seed_from_u64(2));
        check("atan2", &program, dtype, &columns, |x| pxfm::f_atan2(x[0], x[1]));
    }
}

#[test]
fn hypot() {
    for (dtype, program) in programs(|[a, b]| a.hypot(b)) {
        let columns = pairs(dtype, &mut Pcg64::seed_from_u64(3));
        check("hypot", &program, dtype, &columns, |x| pxfm::f_hypot(x[0], x[1]));
    }
}

#[test]
fn powf() {
    for (dtype, program) in programs(|[x, y]| x.powf(y)) {
        let mut rng = Pcg64::seed_from_u64(4);
        let [mut bases, mut exponents] = pairs(dtype, &mut rng);
        // The hardest exponents bring the result near overflow or underflow.
        let reach = if dtype == DType::F32 { 100.0 } else { 740.0 };
        for base in samples(dtype, &mut rng) {
            let exponent = rng.random_range(-reach..reach) / base.abs().ln();
            bases.push(base);
            exponents.push(if base < 0.0 { exponent.round() } else { exponent });
        }
        check("powf", &program, dtype, &[bases, exponents], |x| pxfm::f_pow(x[0], x[1]));
    }
}
