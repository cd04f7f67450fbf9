"""Prints `harness/cases/tails.jsonl`: values and slopes far out in each op's domain, from mpmath.

    pip install -r scripts/requirements.txt
    python scripts/tail_cases.py > harness/cases/tails.jsonl

The tolerance is purely relative. A point is kept for a field only where the true result is a normal
float.
"""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mpmath as mp

mp.mp.dps = 1500
Json = dict[str, Any]
Formula = Callable[..., Any]

BITS = {"f32": 24, "f64": 53}
LEAST_EXPONENT = {"f32": -126, "f64": -1022}
RTOL = {"f32": 5e-5, "f64": 1e-12}
MAGNITUDES = {
    "f32": [1.5e-38, 1e-25, 1e-12, 1e-4, 0.3, 0.99999, 1.00001, 5, 9, 13, 43, 86, 89.2, 1e4, 1e12, 1e25, 3e38],
    "f64": [3e-308, 1e-200, 1e-100, 1e-9, 0.3, 1 - 1e-12, 1 + 1e-12, 21, 26, 37, 353, 707, 710.2, 1e100, 1e200, 1e308],
}
PAIRED = {"f32": [1e-37, -1e-20, 0.75, -3, 1e20, 2e38], "f64": [1e-307, -1e-160, 0.75, -3, 1e160, 1e308]}


def exp(x: Any) -> Any:
    """Limited to where every result has long since overflowed or underflowed, which keeps mpmath quick."""
    return mp.exp(max(-5000, min(5000, x)))


def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def erfc(x: Any) -> Any:
    return mp.erfc(max(-60, min(60, x)))


def logsumexp(*xs: Any) -> Any:
    return max(xs) + mp.log(mp.fsum(exp(x - max(xs)) for x in xs))


def rms_norm(*xs: Any) -> list[Any]:
    return [x / mp.sqrt(mp.fsum(x * x for x in xs) / len(xs)) for x in xs]


UNARY: dict[str, Formula] = {
    name: getattr(mp, name) for name in ["log", "log1p", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan"]
} | {
    "recip": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp": exp,
    "exp2": lambda x: exp(x * mp.ln2),
    "expm1": lambda x: exp(x) - 1,
    "log2": lambda x: mp.log(x, 2),
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "tanh": lambda x: 2 * sigmoid(2 * x) - 1,
    "asinh": mp.asinh,
    "acosh": mp.acosh,
    "atanh": mp.atanh,
    "erf": lambda x: 1 - erfc(x),
    "erfc": erfc,
    "sigmoid": sigmoid,
    "softplus": lambda x: logsumexp(x, 0),
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * erfc(-x / mp.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x * sigmoid(2 * mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3)),
}
BINARY: dict[str, Formula] = {
    "div": lambda a, b: a / b,
    "atan2": mp.atan2,
    "hypot": mp.hypot,
    "logaddexp": logsumexp,
    "pow": lambda x, y: exp(y * mp.log(x)) if x > 0 else mp.nan,
}
ALONG_AN_AXIS: dict[str, tuple[Formula, Json]] = {
    "softmax": (lambda *xs: [exp(x - logsumexp(*xs)) for x in xs], {"axis": 0}),
    "log_softmax": (lambda *xs: [x - logsumexp(*xs) for x in xs], {"axis": 0}),
    "logsumexp": (lambda *xs: [logsumexp(*xs)], {"axis": 0}),
    "mean": (lambda *xs: [mp.fsum(xs) / len(xs)], {"axes": [0]}),
    "rms_norm": (rms_norm, {"axis": 0, "eps": 0.0}),
    "layer_norm": (lambda *xs: rms_norm(*(x - mp.fsum(xs) / len(xs) for x in xs)), {"axis": 0, "eps": 0.0}),
}


def rounded(x: float, dtype: str) -> Any:
    with mp.workprec(BITS[dtype]):
        return +mp.mpf(x)


def is_normal(x: Any, dtype: str) -> bool:
    return isinstance(x, mp.mpf) and mp.ldexp(1, LEAST_EXPONENT[dtype]) <= abs(x) < mp.ldexp(
        1, 2 - LEAST_EXPONENT[dtype]
    )


def slope(f: Formula, point: Sequence[Any], index: int) -> Any:
    step = min(abs(point[index]) or 1, 1) * mp.mpf(10) ** -50
    ahead, behind = ([x + (by if i == index else 0) for i, x in enumerate(point)] for by in (step, -step))
    return (f(*ahead) - f(*behind)) / (2 * step)


def tensor(dtype: str, data: Sequence[Any], is_scalar: bool = False) -> Json:
    return {"dtype": dtype, "shape": [] if is_scalar else [len(data)], "data": [float(x) for x in data]}


def case(name: str, dtype: str, step: Json, inputs: Sequence[Sequence[Any]], **fields: Any) -> Json:
    program = [{"args": list(range(len(inputs)))} | step]
    written = [tensor(dtype, column) for column in inputs]
    return {"name": f"{name}/{dtype}", "inputs": written, "program": program, "rtol": RTOL[dtype], **fields}


def elementwise(op: str, f: Formula, dtype: str, candidates: Sequence[Sequence[Any]]) -> Iterator[Json]:
    defined = [(point, value) for point in candidates if isinstance(value := f(*point), mp.mpf) and not mp.isnan(value)]
    points, values = zip(*(row for row in defined if is_normal(row[1], dtype)))
    yield case(f"{op}/value", dtype, {"op": op}, list(zip(*points)), value=tensor(dtype, values))
    for index in range(len(points[0])):
        # A slope is checked where the value is finite, even if that has underflowed.
        rows = [
            (point, slope(f, point, index)) for point, value in defined if abs(value) < 1 or is_normal(value, dtype)
        ]
        kept, slopes = zip(*(row for row in rows if is_normal(row[1], dtype)))
        ones, expected = tensor(dtype, [1] * len(kept)), tensor(dtype, slopes)
        fields = {"wrt": [index], "tangents": [ones], "cotangent": ones, "jvp": expected, "vjp": [expected]}
        yield case(f"{op}/slope{index}", dtype, {"op": op}, list(zip(*kept)), **fields)


def along_an_axis(op: str, dtype: str, row: Sequence[float]) -> Json:
    """Checks the first row and the first column of the Jacobian."""
    (f, params), point = ALONG_AN_AXIS[op], [rounded(x, dtype) for x in row]
    values = f(*point)
    first, is_scalar = [1] + [0] * (len(row) - 1), len(values) == 1
    return case(
        f"{op}/{row[0]:g}",
        dtype,
        {"op": op} | params,
        [point],
        value=tensor(dtype, values, is_scalar),
        wrt=[0],
        tangents=[tensor(dtype, first)],
        cotangent=tensor(dtype, first[: len(values)], is_scalar),
        jvp=tensor(dtype, [slope(lambda *xs, i=i: f(*xs)[i], point, 0) for i in range(len(values))], is_scalar),
        vjp=[tensor(dtype, [slope(lambda *xs: f(*xs)[0], point, i) for i in range(len(row))])],
    )


def cases(dtype: str) -> Iterator[Json]:
    singles = [[rounded(sign * x, dtype)] for x in MAGNITUDES[dtype] for sign in (1, -1)]
    pairs = list(itertools.product([rounded(x, dtype) for x in PAIRED[dtype]], repeat=2))
    for formulas, candidates in ((UNARY, singles), (BINARY, pairs)):
        for op, f in formulas.items():
            yield from elementwise(op, f, dtype, candidates)
    huge, offset = (1e30, 4e6) if dtype == "f32" else (1e250, 4e15)
    for op in ("softmax", "log_softmax", "logsumexp"):
        for row in ([0, -40, -60], [-50, 0, -20], [offset, offset + 1, offset - 2]):
            yield along_an_axis(op, dtype, row)
    for op in ("rms_norm", "layer_norm"):
        for row in ([huge, -2 * huge, 5 * huge], [1 / huge, -2 / huge, 5 / huge], [offset, offset + 1, offset + 3]):
            yield along_an_axis(op, dtype, row)
    yield along_an_axis("mean", dtype, [PAIRED[dtype][-1]] * 3)


if __name__ == "__main__":
    for line in itertools.chain(cases("f32"), cases("f64")):
        print(json.dumps(line, separators=(",", ":")))
