"""Serialization of a well's results: tables, GeoJSON, ImageJ ROIs and the overlay."""

import colorsys
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import pandas as pd
import shapely

from myelinscope.arrays import GrayImage, Points, Polygons, RgbImage
from myelinscope.culture import measures
from myelinscope.culture.assignment import WellSegmentation
from myelinscope.culture.results import well
from myelinscope.culture.results.corrections import CorrectedWell
from myelinscope.culture.results.roi_sets import serialize_roi_set
from myelinscope.geometry.rasterize import draw_outlines
from myelinscope.geometry.rings import Rings
from myelinscope.io.geojson import serialize_feature_collection
from myelinscope.io.images import decode_rgb, encode_jpeg
from myelinscope.io.tables import serialize_csv
from myelinscope.results.image import OVERVIEW, SHEATHS_GEOJSON

EXCLUDED_COLOR = (130, 130, 130)
MAX_OVERVIEW_PX = 4096
MEASUREMENTS = {
    "cell_id": "Cell",
    "length_um": "Length µm",
    "width_um": "Width µm",
    "major_axis_um": "Major axis µm",
    "sheath_count": "Sheaths",
    "mean_length_um": "Mean sheath length µm",
    "total_length_um": "Total sheath length µm",
}
"""The columns that QuPath shows, and their names there."""


def serialize_well(corrected: CorrectedWell, preview_jpeg: bytes) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the run.json entries derived from `corrected`, and the other files' contents by name.

    `preview_jpeg` is the background of the overlay.
    """
    segmentation = corrected.segmentation
    pixel_size_um = corrected.pixel_size_um
    preprocessed = segmentation.well
    sheath_table = measures.build_sheath_table(segmentation, pixel_size_um)
    sheath_table["decided_by"] = pd.Series([corrected.decided_by.get(row, "") for row in sheath_table.index], dtype=str)
    accepted = sheath_table[sheath_table.reasons == ""].drop(columns="reasons")
    removed = sheath_table[sheath_table.reasons != ""]
    nuclei = measures.build_nucleus_table(segmentation, accepted, pixel_size_um)
    nuclei.loc[(nuclei.cell_id - 1).isin(corrected.rejected_cells), "status"] = "rejected"
    cells = measures.build_cell_table(nuclei, accepted)
    outlines = measures.build_sheath_outlines(segmentation)
    candidate_count = len(preprocessed.candidates) - len(corrected.rejected_cells)
    summary = measures.summarize_well(cells, accepted, len(nuclei), candidate_count, preprocessed.marker_area_um2) | {
        "marker_negative_count": len(preprocessed.marker_negative),
        "removed_count": len(removed),
        "area_mm2": preprocessed.size_um[0] * preprocessed.size_um[1] / 1e6,
        "nanofiber_angle_deg": preprocessed.angle_deg,
        "added_blur_um": preprocessed.blur_um,
    }
    run = {
        "summary": summary,
        "reasons": dict(Counter(reason for reasons in removed.reasons for reason in reasons.split(";"))),
        "warnings": measures.collect_well_warnings(segmentation, accepted),
    }
    tables = {well.CELLS_CSV: cells, well.SHEATHS_CSV: accepted, well.REMOVED_CSV: removed, well.NUCLEI_CSV: nuclei}
    return run, {name: serialize_csv(dict(table)) for name, table in tables.items()} | {
        SHEATHS_GEOJSON: serialize_feature_collection(_iter_features(corrected, sheath_table, cells, outlines)),
        well.ROI_SET: serialize_roi_set(segmentation.cells, pixel_size_um),
        OVERVIEW: encode_jpeg(_draw_overlay(decode_rgb(preview_jpeg), segmentation, outlines)),
    }


def encode_preview(marker: GrayImage) -> bytes:
    """Return the normalized (H, W) `marker` as a JPEG of at most `MAX_OVERVIEW_PX` per side."""
    scale = min(1, MAX_OVERVIEW_PX / max(marker.shape))
    resized = cv2.resize(
        marker, [max(1, round(side * scale)) for side in marker.shape[::-1]], interpolation=cv2.INTER_AREA
    )
    root = np.sqrt(np.maximum(resized, 0, out=resized), out=resized)
    gray = cv2.convertScaleAbs(root * np.sqrt(root), alpha=170)  # A gamma of 0.75, without the slow power function.
    return encode_jpeg(cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB))


def get_cell_color(cell_id: int) -> tuple[int, int, int]:
    """Return an RGB color for `cell_id`, distinct from those of nearby IDs."""
    red, green, blue = (round(255 * component) for component in colorsys.hsv_to_rgb(cell_id * 0.618 % 1, 0.85, 1))
    return red, green, blue


def _draw_overlay(rgb: RgbImage, segmentation: WellSegmentation, outlines: Polygons) -> RgbImage:
    """Draw each ensheathing cell in its own color, other candidates' nuclei in white, and the rest in dark blue."""
    preprocessed = segmentation.well
    um_per_px = preprocessed.size_um[0] / rgb.shape[1]
    draw_outlines(rgb, preprocessed.nuclei, (50, 70, 170), um_per_px)
    draw_outlines(rgb, preprocessed.nuclei.take(preprocessed.candidates), (255, 255, 255), um_per_px)
    outlines_by_cell: dict[int, list[Points]] = {}
    for assignment, outline in zip(segmentation.assignments, outlines, strict=True):
        if not assignment.reasons:
            outlines_by_cell.setdefault(assignment.cell, []).append(shapely.get_coordinates(outline))
    for cell, rings in outlines_by_cell.items():
        nucleus = preprocessed.nuclei[preprocessed.candidates[cell]]
        color = get_cell_color(cell + 1)
        draw_outlines(rgb, Rings.from_arrays(rings), color, um_per_px)
        cv2.fillPoly(rgb, [(nucleus / um_per_px).astype(np.int32)], color)
        label_position = (nucleus.max(0) / um_per_px).astype(int).tolist()
        cv2.putText(rgb, str(cell + 1), label_position, cv2.FONT_HERSHEY_SIMPLEX, 0.4, color, 1, cv2.LINE_AA)
    return np.asarray(rgb, np.uint8)


def compute_feature_ids(corrected: CorrectedWell) -> list[str]:
    """Return the GeoJSON ids of the candidates' nuclei of `corrected`, then those of its sheaths."""
    nuclei = [(cell, corrected.get_nucleus(cell)) for cell in range(len(corrected.well.candidates))]
    sheaths = [(assignment.cell, assignment.segment.line) for assignment in corrected.assignments]
    return [
        str(uuid.uuid5(uuid.NAMESPACE_OID, f"{cell} {points.astype('<f8').tobytes().hex()}"))
        for cell, points in nuclei + sheaths
    ]


def _iter_features(
    corrected: CorrectedWell, sheath_table: pd.DataFrame, cells: pd.DataFrame, outlines: Polygons
) -> Iterator[dict[str, Any]]:
    """Yield a detection for each candidate's nucleus, and for each sheath, accepted or removed."""
    polygons = np.r_[corrected.nuclei[corrected.well.candidates], outlines]
    polygons = shapely.transform(polygons, lambda points: points / corrected.pixel_size_um)
    polygons = shapely.set_precision(shapely.make_valid(polygons, method="structure"), 0.01)
    cell_rows = {row["cell_id"]: row for row in cells.to_dict("records")}
    entries: list[tuple[str, dict[Any, Any], bool]] = []
    for cell in range(len(corrected.well.candidates)):
        class_name = "Removed: cell" if cell in corrected.rejected_cells else "Candidate cell"
        row = cell_rows.get(cell + 1)
        entries.append(("Ensheathing cell", row, True) if row else (class_name, {"cell_id": cell + 1}, False))
    for row in sheath_table.to_dict("records"):
        class_name = f"Removed: {row['reasons'].partition(';')[0]}" if row["reasons"] else "Sheath"
        entries.append((class_name, row, not row["reasons"]))
    for feature_id, polygon, entry in zip(compute_feature_ids(corrected), polygons, entries, strict=True):
        yield _build_detection(feature_id, polygon, *entry)


def _build_detection(
    feature_id: str, outline: shapely.Geometry, class_name: str, row: dict[Any, Any], is_accepted: bool
) -> dict[str, Any]:
    return {
        "type": "Feature",
        "id": feature_id,
        "geometry": shapely.geometry.mapping(outline),
        "properties": {
            "objectType": "detection",
            "classification": {"name": class_name, "color": (0, 230, 118) if is_accepted else EXCLUDED_COLOR},
            "color": get_cell_color(row["cell_id"]) if is_accepted else EXCLUDED_COLOR,
            "measurements": {name: round(float(row[key]), 4) for key, name in MEASUREMENTS.items() if key in row},
        },
    }
