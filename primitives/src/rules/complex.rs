//! Complex formulas for the lane kernels whose methods take only reals.
//!
//! The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987), and so keep signed zeros.

use std::f64::consts::{LN_2, TAU};

use crate::prelude::*;

/// Applies the formula for the kind of the element.
pub fn by_kind<T: Field>(x: T, real: impl FnOnce(T::Real) -> T::Real, complex: impl FnOnce(T) -> T) -> T {
    if T::KIND == Kind::Complex { complex(x) } else { real(x.re()).cast() }
}

/// `i·conj z`. It turns each odd circular function into its hyperbolic twin, and back.
fn swapped<T: Field>(z: T) -> T {
    T::from_parts(z.im(), z.re())
}

pub fn tan<T: Field>(z: T) -> T {
    swapped(swapped(z).tanh())
}

pub fn sinh<T: Field>(z: T) -> T {
    swapped(swapped(z).sin())
}

pub fn cosh<T: Field>(z: T) -> T {
    swapped(z).cos().conj()
}

/// A number in the direction of `z` whose formulas do not overflow, and the logarithm of how much smaller it is.
fn reined<T: Field>(z: T) -> (T, T::Real) {
    let (size, limit) = (z.re().abs().max(z.im().abs()), T::Real::MAX / 4.0);
    let factor = T::Real::select(size.is_infinite(), 0.0, T::Real::select(size.gt(limit), 0.25, 1.0));
    let part = |x: T::Real| T::Real::select(x.is_infinite(), T::Real::from(limit).copysign(x), x * factor);
    (T::from_parts(part(z.re()), part(z.im())), -factor.ln())
}

/// `√(1 − z)` and `√(1 + z)`, and the imaginary part of `asin z`.
fn roots<T: Field>(z: T) -> (T, T, T::Real) {
    let (near, excess) = reined(z);
    let below = T::from_parts(1 - near.re(), -near.im()).sqrt();
    let above = T::from_parts(1 + near.re(), near.im()).sqrt();
    (below, above, (below.re() * above.im() - below.im() * above.re()).asinh() + excess.copysign(z.im()))
}

pub fn asin<T: Field>(z: T) -> T {
    let (below, above, im) = roots(z);
    T::from_parts(reined(z).0.re().atan2(below.re() * above.re() - below.im() * above.im()), im)
}

pub fn acos<T: Field>(z: T) -> T {
    let (below, above, im) = roots(z);
    T::from_parts(2 * below.re().atan2(above.re()), -im)
}

pub fn asinh<T: Field>(z: T) -> T {
    swapped(asin(swapped(z)))
}

pub fn acosh<T: Field>(z: T) -> T {
    let (angle, side) = (acos(z), T::Real::from(1).copysign(z.im()));
    T::from_parts(-angle.im() * side, angle.re() * side)
}

pub fn atanh<T: Field>(z: T) -> T {
    let (z, excess) = reined(z);
    let (side, y) = (T::Real::from(1).copysign(z.re()), z.im());
    let x = z.re() * side;
    let distance = (1 - x).hypot(y);
    // Right at the pole, the argument of `ln_1p` would overflow.
    let re = T::Real::select(
        distance.lt(T::Real::EPSILON),
        0.5 * (LN_2 - distance.ln()),
        0.25 * (4 * x / distance / distance).ln_1p(),
    );
    T::from_parts(re * side * (-excess).exp(), 0.5 * y.atan2(0.5 * ((1 - x) * (1 + x) - y * y)))
}

pub fn atan<T: Field>(z: T) -> T {
    swapped(atanh(swapped(z)))
}

/// The whole part of the exponent is split off, since its product with ln 2 would round.
pub fn exp2<T: Field>(z: T) -> T {
    let most = -T::Real::MIN_POSITIVE.log2();
    let whole = z.re().round_ties_even().max(-most).min(most);
    T::from_parts(z.re() - whole, z.im()).scale(LN_2).exp().scale(whole.exp2())
}

pub fn logaddexp<T: Field>(a: T, b: T) -> T {
    let is_less = a.re().lt(b.re());
    let (low, high) = (T::select(is_less, a, b), T::select(is_less, b, a));
    let is_infinite_tie = a.re().eq(b.re()) & a.re().is_infinite();
    let gap = T::from_parts(T::Real::select(is_infinite_tie, 0, low.re() - high.re()), low.im() - high.im());
    let total = high + gap.exp().ln_1p();
    T::from_parts(total.re(), total.im() - TAU * (total.im() / TAU).round_ties_even())
}
