"""Centerline extraction from a sheath probability map, with sticky links split off."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap

import cv2
import numpy as np
from scipy import ndimage

from myelinscope.arrays import FloatArray, GrayImage, Indices, Mask, Points
from myelinscope.culture.grids import CropGrid
from myelinscope.culture.normalization import compute_quantiles
from myelinscope.culture.settings import SheathSettings

MIN_SEGMENT_LENGTH_UM = 5
"""Shorter segments are noise, and are not listed in removed_sheaths.csv."""
MAX_GAP_UM = 7.2
PROFILE_RADIUS_UM = 6
PROFILE_STEP_UM = 0.3
PROFILE_MEDIAN_LENGTH_UM = 6
"""Length of the median filter along the centerline, which suppresses side branches."""
CORE_RADIUS_UM = 1.2
"""The peak intensity is searched within this distance of the centerline: a tube is brightest at its edges."""
MIN_CONTRAST = 0.1
BORDER_UM = 2.5
MIN_EXTRANUCLEAR_LENGTH_UM = 12
"""Nuclear bleed-through resembles a short sheath; a true sheath extends at least this far beyond the nuclei."""
MIN_OWNERSHIP = 0.1
"""Well below 0.5, so that a sheath between several nuclei is contested rather than lost."""


@dataclass(frozen=True)
class CenterlineSegment:
    """A centerline segment that a method assigns to one cell, with its measurements."""

    line: Points
    """(N, 2) vertices as x, y in µm."""
    width_um: float
    """Full width at half maximum above the local background."""
    contrast: float
    """(peak - background) / peak, on the side with the brighter background."""
    brightness: float
    """Median peak intensity on the normalized scale."""
    confidence: float
    """Mean ownership probability."""
    is_link: bool
    reaches_crop_edge: bool
    nuclear_fraction: float = 0
    """Fraction of the length that overlaps nuclei."""

    @property
    def length_um(self) -> float:
        """End-to-end distance."""
        return math.dist(self.line[0], self.line[-1])

    def is_cut_short(self, size_um: tuple[float, float]) -> bool:
        """Return whether the segment is truncated by its crop or by an image of `size_um` (width, height)."""
        outside = (self.line < BORDER_UM) | (self.line > np.subtract(size_um, BORDER_UM))
        return self.reaches_crop_edge or bool(outside.any())

    def get_exclusion_reasons(self, settings: SheathSettings) -> list[str]:
        """Return the shape and intensity criteria of `settings` that the segment fails."""
        if self.is_link:
            return ["link"]
        criteria = {
            "short": self.length_um < settings.min_length_um,
            "thin": self.width_um < settings.min_width_um,
            "faint": self.brightness < settings.min_brightness,
            "flat": self.contrast < MIN_CONTRAST,
            "nucleus": self.nuclear_fraction > 0.5
            and (1 - self.nuclear_fraction) * self.length_um < MIN_EXTRANUCLEAR_LENGTH_UM,
        }
        return [name for name, applies in criteria.items() if applies]


def trace_segments(
    score: GrayImage, ownership: GrayImage, marker: GrayImage, grid: CropGrid, settings: SheathSettings
) -> list[CenterlineSegment]:
    """Return the centerline segments that belong to a crop's target cell.

    `score` (over 0.5 on a sheath), `ownership` (the probability of belonging to the cell) and `marker` are (rows,
    columns) images on `grid`. `settings` holds the thresholds at which a centerline is split.
    """
    owned_mask = (score > 0.5) & (ownership > MIN_OWNERSHIP)
    if not owned_mask.any():
        return []
    rows, x = _find_ridge_points(score, grid)
    columns = np.rint(x).astype(int)
    chains = _link_ridge_points(rows, columns, score, grid)
    segments = []
    min_point_count = settings.min_length_um / grid.along_um
    traced_mask = np.zeros(score.shape, np.uint8)
    traced_mask[rows, columns] = 1
    for chain in np.unique(chains[owned_mask[rows, columns]]):
        members = np.flatnonzero(chains == chain)
        y = np.arange(rows[members[0]], rows[members[-1]] + 1)
        if len(y) * grid.along_um < MIN_SEGMENT_LENGTH_UM:
            continue
        center_x = ndimage.gaussian_filter1d(
            np.interp(y, rows[members], x[members]), 1.5 / grid.along_um, mode="nearest"
        )
        line_pixels = y, np.rint(center_x).astype(int)
        traced_mask[line_pixels] = 1
        line_ownership = ownership[line_pixels]
        if line_ownership.max() <= MIN_OWNERSHIP:
            continue
        profile_measures = _measure_profiles(center_x, y, marker, grid)
        meets_thresholds = np.all(
            profile_measures >= (settings.min_width_um, MIN_CONTRAST, settings.min_brightness), axis=1
        )
        for span, is_link in _split_by_angle(
            center_x, score[line_pixels], marker[line_pixels], grid, settings.max_angle_deg
        ):
            if line_ownership[span].mean() <= MIN_OWNERSHIP:
                continue
            for subspan in [span] if is_link else _split_by_thresholds(span, meets_thresholds, min_point_count):
                if len(y[subspan]) * grid.along_um >= MIN_SEGMENT_LENGTH_UM:
                    confidence = float(line_ownership[subspan].mean())
                    measures = profile_measures[subspan]
                    segments.append(_build_segment(center_x[subspan], y[subspan], measures, grid, confidence, is_link))
    near_traced = cv2.dilate(traced_mask, np.ones((3, 2 * round(1.8 / grid.across_um) + 1), np.uint8))
    return segments + list(_find_transverse_links(owned_mask & (near_traced == 0), ownership, marker, grid))


def _find_ridge_points(score: GrayImage, grid: CropGrid) -> tuple[Indices, FloatArray]:
    """Return the row and subpixel column of each local maximum of `score` across the nanofibers."""
    smoothed = cv2.GaussianBlur(score, (0, 0), 0.55 / grid.across_um, sigmaY=0.8 / grid.along_um)
    is_maximum = (score > 0.5) & (smoothed >= cv2.dilate(smoothed, np.ones((1, 5), np.uint8)))
    rows, columns = np.divmod(np.flatnonzero(is_maximum), score.shape[1])
    radius_px = round(3 / grid.across_um)
    neighborhoods = cv2.copyMakeBorder(smoothed, 0, 0, radius_px, radius_px, cv2.BORDER_CONSTANT)[
        rows[:, None], columns[:, None] + np.arange(2 * radius_px + 1)
    ]
    left, peak, right = neighborhoods[:, radius_px - 1 : radius_px + 2].T
    is_ridge = (peak > right) & (
        np.maximum(neighborhoods[:, :radius_px].min(1), neighborhoods[:, radius_px:].min(1)) < 0.8 * peak
    )
    shift = (left - right)[is_ridge] / (2 * (left + right - 2 * peak)[is_ridge])
    return rows[is_ridge], (columns[is_ridge] + shift).clip(0, score.shape[1] - 1)


def _link_ridge_points(rows: Indices, columns: Indices, score: GrayImage, grid: CropGrid) -> Indices:
    """Greedily link ridge points into vertical chains, straightest links first. Return each point's chain ID."""
    max_gap_rows = round(MAX_GAP_UM / grid.along_um)
    point_count = len(rows)
    point_indices = np.full((score.shape[0] + max_gap_rows, score.shape[1] + 4), -1, np.int32)
    point_indices[rows, columns + 2] = np.arange(point_count)
    predecessors = np.arange(point_count)
    is_last = np.ones(point_count, bool)
    offsets = [
        (row_offset, column_offset) for row_offset in range(1, max_gap_rows + 1) for column_offset in range(-2, 3)
    ]
    for row_offset, column_offset in sorted(offsets, key=lambda offset: offset[0] + 0.9 * offset[1] ** 2):
        upper = np.flatnonzero(is_last)
        lower = point_indices[rows[upper] + row_offset, columns[upper] + 2 + column_offset]
        is_unlinked = (lower >= 0) & (predecessors[lower] == lower)
        upper = upper[is_unlinked]
        lower = lower[is_unlinked]
        if not len(upper):
            continue
        for gap_row in range(1, row_offset):  # At a junction the ridge vanishes but the score stays high.
            unbroken = score[rows[upper] + gap_row, columns[upper] + column_offset * gap_row // row_offset] > 0.25
            upper = upper[unbroken]
            lower = lower[unbroken]
        predecessors[lower] = upper
        is_last[upper] = False
    for _ in range(score.shape[0].bit_length()):
        predecessors = predecessors[predecessors]
    return predecessors


def _split_by_angle(
    x: FloatArray, score: GrayImage, intensity: FloatArray, grid: CropGrid, max_angle_deg: float
) -> Iterator[tuple[slice, bool]]:
    """Yield (span, is_link) for each run of a chain below or above `max_angle_deg`, with faint ends trimmed."""
    slope = ndimage.uniform_filter1d(np.gradient(x), round(6 / grid.along_um), mode="nearest")
    is_steep = np.abs(slope) * grid.across_um / grid.along_um > math.tan(math.radians(max_angle_deg))
    intensity = ndimage.median_filter(intensity.clip(0), 5, mode="nearest")
    for subspan in starmap(np.arange, pairwise([0, *np.flatnonzero(is_steep[1:] != is_steep[:-1]) + 1, len(x)])):
        # A network may extend a sheath along an autofluorescent nanofiber, so trim by intensity too.
        retained = subspan
        for values, fraction in ((intensity, 0.15), (score, 0.5)):
            retained = retained[values[retained] >= fraction * np.sort(values[retained])[3 * len(retained) // 4]]
        yield slice(retained[0], retained[-1] + 1), bool(is_steep[subspan[0]])


def _measure_profiles(x: FloatArray, y: FloatArray, marker: GrayImage, grid: CropGrid) -> FloatArray:
    """Return (N, 3): the marker's width, contrast and brightness at each centerline point."""
    radius_steps = round(PROFILE_RADIUS_UM / PROFILE_STEP_UM)
    core_steps = round(CORE_RADIUS_UM / PROFILE_STEP_UM)
    sample_coordinates = np.broadcast_arrays(
        x[:, None] + np.arange(-radius_steps, radius_steps + 1) * PROFILE_STEP_UM / grid.across_um, y[:, None]
    )
    profiles = cv2.remap(marker, *(axis.astype(np.float32) for axis in sample_coordinates), cv2.INTER_CUBIC)  # type: ignore[call-overload]
    profiles = _filter_median(profiles, round(PROFILE_MEDIAN_LENGTH_UM / grid.along_um) // 2).clip(0)
    half_profiles = np.stack([profiles[:, radius_steps::-1], profiles[:, radius_steps:]])
    half_profiles[..., core_steps::-1] = np.maximum.accumulate(half_profiles[..., core_steps::-1], axis=-1)
    half_profiles = np.minimum.accumulate(half_profiles, axis=-1)
    high = half_profiles[..., :1]
    low = half_profiles[..., -1:]
    # Average the widths at 35% to 65% of the peak: the width at 50% is unstable on a profile with a shoulder.
    coverage = (((half_profiles - low) / np.maximum(high - low, 1e-6) - 0.35) / 0.3).clip(0, 1)
    widths = np.trapezoid(coverage, dx=PROFILE_STEP_UM).sum(0)
    return np.column_stack([widths, ((high - low) / np.maximum(high, 1e-6)).min(0), high.max(0)])


def _filter_median(values: GrayImage, radius: int) -> GrayImage:
    """Return the running median down each column of `values`, with reflected ends."""
    padded = cv2.copyMakeBorder(values, radius, radius, 0, 0, cv2.BORDER_REFLECT)
    filtered = ndimage.median_filter(padded.ravel("F"), 2 * radius + 1)  # SciPy is several times faster in 1-D.
    return np.asarray(filtered.reshape(padded.shape, order="F")[radius : radius + len(values)])


def _split_by_thresholds(span: slice, meets_thresholds: Mask, min_point_count: float) -> list[slice]:
    """Recursively split `span` around its longest subspan in which most points meet the thresholds.

    Subspans need `min_point_count` points. A borderline process thus gives a short sheath, not all or none of its
    length.
    """
    votes = np.where(meets_thresholds[span], 1, -1)
    if len(votes) < min_point_count or votes.sum() > 0:
        return [span]
    cumulative_votes = np.r_[0, np.cumsum(votes)]
    starts, stops = np.nonzero(np.triu(cumulative_votes > cumulative_votes[:, None]))
    if not len(starts) or (stops - starts).max() < min_point_count:
        return [span]
    longest = (stops - starts).argmax()
    start = span.start + starts[longest]
    stop = span.start + stops[longest]
    before = slice(span.start, start)
    after = slice(stop, span.stop)
    return [
        *_split_by_thresholds(before, meets_thresholds, min_point_count),
        slice(start, stop),
        *_split_by_thresholds(after, meets_thresholds, min_point_count),
    ]


def _build_segment(
    x: FloatArray, y: FloatArray, profile_measures: FloatArray, grid: CropGrid, confidence: float, is_link: bool
) -> CenterlineSegment:
    points = np.column_stack([x, y])[[*range(0, len(y) - 1, 3), -1]]
    points[0, 1] -= 0.5
    points[-1, 1] += 0.5
    width, contrast, brightness = (float(compute_quantiles(values, 0.5)[0]) for values in profile_measures.T)
    radius_px = PROFILE_RADIUS_UM / grid.across_um
    reaches_crop_edge = y[0] <= 1 or y[-1] >= grid.rows - 2 or x.min() < radius_px or x.max() > grid.columns - radius_px
    return CenterlineSegment(
        grid.to_um(points), width, contrast, brightness, confidence, is_link, bool(reaches_crop_edge)
    )


def _find_transverse_links(
    residual_mask: Mask, ownership: GrayImage, marker: GrayImage, grid: CropGrid
) -> Iterator[CenterlineSegment]:
    """Yield the links that are too nearly perpendicular to the nanofibers to have ridge points."""
    x, y, columns, rows = cv2.boundingRect(residual_mask.view(np.uint8))
    if columns * grid.across_um < MIN_SEGMENT_LENGTH_UM:
        return
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(residual_mask[y : y + rows, x : x + columns].view(np.uint8))
    for label, (left, top, width, height, area) in enumerate(boxes[1:].tolist(), 1):
        if width * grid.across_um >= MIN_SEGMENT_LENGTH_UM:
            inside = labels[top : top + height, left : left + width] == label
            left += x
            top += y
            window = slice(top, top + height), slice(left, left + width)
            ends = [(left + column, top + np.flatnonzero(inside[:, column]).mean()) for column in (0, width - 1)]
            thickness = float(area / width * grid.along_um)
            brightness, confidence = (float(plane[window][inside].mean()) for plane in (marker, ownership))
            yield CenterlineSegment(grid.to_um(np.array(ends)), thickness, 1, brightness, confidence, True, False)
