"""Applying the decision log to a slide's fibers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from myelinscope.arrays import Array, FloatArray, Indices, Mask, Polygons
from myelinscope.geometry.matching import compute_overlaps, match_by_iou
from myelinscope.geometry.rings import Rings
from myelinscope.nerve.fibers import Fibers
from myelinscope.results.decisions import Decision

TAG_SEPARATOR = ";"


class ReviewedFibers(NamedTuple):
    """A segmentation's fibers with the log applied. Rows are those of fibers.csv."""

    fibers: Fibers
    """The segmented fibers, then the drawn ones."""
    drawn: Mask
    replaced: Mask
    """Whether a later drawing overlaps most of the fiber, or lies mostly in it."""
    overrides: dict[int, Decision]
    """The active status override, by row."""
    unmatched: list[Decision]
    """The active overrides and tags that match no fiber."""
    tag_decisions: dict[tuple[int, str], Decision]
    """The latest "tagged" or "untagged" decision, by row and tag."""

    def build_tag_column(self) -> Array:
        """Return (N,) objects: the text of each fiber's tags, sorted and joined by `TAG_SEPARATOR`."""
        column = np.full(len(self.fibers), "", object)
        for (row, tag), decision in self.tag_decisions.items():
            if decision.action == "tagged":
                column[row] = update_tags(column[row], tag, is_tagged=True)
        return column


def update_tags(tags: str, tag: str, is_tagged: bool) -> str:
    """Return `tags`, a cell of fibers.csv, with `tag` added if `is_tagged`, and otherwise removed."""
    names = set(tags.split(TAG_SEPARATOR)) - {"", tag}
    return TAG_SEPARATOR.join(sorted(names | {tag} if is_tagged else names))


def apply_decisions(
    segmented: Fibers, decisions: Sequence[Decision], pixel_size_um: tuple[float, float], size_px: tuple[int, int]
) -> ReviewedFibers:
    """Add the drawn fibers, and match each status and tag to its fiber: by id, or else by IoU.

    Args:
        segmented: The segmentation's fibers.
        decisions: The log, oldest first.
        pixel_size_um: Width and height of a level-0 pixel.
        size_px: Width and height of the slide.
    """
    latest_drawings = _select_latest(entry for entry in decisions if entry.action in ("drawn", "erased"))
    drawings = [entry for entry in latest_drawings if entry.action == "drawn"]
    fibers = segmented
    replaced = np.zeros(len(segmented), bool)
    if drawings:
        axons = Rings.from_arrays([np.array(drawing.axon, float) for drawing in drawings])
        drawn = Fibers.from_outlines(axons, _get_outer_rings(drawings), pixel_size_um, size_px)
        drawn.columns["fiber_id"] = np.array([drawing.fiber_id for drawing in drawings])
        fibers = Fibers.concatenate([segmented, drawn])
        replaced = _find_replaced(fibers, drawn)

    # Decisions on an erased drawing are dropped, or IoU would match them to the fiber that lay under it.
    erased_ids = {entry.fiber_id for entry in latest_drawings if entry.action == "erased"}
    labels = _select_latest(
        entry for entry in decisions if entry.action not in ("drawn", "erased") and entry.fiber_id not in erased_ids
    )
    rows = _match_rows(labels, fibers, segmented)
    matched = [(row, entry) for row, entry in zip(rows, labels, strict=True) if row >= 0]
    statuses = {row: entry for row, entry in matched if not entry.tag}
    return ReviewedFibers(
        fibers,
        np.arange(len(fibers)) >= len(segmented),
        replaced,
        {row: entry for row, entry in statuses.items() if entry.action != "cleared"},
        [
            entry
            for row, entry in zip(rows, labels, strict=True)
            if row < 0 and entry.action not in ("cleared", "untagged")
        ],
        {(row, entry.tag): entry for row, entry in matched if entry.tag},
    )


def _select_latest(decisions: Iterable[Decision]) -> list[Decision]:
    """Return the last of `decisions` for each pair of `fiber_id` and `tag`, in their original order."""
    latest: dict[tuple[str, str | None], Decision] = {}
    for decision in decisions:
        key = (decision.fiber_id, decision.tag)
        latest.pop(key, None)
        latest[key] = decision
    return list(latest.values())


def _find_replaced(fibers: Fibers, drawn: Fibers) -> Mask:
    """Return which of `fibers`, whose last rows are `drawn`, overlap a later drawing by half of the smaller area."""
    drawn_polygons = drawn.outers.to_polygons()
    rows, polygons = _find_candidates(fibers.outers, drawn_polygons)
    drawn_indices, indices, overlap_areas = compute_overlaps(drawn_polygons, polygons)
    smaller_areas = np.minimum(shapely.area(drawn_polygons[drawn_indices]), shapely.area(polygons[indices]))
    is_earlier = rows[indices] < len(fibers) - len(drawn) + drawn_indices
    replaced = np.zeros(len(fibers), bool)
    replaced[rows[indices][is_earlier & (overlap_areas > smaller_areas / 2)]] = True
    return replaced


def _match_rows(decisions: Sequence[Decision], fibers: Fibers, segmented: Fibers) -> list[int]:
    """Return for each of `decisions` the row of its id in `fibers`, or else of its match in `segmented`, or -1."""
    if not decisions:
        return []
    ids = {decision.fiber_id for decision in decisions}
    row_by_id = {fiber_id: row for row, fiber_id in enumerate(fibers.columns["fiber_id"].tolist()) if fiber_id in ids}
    rows = np.array([row_by_id.get(decision.fiber_id, -1) for decision in decisions], int)
    if (missing := np.flatnonzero(rows < 0)).size:
        outlines = shapely.make_valid(_get_outer_rings([decisions[index] for index in missing.tolist()]).to_polygons())
        candidate_rows, polygons = _find_candidates(segmented.outers, outlines)
        rows[missing] = np.append(candidate_rows, -1)[match_by_iou(outlines, polygons)]
    return [int(row) for row in rows]


def _find_candidates(rings: Rings, outlines: Polygons) -> tuple[Indices, Polygons]:
    """Return the indices and polygons of the `rings` whose bounding box intersects that of one of `outlines`."""
    bounds = rings.compute_bounds()
    nearby = np.flatnonzero(_find_nearby_boxes(bounds, shapely.bounds(outlines)))  # Spares a geometry for each ring.
    indices = nearby[np.unique(shapely.STRtree(outlines).query(shapely.box(*bounds[nearby].T))[0])]
    return indices, rings.take(indices).to_polygons()


def _find_nearby_boxes(boxes: FloatArray, targets: FloatArray) -> Mask:
    """Return a superset of the (N, 4) `boxes` that intersect one of the (M, 4) `targets`, by a uniform grid."""
    targets = targets[np.isfinite(targets).all(1)]
    cell_size = 1 + max((bounds[:, 2:] - bounds[:, :2]).max(initial=0) for bounds in (boxes, targets))
    cells, target_cells = ((bounds[:, :2] // cell_size).astype(np.int64) @ (2**32, 1) for bounds in (boxes, targets))
    neighbor_offsets = [column * 2**32 + row for column in (-1, 0, 1) for row in (-1, 0, 1)]
    return np.isin(cells, target_cells[:, None] + neighbor_offsets)


def _get_outer_rings(decisions: Sequence[Decision]) -> Rings:
    return Rings.from_arrays([np.array(decision.outer, float) for decision in decisions])
