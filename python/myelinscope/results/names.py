"""The mapping from sources to result directory names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2

from myelinscope.errors import MyelinscopeError
from myelinscope.io.images import decode_rgb, encode_jpeg
from myelinscope.results.image import ImageResult
from myelinscope.slides.formats import compute_fingerprint, get_slide_name
from myelinscope.slides.slide import Slide

MAX_RESAVED_DIFFERENCE = 20
"""In gray levels, after smoothing. Recompression stays below it; a sheath that is one pixel thicker does not."""


class Source(NamedTuple):
    """One image: a file and, if the file holds several, the index of the series."""

    path: Path
    series: int | None = None

    @classmethod
    def from_result(cls, result: ImageResult) -> "Source":
        """Return the source of `result`, at its last known path."""
        return cls(result.source, result.series)

    @property
    def suffix(self) -> str:
        """What distinguishes the series in a result's name."""
        return "" if self.series is None else f"_series{self.series + 1}"

    @property
    def name(self) -> str:
        """The result's name, unless another source has it."""
        return get_slide_name(self.path) + self.suffix

    def __str__(self) -> str:
        return str(self.path) if self.series is None else f"{self.path} (series {self.series + 1})"


def detect_moves(sources: Sequence[Source], images: Mapping[str, ImageResult]) -> dict[Source, str]:
    """Return, for each of `sources` that has moved since it was measured, the name of its result among `images`."""
    names_by_source = {Source.from_result(image): name for name, image in images.items()}
    paths_by_key = {_fold_name(str(source.path)): source.path for source in sources}
    displaced = {
        name: image
        for name, image in images.items()
        if not image.is_source(image.source) or _differs_in_case(image.source, paths_by_key)
    }
    if not displaced:
        return {}
    by_fingerprint = defaultdict(list)
    for name, image in displaced.items():
        by_fingerprint[image.fingerprint, Source.from_result(image).series].append(name)
    candidates = [source for source in sources if source not in names_by_source or names_by_source[source] in displaced]
    file_names = {image.source_name for image in images.values()}
    moves: dict[Source, str] = {}
    for source in sorted(candidates, key=lambda source: source.path.name not in file_names):
        with suppress(OSError):
            names = by_fingerprint[compute_fingerprint(source.path), source.series]
            if matches := [name for name in names if images[name].is_source(source.path)]:
                moves[source] = min(matches, key=lambda name: images[name].source_name != source.path.name)
                names.remove(moves[source])
    orphans = [name for name in displaced if name not in moves.values() and not os.path.exists(images[name].source)]
    for source in candidates:
        if source not in moves and source not in names_by_source:
            match = next((name for name in orphans if _is_resaved_copy(source, images[name])), None)
            if match:
                moves[source] = match
                orphans.remove(match)
    # A file that overwrote another takes over its directory, which would otherwise keep showing the lost file.
    while overwriting := [
        source for source in moves if source in names_by_source and names_by_source[source] not in moves.values()
    ]:
        del moves[overwriting[0]]
    return moves


def _differs_in_case(path: Path, paths_by_key: Mapping[str, Path]) -> bool:
    """Return whether `paths_by_key` has the file `path` in another case, as is possible on Windows and macOS."""
    other = paths_by_key.get(_fold_name(str(path)), path)
    return str(other) != str(path) and os.path.exists(other) and other.samefile(path)


def _is_resaved_copy(source: Source, result: ImageResult) -> bool:
    """Compare pixels with the stored preview, for a file of the same name or one whose result has no digest."""
    previous = Source.from_result(result)
    if source.series != previous.series:
        return False
    with suppress(MyelinscopeError, OSError):
        may_be_renamed = (
            not result.record.source.content_digest and compute_fingerprint(source.path) == result.fingerprint
        )
        if not may_be_renamed and _fold_name(source.name) != _fold_name(
            get_slide_name(Path(result.source_name)) + source.suffix
        ):
            return False
        if not (stored := result.read_preview()):
            return False
        stored_jpeg, downsample = stored
        with Slide(source.path, result.record.pixel_size_um, series=source.series) as slide:
            if (slide.width, slide.height) != result.record.size_px:
                return False
            preview = encode_jpeg(slide.read_thumbnail(downsample))
        new, old = (
            cv2.blur(cv2.cvtColor(decode_rgb(jpeg), cv2.COLOR_RGB2GRAY), (3, 3)) for jpeg in (preview, stored_jpeg)
        )
        return new.shape == old.shape and bool(cv2.absdiff(new, old).max() <= MAX_RESAVED_DIFFERENCE)
    return False


class NameAllocator:
    """Allocates directory names that are valid and distinct on every file system, avoiding those in `taken`."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(map(_fold_name, taken))

    def allocate(self, preferred_name: str) -> str:
        """Return `preferred_name` without illegal characters, and with a numeric suffix if it is taken."""
        stem = re.sub(r'[<>:"\\|?*\x00-\x1f]|^\.|[. ]$', "_", preferred_name)
        name = next(n for i in count(1) if _fold_name(n := stem if i == 1 else f"{stem}_{i}") not in self._taken)
        self._taken.add(_fold_name(name))
        return name


def _fold_name(name: str) -> str:
    """Return a name as macOS and Windows compare it."""
    return unicodedata.normalize("NFC", name).casefold()
