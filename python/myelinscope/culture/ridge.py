"""The heuristic of Xu et al. 2019: a Hessian ridge filter, soma subtraction, and assignment by connectivity."""

import cv2
import numpy as np
from skimage.segmentation import watershed

from myelinscope.arrays import GrayImage, Indices, LabelImage
from myelinscope.culture.connectivity import find_connected_region, threshold_marker
from myelinscope.culture.crops import CellCrop
from myelinscope.culture.grids import CropGrid
from myelinscope.culture.nuclei import MIN_SOMA_INTENSITY, SOMA_RADIUS_UM
from myelinscope.culture.settings import SheathSettings

RIDGE_GRID = CropGrid(0.6, 1.2, 256, 320)
MIN_RIDGE_STRENGTH = 0.06
WIDE_SCALE = 1.6
WIDE_WEIGHT = 0.8
"""Weight of the second, wider scale. The narrow scale alone detects the edges of a wide sheath as two sheaths."""
VALLEY_RATIO = 0.65
MAX_SOMA_MARGIN_UM = 6
MIN_TANGENT_LENGTH_UM = 20
"""A straight ridge of this length on a soma is a sheath that touches it, and not the soma's edge."""
NEIGHBOR_RADIUS_UM = 20
NEIGHBOR_OWNERSHIP = 0.3
"""The target's ownership of pixels assigned to a nucleus within `NEIGHBOR_RADIUS_UM`, which may just overlap it."""
MAX_INTENSITY = 2
CLAHE_TILE_PX = 64


def predict_ridge_maps(crop: CellCrop, settings: SheathSettings) -> tuple[GrayImage, GrayImage]:
    """Return the (rows, columns) sheath score and ownership map of `crop`, with the ridge options of `settings`."""
    threshold = max(MIN_RIDGE_STRENGTH, 0.8 * crop.noise) / settings.ridge_sensitivity
    score = _filter_ridges(_apply_clahe(crop.marker), crop.grid, settings.ridge_width_um / 2.5) / (2 * threshold)
    somata = _segment_somata(cv2.blur(crop.marker, (3, 1)), crop)
    tangent_score = cv2.morphologyEx(
        score, cv2.MORPH_OPEN, np.ones((round(MIN_TANGENT_LENGTH_UM / crop.grid.along_um), 1), np.uint8)
    )
    on_soma = cv2.dilate((somata > 0).view(np.uint8), crop.grid.create_ellipse(0.6)) > 0
    np.copyto(score, tangent_score * (crop.candidates == 0), where=on_soma)
    foreground = threshold_marker(crop, settings.ridge_sensitivity) | (score > 0.5) | (somata > 0)
    connected = find_connected_region(crop, foreground)
    if not (connected & (somata > 0) & (somata != crop.target_label)).any():
        return score, connected.astype(np.float32)
    # Assign each pixel to the geodesically nearest soma, crossing gaps only where no connected path exists.
    gaps = 1 - cv2.morphologyEx(foreground.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    owner_labels = watershed(gaps, somata * connected, mask=connected, connectivity=2)
    neighbor_ownership = NEIGHBOR_OWNERSHIP * np.isin(owner_labels, _find_neighbor_labels(crop))
    return score, np.where(owner_labels == crop.target_label, 1, neighbor_ownership).astype(np.float32)


def _find_neighbor_labels(crop: CellCrop) -> Indices:
    rows, columns = np.nonzero(crop.candidates)
    labels = crop.candidates[rows, columns]
    positions_um = np.c_[rows * crop.grid.along_um, columns * crop.grid.across_um]
    target_center = positions_um[labels == crop.target_label].mean(0)
    return np.unique(labels[np.hypot(*(positions_um - target_center).T) < NEIGHBOR_RADIUS_UM])


def _filter_ridges(image: GrayImage, grid: CropGrid, sigma_um: float) -> GrayImage:
    """Return the maximum ridge strength over two scales, suppressing the wide scale at valleys between two ridges."""
    narrow, wide = (_compute_ridge_strength(image, grid, scale * sigma_um) for scale in (1, WIDE_SCALE))
    smoothed = cv2.blur(image, (1, 5))
    valley = smoothed < VALLEY_RATIO * cv2.morphologyEx(smoothed, cv2.MORPH_CLOSE, np.ones((1, 5), np.uint8))
    outside_valleys = cv2.dilate(valley.view(np.uint8), np.ones((1, 5), np.uint8)) == 0
    return np.asarray(np.maximum(narrow, WIDE_WEIGHT * wide * outside_valleys))


def _compute_ridge_strength(image: GrayImage, grid: CropGrid, sigma_um: float) -> GrayImage:
    """Return the negated smallest Hessian eigenvalue, scale-normalized: about half the height of a matched ridge."""
    sigma_x = sigma_um / grid.across_um
    sigma_y = sigma_um / grid.along_um
    smoothed = cv2.GaussianBlur(image, (0, 0), sigma_x, sigmaY=1.5 * sigma_y)
    xx = cv2.Sobel(smoothed, -1, 2, 0, ksize=1, scale=sigma_x * sigma_x)
    yy = cv2.Sobel(smoothed, -1, 0, 2, ksize=1, scale=sigma_y * sigma_y)
    xy = cv2.Sobel(smoothed, -1, 1, 1, ksize=3, scale=sigma_x * sigma_y / 4)
    return np.asarray(np.maximum(cv2.magnitude((xx - yy) / 2, xy) - (xx + yy) / 2, 0))


def _apply_clahe(marker: GrayImage) -> GrayImage:
    tiles = marker.shape[1] // CLAHE_TILE_PX, marker.shape[0] // CLAHE_TILE_PX
    gray = cv2.convertScaleAbs(np.maximum(marker, 0), alpha=255 / MAX_INTENSITY)
    return np.asarray(cv2.createCLAHE(2, tiles).apply(gray) * np.float32(MAX_INTENSITY / 255))


def _segment_somata(marker: GrayImage, crop: CellCrop) -> LabelImage:
    """Label the marker blobs around the candidates' nuclei, split by watershed on the distance transform."""
    seeds = (crop.candidates > 0).view(np.uint8)
    margin_kernel = crop.grid.create_ellipse(MAX_SOMA_MARGIN_UM)
    opened = cv2.morphologyEx(marker, cv2.MORPH_OPEN, crop.grid.create_ellipse(SOMA_RADIUS_UM))
    threshold = np.maximum(0.4 * cv2.dilate(opened * seeds, margin_kernel), MIN_SOMA_INTENSITY)
    blobs = (cv2.dilate(seeds, margin_kernel) & (opened > threshold) | seeds).astype(np.uint8)
    # Skip empty rows and columns for speed.
    window = np.ix_(*(np.convolve(blobs.any(axis), np.ones(3), "same") > 0 for axis in (1, 0)))
    somata = np.zeros_like(crop.candidates)
    blobs = blobs[window]
    somata[window] = watershed(-cv2.distanceTransform(blobs, cv2.DIST_L2, 3), crop.candidates[window], mask=blobs)
    return somata
