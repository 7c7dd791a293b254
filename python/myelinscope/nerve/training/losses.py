"""What the nerve network is asked to learn.

`logits` is (B, C, H, W) throughout, in the order of `Output`, and `planes` is (B, 8, H, W) in that of `Plane`.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from myelinscope.nerve.model.outputs import MAX_EDGE_WIDTH_PX, Attribute, Output
from myelinscope.nerve.training.batches import Batch
from myelinscope.nerve.training.samples import UNIT_WEIGHT, Plane

BORDER_PX = 6
"""Fourier filters wrap around a patch's border, so this much of it is not learned from."""
RESOLVED_EDGE_WIDTH_PX = 4.5
"""Patches that are blurred more than this weigh less, since their labels could only be guessed."""
AREA_WINDOW_PX = 16
PEAK_WINDOW_PX = 8
CORE_WEIGHT = 2
AREA_WEIGHT = 1.5
MORPHOLOGY_WEIGHT = 0.8
ABNORMAL_WEIGHT = 3
"""Abnormal fibers are rare, so each counts as this many normal ones."""
EDGE_WIDTH_WEIGHT = 0.3
CONSISTENCY_AREA_WEIGHT = 1.5
CONSISTENCY_PEAK_WEIGHT = 1


def compute_exact_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Return the loss on patches whose labels are exact or come from EM. Only these teach a sheath's thickness."""
    weight = _get_weight(batch.planes) * (RESOLVED_EDGE_WIDTH_PX / batch.edge_width_px[:, None]).clamp(max=1) ** 2
    maps = logits[:, : Output.ATTRIBUTES]
    target = batch.planes[:, Plane.AXON : Plane.AXON + maps.shape[1]]
    # An outline that is a tenth of a pixel off everywhere costs little cross-entropy, yet it moves the g-ratio.
    area_error = _pool_areas((maps.sigmoid() - target) * weight).abs().mean()
    loss = _compute_cross_entropy(maps, target, weight) + AREA_WEIGHT * area_error
    if logits.shape[1] > Output.ATTRIBUTES:
        loss = loss + _compute_attribute_loss(logits[:, Output.ATTRIBUTES], batch, weight[:, 0])
    return loss


def compute_tolerant_loss(logits: Tensor, planes: Tensor) -> Tensor:
    """Return the loss on bright-field tracings and model labels, which teach only what is a fiber.

    Both follow the blur, so an outline costs nothing within a pixel of its label. The interior of an axon or a
    core has no such tolerance, or narrow ones would be lost.
    """
    maps = logits[:, : Output.ATTRIBUTES]
    target = planes[:, Plane.AXON : Plane.AXON + maps.shape[1]].contiguous(memory_format=torch.channels_last)
    low, high = (sign * functional.max_pool2d(sign * target, 3, 1, 1) for sign in (-1, 1))
    low = torch.where(
        (target > 0.9) & (torch.arange(maps.shape[1]) != Output.FIBER)[:, None, None].to(low.device), target, low
    )
    return _compute_cross_entropy(maps, maps.detach().sigmoid().clamp(low, high), _get_weight(planes))


def compute_consistency_loss(logits: Tensor, planes: Tensor) -> Tensor:
    """Return how far the degraded half of a paired batch differs from the sharp half, in its areas and its fibers.

    The sharp half gets no gradient: otherwise the two could agree by ignoring the image.
    """
    probabilities = logits[:, : Output.ATTRIBUTES].sigmoid() * (_get_weight(planes) > 0)
    sharp, degraded = probabilities.chunk(2)
    core = Output.CORE if logits.shape[1] > Output.CORE else Output.AXON
    peaks = functional.max_pool2d(probabilities[:, core], PEAK_WINDOW_PX).chunk(2)
    area_error = _pool_areas(sharp.detach() - degraded).abs().mean()
    peak_error = (peaks[0].detach() - peaks[1]).square().mean()
    return CONSISTENCY_AREA_WEIGHT * area_error + CONSISTENCY_PEAK_WEIGHT * peak_error


def _get_weight(planes: Tensor) -> Tensor:
    """Return the (B, 1, H, W) weights, 1 for an ordinary pixel."""
    inner = planes[:, Plane.WEIGHT, None, BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX]
    return functional.pad(inner * (255 / UNIT_WEIGHT), [BORDER_PX] * 4)


def _compute_cross_entropy(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(logits, target, weight, reduction="none").mean((0, 2, 3))
    return losses[: Output.CORE].sum() + CORE_WEIGHT * losses[Output.CORE :].sum()


def _pool_areas(coverage: Tensor) -> Tensor:
    """Return the mean coverage of axon and of myelin in each window."""
    axon, fiber = functional.avg_pool2d(coverage[:, : Output.CORE], AREA_WINDOW_PX).unbind(1)
    return torch.stack([axon, fiber - axon], 1)


def _compute_attribute_loss(logits: Tensor, batch: Batch, weight: Tensor) -> Tensor:
    """Return the loss of the (B, H, W) plane that interleaves the attributes, within the fibers' cores."""
    attributes = functional.pixel_unshuffle(logits[:, None], 2)
    planes = batch.planes[..., ::2, ::2]
    weight = weight[:, ::2, ::2] * planes[:, Plane.CORE]
    morphology = functional.binary_cross_entropy_with_logits(
        attributes[:, : Attribute.EDGE_WIDTH],
        planes[:, Plane.FOLDED : Plane.DEGENERATING + 1],
        (weight * planes[:, Plane.HAS_MORPHOLOGY])[:, None],
        pos_weight=logits.new_tensor(ABNORMAL_WEIGHT),
    )
    edge_width = (batch.edge_width_px.log() / math.log(MAX_EDGE_WIDTH_PX)).clamp(0, 1)
    edge_error = weight * (attributes[:, Attribute.EDGE_WIDTH].sigmoid() - edge_width).abs()
    return MORPHOLOGY_WEIGHT * morphology + EDGE_WIDTH_WEIGHT * edge_error.mean()
