"""Sampling grids for crops, rotated so that the nanofibers are vertical."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from myelinscope.arrays import FloatArray, GrayImage, LabelImage, Mask, Points
from myelinscope.geometry.box import Box

ALIGNMENT_PX = 32
"""Crops start at multiples of the network's stride, so that overlapping crops sample identical pixels."""
SUBPIXEL_BITS = 4
UNIT_SQUARE = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])


@dataclass(frozen=True)
class CropGrid:
    """A crop's pixel grid. Pixels may be anisotropic, because a sheath varies slowly along its length."""

    across_um: float
    along_um: float
    columns: int
    rows: int
    angle_deg: float = 90
    """The nanofiber direction in the image, counterclockwise from the horizontal."""
    corner: tuple[int, int] = (0, 0)
    """(column, row) of the first pixel, relative to `origin_um`."""
    origin_um: tuple[float, float] = (0, 0)
    """The grid's origin in the image, as x, y."""

    @cached_property
    def _axes(self) -> FloatArray:
        """(2, 2): the image displacement in µm per column and per row."""
        sin = math.sin(math.radians(self.angle_deg))
        cos = math.cos(math.radians(self.angle_deg))
        return np.array([[sin * self.across_um, cos * self.across_um], [-cos * self.along_um, sin * self.along_um]])

    @cached_property
    def _inverse_axes(self) -> FloatArray:
        return np.linalg.inv(self._axes)

    def to_um(self, points: Points) -> Points:
        """Convert `points` (N, 2) from (column, row) to image coordinates in µm."""
        return np.asarray((points + self.corner + 0.5) @ self._axes + self.origin_um)

    def from_um(self, points: Points) -> Points:
        """Convert `points` (N, 2) from image coordinates in µm to (column, row)."""
        return np.asarray((points - self.origin_um) @ self._inverse_axes - self.corner - 0.5)

    def move_to(self, center_um: Points) -> "CropGrid":
        """Return the grid translated to have `center_um` (x, y) near its center, aligned to `ALIGNMENT_PX`."""
        corner = self.from_um(center_um) + self.corner - (self.columns / 2, self.rows / 2)
        left, top = (np.rint(corner / ALIGNMENT_PX).astype(int) * ALIGNMENT_PX).tolist()
        return replace(self, corner=(left, top))

    @property
    def box(self) -> Box:
        """The grid's pixels, relative to `origin_um`."""
        left, top = self.corner
        return Box(left, top, left + self.columns, top + self.rows)

    def resize_to(self, box: Box) -> "CropGrid":
        """Return the grid whose `box` is the given one."""
        columns, rows = box.size
        return replace(self, columns=columns, rows=rows, corner=(box.left, box.top))

    def expand_to_image(self, size_um: tuple[float, float]) -> "CropGrid":
        """Return the smallest grid that covers an image of `size_um` (width, height)."""
        corners = self.from_um(UNIT_SQUARE * size_um) + self.corner + 0.5
        left, top = np.floor(corners.min(0) + 1e-6).astype(int).tolist()
        right, bottom = np.ceil(corners.max(0) - 1e-6).astype(int).tolist()
        return self.resize_to(Box(left, top, right, bottom))

    def crop(self, image: GrayImage, pixel_um: float) -> GrayImage:
        """Resample `image` (H, W), of pixel size `pixel_um`, onto the grid, with zero padding."""
        supersampling = round(self.along_um / self.across_um)  # Square samples averaged per pixel.
        steps = self._axes / pixel_um / [[1], [supersampling]]
        origin_px = self.to_um(np.array([0, 0.5 / supersampling - 0.5])) / pixel_um - 0.5
        size = self.columns, self.rows * supersampling
        corners = origin_px + UNIT_SQUARE * size @ steps
        left, top = np.maximum(corners.min(0) - 3, 0).astype(int)
        right, bottom = np.maximum(corners.max(0) + 4, 0).astype(int)
        if not (source := image[top:bottom, left:right]).size:
            return np.zeros((self.rows, self.columns), np.float32)
        matrix = np.c_[steps.T, origin_px - (left, top)]
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        isotropic = cv2.warpAffine(source, matrix, size, flags=flags)
        return cv2.resize(isotropic, (self.columns, self.rows), interpolation=cv2.INTER_AREA)

    def create_ellipse(self, radius_um: float) -> Mask:
        """Return a structuring element that is a disk of `radius_um` in image coordinates."""
        size = [2 * round(radius_um / step) + 1 for step in (self.across_um, self.along_um)]
        return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, size)

    def rasterize(self, outlines: Iterable[Points], values: Iterable[int] | None = None) -> LabelImage:
        """Return a (rows, columns) image with `outlines` (µm) filled with their `values`, or with 1 by default."""
        labels = np.zeros((self.rows, self.columns), np.uint8 if values is None else np.int32)
        label_values = iter(values if values is not None else ())
        for outline in outlines:
            points = np.rint(self.from_um(outline) * 2**SUBPIXEL_BITS).astype(np.int32)
            cv2.fillPoly(labels, [points], int(next(label_values, 1)), shift=SUBPIXEL_BITS)
        return labels
