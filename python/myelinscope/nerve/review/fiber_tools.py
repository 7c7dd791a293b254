"""The slide view's tools and actions on fibers."""

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
import shapely

from myelinscope.errors import SlideError, UsageError
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.review.layers import SlideGeometry
from myelinscope.nerve.review.outline_edits import Outline, create_outline, merge_outlines, split_outline, trim_outline
from myelinscope.nerve.review.session import FiberRef, NerveSession, format_fiber_count, resolve_row
from myelinscope.results.decisions import Decision
from myelinscope.viewer.editor import EditRequest, EditResult
from myelinscope.viewer.session import Step
from myelinscope.viewer.strokes import build_line, build_loop, find_touched_ring, get_largest_polygon, reshape_ring

if TYPE_CHECKING:
    from myelinscope.nerve.review.proposals import FiberProposer

MAX_MERGED_FIBERS = 6


class FiberTools:
    """Edits of the fibers of `session`. `get_geometry` returns the current geometry of the slide at an index."""

    def __init__(self, session: NerveSession, get_geometry: Callable[[int], SlideGeometry]) -> None:
        self._session = session
        self._get_geometry = get_geometry
        self._network_thread = ThreadPoolExecutor(1)
        self._proposer: tuple[object, Future[FiberProposer]] | None = None

    def load_proposer(self, index: int) -> "Future[FiberProposer]":
        """Start to load the network for the slide at `index`, unless that is done, and return the proposer."""
        geometry = self._get_geometry(index)

        def create_proposer() -> "FiberProposer":
            from myelinscope.nerve.review.proposals import FiberProposer  # Imports the inference runtime.

            result = SlideResult(geometry.slide.directory)
            proposer = FiberProposer(result, self._session.search_paths, geometry.median_diameter_px)
            proposer.detect_with_network(shapely.Point(np.divide(geometry.slide.size_px, 2)))  # Compiles it.
            return proposer

        key = index, geometry.slide.preview_jpeg, geometry.median_diameter_px
        if not self._proposer or self._proposer[0] != key:
            self._proposer = key, self._network_thread.submit(create_proposer)
        return self._proposer[1]

    def add_proposed_fiber(self, edit: EditRequest) -> EditResult:
        """Add the fiber that `edit` clicks."""
        geometry = self._get_geometry(edit.slide)
        point = shapely.Point(edit.get_stroke()[0])
        if not shapely.box(0, 0, *geometry.slide.size_px).contains(point):
            raise UsageError("That point is outside the slide.")
        if geometry.is_counted[geometry.find_fibers(point)[0]].any():
            raise UsageError("That fiber has an outline already. Adjust, split or redraw it.")
        proposer = self.load_proposer(edit.slide).result()
        for description, propose, is_measured in (
            ("Added a fiber from the network", proposer.detect_with_network, True),
            # Its outlines are not corrected for blur, so they would bias the means unless a person accepts them.
            ("Added a fiber from the image, as excluded", proposer.detect_from_profiles, False),
        ):
            if outline := self._network_thread.submit(propose, point).result():
                rows, polygons = geometry.find_fibers(outline.outer)
                neighbors = polygons[geometry.is_counted[rows]]
                if shapely.union_all(neighbors).intersection(outline.axon).area < outline.axon.area / 4:
                    trimmed = trim_outline(outline, neighbors)
                    return self._save_outlines(edit.slide, description, [trimmed], is_measured=is_measured)
        raise UsageError("No fiber was found there. Click in the middle of its axon, or use Draw a fiber.")

    def draw_fiber(self, edit: EditRequest) -> EditResult:
        """Add the fiber that the two strokes of `edit` trace, in either order."""
        axon, outer = sorted((build_loop(edit.get_stroke(index)) for index in range(2)), key=shapely.area)
        return self._save_outlines(edit.slide, "Drew a fiber", [create_outline(axon, outer)])

    def merge_fibers(self, edit: EditRequest) -> EditResult:
        """Replace the fibers that the stroke of `edit` touches by one."""
        rows, _ = self._get_geometry(edit.slide).find_fibers(build_line(edit.get_stroke()))
        if not 2 <= len(rows) <= MAX_MERGED_FIBERS:
            raise UsageError(f"The stroke must touch 2 to {MAX_MERGED_FIBERS} outlines, and touches {len(rows)}.")
        merged = merge_outlines([self._get_outline(edit.slide, row) for row in rows])
        return self._save_outlines(edit.slide, f"Merged {len(rows)} fibers", [merged], rows.tolist())

    def split_fiber(self, edit: EditRequest) -> EditResult:
        """Replace the fiber that the stroke of `edit` crosses by its parts."""
        line = build_line(edit.get_stroke())
        rows, polygons = self._get_geometry(edit.slide).find_fibers(line)
        is_crossed = ~shapely.intersects(polygons, shapely.multipoints([line.coords[0], line.coords[-1]]))
        if not is_crossed.any():
            raise UsageError("The stroke must start and end outside the outline that it splits.")
        row = int(rows[(shapely.length(shapely.intersection(polygons, line)) * is_crossed).argmax()])

        def find_axon(point: shapely.Point) -> shapely.Polygon | None:
            try:
                outline = self.load_proposer(edit.slide).result().detect_from_profiles(point)
            except SlideError:
                return None
            return outline and outline.axon

        parts = split_outline(self._get_outline(edit.slide, row), line, find_axon)
        description = f"Split a fiber into {len(parts)}" if len(parts) > 1 else "Cut off the part without an axon"
        return self._save_outlines(edit.slide, description, parts, [row])

    def adjust_outline(self, edit: EditRequest) -> EditResult:
        """Replace the arc of an axon's or a sheath's outline between the ends of the stroke of `edit`."""
        line = build_line(edit.get_stroke())
        tolerance = 2 * edit.tolerance_px
        rows = self._get_geometry(edit.slide).find_fibers(shapely.Point(line.coords[0]), tolerance)[0].tolist()
        if selected := [row for row in self._get_geometry(edit.slide).find_rows(edit.selected) if row in rows]:
            rows = selected  # Resolves the border that two fibers share.
        outlines = [self._get_outline(edit.slide, row) for row in rows]
        rings = [polygon.exterior for outline in outlines for polygon in outline]
        if (ring_index := find_touched_ring(rings, line, tolerance)) < 0:
            raise UsageError("The stroke must start and end on the same outline.")
        fiber_index, polygon_index = divmod(ring_index, 2)
        polygons = list(outlines[fiber_index])
        polygons[polygon_index] = reshape_ring(rings[ring_index], line)
        return self._save_outlines(edit.slide, "Adjusted an outline", [create_outline(*polygons)], [rows[fiber_index]])

    def delete_drawings(self, edit: EditRequest) -> EditResult:
        """Take back the selected fibers of `edit` that were added or corrected, which restores those under them."""
        ids = {ref.fiber_id for ref in self._get_selection(edit)}
        log = SlideResult(self._session.stored[edit.slide].directory).decisions
        drawings = list({d.fiber_id: d for d in log if d.action == "drawn" and d.fiber_id in ids}.values())
        if not drawings:
            raise UsageError("Only an added or corrected outline can be deleted. Reject other fibers.")
        description = f"Took back the outlines of {format_fiber_count(len(drawings))}"
        return EditResult(self._session.save_entries(edit.slide, description, _create_erasures(drawings), drawings))

    def set_status(self, edit: EditRequest) -> EditResult:
        """Give the selected fibers of `edit` the status that is its name."""
        return EditResult(self._session.set_statuses(self._get_selection(edit), edit.name), edit.selected)

    def set_tag(self, edit: EditRequest) -> EditResult:
        """Add the tag `edit.text` to the selected fibers or, for the name "untag", remove it."""
        tag = " ".join(edit.text.split())
        known = {name.casefold(): name for name in self._session.get_image(edit.slide).tag_names}
        step = self._save_tag(self._get_selection(edit), known.get(tag.casefold(), tag), edit.name == "tag")
        return EditResult(step, edit.selected)

    def _save_tag(self, refs: Sequence[FiberRef], tag: str, is_tagged: bool) -> Step | None:
        session = self._session
        index = refs[0].slide
        with session.stored[index].lock_directory():
            slide = session.get_image(index)
            rows = {ref: resolve_row(slide, ref) for ref in refs}
            changed = {
                ref: row for ref, row in rows.items() if not tag or (tag in slide.tags[row].split(";")) != is_tagged
            }
            if not changed:
                return None
            slide.record_tags(list(changed.values()), tag, is_tagged, session.reviewer, session.source)
        session.schedule_tables(index)
        description = f"Changed the tag “{tag}” of {format_fiber_count(len(changed))}"
        return Step(description, lambda: self._save_tag(list(changed), tag, not is_tagged))

    def _get_selection(self, edit: EditRequest) -> list[FiberRef]:
        geometry = self._get_geometry(edit.slide)
        if not (rows := geometry.find_rows(edit.selected)):
            raise UsageError("Select a fiber first.")
        return [FiberRef(edit.slide, row, str(geometry.slide.ids[row])) for row in rows]

    def _get_outline(self, index: int, row: int) -> Outline:
        rings = self._session.loaded[index].get_outlines(row)
        return Outline(*(get_largest_polygon(shapely.Polygon(points)) for points in rings))

    def _save_outlines(
        self,
        index: int,
        description: str,
        outlines: Sequence[Outline],
        replaced_rows: Sequence[int] = (),
        is_measured: bool = True,
    ) -> EditResult:
        """Save `outlines` as drawings with the tags at `replaced_rows`; excluded unless `is_measured`."""
        slide = self._session.get_image(index)
        source = self._session.source
        tags = sorted({tag for row in replaced_rows for tag in slide.tags[row].split(";") if tag})
        drawings = []
        for outline in outlines:
            clipped = create_outline(*shapely.intersection(outline, shapely.box(0, 0, *slide.size_px)))
            axon, outer = (shapely.get_coordinates(polygon)[:-1].round(2).tolist() for polygon in clipped)
            fiber_id = uuid.uuid5(uuid.uuid4(), source)  # In QuPath, version 5 tells pushed objects from the user's.
            drawings.append(Decision("drawn", str(fiber_id), outer, source, axon))
        tag_entries = [Decision("tagged", d.fiber_id, d.outer, source, tag=tag) for d in drawings for tag in tags]
        exclusions = [Decision("excluded", d.fiber_id, d.outer, source) for d in drawings if not is_measured]
        step = self._session.save_entries(
            index, description, [*drawings, *tag_entries, *exclusions], _create_erasures(drawings)
        )
        rings = [[*ring, ring[0]] for drawing in drawings for ring in (drawing.outer, drawing.axon) if ring]
        return EditResult(step, tuple(drawing.fiber_id for drawing in drawings), rings)


def _create_erasures(drawings: Sequence[Decision]) -> list[Decision]:
    return [Decision("erased", drawing.fiber_id, drawing.outer, drawing.source) for drawing in drawings]
