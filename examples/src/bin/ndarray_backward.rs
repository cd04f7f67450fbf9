//! Gives `ndarray`'s arrays a `backward()`. Primula supplies the rules, and `ndarray` does all the arithmetic.

use std::cell::RefCell;
use std::ops::{Add, Sub};
use std::rc::Rc;

use ndarray::{ArcArray, ArrayD, Axis, Ix2, IxDyn, array};
use primula::foreign::{Call, GradientSlots, Recorded, Recorder, Runtime};
use primula::prelude::{DType, Graph, Primitive, Result, Tensor, Type, ensure, sum, trace};
use primula::{Error, PrimitiveOpKind as Op, ops};

type Array = ArcArray<f64, IxDyn>;

struct Ndarray;

impl Runtime for Ndarray {
    type Tensor = Array;

    fn type_of(&self, array: &Array) -> Type {
        Type::f64(array.shape())
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Array> {
        Array::from_shape_vec(&tensor.shape()[..], tensor.as_slice()?.to_vec()).map_err(Error::new)
    }

    fn execute(&mut self, call: Call<'_>, operands: &[&Array]) -> Result<Option<Vec<Array>>> {
        let ty = &call.result_types()[0];
        ensure!(ty.dtype() == DType::F64, "this runtime has only f64");
        let result: ArrayD<f64> = match (call.kind(), operands) {
            (Some(Op::Add), &[a, b]) => a + b,
            (Some(Op::Sub), &[a, b]) => a - b,
            (Some(Op::Mul), &[a, b]) => a * b,
            (Some(Op::Div), &[a, b]) => a / b,
            // With these, a zero cotangent stays zero beside an infinite slope.
            (Some(op @ (Op::StrongMul | Op::StrongDiv)), &[a, b]) => {
                let mut plain = if op == Op::StrongMul { a * b } else { a / b };
                plain.zip_mut_with(a, |result, &a| *result = if a == 0.0 { 0.0 } else { *result });
                plain
            }
            (Some(Op::Neg), &[x]) => -x,
            (Some(Op::Abs), &[x]) => x.abs(),
            (Some(Op::Exp), &[x]) => x.exp(),
            (Some(Op::Tanh), &[x]) => x.tanh(),
            (Some(Op::Transpose), &[x]) => {
                x.view().permuted_axes(&call.params::<ops::Transpose>()?.perm[..]).to_owned()
            }
            (Some(Op::ReduceSum), &[x]) => {
                let axes = &call.params::<ops::ReduceSum>()?.axes;
                (0..x.ndim())
                    .rev()
                    .filter(|axis| axes.contains(axis))
                    .fold(x.to_owned(), |x, axis| x.sum_axis(Axis(axis)))
            }
            (Some(Op::BroadcastInDim), &[x]) => {
                let dims = &call.params::<ops::BroadcastInDim>()?.dims;
                ensure!(dims.is_sorted(), "this runtime cannot reorder axes while it broadcasts");
                let added = (0..ty.rank()).filter(|axis| !dims.contains(axis));
                added.fold(x.to_owned(), |x, axis| x.insert_axis(Axis(axis)))
                    + ArrayD::<f64>::zeros(&ty.shape()[..])
            }
            (Some(Op::DotGeneral), &[a, b]) => {
                let ops::DotGeneral { contract, batch, .. } = call.params()?;
                let (&[(i, j)], []) = (&contract[..], &batch[..]) else { return Ok(None) };
                let matrix = |x: &Array, is_turned: bool| {
                    (if is_turned { x.clone().reversed_axes() } else { x.clone() })
                        .into_dimensionality::<Ix2>()
                        .map_err(Error::new)
                };
                matrix(a, i == 0)?.dot(&matrix(b, j == 1)?).into_dyn()
            }
            // A composite, such as `matmul` or `sum`, comes back as the ops of its body.
            _ => return Ok(None),
        };
        Ok(Some(vec![result.into_shared()]))
    }
}

impl GradientSlots for Ndarray {
    type Slot = Rc<RefCell<ArrayD<f64>>>;

    fn accumulate(&mut self, slot: &Self::Slot, gradient: Array) -> Result<()> {
        *slot.borrow_mut() += &gradient;
        Ok(())
    }
}

/// What this library's users see.
struct Variable(Recorded<Ndarray>);

impl Variable {
    fn leaf(array: ArrayD<f64>) -> Result<Self> {
        let slot = Rc::new(RefCell::new(ArrayD::zeros(array.shape())));
        Recorder::new(Ndarray).leaf(array.into_shared(), slot).map(Self)
    }

    fn constant(array: ArrayD<f64>) -> Self {
        Self(Recorded::constant(array.into_shared()))
    }

    fn apply<const N: usize>(op: impl Primitive, operands: [&Self; N]) -> Result<Self> {
        Ok(Self(Recorder::new(Ndarray).apply(op, &operands.map(|operand| &operand.0))?.remove(0)))
    }

    /// Records a whole graph as one node.
    fn through(&self, graph: &Graph) -> Result<Self> {
        Ok(Self(Recorder::new(Ndarray).call(graph, &[&self.0])?.remove(0)))
    }

    fn dot(&self, other: &Self) -> Result<Self> {
        Self::apply(ops::Matmul, [self, other])
    }

    fn tanh(&self) -> Result<Self> {
        Self::apply(ops::Tanh, [self])
    }

    fn backward(&self) -> Result<()> {
        Recorder::new(Ndarray).backward(&self.0)
    }

    /// The leaf after a step against its gradient.
    fn descended(&self, rate: f64) -> Result<Self> {
        let gradient = self.0.slot().ok_or_else(|| Error::new("this is no leaf"))?.borrow();
        Self::leaf(self.0.tensor() - &(rate * &*gradient))
    }
}

macro_rules! operators {
    ($($Op:ident $method:ident),*) => {$(
        impl $Op<&Variable> for Variable {
            type Output = Result<Self>;

            fn $method(self, other: &Self) -> Result<Self> {
                Self::apply(ops::$Op, [&self, other])
            }
        }
    )*};
}

operators!(Add add, Sub sub);

fn main() -> Result<()> {
    let inputs = Variable::constant(array![[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]].into_dyn());
    let exclusive_or = Variable::constant(array![[0.0], [1.0], [1.0], [0.0]].into_dyn());
    let squares = trace([Type::f64([4, 1])], |[errors]| sum(errors * errors))?;

    let mut hidden = Variable::leaf(array![[0.9, -0.6, 0.3], [0.7, -0.8, -0.5]].into_dyn())?;
    let mut bias = Variable::leaf(array![-0.2, 0.9, 0.1].into_dyn())?;
    let mut last = Variable::leaf(array![[0.5], [0.4], [-0.3]].into_dyn())?;
    for step in 0..=400 {
        let outputs = (inputs.dot(&hidden)? + &bias)?.tanh()?.dot(&last)?;
        let loss = (outputs - &exclusive_or)?.through(&squares)?;
        loss.backward()?;
        if step % 100 == 0 {
            println!("step {step:3}: loss {:.6}", loss.0.tensor());
        }
        (hidden, bias, last) = (hidden.descended(0.1)?, bias.descended(0.1)?, last.descended(0.1)?);
    }

    if let Err(error) = Variable::apply(ops::Erf, [&bias]) {
        println!("an op that is not lowered: {error}");
    }
    Ok(())
}
