//! An error has a kind, a source and the line of the call that failed.

use std::error::Error as _;
use std::num::ParseIntError;

use primula::prelude::*;
use primula::{CompileOptions, ErrorKind, Interface};

#[primitive]
fn parsing(x: In<f64>, y: Out<f64>) -> Result<(), ParseIntError> {
    shape!(x);
    jvp!(unsupported);
    check!(skip);
    y[0] = x[0].to_string().parse::<i32>()?.into();
    Ok(())
}

struct OnlyPrintable;

impl std::fmt::Display for OnlyPrintable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it declines")
    }
}

#[primitive]
fn declining(x: In<f64>, _y: Out<f64>) -> Result<(), OnlyPrintable> {
    shape!(x);
    jvp!(zero);
    check!(skip);
    Err(OnlyPrintable)
}

#[primitive]
fn picky(x: f64) -> f64 {
    jvp!(zero);
    check!(skip);
    assert!(x > 1.0);
    x
}

/// The error of running a graph on 0.5, from each evaluator.
fn failures(graph: &Graph) -> Vec<primula::Error> {
    let (x, options) = (Tensor::scalar(0.5), CompileOptions::new());
    let all = [
        options.clone().__miniature(),
        options.clone().__scheduled(),
        options.clone().portable(true),
        options,
    ];
    let compiled = all.map(|options| graph.compile_with(&options).unwrap().run(&[&x]));
    compiled.into_iter().chain([graph.interpret(&[&x])]).map(Result::unwrap_err).collect()
}

fn of_scalar(function: impl FnOnce(Var) -> Var) -> Graph {
    trace([Type::f64([])], |[x]| function(x)).unwrap()
}

fn look_up(x: Var) -> (Var, Var) {
    (x * Tensor::from([1.0, 2.0]), convert(x * 20, DType::I32))
}

#[test]
fn an_error_at_run_time_has_its_kind_and_the_line_of_its_call() {
    let first = line!() + 2;
    let cases: [(_, &dyn Fn(Var) -> Var); 7] = [
        (ErrorKind::IndexOutOfRange, &|x| take(look_up(x).0, look_up(x).1, 0)),
        (ErrorKind::IndexOutOfRange, &|x| scan(x, 0..3, |y, at| (y * take(look_up(y).0, at, 0), ())).0),
        (ErrorKind::IndexOutOfRange, &|x| take(look_up(x).0.at(..0), look_up(x).1, 0)),
        (ErrorKind::IterationLimit, &|x| bounded_while_loop(2, x, |x| x.gt(0), |x| x * 2)),
        (ErrorKind::Kernel, &|x| parsing(x)),
        (ErrorKind::Kernel, &|x| declining(x)),
        (ErrorKind::Panic, &|x| picky(x) + 1),
    ];
    for ((kind, function), line) in cases.into_iter().zip(first..) {
        for error in failures(&of_scalar(function)) {
            let place = error.location().map(|location| (location.file(), location.line()));
            assert_eq!((error.kind(), place), (kind, Some((file!(), line))), "{error}");
        }
    }
}

#[test]
fn an_error_in_a_derivative_names_the_call_that_was_differentiated() {
    let (graph, line) = (of_scalar(|x| take(look_up(x).0, look_up(x).1, 0)), line!());
    for error in failures(&graph.grad(&[0]).unwrap()) {
        assert_eq!(error.location().map(|location| location.line()), Some(line));
        assert!(error.to_string().contains("in the derivative of `take`: "), "{error}");
    }
}

#[test]
fn a_kernels_own_error_is_the_source() {
    for error in failures(&of_scalar(parsing)) {
        assert!(error.source().is_some_and(|source| source.is::<ParseIntError>()), "{error}");
    }
    assert!(failures(&of_scalar(declining))[0].to_string().contains("declining(f64[]): it declines"));
}

#[test]
fn a_refusal_has_its_kind() {
    let kinds = [
        trace([Type::f64([2]), Type::f64([3])], |[a, b]| a + b).err(),
        trace([Type::f64([1 << 30, 1 << 30])], |[a]| a).err(),
        of_scalar(parsing).grad(&[0]).err(),
        of_scalar(parsing).to_rust("f").err(),
        of_scalar(sin).to_wgsl(Interface::new("f")).err(),
    ];
    use ErrorKind::{InvalidArgument, NoDerivative, OpaqueKernel, TooLarge, UnsupportedType};
    assert_eq!(
        kinds.map(|error| error.unwrap().kind()),
        [InvalidArgument, TooLarge, NoDerivative, OpaqueKernel, UnsupportedType]
    );
}

#[test]
fn a_profile_has_the_lines_of_each_step_through_composites_and_derivatives() {
    let x = Tensor::from(vec![0.5; 100]);
    let first = line!() + 2;
    let loss = trace([x.ty()], |[x]| {
        let weights = softmax(x, 0);
        (weights * x).sum()
    });
    let profile = loss.unwrap().value_and_grad(&[0]).unwrap().compile().unwrap().profile(&[&x]).unwrap();
    let places = profile.steps.iter().flat_map(|step| &step.locations).map(|at| (at.file(), at.line()));
    assert_eq!(
        Vec::from_iter(std::collections::BTreeSet::from_iter(places)),
        [(file!(), first), (file!(), first + 1)]
    );
    assert!(profile.to_string().contains(&format!("at {}:{first}", file!())), "{profile}");
}
