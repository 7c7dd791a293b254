"""The slide view of wells."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import shapely

from myelinscope.arrays import Points, Polygons
from myelinscope.culture.results.corrections import CorrectedWell
from myelinscope.culture.results.serialization import get_cell_color
from myelinscope.culture.review.session import CultureSession
from myelinscope.culture.review.tools import Change, Target, WellTools
from myelinscope.errors import UsageError
from myelinscope.viewer.editor import Editor, EditRequest, EditResult, PickRequest, SceneRequest
from myelinscope.viewer.scene import Scene, format_color

COLORINGS = {"cell": "Cell", "status": "Status, with removed"}
COLORS = {
    "Accepted": "#00e676",
    "Removed": "#ffab00",
    "Candidate": "#ffffff",
    "Other nucleus": "#5b7cff",
    "Rejected cell": "#ff1744",
}
SELECTION_COLOR = "#00e5ff"
"""Not white, which is the marker's color."""
SHEATH_RADIUS_UM = 1.5


class CultureEditor(Editor):
    """The slide view of the wells of `session`."""

    def __init__(self, session: CultureSession) -> None:
        super().__init__(session)
        self.session = session
        tools: dict[str, Callable[[WellTools, Points, list[Target]], Change]] = {
            "accepted": lambda tools, _, targets: tools.set_status(targets, is_accepted=True),
            "rejected": lambda tools, _, targets: tools.set_status(targets, is_accepted=False),
            "give": lambda tools, stroke, _: tools.assign_sheath(stroke),
            "add": WellTools.add_sheath,
            "cut": lambda tools, stroke, _: tools.cut_sheath(stroke),
            "join": lambda tools, stroke, _: tools.join_sheaths(stroke),
        }
        self.edits = {name: partial(self._apply_tool, tool) for name, tool in tools.items()}

    def _get_tools(self, index: int, tolerance_px: float = 0) -> WellTools:
        corrected = self.session.get_image(index).corrected
        return WellTools(corrected, self.session.source, tolerance_px * max(corrected.pixel_size_um))

    def _apply_tool(self, tool: Callable[[WellTools, Points, list[Target]], Change], edit: EditRequest) -> EditResult:
        corrected = self.session.get_image(edit.slide).corrected
        is_action = edit.name in ("accepted", "rejected")
        stroke = np.empty((0, 2)) if is_action else edit.get_stroke() * corrected.pixel_size_um
        targets = _parse_targets(corrected, edit.selected)
        description, decisions = tool(self._get_tools(edit.slide, edit.tolerance_px), stroke, targets)
        step = self.session.save_decisions(edit.slide, description, decisions) if decisions else None
        return EditResult(step, tuple(str(target) for target in targets if is_action or target.kind == "nucleus"))

    def get_version(self, index: int) -> str:
        """See `Editor`."""
        return str(self.session.get_image(index).version)

    def prepare_tools(self, index: int) -> None:
        """Have a RoiSet.zip imported that was saved during the review for the well at `index`."""
        if self.session.stored[index].is_stale and not self.session.describe_status([])["has_stale_tables"]:
            self.session.schedule_tables(index)

    def describe_slide(self, index: int) -> dict[str, Any]:
        """See `Editor`."""
        well = self.session.get_image(index)
        return {
            "index": index,
            "size_px": well.size_px,
            "pixel_size_um": well.corrected.pixel_size_um,
            "initial_box": (0, 0, *well.size_px),
            "colorings": COLORINGS,
        }

    def pick_object(self, query: PickRequest) -> str | None:
        """See `Editor`."""
        point = np.multiply(query.point, self.session.get_image(query.slide).corrected.pixel_size_um)
        target = self._get_tools(query.slide, query.tolerance_px).find_target(point)
        return target and str(target)

    def build_scene(self, query: SceneRequest) -> dict[str, Any]:
        """See `Editor`."""
        if query.color_by not in COLORINGS:
            raise UsageError(f"color_by must be one of {', '.join(COLORINGS)}, got {query.color_by!r}.")
        corrected = self.session.get_image(query.slide).corrected
        targets = _parse_targets(corrected, query.selected)
        scene = Scene(query.box, query.scale)
        sheaths_by_cell: dict[Any, list[int]] = defaultdict(list)
        for index in corrected.accepted_indices:
            sheaths_by_cell[corrected.assignments[index].cell].append(index)

        def add_layer(polygons: Polygons, color: str, width: float = 1.2, opacity: float = 0) -> None:
            scene.add_areas(
                shapely.transform(polygons, lambda points: points / corrected.pixel_size_um), color, width, opacity
            )

        candidates = corrected.well.candidates
        add_layer(np.delete(corrected.nuclei, candidates), COLORS["Other nucleus"], 0.8)
        add_layer(np.delete(corrected.nuclei[candidates], list(sheaths_by_cell)), COLORS["Candidate"])
        add_layer(corrected.nuclei[candidates[list(corrected.rejected_cells)]], COLORS["Rejected cell"], 2)
        removed = [i for i in self._get_tools(query.slide).list_shown_sheaths() if corrected.assignments[i].reasons]
        is_by_cell = query.color_by == "cell"
        if is_by_cell:  # The sheaths that a person removed stay visible, to be given to another cell.
            removed = [index for index in removed if index in corrected.decided_by]
        add_layer(_build_sheath_outlines(corrected, removed), COLORS["Removed"], 0.8)
        for cell, indices in sheaths_by_cell.items():
            color = format_color(get_cell_color(cell + 1)) if is_by_cell else COLORS["Accepted"]
            add_layer(_build_sheath_outlines(corrected, indices), color, 1.5)
            add_layer(corrected.nuclei[candidates[[cell]]], color, 1.5, 0.5)
        for kind, index in targets:
            if kind == "sheath":
                nucleus_index = candidates[corrected.assignments[index].cell]
                indices = [index]
            else:
                nucleus_index = index
                indices = sheaths_by_cell.get(corrected.find_cell(index), [])
            add_layer(
                np.r_[corrected.nuclei[[nucleus_index]], _build_sheath_outlines(corrected, indices)],
                SELECTION_COLOR,
                2.5,
            )
        is_absent = {"Accepted": is_by_cell, "Removed": not removed, "Rejected cell": not corrected.rejected_cells}
        scene.legend = {label: color for label, color in COLORS.items() if not is_absent.get(label)}
        return {
            **scene.describe(),
            "selected": list(map(str, targets)),
            "details": self._describe_target(corrected, targets[-1]) if targets else {},
            "totals": {} if self.session.is_blind else _compute_totals(corrected, len(sheaths_by_cell)),
        }

    def _describe_target(self, corrected: CorrectedWell, target: Target) -> dict[str, str]:
        if target.kind == "sheath":
            sheath = corrected.assignments[target.number]
            status = f"Removed: {', '.join(sheath.reasons)}" if sheath.reasons else "Accepted"
            details = {"Sheath": str(target.number + 1), "Status": status, "Cell": str(sheath.cell + 1)}
            if reviewer := corrected.decided_by.get(target.number):
                details["Decided by"] = reviewer
            return details if self.session.is_blind else details | {"Length": f"{sheath.segment.length_um:.1f} µm"}
        if (cell := corrected.find_cell(target.number)) is None:
            return {"Status": "A nucleus without marker"}
        sheath_count = sum(corrected.assignments[index].cell == cell for index in corrected.accepted_indices)
        status = "Ensheathing" if sheath_count else "Candidate"
        return {
            "Cell": str(cell + 1),
            "Status": "Rejected" if cell in corrected.rejected_cells else status,
            "Sheaths": str(sheath_count),
        }


def _parse_targets(corrected: CorrectedWell, ids: Iterable[str]) -> list[Target]:
    """Return the objects of `corrected` that `ids` name. Those that no longer exist are left out."""
    counts = {"sheath": len(corrected.assignments), "nucleus": len(corrected.nuclei)}
    pairs = (text.partition(" ")[::2] for text in ids)
    targets = (Target(kind, int(number)) for kind, number in pairs if number.isdecimal() and len(number) < 10)
    return [target for target in targets if target.number < counts.get(target.kind, 0)]


def _build_sheath_outlines(corrected: CorrectedWell, indices: Sequence[int]) -> Polygons:
    lines = shapely.simplify(corrected.lines[list(indices)], 0.2)
    return np.asarray(shapely.buffer(lines, SHEATH_RADIUS_UM, cap_style="flat", join_style="bevel"))


def _compute_totals(corrected: CorrectedWell, ensheathing_count: int) -> dict[str, str]:
    sheath_count = len(corrected.accepted_indices)
    return {
        "Candidates": f"{len(corrected.well.candidates) - len(corrected.rejected_cells):,}",
        "Ensheathing cells": f"{ensheathing_count:,}",
        "Sheaths": f"{sheath_count:,}",
        "Sheaths per cell": f"{sheath_count / ensheathing_count:.2f}" if ensheathing_count else "–",
    }
