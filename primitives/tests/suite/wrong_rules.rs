//! The checker fails each kind of wrong rule, and passes right ones at awkward points. The ops are
//! declared inside functions, so their own tests do not run.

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

    a_slope_that_is_one_percent_off: ["`op` fails", "the JVP is", "but finite differences give", "at: f64[16] ["] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * cos(x) * 1.01);
            x.sin()
        }
    }

    one_percent_off_in_single_precision_only: ["the JVP is", "op(f32[16])"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * cos(x) * if x.dtype() == DType::F32 { 1.01 } else { 1.0 });
            x.sin()
        }
    }

    one_percent_off_in_a_small_term: ["the JVP is", "wrt: 1\n"] {
        #[primitive]
        fn op<T: Real>(a: T, b: T) -> T {
            jvp!(|da, db| da + db * 1.01e-4);
            a + b * 1e-4
        }
    }

    one_percent_off_in_a_tiny_function: ["the JVP is"] {
        #[primitive]
        fn op(x: f64) -> f64 {
            jvp!(|dx| dx * 1.01e-20);
            x * 1e-20
        }
    }

    a_slope_that_is_wrong_for_one_sign: ["the JVP is"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx);
            x.abs()
        }
    }

    a_kernel_that_differs_in_single_precision: ["the JVP is", "op(f32[16])"] {
        #[primitive]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx);
            if T::DTYPE == DType::F32 { 1.1 * x } else { x }
        }
    }

    a_wrong_sign_under_a_large_offset: ["the JVP is"] {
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

    a_zero_rule_for_a_function_that_moves: ["the JVP is 0.0"] {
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

    swapped_arguments: ["the JVP is"] {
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

    a_wrong_second_derivative: ["in the second derivative", "the JVP is 0.0"] {
        #[primitive(residuals = input(0))]
        fn op<T: Real>(x: T) -> T {
            jvp!(|dx| dx * stop_gradient(cos(x)));
            x.sin()
        }
    }

    a_wrong_reverse_rule: ["the JVP is"] {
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

    a_rule_that_is_wrong_for_one_parameter: ["the JVP is", "n=3"] {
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
            lower!(primula::__private::Class::Reshape);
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
}

#[test]
fn kinks_jumps_poles_and_loose_iterations_do_not_fail_a_right_rule() -> Result<()> {
    #[primitive(residuals = input(0))]
    fn sawtooth<T: Real>(x: T) -> T {
        jvp!(|dx| dx * sign(7 * x - round(7 * x)) * 7);
        (7 * x - (7 * x).round_ties_even()).abs() + (3 * x).floor()
    }

    #[primitive(residuals = output(0))]
    fn poles<T: Real>(x: T) -> T {
        jvp!(|dx| dx * (5 + 5 * output * output));
        (5 * x).tan()
    }

    #[primitive(residuals = output(0))]
    fn bisected_root(x: f64) -> f64 {
        jvp!(|dx| dx / (2 * output));
        assert!(x > 0.0);
        (-2..32).fold(0.0, |low: f64, bit| {
            Some(low + 0.5_f64.powi(bit)).filter(|next| next * next <= x).unwrap_or(low)
        })
    }

    #[primitive(residuals = input(0))]
    fn far_away<T: Real>(x: T) -> T {
        jvp!(|dx| dx / (x - 100.0));
        check!(x = 101.0..110.0);
        (x - 100.0).ln()
    }

    check_op::<Sawtooth>().and(check_op::<Poles>()).and(check_op::<BisectedRoot>()).and(check_op::<FarAway>())
}

#[test]
fn nor_does_fine_structure_or_cancellation_in_single_precision() -> Result<()> {
    #[primitive]
    fn quantize<T: Real>(x: T) -> T {
        jvp!(zero);
        (x * 65535).floor() / 65535
    }

    #[primitive(residuals = input(0))]
    fn hum<T: Real>(x: T) -> T {
        jvp!(|dx| dx * (1000 * cos(1000 * x)));
        (1000 * x).sin()
    }

    #[primitive(residuals = input(0))]
    fn versine<T: Real>(x: T) -> T {
        jvp!(|dx| dx * sin(x));
        check!(x = 0.001..0.01);
        1 - x.cos()
    }

    check_op::<Quantize>().and(check_op::<Hum>()).and(check_op::<Versine>())
}

#[test]
fn a_whole_graph_is_checked_at_a_point() {
    let (x, n) = (vector(&[0.3, -1.2, 2.0]), Tensor::scalar(2));
    check_graph(&graph_at([&x, &n], |[x, n]| sum(softmax(x * n, 0) * x)), &[&x, &n]).unwrap();
    assert_fails(
        check_graph(&graph_at([&x], |[x]| x * stop_gradient(x)), &[&x]),
        &["check_graph", "the JVP is"],
    );
    assert_fails(
        check_graph(&graph_at([&x], |[x]| sum(abs(x - 2.0))), &[&x]),
        &["no derivative could be checked"],
    );
    assert_fails(check_graph(&graph_at([&x], |[x]| x), &[&n]), &["was traced as f64[3]"]);
}
