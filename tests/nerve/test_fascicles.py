import numpy as np
import pytest
import shapely

from myelinscope.geometry.box import Box
from myelinscope.geometry.rings import Rings
from myelinscope.nerve.fascicles import reconcile_fascicles
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.tissue_map import Block, compute_map_scale, join_tissue_maps, map_block
from myelinscope.slides.reader import split_box

FASCICLE = shapely.box(100, 100, 400, 400)


def create_grid(left, top, column_count, row_count):
    return np.indices((column_count, row_count)).reshape(2, -1).T * 10.0 + (left, top)


def reconcile(outlines, centers, **columns):
    """Reconcile `outlines` with fibers 8 µm wide at `centers`, on a slide with pixels of 1 µm."""
    rings = (Rings.from_polygons(shapely.buffer(shapely.points(centers), radius)) for radius in (2.5, 4))
    fibers = Fibers.from_outlines(*rings, (1, 1), (1000, 1000), **columns)
    return reconcile_fascicles(np.array(outlines, object), fibers, (1, 1), (1000, 1000))


@pytest.mark.parametrize("side_count", [1, 3, 29])
def test_area_does_not_depend_on_the_fiber_count(side_count):
    (outline,) = reconcile([FASCICLE], create_grid(110, 110, side_count, side_count))
    assert outline.equals(FASCICLE)


def test_an_outline_without_clear_fibers_is_dropped():
    centers = np.r_[create_grid(110, 110, 5, 5), create_grid(610, 110, 5, 5)]
    outlines = [FASCICLE, shapely.box(600, 100, 700, 200), shapely.box(600, 600, 700, 700)]
    (outline,) = reconcile(outlines, centers, axon_contrast=np.repeat([0.9, 0.2], 25))
    assert outline.equals(FASCICLE)
    assert not len(reconcile(outlines, centers, confidence=np.full(50, 0.6)))


def test_an_edge_fiber_joins_its_fascicle_and_a_distant_one_does_not():
    neighbor = shapely.box(408, 100, 500, 400)
    centers = np.r_[create_grid(110, 110, 9, 9), [(450, 200), (402, 200), (60, 200)]]
    first, second = reconcile([FASCICLE, neighbor], centers)
    assert shapely.contains_xy(first, 402, 200)
    assert first.area == pytest.approx(FASCICLE.area, rel=0.002)
    assert first.disjoint(second)


def test_a_missed_fascicle_is_recovered_from_its_fibers():
    outlines = reconcile([FASCICLE], np.r_[create_grid(110, 110, 9, 9), create_grid(430, 200, 1, 6)])
    small, large = sorted(outlines, key=shapely.area)
    assert large.equals(FASCICLE)
    assert shapely.contains_xy(small, *create_grid(430, 200, 1, 6).T).all()


@pytest.mark.parametrize("outlines", [[], [shapely.box(100, 100, 150, 150), shapely.box(200, 200, 250, 250)]])
def test_no_fiber_is_lost_when_the_tissue_map_fails(outlines):
    centers = create_grid(110, 110, 20, 20)
    (outline,) = reconcile(outlines, centers)
    assert shapely.contains_xy(outline, *centers.T).all()


@pytest.mark.parametrize(
    ("pixel_size_um", "expected"),
    [((0.2261, 0.2275), (8, 8)), ((0.46, 0.46), (4, 4)), ((0.11, 0.22), (8, 4)), ((0.005, 0.005), (80, 80))],
)
def test_map_scale_depends_on_the_pixel_size_alone(pixel_size_um, expected):
    assert compute_map_scale(pixel_size_um) == expected


def test_blocks_join_without_seams_and_holes_are_filled():
    radius = np.hypot(*(np.indices((300, 330)) + 0.5 - 150))
    gray = np.where((radius < 120) & (radius > 40), 50, 240).astype(np.uint8)
    whole = Box(0, 0, 330, 300)
    blocks = []
    for core in split_box(whole, 70):
        view = core.expand_by(8).clip_to(whole)
        blocks.append(Block(core, view, gray[view.slices], gray[view.slices] > 0))

    def threshold_image(inputs):
        return ((inputs[:, :1] < 128) * np.array([255, 0, 0])[:, None, None]).astype(np.uint8)

    tissue_map = join_tissue_maps([map_block(block, 240, threshold_image, (8, 8), (2640, 2400)) for block in blocks])
    (outline,) = tissue_map.fascicles
    expected = shapely.Point(1200, 1200).buffer(960, 64)
    assert outline.symmetric_difference(expected).area < 0.01 * expected.area
    assert len(tissue_map.folds) == len(tissue_map.tears) == 0


@pytest.mark.parametrize(
    ("neck_um", "has_fibers", "expected_areas"),
    [(20, True, [90_000, 5000]), (20, False, [90_000]), (80, False, [96_400])],
)
def test_a_lobe_on_a_narrow_neck_is_its_own_fascicle_or_none(neck_um, has_fibers, expected_areas):
    outline = FASCICLE | shapely.box(400, 200, 420, 200 + neck_um) | shapely.box(420, 200, 480, 280)
    centers = np.vstack([create_grid(110, 110, 5, 5), create_grid(440, 220, 2 * has_fibers, 2)])
    np.testing.assert_allclose(shapely.area(reconcile([outline], centers)), expected_areas, atol=250)


def test_a_long_strip_of_endoneurium_stays_whole():
    strip = shapely.box(0, 100, 1000, 135)
    (outline,) = reconcile([strip], create_grid(110, 110, 5, 2))
    assert outline.equals(strip)
