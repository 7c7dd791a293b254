"""Subpixel contours: tracing, smoothing and repair."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import shapely

from myelinscope.arrays import Array, FloatArray, Mask, Points, Polygons
from myelinscope.geometry.rings import Rings

DECIMALS = 2
"""QuPath rounds coordinates to 0.01 px. Rounding first makes its areas equal those in the tables."""
SMOOTHING_PASSES = 3
"""With three, a digital disc of any size has a solidity over 0.98, and a notch two pixels wide survives."""
NEIGHBOR_OFFSETS = np.array([(1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1)])
"""The (x, y) offsets of the 8-neighborhood, in the order of OpenCV's chain codes."""
CHAIN_CODES = np.array([[3, 2, 1], [4, 1, 0], [5, 6, 7]])
Crossing = Callable[[Points, Points], FloatArray]


def trace_masks(masks: Sequence[Mask], corners: Points, crossing: Crossing | None = None) -> Rings:
    """Return the contour of the largest component of each (H, W) mask in `masks`, with holes filled.

    `corners` and `crossing` are as in `convert_contours_to_rings`.
    """
    parts = (cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0] for mask in masks)
    largest = [contours[0] if len(contours) == 1 else max(contours, key=cv2.contourArea) for contours in parts]
    return convert_contours_to_rings(largest, corners, crossing)


def convert_contours_to_rings(contours: Sequence[Array], corners: Points, crossing: Crossing | None = None) -> Rings:
    """Return the marching-squares contours, in a frame in which pixel (3, 4) spans [3, 4] × [4, 5].

    Each has one vertex between each interior pixel and each exterior 4-neighbor. Following the border is faster than
    visiting every square.

    Args:
        contours: OpenCV outer contours, each (N, 1, 2) with every border pixel.
        corners: (M, 2) x, y of each contour's origin in the output frame.
        crossing: Maps (N, 2) interior and exterior pixels to the fraction of the distance between them at which the
            vertex lies. The default is 0.5.
    """
    if not contours:
        return Rings.from_arrays([])
    borders = contours[::-1]
    border = Rings(np.concatenate(borders)[:, 0], np.array([len(pixels) for pixels in borders]))
    steps = border.get_next_values(border.points) - border.points
    next_codes = CHAIN_CODES.take(3 * steps[:, 1] + steps[:, 0] + 4)
    previous_codes = CHAIN_CODES.take(4 - border.get_previous_values(3 * steps[:, 1] + steps[:, 0]))
    # The neighbors between the previous and the next border pixel are exterior. Even chain codes are 4-neighbors.
    vertex_counts = (previous_codes + (next_codes - previous_codes - 1) % 8) // 2 - previous_codes // 2
    codes = np.arange(vertex_counts.sum()) - np.repeat(
        np.cumsum(vertex_counts) - vertex_counts - previous_codes // 2 - 1, vertex_counts
    )
    # The two reversals preserve the order of the rings, and orient each from +x to +y.
    inside = np.repeat(border.points + border.repeat_per_point(corners[::-1]), vertex_counts, axis=0)[::-1]
    offsets = NEIGHBOR_OFFSETS.take((codes[::-1] & 3) * 2, axis=0)
    fraction = crossing(inside, inside + offsets)[:, None] if crossing else 0.5
    return Rings(inside + 0.5 + fraction * offsets, border.sum_per_ring(vertex_counts)[::-1])


def smooth_rings(rings: Rings) -> Rings:
    """Return `rings` smoothed and decimated, each rescaled to the area of its pixels."""
    points = rings.points
    for _ in range(SMOOTHING_PASSES):
        points = (rings.get_previous_values(points) + 2 * points + rings.get_next_values(points)) / 4
    step = np.clip(rings.sizes // 24, 1, 3)
    is_kept = (np.arange(len(points)) - rings.repeat_per_point(rings.starts)) % rings.repeat_per_point(step) == 0
    smoothed = Rings(points.compress(is_kept, axis=0), -(-rings.sizes // step))
    area, centroid = smoothed.compute_area_and_centroid()
    # Tracing cuts a quarter of a pixel's corner at each of four net turns.
    scale = np.sqrt((rings.compute_area_and_centroid()[0] + 0.5) / np.abs(area))
    center = smoothed.repeat_per_point(centroid)
    return smoothed.replace_points(center + (smoothed.points - center) * smoothed.repeat_per_point(scale)[:, None])


def enforce_containment(axons: Rings, outers: Rings) -> tuple[Rings, Rings]:
    """Round `axons` and `outers`, and repair each pair that self-intersects or is not nested."""
    axons, outers = (rings.replace_points(rings.points.round(DECIMALS)) for rings in (axons, outers))
    inner = axons.to_polygons()
    outer = outers.to_polygons()
    is_valid = shapely.is_valid(inner) & shapely.is_valid(outer)
    is_valid[is_valid] = shapely.contains_properly(outer[is_valid], inner[is_valid])
    if is_valid.all():
        return axons, outers
    inner[~is_valid], outer[~is_valid] = _repair_polygons(inner[~is_valid], outer[~is_valid])
    return Rings.from_polygons(inner), Rings.from_polygons(outer)


def _repair_polygons(axons: Polygons, outers: Polygons) -> tuple[Polygons, Polygons]:
    margin = 3 * 10.0**-DECIMALS
    axons = _make_simple_polygons(axons)
    outers = _make_simple_polygons(outers)
    inside = _make_simple_polygons(shapely.intersection(axons, shapely.buffer(outers, -margin, join_style="mitre")))
    axons = np.where(shapely.area(inside) > 0.9 * shapely.area(axons), inside, axons)
    is_uncovered = ~shapely.covers(outers, axons)  # The sheath has almost zero thickness there.
    outers[is_uncovered] = _make_simple_polygons(
        shapely.union(outers[is_uncovered], shapely.buffer(axons[is_uncovered], margin, join_style="mitre"))
    )
    is_uncovered = ~shapely.covers(outers, axons)
    outers[is_uncovered] = _make_simple_polygons(
        shapely.buffer(shapely.convex_hull(shapely.union(outers[is_uncovered], axons[is_uncovered])), margin)
    )
    return axons, outers


def _make_simple_polygons(shapes: Polygons) -> Polygons:
    """Return the largest part of each of `shapes` as a valid polygon without holes, with rounded coordinates."""
    shapes = _round_coordinates(shapes)
    is_simple = shapely.is_valid(shapes) & (shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON)
    for index in np.flatnonzero(~is_simple & ~shapely.is_empty(shapes)):
        valid = shapely.make_valid(shapes[index], method="structure", keep_collapsed=False)
        parts = [part for part in shapely.get_parts(shapely.set_precision(valid, 10.0**-DECIMALS)) if part.area]
        fallback = shapely.box(*np.add(shapes[index].bounds, (-0.1, -0.1, 0.1, 0.1)))
        shapes[index] = max(parts, key=lambda part: part.area, default=fallback)
    return _round_coordinates(shapely.polygons(shapely.get_exterior_ring(shapes)))


def _round_coordinates(shapes: Polygons) -> Polygons:
    return np.asarray(shapely.transform(shapes, lambda points: points.round(DECIMALS)))
