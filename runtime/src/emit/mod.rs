//! Prints a graph as source code.
//!
//! The caller's [`interface`] is checked into a [`signature`], and the graph becomes a [`schedule`](crate::schedule), with [`formulas`] for what the target
//! lacks. [`naming`] picks the registers that get a name, and the [`printer`] writes the statements, in the words of
//! [`rust`] or [`wgsl`]. A [`shader`] has one of three frames around those.

mod expression;
mod formulas;
mod interface;
mod keywords;
mod naming;
mod printer;
mod rust;
mod shader;
mod signature;
mod source;
mod wgsl;

pub use self::interface::Interface;
use self::shader::Frame;
pub use self::source::Source;
use crate::error::Result;
use crate::graph::Graph;

impl Graph {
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
        rust::function(self, &interface.into()).map_err(|error| error.within("to_rust"))
    }

    /// The source of a WGSL function that computes this graph, to paste into a shader.
    ///
    /// A vector of two to four elements is a `vecN`, and any other array is a flat `array`. Several outputs make a
    /// struct. Beyond the errors of [`to_rust`](Self::to_rust), it is one if an op needs `f64`, or more than 32 bits
    /// of an integer.
    ///
    /// ```
    /// # use primula::prelude::*;
    /// let normal = trace([Type::f32([3])], |[p]| (p * p).sum().sqrt())?.grad(&[0])?;
    /// assert!(normal.to_wgsl("normal")?.starts_with("fn normal(x0: vec3<f32>) -> vec3<f32>"));
    /// # Ok::<(), primula::Error>(())
    /// ```
    pub fn to_wgsl(&self, interface: impl Into<Interface>) -> Result<Source> {
        shader::shader(self, &interface.into(), Frame::Function).map_err(|error| error.within("to_wgsl"))
    }

    /// A block of WGSL statements that computes this graph, to paste into a function.
    ///
    /// It reads each input by its name, and assigns each output to a `var` of its name that the host has declared. They
    /// have the types that they have in [`to_wgsl`](Self::to_wgsl).
    pub fn to_wgsl_body(&self, interface: impl Into<Interface>) -> Result<Source> {
        shader::shader(self, &interface.into(), Frame::Body).map_err(|error| error.within("to_wgsl_body"))
    }

    /// A whole WGSL compute shader that maps this graph over storage buffers, once in each invocation.
    ///
    /// Group 0 has a binding for each input, then for each output that does not update one, then for the validity
    /// flags if it is [`fallible`](Interface::fallible), and last for any [`workspace`](Interface::workspace). Each holds one value after another, with a bool as a `u32`,
    /// except that an input marked as a [`buffer`](Interface::buffer) is shared by all. The length of the first output
    /// decides how many values there are. A workgroup takes 64 of them, and workgroups may span two dimensions.
    pub fn to_wgsl_kernel(&self, interface: impl Into<Interface>) -> Result<Source> {
        shader::shader(self, &interface.into(), Frame::Kernel).map_err(|error| error.within("to_wgsl_kernel"))
    }
}
