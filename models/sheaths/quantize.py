"""Give the shipped sheath model its int8 graph, which an x86 CPU runs about 1.5 times as fast.

    python models/sheaths/quantize.py

`benchmarks/sheath_accuracy.py` and `tests/culture/test_crops.py` must then show no loss.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from build import FIRST_SEED
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from myelinscope.culture.grids import CropGrid
from myelinscope.culture.model.loading import CROP_GEOMETRIES, open_culture_model
from myelinscope.culture.model.networks import CultureProbabilities, LateMaskUNet
from myelinscope.culture.model.weights import load_culture_network
from myelinscope.culture.training.examples import sample_patch, simulate_example
from myelinscope.models.manifest import INT8_GRAPH
from myelinscope.models.quantization import SIGNED, Activations, QuantizedConvolution, requantize
from myelinscope.models.weights import export_graph

CALIBRATION_FIELD_COUNT = 40
CALIBRATION_PATCH_PX = (192, 192)
SHEATH_INPUT_UNITS = [1 / 64] * 4 + [1 / 255] * 4
"""The first UNet's input is the marker's bytes divided by 64 and a binary mask, so it is quantized without loss."""

T = TypeVar("T")


class QuantizedDynUNet(nn.Module):
    """The int8 equivalent of a MONAI `DynUNet`, without its output layer. It maps integers to integers.

    Args:
        unet: The float network, in evaluation mode.
        examples: A batch of its input, for calibration. `output` holds the result.
    """

    def __init__(self, unet: Any, examples: Activations) -> None:
        super().__init__()

        def create_pair(block: Any, zero: int = 0) -> list[QuantizedConvolution]:
            return [
                QuantizedConvolution(block.conv1.conv, block.norm1),
                QuantizedConvolution(block.conv2.conv, block.norm2, zero),
            ]

        # Activations that are concatenated must share their zero point.
        self.encoders = [create_pair(block, SIGNED) for block in (unet.input_block, *unet.downsamples)]
        self.bottleneck = create_pair(unet.bottleneck)
        self.decoders = [
            [QuantizedConvolution(block.transp_conv.conv, zero=SIGNED), *create_pair(block.conv_block)]
            for block in unet.upsamples
        ]
        self.output = self._apply_layers(examples, QuantizedConvolution.calibrate, _concatenate_activations)

    def forward(self, integers: Tensor) -> Tensor:
        """Return the last block's output for the (B, channels, H, W) `integers`."""
        return self._apply_layers(integers, QuantizedConvolution.forward, _concatenate)

    def _apply_layers(self, value: T, run: Callable[[QuantizedConvolution, T], T], join: Callable[[T, T], T]) -> T:
        skips = []
        for first, second in self.encoders:
            skips.append(value := run(second, run(first, value)))
        value = run(self.bottleneck[1], run(self.bottleneck[0], value))
        for upsample, first, second in self.decoders:
            value = run(second, run(first, join(run(upsample, value), skips.pop())))
        return value


class FloatOutput(nn.Module):
    """A `convolution` from integers to floats, calibrated on `examples`."""

    def __init__(self, convolution: nn.Conv2d, examples: Activations) -> None:
        super().__init__()
        self.layer = QuantizedConvolution(convolution, zero=None)
        self.layer.calibrate(examples)

    def forward(self, integers: Tensor) -> Tensor:
        """Return the output for the (B, channels, H, W) `integers`."""
        return self.layer.forward(integers)


class Quantizer(nn.Module):
    """Converts floats to integers with the per-channel steps `unit` and the zero point `zero`."""

    def __init__(self, unit: Tensor, zero: int) -> None:
        super().__init__()
        self.unit = unit.view(1, -1, 1, 1)
        self.zero = zero

    def forward(self, values: Tensor) -> Tensor:
        """Return the integers for the (B, channels, H, W) `values`."""
        return requantize(values / self.unit, self.zero)

    def calibrate(self, values: Tensor) -> Activations:
        """Return `values` as the examples for the next layer."""
        return Activations(values, self(values), self.unit)


class QuantizedLateMaskUNet(LateMaskUNet):
    """The int8 equivalent of `network`, calibrated on the batch `pixels`. Its shared tensors keep their ONNX names."""

    def __init__(self, network: LateMaskUNet, pixels: Tensor) -> None:
        super().__init__()
        inputs = {}
        for unet in (network.sheaths, network.owner):
            unet.register_forward_pre_hook(lambda module, arguments: inputs.update({module: arguments[0].contiguous()}))
        network(pixels)
        self.image_quantizer = Quantizer(torch.tensor(SHEATH_INPUT_UNITS), 0)
        image = self.image_quantizer.calibrate(inputs[network.sheaths])
        self.sheaths = QuantizedDynUNet(network.sheaths, image)
        head = network.sheaths.output_block.conv.conv
        self.sheath_head = FloatOutput(_create_convolution(head.weight[:4], head.bias[:4]), self.sheaths.output)
        bridge_input = _concatenate_activations(self.sheaths.output, image)
        self.bridge = nn.Sequential(FloatOutput(_fuse_bridge(head, *network.bridge), bridge_input))
        quantizer = Quantizer(inputs[network.owner].abs().amax((0, 2, 3)) / 127, SIGNED)
        owner = QuantizedDynUNet(network.owner, quantizer.calibrate(inputs[network.owner]))
        self.owner = nn.Sequential(quantizer, owner, FloatOutput(network.owner.output_block.conv.conv, owner.output))

    def encode_image(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sheath logits and the shared features of `image`."""
        integers = self.image_quantizer(image)
        features = self.sheaths(integers)
        return self.sheath_head(features), self.bridge(_concatenate(features, integers))


def _fuse_bridge(head: nn.Conv2d, convolution: nn.Conv2d, norm: nn.BatchNorm2d) -> nn.Conv2d:
    """Return one convolution for the 1 × 1 `head` on the leading channels, then `convolution`, then `norm`."""
    bridge = fuse_conv_bn_eval(convolution, norm)
    on_features, on_image = bridge.weight.tensor_split([head.out_channels], 1)
    weight = _concatenate(torch.einsum("ofyx,fi->oiyx", on_features, head.weight[..., 0, 0]), on_image)
    return _create_convolution(weight, bridge.bias + torch.einsum("ofyx,f->o", on_features, head.bias))


def _create_convolution(weight: Tensor, bias: Tensor) -> nn.Conv2d:
    """Return a convolution whose stride is its kernel size."""
    convolution = nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2], weight.shape[2])
    convolution.load_state_dict({"weight": weight, "bias": bias})
    return convolution.requires_grad_(False)


def _concatenate(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first, second], 1)


def _concatenate_activations(first: Activations, second: Activations) -> Activations:
    return Activations(*map(_concatenate, first, second))


@torch.no_grad()
def add_int8_graph(model_directory: Path) -> None:
    """Calibrate on training patches, and write the int8 graph into `model_directory`."""
    model = open_culture_model(model_directory)
    grid = CropGrid(*CROP_GEOMETRIES[model.architecture])
    rng = np.random.default_rng(0)
    examples = (simulate_example(FIRST_SEED + index, grid) for index in range(CALIBRATION_FIELD_COUNT))
    pixels = np.stack([sample_patch(rng, example, CALIBRATION_PATCH_PX, 1)[0] for example in examples])
    quantized = QuantizedLateMaskUNet(load_culture_network(model), torch.from_numpy(pixels))
    export_graph(CultureProbabilities(quantized), 3, model_directory / INT8_GRAPH)


if __name__ == "__main__":
    add_int8_graph(Path(__file__).parent)
