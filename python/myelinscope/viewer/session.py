"""The state of one run of `review`: the images in memory, the undo history and the table writer."""

import hashlib
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, Self, TypeVar

import cv2

from myelinscope.arrays import RgbImage
from myelinscope.errors import MyelinscopeError, UsageError
from myelinscope.geometry.box import Box
from myelinscope.io.files import write_file
from myelinscope.io.images import encode_jpeg
from myelinscope.results.directory import ResultDirectory
from myelinscope.results.image import ImageResult
from myelinscope.viewer.table_writer import TableWriterProcess

if TYPE_CHECKING:
    from flask import Flask

MAX_IMAGE_PX = 1204
MAX_OPEN_IMAGES = 2
JPEG_QUALITY = 93
REDACTED_MESSAGE = "The terminal gives the cause; it names a file, so a blind review does not show it here."


class LoadedImage(Protocol):
    """The results of a slide or well, held in memory."""

    size_px: tuple[int, int]

    def reload_if_changed(self) -> Self:
        """Return this object, or a new one if another process has changed the files."""


class Pixels(Protocol):
    """The pixels of a slide or well."""

    fallback_reason: str
    """Why they come from the stored preview, if they do."""

    def read(self, box: Box, step: int) -> RgbImage:
        """Return `box`, given in pixels that are `step` level-0 pixels wide."""


class Step(NamedTuple):
    """A saved change. `revert` saves its inverse and returns that, or returns None if nothing is left to revert."""

    description: str
    revert: Callable[[], "Step | None"]


Stored = TypeVar("Stored", bound=ImageResult)
Loaded = TypeVar("Loaded", bound=LoadedImage)
Result = TypeVar("Result")


class Session(ABC, Generic[Stored, Loaded]):
    """Every method but `render_image` must be called through `run_serially`.

    Args:
        results: The result directory.
        images: Its slides or wells that can be reviewed, by name.
        reviewer: The name recorded with each decision.
        is_blind: Whether to withhold everything that identifies an image or gives its outcome.
        writer_module: The module that `TableWriterProcess` runs.
    """

    def __init__(
        self, results: ResultDirectory, images: Mapping[str, Stored], reviewer: str, is_blind: bool, writer_module: str
    ) -> None:
        self.reviewer = reviewer
        self.is_blind = is_blind
        self.source = "blind review" if is_blind else "review"
        # Not a lock: malloc keeps each thread's freed memory apart, and reloads on every thread doubled the peak.
        self._executor = ThreadPoolExecutor(1)
        self.stored = list(images.values())
        self.labels = list(images)
        if is_blind:  # The order is independent of the names, and the same in every session.
            self.stored.sort(
                key=lambda image: hashlib.sha256(f"{image.fingerprint}{image.series or ''}".encode()).digest()
            )
            self.labels = [f"Slide {number}" for number in range(1, len(images) + 1)]
        self.loaded: dict[int, Loaded] = {}
        """By index, from the least to the most recently used."""
        self._directory = results.directory
        # One file per mode: resuming a blind review at the last named slide would identify that slide.
        self._last_slide_path = results.private_directory / f"last slide of {self.source}.txt"
        self.last_index = self._read_last_index()
        self._steps: list[Step] = []
        self._logged_messages: set[str] = set()
        self._pixel_lock = threading.Lock()
        self._get_cached_pixels = lru_cache(MAX_OPEN_IMAGES)(lambda index, _version: self._open_pixels(index))
        self._fallback_reasons: dict[int, str] = {}
        self._stale_indices = {index for index, image in enumerate(self.stored) if image.is_stale}
        self.table_writer = TableWriterProcess(writer_module, results.directory)
        if self._stale_indices or results.is_summary_stale:  # The last session ended in a power failure.
            self.table_writer.request_write()

    @abstractmethod
    def create_app(self, token: str) -> "Flask":
        """Return the WSGI application of this session, whose paths start with `token`."""

    @abstractmethod
    def _load(self, directory: Path) -> Loaded:
        """Read the results in `directory`."""

    @abstractmethod
    def _open_pixels(self, index: int) -> Pixels:
        """Open the image at `index`."""

    @abstractmethod
    def _get_pixel_version(self, image: Loaded) -> object:
        """Return a hashable value that changes when the pixels of `image` may have."""

    def run_serially(self, task: Callable[[], Result]) -> Result:
        """Return the result of `task`, run on the one thread that may use the session's state."""
        return self._executor.submit(task).result()

    def get_image(self, index: int) -> Loaded:
        """Return the results at `index`, as the files now hold them."""
        if not 0 <= index < len(self.stored):
            raise UsageError(f"The slide index must be 0 to {len(self.stored) - 1}, got {index}.")
        previous = self.loaded.pop(index, None)
        self.loaded[index] = previous.reload_if_changed() if previous else self._load(self.stored[index].directory)
        return self.loaded[index]

    def describe(self) -> dict[str, Any]:
        """Return what the page needs at its start."""
        return {
            "directory": "" if self.is_blind else self._directory.resolve().name,
            "slides": self.labels,
            "last_slide": self.last_index,
            "reviewer": self.reviewer,
            "is_blind": self.is_blind,
        }

    def _read_last_index(self) -> int | None:
        with suppress(OSError, ValueError):
            name = self._last_slide_path.read_text("utf-8")
            return [image.name for image in self.stored].index(name) if name else None
        return 0

    def save_last_index(self, index: int | None) -> None:
        """Make the next session start at the image at `index`. None stands for all of them."""
        if index != self.last_index:
            self.last_index = index
            with suppress(MyelinscopeError):  # Read-only results can still be viewed.
                write_file(self._last_slide_path, b"" if index is None else self.stored[index].name.encode())

    def add_step(self, step: Step | None) -> dict[str, Any]:
        """Add `step` to the history, and return its index and description. None stands for no change."""
        self._steps.append(step or Step("", lambda: None))
        return {"step": len(self._steps) - 1, "description": self._steps[-1].description}

    def undo(self, step_index: int) -> dict[str, Any]:
        """Revert the step at `step_index`, and return the inverse step as `add_step` does."""
        if step_index >= len(self._steps):
            raise UsageError(f"Step {step_index} is not of this session, and cannot be undone.")
        return self.add_step(self._steps[step_index].revert())

    def schedule_tables(self, index: int) -> None:
        """Have the tables of the image at `index` rewritten soon."""
        self._stale_indices.add(index)
        self.table_writer.request_write()

    def describe_status(self, indices: Iterable[int]) -> dict[str, Any]:
        """Return whether a decision has yet to reach the tables, and the notices on the images at `indices`."""
        self._stale_indices = {index for index in self._stale_indices if self.stored[index].is_stale}
        if self._stale_indices and not self.table_writer.is_alive:
            self.table_writer.request_write()
        notices = []
        if reason := next(filter(None, map(self._fallback_reasons.get, indices)), None):
            notices.append(
                f"Images come from the overview and may be coarse. {self.redact_message(reason)} "
                "Start the review again, with --slides and the directory that holds the slide."
            )
        if error := self.table_writer.error:
            notices.append(f"Your decisions are saved, but the tables are not up to date. {self.redact_message(error)}")
        return {"has_stale_tables": bool(self._stale_indices), "notices": notices}

    def redact_message(self, message: str) -> str:
        """Return `message`, which may name an image. In a blind review, print it and return a placeholder."""
        if not self.is_blind:
            return message
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            print(f"myelinscope: {message}", file=sys.stderr)
        return REDACTED_MESSAGE

    def render_image(self, index: int, box: Box, step: int, is_lossless: bool) -> bytes:
        """Return `box` of the image at `index` as PNG if `is_lossless`, else as JPEG. Call it from any other thread.

        `box` is in pixels that are `step` level-0 pixels wide.
        """
        image = self.loaded.get(index) or self.run_serially(lambda: self.get_image(index))
        is_inside = 1 <= step <= max(image.size_px) and box == box.clip_to(get_scaled_box(image.size_px, step))
        if not is_inside or not 0 < min(box.size) <= max(box.size) <= MAX_IMAGE_PX:
            raise UsageError(f"box {tuple(box)} at step {step} is outside the slide, or over {MAX_IMAGE_PX} px wide.")
        with self._pixel_lock:
            pixels = self._get_cached_pixels(index, self._get_pixel_version(image))
            rgb = pixels.read(box, step)
            self._fallback_reasons[index] = pixels.fallback_reason
        if not is_lossless:
            return encode_jpeg(rgb, JPEG_QUALITY)
        return cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


def get_scaled_box(size_px: tuple[int, int], step: int) -> Box:
    """Return the box of an image of `size_px` (width, height), in pixels that are `step` level-0 pixels wide."""
    return Box(0, 0, *(-(-side // step) for side in size_px))
