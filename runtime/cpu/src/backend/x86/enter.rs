//! The code of a tape, and the jump into it.

#![expect(unsafe_code, reason = "calling emitted code")]

use std::io;

use super::assembler::Assembler;
use super::pages::Pages;

/// The code of all the kernels of a tape.
#[derive(Default)]
pub(crate) struct Executable(Option<Pages>);

/// The offset of a kernel function, whose arguments are a frame and a row count.
#[derive(Clone, Copy)]
pub(super) struct Entry(usize);

impl Executable {
    pub(super) fn new(assembler: Assembler) -> io::Result<Self> {
        let code = assembler.finish().ok_or(io::ErrorKind::OutOfMemory)?;
        (!code.is_empty()).then(|| Pages::new(&code)).transpose().map(Self)
    }
}

impl Entry {
    /// Starts a function, whose code must come next.
    pub fn begin(assembler: &mut Assembler) -> Self {
        Self(assembler.align())
    }
}

/// Calls a kernel function in its tape's code. The frame must already hold its pointers. Only some functions have a meaningful result.
#[inline(always)]
pub(super) fn call(executable: &Executable, entry: Entry, frame: &mut [usize], rows: usize) -> usize {
    let pages = executable.0.as_ref().filter(|pages| entry.0 < pages.len());
    let pages = pages.expect("a kernel is in the code of its tape");
    // SAFETY: the entry is that of a function with this signature, for a processor with AVX2 and FMA. It touches
    // its frame, and the elements at the positions that it is asked for. `verify` found those to lie in their
    // arrays, a schedule checks its own offsets, and the plan's invariant covers the rest.
    unsafe {
        let function: unsafe extern "sysv64" fn(*mut usize, usize) -> usize =
            std::mem::transmute(pages.start().add(entry.0));
        function(frame.as_mut_ptr(), rows)
    }
}
