//! A `select` between a table and its update, by a scalar, updates the table under a mask.

use primula::prelude::*;

use crate::support::*;

const LENGTH: usize = 4096;

/// Takes the table, the predicate, an index and a value.
type Step = fn(Var, Var, Var, Var) -> Var;

fn set_cell(t: Var, i: Var, x: Var) -> Var {
    dynamic_update_slice(t.reshape([64, 64]), x.reshape([1, 1]), stack([i, i + 3], 0)).reshape([LENGTH])
}

const STEPS: [Step; 7] = [
    |t, p, i, x| select(p, store(t, i, x), t),
    |t, p, i, x| select(p, t, index_add(t, i, x, 0)),
    |t, p, i, x| select(p, set_cell(t, i, x), t),
    |t, p, i, x| select(p, index_add(store(t, i, x), i + 1, x * x, 0), store(t, i + 1, -x)),
    |t, p, i, x| select(p, set_cell(t, i, x), set_cell(t, i + 1, x * x)),
    |t, p, i, x| select(p, select(i.gt(3), store(t, i, x), t), t),
    |t, p, i, x| {
        let t = store(t, i + 1, x);
        select(p, store(t, i, x * x), t)
    },
];

/// Eight steps, as a loop or unrolled. Outside of any closure, a `select` stays as it is.
fn swept(step: Step, t: Var, is_loop: bool) -> Var {
    let next = |i: Var, t: Var| step(t, t.take(i + 20, 0).gt(0), i, t.take(i + 1, 0).sin());
    if is_loop {
        for_range(0, 8, t, next)
    } else {
        (0..8).fold(t, |t, i| next(constant(DType::I32, f64::from(i)).into(), t))
    }
}

fn selects_table(graph: &Graph) -> bool {
    graph.to_string().lines().any(|line| line.contains("select") && line.contains(&format!("{LENGTH}]")))
}

#[test]
fn it_gives_the_same_values_and_derivatives() -> Result<()> {
    let (t, batch) = (wave(&Type::f64([LENGTH])), wave(&Type::f64([3, LENGTH])));
    for step in STEPS {
        let graphs = [false, true].map(|is_loop| graph_at([&t], |[t]| swept(step, t, is_loop).sin().sum()));
        assert!(selects_table(&graphs[0]) && !selects_table(&graphs[1]), "{}", graphs[1]);
        let check = |transform: fn(&Graph) -> Result<Graph>, inputs: &[&Tensor]| {
            let (got, want) =
                (run(&transform(&graphs[1])?, inputs), transform(&graphs[0])?.interpret(inputs)?);
            assert_close(&got, &want);
            Ok::<(), primula::Error>(())
        };
        check(|graph| graph.value_and_grad(&[0]), &[&t])?;
        check(|graph| graph.hvp(&[0]), &[&t, &t])?;
        check(|graph| graph.value_and_grad(&[0])?.vmap(3, &[Some(0)]), &[&batch])?;
    }
    Ok(())
}

#[test]
fn its_gradient_saves_no_table_at_each_step() {
    let t = wave(&Type::f64([4096]));
    let step = |i: Var, t: Var| select(t.take(i, 0).gt(0), store(t, i + 1, t.take(i, 0).sin()), t);
    let graph = graph_at([&t], |[t]| grad(t, |t| for_range(0, 4000, t, step).sum()));
    assert!(
        !graph.to_string().lines().any(|line| line.contains("select") && line.contains("f64[4096]")),
        "{graph}"
    );
    assert!(peak_memory(&graph) < 1 << 20);
}

#[test]
fn a_discarded_update_leaves_no_trace() {
    let t = Tensor::from(vec![-0.0; LENGTH]);
    let inputs = [&t, &Tensor::scalar(false), &Tensor::scalar(3), &Tensor::scalar(f64::NAN)];
    let steps = [STEPS[0], STEPS[2], |t, p, i, x| STEPS[1](t, !p, i, x)];
    for step in steps {
        let graph = graph_at(inputs, |[t, p, i, x]| vjp(x, t + 1, |x| step(t, p, i, x * x)));
        let results = run_reals(&graph, &inputs);
        assert!(results[0].iter().all(|x| x.to_bits() == (-0.0_f64).to_bits()));
        assert_eq!(results[1], [0.0]);
    }
}

#[test]
fn a_discarded_index_is_still_checked() -> Result<()> {
    let inputs =
        [&wave(&Type::f64([LENGTH])), &Tensor::scalar(true), &Tensor::scalar(5000), &Tensor::scalar(1.0)];
    let graph = graph_at(inputs, |[t, p, i, x]| checkpoint(|| STEPS[1](t, p, i, x)));
    assert_fails(graph.compile()?.run(&inputs), &["index 5000 is out of range", "selected_updates.rs"]);
    Ok(())
}

#[test]
fn an_update_that_others_read_or_that_is_dense_stays_right() {
    let t = wave(&Type::f64([LENGTH]));
    let steps: [Step; 3] = [
        |t, p, i, x| select(p, store(t, i, x), t) + store(t, i, x),
        |t, p, i, x| select(p, store(t * 0.5, i, x), t),
        |t, p, i, x| select(p, store(stop_gradient(t), i, x), t),
    ];
    for step in steps {
        let [want, got] = [false, true].map(|is_loop| {
            run(
                &graph_at([&t], |[t]| swept(step, t, is_loop).sin().sum()).value_and_grad(&[0]).unwrap(),
                &[&t],
            )
        });
        assert_close(&got, &want);
    }
}

#[test]
fn an_update_of_zeros_can_be_transposed() -> Result<()> {
    let (p, i, seed) = (Tensor::scalar(true), Tensor::scalar(3), wave(&Type::f64([LENGTH])));
    let graph = trace([p.ty(), i.ty(), Type::f64([])], |[p, i, x]| {
        checkpoint(|| STEPS[0](primula::Tree::into_vars(Tensor::from(vec![0.0; LENGTH])), p, i, x))
    })?;
    assert_eq!(run_reals(&graph.linear_transpose(&[2])?, &[&p, &i, &seed]), [[reals(&seed)[3]]]);
    Ok(())
}
