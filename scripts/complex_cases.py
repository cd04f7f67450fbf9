"""Prints `harness/cases/complex.jsonl`: complex functions on their cuts, near their poles and far out, from mpmath.

    pip install -r scripts/requirements.txt
    python scripts/complex_cases.py > harness/cases/complex.jsonl

A signed zero stands for the limit from its side, as in C99. The tolerance is relative to the modulus.
"""

import itertools
import json
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mpmath as mp

mp.mp.dps = 900
Formula = Callable[[Any], Any]
PARTS = {
    "c32": [0, 1e-30, 1e-4, 0.5, 1, 1.0009765625, 3, 40, 1e25, 3e38],
    "c64": [0, 1e-200, 1e-9, 0.5, 1, 1 + 2**-30, 3, 300, 1e200, 1e308],
}
RTOL = {"c32": 5e-5, "c64": 1e-12}
LARGEST = {"c32": 1e36, "c64": 1e306}


def sigmoid(z: Any) -> Any:
    return 1 / (1 + mp.exp(-z))


PERIODIC: dict[str, Formula] = {"tan": mp.tan, "sinh": mp.sinh, "cosh": mp.cosh, "sigmoid": sigmoid}
PERIODIC["exp2"] = lambda z: mp.exp(z * mp.ln2)
WITH_CUTS: dict[str, Formula] = {
    name: getattr(mp, name) for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh", "log10"]
}
WITH_CUTS["log2"] = lambda z: mp.log(z, 2)


def tensor(dtype: str, numbers: Sequence[Any]) -> dict[str, Any]:
    return {"dtype": dtype, "shape": [len(numbers)], "data": [[float(z.real), float(z.imag)] for z in numbers]}


def points(dtype: str, most: float) -> Iterator[complex]:
    """Each pair of sizes, in one quadrant after another. A point on an axis stands on both sides of it."""
    parts = [struct.unpack("f", struct.pack("f", x))[0] if dtype == "c32" else float(x) for x in PARTS[dtype]]
    signs = list(itertools.product([1, -1], repeat=2))
    for turn, (x, y) in enumerate(itertools.product([x for x in parts if x <= most], repeat=2)):
        if x + y not in (0, 1) or x * y:
            yield from (complex(a * x, b * y) for a, b in (signs if x * y == 0 else [signs[turn % 4]]))


def cases(op: str, f: Formula, dtype: str, most: float) -> Iterator[dict[str, Any]]:
    rows = []
    for z in points(dtype, most):
        at = mp.mpc(*(x or math.copysign(1, x) * mp.mpf(10) ** -400 for x in (z.real, z.imag)))
        step = mp.mpf(10) ** -420
        rows.append((z, f(at), (f(at + step) - f(at - step)) / (2 * step)))
    for field, column in (("value", 1), ("jvp", 2)):
        kept = [row for row in rows if 1 / LARGEST[dtype] < abs(row[column]) < LARGEST[dtype]]
        seeds = {"wrt": [0], "tangents": [tensor(dtype, [1] * len(kept))]} if field == "jvp" else {}
        yield {
            "name": f"{op}/{field}/{dtype}",
            "inputs": [tensor(dtype, [row[0] for row in kept])],
            "program": [{"op": op, "args": [0]}],
            "rtol": RTOL[dtype],
            field: tensor(dtype, [row[column] for row in kept]),
            **seeds,
        }


if __name__ == "__main__":
    for formulas, limit in ((PERIODIC, 1000), (WITH_CUTS, math.inf)):
        for (name, formula), precision in itertools.product(formulas.items(), PARTS):
            for case in cases(name, formula, precision, limit):
                print(json.dumps(case, separators=(",", ":")))
