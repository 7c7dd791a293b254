"""The main section: comparisons of groups on their animals."""

import math

import pandas as pd

from myelinscope.nerve.report.cohort import Cohort
from myelinscope.nerve.report.endpoints import (
    collect_endpoint_warnings,
    describe_further_measures,
    select_further_measures,
    select_main_measures,
)
from myelinscope.nerve.results.tables import MEANS
from myelinscope.reporting.formatting import format_count, get_column_label
from myelinscope.reporting.page import Block, Chart, Section, SummarySentence, Table
from myelinscope.reporting.plots import plot_units
from myelinscope.reporting.prism import build_prism_column_table
from myelinscope.reporting.rendering import PendingFigure
from myelinscope.reporting.summary import describe_comparisons
from myelinscope.stats.comparisons import ALPHA, compare_groups, describe_groups, run_anova
from myelinscope.stats.group_tests import GroupTest

TEST_COLUMNS = ["group_a", "group_b", "n_a", "n_b", "difference", "ci_low", "ci_high", "p_value"]
UNIT_PLOT_CAPTION = "Each point is one animal; bars are the mean and SD."


def compare_and_plot_units(
    units: pd.DataFrame, measures: list[str], paired: bool, test: GroupTest = GroupTest.WELCH
) -> tuple[pd.DataFrame, pd.DataFrame, PendingFigure]:
    """Return the pairwise tests, the omnibus tests and the figure.

    `units`, `measures`, `paired` and `test` are as in `compare_groups`.
    """
    pairs = compare_groups(units, measures, paired=paired, test=test)
    overall = run_anova(units, measures, paired=paired, test=test) if units.group.nunique() > 2 else pairs
    return pairs, overall, plot_units(units, measures, "animal", paired, overall)


def build_groups_section(cohort: Cohort) -> Section:
    """Return the means of each animal of `cohort`, and the comparisons."""
    animals = cohort.animals
    measures = select_main_measures(cohort)
    group_count = len(cohort.groups)
    pairs, overall, figure_files = compare_and_plot_units(animals, measures, cohort.paired, cohort.test)
    summary = describe_comparisons(animals, pairs, "animal", cohort.paired)
    endpoint_blocks: list[Block] = []
    if further := select_further_measures(cohort):
        further_pairs, further_overall, chart = compare_and_plot_units(animals, further, cohort.paired, cohort.test)
        endpoint_blocks = [Chart("endpoints", chart, f"{UNIT_PLOT_CAPTION} {describe_further_measures(cohort)}")]
        pairs = pd.concat([pairs, further_pairs], ignore_index=True)
        overall = pd.concat([overall, further_overall], ignore_index=True)
        if labels := list(map(get_column_label, further_pairs.measure[further_pairs.p_value < ALPHA].unique())):
            summary.append(SummarySentence(f"Further endpoints with p < {ALPHA}: {'; '.join(labels)}."))
    sizes = "; ".join(f"{group}, n = {n}" for group, n in animals.groupby("group", sort=False).g_ratio.count().items())
    pairing_note = " Lines join the same animal." if cohort.paired else ""
    test = (
        f"Test: {cohort.test.describe(cohort.paired, group_count)}"
        if group_count > 1
        else "There is one group, so nothing is compared"
    )
    blocks: list[Block] = [
        Chart(
            "animals",
            figure_files,
            f"{UNIT_PLOT_CAPTION}{pairing_note} Sizes and g-ratios are those of accepted fibers. {sizes}.",
        ),
        *endpoint_blocks,
        Table("comparisons", pairs, f"Groups compared on animals. {test}.", ["measure", *TEST_COLUMNS]),
    ]
    if group_count > 2:
        shown = [name for name in overall.columns if name != "test"]
        blocks.append(Table("anova", overall, f"Do any of the groups differ? Test: {overall.test[0]}.", shown))
    shown = [
        "animal",
        "group",
        "fiber_count",
        "accepted_count",
        "g_ratio",
        "g_ratio_all",
        *MEANS[1:],
        "density_per_mm2",
    ]
    details = [
        Table("groups", describe_groups(animals, [*measures, *further]), "The mean and SD of each group's animals."),
        Table("animals", animals, "An animal's mean pools the fibers of all its slides.", shown),
        Table("assignments", _build_assignment_table(cohort), "The regions that each animal was given:", []),
        Table("fibers", cohort.list_counted_fibers(), "Every counted fiber:", [], is_in_workbook=False),
    ]
    blocks.append(Section("Each group and each animal", details, is_collapsed=len(animals) > 30))
    warnings = [*_collect_warnings(cohort, pairs[pairs.measure == "g_ratio"]), *collect_endpoint_warnings(animals)]
    return Section("Groups", blocks, warnings, summary=summary)


def build_prism_tabs(cohort: Cohort) -> dict[str, pd.DataFrame]:
    """Return a Prism Column table for each measure of `cohort`."""
    measures = [*select_main_measures(cohort), "g_ratio_all", "excluded_share", *select_further_measures(cohort)]
    return {measure: build_prism_column_table(cohort.animals, measure, "animal", cohort.paired) for measure in measures}


def _build_assignment_table(cohort: Cohort) -> pd.DataFrame:
    parts = cohort.parts[(cohort.parts.region != "") | ~cohort.parts.slide.duplicated()]
    return parts[["slide", "region", "animal", "group", "stain"]]


def _collect_warnings(cohort: Cohort, pairs: pd.DataFrame) -> list[str]:
    animals = cohort.animals
    warnings = []
    names = animals.animal + " (" + animals.group + ")"
    if (has_no_fibers := animals.accepted_count == 0).any():
        warnings.append(
            f"No fiber was accepted in {', '.join(names[has_no_fibers])}, so they are missing from the means."
        )
    if (has_no_area := animals.area_mm2 == 0).any():
        warnings.append(
            f"No fascicle was found in {', '.join(names[has_no_area])}, so they are missing from the densities."
        )
    for group, n in animals.groupby("group", sort=False).g_ratio.count().items():
        if n < 2:
            warnings.append(
                f"Group {group} has {format_count(n, 'animal')} with accepted fibers. A p-value needs at least two."
            )
    if cohort.paired and (is_unpaired := animals.groupby("animal").group.transform("size") < len(cohort.groups)).any():
        warnings.append(
            f"Not in every group, so missing from the tests of those they lack: {', '.join(names[is_unpaired])}."
        )
    if cohort.test == GroupTest.MANN_WHITNEY or (cohort.test.uses_ranks and len(pairs) == 1):
        for a, b, n_a, n_b in zip(pairs.group_a, pairs.group_b, pairs.n_a, pairs.n_b, strict=True):
            if min(n_a, n_b) > 1 and 2 * len(pairs) / math.comb(n_a + n_b, n_a) >= ALPHA:
                warnings.append(
                    f"With {n_a} and {n_b} animals, an exact rank test of {a} and {b} cannot reach p < {ALPHA}."
                )
    untested = pairs[pairs.p_value.isna()]
    for a, b, n in zip(untested.group_a, untested.group_b, untested[["n_a", "n_b"]].min(axis=1), strict=True):
        if n > 1:
            warnings.append(f"{a} and {b} have no p-value: their animals do not vary. Are the slides copies?")
        elif cohort.paired:
            warnings.append(f"{a} and {b} have no p-value: fewer than two animals are in both.")
    return warnings
