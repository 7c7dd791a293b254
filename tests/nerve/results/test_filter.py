import json
import shutil

import pandas as pd
import pytest

from helpers import run_command
from myelinscope import filter_fibers
from myelinscope.errors import ResultError, UsageError
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.results import fiber_file
from myelinscope.nerve.results.slide import SlideResult
from nerve_helpers import (
    create_override,
    read_directory_contents,
    read_fiber_table,
    read_manual_statuses,
    read_summary_row,
    store_slide,
)


def test_new_thresholds_reach_every_file_of_every_slide_without_the_slides(tmp_path):
    slides = [store_slide(tmp_path, name, seed) for seed, name in enumerate("ab")]
    earlier = [read_fiber_table(slide) for slide in slides]
    shutil.rmtree(tmp_path / "slides")
    process = run_command(
        "filter", tmp_path / "results", "--min-solidity=0.87", "--max-eccentricity=0.9", "--min-axon-area=2"
    )
    assert process.returncode == 0, process.stderr
    for slide, before in zip(slides, earlier, strict=True):
        table = read_fiber_table(slide)
        changing = ["status", "reasons", "rule_status"]
        assert table.drop(columns=changing).equals(before.drop(columns=changing))
        fails = {"solidity": table.solidity < 0.87, "eccentricity": table.eccentricity > 0.9}
        for reason, expected in (fails := fails | {"area": table.axon_area_um2 < 2}).items():
            assert expected.any()
            assert table.reasons.str.contains(reason).tolist() == expected.tolist()
        accepted = table[~pd.DataFrame(fails).any(axis=1) & (table.confidence > 0.5)]
        assert table.index[table.status == "accepted"].equals(accepted.index)
        for row in (read_summary_row(slide), pd.read_csv(slide.directory / "regions.csv").iloc[0]):
            assert int(row["accepted_count"]) == len(accepted)
            assert float(row["mean_g_ratio"]) == pytest.approx(accepted.g_ratio.mean(), abs=2e-6)
        features = json.loads((slide.directory / "fibers.geojson").read_bytes())["features"]
        classes = {feature["id"]: feature["properties"]["classification"]["name"] for feature in features}
        assert [fiber for fiber, name in classes.items() if name == "Fiber"] == accepted.index.tolist()
        assert f"{slide.name}: 114 fibers, {len(accepted)} accepted" in process.stdout


def test_omitted_thresholds_persist_and_reverting_gives_identical_bytes(tmp_path):
    slide = store_slide(tmp_path)
    filter_fibers(tmp_path / "results")
    before = read_directory_contents(tmp_path)
    filter_fibers(tmp_path / "results", min_solidity=0)
    filter_fibers(tmp_path / "results", max_eccentricity=1)
    assert SlideResult(slide.directory).selection.min_solidity == 0
    assert "excluded" not in set(read_fiber_table(slide).status)
    filter_fibers(tmp_path / "results", min_solidity=0.9, max_eccentricity=0.95)
    assert read_directory_contents(tmp_path) == before


def test_overrides_take_precedence_and_filter_writes_pending_ones(tmp_path):
    slide = store_slide(tmp_path)
    decisions = [create_override(slide, row, action) for row, action in enumerate(["accepted", "excluded", "rejected"])]
    slide.record_decisions(decisions)
    assert not read_manual_statuses(slide)
    for thresholds in ({}, {"min_axon_area_um2": 1e6}, {"min_axon_area_um2": 0, "min_solidity": 0}):
        filter_fibers(tmp_path / "results", **thresholds)
        assert read_manual_statuses(slide) == {decision.fiber_id: decision.action for decision in decisions}


@pytest.mark.parametrize(
    "thresholds", [{"min_solidity": 90}, {"max_eccentricity": float("nan")}, {"min_axon_area_um2": -1}]
)
def test_a_bad_threshold_changes_nothing(tmp_path, thresholds):
    store_slide(tmp_path)
    before = read_directory_contents(tmp_path)
    with pytest.raises(UsageError, match=r"^--m.* must"):
        filter_fibers(tmp_path / "results", **thresholds)
    assert read_directory_contents(tmp_path) == before


def test_a_slide_without_fibers_keeps_its_columns(tmp_path):
    full, empty = store_slide(tmp_path, "full"), store_slide(tmp_path, "empty", fibers=Fibers.create_empty())
    filter_fibers(tmp_path / "results", min_solidity=0.5)
    assert read_fiber_table(empty).empty and read_fiber_table(empty).columns.equals(read_fiber_table(full).columns)
    assert (read_summary_row(empty)["fiber_count"], read_summary_row(empty)["mean_g_ratio"]) == ("0", "")


def test_a_wrong_directory_and_a_damaged_slide_are_named(tmp_path):
    slide = store_slide(tmp_path)
    with pytest.raises(ResultError, match="Give the directory above it"):
        filter_fibers(slide.directory)
    (slide.directory / "segmentation.npz").write_bytes(b"PK")
    with pytest.raises(ResultError, match=r"segmentation\.npz is missing or damaged"):
        filter_fibers(tmp_path / "results")


def test_patched_geojson_equals_regenerated_one(tmp_path, monkeypatch):
    slide = store_slide(tmp_path)
    path = slide.directory / "fibers.geojson"
    original = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(fiber_file, "CHUNK_BYTES", 10_000)
        patch.delattr(fiber_file, "iter_fiber_features")
        filter_fibers(tmp_path / "results", min_solidity=0.97)
    patched = path.read_bytes()
    assert patched != original
    path.write_bytes(patched.replace(b"[[[1", b"[[[2"))  # A modified file must not be reused.
    assert path.read_bytes() != patched
    filter_fibers(tmp_path / "results", min_solidity=0.97)
    assert path.read_bytes() == patched
