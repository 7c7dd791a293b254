"""Agreement between paired measurements, by the statistics of Thomson et al. 2023."""

import warnings

import numpy as np
import scipy
from numpy.typing import ArrayLike

from myelinscope.arrays import FloatArray

LIMIT_SDS = 1.96


def compute_agreement(measured: ArrayLike, reference: ArrayLike) -> dict[str, float]:
    """Return statistics of the differences `measured` − `reference`, both (N,). Pairs with a NaN are dropped.

    The keys are `n`; `icc`, `icc_low` and `icc_high` (ICC(3,1) and its 95% interval); Bland and Altman's `bias`,
    `limit_low` and `limit_high`; `mean_absolute_error`; `shapiro_p`; and `wilcoxon_p`. An undefined statistic is NaN.
    """
    pairs = stack_finite_pairs(measured, reference)
    differences = pairs[:, 0] - pairs[:, 1]
    n = len(pairs)
    bias = differences.mean() if n else np.nan
    half_width = LIMIT_SDS * differences.std(ddof=1) if n > 1 else np.nan
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*N > 5000")  # The p-value is then approximate, as in every program.
        shapiro_p = scipy.stats.shapiro(differences).pvalue if n > 2 and np.ptp(differences) else np.nan
    statistics = {
        **dict(zip(("icc", "icc_low", "icc_high"), compute_consistency_icc(pairs), strict=True)),
        "bias": bias,
        "limit_low": bias - half_width,
        "limit_high": bias + half_width,
        "mean_absolute_error": np.abs(differences).mean() if n else np.nan,
        "shapiro_p": shapiro_p,
        "wilcoxon_p": compute_wilcoxon_p(differences),
    }
    return {"n": n} | {name: float(value) for name, value in statistics.items()}


def compute_wilcoxon_p(differences: FloatArray) -> float:
    """Return the two-sided p-value of the signed-rank test on the (N,) paired `differences`."""
    # Rounding keeps ties that subtraction in binary would break.
    rounded = np.round(differences, 12)
    return float(scipy.stats.wilcoxon(rounded).pvalue) if len(rounded) > 1 and rounded.any() else np.nan


def compute_consistency_icc(ratings: FloatArray) -> tuple[float, float, float]:
    """Return ICC(3,1), which ignores a constant bias, and its 95% interval for (subjects, raters) `ratings`."""
    n, rater_count = ratings.shape
    if n < 3 or not np.ptp(ratings, axis=0).any():
        return np.nan, np.nan, np.nan
    centered = ratings - ratings.mean(axis=0)
    error_df = (n - 1) * (rater_count - 1)
    subject_mean_square = rater_count * centered.mean(axis=1).var(ddof=1)
    error_mean_square = np.square(centered - centered.mean(axis=1, keepdims=True)).sum() / error_df
    bounds = subject_mean_square * np.array(
        [1, 1 / scipy.stats.f.ppf(0.975, n - 1, error_df), scipy.stats.f.ppf(0.975, error_df, n - 1)]
    )
    icc, low, high = ((bounds - error_mean_square) / (bounds + (rater_count - 1) * error_mean_square)).tolist()
    return icc, low, high


def stack_finite_pairs(measured: ArrayLike, reference: ArrayLike) -> FloatArray:
    """Return the (N, 2) pairs of `measured` and `reference` in which both values are finite."""
    pairs = np.column_stack([np.asarray(measured, float), np.asarray(reference, float)])
    return np.asarray(pairs[np.isfinite(pairs).all(axis=1)])
