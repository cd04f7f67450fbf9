//! Reverse mode through a `while_loop`, which has the derivatives of the same steps in a `scan`.

use primula::prelude::*;

use crate::support::*;

type Step = fn(Var, Var, Var) -> Var;

/// Each takes the state, the weights and the number of the step.
const STEPS: [Step; 6] = [
    |x, w, _| (x * w).sin() + 0.1 * x,
    |x, w, i| x + 0.1 * w.take(i % 20, 0) * x.roll(1, 0).tanh(),
    |x, w, i| {
        cond((i % 3).eq(0), || index_add(x, i % 20, w.take(i % 7, 0).sin() * x.at(0), 0), || x.cos() * w)
    },
    |x, w, i| for_range(0, i % 3, x, |_, x| (x * w).sin() + w.at(1)),
    |x, w, _| scan(x, 0..2, |x, _| (checkpoint(|| (x * w).sin()), ())).0,
    |x, w, _| (x.matmul(w.expand_dims(1) * w) / 20).tanh(),
];

/// They are small, so that no step magnifies rounding errors much.
fn weights() -> Tensor {
    Tensor::from_iter((0..20).map(|at| 0.7 * f64::from(at * at + 1).sin()))
}

fn by_while(step: Step, count: Var, w: Var) -> Var {
    for_range(0, count, w.cos(), |i, x| step(x, w, i)).powi(2).sum()
}

fn by_scan(step: Step, count: usize, w: Var) -> Var {
    scan(w.cos(), 0..count, |x, i| (step(x, w, i), ())).0.powi(2).sum()
}

#[test]
fn every_order_and_mode_agrees_with_a_scan() {
    let w = weights();
    let derivatives = |w: Var, loss: &dyn Fn(Var) -> Var| {
        let along = |w: Var| (grad(w, loss) * w.sin()).sum();
        [grad(w, loss), jvp(w, w.cos(), |w| grad(w, loss)).1, grad(w, along), grad(w, |w| jvp(w, w, loss).1)]
    };
    for step in STEPS {
        let ours = trace([w.ty(), Type::i32([])], |[w, count]| derivatives(w, &|w| by_while(step, count, w)))
            .unwrap();
        let tape = ours.compile().unwrap();
        assert!(tape.to_string().contains(" then tape("));
        run(&ours, &[&w, &Tensor::scalar(4)]);
        for count in [0, 1, 45] {
            let want = graph_at([&w], |[w]| derivatives(w, &|w| by_scan(step, count, w))).interpret(&[&w]);
            assert_close(&tape.run(&[&w, &Tensor::scalar(count as i32)]).unwrap(), &want.unwrap());
        }
    }
}

#[test]
fn a_third_derivative_by_reverse_mode_is_right() {
    let power = |x: Var| while_range(0, 5, x, |_, y| y * x);
    assert_eq!(derivatives(power, 2.0, 3), [192.0, 480.0, 960.0]);
}

#[test]
fn each_example_of_a_batch_takes_its_own_steps() {
    let (w, counts) = (weights(), Tensor::from([3, 0, 7, 1]));
    for step in STEPS {
        let want = graph_at([&w], |[w]| {
            let each = stack([3, 0, 7, 1].map(|count| grad(w, |w| by_scan(step, count, w))), 0);
            (each, each.reduce_sum([0]))
        });
        let got = graph_at([&w, &counts], |[w, counts]| {
            let each = vmap(counts, 0, |count| grad(w, |w| by_while(step, count, w)));
            (each, grad(w, |w| vmap(counts, 0, |count| by_while(step, count, w)).sum()))
        });
        assert_close(&got.compile().unwrap().run(&[&w, &counts]).unwrap(), &want.interpret(&[&w]).unwrap());
    }
}

#[test]
fn the_residuals_grow_with_the_steps_and_not_with_the_bound() -> Result<()> {
    let shrink = |x: Var| bounded_while_loop(1 << 40, x, |y| y.gt(1), |y| y.sqrt() * y.sqrt() / 2);
    let slope = compile(Type::f64([]), |x| grad(x, shrink))?;
    assert!(slope.tape().peak_memory() < 1 << 14);
    for halvings in [2, 900, 10] {
        let got = slope.run(Tensor::scalar(1.5 * 2_f64.powi(halvings)))?.item::<f64>()?;
        approx::assert_relative_eq!(got, 2_f64.powi(-halvings - 1), max_relative = 1e-12, epsilon = 0.0);
    }
    Ok(())
}

#[test]
fn a_gradient_that_is_summed_over_many_steps_does_not_drift() -> Result<()> {
    let total = |w: Var| while_range(0, 300_000, w * 0.0, |_, sum| sum + 0.1 * w);
    let slope = compile(Type::f32([]), |w| grad(w, total))?.run(Tensor::scalar(1.0_f32))?.item::<f32>()?;
    approx::assert_relative_eq!(slope, 30_000.0, max_relative = 2e-6);
    Ok(())
}

#[test]
fn an_error_names_the_step_after_the_stacks_have_grown() -> Result<()> {
    let x = wave(&Type::f64([1000]));
    let slope = compile(&x, |x| grad(x, |x| while_range(0, 2000, 1.0, |i, y| (y * x.take(i, 0)).sin())))?;
    assert_fails(slope.run(&x), &["step 1000 of a while_loop", "index 1000 is out of range"]);
    Ok(())
}

#[test]
fn eager_code_differentiates_a_call_with_a_loop() -> Result<()> {
    let (halve, x) = (jit(|x: Var| while_loop(x, |y| y.gt(1), |y| y / 2).powi(2)), Eager::leaf(6.0));
    halve.call(&x).backward()?;
    assert_eq!(x.grad()?, 0.1875.into());
    Ok(())
}

fn update(i: Var, buffer: Var) -> Var {
    store(buffer, i + 1, load(buffer, i).sin())
}

#[test]
fn a_short_bounded_loop_inside_another_does_not_save_the_array_that_it_updates() {
    let slopes = |n: usize, bound: usize| {
        let inner = |i: Var, x: Var| {
            bounded_while_loop(bound, (0, x), |(k, _)| k.lt(2), |(k, x)| (k + 1, update(i, x))).1
        };
        trace([Type::f64([n])], |[x]| grad(x, |x| scan(x, 0..n, |x, i| (inner(i, x), ())).0.powi(2).sum()))
            .unwrap()
    };
    assert!(peak_memory(&slopes(8000, 3)) < 4 << 20);
    let x = wave(&Type::f64([40]));
    assert_close(&run(&slopes(40, 3), &[&x]), &run(&slopes(40, 1000), &[&x]));
    assert_fails(slopes(40, 1).compile().unwrap().run(&[&x]), &["the condition still holds"]);
}

#[test]
fn a_second_reverse_derivative_updates_in_place_too() {
    let loss = |x: Var| while_range(0, 999, x, update).powi(2).sum();
    let listing = trace([Type::f64([1000])], |[x]| grad(x, |x| grad(x, loss).sum()))
        .unwrap()
        .compile()
        .unwrap()
        .to_string();
    let inner = listing.lines().filter(|line| line.starts_with("    a") && line.contains("= loop 1000 "));
    assert_eq!(inner.count(), 0, "{listing}");
}

#[test]
fn the_gradient_of_a_bounded_loop_that_stops_on_a_norm_can_be_emitted() -> Result<()> {
    let graph = trace([Type::f32([3])], |[x]| {
        bounded_while_loop(20, x, |x| (x * x).sum().gt(1), |x| x.sin() + x / 4).sum()
    })?;
    assert!(
        graph
            .grad(&[0])?
            .to_wgsl(primula::Interface::new("slopes").fallible(true))?
            .to_string()
            .contains("fn slopes")
    );
    Ok(())
}

#[test]
fn the_gradients_of_examples_that_take_different_steps_do_not_drift() -> Result<()> {
    let total = |w: Var, count: Var| 0.1 * for_range(0, count, w * 0.0, |_, sum| sum + w);
    let (w, counts) = (Tensor::scalar(1.0_f32), Tensor::from([30_000, 100_000]));
    let slopes = compile((&w, &counts), |(w, counts)| vmap(counts, 0, |count| grad(w, |w| total(w, count))))?;
    approx::assert_relative_eq!(
        reals(&slopes.run((&w, &counts))?)[..],
        [3000.0, 10_000.0][..],
        max_relative = 1e-5
    );
    Ok(())
}

#[test]
fn steps_that_run_in_blocks_keep_their_count_and_their_bound() -> Result<()> {
    let x = wave(&Type::f64([200]));
    for bound in [96, 100, 97] {
        let slopes = trace([x.ty(), Type::i32([])], |[x, count]| {
            grad(x, |x| {
                let step = |(i, y): (Var, Var)| (i + 1, y + x.take(i, 0).powi(2));
                bounded_while_loop(bound, (0, 0.0), |(i, _)| i.lt(count), step).1
            })
        })?;
        let tape = slopes.compile()?;
        assert_eq!(tape.to_string().contains("scan["), bound != 97, "{tape}");
        assert!(!tape.to_string().contains(", 200]"), "a term of the gradient is stacked: {tape}");
        for count in [0, 1, 31, 32, 33, bound] {
            let want = reals(&x)
                .into_iter()
                .zip(0..)
                .map(|(x, at)| if at < count { 2.0 * x } else { 0.0 })
                .collect();
            assert_close(&tape.run(&[&x, &Tensor::scalar(count as i32)])?, &[want]);
        }
        assert_fails(
            tape.run(&[&x, &Tensor::scalar(bound as i32 + 1)]),
            &[&format!("the bound of {bound} steps")],
        );
    }
    Ok(())
}

#[test]
fn the_gradient_of_one_element_of_a_large_table_does_not_drift() -> Result<()> {
    let losses: [fn(Var) -> Var; 3] = [
        |x| while_range(0, 300_000, x.at(0), |i, total| total + 0.1 * x.take(i % 2 + 7, 0)),
        |x| scan(x.at(0), 0..300_000, |total, i| (total + 0.1 * x.take(i % 2 + 7, 0), ())).0,
        |x| {
            while_range(0, 300, x.at(0), |_, total| {
                while_range(0, 1000, total, |i, total| total + 0.1 * x.take(i % 2 + 7, 0))
            })
        },
    ];
    for loss in losses {
        let x = wave(&Type::f32([1 << 18]));
        let tape = graph_at([&x], |[x]| grad(x, loss)).compile()?;
        assert!(tape.to_string().contains("f64 = input"), "the sum is kept in double precision: {tape}");
        approx::assert_relative_eq!(reals(&tape.run(&[&x])?[0])[7], 15_000.0, max_relative = 1e-6);
    }
    Ok(())
}

#[test]
fn an_inner_loop_adds_to_the_gradient_of_a_table_in_place() {
    let row =
        |x: Var, i: Var, total: Var| for_range(0, i, total, |j, total| (total * x.take(i + j, 0)).sin());
    let loss = |x: Var| while_range(0, 9, x.at(0), |i, total| row(x, i, total));
    let graph = trace([Type::f64([5000])], |[x]| grad(x, loss)).unwrap();
    run(&graph, &[&wave(&Type::f64([5000]))]);
    let listing = graph.compile().unwrap().to_string();
    assert!(
        !listing.lines().any(|line| line.starts_with("    ") && line.contains("= loop 5000 ")),
        "{listing}"
    );
}

#[test]
fn no_step_pays_for_a_large_array_that_it_only_indexes() {
    let losses: [fn(Var) -> Var; 2] = [
        |x| while_range(0, 50, x.cos(), |i, y| index_add(y, i, x.take(i, 0), 0)).powi(2).sum(),
        |x| {
            let dot = |i: Var, x: Var| while_range(0, 3, 0.0, |j, total| total + 0.5 * x.take(i + j, 0));
            scan(x, 0..4, |x, i| (store(x, i, dot(i, x)), ())).0.powi(2).sum()
        },
    ];
    for loss in losses {
        let x = wave(&Type::f32([5000]));
        let graph = graph_at([&x], |[x]| grad(x, loss));
        run(&graph, &[&x]);
        let listing = graph.compile().unwrap().to_string();
        let is_pass = |line: &str| line.starts_with("    ") && line.contains("= loop 5000 ");
        assert!(!listing.lines().any(is_pass), "{listing}");
    }
}

#[test]
fn steps_on_whole_arrays_do_not_run_in_blocks() -> Result<()> {
    let steps: [fn(Var, Var, Var) -> Var; 2] =
        [|i, x, y| y + (x * x.take(i, 0)).sin(), |i, x, y| y * stop_gradient(x).take(i, 0)];
    for step in steps {
        let slopes =
            compile(Type::f32([5000]), |x| grad(x, |x| while_range(0, 2, x, |i, y| step(i, x, y)).sum()))?;
        assert!(!slopes.tape().to_string().contains("scan["));
    }
    Ok(())
}
