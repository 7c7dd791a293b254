"""The batches of the shipped model's training."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sources
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from myelinscope.nerve.simulation.canvas import OVERSAMPLING
from myelinscope.nerve.simulation.specimens import (
    SPECIMEN_PX,
    simulate_large_fibers,
    simulate_micrograph,
    simulate_specimen,
)
from myelinscope.nerve.training.batches import Batch, sample_micrograph_batch, sample_paired_batch
from myelinscope.nerve.training.camera import capture_images, wrap_digital_images
from myelinscope.nerve.training.losses import BORDER_PX
from myelinscope.nerve.training.microscope import Images, render_images, sample_microscopes
from myelinscope.nerve.training.objective import join_batches
from myelinscope.nerve.training.sampler import PatchSampler, Source
from myelinscope.nerve.training.samples import Plane, Sample, convert_canvas, resize_sample


class Layout(NamedTuple):
    """The patches of one batch, beside which it has one simulated patch without optics."""

    patch_px: int
    rendered_count: int
    micrograph_count: int
    pair_count: int
    large_fiber_probability: float


SMALL_LAYOUT = Layout(160, 3, 3, 3, 0.35)
LARGE_LAYOUT = Layout(256, 1, 1, 1, 0.7)
LARGE_LAYOUT_PROBABILITY = 0.25
POOL_SIZE = 400
RENEWAL_PROBABILITY = 1 / 20
"""Simulating and rendering a specimen costs more than a batch, so each is cropped and photographed many times."""
EM_SPECIMEN_PROBABILITY = 0.2
MICROGRAPH_PROBABILITY = 0.7
LARGE_FIBER_SAMPLE_COUNT = 90


def convert_to_intensity(sample: Sample) -> Sample:
    """Return a sample of amplitude transmittance as an image without optics."""
    image = sample.copy()
    image[..., Plane.IMAGE] = np.rint(sample[..., Plane.IMAGE].astype(np.float32) ** 2 / 255)
    return image


def create_sharp_sample(sample: Sample) -> Sample:
    """Return an oversampled specimen as an image without optics, at the working resolution."""
    return resize_sample(convert_to_intensity(sample), 1 / OVERSAMPLING)


def render_specimen(sampler: PatchSampler, pixel_size_um: float, side_px: int) -> tuple[Images, Tensor, float]:
    """Return one patch through a random microscope, its (8, H, W) planes, and the size of its pixels.

    `pixel_size_um` is that of the sampler's samples.
    """
    planes, _, zoom = sampler.sample_patches(1, side_px * OVERSAMPLING)
    camera_pixel_um = pixel_size_um * OVERSAMPLING / zoom
    images = render_images(planes[:, Plane.IMAGE], sample_microscopes(camera_pixel_um[:, None, None]))
    return images, functional.avg_pool2d(planes, OVERSAMPLING)[0], float(camera_pixel_um)


def create_specimen_sampler(specimen: Sample, device: str = "cpu") -> PatchSampler:
    """Return a sampler of one simulated specimen."""
    return PatchSampler([Source([specimen], 1, (0.9, 1.12))], device)


def create_em_specimen_sampler(image_directory: Path, device: str = "cpu") -> PatchSampler:
    """Return a sampler of the traced electron micrographs as stained sections."""
    sets = (sources.load_em_specimens(image_directory, name) for name in ("rat_sem", "tem_fascicles"))
    return PatchSampler([Source(specimens, 1, (0.82, 1.22), stretch_sd=0.15) for specimens in sets], device)


class BatchStream:
    """Draws batches from a pool of rendered specimens, from EM and `exact` sources, and from `bright_field` ones."""

    def __init__(
        self,
        image_directory: Path,
        bright_field: Sequence[Source],
        exact: Sequence[Source],
        rng: Generator,
        start_count: int,
        device: str,
    ) -> None:
        self._device = device
        self._bright_field = PatchSampler(bright_field, device)
        self._em_specimens = create_em_specimen_sampler(image_directory, device)
        self._micrographs = PatchSampler([*sources.load_micrograph_sources(image_directory), *exact], device)
        canvases = map(simulate_large_fibers, range(min(LARGE_FIBER_SAMPLE_COUNT, 2 * start_count)))
        large = [convert_to_intensity(convert_canvas(canvas, 1)) for canvas in canvases]
        self._large_fibers = PatchSampler([Source(large, 1, (0.8, 1.2))], device)
        self._rendered: deque[tuple[Tensor, Tensor]] = deque(maxlen=POOL_SIZE)
        self._sharp: deque[Tensor] = deque(maxlen=POOL_SIZE)
        self._simulated_micrographs: deque[Tensor] = deque(maxlen=POOL_SIZE // 8)
        for _ in range(start_count):
            self._add_specimen(rng)

    def sample_batches(self, rng: Generator) -> tuple[Batch, Batch]:
        """Return a batch with exact labels, and a paired bright-field batch."""
        if rng.random() < RENEWAL_PROBABILITY:
            self._add_specimen(rng)
        layout = LARGE_LAYOUT if rng.random() < LARGE_LAYOUT_PROBABILITY else SMALL_LAYOUT
        side_px = layout.patch_px
        specimens = [self._rendered[index] for index in rng.integers(len(self._rendered), size=layout.rendered_count)]
        planes = torch.stack([_crop_randomly(rng, specimen, side_px) for specimen, _ in specimens]).float()
        images = Images(planes[:, Plane.IMAGE], torch.cat([transfer for _, transfer in specimens]))
        gray, edge_width_px = capture_images(images, blur_probability=0.3, binned_fraction=0.17)
        exact = [
            Batch(gray, planes, edge_width_px),
            sample_micrograph_batch(self._micrographs, layout.micrograph_count, side_px),
            self._sample_sharp_batch(rng, layout),
        ]
        return join_batches(exact), sample_paired_batch(self._bright_field, layout.pair_count, side_px)

    def _sample_sharp_batch(self, rng: Generator, layout: Layout) -> Batch:
        if rng.random() < layout.large_fiber_probability:
            return sample_micrograph_batch(self._large_fibers, 1, layout.patch_px)
        pool = self._simulated_micrographs if rng.random() < MICROGRAPH_PROBABILITY else self._sharp
        planes = _crop_randomly(rng, pool[rng.integers(len(pool))], layout.patch_px)[None] / 255
        gray, edge_width_px = capture_images(wrap_digital_images(planes[:, Plane.IMAGE]), 0.35, 0.08)
        return Batch(gray, planes, edge_width_px)

    def _add_specimen(self, rng: Generator) -> None:
        def convert_to_planes(specimen: Sample) -> Tensor:
            return torch.from_numpy(create_sharp_sample(specimen)).permute(2, 0, 1).to(self._device)

        seed = int(rng.integers(2**31))
        if not self._rendered or seed % 8 == 0:
            self._simulated_micrographs.append(convert_to_planes(convert_canvas(simulate_micrograph(seed))))
        if self._rendered and rng.random() < EM_SPECIMEN_PROBABILITY:
            sampler, pixel_size_um = self._em_specimens, sources.EM_SPECIMEN_PIXEL_UM
        else:
            canvas = simulate_specimen(seed)
            specimen = convert_canvas(canvas)
            self._sharp.append(convert_to_planes(specimen))
            sampler, pixel_size_um = create_specimen_sampler(specimen, self._device), canvas.pixel_size_um
        images, planes, _ = render_specimen(sampler, pixel_size_um, SPECIMEN_PX // OVERSAMPLING)
        planes[Plane.IMAGE] = images.intensity[0]
        self._rendered.append((planes.half(), images.transfer))


def _crop_randomly(rng: Generator, planes: Tensor, side_px: int) -> Tensor:
    """Return a square of (8, N, N) `planes`, clear of their border, in one of its eight orientations."""
    top, left = rng.integers(BORDER_PX, planes.shape[-1] - side_px - BORDER_PX, 2, endpoint=True)
    patch = planes[:, top : top + side_px, left : left + side_px]
    return patch.flip([2] * int(rng.integers(2))).rot90(int(rng.integers(4)), (1, 2))
