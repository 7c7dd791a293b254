"""`segmentation.npz`: a slide's detections and their provenance, before any selection or decision."""

import io
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import shapely

from myelinscope.arrays import Array
from myelinscope.errors import ResultError
from myelinscope.geometry.matching import match_by_iou
from myelinscope.geometry.region import Region, encode_wkb_hex
from myelinscope.geometry.rings import Rings
from myelinscope.nerve.fibers import Fibers, complete_columns
from myelinscope.nerve.imaging import MIN_RESOLVED_PX, ImagingProperties, compute_imaging_properties
from myelinscope.results.image import FORMAT, check_format

FIRST_REVISION = 1
"""The method revision of a segmentation that states none."""
COLUMN_PREFIX = "column_"
SAMPLE_COUNT = 1000


@dataclass(frozen=True)
class Segmentation:
    """One slide's detections, regions and faults, in level-0 pixels."""

    provenance: dict[str, Any]
    """As in run.json: software, source, pixel_size_um, size_px, model, settings."""
    fibers: Fibers
    regions: list[Region]
    faults: dict[str, shapely.Geometry]
    """The folded and the blurred areas."""
    preview_jpeg: bytes
    """A downsampled JPEG of the slide."""
    preview_downsample: int
    unimaged_area: shapely.Geometry = field(default_factory=shapely.Polygon, kw_only=True)
    """Fill, data bars and lettering, in level-0 pixels. It is subtracted from every region."""

    @property
    def rules(self) -> dict[str, float]:
        """The fixed rules of selection, as they were when the slide was segmented."""
        return dict(self.provenance["rules"])

    @cached_property
    def imaging(self) -> ImagingProperties:
        """The image's properties. Format 1 stores none, and has a limit on thickness that ignores the blur."""
        if stored := self.provenance.get("imaging"):
            return ImagingProperties(**{name: np.nan if value is None else value for name, value in stored.items()})
        pixel_um = max(self.provenance["pixel_size_um"])
        properties = compute_imaging_properties(self.fibers, self.regions, self.rules, pixel_um, np.nan)
        return properties._replace(min_resolvable_thickness_um=MIN_RESOLVED_PX * pixel_um)

    @property
    def inferred_area_fraction(self) -> float:
        """The fraction of the regions' area that was inferred from fibers, and not drawn or seen in the tissue."""
        return 0.0 if self.has_drawn_regions else float(self.provenance.get("inferred_area_fraction", 1))

    @property
    def has_drawn_regions(self) -> bool:
        """Whether the user gave the regions. If not, they are the detected fascicles."""
        return bool(self.provenance["settings"]["regions"])

    @property
    def pixel_area_um2(self) -> float:
        """The area of a level-0 pixel."""
        return float(np.prod(self.provenance["pixel_size_um"]))

    @property
    def z_plane(self) -> int:
        """The plane of a stack that was measured."""
        return int(self.provenance.get("z_plane", 0))

    def matches_image(self, other: "Segmentation") -> bool:
        """Return whether `other` may be of the same image: half of the smaller set of fibers match by IoU."""
        smaller, larger = sorted((self.fibers.outers, other.fibers.outers), key=len)
        sample = smaller.take(np.arange(0, len(smaller), len(smaller) // SAMPLE_COUNT + 1))
        return bool(2 * (match_by_iou(sample.to_polygons(), larger.to_polygons()) >= 0).sum() >= len(sample))

    def to_bytes(self) -> bytes:
        """Return the file's content."""
        metadata = {
            "format": FORMAT,
            "provenance": self.provenance,
            "regions": [(region.name, encode_wkb_hex(region.outline), region.section) for region in self.regions],
            "faults": {name: outline.wkb_hex for name, outline in self.faults.items()},
            "picture_downsample": self.preview_downsample,
            "unimaged_area": self.unimaged_area.wkb_hex,
        }
        arrays: dict[str, Any] = {COLUMN_PREFIX + name: values for name, values in self.fibers.columns.items()}
        for name, rings in (("axon", self.fibers.axons), ("outer", self.fibers.outers)):
            arrays |= {f"{name}_centipixels": np.rint(rings.points * 100).astype("<i4"), f"{name}_sizes": rings.sizes}
        for name, content in (("about", orjson.dumps(metadata)), ("picture", self.preview_jpeg)):
            arrays[name] = np.frombuffer(content, np.uint8)
        file = io.BytesIO()
        np.savez(file, **arrays)
        return file.getvalue()

    @classmethod
    def read(cls, path: Path, dtype: type[np.floating] = np.float64) -> "Segmentation":
        """Read the file at `path`, with the outlines' coordinates as `dtype`."""
        metadata, arrays = _read_archive(path, include_arrays=True)
        axons, outers = (
            Rings(np.divide(arrays[f"{name}_centipixels"], 100, dtype=dtype), arrays[f"{name}_sizes"])
            for name in ("axon", "outer")
        )
        columns = {
            name.removeprefix(COLUMN_PREFIX): values
            for name, values in arrays.items()
            if name.startswith(COLUMN_PREFIX)
        }
        return cls(
            metadata["provenance"],
            Fibers(axons, outers, complete_columns(columns)),
            _parse_regions(metadata),
            {name: shapely.from_wkb(outline) for name, outline in metadata["faults"].items()},
            arrays["picture"].tobytes(),
            metadata["picture_downsample"],
            unimaged_area=shapely.from_wkb(metadata.get("unimaged_area")) or shapely.Polygon(),
        )


def read_provenance(path: Path) -> dict[str, Any]:
    """Read only the provenance of the segmentation at `path`."""
    return {"revision": FIRST_REVISION} | dict(_read_archive(path, include_arrays=False)[0]["provenance"])


def read_drawn_regions(path: Path) -> list[Region]:
    """Read only the regions that the segmentation at `path` is restricted to. Empty if it covers the whole slide."""
    metadata, _ = _read_archive(path, include_arrays=False)
    return _parse_regions(metadata) if metadata["provenance"]["settings"]["regions"] else []


def _parse_regions(metadata: dict[str, Any]) -> list[Region]:
    return [
        Region(name, shapely.from_wkb(bytes.fromhex(outline)), section)
        for name, outline, section in metadata["regions"]
    ]


def _read_archive(path: Path, include_arrays: bool) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            metadata = orjson.loads(archive["about"].tobytes())
            check_format(metadata["format"], path.parent)
            return metadata, dict(archive) if include_arrays else {}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ResultError(
            f"{path} is missing or damaged. Restore it from a backup, or delete it and segment the slide again."
        ) from error
