"""Writes `examples/tests/printed.jsonl`: arrays, and how NumPy prints them."""

import json
import math
import random

import numpy as np

DTYPES = {
    "bool": np.bool_,
    "i32": np.int32,
    "f32": np.float32,
    "f64": np.float64,
    "c64": np.complex128,
}
FLOATS: list[list[complex]] = [
    [1, -2, 30],
    [0.1, 1 / 3, -2.5],
    [1e-5, 1, 0],
    [1.5e300, -2.25],
    [2e7, 3e6],
    [math.nan, -math.inf, 0.25, -0.0],
    [math.inf, 12345.678, 0.001],
    [0.99999999999, 100.5],
]
CYCLES: dict[str, list[list[complex]]] = {
    "bool": [[1, 0, 0], [1]],
    "i32": [[7, -12, 100000, 0, 3]],
    "f32": [cycle for cycle in FLOATS if cycle[0] != 1.5e300],
    "f64": FLOATS,
    "c64": [[1 + 2j, -0.5 - 10.25j], [1e-9 + 1j, complex(3, math.nan)]],
}
SHAPES = [[], [3], [2, 2], [23], [1001]]
MORE_SHAPES = [[0], [2, 0], [2, 2, 2], [2, 1, 2, 13], [40, 40], [7, 2, 100]]


def emit(name: str, cycle: list[complex], shape: list[int]) -> None:
    array: np.ndarray = np.resize(np.array(cycle), shape).astype(DTYPES[name])
    parts = [[repr(float(z.real)), repr(float(z.imag))] for z in cycle]
    print(json.dumps({"dtype": name, "shape": shape, "cycle": parts, "text": str(array)}))


for name, cycles in CYCLES.items():
    for index, cycle in enumerate(cycles):
        for shape in SHAPES + (MORE_SHAPES if index == 0 else []):
            emit(name, cycle, shape)

# Numbers of few digits and of many, at the sizes where the notation changes and far from them.
generator = random.Random(0)
for name in ["f32", "f64"]:
    for edge in [[1e-4, 0.001], [8.088, -7.8371526e17], [0.001, 1], [1e-45, 2.5], [1e16, 1e6]]:
        emit(name, list(edge), [])
        emit(name, list(edge), [2])
    for _ in range(40):
        sizes = [generator.choice([-30, -5, -4, -3, 0, 5, 6, 8, 16]) for _ in range(2)]
        mantissas = [round(generator.uniform(-9, 9), generator.choice([0, 2, 9])) for _ in sizes]
        numbers = [float(f"{mantissa}e{size}") for mantissa, size in zip(mantissas, sizes, strict=True)]
        emit(name, list(numbers), generator.choice([[], [2], [2]]))
