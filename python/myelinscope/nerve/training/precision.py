"""The int8 graph of a trained model, which is kept only if it gives the float graph's results on the user's images."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch

from myelinscope.arrays import Array, GrayImage
from myelinscope.io.files import write_file
from myelinscope.io.images import serialize_ome_tiff
from myelinscope.models.manifest import GRAPH, INT8_GRAPH, MANIFEST, THICKNESS_WEIGHTS, Model
from myelinscope.models.runtime import supports_int8
from myelinscope.models.weights import export_graph
from myelinscope.nerve.masks import AXON
from myelinscope.nerve.model.networks import InstanceUNet
from myelinscope.nerve.model.quantization import QuantizedUNet
from myelinscope.nerve.pipeline.commands import segment
from myelinscope.nerve.selection import Status
from myelinscope.nerve.training.tracings import Tracing

MAX_G_RATIO_CHANGE = 0.001
MAX_COUNT_CHANGE_FRACTION = 0.002
MIN_FIBER_COUNT = 200
"""With fewer fibers, the check could pass by chance."""
CALIBRATION_PATCH_COUNT = 32
CALIBRATION_PATCH_PX = 192


def add_validated_int8_graph(
    model: Model, network: InstanceUNet, working_images: Sequence[GrayImage], tracings: Sequence[Tracing]
) -> bool:
    """Write the int8 graph into the directory of `model` if it passes `is_equivalent`, and return whether it did.

    Args:
        model: A saved model without an int8 graph.
        network: Its network, on the CPU and in evaluation mode.
        working_images: (H, W) bytes at the network's resolution, for calibration.
        tracings: The images on which both graphs are compared.
    """
    traced_count = sum(cv2.connectedComponents((tracing.mask == AXON).view(np.uint8))[0] - 1 for tracing in tracings)
    if traced_count < MIN_FIBER_COUNT or not supports_int8():
        return False
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (candidate := scratch / "model").mkdir()
        for file_name in (MANIFEST, GRAPH, THICKNESS_WEIGHTS):
            if (model.directory / file_name).exists():
                shutil.copy(model.directory / file_name, candidate)
        quantized = QuantizedUNet(network, torch.from_numpy(_sample_patches(working_images)))
        export_graph(quantized, network.input_channels, candidate / INT8_GRAPH)
        paths = [scratch / f"{index}.ome.tif" for index in range(len(tracings))]
        for path, tracing in zip(paths, tracings, strict=True):
            write_file(path, serialize_ome_tiff(tracing.gray, tracing.pixel_size_um))
        reference = segment(paths, scratch / "float", model=model.directory)
        int8_run = segment(paths, scratch / "int8", model=candidate)
        if reference.outcome.failed or int8_run.outcome.failed or not is_equivalent(reference.fibers, int8_run.fibers):
            return False
        write_file(model.directory / INT8_GRAPH, (candidate / INT8_GRAPH).read_bytes())
    return True


def is_equivalent(reference: pd.DataFrame, candidate: pd.DataFrame) -> bool:
    """Return whether the fiber tables `reference` and `candidate` agree in count and in mean accepted g-ratio."""
    counts = [int((table.status != Status.REJECTED).sum()) for table in (reference, candidate)]
    g_ratios = [table.g_ratio[table.status == Status.ACCEPTED].mean() for table in (reference, candidate)]
    return bool(
        counts[0] >= MIN_FIBER_COUNT
        and abs(counts[1] - counts[0]) <= MAX_COUNT_CHANGE_FRACTION * counts[0]
        and abs(g_ratios[1] - g_ratios[0]) <= MAX_G_RATIO_CHANGE
    )


def _sample_patches(images: Sequence[GrayImage]) -> Array:
    """Return (B, 1, side, side) patches at seeded positions, from `images` in equal shares. Small ones are mirrored."""
    rng = np.random.default_rng(0)
    patches = []
    for index in range(CALIBRATION_PATCH_COUNT):
        image = images[index * len(images) // CALIBRATION_PATCH_COUNT]
        top, left = rng.integers(np.maximum(np.subtract(image.shape, CALIBRATION_PATCH_PX), 0), endpoint=True)
        patch = image[top : top + CALIBRATION_PATCH_PX, left : left + CALIBRATION_PATCH_PX]
        patches.append(np.pad(patch, [(0, CALIBRATION_PATCH_PX - side) for side in patch.shape], "symmetric"))
    return np.stack(patches)[:, None]
