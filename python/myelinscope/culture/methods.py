"""Selection of the UNet or ridge method, and in-memory segmentation of a whole well."""

from collections import ChainMap
from collections.abc import Sequence
from functools import partial

from myelinscope.arrays import GrayImage
from myelinscope.culture.assignment import WellSegmentation, resolve_assignments
from myelinscope.culture.centerlines import CenterlineSegment
from myelinscope.culture.crops import SegmentationMethod, group_candidates, segment_cells
from myelinscope.culture.model.loading import open_culture_model
from myelinscope.culture.preprocessing import PreprocessedWell, preprocess_well
from myelinscope.culture.ridge import RIDGE_GRID, predict_ridge_maps
from myelinscope.culture.settings import SheathSettings
from myelinscope.culture.unet import load_unet_method
from myelinscope.models.manifest import Model


def load_method(settings: SheathSettings, model: Model | None = None) -> SegmentationMethod:
    """Return the method named by `settings.method`. `model` is the UNet; the default is the shipped one."""
    if settings.method == "ridge":
        return SegmentationMethod(RIDGE_GRID, partial(predict_ridge_maps, settings=settings))
    return load_unet_method(model or open_culture_model())


def find_sheaths(
    marker: GrayImage,
    nuclei: GrayImage,
    pixel_size_um: float | tuple[float, float],
    settings: SheathSettings | None = None,
    model: Model | None = None,
) -> WellSegmentation:
    """Segment each cell's sheaths in memory, on one core.

    `marker` and `nuclei` are raw (H, W) channels, and `pixel_size_um` is one value or (x, y). `settings` and `model`
    default to `SheathSettings()` and the shipped model.
    """
    settings = settings or SheathSettings()
    pixel_size_xy = pixel_size_um if isinstance(pixel_size_um, tuple) else (pixel_size_um, pixel_size_um)
    (well, normalized_marker) = preprocess_well(marker, nuclei, pixel_size_xy, settings)
    method = load_method(settings, model)
    groups = [segment_cells(well, normalized_marker, group, method, settings) for group in group_candidates(well)]
    return resolve_groups(well, groups, settings)


def resolve_groups(
    well: PreprocessedWell, groups: Sequence[dict[int, list[CenterlineSegment]]], settings: SheathSettings
) -> WellSegmentation:
    """Merge `groups`, the results of `segment_cells` for all candidates of `well`, and apply `settings`."""
    segments = ChainMap(*groups)
    return resolve_assignments(well, [segments[index] for index in well.candidates.tolist()], settings)
