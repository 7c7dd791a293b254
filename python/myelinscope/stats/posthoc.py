"""Pairwise tests of independent samples other than Welch's: Tukey, Dunnett, Dunn and Mann–Whitney.

Each function takes `samples` by group name and the `pairs` (a, b) to compare. It returns one row per pair: the p-value
corrected for the family, the uncorrected p-value, and the half-width of the simultaneous 95% interval of b − a.
The half-width is NaN for rank tests, whose interval is that of `estimate_shifts`.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import scipy

from myelinscope.arrays import FloatArray

Samples = Mapping[str, FloatArray]
Pairs = Sequence[tuple[str, str]]
CONFIDENCE = 0.95
MAX_EXACT_COUNT = 100


def compare_by_tukey(samples: Samples, pairs: Pairs) -> FloatArray:
    """Run the Tukey–Kramer test on `pairs` of `samples`.

    scipy's `tukey_hsd` integrates for all pairs, which takes minutes for 100 groups.
    """
    t, errors, df = _compute_pooled_t(samples, pairs)
    p_values = scipy.stats.studentized_range.sf(t * np.sqrt(2), len(samples), df)
    return np.column_stack([p_values, 2 * scipy.stats.t.sf(t, df), errors * _get_tukey_critical_t(len(samples), df)])


def compare_by_dunnett(samples: Samples, pairs: Pairs) -> FloatArray:
    """Run Dunnett's test on `pairs` of `samples`. Every pair's first group is the control."""
    t, errors, df = _compute_pooled_t(samples, pairs)
    control = samples[pairs[0][0]]
    treated = [samples[b] for _, b in pairs]
    p_values = scipy.stats.dunnett(*treated, control=control, rng=0).pvalue
    critical_t = _get_dunnett_critical_t(len(control), *map(len, treated))
    return np.column_stack([p_values, 2 * scipy.stats.t.sf(t, df), errors * critical_t])


def compare_by_dunn(samples: Samples, pairs: Pairs) -> FloatArray:
    """Run Dunn's test on `pairs` of `samples`, with corrections for ties and for the pairs (Bonferroni)."""
    ranks = scipy.stats.rankdata(np.concatenate(list(samples.values())))
    ends = np.cumsum([len(values) for values in samples.values()])
    ranked = dict(zip(samples, np.split(ranks, ends[:-1]), strict=True))
    differences, errors = _compute_differences(ranked, pairs, ranks.var(ddof=1))
    return _correct_by_bonferroni(2 * scipy.stats.norm.sf(differences / errors))


def compare_by_mann_whitney(samples: Samples, pairs: Pairs) -> FloatArray:
    """Run the Mann–Whitney test on `pairs` of `samples`, with Bonferroni's correction."""
    return _correct_by_bonferroni(np.array([_test_mann_whitney(samples[a], samples[b]) for a, b in pairs]))


def estimate_shifts(samples: Samples, pairs: Pairs) -> FloatArray:
    """Return the Hodges–Lehmann shift b − a and the bounds of its interval, (len(pairs), 3), for `pairs` of `samples`.

    The 95% interval inverts the Mann–Whitney test, with Bonferroni's correction. It is NaN if the samples are too
    small for that test to be significant.
    """
    rows = []
    for a, b in pairs:
        differences = np.sort(np.subtract.outer(samples[b], samples[a]), axis=None)
        rank = _get_critical_rank(len(samples[a]), len(samples[b]), (1 - CONFIDENCE) / len(pairs))
        bounds = differences[[rank - 1, -rank]] if rank else (np.nan, np.nan)
        rows.append((np.median(differences), *bounds))
    return np.array(rows)


@cache
def _get_critical_rank(first_size: int, second_size: int, alpha: float) -> int:
    """Return the smallest U whose two-sided p-value exceeds `alpha`. scipy exposes U's distribution only as a test."""
    indices = np.arange(first_size)

    def compute_p_value(u: int) -> float:
        first = np.clip(u - indices * second_size, 0, second_size) - 1 / (indices + 2)  # Untied values with this U.
        return _test_mann_whitney(first, np.arange(second_size))

    return bisect_right(range(first_size * second_size // 2), alpha, key=compute_p_value)


def _test_mann_whitney(first: FloatArray, second: FloatArray) -> float:
    """Return the exact p-value if there are no ties. scipy's default approximates it above eight values per group."""
    values = np.concatenate([first, second])
    is_exact = len(np.unique(values)) == len(values) <= MAX_EXACT_COUNT
    return float(scipy.stats.mannwhitneyu(first, second, method="exact" if is_exact else "asymptotic").pvalue)


def _correct_by_bonferroni(p_values: FloatArray) -> FloatArray:
    return np.column_stack([np.minimum(p_values * len(p_values), 1), p_values, np.full(len(p_values), np.nan)])


def _compute_differences(samples: Samples, pairs: Pairs, variance: float) -> tuple[FloatArray, FloatArray]:
    """Return each pair's absolute difference of means, and its standard error for a common `variance`."""
    differences = np.array([samples[b].mean() - samples[a].mean() for a, b in pairs])
    return np.abs(differences), np.sqrt([variance * (1 / len(samples[a]) + 1 / len(samples[b])) for a, b in pairs])


def _compute_pooled_t(samples: Samples, pairs: Pairs) -> tuple[FloatArray, FloatArray, int]:
    """Return each pair's |t| and standard error, and the degrees of freedom of the pooled variance."""
    df = sum(len(values) - 1 for values in samples.values())
    variance = sum(values.var() * len(values) for values in samples.values()) / df
    differences, errors = _compute_differences(samples, pairs, variance)
    return differences / errors, errors, df


@cache
def _get_tukey_critical_t(group_count: int, df: int) -> float:
    return float(scipy.stats.studentized_range.ppf(CONFIDENCE, group_count, df) / np.sqrt(2))


@cache
def _get_dunnett_critical_t(*sizes: int) -> float:
    """Return the critical value for these group sizes, control first. scipy exposes it only through an interval."""
    samples = {str(index): np.linspace(-1, 1, size) for index, size in enumerate(sizes)}
    control, *treated = samples.values()
    interval = scipy.stats.dunnett(*treated, control=control, rng=0).confidence_interval(CONFIDENCE)
    return float(interval.high[0] / _compute_pooled_t(samples, [("0", "1")])[1][0])
