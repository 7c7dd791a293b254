"""User settings. The defaults follow Xu et al. 2019, except where docs/cultures-method.md says otherwise."""

import math
from dataclasses import dataclass

from myelinscope.errors import UsageError

METHODS = ("unet", "ridge")
CONFLICT_POLICIES = ("more", "neither")
METHOD_REVISION = 7
"""Incremented whenever the same settings give different results, so that outdated wells are measured again."""


def _check_range(option: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise UsageError(f"{option} must be between {low:g} and {high:g}, got {value:g}.")


@dataclass(frozen=True)
class SheathSettings:
    """The segmentation method and the exclusion criteria for sheaths."""

    method: str = "unet"
    min_length_um: float = 12
    min_width_um: float = 1.5
    min_brightness: float = 0.1
    """Minimum normalized marker intensity, which excludes nanofiber autofluorescence."""
    lone_factor: float = 3
    """A cell with one or two sheaths needs one that is this many times the minimum length."""
    max_angle_deg: float = 25
    """Segments at a larger angle to the nanofibers are links between sheaths."""
    contested: str = "more"
    """A sheath that two cells claim goes to the one with "more" sheaths, or to "neither"."""
    ridge_width_um: float = 3
    ridge_sensitivity: float = 1
    nucleus_diameter_um: float = 9
    fiber_angle_deg: float | None = None
    """The nanofiber direction, counterclockwise from the horizontal. By default it is estimated per image."""

    def __post_init__(self) -> None:
        for option, value, choices in (
            ("--method", self.method, METHODS),
            ("--contested", self.contested, CONFLICT_POLICIES),
        ):
            if value not in choices:
                raise UsageError(f"{option} must be {' or '.join(choices)}, got {value!r}.")
        _check_range("--min-length", self.min_length_um, 0, 1000)
        _check_range("--min-width", self.min_width_um, 0, 10)
        _check_range("--min-brightness", self.min_brightness, 0, 1)
        _check_range("--lone-factor", self.lone_factor, 0, 100)
        _check_range("--max-angle", self.max_angle_deg, 5, 45)
        _check_range("--ridge-width", self.ridge_width_um, 1, 10)
        _check_range("--ridge-sensitivity", self.ridge_sensitivity, 0.1, 10)
        _check_range("--nucleus-diameter", self.nucleus_diameter_um, 3, 30)
        if self.fiber_angle_deg is not None and not math.isfinite(self.fiber_angle_deg):
            raise UsageError(f"--fiber-angle must be finite (90 is vertical), got {self.fiber_angle_deg}.")
