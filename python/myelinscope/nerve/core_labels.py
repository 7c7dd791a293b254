"""Whole fibers as a label image, from a network's core map."""

import numpy as np

from myelinscope.arrays import GrayImage, Mask
from myelinscope.geometry.components import ConnectedComponents

SEED_LEVEL = 115
"""Each connected area in which the core map exceeds this byte is one detection."""
MAX_ASCENT_DOUBLINGS = 5
MAX_GROWTH_PX = 3


def label_fibers(core: GrayImage, is_fiber: Mask) -> ConnectedComponents:
    """Return the seeds, with their label image grown to the whole fibers.

    Every pixel of `is_fiber` joins the seed that steepest ascent in `core` leads it to, so touching fibers part
    along the valley between them. A pixel that leads to no seed joins a fiber within `MAX_GROWTH_PX`, or gets -1.

    Args:
        core: (H, W) bytes, 0 along the image's border.
        is_fiber: (H, W), false along the image's border.
    """
    is_seed = core > SEED_LEVEL
    seeds = ConnectedComponents.from_mask(is_seed)
    pending = np.flatnonzero(is_fiber & ~is_seed)
    width = core.shape[1]
    # The neighbor's number in the lowest bits makes the maximum tell its position. Side neighbors win ties.
    offsets = np.array([-width - 1, -width + 1, width - 1, width + 1, -width, width, -1, 1, 0])
    heights = core.ravel()
    origins = pending + offsets.min()
    best = np.zeros(len(pending), np.uint16)
    for number, start in enumerate((offsets - offsets.min()).tolist()):
        np.maximum(best, heights[start:].take(origins) * np.uint16(16) + np.uint16(number), out=best)

    flat = seeds.labels.ravel()
    flat[pending] = -1 - np.arange(len(pending), dtype=flat.dtype)
    pointers = flat.take(pending + offsets.take(best & 15))
    active = np.flatnonzero(pointers < 0)
    for _ in range(MAX_ASCENT_DOUBLINGS):
        pointers[active] = pointers.take(-1 - pointers.take(active))
        active = active[pointers.take(active) < 0]
    flat[pending] = np.maximum(pointers, -1)
    stranded = pending[active]
    for _ in range(MAX_GROWTH_PX):
        neighbors = flat.take(stranded + offsets[4:8, None]).max(0)
        flat[stranded[neighbors > 0]] = neighbors[neighbors > 0]
        stranded = stranded[neighbors <= 0]
    return seeds
