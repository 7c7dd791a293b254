"""Scoring a model against tracings."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from myelinscope.arrays import FloatArray, GrayImage, Mask
from myelinscope.batch.inputs import Paths
from myelinscope.errors import MyelinscopeError
from myelinscope.geometry.matching import match_by_iou
from myelinscope.io.files import translate_write_errors, write_file
from myelinscope.io.images import serialize_ome_tiff
from myelinscope.io.tables import serialize_csv
from myelinscope.nerve.masks import AXON, MYELIN, draw_mask
from myelinscope.nerve.pipeline.commands import NerveRun, measure, segment
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.selection import Status
from myelinscope.nerve.training.tracings import TRAINING, Tracing, read_tracings
from myelinscope.stats.agreement import compute_agreement

MEASURES = {
    "g_ratio": "g-ratio",
    "myelin_thickness_um": "myelin thickness (µm)",
    "fiber_diameter_um": "fiber diameter (µm)",
}
CLASSES = {"axon": AXON, "myelin": MYELIN}
POOLED = "all images"
THREAD_COUNT = 2


@dataclass(frozen=True)
class Evaluation:
    """The agreement of a model's fibers with traced ones."""

    scores: pd.DataFrame
    """Dice, pixel accuracy, counts and F1 for each image, and in the last row for all together."""
    pairs: pd.DataFrame
    """The measures of each fiber that was both predicted with an axon and traced, and does not touch the border."""
    agreement: pd.DataFrame
    """For each measure, on all pairs and on those that the selection accepts."""

    def write(self, directory: Path) -> None:
        """Write the three tables, and a Bland–Altman plot of each measure, into `directory`."""
        from myelinscope.reporting.bland_altman import plot_bland_altman

        with translate_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
        for name in ("scores", "pairs", "agreement"):
            write_file(directory / f"{name}.csv", serialize_csv(dict(getattr(self, name))))
        for column, label in MEASURES.items() if len(self.pairs) > 2 else ():
            plot = plot_bland_altman(*_get_paired_values(self.pairs, column), label)
            write_file(directory / f"bland_altman_{column}.svg", plot.encode())


def evaluate(
    inputs: Paths,
    out: str | Path | None = None,
    *,
    labels: str | Path | None = None,
    model: str | Path | None = None,
    pixel_size_um: float | None = None,
    myelin: str = "dark",
) -> Evaluation:
    """Segment traced images as `segment` does, and compare. Training rectangles are left out.

    Args:
        inputs: Traced images, directories of them, or QuPath projects.
        out: A directory for the tables and plots; by default, nothing is written.
        labels: A mask or GeoJSON file, or a directory of them; by default, they lie beside the images.
        model: A directory that `train` wrote; by default, the shipped model.
        pixel_size_um: The images' pixel size; by default, the one that each states.
        myelin: "dark" or "bright".
    """
    tracings = [tracing for tracing in read_tracings(inputs, labels, pixel_size_um, myelin) if tracing.role != TRAINING]
    if not tracings:
        raise MyelinscopeError("The tracings have only Training rectangles. Class those to score on as Validation.")
    evaluation = score_model(tracings, model)
    if out is not None:
        evaluation.write(Path(out))
    return evaluation


def score_model(tracings: Sequence[Tracing], model: str | Path | None) -> Evaluation:
    """Score the model in the directory `model`, or the shipped one, on `tracings`."""
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(THREAD_COUNT) as executor:
        executor.submit(import_module, "scipy.stats")  # This process would only wait for the workers meanwhile.
        predicted = segment(_write_layer(tracings, "gray", Path(name)), Path(name) / "found", model=model)
        traced = measure(_write_layer(tracings, "mask", Path(name)), Path(name) / "traced")
        slides = [
            [_get_slide_result(run, index, tracing) for index, tracing in enumerate(tracings)]
            for run in (predicted, traced)
        ]
        comparisons = list(executor.map(_compare_fibers, *slides, tracings))
    count_table = pd.DataFrame([counts for counts, _ in comparisons])
    scores = _compute_scores(pd.concat([count_table, count_table.sum().to_frame().T], ignore_index=True))
    scores.insert(0, "image", [*(tracing.name for tracing in tracings), POOLED])
    pairs = pd.concat([pairs for _, pairs in comparisons], ignore_index=True)
    rows = [
        {"measure": column, "fibers": subset_name, **compute_agreement(*_get_paired_values(subset, column))}
        for subset_name, subset in (("all", pairs), (Status.ACCEPTED, pairs[pairs.status == Status.ACCEPTED]))
        for column in MEASURES
    ]
    return Evaluation(scores, pairs, pd.DataFrame(rows))


def _get_paired_values(pairs: pd.DataFrame, column: str) -> tuple[FloatArray, FloatArray]:
    return pairs[f"{column}_found"].to_numpy(), pairs[f"{column}_traced"].to_numpy()


def _write_layer(tracings: Sequence[Tracing], layer: str, directory: Path) -> list[Path]:
    paths = [directory / f"{index}.ome.tif" for index in range(len(tracings))]
    for path, tracing in zip(paths, tracings, strict=True):
        path.write_bytes(serialize_ome_tiff(getattr(tracing, layer), tracing.pixel_size_um))
    return paths


def _get_slide_result(run: NerveRun, index: int, tracing: Tracing) -> SlideResult:
    if error := run.outcome.failed.get(str(index)):
        raise MyelinscopeError(f"{tracing.name} could not be scored: {error}")
    return run[str(index)]


def _draw_fibers(result: SlideResult, is_selected: Mask) -> GrayImage:
    return draw_mask(
        result.outlines.axon.to_numpy()[is_selected], result.outlines.outer.to_numpy()[is_selected], result.size_px
    )


def _compare_fibers(
    predicted: SlideResult, traced: SlideResult, tracing: Tracing
) -> tuple[dict[str, int], pd.DataFrame]:
    """Return the counts from which the scores follow, and the matched fibers."""
    is_counted, is_traced = ((result.fibers.status != Status.REJECTED).to_numpy() for result in (predicted, traced))
    matches = match_by_iou(predicted.outlines.outer.to_numpy()[is_counted], traced.outlines.outer.to_numpy()[is_traced])
    counts = {"found": is_counted.sum(), "traced": is_traced.sum(), "matched": (matches >= 0).sum()}
    predicted_rows = predicted.fibers[is_counted][matches >= 0].reset_index(drop=True)
    traced_rows = traced.fibers[is_traced].iloc[matches[matches >= 0]].reset_index(drop=True)

    # After selection, the model's accepted fibers are compared with their matches in the tracing.
    is_matched = traced.fibers.fiber_id.isin(traced_rows.fiber_id[predicted_rows.status == Status.ACCEPTED]).to_numpy()
    selected = (
        _draw_fibers(predicted, (predicted.fibers.status == Status.ACCEPTED).to_numpy()),
        _draw_fibers(traced, is_matched),
    )
    for stage, masks in (("", (_draw_fibers(predicted, is_counted), tracing.mask)), ("_selected", selected)):
        for name, value in CLASSES.items():
            predicted_pixels, traced_pixels = (mask == value for mask in masks)
            counts |= {
                f"both_{name}{stage}": np.count_nonzero(predicted_pixels & traced_pixels),
                f"either_{name}{stage}": np.count_nonzero(predicted_pixels | traced_pixels),
            }

    pairs = predicted_rows[["x_px", "y_px", "status"]].join(
        [predicted_rows[list(MEASURES)].add_suffix("_found"), traced_rows[list(MEASURES)].add_suffix("_traced")]
    )
    pairs.insert(0, "image", tracing.name)
    totals = {name: int(count) for name, count in counts.items()} | {"pixels": tracing.mask.size}
    return totals, pairs[predicted_rows.has_axon & ~(predicted_rows.on_border | traced_rows.on_border)]


def _compute_scores(counts: pd.DataFrame) -> pd.DataFrame:
    scores = {
        "count": counts.found,
        "traced_count": counts.traced,
        "f1": 2 * counts.matched / (counts.found + counts.traced),
    }
    for name in (f"{kind}{stage}" for stage in ("", "_selected") for kind in CLASSES):
        intersection = counts[f"both_{name}"]
        union = counts[f"either_{name}"]
        scores |= {
            f"dice_{name}": 2 * intersection / (intersection + union),
            f"accuracy_{name}": 1 - (union - intersection) / counts.pixels,
        }
    return pd.DataFrame(scores)
