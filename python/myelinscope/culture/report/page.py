"""The report on wells: treatments are compared on experiments where the map names several, and otherwise on wells."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

from myelinscope.arrays import Mask
from myelinscope.culture.measures import summarize_well
from myelinscope.culture.report.design import MEASURES, PlateDesign, average_by_experiment, list_measures
from myelinscope.culture.report.plate_map import WELL_KEY, read_plate_map
from myelinscope.culture.report.plots import plot_distributions, plot_plate
from myelinscope.culture.report.well_names import find_well_name, parse_well_position
from myelinscope.culture.results.directory import CultureResults
from myelinscope.culture.results.well import WellResult
from myelinscope.errors import ResultError, UsageError
from myelinscope.reporting.formatting import describe_blinding, format_count
from myelinscope.reporting.imaging import build_imaging_section
from myelinscope.reporting.options import ReportOptions
from myelinscope.reporting.page import Block, Chart, Page, Section, Table
from myelinscope.reporting.plots import plot_units
from myelinscope.reporting.slide_matching import collect_duplicate_warnings, list_slide_warnings
from myelinscope.reporting.summary import describe_comparisons
from myelinscope.results.run_record import RunRecord
from myelinscope.stats.comparisons import describe_groups, run_anova
from myelinscope.stats.group_tests import GroupTest
from myelinscope.stats.pooled_tests import run_pooled_tests
from myelinscope.stats.power import (
    compute_detectable_difference,
    compute_paired_sd,
    compute_pooled_sd,
    compute_sample_size,
)

PLATE_MEASURES = ["ensheathing_count", "ensheathing_share", "sheaths_per_cell", "mean_length_um"]
COUNTS = ["nucleus_count", "candidate_count", "ensheathing_count", "sheath_count"]
MAX_PLOTTED_GROUPS = 16
PLANNED_LOG_DIFFERENCES = (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.2)
OWN_MARKER_REVISION = 6
SHIPPED_MODEL = "simulated-cultures"


def build_plate_page(results: CultureResults, path: Path | None, options: ReportOptions) -> Page:
    """Return the report of a culture study.

    Args:
        results: The result directory.
        path: The plate map or QuPath project, if any.
        options: The control and the test. Options for nerves are refused.
    """
    if options.paired or options.size_classes_um or options.factor or options.bin_width_um:
        raise UsageError(
            "--paired, --size-classes, --factor and --bin-width are for nerves. "
            "Wells are paired by the map's experiment."
        )
    if any(well.is_stale for well in results.wells.values()):
        results.refresh()
    failures = results.failures
    runs = {name: well.record for name, well in results.wells.items() if name not in failures}
    for name in (name for name, well in results.wells.items() if name in runs and well.is_stale):
        raise ResultError(f"{results.directory / name} is not whole. Run `myelinscope sheaths` on it again.")
    cells = results.cells
    sheaths = results.sheaths
    notes: list[str] = []
    if path:
        fields, notes = read_plate_map(path, results, options.control)
    else:
        well_names = [find_well_name(name) for name in runs]
        wells = well_names if all(well_names) and len(set(well_names)) == len(runs) else list(runs)
        fields = pd.DataFrame({"slide": list(runs), "well": wells, "group": "all", "plate": "", "experiment": ""})
    included_runs = {name: runs[name] for name in fields.slide}
    notes += [*collect_duplicate_warnings(included_runs), *list_slide_warnings(runs)]
    for count in COUNTS[:2]:
        fields[count] = [run.summary[count] for run in included_runs.values()]
    for column in ("added_blur_um", "marker_area_um2"):
        fields[column] = np.array([run.summary.get(column) for run in included_runs.values()], float)
    fields["well_id"] = fields.groupby(WELL_KEY, sort=False).ngroup()
    cells, sheaths = (table.merge(fields[["slide", "group"]]) for table in (cells, sheaths))
    by_well = _pool_fields(fields, cells, sheaths)
    groups = list(fields.group.unique())

    sections = [_build_plates_section(by_well)]
    if len(groups) > 1:
        design = PlateDesign.from_wells(by_well, GroupTest(options.test))
        blurs = fields.groupby("well_id").added_blur_um.mean()
        imaging = _build_imaging_section(by_well.join(blurs, on="well_id"), design)
        sections[:0] = filter(None, [_build_treatments_section(by_well, cells, sheaths, design), imaging])
    if len(sheaths):
        caption = "All wells pooled." + (
            f" The first {MAX_PLOTTED_GROUPS} groups." if len(groups) > MAX_PLOTTED_GROUPS else ""
        )
        chart = Chart("distributions", plot_distributions(sheaths, cells, groups[:MAX_PLOTTED_GROUPS]), caption)
        sections += [Section("Distributions", [chart]), _build_power_section(by_well, sheaths)]
    lead = (
        f"{format_count(len(by_well), 'well')} in {format_count(len(included_runs), 'image')}; "
        f"{format_count(len(cells), 'ensheathing cell')} with {format_count(len(sheaths), 'sheath')}."
    )
    lead += "" if path else " To compare treatments, give report a plate map with --samples."
    return Page(
        f"Sheaths in {results.directory.resolve().name}",
        lead,
        [*sections, _build_methods_section([well for name, well in results.wells.items() if name in included_runs])],
        notes,
    )


def _pool_fields(fields: pd.DataFrame, cells: pd.DataFrame, sheaths: pd.DataFrame) -> pd.DataFrame:
    """Return the measures of each well, from all its fields together."""
    cell_rows, sheath_rows = (table.groupby("slide").indices for table in (cells, sheaths))
    keys = ["group", "well_id", *WELL_KEY]
    rows = []
    for key, well_fields in fields.groupby(keys, sort=False):
        cell_indices, sheath_indices = (
            np.concatenate([indices.get(slide, []) for slide in well_fields.slide]).astype(int)
            for indices in (cell_rows, sheath_rows)
        )
        measures = summarize_well(
            cells.iloc[cell_indices],
            sheaths.iloc[sheath_indices],
            well_fields.nucleus_count.sum(),
            well_fields.candidate_count.sum(),
            well_fields.marker_area_um2.sum(skipna=False),
        )
        rows.append(dict(zip(keys, key, strict=True)) | {"field_count": len(well_fields)} | measures)
    return pd.DataFrame(rows)


def _build_imaging_section(wells: pd.DataFrame, design: PlateDesign) -> Section | None:
    def compare_subset(selected: Mask) -> pd.DataFrame:
        subset = wells.copy()
        subset.loc[~selected, MEASURES] = np.nan
        return design.compare(subset)

    images = wells[["group", *WELL_KEY, "well_id", "added_blur_um"]]
    return build_imaging_section(images, design.unit, design.paired, compare_subset, "wells")


def _build_treatments_section(
    wells: pd.DataFrame, cells: pd.DataFrame, sheaths: pd.DataFrame, design: PlateDesign
) -> Section:
    unit, paired, pairs, test = design
    groups = list(wells.group.unique())
    has_experiments = unit == "experiment"
    noun = "experiment" if has_experiments else "well"
    units = design.get_units(wells)
    measures = list_measures(wells)
    all_pairs = len(pairs) == math.comb(len(groups), 2)
    comparisons = design.compare(wells).assign(unit=noun)
    overall = comparisons if len(groups) == 2 else run_anova(units, measures, unit, paired, test)
    blocks: list[Block] = [
        f"The {noun} is the unit of these tests. "
        + ("An experiment's value is the mean of its wells. " if has_experiments else "")
        + ("Treatments are paired within each experiment. " if paired else "")
        + ("" if has_experiments else "The results apply to this culture only. ")
        + ("" if all_pairs else f"Each group is compared with {groups[0]}. ")
        + f"Test: {test.describe(paired, len(groups))}."
    ]
    if len(groups) <= MAX_PLOTTED_GROUPS:
        figure_files = plot_units(units, measures, unit, paired, overall)
        blocks.append(Chart("treatments", figure_files, f"Each point is one {noun}; bars are the mean and SD."))
    shown = ["measure", "group_a", "group_b", "n_a", "n_b", "difference", "ci_low", "ci_high", "p_value", "test"]
    blocks.append(Table("comparisons", comparisons, f"Treatments compared on their {noun}s.", shown))
    if len(groups) > 2:
        blocks.append(Table("anova", overall, "Whether any treatments differ."))
    blocks.append(Table("groups", describe_groups(units, measures), f"Each treatment's {noun}s.", []))
    if has_experiments:
        blocks.append(Table("experiments", units, "Each treatment in each experiment.", []))
    pooled = [
        run_pooled_tests(
            {str(group): values.to_numpy(float) for group, values in table.groupby("group")[column]},
            measure,
            pairs,
            ranks,
        )
        for table, column, measure, ranks in (
            (cells, "sheath_count", "sheaths_per_cell", True),
            (sheaths, "log10_length", "mean_log10_length", False),
            (cells.assign(log=np.log10(cells.mean_length_um)), "log", "log10_mean_length_per_cell", False),
        )
    ]
    if pooled := [table for table in pooled if len(table)]:
        caption = (
            "Pooled tests, as in Xu et al. 2019: n counts sheaths or cells. Those of one well are not independent, "
            "so these p-values are too small. Use them only to compare with that paper."
        )
        blocks.append(Table("pooled_tests", pd.concat(pooled, ignore_index=True), caption))
    untested = (
        f"Some comparisons have no p-value: they need two {noun}s with sheaths in each group, and some variation."
    )
    return Section(
        "Treatments",
        blocks,
        [untested] if comparisons.p_value.isna().any() else [],
        summary=describe_comparisons(units, comparisons, unit, paired),
    )


def _build_plates_section(wells: pd.DataFrame) -> Section:
    positions = wells.well.map(parse_well_position).dropna()
    positioned = wells.loc[positions.index].assign(
        row=[position[0] for position in positions], column=[position[1] for position in positions]
    )
    blocks: list[Block] = [
        Chart(
            f"plate_{number}", plot_plate(plate, PLATE_MEASURES, wells), " ".join(map(str, key)).strip() or "The plate."
        )
        for number, (key, plate) in enumerate(positioned.groupby(["experiment", "plate"]), 1)
    ]
    if len(positioned) < len(wells):
        blocks.append("Only wells that are named like B7 are drawn on a plate.")
    shown = [*(name for name in WELL_KEY if (wells[name] != "").any()), "group", *COUNTS, *PLATE_MEASURES[1:]]
    table = Table("wells", wells.drop(columns="well_id"), "Each well, with its fields pooled.", shown)
    return Section("Wells", [*blocks, table])


def _build_power_section(wells: pd.DataFrame, sheaths: pd.DataFrame) -> Section:
    sds = {
        "sheaths_needed_if_pooled": (compute_pooled_sd(sheaths, "log10_length", ["group"]), False),
        "wells_needed": (compute_pooled_sd(wells, "mean_log10_length", ["group", "experiment"]), False),
    }
    if wells.experiment.nunique() > 1:
        paired_sd = compute_paired_sd(average_by_experiment(wells), "mean_log10_length", "experiment")
        sds["paired_experiments_needed"] = (paired_sd, True)
    table = pd.DataFrame({"log10_difference": PLANNED_LOG_DIFFERENCES})
    table["longer_by_share"] = 10**table.log10_difference - 1
    for name, (sd, paired) in sds.items():
        if sd > 1e-6:
            table[name] = [compute_sample_size(step, sd, paired=paired) for step in PLANNED_LOG_DIFFERENCES]
    caption = (
        "What each group needs to show a difference in sheath length, at 80% power and p < 0.05, with the spread seen "
        "here. The count of sheaths is that of Xu et al., and holds only if wells do not differ: plan on wells."
    )
    blocks: list[Block] = [Table("power", table, caption)]
    count = round(scipy.stats.hmean(sheaths.group.value_counts()))
    sd = sds["sheaths_needed_if_pooled"][0]
    if count >= 2 and sd > 1e-6:
        blocks.append(
            f"Pooled, groups of {count:,} sheaths, the harmonic mean of those here, "
            f"show a difference of {compute_detectable_difference(count, sd):.3f} log units."
        )
    return Section("Planning a screen", blocks)


def _build_methods_section(wells: list[WellResult]) -> Section:
    methods = list(dict.fromkeys(_describe_method(well.record) for well in wells))
    warnings = ["The wells were not all measured alike; summary.csv has each one's settings."] if methods[1:] else []
    count, blind_count = (
        sum(well.run.get("corrections", {}).get(key, 0) for well in wells) for key in ("count", "blind_count")
    )
    if count:
        sentence = f"The results include {format_count(count, 'manual correction')}."
        methods.append(" ".join([sentence, *describe_blinding(blind_count, count)]))
    return Section("Methods", methods, warnings)


def _describe_method(run: RunRecord) -> str:
    settings = run.selection
    if run.model:
        method = f"a masked-nucleus UNet ({run.model})"
    else:
        method = (
            f"a ridge filter (width {settings['ridge_width_um']:g} µm, sensitivity {settings['ridge_sensitivity']:g})"
        )
    sentences = [
        f"Sheaths were found by myelinscope {run.software_version} (method revision {run.revision}) with {method}, "
        f"after Xu et al. 2019, at {run.pixel_size_um[0]:.3g} µm per pixel, "
        f"with nuclei of about {settings['nucleus_diameter_um']:g} µm."
    ]
    if run.revision >= OWN_MARKER_REVISION:
        sentences.append("Nuclei that only overlapped a neighboring cell's marker were not candidates.")
    sentences.append(
        f"Kept were sheaths of at least {settings['min_length_um']:g} µm end to end and "
        f"{settings['min_width_um']:g} µm wide, with {settings['min_brightness']:.0%} of the marker's brightness, "
        f"within {settings['max_angle_deg']:g}° of the nanofibers; a cell with one or two needed one of "
        f"{settings['lone_factor'] * settings['min_length_um']:g} µm. A sheath that two cells claimed went to "
        f"{'the one with more sheaths' if settings['contested'] == 'more' else 'neither'}."
    )
    if run.model and run.model.name == SHIPPED_MODEL:
        sentences.append("This model has not been compared with human tracings.")
    return " ".join(sentences)
