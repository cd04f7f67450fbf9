//! Random numbers from explicit keys, with the bits of JAX's default generator.
//!
//! That is Threefry 2×32 of 20 rounds (Salmon et al., 2011), which encrypts the offset of each element. A key is a
//! `u32[2]`, and gives the same numbers each time, so split it for each further use.

use std::f64::consts::SQRT_2;

use super::arithmetic::normal_range;
use super::normalization::real_only;
use super::positions::check_broadcasts;
use crate::prelude::*;
use crate::{Constant, Rng};

/// The key that `jax.random.key(seed)` gives.
///
/// ```
/// # use primula::prelude::*;
/// let draws = compile(Type::u32([2]), |key| {
///     let keys = random_split(key, 2);
///     (random_normal(keys.at(0), DType::F32, [3]), random_permutation(keys.at(1), 5))
/// })?;
/// assert_eq!(draws.run(random_key(7))?, draws.run(random_key(7))?);
/// assert_ne!(draws.run(random_key(7))?, draws.run(random_key(8))?);
/// # Ok::<(), primula::Error>(())
/// ```
pub fn random_key(seed: u64) -> Tensor {
    Tensor::from([(seed >> 32) as u32, seed as u32])
}

/// `n` new keys, as the rows of a matrix.
#[primitive]
pub fn random_split(#[index] key: Var, #[param] n: usize) -> Result<Var> {
    jvp!(zero);
    check!(key = some_key);
    Ok(stack(words(key, &[n].into())?, 1))
}

/// A new key, from a key and the low 32 bits of an integer, such as the number of a step.
#[primitive]
pub fn random_fold_in(#[index] key: Var, #[index] data: Var) -> Result<Var> {
    jvp!(zero);
    check!(key = some_key);
    ensure!(data.rank() == 0, "`data` must be a scalar");
    Ok(stack(encrypted(key, Var::lift(0), data)?, 0))
}

/// Random bits, as `u32`, or as the `i64` that has the bits of JAX's `uint64`.
#[primitive]
pub fn random_bits(#[index] key: Var, #[param] dtype: DType, #[param] shape: Shape) -> Result<Var> {
    jvp!(zero);
    check!(key = some_key);
    let [high, low] = words(key, &shape)?;
    match dtype {
        DType::U32 => Ok(high ^ low),
        DType::I64 => Ok(convert(high, dtype) << 32 | convert(low, dtype)),
        _ => bail!("it gives u32 or i64, not {dtype}"),
    }
}

/// Uniform numbers from 0 up to but without 1, as `f32` or `f64`.
#[primitive]
pub fn random_uniform(#[index] key: Var, #[param] dtype: DType, #[param] shape: Shape) -> Result<Var> {
    jvp!(zero);
    check!(key = some_key);
    let ([high, low], fraction) =
        (words(key, &shape)?, |bits, width| convert(bits, dtype) * 0.5_f64.powi(width));
    match dtype {
        DType::F32 => Ok(fraction(convert((high ^ low) >> 9, DType::I32), 23)),
        DType::F64 => Ok(fraction(high, 32) + fraction(low >> 12, 52)),
        _ => bail!("it gives f32 or f64, not {dtype}"),
    }
}

/// Standard normal numbers, as `f32` or `f64`.
#[primitive]
pub fn random_normal(#[index] key: Var, #[param] dtype: DType, #[param] shape: Shape) -> Var {
    jvp!(zero);
    check!(key = some_key);
    let least = if dtype == DType::F32 { (-1_f32).next_up().into() } else { (-1_f64).next_up() };
    SQRT_2 * erfinv(2 * random_uniform(key, dtype, shape) + least)
}

/// Bools that are true with the probabilities `p`, which broadcast to the shape. The type of `p` picks the bits.
#[primitive]
pub fn random_bernoulli(#[index] key: Var, p: Var, #[param] shape: Shape) -> Result<Var> {
    jvp!(zero);
    check!(key = some_key);
    check_broadcasts("p", &p.shape(), &shape)?;
    Ok(random_uniform(key, real_only(p)?.dtype(), shape).lt(p))
}

/// An `i64` index along an axis for each other position, with the probabilities `softmax(logits, axis)`.
#[primitive]
pub fn random_categorical(#[index] key: Var, logits: Var, #[axis(of = logits)] axis: usize) -> Result<Var> {
    jvp!(zero);
    check!(key = some_key);
    let uniform = random_uniform(key, real_only(logits)?.dtype(), logits.shape());
    Ok(argmax(logits - log(-log(maximum(uniform, normal_range(logits.dtype()).0))), axis))
}

/// The `i64` integers below `n` in a random order.
#[primitive]
pub fn random_permutation(#[index] key: Var, #[param] n: usize) -> Result<Var> {
    jvp!(zero);
    check!(key = some_key);
    // Sorting by random words leaves ties in order, so it is repeated until a tie in every round is unlikely.
    let rounds = (3.0 * (n.max(1) as f64).ln() / f64::from(u32::MAX).ln()).ceil() as usize;
    let shuffle = |(key, order): (Var, Var), _| {
        let keys = random_split(key, 2);
        (keys.at(0), take(order, argsort(random_bits(keys.at(1), DType::U32, [n]), 0), 0))
    };
    Ok((0..rounds).fold((checked(key)?, Var::lift(iota(DType::I64, [n], 0))), shuffle).1)
}

fn checked(key: Var) -> Result<Var> {
    ensure!(key.ty() == Type::u32([2]), "a key is a u32[2], not {}", key.ty());
    Ok(key)
}

/// Two random words for each position of a shape.
fn words(key: Var, shape: &Shape) -> Result<[Var; 2]> {
    let offsets = |dtype| Var::lift(reshape(iota(dtype, [shape.size()], 0), shape));
    match u32::try_from(shape.size()) {
        Ok(_) => encrypted(key, Var::lift(0), offsets(DType::U32)),
        Err(_) => encrypted(key, offsets(DType::I64) >> 32, offsets(DType::I64)),
    }
}

fn encrypted(key: Var, high: Var, low: Var) -> Result<[Var; 2]> {
    let key = checked(key)?;
    Ok(threefry(key.at(0), key.at(1), convert(high, DType::U32), convert(low, DType::U32)).into())
}

#[primitive]
fn threefry<T: Integer>(key0: T, key1: T, high: T, low: T) -> (u32, u32) {
    const ROTATIONS: [[i32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let [key0, key1, high, low]: [Lane<u32>; 4] = [key0, key1, high, low].map(T::cast);
    let keys = [key0, key1, key0 ^ key1 ^ 0x1bd1_1bda];
    (1..=5).fold((high + key0, low + key1), |state, turn: usize| {
        let (a, b) = ROTATIONS[(turn - 1) % 2]
            .into_iter()
            .fold(state, |(a, b), by| (a + b, (a + b) ^ (b << by | b >> (32 - by))));
        (a + keys[turn % 3], b + (keys[(turn + 1) % 3] + turn as i32))
    })
}

fn some_key(rng: &mut Rng) -> Constant {
    convert(rng.integers([2], 0..1 << 32), DType::U32)
}
