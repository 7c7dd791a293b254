"""Background subtraction and intensity normalization, invariant to illumination, exposure and camera gain."""

import math

import cv2
import numpy as np

from myelinscope.arrays import Array, FloatArray, GrayImage, Mask, Points

BACKGROUND_BLOCK_UM = 6
BACKGROUND_RADIUS_BLOCKS = 9
"""Radius of the morphological opening that estimates the background: about 50 µm."""
SAMPLE_PIXEL_COUNT = 10**6
NOISE_LAGS = (0, 3), (3, 0), (2, 2), (2, -2)
"""(row, column) offsets of the pixel pairs for the noise estimate. The lag across the nanofibers gives the most."""


def create_disk(radius_px: float) -> Mask:
    """Return a uint8 disk of `radius_px` as a structuring element. Unlike a square, it is rotation invariant."""
    offsets = np.arange(-int(radius_px + 0.5), int(radius_px + 0.5) + 1)
    return np.asarray(np.hypot(*np.meshgrid(offsets, offsets)) <= radius_px + 0.5, np.uint8)


def normalize_channel(channel: GrayImage, pixel_um: float) -> tuple[GrayImage, float]:
    """Return `channel` (H, W) with background 0 and bright structures near 1, and its noise SD on that scale.

    `pixel_um` is the pixel size of `channel`.
    """
    image = channel.astype(np.float32)
    noise = max(_estimate_noise(image, compute_sample_stride(image), lag) for lag in NOISE_LAGS)
    image -= _estimate_background(image, pixel_um)
    np.maximum(image, -3 * noise, out=image)  # Clip unimaged regions to the background.
    return image, rescale_intensity(image, noise)


def rescale_intensity(image: GrayImage, noise: float, excluded: Mask | bool = False) -> float:
    """Scale `image` in place so that bright structures are near 1, and return `noise` on the new scale.

    `excluded` masks pixels out of the estimate, on the grid of `compute_sample_stride`.
    """
    stride = compute_sample_stride(image)
    level = (
        max(estimate_reference_intensity(np.where(excluded, 0, image[::stride, ::stride]).ravel()), 12 * noise) or 1.0
    )
    image /= level
    return noise / level


def sample_pixels(image: GrayImage, points_px: Points) -> Array:
    """Return the values of `image` at `points_px` (N, 2), as x, y. Points outside are clamped to the border."""
    columns, rows = np.minimum(np.maximum(points_px, 0), np.subtract(image.shape[::-1], 1)).astype(int).T
    return np.asarray(image[rows, columns])


def compute_quantiles(values: Array, *fractions: float) -> FloatArray:
    """Return `np.quantile(values, fractions)`, several times as fast for a few hundred `values`."""
    positions = np.multiply(fractions, values.size - 1)
    return np.asarray(np.interp(positions, np.arange(values.size), np.sort(values, axis=None)))


def compute_sample_stride(image: GrayImage) -> int:
    """Return the stride that subsamples `image` to about `SAMPLE_PIXEL_COUNT` pixels."""
    return max(1, math.isqrt(image.size // SAMPLE_PIXEL_COUNT))


def _estimate_background(image: GrayImage, pixel_um: float) -> GrayImage:
    size = [max(1, round(side * pixel_um / BACKGROUND_BLOCK_UM)) for side in image.shape[::-1]]
    blocks = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    background = cv2.morphologyEx(cv2.medianBlur(blocks, 3), cv2.MORPH_OPEN, create_disk(BACKGROUND_RADIUS_BLOCKS))
    # Stitched or rotated images have zero padding, and the opening underestimates the corners next to it.
    near_padding = cv2.dilate((blocks == 0).view(np.uint8), create_disk(4))
    background = np.where(near_padding, cv2.dilate(background, create_disk(6)), background)
    return cv2.resize(background, image.shape[::-1], interpolation=cv2.INTER_LINEAR)


def _estimate_noise(image: GrayImage, stride: int, lag: tuple[int, int]) -> float:
    """Return a robust noise SD from the differences of pixels `lag` apart, ignoring zero padding."""
    rows, columns = (max(side - 3, 3) for side in image.shape)
    pixels, shifted = (image[3 + y : rows + y : stride, 3 + x : columns + x : stride] for y, x in ((0, 0), lag))
    if (
        np.count_nonzero(is_imaged := (pixels != 0) | (shifted != 0)) <= 0.3 * is_imaged.size
    ):  # The background is clipped to 0.
        return 0.0
    return float(np.median(np.abs(pixels - shifted)[is_imaged])) * 1.4826 / math.sqrt(2)


def estimate_reference_intensity(values: FloatArray) -> float:
    """Return the fixed point v at which v is the 90th percentile of the `values` (N,) above v / 5."""
    level = float(np.quantile(values, 0.999))
    for _ in range(8):
        if not (bright := values[values > level / 5]).size:
            break
        level = float(np.quantile(bright, 0.9))
    return max(level, 0.0)
