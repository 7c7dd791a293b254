"""Loading of a sheath model, and the encoding of its input."""

from pathlib import Path

import cv2
import numpy as np

from myelinscope.arrays import Array, GrayImage, Mask
from myelinscope.errors import MyelinscopeError
from myelinscope.models.manifest import Model
from myelinscope.resources import get_resource_path

CROP_GEOMETRIES = {"late-mask-unet": (0.6, 1.2, 256, 320), "xu-unet": (0.69, 0.69, 640, 1024)}
"""Per architecture: µm per pixel across and along the nanofibers, then a crop's columns and rows."""


def open_culture_model(directory: str | Path | None = None) -> Model:
    """Open the sheath model in `directory`; by default, the shipped one."""
    model = Model.open(get_resource_path("models/sheaths") if directory is None else directory)
    if model.architecture not in CROP_GEOMETRIES:
        raise MyelinscopeError(
            f"{model.directory} is a nerve model. Set --model to a directory that `myelinscope train-sheaths` wrote."
        )
    return model


def encode_culture_input(marker: GrayImage, nuclei: Mask, masks: list[Mask]) -> Array:
    """Return the uint8 input (2 + len(masks), rows, columns). Saved models depend on this encoding.

    Its channels are the square root of the normalized `marker`, the mask of all `nuclei`, and one of `masks` per target
    nucleus.
    """
    return np.stack([cv2.convertScaleAbs(np.sqrt(np.maximum(marker, 0)), alpha=128), nuclei, *masks], dtype=np.uint8)


def encode_target_mask(mask: Mask) -> Array:
    """Return `encode_culture_input` of a blank image and one `mask`, for the layers that read only the mask."""
    pixels = np.zeros((3, *mask.shape), np.uint8)
    pixels[2] = mask
    return pixels
