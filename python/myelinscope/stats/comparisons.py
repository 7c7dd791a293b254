"""Comparisons of groups on their units of analysis: animals, experiments or wells, and never fibers.

A table of `units` has one row per unit and group. Groups are ordered by their first row.
"""

import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from myelinscope.arrays import Array, FloatArray
from myelinscope.stats import posthoc
from myelinscope.stats.group_tests import GroupTest

ALPHA = 0.05
MIN_RELATIVE_RANGE = 1e-10
"""A range below this fraction of the values is attributed to rounding error."""
PAIR_COLUMNS = ["measure", "group_a", "group_b"]
TEST_RESULTS = ["ci_low", "ci_high", "p_value", "p_uncorrected", "t", "df"]
POSTHOC_TESTS = {
    GroupTest.MANN_WHITNEY: posthoc.compare_by_mann_whitney,
    GroupTest.KRUSKAL_WALLIS: posthoc.compare_by_dunn,
    GroupTest.TUKEY: posthoc.compare_by_tukey,
    GroupTest.DUNNETT: posthoc.compare_by_dunnett,
}


class Estimate(NamedTuple):
    """The difference of means b − a, and scipy's `TtestResult` for it, or None if it cannot be tested."""

    n_a: int
    n_b: int
    difference: float
    t_test: Any = None


def estimate_difference(a: FloatArray, b: FloatArray, paired: bool) -> Estimate:
    """Run Welch's t test on the samples `a` and `b` or, if they are `paired` by index, the paired t test.

    NaN values are dropped, each with its partner if `paired`.
    """
    if paired:
        is_complete = np.isfinite(a) & np.isfinite(b)
        a = a[is_complete]
        b = b[is_complete]
    else:
        a = a[np.isfinite(a)]
        b = b[np.isfinite(b)]
    difference = float(b.mean() - a.mean()) if len(a) and len(b) else np.nan
    if min(len(a), len(b)) < 2 or not any(_has_variance(values, a) for values in ([b - a] if paired else [a, b])):
        return Estimate(len(a), len(b), difference)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Precision loss")  # One of two samples may be constant.
        t_test = scipy.stats.ttest_rel(b, a) if paired else scipy.stats.ttest_ind(b, a, equal_var=False)
    return Estimate(len(a), len(b), difference, t_test)


def build_t_test_table(estimates: pd.DataFrame, family: str | None = None) -> pd.DataFrame:
    """Replace the column `t_test` by `TEST_RESULTS`, with Bonferroni's correction of p-values and 95% intervals.

    Args:
        estimates: A table with the fields of `Estimate` among its columns.
        family: The column whose values are corrected separately. By default, all rows are one family.
    """
    is_tested = estimates.t_test.notna()
    test_counts = is_tested.groupby(estimates[family] if family else np.zeros(len(estimates))).transform("sum")
    values = np.full((len(estimates), len(TEST_RESULTS)), np.nan)
    for index, (result, test_count) in enumerate(zip(estimates.t_test, test_counts, strict=True)):
        if result is not None:
            interval = result.confidence_interval(1 - ALPHA / test_count)
            values[index] = *interval, min(result.pvalue * test_count, 1), result.pvalue, result.statistic, result.df
    return estimates.drop(columns="t_test").join(pd.DataFrame(values, estimates.index, TEST_RESULTS))


def estimate_pairwise_differences(
    units: pd.DataFrame,
    measures: Sequence[str],
    unit: str,
    paired: bool,
    pairs: Sequence[tuple[str, str]] | None = None,
) -> pd.DataFrame:
    """Return `PAIR_COLUMNS` and an `Estimate` for each measure and pair.

    `units`, `measures`, `unit`, `paired` and `pairs` are as in `compare_groups`.
    """
    rows = []
    for measure, samples in zip(measures, _split_by_group(units, measures, unit), strict=True):
        for a, b in pairs or combinations(samples, 2):
            rows.append((measure, a, b, *estimate_difference(samples[a], samples[b], paired)))
    return pd.DataFrame(rows, columns=[*PAIR_COLUMNS, *Estimate._fields])


def compare_groups(
    units: pd.DataFrame,
    measures: Sequence[str],
    unit: str = "animal",
    paired: bool = False,
    pairs: Sequence[tuple[str, str]] | None = None,
    test: GroupTest = GroupTest.WELCH,
) -> pd.DataFrame:
    """Return the rows of comparisons.csv, corrected for the pairs of groups within each measure.

    Where a group has one unit, or nothing varies, there is a difference but no interval and no p-value.
    The difference is that of the means or, for a rank test, the Hodges–Lehmann shift.

    Args:
        units: One row per unit and group.
        measures: The columns to compare.
        unit: The column that identifies a unit.
        paired: Whether to use the paired t test, on the units that are in both groups.
        pairs: The groups to compare. The default is all pairs or, for Dunnett's test, each with the first group.
        test: The test of independent groups.
    """
    if test == GroupTest.DUNNETT:
        control, *others = units.group.unique()
        pairs = [(control, other) for other in others]
    table = build_t_test_table(estimate_pairwise_differences(units, measures, unit, paired, pairs), "measure")
    if test != GroupTest.WELCH and len(table):
        tables = [
            _apply_posthoc_test(table[table.measure == measure], _select_testable(samples), test)
            for measure, samples in zip(measures, _split_by_group(units, measures, unit), strict=True)
        ]
        table = pd.concat(tables)
    return table.assign(test=test.get_pairwise_name(paired))


def _select_testable(samples: dict[str, FloatArray]) -> dict[str, FloatArray]:
    """Return the finite values of the `samples` that have at least two, or nothing if no sample varies."""
    samples = {group: values[np.isfinite(values)] for group, values in samples.items() if np.isfinite(values).sum() > 1}
    return samples if any(_has_variance(values, values) for values in samples.values()) else {}


def _apply_posthoc_test(table: pd.DataFrame, samples: dict[str, FloatArray], test: GroupTest) -> pd.DataFrame:
    """Replace the t tests in `table` by `test` on `samples`."""
    is_testable = (table.group_a.isin(list(samples)) & table.group_b.isin(list(samples))).to_numpy()
    table = table.assign(**dict.fromkeys(TEST_RESULTS, np.nan))
    if pairs := list(zip(table.group_a[is_testable], table.group_b[is_testable], strict=True)):
        outcomes = POSTHOC_TESTS[test](samples, pairs)
        if test.uses_ranks:
            intervals = posthoc.estimate_shifts(samples, pairs)
        else:
            intervals = table.difference.to_numpy()[is_testable, None] + outcomes[:, 2:] * [0, -1, 1]
        table.loc[is_testable, ["p_value", "p_uncorrected"]] = outcomes[:, :2]
        table.loc[is_testable, ["difference", "ci_low", "ci_high"]] = intervals
    return table


def classify_conclusions(tests: pd.DataFrame, reported: pd.DataFrame) -> Array:
    """Return "same", "changes" or "no test" for each row of `tests` against the same row of `reported`.

    A conclusion is a significant increase, a significant decrease, or neither.
    """
    new, old = (((table.p_value < ALPHA) * np.sign(table.difference)).to_numpy() for table in (tests, reported))
    is_untested = tests.p_value.isna().to_numpy() | reported.p_value.isna().to_numpy()
    return np.select([is_untested, new == old], ["no test", "same"], "changes")


def run_anova(
    units: pd.DataFrame,
    measures: Sequence[str],
    unit: str = "animal",
    paired: bool = False,
    test: GroupTest = GroupTest.WELCH,
) -> pd.DataFrame:
    """Test whether any groups differ. `units`, `measures`, `unit` and `test` are as in `compare_groups`.

    If `paired`, the test is a repeated-measures ANOVA on the units that are in every group.
    """
    rows = []
    for measure, samples in zip(measures, _split_by_group(units, measures, unit), strict=True):
        if test == GroupTest.WELCH:
            outcome = (_run_repeated_anova if paired else _run_welch_anova)(samples)
        else:
            outcome = _run_classical_omnibus_test(list(_select_testable(samples).values()), test.uses_ranks)
        rows.append((measure, *outcome, test.get_omnibus_name(paired)))
    return pd.DataFrame(rows, columns=["measure", "n", "f", "df_groups", "df_error", "p_value", "test"])


def _run_classical_omnibus_test(samples: Sequence[FloatArray], uses_ranks: bool) -> tuple[float, ...]:
    """Return n, F, both degrees of freedom and p of a one-way ANOVA, or of Kruskal–Wallis if `uses_ranks`."""
    n = sum(map(len, samples))
    if len(samples) < 2:
        return n, *[np.nan] * 4
    if uses_ranks:
        return n, np.nan, len(samples) - 1, np.nan, scipy.stats.kruskal(*samples).pvalue
    result = scipy.stats.f_oneway(*samples)
    return n, result.statistic, len(samples) - 1, n - len(samples), result.pvalue


def _run_welch_anova(groups: dict[str, FloatArray]) -> tuple[float, ...]:
    from statsmodels.stats.oneway import anova_oneway  # Slow to import, and not needed for two groups.

    samples = [values[np.isfinite(values)] for values in groups.values()]
    n = sum(map(len, samples))
    if len(samples) < 2 or not all(len(sample) > 1 and _has_variance(sample, sample) for sample in samples):
        return n, *[np.nan] * 4
    result = anova_oneway(samples, use_var="unequal")
    return n, result.statistic, result.df_num, result.df_denom, result.pvalue


def _run_repeated_anova(groups: dict[str, FloatArray]) -> tuple[float, ...]:
    # statsmodels' AnovaRM has no correction for unequal variances of the differences.
    values = pd.DataFrame(groups).dropna().to_numpy(float)
    n = len(values)
    within = values - values.mean(axis=1, keepdims=True)
    if n < 2 or not _has_variance(within - within.mean(axis=0), values):
        return n, *[np.nan] * 4
    covariance = np.cov(within.T)
    f = n * np.square(within.mean(axis=0)).sum() / covariance.trace()
    df = covariance.trace() ** 2 / np.square(covariance).sum()  # Greenhouse–Geisser epsilon × (groups − 1).
    return n, f, df, df * (n - 1), scipy.stats.f.sf(f, df, df * (n - 1))


def describe_groups(units: pd.DataFrame, measures: Sequence[str]) -> pd.DataFrame:
    """Return the count, mean and standard deviation of `units` for each of `measures` and each group."""
    groups = units.groupby("group", sort=False)
    tables = {measure: groups[measure].agg(n="count", mean="mean", sd="std") for measure in measures}
    return pd.DataFrame(pd.concat(tables, names=["measure"])).reset_index()


def _split_by_group(units: pd.DataFrame, measures: Sequence[str], unit: str) -> list[dict[str, FloatArray]]:
    """Return each measure's values by group. An index is one `unit` in all groups, and NaN where a group lacks it."""
    group_indices, groups = pd.factorize(units.group)
    unit_indices, unit_names = pd.factorize(units[unit])
    values = np.full((len(measures), len(groups), len(unit_names)), np.nan)
    values[:, group_indices, unit_indices] = units[list(measures)].to_numpy(float).T
    return [dict(zip(map(str, groups), samples, strict=True)) for samples in values]


def _has_variance(values: FloatArray, scale: FloatArray) -> bool:
    return bool(np.ptp(values) > MIN_RELATIVE_RANGE * np.abs(scale).max())
