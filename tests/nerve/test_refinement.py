import json
import shutil

import numpy as np
import pytest

import myelinscope
from helpers import create_ring_grid, draw_ring_image, find_nearest_fibers, save_image
from myelinscope.models.manifest import THICKNESS_WEIGHTS, Model

SHAPE = (700, 700)
PIXEL_UM = 0.23
RINGS = create_ring_grid(SHAPE, radii=(9, 22), g_ratios=(0.5, 0.88), seed=1)


def segment_rings(directory, blur_px, **options):
    image = save_image(draw_ring_image(RINGS, SHAPE, blur_px=blur_px), directory / "rings.png")
    return myelinscope.segment(image, directory / "out", pixel_size_um=PIXEL_UM, jobs=1, **options)["rings"]


@pytest.mark.parametrize("blur_px", [0.8, 1.6])
def test_thick_and_thin_sheaths_side_by_side_are_both_measured_truly(tmp_path, blur_px):
    slide = segment_rings(tmp_path, blur_px)
    errors = find_nearest_fibers(slide.fibers, RINGS).g_ratio.to_numpy() - RINGS[:, 3]
    is_small = RINGS[:, 2] < 14
    for is_selected in (
        is_small & (RINGS[:, 3] < 0.62),
        ~is_small & (RINGS[:, 3] > 0.8),
        is_small & (RINGS[:, 3] > 0.8),
    ):
        assert errors[is_selected].mean() == pytest.approx(0, abs=0.03)
    assert slide.run["summary"]["blur_um"] == pytest.approx(np.hypot(blur_px, 12**-0.5) * PIXEL_UM, rel=0.2)


def test_a_model_without_a_thickness_network_keeps_the_outlines_that_it_draws(tmp_path):
    directory = shutil.copytree(
        Model.open().directory, tmp_path / "model", ignore=shutil.ignore_patterns(THICKNESS_WEIGHTS)
    )
    with pytest.raises(myelinscope.MyelinscopeError, match=THICKNESS_WEIGHTS):
        Model.open(directory)
    manifest = directory / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"thickness_network": False}))
    fibers = find_nearest_fibers(segment_rings(tmp_path, 1.6, model=directory).fibers, RINGS)
    assert (fibers.g_ratio.to_numpy() - RINGS[:, 3])[RINGS[:, 3] > 0.8].mean() < -0.02
