"""The vector layers of the slide view, clipped and simplified for one viewport."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import shapely

from myelinscope.arrays import FloatArray, Mask, Points
from myelinscope.geometry.rings import Rings

VERTEX_SPACING_PX = 4
MIN_VERTEX_COUNT = 8
DOT_CELL_PX = 3
"""At most one dot of a layer is drawn in each square of this many screen pixels."""
SELECTION_COLOR = "#ffffff"


def format_color(rgb: Iterable[int]) -> str:
    """Return the bytes `rgb` as a CSS color."""
    return "#" + bytes(rgb).hex()


class Scene:
    """The layers for a viewport. All arguments are in level-0 pixels, and line widths in screen pixels.

    Args:
        box: The viewport's left, top, right and bottom.
        scale: Screen pixels per level-0 pixel.
    """

    def __init__(self, box: tuple[float, float, float, float], scale: float) -> None:
        self.box = box
        self.scale = scale
        self.layers: list[dict[str, Any]] = []
        self.legend: dict[str, str] = {}
        """Colors by label."""

    def find_visible(self, bounds: FloatArray) -> Mask:
        """Return which of the (N, 4) `bounds` (left, top, right, bottom) meet the viewport."""
        left, top, right, bottom = self.box
        is_in_columns = (bounds[:, 0] <= right) & (bounds[:, 2] >= left)
        return np.asarray(is_in_columns & (bounds[:, 1] <= bottom) & (bounds[:, 3] >= top))

    def add_outlines(self, rings: Rings, color: str, width: float = 1, opacity: float = 0) -> None:
        """Add `rings` with a line of `color` and `width`, and a fill of `opacity`. Skip vertices too close to see."""
        rings = rings.take(rings.sizes > 0)
        if not len(rings):
            return
        perimeters = rings.sum_per_ring(np.hypot(*(rings.get_next_values(rings.points) - rings.points).T))
        vertex_counts = np.maximum(perimeters * self.scale / VERTEX_SPACING_PX, MIN_VERTEX_COUNT)
        strides = np.maximum(rings.sizes // vertex_counts, 1).astype(int)
        positions = np.arange(len(rings.points)) - rings.repeat_per_point(rings.starts)
        points = rings.points[positions % rings.repeat_per_point(strides) == 0]
        self._add_layer(points, color, width, opacity, sizes=-(-rings.sizes // strides), is_closed=True)

    def add_dots(self, centers: Points, color: str, radius: float) -> None:
        """Add squares of `color` at the (N, 2) `centers`, with a half side of `radius` or at least a screen pixel."""
        cells = ((centers - self.box[:2]) * self.scale // DOT_CELL_PX).astype(np.int64)
        _, rows = np.unique(cells[:, 0] << 24 ^ cells[:, 1], return_index=True)
        if rows.size:
            self._add_layer(centers[rows], color, 0, 1, radius=max(radius, 1 / self.scale))

    def add_areas(self, areas: Iterable[shapely.Geometry], color: str, width: float = 2, opacity: float = 0) -> bool:
        """Add the polygons `areas`, with the style of `add_outlines`. Return whether there are any, visible or not."""
        polygons = shapely.get_parts(shapely.get_parts(np.array(list(areas), object)))
        visible = polygons[self.find_visible(shapely.bounds(polygons))]
        visible = shapely.get_parts(shapely.simplify(visible, 0.3 / self.scale, preserve_topology=False))
        if (rings := shapely.get_rings(visible)).size:
            sizes = shapely.get_num_coordinates(rings)
            self._add_layer(shapely.get_coordinates(rings), color, width, opacity, sizes=sizes, is_closed=True)
        return bool(shapely.area(polygons).any())

    def _add_layer(self, points: Points, color: str, width: float, opacity: float, **geometry: Any) -> None:
        # Relative to the viewport, since browsers draw with too little precision for a whole slide.
        relative = (points - self.box[:2]).astype(float).round(2).ravel()
        self.layers.append({"points": relative, "color": color, "width": width, "opacity": opacity, **geometry})

    def describe(self) -> Mapping[str, Any]:
        """Return the scene as JSON."""
        return {"origin": self.box[:2], "layers": self.layers, "legend": list(self.legend.items())}
