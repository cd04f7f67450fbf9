//! Runs functions on XLA, through a PJRT plugin that is loaded at run time. `docs/xla.md` says where to get one.
//!
//! ```no_run
//! use primula::prelude::*;
//!
//! let client = primula::xla::Client::new()?;
//! let x = Tensor::from([0.5_f32, -1.0]);
//! let slopes = client.compile(&x, |x| grad(x, |x| x.tanh().sum()))?;
//! println!("{}", slopes.run(&x)?);
//! # Ok::<(), primula::Error>(())
//! ```

pub use primula_runtime::xla::{Array, ClientOptions, Executable, Stored};

/// A connection to the devices of a PJRT plugin, which compiles functions and holds arrays. Clones share it.
pub type Client = primula_runtime::xla::Client<crate::PrimitiveOpKind>;
