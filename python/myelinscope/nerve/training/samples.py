"""A training image with its targets, stacked into one array."""

from enum import IntEnum

import cv2
import numpy as np
import numpy.typing as npt

from myelinscope.arrays import FloatArray, GrayImage, LabelImage, Mask
from myelinscope.nerve.simulation.canvas import OVERSAMPLING, Canvas
from myelinscope.nerve.simulation.profiles import DEGENERATING, FOLDED

Sample = npt.NDArray[np.uint8]
"""(H, W, 8) bytes, with the planes of `Plane`."""

UNIT_WEIGHT = 64
"""The weight of an ordinary pixel. A pixel of weight 0 is unlabelled."""
CORE_RAMP_PX = (1.5, 7.0)
"""The least and greatest depth, in working pixels, at which a fiber's core target reaches 1."""


class Plane(IntEnum):
    """The planes of a sample. Fractions are scaled to 255."""

    IMAGE = 0
    """Gray values with myelin dark, or a specimen's amplitude transmittance."""
    AXON = 1
    """The fraction of the pixel that lies inside a sheath."""
    FIBER = 2
    """The fraction that lies inside a fiber's outer outline."""
    CORE = 3
    """Rises from 0 on each fiber's outer outline to 1 inside, so that touching fibers are separate peaks."""
    WEIGHT = 4
    FOLDED = 5
    DEGENERATING = 6
    HAS_MORPHOLOGY = 7
    """Where the two planes before it are known."""


def create_sample(
    image: GrayImage,
    axon_coverage: FloatArray | Mask,
    fiber_labels: LabelImage,
    is_labeled: Mask | None = None,
    oversampling: float = 1,
) -> Sample:
    """Return a sample without morphology.

    Args:
        image: (H, W) bytes.
        axon_coverage: (H, W) fractions from 0 to 1.
        fiber_labels: (H, W) whole fibers, axons included.
        is_labeled: (H, W) the pixels to learn from; by default all.
        oversampling: pixels of these arrays along one working pixel.
    """
    labels = fiber_labels.astype(np.float32)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    is_fiber = fiber_labels > 0
    interior = is_fiber & (cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, cross) == 0)
    depth = (cv2.distanceTransform(interior.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5) + 0.5) / oversampling
    max_depths = np.zeros(fiber_labels.max() + 1, np.float32)
    np.maximum.at(max_depths, fiber_labels[is_fiber], depth[is_fiber])
    ramps = np.clip(0.6 * max_depths, *CORE_RAMP_PX)
    # Each fiber counts once however few its pixels, so small ones weigh more.
    weights = (np.clip(12 / np.maximum(max_depths, 1), 1, 3) * UNIT_WEIGHT).astype(np.uint8)
    weights[0] = UNIT_WEIGHT
    weight = cv2.dilate(weights[fiber_labels], np.ones((2 * round(2 * oversampling) + 1,) * 2))

    sample = np.zeros((*image.shape, len(Plane)), np.uint8)
    sample[..., Plane.IMAGE] = image
    sample[..., Plane.AXON] = np.rint(np.float32(255) * axon_coverage * is_fiber)
    sample[..., Plane.FIBER] = np.uint8(255) * is_fiber
    sample[..., Plane.CORE] = 255 * np.minimum(depth / ramps[fiber_labels], 1) * is_fiber
    sample[..., Plane.WEIGHT] = weight if is_labeled is None else weight * is_labeled
    return sample


def convert_canvas(canvas: Canvas, oversampling: int = OVERSAMPLING) -> Sample:
    """Return a simulated specimen as a sample of its amplitude transmittance, at the canvas's resolution."""
    amplitude = np.rint(255 * canvas.get_amplitude()).astype(np.uint8)
    sample = create_sample(amplitude, canvas.axon_coverage, canvas.fiber_labels, oversampling=oversampling)
    morphologies = np.array(["", *canvas.morphologies])
    for plane, morphology in ((Plane.FOLDED, FOLDED), (Plane.DEGENERATING, DEGENERATING)):
        sample[..., plane] = (np.uint8(255) * (morphologies == morphology))[canvas.fiber_labels]
    sample[..., Plane.HAS_MORPHOLOGY] = sample[..., Plane.FIBER]
    return sample


def resize_sample(sample: Sample, zoom: float) -> Sample:
    """Return `sample` with `zoom` times as many pixels along each side."""
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    planes = [cv2.resize(plane, None, fx=zoom, fy=zoom, interpolation=interpolation) for plane in cv2.split(sample)]
    return np.dstack(planes)
