"""Correction of detected outlines for the blur, by a model's thickness network."""

import math

import numpy as np

from myelinscope.arrays import FloatArray, Indices
from myelinscope.geometry.rings import Rings
from myelinscope.models.manifest import THICKNESS_WEIGHTS, Model
from myelinscope.nerve.fibers import ATTRIBUTE_DEFAULTS, Fibers
from myelinscope.nerve.selection import MIN_CONFIDENCE
from myelinscope.nerve.sheath_profiles import measure_profile_widths
from myelinscope.parallel.threads import map_in_threads

FEATURES_COLUMN = "sheath_features"
"""Holds each fiber's row of `describe_sheaths` from its detection until its refinement."""
MIN_DIRECT_WIDTH_PX = 6.5
"""A wider edge is measured directly, since near sharp neighbors the network underestimates it."""
CHUNK_FIBER_COUNT = 1500
"""The outlines of this many fibers fit in the CPU's cache."""
MIN_THICKNESS_PX = 0.25
MAX_AXON_SHRINKAGE = 0.4
"""As a fraction of twice the axon's area over its perimeter, which is a circle's radius."""


def refine_fibers(
    fibers: Fibers,
    model: Model,
    pixel_size_um: tuple[float, float],
    scale: tuple[float, float],
    size_px: tuple[int, int],
) -> Fibers:
    """Return `fibers` with corrected outlines, measures and edge widths; unchanged if they have no features.

    Args:
        fibers: All those of one slide, since each is corrected in the context of its neighbors.
        model: The model that detected them.
        pixel_size_um: Width and height of a level-0 pixel.
        scale: Level-0 pixels per working pixel.
        size_px: Width and height of the slide.
    """
    columns = dict(fibers.columns)
    features = columns.pop(FEATURES_COLUMN, None)
    has_axon = columns["has_axon"]
    if features is None or not has_axon.any():
        return Fibers(fibers.axons, fibers.outers, columns)
    # Imported here, so that only the one worker that refines a slide loads SciPy.
    from myelinscope.nerve.model.thickness_network import build_averaging_matrix, run_thickness_network

    is_context = ((columns["confidence"] >= MIN_CONFIDENCE) & ~columns["on_border"])[has_axon]
    averaging = build_averaging_matrix(fibers.centers[has_axon] * pixel_size_um, is_context | ~is_context.any())
    features = features[has_axon]
    with np.load(model.directory / THICKNESS_WEIGHTS) as stacked:
        members = [dict(zip(stacked, arrays, strict=True)) for arrays in zip(*stacked.values(), strict=True)]
    outputs = np.mean(map_in_threads(lambda weights: run_thickness_network(weights, features, averaging), members), 0)

    profile_widths_px = measure_profile_widths(features)
    edge_widths_px = np.maximum(np.exp(outputs[:, 2]), profile_widths_px * (profile_widths_px > MIN_DIRECT_WIDTH_PX))

    working_pixel_um = math.sqrt(math.prod(pixel_size_um) * math.prod(scale))
    axon_area, axon_perimeter, myelin_area, fiber_perimeter = (
        columns[name][has_axon]
        for name in ("axon_area_um2", "axon_perimeter_um", "myelin_area_um2", "fiber_perimeter_um")
    )
    axon_offsets = np.zeros(len(fibers))
    axon_offsets[has_axon] = np.maximum(
        outputs[:, 0], -MAX_AXON_SHRINKAGE * 2 * axon_area / axon_perimeter / working_pixel_um
    )
    thickness_px = 2 * myelin_area / (axon_perimeter + fiber_perimeter) / working_pixel_um
    outer_offsets = np.zeros(len(fibers))
    outer_offsets[has_axon] = np.maximum(outputs[:, 1], axon_offsets[has_axon] - thickness_px + MIN_THICKNESS_PX)
    attributes = {name: columns[name] for name in (*ATTRIBUTE_DEFAULTS, "on_border")}
    attributes["edge_width_um"] = np.full(len(fibers), np.nan)
    attributes["edge_width_um"][has_axon] = edge_widths_px * working_pixel_um

    def offset_and_measure(rows: Indices) -> Fibers:
        axon_rows = rows[has_axon[rows]]
        axons = _offset_rings(fibers.axons.take(axon_rows), axon_offsets[axon_rows], scale)
        outers = _offset_rings(fibers.outers.take(rows), outer_offsets[rows], scale)
        chunk_attributes = {name: values[rows] for name, values in attributes.items()}
        return Fibers.from_outlines(axons, outers, pixel_size_um, size_px, has_axon[rows], **chunk_attributes)

    chunks = np.array_split(np.arange(len(fibers)), math.ceil(len(fibers) / CHUNK_FIBER_COUNT))
    return Fibers.concatenate(map_in_threads(offset_and_measure, chunks))


def _offset_rings(rings: Rings, offsets_px: FloatArray, scale: tuple[float, float]) -> Rings:
    """Return `rings`, in level-0 pixels, each moved outward by its offset in working pixels."""
    points = rings.points / scale
    # Tangents over four edges keep a sharp corner from turning into a loop.
    following, preceding = rings.get_next_values(points), rings.get_previous_values(points)
    normals = (rings.get_next_values(following) - rings.get_previous_values(preceding))[:, ::-1] * (1, -1)
    signs = np.sign(rings.compute_area_and_centroid()[0])
    steps = rings.repeat_per_point(offsets_px * signs) / np.maximum(np.hypot(*normals.T), 1e-9)
    return rings.replace_points((points + normals * steps[:, None]) * scale)
