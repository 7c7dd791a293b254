"""The public classes and functions that span several packages: both products, or segmentation and QuPath.

Each function imports its libraries when it is called, so that opening `Results` stays fast.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Self

from myelinscope.batch.runner import BatchRun
from myelinscope.culture.results.directory import CultureResults
from myelinscope.errors import MyelinscopeError, ResultError, UsageError
from myelinscope.io.files import write_file
from myelinscope.io.tables import serialize_csv
from myelinscope.nerve.results.directory import NerveResults
from myelinscope.results.directory import ResultDirectory
from myelinscope.results.report import store_report
from myelinscope.results.snapshots import read_snapshots

if TYPE_CHECKING:
    import pandas as pd

    from myelinscope.batch.inputs import Paths, Regions
    from myelinscope.batch.runner import Progress
    from myelinscope.qupath import Transfer
    from myelinscope.reporting.options import ReportOptions
    from myelinscope.reporting.page import Page


class Results(NerveResults, CultureResults):
    """A result directory, as a mapping from each nerve slide's name to its `SlideResult`. For cultures, see `wells`."""

    @classmethod
    def open(cls, directory: str | Path) -> Self:
        """Open `directory`, which must hold the results of nerves or of cultures."""
        ResultDirectory.open(directory)
        return cls(directory)


def segment(
    inputs: "Paths",
    out: str | Path,
    *,
    pixel_size_um: float | None = None,
    myelin: str | None = None,
    regions: "Regions" = None,
    model: str | Path | None = None,
    max_eccentricity: float | None = None,
    min_solidity: float | None = None,
    min_axon_area_um2: float | None = None,
    jobs: int | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    tile_px: int | None = None,
    reset: bool = False,
    qupath_project: str | Path | None = None,
    inside: str | None = None,
    qupath: str | Path | None = None,
    progress: "Progress" = False,
) -> "SegmentRun":
    """Detect and measure the myelinated fibers on slides, and return the result directory.

    Slides fail independently: see `.outcome.failed`. A slide keeps its stored pixel size, polarity, regions, model,
    tile size and thresholds wherever the argument is None.

    Args:
        inputs: Slide files, directories of them, or QuPath projects.
        out: The result directory.
        pixel_size_um: The size for slides that state none. If all of them state one, it replaces theirs.
        myelin: "dark" (initially) or "bright".
        regions: A GeoJSON or .ndpa file, a directory with a file for each slide, or a mapping from slides to files.
        model: A directory that `train` wrote; initially, the shipped model.
        max_eccentricity: Exclude more oblique axons.
        min_solidity: Exclude less convex axons.
        min_axon_area_um2: Exclude smaller axons.
        jobs: The number of worker processes; by default, one per core.
        device: "cpu", "cuda", "cuda:N" or "mps". "auto" selects the CPU.
        scheduler: The address of a Dask scheduler whose workers run the batch.
        tile_px: The side of a tile, from 256 to 4096.
        reset: Return the pixel size, polarity, regions, model and tile size to their defaults, unless given.
        qupath_project: A project to push the finished slides to, which is created if necessary. See `.transfer`.
        inside: With projects as `inputs`, the class of the annotations inside which to measure.
        qupath: QuPath's installation directory, if it is not found automatically.
        progress: True to print notes and show a progress bar, or a function that takes the completed fraction.
    """
    from myelinscope.nerve.pipeline import commands

    run_slides: Callable[..., BatchRun] = commands.segment
    if inside is not None:
        from myelinscope.qupath import segment_project

        run_slides = partial(segment_project, inside=inside, qupath=qupath)
    if qupath_project:
        from myelinscope.qupath_io.projects import Project

        Project.open(qupath_project, allow_missing=True)  # Fail on a wrong path before hours of work.
    batch = run_slides(
        inputs,
        out,
        pixel_size_um=pixel_size_um,
        myelin=myelin,
        regions=regions,
        model=model,
        max_eccentricity=max_eccentricity,
        min_solidity=min_solidity,
        min_axon_area_um2=min_axon_area_um2,
        jobs=jobs,
        device=device,
        scheduler=scheduler,
        tile_px=tile_px,
        reset=reset,
        progress=progress,
    )
    run = SegmentRun(batch.directory, batch.outcome, batch.notes)
    if qupath_project and run.outcome.finished:
        run.transfer = _push_finished_slides(run, Path(qupath_project), qupath)
    return run


def _push_finished_slides(run: BatchRun, project: Path, qupath: str | Path | None) -> "Transfer":
    """Return an error as a failed transfer. Raising it would discard the outcome of the batch."""
    from myelinscope.qupath import Transfer, push

    try:
        return push(run.directory, project, slides=run.outcome.finished, qupath=qupath)
    except MyelinscopeError as error:
        return Transfer(project, failed={project.name: str(error)})


class SegmentRun(BatchRun, NerveResults):
    """The result directory that `segment` wrote, with the batch's `outcome` and `notes`."""

    transfer: "Transfer | None" = None
    """The outcome of the push to `qupath_project`, with its errors in `failed`. None if nothing was pushed."""


@dataclass(frozen=True)
class Report:
    """The files, tables and conclusions of a report."""

    path: Path
    """The page."""
    tables: "dict[str, pd.DataFrame]"
    """Each CSV file's table by its name, such as "animals" and "comparisons"."""
    warnings: list[str]
    findings: list[str]
    """The main results, one sentence per measure."""


def report(
    results: str | Path,
    samples: str | Path | None = None,
    *,
    paired: bool = False,
    control: str | None = None,
    size_classes_um: Sequence[float] | None = None,
    factor: str | None = None,
    test: str = "welch",
    bin_width_um: float | None = None,
    colors: Sequence[str] | None = None,
    progress: bool = False,
) -> Report:
    """Write a result directory's report. With a sample sheet, it compares groups on their animals.

    Args:
        results: The result directory.
        samples: A sample sheet, a plate map for wells, or a QuPath project with groups in its image metadata.
            The default is such a project that the results were pushed to, if there is one.
        paired: Whether the same animals are in several groups.
        control: The group that is subtracted; by default, the sheet's first.
        size_classes_um: The axon diameters between size classes; by default, the terciles.
        factor: A further column of the sheet, such as sex or time, for a two-way ANOVA with the group.
        test: "welch", "mann-whitney", "kruskal-wallis", "tukey" or "dunnett".
        bin_width_um: The bin width of the diameter histograms; by default, automatic.
        colors: The groups' colors in order, control first, as names or hexadecimal codes.
        progress: Whether to show a progress bar in a terminal.
    """
    from myelinscope.io.sheet_files import SheetError
    from myelinscope.reporting.options import ReportOptions
    from myelinscope.reporting.project_metadata import find_sample_project

    edges = sorted(set(size_classes_um)) if size_classes_um else None
    options = ReportOptions(paired, control, edges, factor, test, bin_width_um, colors)
    directory = Results.open(results)
    pull_notes = _pull_saved_corrections(directory)
    try:
        sheet = find_sample_project(directory) if samples is None else Path(samples)
        if sheet is None and options.needs_sheet:
            raise UsageError(
                "--paired, --control, --size-classes, --factor and --test need a sample sheet. Give it with --samples."
            )
        page = _build_page(directory, sheet, options, progress)
    except SheetError as error:
        if samples is not None or options.needs_sheet:
            raise
        sheet = None  # No comparison was requested, so unusable metadata must not block the report on the slides.
        page = _build_page(directory, sheet, options, progress)
        page = replace(page, notes=[*page.notes, f"No groups are compared. {error}"])
    page = replace(page, notes=[*pull_notes, *page.notes])
    path = store_report(directory, page.render_files(), sheet, **asdict(options))
    return Report(path, page.tables, page.warnings, [str(entry) for entry in page.summary if not entry.is_warning])


def _pull_saved_corrections(results: Results) -> list[str]:
    if not any(read_snapshots(image) for image in results.images.values()):
        return []  # The QuPath package is slow to import.
    from myelinscope.qupath.commands import pull_saved_corrections

    return pull_saved_corrections(results)


def _build_page(results: Results, sheet: Path | None, options: "ReportOptions", progress: bool) -> "Page":
    from myelinscope.reporting.style import apply_palette

    unpulled = []
    with apply_palette(options.colors):
        if results.wells:
            from myelinscope.culture.report.page import build_plate_page

            page = build_plate_page(results, sheet, options)
        else:
            from myelinscope.nerve.report.page import build_nerve_page, collect_unpulled_warnings

            unpulled = collect_unpulled_warnings(results)
            page = build_nerve_page(results, sheet, options, progress)
    failed = [
        f"{name} failed, and is left out of this report: {failure['error']}"
        for name, failure in results.failures.items()
    ]
    return replace(page, notes=[*unpulled, *failed, *page.notes])


def serve_review(
    results: str | Path,
    *,
    blind: bool = False,
    who: str | None = None,
    slides: "Paths | None" = None,
    port: int = 0,
    browser: bool = True,
    announce: Callable[[str], object] = print,
) -> Results:
    """Serve the review page until Ctrl-C, and return the results with every decision in their tables.

    Args:
        results: A result directory of nerves or of wells.
        blind: Whether to withhold names, counts, means, g-ratios and overviews.
        who: The name recorded with each decision; by default, the login name.
        slides: Files or directories in which to look for images that have moved.
        port: The TCP port on 127.0.0.1; 0 is any free one.
        browser: Whether to open the page in the default browser.
        announce: Called with the page's address.
    """
    from myelinscope.batch.inputs import find_images
    from myelinscope.results.decisions import get_login_name
    from myelinscope.viewer.server import run_server

    if not 0 <= port < 2**16:
        raise UsageError(f"--port must lie between 0 and 65535, not {port}.")
    directory = Results.open(results)
    options = (who or "").strip() or get_login_name(), blind, find_images(slides) if slides else []
    if directory.has_wells:
        from myelinscope.culture.review.session import CultureSession

        run_server(CultureSession(CultureResults(results), *options), port, browser, announce)
    else:
        from myelinscope.nerve.review.session import NerveSession

        run_server(NerveSession(NerveResults(results), *options), port, browser, announce)
    return directory


def _get_source_paths(results: Results) -> dict[str, Path]:
    """Return the source file of each slide or well by name, including those that failed."""
    sources = {name: image.source for name, image in results.images.items()}
    return sources | {name: Path(failure["source"]) for name, failure in results.failures.items()}


def _strip_common_directory(paths: Mapping[str, Path]) -> dict[str, str]:
    """Return `paths` relative to their common directory, such as control/a1.tif and crush/a1.tif."""
    parts = {name: PureWindowsPath(path).parts for name, path in paths.items()}  # Splits at either separator.
    levels = zip(*(components[:-1] for components in parts.values()), strict=False)
    common_count = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {name: "/".join(components[common_count:]) for name, components in parts.items()}


def write_sample_sheet(results: str | Path, path: str | Path) -> Path:
    """Write a sample sheet or plate map to fill in, with a row for each slide, section or well. Return its path.

    Args:
        results: The result directory.
        path: The new .csv or .xlsx file, which must not exist.
    """
    import pandas as pd

    from myelinscope.culture.report.well_names import find_well_name
    from myelinscope.io.workbook import serialize_workbook

    path = Path(path)
    rows = []
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise UsageError(f"{path} must end in .csv or .xlsx.")
    if path.exists():
        raise ResultError(f"{path} exists already, and may be filled in. Give another name.")
    directory = Results.open(results)
    for name in directory.slides:  # Each is reopened, so that only one slide's outlines are in memory.
        parts = list(dict.fromkeys(region.section or region.name for region in directory[name].segmentation.regions))
        rows += [{"slide": name, "region": part} for part in (parts if len(parts) > 1 else [""])]
    rows += [{"slide": name, "region": ""} for name in sorted(directory.failures.keys() - directory.slides.keys())]
    sheet = pd.DataFrame(rows).assign(animal="", group="", stain="")
    if wells := list(directory.wells):
        names = list(dict.fromkeys([*wells, *directory.failures]))
        sheet = pd.DataFrame({"slide": names, "well": map(find_well_name, names)}).assign(
            group="", plate="", experiment=""
        )
    sheet["source"] = sheet.slide.map(_strip_common_directory(_get_source_paths(directory)))
    write_file(
        path, serialize_csv(dict(sheet)) if path.suffix.lower() == ".csv" else serialize_workbook({"samples": sheet})
    )
    return path
