"""The Muon optimizer (Jordan et al. 2024) for convolution kernels.

torch's own takes matrices only, and always computes in bfloat16: on a CPU without that, half of a batch's time.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

MOMENTUM, WEIGHT_DECAY = 0.95, 0.05
QUINTIC, ITERATIONS = (3.4445, -4.775, 2.0315), 5
"""The Newton–Schulz polynomial, and the iterations after which every singular value is about 1."""
ADAM_RMS = 0.2
"""The usual size of AdamW's steps, so that one learning rate serves both."""


class Muon(torch.optim.Optimizer):
    """Steps along a kernel's smoothed gradient, with all of its singular values made equal."""

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        super().__init__(kernels, {"lr": 1e-3})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every kernel once."""
        (group,) = self.param_groups
        # Kernels with equally many rows form one batch, since on a GPU each call costs more than its arithmetic.
        for _, batch in groupby(sorted(group["params"], key=len), len):
            kernels = list(batch)
            gradients = []
            for kernel in kernels:
                state = self.state[kernel]
                if not state:
                    state["mean"] = torch.zeros_like(kernel)
                gradient = kernel.grad.lerp(state["mean"].lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM)
                gradients.append(gradient.flatten(1).T)
            steps = _orthogonalize(pad_sequence(gradients, batch_first=True).mT)
            for kernel, gradient, step in zip(kernels, gradients, steps, strict=True):
                kernel.mul_(1 - group["lr"] * WEIGHT_DECAY)
                size = group["lr"] * ADAM_RMS * max(gradient.shape) ** 0.5
                kernel.sub_(step[:, : len(gradient)].reshape(kernel.shape), alpha=size)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Return the (B, M, N) `matrices` with singular values of about 1. Columns of zeros do not affect the others."""
    linear, cubic, quintic = QUINTIC
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices
