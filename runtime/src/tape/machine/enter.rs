//! Executable memory, and the jump into it.

#![expect(unsafe_code, reason = "calling emitted code")]

use std::io;

use memmap2::{Mmap, MmapMut};

use super::assembler::Assembler;

/// The code of all the kernels of a tape.
#[derive(Default)]
pub(in crate::tape) struct Executable(Option<Mmap>);

/// Where a function of a frame and a number of rows starts.
#[derive(Clone, Copy)]
pub(super) struct Entry(usize);

impl Executable {
    /// The pages are written, and only then made executable.
    pub(super) fn new(assembler: Assembler) -> io::Result<Self> {
        let code = assembler.finish().ok_or(io::ErrorKind::OutOfMemory)?;
        if code.is_empty() {
            return Ok(Self(None));
        }
        let mut pages = MmapMut::map_anon(code.len())?;
        pages.copy_from_slice(&code);
        Ok(Self(Some(pages.make_exec()?)))
    }
}

impl Entry {
    /// Starts a function, whose code must come next.
    pub fn begin(assembler: &mut Assembler) -> Self {
        Self(assembler.align())
    }
}

/// Calls one of a kernel's functions in the code of its tape, once its frame has the pointers.
#[inline(always)]
pub(super) fn call(executable: &Executable, entry: Entry, frame: &mut [usize], rows: usize) {
    let code = &executable.0.as_deref().unwrap_or_default()[entry.0..];
    // SAFETY: the entry is that of a function with this signature, for a processor with AVX2 and FMA. It touches
    // its frame, and the elements at the positions that it is asked for. `verify` found those to lie in their
    // arrays, and the plan's invariant covers the rest.
    unsafe {
        let function: unsafe extern "sysv64" fn(*mut usize, usize) = std::mem::transmute(code.as_ptr());
        function(frame.as_mut_ptr(), rows);
    }
}
