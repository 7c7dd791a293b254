"""Device selection, and compilation of ONNX graphs by OpenVINO."""

import os
import platform
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from myelinscope.arrays import Array
from myelinscope.errors import DeviceError, UsageError, format_install_hint
from myelinscope.models.manifest import GRAPH, INT8_GRAPH, Model, create_invalid_model_error


def supports_int8() -> bool:
    """Return whether the CPU is an x86. On Arm, OpenVINO lacks int8 layers."""
    return platform.machine() in ("x86_64", "AMD64")


def validate_device(device: str) -> str:
    """Return `device` if it is a valid device name, and raise `UsageError` otherwise."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?|mps", device):
        raise UsageError(f"There is no device {device!r}. Give --device auto, cpu, cuda, cuda:N or mps.")
    return device


def choose_device(device: str = "auto") -> str:
    """Resolve `device` to "cpu", "mps" or a CUDA device. "auto" selects a GPU if torch can use one."""
    kind = validate_device(device).partition(":")[0]
    # Importing torch takes seconds, so it is imported only if a GPU is likely.
    is_gpu_likely = shutil.which("nvidia-smi") or (platform.system(), platform.machine()) == ("Darwin", "arm64")
    if kind == "cpu" or (kind == "auto" and not (is_gpu_likely and find_spec("monai"))):
        return "cpu"
    if not find_spec("monai"):
        raise DeviceError(f"--device {device} cannot be used yet. {format_install_hint('gpu')}")
    import torch

    available = []
    if torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        available.append("mps")
    if kind == "auto":
        return [*available, "cpu"][0]
    if device not in available:
        raise DeviceError(f"torch finds no device {device} on this computer. Use --device cpu.")
    return device


def select_graph(model: Model, reduced_precision: bool = True) -> tuple[Path, bool]:
    """Return the arguments of `compile_graph` for `model`. They select float32 unless `reduced_precision` is true.

    The int8 graph is preferred if the model has one and the CPU supports it.
    """
    int8_graph = model.directory / INT8_GRAPH
    if reduced_precision and supports_int8() and int8_graph.exists():
        return int8_graph, False  # What lies between the layers stays float32.
    return model.directory / GRAPH, reduced_precision


def compile_graph(path: Path, reduced_precision: bool = True) -> Callable[..., Array]:
    """Return a function from an ONNX graph's inputs to its first output, which the next call may overwrite.

    The graph at `path` runs on one core: in bfloat16 if `reduced_precision` is true and the CPU supports it in
    hardware, and otherwise in float32.
    """
    # OpenVINO's cache of kernels would keep about 40 MB for each shape of tile.
    infer = _compile(_read_graph(path), reduced_precision, CPU_RUNTIME_CACHE_CAPACITY="0")
    return lambda *inputs: infer(*inputs)[0]


def compile_split_graph(
    path: Path, reduced_precision: bool, tensor_names: Sequence[str]
) -> tuple[Callable[..., list[Array]], Callable[..., list[Array]]]:
    """Cut the graph at `path` at the tensors `tensor_names`, and compile both parts as `compile_graph` does.

    The first function maps the graph's inputs to those tensors. The second maps the graph's inputs, followed by those
    tensors, to the graph's outputs. `reduced_precision` permits bfloat16.
    """
    openvino = _import_openvino()
    graph = _read_graph(path)
    ports = {name: port for node in graph.get_ops() for port in node.outputs() for name in port.get_names()}
    if missing := set(tensor_names) - ports.keys():
        raise create_invalid_model_error(path.parent, f"{path.name} has no tensor {min(missing)}")
    cut_ports = [ports[name] for name in tensor_names]
    head = openvino.Model(cut_ports, graph.get_parameters()).clone()
    parameters = [openvino.op.Parameter(port.get_element_type(), port.get_partial_shape()) for port in cut_ports]
    for port, parameter in zip(cut_ports, parameters, strict=True):
        port.replace(parameter.output(0))
    tail = openvino.Model(graph.get_results(), [*graph.get_parameters(), *parameters])
    return _compile(head, reduced_precision), _compile(tail, reduced_precision)


def _import_openvino() -> Any:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    # Block OpenVINO's model converter, which is slow to import and contains all of its telemetry.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _read_graph(path: Path) -> Any:
    try:
        return _import_openvino().Core().read_model(path)
    except RuntimeError as error:
        raise create_invalid_model_error(path.parent, f"{path.name} cannot be read") from error


def _compile(graph: Any, reduced_precision: bool, **properties: str) -> Callable[..., list[Array]]:
    openvino = _import_openvino()
    core = openvino.Core()
    # OpenVINO's own default is bfloat16 only where that is fast, unlike its list of capabilities; on Arm, float16.
    use_bfloat16 = reduced_precision and core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if use_bfloat16 else "f32",
        "EXECUTION_MODE_HINT": "PERFORMANCE" if use_bfloat16 else "ACCURACY",  # Or Arm's library may use float16.
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,  # Or every worker would pin itself to the same core.
    }
    request = core.compile_model(graph, "CPU", settings | properties).create_infer_request()
    return lambda *inputs: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())
