"""Fascicles, folds and tears, from a low-resolution image of the tissue. Fibers play no part."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from myelinscope.arrays import Array, GrayImage, Mask, Polygons
from myelinscope.geometry.box import Box
from myelinscope.nerve.regions import trace_mask_polygons

MAP_DOWNSAMPLE = 8
MAP_PIXEL_RANGE_UM = (0.4, 1.8)
BLOCK_PX = 1024
HALO_PX = 128
STRIDE_PX = 64
"""The sides of the network's input are multiples of this."""
GRID_PX = 0.01
WHITE_QUANTILE = 0.995
WHITE_GRAY = 240
THRESHOLDS = (165, 127, 127)
"""Of 255, for fascicles, folds and tears. The network is sure of endoneurium, and unsure of some epineurium."""


@dataclass(frozen=True)
class Block:
    """A part of a slide in map pixels. `gray` and `imaged` are (H, W) arrays of `view`, which contains `core`."""

    core: Box
    view: Box
    gray: GrayImage
    """Myelin is dark."""
    imaged: Mask


@dataclass(frozen=True)
class TissueMap:
    """Polygons without holes, in level-0 pixels."""

    fascicles: Polygons
    folds: Polygons
    tears: Polygons


def compute_map_scale(pixel_size_um: tuple[float, float]) -> tuple[int, int]:
    """Return the level-0 pixels per map pixel, in x and y, for level-0 pixels of `pixel_size_um`."""
    map_pixel_um = np.clip(MAP_DOWNSAMPLE * min(pixel_size_um), *MAP_PIXEL_RANGE_UM)
    x, y = (max(1, round(map_pixel_um / side)) for side in pixel_size_um)
    return x, y


def estimate_white_level(values: Iterable[Array]) -> float:
    """Return the `WHITE_QUANTILE` of all the uint8 arrays in `values`: the gray of glass, or of the palest tissue."""
    cumulative = np.sum([np.bincount(part.ravel(), minlength=256) for part in values], axis=0).cumsum()
    return max(float(np.searchsorted(cumulative, WHITE_QUANTILE * cumulative[-1])), 1)


def build_network_input(gray: GrayImage, imaged: Mask, white_level: float) -> Array:
    """Return (2, H, W) uint8: `gray` scaled so that `white_level` becomes `WHITE_GRAY`, and `imaged`."""
    return np.stack([cv2.convertScaleAbs(gray, alpha=WHITE_GRAY / white_level) * imaged, imaged.view(np.uint8)])


def map_block(
    block: Block,
    white_level: float,
    network: Callable[[Array], Array],
    scale: tuple[int, int],
    size_px: tuple[int, int],
) -> TissueMap:
    """Run the fascicle network on one block, and return its outlines clipped to the block's core.

    Args:
        block: A part of the slide that holds tissue.
        white_level: The result of `estimate_white_level` for all blocks of the slide.
        network: Maps (1, 2, H, W) from `build_network_input` to (1, 3, H, W) probabilities as uint8.
        scale: Level-0 pixels per map pixel, in x and y.
        size_px: The width and height of the slide.
    """
    height, width = block.gray.shape
    padding = ((0, 0), (0, -height % STRIDE_PX), (0, -width % STRIDE_PX))
    inputs = np.pad(build_network_input(block.gray, block.imaged, white_level), padding)
    core = shapely.box(*np.minimum(np.multiply(block.core, scale * 2), size_px * 2))
    origin = np.multiply(block.view[:2], scale)
    layers = []
    for probability, threshold in zip(network(inputs[None])[0, :, :height, :width], THRESHOLDS, strict=True):
        mask = _threshold_probability(probability, threshold, block.imaged)
        polygons = trace_mask_polygons(mask, scale, (width * scale[0], height * scale[1]))
        layers.append(shapely.intersection(shapely.transform(polygons, origin.__add__), core, grid_size=GRID_PX))
    return TissueMap(*layers)


def join_tissue_maps(parts: Sequence[TissueMap]) -> TissueMap:
    """Join the outlines of `parts`, the results of `map_block` for blocks whose cores do not overlap."""
    return TissueMap(
        merge_outlines(outline for part in parts for outline in part.fascicles),
        merge_outlines(outline for part in parts for outline in part.folds),
        merge_outlines(outline for part in parts for outline in part.tears),
    )


def merge_outlines(outlines: Iterable[shapely.Geometry]) -> Polygons:
    """Return the connected parts of the union of `outlines`, with their holes filled."""
    parts = shapely.get_parts(np.array(list(outlines), object))
    merged = _merge_intersecting(parts[shapely.area(parts) > 0])
    return _merge_intersecting(shapely.polygons(shapely.get_exterior_ring(merged))) if len(merged) else merged


def _merge_intersecting(polygons: Polygons) -> Polygons:
    """Return the parts of the union of `polygons`. Most intersect no other one, and skip the costly overlay."""
    indices = shapely.STRtree(polygons).query(polygons, "intersects")[0]
    is_isolated = np.bincount(indices, minlength=len(polygons)) == 1
    union = shapely.disjoint_subset_union_all(shapely.set_precision(polygons[~is_isolated], GRID_PX))
    parts = shapely.get_parts(union)
    return np.concatenate([polygons[is_isolated], parts[shapely.area(parts) > 0]])


def _threshold_probability(probability: Array, threshold: int, imaged: Mask) -> Mask:
    """Return the (H, W) mask. It overlaps the unimaged area, whose exact outline is subtracted from every region."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    mask = (cv2.blur(probability, (3, 3)) > threshold) & imaged
    mask |= ~imaged & (cv2.dilate(mask.view(np.uint8), np.ones((5, 5))) > 0)
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, disc) > 0)
