"""Tables, summary measures and warnings of a segmented well."""

from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from myelinscope.arrays import Points, Polygons
from myelinscope.culture.assignment import GLOW_LENGTH_UM, WellSegmentation

TOUCHING_DISTANCE_UM = 9
MIN_ALIGNMENT = 1.8
COARSE_PIXEL_UM = 0.9


def build_sheath_table(segmentation: WellSegmentation, pixel_size_um: tuple[float, float]) -> pd.DataFrame:
    """Return one row per assignment of `segmentation`; rows with `reasons` are excluded sheaths.

    `pixel_size_um` (x, y) converts positions to pixels of the source image.
    """
    segments = [assignment.segment for assignment in segmentation.assignments]
    lines = [segment.line for segment in segments]
    starts, ends = (np.array([line[end] for line in lines]).reshape(-1, 2) for end in (0, -1))
    x, y = ((starts + ends) / 2 / pixel_size_um).T
    lengths = np.array([segment.length_um for segment in segments], float)
    cut_short = [segment.is_cut_short(segmentation.well.size_um) for segment in segments]
    return pd.DataFrame({
        "sheath_id": np.arange(1, len(segments) + 1),
        "cell_id": np.array([assignment.cell + 1 for assignment in segmentation.assignments], int),
        "reasons": pd.Series([";".join(assignment.reasons) for assignment in segmentation.assignments], dtype=str),
        "length_um": lengths,
        "width_um": np.array([segment.width_um for segment in segments], float),
        "log10_length": np.log10(lengths),
        "major_axis_um": np.array([_compute_major_axis(line) for line in lines], float),
        "x_px": x,
        "y_px": y,
        "brightness": np.array([segment.brightness for segment in segments], float),
        "confidence": np.array([segment.confidence for segment in segments], float),
        "cut_short": np.array(cut_short, bool),
    })  # fmt: skip


def _compute_major_axis(line: Points) -> float:
    """Return the major axis of the ellipse with the second moments of `line`: the length measure of Xu et al."""
    steps = np.diff(line, axis=0)
    midpoints = line[:-1] + steps / 2
    weights = np.hypot(*steps.T)
    weights /= weights.sum()
    offsets = midpoints - weights @ midpoints
    moments = (offsets.T * weights) @ offsets + (steps.T * weights) @ steps / 12
    return float(4 * np.sqrt(np.linalg.eigvalsh(moments)[-1]))


def build_sheath_outlines(segmentation: WellSegmentation) -> Polygons:
    """Return one polygon in µm per assignment of `segmentation`."""
    lines = np.array([shapely.LineString(assignment.segment.line) for assignment in segmentation.assignments], object)
    radii = [max(assignment.segment.width_um / 2, 0.3) for assignment in segmentation.assignments]
    return np.asarray(shapely.buffer(shapely.simplify(lines, 0.1), radii, cap_style="flat", join_style="bevel"))


def build_nucleus_table(
    segmentation: WellSegmentation, sheaths: pd.DataFrame, pixel_size_um: tuple[float, float]
) -> pd.DataFrame:
    """Return one row per nucleus of `segmentation`. `cell_id` is 0 for nuclei that are not candidates.

    `sheaths` holds the accepted sheaths, and `pixel_size_um` (x, y) converts positions to pixels of the source image.
    """
    well = segmentation.well
    cell_ids = np.zeros(len(well.nuclei), int)
    cell_ids[well.candidates] = np.arange(1, len(well.candidates) + 1)
    x, y = (well.centers / pixel_size_um).T
    status = np.where(np.isin(cell_ids, sheaths.cell_id), "ensheathing", np.where(cell_ids > 0, "candidate", "other"))
    areas = shapely.area(well.nuclei.to_polygons())
    return pd.DataFrame({"cell_id": cell_ids, "status": status, "x_px": x, "y_px": y, "nucleus_area_um2": areas})


def build_cell_table(nuclei: pd.DataFrame, sheaths: pd.DataFrame) -> pd.DataFrame:
    """Return one row per ensheathing cell, from the table of `nuclei` and that of the accepted `sheaths`."""
    measures = sheaths.groupby("cell_id", as_index=False).agg(
        sheath_count=("length_um", "size"),
        mean_length_um=("length_um", "mean"),
        total_length_um=("length_um", "sum"),
        max_length_um=("length_um", "max"),
        mean_width_um=("width_um", "mean"),
        cut_short_count=("cut_short", "sum"),
    )
    return measures.merge(nuclei.drop(columns="status"), on="cell_id")


def summarize_well(
    cells: pd.DataFrame,
    sheaths: pd.DataFrame,
    nucleus_count: int,
    candidate_count: int,
    marker_area_um2: float = np.nan,
) -> dict[str, Any]:
    """Return the summary measures of one field, or of several pooled.

    `cells` and `sheaths` are the tables of ensheathing cells and accepted sheaths. `nucleus_count` and
    `candidate_count` are the denominators of the ensheathing fractions. `marker_area_um2` is NaN for results of
    method revisions before 6, which did not measure it.
    """
    return {
        "nucleus_count": nucleus_count,
        "candidate_count": candidate_count,
        "ensheathing_count": len(cells),
        "ensheathing_share": len(cells) / candidate_count if candidate_count else np.nan,
        "ensheathing_share_of_nuclei": len(cells) / nucleus_count if nucleus_count else np.nan,
        "sheath_count": len(sheaths),
        "sheaths_per_cell": float(cells.sheath_count.mean()),
        "mean_length_um": float(sheaths.length_um.mean()),
        "median_length_um": float(sheaths.length_um.median()) if len(sheaths) else np.nan,
        "mean_log10_length": float(sheaths.log10_length.mean()),
        "sd_log10_length": float(sheaths.log10_length.std()),
        "mean_length_per_cell_um": float(cells.mean_length_um.mean()),
        "total_length_um": float(sheaths.length_um.sum()),
        "total_length_per_cell_um": float(sheaths.length_um.sum()) / len(cells) if len(cells) else np.nan,
        "marker_area_um2": marker_area_um2,
        "marker_area_per_cell_um2": marker_area_um2 / candidate_count if candidate_count else np.nan,
    }


def collect_well_warnings(segmentation: WellSegmentation, sheaths: pd.DataFrame) -> list[str]:
    """Return a message for each quality check that `segmentation` and its accepted `sheaths` fail."""
    well = segmentation.well
    nucleus_count = len(well.nuclei)
    candidate_count = len(well.candidates)
    centers = well.centers[well.candidates]
    touching_count = len(np.unique(KDTree(centers).query_pairs(TOUCHING_DISTANCE_UM, output_type="ndarray")))
    conditions = {
        "Many candidates' nuclei touch, so one cell may count as several: look at them in overview.jpg.": (
            touching_count > max(4, 0.3 * candidate_count)
        ),
        "No nucleus was found: check --nuclei-channel and the pixel size.": not nucleus_count,
        "No nucleus lies in a cell that shows the marker: check --marker-channel.": nucleus_count
        and not candidate_count,
        "No cell has a sheath: if you see some, check that the channels are not swapped.": candidate_count
        and sheaths.empty,
        "The marker shows no clear direction: check that of the nanofibers, or give --fiber-angle.": (
            candidate_count and well.alignment < MIN_ALIGNMENT
        ),
        "The cells are too crowded to tell whose a sheath is.": (
            candidate_count > 50 and candidate_count > 400e-6 * well.size_um[0] * well.size_um[1]
        ),
        "The pixels are too coarse to tell a sheath from a process.": well.pixel_um > COARSE_PIXEL_UM,
        "No cell seems to show the marker, so its long lines were taken for the glow of bare nanofibers.": any(
            "glow" in assignment.reasons for assignment in segmentation.assignments
        ),
        "The sheaths are so long that some may be the glow of bare nanofibers: look at overview.jpg.": (
            (sheaths.length_um > GLOW_LENGTH_UM).mean() > 0.5
        ),
        "Over a fifth of the sheaths are cut short by the border, so lengths are too low.": sheaths.cut_short.mean()
        > 0.2,
    }
    return [message for message, applies in conditions.items() if applies]
