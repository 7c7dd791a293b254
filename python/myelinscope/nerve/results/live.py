"""A slide held in memory during a review, and kept consistent with other writers to its directory."""

import itertools
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from myelinscope.arrays import Indices, Points
from myelinscope.io.files import get_file_stamp
from myelinscope.nerve.results.classification import UNDECIDED, Classification
from myelinscope.nerve.results.overrides import update_tags
from myelinscope.nerve.results.segmentation import Segmentation
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.selection import STATUSES, Selection
from myelinscope.results.decisions import Action, Decision, normalize_tag
from myelinscope.results.image import DECISIONS, SEGMENTATION, Freshness

_load_counter = itertools.count()


class _Version(NamedTuple):
    """The inputs from which a slide's tables are derived."""

    segmentation: tuple[int, int]
    selection: Selection
    source: Path
    log: tuple[int, int]


def _read_version(directory: Path) -> _Version:
    slide = SlideResult(directory)
    return _Version(
        get_file_stamp(directory / SEGMENTATION), slide.selection, slide.source, get_file_stamp(directory / DECISIONS)
    )


@lru_cache(maxsize=1)
def _read_segmentation(directory: Path, stamp: tuple[int, int]) -> Segmentation:
    """Read the segmentation in `directory`. It is cached by its file's `stamp`, since each drawing makes a snapshot."""
    # Outlines are most of the memory, and float32 still resolves a hundredth of a pixel.
    return Segmentation.read(directory / SEGMENTATION, np.float32)


class LiveSlide:
    """A snapshot of a slide's results, plus the decisions made through it. Arrays follow fibers.csv's rows."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.load_id = next(_load_counter)
        self._version = _read_version(directory)
        result = SlideResult(directory)
        result.stored_segmentation = _read_segmentation(directory.resolve(), self._version.segmentation)
        self.selection = result.selection
        self.size_px = result.size_px
        self.pixel_size_um = result.pixel_size_um
        self.preview_jpeg = result.segmentation.preview_jpeg
        self.preview_downsample = result.segmentation.preview_downsample
        self.drawn = result.reviewed.drawn
        self.replaced = result.reviewed.replaced
        fibers = result.reviewed.fibers
        self.axons, self.outers = [
            rings.replace_points(rings.points.astype(np.float32, copy=False)) for rings in (fibers.axons, fibers.outers)
        ]
        self.whole_regions = result.segmentation.whole_regions
        self.regions = result.segmentation.regions
        self.ignored_areas = result.segmentation.ignored_areas
        self.faults = result.segmentation.faults
        self.tags = result.reviewed.build_tag_column()
        self.tag_names = result.tag_names
        self._classifier = classifier = result.classifier
        self.is_ignored = classifier.is_ignored
        self.is_reviewable = ~self.replaced & ~self.is_ignored
        """False for the fibers whose status no override can change."""
        self.columns = classifier.columns
        self.rules = classifier.rules
        self.rejections = classifier.rejections
        self.ids = classifier.columns["fiber_id"]
        self.overrides = classifier.overrides
        self.decided_by = classifier.decided_by
        self.random_keys = self.ids.astype("U8").astype("S8").view(">u8").astype(np.uint64)
        """A random number for each fiber that never changes: the start of its id, which is a hash."""
        self._classification = self._trial_classification = classifier.classify(self.selection)
        _, self.exclusions, self.rule_statuses = self._classification

    def reload_if_changed(self) -> "LiveSlide":
        """Return this snapshot, or a new one if another writer has changed the directory."""
        return self if _read_version(self.directory) == self._version else LiveSlide(self.directory)

    def classify(self, selection: Selection) -> Classification:
        """Return the classification by the rules under the thresholds `selection`."""
        if selection == self.selection:
            return self._classification
        if selection != self._trial_classification.selection:
            self._trial_classification = self._classifier.classify(selection)
        return self._trial_classification

    def get_statuses(self, selection: Selection | None = None) -> Indices:
        """Return (N,) status codes, under the stored thresholds or under `selection`."""
        return self._classifier.resolve_statuses(self.classify(selection or self.selection))

    def get_outlines(self, row: int) -> list[Points]:
        """Return the axon's and the outer outline in `row`, each (N, 2) in level-0 pixels. A missing axon has N = 0."""
        return [rings[row].astype(float).round(2) for rings in (self.axons, self.outers)]

    def record_overrides(self, status_codes: Mapping[int, int], reviewer: str, source: str) -> None:
        """Log status overrides. The caller must hold the slide's lock, and this snapshot must be current.

        Args:
            status_codes: By row, a status code, or `UNDECIDED` to clear the override.
            reviewer: The person's name.
            source: Where the decisions were made.
        """
        actions = {
            row: cast(Action, "cleared" if code == UNDECIDED else STATUSES[code]) for row, code in status_codes.items()
        }
        self._log_actions(actions, reviewer, source)
        for row, code in status_codes.items():
            self.overrides[row] = code
            self.decided_by[row] = "" if code == UNDECIDED else reviewer

    def record_tags(self, rows: Iterable[int], tag: str, is_tagged: bool, reviewer: str, source: str) -> None:
        """Add `tag` to the fibers in `rows` if `is_tagged`, or else remove it. The rest is as in `record_overrides`."""
        tag = normalize_tag(tag)
        actions: dict[int, Action] = dict.fromkeys(rows, "tagged" if is_tagged else "untagged")
        self._log_actions(actions, reviewer, source, tag)
        for row in actions:
            self.tags[row] = update_tags(self.tags[row], tag, is_tagged)
        self.tag_names = sorted({*self.tag_names, tag})

    def _log_actions(self, actions: Mapping[int, Action], reviewer: str, source: str, tag: str | None = None) -> None:
        SlideResult(self.directory).record_decisions([
            Decision(action, str(self.ids[row]), self.get_outlines(row)[1].tolist(), source, who=reviewer, tag=tag)
            for row, action in actions.items()
        ])  # fmt: skip
        self._version = self._version._replace(log=get_file_stamp(self.directory / DECISIONS))


def rebuild_stale_outputs(directory: Path) -> None:
    """Refresh the slide in `directory`, holding its lock only to rename the files, so that no decision is blocked.

    The slide stays stale if a decision is logged during the rebuild.
    """
    slide = SlideResult(directory)
    with slide.lock_directory():
        initial = _read_version(directory)

    def get_freshness() -> Freshness:
        current = _read_version(directory)
        if current == initial:
            return Freshness.CURRENT
        return Freshness.OUTDATED if current._replace(log=initial.log) == initial else Freshness.SUPERSEDED

    with slide.derive_outputs(initial.selection, initial.source) as contents:
        slide.write_derived_files(contents, get_freshness)
