//! Scratch memory for faer.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};

pub fn with_stack<R>(request: StackReq, work: impl FnOnce(&mut MemStack) -> R) -> R {
    work(MemStack::new(&mut MemBuffer::new(request)))
}
