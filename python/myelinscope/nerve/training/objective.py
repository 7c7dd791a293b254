"""The loss of one training step."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from myelinscope.nerve.model.networks import InstanceUNet, Network
from myelinscope.nerve.model.preprocessing import build_network_input
from myelinscope.nerve.training.batches import Batch
from myelinscope.nerve.training.losses import compute_consistency_loss, compute_exact_loss, compute_tolerant_loss
from myelinscope.training.loop import enable_mixed_precision

PAIRED_WEIGHT = 0.8


def compute_logits(network: Network, gray: Tensor) -> Tensor:
    """Return the (B, C, H, W) float32 logits of (B, 1, H, W) bytes."""
    if not isinstance(network, InstanceUNet):
        inputs = [build_network_input(image, network.architecture) for image in gray[:, 0].cpu().numpy()]
        gray = torch.from_numpy(np.stack(inputs)).to(gray.device)
    with enable_mixed_precision(gray.device.type):
        folded = network(gray)
    return functional.pixel_shuffle(folded, network.fold).float().contiguous()


def compute_step_loss(network: Network, exact: Batch, paired: Batch | None = None) -> Tensor:
    """Return the loss of a batch with exact labels, and of a paired bright-field batch if there is one."""
    if paired is None:
        return compute_exact_loss(compute_logits(network, exact.gray), exact)
    logits = compute_logits(network, torch.cat([exact.gray, paired.gray]))
    exact_logits, paired_logits = torch.split(logits, [len(exact.gray), len(paired.gray)])
    paired_loss = compute_tolerant_loss(paired_logits, paired.planes)
    paired_loss = paired_loss + compute_consistency_loss(paired_logits, paired.planes)
    return compute_exact_loss(exact_logits, exact) + PAIRED_WEIGHT * paired_loss


def join_batches(batches: Sequence[Batch]) -> Batch:
    """Return `batches` as one."""
    return Batch(*(torch.cat(parts) for parts in zip(*batches, strict=True)))
