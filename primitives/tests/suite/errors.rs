//! Bad input gets an error that names the cause, and never a panic.

use primula::prelude::*;

use crate::support::*;

fn pair() -> Graph {
    trace([Type::f64([2]), Type::i32([])], |[x, n]| sum(x) * n).unwrap()
}

#[test]
fn the_first_error_names_the_op_its_operands_and_the_callers_line() {
    let mut line = 0;
    let traced = trace([Type::f64([2]), Type::f64([3])], |[a, b]| {
        line = line!() + 1;
        let wrong = exp(a) + b;
        reshape(wrong, [7]) * wrong.shape()[5] as f64
    });
    assert_fails(traced, &["add(f64[2], f64[3])", "do not broadcast", &format!("{}:{line}:", file!())]);
}

#[test]
fn an_error_in_a_composite_is_blamed_on_its_caller() {
    let (traced, line) = (trace([Type::f64([2, 3])], |[m]| matmul(m, m)), line!());
    assert_fails(
        traced,
        &["matmul(f64[2, 3], f64[2, 3])", "3 and 2 differ", &format!("{}:{line}:", file!())],
    );
}

#[test]
fn an_error_in_a_constant_surfaces_where_that_joins_a_trace() {
    let (wrong, line) = (iota(DType::F64, [3], 1), line!());
    assert_fails(trace([Type::f64([])], |[x]| x * exp(wrong)), &["iota", "axis 1", &format!(":{line}:")]);
}

#[test]
fn an_op_refuses_an_element_type_that_it_is_not_defined_on() {
    assert_fails(trace([Type::c64([])], |[z]| erf(z)), &["erf(c64[])", "not defined on c64"]);
    assert_fails(
        trace([Type::f32([])], |[x]| select(x, x, x)),
        &["select", "`condition` must be bool, not f32"],
    );
    assert_fails(trace([Type::u32([])], |[n]| n + -1), &["add", "u32 cannot hold -1"]);
    assert_fails(
        trace([Type::c32([])], |[z]| compare(z, z, Comparison::Lt)),
        &["compare", "c32 has no order"],
    );
}

#[test]
fn a_wrong_wrt_is_refused() {
    assert_fails(pair().grad(&[2]), &["grad", "input 2", "has 2 inputs"]);
    assert_fails(pair().jvp(&[1]), &["jvp", "input 1", "i32[] has no derivative"]);
    assert_fails(pair().vjp(&[0, 0]), &["vjp", "input 0 twice"]);
    assert_fails(pair().linearize(&[]), &["linearize", "empty"]);
}

#[test]
fn a_gradient_needs_one_real_scalar() {
    assert_fails(trace([Type::f64([2])], |[x]| x).unwrap().grad(&[0]), &["real scalar", "f64[2]"]);
    assert_fails(trace([Type::c64([])], |[z]| z).unwrap().grad(&[0]), &["real scalar", "c64[]"]);
    assert_fails(trace([Type::f64([])], |[x]| (x, x)).unwrap().value_and_grad(&[0]), &["(f64[], f64[])"]);
}

#[test]
fn transposing_names_the_op_that_is_not_linear() {
    let transposed =
        |function: fn(Var) -> Var| trace([Type::f64([2])], |[x]| function(x)).unwrap().linear_transpose(&[0]);
    assert_fails(transposed(|x| 2.0 * sin(x)), &["sin(f64[2])", "not linear in `x`"]);
    assert_fails(transposed(|x| x * x), &["mul", "not linear in `a`, `b` together"]);
    assert_fails(transposed(|x| x + 1.0), &["add", "`b` is constant, and not zero"]);
}

#[test]
fn a_var_from_another_trace_is_refused() {
    let mut leaked = None;
    trace([Type::f64([])], |[x]| *leaked.insert(x)).unwrap();
    let leaked = leaked.unwrap();
    assert_fails(trace([Type::f64([])], |[y]| y * leaked), &["mul", "another trace", file!()]);
    assert_fails(trace([Type::f64([])], |[_]| leaked), &["output 0", "another trace", file!()]);
    assert_fails(trace([Type::f64([])], |[_]| exp(leaked + 1.0)), &["add", "another trace"]);
}

#[test]
fn the_wrong_tensors_are_refused() {
    let (tape, x, n) = (pair().compile().unwrap(), vector(&[1.0, 2.0]), Tensor::scalar(1));
    assert_fails(tape.run(&[&x]), &["run", "expected 2 inputs (f64[2], i32[])", "got 1"]);
    assert_fails(tape.run(&[&vector(&[1.0]), &n]), &["input 0", "f64[2]", "f64[1]"]);
    assert_fails(pair().interpret(&[&x, &Tensor::scalar(1.0)]), &["input 1", "i32[]", "f64[]"]);
    assert_fails(Tensor::new([2, 2], vec![1.0]), &["4 elements", "given 1"]);
    assert_fails(x.item::<f64>(), &["one element", "f64[2]"]);
    assert_fails(x.as_slice::<f32>(), &["f64[2] as f32"]);
}

#[test]
fn an_array_too_large_for_memory_is_an_error() {
    assert_fails(trace([Type::f32([1 << 40, 1 << 40])], |[x]| x), &["input 0", "overflows"]);
    let graph = trace([Type::f64([])], |[x]| exp(broadcast_in_dim(x, [1 << 48], []))).unwrap();
    assert_fails(graph.compile().unwrap().run(&[&Tensor::scalar(1.0)]), &["cannot allocate"]);
}

#[test]
fn an_index_into_an_empty_array_is_out_of_range() {
    let inputs = [&vector(&[]), &Tensor::from([2_i64])];
    let programs: [fn(Var, Var) -> Var; 4] = [
        |x, at| take(x, at, 0),
        |x, at| index_add(x, at, 1.0, 0),
        |x, at| scatter_add(x, at, 1.0, 0).sum(),
        |x, at| index_add(x, at, 1.0, 0).sin(),
    ];
    for program in programs {
        let graph = graph_at(inputs, |[x, at]| program(x, at));
        assert_fails(graph.interpret(&inputs), &["index 2 is out of range"]);
        for options in every_option() {
            assert_fails(graph.compile_with(&options).unwrap().run(&inputs), &["index 2 is out of range"]);
        }
    }
}
