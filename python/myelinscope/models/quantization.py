"""Layers for post-training quantization to int8, which export to ONNX's QuantizeLinear and DequantizeLinear."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

MAX_WEIGHT = 63
"""A CPU without VNNI adds two products of a byte and a weight in 16 bits, which a larger weight could overflow."""
SIGNED = 128
"""The zero point of a signed activation."""
MIN_RANGE = 0.3
"""As a fraction of its layer's median: a channel that is quiet on the examples may not be so on another lab's slide."""
CLIPPED_FRACTION = 1e-5
"""The fraction of a channel's values that may overflow. Room for them all would leave faint images too few levels."""
SAMPLES_ACROSS = 16
DAMPING = 0.01


class Activations(NamedTuple):
    """A layer's output for the examples."""

    exact: Tensor
    integers: Tensor
    unit: Tensor
    """What 1 stands for in each channel, as (1, channels, 1, 1)."""


class QuantizedConvolution:
    """A convolution from integers to integers. Call `calibrate` once before `forward`.

    Args:
        convolution: A `Conv2d`, or a `ConvTranspose2d` whose kernel size equals its stride.
        norm: The batch normalization that follows it, if any. It implies a ReLU.
        zero: The zero point of the output: 0, `SIGNED`, or None for float logits.
        min_range: As in `compute_unit`.
    """

    def __init__(self, convolution: Any, norm: Any = None, zero: int | None = 0, min_range: float = MIN_RANGE) -> None:
        self.min_range = min_range
        self.convolution = convolution
        self.zero = zero
        self.is_rectified = norm is not None
        self.output_axis = int(convolution.transposed)
        self.weights = convolution.weight
        self.bias = convolution.bias
        if norm is not None:
            statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            self.weights, self.bias = fuse_conv_bn_weights(self.weights, self.bias, *statistics)

    def calibrate(self, previous: Activations) -> Activations:
        """Round the weights, and scale them so that each channel of the output for `previous` fills its byte."""
        sums = self._convolve(previous.exact, self.weights, self.bias)
        exact = sums.relu() if self.is_rectified else sums
        unit = (
            torch.ones_like(sums[:1, :, :1, :1])
            if self.zero is None
            else compute_unit(exact, self.zero, self.min_range)
        )
        scaled = self.weights.transpose(0, self.output_axis) * previous.unit / unit.transpose(0, 1)
        self.steps = scaled.abs().amax((1, 2, 3)).clamp(min=1e-12) / MAX_WEIGHT
        scaled /= self.steps.view(-1, 1, 1, 1)
        stride = max(sums.shape[-1] // SAMPLES_ACROSS, 1)
        if self.convolution.transposed:  # Each output pixel depends on a single input pixel.
            inputs = functional.unfold(previous.integers, 1, stride=stride)
            rounded = _round_together(scaled.permute(0, 2, 3, 1), inputs).permute(3, 0, 1, 2)
        else:
            rounded = _round_together(scaled, functional.unfold(previous.integers, scaled.shape[2:], stride=stride))
        self.bytes = rounded.to(torch.int8).contiguous()
        # The bias also absorbs the mean error. That of logits matters only where they are near 0, on outlines.
        error = sums / unit - self._convolve(previous.integers, self._dequantize_weights(), None)
        weight = sums.sigmoid() * (-sums).sigmoid() if self.zero is None else (sums > 0) | (not self.is_rectified)
        weight = weight + 1e-9
        self.offset = (weight * error).sum((0, 2, 3)) / weight.sum((0, 2, 3))
        return Activations(exact, self.forward(previous.integers), unit)

    def forward(self, integers: Tensor) -> Tensor:
        """Return the layer's output for the (B, channels, H, W) `integers`, which are held as floats."""
        if self.convolution.transposed:  # Without AVX-512, OpenVINO runs a transposed convolution in float.
            factor = self.convolution.stride[0]
            weights = self.bytes.permute(1, 2, 3, 0).flatten(0, 2)[..., None, None]
            steps, offset = (values.repeat_interleave(factor**2) for values in (self.steps, self.offset))
            sums = functional.conv2d(integers, _dequantize(weights, steps, 0, 0), offset)
            return functional.pixel_shuffle(self._activate(sums), factor)
        return self._activate(self._convolve(integers, self._dequantize_weights(), self.offset))

    def _activate(self, sums: Tensor) -> Tensor:
        if self.zero is None:
            return sums
        return requantize(sums.relu() if self.is_rectified and self.zero else sums, self.zero)  # 0 saturates anyway.

    def _dequantize_weights(self) -> Tensor:
        return _dequantize(self.bytes, self.steps, 0, self.output_axis)

    def _convolve(self, values: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        convolve = functional.conv_transpose2d if self.convolution.transposed else functional.conv2d
        return convolve(values, weights, bias, self.convolution.stride, self.convolution.padding)


def quantize_probabilities(probabilities: Tensor) -> Tensor:
    """Return `probabilities`, from 0 to 1, as bytes."""
    return _quantize(probabilities, torch.tensor(1 / 255), 0)


def compute_unit(values: Tensor, zero: int, min_range: float) -> Tensor:
    """Return the (1, channels, 1, 1) quantization steps with which `values` fill a byte with the zero point `zero`.

    No channel's range is less than `min_range` times the median of them all.
    """
    magnitudes = values.abs().transpose(0, 1).flatten(1)
    ranges = magnitudes.topk(1 + int(CLIPPED_FRACTION * magnitudes.shape[1])).values[:, -1]
    return ranges.clamp(min=min_range * float(ranges.median()) + 1e-6).view(1, -1, 1, 1) / (255 - zero)


def requantize(values: Tensor, zero: int, step: float = 1.0) -> Tensor:
    """Return `values` / `step`, rounded and saturated as a byte with the zero point `zero` is."""
    return _dequantize(_quantize(values, torch.tensor(step), zero), torch.tensor(1.0), zero, 1)


def _round_together(weights: Tensor, inputs: Tensor) -> Tensor:
    """Round weights one input at a time, letting later ones make up for each error (Frantar et al. 2023, GPTQ).

    `inputs` is (examples, inputs, positions). Plain rounding can move the mean g-ratio by 0.006.
    """
    covariance = torch.cov(inputs.transpose(0, 1).flatten(1)).double()
    covariance.diagonal().add_(DAMPING * float(covariance.diagonal().mean()) + 1e-6)
    factor = torch.linalg.cholesky(covariance.inverse(), upper=True).float()
    rows = weights.reshape(-1, len(factor)).T.clone(memory_format=torch.contiguous_format)
    for index, row in enumerate(rows):
        error = row - row.round().clamp(-MAX_WEIGHT, MAX_WEIGHT)
        rows[index:].addr_(factor[index, index:] / factor[index, index], error, alpha=-1)
    return rows.round().T.reshape(weights.shape)


class _Dequantize(torch.autograd.Function):
    """ONNX's DequantizeLinear."""

    @staticmethod
    def forward(context: Any, values: Tensor, steps: Tensor, zero: int, axis: int) -> Tensor:
        return (values.float() - zero) * steps.view([-1 if side == axis else 1 for side in range(4)])

    @staticmethod
    def symbolic(graph: Any, values: Any, steps: Any, zero: int, axis: int) -> Any:
        return graph.op("DequantizeLinear", values, steps, *_create_zero_point(graph, zero), axis_i=axis)


class _Quantize(torch.autograd.Function):
    """ONNX's QuantizeLinear, which an engine does within the layer before."""

    @staticmethod
    def forward(context: Any, values: Tensor, step: Tensor, zero: int) -> Tensor:
        return ((values / step).round() + zero).clamp(0, 255).byte()

    @staticmethod
    def symbolic(graph: Any, values: Any, step: Any, zero: int) -> Any:
        return graph.op("QuantizeLinear", values, step, *_create_zero_point(graph, zero))


_dequantize: Callable[..., Tensor] = _Dequantize.apply
_quantize: Callable[..., Tensor] = _Quantize.apply


def _create_zero_point(graph: Any, zero: int) -> list[Any]:
    """Leave out what can be, since each node adds to the time that every worker takes to compile the graph."""
    return [graph.op("Constant", value_t=torch.tensor(zero).byte())] if zero else []
