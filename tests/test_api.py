"""The package's top level, and `Results` as a mapping."""

import subprocess
import sys

import pytest

import myelinscope
from helpers import create_ring_grid, draw_ring_image, draw_ring_mask, save_image


def test_imports_defer_slow_libraries_and_leave_qupath_available():
    script = """import sys, myelinscope
print('numpy' in sys.modules)
import myelinscope.api, myelinscope.nerve.review.app
print({'scipy', 'pandas'}.isdisjoint(sys.modules), myelinscope.qupath.push.__name__)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True", "push"]


def test_results_are_a_mapping_of_slides(tmp_path):
    mask = save_image(draw_ring_mask(create_ring_grid((130, 130)), (130, 130)), tmp_path / "a.png")
    results = myelinscope.measure(mask, tmp_path / "out", pixel_size_um=0.2, jobs=1)
    assert (list(results), len(results), dict(results)["a"].source, results.get("b")) == (["a"], 1, mask, None)
    with pytest.raises(myelinscope.MyelinscopeError, match="no results for 'b'"):
        results["b"]
    with pytest.raises(myelinscope.MyelinscopeError, match="holds nerve slides"):
        len(results.cells)


def test_wells_are_not_reported_as_failed_or_missing_slides(tmp_path):
    (tmp_path / "B2").mkdir()
    for name in ("run.json", ".well"):
        (tmp_path / "B2" / name).touch()
    results = myelinscope.Results(tmp_path)
    with pytest.raises(myelinscope.MyelinscopeError, match="holds wells"):
        results["B2"]
    with pytest.raises(myelinscope.MyelinscopeError, match="holds wells"):
        len(results.fibers)


def test_segment_checks_the_project_before_it_measures(tmp_path):
    image_path = save_image(draw_ring_image(create_ring_grid((130, 130)), (130, 130)), tmp_path / "slides/a.png")
    with pytest.raises(myelinscope.MyelinscopeError, match="QuPath project"):
        myelinscope.segment(image_path, tmp_path / "out", pixel_size_um=0.23, qupath_project=image_path.parent)
    assert not (tmp_path / "out").exists()


def test_failed_push_keeps_the_outcome_of_segment(tmp_path):
    image_path = save_image(draw_ring_image(create_ring_grid((130, 130)), (130, 130)), tmp_path / "a.png")
    (tmp_path / "not qupath").mkdir()
    options = {"qupath_project": tmp_path / "project", "qupath": tmp_path / "not qupath"}
    run = myelinscope.segment(image_path, tmp_path / "out", pixel_size_um=0.23, jobs=1, **options)
    assert (run.outcome.done, run.transfer.written) == (["a"], {})
    assert "QuPath" in " ".join(run.transfer.failed.values())


def test_evaluate_rejects_an_unknown_polarity(tmp_path):
    rings = create_ring_grid((130, 130))
    image_path = save_image(draw_ring_image(rings, (130, 130)), tmp_path / "a.png")
    save_image(draw_ring_mask(rings, (130, 130)), tmp_path / "labels/a.png")
    with pytest.raises(myelinscope.MyelinscopeError, match=r"myelin.*'Bright'"):
        myelinscope.evaluate(image_path, pixel_size_um=0.23, myelin="Bright")
