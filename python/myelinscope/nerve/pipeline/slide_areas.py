"""The fascicles and faults of a slide, once its fibers are known."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import shapely

from myelinscope.arrays import Array, Mask, Polygons
from myelinscope.geometry.box import Box
from myelinscope.geometry.matching import compute_overlaps
from myelinscope.geometry.region import Region
from myelinscope.models.manifest import GRAPH
from myelinscope.models.runtime import compile_graph
from myelinscope.nerve.fascicles import name_fascicles, reconcile_fascicles
from myelinscope.nerve.faults import find_blur, select_folds, select_tears
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.pipeline.fiber_job import SlideAreas, SlidePlan
from myelinscope.nerve.regions import convert_mask_to_geometry
from myelinscope.nerve.tissue_map import (
    BLOCK_PX,
    HALO_PX,
    Block,
    TissueMap,
    compute_map_scale,
    estimate_white_level,
    join_tissue_maps,
    map_block,
)
from myelinscope.resources import get_resource_path
from myelinscope.slides.reader import split_box
from myelinscope.slides.slide import Slide
from myelinscope.slides.unimaged import rasterize_area

MIN_FIELD_UM = 25.0
"""An image whose longer side is shorter than this lies inside one fascicle or tract."""
MIN_FULL_FRACTION = 0.97
"""A single fascicle that covers more of the imaged area is taken to cover all of it."""


class MapTask(NamedTuple):
    """One block of the tissue map: its `core` in map pixels, and the `white_level` of the whole slide."""

    core: Box
    white_level: float


class TissueMapper:
    """The steps of a slide's tissue map, which different processes may run.

    Args:
        slide: The open slide.
        is_myelin_bright: Whether to invert the image.
        unimaged_area: Fill, data bars and lettering, in level-0 pixels.
    """

    def __init__(self, slide: Slide, is_myelin_bright: bool, unimaged_area: shapely.Geometry) -> None:
        self._slide = slide
        self._is_myelin_bright = is_myelin_bright
        self._unimaged_area = unimaged_area
        self._size_px = (slide.width, slide.height)
        self._scale = compute_map_scale(slide.pixel_size_um)
        self._map_box = Box(0, 0, math.ceil(slide.width / self._scale[0]), math.ceil(slide.height / self._scale[1]))
        self._is_inside_fascicle = max(np.multiply(self._size_px, slide.pixel_size_um)) < MIN_FIELD_UM

    def plan_tasks(self, tissue: Mask) -> list[MapTask]:
        """Return a task for each block that holds `tissue`, a mask of any resolution that spans the slide."""
        cells_per_px = np.divide(tissue.shape[::-1], self._map_box.size)
        cores = []
        for core in split_box(self._map_box, BLOCK_PX):
            start = np.floor(core[:2] * cells_per_px).astype(int)
            if tissue[Box(*start, *np.ceil(core[2:] * cells_per_px).astype(int)).slices].any():
                cores.append(core)
        if self._is_inside_fascicle or not cores:
            return []
        white_level = estimate_white_level(block.gray[block.imaged] for block in map(self._read_block, cores))
        return [MapTask(core, white_level) for core in cores]

    def run_task(self, task: MapTask) -> TissueMap:
        """Run the fascicle network on the block of `task`."""
        network = _load_network(threading.get_ident())
        return map_block(self._read_block(task.core), task.white_level, network, self._scale, self._size_px)

    def join_results(self, parts: Sequence[TissueMap]) -> TissueMap:
        """Return the slide's tissue map from `parts`, the results of all tasks."""
        tissue_map = join_tissue_maps(parts)
        image_outline = shapely.box(0, 0, *self._size_px)
        imaged_area = image_outline.difference(self._unimaged_area)
        min_area = (1 - MIN_FULL_FRACTION) / 4 * imaged_area.area
        large = tissue_map.fascicles[shapely.area(tissue_map.fascicles) > min_area]
        is_full = len(large) == 1 and imaged_area.intersection(large[0]).area > MIN_FULL_FRACTION * imaged_area.area
        if is_full or self._is_inside_fascicle:
            return replace(tissue_map, fascicles=np.array([image_outline]))
        return tissue_map

    def _read_block(self, core: Box) -> Block:
        view = core.expand_by(HALO_PX).clip_to(self._map_box)
        gray = self._slide.read_scaled(view, self._scale)
        imaged = ~rasterize_area(self._unimaged_area, view, self._scale)
        return Block(core, view, 255 - gray if self._is_myelin_bright else gray, imaged)


def compute_tissue_map(
    slide: Slide, is_myelin_bright: bool, unimaged_area: shapely.Geometry, tissue: Mask
) -> TissueMap:
    """Run all steps here. `TissueMapper` defines `slide`, `is_myelin_bright`, `unimaged_area` and `tissue`."""
    mapper = TissueMapper(slide, is_myelin_bright, unimaged_area)
    return mapper.join_results([mapper.run_task(task) for task in mapper.plan_tasks(tissue)])


def find_slide_areas(plan: SlidePlan, tissue_map: TissueMap, fibers: Fibers, is_blur_corrected: bool) -> SlideAreas:
    """Return the regions of `plan`, or else the fascicles, with the faults in them.

    Args:
        plan: The slide's plan.
        tissue_map: The slide's tissue map.
        fibers: The slide's confident fibers.
        is_blur_corrected: Whether the model corrects g-ratios for blur.
    """
    regions = plan.regions
    inferred_fraction = 0.0
    if not regions:
        outlines = reconcile_fascicles(tissue_map.fascicles, fibers, plan.pixel_size_um, plan.size_px)
        regions = name_fascicles(outlines, plan.pixel_size_um)
        inferred_fraction = _compute_inferred_fraction(outlines, tissue_map.fascicles, plan.unimaged_area)
    return SlideAreas(regions, _find_faults(plan, tissue_map, fibers, regions, is_blur_corrected), inferred_fraction)


@lru_cache(maxsize=256)
def _load_network(thread_id: int) -> Callable[[Array], Array]:
    """Compile the network once for each `thread_id`, because a compiled graph serves one thread."""
    return compile_graph(get_resource_path("models/fascicles") / GRAPH, reduced_precision=False)


def _compute_inferred_fraction(outlines: Polygons, mapped: Polygons, unimaged_area: shapely.Geometry) -> float:
    """Return the fraction of the imaged part of the disjoint `outlines` that lies outside the `mapped` fascicles."""
    imaged = outlines if unimaged_area.is_empty else shapely.difference(outlines, unimaged_area)
    total_area = shapely.area(imaged).sum()
    mapped_area = compute_overlaps(imaged, mapped)[2].sum()
    return round(max(0.0, float(1 - mapped_area / total_area)), 4) if total_area else 0.0


def _find_faults(
    plan: SlidePlan, tissue_map: TissueMap, fibers: Fibers, regions: list[Region], is_blur_corrected: bool
) -> dict[str, shapely.Geometry]:
    """Return the areas of "fold", which includes tears, and of "blur" within `regions`. Empty ones are omitted."""
    if not regions:
        return {}
    measured = shapely.disjoint_subset_union_all([region.outline for region in regions])
    pixel_um = math.sqrt(math.prod(plan.pixel_size_um))
    damaged = shapely.union_all([*select_folds(tissue_map.folds, pixel_um), *select_tears(tissue_map.tears, pixel_um)])
    parts = shapely.get_parts(damaged.intersection(measured, grid_size=0.01))
    cell_px = plan.thumbnail_downsample
    shape = tuple(math.ceil(side / cell_px) for side in plan.size_px[::-1])
    blur = find_blur(
        fibers.centers / cell_px, fibers.columns["edge_width_um"], shape, cell_px * pixel_um, is_blur_corrected
    )
    areas = {
        "fold": shapely.MultiPolygon([part for part in parts if part.area]),
        "blur": convert_mask_to_geometry(blur, (cell_px, cell_px), plan.size_px, measured),
    }
    return {name: area for name, area in areas.items() if area.area}
