"""fibers.geojson. If only classes change, as with `filter`, the existing file is patched: that is 4 times as fast."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import orjson
import pandas as pd

from myelinscope import __version__
from myelinscope.io.geojson import iter_feature_collection
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.results.geojson import build_classifications, build_measurements, iter_fiber_features
from myelinscope.results.image import FIBERS_GEOJSON

CHECKSUM_FILE = ".fibers.checksum"
"""A digest of all that determines fibers.geojson except its classes, and then the CRC-32 of that file."""
CLASS_START = b'"classification":'
CLASS_END = b',"measurements":'
CHUNK_BYTES = 2**22


def build_fiber_files(
    directory: Path, fibers: Fibers, table: pd.DataFrame, tag_names: Sequence[str], z_plane: int
) -> dict[str, Iterable[bytes]]:
    """Return the contents of fibers.geojson and `CHECKSUM_FILE` by name, to be consumed in that order.

    `directory` may hold earlier versions of both. The other arguments are those of `iter_fiber_features`.
    """
    names, matrix = build_measurements(table, tag_names)
    # A fiber's id is a digest of its outlines.
    metadata = orjson.dumps([__version__, z_plane, names, table.fiber_id.tolist()])
    digest = hashlib.sha256(metadata + matrix.tobytes()).hexdigest()
    crc = 0

    def iter_chunks() -> Iterator[bytes]:
        nonlocal crc
        if existing := _read_if_reusable(directory, digest):
            chunks = _replace_classes(existing, map(orjson.dumps, build_classifications(table)))
        else:
            chunks = iter_feature_collection(iter_fiber_features(fibers, table, tag_names, z_plane))
        for chunk in chunks:
            crc = zlib.crc32(chunk, crc)
            yield chunk

    def iter_checksum() -> Iterator[bytes]:
        yield f"{digest} {crc}".encode()

    return {FIBERS_GEOJSON: iter_chunks(), CHECKSUM_FILE: iter_checksum()}


def _read_if_reusable(directory: Path, digest: str) -> bytes | None:
    """Return the fibers.geojson in `directory` if it was written for `digest` and is unmodified."""
    with suppress(OSError):
        stored_digest, _, stored_crc = (directory / CHECKSUM_FILE).read_bytes().partition(b" ")
        if stored_digest == digest.encode():
            content = (directory / FIBERS_GEOJSON).read_bytes()
            return content if stored_crc == b"%d" % zlib.crc32(content) else None
    return None


def _replace_classes(content: bytes, classes: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `content`, which has a header line and then one feature per line, with these serialized `classes`."""
    view = memoryview(content)
    parts: list[bytes | memoryview] = []
    chunk_start = 0
    position = 0
    line_end = content.index(b"\n")
    for classification in classes:
        line_end = content.index(b"\n", line_end + 1)
        start = content.rindex(CLASS_START, position, line_end) + len(CLASS_START)
        parts += view[position:start], classification
        position = content.index(CLASS_END, start)
        if position - chunk_start > CHUNK_BYTES:
            yield b"".join(parts)
            parts.clear()
            chunk_start = position
    yield b"".join([*parts, view[position:]])
