//! Sparse gradients and updates stay in place inside branches, loops and checkpoints.

use primula::CompileOptions;
use primula::prelude::*;

use crate::support::*;

const SIZE: usize = 4096;

/// Ways to read a few elements of a table, given an index.
const READS: [fn(Var, Var) -> Var; 4] = [
    |table, at| take(table, at, 0) * take(table, at + 1, 0),
    |table, at| load(table, at).powi(2),
    |table, at| dynamic_slice(table, reshape(at, [1]), [3]).powi(2).sum(),
    |table, at| table.at(5) * convert(at, DType::F64),
];

type Body<'a> = &'a dyn Fn(Var) -> Var;

/// Regions around a function of an index.
const REGIONS: [fn(Var, Body<'_>) -> Var; 6] = [
    |at, body| body(at),
    |at, body| cond(at.gt(2), || body(at), || 1.0),
    |at, body| cond(at.gt(2), || body(at), || cond(at.gt(0), || 2 * body(at), || body(at + 7))),
    |at, body| checkpoint(|| body(at)),
    |at, body| scan(0.0, 0..3, |total, offset| (total + body(at + offset), ())).0,
    |at, body| {
        scan(0.0, 0..3, |total, offset| (total + cond(offset.gt(0), || body(at + offset), || 0.0), ())).0
    },
];

/// Checks the results on every back end, and that no step inside a loop passes over a whole table.
#[track_caller]
fn assert_in_place(graph: &Graph, inputs: &[&Tensor]) {
    let expected = graph.interpret(inputs).unwrap();
    let options = CompileOptions::new();
    for options in [
        options.clone().__miniature(),
        options.clone().__scheduled(),
        options.clone().portable(true),
        options,
    ] {
        let tape = graph.compile_with(&options).unwrap();
        assert_eq!(tape.run(inputs).unwrap(), expected, "{tape}");
        let listing = tape.to_string();
        let mut inner_steps = listing.lines().filter(|line| line.starts_with("    "));
        let is_whole =
            |line: &str| [SIZE, 2 * SIZE].iter().any(|size| line.contains(&format!("loop {size}")));
        assert!(!inner_steps.any(is_whole), "{listing}");
    }
    let source = graph.to_rust(primula::Interface::new("f").fallible(true)).unwrap();
    let mut inner_lines = source.lines().filter(|line| line.starts_with("        "));
    assert!(!inner_lines.any(|line| line.contains(&format!("..{SIZE}"))), "{source}");
}

#[test]
fn the_gradient_of_a_lookup_is_added_in_place_through_any_region() {
    let (table, keys) = (Tensor::from_iter((0..SIZE).map(|at| at as f64)), Tensor::from([4_i64, 0, 9, 1, 4]));
    for read in READS {
        for region in REGIONS {
            let loss = graph_at([&table, &keys], |[table, keys]| {
                scan(0.0, keys, |total, key| (total + region(key, &|at| read(table, at)), ())).0
            });
            assert_in_place(&loss.grad(&[0]).unwrap(), &[&table, &keys]);
        }
    }
}

#[test]
fn each_example_adds_the_gradient_of_its_lookups_in_place() {
    let table = Tensor::from_iter((0..SIZE).map(|at| at as f64));
    let keys = Tensor::from([[4_i64, 0, 9, 1, 4], [3, 3, 70, 0, 1]]);
    let patch = |table: Var, at: Var| {
        let [first, second] = [at, at + 1].map(|at| dynamic_slice(table, stack([at, at], 0), [2, 3]));
        (first * second).sum()
    };
    for (position, read) in READS[..3].iter().copied().chain([patch as _]).enumerate() {
        let table = if position < 3 { table.clone() } else { table.clone().reshape([64, 64]).unwrap() };
        let graph = graph_at([&table, &keys], |[table, keys]| {
            vmap(keys, 0, |keys| {
                grad(table, |table| scan(0.0, keys, |total, key| (total + read(table, key), ())).0)
            })
        });
        assert_in_place(&graph, &[&table, &keys]);
        let shared = graph_at([&table, &keys], |[table, keys]| {
            vmap(keys, 0, |keys| scan(0.0, keys, |total, key| (total + read(table, key), ())).0).sum()
        });
        assert_in_place(&shared.grad(&[0]).unwrap(), &[&table, &keys]);
    }
}

#[test]
fn examples_that_take_their_own_branches_and_steps_update_in_place() -> Result<()> {
    fn bumped(table: Var, key: Var) -> Var {
        store(table, key, 0.5 * load(table, key + 1).powi(2))
    }
    type Program = fn(Var, Var) -> (Var, Var);
    let programs: [Program; 3] = [
        |table, keys| {
            let step = |(table, count): (Var, Var), key: Var| {
                ((cond(key.gt(2), || bumped(table, key), || table), count + 1), ())
            };
            scan((table, 0.0), keys, step).0
        },
        |table, keys| {
            let step = |(table, key): (Var, Var)| (bumped(table, key), key - 1);
            (while_loop((table, keys.at(0)), |(_, key)| key.gt(0), step).0, Var::from(1.0))
        },
        |table, keys| {
            (
                table,
                scan(0.0, keys, |total, key| (total + cond(key.gt(2), || take(table, key, 0), || 1.0), ())).0,
            )
        },
    ];
    let tables = Tensor::from_fn([2, SIZE], |at| ((at[0] + at[1]) % 5) as f64)?;
    let keys = Tensor::from([[4_i64, 0, 9, 1, 3], [3, 2, 70, 0, 1]]);
    let inputs = [&tables, &keys];
    for program in programs {
        let loss = |(table, keys)| {
            let (table, factor) = program(table, keys);
            table.sum() * factor
        };
        let [batched, apart] = [
            graph_at(inputs, |[tables, keys]| vmap((tables, keys), 0, loss).sum()),
            graph_at(inputs, |[tables, keys]| {
                (0..2).map(|at| loss((tables.at(at), keys.at(at)))).sum::<Var>()
            }),
        ];
        let inside = graph_at(inputs, |[tables, keys]| {
            vmap((tables, keys), 0, |(table, keys)| grad(table, |table| loss((table, keys))))
        });
        assert_eq!(run(&batched, &inputs), apart.interpret(&inputs)?);
        for graph in [batched.grad(&[0])?, inside] {
            assert_eq!(run(&graph, &inputs), apart.grad(&[0])?.interpret(&inputs)?);
            let listing = graph.compile()?.to_string();
            let mut in_steps = listing.lines().filter(|line| line.starts_with("    "));
            assert!(!in_steps.any(|line| line.contains(&format!("loop {}", 2 * SIZE))), "{listing}");
            assert!(!graph.to_string().contains("argmax"), "{graph}");
        }
    }
    Ok(())
}

#[test]
fn a_buffer_is_updated_in_place_through_any_region() {
    let (buffer, keys) =
        (Tensor::from_iter((0..SIZE).map(|at| at as f64)), Tensor::from([4_i64, 0, 9, 1, 4]));
    fn bump(buffer: Var, at: Var) -> Var {
        store(buffer, at, load(buffer, at + 1) + 1)
    }
    let updates: [fn(Var, Var) -> Var; 4] = [
        |buffer, at| cond(at.gt(2), || bump(buffer, at), || buffer),
        |buffer, at| {
            cond(at.gt(2), || bump(buffer, at), || cond(at.gt(0), || buffer, || bump(buffer, at + 7)))
        },
        |buffer, at| scan(buffer, 0..3, |buffer, offset| (bump(buffer, at + offset), ())).0,
        |buffer, at| {
            while_loop(
                (at, buffer),
                |(at, _)| at.lt(6),
                |(at, buffer)| (at + 1, cond(at.gt(1), || bump(buffer, at), || buffer)),
            )
            .1
        },
    ];
    for update in updates {
        let graph = graph_at([&buffer, &keys], |[buffer, keys]| {
            scan(buffer, keys, |buffer, key| (update(buffer, key), load(buffer, key)))
        });
        assert_in_place(&graph, &[&buffer, &keys]);
    }
}

#[test]
fn an_arm_that_cannot_run_in_place_and_a_reader_after_the_update_see_the_old_elements() {
    let (buffer, keys) = (Tensor::from_iter((0..40).map(f64::from)), Tensor::from([4_i64, 0, 9, 1]));
    type Step = fn(Var, Var) -> (Var, Var);
    let steps: [Step; 4] = [
        |buffer, at| (cond(at.gt(2), || store(buffer, at, -1), || reverse(buffer, [0])), buffer.sum()),
        |buffer, at| cond(at.gt(2), || (store(buffer, at, -1), buffer), || (buffer, buffer)),
        |buffer, at| {
            let next = cond(at.gt(2), || store(buffer, at, -1), || buffer);
            (next, next * buffer)
        },
        |buffer, at| {
            scan(buffer, 0..3, |old, offset| {
                (store(old, at + offset, -1), store(old, at, 5) * store(old, at + offset, -1))
            })
        },
    ];
    for step in steps {
        let graph = graph_at([&buffer, &keys], |[buffer, keys]| scan(buffer, keys, step));
        assert_in_place(&graph, &[&buffer, &keys]);
    }
}

#[test]
fn a_sparse_gradient_from_inner_loops_does_not_drift() {
    let table = Tensor::from(vec![1.0_f32; 40]);
    let loss = graph_at([&table], |[table]| {
        let repeated = |body: &dyn Fn(Var) -> Var| scan(0.0, 0..50, |total, at| (total + body(at), ())).0;
        repeated(&|a| repeated(&|b| repeated(&|c| 0.1 * load(table, minimum(a + b + c, 0)))))
    });
    for options in [CompileOptions::new().__miniature(), CompileOptions::new().__scheduled()] {
        let slopes = loss.grad(&[0]).unwrap().compile_with(&options).unwrap().run(&[&table]).unwrap();
        approx::assert_relative_eq!(slopes[0].as_slice::<f32>().unwrap()[0], 12_500.0, max_relative = 5e-6);
    }
}

#[test]
fn an_inner_loop_adds_all_its_terms_whether_or_not_it_fills_a_block() -> Result<()> {
    let (table, counts) = (Tensor::from(vec![1.0; SIZE]), Tensor::from([200, 0, 3, 64, 63, 1, 65, 128]));
    let loss = graph_at([&table, &counts], |[table, counts]| {
        let step = |(total, at): (Var, Var)| (total + load(table, at), at - 1);
        scan(0.0, counts, |total, count| (while_loop((total, count), |(_, at)| at.gt(0), step).0, ())).0
    });
    let reaching =
        |at: usize| reals(&counts).iter().filter(|&&count| at > 0 && count >= at as f64).count() as f64;
    assert_eq!(run(&loss.grad(&[0])?, &[&table, &counts]), [(0..SIZE).map(reaching).collect()]);
    Ok(())
}

#[test]
fn a_gradient_from_short_inner_while_loops_does_not_drift() -> Result<()> {
    let table = Tensor::from(vec![1.0_f32; 40]);
    let loss = graph_at([&table], |[table]| {
        let step = |(total, at): (Var, Var)| (total + 0.1 * load(table, minimum(at, 0)), at - 1);
        scan(0.0, 0..100_000, |total, at| (while_loop((total, at % 2 + 1), |(_, at)| at.gt(0), step).0, ())).0
    });
    let slopes = loss.grad(&[0])?.compile()?.run(&[&table])?;
    approx::assert_relative_eq!(reals(&slopes[0])[0], 15_000.0, max_relative = 5e-6);
    Ok(())
}

#[test]
fn a_total_may_change_its_shape_inside_a_branch() -> Result<()> {
    let (x, steps) = (wave(&Type::f64([2, 3])), wave(&Type::f64([100])));
    let loss = graph_at([&x, &steps], |[x, steps]| {
        let step = |x: Var, h: Var| {
            let (flat, term) =
                cond(h.gt(0), || (x.reshape([6]), (h * x).sum()), || (x.reshape([6]), x.sum()));
            (flat.reshape([2, 3]), term)
        };
        let (x, terms) = scan(x, steps, step);
        x.sum() + terms.sum()
    });
    run(&loss.grad(&[0])?, &[&x, &steps]);
    Ok(())
}

#[test]
fn the_gradient_of_each_examples_patches_does_not_drift() {
    let (image, corners) = (Tensor::zeros(Type::f32([3, 3])).unwrap(), Tensor::from([[0, 0], [1, 1]]));
    let graph = graph_at([&image, &corners], |[image, corners]| {
        vmap(corners, 0, |corner| {
            let step = |image: Var, total: Var, at: Var| {
                total + 0.1 * dynamic_slice(image, corner + at.lt(0), [2, 2]).sum()
            };
            grad(image, |image| scan(0.0, 0..100_000, |total, at| (step(image, total, at), ())).0)
        })
    });
    for options in
        [CompileOptions::new(), CompileOptions::new().__scheduled(), CompileOptions::new().__miniature()]
    {
        let slopes = reals(&graph.compile_with(&options).unwrap().run(&[&image, &corners]).unwrap()[0]);
        approx::assert_relative_eq!([slopes[0], slopes[17]][..], [1e4; 2][..], max_relative = 1e-5);
    }
}

#[test]
fn a_loop_of_the_users_does_not_start_from_a_later_term() -> Result<()> {
    let inputs = [Tensor::from(vec![1.0_f32; 64]), Tensor::scalar(5e-8_f32)];
    let graph = graph_at(inputs.each_ref(), |[large, tiny]| {
        let zeros = broadcast_in_dim(Var::lift(Tensor::scalar(0.0_f32)), [64], []);
        large + scan(zeros, 0..2000, |sum, i| (sum + index_add(zeros, i % 2, tiny, 0), ())).0
    });
    approx::assert_relative_eq!(
        reals(&graph.compile()?.run(&inputs.each_ref())?[0])[0],
        1.00005,
        epsilon = 1e-6
    );
    Ok(())
}

#[test]
fn examples_that_write_at_their_own_places_do_so_in_place() -> Result<()> {
    let keys = Tensor::from_iter((0..3 * 20).map(|at| at * 37 % 310 - 5)).reshape([3, 20])?;
    let (table, rows) = (wave(&Type::f64([300, 2])), wave(&Type::f64([20, 2, 2])));
    let written = |table: Var, rows: Var, keys: Var| {
        let write = |table, (row, at): (Var, Var)| (dynamic_update_slice(table, row, stack([at, at], 0)), ());
        scan(table, (rows, keys), write).0.sin()
    };
    let inputs = [&table, &rows, &keys];
    let batched =
        graph_at(inputs, |[table, rows, keys]| vmap(keys, 0, |keys| written(table, rows, keys)).sum());
    let apart = graph_at(inputs, |[table, rows, keys]| {
        (0..3).map(|at| written(table, rows, keys.at(at)).sum()).sum::<Var>()
    });
    assert_close(
        &run(&batched.value_and_grad(&[0, 1])?, &inputs),
        &apart.value_and_grad(&[0, 1])?.interpret(&inputs)?,
    );
    let listing = batched.compile()?.to_string();
    assert!(!listing.contains("select"), "{listing}");
    Ok(())
}

#[test]
fn emitted_code_reads_and_writes_wide_rows_in_place() -> Result<()> {
    let inputs = [wave(&Type::f64([SIZE])), Tensor::from([0, 3, 900])];
    let graph = graph_at(inputs.each_ref(), |[table, keys]| {
        let step = |table, at: Var| {
            let row = dynamic_slice(table, at.reshape([1]), [8]);
            (dynamic_update_slice(table, 0.5 * row + 1, at.reshape([1]) + 3), ())
        };
        scan(table, keys, step).0
    });
    run(&graph, &inputs.each_ref());
    let source = graph.to_rust(primula::Interface::new("f"))?.to_string();
    let mut nested = source.lines().filter(|line| line.starts_with("        "));
    assert!(!nested.any(|line| line.contains(&format!("..{SIZE}"))), "{source}");
    Ok(())
}

#[primitive(residuals = inputs)]
fn neighbours(table: Var, #[index] at: Var) -> Var {
    jvp!(|dtable| take(dtable, at, 0) * take(table, at + 1, 0) + take(dtable, at + 1, 0) * take(table, at, 0));
    check!(skip);
    take(table, at, 0) * take(table, at + 1, 0)
}

#[test]
fn a_batch_of_lookups_with_a_rule_shares_one_gradient() -> Result<()> {
    for shape in [&[500][..], &[500, 3]] {
        let (table, keys) = (wave(&Type::f64(shape)), Tensor::from_iter((0..400).map(|at| at * at % 499)));
        let graph =
            graph_at([&table, &keys], |[table, keys]| vmap(keys, 0, |at| neighbours(table, at)).sum())
                .grad(&[0])?;
        run(&graph, &[&table, &keys]);
        assert!(peak_memory(&graph) < 200 << 10, "{}", graph.compile()?);
    }
    Ok(())
}

/// A table to read, a table that the loop carries, a scalar and the number of the step.
type Step = fn(Var, Var, Var, Var) -> (Var, Var);

fn written(table: Var, at: Var, value: Var) -> Var {
    dynamic_update_slice(table, value.reshape([1]), at.reshape([1]))
}

const STEPS: [Step; 5] = [
    |x, t, s, i| (index_add(t, i, t.at(3).sin() * s, 0), (s + x.at(5) * x.take(i, 0)).cos()),
    |x, t, s, i| {
        let t = written(t, i + 1, s);
        (t, (dynamic_slice(t, i.reshape([1]), [30]).softmax(0).at(1) + x.take(i, 0)).cos())
    },
    |x, t, s, i| (t, for_range(0, i % 4, s, |k, s| (s + x.take(k, 0) * x.take(i, 0)).sin())),
    |x, t, s, i| {
        let each = |k: Var| cond((i + k).lt(8), || x.take(i + k, 0).powi(2) * s.cos(), || 0.0);
        (t, vmap(Var::lift(iota(DType::I32, [4], 0)), 0, each).sum())
    },
    |x, t, s, i| (index_add(t, i, s.sin(), 0), (s * x.take(i, 0)).cos()),
];

/// The steps inside loops that write a whole table.
fn passes_in_steps(tape: &primula::Tape) -> Vec<String> {
    let listing = tape.to_string();
    let is_long = |line: &str| {
        let length =
            line.split_once("= loop ").and_then(|(_, rest)| rest.split(' ').next()?.parse::<usize>().ok());
        line.starts_with("    ") && length.is_some_and(|length| length > SIZE / 2)
    };
    listing.lines().filter(|line| is_long(line)).map(String::from).collect()
}

#[test]
fn no_derivative_of_the_first_two_orders_passes_over_a_table_at_each_step() -> Result<()> {
    let x = wave(&Type::f64([SIZE]));
    for (step, is_counted) in STEPS.into_iter().flat_map(|step| [(step, true), (step, false)]) {
        let loss = |x: Var| {
            let (first, step) = ((x.cos(), x.at(1)), |i, (t, s)| step(x, t, s, i));
            let (t, s) =
                if is_counted { for_range(0, 9, first, step) } else { while_range(0, 9, first, step) };
            t.powi(2).sum() + s
        };
        let [forward, reverse] = [
            graph_at([&x], |[x]| jvp(x, x.sin(), |x| grad(x, loss)).1),
            graph_at([&x], |[x]| grad(x, |y| (grad(y, loss) * x.sin()).sum())),
        ];
        for graph in [&graph_at([&x], |[x]| grad(x, loss)), &forward, &reverse] {
            let tape = graph.compile()?;
            assert!(passes_in_steps(&tape).is_empty(), "{:?} in {tape}", passes_in_steps(&tape));
            assert!(!tape.to_string().contains(&format!(", {SIZE}]")), "a table is stacked in {tape}");
        }
        assert_close(&run(&reverse, &[&x]), &forward.interpret(&[&x])?);
    }
    Ok(())
}

#[test]
fn a_branch_that_would_rescale_a_carry_does_not_copy_it_otherwise() -> Result<()> {
    let (x, limits) = (wave(&Type::f64([4, SIZE])), vector(&[0.5, 2.0, -2.0, 0.9]));
    let recur = |(x, limit): (Var, Var)| {
        for_range(1, 9, x, |i, t| {
            let y = t.take(i - 1, 0).sin();
            let t = written(t, i, y);
            cond(y.gt(limit), || t / 2, || t)
        })
    };
    let apart = graph_at([&x, &limits], |[x, limits]| {
        stack([0, 1, 2, 3].map(|at| recur((x.at(at), limits.at(at)))), 0)
    });
    let batched = graph_at([&x, &limits], |[x, limits]| vmap((x, limits), 0, recur));
    assert_eq!(run(&batched, &[&x, &limits]), run(&apart, &[&x, &limits]));
    for graph in [apart, batched] {
        // Only the arm itself, which is indented further, passes over the table.
        let passes = passes_in_steps(&graph.compile()?);
        assert!(passes.iter().all(|line| !line.starts_with("    a")), "{passes:?}");
    }
    Ok(())
}

#[test]
fn a_loop_that_fills_a_buffer_stacks_no_product_of_its_gradient() -> Result<()> {
    const WIDTH: usize = 48;
    let inputs = [wave(&Type::f64([WIDTH, WIDTH])), wave(&Type::f64([400, WIDTH]))];
    let graph = graph_at(inputs.each_ref(), |[w, xs]| {
        let fill = |w: Var| while_range(0, 400, xs.cos(), |t, y| index_add(y, t, xs.take(t, 0).matmul(w), 0));
        grad(w, |w| fill(w).sin().sum())
    });
    run(&graph, &inputs.each_ref());
    let tape = graph.compile()?;
    let counted = on_one_thread(|| allocation_counter::measure(|| _ = tape.run(&inputs.each_ref()).unwrap()));
    assert!(counted.bytes_max < (100 * WIDTH * WIDTH * 8) as u64, "{counted:?} in {tape}");
    Ok(())
}
