"""From an instance network's output to single fibers: the outer outline first, and then the axon within it."""

from typing import NamedTuple

import cv2
import numpy as np

from myelinscope.arrays import Array, FloatArray, GrayImage, Indices, LabelImage, Mask
from myelinscope.geometry.box import Box
from myelinscope.geometry.rings import Rings
from myelinscope.nerve.core_labels import SEED_LEVEL, label_fibers
from myelinscope.nerve.label_outlines import trace_label_outlines
from myelinscope.nerve.model.outputs import MAX_EDGE_WIDTH_PX, Attribute

HALF_COVERAGE = 127
"""Outlines run between this byte and the next."""
MIN_SEED_PX = 2
MIN_AXON_PEAK = 150
MIN_LARGE_AXON_PEAK = 230
"""The byte that the axon plane must reach in a fiber, and in a large one. Below it, no axon is visible."""
MIN_LARGE_SEED_PX = 120
"""A smaller profile without an axon cannot be told from debris, and is dropped."""
CONFIDENCE_EXPONENT = 1.3
"""Calibrates the product of a fiber's probabilities, so that `MIN_CONFIDENCE` suits the train splits."""
SEED_MARGIN_PX = 7
"""A fiber reaches at most this far beyond its seed, plus a sixth of the seed's length."""
PADDING_PX = 2
"""Even, so that the attributes keep their positions."""


class Detections(NamedTuple):
    """Fibers in the pixels of the planes that they were found in."""

    axons: Rings
    """One ring for each fiber that has an axon."""
    outers: Rings
    has_axon: Mask
    confidence: FloatArray
    degenerating_probability: FloatArray
    edge_width_px: FloatArray


def find_core_instances(planes: Array, core_box: Box, threshold: float | None = None) -> Detections:
    """Return the fibers whose seed is centered in `core_box`, from the (4, H, W) bytes of `Output`.

    With a `threshold` under one half, probabilities are scaled so that it takes the place of one half, and a
    faint axon counts in a fiber of any size.
    """
    if threshold:
        planes = np.concatenate([np.minimum(planes[:3] * (0.5 / threshold), 255).astype(np.uint8), planes[3:]])
    axon, fiber, core, attributes = (np.pad(plane, PADDING_PX) for plane in planes)
    fiber = cv2.max(fiber, axon)
    is_fiber = fiber > HALF_COVERAGE
    core *= is_fiber
    seeds = label_fibers(core, is_fiber)
    centers = seeds.centroids + 0.5 - PADDING_PX
    is_owned = ((centers >= core_box[:2]) & (centers < core_box[2:])).all(1) & (seeds.areas >= MIN_SEED_PX)
    axon_peaks = seeds.compute_maxima(axon * (core > SEED_LEVEL))
    is_large = seeds.areas >= MIN_LARGE_SEED_PX
    has_axon = axon_peaks >= np.where(is_large & (not threshold), MIN_LARGE_AXON_PEAK, MIN_AXON_PEAK)
    numbers = np.flatnonzero(is_owned & (has_axon | is_large))
    has_axon = has_axon[numbers]
    boxes = seeds.boxes[numbers]
    margins = SEED_MARGIN_PX + (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True) // 6
    boxes = np.clip(boxes + margins * [-1, -1, 1, 1], 0, fiber.shape[::-1] * 2)

    axon_labels = seeds.labels * (axon > HALF_COVERAGE)
    outers = trace_label_outlines(fiber, HALF_COVERAGE + 0.5, seeds.labels, numbers, boxes)
    axons = trace_label_outlines(axon, HALF_COVERAGE + 0.5, axon_labels, numbers[has_axon], boxes[has_axon])
    unfolded = [attributes[index // 2 :: 2, index % 2 :: 2] for index in (Attribute.DEGENERATING, Attribute.EDGE_WIDTH)]
    degenerating, edge_width, fiber_means = _average_planes([*unfolded, fiber[::2, ::2]], core, seeds.labels, numbers)
    probabilities = seeds.compute_maxima(core)[numbers] / 255 * fiber_means
    probabilities *= np.where(has_axon, axon_peaks[numbers] / 255, 1)
    return Detections(
        axons.replace_points(axons.points - PADDING_PX),
        outers.replace_points(outers.points - PADDING_PX),
        has_axon,
        probabilities**CONFIDENCE_EXPONENT,
        degenerating,
        MAX_EDGE_WIDTH_PX**edge_width,
    )


def _average_planes(planes: list[GrayImage], core: GrayImage, labels: LabelImage, numbers: Indices) -> FloatArray:
    """Return the means of half-resolution `planes` in the fibers `numbers`, from 0 to 1 and weighted by `core`."""
    is_weighted = labels[:-1:2, :-1:2] > 0
    owners = labels[:-1:2, :-1:2][is_weighted].astype(np.intp)
    weights = core[:-1:2, :-1:2][is_weighted].astype(float)
    count = int(numbers.max(initial=0)) + 1
    height, width = is_weighted.shape
    values = (plane[:height, :width][is_weighted] for plane in planes)
    sums = np.array([np.bincount(owners, weights * plane_values, count)[numbers] for plane_values in values])
    return np.asarray(sums / np.maximum(np.bincount(owners, weights, count)[numbers], 1) / 255)
