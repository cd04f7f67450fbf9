//! Lane kernels that derive their rule, call other ops, and look up tables.

use primula::prelude::*;

use crate::support::*;

#[primitive]
fn mish<T: Real>(x: T) -> T {
    jvp!(derive);
    x * x.exp().ln_1p().tanh()
}

#[primitive]
fn spiral<T: Field>(z: T, turns: T::Real, #[param] power: i32) -> (T, T::Real) {
    jvp!(derive);
    (z.powi(power).scale(turns).conj() * z.exp(), z.abs() * turns.sin())
}

#[primitive]
fn safe_root<T: Real>(x: T) -> T {
    jvp!(derive);
    T::select(x.gt(0), x.sqrt(), 0)
}

fn smoothstep<T: Traceable>(x: T) -> T {
    let t = x.max(0.0).min(1.0);
    t * t * (3.0 - 2.0 * t)
}

/// Calls an op of ours, a standard one, a composite and a helper.
#[primitive]
fn layered<T: Real>(x: T, y: T) -> T {
    jvp!(derive);
    mish(x) + sigmoid(y) * clamp(x, -1, y) + smoothstep(x)
}

/// The rule is not the derivative, so that it shows who uses it.
#[primitive]
fn straight_through<T: Real>(x: T) -> T {
    jvp!(|dx| dx);
    check!(skip);
    x.floor()
}

#[primitive]
fn doubled_through<T: Real>(x: T) -> T {
    jvp!(derive);
    check!(skip);
    2 * straight_through(x)
}

const LINES: [[f64; 2]; 4] = [[0.0, 1.0], [-1.0, 2.0], [3.0, 0.0], [-9.0, 4.0]];

#[primitive]
fn polyline<T: Real>(x: T) -> T {
    jvp!(derive);
    let [intercept, slope] = T::lookup(&LINES, x);
    intercept + slope * x
}

#[primitive]
fn prime<T: Integer>(index: T) -> T {
    T::lookup(&[2, 3, 5, 7, 11], index)
}

type Metres = f64;

#[primitive(residuals = input(0))]
fn area(side: Metres) -> Metres {
    jvp!(|ds| ds * (2 * side));
    side * side
}

#[test]
fn a_derived_rule_has_every_order() {
    let composed = derivatives(|x| x * x.exp().ln_1p().tanh(), 0.3, 4);
    assert_close(&[vector(&derivatives(mish, 0.3, 4))], &[vector(&composed)]);
    assert_eq!(derivatives(safe_root, -1.0, 2), [0.0, 0.0]);
    assert_eq!(derivatives(safe_root, 0.0, 1), [0.0]);
}

#[test]
fn a_derived_rule_uses_the_rules_of_the_ops_that_the_kernel_calls() {
    assert_eq!(derivatives(doubled_through, 0.3, 1), [2.0]);
}

#[test]
fn a_kernel_that_calls_ops_is_one_op_with_their_value() {
    let (x, y) = (wave(&Type::f64([37])), Tensor::scalar(0.7));
    let fused = graph_at([&x, &y], |[x, y]| layered(x, y));
    let spelled = graph_at([&x, &y], |[x, y]| mish(x) + sigmoid(y) * clamp(x, -1, y) + smoothstep(x));
    assert_eq!(fused.op_count(), 1);
    assert_close(&run(&fused, &[&x, &y]), &run(&spelled, &[&x, &y]));
    let [fused, spelled] = [fused, spelled].map(|graph| graph.vjp(&[0, 1]).unwrap());
    assert_close(&run(&fused, &[&x, &y, &x]), &run(&spelled, &[&x, &y, &x]));
}

#[test]
fn a_kernel_cannot_call_an_op_on_whole_arrays() {
    #[primitive]
    fn total<T: Real>(x: T) -> T {
        jvp!(derive);
        sum(x)
    }

    assert_fails(trace([Type::f64([3])], |[x]| total(x)), &["its kernel calls `sum`", "each element alone"]);
}

#[test]
fn a_lookup_clamps_its_index_on_every_back_end() {
    let inputs = Vec::from_iter((0..203).map(|at| f64::from(at) / 20.0 - 3.0).chain([1e30, -1e30, f64::NAN]));
    for dtype in [DType::F32, DType::F64] {
        for inputs in [&inputs[..], &inputs[70..71], &inputs[100..105]] {
            let x = vector(inputs).convert(dtype).unwrap();
            let slopes = run_reals(&graph_at([&x], |[x]| sum(polyline(x))).grad(&[0]).unwrap(), &[&x]);
            assert_eq!(slopes[0], Vec::from_iter(reals(&x).iter().map(|&x| LINES[(x as usize).min(3)][1])));
        }
    }
    let indices =
        Tensor::from_iter([i64::MIN, -1, 0, 1, 4, 5, 1 << 32, i64::MAX].into_iter().cycle().take(40));
    let primes = run(&graph_at([&indices], |[index]| prime(index)), &[&indices]);
    assert_eq!(primes[0].as_slice::<i64>().unwrap()[..8], [2, 2, 2, 3, 11, 11, 11, 11]);
}

#[test]
fn a_lookup_runs_in_a_scalar_loop_and_in_machine_code() {
    let x = Tensor::scalar(0.25);
    let looped = graph_at([&x], |[x]| for_range(0, 3, x, |_, x| polyline(x + 1)));
    assert_eq!(run_reals(&looped, &[&x]), [[7.0]]);
    let x = wave(&Type::f32([1000]));
    let listing = graph_at([&x], |[x]| polyline(x)).compile().unwrap().profile(&[&x]).unwrap().to_string();
    assert!(listing.contains("machine code") || !cfg!(target_arch = "x86_64"), "{listing}");
}

#[test]
fn an_alias_of_f64_serves_in_the_scalar_form() {
    assert_eq!(derivatives(area, 3.0, 2), [6.0, 2.0]);
}
