"""Morphology against simulated nerve, and against a model-labelled sample of real fibers. No public labels exist."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import myelinscope
from myelinscope.nerve.simulation.canvas import OVERSAMPLING, Canvas, apply_blur
from myelinscope.nerve.simulation.packing import pack_fibers
from myelinscope.nerve.simulation.population import Population
from myelinscope.nerve.simulation.section import BLUR_UM, GLASS_GRAY, NOISE_SD, PIXEL_SIZE_UM
from myelinscope.nerve.simulation.tissue import draw_cells, draw_endoneurium

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from helpers import find_nearest_fibers, save_image

SIDE_PX = 900
FIELD_COUNT = 3
MAX_DISTANCE_PX = 25


def score_morphology(output_directory: Path, model: Path | None, first_seed: int = 0) -> None:
    """Print the confusion matrix of the drawn fibers. `no axon` is the part of `degenerating` that has none."""
    tables = []
    for seed in range(first_seed, first_seed + FIELD_COUNT):
        rng = np.random.default_rng([3, seed])
        canvas = Canvas.create_blank(rng, SIDE_PX * OVERSAMPLING, PIXEL_SIZE_UM / OVERSAMPLING)
        population = Population(diameter_um=9, incisure_fraction=0.05, folded_fraction=0.15, degenerating_fraction=0.2)
        draw_endoneurium(canvas, population.endoneurium_density, contrast=0.05)
        draw_cells(canvas, population.endoneurium_density)
        pack_fibers(canvas, population)
        intensity = apply_blur(canvas.get_amplitude() ** 2, BLUR_UM / canvas.pixel_size_um)
        gray = GLASS_GRAY * cv2.resize(intensity, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA)
        path = save_image(rng.normal(gray, NOISE_SD).clip(0, 255).astype(np.uint8), output_directory / f"{seed}.png")
        run = myelinscope.segment(path, output_directory / path.stem, model=model, pixel_size_um=PIXEL_SIZE_UM)
        fibers = run.fibers.query("status != 'rejected'")
        columns, rows = (OVERSAMPLING * fibers[["x_px", "y_px"]].to_numpy().T).astype(int).clip(0, len(intensity) - 1)
        found = fibers.morphology.where(fibers.g_ratio.notna(), "no axon").groupby(canvas.fiber_labels[rows, columns])
        has_axon = np.bincount(canvas.fiber_labels.ravel(), canvas.axon_coverage.ravel())[1:] > 0
        drawn = pd.Series(np.where(has_axon, canvas.morphologies, "no axon"), range(1, len(has_axon) + 1))
        tables.append(pd.DataFrame({"drawn": drawn, "found": found.first().reindex(drawn.index).fillna("missed")}))
    table = pd.concat(tables, ignore_index=True)
    print(pd.crosstab(table.drawn, table.found))


def score_mouse_morphology(fibers: pd.DataFrame) -> None:
    """Print the confusion matrix of the model-labelled mouse fibers, given the counted `fibers` of those images."""
    sample = pd.read_csv(Path(__file__).with_name("mouse_morphology.csv"), dtype={"slide": str})
    for slide, rows in sample.groupby("slide"):
        nearest = find_nearest_fibers(fibers[fibers.slide == slide], rows[["x_px", "y_px"]])
        sample.loc[rows.index, "found"] = np.where(nearest.distance_px < MAX_DISTANCE_PX, nearest.morphology, "missed")
    print(pd.crosstab(sample.model_label, sample.found))
