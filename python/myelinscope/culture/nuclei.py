"""Nucleus segmentation by local threshold and watershed, and selection of marker-positive candidate cells."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy import ndimage
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

from myelinscope.arrays import Array, GrayImage, LabelImage, Mask
from myelinscope.culture.normalization import create_disk
from myelinscope.geometry.box import Box
from myelinscope.geometry.contours import smooth_rings, trace_masks
from myelinscope.geometry.rings import Rings
from myelinscope.parallel.threads import map_in_threads

MIN_AREA_UM2 = 8
TILE_PX = 1024
EIGHT_NEIGHBORS = np.ones((3, 3), np.uint8)
MIN_NUCLEUS_INTENSITY = 0.1
MAX_AUTOFLUORESCENCE = 0.3
"""Streaks along the nanofibers are subtracted up to this intensity. Brighter ones may be rows of nuclei."""
MIN_INTEGRATED_INTENSITY = 0.08
"""Minimum summed intensity per squared nominal diameter. A typical nucleus has about 0.6."""
MIN_SOMA_INTENSITY = 0.14
HALO_FRACTION = 0.2
"""Marker below this fraction of the local maximum is treated as out-of-focus light."""
SOMA_RADIUS_UM = 2.2
"""Radius of a disk that fits in a soma but not in a sheath."""


def find_nuclei(
    stain: GrayImage, noise: float, pixel_um: float, diameter_um: float = 9, angle_deg: float = 90
) -> Rings:
    """Return the outlines of the nuclei in µm.

    `stain` is the normalized (H, W) nuclear channel, `noise` its noise SD and `pixel_um` its pixel size. `diameter_um`
    is the nominal nuclear diameter and `angle_deg` the nanofiber direction.
    """
    diameter_px = diameter_um / pixel_um
    image_box = Box(0, 0, *stain.shape[::-1])

    def trace_tile(core: Box) -> Rings | None:
        padded_box = core.expand_by(round(4 * diameter_px)).clip_to(image_box)
        masks = []
        corners = []
        for mask, (left, top) in _segment_tile(stain[padded_box.slices], noise, diameter_px, angle_deg):
            moments = cv2.moments(mask.view(np.uint8))
            left += padded_box.left
            top += padded_box.top
            x = left + moments["m10"] / max(moments["m00"], 1)
            y = top + moments["m01"] / max(moments["m00"], 1)
            is_in_core = core.left <= x < core.right and core.top <= y < core.bottom
            if is_in_core and moments["m00"] * pixel_um**2 >= MIN_AREA_UM2:
                masks.append(_pad(mask.view(np.uint8)).view(bool))
                corners.append((left - 1, top - 1))
        return smooth_rings(trace_masks(masks, np.array(corners))) if masks else None

    cores = [
        Box(left, top, left + TILE_PX, top + TILE_PX)
        for top in range(0, image_box.bottom, TILE_PX)
        for left in range(0, image_box.right, TILE_PX)
    ]
    tile_outlines = list(filter(None, map_in_threads(trace_tile, cores)))
    nuclei = Rings.concatenate(tile_outlines)
    return nuclei.replace_points(nuclei.points * pixel_um)


def _segment_tile(
    stain: GrayImage, noise: float, diameter_px: float, angle_deg: float
) -> Iterator[tuple[Mask, tuple[int, int]]]:
    """Yield each nucleus as a cropped mask and its corner (x, y). The threshold follows the local maximum."""
    image = cv2.GaussianBlur(stain, (0, 0), max(diameter_px / 20, 0.6))
    downsampling = max(1, round(diameter_px / 6))
    coarse = cv2.resize(image, [-(-side // downsampling) for side in image.shape[::-1]], interpolation=cv2.INTER_AREA)
    background = cv2.morphologyEx(coarse, cv2.MORPH_OPEN, create_disk(2 * diameter_px / downsampling))
    streaks = cv2.morphologyEx(coarse, cv2.MORPH_OPEN, _create_line(2.5 * diameter_px / downsampling, angle_deg))
    background += (streaks - background).clip(0, MAX_AUTOFLUORESCENCE)
    peak = cv2.dilate(coarse - background, create_disk(0.4 * diameter_px / downsampling))
    threshold = background + np.maximum(0.35 * peak, max(MIN_NUCLEUS_INTENSITY, 2 * noise))
    mask = cv2.compare(image, cv2.resize(threshold, image.shape[::-1]), cv2.CMP_GT)
    mask = cv2.morphologyEx(mask, cv2.MORPH_OPEN, create_disk(diameter_px / 7))  # Removes autofluorescent nanofibers.
    image = cv2.subtract(image, cv2.resize(background, image.shape[::-1]))
    min_intensity_sum = MIN_INTEGRATED_INTENSITY * diameter_px**2
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        clump = np.zeros((height + 2, width + 2), np.uint8)
        cv2.drawContours(clump, [contour], 0, 1, cv2.FILLED, offset=(1 - left, 1 - top))
        intensity = _pad(image[top : top + height, left : left + width])
        if cv2.countNonZero(clump) > 6 * diameter_px**2:  # Holes in a clump this large are gaps between nuclei.
            clump[1:-1, 1:-1][mask[top : top + height, left : left + width] == 0] = 0
        solidity = cv2.contourArea(contour) / max(cv2.contourArea(cv2.convexHull(contour)), 1)
        labels = clump if solidity > 0.97 else _split_clump(clump, intensity, diameter_px)
        if solidity > 0.92 and labels.max() > 1:  # It may be one nucleus with uneven chromatin.
            labels = _merge_fragments(labels, intensity)
        for label, window in enumerate(ndimage.find_objects(labels), 1):
            if window and intensity[window][inside := labels[window] == label].sum() >= min_intensity_sum:
                yield inside, (left - 1 + window[1].start, top - 1 + window[0].start)


def _pad(image: Array) -> Array:
    """Return `np.pad(image, 1)`, which is 20 times slower for a small `image`."""
    return cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_CONSTANT)


def _create_line(radius_px: float, angle_deg: float) -> Mask:
    """Return a centered line structuring element."""
    y, x = np.mgrid[-int(radius_px) : int(radius_px) + 1, -int(radius_px) : int(radius_px) + 1]
    sin = np.sin(np.radians(angle_deg))
    cos = np.cos(np.radians(angle_deg))
    return np.asarray((np.abs(x * sin + y * cos) <= 0.5) & (np.hypot(x, y) <= radius_px), np.uint8)


def _split_clump(clump: Mask, intensity: GrayImage, diameter_px: float) -> LabelImage:
    """Split touching nuclei by watershed at constrictions and intensity minima."""
    cores = _fill_holes(clump & (intensity > cv2.GaussianBlur(intensity, (0, 0), diameter_px / 8)))
    distance = (cv2.distanceTransform(clump, cv2.DIST_L2, 5) + cv2.distanceTransform(cores, cv2.DIST_L2, 5)) / 2
    elevation = cv2.GaussianBlur(distance, (0, 0), max(diameter_px / 16, 0.6)) * clump
    # Most clumps have one local maximum, and `h_maxima` is slow.
    if np.count_nonzero(clump & (elevation == cv2.dilate(elevation, EIGHT_NEIGHBORS))) == 1:
        return clump
    maxima = h_maxima(elevation, 0.03 * min(elevation.max(), diameter_px / 2))
    seeds, seed_count = ndimage.label(maxima, EIGHT_NEIGHBORS)
    return np.asarray(watershed(-elevation, seeds, mask=clump) if seed_count > 1 else clump)


def _fill_holes(mask: Mask) -> Mask:
    """Return a uint8 `mask`, whose border must be 0, with its holes filled."""
    components = cv2.connectedComponents(1 - mask, connectivity=4)[1]
    return np.asarray(components != components[0, 0], np.uint8)


def _merge_fragments(labels: LabelImage, intensity: GrayImage) -> LabelImage:
    """Merge adjacent labels whose shared boundary is neither a constriction nor an intensity minimum."""
    label_count = int(labels.max()) + 1
    inside = labels > 0
    distance = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 5)
    max_distances = np.zeros(label_count)
    np.maximum.at(max_distances, labels[inside], distance[inside])
    mean_intensities = np.bincount(labels[inside], (intensity * distance)[inside]) / np.bincount(
        labels[inside], distance[inside]
    ).clip(1e-9)
    max_labels = ndimage.maximum_filter(labels, 3)
    min_labels = ndimage.minimum_filter(np.where(inside, labels, label_count), 3)
    boundary = inside & (max_labels > min_labels)
    pairs = min_labels[boundary].astype(int) * label_count + max_labels[boundary]
    boundary_distances = distance[boundary]
    boundary_intensities = intensity[boundary]
    merged_labels = np.arange(label_count)
    for pair in np.unique(pairs):
        pair_labels = list(divmod(pair, label_count))
        in_pair = pairs == pair
        brightness = np.average(boundary_intensities[in_pair], weights=boundary_distances[in_pair])
        if (
            boundary_distances[in_pair].max() > 0.95 * max_distances[pair_labels].min()
            and brightness > 0.95 * mean_intensities[pair_labels].min()
        ):
            merged_labels[merged_labels == merged_labels[pair_labels[1]]] = merged_labels[pair_labels[0]]
    return np.asarray(merged_labels[labels])


def find_candidates(nuclei: Rings, marker: GrayImage, noise: float, pixel_um: float) -> Mask:
    """Return an (N,) mask of the `nuclei` (µm) that lie in a soma: thresholded marker, closed, filled and opened.

    `marker` is the normalized (H, W) channel, `noise` its noise SD and `pixel_um` its pixel size.
    """
    threshold = max(MIN_SOMA_INTENSITY, 1.5 * noise)
    closing = create_disk(0.8 / pixel_um)
    opening = create_disk(SOMA_RADIUS_UM / pixel_um)
    image_box = Box(0, 0, *marker.shape[::-1])
    is_candidate = np.zeros(len(nuclei), bool)
    for index, outline in enumerate(nuclei.split()):
        points = outline / pixel_um - 0.5
        box = Box(*points.min(0).astype(int), *points.max(0).astype(int) + 1).expand_by(len(opening)).clip_to(image_box)
        smoothed = cv2.blur(marker[box.slices], (3, 3))
        bright = (smoothed > max(threshold, HALO_FRACTION * min(smoothed.max(), 1.5))).view(np.uint8)
        if not bright.any():
            continue
        nucleus = cv2.fillPoly(np.zeros_like(bright), [np.rint(points - box[:2]).astype(np.int32)], 1).view(bool)
        soma = cv2.morphologyEx(bright, cv2.MORPH_CLOSE, closing)
        if soma[cv2.dilate(nucleus.view(np.uint8), closing) > nucleus].mean() > 0.7:  # Cytoplasm around a dark nucleus.
            soma[nucleus] = 1
        is_candidate[index] = cv2.morphologyEx(soma, cv2.MORPH_OPEN, opening)[nucleus].mean() > 0.6
    return is_candidate
