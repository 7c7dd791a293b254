import pytest

from myelinscope.training.config import OptimizerConfig

torch = pytest.importorskip("torch", reason="needs the train extra")

from myelinscope.training.loop import fit  # noqa: E402


def test_a_progress_callback_receives_each_completed_fraction_instead_of_a_bar(tmp_path, capsys):
    network = torch.nn.Linear(1, 1)
    fractions = []
    config = OptimizerConfig("adam", 0.1, anneal=False)
    fit(network, lambda _: network.weight.sum(), config, 4, tmp_path / "checkpoint.pt", progress=fractions.append)
    assert fractions == [0.25, 0.5, 0.75, 1]
    assert capsys.readouterr().err == ""
