"""Comparisons within animals, after Thomson et al.: between sections, and between stains."""

import numpy as np
import pandas as pd
import scipy
from matplotlib.figure import Figure

from myelinscope.nerve.report.cohort import LEVEL, UNIT, Cohort, get_section_names
from myelinscope.nerve.report.groups import TEST_COLUMNS, UNIT_PLOT_CAPTION, compare_and_plot_units
from myelinscope.nerve.results.tables import MEANS
from myelinscope.reporting.formatting import get_column_label
from myelinscope.reporting.page import Block, Chart, Section, Table
from myelinscope.reporting.plots import add_group_legend, set_category_ticks
from myelinscope.reporting.style import create_panels, export_figure, get_group_color, get_group_marker
from myelinscope.stats.agreement import compute_consistency_icc, compute_wilcoxon_p
from myelinscope.stats.group_tests import GroupTest

SERIES = [*UNIT, "stain"]
MIN_SECTION_FIBERS = 10
MAX_LABELED_SERIES = 40


def build_repeatability_section(cohort: Cohort) -> Section | None:
    """Compare the sections of `cohort` that have one animal, group and stain, if at least two animals have several."""
    parts = cohort.parts
    if cohort.factor != "stain" and parts.groupby(UNIT)[LEVEL].nunique().max() > 1:
        return None  # Sections at different levels of a repeated factor are not replicates.
    named_parts = parts.assign(section=get_section_names(parts))
    in_region = cohort.accepted & (cohort.fibers.region != "")
    sections = Cohort(named_parts, cohort.fibers, cohort.paired).compute_means([*SERIES, "section"], in_region)
    sections = sections[sections.fiber_count >= MIN_SECTION_FIBERS]
    sections = sections[sections.duplicated(SERIES, keep=False)]
    tables = {
        stain: compute_repeatability(rows) for stain, rows in sections.groupby("stain") if rows.animal.nunique() > 1
    }
    if not tables:
        return None
    table = pd.concat(tables, names=["stain", None]).reset_index("stain")
    caption = (
        "How much an animal's sections differ. The ICC, and the one-way ANOVA of first against second and later "
        "sections, take as many sections of each animal as all have."
    )
    blocks: list[Block] = [
        "Sections are those of the sheet's column section, or else each slide and each separate section on it. "
        "They show repeatability if they were cut next to each other.",
        Chart(
            "sections", _plot_sections(sections, cohort.groups), "Each point is a section; a line joins an animal's."
        ),
        Table("repeatability", table, caption, [name for name in table.columns if name != "stain" or any(tables)]),
        Table("sections", sections, "Each section's means:", []),
    ]
    return Section("Repeatability", blocks)


def compute_repeatability(sections: pd.DataFrame) -> pd.DataFrame:
    """Return each measure's pooled SD within animals, ICC and ANOVA, from the means in `sections`, a row each."""
    units = sections.groupby(UNIT, sort=False)
    rows = []
    section_count = int(units.size().min())
    for measure in MEANS:
        residual_ss = np.square(sections[measure] - units[measure].transform("mean")).sum()
        within_sd = np.sqrt(residual_ss / (len(sections) - units.ngroups))
        ratings = np.array([values.to_numpy()[:section_count] for _, values in units[measure]])
        rows.append({
            "measure": measure, "n": units.ngroups, "section_count": len(sections),
            "within_sd": within_sd, "within_cv_share": within_sd / sections[measure].mean(),
            **dict(zip(("icc", "ci_low", "ci_high"), compute_consistency_icc(ratings), strict=True)),
            "p_anova": scipy.stats.f_oneway(*ratings.T).pvalue if np.ptp(ratings, axis=0).any() else np.nan,
        })  # fmt: skip
    return pd.DataFrame(rows)


@export_figure
def _plot_sections(sections: pd.DataFrame, groups: list[str]) -> Figure:
    series = [rows for _, rows in sections.groupby(SERIES, sort=False)]
    is_wide = len(series) > MAX_LABELED_SERIES / 2
    figure, all_axes = create_panels(2, (170 if is_wide else 85, 58), 1 if is_wide else 2)
    for axes, measure in zip(all_axes, ("g_ratio", "myelin_thickness_um"), strict=True):
        for position, rows in enumerate(series):
            index = groups.index(rows.group.iloc[0])
            x = position + np.linspace(-0.22, 0.22, len(rows))
            axes.plot(
                x,
                rows[measure],
                marker=get_group_marker(index),
                markersize=2.5,
                linewidth=0.6,
                color=get_group_color(index),
            )
        if len(series) <= MAX_LABELED_SERIES:
            names = [f"{rows.animal.iloc[0]} {rows.stain.iloc[0]}".strip() for rows in series]
            set_category_ticks(axes, names, 155 if is_wide else 70)
        else:
            axes.set_xticks([])
        axes.set(xlabel="Animal", ylabel=get_column_label(measure))
    add_group_legend(figure, groups)
    return figure


def build_stains_section(cohort: Cohort) -> Section | None:
    """Compare stains within the animals of `cohort` that have several."""
    means = cohort.compute_means(SERIES, cohort.accepted)
    means = means[(means.stain != "") & (means.fiber_count > 0)]
    means = means[means.duplicated(UNIT, keep=False)]
    if means.empty:
        return None
    # An animal that is in several groups is averaged over them.
    units = means.groupby(["animal", "stain"], sort=False)[list(MEANS)].mean().reset_index()
    units = units.rename(columns={"stain": "group"})
    pairs, _, figure_files = compare_and_plot_units(units, list(MEANS), paired=True)
    by_stain = units.pivot(index="animal", columns="group")
    pairs["p_wilcoxon"] = [
        compute_wilcoxon_p((by_stain[measure, b] - by_stain[measure, a]).dropna().to_numpy())
        for measure, a, b in zip(pairs.measure, pairs.group_a, pairs.group_b, strict=True)
    ]
    caption = (
        f"Stains compared within animals. Test: {GroupTest.WELCH.describe(True, units.group.nunique())}. "
        "The Wilcoxon signed-rank test, "
        "which Thomson et al. used, is given uncorrected; with under six animals it cannot reach 0.05."
    )
    blocks: list[Block] = [
        Chart("stains", figure_files, f"{UNIT_PLOT_CAPTION} Lines join the same animal."),
        Table("stains", pairs, caption, ["measure", *TEST_COLUMNS, "p_wilcoxon"]),
        Table("stain_means", means, "Each animal's means in each stain:", []),
    ]
    return Section("Stains", blocks)
