"""Two-way ANOVA on animals, with none, one or both factors repeated within them.

statsmodels' `anova_lm` has no repeated factor and its `AnovaRM` no between-subject one. One multivariate linear model
covers all four designs: each term tests a between-animal contrast of a within-animal contrast (O'Brien and Kaiser
1985). The sums of squares are of type III.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from myelinscope.arrays import FloatArray, Indices
from myelinscope.stats.comparisons import MIN_RELATIVE_RANGE

COLUMNS = ["measure", "term", "n", "f", "df_term", "df_error", "p_value", "p_uncorrected"]


def find_repeated_factors(units: pd.DataFrame, factors: Sequence[str]) -> list[str]:
    """Return those of the columns `factors` in which some `animal` of `units` has more than one value."""
    return [factor for factor in factors if units.groupby("animal")[factor].nunique().max() > 1]


def compute_factorial_anova(units: pd.DataFrame, measures: Sequence[str], factors: tuple[str, str]) -> pd.DataFrame:
    """Test both main effects and the interaction.

    Args:
        units: One row per animal and cell of the design, with the columns `animal`, `measures` and both `factors`.
            Animals that lack a level of a repeated factor are dropped.
        measures: The dependent variables' columns.
        factors: The two factors' columns.

    Returns:
        One row per measure and term, with `COLUMNS`. `p_value` and the degrees of freedom have the Greenhouse–Geisser
        correction, which changes only terms with a repeated factor of over two levels. The statistics are NaN if a
        cell is empty or there is no residual variance.
    """
    within = find_repeated_factors(units, factors)
    between = [factor for factor in factors if factor not in within]
    levels = {factor: sorted(units[factor].unique()) for factor in factors}
    animal_indices, animals = pd.factorize(units.animal)
    within_indices, within_count = _index_cells(units, levels, within)
    between_indices, between_count = _index_cells(units, levels, between)
    design = np.zeros((len(animals), between_count))
    design[animal_indices, between_indices] = 1
    contrasts = {
        ":".join(term): [_build_contrast(levels, names, term) for names in (between, within)]
        for term in (factors[:1], factors[1:], factors)
    }
    rows = []
    for measure in measures:
        responses = np.full((len(animals), within_count), np.nan)
        responses[animal_indices, within_indices] = units[measure]
        is_complete = np.isfinite(responses).all(axis=1)
        for term, matrices in contrasts.items():
            outcome = _test_term(responses[is_complete], design[is_complete], *matrices)
            rows.append((measure, term, int(is_complete.sum()), *outcome))
    return pd.DataFrame(rows, columns=COLUMNS)


def _index_cells(units: pd.DataFrame, levels: dict[str, list[str]], factors: Sequence[str]) -> tuple[Indices, int]:
    """Return each row's index among the combinations of `factors`, in row-major order, and their number."""
    indices = np.zeros(len(units), int)
    for factor in factors:
        indices = indices * len(levels[factor]) + pd.Index(levels[factor]).get_indexer(pd.Index(units[factor]))
    return indices, math.prod(len(levels[factor]) for factor in factors)


def _build_contrast(levels: dict[str, list[str]], factors: Sequence[str], term: Sequence[str]) -> FloatArray:
    """Return (contrasts, cells) orthonormal rows that compare the levels of `term` and average over other `factors`."""
    contrast: FloatArray = np.ones((1, 1))
    for factor in factors:
        rows = scipy.linalg.helmert(len(levels[factor]), full=True)
        contrast = np.kron(contrast, rows[1:] if factor in term else rows[:1])
    return contrast


def _test_term(responses: FloatArray, design: FloatArray, between: FloatArray, within: FloatArray) -> list[float]:
    """Return F, both degrees of freedom, and the corrected and uncorrected p-values.

    `responses` is (animals, within cells), and `design` the (animals, between cells) indicator matrix.
    """
    counts = design.sum(axis=0)
    residual_df = len(design) - len(counts)
    if not counts.all() or residual_df < 1 or not len(between) * len(within):
        return [np.nan] * 5
    scores = responses @ within.T
    cell_means = design.T @ scores / counts[:, None]
    residuals = scores - design @ cell_means
    if np.abs(residuals).max() <= MIN_RELATIVE_RANGE * np.abs(responses).max():
        return [np.nan] * 5
    error = residuals.T @ residuals
    effects = between @ cell_means
    hypothesis = effects.T @ np.linalg.solve(between / counts @ between.T, effects)
    f = (hypothesis.trace() / len(between)) / (error.trace() / residual_df)
    epsilon = error.trace() ** 2 / np.square(error).sum() / len(within)
    df = np.array([len(between), residual_df]) * len(within)
    return [f, *(epsilon * df), scipy.stats.f.sf(f, *(epsilon * df)), scipy.stats.f.sf(f, *df)]
