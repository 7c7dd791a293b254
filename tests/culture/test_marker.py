"""Marker-negative nuclei, and the marker's area."""

import cv2
import numpy as np
import pytest
import tifffile

from culture_helpers import FIELD_PIXELS_UM
from helpers import require_shared_path
from myelinscope.culture.methods import find_sheaths
from myelinscope.culture.settings import METHODS, SheathSettings


def segment_two_nuclei(method, soma_intensity, haze_intensity, soma_radius_px=14):
    """Segment a cell with six sheaths, whose process passes a second nucleus 30 µm to its right."""
    marker, nuclei = np.zeros((2, 400, 400), np.float32)
    marker[165:235, 160:250] = haze_intensity
    cv2.circle(marker, (210, 200), soma_radius_px, max(soma_intensity, haze_intensity), -1)
    marker[199:201, 90:250] = 0.8
    cv2.circle(marker, (150, 200), 14, 0.9, -1)
    for left in (90, 105, 120, 180, 232, 247):
        marker[140:260, left : left + 5] = 0.9
    for x in (150, 210):
        cv2.circle(nuclei, (x, 200), 9, 0.9, -1)
    rng = np.random.default_rng(0)
    channels = [
        cv2.GaussianBlur(image, (0, 0), 0.9) + rng.normal(0.06, 0.01, image.shape) for image in (marker, nuclei)
    ]
    return find_sheaths(*channels, 0.5, SheathSettings(method))


@pytest.mark.parametrize("method", METHODS)
def test_marker_negative_nucleus_takes_no_sheaths(method):
    segmentation = segment_two_nuclei(method, soma_intensity=0, haze_intensity=0.25)
    assert len(segmentation.well.nuclei) == 2
    assert len(segmentation.well.marker_negative) == 1
    assert [len(cell.sheaths) for cell in segmentation.cells] == [6]


@pytest.mark.parametrize("method", METHODS)
def test_bright_nucleus_without_cytoplasm_takes_no_sheaths_of_neighbor(method):
    cells = segment_two_nuclei(method, soma_intensity=0.75, haze_intensity=0, soma_radius_px=9).cells
    assert sorted(len(cell.sheaths) for cell in cells) == [0, 6]


@pytest.mark.parametrize(("soma_intensity", "haze_intensity"), [(0.3, 0), (0.8, 0.25)])
def test_distinct_soma_next_to_brighter_cell_stays_candidate(soma_intensity, haze_intensity):
    assert len(segment_two_nuclei("ridge", soma_intensity, haze_intensity).cells) == 2


@pytest.mark.parametrize(
    ("soma_radius_px", "spur_columns", "expected_counts"),
    [(9, slice(0), [0, 3]), (13, slice(0), [1, 3]), (9, slice(388, 397), [1, 3]), (9, slice(394, 397), [0, 3])],
    ids=["bleed-through", "cytoplasm", "attached process", "detached punctum"],
)
def test_only_nucleus_with_cytoplasm_or_process_owns_adjacent_sheath(soma_radius_px, spur_columns, expected_counts):
    marker, nuclei = np.zeros((2, 400, 500), np.float32)
    cv2.circle(marker, (150, 200), 14, 0.9, -1)
    marker[199:201, 90:180] = 0.8
    cv2.circle(marker, (380, 200), soma_radius_px, 0.3, -1)
    marker[199:202, spur_columns] = 0.7
    for left in (90, 115, 180, 397):
        marker[140:260, left : left + 5] = 0.9
    for x in (150, 380):
        cv2.circle(nuclei, (x, 200), 9, 0.9, -1)
    cells = find_sheaths(*(cv2.GaussianBlur(image, (0, 0), 0.8) for image in (marker, nuclei)), 0.5).cells
    assert sorted(len(cell.sheaths) for cell in cells) == expected_counts


def test_autofluorescent_nucleus_in_real_field_is_no_ensheathing_cell():
    rgb = tifffile.imread(require_shared_path("data/cultures/fields/hiol_c4_2.tif"))
    cells = find_sheaths(rgb[..., 0], rgb[..., 2], FIELD_PIXELS_UM["hiol_c4_2"]).cells
    sheath_counts = [len(cell.sheaths) for cell in cells if cell.sheaths]
    assert len(sheath_counts) == 2 and 9 <= np.mean(sheath_counts) <= 12


@pytest.mark.parametrize(("pixel_um", "gain"), [(0.5, 1), (0.25, 300), (1, 0.1)])
def test_marker_area_matches_drawn_area(pixel_um, gain):
    y, x = np.indices((round(200 / pixel_um),) * 2) * pixel_um
    marker = (np.abs(x - 99.9) < 15) & (np.abs(y - 99.9) < 25)
    nuclei = np.hypot(x - 100, y - 100) < 4.5
    noise = np.random.default_rng(0).normal(0.2, 0.02, x.shape)
    well = find_sheaths(gain * (marker + noise), nuclei + noise, pixel_um, SheathSettings("ridge")).well
    assert well.marker_area_um2 == pytest.approx(30 * 50, rel=0.03)
