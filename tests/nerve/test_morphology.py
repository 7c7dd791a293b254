import numpy as np
import pytest
from shapely import Point, segmentize
from shapely.affinity import scale

from myelinscope.geometry.rings import Rings
from myelinscope.nerve.morphology import classify_morphology

AXON = Point(0, 0).buffer(15)
OUTER = Point(0, 0).buffer(21)
FLAT_AXON = scale(AXON, 1.6, 0.4)


def create_rings(polygons):
    return Rings.from_polygons([segmentize(polygon, 1) for polygon in polygons])


@pytest.mark.parametrize(
    ("axon", "outer", "degenerating_probability", "expected"),
    [
        (AXON, OUTER, 0, "normal"),
        (FLAT_AXON, FLAT_AXON.buffer(5), 0, "normal"),
        (scale(AXON, 2.8, 1), scale(OUTER, 2.8, 1), 0, "normal"),
        (Point(0, 0).buffer(6), OUTER, 0, "normal"),
        (Point(0, 0).buffer(60), Point(0, 0).buffer(61), 0, "normal"),
        (AXON - Point(13, 0).buffer(6), OUTER, 0, "folded"),
        (AXON, OUTER | Point(26, 0).buffer(8), 0, "folded"),
        (AXON, OUTER, 0.9, "degenerating"),
        (None, OUTER, 0, "degenerating"),
    ],
    ids=["round", "flat", "oblique", "thick", "thin", "infolded", "outfolded", "swollen", "no axon"],
)
def test_morphology(axon, outer, degenerating_probability, expected):
    axons = create_rings([axon] if axon else [])
    names = classify_morphology(
        axons, create_rings([outer]), np.array([bool(axon)]), np.array([degenerating_probability])
    )
    assert names.tolist() == [expected]
