"""Marker measurements that do not depend on sheaths: which nuclei have their own marker, and the marker's area."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from myelinscope.arrays import FloatArray, GrayImage, Mask, Points
from myelinscope.culture.debris import mask_debris
from myelinscope.culture.normalization import compute_quantiles, sample_pixels
from myelinscope.geometry.rings import Rings

INTERIOR_SCALES = np.array([0.3, 0.6, 0.85])[:, None, None]
PERINUCLEAR_OFFSETS_UM = np.array([-0.5, 0, 0.5, 1, 1.5])[:, None, None]
SURROUND_OFFSETS_UM = np.array([5, 7, 9])[:, None, None]
MIN_SOMA_TO_PEAK = 0.6
MIN_SOMA_TO_SURROUND = 2.5
NEIGHBOR_RADIUS_UM = 40
CYTOPLASM_OFFSETS_UM = np.array([1, 1.5, 2, 2.5, 3])[:, None, None]
MAX_BLEED_THROUGH = 0.6
MIN_CYTOPLASM_TO_NUCLEUS = 0.3
MIN_PROCESS_TO_NUCLEUS = 0.6
MIN_AREA_INTENSITY = 0.25


def classify_nuclei(nuclei: Rings, marker: GrayImage, pixel_um: float) -> tuple[Mask, Mask]:
    """Return two (N,) masks of the `nuclei` (µm) that lie in marker but have none of their own.

    The first holds those that only overlap a neighbor's marker: they are dimmer than the processes on or around them,
    have little contrast with their surroundings, and lie near a brighter soma. The second holds those with
    bleed-through or autofluorescence: marker that ends at the nuclear outline. Intensity or an attached process
    exempts such a nucleus, except near a brighter soma, whose arbor may account for both. `marker` is the
    normalized (H, W) channel with pixel size `pixel_um`.
    """
    if not len(nuclei):
        return np.zeros(0, bool), np.zeros(0, bool)
    centers = nuclei.compute_area_and_centroid()[1]
    soma, peak, surround, interior, cytoplasm, process = np.transpose([
        _measure_intensities(outline, center, marker, pixel_um)
        for outline, center in zip(nuclei.split(), centers, strict=True)
    ])  # fmt: skip
    neighbors = KDTree(centers).query_ball_point(centers, NEIGHBOR_RADIUS_UM)
    has_brighter_neighbor = np.array([soma[indices].max() for indices in neighbors]) > soma
    is_indistinct = (soma < MIN_SOMA_TO_PEAK * peak) & (soma < MIN_SOMA_TO_SURROUND * surround)
    is_confined = cytoplasm < MIN_CYTOPLASM_TO_NUCLEUS * interior
    may_be_soma = (interior >= MAX_BLEED_THROUGH) | (process >= MIN_PROCESS_TO_NUCLEUS * interior)
    return is_indistinct & has_brighter_neighbor, is_confined & (has_brighter_neighbor | ~may_be_soma)


class _Intensities(NamedTuple):
    """Marker intensities on and around one nucleus."""

    soma: float
    peak: float
    surround: float
    interior: float
    cytoplasm: float
    process: float


def _measure_intensities(outline: Points, center: Points, marker: GrayImage, pixel_um: float) -> _Intensities:
    radii = outline - center
    normals = radii / np.hypot(*radii.T).clip(1e-6)[:, None]

    def sample_rings(rings_um: Points) -> FloatArray:
        return sample_pixels(marker, rings_um.reshape(-1, 2) / pixel_um).reshape(len(rings_um), -1)

    interior = sample_rings(center + INTERIOR_SCALES * radii).ravel()
    perinuclear = sample_rings(outline + PERINUCLEAR_OFFSETS_UM * normals).max(0)
    cytoplasm = sample_rings(outline + CYTOPLASM_OFFSETS_UM * normals)
    surround, surround_peak = compute_quantiles(sample_rings(outline + SURROUND_OFFSETS_UM * normals), 0.5, 0.9)
    interior_quartile, interior_median = compute_quantiles(interior, 0.25, 0.5)
    return _Intensities(
        # Lower quartiles ignore crossing processes. A soma's marker may cover the nucleus, or only encircle it.
        soma=max(interior_quartile, *compute_quantiles(perinuclear, 0.25)),
        peak=max(*compute_quantiles(np.concatenate([interior, perinuclear]), 0.9), surround_peak),
        surround=surround,
        interior=interior_median,
        cytoplasm=cytoplasm[0].mean(),
        # A process is continuous with the soma. The minimum along each ray ignores a punctum or sheath beyond a gap.
        process=cytoplasm.min(0).max(),
    )


def measure_marker_area_um2(marker: GrayImage, noise: float, pixel_um: float, debris: Mask) -> float:
    """Return the marker-positive area outside `debris`, a mask on the grid of `compute_sample_stride`.

    `marker` is the normalized (H, W) channel, `noise` its noise SD and `pixel_um` its pixel size.
    """
    is_positive = mask_debris(debris, marker > max(MIN_AREA_INTENSITY, 4 * noise))
    return float(np.count_nonzero(is_positive) * pixel_um**2)
