//! The standard set: its rule table by family, and the modules that export its ops.

use crate::{primitive_set, rules};

macro_rules! feature {
    (true) => {
        None
    };
    (feature = $name:literal) => {
        Some($name)
    };
}

/// Each family has a name, a `cfg` condition and its ops. Its helpers serve other ops and their rules, so they are in the
/// table but not in the prelude.
macro_rules! standard_set {
    ($(
        $family:literal $condition:tt { $($(#[$role:meta])* $Op:ident $function:ident),* $(,)? }
        $(helpers { $($Helper:ident $helper:ident),* })?
    )*) => {
        primitive_set! {
            /// The standard ops, over a table of their rules.
            ///
            /// ```
            /// use primula::PrimitiveOpKind;
            ///
            /// let exp = PrimitiveOpKind::from_name("exp").unwrap();
            /// assert_eq!(exp.residual_spec().to_string(), "output(0)");
            /// assert_eq!((exp.family(), exp.feature()), ("Exponentials and powers", None));
            /// ```
            pub enum PrimitiveOpKind {
                $($(#[cfg $condition] $(#[$role])* rules::$Op,)* $($(#[cfg $condition] rules::$Helper,)*)?)*
            }
        }

        impl PrimitiveOpKind {
            /// The heading under which the op reference lists the op.
            #[must_use]
            pub fn family(self) -> &'static str {
                match self {
                    $(#[cfg $condition] $(| Self::$Op)* $($(| Self::$Helper)*)? => $family,)*
                }
            }

            /// The Cargo feature that the op needs, if any.
            #[must_use]
            pub fn feature(self) -> Option<&'static str> {
                match self {
                    $(#[cfg $condition] $(| Self::$Op)* $($(| Self::$Helper)*)? => feature! $condition,)*
                }
            }
        }

        /// The standard ops: the function and the type of each.
        pub mod ops {
            $(#[cfg $condition] pub use crate::rules::{$($Op, $function,)* $($($Helper, $helper,)*)?};)*
            pub use crate::rules::{masked_select, nonzero, random_key, split, split_into, truncate, unique};
        }

        /// What it takes to declare and use ops, and the functions of the standard ops.
        ///
        /// A release may add names. An op that you define or import by name takes precedence over this
        /// glob, so do that in preference to a second glob.
        pub mod prelude {
            $(#[cfg $condition] #[doc(no_inline)] pub use crate::ops::{$($function),*};)*
            #[doc(no_inline)]
            pub use crate::ops::{masked_select, nonzero, random_key, split, split_into, truncate, unique};
            #[doc(no_inline)]
            pub use crate::{
                AnyScalar, Bits, Comparable, Comparison, Compiled, Complex, DType, Eager, Element, Field, FieldScalar, Graph, In,
                Integer, IntegerScalar, Jit, Kind, Lane, Mask, Methods, Number, Ordered, OrderedScalar, Out, Parameters,
                Primitive, Real, RealScalar, Result, Scalar, Shape, Shared, Structure, Tangent, Tape, Tensor, Traceable,
                TracedFn, Tree, Type, Value, Var, Vars, bail, bounded_while_loop, checkpoint, compile, cond,
                custom_linear_solve, custom_root, debug_gradient, debug_print, ensure, find_nans, for_range, grad,
                hessian, jacfwd, jacrev, jit, jvp, linear_map, no_grad, primitive, primitive_set, scan, trace,
                value_and_grad, value_and_grad_with_aux, vjp, vmap, while_loop,
            };
        }
    };
}

standard_set! {
    "Arithmetic" (true) {
        #[role(add)] Add add, #[role(sub)] Sub sub, #[role(neg)] Neg neg, #[role(mul)] Mul mul, #[role(div)] Div div,
        #[role(rem)] Rem rem, #[role(recip)] Recip recip, #[role(integer_pow)] IntegerPow integer_pow,
        #[role(abs)] Abs abs, Sign sign, #[role(floor)] Floor floor, #[role(ceil)] Ceil ceil, #[role(round)] Round round,
        #[role(maximum)] Maximum maximum, #[role(minimum)] Minimum minimum, Clamp clamp,
        #[role(strong_mul)] StrongMul strong_mul, #[role(strong_div)] StrongDiv strong_div,
    }
    "Element types" (true) {
        Constant constant, Full full, #[role(convert)] Convert convert, #[role(stop_gradient)] StopGradient stop_gradient,
        #[role(conj)] Conj conj, #[role(real)] Real real, #[role(imag)] Imag imag,
    }
    "Logic and bits" (true) {
        #[role(eq)] #[role(less)] Compare compare, #[role(select)] Select select, #[role(and)] And and,
        #[role(or)] Or or, #[role(xor)] Xor xor, #[role(not)] Not not, #[role(shl)] Shl shl, #[role(shr)] Shr shr,
        #[role(clz)] Clz clz, #[role(mul_hi)] MulHi mul_hi, MulWide mul_wide, #[role(bitcast)] Bitcast bitcast,
    }
    "Exponentials and powers" (true) {
        #[role(exp)] Exp exp, #[role(exp2)] Exp2 exp2, #[role(expm1)] Expm1 expm1, #[role(log)] Log log,
        #[role(log2)] Log2 log2, #[role(log10)] Log10 log10, #[role(log1p)] Log1p log1p, Xlogy xlogy, Logaddexp logaddexp,
        #[role(sqrt)] Sqrt sqrt, Rsqrt rsqrt, #[role(cbrt)] Cbrt cbrt, #[role(hypot)] Hypot hypot, #[role(pow)] Pow pow,
    }
    "Circular and hyperbolic functions" (true) {
        #[role(sin)] Sin sin, #[role(cos)] Cos cos, #[role(tan)] Tan tan, #[role(asin)] Asin asin,
        #[role(acos)] Acos acos, #[role(atan)] Atan atan, #[role(atan2)] Atan2 atan2, #[role(sinh)] Sinh sinh,
        #[role(cosh)] Cosh cosh, #[role(tanh)] Tanh tanh, SechSquared sech_squared, #[role(asinh)] Asinh asinh,
        #[role(acosh)] Acosh acosh, #[role(atanh)] Atanh atanh,
    }
    "Special functions" (true) {
        #[role(erf)] Erf erf, #[role(erfc)] Erfc erfc, Erfcx erfcx, Erfinv erfinv, LogNdtr log_ndtr, Ndtri ndtri,
        Lgamma lgamma, Digamma digamma, Polygamma polygamma, Gammainc gammainc, I0e i0e, I1e i1e,
    }
    "Shapes and views" (true) {
        #[role(iota)] Iota iota, #[role(reshape)] Reshape reshape, ExpandDims expand_dims, Transpose transpose, SwapAxes swap_axes,
        #[role(broadcast)] BroadcastInDim broadcast_in_dim, #[role(slice)] Slice slice, Reverse reverse, Pad pad,
        #[role(concatenate)] Concatenate concatenate, Stack stack, Roll roll,
        Eye eye, ExtractDiag extract_diag, EmbedDiag embed_diag, Tril tril, Triu triu,
    }
    "Indexing and buffers" (true) {
        #[role(take)] Take take, IndexAdd index_add, Gather gather, ScatterAdd scatter_add,
        #[role(dynamic_slice)] DynamicSlice dynamic_slice, #[role(update_slice)] DynamicUpdateSlice dynamic_update_slice,
        Load load, Store store, LoadU8 load_u8, LoadI8 load_i8, StoreU8 store_u8,
    } helpers { DynamicAddSlice dynamic_add_slice }
    "Reductions" (true) {
        #[role(sum)] ReduceSum reduce_sum, Sum sum, ReduceSumSquares reduce_sum_squares, Mean mean,
        ReduceProd reduce_prod, ReduceMax reduce_max, ReduceMin reduce_min, #[role(argmax)] Argmax argmax,
        Argmin argmin, Norm norm, Var var, Std std,
    }
    "Order and scans" (true) {
        Sort sort, Argsort argsort, TopK top_k, Searchsorted searchsorted,
        Cumsum cumsum, Cumprod cumprod, Cummax cummax, Cumlogsumexp cumlogsumexp,
    } helpers { LinearRecurrence linear_recurrence, ScaledRecurrence scaled_recurrence }
    "Contractions" (true) { DotGeneral dot_general, Matmul matmul, Einsum einsum }
    "Windows" (true) { Windows windows, Conv conv, MaxPool max_pool, AvgPool avg_pool } helpers { StrongConv strong_conv }
    "Neural networks" (true) {
        Relu relu, Sigmoid sigmoid, Softplus softplus, Silu silu, Gelu gelu, GeluTanh gelu_tanh,
        Softmax softmax, LogSoftmax log_softmax, Logsumexp logsumexp, RootMeanSquare root_mean_square, RmsNorm rms_norm,
        LayerNorm layer_norm, OneHot one_hot, CrossEntropy cross_entropy, Attention attention,
    } helpers { StandardDeviation standard_deviation }
    "Random numbers" (true) {
        RandomSplit random_split, RandomFoldIn random_fold_in, RandomBits random_bits, RandomUniform random_uniform,
        RandomNormal random_normal, RandomBernoulli random_bernoulli, RandomCategorical random_categorical,
        RandomPermutation random_permutation,
    }
    "Fourier transforms" (feature = "fft") {
        Fft fft, Ifft ifft, Rfft rfft, Irfft irfft, Fftn fftn, Ifftn ifftn, Rfftn rfftn, Irfftn irfftn,
    }
    "Linear algebra" (feature = "linalg") {
        Solve solve, TrySolve try_solve, TriangularSolve triangular_solve, Inv inv, Lstsq lstsq, Pinv pinv,
        Det det, Slogdet slogdet, Cholesky cholesky, TryCholesky try_cholesky, Lu lu, Qr qr,
        Eigh eigh, Eigvalsh eigvalsh, Svd svd, Svdvals svdvals, Eig eig, Eigvals eigvals,
        Expm expm, HermitianPower hermitian_power, HermitianLog hermitian_log,
    } helpers {
        LuFactor lu_factor, LuSolve lu_solve, Substitution substitution, Cofactors cofactors,
        ExpmFrechet expm_frechet, GuardTies guard_ties, GuardCurvature guard_curvature
    }
}
