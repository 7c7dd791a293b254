"""A methods paragraph, from the settings that the results record."""

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.metadata import version

import pandas as pd

from myelinscope.nerve.report.cohort import Cohort
from myelinscope.nerve.report.factorial import describe_factorial_test
from myelinscope.nerve.results.run_record import NerveRunRecord
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.results.tables import count_reasons
from myelinscope.nerve.review.audits import AuditSummary
from myelinscope.nerve.selection import Selection, Status
from myelinscope.reporting.formatting import describe_blinding, format_count
from myelinscope.reporting.page import Section

THOMSON = (
    "Thomson BR, Martin LF, Schmidle PL, Schlierbach H, Schänzer A, Richter H (2023). Automated pipeline for nerve "
    "fiber selection and g-ratio calculation in optical microscopy: exploring staining protocol variations. "
    "Frontiers in Neuroanatomy. doi:10.3389/fnana.2023.1260186"
)
BLIND_SOURCE = "blind review"
OTHER_REASONS = {
    "border": "were cut by the image's border",
    "too_large": "were too large to outline whole",
    "open_sheath": "had myelin around less than {min_closure_to_measure:.0%} of the axon",
    "dark_axon": "had an axon that hardly stood out from its myelin",
    "no_axon": "had no visible axon",
    "degenerating": "had a swollen or disintegrating sheath",
    "fold": "lay in a fold or tear",
    "blur": "lay in an area too blurred to measure",
}


def build_methods_section(
    runs: Sequence[NerveRunRecord], review_counts: Counter[str], audits: Sequence[AuditSummary], cohort: Cohort | None
) -> Section:
    """Return the methods paragraph and its reference.

    Args:
        runs: The records of the included slides.
        review_counts: The sum of their `count_reviews`.
        audits: Their audits.
        cohort: The study, if there is a sample sheet.
    """
    sentences = [
        *_describe_imaging(runs),
        *_describe_selection(runs),
        *_describe_review(review_counts),
        *_describe_counts(runs, cohort),
        *(audit.describe() for audit in audits),
        *(_describe_statistics(cohort) if cohort else []),
    ]
    return Section("Methods", [" ".join(sentences), THOMSON])


def _join_alternatives(items: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(items))


def _format_pixel_sizes(sizes: Sequence[Sequence[float]]) -> str:
    ordered = sorted(side for size in sizes for side in size)
    if all(size == sizes[0] for size in sizes):
        return " × ".join(dict.fromkeys(f"{side:.4g}" for side in sizes[0]))
    return " to ".join(dict.fromkeys(f"{value:.4g}" for value in (ordered[0], ordered[-1])))


def _describe_imaging(runs: Sequence[NerveRunRecord]) -> list[str]:
    origins = (
        f"outlines found by the neural network {run.model.name} (checksum {run.model.checksum})"
        if run.model
        else "segmentation masks made beforehand"
        for run in runs
    )
    regions = ("regions drawn beforehand" if run.settings["regions"] else "the detected fascicles" for run in runs)
    native = _format_pixel_sizes([run.pixel_size_um for run in runs])
    working = _format_pixel_sizes([run.working_pixel_size_um for run in runs])
    resampling = f" (resampled to {working} µm)" if working != native else ""
    sentences = [
        f"Myelinated fibers were measured on {format_count(len(runs), 'image')} with a pixel size of {native} µm"
        f"{resampling} in myelinscope {_join_alternatives(run.software_version for run in runs)}, from "
        f"{_join_alternatives(origins)}.",
        "The g-ratio of a fiber is the square root of axon area over fiber area, and the aggregate g-ratio that of the "
        "summed areas. Diameters are those of the circle of equal area, and myelin thickness is half their difference.",
        f"Densities refer to the area of {_join_alternatives(regions)}. Unmyelinated axons were not counted.",
    ]
    if ignored_count := sum(bool(run.areas.ignored_count) for run in runs):
        sentences.append(
            f"On {format_count(ignored_count, 'image')}, areas marked by hand were left out with their fibers."
        )
    return sentences


def _describe_selection(runs: Sequence[NerveRunRecord]) -> list[str]:
    selections = list(dict.fromkeys(Selection(**run.selection) for run in runs))
    thresholds = "; on other slides, ".join(
        f"an eccentricity above {selection.max_eccentricity:g}, a solidity below {selection.min_solidity:g} "
        f"or an area below {selection.min_axon_area_um2:g} µm²"
        for selection in selections
    )
    origin = "Following" if selections == [Selection()] else "With thresholds changed from those of"
    sentences = [f"{origin} Thomson et al. (2023), fibers were counted but not measured if the axon had {thresholds}."]
    other_reasons = [
        phrase.format(**run.rules)
        for reason, phrase in OTHER_REASONS.items()
        for run in runs
        if reason in run.reasons[Status.EXCLUDED]
    ]
    if other_reasons:
        sentences.append(f"The same held for fibers that {_join_alternatives(other_reasons)}.")
    return sentences


def count_reviews(slide: SlideResult, fibers: pd.DataFrame) -> Counter[str]:
    """Count the `fibers` of `slide` that were `decided` on or `drawn`, and its decisions: `all` and `blind`."""
    return Counter(
        decided=int((fibers.decided_by != "").sum()),
        drawn=int(fibers.drawn.sum()),
        all=len(slide.log),
        blind=sum(entry.source == BLIND_SOURCE for entry in slide.log),
    )


def _describe_review(counts: Counter[str]) -> list[str]:
    sentences = []
    if counts["decided"]:
        sentences.append(f"The status of {format_count(counts['decided'], 'fiber')} was set on review.")
    if counts["drawn"]:
        sentences.append(f"Outlines were added or corrected on review for {format_count(counts['drawn'], 'fiber')}.")
    return [*sentences, *describe_blinding(counts["blind"], counts["all"])]


def _describe_counts(runs: Sequence[NerveRunRecord], cohort: Cohort | None) -> list[str]:
    fiber_count, accepted_count, rejected_count = (
        int(cohort.animals[name].sum()) if cohort else sum(run.summary[name] for run in runs)
        for name in ("fiber_count", "accepted_count", "rejected_count")
    )
    if cohort:
        rejected_count -= count_reasons(cohort.fibers, Status.REJECTED).get("ignored", 0)
    else:
        rejected_count -= sum(run.reasons[Status.REJECTED].get("ignored", 0) for run in runs)
    sentences = [
        f"Of {format_count(fiber_count, 'fiber')}, {accepted_count:,} were measured.",
        "No threshold was applied to the g-ratio.",
    ]
    if rejected_count:
        sentences.append(f"Objects judged not to be fibers ({rejected_count:,}) were left out.")
    return sentences


def _describe_statistics(cohort: Cohort) -> list[str]:
    sizes = cohort.animals.groupby("group", sort=False).g_ratio.count()
    stains = _join_alternatives(filter(None, cohort.parts.stain))
    sentences = [
        *([f"Sections were stained with {stains}."] if stains else []),
        "The animal was the unit of analysis, and its mean pooled all its measured fibers "
        f"({'; '.join(f'{group}, n = {n}' for group, n in sizes.items())}).",
    ]
    if (sizes > 1).sum() < 2:
        return sentences
    tests = f"the {cohort.test.describe(cohort.paired, len(sizes))}"
    if len(sizes) > 2:
        tests = f"{cohort.test.get_omnibus_name(cohort.paired)} and by {tests}"
    intervals = f", with 95% confidence intervals{' of the Hodges–Lehmann shift' if cohort.test.uses_ranks else ''}"
    sentences.append(f"Groups were compared by {tests}{intervals}.")
    if cohort.factor:
        sentences.append(f"The effect of {cohort.factor} was tested by {describe_factorial_test(cohort)}.")
    return [
        *sentences,
        "Total counts are the density times the fascicle area, or times a nerve area that was measured separately.",
        "No correction was made across measures.",
        "For each pair of groups, g-ratio was related to the logarithm of axon diameter in a linear mixed model (REML) "
        + (
            "with fixed effects of group and animal on intercept and slope, and random ones for each nerve"
            if cohort.paired
            else "with an intercept, a slope and variances by group, and a random intercept and slope by animal"
        )
        + ", tested with the animals' degrees of freedom"
        + ("" if cohort.paired else " (Welch–Satterthwaite)")
        + ".",
        f"Statistics used SciPy {version('scipy')} and statsmodels {version('statsmodels')}.",
    ]
