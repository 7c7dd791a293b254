"""The tests of Xu et al. 2019, which pool sheaths or cells."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy

from myelinscope.arrays import FloatArray
from myelinscope.stats.posthoc import compare_by_dunn, compare_by_tukey

POOLED_COLUMNS = ["measure", "group_a", "group_b", "n_a", "n_b", "difference", "p_value", "test"]


def run_pooled_tests(
    groups: Mapping[str, FloatArray], measure: str, pairs: Sequence[tuple[str, str]], ranks: bool
) -> pd.DataFrame:
    """Compare groups on pooled values, and return a table of `POOLED_COLUMNS`.

    Args:
        groups: Each group's (N,) values by name.
        measure: The value of the column `measure`.
        pairs: The groups to compare.
        ranks: Whether to use Mann–Whitney, or Kruskal–Wallis and Dunn, in place of the t test, or ANOVA and Tukey.
    """
    groups = {name: values for name, values in groups.items() if len(values) > 1}
    pairs = [(a, b) for a, b in pairs if a in groups and b in groups]
    if not pairs or not any(np.ptp(values) for values in groups.values()):
        return pd.DataFrame(columns=POOLED_COLUMNS)
    rows: list[tuple[object, ...]] = []
    if len(groups) == 2:
        test, name = (scipy.stats.mannwhitneyu, "Mann–Whitney") if ranks else (scipy.stats.ttest_ind, "Student's t")
        p_values = [test(*groups.values()).pvalue]
    else:
        test, name = (scipy.stats.kruskal, "Kruskal–Wallis") if ranks else (scipy.stats.f_oneway, "ANOVA")
        rows.append((measure, "all", "all", np.nan, np.nan, np.nan, test(*groups.values()).pvalue, f"{name}, pooled"))
        compare, name = (compare_by_dunn, "Dunn") if ranks else (compare_by_tukey, "Tukey")
        p_values = list(compare(groups, pairs)[:, 0])
    for (a, b), p in zip(pairs, p_values, strict=True):
        difference = groups[b].mean() - groups[a].mean()
        rows.append((measure, a, b, len(groups[a]), len(groups[b]), difference, float(p), f"{name}, pooled"))
    return pd.DataFrame(rows, columns=POOLED_COLUMNS)
