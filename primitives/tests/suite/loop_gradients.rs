//! A loop has the gradient of its unrolled form, or an error.

use std::cell::Cell;

use approx::assert_relative_eq;
use primula::prelude::*;

use crate::support::*;

#[primitive]
fn opaque(x: f64) -> f64 {
    jvp!(unsupported);
    check!(skip);
    x.abs()
}

#[test]
fn an_auxiliary_or_unread_carry_is_not_differentiated() {
    let (w, xs) = (Tensor::scalar(1.0), Tensor::from([[1.0, 2.0], [0.0, 0.0]]));
    let metrics: [fn(Var) -> Var; 2] = [sqrt, opaque];
    for metric in metrics {
        let graph = graph_at([&w, &xs], |[w, xs]| {
            let step = |(loss, other): (Var, Var), x: Var| {
                let squares = (w * x).powi(2).sum();
                ((loss + squares, other + metric(squares)), metric(squares))
            };
            scan((0.0, 0.0), xs, step)
        });
        assert_eq!(run_reals(&graph.value_and_grad_with_aux(&[0]).unwrap(), &[&w, &xs])[3], [10.0]);
        assert_eq!(run_reals(&graph.select_outputs(&[0]).unwrap().grad(&[0]).unwrap(), &[&w, &xs]), [[10.0]]);
    }
}

#[test]
fn a_loop_of_no_steps_contributes_nothing() {
    let (x, n) = (Tensor::scalar(3.0), Tensor::scalar(0.0));
    let loops: [fn(Var, Var) -> Var; 2] = [
        |x, n| bounded_while_loop(8, (0.0, x), |(i, _)| i.lt(n), |(i, y)| (i + 1, y + x / n)).1,
        |x, n| scan(x, 0..0, |y, _| (y + x / n, ())).0,
    ];
    for repeat in loops {
        let slopes = graph_at([&x, &n], |[x, n]| repeat(x, n)).grad(&[0, 1]).unwrap();
        assert_eq!(run_reals(&slopes, &[&x, &n]), [[1.0], [0.0]]);
    }
}

#[test]
fn a_batched_cond_has_the_gradient_of_each_example() {
    let f = |w: Var, x: Var| cond(x.gt(0), || (w * x).sqrt(), || w * x);
    for (w, xs, expected) in
        [(0.0, [1.0, -1.0], f64::INFINITY), (4.0, [1.0, -1.0], -0.75), (0.0, [-2.0, -1.0], -3.0)]
    {
        let (w, xs) = (Tensor::scalar(w), vector(&xs));
        let slope = graph_at([&w, &xs], |[w, xs]| grad(w, |w| vmap(xs, 0, |x| f(w, x)).sum()));
        assert_eq!(run_reals(&slope, &[&w, &xs]), [[expected]]);
    }
}

/// Added plainly, so many terms of 0.1 are off by 6·10⁻⁵.
const STEPS: usize = 10_007;

#[test]
fn a_gradient_that_is_summed_over_steps_does_not_drift() {
    let terms: [fn(Var, Var, Var) -> Var; 5] = [
        |w, x, _| w.at(0) * x,
        |w, x, _| (w * x).at(0) + (w * x * x).at(1),
        |w, x, zero| take(w, zero, 0) * x,
        |w, x, zero| dynamic_slice(w, reshape(zero, [1]), [1]).sum() * x,
        |w, x, _| cond(x.gt(0), || (w * x).at(0), || w.sum()),
    ];
    let (xs, zeros) = (Tensor::from(vec![0.1_f32; STEPS]), Tensor::from(vec![0; STEPS]));
    for (term, width) in terms.into_iter().zip([1, 2, 20, 20, 6]) {
        let w = Tensor::from(vec![1_f32; width]);
        let loss = graph_at([&w, &xs, &zeros], |[w, xs, zeros]| {
            scan((), (xs, zeros), |(), (x, zero)| ((), term(w, x, zero))).1.sum()
        });
        let slopes = run_within(&loss.grad(&[0]).unwrap(), &[&w, &xs, &zeros], |_| 3e-6);
        assert_relative_eq!(reals(&slopes[0])[0], 0.1 * STEPS as f64, max_relative = 3e-6);
    }
}

#[test]
fn nor_does_that_of_a_weight_in_the_carry_or_in_an_eager_loop() {
    type State = (Var, Var);
    fn plain((w, total): State) -> State {
        (w, total + 0.1 * w)
    }
    let steps: [fn(State) -> State; 3] = [
        |state| checkpoint(|| plain(state)),
        |state| cond(state.1.ge(0), || plain(state), || state),
        |state| checkpoint(|| scan(state, 0..1, |state, _| (plain(state), ())).0),
    ];
    let w = Tensor::scalar(1_f32);
    let mut losses = Vec::from(
        steps.map(|step| graph_at([&w], |[w]| scan((w, 0.0), 0..STEPS, |state, _| (step(state), ())).0.1)),
    );
    losses.push(graph_at([&w], |[w]| {
        let each = |count| {
            bounded_while_loop(STEPS, (0, (w, 0.0)), |(i, _)| i.lt(count), |(i, state)| (i + 1, plain(state)))
                .1
                .1
        };
        vmap(Tensor::from([STEPS as i32, 0]), 0, each).sum()
    }));
    let mut slopes = Vec::from_iter(
        losses.iter().map(|loss| loss.grad(&[0]).unwrap().compile().unwrap().run(&[&w]).unwrap().remove(0)),
    );
    slopes.push(
        grad(Eager::from(&w), |w| (1..STEPS).fold(0.1 * &w, |total, _| total + 0.1 * &w)).tensor().unwrap(),
    );
    slopes
        .iter()
        .for_each(|slope| assert_relative_eq!(reals(slope)[0], 0.1 * STEPS as f64, max_relative = 3e-6));
}

#[test]
fn a_long_sum_keeps_an_infinity_and_a_users_own_sum_keeps_its_order() {
    let xs = Tensor::from_fn([200], |at| if at[0] == 150 { f32::INFINITY } else { 0.1 }).unwrap();
    let slope = graph_at([&xs], |[xs]| grad(xs.at(0), |w| scan((), xs, |(), x| ((), w * x)).1.sum()));
    assert_eq!(run_reals(&slope, &[&xs]), [[f64::INFINITY]]);

    let xs = Tensor::from(vec![0.1_f32; 1000]);
    let total = graph_at([&xs], |[xs]| scan(0.0, xs, |total, x| (total + x, ())).0);
    assert_eq!(
        run_within(&total, &[&xs], |_| 0.0),
        [Tensor::scalar((0..1000).fold(0_f32, |total, _| total + 0.1))]
    );
}

#[test]
fn a_loop_that_reaches_its_bound_fails_under_every_transform() {
    for bound in [0, 1, 5] {
        let halved =
            trace([Type::f64([])], |[x]| bounded_while_loop(bound, x, |x| x.gt(1), |x| x / 2).powi(3))
                .unwrap();
        let (slope, batched) = (halved.grad(&[0]).unwrap(), halved.vmap(2, &[Some(0)]).unwrap());
        let twice =
            trace([Type::f64([])], |[x]| batched.call(x * Tensor::from([0.0, 1.0]))[0].sum()).unwrap();
        let forward = trace([Type::f64([])], |[x]| jvp(x, 1.0, |x| halved.call(x)[0]).1).unwrap();
        let primal = halved.linearize(&[0]).unwrap().0.select_outputs(&[0]).unwrap();
        let looped = trace([Type::f64([])], |[x]| scan(x, 0..2, |x, _| (halved.call(x)[0], ())).0).unwrap();
        let (fits, exceeds) =
            (Tensor::scalar(f64::from(1 << bound)), Tensor::scalar(f64::from(1 << bound) + 0.5));
        for graph in [
            slope.grad(&[0]).unwrap().simplify(),
            twice.grad(&[0]).unwrap(),
            halved,
            slope,
            twice,
            forward,
            primal,
            looped,
        ] {
            assert!(run_reals(&graph, &[&fits])[0][0] > 0.0);
            let cause = ["bounded_while_loop: the condition still holds", &format!("bound of {bound} step")];
            assert_fails(graph.interpret(&[&exceeds]), &cause);
            every_option().iter().for_each(|options| {
                assert_fails(graph.compile_with(options).unwrap().run(&[&exceeds]), &cause)
            });
        }
    }
}

#[test]
fn nested_loops_trace_their_steps_a_few_times_each() {
    fn nest(x: Var, depth: usize, traces: &Cell<usize>) -> Var {
        traces.update(|count| count + 1);
        if depth == 0 {
            x.sin()
        } else {
            scan(0.0, 0..1, |total, _| (total + nest(x, depth - 1, traces), ())).0
        }
    }
    let (x, traces) = (Tensor::scalar(0_f32), Cell::new(0));
    let graph = graph_at([&x], |[x]| nest(x, 30, &traces));
    assert!(traces.get() < 30 * 30, "{traces:?}");
    assert_eq!(
        graph.value_and_grad(&[0]).unwrap().compile().unwrap().run(&[&x]).unwrap(),
        [x, Tensor::scalar(1_f32)]
    );
}

#[test]
fn so_do_loops_whose_literals_take_their_types_from_each_other() {
    fn nest(kind: usize, x: Var, depth: usize, traces: &Cell<usize>) -> Var {
        traces.update(|count| count + 1);
        let inner = |x: Var| if depth == 0 { x.sin() } else { nest(kind, x, depth - 1, traces) };
        let step = |[a, b]: [Var; 2], _| match kind {
            0 => ([a + 0.1 * b, b + inner(a + x)], ()),
            1 => ([inner(b + x), a], ()),
            _ => ([a + inner(b), b + x], ()),
        };
        scan([0.0, 0.0], 0..2, step).0[usize::from(kind == 1)]
    }
    for (kind, ty) in (0..3).flat_map(|kind| [(kind, Type::f32([])), (kind, Type::f64([]))]) {
        let traces = Cell::new(0);
        assert_eq!(trace([ty.clone()], |[x]| nest(kind, x, 14, &traces)).unwrap().output_types(), [ty]);
        assert!(traces.get() < 3 * 15 * 15, "{traces:?} for kind {kind}");
    }
}

#[test]
fn loops_at_the_deepest_nesting_compile_and_differentiate() {
    fn nest(depth: usize, x: Var, n: Var) -> Var {
        if depth == 0 { x * 1.5 + 1.0 } else { for_range(0, n, x, |_, x| nest(depth - 1, x, n)) }
    }
    let (x, n) = (Tensor::scalar(2.0), Tensor::scalar(1));
    let deep = std::thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(move || graph_at([&x, &n], |[x, n]| nest(48, x, n)).jvp(&[0])?.compile()?.run(&[&x, &n, &x]));
    assert_eq!(deep.unwrap().join().unwrap().unwrap(), [4.0, 3.0].map(Tensor::scalar));
}

#[test]
fn a_guess_at_an_inner_loop_never_sets_a_type() {
    let x = Tensor::scalar(0.5_f32);
    let inner =
        |x: Var| scan(1.0, 0..3, |product, i| (product * x, product * convert(i, product.dtype()))).1.sum();
    let graph = graph_at([&x], |[x]| scan(0.0, 0..2, |total, _| (total + inner(x), ())).0);
    assert_eq!(run(&graph, &[&x]), [Tensor::scalar(2_f32)]);
}

#[test]
fn a_tangent_crosses_a_long_chain_of_carries_in_a_few_rounds() {
    thread_local!(static RULES: Cell<usize> = const { Cell::new(0) });
    #[primitive(residuals = input(0))]
    fn counted<T: Real>(x: T) -> T {
        jvp!(|dx| {
            RULES.set(RULES.get() + 1);
            dx * cos(x)
        });
        x.sin()
    }

    let (n, x) = (200, Tensor::scalar(0.5));
    let graph = graph_at([&x], |[x]| {
        let taps = Vec::from_iter((0..n).map(|at| if at == 0 { x } else { Var::lift(Tensor::scalar(0.0)) }));
        let shift = |taps: &[Var]| Vec::from_iter((0..n).map(|at| taps[(at + n - 1) % n]));
        // The last carry only looks as if it depended on `x`.
        let ((taps, idle), ()) = scan((taps, 1.0), 0..n - 1, |(mut taps, idle): (Vec<Var>, Var), i| {
            taps[0] = counted(taps[0]);
            ((cond(i.ge(0), || shift(&taps), || taps.clone()), idle + taps[n - 2].stop_gradient()), ())
        });
        taps[n - 1] + opaque(idle)
    });
    assert_eq!(graph.grad(&[0]).unwrap().interpret(&[&x]).unwrap(), [0.5_f64.cos().into()]);
    assert!(RULES.get() < 20, "{}", RULES.get());
}
