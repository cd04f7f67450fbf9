//! From a `DType` that is known at run time to a Rust type.

/// Evaluates an expression with an alias for the type that a table gives to a `DType`. The reason says why no
/// other occurs.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident $type:ty),*; $reason:literal) => {
        match $dtype {
            $(primula_ir::DType::$variant => {
                type $T = $type;
                $body
            })*
            _ => unreachable!($reason),
        }
    };
}
pub(crate) use with_type;

/// Evaluates an expression with a type alias for how memory and registers hold a `DType` that is not complex.
macro_rules! with_lane_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::backend::with_type!($dtype, $T => $body;
            Bool u8, I32 i32, I64 i64, U32 u32, F32 f32, F64 f64; "no register is complex")
    };
}
pub(crate) use with_lane_type;
