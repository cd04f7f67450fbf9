//! Vectors of floats, and the math functions on them.
//!
//! Everything here is `#[inline(always)]`. It is compiled for an instruction set only by being inlined
//! into [`with_simd!`], and a call that is left over runs many times slower.

mod coefficients;
mod double_word;
pub(crate) mod exponential;
pub(crate) mod logarithm;
mod pair;
pub(crate) mod special;
pub(crate) mod trigonometric;
mod vector;

pub(crate) use fearless_simd::Level;
pub(crate) use vector::{Float, Vector};

/// Runs `$body`, compiled for the instruction set of `$level`, with `$simd` as the proof of it.
///
/// x86-64 gets AVX2 with FMA, and the baseline. Its two other levels would double the build time.
#[cfg(target_arch = "x86_64")]
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        if let Some($simd) = $level.as_avx2() {
            fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            )
        } else {
            let $simd = $level.as_sse2().expect("SSE2 is part of x86-64");
            fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            )
        }
    };
}

#[cfg(not(target_arch = "x86_64"))]
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        fearless_simd::dispatch!($level, $simd => $body)
    };
}
pub(crate) use with_simd;

/// Whether a fused multiply-add is one instruction.
pub(crate) fn has_fma(level: Level) -> bool {
    #[cfg(target_arch = "x86_64")]
    return level.as_avx2().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    return cfg!(target_arch = "aarch64") && !level.is_fallback();
}
