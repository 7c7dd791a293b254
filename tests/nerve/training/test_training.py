import json
import os
from pathlib import Path

import numpy as np
import pytest
import shapely
from shapely.geometry import mapping

import myelinscope
from helpers import create_ring_grid, draw_ring_image, draw_ring_mask, run_command, save_image
from myelinscope.models.manifest import Model
from myelinscope.nerve.training.tracings import read_tracings
from myelinscope.training.runs import claim_checkpoint

SHAPE = (300, 420)
RINGS = create_ring_grid(SHAPE)


def write_tracing(directory, rings=RINGS, labeled=None, name="a"):
    save_image(draw_ring_image(rings, SHAPE), directory / f"{name}.png")
    save_image(draw_ring_mask(rings if labeled is None else labeled, SHAPE), directory / f"labels/{name}.png")
    return directory


def write_geojson(path, shapes):
    features = [
        {"type": "Feature", "geometry": mapping(s), "properties": {"classification": {"name": c}}} for c, s in shapes
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def test_evaluate_sees_missed_fibers_and_a_bias(tmp_path):
    thinner = RINGS[5:] + np.array([0, 0, 0, 0.08])
    evaluation = myelinscope.evaluate(
        write_tracing(tmp_path / "in", labeled=thinner), tmp_path / "out", pixel_size_um=0.23
    )
    pooled, count = evaluation.scores.iloc[-1], len(RINGS)
    assert (pooled["count"], pooled.traced_count) == (count, count - 5)
    assert pooled.f1 == pytest.approx(2 * (count - 5) / (2 * count - 5))
    drawn, labeled = (draw_ring_mask(rings, SHAPE) == 255 for rings in (RINGS, thinner))
    assert pooled.dice_axon == pytest.approx(2 * (drawn & labeled).sum() / (drawn.sum() + labeled.sum()), abs=0.02)
    assert pooled.accuracy_axon == pytest.approx((drawn == labeled).mean(), abs=0.01)
    assert pooled.dice_axon_selected > pooled.dice_axon
    g_ratio = evaluation.agreement.iloc[0]
    assert g_ratio.bias == pytest.approx(-0.08, abs=0.015)
    assert g_ratio.icc > 0.9 and g_ratio.wilcoxon_p < 0.001
    assert (tmp_path / "out/bland_altman_g_ratio.svg").exists()


def test_qupath_tracings_count_only_inside_their_rectangles(tmp_path):
    save_image(draw_ring_image(RINGS, SHAPE), tmp_path / "a.png")
    shapes = [
        (c, shapely.Point(x, y).buffer(r * k, 64)) for x, y, r, g in RINGS for c, k in (("Myelin", 1), ("Axon", g))
    ]
    write_geojson(tmp_path / "a.geojson", shapes)
    with pytest.raises(myelinscope.MyelinscopeError, match="Training or Validation"):
        read_tracings(tmp_path, None, 0.23, "dark")

    shapes += [("Training", shapely.box(20, 30, 200, 250)), ("validation", shapely.box(200, 0, 500, 100))]
    write_geojson(tmp_path / "a.geojson", shapes)
    training, validation = read_tracings(tmp_path, None, 0.23, "dark")
    assert (training.role, validation.role, validation.mask.shape) == ("training", "validation", (100, 220))
    assert (training.mask == draw_ring_mask(RINGS, SHAPE)[30:250, 20:200]).mean() > 0.999

    write_geojson(tmp_path / "a.geojson", [*shapes, ("Myelin", shapely.Point(116, 116).buffer(4))])
    with pytest.raises(myelinscope.MyelinscopeError, match="x = 116, y = 116"):
        read_tracings(tmp_path, None, 0.23, "dark")

    write_geojson(tmp_path / "a.geojson", [*shapes, ("Validation", shapely.box(100, 100, 150, 150))])
    with pytest.raises(myelinscope.MyelinscopeError, match="overlaps"):
        read_tracings(tmp_path, None, 0.23, "dark")


def test_missing_and_misfitting_labels_are_named(tmp_path):
    save_image(draw_ring_image(RINGS, SHAPE), write_tracing(tmp_path) / "b.png")
    assert (
        "b.png has no labels" in run_command("evaluate", tmp_path, "--out", tmp_path / "o", "--pixel-size", 0.23).stderr
    )
    save_image(draw_ring_mask(RINGS, (100, 100)), tmp_path / "b_seg-axonmyelin.png")
    with pytest.raises(myelinscope.MyelinscopeError, match="100 × 100"):
        myelinscope.evaluate(tmp_path, pixel_size_um=0.23)


def test_fine_tuning_on_bright_field_gives_a_model_that_keeps_the_true_thickness(tmp_path):
    pytest.importorskip("monai", reason="needs the train extra")
    for name, seed in (("a", 1), ("b", 2)):
        rings = create_ring_grid(SHAPE, seed=seed)
        write_tracing(tmp_path / "in", rings, rings - np.array([0, 0, 0, 0.06]), name)
    scores = myelinscope.train(tmp_path / "in", tmp_path / "mine", pixel_size_um=0.23, steps=20, device="cpu")
    assert scores.after.f1 > 0.95
    assert scores.after.g_ratio_bias == pytest.approx(0.06, abs=0.025)
    assert Model.open(tmp_path / "mine").has_thickness_network
    run = myelinscope.segment(tmp_path / "in/a.png", tmp_path / "out", pixel_size_um=0.23, model=tmp_path / "mine")
    assert run["a"].run["model"]["name"] == "mine"
    assert run.fibers.axon_contrast.median() > 0.5
    with pytest.raises(myelinscope.MyelinscopeError, match="holds another model"):
        myelinscope.train(tmp_path / "in", tmp_path / "mine", pixel_size_um=0.23, steps=61)


def test_a_model_trained_on_pale_myelin_keeps_the_fibers_that_it_finds(tmp_path):
    pytest.importorskip("monai", reason="needs the train extra")
    for name, seed in (("a", 1), ("b", 2)):
        rings = create_ring_grid(SHAPE, seed=seed)
        save_image(
            255 - draw_ring_image(rings, SHAPE), write_tracing(tmp_path / "in", rings, name=name) / f"{name}.png"
        )
    scores = myelinscope.train(tmp_path / "in", tmp_path / "mine", pixel_size_um=0.23, steps=120, device="cpu")
    assert scores.before.f1 < 0.5 and scores.after.f1 > 0.9
    run = myelinscope.segment(tmp_path / "in/b.png", tmp_path / "out", pixel_size_um=0.23, model=tmp_path / "mine")
    counted = run.fibers.query("status != 'rejected'")
    assert len(counted) > 0.9 * len(rings) and (counted.status == "accepted").mean() > 0.5
    assert not counted.reasons.str.contains("dark_axon|degenerating").any()


def test_training_that_was_killed_ends_with_the_same_weights(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch", reason="needs the train extra")
    from myelinscope.nerve.training.recipes import RECIPES
    from myelinscope.training import loop

    def run_training(checkpoint, interrupted_step=None):
        torch.manual_seed(0)
        network, calls = torch.nn.Conv2d(16, 16, 3), []

        def compute_loss(rng):
            calls.append(1)
            if len(calls) == interrupted_step:
                raise KeyboardInterrupt
            return network(torch.tensor(rng.normal(size=(1, 16, 8, 8))).float()).square().mean()

        loop.fit(network, compute_loss, RECIPES["default"].optimizer_config, 10, tmp_path / checkpoint)
        return network.weight, len(calls)

    monkeypatch.setattr(loop, "CHECKPOINT_STEPS", 4)
    with pytest.raises(KeyboardInterrupt):
        run_training("killed.pt", interrupted_step=7)
    resumed, steps = run_training("killed.pt")
    assert steps == 6
    assert torch.equal(resumed, run_training("whole.pt")[0])
    (tmp_path / "cut.pt").write_bytes((tmp_path / "whole.pt").read_bytes()[:500])
    with pytest.raises(myelinscope.MyelinscopeError, match="damaged"):
        run_training("cut.pt")


def test_the_thomson_recipe_trains_and_runs(tmp_path):
    pytest.importorskip("monai", reason="needs the train extra")
    rings = create_ring_grid((128, 128))
    (
        save_image(draw_ring_image(rings, (128, 128)), tmp_path / "in/a.png"),
        save_image(draw_ring_mask(rings, (128, 128)), tmp_path / "in/a_mask.png"),
    )
    done = run_command(
        "train", tmp_path / "in", "--out", tmp_path / "m", "--pixel-size", 0.1, "--recipe", "thomson", "--steps", 1
    )
    assert done.returncode == 0, done.stderr
    model = Model.open(tmp_path / "m")
    assert (model.architecture, model.pixel_range_um, model.threshold) == ("thomson-unet", (0.05, 0.05), 0.8)


@pytest.mark.parametrize("pixel_um", [0.0005, 3])
def test_a_wrong_pixel_size_is_refused_before_any_training(tmp_path, pixel_um):
    pytest.importorskip("monai", reason="needs the train extra")
    with pytest.raises(myelinscope.MyelinscopeError, match="--pixel-size"):
        myelinscope.train(write_tracing(tmp_path / "in"), tmp_path / "mine", pixel_size_um=pixel_um)
    assert not (tmp_path / "mine").exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no read-only directories of this kind")
def test_a_read_only_directory_is_named_before_any_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may write anywhere.
    try:
        with pytest.raises(myelinscope.MyelinscopeError, match="writable"):
            claim_checkpoint(Path(), "abc", [])
    finally:
        os.seteuid(user)
        tmp_path.chmod(0o755)
