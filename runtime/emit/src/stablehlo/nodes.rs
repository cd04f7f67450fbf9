//! Walks a module, and prints each node by its kind.

use std::rc::Rc;

use primula_ir::prelude::*;
use primula_ir::{Body, Call, Class, Export, Kernel, Module, Node, Operation, Reduction};

use super::builder::{Builder, Origin, Value};
use super::status::Failure;
use super::syntax::{integers, quoted};

/// How deeply StableHLO forms may call other kernels. A form that calls its own op would never end.
const DEEPEST_FORM: usize = 32;

impl Builder {
    /// Prints a module into the current block, and returns its outputs.
    pub fn module(&mut self, module: &Module, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let (mut values, outer) = (module.table(inputs.into_iter().map(Some)), self.location.clone());
        let known = |value: &Option<Value>| value.clone().expect("operands come first");
        for node in module.steps() {
            if self.kernels.is_empty() {
                self.location = location(node);
            }
            let results =
                self.node(node, Vec::from_iter(node.operands.iter().map(|&operand| known(&values[operand]))));
            let results = results
                .map_err(|error| if self.kernels.is_empty() { node.site.blame(error) } else { error })?;
            node.results().zip(results).for_each(|(result, value)| values[result] = Some(value));
        }
        self.location = outer;
        Ok(module.outputs.iter().map(|&output| known(&values[output])).collect())
    }

    fn node(&mut self, node: &Node, operands: Vec<Value>) -> Result<Vec<Value>> {
        let types = &node.def.results;
        let call = match &node.def.operation {
            Operation::Input => unreachable!("inputs are not among the steps"),
            Operation::Splat(number) => return Ok(vec![Value::splat(*number, &types[0])]),
            Operation::Constant(_) if types[0].size() == 0 => return Ok(vec![Value::zeros(&types[0])]),
            Operation::Constant(tensor) => return Ok(vec![self.constant(tensor)]),
            Operation::Region(region) => return self.control(region, operands, types, node.site),
            Operation::Call(call) => call,
        };
        Ok(match &call.body {
            Body::Kernel(kernel) => self.kernel(node, kernel, operands).map_err(|error| call.blame(error))?,
            Body::Map(program) => {
                self.map(call.name, program, &operands, types).map_err(|error| call.blame(error))?
            }
            Body::Array(class) => vec![self.class(node, call, class, &operands)],
            Body::AddParts(places) => {
                let parts = places.iter().zip(&operands[1..]);
                vec![
                    parts
                        .fold(operands[0].clone(), |total, (place, part)| self.add_part(&total, place, part)),
                ]
            }
        })
    }

    fn class(&mut self, node: &Node, call: &Call, class: &Class, operands: &[Value]) -> Value {
        let ty = &node.def.results[0];
        if let Class::Gather(indexing) | Class::Scatter(indexing) = class
            && operands[1].ty.size() > 0
        {
            let site = self.kernels.first().map_or(node.site, |(_, site)| *site);
            let (extent, failure) =
                (operands[0].shape()[indexing.axis], Failure::Index(node.def.clone(), indexing.axis));
            self.check_indices(&operands[1], extent, failure, site);
        }
        match class {
            _ if ty.size() == 0 => Value::zeros(ty),
            Class::View(map) => self.view(&operands[0], map, ty.shape()),
            Class::Sliding(sliding) => {
                Value { ty: ty.clone(), origin: Origin::Windows(Rc::new(operands[0].clone()), *sliding) }
            }
            Class::Reshape => self.reshape(&operands[0], ty.shape()),
            Class::Iota(axis) => {
                let counts = self.iota(&ty.with_dtype(DType::I64), *axis);
                self.convert(&counts, ty.dtype())
            }
            Class::Place(places) => self.place(places, operands, ty),
            Class::Reduce(Reduction::Sum, axes) => self.reduce("add", &operands[0], axes, Literal::ZERO),
            Class::Reduce(Reduction::Max, axes) => {
                self.extreme("maximum", &operands[0], axes, f64::NEG_INFINITY)
            }
            Class::Reduce(Reduction::Min, axes) => self.extreme("minimum", &operands[0], axes, f64::INFINITY),
            Class::Contract(axes) => self.contract(axes, &call.strong, [&operands[0], &operands[1]], ty),
            Class::Gather(indexing) => self.gather(indexing, &operands[0], &operands[1]),
            Class::Scatter(indexing) => self.scatter(indexing, &operands[0], &operands[1], &operands[2]),
            Class::Window => {
                let start = self.start(&operands[1], operands[0].shape(), ty.shape());
                self.window(&operands[0], &start, ty.shape())
            }
            Class::Overwrite => {
                let start = self.start(&operands[2], ty.shape(), operands[1].shape());
                self.overwrite(&operands[0], &operands[1], &start)
            }
            Class::AddWindow => self.add_window(&operands[0], &operands[1], &operands[2]),
            Class::PrefixSum(axis) => self.prefix_sum(&operands[0], *axis),
        }
    }

    /// XLA's vectorized maximum and minimum lose a NaN, so this looks for one separately.
    fn extreme(&mut self, name: &str, x: &Value, axes: &[usize], identity: f64) -> Value {
        let extreme = self.reduce(name, x, axes, Literal::Real(identity));
        if x.ty.dtype().kind() != Kind::Real {
            return extreme;
        }
        let is_nan = self.compare("NE", x, x);
        let has_nan = self.reduce("or", &is_nan, axes, Literal::ZERO);
        self.select(&has_nan, &extreme.filled(f64::NAN), &extreme)
    }

    /// A sum over a window that reaches back to the start of the axis, which XLA computes as a parallel scan.
    fn prefix_sum(&mut self, x: &Value, axis: usize) -> Value {
        let sizes = (0..x.ty.rank()).map(|own| if own == axis { x.shape()[axis] } else { 1 });
        let details = format!(
            "({}) {{window_dimensions = {}, padding = dense<[{}]> : tensor<{}x2xi64>}}",
            self.combiner("add", x.ty.dtype()),
            integers(sizes.clone()),
            list(sizes.map(|size| format!("[{}, 0]", size - 1))),
            x.ty.rank()
        );
        self.op("reduce_window", [x, &Value::zeros(&x.ty.with_shape([]))], &details, x.ty.clone())
    }

    fn kernel(&mut self, node: &Node, kernel: &Kernel, operands: Vec<Value>) -> Result<Vec<Value>> {
        let (Some(export), types) = (&kernel.export, &node.def.results) else {
            bail!(ErrorKind::OpaqueKernel => "its kernel is ordinary Rust, and it has no `stablehlo!` block")
        };
        match (export()?, self.kernels.first().cloned()) {
            (Export::Form(_), _) if types.iter().all(|ty| ty.size() == 0) => {
                Ok(types.iter().map(Value::zeros).collect())
            }
            (Export::Form(module), _) => {
                ensure!(self.kernels.len() < DEEPEST_FORM, ErrorKind::TooLarge => "its `stablehlo!` block calls ops that call it again");
                self.kernels.push((node.def.clone(), node.site));
                let results = self.module(&module, operands);
                self.kernels.pop();
                results
            }
            (_, None) => bail!("it can only be called in a `stablehlo!` block"),
            (Export::Operation { name, details }, _) => Ok(self.operation(&name, &operands, &details, types)),
            (Export::Requirement(message), Some((def, site))) => {
                self.check_all(
                    &operands[0],
                    Failure::Requirement(def, message, operands[0].shape().clone()),
                    site,
                );
                Ok(vec![operands[1].clone()])
            }
        }
    }
}

/// The op that the user called, and where.
fn location(node: &Node) -> String {
    node.site.call().map_or_else(String::new, |(op, at)| {
        let name = if node.site.is_derivative() { format!("derivative of {op}") } else { op.into() };
        format!(" loc({}({}:{}:{}))", quoted(&name), quoted(at.file()), at.line(), at.column())
    })
}
