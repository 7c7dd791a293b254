"""The server's side of the slide view: what a product implements so that it can be viewed and corrected."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from myelinscope.arrays import Points
from myelinscope.errors import UsageError
from myelinscope.viewer.app import ReviewApp
from myelinscope.viewer.requests import Coordinate, Index, Point, Request
from myelinscope.viewer.session import Session, Step

MAX_SELECTED = 2000
Ids = Annotated[tuple[str, ...], msgspec.Meta(max_length=MAX_SELECTED)]
Tolerance = Annotated[float, msgspec.Meta(gt=0, le=1e5)]
"""How far a pointer may miss, in level-0 pixels."""


class SlideRequest(Request, frozen=True):
    """The index of a slide or well."""

    slide: Index


class SceneRequest(SlideRequest, frozen=True):
    """A viewport, as for `Scene`, with a key of the slide's `colorings` and the ids of the selected objects."""

    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate]
    scale: Annotated[float, msgspec.Meta(ge=1e-5, le=100)]
    color_by: str
    selected: Ids = ()


class PickRequest(SlideRequest, frozen=True):
    """A click."""

    point: Point
    tolerance_px: Tolerance


class EditRequest(SlideRequest, frozen=True):
    """The use of the tool or action `name`. A click is a stroke of one point."""

    name: str
    selected: Ids = ()
    strokes: tuple[Annotated[tuple[Point, ...], msgspec.Meta(min_length=1)], ...] = ()
    tolerance_px: Tolerance = 1
    text: str = ""

    def get_stroke(self, index: int = 0) -> Points:
        """Return the stroke at `index` as (N, 2) level-0 pixels."""
        if index >= len(self.strokes):
            raise UsageError("This tool needs a drag, not a click.")
        return np.array(self.strokes[index], float)


class EditResult(NamedTuple):
    """What an edit saved, or None if it changed nothing, and the ids to select afterwards."""

    step: Step | None
    selected: tuple[str, ...] = ()
    outlines: Sequence[list[list[float]]] = ()
    """New outlines in level-0 pixels, which the page shows while a large slide is reloaded."""


class Editor(ABC):
    """The slide view of the images of `session`. Every method is called through its `run_serially`."""

    edits: Mapping[str, Callable[[EditRequest], EditResult]]
    """The tools and actions by name."""

    def __init__(self, session: Session[Any, Any]) -> None:
        self._session = session

    @abstractmethod
    def describe_slide(self, index: int) -> dict[str, Any]:
        """Return `index`, `size_px`, `pixel_size_um`, `initial_box` and `colorings` (labels by key) of an image.

        Optional entries are `preview_step`, if the route `preview` serves it, and `max_span_px`, the widest view.
        """

    @abstractmethod
    def build_scene(self, query: SceneRequest) -> dict[str, Any]:
        """Return `Scene.describe()` for `query`, with `selected` (the ids that still exist), `details` and `totals`."""

    @abstractmethod
    def pick_object(self, query: PickRequest) -> str | None:
        """Return the id of the object that `query` clicks, if any."""

    @abstractmethod
    def get_version(self, index: int) -> str:
        """Return a value that changes whenever the results at `index` do."""

    def prepare_tools(self, index: int) -> None:  # noqa: B027
        """Start slow initializations for the image at `index`. It is called while the page is idle."""

    def register_routes(self, app: ReviewApp) -> None:
        """Add the slide view's commands to `app`."""

        def open_slide(query: SlideRequest) -> dict[str, Any]:
            description = self.describe_slide(query.slide)
            self._session.save_last_index(query.slide)
            return description

        def describe_status(query: SlideRequest) -> dict[str, Any]:
            return {"version": self.get_version(query.slide), **self._session.describe_status([query.slide])}

        def poll_status(query: SlideRequest) -> dict[str, Any]:
            status = describe_status(query)
            self.prepare_tools(query.slide)
            return status

        def apply_edit(query: EditRequest) -> dict[str, Any]:
            if query.name not in self.edits:
                raise UsageError(f"name must be one of {', '.join(self.edits)}, got {query.name!r}.")
            step, selected, outlines = self.edits[query.name](query)
            return self._session.add_step(step) | {"selected": selected, "outlines": outlines}

        app.add_command("open", SlideRequest, open_slide)
        app.add_command("status", SlideRequest, poll_status)
        app.add_command("scene", SceneRequest, lambda query: describe_status(query) | self.build_scene(query))
        app.add_command("pick", PickRequest, lambda query: {"id": self.pick_object(query)})
        app.add_command("edit", EditRequest, apply_edit)
