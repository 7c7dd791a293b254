"""The outlines of clusters of fibers, which stand in for fascicles where the image of the tissue cannot give them."""

import cv2
import numpy as np
import shapely

from myelinscope.arrays import Array, Mask, Polygons
from myelinscope.geometry.region import Region
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.regions import assign_regions, trace_mask_polygons

CELL_UM = 2.0
MAX_CELLS = 40 * 10**6
BRIDGE_UM = (20.0, 150.0)
"""The least and greatest radius of a gap between fibers that is no part of their fascicle."""
PERINEURIUM_UM = 12.0
"""An unbroken channel parts two fascicles when it is at least this wide, and far wider than the usual gap."""
MIN_FASCICLE_FIBERS = 4
CLEAR_CONFIDENCE = 0.85
CLEAR_CONTRAST = 0.5
MIN_CLEAR_FRACTION = 0.08


def find_clear_fibers(fibers: Fibers) -> Mask:
    """Return which of `fibers` are confident and have a distinct axon, as debris and nuclei seldom are."""
    columns = fibers.columns
    is_uncertain = (columns["confidence"] < CLEAR_CONFIDENCE) | (columns["axon_contrast"] < CLEAR_CONTRAST)
    return np.asarray(~is_uncertain & columns["has_axon"])


def count_clear_fibers(outlines: Polygons, fibers: Fibers) -> Array:
    """Return the number of clear `fibers` in each of `outlines`, or 0 where they are under `MIN_CLEAR_FRACTION`."""
    bins = 1 + assign_regions(fibers.centers, [Region("", outline) for outline in outlines])
    counts = np.bincount(bins, minlength=len(outlines) + 1)[1:]
    clear_counts = np.bincount(bins[find_clear_fibers(fibers)], minlength=len(outlines) + 1)[1:]
    return np.where(clear_counts >= MIN_CLEAR_FRACTION * counts, clear_counts, 0)


def find_cluster_outlines(
    fibers: Fibers, pixel_size_um: tuple[float, float], size_px: tuple[int, int], is_sparse_allowed: bool = True
) -> Polygons:
    """Return the areas that fibers fill once the gaps between them are closed, in level-0 pixels.

    Args:
        fibers: The fibers to group.
        pixel_size_um: The width and height of a level-0 pixel.
        size_px: The width and height of the slide.
        is_sparse_allowed: Whether the closing radius grows with the spacing of the fibers, and whether a cluster
            with under `MIN_FASCICLE_FIBERS` clear fibers counts if there is no larger one.
    """
    if not len(fibers):
        return np.empty(0, object)
    extent_um = np.multiply(size_px, pixel_size_um)
    cell_um = max(min(CELL_UM, extent_um.max() / 200), np.sqrt(extent_um.prod() / MAX_CELLS))
    grid = np.ceil(extent_um / cell_um).astype(int)
    cell_px = size_px / grid

    def to_cell_indices(points: Array) -> tuple[Array, ...]:
        return tuple(np.minimum(points / cell_px, grid - 1).astype(int).T[::-1])

    empty = np.ones(grid[::-1], bool)
    empty[to_cell_indices(fibers.outers.points)] = False
    distances = _compute_distance_transform(empty)
    points = shapely.points(fibers.centers * pixel_size_um)
    sampled = points[:: len(points) // 2000 + 1]
    spacing = shapely.STRtree(points).query_nearest(sampled, return_distance=True, exclusive=True)[1]
    # The bridge grows in a nerve that has lost its fibers, or its area would shrink with them and hide the loss.
    gap_um = np.median(spacing) - np.median(fibers.columns["fiber_diameter_um"]) if len(spacing) else 0
    if not is_sparse_allowed:
        gap_um = 0
    bridge = np.clip(8 * gap_um, *BRIDGE_UM) / cell_um
    # The outermost fibers lie about one usual gap within the fascicle's edge.
    filled = _close_gaps(distances, bridge, margin=np.clip(gap_um / cell_um, 1, bridge / 4))

    clear = find_clear_fibers(fibers)
    half_width = max(PERINEURIUM_UM / 2 / cell_um, 3 * float(np.median(distances[filled])))
    channels = _find_separating_channels(
        distances, half_width, filled, to_cell_indices(fibers.outers.points[fibers.outers.starts[clear]])
    )
    outlines = trace_mask_polygons(filled & ~channels, cell_px, size_px)
    clear_counts = count_clear_fibers(outlines, fibers)
    min_count = np.clip(clear_counts.max(), 1, MIN_FASCICLE_FIBERS) if is_sparse_allowed else MIN_FASCICLE_FIBERS
    return np.asarray(outlines[clear_counts >= min_count])


def _close_gaps(distances: Array, bridge: float, margin: float) -> Array:
    """Return the fibers with the gaps between them, and the gaps to the image's border where that cuts the nerve."""
    filled, border = _compute_distance_transform(distances <= bridge) > bridge - margin, np.ones(distances.shape, bool)
    border[1:-1, 1:-1] = False
    if distances[border].min() > bridge:
        return filled
    pad = int(bridge) + 2
    near = _compute_distance_transform(np.pad(distances > 0, pad, constant_values=True)) <= bridge
    alone = _compute_distance_transform(near)[pad:-pad, pad:-pad] > bridge - margin
    gaps = cv2.connectedComponents((filled & ~alone).view(np.uint8))[1]
    cut = cv2.dilate((alone & border).view(np.uint8), np.ones((3, 3))) > 0
    return np.asarray(alone | (filled & np.isin(gaps, gaps[cut])))


def _find_separating_channels(distances: Array, half_width: float, filled: Array, fibers: tuple[Array, ...]) -> Array:
    """Return the channels that part large groups of fibers. A small group goes with the nearest large one."""
    near = np.zeros(distances.shape, np.uint8)
    contours = cv2.findContours((distances <= half_width).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    inside = cv2.drawContours(near, contours, -1, 1, cv2.FILLED) > 0
    group_count, labels = cv2.connectedComponents(near)
    groups: Array = labels
    large = np.bincount(groups[fibers], minlength=group_count) >= MIN_FASCICLE_FIBERS
    areas = cv2.connectedComponents(filled.view(np.uint8))[1][fibers]
    if len(np.unique(areas[large[groups[fibers]]])) >= large.sum():
        return np.zeros(distances.shape, bool)
    is_large = large[groups]
    groups = _label_nearest_component(inside)
    owners = np.zeros(groups.max() + 1, np.float32)
    owners[groups[inside]] = _label_nearest_component(is_large)[inside]
    between = cv2.morphologyEx(owners[groups], cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    return np.asarray(_compute_distance_transform(~between) < 3 * distances)


def _label_nearest_component(mask: Array) -> Array:
    """Return for each cell the number of the mask's nearest patch."""
    return cv2.distanceTransformWithLabels((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)[1]


def _compute_distance_transform(mask: Array) -> Array:
    """Return each cell's distance to the nearest cell that is false. Beyond the image there is none."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
