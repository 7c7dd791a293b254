"""Give a nerve model its int8 graph, which an x86 CPU runs about twice as fast.

    python models/nerve/quantize.py IMAGES MODEL

`benchmarks/accuracy.py precision` must then show that it agrees with float32.
"""

import argparse
from pathlib import Path

import numpy as np
import sources
import torch
from stream import BatchStream

from myelinscope.models.manifest import INT8_GRAPH, Model
from myelinscope.models.weights import export_graph
from myelinscope.nerve.model.quantization import QuantizedUNet
from myelinscope.nerve.model.weights import load_network
from myelinscope.nerve.training.sampler import Source

CALIBRATION_BATCHES = 10
CALIBRATION_SPECIMEN_COUNT = 20
CALIBRATION_PATCH_PX = 160
REAL_SETS = ("rabbit_tb", "rabbit_tb_unlabelled", "mouse_unlabelled", "rat_optic_counts", "section")
IMAGES_PER_SET = 8


def add_int8_graph(image_directory: Path, model_directory: Path) -> None:
    """Calibrate on training batches, and write the int8 graph into `model_directory`."""
    network = load_network(Model.open(model_directory))
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    sets = (sources.list_images(image_directory, name)[:IMAGES_PER_SET] for name in REAL_SETS)
    real = [Source([sources.create_empty_sample(sources.read_image(path)) for path in paths], 1) for paths in sets]
    stream = BatchStream(image_directory, real, [], rng, CALIBRATION_SPECIMEN_COUNT, "cpu")
    batches = (batch for _ in range(CALIBRATION_BATCHES) for batch in stream.sample_batches(rng))
    examples = torch.cat([batch.gray[..., :CALIBRATION_PATCH_PX, :CALIBRATION_PATCH_PX] for batch in batches])
    export_graph(QuantizedUNet(network, examples), network.input_channels, model_directory / INT8_GRAPH)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("image_directory", type=Path)
    parser.add_argument("model_directory", type=Path)
    add_int8_graph(**vars(parser.parse_args()))
