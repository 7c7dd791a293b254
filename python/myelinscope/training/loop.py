"""The training loop."""

import io
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from myelinscope.errors import MyelinscopeError
from myelinscope.io.files import write_file
from myelinscope.training.config import OptimizerConfig
from myelinscope.training.muon import Muon

CHECKPOINT_STEPS = 250


def fit(
    network: nn.Module,
    compute_loss: Callable[[np.random.Generator], Tensor],
    config: OptimizerConfig,
    steps: int,
    checkpoint: Path,
    seed: int = 0,
    device: str = "cpu",
    progress: bool | Callable[[float], object] = False,
) -> None:
    """Train `network` in place, resuming from `checkpoint` if it exists.

    Args:
        network: is left on `device`, in evaluation mode.
        compute_loss: samples a batch and returns its loss. Its generator, and torch's, are seeded for each step.
        config: the optimizer and its learning rate.
        steps: the number of batches in the whole run.
        checkpoint: the file that holds the run's state.
        seed: selects the sequence of batches.
        device: torch's name for it.
        progress: whether to show a progress bar, or a callback that receives the completed fraction.
    """
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizers = _create_optimizers(network, config)
    start = _load_checkpoint(checkpoint, network, optimizers, device) if checkpoint.exists() else 0
    network.train()
    bar = tqdm(range(start, steps), "training", steps, initial=start, disable=progress is not True, mininterval=2)
    losses = []
    for step in bar:
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(rng.spawn(1)[0].integers(2**62))
        loss = compute_loss(rng)
        network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        schedule = min(1, (step + 1) / 50, 0.02 + (steps - step) / (0.7 * steps)) if config.anneal else 1
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = config.rate * schedule
            optimizer.step()
        losses.append(loss.detach())
        if callable(progress):
            progress((step + 1) / steps)
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == steps:
            mean_loss = torch.stack(losses).mean().item()  # Reading a loss waits for the GPU, so it is done only here.
            if not math.isfinite(mean_loss):
                raise MyelinscopeError(f"Training diverged by step {step + 1}. Try --device cpu, or --from-scratch.")
            losses.clear()
            bar.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)
            states = [optimizer.state_dict() for optimizer in optimizers]
            torch.save({"step": step + 1, "network": network.state_dict(), "optimizers": states}, saved := io.BytesIO())
            write_file(checkpoint, saved.getvalue())
    network.eval()


def _load_checkpoint(path: Path, network: nn.Module, optimizers: list[torch.optim.Optimizer], device: str) -> int:
    """Restore `network` and `optimizers`, and return the number of finished steps."""
    try:
        state = torch.load(path, device)
        network.load_state_dict(state["network"])
        for optimizer, optimizer_state in zip(optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        return int(state["step"])
    except Exception as error:  # Unpickling can raise anything.
        raise MyelinscopeError(f"{path} is damaged. Delete it to restart the training.") from error


def enable_mixed_precision(device: str) -> torch.autocast:
    """Return a context in which a network computes in bfloat16, if the device has that in hardware."""
    kind = device.partition(":")[0]
    on_cpu = kind == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(kind, torch.bfloat16, enabled=on_cpu or (kind == "cuda" and torch.cuda.is_bf16_supported()))


def _create_optimizers(network: nn.Module, config: OptimizerConfig) -> list[torch.optim.Optimizer]:
    if config.optimizer == "adam":
        return [torch.optim.Adam(network.parameters())]
    kernels = [p for p in network.parameters() if p.ndim in (2, 4) and min(p.shape[:2]) >= 16]
    others = [p for p in network.parameters() if not any(p is kernel for kernel in kernels)]
    return [Muon(kernels), torch.optim.AdamW(others, weight_decay=0)]
