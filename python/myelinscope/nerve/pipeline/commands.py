"""The public functions that create and update a nerve result directory."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from myelinscope.batch.inputs import Paths, Regions, find_region_files
from myelinscope.batch.job import Job
from myelinscope.batch.pixel_sizes import PixelSizeResolver
from myelinscope.batch.runner import BatchRun, ExecutionOptions, Progress, lock_output_directory
from myelinscope.batch.slide_list import SlideList, collect_slides
from myelinscope.batch.sources import run_sources
from myelinscope.batch.stored_settings import open_stored_model, read_stored_run, restore_missing_model
from myelinscope.errors import UsageError
from myelinscope.models.manifest import Model
from myelinscope.models.runtime import validate_device
from myelinscope.nerve.model.engines import serve_engine
from myelinscope.nerve.model.manifest import open_nerve_model
from myelinscope.nerve.pipeline.fiber_job import TILE_PX
from myelinscope.nerve.pipeline.mask_job import MaskJob
from myelinscope.nerve.pipeline.slide_job import NerveJob
from myelinscope.nerve.pipeline.thresholds import flush_pending_thresholds, validate_thresholds
from myelinscope.nerve.polarity import validate_polarity
from myelinscope.nerve.results.directory import NerveResults
from myelinscope.nerve.selection import update_selection
from myelinscope.results.names import Source
from myelinscope.results.run_record import RunRecord
from myelinscope.slides.slide import MICROSCOPE_PIXELS_UM

if TYPE_CHECKING:
    from myelinscope.models.gpu_server import InferenceClient

TILE_RANGE_PX = (256, 4096)


class NerveRun(BatchRun, NerveResults):
    """The result directory that `segment` or `measure` wrote, with the batch's `outcome` and `notes`."""


def segment(
    inputs: Paths | SlideList,
    out: str | Path,
    *,
    pixel_size_um: float | None = None,
    myelin: str | None = None,
    regions: Regions = None,
    model: str | Path | None = None,
    max_eccentricity: float | None = None,
    min_solidity: float | None = None,
    min_axon_area_um2: float | None = None,
    jobs: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    tile_px: int | None = None,
    reset: bool = False,
    progress: Progress = False,
) -> NerveRun:
    """Segment and measure slides, without QuPath. `myelinscope.segment` documents the parameters."""
    if myelin is not None:
        validate_polarity(myelin)
    if tile_px is not None and not TILE_RANGE_PX[0] <= tile_px <= TILE_RANGE_PX[1]:
        raise UsageError(f"--tile-size must lie between {TILE_RANGE_PX[0]} and {TILE_RANGE_PX[1]}, not {tile_px}.")
    thresholds = validate_thresholds(max_eccentricity, min_solidity, min_axon_area_um2)
    open_model = cache(open_nerve_model)
    default_model = open_model(model)
    # A GPU's start-up costs seconds, and its float16 results differ slightly, so it is never selected implicitly.
    device = validate_device(device).replace("auto", "cpu")
    execution = ExecutionOptions(jobs, scheduler, progress=progress)
    with ExitStack() as stack:

        @cache
        def start_engine(slide_model: Model) -> "InferenceClient | None":
            return None if scheduler or device == "cpu" else stack.enter_context(serve_engine(slide_model, device))

        def create_job(stored: RunRecord | None, **fields: Any) -> Job:
            settings = stored.settings if stored else {}
            slide_model = default_model if model is not None else open_stored_model(stored, open_model)
            job = NerveJob(
                model=slide_model or default_model,
                myelin=myelin or settings.get("myelin", "dark"),
                tile_px=tile_px or settings.get("tile_px", TILE_PX),
                device=device,
                **fields,
            )
            if slide_model is None:
                return restore_missing_model(job, stored)
            return replace(job, engine=start_engine(slide_model))

        slides = inputs if isinstance(inputs, SlideList) else collect_slides(inputs)
        return _run_fiber_jobs(create_job, slides, out, pixel_size_um, regions, reset, thresholds, execution)


def measure(
    masks: Paths,
    out: str | Path,
    *,
    pixel_size_um: float | None = None,
    regions: Regions = None,
    max_eccentricity: float | None = None,
    min_solidity: float | None = None,
    min_axon_area_um2: float | None = None,
    jobs: int | None = None,
    reset: bool = False,
    progress: bool = False,
) -> NerveRun:
    """Measure the fibers in `masks`: files or directories with 0 for background, 127 for myelin and 255 for axons.

    Args:
        masks: Mask files, or directories of them.
        out: The result directory.
        pixel_size_um: The size for masks that state none. If all of them state one, it replaces theirs.
        regions: A GeoJSON file, a directory with a file for each mask, or a mapping from masks to files.
        max_eccentricity: Exclude more oblique axons.
        min_solidity: Exclude less convex axons.
        min_axon_area_um2: Exclude smaller axons.
        jobs: The number of worker processes; by default, one for each core.
        reset: Return the pixel size and regions to their defaults, unless given.
        progress: Print notes and show a progress bar.
    """
    thresholds = validate_thresholds(max_eccentricity, min_solidity, min_axon_area_um2)
    execution = ExecutionOptions(jobs, progress=progress)

    def create_job(stored: RunRecord | None, **fields: Any) -> Job:
        return MaskJob(model=None, **fields)

    slides = collect_slides(masks, masks=True)
    return _run_fiber_jobs(create_job, slides, out, pixel_size_um, regions, reset, thresholds, execution)


def _run_fiber_jobs(
    create_job: Callable[..., Job],
    inputs: SlideList,
    out: str | Path,
    pixel_size_um: float | None,
    regions: Regions,
    reset: bool,
    thresholds: dict[str, float | None],
    execution: ExecutionOptions,
) -> NerveRun:
    low, high = MICROSCOPE_PIXELS_UM
    if pixel_size_um is not None and not low <= pixel_size_um <= high:
        raise UsageError(f"--pixel-size must lie between {low:g} and {high:g} µm, such as 0.23, not {pixel_size_um:g}.")
    region_files = dict(zip(inputs.slides, find_region_files(regions, list(inputs.slides)), strict=True))
    pixel_sizes = PixelSizeResolver(inputs.slides, pixel_size_um)
    results = NerveResults.create(out)
    with lock_output_directory(results, execution.progress):
        flush_pending_thresholds(results)  # Left by a batch that was killed.
        results.save_selection(default := results.get_selection(**thresholds))

        def create_slide_job(source: Source, directory: Path) -> Job:
            name = directory.name
            stored = read_stored_run(directory, reset)
            size_um, external_um = pixel_sizes.resolve(source, name, stored)
            return create_job(
                stored,
                source=source.path,
                series=source.series,
                directory=directory,
                selection=update_selection(results[name].selection, thresholds) if name in results else default,
                regions=region_files[source],
                reset_regions=reset,
                pixel_size_um=size_um,
                external_pixel_size_um=external_um,
            )

        outcome, notes = run_sources(results, inputs, create_slide_job, pixel_sizes, execution)
        flush_pending_thresholds(results)
    return NerveRun(results.directory, outcome, notes)
