"""Fits the polynomials of the special functions, and prints `primitives/src/rules/special/fits.rs`.

    pip install -r scripts/requirements.txt
    python scripts/fit_special.py | rustfmt > primitives/src/rules/special/fits.rs

Each fit is a Chebyshev series, cut where the remaining terms add up to a quarter of a rounding error,
and then written in powers of the distance from the centre of its interval.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
from fit_polynomials import rounded

mp.mp.dps = 60
NODES = 64
Function = Callable[[mp.mpf], mp.mpf]
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


@dataclass(frozen=True)
class Fit:
    """`share` is the most that the polynomial contributes to the function that uses it."""

    name: str
    doc: str
    target: Function
    low: float
    high: float
    share: float = 1


def erfcx(x: mp.mpf) -> mp.mpf:
    return mp.erfc(x) * mp.exp(x * x)


def bessel(order: int, x: mp.mpf) -> mp.mpf:
    return mp.besseli(order, x) * mp.exp(-x)


def erfinv(w: mp.mpf) -> mp.mpf:
    """The inverse error function of the x for which w = −ln(1 − x²)."""
    tail = mp.exp(-w) / (1 + mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / tail), mp.sqrt(w))


def of_inverse_square(function: Function) -> Function:
    return lambda z: function(1 / mp.sqrt(z))


def of_inverse(function: Function) -> Function:
    return lambda z: function(1 / z)


def stirling(x: mp.mpf) -> mp.mpf:
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


FITS = [
    Fit("SIN_PI", "sin πr = r·P(r²)", lambda z: mp.sinpi(mp.sqrt(z)) / mp.sqrt(z), 0, 0.25),
    Fit("LGAMMA", "ln Γ(2 + t) = t·P(t)", lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5),
    Fit("STIRLING", "ln Γ(x) = (x − ½)·ln x − x + ln √(2π) + P(1/x²)/x", of_inverse_square(stirling), 0, 1 / 64, 0.002),
    Fit("DIGAMMA", "x·ψ(x) = (x − x₀)·P(x), for the root x₀", lambda x: x * mp.digamma(x) / (x - DIGAMMA_ROOT), 1, 2),
    Fit(
        "DIGAMMA_TAIL",
        "ψ(x) = ln x − 1/(2x) − P(1/x²)/x²",
        of_inverse_square(lambda x: x * x * (mp.log(x) - 0.5 / x - mp.digamma(x))),
        0,
        1 / 64,
        0.001,
    ),
    Fit(
        "ERFCX",
        "(x + ½)·erfcx x = P((x − 3) / (x + 3))",
        lambda t: (3 * (1 + t) / (1 - t) + 0.5) * erfcx(3 * (1 + t) / (1 - t)),
        -1,
        1,
    ),
    Fit(
        "ERFCX_SLOPE",
        "x²·erfcx′ x = P(1/x²)",
        of_inverse_square(lambda x: 2 * x * x * (x * erfcx(x) - 1 / mp.sqrt(mp.pi))),
        0,
        1 / 16,
    ),
    Fit("ERFINV", "erfinv x = x·P(w), where w = −ln(1 − x²)", lambda w: erfinv(w) / mp.sqrt(-mp.expm1(-w)), 0, 6.25),
    Fit("ERFINV_TAIL", "erfinv x = √w·P(1/∜w)", lambda u: erfinv(u**-4) * u * u, 0.1875, 0.640625),
    Fit("I0_TAIL", "√x·i0e x = P(1/x)", of_inverse(lambda x: mp.sqrt(x) * bessel(0, x)), 0, 1 / 8),
    Fit("I1_TAIL", "√x·i1e x = P(1/x)", of_inverse(lambda x: mp.sqrt(x) * bessel(1, x)), 0, 1 / 8),
    Fit("I0_SLOPE", "x·√x·i0e′ x = P(1/x)", of_inverse(lambda x: x**1.5 * (bessel(1, x) - bessel(0, x))), 0, 1 / 16),
    Fit(
        "I1_SLOPE",
        "x·√x·i1e′ x = P(1/x)",
        of_inverse(lambda x: x**1.5 * (bessel(0, x) - (1 + 1 / x) * bessel(1, x))),
        0,
        1 / 16,
    ),
    Fit("ATANH", "atanh s = s + s³·P(s²)", lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, 0.3125),
]


def polynomials(fit: Fit) -> list[list[mp.mpf]]:
    """The coefficients for single and for double precision, constant term first."""
    centre, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    angles = [mp.pi * (i + 0.5) / NODES for i in range(NODES)]
    values = [fit.target(centre + radius * mp.cos(angle)) for angle in angles]
    series = [mp.fdot(values, [mp.cos(k * a) for a in angles]) * (2 if k else 1) / NODES for k in range(NODES)]
    basis = [[1], [0, 1]]
    while len(basis) < NODES:
        basis.append([2 * a - b for a, b in zip([0, *basis[-1]], [*basis[-2], 0, 0])])

    def cut(bits: int) -> list[mp.mpf]:
        allowed = min(map(abs, values)) / fit.share / 2 ** (bits + 2)
        terms = next(n for n in range(1, NODES - 8) if mp.fsum(series[n:], absolute=True) <= allowed)
        powers = (mp.fsum(series[k] * basis[k][j] for k in range(j, terms)) / radius**j for j in range(terms))
        return [rounded(coefficient, bits) for coefficient in powers]

    return [cut(24), cut(53)]


def temme(terms: int) -> list[mp.mpf]:
    """The Taylor series of η/μ, where η²/2 = μ − ln(1 + μ). That of μ follows from μ·μ′ = η·(1 + μ)."""
    mu = [mp.mpf(0), mp.mpf(1)]
    for k in range(2, terms + 1):
        mu.append((mu[k - 1] - mp.fsum(j * mu[j] * mu[k + 1 - j] for j in range(2, k))) / (k + 1))
    ratio = [mp.mpf(1)]
    for k in range(1, terms):
        ratio.append(-mp.fsum(mu[j + 1] * ratio[k - j] for j in range(1, k + 1)))
    return ratio


def show(name: str, doc: str, centre: float, precisions: list[list[mp.mpf]]) -> None:
    single, double = ([float(number) for number in numbers] for numbers in precisions)
    print(f"\n/// {doc}.\npub const {name}: Fit = Fit {{ centre: {centre}, single: &{single}, double: &{double} }};")


def main() -> None:
    print("//! Generated by `scripts/fit_special.py`.\n\nuse super::polynomial::Fit;\n")
    high = rounded(DIGAMMA_ROOT, 24)
    middle = rounded(DIGAMMA_ROOT - high, 24)
    print("/// The positive root of ψ as a sum. The first two terms are exact in `f32`.")
    print(f"pub const DIGAMMA_ROOT: [f64; 3] = {[float(x) for x in (high, middle, DIGAMMA_ROOT - high - middle)]};")
    for fit in FITS:
        show(fit.name, fit.doc, (fit.low + fit.high) / 2, polynomials(fit))
    show("TEMME", "η/μ = P(η), where η²/2 = μ − ln(1 + μ)", 0.0, [temme(14), temme(30)])


if __name__ == "__main__":
    main()
