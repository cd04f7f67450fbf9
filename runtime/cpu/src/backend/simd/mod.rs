//! SIMD math. `exponential`, `logarithm`, `trigonometric` and `special` are written once against the [`Vector`] trait,
//! with help from `double_word`. `vector`, `pair` and `scalar` implement the trait.
//!
//! All vector code here is `#[inline(always)]`. Code is compiled for an instruction set only by being inlined into
//! [`with_simd!`], so a call that is not inlined runs many times slower.

mod double_word;
pub(crate) mod exponential;
pub(crate) mod logarithm;
mod pair;
mod scalar;
pub(crate) mod special;
pub(crate) mod trigonometric;
mod vector;

pub(crate) use fearless_simd::Level;
pub(crate) use scalar::ScalarMath;
pub(crate) use vector::{Float, Packed, Vector};
#[cfg(target_arch = "x86_64")]
pub(crate) use vector::{VectorOperand, horner, methods};

/// Runs `$body`, compiled for the instruction set of `$level`, with `$simd` bound to that set's token.
///
/// x86-64 gets AVX2 with FMA, and the baseline. Its two other levels would double the build time.
/// The baseline may be given a body of its own.
#[cfg(target_arch = "x86_64")]
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        $crate::backend::simd::with_simd!($level, $simd => $body, sse2 => $body)
    };
    ($level:expr, $simd:ident => $body:expr, sse2 => $baseline:expr) => {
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
                || $baseline,
            )
        }
    };
}

#[cfg(not(target_arch = "x86_64"))]
macro_rules! with_simd {
    ($level:expr, $simd:ident => $body:expr $(, sse2 => $baseline:expr)?) => {
        fearless_simd::dispatch!($level, $simd => $body)
    };
}
pub(crate) use with_simd;

/// Like [`with_simd!`], but also for AVX-512. It is for the few loops that only arithmetic limits.
macro_rules! with_widest_simd {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level {
            #[cfg(target_arch = "x86_64")]
            level if let Some($simd) = level.as_avx512() => fearless_simd::Simd::vectorize(
                $simd,
                #[inline(always)]
                || $body,
            ),
            level => $crate::backend::simd::with_simd!(level, $simd => $body),
        }
    };
}

pub(crate) use with_widest_simd;

/// Asks for a cache line, which need not exist. Processors other than x86-64 are left to their own prefetchers.
#[inline(always)]
pub(crate) fn prefetch(simd: impl fearless_simd::Simd, address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    {
        fearless_simd::kernel!(
            #[inline(always)]
            fn fetch(_sse2: Sse2, address: *const u8) {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
            }
        );
        if let Some(sse2) = simd.level().as_sse2() {
            fetch(sse2, address);
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (simd, address);
}

/// Evaluates `$body` with `$f` bound to the vector form of a [`Math`](primula_ir::Math) function.
macro_rules! with_function {
    ($function:expr, $f:ident => $body:expr) => {
        $crate::backend::simd::with_function!(@arms $function, $f, $body;
            Exp exponential::exp, Exp2 exponential::exp2, Expm1 exponential::expm1, Tanh exponential::tanh,
            Log logarithm::ln, Log2 logarithm::log2, Log1p logarithm::ln_1p, Erf special::erf, Erfc special::erfc,
            Sin trigonometric::sin, Cos trigonometric::cos, Tan trigonometric::tan, Atan trigonometric::atan)
    };
    (@arms $function:expr, $f:ident, $body:expr; $($variant:ident $module:ident::$name:ident),*) => {
        match $function {
            $(primula_ir::Math::$variant => {
                use $crate::backend::simd::$module::$name as $f;
                $body
            })*
        }
    };
}
pub(crate) use with_function;

/// Whether a fused multiply-add is one instruction.
pub(crate) fn has_fma(level: Level) -> bool {
    #[cfg(target_arch = "x86_64")]
    return level.as_avx2().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    return cfg!(target_arch = "aarch64") && !level.is_fallback();
}
