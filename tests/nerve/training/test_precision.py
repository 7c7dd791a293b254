"""The int8 graph of the instance network, and the check that admits it."""

import numpy as np
import pandas as pd
import pytest

from helpers import create_ring_grid, draw_ring_image
from myelinscope.models.runtime import compile_graph, supports_int8

torch = pytest.importorskip("torch", reason="needs the train extra")


def create_fiber_table(count, g_ratio):
    return pd.DataFrame({"status": ["accepted"] * count + ["rejected"] * 50, "g_ratio": [g_ratio] * count + [0.1] * 50})


@pytest.mark.parametrize(
    ("reference_count", "count", "g_ratio", "expected"),
    [
        (1000, 998, 0.6009, True),
        (1000, 997, 0.6, False),
        (1000, 1003, 0.6, False),
        (1000, 1000, 0.5989, False),
        (199, 199, 0.6, False),
    ],
)
def test_int8_must_keep_the_count_and_the_g_ratio_of_enough_fibers(reference_count, count, g_ratio, expected):
    from myelinscope.nerve.training.precision import is_equivalent

    assert is_equivalent(create_fiber_table(reference_count, 0.6), create_fiber_table(count, g_ratio)) == expected


@pytest.mark.skipif(not supports_int8(), reason="needs an x86 CPU")
def test_the_exported_int8_graph_follows_the_float_network(tmp_path):
    from myelinscope.models.weights import export_graph
    from myelinscope.nerve.model.networks import InstanceUNet, Probabilities
    from myelinscope.nerve.model.quantization import QuantizedUNet

    shape = (128, 160)
    images = torch.tensor(np.array([[draw_ring_image(create_ring_grid(shape, seed=seed), shape)] for seed in range(4)]))
    torch.manual_seed(0)
    network = InstanceUNet((8, 16, 24))
    torch.optim.swa_utils.update_bn([images], network)
    export_graph(QuantizedUNet(network.eval(), images[1:]), 1, tmp_path / "int8.onnx")
    expected = Probabilities(network)(images[:1]).numpy().astype(float)
    error = compile_graph(tmp_path / "int8.onnx", reduced_precision=False)(images[:1].numpy()) - expected
    assert np.sqrt(np.mean(error**2)) < 0.2 * expected.std((2, 3)).mean()
