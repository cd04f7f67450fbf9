//! Reverse mode through nested loops and checkpoints that update a large table, which it must not copy at each step.

use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

const SIZE: usize = 1 << 13;

/// Two tables, a scalar and a position.
type State = (Var, Var, Var, Var);

#[derive(Debug)]
enum Statement {
    Overwrite,
    Add,
    Read,
    ReadAsMatrix,
    Checkpoint(Vec<Statement>),
    Cond(Vec<Statement>, Vec<Statement>),
    Scan(Vec<Statement>),
    While(Option<usize>, Vec<Statement>),
}

fn random_block(rng: &mut Pcg64, depth: usize) -> Vec<Statement> {
    let count = rng.random_range(1..3);
    let statements = (0..count).map(|_| match rng.random_range(0..if depth == 0 { 4 } else { 10 }) {
        0 => Statement::Overwrite,
        1 => Statement::Add,
        2 => Statement::Read,
        3 => Statement::ReadAsMatrix,
        4 => Statement::Checkpoint(random_block(rng, depth - 1)),
        5 => Statement::Cond(random_block(rng, depth - 1), random_block(rng, depth - 1)),
        6 => Statement::Scan(random_block(rng, depth - 1)),
        _ => Statement::While(
            [None, None, Some(2), Some(500)][rng.random_range(0..4)],
            random_block(rng, depth - 1),
        ),
    });
    statements.collect()
}

fn overwrite(table: Var, at: Var, value: Var) -> Var {
    dynamic_update_slice(table, value.reshape([1]), at.reshape([1]))
}

fn execute(block: &[Statement], state: State) -> State {
    block.iter().fold(state, |state, statement| {
        let (a, b, s, at) = state;
        let next = (at * 3 + 1) % 7;
        match statement {
            Statement::Overwrite => (overwrite(a, next, (a.take(at, 0) + s).sin()), b, s, next),
            Statement::Add => (a, index_add(b, next, (b.take(at, 0) * a.take(next, 0)).sin(), 0), s, next),
            Statement::Read => (a, b, (a.take(at, 0) * s).sin() + b.take(next, 0), next),
            Statement::ReadAsMatrix => (a, b, (a.reshape([SIZE / 2, 2]).take(at, 0).at(1) + s).cos(), next),
            Statement::Checkpoint(body) => checkpoint(|| execute(body, state)),
            Statement::Cond(yes, no) => cond((at % 2).eq(0), || execute(yes, state), || execute(no, state)),
            Statement::Scan(body) => {
                let (state, seen) = scan(state, stack([s, s.cos()], 0), |(a, b, s, at), x| {
                    let state = execute(body, (a, b, (s + x).sin(), at));
                    (state, state.2)
                });
                (state.0, state.1, seen.at(0) * seen.at(1), state.3)
            }
            Statement::While(bound, body) => {
                let condition = |(_, k): (State, Var)| k.lt(at % 3);
                let step =
                    |((a, b, own, at), k): (State, Var)| (execute(body, (a, b, (own + s).sin(), at)), k + 1);
                match bound {
                    Some(bound) => bounded_while_loop(*bound, (state, Var::lift(0)), condition, step).0,
                    None => while_loop((state, Var::lift(0)), condition, step).0,
                }
            }
        }
    })
}

/// The results of a first run, and how many tables would fill the most memory that it takes.
fn run_counting(graph: &Graph, x: &Tensor) -> (Vec<Tensor>, usize) {
    let (tape, mut results) = (graph.compile().unwrap(), Vec::new());
    let counted = on_one_thread(|| allocation_counter::measure(|| results = tape.run(&[x]).unwrap()));
    (results, counted.bytes_max as usize / (8 * SIZE))
}

#[test]
fn random_nests_have_the_gradient_that_forward_mode_finds() {
    let (x, mut in_place) = (wave(&Type::f64([SIZE])), 0);
    for seed in 0..40 {
        let mut rng = Pcg64::seed_from_u64(seed);
        let inner = Statement::While(
            None,
            [Statement::Overwrite].into_iter().chain(random_block(&mut rng, 1)).collect(),
        );
        let mut body = random_block(&mut rng, 2);
        body.insert(rng.random_range(0..=body.len()), inner);
        let loss = |x: Var| {
            let first = (x, x.cos(), x.at(3), Var::lift(2));
            let (a, b, s, _) = match seed % 2 {
                0 => while_range(0, 100, first, |_, state| execute(&body, state)),
                _ => scan(first, 0..100, |state, _| (execute(&body, state), ())).0,
            };
            slice(a * b, [0], [16], [1]).sum() + s
        };
        let slopes = graph_at([&x], |[x]| (grad(x, loss) * x.sin()).sum());
        let want = graph_at([&x], |[x]| jvp(x, x.sin(), loss).1).compile().unwrap().run(&[&x]).unwrap();
        let (got, tables) = run_counting(&slopes, &x);
        assert_close(&got, &want);
        if seed == 0 {
            run(&slopes, &[&x]);
        }
        in_place += usize::from(tables < 100);
    }
    // In the other nests, a step does enough work to repay a copy.
    assert!(in_place >= 30, "{in_place}");
}

/// Each element of the lower triangle of a table comes from two earlier ones. `rows` runs a step for each row.
fn triangle(x: Var, rows: impl FnOnce(Var, &dyn Fn(Var, Var) -> Var) -> Var) -> Var {
    let cell = |at: Var, table: Var| {
        overwrite(table, at, (table.take(at - 1, 0) * table.take(at - 64, 0)).sin() + 0.5)
    };
    rows(x, &|i, table| for_range(1, i, table, |j, table| cell(i * 64 + j, table))).powi(2).sum()
}

#[test]
fn every_order_and_mode_agrees_with_the_unrolled_outer_loop() {
    let x = wave(&Type::f64([SIZE]));
    let derivatives = |loss: &dyn Fn(Var) -> Var| {
        graph_at([&x], |[x]| {
            let batch = stack([x, x.cos()], 0);
            let second = [jvp(x, x.cos(), |x| grad(x, loss)).1, grad(x, |x| (grad(x, loss) * x.sin()).sum())];
            (second, vmap(batch, 0, |x| grad(x, loss)), grad(batch, |batch| vmap(batch, 0, loss).sum()))
        })
    };
    let results = |loss: &dyn Fn(Var) -> Var| derivatives(loss).compile().unwrap().run(&[&x]).unwrap();
    let want = results(&|x| triangle(x, |x, row| (1..6).fold(x, |table, i| row(Var::lift(i), table))));
    let losses: [fn(Var) -> Var; 3] = [
        |x| triangle(x, |x, row| for_range(1, 6, x, row)),
        |x| triangle(x, |x, row| while_range(1, 6, x, row)),
        |x| triangle(x, |x, row| scan(x, 1..6, |table, i| (row(i, table), ())).0),
    ];
    for loss in losses {
        assert!(graph_at([&x], |[x]| grad(x, loss)).to_string().contains("Eq"));
        assert_close(&results(&loss), &want);
    }
}

#[test]
fn neither_an_inner_loop_nor_a_checkpoint_saves_the_table() {
    let steps: [fn(Var, Var) -> Var; 7] = [
        |i, x| {
            let goes_on = |(v, _): (Var, Var)| (v * v).sum().gt(0.3);
            let halve = |(v, x): (Var, Var)| (v / 2, overwrite(x, i + 1, (v.at(0) * x.take(i, 0)).sin()));
            while_loop((dynamic_slice(x, i.reshape([1]), [3]), x), goes_on, halve).1
        },
        |i, x| {
            let is_large = dynamic_slice(x, i.reshape([1]), [3]).sum().gt(0);
            cond(is_large, || for_range(0, i % 3, x, |j, x| overwrite(x, i + j, x.take(i, 0).sin())), || x)
        },
        |i, x| checkpoint(|| for_range(0, i % 3, x, |j, x| overwrite(x, i + j, x.take(i, 0).sin()))),
        |i, x| for_range(0, i % 3, x, |j, x| overwrite(x, i + j, x.take(i, 0).sin())),
        |i, x| overwrite(x, i, for_range(0, i % 3, x.at(0), |j, s| (s * x.take(j, 0)).sin())),
        |i, x| checkpoint(|| overwrite(x, i + 1, x.take(i, 0).sin())),
        |i, x| overwrite(x, i + 1, checkpoint(|| x.take(i, 0).sin())),
    ];
    for (step, is_scan) in steps.into_iter().flat_map(|step| [(step, true), (step, false)]) {
        let loss = |x: Var| match is_scan {
            true => scan(x, 0..SIZE, |x, i| (step(i, x), ())).0.powi(2).sum(),
            false => while_range(0, SIZE as i32, x, step).powi(2).sum(),
        };
        let x = wave(&Type::f64([SIZE]));
        let (got, tables) = run_counting(&graph_at([&x], |[x]| (grad(x, loss) * x.sin()).sum()), &x);
        // The stacks of a `while_loop` move as they grow.
        assert!(tables < if is_scan { 100 } else { 200 }, "{tables}");
        assert_close(
            &got,
            &graph_at([&x], |[x]| jvp(x, x.sin(), loss).1).compile().unwrap().run(&[&x]).unwrap(),
        );
    }
}

#[test]
fn a_bounded_nest_fails_at_its_bound_and_can_be_emitted() -> Result<()> {
    let slopes = trace([Type::f32([SIZE]), Type::i32([])], |[x, count]| {
        let inner = |i: Var, x: Var| {
            let step = |(k, x): (Var, Var)| (k + 1, overwrite(x, i + 1, x.take(i, 0).sin()));
            bounded_while_loop(100, (0, x), |(k, _)| k.lt(count), step).1
        };
        grad(x, |x| scan(x, 0..5, |x, i| (inner(i, x), ())).0.sum())
    })?;
    let (x, tape) = (wave(&Type::f32([SIZE])), slopes.compile()?);
    let chain = std::iter::successors(Some(reals(&x)[0]), |x| Some(x.sin())).take(5).collect::<Vec<_>>();
    let want = chain.iter().rfold(1.0, |later, x| 1.0 + x.cos() * later);
    approx::assert_relative_eq!(
        reals(&tape.run(&[&x, &Tensor::scalar(100)])?[0])[0],
        want,
        max_relative = 1e-5
    );
    assert_fails(tape.run(&[&x, &Tensor::scalar(101)]), &["the condition still holds at the bound of 100"]);
    assert!(
        slopes.to_rust(primula::Interface::new("slopes").fallible(true))?.to_string().contains("fn slopes")
    );
    Ok(())
}

#[test]
fn the_gradient_of_a_value_that_a_long_inner_loop_reads_does_not_drift() -> Result<()> {
    let loss = |x: Var| {
        let outer = |(x, total): (Var, Var), i: Var| {
            let w = x.take(i, 0) * 2.0;
            let step = |_, (x, total): (Var, Var)| (overwrite(x, i + 9, x.take(i + 9, 0).sin()), total + w);
            (while_range(0, 200_000, (x, total), step), ())
        };
        let (x, total) = scan((x, x.at(5)), 0..5, outer).0;
        0.1 * total + x.at(9)
    };
    // The larger the table, the more steps run before it is copied.
    let x = wave(&Type::f32([1 << 20]));
    let slopes = graph_at([&x], |[x]| grad(x, loss));
    assert!(slopes.to_string().contains("Eq"));
    approx::assert_relative_eq!(reals(&slopes.compile()?.run(&[&x])?[0])[1], 40_000.0, max_relative = 1e-5);
    Ok(())
}

#[test]
fn nor_does_that_of_a_table_which_it_only_reads() -> Result<()> {
    let read = |x: Var| while_range(0, 200_000, x.at(1), |j, total| total + x.take(j % 2 + 10, 0) * x.at(20));
    let x = Tensor::from(vec![0.3_f32; SIZE]);
    let loss = |x: Var| while_range(0, 2, x, |_, x| overwrite(x, Var::lift(1), read(x))).at(1);
    let slopes = graph_at([&x], |[x]| grad(x, loss)).compile()?.run(&[&x])?;
    approx::assert_relative_eq!(reals(&slopes[0])[10], 60_000.0, max_relative = 1e-5);
    Ok(())
}

fn cell(i: Var, x: Var) -> Var {
    overwrite(x, i % 5, x.take(i % 7, 0).sin())
}

#[test]
fn memory_follows_the_sum_of_the_loops_lengths_and_not_their_product() {
    let x = wave(&Type::f64([SIZE]));
    let sweep = |x: Var| (0..2).fold(x, |x, _| while_range(0, 2000, x, cell));
    let loss =
        |x: Var| while_range(0, 20, x, |_, x| checkpoint(|| while_range(0, 20, x, |_, x| sweep(x)))).sum();
    let tables = run_counting(&graph_at([&x], |[x]| grad(x, loss)), &x).1;
    assert!(tables < 20 * 20, "{tables}");
}

#[test]
fn emitted_code_has_at_most_one_round_for_each_outer_step() -> Result<()> {
    let inner = |i: Var, x: Var| {
        let w = x.take(i, 0);
        let step = |(k, x): (Var, Var)| (k + 1, overwrite(x, k % 5, w * x.take(k % 7, 0)));
        bounded_while_loop(100_000, (0, x), |(k, _)| k.lt(i), step).1
    };
    let loss = |x: Var| scan(x, 0..5000, |x, i| (inner(convert(i, DType::I32), x), ())).0.sum();
    let slopes = trace([Type::f32([SIZE])], |[x]| grad(x, loss))?;
    assert!(slopes.to_string().contains("while_loop[at most 5000]"));
    assert!(
        slopes.to_wgsl(primula::Interface::new("slopes").fallible(true))?.to_string().contains("fn slopes")
    );
    Ok(())
}

/// The identity, with a slope of zero.
#[primitive(residuals = none)]
fn hold<T: RealScalar>(x: In<T>, y: Out<T>) {
    shape!(x.clone());
    lower!(primula::lower::Class::Reshape);
    jvp!(zero);
    check!(skip);
    y.copy_from_slice(&x);
}

#[test]
fn a_reshaped_constant_and_a_reshape_with_its_own_rule_keep_their_derivatives() {
    let step = |i: Var, x: Var| {
        let cell = |j: Var, x: Var| overwrite(x, j + 1, hold(x.take(j, 0)) * x.take(j, 0));
        let (rows, n) = ([x.shape()[0] / 4, 4], x.shape()[0]);
        let ones = || Var::lift(full(DType::F64, rows, 1.0));
        cond(i.ne(1), || for_range(0, i % 3, x, cell).reshape(rows), ones).reshape([n])
    };
    let loss = |x: Var| {
        slice(while_range(0, 5, x, |i, own| step(i, overwrite(own, Var::lift(0), x.at(3)))), [0], [8], [1])
            .sum()
    };
    let [small, large] = [64, SIZE].map(|n| {
        let x = Tensor::from_iter((0..n).map(|at| 1.0 / (at + 2) as f64));
        let slopes = |x: Var| slice(grad(x, loss), [0], [8], [1]);
        let both = graph_at([&x], |[x]| (slopes(x), slice(grad(x, |x| slopes(x).sum()), [0], [8], [1])));
        both.compile().unwrap().run(&[&x]).unwrap()
    });
    assert_close(&large, &small);
}

#[test]
fn a_table_that_only_ends_an_inner_loop_is_not_saved() {
    let x = wave(&Type::f64([SIZE]));
    let loss = |x: Var| {
        let step = |(table, y): (Var, Var), i: Var| {
            let table = overwrite(table, i % 3, i.convert(DType::F64).sin());
            let goes_on = |(j, _): (Var, Var)| table.take(j, 0).gt(0);
            ((table, while_loop((0, y), goes_on, |(j, y)| (j + 1, y + 1e-3 * y.sin())).1), ())
        };
        scan((stop_gradient(x), x.at(..2)), 0..2000, step).0.1.sum()
    };
    let (got, tables) = run_counting(&graph_at([&x], |[x]| (grad(x, loss) * x.sin()).sum()), &x);
    assert!(tables < 20, "{tables}");
    assert_close(&got, &graph_at([&x], |[x]| jvp(x, x.sin(), loss).1).compile().unwrap().run(&[&x]).unwrap());
}
