//! Inputs that every peer can reproduce: each element is a hash of a seed and its offset.

use primula::prelude::*;

fn hash(seed: u32, index: usize) -> u32 {
    let mut hash = (index as u32).wrapping_mul(2_654_435_761).wrapping_add(seed.wrapping_mul(40503));
    hash = (hash ^ hash >> 16).wrapping_mul(0x7feb_352d);
    hash = (hash ^ hash >> 15).wrapping_mul(0x846c_a68b);
    hash ^ hash >> 16
}

/// A number in [−1, 1).
pub fn unit(seed: u32, index: usize) -> f64 {
    f64::from(hash(seed, index)) / 2_147_483_648.0 - 1.0
}

pub fn tabulate<T: AnyScalar>(shape: &[usize], element: impl Fn(usize) -> T) -> Result<Tensor> {
    Tensor::new(shape, (0..shape.iter().product()).map(element).collect())
}

pub fn doubles(seed: u32, shape: &[usize]) -> Result<Tensor> {
    tabulate(shape, |index| unit(seed, index))
}

/// `offset + scale·unit`, rounded last.
pub fn singles(seed: u32, shape: &[usize], scale: f64, offset: f64) -> Result<Tensor> {
    tabulate(shape, |index| (offset + scale * unit(seed, index)) as f32)
}

pub fn labels(seed: u32, count: usize, classes: u32) -> Result<Tensor> {
    tabulate(&[count], |index| hash(seed, index) % classes)
}

/// The weights and the bias of a dense layer.
pub fn dense(seed: u32, from: usize, to: usize) -> Result<[Tensor; 2]> {
    Ok([singles(seed, &[from, to], (3.0 / from as f64).sqrt(), 0.0)?, singles(seed + 1, &[to], 0.1, 0.0)?])
}

/// The gain and the bias of a layer norm.
pub fn norm(seed: u32, width: usize) -> Result<[Tensor; 2]> {
    Ok([singles(seed, &[width], 0.1, 1.0)?, singles(seed + 1, &[width], 0.1, 0.0)?])
}
