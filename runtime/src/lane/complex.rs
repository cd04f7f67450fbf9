//! Complex arithmetic and functions, as formulas over the real and imaginary parts.

use super::{Comparable, Element, Field, Number, Real};

pub fn add<T: Field>(a: T, b: T) -> T {
    T::from_parts(a.re() + b.re(), a.im() + b.im())
}

pub fn sub<T: Field>(a: T, b: T) -> T {
    T::from_parts(a.re() - b.re(), a.im() - b.im())
}

pub fn mul<T: Field>(a: T, b: T) -> T {
    T::from_parts(a.re() * b.re() - a.im() * b.im(), a.re() * b.im() + a.im() * b.re())
}

/// A product in which an exact zero in `maybe_zero` times an infinity is zero, not NaN.
fn strong_mul<R: Real>(a: R, maybe_zero: R) -> R {
    R::select(maybe_zero.eq(0.0) & a.is_infinite(), maybe_zero * R::from(1.0).copysign(a), a * maybe_zero)
}

/// The larger of the parts' magnitudes.
fn magnitude<T: Field>(z: T) -> T::Real {
    z.re().abs().max(z.im().abs())
}

/// Smith's method, which squares neither operand.
pub fn div<T: Field>(a: T, b: T) -> T {
    let select = T::Real::select;
    // Halving both operands keeps the sums below finite.
    let scale = T::Real::select(magnitude(a).max(magnitude(b)).gt(T::Real::MAX / 2.0), 0.5, 1.0);
    let [p, q, c, d] = [a.re(), a.im(), b.re(), b.im()].map(|part| part * scale);
    let upright = c.abs().ge(d.abs());
    // If the divisor's imaginary part is the larger, multiply both operands by −i.
    let (p, q) = (select(upright, p, q), select(upright, q, -p));
    let (c, d) = (select(upright, c, d), select(upright, d, -c));
    let ratio = select(d.eq(0.0), d, d / c);
    let denominator = c + d * ratio;
    T::from_parts((p + strong_mul(q, ratio)) / denominator, (q - strong_mul(p, ratio)) / denominator)
}

pub fn sqrt<T: Field>(z: T) -> T {
    let select = T::Real::select;
    let (x, y) = (z.re(), z.im());
    // An even power of two keeps |x| + |z| finite and normal.
    let epsilon = T::Real::EPSILON;
    let root_scale = T::Real::select(magnitude(z).gt(1.0), 0.5, 1.0 / epsilon);
    let scale = root_scale * root_scale;
    let larger = (0.5 * (x.abs() * scale + (x * scale).hypot(y * scale))).sqrt() / root_scale;
    let smaller = select(y.eq(0.0) | y.is_infinite(), y.abs(), y.abs() / (2.0 * larger));
    let right = x.ge(0.0);
    T::from_parts(select(right, larger, smaller), select(right, smaller, larger).copysign(y))
}

/// `e^x · a` and `e^x · b`, finite whenever the products are.
fn exp_times<R: Real>(x: R, a: R, b: R) -> (R, R) {
    let large = x.gt(R::MAX.ln() - 1.0);
    let first = R::select(large, 0.5 * x, x).exp();
    let second = R::select(large, first, 1.0);
    (strong_mul(second, strong_mul(first, a)), strong_mul(second, strong_mul(first, b)))
}

pub fn exp<T: Field>(z: T) -> T {
    let (re, im) = exp_times(z.re(), z.im().cos(), z.im().sin());
    T::from_parts(re, im)
}

pub fn exp_m1<T: Field>(z: T) -> T {
    // e^x·cos y − 1 = (e^x − 1)·cos y − 2·sin²(y/2)
    let (plain, half) = (exp(z), (0.5 * z.im()).sin());
    let near_zero = z.re().exp_m1() * z.im().cos() - 2.0 * half * half;
    T::from_parts(T::Real::select(z.re().lt(1.0), near_zero, plain.re() - 1.0), plain.im())
}

/// `ln |z|`, given `|z|² − 1` for use near the unit circle.
fn ln_modulus<T: Field>(z: T, excess: T::Real) -> T::Real {
    // Scaling keeps the modulus finite and normal.
    let (huge, tiny) = (magnitude(z).gt(T::Real::MAX / 2.0), magnitude(z).lt(T::Real::MIN_POSITIVE));
    let pick = |f: fn(f64) -> f64| {
        T::Real::select(huge, f(0.5), T::Real::select(tiny, f(1.0 / T::Real::EPSILON), f(1.0)))
    };
    let scale = pick(|scale| scale);
    let far = (z.re() * scale).hypot(z.im() * scale).ln() - pick(f64::ln);
    T::Real::select(excess.abs().lt(0.5), 0.5 * excess.ln_1p(), far)
}

pub fn ln<T: Field>(z: T) -> T {
    let (larger, smaller) = (magnitude(z), z.re().abs().min(z.im().abs()));
    let excess = smaller.mul_add(smaller, larger.mul_add(larger, -1.0));
    T::from_parts(ln_modulus(z, excess), z.im().atan2(z.re()))
}

pub fn ln_1p<T: Field>(z: T) -> T {
    let (x, y) = (z.re(), z.im());
    let excess = y.mul_add(y, x.mul_add(x, 2.0 * x));
    T::from_parts(ln_modulus(T::from_parts(x + 1.0, y), excess), y.atan2(x + 1.0))
}

pub fn pow<T: Field>(z: T, w: T) -> T {
    let vanishes = z.eq(0.0) & w.re().gt(0.0);
    T::select(w.eq(0.0), 1.0, T::select(vanishes, 0.0, exp(w * ln(z))))
}

/// `a·b + c·d` as a rounded value and its rounding error.
fn exact_dot<R: Real>(a: R, b: R, c: R, d: R) -> (R, R) {
    let (left, right) = (a * b, c * d);
    let sum = left + right;
    let share = sum - left;
    (sum, (left - (sum - share)) + (right - share) + (a.mul_add(b, -left) + c.mul_add(d, -right)))
}

/// The product of two double-word numbers, each a value and a small correction.
fn double_word_product<T: Field>((a, a_low): (T, T), (b, b_low): (T, T)) -> (T, T) {
    let (re, re_error) = exact_dot(a.re(), b.re(), -a.im(), b.im());
    let (im, im_error) = exact_dot(a.re(), b.im(), a.im(), b.re());
    let (rounded, low) = (T::from_parts(re, im), T::from_parts(re_error, im_error) + (a * b_low + a_low * b));
    // Once a product has overflowed, its correction is NaN.
    let is_finite = magnitude(low).is_finite();
    let high = T::select(is_finite & low.ne(0.0), rounded + low, rounded);
    (high, T::select(is_finite, low - (high - rounded), 0.0))
}

/// `zⁿ` by repeated squaring in double-word arithmetic, so that the error does not grow with `n`.
pub fn large_power<T: Field>(z: T, n: i32) -> T {
    let (base, bits) = ((z, T::from(0.0)), n.unsigned_abs());
    let (power, _) = (0..bits.ilog2()).rev().fold(base, |power, bit| {
        let square = double_word_product(power, power);
        if bits >> bit & 1 == 1 { double_word_product(square, base) } else { square }
    });
    if n < 0 { power.recip() } else { power }
}

/// `a·cosh y + i·b·sinh y`, finite whenever its parts are.
fn hyperbolic_mix<T: Field>(a: T::Real, b: T::Real, y: T::Real) -> T {
    let (re, im) = exp_times(y.abs(), 0.5 * a, 0.5 * b * T::Real::from(1.0).copysign(y));
    T::select(y.abs().gt(32.0), T::from_parts(re, im), T::from_parts(a * y.cosh(), b * y.sinh()))
}

pub fn sin<T: Field>(z: T) -> T {
    hyperbolic_mix(z.re().sin(), z.re().cos(), z.im())
}

pub fn cos<T: Field>(z: T) -> T {
    hyperbolic_mix(z.re().cos(), -z.re().sin(), z.im())
}

/// `(sinh x·cosh x + i·sin y·cos y) / (sinh² x + cos² y)`, divided through by `cosh² x`.
pub fn tanh<T: Field>(z: T) -> T {
    let (t, sech) = (z.re().tanh(), z.re().cosh().recip());
    let (sine, cosine) = (z.im().sin() * sech, z.im().cos() * sech);
    let denominator = t.mul_add(t, cosine * cosine);
    T::from_parts(t / denominator, sine * cosine / denominator)
}
