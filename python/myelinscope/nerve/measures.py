"""The morphometry of a fiber's two outlines."""

import hashlib

import numpy as np
import shapely

from myelinscope.arrays import Array, FloatArray
from myelinscope.geometry.rings import Rings


def measure_fibers(axons: Rings, outers: Rings, pixel_size_um: tuple[float, float]) -> dict[str, FloatArray]:
    """Return (N,) measures by column name. Those that need an axon are NaN for a fiber without one.

    Args:
        axons: N outlines in level-0 pixels, empty for a fiber without an axon.
        outers: The N outer outlines.
        pixel_size_um: Width and height of a pixel. Shapes are measured after scaling to µm.
    """
    has_axon = axons.sizes > 0
    axon = Rings(axons.points * pixel_size_um, axons.sizes[has_axon])
    outer = outers.replace_points(outers.points * pixel_size_um)

    def expand_to_fibers(values: FloatArray) -> FloatArray:
        expanded = np.full(len(outers), np.nan)
        expanded[has_axon] = values
        return expanded

    signed_axon_area, axon_centroid = axon.compute_area_and_centroid()
    signed_fiber_area, centroid = outer.compute_area_and_centroid()
    centroid[has_axon] = axon_centroid
    axon_area = expand_to_fibers(np.abs(signed_axon_area))
    fiber_area = np.abs(signed_fiber_area)
    axon_diameter = 2 * np.sqrt(axon_area / np.pi)
    fiber_diameter = 2 * np.sqrt(fiber_area / np.pi)
    axon_major, axon_minor = map(expand_to_fibers, _compute_ellipse_axes(axon))
    fiber_major, fiber_minor = _compute_ellipse_axes(outer)
    hull_area = expand_to_fibers(shapely.area(shapely.convex_hull(axon.to_polygons())))
    return {
        "x_px": centroid[:, 0] / pixel_size_um[0],
        "y_px": centroid[:, 1] / pixel_size_um[1],
        "g_ratio": np.sqrt(axon_area / fiber_area),
        "axon_diameter_um": axon_diameter,
        "fiber_diameter_um": fiber_diameter,
        "myelin_thickness_um": (fiber_diameter - axon_diameter) / 2,
        "axon_area_um2": axon_area,
        "fiber_area_um2": fiber_area,
        "myelin_area_um2": fiber_area - axon_area,
        "eccentricity": np.sqrt(1 - (axon_minor / axon_major) ** 2),
        "solidity": np.minimum(axon_area / hull_area, 1),
        "axon_major_axis_um": axon_major,
        "axon_minor_axis_um": axon_minor,
        "fiber_major_axis_um": fiber_major,
        "fiber_minor_axis_um": fiber_minor,
        "axon_perimeter_um": expand_to_fibers(compute_perimeters(axon)),
        "fiber_perimeter_um": compute_perimeters(outer),
    }


def compute_perimeters(rings: Rings) -> FloatArray:
    """Return the (N,) lengths of `rings`, in the units of their points."""
    return rings.sum_per_ring(np.hypot(*(rings.get_next_values(rings.points) - rings.points).T))


def _compute_ellipse_axes(rings: Rings) -> tuple[FloatArray, FloatArray]:
    """Return the full axes of the ellipse that has each polygon's second moments."""
    area, centroid = rings.compute_area_and_centroid()
    points = rings.points - rings.repeat_per_point(centroid)
    x, y = points.T
    u, v = rings.get_next_values(points).T
    cross = x * v - u * y
    xx = rings.sum_per_ring((x * x + x * u + u * u) * cross) / (12 * area)
    yy = rings.sum_per_ring((y * y + y * v + v * v) * cross) / (12 * area)
    xy = rings.sum_per_ring((2 * x * y + x * v + u * y + 2 * u * v) * cross) / (24 * area)
    mean = (xx + yy) / 2
    spread = np.hypot((xx - yy) / 2, xy)
    return 4 * np.sqrt(mean + spread), 4 * np.sqrt(np.maximum(mean - spread, 0))


def compute_fiber_ids(axons: Rings, outers: Rings) -> Array:
    """Return (N,) UUIDs as text, each a hash of one fiber's outlines in `axons` and `outers`."""
    exact = (rings.replace_points(np.rint(rings.points * 100).astype("<i8")).split() for rings in (axons, outers))
    digests = b"".join(
        hashlib.sha1(axon.tobytes() + outer.tobytes()).digest() for axon, outer in zip(*exact, strict=True)
    )
    octets = np.frombuffer(digests, np.uint8).reshape(-1, 20)[:, :16].copy()
    octets[:, 6] = octets[:, 6] & 0x0F | 0x50  # Version 5 and the variant of RFC 9562, as `uuid.UUID` sets them.
    octets[:, 8] = octets[:, 8] & 0x3F | 0x80
    digits = np.frombuffer(octets.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    return np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).view("S36")[:, 0].astype("U36")
