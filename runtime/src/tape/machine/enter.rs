//! The jump into emitted code.

#![expect(unsafe_code, reason = "calling emitted code")]

/// Calls one of a kernel's functions, once its frame has the pointers.
#[inline(always)]
pub(super) fn call(code: &[u8], entry: usize, frame: &mut [usize], rows: usize) {
    // SAFETY: the entry is that of a function with this signature, for a processor with AVX2 and FMA. It touches
    // its frame, and the elements at the positions that it is asked for. Those were checked to lie in their
    // arrays when the step was built, and the plan's invariant covers the rest.
    unsafe {
        let function: unsafe extern "sysv64" fn(*mut usize, usize) =
            std::mem::transmute(code[entry..].as_ptr());
        function(frame.as_mut_ptr(), rows);
    }
}
