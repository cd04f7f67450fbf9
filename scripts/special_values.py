"""Prints `primitives/tests/suite/special_values.txt`: values and slopes of the special functions, from mpmath.

    pip install -r scripts/requirements.txt
    python scripts/special_values.py [POINTS] > primitives/tests/suite/special_values.txt

A line has a name, the arguments, the value, and the slope by each argument. Two of three points are exact in `f32`.
"""

import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

import mpmath as mp
from fit_polynomials import rounded
from fit_special import bessel, erfcx

mp.mp.dps = 60
Draw = Callable[[int], Sequence[float]]
Formula = Callable[..., Sequence[Any]]
RNG = random.Random(1)


def between(low: float, high: float) -> Draw:
    return lambda _: [RNG.uniform(low, high)]


def magnitudes(low: float, high: float, start: float = 0, sign: int = 1) -> Draw:
    """`start` plus a power of ten between these, as far as the type reaches."""
    return lambda reach: [start + sign * 10 ** RNG.uniform(max(low, -reach), min(high, reach))]


def around_the_mean(low: float, high: float, deviations: float) -> Draw:
    def draw(_: int) -> list[float]:
        a = 10 ** RNG.uniform(low, high)
        return [a, abs(a + (1 + a**0.5) * RNG.uniform(-deviations, deviations))]

    return draw


def polygamma(n: int) -> Formula:
    return lambda x: [mp.polygamma(n, x), mp.polygamma(n + 1, x)]


def lgamma(x: Any) -> list[Any]:
    return [mp.loggamma(x).real, mp.digamma(x)]


def inverse_tail(tail: Any) -> Any:
    """The y for which erfc y is `tail`."""
    if tail > 0.5:
        return mp.erfinv(1 - tail)
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / tail), mp.sqrt(-mp.log(tail)))


def erfinv(x: Any) -> list[Any]:
    y = mp.erfinv(x)
    return [y, mp.sqrt(mp.pi) / 2 * mp.exp(y * y)]


def ndtri(p: Any) -> list[Any]:
    y = -mp.sqrt(2) * inverse_tail(2 * p)
    return [y, 1 / mp.npdf(y)]


def log_ndtr(x: Any) -> list[Any]:
    return [mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), mp.npdf(x) / mp.ncdf(x)]


def gammainc(a: Any, x: Any) -> list[Any]:
    def tail(a: Any) -> Any:
        return mp.gammainc(a, 0, x, regularized=True) if is_left else -mp.gammainc(a, x, mp.inf, regularized=True)

    is_left, step = x < a, a * mp.mpf(10) ** -20
    density = mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))
    return [tail(a) + (0 if is_left else 1), (tail(a + step) - tail(a - step)) / (2 * step), density]


POSITIVE = [between(0, 3), between(0, 12), magnitudes(-300, 300), magnitudes(0, 3)]
ROOTS = [magnitudes(-7, 0, start, sign) for start in (1, 1.4616321449683622, 2) for sign in (1, -1)]
NEGATIVE = [between(-4, 0), between(-300, 0), magnitudes(-30, 0, sign=-1), magnitudes(-5, 0, -3)]
BESSEL = [between(0, 9), between(0, 40), magnitudes(-20, 15)]
FUNCTIONS: dict[str, tuple[Formula, list[Draw]]] = {
    "log10": (lambda x: [mp.log10(x), 1 / (x * mp.ln10)], POSITIVE + ROOTS[:2]),
    "cbrt": (lambda x: [mp.cbrt(x), mp.cbrt(x) / (3 * x)], POSITIVE),
    "xlogy": (lambda x, y: [x * mp.log(y), mp.log(y), x / y], [around_the_mean(-3, 3, 5)]),
    "lgamma": (lgamma, POSITIVE * 2 + ROOTS),
    "lgamma/negative": (lgamma, NEGATIVE),
    "digamma": (polygamma(0), POSITIVE * 2 + ROOTS),
    "digamma/negative": (polygamma(0), NEGATIVE),
    "polygamma/1": (polygamma(1), POSITIVE),
    "polygamma/4": (polygamma(4), POSITIVE),
    "polygamma/20": (polygamma(20), POSITIVE),
    "polygamma/3/negative": (polygamma(3), NEGATIVE),
    "erfinv": (erfinv, [between(-1, 1), magnitudes(-15, 0, 1, -1), magnitudes(-300, 0)]),
    "ndtri": (ndtri, [between(0, 1), magnitudes(-15, 0, 1, -1), magnitudes(-300, 0), magnitudes(-7, -1, 0.5)]),
    "erfcx": (
        lambda x: [erfcx(x), 2 * x * erfcx(x) - 2 / mp.sqrt(mp.pi)],
        [between(-26, 0), between(-2, 6), between(0, 30), magnitudes(-10, 10)],
    ),
    "log_ndtr": (log_ndtr, [between(-4, 4), between(-38, 38), magnitudes(-10, 10, sign=-1)]),
    "i0e": (lambda x: [bessel(0, x), bessel(1, x) - bessel(0, x)], BESSEL),
    "i1e": (lambda x: [bessel(1, x), bessel(0, x) - (1 + 1 / x) * bessel(1, x)], BESSEL),
    "gammainc": (gammainc, [around_the_mean(*row) for row in [(-6, 0, 8), (0, 2, 3), (0, 2, 12), (2, 4, 12)]]),
}


def main() -> None:
    points = int(sys.argv[1]) if sys.argv[1:] else 120
    for name, (formula, draws) in FUNCTIONS.items():
        for index in range(points):
            bits, reach = (24, 37) if index // len(draws) % 3 < 2 else (53, 307)
            arguments = [rounded(mp.mpf(x), bits) for x in draws[index % len(draws)](reach)]
            if not any(mp.isint(x) and x <= 1 for x in arguments):
                print(name, *(float(number) for number in [*arguments, *formula(*arguments)]))


if __name__ == "__main__":
    main()
