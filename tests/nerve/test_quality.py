import numpy as np
import pytest
import shapely
from scipy.ndimage import map_coordinates

from helpers import draw_ring_image
from myelinscope.geometry.rings import Rings
from myelinscope.nerve.quality import measure_axon_contrasts
from myelinscope.nerve.sheath_profiles import sample_profiles
from myelinscope.nerve.thickness import compute_rays


@pytest.mark.parametrize(
    ("drawn_g_ratio", "axon_gray", "expected"), [(0.5, 200, 1), (0.5, 130, 0.5), (0.5, 60, 0), (0.3, 200, 0)]
)
def test_contrast_is_that_of_the_edge_under_the_outline(drawn_g_ratio, axon_gray, expected):
    gray = draw_ring_image([(50, 50, 36, drawn_g_ratio)], (100, 100), grays=(200, 60, axon_gray))
    axon, outer = (Rings.from_polygons([shapely.Point(50, 50).buffer(radius).reverse()]) for radius in (18, 36))
    np.testing.assert_allclose(measure_axon_contrasts(axon, outer, gray), expected, atol=0.05)


def test_profiles_equal_scipys_bilinear_interpolation_also_past_the_border():
    rng = np.random.default_rng(0)
    gray = rng.integers(0, 256, (40, 50), np.uint8)[3:, 2:]
    rings = Rings(rng.uniform(-5, 55, (120, 2)), np.full(10, 12))
    steps_px = np.array([-3, 0, 2.5])
    origins, normals = (part[:, :, None] for part in compute_rays(rings, 8))
    x, y = np.moveaxis(origins + normals * steps_px[:, None] - 0.5, -1, 0)
    expected = map_coordinates(gray, (y, x), float, order=1, mode="nearest")
    np.testing.assert_allclose(sample_profiles(rings, steps_px, gray, 8), expected, atol=1e-4)
