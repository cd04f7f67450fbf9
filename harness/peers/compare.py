"""Times Primula and its peers in turn, checks that they agree, and prints the speed-ups."""

import argparse
import json
import math
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

# The speed-up over the fastest peer that each workload must reach on one core.
KERNELS = {
    "gelu_f32": 1.8,
    "gelu_f64": 2.0,
    "rosenbrock": 4.0,
    "softmax_xent": 1.2,
    "layer_norm": 2.0,
    "mlp": 1.25,
    "transformer": 1.25,
    "tiny_matmul": 50.0,
    "logistic": 5.0,
    "lennard_jones": 2.0,
    "hvp": 1.2,
    "custom_op": 2.0,
    "mps": 1.3,
    "pendulum": 4.0,
}
PROGRAMS = {
    "lstm": 1.2,
    "attention": 1.3,
    "convnet": 1.2,
    "small_matrices": 4.0,
    "kmeans": 8.0,
    "gaussian_process": 1.5,
    "svd_truncation": 1.0,
    "kalman": 5.0,
    "burgers": 2.0,
    "negative_binomial": 2.5,
    "bouncing_ball": 1.5,
}
TARGETS = KERNELS | PROGRAMS
SETS = {"kernels": KERNELS, "programs": PROGRAMS}
SINGLE_PRECISION = {"gelu_f32", "softmax_xent", "layer_norm", "mlp", "transformer"}
SINGLE_PRECISION |= {"lstm", "attention", "convnet", "small_matrices"}

Line = dict[str, Any]


def measure(command: list[str], threads: int, names: list[str]) -> list[Line]:
    output = subprocess.check_output([*command, "--threads", str(threads), *names], text=True)
    return [json.loads(line) for line in output.splitlines()]


def agree(ours: Line, theirs: Line) -> bool:
    tolerance = 1e-4 if ours["workload"] in SINGLE_PRECISION else 1e-9
    return all(math.isclose(ours[key], theirs[key], rel_tol=tolerance) for key in ("value", "grad_norm"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--primula", required=True, help="the command that runs Primula's `bench` program")
    parser.add_argument("--jax", metavar="PYTHON", help="a Python that has JAX")
    parser.add_argument("--torch", metavar="PYTHON", help="a Python that has PyTorch")
    parser.add_argument("--torch-compile", metavar="PYTHON", help="likewise; slow to start")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="each side keeps its best round")
    parser.add_argument("names", nargs="*", metavar="NAME", help="workloads, or the sets `kernels` and `programs`")
    args = parser.parse_args()
    names = [name for word in args.names or SETS for name in SETS.get(word, [word])]

    script = str(Path(__file__).with_name("peers.py"))
    pythons = {"jax": args.jax, "torch": args.torch, "torch-compile": args.torch_compile}
    peers = [[*shlex.split(python), script, "--peer", peer] for peer, python in pythons.items() if python]
    if not peers:
        parser.error("name at least one peer")

    ours: list[Line] = []
    theirs: list[Line] = []
    for _ in range(args.rounds):
        for peer in peers:
            theirs += measure(peer, args.threads, names)
        ours += measure(shlex.split(args.primula), args.threads, names)

    print("| workload | Primula µs | first call ms | fastest peer | µs | first call ms | speed-up | target |")
    print("|---|--:|--:|---|--:|--:|--:|--:|")
    speedups, short = [], []
    for name in names:
        us, them = (
            min((line for line in lines if line["workload"] == name), key=lambda line: line["median_s"])
            for lines in (ours, theirs)
        )
        speedup = them["median_s"] / us["median_s"]
        target = TARGETS[name] if args.threads == 1 else 1.0
        speedups.append(speedup)
        if not agree(us, them):
            short.append(f"{name} (wrong result)")
        elif speedup < target:
            short.append(name)
        print(
            f"| {name} | {us['median_s'] * 1e6:.2f} | {us['first_call_s'] * 1e3:.1f} | {them['peer']} "
            f"| {them['median_s'] * 1e6:.2f} | {them['first_call_s'] * 1e3:.1f} | {speedup:.2f} | {target:g} |"
        )
    mean, median = statistics.geometric_mean(speedups), statistics.median(speedups)
    print(f"geometric mean {mean:.2f}; median {median:.2f}; short: {', '.join(short) or 'none'}")
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
