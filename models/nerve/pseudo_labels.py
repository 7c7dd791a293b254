"""Model-labelled samples: the fibers that a network finds consistently in the unlabelled training images."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from sources import (
    COUNTS_FILE,
    create_empty_sample,
    list_images,
    load_empty_sources,
    map_in_threads,
    open_mask,
    read_image,
    resize_image,
)
from torch import nn
from torch.nn import functional

from myelinscope.arrays import Array, GrayImage, Mask
from myelinscope.geometry.box import Box
from myelinscope.models.manifest import Model
from myelinscope.nerve.core_labels import label_fibers
from myelinscope.nerve.detection import detect_fibers
from myelinscope.nerve.model.engines import load_engine
from myelinscope.nerve.model.outputs import Output
from myelinscope.nerve.simulation.artifacts import sample_wrinkles
from myelinscope.nerve.simulation.canvas import OVERSAMPLING, REFERENCE_ABSORBANCE, Canvas, apply_blur
from myelinscope.nerve.training.sampler import Source
from myelinscope.nerve.training.samples import Plane, Sample, create_sample
from myelinscope.slides.tiles import STRIDE_PX

VIEW_ZOOMS = (1, 0.85, 1.2, 1, 1.1, 1.3, 0.92, 1)
"""One for each of the eight rotations and reflections of a square."""
MIN_CONFIDENCE = 0.7
MIN_PALE_CONFIDENCE = 0.66
MIN_MOUSE_CONFIDENCE = 0.85
MOUSE_VIEW_ZOOMS = (1, 0.8, 0.65)
MOUSE_CROP = np.s_[:900, :1200]
MIN_LABEL_G_RATIO = 0.33
"""A thicker sheath is often an outline error, so it stays unlabelled."""
REGENERATING_IMAGE = "22G-13_40X_23_0001"
MAX_BACKGROUND_PROBABILITY = 0.3
"""An area that is no confident fiber, and not below this either, stays unlabelled."""
MAX_WRINKLE_FRACTION = 0.4
WRINKLED_FIELD_PX = 320
NEGATIVE_FIELD_PX = 192
NEGATIVE_WEIGHT = 3


def draw_detections(model: Model, gray: GrayImage) -> Array:
    """Return the (3, H, W) bytes of axon, fiber and core for the fibers that `model` finds, with a border of zeros."""
    padded = np.pad(gray, [(STRIDE_PX, STRIDE_PX + -side % STRIDE_PX) for side in gray.shape], "symmetric")
    planes = load_engine(model)(padded)[:, STRIDE_PX:, STRIDE_PX:][:, : len(gray), : gray.shape[1]].copy()
    axons, outers, has_axon, attributes = detect_fibers(planes, gray, Box(0, 0, *gray.shape[::-1]), model, 1)
    labels = np.zeros(gray.shape, np.int32)
    for label, outer in enumerate(outers.split(), 1):
        cv2.fillPoly(labels, [(16 * (outer - 0.5)).astype(np.int32)], label, shift=4)
    labels *= planes[: Output.CORE].max(0) > 127
    confidence = np.interp(attributes["confidence"], (0.4, 0.6, 1), (0.5, MIN_CONFIDENCE, 1))
    areas = [np.abs(rings.compute_area_and_centroid()[0]) for rings in (axons, outers.take(has_axon))]
    confidence[np.flatnonzero(has_axon)[areas[0] < MIN_LABEL_G_RATIO**2 * areas[1]]] = 0.5
    core = create_sample(gray, labels > 0, labels)[..., Plane.CORE] * np.r_[0, confidence][labels]
    fiber = np.where(labels > 0, 255, np.minimum(planes[Output.FIBER], 127))
    return np.pad(np.array([planes[Output.AXON], fiber, core], np.uint8), [(0, 0), (1, 1), (1, 1)])


@torch.inference_mode()
def predict_with_augmentation(network: nn.Module, gray: GrayImage, zooms: Sequence[float]) -> Array:
    """Return the (3, H, W) bytes of axon, fiber and core, averaged over views, with a border of zeros."""
    image = torch.from_numpy(gray).to(next(network.parameters()).device).float()[None, None]
    total = image.new_zeros((1, Output.ATTRIBUTES, *gray.shape))
    for index, zoom in enumerate(zooms):
        flipped = [2] if index >= 4 else []
        view = image.flip(flipped).rot90(index, (2, 3))
        view = functional.interpolate(view, [round(zoom * side) for side in view.shape[2:]], mode="bicubic")
        rows, columns = view.shape[2:]
        padding = STRIDE_PX, STRIDE_PX + -columns % STRIDE_PX, STRIDE_PX, STRIDE_PX + -rows % STRIDE_PX
        logits = functional.pixel_shuffle(network(functional.pad(view.clamp(0, 255), padding, "reflect")), network.fold)
        maps = logits[:, : Output.ATTRIBUTES, STRIDE_PX : STRIDE_PX + rows, STRIDE_PX : STRIDE_PX + columns].sigmoid()
        total += functional.interpolate(maps.rot90(-index, (2, 3)).flip(flipped), gray.shape, mode="bilinear")
    return functional.pad(total[0] * (255 / len(zooms)), [1] * 4).round().byte().cpu().numpy()


def create_labeled_sample(
    gray: GrayImage,
    maps: Array,
    min_confidence: float = MIN_CONFIDENCE,
    count: float | None = None,
    is_usable: Mask | None = None,
    is_wrinkle: Mask | None = None,
) -> Sample:
    """Return a sample whose fibers are the confident detections in `maps`.

    With `count`, a person's count in which a cut fiber is half, just that many detections are fibers and the rest are
    background. So is a detection whose sheath is mostly `is_wrinkle`.
    """
    axon, fiber, core = maps
    seeds = label_fibers(core, fiber > 127)
    confidence = seeds.compute_maxima(core) / 255
    labels = np.maximum(seeds.labels, 0)[1:-1, 1:-1]
    is_axon = axon[1:-1, 1:-1] > 127
    is_false = np.zeros(len(confidence), bool)
    if is_wrinkle is not None:
        sheaths = labels[~is_axon]
        wrinkled, total = (np.bincount(sheaths, weights, len(confidence)) for weights in (is_wrinkle[~is_axon], None))
        is_false = wrinkled > MAX_WRINKLE_FRACTION * total
    if count is not None:
        is_cut = np.isin(np.arange(len(confidence)), np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]])
        order = 1 + np.lexsort((-seeds.areas[1:], -confidence[1:]))
        is_false[order[np.cumsum(1 - 0.5 * is_cut[order]) > count + 0.5]] = True
        min_confidence = 0
    is_false[0] = False
    is_fiber = (confidence >= min_confidence) & ~is_false
    is_fiber[0] = False
    fibers = labels * is_fiber[labels]
    is_uncertain = (fiber[1:-1, 1:-1] > 255 * MAX_BACKGROUND_PROBABILITY) & (fibers == 0) & ~is_false[labels]
    is_labeled = (cv2.dilate(open_mask(is_uncertain, 1).view(np.uint8), np.ones((5, 5))) == 0) | (fibers > 0)
    if is_wrinkle is not None:
        is_labeled |= is_wrinkle & ~open_mask(is_wrinkle, 5)
    return create_sample(gray, is_axon, fibers, is_labeled if is_usable is None else is_labeled & is_usable)


def add_wrinkles(sample: Sample, seed: int) -> Sample:
    """Return a labelled piece of `sample` with simulated wrinkles on it."""
    rng = np.random.default_rng(seed)
    side = WRINKLED_FIELD_PX
    corners = rng.integers(np.array(sample.shape[:2]) - side, size=(6, 2))
    pieces = (sample[y : y + side, x : x + side] for y, x in corners)
    piece = max(pieces, key=lambda piece: np.count_nonzero(piece[..., Plane.WEIGHT])).copy()
    canvas = Canvas.create_blank(rng, side * OVERSAMPLING, rng.uniform(0.1, 0.14))
    canvas.fiber_labels[:] = resize_image(piece[..., Plane.FIBER], OVERSAMPLING) > 127
    transmittance = apply_blur(np.exp(-REFERENCE_ABSORBANCE * sample_wrinkles(canvas)), rng.uniform(0.8, 2.4))
    piece[..., Plane.IMAGE] = (piece[..., Plane.IMAGE] * resize_image(transmittance, 1 / OVERSAMPLING)).clip(0, 255)
    return piece


def label_healthy_images(model: Model, image_directory: Path, traced: list[Sample]) -> list[Source]:
    """Return the unlabelled images as `model` sees them, and some of those and of `traced` with wrinkles added."""
    counts = pd.read_csv(image_directory / COUNTS_FILE).set_index("file").manual

    def label_image(path: Path) -> Sample:
        gray = read_image(path)
        maps = draw_detections(model, gray)
        if path.parent.name == "section":
            return create_labeled_sample(
                gray, maps, is_usable=read_image(path, "usable"), is_wrinkle=read_image(path, "wrinkles")
            )
        return create_labeled_sample(gray, maps, count=counts.get(f"{path.stem}.png"))

    section, optic, misc, rabbit = (
        [label_image(path) for path in list_images(image_directory, name) if path.stem != REGENERATING_IMAGE]
        for name in ("section", "rat_optic_counts", "misc_unlabelled", "rabbit_tb_unlabelled")
    )
    bases = (section * 6 + traced + rabbit[:3]) * 16
    return [
        Source(section, 0.2),
        Source(optic, 0.15),
        Source(misc, 0.025),
        Source(rabbit, 0.07),
        Source(map_in_threads(add_wrinkles, bases, range(len(bases))), 0.08),
    ]


def label_diseased_images(network: nn.Module, image_directory: Path) -> list[Source]:
    """Return the regenerating field and half of the mouse images as an instance `network` sees them."""

    def label_image(gray: GrayImage, zooms: Sequence[float], min_confidence: float) -> Sample:
        return create_labeled_sample(gray, predict_with_augmentation(network, gray, zooms), min_confidence)

    regenerating = read_image(image_directory / f"rabbit_tb_unlabelled/{REGENERATING_IMAGE}.jpg")
    mouse = [read_image(path)[MOUSE_CROP].copy() for path in list_images(image_directory, "mouse_unlabelled")[::2]]
    return [
        Source([label_image(regenerating, VIEW_ZOOMS, MIN_PALE_CONFIDENCE)], 0.07),
        Source([label_image(gray, MOUSE_VIEW_ZOOMS, MIN_MOUSE_CONFIDENCE) for gray in mouse], 0.07, (0.45, 1.3)),
    ]


def find_hard_negatives(network: nn.Module, image_directory: Path) -> Source:
    """Return fields without fibers, each centered on something that an instance `network` takes for one."""
    section = image_directory / "section/section.jpg"
    samples = [
        create_empty_sample(read_image(section), ~read_image(section, "fascicle")),
        *(sample for source in load_empty_sources(image_directory)[1:] for sample in source.samples),
    ]
    fields = []
    radius = NEGATIVE_FIELD_PX // 2
    for sample in samples:
        _, fiber, core = predict_with_augmentation(network, sample[..., Plane.IMAGE].copy(), (1,))
        seeds = label_fibers(core, fiber > 127)
        centers = seeds.centroids[1:].astype(int) - 1
        centers = centers[sample[centers[:, 1], centers[:, 0], Plane.WEIGHT] > 0]
        sample[..., Plane.WEIGHT] *= NEGATIVE_WEIGHT
        corners = (centers - radius).clip(0, np.array(sample.shape[1::-1]) - 2 * radius)
        corners = corners[np.unique(corners // (radius // 2), axis=0, return_index=True)[1]]
        fields += [sample[y : y + 2 * radius, x : x + 2 * radius].copy() for x, y in corners]
    return Source(fields, 0.16)
