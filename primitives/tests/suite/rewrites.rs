//! The tape's rewrites of branches, loops and products: each is taken, and agrees with the reference interpreter.

use primula::CompileOptions;
use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::*;

/// A loss with its gradients by every input, at waves of these shapes.
struct Problem {
    graph: Graph,
    inputs: Vec<Tensor>,
}

impl Problem {
    fn new<const N: usize>(dtype: DType, shapes: [&[usize]; N], loss: impl FnOnce([Var; N]) -> Var) -> Self {
        let types = shapes.map(|shape| Type::new(dtype, shape));
        let graph = trace(types.clone(), loss).unwrap().value_and_grad(&Vec::from_iter(0..N)).unwrap();
        Self { graph, inputs: types.iter().map(wave).collect() }
    }

    fn listing(&self, options: &CompileOptions) -> String {
        self.graph.compile_with(options).unwrap().to_string()
    }

    /// Holds every back end to the interpreter, and gives the listing of the default tape.
    #[track_caller]
    fn checked(&self) -> String {
        run_within(&self.graph, &Vec::from_iter(&self.inputs), |dtype| {
            if dtype.real() == DType::F32 { 1e-4 } else { 1e-12 }
        });
        self.listing(&CompileOptions::new())
    }
}

#[test]
fn a_cheap_branch_in_a_loop_becomes_straight_line_code() {
    let bounce = |[y, e]: [Var; 2], costly: bool| {
        let fall = |y: Var| if costly { (0..9).fold(y, |y, _| y.sin()) - 0.3 } else { y.sqrt() - 0.9 };
        scan(y, 0..30, |y, _| (cond(y.lt(0), || -e * e * y, || fall(y)), ())).0
    };
    assert!(!Problem::new(DType::F64, [&[], &[]], |x| bounce(x, false)).checked().contains("cond("));
    let costly = Problem::new(DType::F64, [&[], &[]], |x| bounce(x, true)).checked();
    assert!(costly.contains("cond(") || costly.contains("scalar statements"), "{costly}");
}

#[test]
fn a_branch_that_may_fail_runs_only_if_it_is_taken() {
    let x = wave(&Type::f64([3]));
    let graph =
        graph_at([&x], |[x]| scan((), 0..9, |(), i| ((), cond(i.lt(3), || x.take(i, 0), || x.at(0)))).1);
    assert_eq!(run_reals(&graph, &[&x])[0][8], reals(&x)[0]);
}

#[test]
fn the_gradient_of_a_shared_weight_is_one_product_after_the_loop() {
    let steps: [fn(Var, Var, Var) -> Var; 4] = [
        |h, w, x| h.matmul(w) + x,
        |h, w, x| h.matmul(w.t()) - x.matmul(w),
        |h, w, x| w.matmul(h.t()).t() * x,
        |h, w, x| h.at(0).matmul(w) + x,
    ];
    for (step, dtype) in steps.into_iter().zip([DType::F32, DType::C64, DType::F64, DType::F64]) {
        let problem = Problem::new(dtype, [&[12, 12], &[7, 3, 12]], |[w, xs]| {
            scan(xs.at(0), xs, |h, x| ((step(h, w, x) / 12).tanh(), h)).1.abs().powi(2).sum()
        });
        problem.checked();
        let profile = problem.graph.compile().unwrap().profile(&Vec::from_iter(&problem.inputs)).unwrap();
        let products = profile.steps.iter().filter(|step| step.description.starts_with("gemm of 12×"));
        assert!(products.count() > 0, "{profile}");
    }
}

#[test]
fn the_gradient_of_a_broadcast_factor_contracts_over_the_batch() {
    let loss = |[w, x]: [Var; 2]| w.matmul(x).sin().sum();
    Problem::new(DType::F64, [&[2, 1, 9, 8], &[2, 5, 8, 7]], loss).checked();
    let large = trace([Type::f32([256, 256]), Type::f32([200, 256, 4])], loss).unwrap().grad(&[0]).unwrap();
    assert!(peak_memory(&large) < 8 << 20);
}

#[test]
fn products_and_their_readers_agree_in_strips() {
    let losses: [fn([Var; 3]) -> Var; 5] = [
        |[q, k, v]| attention(q, k, v, false).sin().sum(),
        |[q, k, v]| attention(q, k, v, true).cumsum(1).sin().sum(),
        |[q, k, v]| einsum([q, k], "hid,hjd->hij").reduce_max([2]).sin().sum() * v.sum(),
        |[q, k, v]| {
            (einsum([q, k], "hid,hjd->hji").tanh() * v.at((.., .., ..1))).reduce_sum([1]).powi(2).sum()
        },
        |[q, k, v]| einsum([einsum([q, k], "hid,hjd->ihj").logsumexp(0), v], "hj,hjd->d").sin().sum(),
    ];
    let mut rng = Pcg64::seed_from_u64(3);
    for turn in 0..15 {
        let [heads, queries, keys] = [1..4, 13..22, 13..22].map(|range| rng.random_range(range));
        let shapes: [&[usize]; 3] = [&[heads, queries, 2], &[heads, keys, 2], &[heads, keys, 2]];
        let problem = Problem::new(DType::F64, shapes, losses[turn % 5]);
        problem.checked();
        assert!(problem.listing(&CompileOptions::new().__miniature()).contains("scan["), "{}", problem.graph);
    }
}

#[test]
fn attention_takes_memory_in_proportion_to_its_length() {
    let forms: [fn(Var, Var, Var) -> Var; 2] = [
        |q, k, v| attention(q, k, v, true),
        |q, k, v| (q.matmul(k.transpose([0, 2, 1])) / 8).softmax(2).matmul(v),
    ];
    for form in forms {
        // The running sum makes the backward pass wait for the whole result.
        let peak = |length: usize| {
            let loss = trace([(); 3].map(|()| Type::f32([2, length, 32])), |[q, k, v]| {
                form(q, k, v).cumsum(1).sin().sum()
            });
            loss.unwrap().value_and_grad(&[0, 1, 2]).unwrap().compile().unwrap().peak_memory()
        };
        let (short, long) = (peak(12_007), peak(4 * 12_007));
        assert!(long < 5 * short && short < 150 << 20, "{short} and then {long} bytes");
    }
}

#[test]
fn causal_attention_in_blocks_agrees_with_a_mask() {
    for [queries, keys] in [[300, 300], [130, 200], [290, 100]] {
        let shapes: [&[usize]; 3] = [&[queries, 3], &[keys, 3], &[keys, 2]];
        let masked = |q: Var, k: Var, v: Var| {
            let is_seen =
                tril(Var::lift(broadcast_in_dim(true, [queries, keys], [])), keys as i32 - queries as i32);
            select(is_seen, q.matmul(k.t()) / 3_f64.sqrt(), f64::NEG_INFINITY).softmax(1).matmul(v)
        };
        let [ours, plain] = [false, true].map(|is_plain| {
            let form =
                |[q, k, v]: [Var; 3]| if is_plain { masked(q, k, v) } else { attention(q, k, v, true) };
            let Problem { graph, inputs } = Problem::new(DType::F64, shapes, |x| form(x).sin().sum());
            graph.compile().unwrap().run(&Vec::from_iter(&inputs)).unwrap()
        });
        assert_close(&ours, &plain);
    }
}

#[test]
fn tiny_matrices_and_short_rows_are_vectorized_across_their_batch() {
    let losses: [fn([Var; 3]) -> Var; 3] = [
        |[a, b, w]| (a.matmul(b).softmax(2) * w).sum(),
        |[a, b, w]| {
            (a.matmul(b).transpose([0, 2, 1]).matmul(w).tanh()
                - a.at((.., 1, 0)).reshape([a.shape()[0], 1, 1]))
            .mean()
        },
        |[a, b, w]| a.reduce_max([2]).matmul(w).sin().sum() * b.at(0).sum(),
    ];
    for (loss, (dtype, n)) in
        losses.into_iter().zip([(DType::F32, 512), (DType::F64, 523), (DType::F64, 544)])
    {
        let listing = Problem::new(dtype, [&[n, 5, 6], &[n, 6, 2], &[5, 2]], loss).checked();
        assert!(listing.contains("32×30"), "{listing}");
    }
}

#[test]
fn short_reductions_across_a_batch_need_no_totals() {
    let loss = |[a, w]: [Var; 2]| {
        let weights = a.softmax(2) * a.keeping([1], Methods::reduce_min);
        dot_general(weights, w, [(0, 0), (1, 1), (2, 2)], []) + weights.reduce_max([2, 1]).sin().sum()
    };
    for (dtype, n) in [(DType::F32, 512), (DType::F64, 523)] {
        let listing = Problem::new(dtype, [&[n, 3, 5], &[n, 3, 5]], loss).checked();
        assert!(listing.contains("32×15") && !listing.contains("<- max"), "{listing}");
    }
    let a = tabulate(&Type::f32([512, 7]), |at| if at == 10 { f64::NAN } else { at as f64 }.into());
    let peaks = run_reals(&graph_at([&a], |[a]| a.reduce_max([1])), &[&a]).remove(0);
    assert!(peaks[0] == 6.0 && peaks[1].is_nan() && peaks[2] == 20.0);
}

#[test]
fn a_broadcast_is_computed_across_the_batch_from_its_small_operands() {
    let loss = |[a, b]: [Var; 2]| (a.expand_dims(3) + b.expand_dims(1)).sin().logsumexp(2).powi(2).sum();
    for (dtype, n) in [(DType::F32, 512), (DType::F64, 523)] {
        let listing = Problem::new(dtype, [&[n, 3, 5], &[n, 5, 7]], loss).checked();
        assert!(listing.contains("32×35") && !listing.contains("32×105"), "{listing}");
    }
}

#[test]
fn a_cheap_step_on_a_short_vector_is_straight_line_code() {
    let smooth = |[h, xs]: [Var; 2]| scan(h, xs, |h, x| (0.5 * h + x, ())).0.sum();
    let steps = |width: usize| Problem::new(DType::F64, [&[width], &[9, width]], smooth).checked();
    assert!(
        steps(20).contains("    a2 = scalars") && steps(70).contains("    a2 = loop 70"),
        "{}",
        steps(70)
    );
}

#[test]
fn a_masked_infinity_stays_out_of_the_gradient_of_tiny_products() {
    let a = tabulate(&Type::f64([512, 5, 5]), |at| if at == 7 { f64::INFINITY } else { 1.0 }.into());
    let graph = graph_at([&a], |[a]| grad(a, |a| a.matmul(a).at(1..).sum()));
    assert_eq!(run(&graph, &[&a])[0], tabulate(&a.ty(), |at| if at < 25 { 0.0 } else { 10.0 }.into()));
}

#[test]
fn the_gradient_of_a_minimum_skips_the_losers_and_splits_ties() {
    let x = tabulate(&Type::f64([40, 20]), |at| ((at / 20 % 4) as f64).into());
    let c = tabulate(&Type::f64([30, 20]), |at| [0.5, 1.5, f64::INFINITY][at / 20 % 3].into());
    let loss =
        graph_at([&c, &x], |[c, x]| (x.expand_dims(1) - c).powi(2).reduce_sum([2]).reduce_min([1]).sum());
    let slopes = run_reals(&loss.grad(&[0]).unwrap(), &[&c, &x]).remove(0);
    approx::assert_relative_eq!(
        [slopes[0], slopes[20], slopes[40]][..],
        [0.5, -3.5, 0.0][..],
        epsilon = 1e-12
    );
}

#[test]
fn a_long_sum_of_products_holds_few_of_them() {
    let graph = trace([Type::f32([2, 100, 100, 3]), Type::f32([49, 3, 64])], |[x, w]| {
        let x = pad(x, [0, 3, 3, 0], [0, 3, 3, 0], [0; 4]);
        let window = |t: usize| slice(x, [0, t / 7, t % 7, 0], [2, t / 7 + 99, t % 7 + 99, 3], [1, 2, 2, 1]);
        (0..49).map(|t| window(t).matmul(w.at(t))).reduce(|a, b| a + b).unwrap()
    });
    assert!(peak_memory(&graph.unwrap()) < 16 * (2 * 50 * 50 * 64 * 4));
}

#[test]
fn a_scatter_has_totals_only_for_what_it_reaches() {
    let ids = Tensor::from([7, 3, 7, 7, 399, 3]);
    for dtype in [DType::F32, DType::F64, DType::C32] {
        let table = wave(&Type::new(dtype, [400, 30]));
        let graph = graph_at([&table, &ids], |[table, ids]| index_add(table, ids, table.at(..6), 0));
        run(&graph, &[&table, &ids]);
        assert!(peak_memory(&graph) < 400 * 30 * if dtype == DType::F32 { 6 } else { 12 });
    }
}

#[test]
fn the_gradient_of_a_batch_of_windows_does_not_repeat_the_array() {
    let graph = trace([Type::f64([5000]), Type::i32([5000, 1])], |[table, starts]| {
        grad(table, |table| vmap(starts, 0, |start| dynamic_slice(table, start, [3]).sin()).sum())
    });
    assert!(peak_memory(&graph.unwrap()) < 2 << 20);
}

#[test]
fn short_vectors_stay_vectors_beside_a_math_function() {
    let listing = Problem::new(DType::F64, [&[16], &[16]], |[h, w]| {
        scan(h, 0..9, |h, _| ((h * w + 1).tanh() * h + (h - w).sigmoid(), ())).0.at(0)
    })
    .checked();
    let steps = &listing[listing.find("scan[").unwrap()..listing.find("} with").unwrap()];
    assert_eq!((steps.matches("loop 16 ").count(), steps.matches("scalars").count()), (1, 0), "{listing}");
}

#[test]
fn a_large_transpose_is_copied_by_panels() {
    for (dtype, shape, order) in [
        (DType::F32, [1, 301, 70], [0, 2, 1]),
        (DType::C64, [33, 3, 170], [2, 1, 0]),
        (DType::Bool, [5, 66, 67], [0, 2, 1]),
    ] {
        let x = tabulate(&Type::new(dtype, shape), |at| ((at * at % 7) as f64).into());
        let graph = graph_at([&x], |[x]| transpose(reverse(x, [1]), order));
        assert!(graph.compile().unwrap().to_string().contains("transpose("));
        run(&graph, &[&x]);
    }
}

#[test]
fn a_thin_product_agrees_in_either_order() {
    for (dtype, m, n) in [(DType::F32, 3, 200), (DType::F64, 70, 16), (DType::C64, 5, 60)] {
        let [a, b] = [m, n].map(|rows| wave(&Type::new(dtype, [rows, 70])));
        run(&graph_at([&a, &b], |[a, b]| a.matmul(b.t().conj())), &[&a, &b]);
    }
}

#[test]
fn a_product_is_laid_out_for_all_its_readers() {
    let listing = Problem::new(DType::F64, [&[3, 20, 18], &[30, 3, 18]], |[q, x]| {
        einsum([q, x], "kij,nkj->nki").powi(2).reduce_sum([2]).logsumexp(1).sum()
    })
    .checked();
    assert!(!listing.contains("3×600"), "{listing}");
}

#[test]
fn a_factor_that_all_steps_share_is_packed_before_the_loop() {
    let steps: [fn(Var, Var) -> Var; 2] = [|h, w| h.matmul(w), |h, w| h.matmul(w.t())];
    for (step, (dtype, n)) in steps.into_iter().cycle().zip([
        (DType::F32, 128),
        (DType::F64, 61),
        (DType::C64, 48),
        (DType::C32, 64),
    ]) {
        let problem = Problem::new(dtype, [&[n, n], &[3, n]], |[w, h]| {
            let h = scan(h, 0..4, |h, _| ((step(h, w) / n as f64).tanh(), ())).0;
            while_loop((h, 0), |(_, i)| i.lt(2), |(h, i)| (step(h, w) / n as f64, i + 1))
                .0
                .abs()
                .powi(2)
                .sum()
        });
        let listing = problem.checked();
        let loops = Vec::from_iter(
            listing.lines().filter(|line| line.contains("= scan[") || line.contains("= while_loop")),
        );
        assert!(
            loops.len() == 4
                && loops.iter().all(|line| line.split("tape(").nth(1).unwrap().contains(&format!(", {n}, "))),
            "{listing}"
        );
    }
}

#[test]
fn a_bias_and_an_activation_run_on_each_strip_of_a_product() {
    let layer = |[x, w, b]: [Var; 3]| (x.matmul(w) + b).relu();
    let large = trace([Type::f32([30_000, 200]), Type::f32([200, 300]), Type::f32([300])], layer).unwrap();
    assert!(peak_memory(&large) < 30_000 * 300 * 4 * 5 / 4);
    for rows in [16, 37] {
        let problem =
            Problem::new(DType::F64, [&[rows, 6], &[6, 9], &[9]], |x| layer(x).cumsum(0).sin().sum());
        problem.checked();
        assert!(problem.listing(&CompileOptions::new().__miniature()).contains("scan["));
    }
}

#[test]
fn the_readers_of_a_large_gather_take_it_in_strips() {
    let loss = |[x, w, ids]: [Var; 3]| (x.take(ids, 0) * w).reduce_sum([1]).sin().sum();
    let large = trace([Type::f32([900, 64]), Type::f32([64]), Type::i32([1 << 18])], loss).unwrap();
    assert!(peak_memory(&large) < 4 << 20);

    let [x, w] = [Type::f64([9, 4]), Type::f64([4])].map(|ty| wave(&ty));
    let mut ids = Vec::from_iter((0..40).map(|at| at * at % 9));
    let graph = graph_at([&x, &w, &ids.clone().into()], loss);
    run(&graph.value_and_grad(&[0, 1]).unwrap(), &[&x, &w, &ids.clone().into()]);
    ids[31] = 9;
    let [in_strips, whole] = [CompileOptions::new().__miniature(), CompileOptions::new()]
        .map(|options| graph.compile_with(&options).unwrap());
    assert!(in_strips.to_string().contains("scan["));
    let failure = |tape: primula::Tape| tape.run(&[&x, &w, &ids.clone().into()]).unwrap_err().to_string();
    assert_eq!(failure(in_strips), failure(whole));
}

#[test]
fn a_large_matrix_meets_a_vector_in_bands() -> Result<()> {
    for (rows, columns) in [(16, 9), (17, 33), (71, 40), (40, 2)] {
        let types = [Type::f64([rows, columns]), Type::f64([columns]), Type::f64([1, rows])];
        let inputs = types.each_ref().map(wave);
        let products: [fn([Var; 3]) -> Var; 4] = [
            |[w, x, _]| w.matmul(x),
            |[w, _, y]| y.matmul(w).tanh(),
            |[w, x, _]| x.reverse([0]).matmul(w.t()),
            |[w, _, y]| w.reverse([0]).t().matmul(y.at(0)),
        ];
        for product in products {
            let graph = trace(types.clone(), product)?;
            let expected = graph.interpret(&inputs.each_ref())?;
            for options in every_option() {
                let found = graph.compile_with(&options)?.run(&inputs.each_ref())?;
                assert_close(&found, &expected);
            }
        }
    }
    for product in [|w: Var, x: Var| w.matmul(x), |w: Var, x: Var| x.matmul(w)] {
        let listing = trace([Type::f32([1024, 1024]), Type::f32([1024])], |[w, x]| product(w, x))?
            .compile()?
            .to_string();
        assert_eq!(listing.matches("<- a0").count(), 8, "{listing}");
    }
    Ok(())
}

#[test]
fn strips_divide_their_axis_where_they_can() -> Result<()> {
    let peak = |n: usize| {
        let ty = Type::f64([512, n, n]);
        Ok::<_, primula::Error>(
            trace([ty], |[a]| grad(a, |a| a.matmul(a).sin().sum()))?.compile()?.peak_memory(),
        )
    };
    assert!(peak(62)? < peak(63)?);
    Ok(())
}

#[test]
fn a_product_with_one_term_stays_in_the_loop_of_its_readers() -> Result<()> {
    let ty = Type::f64([1 << 21]);
    let loss = trace([ty.clone(), ty.clone()], |[x, w]| einsum([x * x.erf(), w], "i,i->"))?;
    let tape = loss.value_and_grad(&[0])?.compile()?;
    assert!(tape.peak_memory() < 9 << 21, "{tape}");
    Ok(())
}

#[test]
fn a_scan_reads_its_rows_from_the_middle_of_an_array() -> Result<()> {
    let programs: [fn(Var) -> Var; 4] = [
        |xs| scan(xs.at(0), xs.at(2..9), |sum, x| (0.3 * sum * x + 1, sum)).1,
        |xs| scan(xs.at(0), (xs.at(1..), xs.at(..10)), |sum, (x, before)| (sum + x * before, ())).0,
        |xs| scan(xs.sum(), xs.at(3), |sum, x| (sum * 0.5 + x, sum)).1,
        |xs| scan(xs.sum(), xs.at(3), |sum, x| (cond(x.re().gt(0), || (0.1 * sum).sin(), || sum + x), sum)).1,
    ];
    for (program, dtype) in
        programs.into_iter().flat_map(|program| [(program, DType::F64), (program, DType::C64)])
    {
        let xs = wave(&Type::new(dtype, [11, 20]));
        run(&graph_at([&xs], |[xs]| (program(xs), grad(xs, |xs| program(xs).sum().re()))), &[&xs]);
    }
    let large = trace([Type::f64([1000, 1000])], |[xs]| {
        programs[1](xs.at(989..)).sum() + scan(0.0, xs.at(1..), |sum, x| (sum + x.sum(), ())).0
    })?;
    assert!(large.compile()?.peak_memory() < 50_000);
    Ok(())
}

#[test]
fn what_only_the_strips_read_is_computed_in_them() -> Result<()> {
    let loss =
        |[x, w, ids, y]: [Var; 4]| ((x.take(ids, 0) * w.take(ids, 0) - y.exp()).matmul(w.at(0))).sin().sum();
    let types = |n: usize, width: usize| {
        [Type::f64([9, width]), Type::f64([9, width]), Type::i32([n]), Type::f64([n, width])]
    };
    assert!(trace(types(100_003, 32), loss)?.compile()?.peak_memory() < 4 << 20);

    let mut inputs = types(43, 4).map(|ty| wave(&ty));
    inputs[2] = Tensor::from_iter((0..43).map(|at| at * at % 9));
    let graph = trace(types(43, 4), loss)?;
    assert!(graph.compile_with(&CompileOptions::new().__miniature())?.to_string().contains("scan["));
    run(&graph, &inputs.each_ref());
    run(&graph.value_and_grad(&[0, 1, 3])?, &inputs.each_ref());
    Ok(())
}

#[test]
fn a_branch_that_copies_a_large_array_runs_only_if_it_is_taken() -> Result<()> {
    let graph = trace([Type::f32([300, 300]), Type::f32([])], |[big, x]| {
        cond(x.gt(5), || big.t().reshape([90_000]).at(7), || x)
    })?;
    let listing = graph.compile()?.to_string();
    assert!(listing.contains("cond(") || listing.contains("scalar statements"), "{listing}");
    Ok(())
}

#[test]
fn strips_store_neither_windows_nor_a_square_mask() -> Result<()> {
    let frames = trace([Type::f32([1_000_000]), Type::i32([4096]), Type::f32([512])], |[x, starts, w]| {
        (windows(x, 0, 512, 1, 1).take(starts, 0) * w).reduce_sum([1])
    })?;
    let masked = |n: usize| {
        move |[q, k, v]: [Var; 3]| {
            let [row, column] = [0, 1].map(|axis| Var::lift(iota(DType::I32, [n, n], axis)));
            select(column.le(row), q.matmul(k.t()), f64::NEG_INFINITY).softmax(1).matmul(v).sin().sum()
        }
    };
    for graph in [frames, trace([(); 3].map(|()| Type::f32([16_384, 16])), masked(16_384))?] {
        assert!(peak_memory(&graph) < 32 << 20, "{} bytes for {graph}", peak_memory(&graph));
    }
    Problem::new(DType::F64, [&[37, 2][..]; 3], masked(37)).checked();
    Ok(())
}

#[test]
fn a_table_that_all_strips_share_is_computed_once() -> Result<()> {
    let graph = trace([Type::f32([4096]), Type::f32([256]), Type::i32([65_536])], |[places, rates, ids]| {
        ((places.expand_dims(1) * rates).sin().take(ids, 0) * rates).reduce_sum([1])
    })?;
    let listing = graph.compile()?.to_string();
    assert!(listing.find("= sin").is_some_and(|sine| Some(sine) < listing.find("scan")), "{listing}");
    Ok(())
}
