"""From a network's output for one window to fibers with their attributes, for every architecture."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from myelinscope.arrays import Array, FloatArray, GrayImage, Mask
from myelinscope.geometry.box import Box
from myelinscope.geometry.rings import Rings
from myelinscope.models.manifest import Model
from myelinscope.nerve.core_instances import find_core_instances
from myelinscope.nerve.instances import NETWORK_THRESHOLDS, find_instances
from myelinscope.nerve.model.manifest import INSTANCE_ARCHITECTURE
from myelinscope.nerve.morphology import classify_morphology
from myelinscope.nerve.quality import measure_axon_contrasts, measure_edge_widths
from myelinscope.nerve.refinement import FEATURES_COLUMN
from myelinscope.nerve.sheath_profiles import describe_sheaths


class DetectedFibers(NamedTuple):
    """The arguments of `Fibers.from_outlines`, with outlines in the pixels of a window."""

    axons: Rings
    outers: Rings
    has_axon: Mask
    attributes: dict[str, Array]


def detect_fibers(
    planes: Array, gray: GrayImage, core_box: Box, model: Model, pixel_size_um: float, threshold: float | None = None
) -> DetectedFibers:
    """Return the fibers that are centered in `core_box`.

    Args:
        planes: The (C, H, W) bytes that the model's engine gave for `gray`.
        gray: (H, W) working pixels, with dark myelin.
        core_box: In the pixels of `gray`.
        model: The model.
        pixel_size_um: The size of a working pixel.
        threshold: A probability to use in place of the model's, keeping every detection however faint.
    """
    if model.architecture == INSTANCE_ARCHITECTURE:
        detections = find_core_instances(planes, core_box, threshold)
        axons, outers, has_axon = detections[:3]
        # Only simulated specimens teach degeneration, and a model without pale axons was fine-tuned without them.
        degenerating_probability = detections.degenerating_probability * model.pale_axons
        attributes = {
            "confidence": detections.confidence,
            "sheath_closure": np.full(len(outers), np.nan),
            "edge_width_um": detections.edge_width_px * pixel_size_um,
            "morphology": classify_morphology(axons, outers, has_axon, degenerating_probability),
        }
    else:
        thresholds = NETWORK_THRESHOLDS if threshold is None else replace(NETWORK_THRESHOLDS, min_confidence=0)
        axons, outers, confidence, closure = find_instances(
            planes[0], planes[1], core_box, thresholds, threshold or model.threshold
        )
        has_axon = np.ones(len(outers), bool)
        attributes = {"confidence": confidence, "sheath_closure": closure}
        if not model.has_thickness_network:
            attributes["edge_width_um"] = measure_edge_widths(axons, gray) * pixel_size_um

    def expand_to_fibers(values: FloatArray) -> FloatArray:
        expanded = np.full((len(outers), *values.shape[1:]), np.nan, values.dtype)
        expanded[has_axon] = values
        return expanded

    if model.pale_axons:
        attributes["axon_contrast"] = expand_to_fibers(measure_axon_contrasts(axons, outers.take(has_axon), gray))
    if model.has_thickness_network:
        attributes[FEATURES_COLUMN] = expand_to_fibers(
            describe_sheaths(axons, outers.take(has_axon), gray, pixel_size_um)
        )
    return DetectedFibers(axons, outers, has_axon, attributes)
