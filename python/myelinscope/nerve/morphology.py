"""Whether a fiber is normal, folded or degenerating."""

import numpy as np

from myelinscope.arrays import Array, FloatArray, Mask
from myelinscope.geometry.rings import Rings
from myelinscope.nerve.fibers import MORPHOLOGIES

POINT_COUNT = 96
QUERY_STEP = 4
MIN_FOLD_RATIOS = (0.6, 1.5)
"""The fraction by which an infolding, and an outfolding, thickens a sheath."""
MIN_FOLD_PX = 2.5
MAX_ROUND_ASPECT_RATIO = 1.4
"""An oblique cut thickens a sheath at its tips, so the fold of a longer fiber must be thicker."""
MIN_DEGENERATING_PROBABILITY = 0.4


def _sample_points(rings: Rings) -> Array:
    """Return (N, POINT_COUNT) vertices of each ring, as complex numbers."""
    points = np.ascontiguousarray(rings.points, np.float32).view(np.complex64)[:, 0]
    return np.asarray(points[rings.starts[:, None] + rings.sizes[:, None] * np.arange(POINT_COUNT) // POINT_COUNT])


def _measure_distances(points: Array, targets: Array) -> FloatArray:
    """Return the distance from some of each row's `points` to the nearest of its `targets`."""
    return np.asarray(np.abs(points[:, ::QUERY_STEP, None] - targets[:, None]).min(2))


def find_folded_fibers(axons: Rings, outers: Rings) -> Mask:
    """Return which sheaths are much thicker somewhere than their median. The outlines are in working pixels."""
    inner, outer = _sample_points(axons), _sample_points(outers)
    distances = np.stack([_measure_distances(inner, outer), _measure_distances(outer, inner)])
    median_px = np.median(distances[0], axis=1)
    squares = (outer - outer.mean(1, keepdims=True)) ** 2
    anisotropy = np.abs(squares.mean(1)) / np.abs(squares).mean(1)
    obliquity = np.maximum((1 + anisotropy) / (1.001 - anisotropy) / MAX_ROUND_ASPECT_RATIO**2, 1)
    min_excess_px = obliquity * np.maximum(np.outer(MIN_FOLD_RATIOS, median_px), MIN_FOLD_PX)
    return np.asarray((distances.max(2) - median_px > min_excess_px).any(0))


def classify_morphology(axons: Rings, outers: Rings, has_axon: Mask, degenerating_probability: FloatArray) -> Array:
    """Return each fiber's name in `MORPHOLOGIES`. `axons` holds a ring, in working pixels, where `has_axon` is true."""
    is_folded = np.zeros(len(outers), bool)
    is_folded[has_axon] = find_folded_fibers(axons, outers.take(has_axon))
    is_degenerating = ~has_axon | (degenerating_probability > MIN_DEGENERATING_PROBABILITY)
    return np.asarray(np.array(MORPHOLOGIES)[np.where(is_degenerating, 2, is_folded)])
