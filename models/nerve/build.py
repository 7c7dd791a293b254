"""Train the nerve model's segmentation network.

    python models/nerve/build.py IMAGES START WORK [--stages N] [--fraction F]

IMAGES is the output of `prepare.py`. START is a nerve model: it labels the unlabelled images for the first stage, and
gives the initial weights. WORK receives a model for each stage, and checkpoints, so that the same command resumes
after a kill. `quantize.py` and `build_thickness.py` complete the last stage's model.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sources
import torch
from pseudo_labels import find_hard_negatives, label_diseased_images, label_healthy_images
from stream import BatchStream

from myelinscope.models.manifest import MANIFEST, Model
from myelinscope.models.runtime import choose_device
from myelinscope.nerve.model.networks import FastUNet, InstanceUNet
from myelinscope.nerve.model.weights import load_network, save_model
from myelinscope.nerve.training.objective import compute_step_loss
from myelinscope.nerve.training.recipes import DEFAULT_RECIPE
from myelinscope.nerve.training.sampler import Source
from myelinscope.training.config import OptimizerConfig
from myelinscope.training.loop import fit


class Stage(NamedTuple):
    """One run of the optimizer. Its seed is its number, from 1."""

    steps: int
    learning_rate: float


STAGES = (Stage(5500, 3e-3), Stage(7000, 2.4e-3))
"""Every stage but the first also learns from diseased nerve, as the stage before labels it, and from its errors."""
START_SPECIMEN_COUNT = 100
RABBIT_WEIGHT = 0.5


def create_network(start: Model) -> InstanceUNet:
    """Return the network of `start`, or a new one with its encoder if it is a semantic network of format 1."""
    source = load_network(start)
    if isinstance(source, InstanceUNet):
        return source
    network = InstanceUNet()
    if isinstance(source, FastUNet):
        blocks = source.unet.input_block, *source.unet.downsamples
        for level, block in zip((network.stem, *network.encoders), blocks, strict=False):
            for index, layer in ((0, block.conv1.conv), (1, block.norm1), (3, block.conv2.conv), (4, block.norm2)):
                level[index].load_state_dict(layer.state_dict())
    return network


def load_bright_field_sources(image_directory: Path, labeler: Model) -> list[Source]:
    """Return the traced rabbit nerve, tissue without fibers, and healthy nerve as `labeler` sees it."""
    rabbit = [sources.load_rabbit_sample(path) for path in sources.list_images(image_directory, "rabbit_tb")]
    labeled = label_healthy_images(labeler, image_directory, rabbit)
    return [Source(rabbit, RABBIT_WEIGHT), *sources.load_empty_sources(image_directory), *labeled]


def train_stage(number: int, image_directory: Path, start: Model, work_directory: Path, fraction: float) -> None:
    """Train stage `number`, and write its model."""
    stage = STAGES[number - 1]
    device = choose_device()
    torch.manual_seed(number)
    network = create_network(Model.open(work_directory / f"stage{number - 1}") if number > 1 else start).to(device)
    bright_field = load_bright_field_sources(image_directory, start)
    negatives = []
    if number > 1:
        bright_field += label_diseased_images(network, image_directory)
        negatives.append(find_hard_negatives(network, image_directory))
    start_count = max(4, round(fraction * START_SPECIMEN_COUNT))
    stream = BatchStream(image_directory, bright_field, negatives, np.random.default_rng(number), start_count, device)
    fit(
        network,
        lambda rng: compute_step_loss(network, *stream.sample_batches(rng)),
        OptimizerConfig("muon", stage.learning_rate, anneal=True),
        round(fraction * stage.steps),
        work_directory / f"stage{number}.pt",
        number,
        device,
        progress=True,
    )
    save_model(
        network,
        work_directory / f"stage{number}",
        "nerve",
        DEFAULT_RECIPE.pixel_range_um,
        DEFAULT_RECIPE.threshold,
        fine_pixel_um=DEFAULT_RECIPE.fine_pixel_um,
    )


def build_model(
    image_directory: Path, start_directory: Path, work_directory: Path, stages: int, fraction: float
) -> None:
    """Train those of the first `stages` stages that have no model yet."""
    work_directory.mkdir(parents=True, exist_ok=True)
    finished = [number for number in range(1, stages + 1) if (work_directory / f"stage{number}" / MANIFEST).exists()]
    for number in range(max(finished, default=0) + 1, stages + 1):
        train_stage(number, image_directory, Model.open(start_directory), work_directory, fraction)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    for argument in ("image_directory", "start_directory", "work_directory"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("--stages", type=int, default=len(STAGES), help="stop after this many stages")
    parser.add_argument("--fraction", type=float, default=1, help="run this fraction of the steps, to try the script")
    build_model(**vars(parser.parse_args()))
