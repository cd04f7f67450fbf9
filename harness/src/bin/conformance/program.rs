//! Runs a case's steps, each through the op's ordinary function.

use primula::ops::standard_deviation;
use primula::prelude::*;
use primula::{Error, PrimitiveOpKind};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use crate::case::{Step, Stop};
use crate::tensor;

pub fn graph(steps: &[Step], inputs: Vec<Type>) -> Result<Graph, Stop> {
    let mut malformed = None;
    let graph = trace(inputs, |values| {
        run(steps, values).map_err(|stop| match stop {
            Stop::Refused(error) => error,
            other => {
                malformed = Some(other);
                Error::new("the case is malformed")
            }
        })
    });
    match malformed {
        Some(stop) => Err(stop),
        None => Ok(graph?),
    }
}

/// The result, from the inputs.
pub fn run<V: Value>(steps: &[Step], mut values: Vec<V>) -> Result<V, Stop> {
    // This comes first, so that an earlier error cannot hide it in a case that expects one.
    if let Some(step) = steps.iter().find(|step| PrimitiveOpKind::from_name(&step.op).is_none()) {
        return Err(Stop::Malformed(format!("unknown op `{}`", step.op)));
    }
    for (index, step) in steps.iter().enumerate() {
        values.push(apply(step, &values).map_err(|stop| match stop {
            Stop::Malformed(cause) => Stop::Malformed(format!("step {index}, `{}`: {cause}", step.op)),
            refused => refused,
        })?);
    }
    values.pop().ok_or_else(|| Stop::Malformed("it has no inputs and no steps".into()))
}

fn apply<V: Value>(step: &Step, values: &[V]) -> Result<V, Stop> {
    let value = |&index: &usize| {
        values.get(index).ok_or_else(|| Stop::Malformed(format!("there is no value {index}")))
    };
    let args = step.args.iter().map(value).collect::<Result<Vec<_>, _>>()?;
    let mut params = Params(step.params.clone());

    /// Each line is some ops, their inputs, and how to read each parameter. Then come the ops with several results.
    macro_rules! ops {
        ($($($op:ident),+: $arguments:tt;)* { $($($tupled:ident),+: $own:tt -> $count:literal;)* } _ => $others:expr) => {
            match step.op.as_str() {
                $($(stringify!($op) => ops!(@call $op $arguments),)+)*
                $($(stringify!($tupled) => {
                    let results = <[V; $count]>::from(ops!(@call $tupled $own));
                    params.output(results)?
                })+)*
                _ => $others,
            }
        };
        (@call $op:ident ($($input:ident),* $(; $($name:ident: $read:ty),*)?)) => {{
            let [$($input),*] = exactly(&args)?;
            $op($($input,)* $($(params.get::<$read>(stringify!($name))?),*)?)
        }};
    }

    let result = ops! {
        neg, recip, abs, sign, floor, ceil, round, stop_gradient, conj, real, imag, not, clz, sum: (x);
        exp, exp2, expm1, log, log2, log1p, sqrt, rsqrt, erf, erfc: (x);
        relu, sigmoid, softplus, silu, gelu, gelu_tanh: (x);
        sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh: (x);
        add, sub, mul, div, rem, pow, maximum, minimum, and, or, xor, atan2, hypot, logaddexp, matmul: (a, b);
        strong_mul, strong_div, shl, shr, mul_hi, load, load_u8, load_i8: (a, b);
        select, clamp, dynamic_update_slice, store, store_u8: (a, b, c);
        integer_pow: (x; n: i32);
        tril, triu: (x; k: i32);
        reshape: (x; shape: Vec<usize>);
        transpose: (x; perm: Vec<usize>);
        broadcast_in_dim: (x; shape: Vec<usize>, dims: Vec<usize>);
        slice: (x; start: Vec<usize>, stop: Vec<usize>, step: Vec<usize>);
        pad: (x; low: Vec<isize>, high: Vec<isize>, interior: Vec<usize>);
        extract_diag, embed_diag, swap_axes: (x; axis_a: usize, axis_b: usize);
        take, gather: (x, indices; axis: usize);
        index_add, scatter_add: (x, indices, updates; axis: usize);
        dynamic_slice: (x, start; sizes: Vec<usize>);
        reverse, mean: (x; axes: Vec<usize>);
        reduce_sum, reduce_sum_squares, reduce_prod, reduce_max, reduce_min: (x; axes: Vec<usize>);
        argmax, argmin, cumsum, softmax, log_softmax, logsumexp: (x; axis: usize);
        root_mean_square, rms_norm, layer_norm, standard_deviation: (x; axis: usize, eps: f64);
        log10, cbrt, lgamma, digamma, erfinv, erfcx, log_ndtr, ndtri, i0e, i1e: (x);
        cholesky, inv, det, pinv, expm, eigvalsh, svdvals, eigvals, hermitian_log: (a);
        xlogy, gammainc, searchsorted, solve, lstsq, random_fold_in, cross_entropy: (a, b);
        polygamma: (x; n: u8);
        windows: (x; axis: usize, size: usize, stride: usize, dilation: usize);
        conv: (x, w; stride: Vec<usize>, padding: Vec<(usize, usize)>, dilation: Vec<usize>, groups: usize);
        max_pool, avg_pool: (x; size: Vec<usize>, stride: Vec<usize>, padding: Vec<(usize, usize)>);
        sort, argsort, cumprod, cummax, cumlogsumexp, fft, ifft, rfft: (x; axis: usize);
        irfft: (x; n: usize, axis: usize);
        norm, fftn, ifftn, rfftn: (x; axes: Vec<usize>);
        irfftn: (x; n: usize, axes: Vec<usize>);
        var, std: (x; axes: Vec<usize>, ddof: usize);
        roll: (x; shift: isize, axis: usize);
        attention: (q, k, v; is_causal: bool);
        triangular_solve: (a, b; lower: bool, unit_diagonal: bool);
        hermitian_power: (a; exponent: f64);
        random_split, random_permutation: (key; n: usize);
        random_bernoulli: (key, p; shape: Vec<usize>);
        random_categorical: (key, logits; axis: usize);
        {
            slogdet, qr, eigh, eig, try_cholesky: (a) -> 2;
            svd, lu: (a) -> 3;
            try_solve: (a, b) -> 2;
            top_k: (x; k: usize, axis: usize) -> 2;
        }
        _ => irregular(&step.op, &args, &mut params)?
    };
    match params.0.keys().next() {
        Some(name) => Err(Stop::Malformed(format!("unknown parameter `{name}`"))),
        None => Ok(result),
    }
}

/// The ops whose arguments are not written as Rust takes them.
fn irregular<V: Value>(op: &str, args: &[&V], params: &mut Params) -> Result<V, Stop> {
    Ok(match op {
        "concatenate" => concatenate(args, params.get::<usize>("axis")?),
        "stack" => stack(args, params.get::<usize>("axis")?),
        "random_bits" | "random_uniform" | "random_normal" => {
            let ([key], shape) = (exactly(args)?, params.get::<Vec<usize>>("shape")?);
            params.0.entry("dtype").or_insert(if op == "random_bits" { "u32" } else { "f32" }.into());
            match op {
                "random_bits" => random_bits(key, params.dtype()?, shape),
                "random_uniform" => random_uniform(key, params.dtype()?, shape),
                _ => random_normal(key, params.dtype()?, shape),
            }
        }
        "einsum" => einsum(args, params.get::<String>("spec")?),
        "convert" => convert(exactly::<_, 1>(args)?[0], params.dtype()?),
        "bitcast" => bitcast(exactly::<_, 1>(args)?[0], params.dtype()?),
        "compare" => {
            let [a, b] = exactly(args)?;
            compare(a, b, params.comparison()?)
        }
        "dot_general" => {
            let [a, b] = exactly(args)?;
            dot_general(a, b, params.pairs("contract")?, params.pairs("batch")?)
        }
        "constant" => {
            let ([], dtype, value) = (exactly(args)?, params.dtype()?, params.get::<Json>("value")?);
            // The op takes an f64, which holds neither a complex number nor every i64.
            let exact = value.as_i64().is_none_or(|n| n.unsigned_abs() < 1 << 53);
            V::lift(match tensor::real(&value).filter(|_| exact) {
                Some(value) => constant(dtype, value),
                None => stop_gradient(
                    tensor::scalar(dtype, value).map_err(|error| Stop::Malformed(error.to_string()))?,
                ),
            })
        }
        "iota" => {
            let [] = exactly(args)?;
            V::lift(iota(params.dtype()?, params.get::<Vec<usize>>("shape")?, params.get::<usize>("axis")?))
        }
        _ => return Err(Stop::Malformed("this program cannot call it".into())),
    })
}

fn exactly<T: Copy, const N: usize>(args: &[T]) -> Result<[T; N], Stop> {
    args.try_into().map_err(|_| Stop::Malformed(format!("`args` has length {}, not {N}", args.len())))
}

/// The parameters that have not been read.
struct Params(Map<String, Json>);

impl Params {
    fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Stop> {
        let value = self.0.remove(name).ok_or_else(|| Stop::Malformed(format!("`{name}` is missing")))?;
        T::deserialize(&value).map_err(|error| match T::deserialize(&with_zeros(&value)) {
            // An integer that the op's signature rules out, such as a negative axis, is refused by it.
            Ok(_) => Stop::Refused(Error::new(format!("`{name}`: {error}"))),
            Err(_) => Stop::Malformed(format!("`{name}`: {error}")),
        })
    }

    fn output<V, const N: usize>(&mut self, results: [V; N]) -> Result<V, Stop> {
        let chosen = results.into_iter().nth(self.get("output")?);
        chosen.ok_or_else(|| Stop::Malformed(format!("`output` must be below {N}")))
    }

    fn dtype(&mut self) -> Result<DType, Stop> {
        self.get::<String>("dtype")?.parse().map_err(|error: Error| Stop::Malformed(error.to_string()))
    }

    fn comparison(&mut self) -> Result<Comparison, Stop> {
        Ok(match self.get::<String>("dir")?.as_str() {
            "eq" => Comparison::Eq,
            "ne" => Comparison::Ne,
            "lt" => Comparison::Lt,
            "le" => Comparison::Le,
            "gt" => Comparison::Gt,
            "ge" => Comparison::Ge,
            other => return Err(Stop::Malformed(format!("`{other}` is not one of eq, ne, lt, le, gt, ge"))),
        })
    }

    /// Reads a list of left axes and a list of right ones.
    fn pairs(&mut self, name: &str) -> Result<Vec<(usize, usize)>, Stop> {
        let [left, right]: [Vec<usize>; 2] = self.get(name)?;
        if left.len() != right.len() {
            return Err(Error::new(format!("the axes in `{name}` do not pair up")).into());
        }
        Ok(left.into_iter().zip(right).collect())
    }
}

/// The same value with 0 for each integer.
fn with_zeros(value: &Json) -> Json {
    match value {
        Json::Array(items) => items.iter().map(with_zeros).collect(),
        Json::Number(number) if !number.is_f64() => 0.into(),
        other => other.clone(),
    }
}
