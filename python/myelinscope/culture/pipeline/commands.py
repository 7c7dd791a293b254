"""`sheaths`: each well is preprocessed, its candidate cells are segmented in parallel, and sheaths are assigned."""

from dataclasses import asdict, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from myelinscope.batch.inputs import Paths, expand_paths, list_image_files
from myelinscope.batch.job import Job
from myelinscope.batch.pixel_sizes import PixelSizeResolver
from myelinscope.batch.runner import BatchRun, ExecutionOptions, Progress, lock_output_directory
from myelinscope.batch.slide_list import SlideList, describe_skipped_files
from myelinscope.batch.sources import run_sources
from myelinscope.batch.stored_settings import open_stored_model, read_stored_run, restore_missing_model
from myelinscope.culture.channels import Channel
from myelinscope.culture.model.loading import open_culture_model
from myelinscope.culture.pipeline.well_job import WellJob, WellReadOptions
from myelinscope.culture.results.directory import CultureResults
from myelinscope.culture.settings import SheathSettings
from myelinscope.errors import UsageError
from myelinscope.models.manifest import Model
from myelinscope.results.names import Source


class CultureRun(BatchRun, CultureResults):
    """The result directory that `measure_sheaths` wrote, with the batch's `outcome` and `notes`."""


def choose_model(settings: SheathSettings, model: str | Path | None) -> Model | None:
    """Open `model`, by default the shipped one, if the method of `settings` needs a model."""
    if settings.method == "ridge" and model is not None:
        raise UsageError("--method ridge uses no model. Leave out --model, or give --method unet.")
    return open_culture_model(model) if settings.method == "unet" else None


def measure_sheaths(
    inputs: Paths | SlideList,
    out: str | Path,
    *,
    pixel_size_um: float | None = None,
    marker_channel: Channel = None,
    nuclei_channel: Channel = None,
    model: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    reset: bool = False,
    progress: Progress = False,
    **settings: Any,
) -> CultureRun:
    """Detect and measure each cell's sheaths in images of cultures.

    Wells fail independently: see `.outcome.failed`. The tables are `.summary`, `.cells` and `.sheaths`. A well keeps
    its stored value of each setting that is not given.

    Args:
        inputs: Images of wells, or directories of them.
        out: The result directory.
        pixel_size_um: The size for files that state none. If all of them state one, it replaces theirs.
        marker_channel: A channel name, a number from 1, or a word in the file names; by default MBP, O4 or red.
        nuclei_channel: Likewise; by default DAPI, Hoechst or blue.
        model: A directory that `train_sheaths` wrote; initially, the shipped model.
        jobs: The number of worker processes; by default, one per core.
        scheduler: The address of a Dask scheduler whose workers run the batch.
        reset: Whether to use the default, not the stored value, of each setting that is not given.
        progress: Whether to print notes and show a progress bar, or a callback that receives the completed fraction.
        settings: Fields of `SheathSettings`, such as `method="ridge"`.
    """
    project_images = inputs.slides if isinstance(inputs, SlideList) else {}
    inputs = expand_paths([source.path for source in project_images] if isinstance(inputs, SlideList) else inputs)
    requested = WellReadOptions(pixel_size_um, marker_channel, nuclei_channel)
    choose_model(SheathSettings(**settings), model)  # Refuses bad values before anything is written.
    execution = ExecutionOptions(jobs, scheduler, progress=progress)
    wells = {Source(well.path, well.series): well for well in requested.find_wells(inputs)}
    used_files = {path for well in wells.values() for path in (well.path, well.nuclei_path)}
    notes = describe_skipped_files("Neither marker nor nuclei", set(list_image_files(inputs)) - used_files)
    well_list = SlideList({source: project_images.get(source) for source in wells}, notes)
    pixel_sizes = PixelSizeResolver(well_list.slides, pixel_size_um)
    open_model = cache(open_culture_model)
    results = CultureResults.create(out)
    with lock_output_directory(results, progress):
        paired_paths = {
            str(path) for well in wells.values() if well.nuclei_path for path in (well.path, well.nuclei_path)
        }
        for name, failure in results.failures.items():  # Files that failed alone, before they were known as a pair.
            if failure["source"] in paired_paths and name not in results.wells:
                results.record_outcome(name, Path(failure["source"]), None)

        def create_job(source: Source, directory: Path) -> Job:
            stored = read_stored_run(directory, reset)
            size_um, external_um = pixel_sizes.resolve(source, directory.name, stored)
            channels: dict[str, Any] = {key: value for key, value in asdict(requested).items() if value is not None}
            stored_settings: dict[str, Any] = dict(stored.settings) if stored else {}
            stored_selection = stored.selection if stored else {}
            size_option: dict[str, Any] = {"pixel_size_um": size_um}
            read_options = WellReadOptions(**stored_settings | channels | size_option)
            keys = {field.name for field in fields(SheathSettings)}
            kept_settings = {key: value for key, value in stored_selection.items() if key in keys}
            if model is not None:
                kept_settings["method"] = "unet"
            selection = SheathSettings(**kept_settings | settings)
            job = WellJob(
                source.path,
                directory,
                None,
                wells[source],
                read_options,
                selection,
                series=source.series,
                external_pixel_size_um=external_um,
            )
            if selection.method == "ridge":
                return job
            if network := open_stored_model(stored, open_model) if model is None else open_model(model):
                return replace(job, model=network)
            return restore_missing_model(replace(job, model=open_model(None)), stored)

        names = {source: well.name for source, well in wells.items()}
        outcome, notes = run_sources(results, well_list, create_job, pixel_sizes, execution, names)
    return CultureRun(results.directory, outcome, notes)
