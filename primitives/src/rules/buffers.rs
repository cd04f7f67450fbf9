//! Vectors as memory. Every index is allowed, so these ops never fail.
//!
//! A store gives a new vector, and the order of loads and stores is that of the values which they take. Each back end
//! updates a vector in place once nothing needs the old one.

use super::positions::long;
use crate::Comparison::{Ge, Lt};
use crate::prelude::*;

/// The elements of a vector at indices of any shape. One that is out of range gives 0.
#[primitive]
pub fn load(buffer: Var, #[index] index: Var) -> Result<Var> {
    transpose!(buffer);
    check!(index = |rng| rng.integers([3], -1..6));
    let length = length(buffer)?;
    if length == 0 {
        return Ok(load(pad(buffer, [0], [1], [0]), index));
    }
    let (index, is_inside) = located(index, length);
    let nearest = match index.rank() {
        0 => element(buffer, index),
        _ => take(buffer, clamp(index, 0, number(length - 1, index.dtype())), 0),
    };
    // `false` is the zero that promotes no type.
    Ok(select(is_inside, nearest, false))
}

/// A vector with a scalar in place of its element at one index. If that is out of range, nothing changes.
#[primitive]
pub fn store(buffer: Var, #[index] index: Var, value: Var) -> Result<Var> {
    transpose!((buffer, value));
    check!(index = |rng| rng.integers([], -1..6));
    let (length, dtype) = (length(buffer)?, buffer.dtype());
    ensure!(index.rank() == 0 && value.rank() == 0, "`index` and `value` must be scalars");
    ensure!(value.dtype().promote(dtype) == dtype, "`value` does not fit in {dtype}; `convert` it first");
    if length == 0 {
        return Ok(buffer);
    }
    let (index, is_inside) = located(index, length);
    let update = select(is_inside, value, element(buffer, index));
    Ok(dynamic_update_slice(buffer, reshape(update, [1]), reshape(index, [1])))
}

/// The unsigned bytes at these indices, as `u32`, of a vector that has four to a word, the first in the lowest bits.
/// An index that is out of range gives 0.
#[primitive]
pub fn load_u8(words: Var, #[index] index: Var) -> Result<Var> {
    jvp!(zero);
    Ok((load(unsigned(words)?, index >> 2) >> (index << 3)) & 0xff)
}

/// The signed bytes that [`load_u8()`] would read, as `i32`.
#[primitive]
pub fn load_i8(words: Var, #[index] index: Var) -> Result<Var> {
    jvp!(zero);
    Ok(convert(load(unsigned(words)?, index >> 2) << (!index << 3), DType::I32) >> 24)
}

/// A vector with the low eight bits of an integer in place of the byte that [`load_u8()`] would read.
#[primitive]
pub fn store_u8(words: Var, #[index] index: Var, value: Var) -> Result<Var> {
    jvp!(zero);
    check!(index = |rng| rng.integers([], -1..24));
    ensure!(value.dtype().kind() == Kind::Integer, "`value` must be an integer");
    let (word, shift) = (load(unsigned(words)?, index >> 2), index << 3);
    let change = (((word >> shift) ^ convert(value, DType::U32)) & 0xff) << shift;
    Ok(store(words, index >> 2, convert(word ^ change, words.dtype())))
}

fn length(buffer: Var) -> Result<usize> {
    let [length] = buffer.shape()[..] else { bail!("a buffer must be a vector; `reshape` it first") };
    Ok(length)
}

fn unsigned(words: Var) -> Result<Var> {
    ensure!(matches!(words.dtype(), DType::U32 | DType::I32), "`words` must be u32 or i32");
    Ok(convert(words, DType::U32))
}

fn number(value: usize, dtype: DType) -> crate::Constant {
    convert(long(value), dtype)
}

/// The index in the type that is cheapest to test, and whether it is in range.
fn located(index: Var, length: usize) -> (Var, Var) {
    // As a `u32`, a negative `i32` is too large.
    let is_narrow = index.dtype() != DType::I64 && i32::try_from(length).is_ok();
    let index = convert(index, if is_narrow { DType::U32 } else { DType::I64 });
    let is_below = compare(index, number(length, index.dtype()), Lt);
    (index, if is_narrow { is_below } else { is_below & compare(index, 0, Ge) })
}

/// The element that is nearest to an index.
fn element(buffer: Var, index: Var) -> Var {
    reshape(dynamic_slice(buffer, reshape(index, [1]), [1]), [])
}
