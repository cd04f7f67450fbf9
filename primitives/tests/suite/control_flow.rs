//! Branches, loops and checkpoints.

use primula::prelude::Comparison::{Ge, Gt, Lt};
use primula::prelude::*;

use crate::support::*;

fn scalars<const N: usize>(values: [f64; N]) -> [Tensor; N] {
    values.map(Tensor::scalar)
}

#[test]
fn a_scan_carries_stacks_and_captures() {
    let (xs, k) = (vector(&[1.0, 2.0, 3.0]), Tensor::scalar(10.0));
    let graph =
        graph_at([&xs, &k], |[xs, k]| scan(0.0, (xs, 5..8), |total, (x, i)| (k * total + x, (total, i))));
    assert_eq!(run_reals(&graph, &[&xs, &k]), [vec![123.0], vec![0.0, 1.0, 12.0], vec![5.0, 6.0, 7.0]]);
    let gradient = graph.select_outputs(&[0]).unwrap().grad(&[0, 1]).unwrap();
    assert_eq!(run_reals(&gradient, &[&xs, &k]), [vec![100.0, 10.0, 1.0], vec![22.0]]);
}

#[test]
fn loops_of_any_length_swap_their_carries_and_may_not_run_at_all() {
    for n in 0..5 {
        let inputs = [&vector(&[1.0; 20]), &vector(&[2.0; 20])];
        let swaps = graph_at(inputs, |[a, b]| {
            let looped = while_loop((0, a, b), |(i, ..)| compare(i, n as i32, Lt), |(i, a, b)| (i + 1, b, a));
            let bounded = capped_loop(n, (a, b), |_| Var::lift(true), |(a, b)| (b, a));
            (scan((a, b), 0..n, |(a, b), _| ((b, a), ())).0.0, looped.1, bounded.0)
        });
        assert_eq!(run(&swaps, &inputs), [inputs[n % 2]; 3].map(Tensor::clone));
        let seed = vector(&[3.0; 20]);
        let pulled = run_reals(
            &swaps.select_outputs(&[0, 2]).unwrap().vjp(&[0, 1]).unwrap(),
            &[inputs[0], inputs[1], &seed, &seed],
        );
        assert_eq!((pulled[2 + n % 2][0], pulled[3 - n % 2][0]), (6.0, 0.0));
    }
}

#[test]
fn a_literal_takes_the_type_of_its_carry_or_of_the_other_branch() {
    let graph = trace([Type::f32([4]), Type::bool([])], |[xs, flag]| {
        let (carry, _) =
            scan((0, 1.0, sum(xs)), xs, |(count, product, _), x| ((count + 1, product * x, 0.0), ()));
        (carry, cond(flag, || 0, || sum(xs)), cond(flag, || 1.5, || 2) * sum(xs))
    });
    assert_eq!(
        Vec::from_iter(graph.unwrap().output_types().iter().map(Type::dtype)),
        [DType::I32, DType::F32, DType::F32, DType::F32, DType::F32]
    );
}

#[test]
fn the_size_of_a_loop_does_not_depend_on_its_length() {
    let listing = |n| {
        let graph = trace([Type::f64([])], |[x]| scan(x, 0..n, |y, _| (sin(y) * x, ())).0).unwrap();
        graph.grad(&[0]).unwrap().compile().unwrap().to_string().lines().count()
    };
    assert_eq!(listing(1000), listing(1_000_000_000));
}

/// `x`, unless that is negative.
#[primitive]
fn nonnegative(x: f64) -> f64 {
    jvp!(|dx| dx);
    check!(x = 0.1..2.0);
    assert!(x >= 0.0, "{x} is negative");
    x
}

#[test]
fn a_branch_that_is_not_taken_neither_runs_nor_spoils_a_gradient() {
    let f = |x: Var, k: Var| cond(compare(x, 0, Ge), || k * sqrt(nonnegative(x)), || -k * x);
    let one = trace([Type::f64([]), Type::f64([])], |[x, k]| f(x, k)).unwrap();
    let k = Tensor::scalar(2.0);
    assert_eq!(
        run_reals(&one.value_and_grad(&[0, 1]).unwrap(), &[&Tensor::scalar(-3.0), &k]),
        [[6.0], [-2.0], [3.0]]
    );

    for (xs, slopes, by_k) in [
        ([-3.0, 4.0, -1.0], [-2.0, 0.5, -2.0], 6.0),
        ([-3.0, -4.0, -1.0], [-2.0; 3], 8.0),
        ([0.0, -4.0, 1.0], [f64::INFINITY, -2.0, 1.0], 5.0),
    ] {
        let xs = vector(&xs);
        let total = graph_at([&xs, &k], |[xs, k]| sum(vmap(xs, 0, |x| f(x, k))));
        assert_eq!(run_reals(&total.grad(&[0, 1]).unwrap(), &[&xs, &k]), [slopes.to_vec(), vec![by_k]]);
        assert_eq!(
            run_reals(&one.grad(&[0]).unwrap().vmap(3, &[Some(0), None]).unwrap(), &[&xs, &k]),
            [slopes]
        );
    }
}

#[test]
fn an_example_that_has_left_a_loop_takes_no_more_steps() {
    let (table, counts) = (vector(&[1.0, 2.0, 4.0]), Tensor::from(vec![3, 0, 1]));
    let graph = graph_at([&table, &counts], |[table, counts]| {
        vmap(counts, 0, |n| {
            while_loop(
                (3 - n, 0.0),
                |(i, _)| compare(i, 3, Lt),
                |(i, total)| (i + 1, total + take(table, i, 0)),
            )
            .1
        })
    });
    assert_eq!(run_reals(&graph, &[&table, &counts]), [[7.0, 0.0, 4.0]]);
}

fn square_root(bound: Option<usize>) -> Graph {
    let root = trace([Type::f64([])], |[a]| {
        let (is_far, step) = (|x: Var| compare(abs(x * x - a), 1e-14 * a, Gt), |x: Var| (x + a / x) / 2);
        match bound {
            Some(bound) => bounded_while_loop(bound, 1.0, is_far, step),
            None => while_loop(1.0, is_far, step),
        }
    });
    root.unwrap()
}

#[test]
fn a_while_loop_has_both_modes_and_needs_a_bound_only_to_emit_them() {
    let [a, one] = scalars([4.0, 1.0]);
    assert_close(&run(&square_root(None).jvp(&[0]).unwrap(), &[&a, &one]), &scalars([2.0, 0.25]));
    let (primal, linear) = square_root(None).linearize(&[0]).unwrap();
    let residuals = run(&primal, &[&a]).split_off(1);
    assert_close(&run(&linear, &Vec::from_iter(residuals.iter().chain([&one]))), &scalars([0.25]));
    let unbounded = square_root(None).grad(&[0]).unwrap();
    assert_close(&run(&unbounded, &[&a]), &scalars([0.25]));
    assert_fails(unbounded.to_rust("slope"), &["to_rust: ", "needs a bound", "`bounded_while_loop`"]);

    let slope = square_root(Some(20)).grad(&[0]).unwrap();
    assert_close(&run(&slope, &[&a]), &scalars([0.25]));
    assert_close(&run(&slope.grad(&[0]).unwrap(), &[&a]), &scalars([-1.0 / 32.0]));

    let batch = vector(&[4.0, 1e4, 0.25]);
    let slopes = [vector(&[0.25, 0.005, 1.0])];
    assert_close(&run(&slope.vmap(3, &[Some(0)]).unwrap(), &[&batch]), &slopes);
    let roots = square_root(Some(20)).vmap(3, &[Some(0)]).unwrap();
    assert_close(
        &run(&graph_at([&batch], |[a]| sum(roots.call(a)[0])).grad(&[0]).unwrap(), &[&batch]),
        &slopes,
    );
}

#[test]
fn a_rule_loops_over_a_tangent_through_a_linear_composite() {
    #[primitive]
    fn scaled_twice(t: Var, k: Var) -> Var {
        transpose!(t);
        scan(t, 0..2, |t, _| (t * k, ())).0
    }

    #[primitive(residuals = input(0))]
    fn cubed<T: Real>(x: T) -> T {
        vjp!(|ct| scaled_twice(3 * ct, x));
        x * x * x
    }

    assert_eq!(derivatives(cubed, 2.0, 3), [12.0, 12.0, 6.0]);
    primula::check_op::<Cubed>().unwrap();
}

#[test]
fn a_loop_that_the_gradient_does_not_pass_through_needs_no_bound() {
    let steps = |x: Var| while_loop((0, x), |(_, y)| compare(y, 10, Lt), |(n, y)| (n + 1, 2 * y)).0;
    assert_eq!(derivatives(|x| x * steps(x), 1.0, 1), [4.0]);
}

#[test]
fn what_is_the_same_in_every_step_is_computed_once_and_only_if_there_is_a_step() {
    let inputs = [&wave(&Type::f64([40])), &Tensor::scalar(99)];
    let nested =
        graph_at(inputs, |[w, _]| scan(w, 0..3, |y, _| (scan(y, 0..2, |z, _| (z * erf(w), ())).0, ())).0);
    run(&nested, &inputs);
    let listing = nested.compile().unwrap().to_string();
    assert!(
        listing.find("erf").unwrap() < listing.find("scan").unwrap() && listing.matches("erf").count() == 1,
        "{listing}"
    );

    let guarded = graph_at(inputs, |[w, i]| {
        while_loop(0.0, |y| compare(y + i, 50, Lt), |y| y + abs(take(w, i, 0)) + 1)
    });
    assert_eq!(run_reals(&guarded, &inputs), [[0.0]]);
    assert_fails(
        guarded.compile().unwrap().run(&[inputs[0], &Tensor::scalar(45)]),
        &["index 45 is out of range"],
    );
}

#[test]
fn a_step_updates_a_large_carry_in_place() {
    let x = wave(&Type::f64([60]));
    let window = |x: Var, i: Var| dynamic_slice(x, reshape(i, [1]), [2]);
    let filled = graph_at([&x], |[x]| {
        scan(x, 1..59, |y, i| (dynamic_update_slice(y, sin(window(y, i - 1)), reshape(i, [1])), ())).0
    });
    let read = graph_at([&x], |[x]| {
        sum(scan((), 0..59, |(), i| ((), take(x, i, 0) * take(x, i + 1, 0) * sum(window(x, i)))).1)
    });
    let emitting =
        graph_at([&x], |[x]| scan(x, (0..60).rev(), |y, i| (index_add(y, i, 1.0, 0), take(y, 59 - i, 0))));
    for graph in [filled, emitting, read.grad(&[0]).unwrap()] {
        run(&graph, &[&x]);
        let listing = graph.compile().unwrap().to_string();
        assert!(!listing.rsplit_once("scan[").unwrap().1.contains("loop 60"), "{listing}");
    }

    // Here the carry is still needed after its update.
    let kept = graph_at([&x], |[x]| {
        scan((x, x), 0..9, |(y, z), i| {
            let next = index_add(y, i, sum(z), 0);
            ((next, y), sum(next * y))
        })
    });
    run(&kept, &[&x]);

    let twice = graph_at([&x], |[x]| scan([-x, x], 1..=3, |[_, y], i| ([index_add(y, i, 1.0, 0); 2], ())).0);
    run(&twice, &[&x]);
}

#[test]
fn reverse_mode_keeps_no_invariant_for_each_step() {
    let step = |w: Var, h: Var| tanh(matmul(tanh(w), h));
    let goes_on = |h: Var| compare(sum(h), 1e9, Lt);
    let loops: [&dyn Fn(Var, Var) -> Var; 3] = [
        &|w, h| bounded_while_loop(100, h, goes_on, |h| step(w, h)),
        &|w, h| scan(h, 0..100, |h, _| (cond(goes_on(h), || step(w, h), || h), ())).0,
        &|w, h| scan((w, h), 0..100, |(w, h), _| ((w, step(w, h)), ())).0.1,
    ];
    for repeat in loops {
        let loss = trace([Type::f64([100, 100]), Type::f64([100])], |[w, h]| sum(repeat(w, h))).unwrap();
        let matrices = loss.grad(&[0]).unwrap().compile().unwrap().peak_memory() / 80_000;
        assert!(matrices < 15, "{matrices}");
    }
    assert_fails(
        square_root(Some(usize::MAX)).grad(&[0]).unwrap().to_rust("slope"),
        &["the residuals of a loop", "overflows"],
    );
}

#[test]
fn a_loop_of_scalars_stops_at_its_condition_or_at_a_failure() {
    for n in 0..9 {
        let start = Tensor::scalar(f64::from(n) - 0.5);
        let down =
            graph_at([&start], |[x]| while_loop((x, 0), |(x, _)| compare(x, 0, Gt), |(x, n)| (x - 1, n + 1)));
        assert_eq!(run_reals(&down, &[&start]), [[-0.5], [n.into()]]);
        let failing = graph_at([&start], |[x]| scan(x, 0..9, |x, _| (nonnegative(x) - 1, x)));
        assert_fails(
            failing.compile().unwrap().run(&[&start]),
            &[&format!("step {n} of a scan"), "-0.5 is negative"],
        );
    }
}

#[test]
fn an_error_in_a_loop_names_its_step() {
    let x = vector(&[1.0, 2.0]);
    let graph = graph_at([&x], |[x]| scan((), 0..5, |(), i| ((), take(x, i, 0))));
    for outcome in [graph.interpret(&[&x]), graph.compile().unwrap().run(&[&x])] {
        assert_fails(outcome, &["step 2 of a scan", "index 2 is out of range"]);
    }
}

#[test]
fn a_checkpoint_is_computed_again_even_after_sharing() {
    let x = wave(&Type::f64([100]));
    let layers = |x: Var| sin(exp(sin(x)));
    let [plain, saved] = [false, true].map(|is_saved| {
        let graph =
            graph_at([&x], |[x]| sum(erf(if is_saved { checkpoint(|| layers(x)) } else { layers(x) })));
        graph.value_and_grad(&[0]).unwrap().simplify()
    });
    assert_close(&run(&saved, &[&x]), &run(&plain, &[&x]));
    let calls = |graph: &Graph| graph.compile().unwrap().to_string().matches("= sin").count();
    assert_eq!((calls(&plain), calls(&saved)), (2, 3));
}

#[test]
fn two_levels_of_checkpoints_take_memory_as_the_root_of_the_length() {
    let x = wave(&Type::f64([50]));
    let step = |y: Var, _| (y + 0.01 * sin(y), ());
    let nested = |root: usize| {
        let graph = graph_at([&x], |[x]| {
            sum(scan(x, 0..root, |y, _| (checkpoint(|| scan(y, 0..root, step).0), ())).0)
        });
        graph.grad(&[0]).unwrap()
    };
    let flat = |n: usize| graph_at([&x], |[x]| sum(scan(x, 0..n, step).0)).grad(&[0]).unwrap();
    assert_close(&run(&nested(6), &[&x]), &run(&flat(36), &[&x]));
    let states = |graph: Graph| graph.compile().unwrap().peak_memory() / 400;
    assert!(states(flat(1_000_000)) >= 1_000_000);
    assert!(states(nested(100)) < 230 && states(nested(1000)) < 2030);
}

#[test]
fn checkpoints_in_a_row_share_their_working_memory() {
    let block = |x: Var| (0..8).fold(x, |y, _| sin(cumsum(y, 0)));
    let arrays = |wrap: &dyn Fn(Var) -> Var| {
        let graph = trace([Type::f64([10_000])], |[x]| sum((0..8).fold(x, |y, _| wrap(y)))).unwrap();
        graph.grad(&[0]).unwrap().compile().unwrap().peak_memory() / 80_000
    };
    assert!(arrays(&block) >= 64 && arrays(&|x| checkpoint(|| block(x))) <= 22);
}

#[test]
fn a_linear_loop_transposes_beside_a_carry_that_is_not_linear() {
    let (x, seed) = (vector(&[1.0, 1.0, 1.0]), Tensor::scalar(1.0));
    let horner = |start: f64| {
        graph_at([&x], |[x]| {
            scan((1.0, start), x, |(power, total), x| ((2 * power, total + power * x), ())).0.1
        })
    };
    assert_eq!(run_reals(&horner(0.0).linear_transpose(&[0]).unwrap(), &[&seed]), [[1.0, 2.0, 4.0]]);
    assert_fails(horner(1.0).linear_transpose(&[0]), &["scan", "not linear"]);
    let steered = graph_at([&seed], |[x]| cond(compare(x, 0, Gt), || x, || -x));
    assert_fails(steered.linear_transpose(&[0]), &["cond: it is not linear in its condition"]);
}

#[test]
fn bad_control_flow_is_an_error_that_names_the_cause() {
    let fails = |function: fn(Var, Var) -> Var, parts: &[&str]| {
        assert_fails(
            trace([Type::f32([3]), Type::bool([])], |[x, flag]| function(x, flag)),
            &[parts, &["control_flow.rs"]].concat(),
        );
    };
    fails(|x, p| cond(p, || x, || sum(x)), &["cond: the branches differ in result 0", "f32[3]", "f32[]"]);
    fails(|x, p| cond(p, || x, || convert(x, DType::F64)), &["one gives f32[3], and the other f64[3]"]);
    fails(
        |x, p| concatenate([vec![x], cond(p, || vec![x], || vec![x, x])].concat(), 0),
        &["cond: the second branch", "expected no more, but got `[1]`"],
    );
    fails(
        |x, _| cond(compare(x, 0, Gt), || x, || x),
        &["the predicate must be bool[], not bool[3]", "`select`"],
    );
    fails(|x, _| scan(x, x, |y, _| (sum(y), ())).0, &["scan: carry 0 changes its type", "f32[3]", "f32[]"]);
    fails(|x, _| scan(0.0, x, |y, _| (y + x, ())).0, &["carry 0 changes its type", "f64[]", "f32[3]"]);
    fails(|x, _| scan(vec![x], x, |y, _| (vec![y[0]; 2], ())).0[0], &["the carry after a step", "got `[1]`"]);
    fails(
        |x, _| scan(x, (x, 0..4), |y, _| (y, ())).0,
        &["array 1 of `xs` has length 4, but array 0 has length 3"],
    );
    fails(|x, p| scan(x, p, |y, _| (y, ())).0, &["bool[], which has no axis to scan"]);
    fails(|x, _| scan(x, (), |y, ()| (y, ())).0, &["pass `0..n`"]);
    fails(|x, _| scan(x, 0..usize::MAX / 4, |y, _| (y, y)).0, &["overflows"]);
    fails(|x, _| while_loop(x, sum, |y| y), &["while_loop: the condition must be bool[], not f32[]"]);
    fails(|x, p| while_loop(x, |_| p, |y| convert(y, DType::I32)), &["while_loop: carry 0 changes its type"]);
    fails(|x, p| cond(p, || x + iota(DType::F32, [2], 0), || x), &["cond: add(f32[3], f32[2])"]);
    fails(
        |x, _| {
            let mut leaked = x;
            () = checkpoint(|| leaked = sin(x));
            leaked + 1
        },
        &["belongs to another trace"],
    );
}

#[test]
fn regions_nest_deeply_and_then_fail_clearly() {
    let mut graph = trace([Type::f64([])], |[x]| x * x);
    let mut depth = 0;
    while let Ok(inner) = graph.clone() {
        if depth == 40 {
            assert_eq!(run_reals(&inner.grad(&[0]).unwrap(), &[&Tensor::scalar(3.0)]), [[6.0]]);
        }
        graph = trace([Type::f64([])], |[x]| cond(compare(x, 0, Gt), || inner.call(x)[0], || x));
        depth += 1;
    }
    assert!(depth > 40);
    assert_fails(graph, &["nested more than 48 deep"]);
}

#[test]
fn only_a_loop_that_moves_single_elements_becomes_scalar_statements() {
    let (keys, matrix) = (Tensor::from(vec![3, 1, 3, 9]), wave(&Type::f64([32, 32])));
    let counting = graph_at([&keys], |[keys]| {
        let count = |at, counts| store(counts, load(keys, at), load(counts, load(keys, at)) + 1);
        for_range(0, 4, Tensor::from(vec![0; 5]), count)
    });
    let mixing = graph_at([&matrix], |[matrix]| {
        scan(take(matrix, 0, 0), 0..9, |state, at| (tanh(matmul(matrix, state) + take(matrix, at, 0)), ())).0
    });
    assert_eq!(run_reals(&counting, &[&keys]), [[0.0, 1.0, 0.0, 2.0, 0.0]]);
    let is_scalar = |graph: Graph| graph.compile().unwrap().to_string().contains("scalar statements");
    assert_eq!([counting, mixing].map(is_scalar), [true, false]);
}
