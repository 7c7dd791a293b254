"""A slide's fascicles as named regions: those of the tissue map, reconciled with the fibers."""

import numpy as np
import shapely

from myelinscope.arrays import Array, Indices, Polygons
from myelinscope.geometry.region import Region
from myelinscope.nerve.fiber_clusters import (
    MIN_FASCICLE_FIBERS,
    count_clear_fibers,
    find_clear_fibers,
    find_cluster_outlines,
)
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.regions import assign_regions
from myelinscope.nerve.tissue_map import merge_outlines

EDGE_DISTANCE_UM = 3.0
"""The tolerance of the tissue map's outlines. A fiber that comes this close to a fascicle belongs to it."""
MAX_MISSED_FRACTION = 0.25
"""If more of the clear fibers lie outside the mapped fascicles, the tissue map has failed on this slide."""
SECTION_GAP_UM = 500.0
MAX_NECK_UM = 40.0
MIN_LOBE_UM2 = 1000.0
MIN_LOBED_FASCICLE_UM2 = 30_000.0
MAX_NECK_FRACTION = 0.25
"""A lobe's neck is at most this fraction of its perimeter."""


def reconcile_fascicles(
    outlines: Polygons, fibers: Fibers, pixel_size_um: tuple[float, float], size_px: tuple[int, int]
) -> Polygons:
    """Drop the `outlines` that hold no clear fibers, and add the fibers that the others missed.

    Args:
        outlines: The fascicles of the tissue map, in level-0 pixels like the result.
        fibers: The slide's fibers.
        pixel_size_um: The width and height of a level-0 pixel.
        size_px: The width and height of the slide.
    """
    pixel_um = float(np.mean(pixel_size_um))
    outlines = np.array([part for outline in outlines for part in _separate_lobes(outline, pixel_um)], object)
    outlines = outlines[count_clear_fibers(outlines, fibers) > 0]
    outside = _select_fibers_outside(fibers, outlines)
    if find_clear_fibers(outside).sum() > MAX_MISSED_FRACTION * find_clear_fibers(fibers).sum():
        return merge_outlines([*outlines, *find_cluster_outlines(fibers, pixel_size_um, size_px)])
    if not len(outlines):
        return outlines
    outlines = _include_edge_fibers(outlines, outside, EDGE_DISTANCE_UM / max(pixel_size_um), size_px)
    outside = _select_fibers_outside(outside, outlines)
    if find_clear_fibers(outside).sum() < MIN_FASCICLE_FIBERS:
        return outlines
    return merge_outlines([*outlines, *find_cluster_outlines(outside, pixel_size_um, size_px, is_sparse_allowed=False)])


def name_fascicles(outlines: Polygons, pixel_size_um: tuple[float, float]) -> list[Region]:
    """Number fascicles in reading order, and group those under `SECTION_GAP_UM` apart into sections.

    Args:
        outlines: The fascicles, in level-0 pixels.
        pixel_size_um: The width and height of a level-0 pixel.
    """
    margin_px = SECTION_GAP_UM / 2 / float(np.mean(pixel_size_um))
    sections = shapely.get_parts(shapely.union_all(shapely.buffer(shapely.convex_hull(outlines), margin_px)))
    regions: list[Region] = []
    for number, section in enumerate(_sort_in_reading_order(sections), 1):
        for outline in _sort_in_reading_order(outlines[shapely.intersects(section, outlines)]):
            regions.append(Region(f"Fascicle {len(regions) + 1}", outline, f"Section {number}"))
    return regions


def _separate_lobes(outline: shapely.Polygon, pixel_um: float) -> list[shapely.Polygon]:
    """Return a fascicle without its lobes, then those. A lobe on a narrow neck is another fascicle, or epineurium."""
    if outline.area * pixel_um**2 < MIN_LOBED_FASCICLE_UM2:
        return [outline]
    radius_px = MAX_NECK_UM / 2 / pixel_um
    cores = shapely.get_parts(outline.simplify(radius_px / 20).buffer(-radius_px, quad_segs=3))
    body = cores[shapely.area(cores).argmax()].buffer(1.1 * radius_px, quad_segs=3)
    pieces = shapely.get_parts(outline.difference(body))
    pieces = pieces[shapely.area(pieces) * pixel_um**2 >= MIN_LOBE_UM2]
    margin = body.buffer(radius_px / 20, quad_segs=1)
    neck_lengths = shapely.length(shapely.intersection(shapely.boundary(pieces), margin))
    lobes = pieces[neck_lengths <= MAX_NECK_FRACTION * shapely.length(pieces)]
    if body.is_empty or not len(lobes):
        return [outline]
    parts = merge_outlines([outline.difference(shapely.union_all(lobes).buffer(radius_px / 100))])
    return [parts[shapely.area(parts).argmax()], *merge_outlines(shapely.difference(lobes, margin))]


def _select_fibers_outside(fibers: Fibers, outlines: Polygons) -> Fibers:
    return fibers.take(assign_regions(fibers.centers, [Region("", outline) for outline in outlines]) < 0)


def _include_edge_fibers(outlines: Polygons, fibers: Fibers, distance_px: float, size_px: tuple[int, int]) -> Polygons:
    """Extend each of `outlines` over the `fibers` within `distance_px` of it, without touching another outline."""
    if not len(fibers):
        return outlines
    polygons = shapely.convex_hull(fibers.outers.to_polygons())
    tree = shapely.STRtree(outlines)
    fiber_indices, outline_indices = _find_nearest_outlines(polygons, outlines, distance_px)
    extended = outlines.copy()
    for index in np.unique(outline_indices):
        nearby = polygons[fiber_indices[outline_indices == index]]
        links = shapely.get_point(shapely.shortest_line(nearby, outlines[index]), 1)
        bridged = shapely.convex_hull(shapely.union(nearby, links))
        additions = shapely.union_all(shapely.buffer(bridged, distance_px / 10, quad_segs=2))
        neighbors = np.setdiff1d(tree.query(additions.envelope.buffer(4 * distance_px)), index)
        additions = additions.difference(shapely.union_all(extended[neighbors]).buffer(distance_px / 4))
        parts = merge_outlines([outlines[index], additions.intersection(shapely.box(0, 0, *size_px))])
        extended[index] = parts[shapely.area(parts).argmax()]
    return extended


def _find_nearest_outlines(polygons: Polygons, outlines: Polygons, distance_px: float) -> tuple[Indices, Indices]:
    """Return the indices of the `polygons` within `distance_px` of `outlines`, and those of their nearest outlines."""
    # The query side is prepared, so its vertices are indexed. `query_nearest` would visit them all for each polygon.
    outline_indices, indices = shapely.STRtree(polygons).query(outlines, "dwithin", distance_px)
    is_ambiguous = np.bincount(indices)[indices] > 1
    distances = np.zeros(len(indices))
    distances[is_ambiguous] = shapely.distance(polygons[indices[is_ambiguous]], outlines[outline_indices[is_ambiguous]])
    order = np.lexsort((distances, indices))
    nearest = order[np.unique(indices[order], return_index=True)[1]]
    return indices[nearest], outline_indices[nearest]


def _sort_in_reading_order(shapes: Array) -> Array:
    """Sort into rows from the top, and each row from the left."""
    bounds, rows, row, row_end = shapely.bounds(shapes), np.zeros(len(shapes)), 0, -np.inf
    middles = (bounds[:, 1] + bounds[:, 3]) / 2
    for index in np.argsort(middles, kind="stable"):
        if middles[index] > row_end:
            row, row_end = row + 1, bounds[index, 3]
        rows[index] = row
    return np.asarray(shapes[np.lexsort((middles, bounds[:, 0], rows))])
