"""The job on a nerve slide, in which a network finds the fibers."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import shapely

from myelinscope.arrays import Array, RgbImage
from myelinscope.errors import SlideError
from myelinscope.geometry.matching import find_seam_duplicates
from myelinscope.models.manifest import Model
from myelinscope.nerve.detection import detect_fibers
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.masks import is_label_mask
from myelinscope.nerve.model.engines import Engine, load_engine
from myelinscope.nerve.model.manifest import INSTANCE_ARCHITECTURE, compute_working_scale
from myelinscope.nerve.pipeline.fiber_job import FiberJob, SlideAreas, SlidePlan
from myelinscope.nerve.pipeline.slide_areas import MapTask, TissueMapper, find_slide_areas
from myelinscope.nerve.refinement import refine_fibers
from myelinscope.nerve.results.areas import AreaRequest
from myelinscope.nerve.tissue_map import TissueMap
from myelinscope.slides.slide import Slide
from myelinscope.slides.tiles import Tile
from myelinscope.slides.tissue import find_tissue
from myelinscope.slides.unimaged import find_unimaged_area, mirror_into_unimaged, rasterize_area

if TYPE_CHECKING:
    from myelinscope.models.gpu_server import InferenceClient

MAX_PIXEL_SIZE_UM = 1.5
SMALL_IMAGE_PX = 2000
CUT_DISTANCE_PX = 1.5
"""A fiber within this many working pixels of the unimaged area is cut by it."""
SEAM_PX = 2
"""Two tiles never see a center at quite the same position, so both keep one this near their seam."""


@dataclass(frozen=True)
class NerveJob(FiberJob):
    """The work on one slide."""

    model: Model
    engine: "InferenceClient | None" = None
    """The network, where another process runs it."""

    def load_dependencies(self) -> None:
        """Load the network, or make the process that runs it load it."""
        if self.engine:
            self.engine.connect()
        else:
            load_engine(self.model, self.device)

    def plan_extra_tasks(self, plan: SlidePlan | AreaRequest) -> list[MapTask]:
        """Return the blocks of the tissue map for `plan`, unless that reuses the stored segmentation."""
        if isinstance(plan, AreaRequest):
            return []
        return self._create_tissue_mapper(plan).plan_tasks(self._load_scratch_array("tissue"))

    def run_task(self, plan: SlidePlan, task: Tile | MapTask) -> Fibers | TissueMap:
        """Return the fibers of a tile, or a block of the tissue map, for a `task` of `plan`."""
        if isinstance(task, MapTask):
            return self._create_tissue_mapper(plan).run_task(task)
        return self._segment_tile(plan, task)

    def _create_tissue_mapper(self, plan: SlidePlan) -> TissueMapper:
        return TissueMapper(self._reopen_slide(plan), self.myelin == "bright", plan.unimaged_area)

    def _segment_tile(self, plan: SlidePlan, tile: Tile) -> Fibers:
        """Return the fibers that are centered in the core of `tile`."""
        view = tile.view.clip_to(plan.working_box)
        window = view.to_frame_of(tile.view).slices
        gray = self._normalize_polarity(self._reopen_slide(plan).read_scaled(tile.view, plan.scale))
        unimaged = rasterize_area(plan.unimaged_area, tile.view, plan.scale)
        if unimaged.any():  # Treated like the outside of the image: mirrored for the network, and free of fibers.
            planes = self._get_engine()(mirror_into_unimaged(gray, unimaged)) * ~unimaged
        else:
            planes = self._get_engine()(gray)
        core_box = tile.core.expand_by(SEAM_PX).to_frame_of(view)
        pixel_size_um = math.sqrt(math.prod(plan.working_pixel_um))
        axons, outers, has_axon, attributes = detect_fibers(
            planes[:, *window], gray[window], core_box, self.model, pixel_size_um
        )
        fibers = plan.build_fibers(axons, outers, view, has_axon, gray[window], **attributes)
        if unimaged.any():
            shapely.prepare(plan.unimaged_area)
            is_cut = shapely.dwithin(plan.unimaged_area, fibers.outers.to_polygons(), CUT_DISTANCE_PX * max(plan.scale))
            fibers.columns["on_border"] |= is_cut
        return fibers

    def _merge_tile_fibers(self, plan: SlidePlan, task_results: list[Fibers]) -> Fibers:
        fibers = super()._merge_tile_fibers(plan, task_results)
        return refine_fibers(fibers, self.model, plan.pixel_size_um, plan.scale, plan.size_px)

    def _find_unimaged_area(self, slide: Slide, thumbnail: RgbImage, thumbnail_downsample: int) -> shapely.Geometry:
        if is_label_mask(slide, thumbnail, thumbnail_downsample):
            raise SlideError(f"{self.source} is a mask, not an image of tissue. Give it to `myelinscope measure`.")
        return find_unimaged_area(slide, thumbnail, thumbnail_downsample)

    def _get_engine(self) -> Engine:
        return self.engine or load_engine(self.model, self.device)

    def _normalize_polarity(self, pixels: Array) -> Array:
        return 255 - pixels if self.myelin == "bright" else pixels

    def _open_slide(self) -> Slide:
        background = 255 if self.myelin == "dark" else 0
        return Slide(self.source, self.pixel_size_um, background, series=self.series)

    def _compute_working_scale(self, slide: Slide) -> tuple[float, float]:
        if (coarsest := max(slide.pixel_size_um)) > MAX_PIXEL_SIZE_UM:
            raise SlideError(
                f"{self.source} has pixels of {coarsest:.2g} µm, too coarse to show myelin. "
                "Scan at 20× or more, or give the true size with --pixel-size."
            )
        return compute_working_scale(slide.pixel_size_um, self.model.pixel_range_um, self.model.fine_pixel_um)

    def _find_tissue(self, plan: SlidePlan, thumbnail: Array) -> Array:
        is_small = max(plan.working_box.size) <= SMALL_IMAGE_PX
        return super()._find_tissue(plan, thumbnail) if is_small else find_tissue(thumbnail)

    def _select_fibers(self, plan: SlidePlan, fibers: Fibers, tiles: Array) -> Array:
        diameters_um = np.where(
            fibers.columns["has_axon"], *(fibers.columns[f"{part}_diameter_um"] for part in ("axon", "fiber"))
        )
        radii = np.maximum(diameters_um / 4 / max(plan.pixel_size_um), SEAM_PX * max(plan.scale))
        return ~find_seam_duplicates(fibers.centers, radii, tiles)

    def _find_areas(self, plan: SlidePlan, fibers: Fibers, map_parts: list[TissueMap]) -> SlideAreas:
        if not len(fibers):
            return SlideAreas(plan.regions or [], {}, 0)
        tissue_map = self._create_tissue_mapper(plan).join_results(map_parts)
        is_blur_corrected = self.model.has_thickness_network or self.model.architecture == INSTANCE_ARCHITECTURE
        return find_slide_areas(plan, tissue_map, fibers, is_blur_corrected)
