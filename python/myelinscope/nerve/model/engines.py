"""Running a nerve model: by OpenVINO on a CPU, by torch on a GPU."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from myelinscope.arrays import Array
from myelinscope.errors import MyelinscopeError
from myelinscope.models.manifest import Model
from myelinscope.models.runtime import choose_device, compile_graph, select_graph
from myelinscope.nerve.model.outputs import Output
from myelinscope.nerve.model.preprocessing import build_network_input

if TYPE_CHECKING:
    from myelinscope.models.gpu_server import InferenceClient

CUDA_SIZE_STEP_PX = 512
"""cuDNN builds an execution plan for each layer and input shape, so tiles are padded to a few shapes."""

Engine = Callable[[Array], Array]
"""Maps (H, W) gray bytes, myelin dark, to the planes of `Output` as (C, H, W) bytes.

Both sides must be multiples of the network's stride. The next call may overwrite the output.
"""

_loading = threading.Lock()


def load_engine(model: Model, device: str = "cpu") -> Engine:
    """Return a model's engine, loaded once: for each thread on a CPU, and for all this process's threads on a GPU."""
    with _loading:
        return _get_thread_engine(model, device, threading.get_ident() if device == "cpu" else None)


def serve_engine(model: Model, device: str) -> AbstractContextManager["InferenceClient"]:
    """Return an engine that workers can call. Only this process imports torch, and only once a worker connects."""
    from myelinscope.models.gpu_server import serve_inference

    return serve_inference(lambda: load_engine(model, device), len(Output))


def release_engines() -> None:
    """Free the engines' memory. They are compiled again when next used."""
    _get_thread_engine.cache_clear()


@lru_cache(maxsize=256)
def _get_thread_engine(model: Model, device: str, thread: int | None) -> Engine:
    return create_openvino_engine(model) if device == "cpu" else create_torch_engine(model, device)


def create_openvino_engine(model: Model, reduced_precision: bool = True) -> Engine:
    """Return an engine that runs `model` on one CPU core; in float32 unless `reduced_precision` is true."""
    graph = compile_graph(*select_graph(model, reduced_precision))
    return lambda gray: graph(build_network_input(gray, model.architecture)[None])[0]


def create_torch_engine(model: Model, device: str, size_step_px: int | None = None) -> Engine:
    """Return a thread-safe engine that runs `model` on `device` in float16.

    Args:
        model: The model.
        device: torch's name of the device.
        size_step_px: Tiles are mirror-padded to a multiple of this; by default to `CUDA_SIZE_STEP_PX` on CUDA.
    """
    kind = device.partition(":")[0]
    if kind != "cpu":
        choose_device(device)  # Raises if it is unavailable.
    import torch

    from myelinscope.nerve.model.networks import Probabilities
    from myelinscope.nerve.model.weights import load_network

    network = Probabilities(load_network(model)).to(device)
    step = size_step_px or (CUDA_SIZE_STEP_PX if kind == "cuda" else 1)
    executor = ThreadPoolExecutor(1)  # torch caches cuDNN's handle and execution plans per thread.

    def run_network(pixels: Array) -> Array:
        height, width = pixels.shape[1:]
        rows, columns = (np.pad(np.arange(side), (0, -side % step), "symmetric") for side in (height, width))
        try:
            with torch.inference_mode(), torch.autocast(kind, torch.float16):
                padded = torch.as_tensor(pixels, device=device)[:, rows][:, :, columns]
                planes = network(padded[None])[0, :, :height, :width]
                output = torch.empty(planes.shape, dtype=torch.uint8, pin_memory=kind == "cuda")
                return np.asarray(output.copy_(planes).numpy())
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise MyelinscopeError(f"{device} failed ({cause}). Try a smaller --tile-size, or --device cpu.") from error

    return lambda gray: executor.submit(run_network, build_network_input(gray, model.architecture)).result()
