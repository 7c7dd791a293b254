"""The gray values across each sheath, from which its true thickness is estimated. Saved models depend on this."""

import numpy as np

from myelinscope.arrays import FloatArray, GrayImage
from myelinscope.geometry.rings import Rings
from myelinscope.nerve.measures import compute_perimeters
from myelinscope.nerve.thickness import compute_rays

RAY_COUNT = 16
STEPS_PX = np.array([-7, -5, -3.5, -2.5, -1.75, -1, -0.35, 0.35, 1, 1.75, 2.5, 3.5, 5, 7])
"""Distances outward from an outline."""
PROFILE_SIZE = 4 * len(STEPS_PX)
GEOMETRY_SIZE = 7


def sample_profiles(rings: Rings, steps_px: FloatArray, gray: GrayImage, ray_count: int) -> FloatArray:
    """Return the (N, ray_count, S) gray values at distances `steps_px`, (S,) or (N, 1, S), outward from `rings`."""
    origins, normals = (part[:, :, None] for part in compute_rays(rings, ray_count))
    x, y = np.moveaxis(origins + normals * steps_px[..., None] - 0.5, -1, 0)
    # Bilinear, as `scipy.ndimage.map_coordinates` is. Importing that would take each worker longer than this does.
    height, width = gray.shape
    x_fraction, left = np.modf(x.clip(0, width - 1))
    y_fraction, top = np.modf(y.clip(0, height - 1))
    pixels = gray.ravel()
    indices = (top * width + left).astype(np.intp)
    upper, lower = (  # A neighbor past the border has the weight 0.
        pixels.take(starts, mode="clip") * (1 - x_fraction) + pixels.take(starts + 1, mode="clip") * x_fraction
        for starts in (indices, indices + width)
    )
    return np.asarray(upper * (1 - y_fraction) + lower * y_fraction, np.float32)


def describe_sheaths(axons: Rings, outers: Rings, gray: GrayImage, pixel_size_um: float) -> FloatArray:
    """Return (N, PROFILE_SIZE + GEOMETRY_SIZE) features of fibers whose outlines are in the pixels of `gray`.

    Each outline gives its mean profile, and the upper quartile over its rays, which neighbors and folds darken less.
    """
    profiles = []
    for rings in (axons, outers):
        values = np.sort(sample_profiles(rings, STEPS_PX, gray, RAY_COUNT), axis=1)
        profiles += [values.mean(1), values[:, RAY_COUNT // 2 + 2 : -2].mean(1)]
    axon_area, fiber_area = (np.abs(rings.compute_area_and_centroid()[0]) for rings in (axons, outers))
    axon_perimeter, fiber_perimeter = (compute_perimeters(rings) for rings in (axons, outers))
    thickness = (2 * (fiber_area - axon_area) / (axon_perimeter + fiber_perimeter)).clip(0.2)
    geometry = [
        np.log(thickness),
        3 / (1 + thickness),
        6 / (1 + np.sqrt(axon_area)),
        np.log(fiber_area) / 2 - 3,
        np.log(axon_perimeter**2 / (4 * np.pi * axon_area)),
        np.log(fiber_perimeter**2 / (4 * np.pi * fiber_area)),
        np.full(len(axons), np.log(pixel_size_um / 0.2)),
    ]
    return np.column_stack([*profiles, *geometry]).astype(np.float32)


def measure_profile_widths(features: FloatArray) -> FloatArray:
    """Return the (N,) height of each axon's mean profile in `features` over its steepest slope, in pixels."""
    profiles = features[:, : len(STEPS_PX)]
    return np.asarray(np.ptp(profiles, axis=1) / np.abs(np.diff(profiles) / np.diff(STEPS_PX)).max(1, initial=0.1))
