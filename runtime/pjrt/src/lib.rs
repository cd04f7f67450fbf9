//! A safe binding to the few calls of PJRT's C API that Primula needs. Users depend on `primula`, with the feature `xla`.
//!
//! `abi` has the layouts of the calls' arguments, and `plugin` loads a library and makes the calls. A `client` owns the devices. Each
//! `buffer` and `executable` keeps its client alive, so they can be dropped in any order.

mod abi;
mod buffer;
mod client;
mod executable;
mod plugin;

pub use self::buffer::Buffer;
pub use self::client::Client;
pub use self::executable::Executable;
