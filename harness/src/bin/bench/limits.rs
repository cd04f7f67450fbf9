//! Three workloads fused by hand, as the limit for a compiler. They use the library's own polynomials, so
//! that they do the same work.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, f64x8};
use primula::prelude::{Result, Tensor};

use crate::workloads::Name;

#[path = "../../../../runtime/ir/src/lane/coefficients.rs"]
#[expect(dead_code, reason = "only two of the functions are needed")]
mod coefficients;

/// Gives the loss and the gradient.
pub type Limit = fn(&[&Tensor]) -> Result<(f64, Tensor)>;

pub fn limit(name: Name) -> Option<Limit> {
    match name {
        Name::GeluF32 => Some(singles::gelu),
        Name::GeluF64 => Some(doubles::gelu),
        Name::Rosenbrock => Some(rosenbrock),
        _ => None,
    }
}

/// An expression for each of two vectors, which makes four independent chains of AVX2 instructions.
macro_rules! both {
    (|$i:ident| $vector:expr) => {
        [
            {
                let $i = 0;
                $vector
            },
            {
                let $i = 1;
                $vector
            },
        ]
    };
}

macro_rules! gelu {
    ($module:ident, $T:ident, $V:ident, $fitted:expr, $reach:literal) => {
        mod $module {
            use super::*;

            const LANES: usize = 64 / size_of::<$T>();

            #[inline(always)]
            fn polynomial<S: Simd>(simd: S, x: [$V<S>; 2], coefficients: &[f64]) -> [$V<S>; 2] {
                let (square, last) = (both!(|i| x[i] * x[i]), coefficients.len() - 1);
                let mut chains = both!(|i| [$V::splat(simd, coefficients[last - i] as $T); 2]);
                for &coefficient in coefficients[..last - 1].iter().rev() {
                    chains = [chains[1], both!(|i| chains[0][i].mul_add(square[i], coefficient as $T))];
                }
                both!(|i| chains[0][i].mul_add(x[i], chains[1][i]))
            }

            /// `(e^r − 1, 2^n)`, where `x = n·ln 2 + r` and `2^n` is normal.
            #[inline(always)]
            fn exponential<S: Simd>(simd: S, x: [$V<S>; 2]) -> ([$V<S>; 2], [$V<S>; 2]) {
                let shift = 1.0 / $T::EPSILON + ($T::MAX_EXP - 1) as $T;
                let t = both!(|i| x[i].mul_add(LOG2_E as $T, shift));
                let r = both!(|i| (t[i] - shift).mul_add(-$fitted.ln_2[0] as $T, x[i]));
                let r = both!(|i| (t[i] - shift).mul_add(-$fitted.ln_2[1] as $T, r[i]));
                let tail = polynomial(simd, r, $fitted.exp);
                let power = both!(|i| $V::from_bits(t[i].to_bits() << ($T::MANTISSA_DIGITS - 1)));
                (both!(|i| (r[i] * r[i]).mul_add(tail[i], r[i])), power)
            }

            /// The terms of the loss, and their slopes.
            #[inline(always)]
            fn terms<S: Simd>(simd: S, x: [$V<S>; 2], w: [$V<S>; 2]) -> ([$V<S>; 2], [$V<S>; 2]) {
                let u = both!(|i| x[i] * (3.0 * FRAC_1_SQRT_2) as $T);
                let a = both!(|i| u[i].abs().min($reach as $T));
                let exponent = polynomial(simd, a, $fitted.erf);
                let (excess, power) = exponential(simd, both!(|i| -a[i].mul_add(exponent[i], a[i])));
                let rise = both!(|i| power[i].mul_add(excess[i], power[i] - 1.0).copysign(u[i]) + 1.0);
                let farthest = (($T::MAX_EXP - 3) as f64 * LN_2) as $T;
                let (excess, power) = exponential(simd, both!(|i| -(u[i] * u[i]).min(farthest)));
                let bell = both!(|i| excess[i].mul_add(power[i], power[i]) * FRAC_2_SQRT_PI as $T);
                (both!(|i| w[i] * 1.5 * x[i] * rise[i]), both!(|i| w[i] * 1.5 * u[i].mul_add(bell[i], rise[i])))
            }

            /// The length is a multiple of two vectors.
            pub fn gelu(inputs: &[&Tensor]) -> Result<(f64, Tensor)> {
                let arrays = [inputs[0].as_slice::<$T>()?, inputs[1].as_slice()?];
                let [x, w] = arrays.map(|array| array.as_chunks::<LANES>().0.as_chunks::<2>().0);
                let (mut total, mut gradient) = (0.0, Vec::with_capacity(2 * x.len()));
                dispatch!(Level::new(), simd => for (x, w) in x.chunks(16).zip(w.chunks(16)) {
                    let mut sums = $V::splat(simd, 0.0);
                    for (x, w) in x.iter().zip(w) {
                        let (terms, slopes) = terms(simd, both!(|i| $V::load_array(simd, x[i])), both!(|i| $V::load_array(simd, w[i])));
                        sums += terms[0] + terms[1];
                        gradient.extend_from_slice(&both!(|i| slopes[i].to_array()));
                    }
                    total += sums.to_array().into_iter().map(f64::from).sum::<f64>();
                });
                Ok((total, gradient.into_flattened().into()))
            }
        }
    };
}

gelu!(singles, f32, f32x16, coefficients::SINGLE, 4);
gelu!(doubles, f64, f64x8, coefficients::DOUBLE, 6);

fn rosenbrock(inputs: &[&Tensor]) -> Result<(f64, Tensor)> {
    let x = inputs[0].as_slice::<f64>()?;
    // The term that starts at an element, and the slope there.
    let edge = |at: usize| {
        let ending = at.checked_sub(1).map_or(0.0, |before| 200.0 * (x[at] - x[before] * x[before]));
        let Some(next) = x.get(at + 1) else { return (0.0, ending) };
        let (gap, miss) = (next - x[at] * x[at], 1.0 - x[at]);
        (100.0 * gap * gap + miss * miss, ending - 400.0 * x[at] * gap - 2.0 * miss)
    };
    let (mut total, mut gradient) = (edge(0).0, Vec::with_capacity(x.len()));
    gradient.push(edge(0).1);
    dispatch!(Level::new(), simd => {
        let mut sums = f64x8::splat(simd, 0.0);
        for window in x.array_windows::<10>().step_by(8) {
            let load = |skipped: usize| f64x8::from_slice(simd, &window[skipped..][..8]);
            let (before, x, next) = (load(0), load(1), load(2));
            let (gap, miss) = (x.mul_add(-x, next), x - 1.0);
            sums += (gap * 100.0).mul_add(gap, miss * miss);
            let slope = before.mul_add(-before, x).mul_add(200.0, (x * -400.0).mul_add(gap, miss + miss));
            gradient.extend_from_slice(&slope.to_array());
        }
        total += sums.to_array().iter().sum::<f64>();
    });
    for (term, slope) in (gradient.len()..x.len()).map(edge) {
        total += term;
        gradient.push(slope);
    }
    Ok((total, gradient.into()))
}
