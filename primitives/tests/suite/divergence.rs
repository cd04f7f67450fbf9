//! `vmap` of branches and loops whose predicates differ between examples, and that index large arrays.

use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

const ROWS: usize = 40;
const WIDTH: usize = 24;
const EXAMPLES: usize = 5;

/// A table, a vector and a position.
type State = (Var, Var, Var);

#[derive(Debug)]
enum Statement {
    Read,
    /// It is out of range, or NaN, for an example that its guard keeps out.
    GuardedRead,
    Add,
    Overwrite,
    Sort,
    Checkpoint(Vec<Statement>),
    Cond(Vec<Statement>, Vec<Statement>),
    Scan(Vec<Statement>),
    While(Option<usize>, Vec<Statement>),
}

fn random_block(rng: &mut Pcg64, depth: usize) -> Vec<Statement> {
    let count = rng.random_range(1..3);
    let statements = (0..count).map(|_| match rng.random_range(0..if depth == 0 { 5 } else { 11 }) {
        0 => Statement::Read,
        1 => Statement::GuardedRead,
        2 => Statement::Add,
        3 => Statement::Overwrite,
        4 => Statement::Sort,
        5 => Statement::Checkpoint(random_block(rng, depth - 1)),
        6 | 7 => Statement::Cond(random_block(rng, depth - 1), random_block(rng, depth - 1)),
        8 => Statement::Scan(random_block(rng, depth - 1)),
        kind => Statement::While((kind == 9).then_some(3), random_block(rng, depth - 1)),
    });
    statements.collect()
}

fn set_row(table: Var, at: Var, row: Var) -> Var {
    dynamic_update_slice(table, row.expand_dims(0), stack([at, Var::lift(0)], 0))
}

fn execute(block: &[Statement], w: Var, state: State) -> State {
    block.iter().fold(state, |state, statement| {
        let (table, h, at) = state;
        let next = (at * 3 + 1) % 7;
        match statement {
            Statement::Read => (table, (0.1 * h.matmul(w) + table.take(at, 0)).sin(), next),
            Statement::GuardedRead => {
                let read = || {
                    h * table.take(at - 3, 0).cos() * (at.convert(DType::F64) - 2.5 + 0.1 * h.at(0)).sqrt()
                        / 2
                };
                (table, cond(at.gt(2), read, || h), next)
            }
            Statement::Add => (index_add(table, next, h.sin(), 0), h, next),
            Statement::Overwrite => (set_row(table, next, h * table.take(at, 0).cos()), h, next),
            Statement::Sort => (table, sort(h, 0), at),
            Statement::Checkpoint(body) => checkpoint(|| execute(body, w, state)),
            Statement::Cond(yes, no) => {
                cond((at % 2).eq(0), || execute(yes, w, state), || execute(no, w, state))
            }
            Statement::Scan(body) => {
                let step =
                    |i: Var, (table, h, at): State| execute(body, w, (table, (h + w.take(i, 0)).sin(), at));
                for_range(0, 2, state, step)
            }
            Statement::While(bound, body) => {
                let condition = |(_, k): (State, Var)| k.lt(at % 3);
                let step = |((table, h, own), k): (State, Var)| {
                    (execute(body, w, (table, (h + table.take(k, 0)).sin(), own)), k + 1)
                };
                match bound {
                    Some(bound) => bounded_while_loop(*bound, (state, Var::lift(0)), condition, step).0,
                    None => while_loop((state, Var::lift(0)), condition, step).0,
                }
            }
        }
    })
}

fn inputs() -> [Tensor; 3] {
    [
        wave(&Type::f64([WIDTH, WIDTH])),
        wave(&Type::f64([EXAMPLES, ROWS, WIDTH])),
        Tensor::from([3, 0, 5, 1, 4]),
    ]
}

#[test]
fn random_batches_agree_with_their_examples() {
    let (inputs, mut masked) = (inputs(), 0);
    let inputs = inputs.each_ref();
    for seed in 0..24 {
        let mut rng = Pcg64::seed_from_u64(seed);
        let body =
            [Statement::While(None, random_block(&mut rng, 1))].into_iter().chain(random_block(&mut rng, 2));
        let body = Vec::from_iter(body);
        let loss = |w: Var, table: Var, at: Var| {
            let (table, h, _) = execute(&body, w, (table, table.at(9).cos(), at));
            table.sin().sum() + h.powi(2).sum()
        };
        let slopes = |w: Var, (table, at): (Var, Var)| {
            let (value, (by_w, by_table)) = value_and_grad((w, table), |(w, table)| loss(w, table, at));
            [value, by_w, by_table]
        };
        let apart =
            graph_at(inputs, |[w, tables, ats]| scan((), (tables, ats), |(), own| ((), slopes(w, own))).1);
        let want = apart.compile().unwrap().run(&inputs).unwrap();
        let inside = graph_at(inputs, |[w, tables, ats]| vmap((tables, ats), 0, |own| slopes(w, own)));
        assert_close(&inside.compile().unwrap().run(&inputs).unwrap(), &want);

        let total = graph_at(inputs, |[w, tables, ats]| {
            vmap((tables, ats), 0, |(table, at)| loss(w, table, at)).sum()
        });
        masked += usize::from(
            total.to_string().lines().any(|line| line.starts_with("  v") && line.contains("= while_loop")),
        );
        let outside = total.value_and_grad(&[0, 1]).unwrap();
        let got =
            if seed < 2 { run(&outside, &inputs) } else { outside.compile().unwrap().run(&inputs).unwrap() };
        let sums = graph_at([&want[0], &want[1], &want[2]], |[value, by_w, by_table]| {
            (value.sum(), by_w.reduce_sum([0]), by_table)
        });
        assert_close(&got, &sums.interpret(&Vec::from_iter(&want)).unwrap());
    }
    // In the others, the outer loops run on one example after another.
    assert!(masked >= 12, "{masked}");
}

/// A recurrent net over the first `length` rows.
fn recurrent(w: Var, rows: Var, length: Var) -> Var {
    for_range(0, length, w.at(0), |t, h| (0.1 * h.matmul(w) + rows.take(t, 0)).tanh()).powi(2).sum()
}

#[test]
fn sequences_of_different_lengths_run_as_a_batch_and_their_padding_stays_out() -> Result<()> {
    let [w, rows, lengths] = inputs();
    let (elements, ends) = (reals(&rows), reals(&lengths));
    let padded = Tensor::from_fn([EXAMPLES, ROWS, WIDTH], |at| {
        if (at[1] as f64) < ends[at[0]] { elements[(at[0] * ROWS + at[1]) * WIDTH + at[2]] } else { f64::NAN }
    })?;
    let derivatives = |loss: &dyn Fn(Var, Var, Var) -> Var| {
        graph_at([&w, &rows, &lengths], |[w, rows, lengths]| {
            let slopes = |w: Var| grad((w, rows), |(w, rows)| loss(w, rows, lengths));
            (slopes(w), jvp(w, w.cos(), slopes).1, grad(w, |w| slopes(w).1.sin().sum()))
        })
    };
    let batched = derivatives(&|w, rows, lengths| {
        vmap((rows, lengths), 0, |(rows, length)| recurrent(w, rows, length)).sum()
    });
    let apart = derivatives(&|w, rows, lengths| {
        (0..EXAMPLES).map(|at| recurrent(w, rows.at(at), lengths.at(at))).sum()
    });
    assert_close(&run(&batched, &[&w, &padded, &lengths]), &apart.interpret(&[&w, &rows, &lengths])?);
    // The examples share their counter, so no gather has an index for each.
    let listing = batched.to_string();
    assert!(["scan[", "argmax", "gather"].iter().all(|op| !listing.contains(op)), "{listing}");
    let too_long = Tensor::from([3, 0, ROWS as i32 + 1, 1, 4]);
    assert_fails(batched.compile()?.run(&[&w, &rows, &too_long]), &["index 40 is out of range"]);
    Ok(())
}

#[test]
fn a_loop_around_a_batch_of_scalar_loops_copies_no_table() -> Result<()> {
    const SIZE: usize = 1 << 12;
    let updates: fn(Var, Var, Var) -> (Var, Var) = |x, i, count| {
        (for_range(0, count, x, |j, x| store(x, i + j + 1, x.take(i + j, 0).sin())), x.at(0) * 0.0)
    };
    let reads: fn(Var, Var, Var) -> (Var, Var) =
        |x, i, count| (x, for_range(0, count, 1.0, |j, s| (s * x.take(i + j, 0)).cos()));
    let (x, counts) = (wave(&Type::f64([3, SIZE])), Tensor::from([2, 0, 3]));
    for inner in [updates, reads] {
        let loss = |x: Var, counts: Var| {
            let step = |i: Var, (x, total): (Var, Var)| {
                let (x, each) = vmap((x, counts), 0, |(x, count)| inner(x, i, count));
                (x, total + each.sum())
            };
            let (x, total) = for_range(0, 1000, (x, 0.0), step);
            x.powi(2).sum() + total
        };
        let graph = graph_at([&x, &counts], |[x, counts]| loss(x, counts));
        assert!(graph.to_string().contains("scan[3]"), "{graph}");
        let listing = graph.compile()?.to_string();
        assert!(
            !listing.lines().any(|line| line.starts_with("    ") && line.contains(&format!("loop {SIZE}"))),
            "{listing}"
        );

        let want = graph_at([&x, &counts], |[x, counts]| jvp(x, x.sin(), |x| loss(x, counts)).1);
        let slope = graph_at([&x, &counts], |[x, counts]| (grad(x, |x| loss(x, counts)) * x.sin()).sum())
            .compile()?;
        let mut got = Vec::new();
        let counted =
            on_one_thread(|| allocation_counter::measure(|| got = slope.run(&[&x, &counts]).unwrap()));
        assert_close(&got, &want.compile()?.run(&[&x, &counts])?);
        assert!(counted.bytes_max < 200 * 3 * 8 * SIZE as u64, "{counted:?}");
        assert!(!slope.to_string().lines().any(|line| line.contains(&format!("loop {SIZE} "))), "{slope}");
    }
    Ok(())
}

/// Its slope comes from a table that has no entry for a large `x`.
#[primitive(residuals = input(0))]
fn tabulated(x: Var) -> Var {
    jvp!(|dx| dx * take(Tensor::from([5.0, 6.0, 7.0]), convert(x, DType::I32), 0));
    check!(skip);
    2 * x
}

#[test]
fn an_inactive_example_does_not_run_a_rule_that_could_fail() {
    let (tables, xs) = (Tensor::from_fn([2, 64], |_| 1.0).unwrap(), vector(&[1.5, 1e9]));
    let graph = graph_at([&tables, &xs], |[tables, xs]| {
        let each = |(table, x): (Var, Var)| {
            cond(x.lt(3), || tabulated(x) * table.take(convert(x, DType::I32), 0), || 0.0)
        };
        grad(xs, |xs| vmap((tables, xs), 0, each).sum())
    });
    assert_eq!(run(&graph, &[&tables, &xs]), [vector(&[6.0, 0.0])]);
}

#[test]
fn what_the_examples_share_stays_shared_in_nested_branches() {
    let [w, tables, ats] = inputs();
    let graph = graph_at([&w, &tables, &ats], |[w, tables, ats]| {
        let (layers, layer) = (stack([w, w.sin()], 0), ats.at(3));
        vmap((tables, ats), 0, |(table, at)| {
            let [first, second] =
                [0, 1].map(|own| move || table.take(at, 0).matmul(layers.take(layer - own, 0)));
            cond(at.gt(0), || cond(at.gt(3), first, second), || w.at(0))
        })
    });
    run(&graph, &[&w, &tables, &ats]);
    assert!(!graph.to_string().contains(&format!("[{EXAMPLES}, {WIDTH}, {WIDTH}]")), "{graph}");
}

#[test]
fn a_loop_that_would_copy_a_table_for_a_kernel_stays_serial() -> Result<()> {
    let graph = trace([Type::f64([8, 9000]), Type::f64([8, 32]), Type::i32([8])], |batch| {
        vmap(batch, 0, |[sorted, x, count]| {
            for_range(0, count, x, |_, x| x + sorted.take(searchsorted(sorted, x) % 9000, 0))
        })
    })?;
    assert!(!graph.to_string().contains("f64[8, 9000] = select"), "{graph}");
    Ok(())
}

/// Its slope needs a lookup, which can fail, only if the parameter says so.
#[primitive(residuals = input(0))]
fn doubled(x: Var, #[param] is_tabulated: bool) -> Var {
    jvp!(|dx| if is_tabulated {
        dx * take(Tensor::from([5.0, 6.0]), convert(x, DType::I32), 0)
    } else {
        2 * dx
    });
    check!(skip);
    2 * x
}

#[test]
fn a_rule_is_safe_or_not_for_each_value_of_its_parameters() {
    let (tables, xs) = (Tensor::from_fn([2, 64], |_| 1.0).unwrap(), vector(&[1.5, 1e9]));
    let graph = graph_at([&tables, &xs], |[tables, xs]| {
        let both = |x: Var| doubled(x, false) + doubled(x, true);
        let each = |(table, x): (Var, Var)| {
            cond(x.lt(3), || both(x) * table.take(convert(x, DType::I32), 0), || 0.0)
        };
        grad(xs, |xs| vmap((tables, xs), 0, each).sum())
    });
    assert_eq!(run(&graph, &[&tables, &xs]), [vector(&[8.0, 0.0])]);
}

/// A derivative of `x³ / 6`. Only the third needs a lookup.
#[primitive(residuals = input(0))]
fn cubic(x: Var, #[param] order: u32) -> Var {
    jvp!(|dx| match order {
        2 => dx * take(Tensor::from([1.0, 1.0]), convert(x, DType::I32), 0),
        _ => dx * cubic(x, order + 1),
    });
    check!(skip);
    [x * x * x / 6, x * x / 2, x][order as usize]
}

#[test]
fn a_rule_is_not_safe_if_it_calls_itself_with_unsafe_parameters() {
    let (tables, xs) = (Tensor::from_fn([2, 64], |_| 1.0).unwrap(), vector(&[1.5, 1e9]));
    let graph = graph_at([&tables, &xs], |[tables, xs]| {
        let each = |(table, x): (Var, Var)| {
            cond(x.lt(3), || cubic(x, 0) * table.take(convert(x, DType::I32), 0), || 0.0)
        };
        let total = |xs: Var| vmap((tables, xs), 0, each).sum();
        grad(xs, |xs| grad(xs, |xs| grad(xs, total).sum()).sum())
    });
    assert_eq!(run(&graph, &[&tables, &xs]), [vector(&[1.0, 0.0])]);
}

#[test]
fn an_update_that_nothing_reads_does_not_run_for_the_other_arm() {
    let (tables, ats) = (Tensor::from_fn([2, 64], |at| at[1] as f64).unwrap(), Tensor::from([900, 2]));
    let graph = graph_at([&tables, &ats], |[tables, ats]| {
        let (_, reads) = vmap((tables, ats), 0, |(table, at)| {
            cond(at.gt(3), || (index_add(table, at, 1.0, 0), table.at(7)), || (table, table.take(at, 0)))
        });
        reads
    });
    assert_eq!(graph.compile().unwrap().run(&[&tables, &ats]).unwrap(), [vector(&[7.0, 2.0])]);
}
