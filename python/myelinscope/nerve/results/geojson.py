"""Results as GeoJSON that QuPath imports."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from myelinscope.arrays import FloatArray, Points
from myelinscope.geometry.region import Region
from myelinscope.geometry.rings import Rings
from myelinscope.io.annotations import FAULT_CLASS, REGION_CLASS
from myelinscope.nerve.fibers import MORPHOLOGIES, Fibers
from myelinscope.nerve.results.segmentation import Segmentation
from myelinscope.nerve.selection import Status

if TYPE_CHECKING:
    import pandas as pd

IGNORE_CLASS = "Ignore*"
BATCH_SIZE = 500
COLORS: dict[str, tuple[int, int, int]] = {
    Status.ACCEPTED: (0, 230, 118),
    Status.EXCLUDED: (255, 171, 0),
    Status.REJECTED: (255, 23, 68),
    "Region": (0, 229, 255),
    "Fault": (234, 128, 252),
    "Ignore": (180, 180, 180),
}
MEASUREMENTS = {
    "g_ratio": "g-ratio",
    "axon_diameter_um": "Axon diameter µm",
    "fiber_diameter_um": "Fiber diameter µm",
    "myelin_thickness_um": "Myelin thickness µm",
    "axon_area_um2": "Axon area µm^2",
    "fiber_area_um2": "Fiber area µm^2",
    "eccentricity": "Eccentricity",
    "solidity": "Solidity",
    "confidence": "Confidence",
}
"""The columns of fibers.csv that QuPath shows, and their names there."""


@lru_cache
def get_class_name(status: str, reasons: str) -> str:
    """Return the QuPath class of a fiber with this `status`. It names the first of the `;`-joined `reasons`."""
    return "Fiber" if status == Status.ACCEPTED else f"{status.capitalize()}: {reasons.partition(';')[0]}"


@lru_cache
def parse_status(class_name: str) -> Status | None:
    """Return the status that the QuPath class `class_name` stands for, or None for any other class."""
    base = class_name.partition(":")[0].strip().casefold()
    if class_name.casefold() == "fiber":
        return Status.ACCEPTED
    return Status(base) if base in (Status.EXCLUDED, Status.REJECTED) else None


def build_measurements(table: "pd.DataFrame", tag_names: Sequence[str]) -> tuple[list[str], FloatArray]:
    """Return the names of the M measurements that QuPath shows for the N rows of `table`, and their (N, M) values.

    A measurement is a number, so each morphology, where known, and each of `tag_names` is one that is 0 or 1.
    """
    from myelinscope.nerve.results.tables import find_tagged

    columns = {name: table[column].to_numpy(float) for column, name in MEASUREMENTS.items()}
    morphologies = np.asarray(table.morphology)
    if (is_known := morphologies != "").any():
        columns |= {f"Morphology: {name}": np.where(is_known, morphologies == name, np.nan) for name in MORPHOLOGIES}
    columns |= {f"Tag: {tag}": find_tagged(table, tag) for tag in tag_names}
    return list(columns), np.column_stack(list(columns.values()))


def build_classifications(table: "pd.DataFrame") -> list[dict[str, Any]]:
    """Return the property `classification` for each row of `table`, fibers.csv."""
    keys = list(zip(table.status.tolist(), table.reasons.tolist(), strict=True))
    classes = {key: _build_classification(get_class_name(*key), COLORS[key[0]]) for key in set(keys)}
    return [classes[key] for key in keys]


def iter_fiber_features(
    fibers: Fibers, table: "pd.DataFrame", tag_names: Sequence[str], z_plane: int
) -> Iterator[dict[str, Any]]:
    """Yield a cell for each of `fibers`, whose geometry is the outer outline and whose nucleus is the axon, if any.

    Args:
        fibers: The outlines.
        table: Their rows of fibers.csv.
        tag_names: The slide's tags.
        z_plane: The plane that was measured.
    """
    names, matrix = build_measurements(table, tag_names)
    is_present = np.asarray(np.isfinite(matrix).any(0))  # A mask's fibers have no confidence.
    names = list(compress(names, is_present))
    matrix = matrix[:, is_present]
    plane = _build_plane_property(z_plane)
    axons = _iter_closed_rings(Rings(fibers.axons.points, fibers.axons.sizes[fibers.axons.sizes > 0]))
    rows = zip(
        table.fiber_id.tolist(),
        _iter_closed_rings(fibers.outers),
        table.has_axon.tolist(),
        build_classifications(table),
        np.asarray(np.isfinite(matrix).all(1)).tolist(),
        matrix.round(5),
        strict=True,
    )
    for fiber_id, outer, has_axon, classification, is_complete, values in rows:
        feature = {"type": "Feature", "id": fiber_id, "geometry": {"type": "Polygon", "coordinates": [outer], **plane}}
        if has_axon:
            feature["nucleusGeometry"] = {"type": "Polygon", "coordinates": [next(axons)], **plane}
        measurements = dict(zip(names, values.tolist(), strict=True))
        feature["properties"] = {
            "objectType": "cell",
            "classification": classification,
            "measurements": measurements if is_complete else _drop_non_finite(measurements),
        }
        yield feature


def _iter_closed_rings(rings: Rings) -> Iterator[Points]:
    """Yield each ring with its first point again at the end. A copy of all at once would cost time and memory."""
    for first in range(0, len(rings), BATCH_SIZE):
        start = rings.starts[first]
        sizes = rings.sizes[first : first + BATCH_SIZE]
        yield from Rings(rings.points[start : start + sizes.sum()], sizes).close_rings().split()


def iter_region_features(regions: Iterable[Region], table: "pd.DataFrame", z_plane: int) -> Iterator[dict[str, Any]]:
    """Yield an annotation on `z_plane` for each of `regions` that has an area, with its row of `table`, regions.csv."""
    for region, row in zip(regions, table.drop(columns=["region", "section"]).to_dict("records"), strict=True):
        if not region.outline.is_empty:
            measurements = _drop_non_finite({str(name): float(value) for name, value in row.items()})
            yield _build_annotation(region, z_plane, REGION_CLASS, COLORS["Region"], measurements)


def iter_fault_features(segmentation: Segmentation) -> Iterator[dict[str, Any]]:
    """Yield one annotation for each kind of fault in `segmentation`."""
    for name, outline in segmentation.faults.items():
        yield _build_annotation(
            Region(name.capitalize(), outline), segmentation.z_plane, FAULT_CLASS, COLORS["Fault"], {}
        )


def build_ignored_feature(area_id: str, area: Region, z_plane: int) -> dict[str, Any]:
    """Return an `Ignore*` annotation on `z_plane` for the ignored `area`, with `area_id` as its id."""
    return _build_annotation(area, z_plane, IGNORE_CLASS, COLORS["Ignore"], {}) | {"id": area_id}


def _build_plane_property(z: int) -> dict[str, Any]:
    """Return what QuPath adds to a geometry that is not on the first plane."""
    return {"plane": {"c": -1, "z": z, "t": 0}} if z else {}


def _build_annotation(
    region: Region, z_plane: int, class_name: str, color: tuple[int, int, int], measurements: dict[str, float]
) -> dict[str, Any]:
    return {
        "type": "Feature",
        "id": region.id,
        "geometry": shapely.geometry.mapping(region.outline) | _build_plane_property(z_plane),
        "properties": {
            "objectType": "annotation",
            "name": region.name,
            "classification": _build_classification(class_name, color),
            "isLocked": True,
            "measurements": measurements,
        },
    }


def _build_classification(name: str, color: tuple[int, int, int]) -> dict[str, Any]:
    return {"name": name, "color": color}


def _drop_non_finite(measurements: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in measurements.items() if math.isfinite(value)}
