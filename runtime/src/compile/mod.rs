//! Compiles a graph for each back end. [`flatten`](mod@flatten) lowers a `Graph` to the `Module` that they all take.
//! For eager calls and `jit`, a [`function`] holds a graph with its lazily compiled tapes and [`derivatives`], which it
//! stores in a [`once`] cell or a [`cache`]. [`size`] estimates its bytes for that. [`signatures`] finds the function for a call, and
//! [`fusion`] that for several. On a new shape, an eager op has an [`outline`] without its varying [`extents`], which finds its tape
//! among the [`templates`]. A [`model`] gives that outline with no trace, and [`resize`] the graph if it is needed.

mod cache;
mod derivatives;
mod extents;
mod flatten;
mod function;
mod fusion;
mod model;
mod once;
mod outline;
mod resize;
pub(crate) mod signatures;
mod size;
mod templates;

use std::sync::Arc;

use primula_cpu::{CompileOptions, Tape, TapeExt, Usage};
use primula_emit::{Interface, Source, StableHlo, WgslForm, to_rust, to_stablehlo, to_wgsl};
use primula_ir::Module;

pub(crate) use self::cache::{Cache, Limits};
pub(crate) use self::derivatives::Reverse;
pub use self::flatten::flatten;
pub(crate) use self::flatten::flatten_for_export;
pub(crate) use self::function::{Flags, Function, Settings};
pub(crate) use self::fusion::{Wire, Wiring};
pub(crate) use self::once::Once;
pub(crate) use self::size::program_bytes;
use crate::debug::check_results;
use crate::graph::Graph;
use crate::lane::formulas::{for_rust, for_wgsl, for_xla};
use crate::prelude::*;

impl Graph {
    /// Compiles the graph: folds its constants, fuses its work into loops, and plans its memory.
    ///
    /// Results keep IEEE semantics, except that a long sum or a matrix product may be reordered, a sum may lose terms
    /// that are zero, and math functions are accurate to 4 ulp.
    pub fn compile(&self) -> Result<Tape> {
        self.compile_with(&CompileOptions::new())
    }

    /// [`compile`](Self::compile) with other options than the default.
    pub fn compile_with(&self, options: &CompileOptions) -> Result<Tape> {
        self.compile_checked(options, Usage::default())
    }

    /// A tape that users run themselves, whose results `find_nans` sees.
    pub(crate) fn compile_checked(&self, options: &CompileOptions, usage: Usage) -> Result<Tape> {
        let (mut tape, graph) = (self.compile_for(options, usage)?, self.clone());
        tape.set_check(Arc::new(move |inputs, outputs| check_results(&graph, inputs, outputs)));
        Ok(tape)
    }

    pub(crate) fn compile_for(&self, options: &CompileOptions, usage: Usage) -> Result<Tape> {
        // The two runs of a value are different graphs, which would otherwise fuse different multiply-adds.
        let usage = Usage { is_reproducible: usage.is_reproducible || self.recomputes(), ..usage };
        let tape = flatten(self).and_then(|module| primula_cpu::compile(&module, options, &usage));
        tape.map_err(|error| error.within("compile"))
    }

    fn emit<T>(&self, context: &str, back_end: impl FnOnce(&Module) -> Result<T>) -> Result<T> {
        flatten_for_export(self).and_then(|module| back_end(&module)).map_err(|error| error.within(context))
    }

    /// The source of a Rust function that computes this graph. It has no dependencies, and never allocates or panics.
    ///
    /// A scalar is passed by value, and an array as a reference to its elements in row-major order. Several outputs
    /// make a tuple. It needs `std` only for float functions such as `exp` and `sqrt`.
    ///
    /// Pass the function's name, or an [`Interface`]. It is an error if an op has a kernel of ordinary Rust.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let cube = trace([Type::f64([])], |[x]| x * x * x)?;
    /// assert!(cube.grad(&[0])?.to_rust("slope")?.contains("pub fn slope(x0: f64) -> f64"));
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn to_rust(&self, interface: impl Into<Interface>) -> Result<Source> {
        self.emit("to_rust", |module| to_rust(module, &interface.into(), for_rust))
    }

    /// The source of a WGSL function that computes this graph, to paste into a shader.
    ///
    /// A vector of two to four elements is a `vecN`, and any other array is a flat `array`. Several outputs make a
    /// struct. It fails where [`to_rust`](Self::to_rust) does, and also if an op needs `f64` or more than 32 bits of an
    /// integer.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let normal = trace([Type::f32([3])], |[p]| (p * p).sum().sqrt())?.grad(&[0])?;
    /// assert!(normal.to_wgsl("normal")?.starts_with("fn normal(x0: vec3<f32>) -> vec3<f32>"));
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn to_wgsl(&self, interface: impl Into<Interface>) -> Result<Source> {
        self.emit("to_wgsl", |module| to_wgsl(module, &interface.into(), for_wgsl, WgslForm::Function))
    }

    /// A block of WGSL statements that computes this graph, to paste into a function.
    ///
    /// It reads each input by its name, and assigns each output to a `var` of its name that the host has declared.
    /// Their types are the same as in [`to_wgsl`](Self::to_wgsl).
    pub fn to_wgsl_body(&self, interface: impl Into<Interface>) -> Result<Source> {
        self.emit("to_wgsl_body", |module| to_wgsl(module, &interface.into(), for_wgsl, WgslForm::Body))
    }

    /// A whole WGSL compute shader that maps this graph over storage buffers, once in each invocation.
    ///
    /// Group 0 has a binding for each input, then for each output that does not update an input, then for the validity
    /// flags if the interface is [`fallible`](Interface::fallible), and last for any
    /// [`workspace`](Interface::workspace). Each binding holds one value after another, with a bool as a `u32`, except
    /// that all invocations share an input marked as a [`buffer`](Interface::buffer). The length of the first output
    /// decides how many values there are. A workgroup takes 64 of them, and workgroups may span two dimensions.
    pub fn to_wgsl_kernel(&self, interface: impl Into<Interface>) -> Result<Source> {
        self.emit("to_wgsl_kernel", |module| to_wgsl(module, &interface.into(), for_wgsl, WgslForm::Kernel))
    }

    /// A module of StableHLO whose function `main` computes this graph, for XLA and other compilers.
    ///
    /// Its last result is a status of two `i64`s. The first is 0 on success. Otherwise the other results mean nothing: the first counts
    /// from 1 into the messages of the module's attribute `primula.failures`, and the second is the index at fault.
    ///
    /// Pass the module's name, or an [`Interface`]. It is an error if an op has a kernel of ordinary Rust and no
    /// [`stablehlo!`](crate::stablehlo) block, or if the graph has the gradient of a loop with no bound.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let slope = trace([Type::f32([3])], |[x]| x.sin().sum())?.grad(&[0])?;
    /// assert!(slope.to_stablehlo("slope")?.contains("stablehlo.cosine %0 : tensor<3xf32>"));
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn to_stablehlo(&self, interface: impl Into<Interface>) -> Result<Source> {
        let module = self.export("to_stablehlo", &interface.into())?;
        module.check_names().map_err(|error| error.within("to_stablehlo"))?;
        Ok(module.source)
    }

    pub(crate) fn export(&self, context: &str, interface: &Interface) -> Result<StableHlo> {
        self.emit(context, |module| to_stablehlo(module, interface, for_xla))
    }
}
