"""Proposing the outlines of a missed fiber: from the network, or else from the image."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from shapely.affinity import affine_transform

from myelinscope.arrays import GrayImage
from myelinscope.batch.stored_settings import open_stored_model
from myelinscope.errors import SlideError
from myelinscope.geometry.box import Box
from myelinscope.models.manifest import Model
from myelinscope.nerve.detection import detect_fibers
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.model.engines import load_engine
from myelinscope.nerve.model.manifest import compute_working_scale, open_nerve_model
from myelinscope.nerve.refinement import refine_fibers
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.review.outline_edits import Outline
from myelinscope.nerve.review.radial_outline import find_radial_outline
from myelinscope.slides.slide import Slide
from myelinscope.slides.tiles import STRIDE_PX

LOW_THRESHOLD_FACTOR = 0.5
"""The model's own threshold comes first, since a lower one enlarges the outlines."""
WINDOW_RADIUS_DIAMETERS = 6
"""The correction for blur consults dozens of neighbors, so a smaller window gives another g-ratio than `segment`."""
PROFILE_RADIUS_DIAMETERS = 4
MIN_WINDOW_RADIUS_PX = 64
MAX_PROFILE_RADIUS_PX = 128


class FiberProposer:
    """Proposes fibers on one slide. Use it from one thread only, since each thread compiles its own network.

    Args:
        result: The slide's results.
        search_paths: Where to look for the slide if it has moved.
        median_diameter_px: The median fiber diameter in level-0 pixels, which sets the size of the window.
    """

    def __init__(self, result: SlideResult, search_paths: Sequence[Path], median_diameter_px: float) -> None:
        if not (path := result.find_source(search_paths)):
            raise SlideError(
                f"{result.source} has moved or changed. Start the review with --slides, or draw the fiber."
            )
        record = result.record
        self._is_myelin_bright = record.settings.get("myelin") == "bright"
        self._slide = Slide(path, record.pixel_size_um, 0 if self._is_myelin_bright else 255, series=result.series)
        self._model = open_stored_model(record, open_nerve_model) if record.model else None
        self._median_diameter_px = median_diameter_px

    def detect_with_network(self, point: shapely.Point) -> Outline | None:
        """Return the network's fiber at `point`, in level-0 pixels, or None if it finds none at any threshold."""
        if not self._model:
            return None
        for fibers in self._detect_fibers(self._get_window(point, WINDOW_RADIUS_DIAMETERS), self._model):
            for axon, outer in zip(fibers.build_axon_polygons(), fibers.outers.to_polygons(), strict=True):
                if outer.contains(point) and not axon.is_empty:
                    return Outline(axon, outer)
        return None

    def detect_from_profiles(self, point: shapely.Point) -> Outline | None:
        """Return the dark ring around `point`, in level-0 pixels, or None if there is none."""
        window = self._get_window(point, PROFILE_RADIUS_DIAMETERS)
        step = math.ceil(window.size[0] / 2 / MAX_PROFILE_RADIUS_PX)
        window = Box(*(side // step for side in window))
        center = np.array([point.x, point.y]) / step - window[:2]
        outline = find_radial_outline(self._read_gray(window, (step, step)), center)
        to_slide = step, 0, 0, step, window.left * step, window.top * step
        return outline and Outline(*(affine_transform(polygon, to_slide) for polygon in outline))

    def _get_window(self, point: shapely.Point, radius_diameters: float) -> Box:
        radius_px = max(MIN_WINDOW_RADIUS_PX, math.ceil(radius_diameters * self._median_diameter_px))
        return Box(int(point.x), int(point.y), int(point.x), int(point.y)).expand_by(radius_px)

    def _detect_fibers(self, window: Box, model: Model) -> Iterator[Fibers]:
        """Yield the fibers in the level-0 `window` as `segment` finds them, and then those at a lower threshold."""
        pixel_size_um = self._slide.pixel_size_um
        size_px = self._slide.width, self._slide.height
        scale = compute_working_scale(pixel_size_um, model.pixel_range_um, model.fine_pixel_um)
        # On the grid of `segment`'s tiles, since a strided network's output depends slightly on the alignment.
        left, top = (round(edge / step / STRIDE_PX) * STRIDE_PX for edge, step in zip(window[:2], scale, strict=True))
        side = max(2, math.ceil(window.size[0] / min(scale) / STRIDE_PX)) * STRIDE_PX
        view = Box(left, top, left + side, top + side)
        gray = self._read_gray(view, scale)
        planes = load_engine(model)(gray)
        # Beyond the slide's border the pixels are mirrored, and their fibers do not exist.
        slide_box = Box(0, 0, *(int(edge / step) for edge, step in zip(size_px, scale, strict=True)))
        core_box = view.clip_to(slide_box).to_frame_of(view)
        working_pixel_um = math.sqrt(math.prod(pixel_size_um) * math.prod(scale))
        for threshold in (None, LOW_THRESHOLD_FACTOR * model.threshold):
            detected = detect_fibers(planes, gray, core_box, model, working_pixel_um, threshold)
            axons, outers = (
                rings.replace_points((rings.points + view[:2]) * scale) for rings in (detected.axons, detected.outers)
            )
            fibers = Fibers.from_outlines(
                axons, outers, pixel_size_um, size_px, detected.has_axon, **detected.attributes
            )
            yield refine_fibers(fibers, model, pixel_size_um, scale, size_px)

    def _read_gray(self, box: Box, scale: tuple[float, float]) -> GrayImage:
        gray = self._slide.read_scaled(box, scale)
        return 255 - gray if self._is_myelin_bright else gray
