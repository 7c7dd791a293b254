"""Slides that are renamed, swapped, copied or overwritten after a review."""

import json
import os
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import myelinscope
from helpers import create_ring_grid, draw_ring_mask, save_image
from myelinscope.slides.formats import compute_fingerprint
from nerve_helpers import create_drawing, create_override, read_manual_statuses

SHAPE = (200, 260)


@pytest.fixture
def masks(tmp_path):
    """Return a directory with the masks a and b, whose first and second fiber, in turn, have been rejected."""
    rings = create_ring_grid(SHAPE)
    save_image(draw_ring_mask(rings, SHAPE), tmp_path / "in/a.png")
    save_image(np.roll(draw_ring_mask(rings[:-1], SHAPE), 17, axis=1), tmp_path / "in/b.png")
    for row, slide in enumerate(measure(tmp_path / "in").slides.values()):
        slide.record_decisions([create_override(slide, row, "rejected")])
        slide.refresh()
    return tmp_path / "in"


def measure(masks):
    return myelinscope.measure(masks, masks.parent / "out", pixel_size_um=0.2, jobs=1)


def read_statuses_by_slide(results):
    return {name: read_manual_statuses(slide) for name, slide in results.slides.items()}


@pytest.mark.parametrize(
    "steps",
    [["a c"], ["b c", "a b"], ["a c", "b a", "c b"], ["a c", "c A"]],  # Wine ignores a rename that only changes case.
    ids=["renamed", "shifted", "swapped", "case"],
)
def test_directories_and_decisions_follow_their_files(masks, steps):
    expected = read_statuses_by_slide(myelinscope.Results(masks.parent / "out"))
    for old, new in map(str.split, steps):
        (masks / f"{old}.png").rename(masks / f"{new}.png")
        expected[new] = expected.pop(old)
    results = measure(masks)
    assert read_statuses_by_slide(results) == expected
    assert list(results.summary.source) == [str(masks / f"{name}.png") for name in sorted(expected)]


def test_decisions_are_not_applied_to_another_image_of_the_same_name(masks):
    slide = myelinscope.Results(masks.parent / "out")["a"]
    slide.record_decisions([create_drawing("3f1d0c1e-0000-5000-8000-000000000000", (100, 100))])
    log = (slide.directory / "decisions.jsonl").read_bytes()
    (masks / "b.png").replace(masks / "a.png")
    slide = measure(masks)["a"]
    assert (read_manual_statuses(slide), slide.fibers.drawn.any()) == ({}, False)
    (backup_path,) = slide.directory.glob("*/decisions.jsonl")
    assert backup_path.read_bytes() == log and backup_path.parent.name in slide.run["warnings"][-1]


def test_a_report_names_a_slide_that_it_counts_twice(masks):
    shutil.copy(masks / "a.png", masks / "a - Copy.png")
    warnings = myelinscope.report(measure(masks).directory).warnings
    assert [warning.partition(" are copies")[0] for warning in warnings if "copies" in warning] == ["a and a - Copy"]


def save_colliding_masks(directory):
    """Write control.tif and crush.tif, with one and two fibers, which lie outside the fingerprint's samples."""
    directory.mkdir()
    paths = [directory / "control.tif", directory / "crush.tif"]
    for fiber_count, path in enumerate(paths, 1):
        tifffile.imwrite(path, draw_ring_mask([(100, 90, 20, 0.6), (200, 90, 20, 0.7)][:fiber_count], (1000, 1000)))
        os.utime(path, (1e9, 1e9))
    assert compute_fingerprint(paths[0]) == compute_fingerprint(paths[1])
    return paths


def get_fiber_counts(results):
    return {name: len(slide.fibers) for name, slide in results.items()}


@pytest.mark.parametrize("has_digest", [True, False])
def test_a_shared_fingerprint_is_not_a_move(tmp_path, has_digest):
    control, _ = save_colliding_masks(tmp_path / "in")
    run_path = (
        myelinscope.measure(control, tmp_path / "out", pixel_size_um=0.2, jobs=1)["control"].directory / "run.json"
    )
    if not has_digest:
        run = json.loads(run_path.read_text())
        del run["content_sha256"]
        run_path.write_text(json.dumps(run))
    control.unlink()
    assert get_fiber_counts(measure(tmp_path / "in")) == {"control": 1, "crush": 2}


def test_a_replaced_file_with_the_same_fingerprint_is_measured_again(tmp_path):
    control, crush = save_colliding_masks(tmp_path / "in")
    myelinscope.measure(control, tmp_path / "out", pixel_size_um=0.2, jobs=1)
    crush.replace(control)
    assert get_fiber_counts(measure(tmp_path / "in")) == {"control": 2}


def test_a_slide_that_was_moved_and_saved_again_keeps_its_one_result(masks):
    expected = read_statuses_by_slide(myelinscope.Results(masks.parent / "out"))
    (masks / "moved").mkdir()
    with Image.open(masks / "a.png") as image:
        image.save(masks / "moved/a.tif")
    (masks / "a.png").unlink()
    results = measure(masks)
    assert (read_statuses_by_slide(results), results["a"].source) == (expected, masks / "moved/a.tif")


def test_another_slide_of_a_missing_slides_name_gets_its_own_result(masks):
    (masks / "a.png").unlink()
    path = save_image(draw_ring_mask(create_ring_grid(SHAPE) * (1, 1, 1, 0.9), SHAPE), masks / "crush/a.png")
    run = measure(masks)
    assert list(run) == ["a", "a_2", "b"]
    assert f"a is {masks / 'a.png'} (missing" in run.notes[0] and f"a_2 is {path}" in run.notes[0]
