"""Python's side of QuPath's menu, without QuPath."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path
from unittest.mock import create_autospec

import numpy as np
import pandas as pd
import pytest
import shapely

import myelinscope
from helpers import create_ring_grid, draw_ring_image, draw_ring_mask, save_calibrated, save_image, write_project
from myelinscope.cli import bridge
from myelinscope.cli.bridge.messages import FIELD_LABELS, MENU_ITEMS, rewrite_for_menu
from myelinscope.cli.bridge.study import SCORE_LABELS
from myelinscope.culture.settings import SheathSettings
from myelinscope.culture.simulation.well import simulate_culture
from myelinscope.resources import get_resource_path

SHAPE = (200, 300)
RINGS = create_ring_grid(SHAPE)
EMPTY_STATE = {"token": "", "slideFolder": "", "cells": [], "annotations": [], "unedited": []}


@pytest.fixture
def send_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def send(action, **fields):
        request = {"do": action, "protocol": bridge.PROTOCOL, "results": "out", **fields}
        Path("request.json").write_text(json.dumps(request))
        return json.loads(Path("answer.json").read_bytes()) if bridge.main() == 0 else None

    return send


@pytest.fixture
def results(tmp_path):
    mask = save_calibrated(draw_ring_mask(RINGS, SHAPE), tmp_path / "mask.ome.tif", 0.2)
    return myelinscope.measure(mask, tmp_path / "out", jobs=1)


@pytest.fixture
def tracing_fields(tmp_path):
    """A function that returns the request fields of a project whose rings are traced in one rectangle of a class."""

    def create_fields(class_name):
        path = save_calibrated(draw_ring_image(RINGS, SHAPE), tmp_path / "nerve.ome.tif", 0.2)
        project = write_project(tmp_path / "project", create_builder(path))
        annotations = [create_feature(class_name, shapely.box(0, 0, 300, 200))]
        for x, y, radius, g_ratio in RINGS:
            annotations.append(create_feature("Myelin", shapely.Point(x, y).buffer(radius)))
            annotations.append(create_feature("Axon", shapely.Point(x, y).buffer(radius * g_ratio)))
        (tmp_path / "state.json").write_text(json.dumps(EMPTY_STATE | {"annotations": annotations}))
        states = {str(project / "data/1"): "state.json"}
        return {"project": str(project), "states": states, "output": "output", "model": "", "myelin": "dark"}

    return create_fields


def create_builder(path):
    return {"builderType": "uri", "uri": path.as_uri()}


def create_feature(class_name, outline):
    properties = {"objectType": "annotation", "classification": class_name}
    return {"id": outline.wkt, "geometry": shapely.geometry.mapping(outline), "properties": properties}


def test_the_dialog_states_the_default_sheath_thresholds():
    script = (get_resource_path("qupath-scripts") / "lib/ImageCommands.groovy").read_text()
    defaults = {key: float(value) for key, value in re.findall(r"(\w+): \['.*', '([\d.]+)'\]", script)}
    assert len(defaults) == 4
    assert SheathSettings(**defaults) == SheathSettings()


def test_every_field_and_item_that_a_message_names_is_in_the_menu():
    scripts = "".join(path.read_text() for path in get_resource_path("qupath-scripts").rglob("*.groovy"))
    labels = [*FIELD_LABELS.values(), *MENU_ITEMS.values()]
    assert [label for label in labels if not re.search(f"['>]{label}", scripts)] == []


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give it with --pixel-size (`pixel_size_um`), e.g. 0.23.", 'Give it with "Pixel size", e.g. 0.23.'),
        ("min_solidity (--min-solidity) must be below 1", '"Minimum solidity" must be below 1'),
        ("Leave --paired out, or run `myelinscope filter`.", 'Leave "Paired" out, or run "Set thresholds".'),
        ("Check it, or give --fiber-angle.", 'Check it, or give "Nanofiber angle".'),
        ("Give a directory that `segment` wrote.", 'Give a directory that "Segment project" wrote.'),
        ("min_length_um changed from 12 to 20: min_width.", '"Minimum length" changed from 12 to 20: min_width.'),
        ("day1--test.tif and --test.tif are damaged", "day1--test.tif and --test.tif are damaged"),
    ],
)
def test_messages_name_fields_instead_of_flags(message, expected):
    assert rewrite_for_menu(message) == expected


def test_an_uncalibrated_image_needs_the_pixel_size_field_and_is_measured_inside_a_class(send_request, tmp_path):
    path = save_image(draw_ring_image(RINGS, SHAPE), tmp_path / "nerve.png")
    annotations = [
        create_feature("Nerve", shapely.box(0, 0, 116, 200)),
        create_feature("Fat", shapely.box(0, 0, 300, 99)),
    ]
    image = {"builder": create_builder(path), "annotations": annotations}
    fields = {"images": [image], "myelin": "", "model": "", "insideClass": "nerve"}
    (error,) = send_request("segment", **fields)["errors"]
    assert '"Pixel size"' in error and "--" not in error
    assert send_request("segment", **fields, pixelSize=0.25)["errors"] == []
    slide = myelinscope.Results("out")["nerve"]
    assert slide.regions.area_mm2.tolist() == pytest.approx([116 * 200 * 0.25**2 / 1e6])


def test_the_summary_line_agrees_with_the_table_after_thresholds_and_corrections(send_request, results):
    send_request("filter", thresholds={"min_axon_area_um2": 12})
    assert send_request("settings")["thresholds"]["min_axon_area_um2"] == 12
    ignored = create_feature("Ignore*", shapely.box(0, 0, 58, 200)) | {"id": "00000000-0000-4000-8000-000000000000"}
    Path("state.json").write_text(json.dumps(EMPTY_STATE | {"annotations": [ignored]}))
    summary = send_request("exchange", slide="mask", name="mask", place="")["summary"]
    row = pd.read_csv("out/summary.csv").iloc[0]
    assert 0 < row.accepted_count < row.fiber_count == (RINGS[:, 0] > 58).sum()
    assert summary.startswith(
        f"mask: {row.fiber_count} fibers, {row.accepted_count} accepted; mean g-ratio {row.mean_g_ratio:.3f}"
    )


def test_a_model_is_scored_on_the_annotations_that_the_menu_sends(send_request, tracing_fields):
    response = send_request("evaluate", **tracing_fields("Validation"))
    assert f"Fibers traced: {len(RINGS)}" in response["lines"][0]
    assert f"(model minus tracing): {pd.read_csv('output/agreement.csv').bias[0]:.3f}" in response["lines"][0]
    assert pd.read_csv("output/scores.csv").f1.iloc[-1] > 0.9


def test_fine_tuning_gets_the_dialog_fields_and_returns_its_scores(send_request, tracing_fields, monkeypatch, capsys):
    pytest.importorskip("monai", reason="needs the train extra")
    scores = pd.DataFrame({"before": 0.5, "after": np.nan}, index=list(SCORE_LABELS))
    monkeypatch.setattr(myelinscope, "train", train := create_autospec(myelinscope.train, return_value=scores))
    response = send_request("train", steps=2.0, pixelSize=0.2, **tracing_fields("Training"))
    assert "Detection F1: 0.500 before, not available after" in response["lines"][0]
    options = train.call_args.kwargs
    assert (repr(options["steps"]), options["pixel_size_um"], options["base"]) == ("2", 0.2, None)
    options["progress"](0.5)
    assert capsys.readouterr().out == "myelinscope progress 0.5000\n"


def test_fine_tuning_without_torch_names_the_setup_option(send_request, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "monai", None)
    assert send_request("train") is None
    assert '"Include fine-tuning"' in capsys.readouterr().err


def test_scripts_of_another_protocol_are_refused(send_request, capsys):
    assert f"PROTOCOL = {bridge.PROTOCOL}\n" in (get_resource_path("qupath-scripts") / "lib/Python.groovy").read_text()
    assert send_request("settings", protocol=bridge.PROTOCOL - 1) is None
    assert "different versions" in capsys.readouterr().err


def test_a_well_keeps_its_qupath_calibration_and_gets_the_dialog_thresholds(send_request, tmp_path):
    culture = simulate_culture(size_um=(120, 120), cells_per_mm2=0)
    images = []
    for name, size_um in (("A1", 0.6), ("A2", None)):
        path = save_image(np.dstack([culture.marker, culture.marker, culture.nuclei]).astype(np.uint8), f"{name}.png")
        calibration = {key: {"value": size_um, "unit": size_um and "µm"} for key in ["pixelWidth", "pixelHeight"]}
        metadata = {"width": 240, "height": 240, "pixelCalibration": calibration}
        images.append({"builder": create_builder(tmp_path / path) | {"metadata": metadata}})
    fields = {"markerChannel": "", "nucleiChannel": "", "model": "", "thresholds": {"min_length_um": 20}}
    assert send_request("sheaths", images=images, pixelSize=0.5, **fields)["errors"] == []
    runs = [well.run for well in myelinscope.Results("out").wells.values()]
    assert [run["pixel_size_um"][0] for run in runs] == [0.6, 0.5]
    assert [run["selection"]["min_length_um"] for run in runs] == [20, 20]
    assert send_request("settings")["thresholds"] is None


def test_an_image_is_unread_only_if_it_was_saved_after_its_last_import(send_request, results, tmp_path):
    builders = [create_builder(results["mask"].source), create_builder(tmp_path / "other.png")]
    entry_directory = write_project(tmp_path / "project", *builders) / "data/1"
    entry_directory.mkdir(parents=True)
    (entry_directory / "data.qpdata").write_text("imported")
    images = [{"builder": builder, "place": str(entry_directory)} for builder in builders]
    send_request("note", slides={str(entry_directory): "mask"})
    response = send_request("match", images=images)
    assert (response["names"], response["unread"]) == (["mask", ""], [False, False])
    (entry_directory / "data.qpdata").write_text("saved again")
    assert send_request("match", images=images)["unread"] == [True, False]


def test_each_part_of_a_fault_is_returned_as_wkt(send_request, results, tmp_path):
    slide = results["mask"]
    folds = [shapely.box(0, 0, 20, 200), shapely.box(100, 0, 120, 200)]
    segmentation = replace(slide.segmentation, faults={"fold": shapely.MultiPolygon(folds), "blur": shapely.Polygon()})
    slide.store(segmentation, slide.selection, slide.source, tmp_path)
    faults = send_request("faults", slide="mask")["faults"]
    assert [(fault["name"], shapely.from_wkt(fault["wkt"])) for fault in faults] == [("Fold", fold) for fold in folds]


def test_an_empty_report_field_clears_the_stored_option(send_request, results, tmp_path):
    (tmp_path / "samples.csv").write_text("slide,animal,group\nmask,m1,crush")
    response = send_request("report", options={"samples": str(tmp_path / "samples.csv"), "control": ""})
    assert "crush" in Path(response["page"]).read_text("utf-8")
    assert Path(send_request("settings")["report"]["samples"]) == tmp_path / "samples.csv"
    response = send_request("report", options={"samples": ""})
    assert "crush" not in Path(response["page"]).read_text("utf-8")


def test_the_demo_returns_its_image_and_the_counts(send_request):
    response = send_request("demo")
    assert Path(response["image"]).is_file()
    assert f"simulated, {pd.read_csv('out/summary.csv').fiber_count.item()} measured" in response["lines"][0]


def test_the_review_page_is_served_until_the_stop_file_exists(results, tmp_path):
    request = {"do": "review", "protocol": bridge.PROTOCOL, "results": "out", "pid": os.getpid()}
    (tmp_path / "request.json").write_text(json.dumps(request | {"blind": False, "reviewer": "", "slideDirectory": ""}))
    command = [sys.executable, "-m", "myelinscope.cli.bridge"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().removeprefix("myelinscope address ").strip()
            assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).status == 200
        finally:
            (tmp_path / "stop").touch()
        assert process.wait(60) == 0
