"""The result directory of one nerve slide."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from myelinscope.errors import ResultError
from myelinscope.io.files import Content, check_replaceable, serialize_json, write_file
from myelinscope.io.tables import serialize_csv
from myelinscope.nerve.results.areas import (
    AreaRequest,
    AreaState,
    EditedSegmentation,
    apply_area_decisions,
    get_active_decisions,
)
from myelinscope.nerve.results.classification import FiberClassifier
from myelinscope.nerve.results.overrides import ReviewedFibers, apply_decisions
from myelinscope.nerve.results.run_record import NerveRunRecord, UnmatchedDecision
from myelinscope.nerve.results.segmentation import Segmentation, read_drawn_regions, read_provenance
from myelinscope.nerve.selection import Selection, Status
from myelinscope.results.decisions import AreaDecision, Decision, LogEntry, append_decisions, read_decisions
from myelinscope.results.image import (
    BACKUP_PREFIX,
    DECISIONS,
    FAULTS_GEOJSON,
    FIBERS_CSV,
    FIBERS_GEOJSON,
    FORMAT,
    OVERVIEW,
    PUSHES,
    REGIONS_CSV,
    REGIONS_GEOJSON,
    RUN,
    SEGMENTATION,
    STALE,
    ImageResult,
)
from myelinscope.results.run_record import CONTENT_DIGEST

if TYPE_CHECKING:
    import pandas as pd

DERIVED = FIBERS_CSV, REGIONS_CSV, OVERVIEW, FIBERS_GEOJSON, REGIONS_GEOJSON, FAULTS_GEOJSON


def _has_same_content(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Return whether the provenances `old` and `new` are of one image. Version 0.1.0 stored no content digest."""
    if any(old["source"].get(key) != new["source"].get(key) for key in ("fingerprint", "series")):
        return False
    return CONTENT_DIGEST not in old or CONTENT_DIGEST not in new or old[CONTENT_DIGEST] == new[CONTENT_DIGEST]


class SlideResult(ImageResult):
    """One slide's results. Each part is cached at first use, until it is changed through this object."""

    derived_files = DERIVED

    @cached_property
    def record(self) -> NerveRunRecord:
        """How the slide was measured, and its summary."""
        return self._parse_record(NerveRunRecord)

    @property
    def pixel_size_um(self) -> tuple[float, float]:
        """Width and height of a pixel."""
        x, y = self.segmentation.provenance["pixel_size_um"]
        return x, y

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and height of the slide."""
        width, height = self.segmentation.provenance["size_px"]
        return width, height

    @cached_property
    def selection(self) -> Selection:
        """The thresholds in force."""
        return Selection(**self.record.selection)

    @cached_property
    def stored_segmentation(self) -> Segmentation:
        """The content of segmentation.npz, before selection and decisions."""
        return Segmentation.read(self.directory / SEGMENTATION)

    @cached_property
    def segmentation(self) -> EditedSegmentation:
        """The stored segmentation with the area decisions applied, before selection and fiber decisions."""
        return apply_area_decisions(self.stored_segmentation, self.area_decisions)

    @cached_property
    def log(self) -> list[LogEntry]:
        """The content of decisions.jsonl, oldest first."""
        return read_decisions(self.directory / DECISIONS)

    @cached_property
    def decisions(self) -> list[Decision]:
        """The log's decisions on fibers, oldest first."""
        return [entry for entry in self.log if isinstance(entry, Decision)]

    @cached_property
    def tag_names(self) -> list[str]:
        """Every tag in the log, sorted. One that was removed from all fibers stays, and so do its columns."""
        return sorted({decision.tag for decision in self.decisions if decision.tag})

    @cached_property
    def area_decisions(self) -> list[AreaDecision]:
        """The log's decisions on ignored areas and regions, oldest first."""
        return [entry for entry in self.log if isinstance(entry, AreaDecision)]

    @cached_property
    def area_state(self) -> AreaState:
        """The stored regions and active area decisions. It reads no fibers, and is empty for a new slide."""
        path = self.directory / SEGMENTATION
        return AreaState(read_drawn_regions(path) if path.exists() else [], get_active_decisions(self.area_decisions))

    @cached_property
    def reviewed(self) -> ReviewedFibers:
        """The fibers' outlines, in the order of `fibers`, and the decisions in force."""
        return apply_decisions(self.segmentation.fibers, self.decisions, self.pixel_size_um, self.size_px)

    @cached_property
    def classifier(self) -> FiberClassifier:
        """The classifier that assigns each fiber's status, under any thresholds."""
        return FiberClassifier(self.segmentation, self.reviewed)

    @cached_property
    def fibers(self) -> "pd.DataFrame":
        """The rows of fibers.csv."""
        from myelinscope.nerve.results.tables import build_fiber_table

        return build_fiber_table(self.segmentation, self.reviewed, self.classifier, self.selection)

    @cached_property
    def regions(self) -> "pd.DataFrame":
        """The rows of regions.csv."""
        from myelinscope.nerve.results.tables import build_region_table

        return build_region_table(self.segmentation, self.fibers, self.tag_names)

    @cached_property
    def outlines(self) -> "pd.DataFrame":
        """Shapely polygons `axon` (empty if there is none) and `outer` in level-0 pixels, by `fiber_id`."""
        fibers = self.reviewed.fibers
        table = self.fibers[["fiber_id"]].assign(axon=fibers.build_axon_polygons(), outer=fibers.outers.to_polygons())
        return table.set_index("fiber_id")

    def read_preview(self) -> tuple[bytes, int]:
        """Return the stored JPEG of the slide and its downsample factor. The outlines are not kept in memory."""
        segmentation = Segmentation.read(self.directory / SEGMENTATION)
        return segmentation.preview_jpeg, segmentation.preview_downsample

    def record_decisions(self, decisions: Sequence[LogEntry]) -> None:
        """Append `decisions` to the log. `refresh` then updates the derived files."""
        with self.lock_directory():
            (self.directory / STALE).touch()
            append_decisions(self.directory / DECISIONS, decisions)
        self._clear_cache(keep=("stored_segmentation",))

    def refresh(
        self, selection: Selection | None = None, source: Path | None = None, areas: AreaRequest | None = None
    ) -> None:
        """Write the derived files again, with new thresholds `selection`, path `source` and `areas` if given."""
        with self.lock_directory():
            self._clear_cache()
            self._log_areas(areas)
            self._write(selection or self.selection, source or self.source)

    def check_writable(self) -> None:
        """Raise the error that `refresh` would raise for a file that another program has locked."""
        check_replaceable(self.directory / name for name in DERIVED)

    @property
    def is_summary_outdated(self) -> bool:
        """Whether run.json's summary differs from the fibers, as after a line was removed from the log."""
        from myelinscope.nerve.results.tables import summarize_slide

        stored = self.record.summary
        current = summarize_slide(self.segmentation, self.fibers, self.tag_names)
        return not np.allclose(
            np.array([stored.get(name) for name in current], float), [*current.values()], equal_nan=True
        )

    def store(
        self,
        segmentation: Segmentation,
        selection: Selection,
        source: Path,
        scratch: Path,
        areas: AreaRequest | None = None,
    ) -> None:
        """Write a new `segmentation` of the file `source`, selected by `selection`. Keep the decisions and add `areas`.

        A new directory is built in `scratch` and appears atomically.
        """
        if not self.directory.exists():
            with self._stage_directory(scratch) as staging_directory:
                SlideResult(staging_directory).store(segmentation, selection, source, scratch, areas)
            return
        with self.lock_directory():
            self._clear_cache()
            (self.directory / STALE).touch()
            if self.is_of_another_image(segmentation):
                self._move_decisions_to_backup()
            self._log_areas(areas)
            write_file(self.directory / SEGMENTATION, segmentation.to_bytes())
            self._clear_cache(keep=("log",))
            self.stored_segmentation = segmentation
            self._write(selection, source)

    def is_of_another_image(self, new: Segmentation) -> bool:
        """Return whether `new` is of another image than the stored one, so that the decisions do not apply."""
        with suppress(ResultError):  # A segmentation that was lost cannot be compared.
            old = read_provenance(self.directory / SEGMENTATION)
            if not _has_same_content(old, new.provenance):
                return not Segmentation.read(self.directory / SEGMENTATION).matches_image(new)
        return False

    def _log_areas(self, areas: AreaRequest | None) -> None:
        if areas and (decisions := areas.plan_decisions(self.area_state)):
            self.record_decisions(decisions)

    def _move_decisions_to_backup(self) -> None:
        backup_directory = self.directory / f"{BACKUP_PREFIX}{datetime.now():%Y-%m-%d_%H-%M-%S-%f}"
        for name in (name for name in (DECISIONS, PUSHES) if (self.directory / name).exists()):
            backup_directory.mkdir(exist_ok=True)
            (self.directory / name).rename(backup_directory / name)

    def _clear_cache(self, keep: tuple[str, ...] = ()) -> None:
        for name in set(vars(self)) - {"directory", "name", *keep}:
            delattr(self, name)

    def _write(self, selection: Selection, source: Path) -> None:
        try:
            with self.derive_outputs(selection, source) as contents:
                self.write_derived_files(contents)
        except BaseException:
            self._clear_cache()  # Otherwise this object would keep thresholds that the directory does not have.
            raise

    @contextmanager
    def derive_outputs(self, selection: Selection, source: Path) -> Iterator[dict[str, Content]]:
        """Yield the derived files by name, run.json last, for the thresholds `selection` and the path `source`.

        No table may be cached yet.
        """
        from myelinscope.io.geojson import iter_feature_collection
        from myelinscope.io.images import encode_jpeg
        from myelinscope.nerve.results import geojson, overview, tables
        from myelinscope.nerve.results.fiber_file import build_fiber_files
        from myelinscope.nerve.results.warnings import collect_warnings

        self.selection = selection
        segmentation = self.segmentation
        table = self.fibers
        fibers = self.reviewed.fibers
        summary = tables.summarize_slide(segmentation, table, self.tag_names)
        unmatched = self.reviewed.unmatched
        backup_names = sorted(path.parent.name for path in self.directory.glob(f"{BACKUP_PREFIX}*/{DECISIONS}"))
        run = {
            "format": FORMAT,
            **segmentation.provenance,
            "source": {"path": str(source), **segmentation.provenance["source"]},
            "selection": asdict(selection),
            "summary": summary,
            "reasons": {
                status.value: tables.count_reasons(table, status) for status in (Status.EXCLUDED, Status.REJECTED)
            },
            "areas": segmentation.summarize_decisions(),
            "warnings": collect_warnings(
                segmentation, table[~self.classifier.is_ignored], summary, len(unmatched), backup_names
            ),
            "unmatched_decisions": [
                UnmatchedDecision(decision.fiber_id, decision.action, decision.outer[0]) for decision in unmatched
            ],
        }
        with ThreadPoolExecutor(1) as executor:  # OpenCV draws while the other files are written.
            rendering = executor.submit(overview.render_overview, segmentation, fibers, table.status.to_numpy())
            yield {
                FIBERS_CSV: serialize_csv(dict(table)),
                REGIONS_CSV: serialize_csv(dict(self.regions)),
                **build_fiber_files(self.directory, fibers, table, self.tag_names, segmentation.z_plane),
                REGIONS_GEOJSON: iter_feature_collection(
                    geojson.iter_region_features(segmentation.regions, self.regions, segmentation.z_plane)
                ),
                FAULTS_GEOJSON: iter_feature_collection(geojson.iter_fault_features(segmentation)),
                OVERVIEW: (encode_jpeg(future.result()) for future in [rendering]),
                RUN: serialize_json(run),
            }
