//! From a `DType` that is known at run time to a Rust type.

/// Evaluates `$body` with `$T` aliased to the Rust type listed for `$dtype`. `$reason` says why no other type occurs.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr; $($($variant:ident)|+ $type:ty),*; $reason:literal) => {
        match $dtype {
            $($(primula_ir::DType::$variant)|+ => {
                type $T = $type;
                $body
            })*
            _ => unreachable!($reason),
        }
    };
}
pub(crate) use with_type;

/// Evaluates `$body` with `$T` aliased to the type that represents a non-complex `DType` in memory and registers.
macro_rules! with_lane_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::backend::with_type!($dtype, $T => $body;
            Bool u8, I32 i32, I64 i64, U32 u32, F32 f32, F64 f64; "no register is complex")
    };
}
pub(crate) use with_lane_type;
