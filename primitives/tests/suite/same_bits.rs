//! A value that is computed twice has the same bits both times, and so no choice that depends on it changes.

use primula::prelude::*;

use crate::support::*;

#[primitive(residuals = inputs)]
fn difference_of_squares<T: Real>(a: T, b: T) -> T {
    jvp!(|da, db| da * (2 * a) - db * (2 * b));
    a * a - b * b
}

#[test]
fn equal_products_cancel() {
    for ty in [Type::f32([]), Type::f64([7]), Type::f32([100]), Type::f64([100])] {
        let x = tabulate(&ty, |at| (0.3 + at as f64).into());
        let graph = graph_at([&x, &x], |[a, b]| {
            let slope = grad(a, |t| (a * (t * b) - b * (t * a)).sum());
            [
                (a * a - b * b).sqrt(),
                a * a + -b * b,
                a.powi(2) - b.powi(2),
                difference_of_squares(a, b),
                slope,
            ]
        });
        for output in run_within(&graph, &[&x, &x], |_| 0.0) {
            assert!(reals(&output).iter().all(|&x| x == 0.0), "{output}");
        }
    }
    let z = wave(&Type::c64([100]));
    let graph = graph_at([&z], |[z]| imag(z * conj(z)));
    assert_eq!(reals(&run_within(&graph, &[&z], |_| 0.0)[0]), [0.0; 100]);
}

#[test]
fn a_product_cancels_one_that_was_folded_moved_or_carried() {
    let (a, xs) = (Tensor::scalar(0.3), vector(&[0.3; 40]));
    let graph = graph_at([&a, &xs], |[a, xs]| {
        [
            xs * xs - Var::lift(0.3) * 0.3,
            0 + xs * 0.3 - reverse(xs, [0]) * a,
            0 - xs.powi(2) + (xs - a) + a * broadcast_in_dim(a, [40], []) * (xs / xs),
            xs * xs - broadcast_in_dim(a * a, [40], []),
            xs * 0.3 - select(xs.gt(0), reverse(xs * a, [0]), 1).abs(),
            xs * xs * 1.0 - 2 * (a * a) / 2,
            scan((), xs, |(), x| ((), x * x - a * a)).1,
            scan((), (xs, xs * a), |(), (x, product)| ((), x * x - product)).1,
            scan(a * a, xs, |before, x| (x * a, x * x - before)).1,
            cond(a.gt(0), || xs * a, || xs) - a * reverse(xs, [0]),
        ]
    });
    for (index, output) in run_within(&graph, &[&a, &xs], |_| 0.0).iter().enumerate() {
        assert_eq!(reals(output), [0.0; 40], "output {index}");
    }
}

#[test]
fn a_checkpoint_and_a_called_graph_round_each_product() {
    let x = wave(&Type::f32([100]));
    let plain = Tensor::from_iter(x.as_slice::<f32>().unwrap().iter().map(|x| x - 0.37 * x));
    assert_eq!(run_within(&graph_at([&x], |[x]| checkpoint(|| x - 0.37 * x)), &[&x], |_| 0.0)[0], plain);
    assert_eq!(jit(|x: Var| x - 0.37 * x).call(&Eager::from(&x)).tensor().unwrap(), plain);
}

#[test]
fn a_called_graph_finds_its_maximum_again() {
    let loss = jit(|x: Var| {
        let scaled = 0.37 * x;
        (scaled + 0.1).reduce_max([1]).sum() + scaled.sum()
    });
    let x = Eager::leaf(wave(&Type::f64([20, 3])));
    loss.call(&x).backward().unwrap();
    for row in reals(&x.grad().unwrap()).chunks(3) {
        approx::assert_relative_eq!(row.iter().sum::<f64>(), 4.0 * 0.37, epsilon = 1e-12);
    }
}

#[test]
fn a_called_graph_subtracts_its_own_maximum_exactly() {
    let soft_maximum = jit(|(x, sharpness): (Var, Var)| {
        let y = x * sharpness;
        let top = y.reduce_max([0]).stop_gradient();
        ((y - top).exp().sum().ln() + top) / sharpness
    });
    let x = Eager::leaf(Tensor::from([0.9_f32, 2.7, -1.3]));
    soft_maximum.call((&x, &Eager::from(Tensor::scalar(3.3e11_f32)))).backward().unwrap();
    approx::assert_relative_eq!(reals(&x.grad().unwrap())[..], [0.0, 1.0, 0.0], epsilon = 1e-6);
}

/// The forward pass takes `exp` of one scalar. The backward pass has only the broadcast, and so takes it of a vector.
#[test]
fn a_math_function_is_the_same_for_a_scalar_and_in_a_vector() {
    let spread = jit(|x: Var| {
        let copies = broadcast_in_dim(x, [64], []);
        (copies, copies.exp().reduce_max([0]))
    });
    for at in 0..200 {
        let x = Eager::leaf(0.01 * f64::from(at));
        let (_, top) = spread.call(&x);
        top.backward().unwrap();
        approx::assert_relative_eq!(
            x.grad().unwrap().item::<f64>().unwrap(),
            top.item().unwrap(),
            epsilon = 1e-13
        );
    }
}

#[test]
fn a_checkpoint_folds_its_constants_in_both_passes() {
    let x = Tensor::from(vec![1.0; 200]);
    let graph = graph_at([&x], |[x]| {
        let table = Var::lift(wave(&Type::f64([200])));
        value_and_grad_with_aux(x, |x| {
            let y = checkpoint(|| table.tanh() * x);
            (y.sum(), y)
        })
    });
    let outputs = graph.compile().unwrap().run(&[&x]).unwrap();
    assert_eq!(outputs[1], outputs[2]);
}

#[test]
fn a_branch_that_adds_to_a_carry_is_recomputed_in_its_own_order() {
    let inputs = [1.0, 0.0, 0.1, 0.2].map(Tensor::scalar);
    // Each step adds `w` to `y`, so the value and the slope both count the steps.
    let graph = graph_at(inputs.each_ref(), |[w, t, a, b]| {
        while_loop((t, w), |(t, _)| t.lt(6), |(t, y)| (cond(t.lt(100), || t + a + b, || t), y + w)).1
    });
    assert_eq!(run_reals(&graph.value_and_grad(&[0]).unwrap(), &inputs.each_ref()), [[21.0], [21.0]]);
}

#[test]
fn a_maximum_in_strips_finds_its_winners_again() -> Result<()> {
    let (rows, columns) = (4608, 1024);
    let inputs =
        [&[columns][..], &[rows, 8], &[8, columns], &[columns, 4]].map(|shape| wave(&Type::f32(shape)));
    let graph = graph_at(inputs.each_ref(), |[bias, x, c, p]| {
        let scores = x.matmul(c);
        let shift = scores.tanh().matmul(p).powi(2).reduce_sum([1]);
        (scores + bias + shift.expand_dims(1)).reduce_max([1]).sum().ln()
    });
    let tape = graph.value_and_grad(&[0])?.compile()?;
    let outputs = tape.run(&inputs.each_ref())?;
    let winners = reals(&outputs[1]).iter().sum::<f64>() * reals(&outputs[0])[0].exp();
    assert!(tape.peak_memory() < rows * columns, "the scores are computed in strips");
    approx::assert_relative_eq!(winners, rows as f64, max_relative = 1e-4);
    Ok(())
}

/// A scalar function of a scalar, with sums of arrays inside.
#[primitive]
fn field(t: Var) -> Var {
    check!(skip);
    let [i, j] = [0, 1].map(|axis| Var::lift(iota(DType::F32, [512, 7], axis)));
    (i + 0.37 * j + t).sin().reduce_sum([1]).sin().sum()
}

/// `w` times the steps of a chaotic map of `mix(x)`. The last bit of a sum in `mix` soon decides where it stops.
fn chaotic_steps(w: Var, x: Var, mix: fn(Var) -> Var) -> Var {
    chaotic_terms(w, x, mix, |_| w)
}

/// `w` and a term for each such step.
fn chaotic_terms(w: Var, x: Var, mix: fn(Var) -> Var, term: impl Fn(Var) -> Var) -> Var {
    let first = |x: Var| x.reshape([x.shape().size()]).at(0);
    let step = |(i, x, y): (Var, Var, Var)| (i + 1, 3.99 * mix(x) * (1 - mix(x)), y + term(i));
    while_loop((0, x, w), |(i, x, _)| i.lt(300) | (i.lt(5000) & first(x).lt(0.97)), step).2
}

#[test]
fn a_loop_that_stops_on_a_sum_takes_as_many_steps_backwards() -> Result<()> {
    fn mix_rows(x: Var) -> Var {
        0.93 * x + 0.01 * x.reduce_sum([1]).expand_dims(1)
    }
    fn by_rows(w: Var, x: Var) -> Var {
        chaotic_steps(w, x, mix_rows)
    }
    /// The inner loop reads a table of ones that the outer one updates, so the nest is coalesced.
    fn with_table(w: Var, x: Var) -> Var {
        let step = |(total, table): (Var, Var), i: Var| {
            let x = x - 0.01 * i.convert(DType::F32);
            let own = chaotic_terms(w, x, mix_rows, |at| w * load(table, at));
            ((total + own, store(table, i, 1.0)), ())
        };
        scan((0.0 * w, Var::lift(full(DType::F32, [1 << 22], 1.0))), 0..5, step).0.0
    }
    let programs: [fn(Var, Var) -> Var; 6] = [
        by_rows,
        with_table,
        |w, x| cond(w.gt(0), || by_rows(w, x), || w),
        |w, x| scan(0.0 * w, 0..2, |total, i| (total + by_rows(w, x - 0.01 * i.convert(DType::F32)), ())).0,
        |w, x| vmap(x, 0, |x| chaotic_steps(w, x, |x| 0.93 * x + 0.01 * x.sum())).sum(),
        |w, _| chaotic_steps(w, 0.3 * stop_gradient(w), |s| 0.97 * s + 0.015 + 0.01 * field(s).sin()),
    ];
    let x = Tensor::from_iter((0..512 * 7).map(|at| 0.5 + 0.4 * (at as f32).sin())).reshape([512, 7])?;
    let w = Tensor::scalar(1.0_f32);
    for program in programs {
        let graph = graph_at([&w, &x], |[w, x]| program(w, x));
        let traced = graph.value_and_grad(&[0])?.compile()?.run(&[&w, &x])?;
        assert_eq!(traced[0], traced[1]);
        let (value, slope) = value_and_grad(Eager::from(&w), |w| graph.call((w, Eager::from(&x))).remove(0));
        assert_eq!(value.tensor()?, slope.tensor()?);
    }
    assert!(graph_at([&w, &x], |[w, x]| grad(w, |w| with_table(w, x))).to_string().contains("Eq"));
    Ok(())
}
