"""`train`: a model of the user's own, from tracings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from myelinscope.batch.inputs import Paths
from myelinscope.batch.runner import Progress
from myelinscope.errors import MyelinscopeError, UsageError
from myelinscope.io.files import write_file
from myelinscope.io.tables import serialize_csv
from myelinscope.models.manifest import THICKNESS_WEIGHTS, Model
from myelinscope.models.runtime import choose_device
from myelinscope.nerve.model.manifest import compute_working_scale, open_nerve_model
from myelinscope.nerve.pipeline.slide_job import MAX_PIXEL_SIZE_UM
from myelinscope.nerve.training.evaluation import Evaluation, score_model
from myelinscope.nerve.training.recipes import RECIPES, THOMSON_RECIPE, Recipe
from myelinscope.nerve.training.traced_samples import create_traced_sample, has_pale_axons
from myelinscope.nerve.training.tracings import VALIDATION, Tracing, read_tracings
from myelinscope.training.runs import adjust_for_fine_tuning, claim_checkpoint, validate_training_options

FINE_TUNING_STEPS = 1000
SCRATCH_STEPS = 20000
STEPS_PER_SPECIMEN = 10
MAX_SPECIMEN_COUNT = 600
MAX_EM_PIXEL_UM = 0.05
"""Tracings on finer pixels are taken to be of EM, as are those with bright myelin."""
MIN_SIDE_PX = 8
MAX_TRAINING_PIXELS = 10**9
SCORES_FILE = "before_and_after.csv"


def train(
    inputs: Paths,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    validation: Paths | None = None,
    base: str | Path | None = None,
    from_scratch: bool = False,
    recipe: str = "default",
    steps: int | None = None,
    pixel_size_um: float | None = None,
    myelin: str = "dark",
    device: str = "auto",
    progress: Progress = False,
) -> pd.DataFrame:
    """Fine-tune a nerve model on tracings, or train one from scratch. The same call resumes after a kill.

    Args:
        inputs: traced images, directories of them, or QuPath projects.
        out: the directory for the new model.
        labels: the directory of the masks, or the mask of a single image.
        validation: tracings to score on, besides the Validation rectangles. With neither, a fifth of the images, or
            of a single image, is held out.
        base: the model to start from; by default the shipped one.
        from_scratch: whether to start from random weights.
        recipe: "default" or "thomson".
        steps: the number of batches; by default 1,000 in fine-tuning and 20,000 from scratch.
        pixel_size_um: as for `segment`.
        myelin: "dark" or "bright".
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        progress: whether to show a progress bar, or a callback that receives the completed fraction.

    Returns:
        The scores of `base` and of the new model on the held-out tracings, as columns `before` and `after`.
    """
    validate_training_options("train", recipe, RECIPES, steps)
    settings = RECIPES[recipe]
    base_model = open_nerve_model(base)
    is_same_recipe = (base_model.architecture == THOMSON_RECIPE.architecture) == (settings is THOMSON_RECIPE)
    if base is not None and not is_same_recipe and not from_scratch:
        raise UsageError(f"{base} was not trained by the recipe {recipe!r}. Give its --recipe, or --from-scratch.")
    start = base_model if is_same_recipe and not from_scratch else None
    if start:
        config = adjust_for_fine_tuning(settings.optimizer_config)
        settings = replace(
            settings,
            architecture=start.architecture,
            pixel_range_um=start.pixel_range_um,
            fine_pixel_um=start.fine_pixel_um,
            optimizer_config=config,
        )
    steps = steps or (FINE_TUNING_STEPS if start else SCRATCH_STEPS)
    validation_tracings = read_tracings(validation, labels, pixel_size_um, myelin) if validation else []
    training, held_out = _split_tracings(read_tracings(inputs, labels, pixel_size_um, myelin), validation_tracings)
    _check_sizes(training, settings)
    device = choose_device(device)
    before = score_model(held_out, base_model.directory)  # Before the training, so that its errors come early.

    directory = Path(out)
    is_em = myelin == "bright" or max(max(tracing.pixel_size_um) for tracing in training) <= MAX_EM_PIXEL_UM
    identity = settings, steps, is_em, start and start.checksum, [tracing.pixel_size_um for tracing in training]
    arrays = (array for tracing in training for array in (tracing.gray, tracing.mask))
    _fit_model(training, is_em, settings, start, steps, claim_checkpoint(directory, identity, arrays), device, progress)

    after = score_model(held_out, directory)
    after.write(directory / "evaluation")
    scores = pd.DataFrame({"before": _extract_main_scores(before), "after": _extract_main_scores(after)})
    write_file(directory / SCORES_FILE, serialize_csv(dict(scores.rename_axis("score").reset_index())))
    return scores


def _split_tracings(tracings: list[Tracing], validation: list[Tracing]) -> tuple[list[Tracing], list[Tracing]]:
    """Return the tracings to train on, and those to score on."""
    held_out = validation + [tracing for tracing in tracings if tracing.role == VALIDATION]
    held_out_pixels = {tracing.gray.tobytes() for tracing in held_out}
    training = [tracing for tracing in tracings if tracing.gray.tobytes() not in held_out_pixels]
    if not any(tracing.mask.any() for tracing in training):
        raise MyelinscopeError("No traced fibers are left to train on. Add a Training rectangle, or another image.")
    if held_out:
        return training, held_out
    with_fibers = [tracing for tracing in training if tracing.mask.any()]
    if len(with_fibers) > 1:
        held_out = with_fibers[::-5]
        return [tracing for tracing in training if not any(tracing is other for other in held_out)], held_out
    (only,) = with_fibers
    width = only.mask.shape[1]
    blank = [tracing for tracing in training if tracing is not only]
    return [*blank, only.crop_columns(0, width * 4 // 5, "left")], [
        only.crop_columns(width * 4 // 5, width, "right fifth")
    ]


def _check_sizes(training: Sequence[Tracing], recipe: Recipe) -> None:
    pixel_count = 0.0
    for tracing in training:
        sides = np.divide(tracing.mask.shape[::-1], _compute_scale(tracing, recipe))
        if (coarsest := max(tracing.pixel_size_um)) > MAX_PIXEL_SIZE_UM or sides.min() < MIN_SIDE_PX:
            raise MyelinscopeError(
                f"{tracing.name} is too coarse or too small to learn myelin from, with pixels of {coarsest:.2g} µm. "
                "Check --pixel-size, or leave it out."
            )
        pixel_count += sides.prod()
    if pixel_count > MAX_TRAINING_PIXELS:
        raise MyelinscopeError(
            f"The tracings come to {pixel_count / 1e6:.0f} megapixels at the network's resolution, and the limit is "
            f"{MAX_TRAINING_PIXELS // 10**6}. Train on fewer."
        )


def _compute_scale(tracing: Tracing, recipe: Recipe) -> tuple[float, float]:
    return compute_working_scale(tracing.pixel_size_um, recipe.pixel_range_um, recipe.fine_pixel_um)


def _fit_model(
    tracings: Sequence[Tracing],
    is_em: bool,
    recipe: Recipe,
    start: Model | None,
    steps: int,
    checkpoint: Path,
    device: str,
    progress: Progress,
) -> None:
    """Train, and write the model beside `checkpoint`."""
    import torch

    from myelinscope.nerve.model.networks import ARCHITECTURES, InstanceUNet
    from myelinscope.nerve.model.weights import load_network, save_model
    from myelinscope.nerve.training.fine_tuning import create_fine_tuning_loss
    from myelinscope.nerve.training.precision import add_validated_int8_graph
    from myelinscope.nerve.training.sampler import PatchSampler, Source
    from myelinscope.nerve.training.samples import Plane
    from myelinscope.nerve.training.thomson import compute_thomson_loss
    from myelinscope.training.loop import fit

    samples = [
        create_traced_sample(tracing.gray, tracing.mask, _compute_scale(tracing, recipe)) for tracing in tracings
    ]
    pale_axons = has_pale_axons(samples)
    are_exact = is_em or not pale_axons
    torch.manual_seed(0)
    network = load_network(start) if start else ARCHITECTURES[recipe.architecture]()
    if recipe.architecture == THOMSON_RECIPE.architecture:
        sampler = PatchSampler([Source(samples, 1, stretch_sd=0)], device)
        compute_loss: Callable[[], torch.Tensor] = partial(compute_thomson_loss, network, sampler)
    else:
        # Simulated specimens have pale axons, so they would contradict tracings that have none.
        specimen_count = min(steps // STEPS_PER_SPECIMEN + 1, MAX_SPECIMEN_COUNT) * pale_axons
        compute_loss = create_fine_tuning_loss(network, samples, are_exact, specimen_count, recipe.patch_px, device)
    fit(network, lambda _: compute_loss(), recipe.optimizer_config, steps, checkpoint, device=device, progress=progress)
    directory = checkpoint.parent
    # The thickness network would undo what exact tracings have taught.
    thickness_weights = (
        start.directory / THICKNESS_WEIGHTS if start and start.has_thickness_network and not are_exact else None
    )
    settings = recipe.pixel_range_um, recipe.threshold, pale_axons, recipe.fine_pixel_um, thickness_weights
    model = save_model(network, directory, directory.resolve().name, *settings)
    if isinstance(network, InstanceUNet):
        add_validated_int8_graph(model, network, [sample[..., Plane.IMAGE] for sample in samples], tracings)


def _extract_main_scores(evaluation: Evaluation) -> "pd.Series[float]":
    pooled, g_ratio = evaluation.scores.iloc[-1], evaluation.agreement.iloc[0]
    scores = {name: pooled[name] for name in ("dice_axon", "dice_myelin", "f1", "count", "traced_count")}
    return pd.Series(scores | {f"g_ratio_{name}": g_ratio[name] for name in ("icc", "bias")}, dtype=float)
