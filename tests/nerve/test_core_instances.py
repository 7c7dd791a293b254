import numpy as np
import pytest

from myelinscope.geometry.box import Box
from myelinscope.nerve.core_instances import find_core_instances
from myelinscope.nerve.training.samples import Plane, create_sample, resize_sample

OVERSAMPLING = 8
SIDE_PX = 96
FIBERS = [(30, 30, 20, 0.5), (57, 30, 7, 0.92), (30, 70, 12, 0), (75, 70, 5, 0.7)]
"""x, y, radius and g-ratio. The second touches the first, and has a sheath of half a pixel. The third has no axon."""


def create_planes():
    y, x = (np.indices((SIDE_PX * OVERSAMPLING,) * 2) + 0.5) / OVERSAMPLING
    labels = np.zeros(x.shape, np.int32)
    is_axon = np.zeros(x.shape, bool)
    for label, (center_x, center_y, radius, g_ratio) in enumerate(FIBERS, 1):
        distance = np.hypot(x - center_x, y - center_y)
        labels[distance < radius] = label
        is_axon |= distance < radius * g_ratio
    sample = resize_sample(
        create_sample(np.zeros(x.shape, np.uint8), is_axon, labels, None, OVERSAMPLING), 1 / OVERSAMPLING
    )
    attributes = np.tile(np.array([[0, 0], [128, 0]], np.uint8), (SIDE_PX // 2,) * 2)
    attributes[56::2, 1::2] = 255
    return np.stack([*np.moveaxis(sample[..., Plane.AXON : Plane.CORE + 1], 2, 0), attributes])


def test_exact_planes_give_exact_fibers():
    detections = find_core_instances(create_planes(), Box(0, 0, SIDE_PX, SIDE_PX))
    areas, centers = detections.outers.compute_area_and_centroid()
    np.testing.assert_allclose(centers, np.array(FIBERS)[:, :2], atol=0.15)
    np.testing.assert_allclose(np.sqrt(areas / np.pi), np.array(FIBERS)[:, 2], atol=0.1)
    assert detections.has_axon.tolist() == [True, True, False, True]
    g_ratios = np.sqrt(detections.axons.compute_area_and_centroid()[0] / areas[detections.has_axon])
    np.testing.assert_allclose(g_ratios, [0.5, 0.92, 0.7], atol=0.015)
    assert detections.degenerating_probability.tolist() == [0, 0, 1, 1]
    assert detections.edge_width_px == pytest.approx(4, abs=0.05)


def test_a_box_owns_only_the_fibers_centered_in_it():
    counts = [len(find_core_instances(create_planes(), Box(0, 0, right, 50)).outers) for right in (20, 50, 96)]
    assert counts == [0, 1, 2]


@pytest.mark.parametrize(("axon_peak", "expected"), [(255, True), (200, False)])
def test_a_faint_speck_in_a_large_fiber_is_no_axon(axon_peak, expected):
    planes = create_planes()
    planes[0, 68:72, 28:32] = axon_peak
    assert find_core_instances(planes, Box(0, 0, SIDE_PX, SIDE_PX)).has_axon[2] == expected


def test_a_small_profile_without_an_axon_is_dropped():
    planes = create_planes()
    planes[0, 60:, 60:] = 0
    assert find_core_instances(planes, Box(0, 0, SIDE_PX, SIDE_PX)).has_axon.tolist() == [True, True, False]
