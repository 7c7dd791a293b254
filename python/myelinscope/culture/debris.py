"""Detection of bright debris, which must affect neither the intensity scale nor the nanofiber direction.

Debris masks are on the subsampled grid of `compute_sample_stride`.
"""

import cv2
import numpy as np

from myelinscope.arrays import GrayImage, Mask
from myelinscope.culture.normalization import compute_sample_stride, create_disk, sample_pixels
from myelinscope.geometry.rings import Rings

MIN_RATIO_TO_NUCLEI = 2.5
MIN_RATIO_TO_CELLS = 1.3
MIN_DEBRIS_AREA_UM2 = 300
"""Smaller objects have little effect, and may be bright sheaths or mitotic or apoptotic nuclei."""
MARGIN_UM = 4
BLOB_SAMPLE_UM = 1.5
ARBOR_RADIUS_UM = 30


def detect_stain_debris(stain: GrayImage, noise: float, pixel_um: float) -> Mask:
    """Return a mask of objects much brighter than the 90th percentile of the nuclei's peak intensities.

    `stain` is the normalized (H, W) nuclear channel, `noise` its noise SD and `pixel_um` its pixel size.
    """
    stride = max(1, round(BLOB_SAMPLE_UM / pixel_um))
    opened = cv2.morphologyEx(stain[::stride, ::stride], cv2.MORPH_OPEN, create_disk(1))
    foreground = opened > max(6 * noise, 0.02)
    component_count, labels = cv2.connectedComponents(foreground.view(np.uint8))
    peaks = np.zeros(component_count, np.float32)
    np.maximum.at(peaks, labels[foreground].astype(int), opened[foreground])
    reference_peak = float(np.quantile(peaks[1:], 0.9, method="lower")) if component_count > 1 else np.inf
    return _find_large_components(MIN_RATIO_TO_NUCLEI * reference_peak, stain, pixel_um)


def detect_marker_debris(marker: GrayImage, noise: float, pixel_um: float, nuclei: Rings) -> Mask:
    """Return a mask of objects brighter than the median peak intensity of the bright cells.

    `marker` is the normalized (H, W) channel, `noise` its noise SD and `pixel_um` its pixel size. Any object that
    covers one of `nuclei` (outlines in µm) counts as a cell, because a false positive costs more than missed debris.
    """
    outlines = [outline / pixel_um for outline in nuclei.split()]
    soma_intensities = np.array([np.sort(sample_pixels(marker, outline))[len(outline) // 4] for outline in outlines])
    nuclear_mask = np.zeros(marker.shape, np.uint8)
    for points in (np.rint(outline).astype(np.int32) for outline in outlines):
        cv2.fillPoly(nuclear_mask, [points], 1)
        cv2.polylines(nuclear_mask, [points], True, 1, round(MARGIN_UM / pixel_um))
    radius_px = round(ARBOR_RADIUS_UM / pixel_um)
    peaks = []
    for index in np.flatnonzero(soma_intensities > max(soma_intensities.max(initial=0) / 2, 3 * noise)):
        window = tuple(
            slice(max(coordinate - radius_px, 0), coordinate + radius_px)
            for coordinate in outlines[index].mean(0).astype(int)[::-1]
        )
        # Require processes, to reject bleed-through of the nuclear stain.
        if np.quantile(marker[window] * (nuclear_mask[window] == 0), 0.98) > max(
            soma_intensities[index] / 2, 5 * noise
        ):
            peaks.append(np.quantile(marker[window], 0.995))
    return _find_large_components(MIN_RATIO_TO_CELLS * float(np.median(peaks)) if peaks else np.inf, marker, pixel_um)


def exclude_debris_nuclei(debris: Mask, nuclei: Rings, stain: GrayImage, pixel_um: float) -> Rings:
    """Return the `nuclei` (µm) whose centers are outside `debris`, a mask of `stain` with pixel size `pixel_um`."""
    centers = np.array([outline.mean(0) for outline in nuclei.split()]).reshape(-1, 2)
    return nuclei.take(~sample_pixels(debris, centers / pixel_um / compute_sample_stride(stain)))


def mask_debris(debris: Mask, image: GrayImage) -> GrayImage:
    """Return `image` (H, W) with 0 under the mask `debris`: a copy, unless that mask is empty."""
    if not debris.any():
        return image
    keep_mask = cv2.resize((~debris).view(np.uint8), image.shape[::-1], interpolation=cv2.INTER_NEAREST)
    return np.asarray(image * keep_mask)


def _find_large_components(threshold: float, image: GrayImage, pixel_um: float) -> Mask:
    stride = compute_sample_stride(image)
    _, labels, stats, _ = cv2.connectedComponentsWithStats((image[::stride, ::stride] > threshold).view(np.uint8))
    is_large = np.r_[False, stats[1:, cv2.CC_STAT_AREA] * (stride * pixel_um) ** 2 > MIN_DEBRIS_AREA_UM2]
    return np.asarray(cv2.dilate(is_large[labels].view(np.uint8), create_disk(MARGIN_UM / pixel_um / stride)) > 0)
