"""The job on one well: preprocessing, one task per group of candidate cells, and sheath assignment."""

import re
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from myelinscope.arrays import Indices
from myelinscope.batch.inputs import Paths, find_images
from myelinscope.batch.job import Job, get_file_identity
from myelinscope.culture.centerlines import CenterlineSegment
from myelinscope.culture.channels import Channel, Channels, WellFiles, pair_files
from myelinscope.culture.crops import group_candidates, segment_cells
from myelinscope.culture.methods import load_method, resolve_groups
from myelinscope.culture.preprocessing import PreprocessedWell, preprocess_well
from myelinscope.culture.results.detections import Detections
from myelinscope.culture.results.well import WellResult
from myelinscope.culture.settings import METHOD_REVISION, SheathSettings
from myelinscope.errors import SlideError, UsageError

PIXEL_RANGE_UM = (0.05, 1.7)
Z_PLANE = re.compile(r"(?<![a-z])z(?:step)?[ _-]?\d+|(?<=f\d\d)p\d+(?=-ch)", re.IGNORECASE)
"""As in B2_z01.tif, ImageXpress's ZStep_1/B2.tif and Opera's r02c02f01p01-ch1.tiff."""


@dataclass(frozen=True)
class WellReadOptions:
    """The pixel size and channels with which a well's files are read."""

    pixel_size_um: float | None = None
    marker_channel: Channel = None
    nuclei_channel: Channel = None

    def __post_init__(self) -> None:
        low, high = PIXEL_RANGE_UM
        if self.pixel_size_um is not None and not low <= self.pixel_size_um <= high:
            raise UsageError(f"--pixel-size must lie between {low} and {high} µm, not {self.pixel_size_um:g}.")

    def find_wells(self, inputs: Paths) -> list[WellFiles]:
        """Return the wells in `inputs`, which are files and directories."""
        wells = pair_files(find_images(inputs), self.marker_channel, self.nuclei_channel)
        stacks: dict[str, Path] = {}
        for path in (well.path for well in wells):
            if (first := stacks.setdefault(Z_PLANE.sub("z#", str(path)), path)) != path:
                raise SlideError(
                    f"{first} and {path} seem to be planes of one z stack, whose cells would count twice. "
                    "Export each stack as one file, or as its maximum projection; or rename them if they are not."
                )
        return wells

    def read_channels(self, files: WellFiles) -> Channels:
        """Read the marker and nuclei channels of `files`."""
        channels = files.read(self.pixel_size_um, self.marker_channel, self.nuclei_channel)
        if (size := max(channels.pixel_size_um)) > PIXEL_RANGE_UM[1]:
            raise SlideError(
                f"{files.path} has pixels of {size:.2g} µm, too coarse to show a sheath. "
                "Image at 10× or more, or give the true size with --pixel-size."
            )
        return channels


@dataclass(frozen=True)
class WellPlan:
    """The result of preprocessing. The normalized marker image is in the job's scratch directory."""

    provenance: dict[str, Any]
    well: PreprocessedWell


@dataclass(frozen=True)
class WellJob(Job):
    """The job on one well. Its `source` is the file with the marker channel."""

    files: WellFiles
    read_options: WellReadOptions
    settings: SheathSettings

    def get_cache_key(self) -> dict[str, Any]:
        """Return everything that determines the results."""
        cache_key = super().get_cache_key()
        return cache_key | {
            "source": {"path": str(self.source), **cache_key["source"]},
            "nuclei_source": self.files.nuclei_path and _get_source_identity(self.files.nuclei_path),
            "revision": METHOD_REVISION,
            "settings": asdict(self.read_options),
            "selection": asdict(self.settings),
        }

    def get_changed_settings(self) -> list[str]:
        """Return the keys of the cache key, its settings and its selection that differ from the stored ones."""
        old, new = (
            run | run["settings"] | run["selection"] for run in (WellResult(self.directory).run, self.get_cache_key())
        )
        keys = [key for key in new if key not in ("settings", "selection") and old.get(key) != new[key]]
        return keys or (["source"] if self.is_source_replaced() else [])

    def is_done(self) -> bool:
        """Return whether `directory` holds this job's results."""
        return WellResult(self.directory).matches_cache_key(self.get_cache_key()) and not self.is_source_replaced()

    def load_dependencies(self) -> None:
        """Load the network."""
        load_method(self.settings, self.model)

    def load_writer_dependencies(self) -> None:
        """Import the modules that write the results."""
        import_module("myelinscope.culture.results.serialization")

    def plan_tasks(self) -> tuple[WellPlan, list[Indices]]:
        """Preprocess the well, and return the nucleus indices of its candidate cells in groups."""
        cache_key = self.get_cache_key()
        channels = self.read_options.read_channels(self.files)
        well, marker = preprocess_well(channels.marker, channels.nuclei, channels.pixel_size_um, self.settings)
        self._save_scratch_array("marker", marker)
        provenance = (
            cache_key
            | self.describe_inputs()
            | {
                "channels": dict(zip(("marker", "nuclei"), channels.names, strict=True)),
                "pixel_size_um": channels.pixel_size_um,
                "size_px": channels.marker.shape[::-1],
            }
        )
        return WellPlan(provenance, well), group_candidates(well)

    def run_task(self, plan: WellPlan, candidates: Indices) -> dict[int, list[CenterlineSegment]]:
        """Return the centerline segments of each of `candidates`, which index the nuclei of `plan`."""
        marker = self._load_scratch_array("marker")
        method = load_method(self.settings, self.model)
        return segment_cells(plan.well, marker, candidates, method, self.settings)

    def write_results(self, plan: WellPlan, task_results: list[dict[int, list[CenterlineSegment]]]) -> None:
        """Assign the segments in `task_results` to the cells of `plan`, and write `directory`."""
        from myelinscope.culture.results.serialization import encode_preview  # Only this step needs pandas.

        segmentation = resolve_groups(plan.well, task_results, self.settings)
        detections = Detections(segmentation, encode_preview(self._load_scratch_array("marker")))
        WellResult(self.directory).store(plan.provenance, detections, self.scratch)


def _get_source_identity(path: Path) -> dict[str, Any]:
    return {"path": str(path), **get_file_identity(path)}
