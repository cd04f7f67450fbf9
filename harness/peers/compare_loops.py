"""Times the benchmark's loop and batching workloads in turns with the same programs in JAX, on one core.

pip install jax
cargo build --release --bin bench
python harness/peers/compare_loops.py target/release/bench
"""

import ctypes
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

# Thread pools are sized on import. The allocator is set as in `bench`.
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
for option, setting in [(-1, 2**31 - 1), (-4, 0), (-8, 1)]:
    ctypes.CDLL(None).mallopt(option, setting)

import jax
import jax.numpy as jnp
import numpy as np

ROUNDS = 3
STEPS = 100_000
EXAMPLES = 256
WIDTHS = [32, 64, 64, 10]

Array = Any
Workload = tuple[Callable[..., Any], list[Any]]


def hashes(seed: int, count: int) -> Array:
    h = np.arange(count, dtype=np.uint32) * np.uint32(2654435761) + np.uint32(seed * 40503)
    h = (h ^ h >> 16) * np.uint32(0x7FEB352D)
    h = (h ^ h >> 15) * np.uint32(0x846CA68B)
    return h ^ h >> 16


def singles(seed: int, shape: list[int], scale: float) -> Array:
    return jnp.asarray(scale * (hashes(seed, math.prod(shape)) / 2**31 - 1).reshape(shape), jnp.float32)


def pendulum_scan() -> Workload:
    h = 4 / STEPS

    def loss(angle: Array, speed: Array, k: Array, c: Array) -> Array:
        def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            x, v1 = state
            a1 = -k * jnp.sin(x) - c * v1
            v2 = v1 + h / 2 * a1
            a2 = -k * jnp.sin(x + h / 2 * v1) - c * v2
            v3 = v1 + h / 2 * a2
            a3 = -k * jnp.sin(x + h / 2 * v2) - c * v3
            v4 = v1 + h * a3
            a4 = -k * jnp.sin(x + h * v3) - c * v4
            return (x + h / 6 * (v1 + 2 * (v2 + v3) + v4), v1 + h / 6 * (a1 + 2 * (a2 + a3) + a4)), None

        return jax.lax.scan(step, (angle, speed), length=STEPS)[0][0] ** 2

    return jax.value_and_grad(loss, range(4)), [jnp.float64(x) for x in (1.0, 0.5, 9.81, 0.3)]


def per_example() -> Workload:
    def loss(weights: list[Array], x: Array, label: Array) -> Array:
        for layer in (0, 2):
            x = jnp.tanh(x @ weights[layer] + weights[layer + 1])
        logits = x @ weights[4] + weights[5]
        return jax.nn.logsumexp(logits) - logits[label]

    weights = []
    for seed, rows, columns in zip((3, 5, 7), WIDTHS, WIDTHS[1:], strict=False):
        weights += [singles(seed, [rows, columns], math.sqrt(3 / rows)), singles(seed + 1, [columns], 0.1)]
    data = [singles(1, [EXAMPLES, WIDTHS[0]], 1), jnp.asarray(hashes(2, EXAMPLES) % WIDTHS[-1])]
    return jax.vmap(jax.value_and_grad(loss), (None, 0, 0)), [weights, *data]


def median_seconds(call: Callable[[], Any]) -> float:
    samples: list[float] = []
    while len(samples) < 8 or sum(samples) < 0.6:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[len(samples) // 6 :])


def compare(bench: str, workload: Callable[[], Workload]) -> bool:
    function, inputs = workload()
    compiled = jax.jit(function)

    def call() -> Any:
        return jax.block_until_ready(compiled(*inputs))  # type: ignore[no-untyped-call, unused-ignore]

    start = time.perf_counter()
    value, gradients = call()
    first_call = time.perf_counter() - start
    norm = math.sqrt(sum(np.square(np.asarray(gradient, np.float64)).sum() for gradient in gradients))

    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(json.loads(subprocess.check_output([bench, workload.__name__])))
        theirs.append(median_seconds(call))
    best = min(ours, key=lambda report: report["median_s"])
    tolerance = 1e-4 if value.dtype == jnp.float32 else 1e-9
    for key, expected in [("value", float(value.sum())), ("grad_norm", norm)]:
        if not math.isclose(best[key], expected, rel_tol=tolerance):
            sys.exit(f"{workload.__name__}: {key} is {best[key]}, but JAX gives {expected}")
    speed_up: float = min(theirs) / best["median_s"]
    print(
        f"| `{workload.__name__}` | {best['median_s'] * 1e6:,.0f} | {min(theirs) * 1e6:,.0f} "
        f"| {speed_up:.2f}× | {best['compile_s'] * 1e3:.1f} | {first_call * 1e3:.0f} |"
    )
    return speed_up > 1


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    jax.config.update("jax_enable_x64", True)  # type: ignore[no-untyped-call, unused-ignore]
    jax.jit(jax.grad(jnp.square))(1.0)
    print("| Workload | Primula, µs | JAX, µs | Speed-up | Compiling, ms | JAX's first call, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    are_ahead = [compare(sys.argv[1], workload) for workload in (pendulum_scan, per_example)]
    sys.exit(not all(are_ahead))


if __name__ == "__main__":
    main()
