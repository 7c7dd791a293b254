"""The thickness network, which moves a fiber's two outlines from where the blur shows them to where they are.

A sheath thinner than the blur hardly narrows in the image: it gets paler. So its thickness follows from its profile
only together with the stain's strength and the blur, which the network estimates from the fibers around it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from myelinscope.arrays import Mask, Points
from myelinscope.nerve.sheath_profiles import PROFILE_SIZE
from myelinscope.parallel.threads import thread_budget

NEIGHBOR_COUNT = 48


def run_thickness_network(weights: Mapping[str, Any], features: Any, averaging: Any) -> Any:
    """Return (N, 3): the outward offsets of axon and outer outline in pixels, and the log edge width in pixels.

    It uses only operators that NumPy and torch share, so that torch trains the code that NumPy runs.

    Args:
        weights: the matrices and biases, by name.
        features: (N, F) from `describe_sheaths`.
        averaging: an (N, N) matrix whose rows average over each fiber's neighbors.
    """

    def apply_layer(name: str, inputs: Any) -> Any:
        return inputs @ weights[name] + weights[f"{name}_bias"]

    def apply_perceptron(name: str, inputs: Any) -> Any:
        return apply_layer(f"{name}_out", apply_layer(name, inputs).clip(0, None))

    profiles = features[:, :PROFILE_SIZE]
    bright = averaging @ profiles.mean(1)[:, None] + 1
    spread = averaging @ abs(profiles - profiles.mean(1)[:, None]).mean(1)[:, None] + 1
    state = (
        apply_layer("contrast", (profiles - bright) / (2 * spread))
        + apply_layer("transmittance", 3 * (profiles / bright) ** 0.5 - 3)
        + apply_layer("geometry", features[:, PROFILE_SIZE:])
    )
    for block in ("first", "second"):
        state = state + apply_perceptron(f"{block}_local", state)
        hidden = apply_layer(f"{block}_message", state).clip(0, None)
        attention = apply_layer(f"{block}_attention", hidden).clip(-3, 3) ** 2 + 0.1
        context = (averaging @ (attention * apply_layer(f"{block}_value", hidden))) / (averaging @ attention)
        state = state + apply_perceptron(f"{block}_context", context)
    return apply_perceptron("head", state + apply_perceptron("last_local", state))


def build_averaging_matrix(centers: Points, is_context: Mask) -> sparse.csr_array:
    """Return the (N, N) matrix that averages, for each of N fibers, over the nearest of those in `is_context`."""
    rows = np.flatnonzero(is_context)
    count = min(NEIGHBOR_COUNT, len(rows))
    neighbors = rows[KDTree(centers[rows]).query(centers, np.arange(1, count + 1), workers=thread_budget.get())[1]]
    weights = np.full(neighbors.size, 1 / count, np.float32)
    return sparse.csr_array((weights, neighbors.ravel(), np.arange(len(centers) + 1) * count), (len(centers),) * 2)
