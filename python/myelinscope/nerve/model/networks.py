"""The networks, in torch."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from myelinscope.nerve.model.manifest import INSTANCE_ARCHITECTURE
from myelinscope.nerve.model.outputs import Output

CELL_PX = 16
NEIGHBORHOOD_CELLS = 5
MAX_INPUT = 4
MIN_HEAD_CHANNELS = 32


class Network(nn.Module):
    """Maps a batch from `build_network_input` to the logits of `Output`, with `fold`² pixels folded into channels."""

    architecture: str
    input_channels = 2
    fold = 1


def _create_convolutions(input_channels: int, channels: int, count: int, stride: int = 1) -> nn.Sequential:
    """Return `count` 3 × 3 convolutions with batch normalization and ReLU. The first has the `stride`."""
    layers: list[nn.Module] = []
    for _ in range(count):
        layers += [nn.Conv2d(input_channels, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()]
        input_channels = channels
        stride = 1
    return nn.Sequential(*layers)


class InstanceUNet(Network):
    """The default network, which separates whole fibers. Its skip connections are added, which halves the decoder.

    Args:
        filters: The channels of each of the five levels.
        depth: The convolutions in each level of the decoder. The encoder has one more.
    """

    architecture = INSTANCE_ARCHITECTURE
    input_channels = 1
    fold = 2

    def __init__(self, filters: Sequence[int] = (16, 32, 64, 96, 128), depth: int = 1) -> None:
        super().__init__()
        levels = list(pairwise(filters))
        head_channels = max(filters[0], MIN_HEAD_CHANNELS)
        self.stem = _create_convolutions(2 * self.fold**2, filters[0], depth + 1)
        self.encoders = nn.ModuleList(_create_convolutions(fine, coarse, depth + 1, 2) for fine, coarse in levels)
        self.projections = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in levels)
        self.decoders = nn.ModuleList(
            _create_convolutions(fine, fine if index else head_channels, depth)
            for index, fine in enumerate(filters[:-1])
        )
        self.head = nn.Conv2d(head_channels, len(Output) * self.fold**2, 1)

    def normalize_input(self, gray: Tensor, log: Callable[[Tensor], Tensor] = torch.log) -> Tensor:
        """Return the folded local contrast and absorbance of (B, 1, H, W) bytes.

        Both are relative to the 80 × 80 pixels around each pixel, so they depend on neither exposure nor tiling.
        `log` is the natural logarithm, or an approximation of it.
        """
        cell = CELL_PX // self.fold

        def compute_local_mean(values: Tensor) -> Tensor:
            cells = functional.avg_pool2d(values.mean(1, keepdim=True), cell)
            cells = functional.avg_pool2d(
                cells, NEIGHBORHOOD_CELLS, 1, NEIGHBORHOOD_CELLS // 2, count_include_pad=False
            )
            return torch.as_tensor(functional.interpolate(cells, scale_factor=cell, mode="bilinear"))

        folded = functional.pixel_unshuffle(gray, self.fold).float()
        ratio = folded / (compute_local_mean(folded) + 1)
        deviation = ratio - 1
        contrast = deviation / (1.5 * compute_local_mean(deviation.abs()) + 0.025)
        return torch.cat([contrast, 1.3 * log(ratio + 0.05)], 1).clamp(-MAX_INPUT, MAX_INPUT)

    def forward(self, gray: Tensor) -> Tensor:
        """Return the folded logits of `Output`."""
        features = self.stem(self.normalize_input(gray).contiguous(memory_format=torch.channels_last))
        skips = []
        for encoder in self.encoders:
            skips.append(features)
            features = encoder(features)
        for projection, decoder in zip(reversed(self.projections), reversed(self.decoders), strict=True):
            features = decoder(skips.pop() + functional.interpolate(projection(features), scale_factor=2))
        logits: Tensor = self.head(features)
        return logits


class FastUNet(Network):
    """The semantic network of format-1 models."""

    architecture = "fast-unet"
    fold = 2
    input_scale: Tensor

    def __init__(self) -> None:
        from monai.networks.nets.dynunet import DynUNet  # MONAI takes seconds to import.

        super().__init__()
        self.register_buffer("input_scale", 1 / torch.tensor([32] * 4 + [128] * 4).view(1, 8, 1, 1), persistent=False)
        self.unet = DynUNet(
            spatial_dims=2,
            in_channels=8,
            out_channels=8,
            kernel_size=[3] * 5,
            strides=[1, 2, 2, 2, 2],
            upsample_kernel_size=[2] * 4,
            filters=[16, 32, 64, 96, 96],
            norm_name="batch",
            act_name="relu",
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """Return folded logits of axon and fiber."""
        folded = functional.pixel_unshuffle(pixels, self.fold).contiguous(memory_format=torch.channels_last)
        logits: Tensor = self.unet((folded.float() - 128) * self.input_scale)
        return logits


class ThomsonUNet(Network):
    """The network of Thomson et al. 2023: six levels of 16 to 512 filters; background, myelin and axon."""

    architecture = "thomson-unet"

    def __init__(self) -> None:
        from monai.networks.nets.unet import UNet

        super().__init__()
        self.unet = UNet(2, 1, 3, (16, 32, 64, 128, 256, 512), (2,) * 5, num_res_units=2, norm="batch", act="prelu")

    def forward(self, pixels: Tensor) -> Tensor:
        """Return logits whose sigmoids are the softmax probabilities of axon, and of axon or myelin."""
        background, myelin, axon = self.unet(pixels[:, 1:] / 255).float().unbind(1)
        not_axon, fiber = (myelin + functional.softplus(other - myelin) for other in (background, axon))  # logaddexp
        return torch.stack([axon - not_axon, fiber - background], 1)


ARCHITECTURES: dict[str, type[Network]] = {
    network.architecture: network for network in (InstanceUNet, FastUNet, ThomsonUNet)
}


class Probabilities(nn.Module):
    """A network as it is run on slides: bytes in, and probabilities as bytes out."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        """Return (B, C, H, W). Unfolding comes last, when there are fewest bytes to move."""
        folded = (torch.sigmoid(self.network(pixels)) * 255).round().to(torch.uint8)
        return functional.pixel_shuffle(folded, self.network.fold)
