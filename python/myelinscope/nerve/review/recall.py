"""The recall audit on the page: the next field to judge, and saving a judged one."""

from typing import Annotated, Any

import msgspec
import numpy as np
import shapely

from myelinscope.arrays import Mask, Points
from myelinscope.errors import UsageError
from myelinscope.nerve.review.audit_records import JudgedField, edit_audit_records
from myelinscope.nerve.review.audits import describe_audit, list_fields, read_target, summarize_fields
from myelinscope.nerve.review.editor import NerveEditor
from myelinscope.nerve.review.layers import IGNORED_COLOR, STATUS_COLORS, SlideGeometry
from myelinscope.results.timestamps import get_timestamp
from myelinscope.viewer.requests import Index, Point, Request
from myelinscope.viewer.scene import SELECTION_COLOR, Scene
from myelinscope.viewer.session import Step

CONTEXT_FIELDS = 2
"""Outlines are shown this many field sides around a field."""
SCREEN_FIELD_PX = 800


class RecallRequest(Request, frozen=True):
    """The audit of one slide, or of all for None."""

    slide: Index | None


class FieldRequest(Request, frozen=True):
    """The marks in the field at `index` of the grid whose digest is `digest`."""

    slide: Index
    index: Index
    digest: str
    missed: Annotated[list[Point], msgspec.Meta(max_length=1000)]


def build_recall_page(editor: NerveEditor, query: RecallRequest) -> dict[str, Any]:
    """Return the summary of the audit that `query` names, and its first field that is not judged, if any."""
    session = editor.session
    slides = session.get_slides(None if session.is_blind else query.slide)
    target = read_target(session, slides, "recall")
    fields = [
        field
        for index, slide in slides.items()
        for field in list_fields(slide, index, editor.get_geometry(index).field_grid, target)
    ]
    sample = sorted(fields)[:target]
    pending = next((field for field in sample if not field.record), None)
    return {
        "audit": describe_audit(session, slides, summarize_fields(sample, [])),
        "field": pending and _describe_field(editor, pending.slide, pending.index_in_grid),
        **session.describe_status(slides),
    }


def _describe_field(editor: NerveEditor, slide_index: int, field_index: int) -> dict[str, Any]:
    geometry = editor.get_geometry(slide_index)
    slide = geometry.slide
    grid = geometry.field_grid
    box = grid.get_box(field_index)
    side = box[2] - box[0]
    frame = shapely.box(*box)
    context = frame.buffer(CONTEXT_FIELDS * side, join_style="mitre")
    scene = Scene(context.bounds, SCREEN_FIELD_PX / side)
    geometry.add_fibers(scene, np.where(geometry.is_counted, 0, -1), {"Counted": STATUS_COLORS["Accepted"]})
    audited_area = frame.intersection(grid.measured_area)
    scene.add_areas([context.difference(audited_area)], IGNORED_COLOR, width=0, opacity=0.35)
    scene.add_areas([frame], SELECTION_COLOR, width=1)
    scene.add_areas([audited_area], SELECTION_COLOR)
    return {
        "slide": {
            "index": slide_index,
            "size_px": slide.size_px,
            "pixel_size_um": slide.pixel_size_um,
            "max_span_px": (2 * CONTEXT_FIELDS + 1) * side,
        },
        "index": field_index,
        "digest": grid.digest,
        "box": box,
        "scene": scene.describe(),
    }


def save_field(editor: NerveEditor, body: FieldRequest) -> Step:
    """Save the field of `body` as judged, with the number of fibers that it has now."""
    session = editor.session
    geometry = editor.get_geometry(body.slide)
    grid = geometry.field_grid
    if body.digest != grid.digest or body.index not in grid.indices:
        raise UsageError("This slide's outlines or regions have changed since the field was shown. Reload the page.")
    marks = np.array(body.missed, float).reshape(-1, 2)
    if not _find_in_field(geometry, body.index, marks).all():
        raise UsageError("A mark lies in the shaded area, which is not measured. Click it to remove it.")
    centers = np.c_[geometry.slide.columns["x_px"], geometry.slide.columns["y_px"]][geometry.is_counted]
    outlined_count = int(_find_in_field(geometry, body.index, centers).sum())
    box = grid.get_box(body.index)

    def replace_record(record: JudgedField | None) -> Step:
        with edit_audit_records(geometry.slide.directory) as records:
            fields = records.fields.setdefault(grid.digest, {})
            previous = fields.pop(body.index, None)
            if record:
                fields[body.index] = record
        return Step(f"Judged a field, {len(marks)} missed", lambda: replace_record(previous))

    return replace_record(
        JudgedField(box, outlined_count, body.missed, session.source, session.reviewer, get_timestamp())
    )


def _find_in_field(geometry: SlideGeometry, field_index: int, points: Points) -> Mask:
    """Return which of the (N, 2) level-0 `points` are in the measured part of a field."""
    box = geometry.field_grid.get_box(field_index)
    is_inside = np.asarray(((points >= box[:2]) & (points < box[2:])).all(1))
    is_inside[is_inside] = shapely.intersects_xy(geometry.field_grid.measured_area, points[is_inside])
    return is_inside
