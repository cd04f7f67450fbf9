//! What compiling does, and the edges of its loops.

use approx::assert_relative_eq;
use primula::prelude::*;

use crate::support::*;

fn listing(graph: &Graph) -> String {
    graph.compile().unwrap().to_string()
}

#[test]
fn a_value_and_its_gradient_are_one_loop_with_no_buffers() {
    let loss = trace(vec![Type::f32([5000]); 2], |v| sum(v[0] * (1.0 + erf(v[0])) * v[1])).unwrap();
    let listing = listing(&loss.value_and_grad(&[0]).unwrap());
    assert_eq!(listing.matches("loop").count(), 1, "{listing}");
    assert!(listing.ends_with("with 0 bytes of arrays between steps"), "{listing}");
}

#[test]
fn constants_fold_and_views_copy_nothing() {
    let graph = trace([Type::f64([20, 30])], |[x]| transpose(x, [1, 0]) * (exp(Tensor::scalar(0.0)) + 2.0));
    let expected = "tape(a0: f64[20, 30]) {
  a1 = loop 600 {
    input 0 <- a0[0; 30×1, 20×30]
    r0: f64 = input 0
    r1: f64 = 3.0
    r2: f64 = mul r0, r1
    a1 <- r2
  }
  return a1
} with 0 bytes of arrays between steps";
    assert_eq!(listing(&graph.unwrap()), expected);
}

#[test]
fn buffers_follow_what_is_live() {
    for (n, options) in back_ends(20, 100) {
        let graph =
            trace([Type::f64([n, n])], |[w]| sum((0..50).fold(w, |h, _| tanh(matmul(h, w))))).unwrap();
        let listing = graph.compile_with(&options).unwrap().to_string();
        let arena: usize =
            listing.rsplit("} with ").next().unwrap().split(' ').next().unwrap().parse().unwrap();
        assert_eq!(arena / (8 * n * n), 2, "{arena}");
    }
}

#[test]
fn rewrites_keep_ieee_results() {
    let x = vector(&[f64::INFINITY, -0.0]);
    let graph = graph_at([&x], |[x]| (x * 0.0, x - x, x / x, 1.0 / (x + 0.0)));
    assert_eq!(
        format!("{:?}", run_reals(&graph, &[&x])),
        "[[NaN, -0.0], [NaN, 0.0], [NaN, NaN], [0.0, inf]]"
    );
}

#[test]
fn every_length_around_a_vector_and_a_tile_works() {
    for dtype in [DType::F32, DType::F64, DType::C32, DType::C64] {
        for length in (0..=41).chain([63, 64, 65, 767, 768, 769, 1535, 1536, 1537, 3104]) {
            let (x, k) = (wave(&Type::new(dtype, [length])), Tensor::scalar(0.5_f32));
            let graph = graph_at([&x, &k], |[x, k]| {
                let y = select(compare(real(x), k, Comparison::Lt), x * k + 1.0, reverse(x, [0]));
                (y, sum(y * y), compare(x, y, Comparison::Eq))
            });
            run(&graph, &[&x, &k]);
        }
    }
}

#[test]
fn rows_of_every_width_reduce_along_either_axis() {
    for (dtype, width) in [DType::F32, DType::F64, DType::I32, DType::U32]
        .into_iter()
        .flat_map(|dtype| (1..=35).map(move |width| (dtype, width)))
    {
        let x = tabulate(&Type::new(dtype, [19, width]), |at| (at as f64 * 37.0 % 23.0 - 11.0).into());
        let graph = graph_at([&x], |[x]| {
            let both = |axis| {
                [
                    reduce_sum(x, [axis]),
                    reduce_max(x - 12, [axis]),
                    reduce_min(x + 12, [axis]),
                    argmax(x, axis),
                ]
            };
            [both(0), both(1)].concat()
        });
        run_within(&graph, &[&x], |_| 0.0);
    }
}

#[test]
fn a_nan_anywhere_in_a_row_is_its_maximum_and_minimum() {
    for dtype in [DType::F32, DType::F64] {
        let x = tabulate(&Type::new(dtype, [71, 70]), |at| {
            if at % 71 == 0 { f64::NAN } else { at as f64 }.into()
        });
        let extremes = run_reals(
            &graph_at([&x], |[x]| [0, 1].map(|axis| reduce_max(x, [axis]) + reduce_min(x, [axis]))),
            &[&x],
        );
        assert_eq!(extremes.concat().iter().filter(|extreme| extreme.is_nan()).count(), 140);
    }
}

#[test]
fn more_values_arrays_and_totals_than_registers_can_be_live() {
    for (dtype, length) in [(DType::F64, 1), (DType::F32, 1), (DType::F64, 700), (DType::F32, 77)] {
        let inputs = Vec::from_iter(
            (0..30).map(|k| tabulate(&Type::new(dtype, [length]), |at| ((at + 7 * k) as f64).cos().into())),
        );
        let graph = trace(Vec::from_iter(inputs.iter().map(Tensor::ty)), |inputs| {
            let terms = Vec::from_iter(
                (0..100).map(|k| if k % 9 == 0 { exp(inputs[k % 30]) } else { inputs[k % 30] + k as f64 }),
            );
            let total = terms.iter().rev().zip(&terms).fold(inputs[0], |total, (a, b)| total + a * b);
            Vec::from_iter(terms.iter().step_by(7).map(|term| sum(term * total)).chain([total]))
        });
        run(&graph.unwrap(), &Vec::from_iter(&inputs));
    }
}

/// Machine code takes a shortcut for a whole group of lanes, or starts that group over.
#[test]
fn an_extreme_argument_leaves_its_neighbours_and_the_totals_alone() {
    for dtype in [DType::F32, DType::F64] {
        let tape = trace([Type::new(dtype, [100])], |[x]| {
            (sum(minimum(x, 2.0)), exp(-x), log(x), sin(x), sum(exp(-x)))
        });
        let at = |odd: usize, value: f64| {
            tabulate(&Type::new(dtype, [100]), |at| {
                if at == odd { value } else { 1.0 + at as f64 / 64.0 }.into()
            })
        };
        let (graph, ordinary) = (tape.unwrap(), at(100, 0.0));
        let usual = run_reals(&graph, &[&ordinary]);
        for (odd, value) in [(0, 1e20), (37, 800.0), (63, 0.0), (99, f64::INFINITY)] {
            let results = run_reals(&graph, &[&at(odd, value)]);
            assert!(
                (1..4).all(|output| (0..100).all(|at| at == odd || results[output][at] == usual[output][at]))
            );
        }
    }
}

#[test]
fn an_index_out_of_range_is_the_same_error_as_in_the_reference() {
    let (x, at) = (wave(&Type::f64([40, 3])), Tensor::new([2, 3], vec![0, 39, 1, 40, -1, 2]).unwrap());
    let functions: [fn(Var, Var) -> Var; 4] = [
        |x, at| take(x, at, 0),
        |x, at| gather(x, at, 0),
        |x, at| index_add(x, at, 1.0, 0),
        |x, at| x + scatter_add(x, at, 1.0, 0),
    ];
    for function in functions {
        let graph = graph_at([&x, &at], |[x, at]| function(x, at));
        let expected = graph.interpret(&[&x, &at]).unwrap_err().to_string();
        assert_fails(graph.compile().unwrap().run(&[&x, &at]), &[&expected, "index 40 is out of range"]);
    }
}

#[test]
fn selecting_outputs_drops_the_work_of_the_others() {
    let x = vector(&[1.0, 2.0]);
    let graph = graph_at([&x], |[x]| (exp(x), -x, x + 1.0));
    let selected = graph.select_outputs(&[2, 1, 2]).unwrap();
    assert_eq!(
        (selected.op_count(), run_reals(&selected, &[&x])),
        (2, vec![vec![2.0, 3.0], vec![-1.0, -2.0], vec![2.0, 3.0]])
    );
    assert_fails(graph.select_outputs(&[3]), &["there is no output 3; the graph has 3 outputs"]);
}

#[test]
fn an_output_may_be_an_input_a_constant_or_another_output() {
    let x = vector(&[1.0, 2.0]);
    let graph = graph_at([&x], |[x]| (x, vector(&[3.0, 4.0]), -x, reshape(-x, [2, 1]), -x));
    assert_eq!(run_reals(&graph, &[&x]), [[1.0, 2.0], [3.0, 4.0], [-1.0, -2.0], [-1.0, -2.0], [-1.0, -2.0]]);
}

#[test]
fn a_long_single_precision_sum_does_not_drift_along_either_axis() {
    let tenth = Tensor::scalar(0.1_f32);
    for (shape, axis) in [([300_000, 2], 0), ([2, 300_000], 1)] {
        let tape =
            graph_at([&tenth], |[x]| reduce_sum(broadcast_in_dim(x, shape, []), [axis])).compile().unwrap();
        assert_relative_eq!(reals(&tape.run(&[&tenth]).unwrap()[0])[..], [30_000.0; 2], max_relative = 1e-7);
    }
}

#[test]
fn nor_does_a_long_double_precision_sum_or_matrix_product() {
    let tenth = Tensor::scalar(0.1);
    let graph = graph_at([&tenth], |[x]| reduce_sum(broadcast_in_dim(x, [100_000, 2], []), [0]));
    assert_eq!(run_within(&graph, &[&tenth], |_| 0.0), [vector(&[10_000.0; 2])]);

    let (tenths, ones) =
        (Tensor::new([2, 300_001], vec![0.1_f32; 600_002]).unwrap(), Tensor::from(vec![1_f32; 300_001]));
    let tape = graph_at([&tenths, &ones], |[a, b]| matmul(a, b)).compile().unwrap();
    assert_relative_eq!(
        reals(&tape.run(&[&tenths, &ones]).unwrap()[0])[..],
        [30_000.1; 2],
        max_relative = 2e-5
    );
}

#[test]
fn matrix_products_read_strided_operands() {
    let views: [fn(Var) -> Var; 5] = [
        |x| x,
        |x| transpose(x, [0, 2, 1]),
        |x| reverse(x, [0, 1, 2]),
        |x| broadcast_in_dim(reshape(slice(x, [1, 2, 0], [2, 3, 9], [1; 3]), [9]), [2, 9, 9], [1]),
        |x| broadcast_in_dim(sum(x) / 100.0, [2, 9, 9], []),
    ];
    for dtype in [DType::F32, DType::F64, DType::C32, DType::C64] {
        let x = wave(&Type::new(dtype, [2, 9, 9]));
        for left in views {
            let graph = graph_at([&x], |[x]| views.map(|right| matmul(left(x), right(x))));
            assert_eq!(listing(&graph).matches("gemm").count(), 5);
            run(&graph, &[&x]);
        }
    }
}

#[test]
fn a_signalling_nan_in_a_constant_keeps_its_bits() {
    const BITS: u32 = 0x7f80_0001;
    let x = wave(&Type::f32([100]));
    let graph = graph_at([&x], |[x]| {
        let chosen = select(compare(x, 9.0, Comparison::Lt), Tensor::scalar(f32::from_bits(BITS)), x);
        bitcast(chosen, DType::U32)
    });
    for options in every_option() {
        let outputs = graph.compile_with(&options).unwrap().run(&[&x]).unwrap();
        assert_eq!(outputs[0].as_slice::<u32>().unwrap(), [BITS; 100], "{options:?}");
    }
}

#[test]
fn a_class_that_does_not_fit_its_types_is_refused() {
    use primula::lower::{Class, Contraction, IndexMap, Indexing, Placement, Reduction};

    /// Each is wrong for two vectors of 40 elements and a result of 80, or for the first vector alone.
    fn class(case: usize) -> Class {
        let line = |start, step| IndexMap::strided([(start, step)]);
        let part = |to| Placement { domain: [40].into(), from: line(0, 1), to };
        match case {
            0 => Class::Place(vec![part(line(0, 1)), part(line(39, 1))]),
            1 => Class::Place(vec![part(line(0, 1)), part(line(40, 0))]),
            2 => Class::Place(vec![part(line(0, 1)), part(line(41, 1))]),
            3 => Class::Gather(Indexing {
                domain: [40].into(),
                array: line(0, 0),
                indices: line(0, 1),
                axis: 0,
            }),
            4 => Class::Contract(Contraction { contract: [vec![], vec![]], batch: [vec![0], vec![0]] }),
            5 => Class::Window,
            6 => Class::View(line(0, 1)),
            7 => Class::Reshape,
            8 => Class::Reduce(Reduction::Sum, vec![]),
            _ => Class::PrefixSum(0),
        }
    }

    #[primitive]
    fn op<T: IntegerScalar>(parts: &[In<T>], y: Out<T>, #[param] case: usize) {
        shape!(parts[0].with_shape([80]));
        lower!(class(case));
        y.fill(parts[0][case]);
    }

    for case in 0..10 {
        let count = if case < 6 { 2 } else { 1 };
        let graph = trace(vec![Type::i32([40]); count], |parts| op(parts.to_vec(), case));
        assert_fails(graph, &["op(", "its `lower!`"]);
    }
}
