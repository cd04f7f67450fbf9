//! A downstream runtime evaluates graphs, and gets a backward pass from the recorder.

use std::collections::BTreeMap;
use std::rc::Rc;

use primula::foreign::{Call, GradientSlots, Operation, Recorded, Recorder, Runtime};
use primula::prelude::*;
use primula::{BackwardOptions, Form, PrimitiveOpKind, ops};

use crate::grower::{for_each_graph, random_tensors};
use crate::support::*;

/// It has no composites, and borrows each other kernel from the interpreter.
#[derive(Debug, Default)]
struct Device {
    lacks: Vec<PrimitiveOpKind>,
    executed: Vec<&'static str>,
    gradients: BTreeMap<&'static str, Vec<Tensor>>,
}

impl Runtime for Device {
    type Tensor = Rc<Tensor>;

    fn type_of(&self, tensor: &Rc<Tensor>) -> Type {
        tensor.ty()
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Rc<Tensor>> {
        Ok(tensor.clone().into())
    }

    fn execute(&mut self, call: Call<'_>, operands: &[&Rc<Tensor>]) -> Result<Option<Vec<Rc<Tensor>>>> {
        if call.rule().form() == Form::Composite || call.kind().is_some_and(|kind| self.lacks.contains(&kind))
        {
            return Ok(None);
        }
        self.executed.push(call.rule().name());
        let results =
            call.to_graph().interpret(&Vec::from_iter(operands.iter().map(|&operand| &**operand)))?;
        Ok(Some(results.into_iter().map(Rc::new).collect()))
    }

    fn is_true(&mut self, predicate: &Rc<Tensor>) -> Result<bool> {
        predicate.item()
    }
}

impl GradientSlots for Device {
    type Slot = &'static str;

    fn accumulate(&mut self, slot: &&'static str, gradient: Rc<Tensor>) -> Result<()> {
        self.gradients.entry(slot).or_default().push(Rc::unwrap_or_clone(gradient));
        Ok(())
    }
}

fn evaluate(graph: &Graph, device: &mut Device, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let inputs = Vec::from_iter(inputs.iter().cloned().map(Rc::new));
    Ok(graph.evaluate(device, &Vec::from_iter(&inputs))?.into_iter().map(Rc::unwrap_or_clone).collect())
}

#[track_caller]
fn assert_evaluates(graph: &Graph, inputs: &[Tensor]) {
    let expected = graph.interpret(&Vec::from_iter(inputs)).unwrap();
    assert_close(&evaluate(graph, &mut Device::default(), inputs).unwrap(), &expected);
}

#[test]
fn random_graphs_and_their_derivatives_evaluate() {
    for_each_graph(&[DType::F64, DType::C64], 10, |graph, rng| {
        let graph = graph.vjp(&[0, 1, 2]).unwrap();
        assert_evaluates(&graph, &random_tensors(graph.input_types(), rng));
    });
}

#[test]
fn control_flow_evaluates_under_every_transform() {
    for length in [0, 4] {
        let graph = trace([Type::f64([length, 2]), Type::f64([2])], |[xs, y]| {
            let (last, all) = scan(y, xs, |y, x| {
                let is_large = |y| compare(sum(y * y), 0.5, Comparison::Gt);
                let y = cond(is_large(x), || checkpoint(|| softmax(y * x, 0)), || y + x);
                (capped_loop(3, y, is_large, |y| 0.7 * sin(y)), y)
            });
            sum(last) + sum(all * all)
        });
        let graph = graph.unwrap();
        for graph in [graph.grad(&[0, 1]), graph.hvp(&[1]), graph.vmap(3, &[Some(0), None]), Ok(graph)] {
            let graph = graph.unwrap();
            assert_evaluates(&graph, &Vec::from_iter(graph.input_types().iter().map(wave)));
        }
    }
}

#[test]
fn a_missing_op_and_a_wrong_input_are_named() {
    let graph = trace([Type::f64([2])], |[x]| softmax(x, 0)).unwrap();
    let device = &mut Device { lacks: vec![PrimitiveOpKind::Exp], ..Device::default() };
    assert_fails(evaluate(&graph, device, &[vector(&[1.0, 2.0])]), &["softmax(", "lacks the op `exp`"]);
    assert_fails(evaluate(&graph, device, &[vector(&[1.0])]), &["input 0", "f64[2]", "f64[1]"]);
}

#[test]
fn an_error_in_a_loop_names_its_step() {
    let inputs = [vector(&[1.0, 2.0]), vec![0_i32, 1, 2, 0].into()];
    let graph = graph_at(inputs.each_ref(), |[table, indices]| {
        scan(sum(table), indices, |total, index| (total + take(table, index, 0), ())).0
    });
    let outcome = evaluate(&graph, &mut Device::default(), &inputs);
    assert_fails(outcome, &["evaluate: step 2 of a scan: ", "index 2 is out of range"]);
}

#[test]
fn a_graph_can_be_read() {
    let graph = trace([Type::f32([2, 3])], |[x]| reduce_sum(x * 2, [1])).unwrap();
    let [two, product, total] = Vec::from_iter(graph.nodes()).try_into().unwrap();
    assert!(matches!(two.operation(), Ok(Operation::Fill(scalar)) if scalar == Tensor::scalar(2_f32)));
    assert!(product.operands().eq([0, 1]) && total.operands().eq([2]) && graph.outputs().eq([3]));
    let Ok(Operation::Call(call)) = total.operation() else { panic!("{total:?}") };
    assert_eq!(call.kind(), Some(PrimitiveOpKind::ReduceSum));
    assert_eq!(call.params::<ops::ReduceSum>().unwrap().axes, [1]);
    assert_eq!(
        (call.operand_types(), call.result_types()),
        (&[Type::f32([2, 3])][..], &[Type::f32([2])][..])
    );
    assert_fails(call.params::<ops::Transpose>(), &["`reduce_sum`, not `transpose`"]);
}

#[test]
fn the_recorder_takes_ops_and_graphs_and_frees_the_runtimes_tensors() {
    let mut recorder = Recorder::new(Device::default());
    let x = recorder.leaf(vector(&[0.0, 1.0]).into(), "x").unwrap();
    let w = Recorded::constant(vector(&[3.0, 4.0]).into());
    let norm = trace([Type::f64([2])], |[y]| sum(y * y)).unwrap();

    let product = recorder.apply(ops::Mul, &[&x, &w]).unwrap().remove(0);
    let power = recorder.apply(ops::Exp, &[&product]).unwrap().remove(0);
    let total = recorder.apply(ops::Add, &[&power, &x]).unwrap().remove(0);
    let loss = recorder.call(&norm, &[&total]).unwrap().remove(0);
    let watched = [product, power, total].map(|value| Rc::downgrade(value.tensor()));
    let alive = || watched.each_ref().map(|tensor| tensor.strong_count() > 0);
    assert_eq!(alive(), [false, true, true]);

    recorder.runtime_mut().executed.clear();
    recorder.backward_with(&loss, BackwardOptions::new().keep_graph(true)).unwrap();
    assert_eq!(alive(), [false, true, true]);
    recorder.backward(&loss).unwrap();
    assert_eq!(alive(), [false; 3]);
    assert!(!recorder.runtime().executed.contains(&"exp"), "the output was saved");
    let e = 4_f64.exp();
    let expected = vector(&[8.0, 2.0 * (e + 1.0) * (4.0 * e + 1.0)]);
    assert_close(&recorder.runtime().gradients["x"], &[expected.clone(), expected]);

    assert_fails(recorder.backward(&loss), &["has freed a graph", "foreign.rs"]);
    assert_fails(recorder.backward(&x), &["not a real scalar"]);
    assert_fails(recorder.apply(ops::Mul, &[&x]), &["cannot take 1 operand"]);
    assert_fails(recorder.apply(ops::ReduceSum::new([1]), &[&x]), &["reduce_sum(f64[2]", "axis 1"]);
}

#[test]
fn an_op_that_only_the_derivative_needs_is_named_too() {
    let mut recorder = Recorder::new(Device { lacks: vec![PrimitiveOpKind::Cos], ..Device::default() });
    let x = recorder.leaf(Tensor::scalar(1.0).into(), "x").unwrap();
    let y = recorder.apply(ops::Sin, &[&x]).unwrap().remove(0);
    assert_fails(recorder.backward(&y), &["lacks the op `cos`"]);
    assert!(recorder.runtime().gradients.is_empty());
}

/// A device that cannot read a predicate.
struct Straight(Device);

impl Runtime for Straight {
    type Tensor = Rc<Tensor>;

    fn type_of(&self, tensor: &Rc<Tensor>) -> Type {
        tensor.ty()
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Rc<Tensor>> {
        self.0.upload(tensor)
    }

    fn execute(&mut self, call: Call<'_>, operands: &[&Rc<Tensor>]) -> Result<Option<Vec<Rc<Tensor>>>> {
        self.0.execute(call, operands)
    }
}

#[test]
fn zeros_are_strong_with_whichever_ops_the_runtime_has() {
    use PrimitiveOpKind::{Compare, StrongDiv, StrongMul};

    let inputs = [Tensor::from([[1.0, 3.0], [2.0, 1.0]]), Tensor::from([[2.0, 1.0], [f64::NAN, 1.0]])];
    let loss = graph_at(inputs.each_ref(), |[w, x]| {
        select(Tensor::from([[true], [false]]), x.matmul(w).sqrt(), 0).sum()
    });
    let gradient = loss.grad(&[0]).unwrap();
    let second = graph_at(inputs.each_ref(), |[w, x]| jvp(w, w, |w| gradient.call((w, x))[0]));
    let expected = second.interpret(&inputs.each_ref()).unwrap();
    assert!(expected.iter().flat_map(reals).all(f64::is_finite));
    for lacks in [vec![], vec![StrongMul, StrongDiv]] {
        let mut device = Device { lacks, ..Device::default() };
        assert_close(&evaluate(&second, &mut device, &inputs).unwrap(), &expected);
        let inputs = inputs.clone().map(Rc::new);
        let outputs = second.evaluate(&mut Straight(device), &inputs.each_ref()).unwrap();
        assert_close(&Vec::from_iter(outputs.into_iter().map(Rc::unwrap_or_clone)), &expected);
    }

    let x = [Tensor::scalar(0.0)];
    let squared_root = graph_at(x.each_ref(), |[x]| grad(x, |x| x.sqrt().powi(2)));
    let slope = |lacks| {
        reals(&evaluate(&squared_root, &mut Device { lacks, ..Device::default() }, &x).unwrap()[0])[0]
    };
    assert_eq!(slope(vec![Compare]), 0.0);
    assert_eq!(slope(vec![Compare, StrongMul, StrongDiv]), 0.0, "the graph of a call has its guard");
    assert!(squared_root.nodes().any(|node| matches!(node.operation(), Ok(Operation::Graph(_)))));
}

#[test]
fn a_loop_reports_its_bound_and_sums_a_gradient_without_drift() {
    let halved = trace([Type::f64([])], |[x]| bounded_while_loop(2, x, |x| x.gt(1), |x| x / 2)).unwrap();
    assert_eq!(evaluate(&halved, &mut Device::default(), &[4.0.into()]).unwrap(), [1.0.into()]);
    assert_fails(evaluate(&halved, &mut Device::default(), &[5.0.into()]), &["bound of 2 steps"]);

    let xs = [Tensor::from(vec![0.1_f32; 2000])];
    let slope = graph_at(xs.each_ref(), |[xs]| grad(xs.at(0), |w| scan((), xs, |(), x| ((), w * x)).1.sum()));
    approx::assert_relative_eq!(
        reals(&evaluate(&slope, &mut Device::default(), &xs).unwrap()[0])[0],
        200.0,
        max_relative = 2e-6
    );
}
