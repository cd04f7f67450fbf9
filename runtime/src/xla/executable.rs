//! A function that XLA has compiled.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use primula_emit::{Port, Source, StableHlo};
use primula_pjrt::Client;

use super::Array;
use super::array::placement;
use crate::closures::Typed;
use crate::prelude::*;
use crate::trace::structure::{Outline, Structure, refilled};

/// What an [`Executable`] takes and gives: a [`Tensor`] on the host, or an [`Array`] on the devices.
pub trait Stored: Typed + Transfer {}

impl Stored for Tensor {}
impl Stored for Array {}

pub trait Transfer: Clone {
    fn to_array(&self, client: &Arc<Client>, port: &Port) -> Result<Array>;
    fn from_array(array: Array) -> Result<Self>;
}

impl Transfer for Tensor {
    fn to_array(&self, client: &Arc<Client>, port: &Port) -> Result<Array> {
        Array::upload(client, port, self)
    }

    fn from_array(array: Array) -> Result<Self> {
        array.tensor()
    }
}

impl Transfer for Array {
    fn to_array(&self, client: &Arc<Client>, port: &Port) -> Result<Array> {
        ensure!(Arc::ptr_eq(client, &self.client), "{} is an array of another client", port.subject("input"));
        ensure!(
            self.axis == port.axis || client.devices() == 1,
            "{} was compiled as {}, but the array is {}; `upload_split` and `Split::output` give split arrays",
            port.subject("input"),
            placement(port.axis),
            placement(self.axis)
        );
        Ok(self.clone())
    }

    fn from_array(array: Array) -> Result<Self> {
        Ok(array)
    }
}

/// A function from one [`Structure`] to another, for inputs of fixed types, which runs on a client's devices.
///
/// Any number of threads may run it at once. Clones share its code.
#[derive(Clone)]
pub struct Executable<I, O> {
    client: Arc<Client>,
    code: Arc<(primula_pjrt::Executable, StableHlo)>,
    outline: Outline,
    /// A template for the structure of the outputs. Its leaves are placeholders.
    outputs: O,
    inputs: PhantomData<fn(I)>,
}

impl<I, O: Structure<Tensor>> Executable<I, O> {
    pub(super) fn new(client: &Arc<Client>, module: StableHlo, outline: Outline, outputs: O) -> Result<Self> {
        let code = Arc::new((primula_pjrt::Executable::compile(client, &module.source)?, module));
        Ok(Self { client: client.clone(), code, outline, outputs, inputs: PhantomData })
    }

    /// Computes the outputs, and waits for them. Any part of the inputs may be a reference.
    ///
    /// Tensors are copied to the devices, and give tensors. Arrays give arrays, and nothing is copied. What is an error on a tape, such
    /// as an index out of range, is one here too.
    pub fn run<L: Stored>(&self, inputs: impl Structure<L, With<Tensor> = I>) -> Result<O::With<L>> {
        let (executable, module) = &*self.code;
        self.outline.check(&inputs)?;
        let arrays = inputs.leaves().into_iter().zip(&module.inputs).map(|(leaf, port)| {
            let ty = leaf.type_of();
            ensure!(ty == port.ty, "{} was compiled for {}, but is {ty}", port.subject("input"), port.ty);
            leaf.to_array(&self.client, port)
        });
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let mut results = executable.run(&Vec::from_iter(arrays.iter().map(|array| &*array.buffers)))?;
        let status = results.pop().expect("a module gives its status")[0].download(&Type::i64([2]))?;
        module.failures.check([0, 1].map(|at| status.data().get(at).integer()))?;
        let outputs = results
            .into_iter()
            .zip(&module.outputs)
            .map(|(buffers, port)| L::from_array(Array::new(&self.client, port, buffers)));
        Ok(refilled(&self.outputs, outputs.collect::<Result<_>>()?))
    }

    /// The StableHLO that XLA was given.
    pub fn source(&self) -> &Source {
        &self.code.1.source
    }
}

impl<I, O> fmt::Debug for Executable<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = |ports: &[Port]| list(ports.iter().map(|port| &port.ty));
        write!(f, "Executable(({}) -> ({}))", types(&self.code.1.inputs), types(&self.code.1.outputs))
    }
}
