import json
import shutil

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from myelinscope import MyelinscopeError
from myelinscope.geometry.box import Box
from myelinscope.models.manifest import Model
from myelinscope.models.runtime import choose_device
from myelinscope.nerve.core_instances import find_core_instances
from myelinscope.nerve.model.engines import create_openvino_engine, create_torch_engine
from myelinscope.nerve.model.manifest import compute_working_scale, open_nerve_model
from myelinscope.nerve.simulation import simulate_nerve


def measure_centers_and_g_ratios(engine):
    gray = cv2.cvtColor(simulate_nerve(side_px=640).image, cv2.COLOR_RGB2GRAY)
    instances = find_core_instances(engine(gray), Box(32, 32, 608, 608))
    areas, centers = instances.axons.compute_area_and_centroid()
    g_ratios = np.sqrt(areas / instances.outers.take(instances.has_axon).compute_area_and_centroid()[0])
    is_confident = instances.confidence[instances.has_axon] > 0.7
    return centers[is_confident], g_ratios[is_confident]


@pytest.mark.parametrize("engine", ["openvino", "torch"])
def test_reduced_precision_gives_the_answer_of_float32(engine):
    model = Model.open()
    if engine == "torch":  # The GPU's code, on a GPU if there is one.
        pytest.importorskip("monai", reason="needs the gpu extra")
    reduced = create_openvino_engine(model) if engine == "openvino" else create_torch_engine(model, choose_device())
    centers, exact = measure_centers_and_g_ratios(create_openvino_engine(model, reduced_precision=False))
    others, rounded = measure_centers_and_g_ratios(reduced)
    distances, partner = KDTree(others).query(centers)
    same = distances < 1
    assert same.sum() > 50
    assert len(centers) + len(others) - 2 * same.sum() <= 1  # A fiber may lie right on the threshold.
    assert rounded[partner[same]].mean() == pytest.approx(exact[same].mean(), abs=0.001)


@pytest.mark.parametrize(
    ("pixel_um", "working_um"),
    [
        ((0.2261, 0.2275), (0.2261, 0.2275)),
        ((0.01, 0.01), (0.09, 0.09)),
        ((0.46, 0.46), (0.3, 0.3)),
        ((0.2, 0.3), (0.2, 0.2)),
    ],
)
def test_the_working_resolution_follows_from_the_pixel_size(pixel_um, working_um):
    assert np.multiply(pixel_um, compute_working_scale(pixel_um, (0.09, 0.3))) == pytest.approx(working_um)


def test_only_the_finest_pixels_get_the_fine_working_resolution():
    working_um = [size * compute_working_scale((size, size), (0.08, 0.24), 0.028)[0] for size in (0.002, 0.02, 0.05)]
    assert working_um == pytest.approx([0.028, 0.028, 0.08])


def test_a_newer_model_is_refused(tmp_path):
    manifest = shutil.copytree(Model.open().directory, tmp_path / "model") / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(MyelinscopeError, match="newer"):
        Model.open(tmp_path / "model")


def test_a_model_of_cultures_is_not_run_on_nerves():
    with pytest.raises(MyelinscopeError, match="no model of nerves"):
        open_nerve_model(Model.open().directory.with_name("sheaths"))
