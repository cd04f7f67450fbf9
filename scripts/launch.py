"""Runs a module from `Graph::to_stablehlo` on several machines. Start it once on each, with the same files.

Inputs are read by name from a safetensors file. An output with the name of an input replaces it for the next step. An
input that has one more axis in front gives a slice to each step, and every other output is stacked in the same way.
"""

import argparse
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src import distributed, xla_bridge
from jax.experimental.multihost_utils import process_allgather
from jax.extend import backend
from jax.interpreters.mlir import make_ir_context
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import _jax
from jaxlib.mlir import ir
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

ELEMENTS = {"i1": "bool", "i32": "int32", "i64": "int64", "ui32": "uint32", "f32": "float32", "f64": "float64"}
ELEMENTS |= {"complex<f32>": "complex64", "complex<f64>": "complex128"}


class LaunchError(Exception):
    """The files do not fit each other, or the module has reported a failure."""


@dataclass
class Port:
    """An input or an output of the module."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    axis: int | None

    @cached_property
    def sharding(self) -> Any:
        """Where the parts of the array lie. The processes must have connected."""
        spec = PartitionSpec(*("devices" if axis == self.axis else None for axis in range(len(self.shape))))
        return NamedSharding(Mesh(jax.devices(), ["devices"]), spec)

    def put(self, array: Any) -> Any:
        """Copies the parts of an array that this process holds to its devices."""
        return jax.make_array_from_callback(self.shape, self.sharding, lambda index: array[index])


class Program:
    """A module, which is compiled for the devices of all the processes when it is first called."""

    def __init__(self, text: str) -> None:
        def port(tensor: Any, attributes: Any) -> Port:
            axis = attributes["primula.axis"].value if "primula.axis" in attributes else None
            return Port(attributes["primula.name"].value, tuple(tensor.shape), ELEMENTS[str(tensor.element_type)], axis)

        self.text = text
        with make_ir_context():
            module = ir.Module.parse(text).operation
            main = ir.SymbolTable(module)["main"]
            self.inputs = list(map(port, main.type.inputs, main.arg_attrs if main.type.inputs else []))
            self.outputs = list(map(port, main.type.results, main.result_attrs))
            self.failures = [message.value for message in module.attributes["primula.failures"]]
            self.partitions = module.attributes["mhlo.num_partitions"].value

    @cached_property
    def executable(self) -> Any:
        devices, count = jax.devices(), self.partitions
        if count != len(devices):
            raise LaunchError(f"the module is split over {count} devices, but the processes have {len(devices)}")
        options = backend.get_compile_options(1, count, np.array([[device.id for device in devices]]))
        options.executable_build_options.use_spmd_partitioning = count > 1
        options.executable_build_options.use_shardy_partitioner = count > 1
        return backend.get_backend().compile_and_load(self.text, devices, options)

    def __call__(self, arrays: list[Any]) -> list[Any]:
        """Takes an array on the devices for each input, and gives one for each output."""
        shards = self.executable.execute_sharded(arrays).disassemble_into_single_device_arrays()
        check, index = np.asarray(shards.pop()[0])
        if check:
            raise LaunchError(f"{self.failures[check - 1]}; the index is {index}")
        ports = zip(self.outputs, shards, strict=False)
        return [jax.make_array_from_single_device_arrays(port.shape, port.sharding, own) for port, own in ports]


def connect(coordinator: str, address: str, processes: int, process: int) -> None:
    """Joins the other processes. By default JAX would listen on every interface."""
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_preemption_service", False)
    listening = f"{address}:{coordinator.rpartition(':')[2]}"
    jax.distributed.initialize(
        coordinator, processes, process, cluster_detection_method="deactivate", coordinator_bind_address=listening
    )
    collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=address.strip("[]"))
    backend.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(collectives), fail_quietly=False)


def check_inputs(program: Program, tensors: dict[str, Any], steps: int) -> None:
    """Fails unless there is a fitting tensor for each input."""
    carried = {port.name for port in program.outputs[:-1]}
    for port in program.inputs:
        if port.name not in tensors:
            raise LaunchError(f"the inputs lack `{port.name}`")
        tensor = tensors[port.name]
        shapes = [port.shape] if port.name in carried else [port.shape, (steps, *port.shape)]
        if tensor.dtype != port.dtype or tensor.shape not in shapes:
            wanted = " or ".join(f"{port.dtype}{list(shape)}" for shape in shapes)
            raise LaunchError(f"`{port.name}` must be {wanted}, not {tensor.dtype}{list(tensor.shape)}")


def run(program: Program, tensors: dict[str, Any], steps: int) -> dict[str, Any]:
    """Runs the steps, and returns the outputs on the host."""
    # A wrong number of devices is reported by compiling, and must be before any array is split over them.
    _ = program.executable
    state = {p.name: p.put(tensors[p.name]) for p in program.inputs if tensors[p.name].shape == p.shape}
    carried = {port.name for port in program.outputs[:-1]}
    history: dict[str, list[Any]] = {name: [] for name in sorted(carried - state.keys())}
    for step in range(steps):
        arrays = [state[p.name] if p.name in state else p.put(tensors[p.name][step]) for p in program.inputs]
        for port, array in zip(program.outputs, program(arrays), strict=False):
            if port.name in history:
                history[port.name].append(process_allgather(array, tiled=True))
            else:
                state[port.name] = array
    last = {name: process_allgather(array, tiled=True) for name, array in state.items() if name in carried}
    return last | {name: np.stack(arrays) for name, arrays in history.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path)
    parser.add_argument("--inputs", type=Path, required=True)
    parser.add_argument("--outputs", type=Path, required=True, help="the file that process 0 writes")
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--coordinator", required=True, metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--address", required=True, metavar="HOST", help="the only address that this process binds")
    parser.add_argument("--processes", type=int, required=True)
    parser.add_argument("--process", type=int, required=True, help="the number of this one, from 0")
    options = parser.parse_args()
    if options.steps < 1 or not 0 <= options.process < options.processes:
        parser.error("--steps must be at least 1, and --process between 0 and --processes")
    try:
        program, tensors = Program(options.module.read_text(encoding="utf-8-sig")), load_file(options.inputs)
        check_inputs(program, tensors, options.steps)
        if options.process == 0 and not os.access(options.outputs.absolute().parent, os.W_OK):
            raise LaunchError(f"the folder of `{options.outputs}` is missing, or cannot be written to")
        connect(options.coordinator, options.address, options.processes, options.process)
        outputs = run(program, tensors, options.steps)
        if options.process == 0:
            save_file(outputs, options.outputs)
    except (LaunchError, OSError, UnicodeError, SafetensorError, ir.MLIRError, jax.errors.JaxRuntimeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
