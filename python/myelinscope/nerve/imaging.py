"""The imaging properties of a slide: blur, resolvable sheath thickness, stain strength and exposure."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import cv2
import numpy as np

from myelinscope.arrays import FloatArray, GrayImage, Mask, RgbImage
from myelinscope.geometry.region import Region
from myelinscope.geometry.rings import Rings
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.quality import compute_min_resolvable_thickness_um
from myelinscope.nerve.regions import assign_regions
from myelinscope.nerve.selection import compute_rejection_flags
from myelinscope.nerve.thickness import compute_rays

MIN_RESOLVED_PX = 2.0
"""The thinnest resolved sheath where the blur is unknown, as in a mask, and in results of format 1."""
STAIN_THICKNESS_QUANTILE = 0.75
"""Blur makes a thin sheath pale, so only those above this quantile of thickness show the stain's strength."""
EXPOSURE_QUANTILE = 0.99
SURROUNDINGS_PX = 3


class ImagingProperties(NamedTuple):
    """The columns of summary.csv that describe the image. NaN means unknown."""

    blur_um: float
    """The sigma of the Gaussian that gives a step edge the fibers' median edge width."""
    min_resolvable_thickness_um: float
    stain_strength: float
    """The median `sheath_absorbance` of the thickest sheaths."""
    exposure: float
    """The brightness of the brightest parts, usually glass, from 0 to 1."""


def measure_sheath_absorbances(axons: Rings, outers: Rings, gray: GrayImage) -> FloatArray:
    """Return (N,) log10 of the brightness of each axon or, if brighter, its surroundings, over that of its sheath.

    Args:
        axons: N outlines, in the pixels of `gray`.
        outers: The outer outlines of the same fibers.
        gray: (H, W) uint8, with dark myelin.
    """
    inner, outer = (np.sqrt(np.abs(rings.compute_area_and_centroid()[0]) / np.pi) for rings in (axons, outers))
    origins, normals = compute_rays(axons, 8)
    distances = np.stack([-inner / 2, (outer - inner) / 2, outer - inner + SURROUNDINGS_PX])
    points = (origins + normals * distances[..., None, None]).astype(int).clip(0, np.subtract(gray.shape[::-1], 1))
    axon, sheath, surroundings = np.median(gray[points[..., 1], points[..., 0]], axis=2).clip(1)
    return np.asarray(np.log10(np.maximum(axon, surroundings) / sheath))


def measure_exposure(thumbnail: RgbImage, is_imaged: Mask) -> float:
    """Return the brightness, from 0 to 1, of the brightest of the (H, W) `is_imaged` pixels of `thumbnail`."""
    values = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)[is_imaged]
    return float(np.quantile(values, EXPOSURE_QUANTILE)) / 255 if values.size else math.nan


def compute_imaging_properties(
    fibers: Fibers, regions: list[Region], rules: Mapping[str, float], pixel_um: float, exposure: float
) -> ImagingProperties:
    """Summarize the image over the fibers that the rules count, so that no review changes the result.

    Args:
        fibers: All detections.
        regions: The slide's regions.
        rules: The fixed rules of selection.
        pixel_um: The longer side of a level-0 pixel.
        exposure: The result of `measure_exposure`, or NaN.
    """
    region_labels = np.where(assign_regions(fibers.centers, regions) < 0, "", "inside")
    flags = compute_rejection_flags(cast(Any, SimpleNamespace(**fibers.columns, region=region_labels)), rules)
    is_measured = ~np.any(list(flags.values()), axis=0) & fibers.columns["has_axon"]
    edge_widths, thicknesses, absorbances = (
        fibers.columns[name][is_measured] for name in ("edge_width_um", "myelin_thickness_um", "sheath_absorbance")
    )
    blur_um = _compute_quantile(edge_widths, 0.5) / math.sqrt(2 * math.pi)
    min_thickness_um = (
        MIN_RESOLVED_PX * pixel_um if math.isnan(blur_um) else compute_min_resolvable_thickness_um(blur_um)
    )
    is_thick = thicknesses >= _compute_quantile(thicknesses, STAIN_THICKNESS_QUANTILE)
    return ImagingProperties(blur_um, min_thickness_um, _compute_quantile(absorbances[is_thick], 0.5), exposure)


def _compute_quantile(values: FloatArray, quantile: float) -> float:
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, quantile)) if finite.size else math.nan
