//! Prints run where and when they were written, through every transform.

use std::process::Command;

use primula::prelude::*;

use crate::support::*;

/// Runs the calling test again in a process of its own, and compares what `body` prints there with `lines`.
#[track_caller]
fn assert_prints(lines: &[&str], body: impl FnOnce() -> Result<()>) {
    const CHILD: &str = "PRIMULA_TEST_PRINTS";
    if std::env::var_os(CHILD).is_some() {
        return body().unwrap();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]).env(CHILD, "1");
    let printed = String::from_utf8(child.output().unwrap().stderr).unwrap();
    assert_eq!(Vec::from_iter(printed.lines()), lines);
}

/// Runs a function of one number on the interpreter and on each kind of tape.
fn run_everywhere<O: primula::Tree>(at: f64, function: impl FnOnce(Var) -> O) -> Result<()> {
    let graph = trace([Type::f64([])], |[x]| function(x))?;
    graph.simplify().interpret(&[&at.into()])?;
    every_option().iter().try_for_each(|options| graph.compile_with(options)?.run(&[&at.into()]).map(drop))
}

/// How often `run_everywhere` runs its function.
const RUNS: usize = 7;

#[test]
fn prints_are_not_dropped_merged_folded_or_reordered() {
    assert_prints(
        &["late = 9.0", "x = 3.0", "x = 3.0", "one = 1", "pair.0 = 3.0", "pair.1 = True"].repeat(RUNS),
        || {
            run_everywhere(3.0, |x| {
                debug_print("late", (x * x).abs().sqrt().powi(2));
                (0..2).for_each(|_| debug_print("x", x));
                debug_print("one", Var::lift(constant(DType::I32, 1.0)));
                debug_print("pair", (x, x.gt(0)));
            })
        },
    );
}

#[test]
fn a_loop_prints_an_invariant_at_every_step_and_a_branch_only_if_taken() {
    assert_prints(
        &["x = 2.0", "x = 2.0", "odd = 1", "x = 2.0", "y = 2.0", "y = 1.0", "end = 2.0"].repeat(RUNS),
        || {
            run_everywhere(2.0, |x| {
                _ = scan((), 0..3, |(), step| {
                    debug_print("x", x);
                    (cond((step % 2).eq(1), || debug_print("odd", step), || ()), ())
                });
                _ = while_loop(x, |y| y.gt(0), |y| (debug_print("y", y), y - 1).1);
                debug_print("end", x);
                x
            })
        },
    );
}

#[test]
fn a_gradient_prints_each_value_once_and_then_the_gradients() {
    let lines =
        ["y = 2.0", "y = 4.0", "inside = 8.0", "loss = 64.0", "gradient by y = 32.0", "gradient by y = 64.0"];
    assert_prints(&lines.repeat(RUNS), || {
        let loss = |x: Var| {
            let y = scan(x, 0..2, |y, _| (2 * debug_gradient("y", y), debug_print("y", y))).0;
            let loss = checkpoint(|| (debug_print("inside", y), y * y).1);
            debug_print("loss", loss);
            loss
        };
        run_everywhere(2.0, |x| grad(x, loss))
    });
}

#[test]
fn a_hessian_through_a_bounded_loop_prints_only_the_steps_taken() {
    assert_prints(&["y = 2.0", "y = 4.0"].repeat(RUNS), || {
        let power = |x: Var| bounded_while_loop(5, x, |y| y.lt(10), |y| (debug_print("y", y), y * y).1);
        run_everywhere(2.0, |x| (grad(x, |x| grad(x, power)), ()))
    });
}

#[test]
fn a_batch_prints_each_example_and_a_rule_may_print() {
    #[primitive(residuals = input(0))]
    fn square<T: Real>(x: T) -> T {
        jvp!(|dx| {
            debug_print("slope", 2 * x);
            dx * (2 * x)
        });
        check!(skip);
        x * x
    }

    assert_prints(&["x = 3.0", "x = 6.0", "slope = 6.0"].repeat(RUNS), || {
        run_everywhere(3.0, |x| {
            () = vmap(x * vector(&[1.0, 2.0]), 0, |x| debug_print("x", x));
            grad(x, square)
        })
    });
}

#[test]
fn eager_values_print_at_once_and_a_jit_prints_once_for_each_call() {
    assert_prints(&["x = [1. 2.]", "y = [1. 4.]", "gradient by y = [2. 8.]"], || {
        let x = Eager::leaf(vec![1.0, 2.0]);
        debug_print("x", &x);
        let square = jit(|x: Var| (debug_print("y", x * x), x * x).1);
        debug_gradient("y", square.call(&x)).powi(2).sum().backward()
    });
}

#[primitive(residuals = input(0))]
fn loud_square(x: Var) -> Var {
    jvp!(|dx| dx * (2 * x));
    check!(skip);
    while_loop((0, x), |(i, _)| i.lt(1), |(i, x)| (debug_print("x", x), (i + 1, x * x)).1).1
}

#[test]
fn a_backward_pass_does_not_repeat_a_print_in_a_composite() {
    assert_prints(&["x = 2.0", "x = 2.0", "x = 4.0"].repeat(RUNS), || {
        run_everywhere(2.0, |x| {
            (
                grad(x, |x| checkpoint(|| loud_square(x).sin())),
                grad(x, |x| while_range(0, 2, x, |_, y| loud_square(y))),
            )
        })
    });
}

#[test]
fn a_solver_prints_when_it_solves() {
    let solve = |a: Var| {
        let solver = |name| move |_: &dyn Fn(Var) -> Var, b: Var| (debug_print(name, b), b / a).1;
        custom_linear_solve(|x| a * x, a + 1, solver("forward"), solver("adjoint"))
    };
    assert_prints(&["forward = 3.0", "forward = 3.0", "adjoint = 1.0"].repeat(RUNS), || {
        run_everywhere(2.0, |a| (solve(a), grad(a, solve)))
    });
}
