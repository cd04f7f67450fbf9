//! Writes operations, regions and private functions.

use std::fmt::{self, Display, Write};
use std::rc::Rc;
use std::sync::Arc;

use primula_ir::loops::Formulas;
use primula_ir::prelude::*;
use primula_ir::{Def, Site, Sliding};

use super::status::{Failures, Status};
use super::syntax::{elements, integers, literal, quoted, tensor_type, tensor_types};

#[derive(Clone)]
pub(super) struct Value {
    pub ty: Type,
    pub origin: Origin,
}

/// A value that has no name yet is printed where an operation reads it.
#[derive(Clone)]
pub(super) enum Origin {
    Named(usize),
    /// Maps fold it into their programs.
    Splat(Literal),
    /// A contraction reads through it, as a convolution.
    Windows(Rc<Value>, Sliding),
}

impl Value {
    pub fn splat(value: Literal, ty: &Type) -> Self {
        Self { ty: ty.clone(), origin: Origin::Splat(value.cast(ty.dtype())) }
    }

    pub fn zeros(ty: &Type) -> Self {
        Self::splat(Literal::ZERO, ty)
    }

    pub fn index(index: usize) -> Self {
        Self::splat(Literal::Integer(index as i64), &Type::i64([]))
    }

    /// An array of this one's type, filled with a number.
    pub fn filled(&self, number: f64) -> Self {
        Self::splat(Literal::Real(number), &self.ty)
    }

    pub fn as_splat(&self) -> Option<Literal> {
        if let Origin::Splat(value) = self.origin { Some(value) } else { None }
    }

    pub fn number(&self) -> Option<usize> {
        if let Origin::Named(number) = self.origin { Some(number) } else { None }
    }

    pub fn shape(&self) -> &Shape {
        self.ty.shape()
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Origin::Named(number) = self.origin else { unreachable!("an operand is named first") };
        write!(f, "%{number}")
    }
}

/// The private functions. Equal ones are printed once.
#[derive(Default)]
pub(super) struct Functions {
    names: FxHashMap<String, String>,
    pub text: String,
}

pub(super) struct Builder {
    /// The operations of the innermost block so far, and how deeply that is nested.
    pub block: String,
    depth: usize,
    next_number: usize,
    /// What follows each operation of the current node.
    pub location: String,
    pub functions: Functions,
    pub formulas: Formulas,
    /// The numbers of the values that are real products, which a compiler may fuse with a sum.
    pub products: FxHashSet<usize>,
    pub status: Status,
    pub failures: Failures,
    /// The kernels whose StableHLO forms are being printed, outermost first.
    pub kernels: Vec<(Arc<Def>, Site)>,
}

impl Builder {
    pub fn new(formulas: Formulas) -> Self {
        let (block, location, functions, products, failures, kernels) = Default::default();
        Self {
            block,
            depth: 2,
            next_number: 0,
            location,
            functions,
            formulas,
            products,
            status: Status::success(),
            failures,
            kernels,
        }
    }

    pub fn arguments(&mut self, types: &[Type]) -> Vec<Value> {
        let numbers = self.next_number..;
        self.next_number += types.len();
        types
            .iter()
            .zip(numbers)
            .map(|(ty, number)| Value { ty: ty.clone(), origin: Origin::Named(number) })
            .collect()
    }

    /// Writes a line that defines values of these types.
    fn define(&mut self, types: &[Type], operation: impl Display) -> Vec<Value> {
        let (results, indent) = (self.arguments(types), 2 * self.depth);
        let equals = if types.is_empty() { "" } else { " = " };
        _ = writeln!(self.block, "{:indent$}{}{equals}{operation}{}", "", list(&results), self.location);
        results
    }

    pub fn named(&mut self, value: &Value) -> Value {
        match &value.origin {
            Origin::Named(_) => value.clone(),
            Origin::Splat(number) => self.dense(&literal(*number, value.ty.dtype()), &value.ty),
            Origin::Windows(array, sliding) => self.windows(array, *sliding, value.shape()),
        }
    }

    /// The names of some operands, and their types.
    fn operands<'a>(&mut self, operands: impl IntoIterator<Item = &'a Value>) -> (String, String) {
        let named = Vec::from_iter(operands.into_iter().map(|operand| self.named(operand)));
        (list(&named), tensor_types(named.iter().map(|operand| &operand.ty)))
    }

    fn dense(&mut self, elements: &str, ty: &Type) -> Value {
        self.define(
            std::slice::from_ref(ty),
            format_args!("stablehlo.constant dense<{elements}> : {}", tensor_type(ty)),
        )
        .remove(0)
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Value {
        let flat = tensor.reshaped(&tensor.ty().with_shape([tensor.shape().size()]));
        let printed = if tensor.dtype() == DType::Bool { &flat } else { tensor };
        let value = self.dense(&elements(printed), printed.type_ref());
        self.reshape(&value, tensor.shape())
    }

    /// Any operation, in MLIR's generic form. `details` are its regions and its attributes.
    pub fn operation<'a>(
        &mut self,
        name: &str,
        operands: impl IntoIterator<Item = &'a Value>,
        details: &str,
        types: &[Type],
    ) -> Vec<Value> {
        let ((names, takes), gives) = (self.operands(operands), tensor_types(types));
        let space = if details.is_empty() { "" } else { " " };
        self.define(types, format_args!("{}({names}){space}{details} : ({takes}) -> ({gives})", quoted(name)))
    }

    /// An operation of StableHLO that has one result.
    pub fn op<'a>(
        &mut self,
        name: &str,
        operands: impl IntoIterator<Item = &'a Value>,
        details: &str,
        ty: Type,
    ) -> Value {
        self.operation(&format!("stablehlo.{name}"), operands, details, &[ty]).remove(0)
    }

    /// An elementwise operation whose operands and result have one type.
    pub fn apply(&mut self, name: &str, operands: &[&Value]) -> Value {
        let ((names, _), ty) = (self.operands(operands.iter().copied()), &operands[0].ty);
        self.define(std::slice::from_ref(ty), format_args!("stablehlo.{name} {names} : {}", tensor_type(ty)))
            .remove(0)
    }

    pub fn compare(&mut self, direction: &str, a: &Value, b: &Value) -> Value {
        let ((names, takes), ty) = (self.operands([a, b]), a.ty.with_dtype(DType::Bool));
        let gives = tensor_type(&ty);
        self.define(&[ty], format_args!("stablehlo.compare {direction}, {names} : ({takes}) -> {gives}"))
            .remove(0)
    }

    pub fn select(&mut self, condition: &Value, a: &Value, b: &Value) -> Value {
        let ((names, _), types) = (self.operands([condition, a, b]), tensor_types([&condition.ty, &a.ty]));
        self.define(std::slice::from_ref(&a.ty), format_args!("stablehlo.select {names} : {types}")).remove(0)
    }

    pub fn convert(&mut self, x: &Value, dtype: DType) -> Value {
        if x.ty.dtype() == dtype { x.clone() } else { self.op("convert", [x], "", x.ty.with_dtype(dtype)) }
    }

    pub fn iota(&mut self, ty: &Type, axis: usize) -> Value {
        self.op("iota", [], &format!("{{iota_dimension = {axis} : i64}}"), ty.clone())
    }

    /// Combines the elements along these axes by an elementwise operation, starting from `identity`.
    pub fn reduce(&mut self, name: &str, x: &Value, axes: &[usize], identity: Literal) -> Value {
        if axes.is_empty() {
            return x.clone();
        }
        let ty = x.ty.with_shape(Shape::from_iter(
            (0..x.ty.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.shape()[axis]),
        ));
        if x.ty.size() == 0 {
            return Value::splat(identity, &ty);
        }
        let details = format!("({}) {{dimensions = {}}}", self.combiner(name, x.ty.dtype()), integers(axes));
        self.op("reduce", [x, &Value::splat(identity, &x.ty.with_shape([]))], &details, ty)
    }

    /// The region that combines two scalars by an elementwise operation.
    pub fn combiner(&mut self, name: &str, dtype: DType) -> String {
        let scalar = Type::new(dtype, []);
        let region = self.region(&[scalar.clone(), scalar], |this, pair| {
            Ok(vec![this.apply(name, &[&pair[0], &pair[1]])])
        });
        region.expect("an elementwise operation cannot fail")
    }

    /// Ends the current block.
    pub fn end(&mut self, terminator: &str, results: &[Value]) {
        let (names, types) = self.operands(results);
        let colon = if results.is_empty() { "" } else { " : " };
        _ = writeln!(self.block, "{:indent$}{terminator} {names}{colon}{types}", "", indent = 2 * self.depth);
    }

    /// The text of a region that takes arguments of these types. It may also read any value from outside.
    pub fn region(
        &mut self,
        types: &[Type],
        body: impl FnOnce(&mut Self, Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<String> {
        let (arguments, margin) = (self.arguments(types), "  ".repeat(self.depth));
        let label = if types.is_empty() {
            String::new()
        } else {
            format!("{margin}^bb0({}):\n", declared(&arguments))
        };
        let (outer, status) =
            (std::mem::replace(&mut self.block, format!("{{\n{label}")), self.status.clone());
        self.depth += 1;
        let results = body(self, arguments)?;
        self.end("stablehlo.return", &results);
        (self.depth, self.status) = (self.depth - 1, status);
        Ok(std::mem::replace(&mut self.block, outer) + &margin + "}")
    }

    /// Calls a private function, which is named after an op. It can read only its arguments.
    pub fn call(
        &mut self,
        op: &str,
        operands: &[Value],
        body: impl FnOnce(&mut Self, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        let mut callee = Self::new(self.formulas);
        let arguments = callee.arguments(&Vec::from_iter(operands.iter().map(|operand| operand.ty.clone())));
        let results = body(&mut callee, arguments.clone());
        callee.end("return", &results);
        let types = Vec::from_iter(results.into_iter().map(|result| result.ty));
        let definition =
            format!("({}) -> ({}) {{\n{}  }}", declared(&arguments), tensor_types(&types), callee.block);

        let Functions { names, text } = &mut self.functions;
        let number = names.len();
        let name = names.entry(definition).or_insert_with_key(|definition| {
            let name = quoted(&format!("{op}.{number}"));
            _ = writeln!(text, "  func.func private @{name}{definition}");
            name
        });
        let (name, (operands, takes)) = (name.clone(), self.operands(operands));
        self.define(
            &types,
            format_args!("func.call @{name}({operands}) : ({takes}) -> ({})", tensor_types(&types)),
        )
    }
}

fn declared(arguments: &[Value]) -> String {
    list(arguments.iter().map(|argument| format!("{argument}: {}", tensor_type(&argument.ty))))
}
