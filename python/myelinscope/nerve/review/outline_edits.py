"""Merging, splitting and adjusting the outlines of fibers. All geometry is in level-0 pixels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import shapely
from shapely.ops import polylabel, split

from myelinscope.arrays import Polygons
from myelinscope.errors import UsageError
from myelinscope.viewer.strokes import get_largest_polygon

MIN_AXON_AREA_PX2 = 1.0
MIN_SHEATH_PX = 0.1
MIN_PART_FRACTION = 0.05
"""A smaller part of a split axon is a sliver, not an axon."""


class Outline(NamedTuple):
    """A fiber's polygons. `axon` is empty if the fiber has none."""

    axon: shapely.Polygon
    outer: shapely.Polygon

    @property
    def thickness_px(self) -> float:
        """The sheath's thickness, from the radii of circles with the same areas."""
        return (math.sqrt(self.outer.area) - math.sqrt(self.axon.area)) / math.sqrt(math.pi)


def create_outline(axon: shapely.Geometry, outer: shapely.Geometry) -> Outline:
    """Return the largest part of `outer`, with that of `axon` inside it. Raise UsageError if they make no fiber."""
    outer = get_largest_polygon(outer)
    inner = get_largest_polygon(axon.intersection(outer.buffer(-MIN_SHEATH_PX)))
    if inner.area < max(MIN_AXON_AREA_PX2, axon.area / 2):
        raise UsageError("The axon must lie inside the outline of the myelin. Use Draw a fiber to trace both.")
    return Outline(inner, outer)


def merge_outlines(outlines: Sequence[Outline]) -> Outline:
    """Return one fiber for `outlines`, with the gaps between their axons and between their sheaths closed."""
    with_axon = [outline for outline in outlines if not outline.axon.is_empty]
    if not with_axon:
        raise UsageError("None of these fibers has an axon. Reject all but one of them.")
    axon = _close_gaps([outline.axon for outline in with_axon])
    thickness = min(outline.thickness_px for outline in with_axon)
    bridge = axon.difference(shapely.union_all([outline.axon for outline in with_axon]).buffer(MIN_SHEATH_PX))
    return create_outline(axon, _close_gaps([bridge.buffer(thickness), *(outline.outer for outline in outlines)]))


def _close_gaps(polygons: Sequence[shapely.Geometry]) -> shapely.Polygon:
    """Return the morphological closing of `polygons` with a radius that joins them, or else their convex hull."""
    union = shapely.union_all(polygons)
    if shapely.get_num_geometries(union) == 1:
        return get_largest_polygon(union)
    for factor in (0.5, 1, 2):
        radius = factor * math.sqrt(union.area)
        if shapely.get_num_geometries(closed := union.buffer(radius).buffer(-radius).union(union)) == 1:
            return get_largest_polygon(closed)
    return union.convex_hull


def split_outline(
    outline: Outline, line: shapely.LineString, find_axon: Callable[[shapely.Point], shapely.Polygon | None]
) -> list[Outline]:
    """Return the fibers on both sides of `line`, which crosses `outline`.

    An axon that is cut gets a sheath along the cut, which takes at most half of its depth. For a part without an axon,
    `find_axon` is asked for the one at the part's center; if there is none, the part is dropped.
    """
    axon = outline.axon
    fibers = []
    for part in shapely.get_parts(split(outline.outer, line)):
        interior = part.buffer(-MIN_SHEATH_PX)
        inner = get_largest_polygon(axon.intersection(interior))
        if inner.area < max(MIN_AXON_AREA_PX2, MIN_PART_FRACTION * axon.area):
            detected = find_axon(polylabel(part, 0.5))
            if not detected or detected.intersection(interior).area < 0.8 * detected.area:
                continue
            inner = detected
        elif line.intersects(axon):
            depth = shapely.distance(shapely.points(inner.exterior.coords), line).max()
            inner = get_largest_polygon(inner.difference(line.buffer(min(outline.thickness_px, depth / 2))))
        fibers.append(create_outline(inner, part))
    if not fibers:
        raise UsageError("No axon is left on either side of the cut. Use Draw a fiber to trace each.")
    return fibers


def trim_outline(outline: Outline, neighbors: Polygons) -> Outline:
    """Return `outline` without the myelin that lies in the outer polygons `neighbors`."""
    outer = outline.outer.difference(shapely.union_all(neighbors))
    return create_outline(
        outline.axon, outer.union(outline.axon.buffer(outline.thickness_px / 2).intersection(outline.outer))
    )
