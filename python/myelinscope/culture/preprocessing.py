"""Preprocessing of a well: normalization, nuclei, candidate cells and the nanofiber direction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from myelinscope.arrays import GrayImage, Indices, Points
from myelinscope.culture.debris import detect_marker_debris, detect_stain_debris, exclude_debris_nuclei, mask_debris
from myelinscope.culture.marker import classify_nuclei, measure_marker_area_um2
from myelinscope.culture.normalization import normalize_channel, rescale_intensity
from myelinscope.culture.nuclei import find_candidates, find_nuclei
from myelinscope.culture.orientation import estimate_fiber_direction, resolve_direction_sign
from myelinscope.culture.resolution import apply_blur, estimate_blur_sigma_um
from myelinscope.culture.settings import SheathSettings
from myelinscope.geometry.rings import Rings
from myelinscope.parallel.threads import map_in_threads

MIN_PIXEL_UM = 0.5
DIRECTION_TOLERANCE_DEG = 3


@dataclass(frozen=True)
class PreprocessedWell:
    """A preprocessed well: its geometry, noise, nanofiber direction, nuclei and candidate cells."""

    size_um: tuple[float, float]
    pixel_um: float
    """The working pixel size."""
    noise: float
    blur_um: float
    """Sigma of the Gaussian applied to the marker."""
    heading_deg: float
    """The nanofiber direction from 0 to 360, as `resolve_direction_sign` gives it."""
    alignment: float
    nuclei: Rings
    candidates: Indices
    """Indices into `nuclei` of the marker-positive cells."""
    marker_negative: Indices
    """Indices into `nuclei` of those that lie in a neighboring cell's marker, and so resemble candidates."""
    bleed_through: Indices
    """Indices into `nuclei` of those whose marker is confined to the nucleus. They own no sheaths."""
    marker_area_um2: float

    @property
    def angle_deg(self) -> float:
        """The nanofiber direction, counterclockwise from the horizontal, from 0 to 180."""
        return round(self.heading_deg % 180, 6)

    @cached_property
    def centers(self) -> Points:
        """(N, 2) centroids of all nuclei in µm."""
        return self.nuclei.compute_area_and_centroid()[1] if len(self.nuclei) else np.empty((0, 2))


def preprocess_channel(channel: GrayImage, pixel_size_um: tuple[float, float]) -> tuple[GrayImage, float, float]:
    """Return `channel` (H, W) resampled to square pixels and normalized, its noise SD, and the new pixel size.

    `pixel_size_um` is the source pixel size (x, y). The result is no finer than `MIN_PIXEL_UM`.
    """
    pixel_um = max(MIN_PIXEL_UM, min(pixel_size_um))
    size = [max(1, round(side * um / pixel_um)) for side, um in zip(channel.shape[::-1], pixel_size_um, strict=True)]
    if size != list(channel.shape[::-1]):  # Area averaging would blur a thin sheath by its subpixel position.
        channel = np.asarray(Image.fromarray(channel.astype(np.float32)).resize(size, Image.Resampling.LANCZOS))
    return *normalize_channel(channel, pixel_um), pixel_um


def preprocess_well(
    marker: GrayImage, stain: GrayImage, pixel_size_um: tuple[float, float], settings: SheathSettings
) -> tuple[PreprocessedWell, GrayImage]:
    """Detect the nuclei, candidates and nanofiber direction, and return them with the normalized marker.

    `marker` and `stain` are raw (H, W) channels with `pixel_size_um` (x, y). `settings` gives the nuclear diameter and
    any fixed direction.
    """
    size_um = marker.shape[1] * pixel_size_um[0], marker.shape[0] * pixel_size_um[1]
    channels = map_in_threads(lambda channel: preprocess_channel(channel, pixel_size_um), (marker, stain))
    (marker, noise, pixel_um), (stain, stain_noise, _) = channels
    stain_debris_mask = detect_stain_debris(stain, stain_noise, pixel_um)
    stain_noise = rescale_intensity(stain, stain_noise, stain_debris_mask)

    def estimate_direction(image: GrayImage) -> tuple[float, float]:
        angle, alignment = estimate_fiber_direction(image, pixel_um)
        return angle if settings.fiber_angle_deg is None else settings.fiber_angle_deg % 180, alignment

    def detect_nuclei(angle: float) -> Rings:
        detections = find_nuclei(stain, stain_noise, pixel_um, settings.nucleus_diameter_um, angle)
        return exclude_debris_nuclei(stain_debris_mask, detections, stain, pixel_um)

    angle, alignment = estimate_direction(marker)
    nuclei = detect_nuclei(angle)
    if (debris := detect_marker_debris(marker, noise, pixel_um, nuclei)).any():  # Detecting debris needs the nuclei.
        noise = rescale_intensity(marker, noise, debris)
        initial_angle = angle
        angle, alignment = estimate_direction(mask_debris(debris, marker))
        if abs((angle - initial_angle + 90) % 180 - 90) > DIRECTION_TOLERANCE_DEG:
            nuclei = detect_nuclei(angle)
    if blur_um := estimate_blur_sigma_um(marker, noise, pixel_um, angle):
        apply_blur(marker, blur_um / pixel_um)
        noise = rescale_intensity(marker, noise, debris)
    in_marker = np.flatnonzero(find_candidates(nuclei, marker, noise, pixel_um))
    is_negative, is_bleed_through = classify_nuclei(nuclei.take(in_marker), marker, pixel_um)
    well = PreprocessedWell(
        size_um=size_um,
        pixel_um=pixel_um,
        noise=noise,
        blur_um=blur_um,
        heading_deg=resolve_direction_sign(marker, angle),
        alignment=alignment,
        nuclei=nuclei,
        candidates=in_marker[~is_negative],
        marker_negative=in_marker[is_negative],
        bleed_through=in_marker[is_bleed_through],
        marker_area_um2=measure_marker_area_um2(marker, noise, pixel_um, debris),
    )
    return well, marker
