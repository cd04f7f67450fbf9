//! Connects to a plugin, and compiles closures for its devices.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::Arc;

use primula_emit::{Interface, Port, Split};

use super::{Array, Executable};
use crate::closures::{Typed, trace_structure};
use crate::declare::OpSet;
use crate::prelude::*;
use crate::trace::structure::{Outline, Structure, refilled};
use crate::trace::{Tree, Var};

const VARIABLE: &str = "PRIMULA_PJRT_PLUGIN";

/// Which plugin a [`Client`] loads, and how many of its devices it uses.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientOptions {
    plugin: Option<PathBuf>,
    devices: Option<usize>,
}

impl ClientOptions {
    /// One device of the plugin whose path is in the environment variable `PRIMULA_PJRT_PLUGIN`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads the shared library at this path. Its code runs in this process.
    pub fn plugin(self, path: impl Into<PathBuf>) -> Self {
        Self { plugin: Some(path.into()), ..self }
    }

    /// Uses the first `count` devices of this machine. A CPU poses as that many, up to 256.
    pub fn devices(self, count: usize) -> Self {
        Self { devices: Some(count), ..self }
    }
}

/// A connection to the devices of a PJRT plugin, which compiles functions with the operators of set `S`, and holds arrays.
///
/// Clones share it, and any number of threads may use it. It stays open until its last array and executable are gone.
pub struct Client<S> {
    inner: Arc<primula_pjrt::Client>,
    set: PhantomData<fn(S)>,
}

impl<S: OpSet> Client<S> {
    /// Connects to one device of the plugin whose path is in the environment variable `PRIMULA_PJRT_PLUGIN`.
    pub fn new() -> Result<Self> {
        Self::with_options(&ClientOptions::new())
    }

    /// Connects to another plugin, or to several devices.
    pub fn with_options(options: &ClientOptions) -> Result<Self> {
        let path = options.plugin.clone().or_else(|| std::env::var_os(VARIABLE).map(PathBuf::from));
        let Some(path) = path.filter(|path| !path.as_os_str().is_empty()) else {
            bail!(ErrorKind::Xla => "no PJRT plugin is named; set `{VARIABLE}` to the path of one, or pass it to `ClientOptions::plugin`")
        };
        Ok(Self { inner: primula_pjrt::Client::new(&path, options.devices.unwrap_or(1))?, set: PhantomData })
    }

    /// The kind of the devices, such as `cpu` or `cuda`.
    pub fn platform(&self) -> &str {
        self.inner.platform()
    }

    /// Copies a structure of tensors to every device.
    pub fn upload<T: Structure<Tensor>>(&self, tensors: T) -> Result<T::With<Array>> {
        self.upload_along(&tensors, None)
    }

    /// Copies an equal part of each tensor to each device, along an axis.
    pub fn upload_split<T: Structure<Tensor>>(&self, tensors: T, axis: usize) -> Result<T::With<Array>> {
        self.upload_along(&tensors, Some(axis))
    }

    fn upload_along<T: Structure<Tensor>>(&self, tensors: &T, axis: Option<usize>) -> Result<T::With<Array>> {
        let leaves = tensors.leaves().into_iter().zip(tensors.leaf_names());
        let arrays = leaves
            .map(|(tensor, name)| Array::upload(&self.inner, &Port { name, ty: tensor.ty(), axis }, &tensor));
        Ok(refilled(tensors, arrays.collect::<Result<_>>().map_err(|error| error.within("upload"))?))
    }

    /// Traces a closure on a structure like `inputs`, as `compile` does, and has XLA compile it.
    ///
    /// The leaves of `inputs` are types, tensors or arrays. Every device computes everything.
    #[track_caller]
    pub fn compile<
        L: Typed,
        I: Structure<L>,
        O: Tree<Vars: Structure<Var, With<Tensor> = R>>,
        R: Structure<Tensor>,
    >(
        &self,
        inputs: I,
        function: impl FnOnce(I::With<Var>) -> O,
    ) -> Result<Executable<I::With<Tensor>, R>> {
        self.compile_split(inputs, &Split::new(), function)
    }

    /// Like [`compile`](Self::compile), but splits some inputs and outputs over the devices. XLA shares out the work to match, and adds
    /// the communication. The closure still sees whole arrays.
    #[track_caller]
    pub fn compile_split<
        L: Typed,
        I: Structure<L>,
        O: Tree<Vars: Structure<Var, With<Tensor> = R>>,
        R: Structure<Tensor>,
    >(
        &self,
        inputs: I,
        split: &Split,
        function: impl FnOnce(I::With<Var>) -> O,
    ) -> Result<Executable<I::With<Tensor>, R>> {
        let (mut types, outline) = (Vec::new(), Outline::of(&inputs));
        inputs.map_leaves(|leaf| types.push(leaf.type_of()));
        let (graph, outputs) = trace_structure::<S, L, I, O, R>(&inputs, types, function, Location::caller());
        let (graph, outputs) = (graph?, outputs.expect("the closure has returned"));
        let interface = Interface::new("primula").inputs(outline.leaf_names()).outputs(outputs.leaf_names());
        let module = graph.export("compile", &interface.split(self.inner.devices(), split))?;
        Executable::new(&self.inner, module, outline, outputs)
    }
}

impl<S> Clone for Client<S> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), set: PhantomData }
    }
}

impl<S> fmt::Debug for Client<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("platform", &self.inner.platform())
            .field("devices", &self.inner.devices())
            .finish()
    }
}
