"""Segmentation of the crop around each candidate cell. Neighboring crops are cut from one preprocessed region."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from myelinscope.arrays import Array, GrayImage, Indices, LabelImage, Mask, Points
from myelinscope.culture.centerlines import CenterlineSegment, trace_segments
from myelinscope.culture.grids import CropGrid
from myelinscope.culture.normalization import sample_pixels
from myelinscope.culture.preprocessing import PreprocessedWell
from myelinscope.culture.settings import SheathSettings
from myelinscope.geometry.box import Box

MAX_GROUP_SIZE_UM = (920, 1840)
"""Across and along the nanofibers. Larger groups repeat less work at their borders, and need more memory."""
NUCLEUS_MARGIN_PX = 16
"""A nucleus whose center is within this distance of a grid is drawn on it."""


@dataclass(frozen=True)
class CellCrop:
    """The (rows, columns) images around one target candidate, with the nanofibers vertical."""

    grid: CropGrid
    marker: GrayImage
    noise: float
    nuclei: Mask
    possible_owners: Mask
    """`nuclei` without those that lack their own marker, to which a network would assign a neighbor's sheaths."""
    candidates: LabelImage
    """The candidates among `possible_owners`, each labeled with its index in `PreprocessedWell.nuclei` plus 1."""
    target_label: int = 0
    features: tuple[Array, ...] = ()
    """The result of `SegmentationMethod.encode`."""

    @cached_property
    def target_mask(self) -> Mask:
        """The target's nucleus."""
        return np.asarray(self.candidates == self.target_label)

    def extract(self, box: Box) -> "CellCrop":
        """Return views of `box`, which is relative to the grid's origin and aligned to the features' strides."""
        window = box.to_frame_of(self.grid.box)

        def slice_features(features: Array) -> Array:
            stride = self.grid.rows // features.shape[-2]
            return features[..., *Box(*(edge // stride for edge in window)).slices]

        return replace(
            self,
            grid=self.grid.resize_to(box),
            marker=self.marker[window.slices],
            nuclei=self.nuclei[window.slices],
            possible_owners=self.possible_owners[window.slices],
            candidates=self.candidates[window.slices],
            features=tuple(map(slice_features, self.features)),
        )


@dataclass(frozen=True)
class SegmentationMethod:
    """A crop geometry and the functions that segment one cell's sheaths on it."""

    grid: CropGrid
    predict: Callable[[CellCrop], tuple[GrayImage, GrayImage]]
    """Returns the sheath score and the target cell's ownership map."""
    encode: Callable[[CellCrop], tuple[Array, ...]] = lambda crop: ()
    """Returns the feature maps (..., rows / stride, columns / stride) that are the same for every target cell."""


def group_candidates(well: PreprocessedWell) -> list[Indices]:
    """Partition `well.candidates` into rectangular groups of neighbors, the most numerous first."""
    if not len(well.candidates):
        return []
    positions = CropGrid(*MAX_GROUP_SIZE_UM, 1, 1, well.heading_deg).from_um(well.centers[well.candidates])
    extent = np.ptp(positions, axis=0) + 1e-6
    tiles = ((positions - positions.min(0)) / extent * np.ceil(extent)).astype(int)
    groups = [well.candidates[(tiles == tile).all(1)] for tile in np.unique(tiles, axis=0)]
    return sorted(groups, key=len, reverse=True)


def segment_cells(
    well: PreprocessedWell, marker: GrayImage, group: Indices, method: SegmentationMethod, settings: SheathSettings
) -> dict[int, list[CenterlineSegment]]:
    """Return the segments that `method` assigns to each cell of `group`, which holds indices into `well.nuclei`.

    `marker` is the normalized channel, and `settings` holds the thresholds. If a sheath reaches the crop's edge, the
    crop is doubled in size once.
    """
    # Anchor the grid at the image center, so that it is equivariant under rotation.
    image_center = marker.shape[1] * well.pixel_um / 2, marker.shape[0] * well.pixel_um / 2
    grid = replace(method.grid, angle_deg=well.heading_deg, origin_um=image_center)
    doubled_grid = replace(grid, columns=2 * grid.columns, rows=2 * grid.rows)

    def encode_region(box: Box, hidden_nuclei: Indices) -> CellCrop:
        region = _resample_region(well, marker, grid.resize_to(box), hidden_nuclei)
        return replace(region, features=method.encode(region))

    hidden_nuclei = np.r_[well.marker_negative, well.bleed_through]
    boxes = np.array([grid.move_to(center).box for center in well.centers[group]])
    bounds = Box(*boxes[:, :2].min(0).tolist(), *boxes[:, 2:].max(0).tolist())
    is_dense = np.prod(bounds.size) <= len(group) * grid.columns * grid.rows
    shared_region = encode_region(bounds, hidden_nuclei) if is_dense else None

    def extract_crop(index: int, box: Box) -> CellCrop:
        if shared_region and box.clip_to(bounds) == box and index not in hidden_nuclei:
            crop = shared_region.extract(box)
        else:
            crop = encode_region(box, hidden_nuclei[hidden_nuclei != index])
        return replace(crop, target_label=index + 1)

    def segment_cell(index: int) -> list[CenterlineSegment]:
        for crop_grid in (grid, doubled_grid):
            crop = extract_crop(index, crop_grid.move_to(well.centers[index]).box)
            segments = trace_segments(*method.predict(crop), crop.marker, crop.grid, settings)
            if not any(segment.reaches_crop_edge and not segment.is_link for segment in segments):
                break
        return [replace(item, nuclear_fraction=_compute_nuclear_fraction(item.line, crop)) for item in segments]

    return {index: segment_cell(index) for index in group.tolist()}


def _compute_nuclear_fraction(line: Points, crop: CellCrop) -> float:
    points = line[:-1] + (np.arange(4) / 4)[:, None, None] * (line[1:] - line[:-1])
    return float(sample_pixels(crop.nuclei, crop.grid.from_um(points.reshape(-1, 2)) + 0.5).mean())


def _resample_region(well: PreprocessedWell, marker: GrayImage, grid: CropGrid, hidden_nuclei: Indices) -> CellCrop:
    positions = grid.from_um(well.centers)
    limits = np.add((grid.columns, grid.rows), NUCLEUS_MARGIN_PX)
    nearby = np.flatnonzero(((positions > -NUCLEUS_MARGIN_PX) & (positions < limits)).all(1))
    is_hidden = np.isin(nearby, hidden_nuclei)
    candidate_indices = np.intersect1d(nearby[~is_hidden], well.candidates)
    possible_owners = grid.rasterize(well.nuclei[index] for index in nearby[~is_hidden].tolist())
    nuclei = possible_owners | grid.rasterize(well.nuclei[index] for index in nearby[is_hidden].tolist())
    candidates = grid.rasterize((well.nuclei[index] for index in candidate_indices), candidate_indices + 1)
    return CellCrop(grid, grid.crop(marker, well.pixel_um), well.noise, nuclei, possible_owners, candidates)
