//! The code of a tape, and the jump into it.

#![expect(unsafe_code, reason = "calling emitted code")]

use std::io;
use std::sync::{Arc, OnceLock, Weak};

use super::assembler::Assembler;
use super::pages::Pages;

/// The code that was assembled for one tape. It is empty until that tape is complete.
#[derive(Default)]
pub(super) struct Executable(OnceLock<Pages>);

/// The offset of a function in its executable.
#[derive(Clone, Copy)]
pub(super) struct Entry(usize);

/// A kernel function, whose arguments are a frame and a row count.
#[derive(Clone)]
pub(super) struct Function<E = Arc<Executable>> {
    executable: E,
    entry: Entry,
    pub frame_bytes: usize,
}

impl Executable {
    pub fn load(&self, assembler: Assembler) -> io::Result<()> {
        let code = assembler.finish().ok_or(io::ErrorKind::OutOfMemory)?;
        if !code.is_empty() {
            assert!(self.0.set(Pages::new(&code)?).is_ok(), "an executable is loaded once");
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.0.get().map_or(0, Pages::len)
    }
}

impl Entry {
    /// Starts a function, whose code must come next.
    pub fn begin(assembler: &mut Assembler) -> Self {
        Self(assembler.align())
    }
}

impl Function {
    pub fn new(executable: &Arc<Executable>, entry: Entry, frame_bytes: usize) -> Self {
        Self { executable: executable.clone(), entry, frame_bytes }
    }

    pub fn downgrade(&self) -> Function<Weak<Executable>> {
        Function {
            executable: Arc::downgrade(&self.executable),
            entry: self.entry,
            frame_bytes: self.frame_bytes,
        }
    }

    /// The frame must already hold its pointers and parameters. Only some functions have a meaningful result.
    #[inline(always)]
    pub fn call(&self, frame: &mut [usize], rows: usize) -> usize {
        let pages = self.executable.0.get().filter(|pages| self.entry.0 < pages.len());
        let pages = pages.expect("a function runs only after its code is loaded");
        // SAFETY: the entry is that of a function with this signature, for this processor. It touches
        // its frame, and the elements at the positions that it is asked for. `verify` found those to lie in their
        // arrays, a schedule checks its own offsets, and the plan's invariant covers the rest.
        unsafe {
            let function: unsafe extern "sysv64" fn(*mut usize, usize) -> usize =
                std::mem::transmute(pages.start().add(self.entry.0));
            function(frame.as_mut_ptr(), rows)
        }
    }
}

impl Function<Weak<Executable>> {
    pub fn is_alive(&self) -> bool {
        self.executable.strong_count() > 0
    }

    pub fn upgrade(&self) -> Option<Function> {
        Some(Function {
            executable: self.executable.upgrade()?,
            entry: self.entry,
            frame_bytes: self.frame_bytes,
        })
    }
}
