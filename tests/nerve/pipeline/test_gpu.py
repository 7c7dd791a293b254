"""The GPU's path. Without a GPU, torch runs it on the CPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import myelinscope
from helpers import create_ring_grid, draw_ring_image, find_nearest_fibers, save_image
from myelinscope.models.gpu_server import serve_inference
from myelinscope.models.runtime import choose_device
from myelinscope.nerve.model import engines
from myelinscope.results.directory import ResultDirectory


def test_concurrent_clients_get_their_own_outputs_for_growing_and_shrinking_tiles():
    def call_repeatedly(seed):
        rng = np.random.default_rng(seed)
        for shape in rng.integers(1, 200, (20, 2)):
            image = rng.integers(0, 256, shape, np.uint8)
            np.testing.assert_array_equal(client(image), [image, ~image])

    with (
        serve_inference(lambda: lambda image: np.stack([image, ~image]), 2) as served,
        ThreadPoolExecutor(4) as threads,
    ):
        client = pickle.loads(pickle.dumps(served))
        list(threads.map(call_repeatedly, range(4)))


def test_a_failure_reaches_the_worker_and_the_next_tile_is_served():
    def network(image):
        if image.any():
            raise myelinscope.MyelinscopeError("out of memory")
        return image[None] + 1

    with serve_inference(lambda: network, 1) as served:
        with pytest.raises(myelinscope.MyelinscopeError, match="out of memory"):
            served(np.ones((8, 8), np.uint8))
        assert served(np.zeros((8, 8), np.uint8)).all()


def test_workers_share_one_network_and_agree_with_the_cpu(tmp_path, monkeypatch):
    pytest.importorskip("monai", reason="needs the gpu extra")
    rings = create_ring_grid((120, 120))
    for seed in range(2):
        save_image(draw_ring_image(rings, (120, 120), seed), tmp_path / f"in/{seed}.png")
    expected = myelinscope.segment(tmp_path / "in", tmp_path / "cpu", pixel_size_um=0.23, jobs=1)
    assert expected["0"].run["device"] == "cpu"

    loads = []
    create_torch_engine = engines.create_torch_engine

    def create_engine(model, device):
        loads.append(device)
        return create_torch_engine(model, choose_device(), size_step_px=256)

    device = "cuda"
    monkeypatch.setattr(engines, "create_torch_engine", create_engine)
    engines.release_engines()
    results = myelinscope.segment(tmp_path / "in", tmp_path / "gpu", pixel_size_um=0.23, jobs=2, device=device)
    engines.release_engines()
    assert len(loads) == 1  # Here, and so in no worker.
    for name in "01":
        found, known = results[name].fibers, expected[name].fibers
        assert len(found) == len(known) > 0 and results[name].run["device"] == device
        np.testing.assert_allclose(  # The CPU computes in int8.
            find_nearest_fibers(found, known[["x_px", "y_px"]]).g_ratio, known.g_ratio, atol=0.01
        )


def test_an_unavailable_device_stops_the_batch_and_marks_no_slide_as_failed(tmp_path):
    image = save_image(draw_ring_image(create_ring_grid((120, 120)), (120, 120)), tmp_path / "a.png")
    with pytest.raises(myelinscope.MyelinscopeError, match="cuda:99"):
        myelinscope.segment(image, tmp_path / "out", pixel_size_um=0.23, jobs=1, device="cuda:99")
    assert not ResultDirectory(tmp_path / "out").failures
