//! An eager op on a new shape takes its tape from a template, and computes what a tape of its own would.

use primula::prelude::*;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::{assert_close, assert_fails, complexes, on_one_thread, reals};

fn noise(rng: &mut Pcg64, dtype: DType, shape: &[usize]) -> Tensor {
    let numbers = (0..shape.iter().product()).map(|_: usize| rng.random_range(-2.0..2.0));
    Tensor::from_iter(numbers).reshape(shape).unwrap().convert(dtype).unwrap()
}

/// The first `LINEAR` programs take any numbers.
const LINEAR: usize = 13;
const PROGRAMS: usize = 41;

fn indices(shape: &[usize], extent: usize) -> Tensor {
    Tensor::from_fn(shape, |at| (at.iter().fold(3, |sum, at| 7 * sum + at * at) % extent) as i64).unwrap()
}

/// `x` is `[b, m, n]`, and `w` is `[n, m]`.
fn program<V: Value>(index: usize, x: &V, w: &V) -> V {
    let [b, m, n] = x.shape()[..] else { unreachable!() };
    match index {
        0 => x * w.t() - w.at((.., 0)),
        1 => x.sum(),
        2 => reduce_sum(x, [0, 2]),
        3 => reduce_sum(x, [1]),
        4 => matmul(x, w),
        5 => matmul(x.swap_axes(1, 2), x),
        6 => matmul(x, w.at((.., 0))),
        7 => einsum([x.clone(), w.clone()], "bmn,nm->mb"),
        8 => x.swap_axes(0, 2) * 3,
        9 => x.at((.., .., ..n.div_ceil(2))) + x.at((.., .., n / 2..)),
        10 => reshape(x.swap_axes(1, 2), [b * n, m]) + reduce_sum(w, [0]),
        11 => reduce_sum(broadcast_in_dim(w, [b, n, m], [1, 2]), [1]),
        12 => dot_with_copies(x.at((0, 0)), w.at((0, 0))),
        13 => x.mean() + var(x, [2], 0),
        14 => softmax(x, 2),
        15 => log_softmax(x, 1),
        16 => logsumexp(x, 0),
        17 => layer_norm(x, 2, 1e-2),
        18 => rms_norm(x.swap_axes(1, 2), 2, 1e-2),
        19 => reduce_max(x, [1]) + reduce_min(w, [1]),
        20 => gelu(x) * sigmoid(w.t()),
        21 => convert(argmax(x, 2), x.dtype()) * w.at(0),
        22 => norm(x, [1, 2]),
        23 => attention(x, x * 0.5, x.sin(), true),
        24 => tril(x, 1) * triu(w.t(), -1),
        25 => by_parity(x),
        26 => reduce_sum_squares(x, [0]),
        27 => mean(x, [0, 1]),
        28 => cross_entropy(x, indices(&[b, m], n)),
        29 => take(w, indices(&[b, m], n), 0),
        30 => take(x.swap_axes(0, 1), indices(&[n], m), 0),
        31 => gather(x, indices(&[b, b.min(m), n], m), 1),
        32 => index_add(w, indices(&[b], n), x.at((.., .., 0)), 0),
        33 => attention(x.at((.., ..1)), x, x.cos(), true) * attention(x, x.sin(), x, false),
        34 => concatenate([x.sin(), x.at((.., 1..)), x.clone()], 1),
        35 => concatenate([x, x, x], 2) * pad(x, [0, 0, n as isize], [0, 0, n as isize], [0; 3]),
        36 => reshape(x, [b, m, 1, n]).swap_axes(1, 3).tanh() + std(x, [0, 1, 2], 0),
        37 => grad(x, |x| layer_norm(&x, 2, 1e-2).softmax(1).powi(2).mean()),
        38 => jvp(x, &x.cos(), |x| rms_norm(x, 1, 1e-2).logsumexp(2)).1,
        39 => mean(slope_by_length(x.tanh()), [2]),
        _ => root_mean_square(x, 1, 1e-2),
    }
}

/// No load of this product moves along its terms.
#[primitive]
fn dot_with_copies(like: Var, x: Var) -> Var {
    check!(skip);
    let copies = broadcast_in_dim(x, like.shape(), []);
    matmul(copies, copies)
}

/// An author may do anything with the extents.
#[primitive]
fn by_parity(x: Var) -> Var {
    check!(skip);
    let n = x.shape()[2];
    if n.is_multiple_of(2) { x * (n / 2) } else { x.sin() + n.min(50) }
}

/// Only its rule reads an extent.
#[primitive]
fn slope_by_length<T: Real>(x: T) -> T {
    check!(skip);
    jvp!(|dx| dx * (dx.shape().size() % 3));
    x
}

fn with_gradients<V: Value>(index: usize, x: &V, w: &V) -> Vec<V> {
    let mut results = vec![program(index, x, w)];
    if x.dtype().is_differentiable() {
        let loss = |[x, w]: [V; 2]| real(program(index, &x, &w) * 0.25).sin().sum() + real(w).sum();
        results.extend(grad([x.clone(), w.clone()], loss));
    }
    results
}

/// Fixed and varying extents, the stand-ins themselves with their neighbours and multiples, and extents that divide others.
fn extent(rng: &mut Pcg64, most: usize) -> usize {
    let special = [
        1, 2, 3, 7, 32, 33, 40, 47, 53, 59, 61, 62, 64, 66, 80, 96, 122, 127, 160, 251, 255, 257, 1023, 1952,
    ];
    let extent = if rng.random_bool(0.5) { *special.choose(rng).unwrap() } else { rng.random_range(1..300) };
    if extent <= most { extent } else { rng.random_range(1..=most) }
}

fn agree_with_tapes_of_their_own(seeds: std::ops::Range<usize>, most_elements: usize) {
    for seed in seeds {
        let (rng, index) = (&mut Pcg64::seed_from_u64(seed as u64), seed % PROGRAMS);
        let dtypes = [DType::F32, DType::F64, DType::C64, DType::I32];
        let dtype = *dtypes[..if index < LINEAR { 4 } else { 2 }].choose(rng).unwrap();
        let n = extent(rng, most_elements / 2);
        let m =
            if rng.random_bool(0.15) && n * n <= most_elements { n } else { extent(rng, most_elements / n) };
        // Some programs have an array of `[b, m, m]` or `[b, n, n]`.
        let b = extent(rng, (most_elements / (m * n)).min(8 * most_elements / m.max(n).pow(2)).max(1));
        let inputs = [noise(rng, dtype, &[b, m, n]), noise(rng, dtype, &[n, m])];
        let tape = compile(&inputs, |[x, w]| with_gradients(index, &x, &w)).unwrap();
        let [x, w] = inputs.each_ref().map(Eager::from);
        for (got, want) in with_gradients(index, &x, &w).iter().zip(tape.run(&inputs).unwrap()) {
            let context = format!("seed {seed}: program {index} on {}", x.ty());
            let got = got.tensor().unwrap_or_else(|error| panic!("{context}: {error}"));
            assert_eq!(got.ty(), want.ty(), "{context}");
            let (got, want) = (complexes(&got), complexes(&want));
            let scale = want.iter().map(|z| z.norm()).fold(1.0, f64::max);
            let tolerance = if dtype == DType::F32 { 2e-4 } else { 1e-11 } * scale;
            assert!(got.iter().zip(&want).all(|(a, b)| (a - b).norm() <= tolerance), "{context}");
        }
    }
}

#[test]
fn ops_on_any_shape_agree_with_tapes_of_their_own() {
    agree_with_tapes_of_their_own(0..6 * PROGRAMS, 6000);
}

#[test]
#[ignore = "slow unless optimised"]
fn ops_on_larger_shapes_agree_with_tapes_of_their_own() {
    agree_with_tapes_of_their_own(1000..1000 + 20 * PROGRAMS, 300_000);
}

#[test]
fn new_lengths_compile_nothing() -> Result<()> {
    let w = Eager::leaf(Tensor::from_fn([32, 32], |at| (at[0] as f64 - at[1] as f64) / 99.0)?);
    let step = |n: usize| {
        let x = take(&w, indices(&[n], 32), 0);
        let h = layer_norm(matmul(&x, &w) + w.at(0), 1, 1e-5).tanh();
        let logits = matmul(softmax(dot_general(&h, &h, [(1, 1)], []), 1), &x);
        cross_entropy(logits, indices(&[n], 32)).mean().backward()
    };
    // These meet each template, and each op on the fixed shapes.
    (161..164).try_for_each(step)?;
    let before = Eager::compilations();
    (164..192).try_for_each(step)?;
    assert_eq!(Eager::compilations(), before);
    Ok(())
}

#[test]
fn an_index_is_checked_against_the_real_extent() {
    for n in 33..62 {
        let (table, at) = (Eager::from(Tensor::from(vec![0.5; n])), Tensor::from(vec![n as i64; n + 70]));
        let call = format!("take(f64[{n}], i64[{}], axis=0)", n + 70);
        assert_fails(
            take(table, at, 0).tensor(),
            &[&call, &format!("index {n} is"), &format!("of extent {n}")],
        );
    }
}

#[test]
fn an_error_has_the_same_line_with_and_without_a_template() {
    let line = |n: usize| {
        let logits = Eager::from(Tensor::zeros(Type::f64([n, 32])).unwrap());
        cross_entropy(logits, Tensor::from(vec![32; n])).tensor().unwrap_err().location().copied()
    };
    assert_eq!(line(45), line(64));
    assert_eq!(line(45).unwrap().file(), file!());
}

#[test]
fn a_sum_over_windows_has_as_many_terms_as_its_extents_say() -> Result<()> {
    let ones = Eager::from(Tensor::from(vec![1.0; 1026]));
    for copies in 30..90 {
        let terms = broadcast_in_dim(windows(&ones, 0, 3, 1, 1), [1024, copies, 3], [0, 2]);
        let sums = dot_general(&terms, &terms, [(1, 1), (2, 2)], [(0, 0)]);
        assert_eq!(reals(&sums.tensor()?), vec![3.0 * copies as f64; 1024]);
    }
    Ok(())
}

#[test]
fn an_infinity_that_no_result_reads_changes_no_derivative() -> Result<()> {
    for n in [32, 45, 100] {
        let mut numbers = vec![1.0; n * n];
        numbers[0] = f64::INFINITY;
        let (x, w) = (Eager::from(Tensor::new([n, n], numbers)?), Tensor::from(vec![1.0; n]));
        let rest = |w: Eager| matmul(&x, w.exp()).at(1..).sum();
        let (w, slope) = (Eager::from(w), (n - 1) as f64 * 1_f64.exp());
        assert_close(&[grad(&w, rest).tensor()?], &[vec![slope; n].into()]);
        let (_, change) = jvp(&w, &w, rest);
        approx::assert_relative_eq!(change.item::<f64>()?, n as f64 * slope, max_relative = 1e-12);
    }
    Ok(())
}

#[test]
fn a_constant_follows_the_extent_that_it_comes_from() -> Result<()> {
    for n in 30..140 {
        let x = Eager::from(Tensor::from_iter((0..n).map(f64::from)));
        assert_eq!(x.mean().item::<f64>()?, f64::from(n - 1) / 2.0);
        assert_eq!(argmax(&x, 0).item::<i64>()?, i64::from(n - 1));
        assert_eq!(reals(&grad(&x, |x| x.mean()).tensor()?), vec![1.0 / f64::from(n); n as usize]);
    }
    Ok(())
}

#[test]
fn bits_depend_neither_on_earlier_calls_nor_on_threads() {
    let rng = &mut Pcg64::seed_from_u64(0);
    let inputs = [[3, 70, 45], [2, 700, 333], [3, 41, 77]]
        .map(|[b, m, n]| [noise(rng, DType::F32, &[b, m, n]), noise(rng, DType::F32, &[n, m])]);
    let run = |[x, w]: &[Tensor; 2]| {
        let results =
            [1, 3, 14, 17].into_iter().flat_map(|index| with_gradients(index, &x.into(), &w.into()));
        Vec::from_iter(results.map(|value: Eager| value.tensor().unwrap()))
    };
    let first = inputs.each_ref().map(run);
    assert!(inputs.iter().zip(&first).rev().all(|(inputs, first)| on_one_thread(|| run(inputs)) == *first));
    assert!(inputs.each_ref().map(run) == first);
}

#[test]
fn an_op_that_ran_without_a_gradient_can_still_give_one() -> Result<()> {
    let x = Eager::leaf(Tensor::from_iter((0..45).map(f64::from)));
    let plain = no_grad(|| logsumexp(&x, 0)).tensor()?;
    let tracked = logsumexp(&x, 0);
    tracked.backward()?;
    assert_eq!((tracked.tensor()?, x.grad()?), (plain, softmax(x.detach(), 0).tensor()?));
    Ok(())
}

#[test]
fn parts_are_joined_and_padded_run_by_run() -> Result<()> {
    let rng = &mut Pcg64::seed_from_u64(0);
    for dtype in [DType::Bool, DType::F32, DType::C64] {
        let inputs = [noise(rng, dtype, &[3, 5, 300]), noise(rng, dtype, &[3, 1, 300])];
        let programs: [fn([Var; 2]) -> Var; 3] = [
            |[a, b]| concatenate([a, b.at((.., ..0)), b, a], 1),
            |[a, _]| pad(a, [1, -2, 3], [0, 1, -7], [1, 0, 0]),
            |[a, b]| concatenate([reverse(a, [0]), b], 1),
        ];
        for program in programs {
            let graph = trace(inputs.each_ref().map(Tensor::ty), program)?;
            let tape = graph.compile()?;
            assert!(tape.to_string().contains("copy parts"), "{tape}");
            assert_eq!(tape.run(&inputs.each_ref())?, graph.interpret(&inputs.each_ref())?);
        }
    }
    Ok(())
}
