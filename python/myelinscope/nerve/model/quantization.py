"""Post-training quantization of an `InstanceUNet` to int8, which an x86 CPU runs about twice as fast."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from myelinscope.models.quantization import (
    SIGNED,
    Activations,
    QuantizedConvolution,
    compute_unit,
    quantize_probabilities,
    requantize,
)
from myelinscope.nerve.model.networks import MAX_INPUT, InstanceUNet

INPUT_UNIT = MAX_INPUT / 127
MIN_RANGE = 1.5
"""Headroom for content that the examples lack, such as bubbles on glass. At 0.3 the error there is twice as large."""

T = TypeVar("T")


class QuantizedUNet(nn.Module):
    """The int8 equivalent of `Probabilities(network)`, for export to ONNX.

    Args:
        network: The float network, in evaluation mode.
        examples: (B, 1, H, W) gray bytes for calibration, which cover every expected kind of image.
    """

    def __init__(self, network: InstanceUNet, examples: Tensor) -> None:
        super().__init__()
        self.fold = network.fold
        self.normalize_input = network.normalize_input
        self.encoders = [_create_layers(block) for block in (network.stem, *network.encoders)]
        self.decoders = [
            (QuantizedConvolution(projection, None, SIGNED, MIN_RANGE), _SkipAddition(), _create_layers(block))
            for projection, block in zip(network.projections, network.decoders, strict=True)
        ]
        self.head = QuantizedConvolution(network.head, zero=None)
        with torch.no_grad():
            normalized = self.normalize_input(examples)
            unit = torch.full_like(normalized[:1, :, :1, :1], INPUT_UNIT)
            inputs = Activations(normalized, requantize(normalized, SIGNED, INPUT_UNIT), unit)
            self._apply_layers(inputs, lambda layer, *values: layer.calibrate(*values))

    def forward(self, gray: Tensor) -> Tensor:
        """Return the (B, 4, H, W) bytes of `Output` for (B, 1, H, W) `gray` bytes."""
        inputs = requantize(self.normalize_input(gray, _approximate_log), SIGNED, INPUT_UNIT)
        logits = self._apply_layers(inputs, lambda layer, *values: layer.forward(*values))
        return functional.pixel_shuffle(quantize_probabilities(logits.sigmoid()), self.fold)

    def _apply_layers(self, value: T, run: Callable[..., T]) -> T:
        """Traverse the network from its input `value`. `run(layer, *inputs)` returns a layer's output."""
        skips = []
        for layers in self.encoders:
            for layer in layers:
                value = run(layer, value)
            skips.append(value)
        skips.pop()
        for projection, addition, layers in reversed(self.decoders):
            value = run(addition, skips.pop(), run(projection, value))
            for layer in layers:
                value = run(layer, value)
        return run(self.head, value)


def _approximate_log(values: Tensor) -> Tensor:
    """Return the logarithm within 0.01 for `values` from 0.05 to 20. OpenVINO vectorizes Sqrt, but not Log."""
    return 32 - 64 / (values.sqrt().sqrt().sqrt().sqrt() + 1)


def _create_layers(block: Any) -> list[QuantizedConvolution]:
    """Return a layer for each convolution, batch normalization and ReLU of the sequential `block`."""
    return [
        QuantizedConvolution(convolution, norm, 0, MIN_RANGE)
        for convolution, norm in zip(block[::3], block[1::3], strict=True)
    ]


class _SkipAddition:
    """The sum of a skip connection and the upsampled output of the level below it."""

    def calibrate(self, skip: Activations, coarse: Activations) -> Activations:
        """Choose the factors that convert both summands to the unit of their sum."""
        exact = skip.exact + functional.interpolate(coarse.exact, scale_factor=2)
        unit = compute_unit(exact, SIGNED, MIN_RANGE)
        self.skip_factor = skip.unit / unit
        self.coarse_factor = coarse.unit / unit
        return Activations(exact, self.forward(skip.integers, coarse.integers), unit)

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        """Return the sum as integers."""
        upsampled = functional.interpolate(coarse, scale_factor=2)
        return requantize(skip * self.skip_factor + upsampled * self.coarse_factor, SIGNED)
