//! A sample call of every standard op, for the tests that must hold for them all.

use primula::PrimitiveOpKind;
use primula::ops::{
    cofactors, dynamic_add_slice, expm_frechet, guard_curvature, guard_ties, linear_recurrence, lu_factor,
    lu_solve, scaled_recurrence, standard_deviation, strong_conv, substitution,
};
use primula::prelude::*;

use crate::support::*;

pub struct Sample {
    pub op: PrimitiveOpKind,
    /// The shape of each input. Indices and conditions are constants inside `call`.
    pub shapes: Vec<Shape>,
    /// The element type is for ops that have no input.
    pub call: fn(&[Var], DType) -> Result<Var>,
}

impl Sample {
    pub fn graph(&self, dtype: DType) -> Result<Graph> {
        self.graph_for(&self.shapes, dtype)
    }

    pub fn graph_for(&self, shapes: &[Shape], dtype: DType) -> Result<Graph> {
        trace(Vec::from_iter(shapes.iter().map(|shape| Type::new(dtype, shape))), |inputs| {
            (self.call)(&inputs, dtype)
        })
    }

    /// Distinct values inside the op's domain and away from its kinks, which `seed` varies.
    pub fn tensors(&self, types: Vec<Type>, seed: usize) -> Vec<Tensor> {
        let least = if self.op == PrimitiveOpKind::Acosh { 1.2 } else { 0.15 };
        let tensors = types.iter().enumerate().map(|(input, ty)| {
            let fraction = |at: usize, step: f64| ((at + 37 * input + 101 * seed + 1) as f64 * step).fract();
            let scale = if ty.dtype().is_differentiable() { 0.7 } else { 9.0 };
            // A heavy diagonal makes a matrix positive definite, and keeps its eigenvalues apart.
            let diagonal = |at: usize| match ty.shape()[..] {
                [.., rows, columns]
                    if self.op.feature() == Some("linalg") && at / columns % rows == at % columns =>
                {
                    1.0 + 0.7 * (at % columns) as f64
                }
                _ => 0.0,
            };
            tabulate(ty, |at| {
                Complex::new(
                    least + scale * fraction(at, 0.618_034) + diagonal(at),
                    fraction(at, 0.414_214) - 0.5,
                )
            })
        });
        tensors.collect()
    }
}

fn indices(shape: impl Into<Shape>, elements: &[i64]) -> Tensor {
    Tensor::new(shape, elements.to_vec()).unwrap()
}

fn same_size(dtype: DType) -> DType {
    match dtype {
        DType::I64 | DType::F64 => DType::I64,
        _ => DType::U32,
    }
}

/// The results of an op as one value. Several are flattened and joined.
pub trait Joined {
    fn joined(self) -> Var;
}

impl<T: Vars> Joined for T {
    fn joined(self) -> Var {
        match self.leaves()[..] {
            [only] => only,
            ref all => concatenate(Vec::from_iter(all.iter().map(|x| reshape(x, [x.shape().size()]))), 0),
        }
    }
}

pub fn samples() -> Vec<Sample> {
    let mut samples = Vec::new();
    macro_rules! samples {
        ($($($op:ident),+: $inputs:tt $arguments:tt;)*) => { $($(samples!(@one $op $inputs $arguments);)+)* };
        (@one $op:ident [$($input:ident $shape:expr),*] ($($argument:expr),*)) => {
            samples.push(Sample {
                op: PrimitiveOpKind::from_name(stringify!($op)).unwrap(),
                shapes: vec![$($shape.into()),*],
                call: |inputs, _| {
                    let [$($input),*] = inputs.try_into().unwrap();
                    Ok($op($($argument),*).joined())
                },
            })
        };
    }

    samples! {
        neg, recip, abs, sign, floor, ceil, round, stop_gradient, conj, real, imag, not, clz, sum: [x [2, 3]] (x);
        exp, exp2, expm1, log, log2, log1p, sqrt, rsqrt, erf, erfc: [x [5]] (x);
        sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, sech_squared, asinh, acosh, atanh: [x [5]] (x);
        relu, sigmoid, softplus, silu, gelu, gelu_tanh: [x [5]] (x);
        add, sub, mul, div, rem, pow, maximum, minimum, and, or, xor: [a [2, 3], b [2, 1]] (a, b);
        shl, shr, mul_hi: [a [2, 3], b [2, 1]] (a, b);
        bitcast: [x [3]] (x, same_size(x.dtype()));
        load, load_u8, load_i8: [x [3]] (x, indices([2, 2], &[2, -1, 0, 12]));
        store, store_u8: [x [3], value []] (x, 2, value);
        atan2, hypot, logaddexp, strong_mul, strong_div: [a [3], b [2, 1]] (a, b);
        clamp: [x [2, 3], low [3], high []] (x, low, high);
        compare: [a [3], b []] (a, b, Comparison::Eq);
        select: [a [2, 3], b []] (Tensor::from(vec![true, false, true]), a, b);
        integer_pow: [x [3]] (x, 3);
        convert: [x [3]] (x, DType::C64);
        reshape: [x [2, 3]] (x, [3, 2]);
        expand_dims: [x [2, 3]] (x, 1);
        transpose: [x [2, 3, 4]] (x, [2, 0, 1]);
        swap_axes: [x [2, 3, 4]] (x, 0, 2);
        broadcast_in_dim: [x [3, 1, 2]] (x, [2, 2, 4, 3], [3, 1, 0]);
        slice: [x [3, 6]] (x, [1, 0], [3, 5], [1, 2]);
        reverse: [x [2, 3]] (x, [1]);
        pad: [x [3, 4]] (x, [-1, 2], [1, -2], [1, 2]);
        concatenate: [a [2, 3], b [2, 1]] ([a, b], 1);
        extract_diag: [x [4, 2, 3]] (x, 0, 2);
        embed_diag: [x [3, 2]] (x, 0, 1);
        tril, triu: [x [2, 3, 4]] (x, 1);
        take: [x [2, 3]] (x, indices([2, 2], &[2, 0, 2, 2]), 1);
        index_add: [x [2, 3], updates [2, 2]] (x, indices([2], &[1, 1]), updates, 1);
        gather: [x [2, 3]] (x, indices([2, 2], &[2, 2, 0, 1]), 1);
        scatter_add: [x [2, 3], updates [2, 2]] (x, indices([2, 2], &[2, 2, 0, 1]), updates, 1);
        dynamic_slice: [x [3, 4]] (x, indices([2], &[-1, 7]), [2, 2]);
        dynamic_update_slice: [x [3, 4], update [2, 2]] (x, update, indices([2], &[1, 1]));
        reduce_sum, reduce_sum_squares, mean, reduce_prod, reduce_max, reduce_min: [x [2, 2, 3]] (x, [2, 0]);
        argmax, argmin, cumsum, softmax, log_softmax, logsumexp: [x [3, 2]] (x, 0);
        root_mean_square, rms_norm, layer_norm, standard_deviation: [x [4, 2]] (x, 0, 0.01);
        dot_general: [a [2, 3, 4], b [3, 2, 2]] (a, b, [(1, 0)], [(0, 2)]);
        matmul: [a [2, 1, 2, 3], b [3, 3, 2]] (a, b);
        einsum: [a [2, 3, 3], b [3, 4], c [4, 2]] ([a, b, c], "ijj,jk,ki->ki");
        log10, cbrt, erfcx, erfinv, log_ndtr, ndtri, lgamma, digamma, i0e, i1e: [x [5]] (x);
        xlogy, gammainc: [a [3], b [2, 1]] (a, b);
        polygamma: [x [3]] (x, 2);
        stack: [a [2, 3], b [2, 3]] ([a, b], 1);
        roll: [x [2, 3]] (x, -1, 1);
        norm, fftn, ifftn, rfftn: [x [2, 2, 3]] (x, [2, 0]);
        var, std: [x [2, 2, 3]] (x, [2, 0], 1);
        sort, argsort, cumprod, cummax, cumlogsumexp, fft, ifft, rfft: [x [5, 2]] (x, 0);
        top_k, irfft: [x [2, 4]] (x, 3, 1);
        irfftn: [x [2, 3]] (x, 4, [0, 1]);
        searchsorted: [sorted [5], x [2, 2]] (sorted, x);
        linear_recurrence: [a [5, 2], b [5, 2]] (a, b, 0);
        scaled_recurrence: [a [3], b [3]] (a, b, indices([3], &[2, -1, 0]), indices([3], &[1, 0, -3]), 0);
        dynamic_add_slice: [x [3, 4], update [2, 2]] (x, update, indices([2], &[1, 5]));
        strong_conv: [x [2, 4, 5], w [2, 2, 3]] (x, w, [2], [1], 2);
        windows: [x [2, 7]] (x, 1, 3, 1, 2);
        conv: [x [2, 4, 5], w [2, 2, 3]] (x, w, [2], [(1, 0)], [1], 2);
        max_pool, avg_pool: [x [2, 5]] (x, [3], [2], [(1, 1)]);
        one_hot: [indices [2]] (indices, DType::F32, 12);
        cross_entropy: [logits [2, 3]] (logits, indices([2], &[2, 0]));
        attention: [q [2, 2, 3], k [3, 3], v [3, 2]] (q, k, v, true);
        random_split, random_permutation: [key [2]] (key, 3);
        random_fold_in: [data []] (random_key(1), data);
        random_bernoulli: [p [3]] (random_key(1), p, [2, 3]);
        random_categorical: [logits [2, 3]] (random_key(1), logits, 1);
        inv, slogdet, cholesky, try_cholesky, cofactors, expm, hermitian_log: [a [2, 3, 3]] (a);
        det, eigh, eigvalsh, eig, eigvals: [a [4, 4]] (a);
        pinv, lu, svd: [a [2, 3, 2]] (a);
        qr, lu_factor, svdvals: [a [2, 3]] (a);
        solve, try_solve: [a [2, 1, 3, 3], b [2, 3, 1]] (a, b);
        lstsq: [a [3, 2], b [3]] (a, b);
        triangular_solve: [a [3, 3], b [2, 3, 2]] (a, b, false, false);
        lu_solve: [a [3, 3], b [3, 2]] (a, b, true, true);
        substitution: [a [3, 3], b [3, 2]] (a, b, true, true, true, true);
        hermitian_power: [a [3, 3]] (a, -0.5);
        expm_frechet: [a [2, 2], e [2, 2]] (a, e);
        guard_curvature: [x [2], values [2]] (x, values, indices([2], &[0, 0]));
        guard_ties: [values [2], vectors [3, 2]] (values, vectors, indices([2], &[0, 0]));
    }
    samples.push(Sample {
        op: PrimitiveOpKind::MulWide,
        shapes: vec![[3].into(), [].into()],
        call: |inputs, _| Ok(concatenate(<[_; 2]>::from(mul_wide(inputs[0] * (1 << 29), inputs[1])), 0)),
    });
    let nullary = |op, call| Sample { op, shapes: Vec::new(), call };
    samples.push(nullary(PrimitiveOpKind::Constant, |_, dtype| Ok(Var::lift(constant(dtype, 1.0)))));
    samples.push(nullary(PrimitiveOpKind::Iota, |_, dtype| Ok(Var::lift(iota(dtype, [2, 3], 1)))));
    samples.push(nullary(PrimitiveOpKind::Full, |_, dtype| Ok(Var::lift(full(dtype, [2, 3], 1.0)))));
    samples.push(nullary(PrimitiveOpKind::Eye, |_, dtype| Ok(Var::lift(eye(dtype, 3)))));
    samples.push(nullary(PrimitiveOpKind::RandomBits, |_, dtype| {
        Ok(Var::lift(random_bits(random_key(1), dtype, [3])))
    }));
    samples.push(nullary(PrimitiveOpKind::RandomUniform, |_, dtype| {
        Ok(Var::lift(random_uniform(random_key(1), dtype, [3])))
    }));
    samples.push(nullary(PrimitiveOpKind::RandomNormal, |_, dtype| {
        Ok(Var::lift(random_normal(random_key(1), dtype, [3])))
    }));
    samples
}

#[test]
fn every_op_has_one_sample() {
    let samples = samples();
    for &op in PrimitiveOpKind::ALL {
        assert_eq!(samples.iter().filter(|sample| sample.op == op).count(), 1, "{op:?}");
    }
}
