"""Train a nerve model's thickness network and write it into the model's directory.

    python models/nerve/build_thickness.py IMAGES MODEL WORK [--fraction F]

IMAGES is the output of `prepare.py`. WORK receives the training fields, one file for each seed, and checkpoints, so
that the same command resumes after a kill. MODEL's `model.json` must then say `"thickness_network": true`. If it
already does, training continues from that network, and a quarter of the work adapts it to other outlines.
"""

import argparse
import pickle
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from thickness_data import Field, generate_blurred_fields, generate_defocused_fields, generate_fields
from thickness_training import create_weights, train_thickness_network

from myelinscope.io.files import write_file
from myelinscope.models.manifest import THICKNESS_WEIGHTS, Model

GENERATORS = {3: (generate_fields, 4320), 4: (generate_defocused_fields, 600), 5: (generate_blurred_fields, 700)}
"""For each seed, a generator and how many items to take from it."""
MEMBER_STEPS = ((3000, 2000), (7000, 3000))
"""Runs agree on simulated images, but not on all real ones, so the model averages an ensemble."""
MIN_MATCHED_FIBERS = 3


def load_fields(
    image_directory: Path, model: Model, path: Path, seed: int, fraction: float
) -> list[tuple[str, list[Field]]]:
    """Return the fields of one seed, generating them unless `path` holds them."""
    if not path.exists():
        generate, count = GENERATORS[seed]
        items = islice(generate(model, image_directory, seed), round(fraction * count))
        write_file(path, pickle.dumps([(kind, [tuple(field) for field in fields]) for kind, fields in items]))
    return [(kind, [Field(*field) for field in fields]) for kind, fields in pickle.loads(path.read_bytes())]


def build_thickness_network(
    image_directory: Path, model_directory: Path, work_directory: Path, fraction: float
) -> None:
    """Generate the fields that are missing, and train on them."""
    torch.set_num_threads(1)
    model = Model.open(model_directory)
    labeled = []
    real = []
    for seed in GENERATORS:
        for kind, fields in load_fields(
            image_directory, model, work_directory / f"fields{seed}.pickle", seed, fraction
        ):
            if kind == "real":
                real.append(fields)
            else:
                labeled += [
                    field for field in fields if np.isfinite(field.true_areas[:, 0]).sum() >= MIN_MATCHED_FIBERS
                ]
    print(
        f"{len(labeled)} labelled fields of {sum(len(field.areas) for field in labeled)} fibers, {len(real)} real ones"
    )
    members = []
    for index, steps in enumerate(MEMBER_STEPS):
        torch.manual_seed(0)
        weights = create_weights()
        if model.has_thickness_network:
            with np.load(model.directory / THICKNESS_WEIGHTS) as start:
                weights.load_state_dict({name: torch.from_numpy(start[name][index]) for name in start})
        step_counts = [round(fraction * count) for count in steps]
        members.append(train_thickness_network(weights, labeled, real, step_counts, work_directory / f"member{index}"))
    stacked = {name: np.stack([member[name].detach().numpy() for member in members]) for name in members[0]}
    np.savez(model_directory / THICKNESS_WEIGHTS, **stacked)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    for argument in ("image_directory", "model_directory", "work_directory"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("--fraction", type=float, default=1, help="use this fraction of the fields and steps")
    build_thickness_network(**vars(parser.parse_args()))
