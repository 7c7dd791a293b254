"""A review session on nerves: the slides in memory, and the undoable changes to statuses and thresholds."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from myelinscope.errors import UsageError
from myelinscope.nerve.results.classification import UNDECIDED
from myelinscope.nerve.results.directory import NerveResults
from myelinscope.nerve.results.live import LiveSlide
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.selection import STATUSES, Selection
from myelinscope.results.decisions import LogEntry
from myelinscope.results.pixels import PixelSource
from myelinscope.results.timestamps import get_timestamp
from myelinscope.viewer.session import Session, Step

if TYPE_CHECKING:
    from flask import Flask

MAX_CACHED_FIBERS = 300_000
OVERRIDE_CODES = {"cleared": UNDECIDED} | {str(status): code for code, status in enumerate(STATUSES)}


class FiberRef(NamedTuple):
    """The page's reference to a fiber. `fiber_id` detects that `row` now holds another one."""

    slide: int
    row: int
    fiber_id: str


class Thresholds(NamedTuple):
    """The thresholds of a result directory: the default for new slides, and each slide's by name."""

    default: Selection
    by_slide: dict[str, Selection]


class NerveSession(Session[SlideResult, LiveSlide]):
    """A session on `results`. A moved slide is looked for in `search_paths`; the other parameters are `Session`'s."""

    def __init__(self, results: NerveResults, reviewer: str, is_blind: bool, search_paths: Sequence[Path]) -> None:
        super().__init__(results, results.finished, reviewer, is_blind, "myelinscope.nerve.review.table_writer")
        self.results = results
        self.search_paths = search_paths

    def create_app(self, token: str) -> "Flask":
        """Return the WSGI application of this session, whose paths start with `token`."""
        from myelinscope.nerve.review.app import create_app  # Flask is imported while the first slide is read.

        return create_app(self, token)

    def _load(self, directory: Path) -> LiveSlide:
        return LiveSlide(directory)

    def _open_pixels(self, index: int) -> PixelSource:
        result = SlideResult(self.stored[index].directory)
        slide = self.loaded.get(index)
        preview = (slide.preview_jpeg, slide.preview_downsample) if slide else result.read_preview()
        return PixelSource(result, *preview, self.search_paths)

    def _get_pixel_version(self, image: LiveSlide) -> object:
        return image.preview_jpeg

    def get_slides(self, index: int | None) -> dict[int, LiveSlide]:
        """Return the slide at `index`, or all for None, by index, and make them the current ones."""
        slides = {i: self.get_image(i) for i in (range(len(self.stored)) if index is None else [index])}
        self.save_last_index(index)
        self.release_slides(slides)
        return slides

    def release_slides(self, used_indices: Collection[int]) -> None:
        """Free the least recently used slides beyond `MAX_CACHED_FIBERS`, except those at `used_indices`."""
        cached_count = 0
        for index in reversed([i for i in self.loaded if i not in used_indices]):
            cached_count += len(self.loaded[index].ids)
            if cached_count > MAX_CACHED_FIBERS:
                del self.loaded[index]

    def save_entries(
        self, index: int, description: str, entries: Sequence[LogEntry], inverse: Sequence[LogEntry]
    ) -> Step:
        """Log `entries` for the slide at `index`, and return a step of this `description` that `inverse` reverts."""
        self.loaded.pop(index, None)  # It must be reloaded, and two snapshots would double the peak memory.
        signed = [replace(entry, source=self.source, who=self.reviewer, when=get_timestamp()) for entry in entries]
        try:
            SlideResult(self.stored[index].directory).record_decisions(signed)
        finally:
            self.schedule_tables(index)
        return Step(description, lambda: self.save_entries(index, description, inverse, entries))

    def set_statuses(self, refs: Sequence[FiberRef], action: str) -> Step | None:
        """Save `action`, a key of `OVERRIDE_CODES`, for the fibers `refs`."""
        if action not in OVERRIDE_CODES:
            raise UsageError(f"action must be one of {', '.join(OVERRIDE_CODES)}, got {action!r}.")
        return self._save_overrides(action.capitalize(), dict.fromkeys(refs, OVERRIDE_CODES[action]), {})

    def _save_overrides(
        self, verb: str, overrides: Mapping[FiberRef, int], expected: Mapping[FiberRef, int]
    ) -> Step | None:
        """Save `overrides`, except for the fibers whose current override differs from the one in `expected`."""
        refs_by_slide = defaultdict(list)
        for ref in overrides:
            refs_by_slide[ref.slide].append(ref)
        for index, refs in refs_by_slide.items():
            self._resolve_rows(index, refs)  # Validates all before any slide is written to.
        previous: dict[FiberRef, int] = {}
        for index, refs in refs_by_slide.items():
            with self.stored[index].lock_directory():
                rows = self._resolve_rows(index, refs)
                slide = self.loaded[index]
                current = {ref: int(slide.overrides[row]) for ref, row in rows.items()}
                changed = {ref: code for ref, code in current.items() if expected.get(ref, code) == code}
                if changed:
                    try:
                        slide.record_overrides({rows[r]: overrides[r] for r in changed}, self.reviewer, self.source)
                    finally:
                        self.schedule_tables(index)
                    previous |= changed
        if not previous:
            return None
        return Step(
            f"{verb} {format_fiber_count(len(previous))}", lambda: self._save_overrides(verb, previous, overrides)
        )

    def _resolve_rows(self, index: int, refs: Sequence[FiberRef]) -> dict[FiberRef, int]:
        slide = self.get_image(index)
        return {ref: resolve_row(slide, ref) for ref in refs}

    def apply_thresholds(self, changes: Mapping[str, float]) -> Step:
        """Apply `changes`, keyed by the fields of `Selection`, to all slides."""
        from myelinscope.nerve.pipeline.thresholds import filter_fibers

        previous = self._read_thresholds()
        filter_fibers(self.results.directory, **changes)
        return self._create_threshold_step(previous)

    def _read_thresholds(self) -> Thresholds:
        by_slide = {name: slide.selection for name, slide in self.results.slides.items()}
        return Thresholds(self.results.get_selection(), by_slide)

    def _create_threshold_step(self, previous: Thresholds) -> Step:
        applied = self._read_thresholds()

        def revert() -> Step | None:
            if self._read_thresholds() != applied:
                return None
            names = [name for name, selection in previous.by_slide.items() if selection != applied.by_slide[name]]
            for name in names:
                self.results[name].check_writable()
            for name in names:
                self.results[name].refresh(previous.by_slide[name])
            self.results.save_selection(previous.default)
            self.results.write_summary()
            return self._create_threshold_step(applied)

        return Step("Applied the thresholds to all slides", revert)


def resolve_row(slide: LiveSlide, ref: FiberRef) -> int:
    """Return the row of `ref` in `slide`. Raise UsageError if a segmentation or a drawing has replaced the fiber."""
    rows = [ref.row]
    if not 0 <= ref.row < len(slide.ids) or slide.ids[ref.row] != ref.fiber_id:  # Erasing a drawing shifts the rows.
        rows = (slide.ids == ref.fiber_id).nonzero()[0].tolist()
    if not rows or not slide.is_reviewable[rows[0]]:
        raise UsageError("This slide's outlines have changed since they were shown. Look at the new ones.")
    return rows[0]


def format_fiber_count(count: int) -> str:
    """Return `count` with the noun, as in "1 fiber" and "2 fibers"."""
    return f"{count:,} fiber" if count == 1 else f"{count:,} fibers"
