"""The UNet method: a masked-nucleus network predicts the sheaths, and which of them belong to the target cell."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial

import cv2
import numpy as np

from myelinscope.arrays import Array, GrayImage, Mask
from myelinscope.culture.connectivity import find_connected_region, threshold_marker
from myelinscope.culture.crops import CellCrop, SegmentationMethod
from myelinscope.culture.grids import CropGrid
from myelinscope.culture.model.loading import CROP_GEOMETRIES, encode_culture_input, encode_target_mask
from myelinscope.models.manifest import Model
from myelinscope.models.runtime import compile_graph, compile_split_graph, select_graph

SHARED_TENSORS = "/network/DepthToSpace_output_0", "/network/bridge/bridge.0/Conv_output_0"
"""The ONNX names of the sheath logits and the bridge's output in `LateMaskUNet`. Neither depends on the target."""
DISCONNECTED_PENALTY = 0.25
"""Subtracted from the ownership probability where no marker connects a pixel to the cell."""
ANTIALIAS_SIGMA_UM = 0.35
"""Blur across the nanofibers that makes the network's output insensitive to a thin line's subpixel position."""
WINDOW_ROWS = 192
"""Ownership is predicted on this many rows first. Fewer columns than the crop's would bias it upward at the sides."""
WINDOW_BORDER_ROWS = 16
MAX_BORDER_OWNERSHIP = 0.3
"""A sheath pixel with a higher ownership in the window's border makes the window grow to the whole crop."""


def load_unet_method(model: Model) -> SegmentationMethod:
    """Return the method that runs `model` on the CPU. It is compiled once per thread."""
    return _compile_method(model, threading.get_ident())


@lru_cache(maxsize=64)
def _compile_method(model: Model, thread_id: int) -> SegmentationMethod:
    grid = CropGrid(*CROP_GEOMETRIES[model.architecture])
    if model.architecture == "xu-unet":  # Every layer depends on the target.
        return SegmentationMethod(grid, partial(_predict_whole_crop, compile_graph(*select_graph(model))))
    head, tail = compile_split_graph(*select_graph(model), SHARED_TENSORS)
    return SegmentationMethod(grid, partial(_predict_from_features, tail), partial(_encode_features, head))


def _build_input(crop: CellCrop) -> Array:
    marker = cv2.GaussianBlur(crop.marker, (5, 1), ANTIALIAS_SIGMA_UM / crop.grid.across_um)
    return encode_culture_input(marker, crop.possible_owners, [crop.target_mask])[None]


def _predict_whole_crop(graph: Callable[[Array], Array], crop: CellCrop) -> tuple[GrayImage, GrayImage]:
    score, ownership = graph(_build_input(crop))[0]
    return score, _penalize_disconnected(ownership, find_connected_region(crop, threshold_marker(crop)))


def _encode_features(head: Callable[[Array], list[Array]], crop: CellCrop) -> tuple[Array, ...]:
    """Return the shared tensors, and then the (rows, columns) sheath score."""
    logits, bridge_output = head(_build_input(crop))
    return logits.copy(), bridge_output.copy(), 1 / (1 + cv2.exp(-logits[0, 0]))  # The next call reuses the buffers.


def _predict_from_features(tail: Callable[..., list[Array]], crop: CellCrop) -> tuple[GrayImage, GrayImage]:
    """Predict the ownership in the central rows, or in the whole crop if the cell's sheaths reach beyond them."""
    score = crop.features[-1]
    ownership = np.zeros_like(score)
    is_sheath = score > 0.5
    is_connected = find_connected_region(crop, threshold_marker(crop))
    box = crop.grid.box
    for margin in ((crop.grid.rows - WINDOW_ROWS) // 2, 0):
        rows = slice(margin, crop.grid.rows - margin)
        if not is_sheath[rows].any():
            break
        window = crop.extract(box._replace(top=box.top + margin, bottom=box.bottom - margin))
        tensors = map(np.ascontiguousarray, window.features[:-1])
        probabilities = tail(encode_target_mask(window.target_mask)[None], *tensors)[0][0, 1]
        ownership[rows] = _penalize_disconnected(probabilities, is_connected[rows])
        is_owned = is_sheath[rows] & (ownership[rows] > MAX_BORDER_OWNERSHIP)
        if not (is_owned[:WINDOW_BORDER_ROWS].any() or is_owned[-WINDOW_BORDER_ROWS:].any()):
            break
    return score, ownership


def _penalize_disconnected(ownership: GrayImage, is_connected: Mask) -> GrayImage:
    return np.asarray(ownership - np.float32(DISCONNECTED_PENALTY) * ~is_connected)
