"""Regions: the areas of a slide over which fibers are summarized."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import shapely

from myelinscope.arrays import FloatArray, Indices, Mask, Points, Polygons
from myelinscope.errors import MyelinscopeError
from myelinscope.geometry.contours import convert_contours_to_rings
from myelinscope.geometry.region import Region

MAX_OVERLAP_COUNT = 500_000
"""Pairs of drawn regions whose bounding boxes intersect. Each costs a polygon operation."""
ROUNDING_PX = 0.05
"""QuPath and GeoJSON files round coordinates by less than this."""


def assign_regions(centers: Points, regions: Sequence[Region]) -> Indices:
    """Return (N,) the index in `regions` of each of the (N, 2) `centers`, in level-0 pixels, or -1."""
    index = np.full(len(centers), -1)
    if not regions:
        return index
    # The outlines are the query, since that side is the one that shapely prepares.
    region_indices, points = shapely.STRtree(shapely.points(centers)).query(get_outlines(regions), "intersects")
    index[points] = region_indices
    return index


def normalize_regions(drawn_regions: Sequence[Region], size_px: tuple[int, int]) -> list[Region]:
    """Clip `drawn_regions` to a slide of `size_px`, number equal names, and assign overlaps to the smaller one."""
    outlines = shapely.intersection(get_outlines(drawn_regions), shapely.box(0, 0, *size_px))
    ranks = np.argsort(np.argsort(shapely.area(outlines), kind="stable"))
    tree = shapely.STRtree(outlines)
    smaller_neighbors = []
    overlap_count = 0
    for outline, rank in zip(outlines, ranks, strict=True):
        neighbors = tree.query(outline)
        smaller_neighbors.append(neighbors[ranks[neighbors] < rank])
        overlap_count += len(smaller_neighbors[-1])
        if overlap_count > MAX_OVERLAP_COUNT:
            raise MyelinscopeError(f"more than {MAX_OVERLAP_COUNT:,} pairs of regions overlap, which is the limit")

    name_counts = Counter(region.name for region in drawn_regions)
    last_numbers: Counter[str] = Counter()
    regions = []
    for region, outline, neighbors in zip(drawn_regions, outlines, smaller_neighbors, strict=True):
        outline = _extract_polygons(outline.difference(shapely.union_all(outlines[neighbors])))
        if outline.is_empty:
            continue
        name = region.name
        if name_counts[name] > 1:
            while name in name_counts:
                last_numbers[region.name] += 1
                name = f"{region.name} {last_numbers[region.name]}"
        regions.append(Region(name, outline))
    return regions


def subtract_areas(regions: list[Region], areas: Sequence[Region]) -> list[Region]:
    """Return each of `regions` without `areas`. A region that they cover keeps its index, with an empty outline."""
    if not areas:
        return regions
    tree = shapely.STRtree(shapely.get_parts(get_outlines(areas)))
    remainders = []
    for region in regions:
        parts = tree.geometries[np.sort(tree.query(region.outline, "intersects"))]
        if len(parts):
            region = replace(region, outline=_extract_polygons(region.outline.difference(shapely.union_all(parts))))
        remainders.append(region)
    return remainders


def clip_regions(regions: list[Region], areas: Sequence[Region]) -> tuple[list[Region], set[str]]:
    """Return `regions` clipped to the union of `areas`, and the names of those that extended past it."""
    clipped = []
    clipped_names = set()
    for region, outside in zip(regions, subtract_areas(regions, areas), strict=True):
        if outside.outline.area > ROUNDING_PX * region.outline.length:
            clipped_names.add(region.name)
            region = replace(region, outline=_extract_polygons(region.outline.difference(outside.outline)))
        clipped.append(region)
    return clipped, clipped_names


def is_same_outline(first: shapely.Geometry, second: shapely.Geometry) -> bool:
    """Return whether the outlines `first` and `second`, in level-0 pixels, differ by rounding only."""
    return bool(first.symmetric_difference(second).area <= ROUNDING_PX * first.length)


def get_outlines(regions: Sequence[Region]) -> Polygons:
    """Return the (N,) outlines of `regions`."""
    return np.array([region.outline for region in regions], object)


def _extract_polygons(geometry: shapely.Geometry) -> shapely.Geometry:
    """Drop the points and lines that an overlay operation leaves in `geometry`."""
    if isinstance(geometry, shapely.Polygon | shapely.MultiPolygon):
        return geometry
    return shapely.union_all([part for part in shapely.get_parts(geometry) if part.area] or [shapely.Polygon()])


def trace_mask_polygons(mask: Mask, cell_px: FloatArray | tuple[float, float], size_px: tuple[int, int]) -> Polygons:
    """Return a polygon without holes, in level-0 pixels, for each connected component of a mask.

    Args:
        mask: (H, W) bool, at a lower resolution than the slide.
        cell_px: Width and height of a pixel of `mask`, in level-0 pixels.
        size_px: Width and height of the slide.
    """
    padded = np.pad(mask, 1, "edge")  # So that a component in the image's corner is not rounded off.
    contours = cv2.findContours(padded.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    rings = convert_contours_to_rings(contours, np.full((len(contours), 2), -1))
    polygons = shapely.simplify(rings.to_polygons(), 0.4)
    outlines = shapely.intersection(shapely.transform(polygons, lambda xy: xy * cell_px), shapely.box(0, 0, *size_px))
    return np.asarray(shapely.set_precision(outlines[shapely.area(outlines) > 1], 0.01))


def convert_mask_to_geometry(
    mask: Mask, cell_px: tuple[float, float], size_px: tuple[int, int], within: shapely.Geometry
) -> shapely.Geometry:
    """Return the area of `mask` that lies `within` a geometry, with its holes, in level-0 pixels.

    `mask`, `cell_px` and `size_px` are as in `trace_mask_polygons`.
    """
    holes = np.pad(mask, 1).astype(np.uint8)
    cv2.floodFill(holes, None, (0, 0), 1)
    filled, hole_area = (
        shapely.union_all(trace_mask_polygons(layer, cell_px, size_px)) for layer in (mask, holes[1:-1, 1:-1] == 0)
    )
    return shapely.MultiPolygon(
        [
            part
            for part in shapely.get_parts(filled.difference(hole_area).intersection(within, grid_size=0.01))
            if part.area
        ]
    )
