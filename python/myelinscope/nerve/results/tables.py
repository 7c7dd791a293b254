"""The tables, derived from a segmentation, a selection and the decisions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely

from myelinscope.arrays import Array, FloatArray, Indices, Mask
from myelinscope.geometry.region import Region
from myelinscope.nerve.fibers import MORPHOLOGIES
from myelinscope.nerve.regions import get_outlines
from myelinscope.nerve.results.areas import EditedSegmentation
from myelinscope.nerve.results.classification import FAULTS, FiberClassifier
from myelinscope.nerve.results.overrides import TAG_SEPARATOR, ReviewedFibers
from myelinscope.nerve.selection import STATUSES, Selection, Status

MEANS = ("g_ratio", "axon_diameter_um", "fiber_diameter_um", "myelin_thickness_um")
MINOR_AXES = ("axon_minor_axis_um", "fiber_minor_axis_um")
_NUMERIC_COLUMNS = (*MEANS, *MINOR_AXES, "axon_area_um2", "fiber_area_um2", "has_axon", "thin_sheath", "density_weight")
SUMMARY_COLUMNS = ("status", "morphology", "tags", *_NUMERIC_COLUMNS)
"""The columns of fibers.csv that `summarize_fibers` reads."""


def build_fiber_table(
    segmentation: EditedSegmentation, reviewed: ReviewedFibers, classifier: FiberClassifier, selection: Selection
) -> pd.DataFrame:
    """Return fibers.csv: the `reviewed` fibers of `segmentation`, with statuses from `classifier` and `selection`."""
    classification = classifier.classify(selection)
    status_names = np.array(STATUSES, object)
    sections = np.array([*(region.section for region in segmentation.regions), ""], object)
    is_overridden = classifier.overrides > Status.ACCEPTED.code
    # An override does not change this, since the area of a fold stays out of the density's denominator.
    is_countable = (classifier.region_numbers >= 0) & ~classification.exclusions["fold"]
    return pd.DataFrame({
        "fiber_id": classifier.columns["fiber_id"],
        "status": status_names[classifier.resolve_statuses(classification)],
        "reasons": _join_reasons({"review": is_overridden, **classifier.rejections, **classification.exclusions}),
        **classifier.columns,
        "section": sections[classifier.region_numbers],
        "drawn": reviewed.drawn,
        "rule_status": status_names[classification.rule_statuses],
        "decided_by": classifier.decided_by,
        "tags": reviewed.build_tag_column(),
        "density_weight": np.where(classifier.columns["on_border"], 0.5, 1) * is_countable,
    })  # fmt: skip


def _join_reasons(flags: dict[str, Mask]) -> Array:
    """Return for each fiber the names of its true `flags`, joined by semicolons."""
    codes, index = np.unique((1 << np.arange(len(flags))) @ np.array(list(flags.values())), return_inverse=True)
    texts = [";".join(name for bit, name in enumerate(flags) if code >> bit & 1) for code in codes]
    return np.array(texts, object)[index]


def find_tagged(fibers: pd.DataFrame, tag: str) -> Mask:
    """Return (N,) flags for the rows of `fibers` that have `tag`."""
    codes, texts = pd.factorize(fibers.tags)
    return np.array([tag in text.split(TAG_SEPARATOR) for text in texts], bool)[codes]


def summarize_fibers(fibers: pd.DataFrame, area_um2: float, tag_names: Sequence[str] = ()) -> dict[str, Any]:
    """Return the counts, density, means, area fractions and percentages of a set of fibers.

    Args:
        fibers: Rows of fibers.csv, with at least the `SUMMARY_COLUMNS`.
        area_um2: The area of their regions, without ignored areas and folds.
        tag_names: The tags that get a column `tag_NAME_percent`.
    """
    summaries = _summarize_groups(fibers, np.zeros(len(fibers), int), np.array([area_um2]), tag_names)
    return {name: values.item() for name, values in summaries.items()}


def _summarize_groups(
    fibers: pd.DataFrame, group_indices: Indices, areas_um2: FloatArray, tag_names: Sequence[str]
) -> dict[str, Array]:
    """Return (G,) arrays of `summarize_fibers` for G `areas_um2`. `group_indices` is (N,), and -1 for no group."""
    columns = {name: fibers[name].to_numpy() for name in _NUMERIC_COLUMNS}
    for column, categories in (("status", STATUSES), ("morphology", MORPHOLOGIES)):
        codes, values = pd.factorize(fibers[column])
        columns |= {name: np.asarray(values == name)[codes] for name in categories}
    is_counted = ~columns[Status.REJECTED]
    has_axon = columns["has_axon"]
    subsets = {"": columns[Status.ACCEPTED] & has_axon, "_all": is_counted & has_axon}
    axon_areas = columns["axon_area_um2"]
    fiber_areas = columns["fiber_area_um2"]

    def compute_sum(values: Array | None, subset: Mask) -> Array:
        """Return the sum of `values` over `subset` in each group, or the subset's size if `values` is None."""
        return np.bincount((group_indices + 1) * subset, values, len(areas_um2) + 1)[1:]

    def compute_mean(values: Array, subset: Mask) -> FloatArray:
        return _divide_or_nan(compute_sum(values, subset), compute_sum(None, subset))

    def compute_means(names: Sequence[str]) -> dict[str, FloatArray]:
        return {
            f"mean_{name}{suffix}": compute_mean(columns[name], subset)
            for name in names
            for suffix, subset in subsets.items()
        }

    summary = {
        "fiber_count": compute_sum(None, is_counted),
        **{f"{status}_count": compute_sum(None, columns[status]) for status in STATUSES},
        "area_mm2": areas_um2 / 1e6,
        "density_per_mm2": _divide_or_nan(compute_sum(columns["density_weight"], is_counted), areas_um2 / 1e6),
        **compute_means(MEANS),
    }
    for suffix, subset in subsets.items():
        area_ratio = _divide_or_nan(compute_sum(axon_areas, subset), compute_sum(fiber_areas, subset))
        summary[f"aggregate_g_ratio{suffix}"] = np.sqrt(area_ratio)
    summary["thin_sheath_share"] = compute_mean(columns["thin_sheath"], subsets[""])
    summary |= compute_means(MINOR_AXES)

    # A fiber on the border is clipped to the image, so all of its area lies in the denominator.
    is_in_area = subsets["_all"] & (columns["density_weight"] > 0)
    summary["myelin_area_fraction"] = _divide_or_nan(compute_sum(fiber_areas - axon_areas, is_in_area), areas_um2)
    summary["axon_area_fraction"] = _divide_or_nan(compute_sum(axon_areas, is_in_area), areas_um2)
    is_classified = is_counted & np.any([columns[name] for name in MORPHOLOGIES], axis=0)
    summary |= {f"{name}_percent": 100 * compute_mean(columns[name], is_classified) for name in MORPHOLOGIES}
    summary["no_axon_percent"] = 100 * compute_mean(~has_axon, is_counted)
    return summary | {
        f"tag_{tag}_percent": 100 * compute_mean(find_tagged(fibers, tag), is_counted) for tag in tag_names
    }


def _add_total_count(summary: dict[str, Any], fascicle_area_um2: float | FloatArray) -> dict[str, Any]:
    """Return `summary` with the whole fascicle area, and the number of fibers that it holds at the measured density."""
    area_mm2 = fascicle_area_um2 / 1e6
    return summary | {"fascicle_area_mm2": area_mm2, "total_fiber_count": summary["density_per_mm2"] * area_mm2}


def build_region_table(
    segmentation: EditedSegmentation, fibers: pd.DataFrame, tag_names: Sequence[str]
) -> pd.DataFrame:
    """Return regions.csv for `segmentation` and its table `fibers`, with a column for each of `tag_names`."""
    regions = segmentation.whole_regions
    names = [region.name for region in regions]
    whole_um2, countable_um2 = (
        shapely.area(get_outlines(layer)) * segmentation.pixel_area_um2
        for layer in (regions, segmentation.countable_regions)
    )
    indices = {name: index for index, name in enumerate(names)}
    codes, fiber_regions = pd.factorize(fibers.region)
    region_indices = np.array([indices.get(name, -1) for name in fiber_regions], int)[codes]
    summaries = _add_total_count(_summarize_groups(fibers, region_indices, countable_um2, tag_names), whole_um2)
    return pd.DataFrame({"region": names, "section": [region.section for region in regions], **summaries})


def select_nerve_regions(segmentation: EditedSegmentation, fibers: pd.DataFrame) -> list[Region]:
    """Return those `countable_regions` of `segmentation` that are nerve, given its table `fibers`.

    Where the regions were inferred from fibers, one whose fibers are all rejected, as in a wrinkle, is not nerve.
    A fascicle that was drawn, or seen in the tissue, stays even if it has lost every fiber.
    """
    if segmentation.inferred_area_fraction < 1:
        return segmentation.countable_regions
    names = set(fibers.region[fibers.status != Status.REJECTED].unique()) | segmentation.edited_names
    return [region for region in segmentation.countable_regions if region.name in names or region.outline.is_empty]


def summarize_slide(segmentation: EditedSegmentation, fibers: pd.DataFrame, tag_names: Sequence[str]) -> dict[str, Any]:
    """Return a slide's measures in summary.csv from its `segmentation`, its table `fibers` and its `tag_names`."""
    countable = select_nerve_regions(segmentation, fibers)
    names = {region.name for region in countable}
    measured, whole = (
        get_outlines([region for region in regions if region.name in names])
        for regions in (segmentation.regions, segmentation.whole_regions)
    )
    pixel_um2 = segmentation.pixel_area_um2
    summary = summarize_fibers(fibers, sum(region.outline.area for region in countable) * pixel_um2, tag_names)
    summary = _add_total_count(summary, float(shapely.area(whole).sum()) * pixel_um2)
    for name in FAULTS:
        overlaps = shapely.intersection(measured, segmentation.faults.get(name, shapely.Polygon()))
        summary[f"{name}_share"] = float(_divide_or_nan(shapely.area(overlaps).sum(), shapely.area(measured).sum()))
    return summary | segmentation.imaging._asdict()


def count_reasons(fibers: pd.DataFrame, status: Status) -> dict[str, int]:
    """Count the rows of `fibers` that have this `status` by reason. One fiber may have several."""
    counts: dict[str, int] = {}
    for reasons, count in fibers.reasons[fibers.status == status].value_counts().sort_index().items():
        for reason in str(reasons).split(";"):
            counts[reason] = counts.get(reason, 0) + count
    return counts


def _divide_or_nan(numerator: Array, denominator: Array) -> FloatArray:
    return np.asarray(numerator / np.where(denominator, denominator, np.nan))
