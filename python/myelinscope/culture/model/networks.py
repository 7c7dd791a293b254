"""The masked-nucleus networks, in torch."""

from itertools import pairwise

import torch
from monai.networks.nets.dynunet import DynUNet
from torch import Tensor, nn
from torch.nn import functional


def _build_unet(input_channels: int, output_channels: int, filters: list[int]) -> DynUNet:
    strides = [2] * (len(filters) - 1)
    return DynUNet(
        2,
        input_channels,
        output_channels,
        [3] * len(filters),
        [1, *strides],
        strides,
        filters,
        norm_name="batch",
        act_name="relu",
    )


def _to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


class LateMaskUNet(nn.Module):
    """A UNet that segments all sheaths, and a second at quarter resolution that assigns them to a masked nucleus.

    In training, the first UNet runs once for all target nuclei of a patch.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sheaths = _build_unet(8, 16, [16, 32, 48])
        self.bridge = nn.Sequential(nn.Conv2d(24, 27, 2, 2, bias=False), nn.BatchNorm2d(27))
        self.owner = _build_unet(32, 4, [24, 32, 48, 48])

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return sheath logits and per-mask ownership logits for `pixels`, a batch of `encode_culture_input`."""
        batch_size, channel_count, rows, columns = pixels.shape
        image = _to_channels_last(
            functional.pixel_unshuffle(torch.cat([pixels[:, :1] / 64, pixels[:, 1:2].float()], 1), 2)
        )
        sheath_logits, shared = self.encode_image(image)
        masks = functional.avg_pool2d(pixels[:, 2:].float(), 4).flatten(0, 1)[:, None]
        shared = shared[:, None].expand(-1, channel_count - 2, -1, -1, -1).flatten(0, 1)
        ownership = self.owner(_to_channels_last(torch.cat([shared, _encode_positions(masks).to(shared.dtype)], 1)))
        # Each coarse pixel predicts its four columns separately: adjacent sheaths may belong to different cells.
        ownership = ownership.permute(0, 2, 3, 1).reshape(batch_size, channel_count - 2, rows // 4, 1, columns)
        return functional.pixel_shuffle(sheath_logits, 2), ownership.expand(-1, -1, -1, 4, -1).flatten(2, 3)

    def encode_image(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sheath logits (B, 4, H, W) and shared features (B, 27, H / 2, W / 2) of `image` (B, 8, H, W)."""
        features = self.sheaths(image)
        return features[:, :4], self.bridge(torch.cat([features, image.to(features.dtype)], 1))


def _encode_positions(masks: Tensor) -> Tensor:
    """Return each mask with a positional encoding of every pixel's offset from the mask's centroid."""
    ones = torch.ones_like(masks)
    weights = masks / masks.sum((2, 3), keepdim=True).clamp(min=1e-3)
    x = ones.cumsum(3) / 16
    y = ones.cumsum(2) / 8
    x, y = (coordinate - (coordinate * weights).sum((2, 3), keepdim=True) for coordinate in (x, y))
    distance = (x * x + y * y + 0.01).sqrt()
    return torch.cat([3 * masks, x / distance, y / distance, 2 * torch.exp(-distance), 2 * torch.exp(-x.abs())], 1)


class XuUNet(nn.Module):
    """The network of Xu et al. 2019: five 5 × 5 layers of stride 2 and 10 to 50 filters, mirrored, with skips."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Conv2d(input_channels, output_channels, 5, 2, 2)
            for input_channels, output_channels in pairwise([3, 10, 20, 30, 40, 50])
        )
        sizes = [(50, 40), (80, 30), (60, 20), (40, 10), (20, 10)]
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(input_channels, output_channels, 5, 2, 2, output_padding=1)
            for input_channels, output_channels in sizes
        )
        self.last = nn.Conv2d(10, 1, 1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of each mask's sheaths in `pixels` twice: as sheath logits and as ownership logits."""
        batch_size, channel_count, rows, columns = pixels.shape
        marker, nuclei = (pixels[:, channel : channel + 1].expand(-1, channel_count - 2, -1, -1) for channel in (0, 1))
        features = _to_channels_last(torch.stack([marker / 64, pixels[:, 2:].float(), nuclei.float()], 2).flatten(0, 1))
        skips = []
        for layer in self.down:
            skips.append(features := layer(features).relu())
        for layer, skip in zip(self.up, [*skips[-2::-1], None], strict=True):
            features = layer(features).relu()
            features = features if skip is None else torch.cat([features, skip], 1)
        logits = self.last(features).reshape(batch_size, channel_count - 2, rows, columns)
        return logits, logits


CULTURE_NETWORKS: dict[str, type[nn.Module]] = {"late-mask-unet": LateMaskUNet, "xu-unet": XuUNet}


class CultureProbabilities(nn.Module):
    """The inference wrapper, which converts logits to probabilities."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        """Return (1, 2, rows, columns): the sheath and ownership probabilities for `pixels` with one mask."""
        return torch.sigmoid(torch.cat(self.network(pixels), 1))
