//! An op's test fails each kind of wrong rule. The ops are declared inside functions, so their own tests do not run.

use primula::prelude::*;
use primula::{check_graph, check_op};

use crate::support::*;

/// Declares an op, whose type is `Op`, and expects its check to fail with these words.
macro_rules! fails {
    ($($test:ident: $parts:tt { $($item:item)+ })*) => {$(
        #[test]
        fn $test() {
            $($item)+
            assert_fails(check_op::<Op>(), &$parts);
        }
    )*};
}

fails! {
    a_batch_along_the_wrong_axis: ["batched, it gives", "for example", "axes: [Some(0)]"] {
        #[primitive]
        fn op<T: RealScalar>(x: In<T>, y: Out<T>) {
            shape!(x);
            transpose!(|ct| op(ct));
            batch!(|_| (op(x), 0));
            y.iter_mut().zip(x.iter().rev()).for_each(|(y, &x)| *y = x);
        }
    }

    a_batch_that_forgets_a_shared_input: ["its `batch!` gives f64[2, 3] with the batch axis Some(0)", "[Some(0), None]"] {
        #[primitive]
        fn op<T: RealScalar>(_x: In<T>, w: In<T>, y: Out<T>) {
            shape!(w);
            transpose!((_x, w), |ct| (_x.zero_tangent(), ct));
            batch!(|_| (w, 0));
            y.copy_from_slice(&w);
        }
    }

    a_slope_that_is_one_percent_off: ["`op` fails", "the rule's slope by `x` is", "but differentiating the kernel gives", "at: x = "] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * cos(x) * 1.01);
            x.sin()
        }
    }

    one_percent_off_in_single_precision_only: ["slope by `x`", "op(f32[])"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * cos(x) * if x.dtype() == DType::F32 { 1.01 } else { 1.0 });
            x.sin()
        }
    }

    one_percent_off_in_a_small_term: ["slope by `b`"] {
        #[primitive]
        fn op<T: Real>(a: T, b: T) -> T {
            jvp!(|da, db| da + db * 1.01e-4);
            a + b * 1e-4
        }
    }

    one_percent_off_in_a_tiny_function: ["the rule's slope"] {
        #[primitive]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * 1.01e-20);
            x * 1e-20
        }
    }

    a_slope_that_is_wrong_for_one_sign: ["the rule's slope"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx);
            x.abs()
        }
    }

    a_kernel_that_differs_in_single_precision: ["slope by `x`", "op(f32[])"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx);
            if T::DTYPE == DType::F32 { 1.1 * x } else { x }
        }
    }

    a_wrong_sign_under_a_large_offset: ["the rule's slope"] {
        #[primitive(residuals = input(0))]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * -cos(x));
            x.sin() + 1e9
        }
    }

    a_small_output_beside_a_large_one: ["of output 1"] {
        #[primitive]
        fn op(x: f64) -> (f64, f64) {
            jvp!(|dx| (dx * 1e9, dx * 1.01e-3));
            (x * 1e9, x * 1e-3)
        }
    }

    a_missed_threshold: ["is not linear in `x`"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            transpose!(|ct| ct);
            x.min(6)
        }
    }

    a_zero_rule_for_a_function_that_moves: ["slope by `x`", "missing term"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(zero);
            x.exp()
        }
    }

    an_array_kernel_that_loses_a_zero_in_an_unused_branch: ["reverse mode gives NaN"] {
        #[primitive(residuals = input(1))]
        fn over(t: In<f64>, is_kept: In<bool>, y: Out<f64>) {
            shape!(t);
            transpose!(t, |ct| over(ct, is_kept));
            for ((y, t), &is_kept) in y.iter_mut().zip(t.iter()).zip(is_kept.iter()) {
                *y = t / f64::from(is_kept);
            }
        }

        #[primitive]
        fn op(x: Var) -> Var {
            select(x.gt(0), over(x, x.gt(0)), x)
        }
    }

    a_missing_conj: ["the `transpose!` for `a` is not the adjoint", "c64"] {
        #[primitive(residuals = inputs)]
        fn op<T: Field>(a: T, b: T) -> T {
            transpose!(a, |ct| ct * b);
            transpose!(b, |ct| conj(a) * ct);
            a * b
        }
    }

    swapped_arguments: ["the rule's slope"] {
        #[primitive(residuals = inputs)]
        fn op<T: Real>(a: T, b: T) -> T {
            jvp!(|da, db| da * a + db * b);
            a * b
        }
    }

    a_wrong_transpose_that_the_jvp_never_reaches: ["the `transpose!` for `a` is not the adjoint"] {
        #[primitive(residuals = inputs)]
        fn op<T: Real>(a: T, b: T) -> T {
            jvp!(|da, db| da * b + a * db);
            transpose!(a, |ct| ct * b * 1.01);
            a * b
        }
    }

    a_transpose_of_an_affine_op: ["is not linear in `x`"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            transpose!(|ct| ct);
            x + 1.0
        }
    }

    a_wrong_second_derivative: ["in the second derivative", "missing term"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * stop_gradient(cos(x)));
            x.sin()
        }
    }

    a_wrong_reverse_rule: ["the rule's slope"] {
        #[primitive(residuals = output(0))]
        fn op<T: Real>(x: T) -> T {
            vjp!(|ct| ct * output * 0.99);
            x.exp()
        }
    }

    a_wrong_backward_kernel: ["reverse mode gives", "but finite differences give"] {
        #[primitive(residuals = input(0))]
        fn op(x: f64) -> f64 {
            vjp!(|ct| backward(x, ct));
            x.sin()
        }
        #[primitive]
        fn backward(x: f64, ct: f64) -> f64 {
            jvp!(unsupported);
            transpose!(ct, unsupported);
            1.01 * x.cos() * ct
        }
    }

    a_rule_that_is_wrong_for_one_parameter: ["the rule's slope", "n=3"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T, #[param] n: i32) -> T {
            jvp!(|dx| dx * (n * x));
            check!(n = [2, 3]);
            x.powi(n)
        }
    }

    a_shape_that_is_wrong_unless_square: ["`shape!` accepts these types, but the kernel does not", "op(f64[2, 3])"] {
        #[primitive]
        fn op<T: RealScalar>(x: In<T>, y: Out<T>) {
            shape!(match x.shape()[..] {
                [rows, _] => x.with_shape([rows]),
                _ => bail!("it takes a matrix"),
            });
            transpose!(|ct| pad(reshape(ct, [1, ct.shape()[0]]), [0, 0], [x.shape()[0] as isize - 1, 0], [0, 0]));
            y.copy_from_slice(&x[..x.shape()[1]]);
        }
    }

    a_shape_that_is_too_long: ["a cotangent of type"] {
        #[primitive]
        fn op<T: RealScalar>(x: In<T>, y: Out<T>) {
            shape!(x.with_shape([x.shape().size() + 1]));
            transpose!(|ct| ct);
            y[..x.len()].copy_from_slice(&x);
        }
    }

    a_class_that_is_not_what_the_kernel_does: ["the tape gives", "but the kernel gives"] {
        #[primitive]
        fn op<T: RealScalar>(x: In<T>, y: Out<T>) {
            shape!(x);
            lower!(primula::lower::Class::Reshape);
            jvp!(|dx| -dx);
            y.iter_mut().zip(x).for_each(|(y, &x)| *y = -x);
        }
    }

    a_domain_that_no_sample_reaches: ["no sample in f64 is usable", "not finite", "check!(x = 0.1..10.0)"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx / (x - 100.0));
            (x - 100.0).ln()
        }
    }

    a_parameter_with_no_samples: ["check!(name = […])"] {
        #[primitive]
        fn op<T: Real>(x: T, #[param] name: String) -> T {
            jvp!(|dx| dx);
            x
        }
    }

    a_rounded_constant: ["they differ by 5.1e-4", "check!(accuracy = 1e-"] {
        #[primitive(residuals = input(0))]
        #[expect(clippy::approx_constant)]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * (3.14 * cos(std::f64::consts::PI * x)));
            (std::f64::consts::PI * x).sin()
        }
    }

    a_constant_of_six_digits_in_an_array_kernel: ["the JVP by `x`", "finite differences give"] {
        #[primitive(residuals = input(0))]
        fn op(x: In<f64>, y: Out<f64>) {
            shape!(x);
            jvp!(|dx| dx * (1.098_61 * pow(3.0, x)));
            y.iter_mut().zip(x).for_each(|(y, &x)| *y = 3.0_f64.powf(x));
        }
    }

    a_forgotten_eps: ["slope by `x`"] {
        #[primitive(residuals = input(0))]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * sign(x));
            (x * x + 1e-10).sqrt()
        }
    }

    a_missing_slope_of_a_billionth: ["slope by `y`", "missing term"] {
        #[primitive(residuals = input(0))]
        fn op(x: f64, y: f64) -> f64 {
            jvp!(|dx, _| dx * cos(x));
            x.sin() + 1e-9 * y
        }
    }

    a_leak_of_a_billionth: ["slope by `x`"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| select(x.gt(0), dx, Tangent::ZERO));
            T::select(x.gt(0), x, 1e-9 * x)
        }
    }

    a_small_term_that_oscillates: ["slope by `x`"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx);
            x + 1e-6 * (1e4 * x).sin()
        }
    }

    a_missing_frequency: ["the rule gives 0.001000 times as much"] {
        #[primitive(residuals = input(0))]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * cos(1000 * x));
            (1000.0 * x).sin()
        }
    }

    a_wrong_branch_far_from_the_samples: ["slope by `x`", "one side of the comparison at", "wrong_rules.rs"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * (2 * x));
            T::select(x.lt(5000), x * x, 1e4 * x - 25e6)
        }
    }

    a_wrong_series_near_zero: ["slope by `x`"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * select(x.abs().lt(1e-8), 1, (exp(x) * x - expm1(x)) / (x * x)));
            T::select(x.abs().lt(1e-8), 1 + 0.5 * x, x.exp_m1() / x)
        }
    }

    a_wrong_branch_in_a_narrow_window: ["slope by `x`"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| select(((x - 37) * (x - 37)).lt(1e-6), 2 * dx, dx));
            x
        }
    }

    a_wrong_branch_that_needs_two_inputs: ["slope by `b`"] {
        #[primitive(residuals = inputs)]
        fn op<T: Real>(a: T, b: T) -> T {
            jvp!(|da, db| da + select(a.gt(300) & b.lt(-700), -db, db));
            a + b
        }
    }

    a_forgotten_clamp: ["slope by `x`"] {
        #[primitive(residuals = output(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * output);
            x.min(400).exp()
        }
    }

    a_threshold_in_a_scalar_kernel: ["slope by `x`"] {
        #[primitive(residuals = output(0))]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * output);
            if x > 20.0 { x } else { x.exp() }
        }
    }

    a_wrong_row_of_a_table: ["slope by `x`"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * slope(x));
            check!(x = 0.0..6.0);
            x * T::lookup(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], x)
        }
        #[primitive]
        fn slope<T: Real>(x: T) -> T {
            jvp!(zero);
            T::lookup(&[1.0, 2.0, 3.0, 4.0, 5.1, 6.0], x)
        }
    }

    a_branch_that_no_input_takes: ["no sample takes one side", "is never true", "check!(unreached = 1)"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * cos(x));
            T::select(x.sin().gt(2), x, x.sin())
        }
    }

    a_rule_that_is_nan_at_zero: ["is NaN", "`select` a series", "at: x = 0.0"] {
        #[primitive(residuals = input(0) | output(0))]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * (3 * output / x));
            x.powi(3)
        }
    }

    a_product_that_divides_by_its_factors: ["is NaN"] {
        #[primitive(residuals = input(0) | output(0))]
        fn op(x: In<f64>, y: Out<f64>) {
            shape!(x.with_shape([]));
            jvp!(|dx| sum(dx * (output / x)));
            y[0] = x.iter().product();
        }
    }

    a_tie_that_is_counted_twice: ["slope by `a`"] {
        #[primitive(residuals = inputs)]
        fn op<T: Real>(a: T, b: T) -> T {
            jvp!(|da, db| {
                let (first, second) = (sigmoid(a - b), sigmoid(b - a));
                select(a.eq(b), da + db, da * first + db * second)
            });
            (a.exp() + b.exp()).ln()
        }
    }

    a_rule_that_is_wrong_for_a_negative_parameter: ["alpha=-0.7", "check!(alpha = […])"] {
        #[primitive(residuals = output(0))]
        fn op<T: Real>(x: T, #[param] alpha: f64) -> T {
            jvp!(|dx| select(output.gt(0), dx, alpha * dx));
            T::select(x.gt(0), x, alpha * x)
        }
    }

    a_rule_that_is_wrong_for_a_zero_parameter: ["n=0"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T, #[param] n: i32) -> T {
            jvp!(|dx| dx * (if n == 0 { 1 } else { n } * x.powi(n - 1)));
            x.powi(n)
        }
    }

    one_combination_of_three_flags: ["a=true, b=false, c=true"] {
        #[primitive]
        fn op<T: Real>(x: T, #[param] a: bool, #[param] b: bool, #[param] c: bool) -> T {
            jvp!(|dx| if a && !b && c { -dx } else { dx });
            x
        }
    }

    a_rule_that_stops_at_rank_three: ["op(f64[2, 3, 2, 2])"] {
        #[primitive]
        fn op(x: Var) -> Var {
            jvp!(|dx| if dx.rank() > 3 { 2 * dx } else { dx });
            x + 1
        }
    }

    a_count_that_ignores_broadcasting: ["op(f64[3], f64[2, 3])"] {
        #[primitive(residuals = inputs)]
        fn op(x: Var, y: Var) -> Var {
            jvp!(|dx, dy| sum(dx * y + x * dy) / x.shape().size() as f64);
            (x * y).mean()
        }
    }

    a_kernel_that_drops_its_last_block: ["op(f64[259])"] {
        #[primitive]
        fn op(x: In<f64>, y: Out<f64>) {
            shape!(x.with_shape([]));
            transpose!(|ct| broadcast_in_dim(ct, x.shape(), []));
            y[0] = x.iter().take(256).sum();
        }
    }

    slopes_that_are_all_zero: ["the slope by `x` is 0 at every sample", "check!(x = "] {
        #[primitive(residuals = input(0) | output(0))]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * ((x - 500.0) * output));
            (-(x - 500.0).powi(2)).exp()
        }
    }

    a_fit_that_does_not_state_its_accuracy: ["only approximates its function", "check!(accuracy = 1e-"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * cos(x));
            check!(x = -0.5..0.5);
            x * (1 - x * x / 6 * (1 - x * x / 20))
        }
    }

    a_wrong_sign_behind_a_stated_accuracy: ["look at the signs"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * -cos(x));
            check!(x = -0.5..0.5, accuracy = 1e-3);
            x * (1 - x * x / 6)
        }
    }

    a_wrong_eps_behind_a_stated_accuracy: ["times as much"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * (x / sqrt(x * x + 1e-12)));
            check!(accuracy = 1e-7);
            (x * x + 1e-10).sqrt()
        }
    }

    a_derived_rule_whose_kinks_cancel_to_first_order_only: ["in the second derivative", "x = 0.0", "write the rule"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(derive);
            x.abs() + (-2 * x.abs()).exp().ln_1p()
        }
    }

    an_accuracy_that_would_allow_anything: ["`accuracy` is 0.5"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx);
            check!(accuracy = 0.5);
            x.sin()
        }
    }

    a_test_that_is_skipped: ["nothing was checked"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx);
            check!(skip);
            x.floor()
        }
    }

    two_modes_that_disagree: ["reverse mode gives", "but forward mode gives"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * cos(x));
            vjp!(|ct| ct * (1.000_01 * cos(x)));
            x.sin()
        }
    }

    a_rule_that_forgets_what_a_closure_captures: ["by `a`"] {
        #[primitive(residuals = inputs)]
        fn op<X: Vars>(f: TracedFn<X, X>, x: X) -> X {
            jvp!(|_, dx| f.jvp(&x, dx));
            check!(f = |x: Var| a * x.sin(), a = 0.5..2.0);
            f.call(x)
        }
    }

    a_wrong_saved_value: ["slope by `x`"] {
        #[primitive(residuals = saved(slope))]
        fn op(x: f64, #[saved] slope: &mut f64) -> f64 {
            jvp!(|dx| dx * slope);
            *slope = x.sin();
            x.sin()
        }
    }
}

#[test]
fn a_whole_graph_is_checked_at_a_point() {
    let (x, n) = (vector(&[0.3, -1.2, 2.0]), Tensor::scalar(2));
    check_graph(&graph_at([&x, &n], |[x, n]| sum(softmax(x * n, 0) * x)), &[&x, &n]).unwrap();
    assert_fails(
        check_graph(&graph_at([&x], |[x]| x * stop_gradient(x)), &[&x]),
        &["check_graph", "the JVP by `input 0` is"],
    );
    assert_fails(
        check_graph(&graph_at([&x], |[x]| sum(abs(x - 2.0))), &[&x]),
        &["no derivative could be checked"],
    );
    assert_fails(check_graph(&graph_at([&x], |[x]| x), &[&n]), &["was traced as f64[3]"]);
}
