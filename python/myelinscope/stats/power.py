"""Power of a t test, and the variation between units that it depends on."""

import math
import warnings
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import scipy

from myelinscope.errors import UsageError
from myelinscope.stats.comparisons import ALPHA

POWER = 0.8


def compute_pooled_sd(table: pd.DataFrame, measure: str, keys: Sequence[str]) -> float:
    """Return the pooled SD of the column `measure` within the rows of `table` that share `keys`, or NaN."""
    groups = table.dropna(subset=measure).groupby(list(keys))[measure]
    df = int((groups.size() - 1).sum())
    return float((groups.var() * (groups.size() - 1)).sum() / df) ** 0.5 if df else np.nan


def compute_paired_sd(units: pd.DataFrame, measure: str, unit: str) -> float:
    """Return the SD of the differences in `measure` within each `unit` of `units`, pooled over pairs of groups."""
    values = units.pivot(index=unit, columns="group", values=measure)
    variances = [(values[a] - values[b]).var() for a, b in combinations(values, 2)]
    return float(pd.Series(variances, dtype=float).mean() ** 0.5)


def compute_sample_size(difference: float, sd: float, power: float = POWER, paired: bool = False) -> int:
    """Return the units per group that a two-sided t test at 0.05 needs to detect `difference` with this `power`.

    `sd` is the SD within a group or, if `paired`, that of the differences.

    >>> compute_sample_size(0.5, sd=1)
    64
    """
    if not (0 < abs(difference) < math.inf and 0 < sd < math.inf and ALPHA < power < 1):
        raise UsageError(
            f"difference must be nonzero, sd > 0 and 0.05 < power < 1, got {difference}, {sd} and {power}."
        )
    effect = abs(difference) / sd

    def compute_power_deficit(count: float) -> float:
        return power - _compute_power(effect, count, paired)

    return (
        2
        if compute_power_deficit(2) <= 0
        else math.ceil(scipy.optimize.brentq(compute_power_deficit, 2, 10 + 200 / effect**2))
    )


def compute_detectable_difference(count: float, sd: float, power: float = POWER, paired: bool = False) -> float:
    """Invert `compute_sample_size`, with its `sd`, `power` and `paired`, for groups of `count` units.

    >>> round(compute_detectable_difference(64, sd=1), 2)
    0.5
    """
    if not (2 <= count < math.inf and 0 < sd < math.inf and ALPHA < power < 1):
        raise UsageError(f"count must be >= 2, sd > 0 and 0.05 < power < 1, got {count}, {sd} and {power}.")
    return sd * float(
        scipy.optimize.brentq(lambda effect: power - _compute_power(effect, count, paired), 0, 100 / count**0.5)
    )


def _compute_power(effect: float, count: float, paired: bool) -> float:
    from statsmodels.stats.power import TTestIndPower, TTestPower  # Slow to import.

    with warnings.catch_warnings(action="ignore"):  # Far in its tail, the noncentral t is given as NaN.
        return float(np.nan_to_num((TTestPower if paired else TTestIndPower)().power(effect, count, ALPHA), nan=1))
