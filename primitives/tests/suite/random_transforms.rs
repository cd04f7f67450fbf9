//! Random graphs hold each transform to a plainer way to get the same result.

use primula::prelude::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::grower::{for_each_sized, random_tensors};
use crate::support::*;

const ALL: &[usize] = &[0, 1, 2];

fn for_each_graph(dtypes: &[DType], count: u64, check: impl Fn(&Graph, &mut Pcg64)) {
    for_each_sized(&[0, 1, 2, 2, 3, 3, 4, 5, 7], dtypes, count, check);
}

#[track_caller]
fn assert_same_function(graph: &Graph, plain: &Graph, rng: &mut Pcg64) {
    let inputs = random_tensors(plain.input_types(), rng);
    let inputs = Vec::from_iter(&inputs);
    let expected = plain.compile().unwrap().run(&inputs).unwrap();
    assert_close(&graph.interpret(&inputs).unwrap(), &expected);
    let options = &every_option()[rng.random_range(0..5)];
    assert_close(&graph.compile_with(options).unwrap().run(&inputs).unwrap(), &expected);
}

/// The VJP by every input that can have one, or the graph itself if they are all integers.
fn pullback(graph: &Graph) -> Graph {
    let wrt = ALL.iter().copied().filter(|&input| graph.input_types()[input].dtype().is_differentiable());
    let wrt = Vec::from_iter(wrt);
    if wrt.is_empty() { graph.clone() } else { graph.vjp(&wrt).unwrap() }
}

fn stack(rows: Vec<Var>) -> Var {
    concatenate(
        Vec::from_iter(rows.into_iter().map(|row| reshape(row, [&[1], &row.shape()[..]].concat()))),
        0,
    )
}

fn random_axes(graph: &Graph, rng: &mut Pcg64) -> Vec<Option<usize>> {
    graph
        .input_types()
        .iter()
        .map(|ty| rng.random_bool(0.6).then(|| rng.random_range(0..=ty.rank())))
        .collect()
}

/// The batched graph, and one that calls the graph on each example.
fn batched_both_ways(graph: &Graph, rng: &mut Pcg64) -> [Graph; 2] {
    let (size, axes) = (rng.random_range(1..4), random_axes(graph, rng));
    let batched = graph.vmap(size, &axes).unwrap();
    let looped = trace(batched.input_types(), |inputs| {
        let example = |index: i32| {
            inputs.iter().zip(&axes).map(move |(&x, axis)| axis.map_or(x, |axis| take(x, index, axis)))
        };
        let results =
            Vec::from_iter((0..size as i32).map(|index| graph.call(Vec::from_iter(example(index)))));
        Vec::from_iter(
            (0..results[0].len()).map(|output| stack(results.iter().map(|result| result[output]).collect())),
        )
    });
    [batched, looped.unwrap()]
}

#[test]
fn vmap_of_a_derivative_is_the_derivative_of_each_example() {
    for_each_graph(&[DType::F64, DType::C64, DType::I64], 45, |graph, rng| {
        let [batched, looped] = batched_both_ways(&pullback(graph), rng);
        assert_same_function(&batched, &looped, rng);
    });
}

#[test]
fn a_derivative_of_vmap_is_that_of_the_loop() {
    for_each_graph(&[DType::F64, DType::C64], 30, |graph, rng| {
        let [batched, looped] = batched_both_ways(graph, rng).map(|graph| graph.vjp(ALL).unwrap());
        assert_same_function(&batched, &looped, rng);
    });
}

#[test]
fn jacobians_agree_forward_in_reverse_and_sparse() {
    for_each_graph(&[DType::F64], 40, |graph, rng| {
        let inputs = random_tensors(graph.input_types(), rng);
        assert_sparse_agrees(graph, &[2, 0, 1], &Vec::from_iter(&inputs));
        let smallest = (0..4).min_by_key(|&output| graph.output_types()[output].shape().size()).unwrap();
        let graph = graph.select_outputs(&[smallest]).unwrap();
        assert_same_function(&graph.jacfwd(&[0, 2]).unwrap(), &graph.jacrev(&[0, 2]).unwrap(), rng);
    });
}

#[test]
fn simplifying_keeps_every_bit_and_reaches_a_fixed_point() {
    for_each_graph(&[DType::F32, DType::C64, DType::I32], 60, |graph, rng| {
        let graph = pullback(graph);
        let (simple, inputs) = (graph.simplify(), random_tensors(graph.input_types(), rng));
        assert_eq!(
            simple.interpret(&Vec::from_iter(&inputs)).unwrap(),
            graph.interpret(&Vec::from_iter(&inputs)).unwrap()
        );
        assert_eq!(simple.simplify().to_string(), simple.to_string());
    });
}

/// A random nest of control flow around a graph. It traces either to regions, or to their unrolled form.
#[derive(Debug)]
enum Flow {
    Step { shift: bool },
    Scan(usize, Box<Flow>),
    Cond(Box<[Flow; 2]>),
    While(usize, Box<Flow>),
    Checkpoint(Box<Flow>),
}

/// Two arrays of one type, and what the graph takes besides.
type State = ([Var; 2], [Var; 2]);

impl Flow {
    fn random(depth: usize, rng: &mut Pcg64) -> Self {
        let (kind, count) = (rng.random_range(0..5), rng.random_range(1..4));
        if depth == 0 {
            return Self::Step { shift: count == 1 };
        }
        let mut inner = || Self::random(depth - 1, rng);
        match kind {
            0 | 1 => Self::Scan(count, Box::new(inner())),
            2 => Self::Cond(Box::new([inner(), inner()])),
            3 => Self::While(count, Box::new(inner())),
            _ => Self::Checkpoint(Box::new(inner())),
        }
    }

    fn trace(&self, graph: &Graph, ([a, b], [u, v]): State, is_unrolled: bool) -> [Var; 2] {
        let inner = |flow: &Self, carry, u| flow.trace(graph, (carry, [u, v]), is_unrolled);
        let holds = |[a, _]: [Var; 2]| compare(sin(40 * sum(a) + sum(u)), -0.3, Comparison::Gt);
        let choose = |condition, x: [Var; 2], y: [Var; 2]| [0, 1].map(|at| select(condition, x[at], y[at]));
        match (self, is_unrolled) {
            (Self::Step { shift: true }, _) => [b, sin(a)],
            (Self::Step { .. }, _) => {
                [tanh(a * b + graph.call([a, u, v]).into_iter().map(sum).reduce(add).unwrap() / 50), b]
            }
            (Self::Scan(n, flow), _) => {
                let xs = stack((0..*n).map(|k| u / (k + 1) as f64).collect());
                let step = |carry: [Var; 2], x| (inner(flow, carry, x), carry[0] * sum(x));
                let ([a, b], ys) = if is_unrolled {
                    let (mut carry, mut ys) = ([a, b], Vec::new());
                    for k in 0..*n as i32 {
                        let (next, y) = step(carry, take(xs, k, 0));
                        carry = next;
                        ys.push(y);
                    }
                    (carry, stack(ys))
                } else {
                    scan([a, b], xs, step)
                };
                [a, sin(b + sum(cumsum(ys, 0)))]
            }
            (Self::Cond(flows), true) => {
                choose(holds([a, b]), inner(&flows[0], [a, b], u), inner(&flows[1], [b, a], u))
            }
            (Self::Cond(flows), false) => {
                cond(holds([a, b]), || inner(&flows[0], [a, b], u), || inner(&flows[1], [b, a], u))
            }
            (Self::While(n, flow), true) => {
                (0..*n).fold([a, b], |carry, _| choose(holds(carry), inner(flow, carry, u), carry))
            }
            (Self::While(n, flow), false) => capped_loop(*n, [a, b], holds, |carry| inner(flow, carry, u)),
            (Self::Checkpoint(flow), true) => inner(flow, [a, b], u),
            (Self::Checkpoint(flow), false) => checkpoint(|| inner(flow, [a, b], u)),
        }
    }
}

#[test]
fn control_flow_agrees_with_its_unrolled_form_under_any_transforms() {
    for_each_graph(&[DType::F64], 40, |graph, rng| {
        let flow = Flow::random(rng.random_range(1..3), rng);
        let mut both = [false, true].map(|is_unrolled| {
            let whole = trace(graph.input_types(), |inputs| {
                let fixed = Var::lift(broadcast_in_dim(0.5, inputs[0].shape(), []));
                Ok(flow.trace(graph, ([inputs[0], fixed], [inputs[1], inputs[2]]), is_unrolled))
            });
            whole.unwrap()
        });
        println!("{flow:?}");
        for _ in 0..rng.random_range(1..4) {
            let (kind, axes) = (rng.random_range(0..6), random_axes(&both[0], rng));
            let wrt = [ALL, &[0], &[1], &[2, 1]][rng.random_range(0..4)];
            println!("transform {kind} by {wrt:?} or {axes:?}");
            both = both.map(|graph| match kind {
                0 => graph.jvp(wrt).unwrap(),
                1..=2 => graph.vjp(wrt).unwrap(),
                3..=4 => graph.vmap(2, &axes).unwrap(),
                _ => graph.simplify(),
            });
        }
        assert_same_function(&both[0], &both[1], rng);
        if both[0].input_types().iter().chain(&both[0].output_types()).all(|ty| ty.shape().size() <= 50) {
            let inputs = random_tensors(both[0].input_types(), rng);
            assert_sparse_agrees(&both[0], &[1, 0], &Vec::from_iter(&inputs));
        }
    });
}

#[test]
fn updates_in_a_loop_never_disturb_a_value_that_is_still_needed() {
    for seed in 0..std::env::var("GRAPHS").map_or(150, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        let rng = &mut Pcg64::seed_from_u64(seed);
        let moves =
            Vec::from_iter((0..rng.random_range(1..6)).map(|_| [(); 3].map(|()| rng.random_range(0..840))));
        let picks = [(); 4].map(|()| rng.random_range(0..5));
        let step = |carry: [Var; 3], i: Var| {
            let mut values = carry.to_vec();
            for &[kind, a, b] in &moves {
                let [x, y] = [a, b].map(|at| values[at % values.len()]);
                let (element, start) = (sin(take(y, 7 - i, 0)), reshape(i, [1]));
                values.push(match kind % 6 {
                    0 | 1 => index_add(x, i, element, 0),
                    2 => dynamic_update_slice(x, sin(dynamic_slice(y, start + 1, [2])), start),
                    3 => x + y,
                    4 => broadcast_in_dim(element, x.shape(), []),
                    _ => scan(x, 0..2, |x, j| (index_add(x, i + j, element, 0), ())).0,
                });
            }
            let [a, b, c, y] = picks.map(|back: usize| values[values.len() - 1 - back % values.len()]);
            ([a, b, c], if seed % 4 == 0 { y } else { take(y, i, 0) })
        };
        let graph =
            trace([(); 3].map(|()| Type::f64([20])), |carry| scan(carry, 0..1 + seed as usize % 5, step))
                .unwrap();
        for graph in [graph.vjp(ALL).unwrap(), graph] {
            assert_same_function(&graph, &graph, rng);
        }
    }
}
