"""Time the benchmark's workloads in JAX or PyTorch. README.md is the specification."""

from __future__ import annotations

import argparse
import ctypes
import json
import math
import os
import platform
import statistics
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inputs import Inputs

WARM_UP_S = 0.1
WARM_UP_CALLS = 3
SAMPLE_S = 0.001
TIMING_S = 0.5
MIN_SAMPLES = 5

# Unrolled, these loops take minutes to compile, and the last takes seconds to run an op at a time.
LOOPS = ["pendulum", "lstm", "kalman", "burgers", "bouncing_ball"]
SKIPPED = {("torch-compile", name) for name in LOOPS} | {("torch", "bouncing_ball")}

Call = Callable[[], tuple[Any, Sequence[Any]]]
Prepare = Callable[[str, "Inputs"], Call]


def pin(threads: int) -> None:
    """Keep this process to `threads` cores. Thread pools are sized on import: call this first."""
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= threads <= len(cores):
        sys.exit(f"--threads must be between 1 and {len(cores)}")
    os.sched_setaffinity(0, cores[-threads:])
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)


def retain_freed_memory() -> None:
    """Stop glibc from returning freed buffers to the kernel and faulting them in on every call."""
    if platform.libc_ver()[0] != "glibc":
        return
    m_trim_threshold, m_mmap_max, m_arena_max = -1, -4, -8
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(m_trim_threshold, 2**31 - 1)
    mallopt(m_mmap_max, 0)
    mallopt(m_arena_max, 1)


def load(peer: str, threads: int) -> Prepare:
    if peer == "jax":
        import workloads_jax

        workloads_jax.start()
        return workloads_jax.prepare

    import workloads_torch

    compiled = peer == "torch-compile"
    workloads_torch.start(threads, compiled)
    return workloads_torch.prepare_compiled if compiled else workloads_torch.prepare_eager


def median_seconds(call: Call) -> float:
    calls, start = 0, perf_counter()
    while calls < WARM_UP_CALLS or perf_counter() - start < WARM_UP_S:
        call()
        calls += 1
    batch = math.ceil(SAMPLE_S * calls / (perf_counter() - start))

    samples: list[float] = []
    deadline = perf_counter() + TIMING_S
    while len(samples) < MIN_SAMPLES or perf_counter() < deadline:
        start = perf_counter()
        for _ in range(batch):
            call()
        samples.append((perf_counter() - start) / batch)
    return statistics.median(samples)


def measure(call: Call) -> dict[str, float]:
    import numpy as np

    start = perf_counter()
    value, grads = call()
    first_call_s = perf_counter() - start
    median_s = median_seconds(call)
    squares = (np.sum(np.abs(np.asarray(g).astype(np.complex128)) ** 2) for g in grads)
    return {
        "first_call_s": first_call_s,
        "median_s": median_s,
        "value": float(value),
        "grad_norm": math.sqrt(sum(squares)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, choices=["jax", "torch", "torch-compile"])
    parser.add_argument("--threads", type=int, default=1, help="cores to run on (default: 1)")
    parser.add_argument("--default-malloc", action="store_true", help="do not tune glibc's malloc")
    parser.add_argument("names", nargs="*", metavar="NAME", help="workloads to run (default: all)")
    args = parser.parse_args()

    pin(args.threads)
    if not args.default_malloc:
        retain_freed_memory()
    from inputs import INPUTS

    if unknown := [name for name in args.names if name not in INPUTS]:
        parser.error(f"no workload named {', '.join(unknown)}; choose from {', '.join(INPUTS)}")
    names = [name for name in args.names or INPUTS if (args.peer, name) not in SKIPPED]

    failed = False
    # An empty compilation cache, so that a first call is really a first call.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        prepare = load(args.peer, args.threads)
        for name in names:
            try:
                figures = measure(prepare(name, INPUTS[name]()))
            except Exception:  # noqa: BLE001 - one failing workload must not stop the others
                print(f"{name} failed in {args.peer}:\n{traceback.format_exc()}", file=sys.stderr)
                failed = True
                continue
            line = {"workload": name, "peer": args.peer, "threads": args.threads, **figures}
            print(json.dumps(line), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
