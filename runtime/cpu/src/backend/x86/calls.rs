//! The functions that emitted code calls. None of them unwinds.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use primula_ir::prelude::*;
use primula_ir::{Instr, Program, Reg};

use crate::backend::words;
use crate::memory::Literals;

/// The context that a scalar kernel passes to [`evaluate`].
pub(super) struct Callback<'a> {
    pub program: &'a Program,
    pub literals: &'a mut Literals,
    /// The first error. After it the kernel runs to its end on garbage values, but calls no more user code.
    pub error: Option<Error>,
}

/// The most words that an instruction can take or give: twelve complex numbers.
pub(super) const EXCHANGE_WORDS: usize = 24;

pub(super) extern "sysv64" fn evaluate(
    callback: &mut Callback<'_>,
    reg: u32,
    exchange: &mut [u64; EXCHANGE_WORDS],
) {
    let (program, reg) = (callback.program, Reg::new(reg as usize));
    if callback.error.is_some() {
        return;
    }
    match words::evaluate(program, reg, exchange, callback.literals) {
        Err(error) => callback.error = Some(error),
        Ok(results) => {
            let dtypes = match &program.instrs[reg] {
                (Instr::Result { call, .. }, _) => &program.calls[*call as usize].results[..],
                (_, dtype) => std::slice::from_ref(dtype),
            };
            for ((word, value), &dtype) in exchange.iter_mut().zip(results).zip(dtypes) {
                *word = value.to_word(dtype);
            }
        }
    }
}

/// Replaces the results in the lanes of a mask by a function of the arguments. The exchange area holds the results, the mask
/// and the arguments, in registers of `N` words.
#[expect(improper_ctypes_definitions, reason = "emitted code only passes the function on")]
pub(super) extern "sysv64" fn rare<const N: usize>(
    vectors: &mut [[u64; N]; 3],
    function: fn(f64) -> f64,
    is_single: bool,
) {
    fn replace<T: Pod + PartialEq>([results, mask, arguments]: [&mut [u64]; 3], function: impl Fn(T) -> T) {
        let lanes = cast_slice_mut::<_, T>(results).iter_mut().zip(cast_slice::<_, T>(mask));
        for ((result, chosen), &x) in lanes.zip(cast_slice(arguments)) {
            *result = if *chosen == T::zeroed() { *result } else { function(x) };
        }
    }

    let vectors = vectors.each_mut().map(|words| &mut words[..]);
    if is_single { replace(vectors, |x: f32| function(x.into()) as f32) } else { replace(vectors, function) }
}
