"""The optimization of the thickness network."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from thickness_data import Field, match_fibers
from torch import Tensor, nn
from torch.nn import functional

from myelinscope.nerve.model.thickness_network import run_thickness_network
from myelinscope.nerve.sheath_profiles import GEOMETRY_SIZE, PROFILE_SIZE
from myelinscope.training.config import OptimizerConfig
from myelinscope.training.loop import fit

STATE_SIZE = 64
HIDDEN_SIZE = 128
CONTEXT_SIZE = 32
FIELDS_PER_BATCH = 32
MAX_FIBERS_PER_FIELD = 40
CONSISTENCY_WEIGHT = 0.3
G_RATIO_UNIT = 0.03
GEOMETRY_NOISE = (0.01, 0.005, 0.01, 0.03, 0.05, 0.05, 0.15)
"""The standard deviation of the offset that each geometric feature of a whole field gets."""
G_RATIO_BIN_EDGES = np.arange(0.48, 0.89, 0.04)
RESOLVED_EDGE_WIDTH_PX = 4
"""Fields that are blurred more than this are sampled less often."""


def create_weights() -> nn.ParameterDict:
    """Return the network's random initial weights."""
    shapes = {
        "contrast": (PROFILE_SIZE, STATE_SIZE),
        "transmittance": (PROFILE_SIZE, STATE_SIZE),
        "geometry": (GEOMETRY_SIZE, STATE_SIZE),
    }
    perceptrons = {"last_local": (STATE_SIZE, STATE_SIZE), "head": (STATE_SIZE, 3)}
    for block in ("first", "second"):
        perceptrons |= {f"{block}_local": (STATE_SIZE, STATE_SIZE), f"{block}_context": (CONTEXT_SIZE, STATE_SIZE)}
        shapes[f"{block}_message"] = STATE_SIZE, STATE_SIZE
        shapes |= dict.fromkeys([f"{block}_attention", f"{block}_value"], (STATE_SIZE, CONTEXT_SIZE))
    for name, (inputs, outputs) in perceptrons.items():
        shapes |= {name: (inputs, HIDDEN_SIZE), f"{name}_out": (HIDDEN_SIZE, outputs)}
    weights = nn.ParameterDict()
    for name, shape in shapes.items():
        weights[name] = torch.randn(shape) * (0.2 if name.endswith("_out") else 1) / shape[0] ** 0.5
        weights[f"{name}_bias"] = torch.full(shape[1:], float(name.endswith("_attention")))
    return weights


def predict_fields(weights: nn.ParameterDict, fields: Sequence[Field]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the outputs for the fibers of all `fields`, their corrected areas, and each one's field index."""
    indices = torch.from_numpy(np.repeat(np.arange(len(fields)), [len(field.areas) for field in fields]))
    features, areas, perimeters = (_concatenate(fields, name) for name in ("features", "areas", "perimeters"))
    outputs = run_thickness_network(weights, features, _FieldMeans(indices))
    offset_areas = areas + perimeters * outputs[:, :2] + np.pi * outputs[:, :2] ** 2  # Steiner's formula.
    return outputs, offset_areas.clamp(min=0.5), indices


class _FieldMeans:
    """The matrix that averages over each field's fibers, as the product of two thin ones."""

    def __init__(self, indices: Tensor) -> None:
        self.membership = functional.one_hot(indices).float()

    def __matmul__(self, values: Tensor) -> Tensor:
        return self.membership @ (self.membership.T @ values / self.membership.sum(0)[:, None])


def _concatenate(fields: Sequence[Field], name: str) -> Tensor:
    return torch.from_numpy(np.concatenate([getattr(field, name) for field in fields])).float()


def compute_g_ratios(areas: Tensor) -> Tensor:
    """Return the g-ratios of (N, 2) areas of axon and fiber."""
    return (areas[:, 0] / areas[:, 1]).sqrt()


def _subsample_field(rng: np.random.Generator, field: Field) -> Field:
    """Return some of a field's fibers, altered so that the network cannot recognize the field and recall its labels."""
    count = rng.integers(min(8, len(field.areas)), min(MAX_FIBERS_PER_FIELD, len(field.areas)) + 1)
    rows = rng.permutation(len(field.areas))[:count]
    features = field.features[rows]
    profiles = (features[:, :PROFILE_SIZE] / 255) ** np.exp(rng.normal(0, 0.1))
    features[:, :PROFILE_SIZE] = 255 * (profiles + rng.normal(0, 0.05) * profiles.min())
    features[:, PROFILE_SIZE:] += rng.normal(0, GEOMETRY_NOISE)
    return Field(features, *(values[rows] for values in field[1:5]), field.edge_width_px)


def compute_labeled_loss(weights: nn.ParameterDict, fields: Sequence[Field]) -> Tensor:
    """Return the error in g-ratio, of single fibers and of each field's mean, and that in size and in blur."""
    outputs, areas, indices = predict_fields(weights, fields)
    true_areas = _concatenate(fields, "true_areas")
    is_known = true_areas[:, 0].isfinite()
    edge_widths = torch.tensor([field.edge_width_px for field in fields])[indices]
    errors = (compute_g_ratios(areas[is_known]) - compute_g_ratios(true_areas[is_known])) / G_RATIO_UNIT
    radius_errors = (areas[is_known] / np.pi).sqrt() - (true_areas[is_known] / np.pi).sqrt()
    field_errors = _FieldMeans(indices[is_known].unique(return_inverse=True)[1]) @ errors[:, None].clamp(-4, 4)

    def compute_huber(values: Tensor, delta: float) -> Tensor:
        return functional.smooth_l1_loss(values, torch.zeros_like(values), beta=delta)

    blur_loss = compute_huber(outputs[:, 2] - edge_widths.log(), 0.1)
    return (
        compute_huber(errors, 1) + compute_huber(field_errors, 0.3) + compute_huber(radius_errors, 0.3) + 2 * blur_loss
    )


def compute_consistency_loss(weights: nn.ParameterDict, reference: nn.ParameterDict, views: Sequence[Field]) -> Tensor:
    """Return how far real fibers, in a sharp view and in degraded ones, are from `reference` on the sharp view.

    With no fixed reference, the network learns to recognize real images, and gives them all one correction.
    """
    with torch.no_grad():
        reference_outputs, reference_areas, _ = predict_fields(reference, views[:1])
    outputs, areas, _ = predict_fields(weights, views)
    loss = (outputs[: len(reference_outputs)] - reference_outputs).abs().mean(0).sum()
    for view, g_ratios in zip(views, compute_g_ratios(areas).split([len(view.areas) for view in views]), strict=True):
        indices, is_matched = match_fibers(view.centers, view.areas, views[0].centers, views[0].areas)
        if is_matched.any():
            errors = (g_ratios[is_matched] - compute_g_ratios(reference_areas)[indices[is_matched]]) / G_RATIO_UNIT
            loss = loss + (errors.mean().abs() + 0.3 * errors.abs().mean()) / len(views)
    return loss


def train_thickness_network(
    weights: nn.ParameterDict,
    labeled: Sequence[Field],
    real: Sequence[Sequence[Field]],
    steps: Sequence[int],
    work_directory: Path,
) -> nn.ParameterDict:
    """Return `weights` trained on the `labeled` fields alone, and then to be consistent on the `real` ones too.

    `steps` gives the length of these two stages.
    """
    work_directory.mkdir(exist_ok=True)
    probabilities = np.array([np.isfinite(field.true_areas[:, 0]).sum() ** 0.5 for field in labeled])
    probabilities *= np.minimum([RESOLVED_EDGE_WIDTH_PX / field.edge_width_px for field in labeled], 1) ** 2
    # Rare mean g-ratios are sampled more often, or the network would pull every estimate toward the usual ones.
    mean_g_ratios = [np.nanmean(np.sqrt(field.true_areas[:, 0] / field.true_areas[:, 1])) for field in labeled]
    bins = np.digitize(mean_g_ratios, G_RATIO_BIN_EDGES)
    probabilities /= np.bincount(bins, probabilities)[bins] ** 0.8
    probabilities /= probabilities.sum()

    def compute_loss(rng: np.random.Generator) -> Tensor:
        fields = [
            _subsample_field(rng, labeled[index])
            for index in rng.choice(len(labeled), FIELDS_PER_BATCH, p=probabilities)
        ]
        return compute_labeled_loss(weights, fields)

    def compute_full_loss(rng: np.random.Generator) -> Tensor:
        consistency = compute_consistency_loss(weights, reference, real[rng.integers(len(real))])
        return compute_loss(rng) + CONSISTENCY_WEIGHT * consistency

    fit(weights, compute_loss, OptimizerConfig("muon", 3e-3, True), steps[0], work_directory / "physical.pt", 1)
    reference = copy.deepcopy(weights)
    fit(
        weights,
        compute_full_loss,
        OptimizerConfig("muon", 1e-3, True),
        steps[1],
        work_directory / "consistent.pt",
        2,
    )
    return weights
