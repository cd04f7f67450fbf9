//! Finds the modes of a circular drum, which are the zeros of Bessel functions, by Halley's method.

use std::f64::consts::PI;

use bessel::bessel_j;
use primula::prelude::*;

/// The first zeros of `Jₙ`.
fn zeros(n: i16) -> Result<Tensor> {
    let mut roots = Tensor::from_iter((1..=3).map(|k| (f64::from(k) + f64::from(n) / 2.0 - 0.25) * PI));
    let step = compile(&roots, |x| {
        let slope = |x: Var| grad(x, |x| bessel_j(x, n).sum());
        let (value, first, second) = (bessel_j(x, n), slope(x), grad(x, |x| slope(x).sum()));
        x - 2 * value * first / (2 * first * first - value * second)
    })?;
    for _ in 0..5 {
        roots = step.run(roots)?;
    }
    Ok(roots)
}

fn main() -> Result<()> {
    (0..3).try_for_each(|n| zeros(n).map(|roots| println!("{n} nodal lines: {roots:.6}")))
}

#[test]
fn the_zeros_are_those_in_the_tables() -> Result<()> {
    assert_eq!(format!("{:.6}", zeros(0)?), "[2.404826 5.520078 8.653728]");
    assert_eq!(format!("{:.6}", zeros(2)?), "[ 5.135622  8.417244 11.619841]");
    Ok(())
}
