"""The job shared by slides and masks: plan tiles, collect each tile's fibers, and store them."""

import math
import threading
from abc import abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from myelinscope.arrays import Array, GrayImage, Indices, Mask, RgbImage
from myelinscope.batch.job import Job
from myelinscope.errors import MyelinscopeError
from myelinscope.geometry.box import Box
from myelinscope.geometry.region import Region
from myelinscope.geometry.rings import Rings
from myelinscope.io.annotations import read_geojson
from myelinscope.io.images import encode_jpeg
from myelinscope.nerve.fascicles import name_fascicles
from myelinscope.nerve.fiber_clusters import find_cluster_outlines
from myelinscope.nerve.fibers import Fibers, touches_edge
from myelinscope.nerve.imaging import compute_imaging_properties, measure_exposure, measure_sheath_absorbances
from myelinscope.nerve.instances import Instances
from myelinscope.nerve.model.engines import release_engines
from myelinscope.nerve.regions import assign_regions, clip_regions
from myelinscope.nerve.results.areas import AreaRequest, compute_regions_checksum
from myelinscope.nerve.results.region_files import build_area_request
from myelinscope.nerve.results.segmentation import Segmentation, read_provenance
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.selection import FIXED_RULES, MIN_CONFIDENCE, Selection
from myelinscope.nerve.tissue_map import TissueMap
from myelinscope.results.image import SEGMENTATION
from myelinscope.slides.ndpa import read_ndpa
from myelinscope.slides.reader import ArrayReader
from myelinscope.slides.slide import Slide
from myelinscope.slides.tiles import Tile, plan_tiles
from myelinscope.slides.tissue import TISSUE_CELL_UM
from myelinscope.slides.unimaged import rasterize_area

REVISION = 3
"""Increment it when a change of the algorithm alters outlines or measures, so that stored slides are redone."""
TILE_PX = 2176
MAX_FIBER_DIAMETER_UM = 40
CONTEXT_PX = 32
RELEASE_ENGINE_FIBER_COUNT = 30_000
PREVIEW_PX = 2400
MAX_THUMBNAIL_PIXELS = 50 * 10**6

_last_opened = threading.local()
"""A slide stays open between its tiles. Dask's workers have several threads, and each needs its own handle."""


@dataclass(frozen=True)
class SlidePlan:
    """What the tasks need to know about a slide. Large arrays are in the job's scratch directory."""

    cache_key: dict[str, Any]
    size_px: tuple[int, int]
    pixel_size_um: tuple[float, float]
    tiled: bool
    value_range: tuple[float, float] | None
    plane: int
    scale: tuple[float, float]
    """Level-0 pixels per working pixel."""
    regions: list[Region] | None
    thumbnail_downsample: int
    preview_downsample: int
    areas: AreaRequest = field(default_factory=AreaRequest)
    unimaged_area: shapely.Geometry = field(default_factory=shapely.Polygon)
    """Fill, data bars and lettering, in level-0 pixels."""

    @property
    def working_box(self) -> Box:
        """The slide in working pixels."""
        return Box(0, 0, *(math.ceil(side / step - 1e-6) for side, step in zip(self.size_px, self.scale, strict=True)))

    @property
    def working_pixel_um(self) -> tuple[float, float]:
        """Width and height of a working pixel."""
        return self.pixel_size_um[0] * self.scale[0], self.pixel_size_um[1] * self.scale[1]

    def measure_instances(
        self, instances: Instances, view: Box, gray: GrayImage | None = None, **attributes: Array
    ) -> Fibers:
        """Call `build_fibers` with the outlines and the sheath closure of `instances`."""
        attributes["sheath_closure"] = instances.closure
        return self.build_fibers(instances.axons, instances.outers, view, None, gray, **attributes)

    def build_fibers(
        self,
        axons: Rings,
        outers: Rings,
        view: Box,
        has_axon: Mask | None = None,
        gray: GrayImage | None = None,
        **attributes: Array,
    ) -> Fibers:
        """Return a tile's fibers, measured and in level-0 pixels.

        Args:
            axons: One ring for each true `has_axon`, in the frame of `view`.
            outers: The N outer outlines, in the same frame.
            view: The part of the slide that the tile saw, in working pixels.
            has_axon: (N,) flags. By default every fiber has an axon.
            gray: The (H, W) pixels of `view` with dark myelin, from which `sheath_absorbance` is measured.
            attributes: (N,) values for any of `ATTRIBUTE_DEFAULTS`.
        """
        if gray is not None:
            rows = np.arange(len(outers)) if has_axon is None else np.flatnonzero(has_axon)
            attributes["sheath_absorbance"] = np.full(len(outers), np.nan)
            attributes["sheath_absorbance"][rows] = measure_sheath_absorbances(axons, outers.take(rows), gray)
        axons, outers = (rings.replace_points(rings.points + view[:2]) for rings in (axons, outers))
        seams = np.where(np.equal(view, self.working_box), (-np.inf, -np.inf, np.inf, np.inf), view)
        attributes["too_large"] = touches_edge(outers, seams.tolist())
        axons, outers = (rings.replace_points(rings.points * self.scale) for rings in (axons, outers))
        return Fibers.from_outlines(axons, outers, self.pixel_size_um, self.size_px, has_axon, **attributes)


class SlideAreas(NamedTuple):
    """The regions and faults of a slide, in level-0 pixels."""

    regions: list[Region]
    faults: dict[str, shapely.Geometry]
    inferred_area_fraction: float
    """The fraction of the regions' area that is inferred from fibers, and not drawn or seen in the tissue."""


@dataclass(frozen=True)
class FiberJob(Job):
    """The job on one image of fibers."""

    selection: Selection
    regions: Path | None
    """None keeps the slide's regions and ignored areas, unless `reset_regions` is set."""
    pixel_size_um: float | None
    myelin: str = "dark"
    device: str = "cpu"
    tile_px: int = TILE_PX
    reset_regions: bool = field(default=False, kw_only=True)

    def get_cache_key(self) -> dict[str, Any]:
        """Return all that decides the outlines, except the regions, which only restrict where they are searched."""
        settings = {"pixel_size_um": self.pixel_size_um, "myelin": self.myelin, "tile_px": self.tile_px}
        return super().get_cache_key() | {"revision": REVISION, "rules": FIXED_RULES, "settings": settings}

    def get_changed_settings(self) -> list[str]:
        """Return the changed entries of the cache key, or "regions", that require a new segmentation."""
        if not (self.directory / SEGMENTATION).exists():
            return []
        stored = read_provenance(self.directory / SEGMENTATION)
        changed = self._get_changed_keys(stored)
        if "source" not in changed and not self._read_covered_areas(stored):
            changed.append("regions")
        return changed

    def is_done(self) -> bool:
        """Return whether the stored outlines and tables match this job."""
        result = SlideResult(self.directory)
        areas = self._get_reuse_request()
        return (
            areas is not None
            and not areas.plan_decisions(result.area_state)
            and not result.is_stale
            and result.selection == self.selection
            and str(result.source) == str(self.source)  # Paths on Windows compare without case.
        )

    def load_writer_dependencies(self) -> None:
        """Import the modules that refine the fibers and write the tables."""
        import_module("myelinscope.nerve.results.tables")
        if self.model and self.model.has_thickness_network:
            import_module("myelinscope.nerve.model.thickness_network")

    def plan_tasks(self) -> tuple[SlidePlan | AreaRequest, list[Tile]]:
        """Return the plan and its tiles or, if the stored segmentation can be reused, only the areas."""
        if areas := self._get_reuse_request():
            return areas, []
        cache_key = self.get_cache_key()
        slide = self._open_slide()
        size = (slide.width, slide.height)
        pixel_um = slide.pixel_size_um
        tiled = slide.reader.tiled
        scale = self._compute_working_scale(slide)
        areas = self._read_areas(size, slide.reader.plane)
        regions = self._resolve_regions(areas, size)
        cell = _round_up_to_power_of_two(
            TISSUE_CELL_UM / max(pixel_um) / 1.42, math.sqrt(math.prod(size) / MAX_THUMBNAIL_PIXELS)
        )
        downsamples = cell, _round_up_to_power_of_two(max(size) / PREVIEW_PX)
        thumbnail, preview = slide.read_thumbnails(*downsamples)
        self._save_scratch_array("thumbnail", thumbnail)
        self._save_scratch_array("preview", np.frombuffer(encode_jpeg(preview), np.uint8))
        if not tiled:  # Decoded once, for all the workers.
            self._save_scratch_array("gray", slide.read(Box(0, 0, *size), gray=True))
        plan = SlidePlan(
            cache_key, size, pixel_um, tiled, slide.value_range, slide.reader.plane, scale, regions, *downsamples, areas
        )

        plan = replace(plan, unimaged_area=self._find_unimaged_area(slide, thumbnail, cell))
        halo = math.ceil(MAX_FIBER_DIAMETER_UM / 2 / min(plan.working_pixel_um)) + CONTEXT_PX
        tissue = self._find_tissue(plan, thumbnail)
        self._save_scratch_array("tissue", tissue)
        requested = tissue & _rasterize_region_bounds(regions, tissue.shape, cell) if regions else tissue
        cell_px = cell / scale[0], cell / scale[1]
        return plan, plan_tiles(plan.working_box.size, max(self.tile_px, 2 * halo), halo, requested, cell_px, tissue)

    def write_results(self, plan: SlidePlan | AreaRequest, task_results: list[Fibers | TissueMap]) -> None:
        """Merge `task_results`, which is emptied to free its memory, and write the directory according to `plan`."""
        if isinstance(plan, AreaRequest):
            SlideResult(self.directory).refresh(self.selection, self.source, plan)
            return
        map_parts = [result for result in task_results if isinstance(result, TissueMap)]
        tile_fibers = [result for result in task_results if isinstance(result, Fibers)]
        task_results.clear()
        try:
            with ThreadPoolExecutor(1) as executor:  # Hashing the whole source releases the GIL.
                inputs = executor.submit(self.describe_inputs)
                segmentation = self._build_segmentation(plan, self._merge_tile_fibers(plan, tile_fibers), map_parts)
        finally:
            vars(_last_opened).clear()
        segmentation.provenance.update(inputs.result())
        SlideResult(self.directory).store(segmentation, self.selection, self.source, self.scratch, plan.areas)

    @abstractmethod
    def _open_slide(self) -> Slide:
        """Open the source."""

    @abstractmethod
    def _select_fibers(self, plan: SlidePlan, fibers: Fibers, tile_indices: Indices) -> Mask:
        """Return (N,) flags for the `fibers` to store, given the (N,) `tile_indices` that produced them."""

    def _compute_working_scale(self, slide: Slide) -> tuple[float, float]:
        """Return the level-0 pixels per working pixel, in x and y."""
        return 1.0, 1.0

    def _find_unimaged_area(self, slide: Slide, thumbnail: RgbImage, thumbnail_downsample: int) -> shapely.Geometry:
        """Return the area that shows no specimen, in level-0 pixels."""
        return shapely.Polygon()

    def _find_tissue(self, plan: SlidePlan, thumbnail: RgbImage) -> Mask:
        """Return the thumbnail's pixels that may hold a fiber."""
        return np.ones(thumbnail.shape[:2], bool)

    def _find_areas(self, plan: SlidePlan, fibers: Fibers, map_parts: list[TissueMap]) -> SlideAreas:
        """Return the regions, given or found from `fibers`. Without an image of the tissue there are no faults."""
        if plan.regions:
            return SlideAreas(plan.regions, {}, 0)
        outlines = find_cluster_outlines(fibers, plan.pixel_size_um, plan.size_px)
        return SlideAreas(name_fascicles(outlines, plan.pixel_size_um), {}, 1)

    def _reopen_slide(self, plan: SlidePlan) -> Slide:
        if not plan.tiled:
            return Slide(self.source, plan.pixel_size_um, reader=ArrayReader(self._load_scratch_array("gray"), None))
        if getattr(_last_opened, "key", None) != (key := (self, plan.cache_key)):
            vars(_last_opened).update(slide=self._open_slide(), key=key)
        slide: Slide = _last_opened.slide
        slide.value_range = plan.value_range
        return slide

    def _merge_tile_fibers(self, plan: SlidePlan, task_results: list[Fibers]) -> Fibers:
        """Return each fiber in the regions once, sorted by y. `task_results` is emptied to free its memory."""
        counts = np.array([len(task_result) for task_result in task_results], int)
        if counts.sum() > RELEASE_ENGINE_FIBER_COUNT:  # Their tables need the memory that the network holds.
            release_engines()
        fibers = Fibers.concatenate(task_results)
        task_results.clear()
        retained = self._select_fibers(plan, fibers, np.repeat(np.arange(len(counts)), counts))
        if plan.regions:
            retained &= assign_regions(fibers.centers, plan.regions) >= 0
        order = np.lexsort(fibers.centers.T)
        return fibers.take(order[retained[order]])

    def _build_segmentation(self, plan: SlidePlan, fibers: Fibers, map_parts: list[TissueMap]) -> Segmentation:
        confident_fibers = fibers.take(~(fibers.columns["confidence"] < MIN_CONFIDENCE))
        regions, faults, inferred_area_fraction = self._find_areas(plan, confident_fibers, map_parts)
        provenance = plan.cache_key | {
            "settings": plan.cache_key["settings"] | {"regions": compute_regions_checksum(plan.regions or [])},
            "pixel_size_um": plan.pixel_size_um,
            "working_pixel_size_um": plan.working_pixel_um,
            "size_px": plan.size_px,
            "z_plane": plan.plane,
            "device": self.device,
            "inferred_area_fraction": inferred_area_fraction,
        }
        preview = self._load_scratch_array("preview").tobytes()
        imaging = compute_imaging_properties(
            fibers, regions, FIXED_RULES, max(plan.pixel_size_um), self._measure_exposure(plan)
        )
        provenance["imaging"] = imaging._asdict()
        return Segmentation(
            provenance, fibers, regions, faults, preview, plan.preview_downsample, unimaged_area=plan.unimaged_area
        )

    def _measure_exposure(self, plan: SlidePlan) -> float:
        if self.model is None:  # A mask has none.
            return math.nan
        thumbnail = self._load_scratch_array("thumbnail")
        box = Box(0, 0, thumbnail.shape[1], thumbnail.shape[0])
        return measure_exposure(thumbnail, ~rasterize_area(plan.unimaged_area, box, (plan.thumbnail_downsample,) * 2))

    def _get_reuse_request(self) -> AreaRequest | None:
        """Return the areas to apply to the stored segmentation, or None if the slide has to be segmented."""
        if not (self.directory / SEGMENTATION).exists():
            return None
        stored = read_provenance(self.directory / SEGMENTATION)
        return None if self._get_changed_keys(stored) else self._read_covered_areas(stored)

    def _get_changed_keys(self, stored: dict[str, Any]) -> list[str]:
        """Return the keys of the cache key and its settings whose values differ in the provenance `stored`."""
        cache_key = self.get_cache_key()
        changed = [key for key, value in cache_key.pop("settings").items() if stored["settings"].get(key) != value]
        changed += [key for key, value in cache_key.items() if stored.get(key) != value]
        if "source" not in changed and self.is_source_replaced():
            changed.append("source")
        return changed

    def _read_covered_areas(self, stored: dict[str, Any]) -> AreaRequest | None:
        """Return the requested areas, or None if the segmentation with the provenance `stored` does not cover them."""
        areas = self._read_areas(stored["size_px"], stored.get("z_plane", 0))
        state = SlideResult(self.directory).area_state
        return areas if state.contains_regions(areas.resolve_regions(state)) else None

    def _read_areas(self, size_px: tuple[int, int], z_plane: int) -> AreaRequest:
        if not self.regions:
            return AreaRequest(reset=self.reset_regions)
        if not self.regions.exists():
            raise MyelinscopeError(f"{self.source} has no regions. Export them as {self.regions}, or leave it out.")
        is_ndpa = self.regions.suffix.lower() == ".ndpa"
        annotations = read_ndpa(self.regions, self._open_slide()) if is_ndpa else read_geojson(self.regions)
        areas = build_area_request(annotations, self.regions, self.source, size_px, z_plane)
        return replace(areas, reset=self.reset_regions)

    def _resolve_regions(self, areas: AreaRequest, size_px: tuple[int, int]) -> list[Region] | None:
        """Return the regions to segment, or None for the whole slide. Kept ones may be from a larger image."""
        if areas.regions:
            return areas.regions
        retained = areas.resolve_regions(SlideResult(self.directory).area_state)
        clipped, _ = clip_regions(retained, [Region("", shapely.box(0, 0, *size_px))])
        return [region for region in clipped if not region.outline.is_empty] or None


def _round_up_to_power_of_two(*minimums: float) -> int:
    return int(2 ** math.ceil(math.log2(max(1, *minimums))))


def _rasterize_region_bounds(regions: list[Region], shape: tuple[int, ...], cell_px: int) -> Mask:
    """Return a mask of the cells in the regions' bounding boxes."""
    cells = np.zeros(shape, bool)
    bounds = shapely.bounds(shapely.get_parts([region.outline for region in regions]))
    for left, top, right, bottom in (bounds // cell_px).astype(int):
        cells[top : bottom + 1, left : right + 1] = True
    return cells
