//! Runs functions on XLA. A `client` compiles a closure to an `executable`, whose inputs and outputs are tensors or each an `array` on
//! the devices.

mod array;
mod client;
mod executable;

pub use self::array::Array;
pub use self::client::{Client, ClientOptions};
pub use self::executable::{Executable, Stored};
