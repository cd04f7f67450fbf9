//! Every form and block of `#[primitive]`, declared outside the library.

use approx::assert_relative_eq;
use primula::prelude::*;
use primula::{Form, ResidualSpec};

use crate::support::*;

/// Two outputs, of which the rule reads both.
#[primitive(residuals = output(0) | output(1))]
fn sin_cos<T: Real>(x: T) -> (T, T) {
    jvp!(|dx| (dx * output.1, -dx * output.0));
    (x.sin(), x.cos())
}

/// A float parameter, a helper function and a fixed loop.
#[primitive(residuals = input(0))]
fn horner<T: Field>(x: T, #[param] coefficients: Vec<f64>) -> T {
    jvp!(|dx| dx * horner(x, Vec::from_iter((1..).zip(&coefficients[1..]).map(|(n, c)| f64::from(n) * c))));
    coefficients.iter().rev().fold(T::from(0), |total, &c| total * x + c)
}

/// Integer and bool inputs, and an integer output.
#[primitive(residuals = input(1) | input(2))]
fn scale_if(x: f64, times: i32, enabled: bool) -> (f64, i64) {
    transpose!(x, |ct| select(enabled, ct * times, ct));
    if enabled { (x * f64::from(times), times.into()) } else { (x, 1) }
}

#[primitive(residuals = input(0))]
fn checked_log(x: f64) -> f64 {
    jvp!(|dx| dx / x);
    assert!(x > 0.0, "{x} has no logarithm");
    x.ln()
}

/// A composite whose rule is not that of its body.
#[primitive]
fn clip_slope(x: Var, #[param] factor: f64) -> Var {
    jvp!(|dx| dx * factor);
    // The rule is not the derivative, on purpose.
    check!(skip);
    x
}

/// A composite that differentiates its body.
#[primitive]
fn moments(x: Var) -> (Var, Var) {
    (sum(x), sum(x * x))
}

/// Linear in each member of a slice.
#[primitive]
fn product(factors: &[Var]) -> Result<Var> {
    transpose!(each(factors));
    factors.iter().copied().reduce(|a, b| a * b).ok_or_else(|| primula::Error::new("it needs a factor"))
}

#[primitive(residuals = input(0))]
fn cube(x: Var) -> Var {
    jvp!(|dx| 3.0 * product((x, dx, x)));
    product([x; 3])
}

/// A second type parameter, and a kernel that can fail.
#[primitive(residuals = input(1))]
fn pick<T: FieldScalar, I: IntegerScalar>(x: In<T>, at: In<I>, y: Out<T>) -> Result<()> {
    shape!(x.with_shape(at.shape()));
    transpose!(|ct| deposit(x.zero_tangent(), at, ct));
    for (y, &at) in y.iter_mut().zip(at.iter()) {
        let Some(&element) = at.to_usize().and_then(|at| x.get(at)) else {
            bail!("there is no element {at}")
        };
        *y = element;
    }
    Ok(())
}

/// Jointly linear in two inputs.
#[primitive(residuals = input(1))]
fn deposit<T: FieldScalar, I: IntegerScalar>(x: In<T>, at: In<I>, amounts: In<T>, y: Out<T>) {
    shape!({
        ensure!(amounts.shape() == at.shape(), "there must be an amount for each index");
        x
    });
    transpose!((x, amounts), |ct| (ct, pick(ct, at)));
    check!(x = |rng| rng.uniform([3], -1.0..1.0), at = 0..3);
    y.copy_from_slice(&x);
    at.iter().zip(amounts.iter()).for_each(|(&at, &amount)| y[at.into() as usize] += amount);
}

/// A slice of inputs, and two outputs.
#[primitive]
fn ends<T: RealScalar>(parts: &[In<T>], first: Out<T>, last: Out<T>) {
    shape!((&parts[0], &parts[parts.len() - 1]));
    transpose!(|ct_first, ct_last| {
        let mut cotangents = vec![Tangent::ZERO; parts.len()];
        cotangents[0] += ct_first;
        cotangents[parts.len() - 1] += ct_last;
        cotangents
    });
    first.copy_from_slice(&parts[0]);
    last.copy_from_slice(&parts[parts.len() - 1]);
}

#[primitive]
fn black_box(x: f64) -> f64 {
    jvp!(unsupported);
    x + 1.0
}

#[primitive]
fn wrong_shape<T: RealScalar>(x: In<T>, y: Out<T>) {
    shape!(x);
    transpose!(|ct| sum(ct));
    // It is wrong on purpose.
    check!(skip);
    y.copy_from_slice(&x);
}

#[primitive]
fn wrong_tangent(x: Var) -> Var {
    jvp!(|dx| sum(dx));
    // It is wrong on purpose.
    check!(skip);
    2.0 * x
}

const SLOPE: f64 = 1.0;

/// Its rule must see the body's constant, and not the module's.
#[primitive]
fn line<T: Real>(x: T, #[param] label: &'static str, #[param] offsets: (f64, f64, f64)) -> T {
    const SLOPE: f64 = 3.0;
    jvp!(|dx| dx * SLOPE);
    check!(label = ["a"], offsets = [(1.0, 2.0, 3.0)]);
    let mut y = x * SLOPE;
    y += offsets.0 + offsets.1 + offsets.2;
    y
}

/// Real to complex.
#[primitive(residuals = output(0))]
fn spiral<T: Real>(t: T) -> T::Complex {
    jvp!(|dt| dt * (output * Complex::new(1.0, 1.0)));
    T::Complex::from_parts(t.cos(), t.sin()).scale(t.exp())
}

macro_rules! exponentials {
    ($($name:ident = $base:literal, $rule:expr;)*) => {$(
        #[primitive(residuals = output(0))]
        fn $name<T: Real>(x: T) -> T {
            jvp!($rule);
            (x * f64::ln($base)).exp()
        }
    )*};
}

exponentials! { exp10 = 10.0, |dx| dx * output * f64::ln(10.0); }

primitive_set! {
    enum Local { SinCos, Horner, ScaleIf, Moments, Pick, primula::ops::Erf }
}

#[test]
fn a_lane_op_has_several_outputs() {
    assert_relative_eq!(derivatives(|x| sin_cos(x).0 + 2.0 * sin_cos(x).1, 0.0, 3)[..], [1.0, -2.0, -1.0]);
}

#[test]
fn float_parameters_tell_ops_apart_by_their_bits() {
    assert_eq!(derivatives(|x| horner(x, [1.0, 2.0, 3.0]), 2.0, 2), [14.0, 6.0]);
    let calls =
        |a: f64, b: f64| trace([Type::f32([])], |[x]| (horner(x, [a]), horner(x, [b]))).unwrap().op_count();
    assert_eq!([calls(0.5, 0.5), calls(f64::NAN, f64::NAN), calls(0.0, -0.0)], [1, 1, 2]);
}

#[test]
fn a_scalar_op_broadcasts_and_takes_single_precision() {
    let (x, times) = (Tensor::from(vec![1.5_f32, 2.5]), Tensor::scalar(4));
    let enabled = Tensor::from(vec![true, false]);
    let inputs = [&x, &times, &enabled];
    let outputs = run(&graph_at(inputs, |[x, n, on]| scale_if(x, n, on)), &inputs);
    assert_eq!(outputs, [vec![6_f32, 2.5].into(), vec![4_i64, 1].into()]);
    let gradient = graph_at(inputs, |[x, n, on]| sum(scale_if(x, n, on).0)).grad(&[0]).unwrap();
    assert_eq!(run(&gradient, &inputs), [vec![4_f32, 1.0].into()]);
}

#[test]
fn a_scalar_kernel_sees_only_real_elements_and_its_panic_is_an_error() {
    for length in [1, 33, 1000] {
        let ones = vector(&vec![1.0; length]);
        assert_eq!(run_reals(&graph_at([&ones], |[x]| checked_log(x)), &[&ones]), [vec![0.0; length]]);
    }
    let tape = trace([Type::f64([1])], |[x]| checked_log(x)).unwrap().compile().unwrap();
    assert_fails(tape.run(&[&vector(&[-2.0])]), &["checked_log", "-2 has no logarithm"]);
    assert_eq!(tape.run(&[&vector(&[1.0])]).unwrap(), [vector(&[0.0])]);
}

#[test]
fn a_composite_uses_its_own_rule_or_else_its_body() {
    assert_eq!(derivatives(|x| clip_slope(x, 0.25) * x, 2.0, 1), [2.5]);
    assert_eq!(derivatives(|x| moments(x).0 * moments(x).1, 2.0, 3), [12.0, 12.0, 6.0]);
    assert_eq!(derivatives(cube, 2.0, 4), [12.0, 12.0, 6.0, 0.0]);
}

#[test]
fn an_array_op_transposes_through_a_symbolic_zero() {
    let (x, at) = (vector(&[1.0, 2.0, 3.0]), Tensor::from(vec![2_u32, 0, 2]));
    let loss = graph_at([&x, &at], |[x, at]| sum(integer_pow(pick(x, at), 2)));
    assert_eq!(run_reals(&loss.grad(&[0]).unwrap(), &[&x, &at]), [[2.0, 0.0, 12.0]]);
    let hessian_product = loss.grad(&[0]).unwrap().vjp(&[0]).unwrap();
    assert_eq!(run_reals(&hessian_product, &[&x, &at, &vector(&[1.0; 3])])[1], [2.0, 0.0, 4.0]);
    let outside = Tensor::from(vec![0_u32, 3, 0]);
    assert_fails(loss.compile().unwrap().run(&[&x, &outside]), &["pick(f64[3], u32[3])", "no element 3"]);
}

#[test]
fn an_array_op_takes_a_slice_of_inputs() {
    let function = |x: Var| {
        let (first, last) = ends([x * x, exp(x), 3.0 * x]);
        first * last
    };
    assert_eq!(derivatives(function, 2.0, 2), [36.0, 36.0]);
}

#[test]
fn a_rule_can_pass_through_macro_rules() {
    assert_relative_eq!(derivatives(exp10, 2.0, 1)[0], 100.0 * f64::ln(10.0), max_relative = 1e-14);
}

#[test]
fn a_missing_or_wrong_rule_is_an_error_that_names_the_op() {
    let graph = trace([Type::f64([2])], |[x]| sum(black_box(x))).unwrap();
    assert_fails(graph.grad(&[0]), &["black_box(f64[2])", "unsupported"]);
    let graph = trace([Type::f64([2])], |[x]| sum(wrong_shape(x))).unwrap();
    assert_fails(
        graph.grad(&[0]),
        &["wrong_shape(f64[2])", "a cotangent of type f64[] for an input of type f64[2]"],
    );
}

#[test]
fn a_composites_tangent_must_have_a_shape_that_it_could_broadcast() {
    let graph = trace([Type::f64([3])], |[x]| wrong_tangent(x)).unwrap();
    assert_fails(graph.jvp(&[0]), &["wrong_tangent", "a tangent of type f64[] for an output of type f64[3]"]);
}

#[test]
fn a_rule_shares_the_bodys_items() {
    assert_eq!(derivatives(|x| SLOPE * line(x, "label", (1.0, 2.0, 3.0)), 0.0, 1), [3.0]);
}

#[test]
fn a_lane_op_can_change_the_element_type() {
    // The derivatives of eᵗ·sin t.
    assert_relative_eq!(derivatives(|t| imag(spiral(t)), 0.0, 4)[..], [1.0, 2.0, 2.0, 0.0]);
}

#[test]
fn a_set_is_a_table_of_rules() {
    assert_eq!((Local::COUNT, Local::ALL[1].name()), (6, "horner"));
    assert_eq!((Local::from_name("erf"), Local::from_name("Erf")), (Some(Local::Erf), None));
    assert_eq!(Local::SinCos.residual_spec(), ResidualSpec::output(0) | ResidualSpec::output(1));
    assert_eq!((Pick::RESIDUALS, Moments::RESIDUALS), (ResidualSpec::input(1), ResidualSpec::input(0)));
    let forms = Vec::from_iter(Local::ALL[1..5].iter().map(|op| op.rule().form()));
    assert_eq!(forms, [Form::Lane, Form::Scalar, Form::Composite, Form::Array]);
    assert_eq!(Vec::from_iter(Deposit::RULE.__linear_inputs()), [[0, 2]]);
}

#[test]
fn a_lane_from_outside_its_kernel_is_an_error() {
    use std::cell::Cell;

    use primula::Mask;

    thread_local!(static KEPT: Cell<Option<Mask>> = const { Cell::new(None) });

    #[primitive]
    fn as_before<T: Real>(x: T) -> bool {
        !KEPT.replace(Some(x.gt(0))).unwrap_or(x.gt(0))
    }

    let call = || trace([Type::f64([100])], |[x]| as_before(x));
    call().unwrap();
    assert_fails(call(), &["as_before(f64[100])", "made outside this call"]);
    KEPT.set(Some(true.into()));
    assert_fails(call(), &["made outside this call"]);
}

#[test]
fn a_class_must_suit_its_element_type() {
    use primula::lower::{Class, Reduction};

    #[primitive]
    fn folded<T: AnyScalar>(x: In<T>, y: Out<T>, #[param] reduction: Reduction) {
        shape!(x.with_shape([]));
        lower!(Class::Reduce(reduction, vec![0]));
        jvp!(zero);
        check!(skip);
        y[0] = x[0];
    }

    assert_fails(trace([Type::bool([9])], |[x]| folded(x, Reduction::Sum)), &["bool cannot be summed"]);
    assert_fails(trace([Type::c64([9])], |[x]| folded(x, Reduction::Max)), &["c64 has no order"]);
}
