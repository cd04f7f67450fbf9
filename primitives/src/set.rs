//! The standard set: its rule table, and the modules that export its ops.

use crate::{primitive_set, rules};

macro_rules! standard_set {
    ($($(#[$role:meta])* $Op:ident $function:ident),* $(,)?) => {
        primitive_set! {
            /// The standard ops, over a table of their rules.
            ///
            /// ```
            /// use primula::PrimitiveOpKind;
            ///
            /// let exp = PrimitiveOpKind::from_name("exp").unwrap();
            /// assert_eq!(exp.residual_spec().to_string(), "output(0)");
            /// ```
            pub enum PrimitiveOpKind { $($(#[$role])* rules::$Op),* }
        }

        /// The standard ops: the function and the type of each.
        pub mod ops {
            pub use crate::rules::{$($Op, $function),*};
        }

        /// What it takes to declare and use ops, and the function of every standard op.
        ///
        /// A release may add names. An op that you define or import by name takes precedence over this
        /// glob, so do that in preference to a second glob.
        pub mod prelude {
            #[doc(no_inline)]
            pub use crate::ops::{$($function),*};
            #[doc(no_inline)]
            pub use crate::{
                AnyScalar, Bits, Comparable, Comparison, Complex, DType, Eager, Element, Field, FieldScalar, Graph,
                In, Integer, IntegerScalar, Kind, Lane, Mask, Methods, Structure, Traceable, TracedFn, Tree, Vars, custom_linear_solve, custom_root, debug_gradient, debug_print, find_nans, linear_map, compile, value_and_grad_with_aux, Number, Ordered, OrderedScalar, Out, Parameters, Primitive, Real,
                RealScalar, Result, Scalar, Shape, Shared, Tangent, Tape, Tensor, Type, Value, Var, bail,
                bounded_while_loop, checkpoint, cond, ensure, for_range, grad, hessian, jacfwd, jacrev, jit, jvp, no_grad,
                primitive, primitive_set, scan, trace, value_and_grad, vjp, vmap, while_loop,
            };
        }
    };
}

standard_set! {
    #[role(add)] Add add, #[role(sub)] Sub sub, #[role(neg)] Neg neg, #[role(mul)] Mul mul, #[role(div)] Div div,
    #[role(rem)] Rem rem, #[role(recip)] Recip recip, #[role(integer_pow)] IntegerPow integer_pow,
    #[role(abs)] Abs abs, Sign sign, #[role(floor)] Floor floor, #[role(ceil)] Ceil ceil,
    #[role(round)] Round round, #[role(maximum)] Maximum maximum, #[role(minimum)] Minimum minimum, Clamp clamp,

    Constant constant, #[role(convert)] Convert convert, #[role(stop_gradient)] StopGradient stop_gradient,
    #[role(conj)] Conj conj, #[role(real)] Real real, #[role(imag)] Imag imag,

    #[role(eq)] #[role(less)] Compare compare, #[role(select)] Select select, #[role(and)] And and,
    #[role(or)] Or or, #[role(xor)] Xor xor, #[role(not)] Not not,

    #[role(shl)] Shl shl, #[role(shr)] Shr shr, #[role(clz)] Clz clz, #[role(mul_hi)] MulHi mul_hi,
    MulWide mul_wide, #[role(bitcast)] Bitcast bitcast,

    #[role(exp)] Exp exp, #[role(exp2)] Exp2 exp2, #[role(expm1)] Expm1 expm1, #[role(log)] Log log,
    #[role(log2)] Log2 log2, #[role(log1p)] Log1p log1p, Logaddexp logaddexp, #[role(sqrt)] Sqrt sqrt, Rsqrt rsqrt,
    #[role(hypot)] Hypot hypot, #[role(pow)] Pow pow,

    #[role(sin)] Sin sin, #[role(cos)] Cos cos, #[role(tan)] Tan tan, #[role(asin)] Asin asin,
    #[role(acos)] Acos acos, #[role(atan)] Atan atan, #[role(atan2)] Atan2 atan2, #[role(sinh)] Sinh sinh,
    #[role(cosh)] Cosh cosh, #[role(tanh)] Tanh tanh, SechSquared sech_squared, #[role(asinh)] Asinh asinh,
    #[role(acosh)] Acosh acosh, #[role(atanh)] Atanh atanh,

    #[role(erf)] Erf erf, #[role(erfc)] Erfc erfc,

    Relu relu, Sigmoid sigmoid, Softplus softplus, Silu silu, Gelu gelu, GeluTanh gelu_tanh,

    #[role(iota)] Iota iota, #[role(reshape)] Reshape reshape, ExpandDims expand_dims, Transpose transpose,
    #[role(broadcast)] BroadcastInDim broadcast_in_dim, #[role(slice)] Slice slice, Reverse reverse, Pad pad,
    #[role(concatenate)] Concatenate concatenate,

    ExtractDiag extract_diag, EmbedDiag embed_diag, Tril tril, Triu triu,

    #[role(take)] Take take, IndexAdd index_add, Gather gather, ScatterAdd scatter_add, DynamicSlice dynamic_slice,
    DynamicUpdateSlice dynamic_update_slice,

    Load load, Store store, LoadU8 load_u8, LoadI8 load_i8, StoreU8 store_u8,

    #[role(sum)] ReduceSum reduce_sum, Sum sum, ReduceSumSquares reduce_sum_squares, Mean mean,
    ReduceProd reduce_prod, ReduceMax reduce_max, ReduceMin reduce_min, #[role(argmax)] Argmax argmax,
    Argmin argmin, Cumsum cumsum,

    DotGeneral dot_general, Matmul matmul, Einsum einsum,

    Softmax softmax, LogSoftmax log_softmax, Logsumexp logsumexp, RootMeanSquare root_mean_square, RmsNorm rms_norm,
    LayerNorm layer_norm, StandardDeviation standard_deviation,

    #[role(strong_mul)] StrongMul strong_mul, #[role(strong_div)] StrongDiv strong_div,
}
