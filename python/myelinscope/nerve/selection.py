"""Selection: the criteria that exclude a fiber from the means, and those that reject a detection."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from myelinscope.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd


class Status(StrEnum):
    """Whether a detection is measured (accepted), only counted (excluded), or not a fiber (rejected)."""

    ACCEPTED = "accepted"
    EXCLUDED = "excluded"
    REJECTED = "rejected"

    @property
    def code(self) -> int:
        """The index in `STATUSES`, which represents the status in integer arrays."""
        return STATUSES.index(self)


STATUSES = tuple(status.value for status in Status)
"""The text of each status, indexed by its code."""
MIN_CONFIDENCE = 0.53
MIN_STRAY_CONFIDENCE = 0.95
MIN_AXON_CONTRAST = 0.3
MIN_CLOSURE_TO_COUNT = 0.25
MIN_CLOSURE_TO_MEASURE = 0.7
FIXED_RULES = {
    "min_confidence": MIN_CONFIDENCE,
    "min_stray_confidence": MIN_STRAY_CONFIDENCE,
    "min_axon_contrast": MIN_AXON_CONTRAST,
    "min_closure_to_count": MIN_CLOSURE_TO_COUNT,
    "min_closure_to_measure": MIN_CLOSURE_TO_MEASURE,
    "exclude_faults": 1,
}
"""Stored with each new segmentation. Tables follow the stored values, so changing one here changes no result."""


@dataclass(frozen=True)
class Selection:
    """Thresholds on the axon's shape. The defaults are those of Thomson et al. 2023."""

    max_eccentricity: float = 0.95
    min_solidity: float = 0.9
    min_axon_area_um2: float = 0.125

    def __post_init__(self) -> None:
        for option, value in (("--max-eccentricity", self.max_eccentricity), ("--min-solidity", self.min_solidity)):
            if not 0 <= value <= 1:
                raise UsageError(f"{option} must lie between 0 and 1, not {value:g}.")
        if not 0 <= self.min_axon_area_um2 < math.inf:
            raise UsageError(f"--min-axon-area must be an area in µm² of 0 or more, not {self.min_axon_area_um2:g}.")


def are_faults_excluded(rules: Mapping[str, float]) -> bool:
    """Return whether the stored `rules` exclude the fibers in folds and blur. Those of format 1 do not."""
    return bool(rules.get("exclude_faults"))


def compute_exclusion_flags(
    fibers: "pd.DataFrame", thresholds: Selection, rules: Mapping[str, float]
) -> "dict[str, pd.Series[bool]]":
    """Return one boolean column per exclusion criterion: those of Thomson et al. 2023, and unreliable outlines.

    Args:
        fibers: The columns of fibers.csv.
        thresholds: The user's thresholds on the axon's shape.
        rules: The `FIXED_RULES` stored with the segmentation.
    """
    excludes_faults = are_faults_excluded(rules)
    return {
        "no_axon": ~fibers.has_axon,
        "degenerating": fibers.has_axon & (fibers.morphology == "degenerating"),
        "fold": fibers.in_fold & excludes_faults,
        "blur": fibers.in_blur & excludes_faults,
        "border": fibers.on_border,
        "too_large": fibers.too_large,
        "open_sheath": fibers.sheath_closure < rules["min_closure_to_measure"],
        "dark_axon": fibers.axon_contrast < rules["min_axon_contrast"],
        "eccentricity": fibers.eccentricity > thresholds.max_eccentricity,
        "solidity": fibers.solidity < thresholds.min_solidity,
        "area": fibers.axon_area_um2 < thresholds.min_axon_area_um2,
    }


def compute_rejection_flags(fibers: "pd.DataFrame", rules: Mapping[str, float]) -> "dict[str, pd.Series[bool]]":
    """Return one boolean column per rejection criterion, for the table `fibers` under the stored `rules`."""
    return {
        "no_sheath": fibers.sheath_closure < rules["min_closure_to_count"],
        "confidence": fibers.confidence < rules["min_confidence"],
        "stray": (fibers.region == "") & (fibers.confidence < rules["min_stray_confidence"]),
    }


def update_selection(selection: Selection, changes: dict[str, float | None]) -> Selection:
    """Return `selection` with those of `changes`, given by field name, that are not None."""
    return replace(selection, **{name: value for name, value in changes.items() if value is not None})
