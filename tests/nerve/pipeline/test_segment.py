"""The whole pipeline, on drawings with known answers."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image
from shapely.geometry import mapping, shape

import myelinscope
from helpers import create_ring_grid, draw_ring_image, draw_ring_mask, find_nearest_fibers, run_command, save_image

SHAPE = (700, 900)
RINGS = create_ring_grid(SHAPE)


def get_counted_fibers(results):
    assert not results.outcome.failed
    return results.fibers.query("status != 'rejected'")


def assert_found(fibers, rings, bias=0.015, max_distance_px=1):
    matches = find_nearest_fibers(fibers, rings)
    assert len(fibers) == len(rings)
    assert matches.distance_px.max() < max_distance_px
    assert abs(matches.g_ratio.mean() - rings[:, 3].mean()) <= bias
    assert np.abs(matches.g_ratio - rings[:, 3]).mean() <= 0.02
    return matches


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return save_image(draw_ring_image(RINGS, SHAPE), tmp_path_factory.mktemp("image") / "rings.png")


@pytest.fixture(scope="module")
def results(image):
    return myelinscope.segment(image, image.parent / "out", pixel_size_um=0.23)


def test_rings_are_found_and_measured(results):
    matches = assert_found(get_counted_fibers(results), RINGS)
    np.testing.assert_allclose(matches.fiber_diameter_um, 0.46 * RINGS[:, 2], atol=0.25)
    assert results.summary.fiber_count.tolist() == [len(RINGS)]
    assert results["rings"].run["warnings"] == []


def test_the_table_agrees_with_the_polygons(results):
    table = pd.read_csv(results.directory / "rings/fibers.csv")
    features = json.loads((results.directory / "rings/fibers.geojson").read_bytes())["features"]
    outers, axons = (np.array([shape(f[key]) for f in features]) for key in ("geometry", "nucleusGeometry"))
    assert [feature["id"] for feature in features] == table.fiber_id.tolist()
    assert shapely.is_valid(outers).all() and shapely.is_valid(axons).all() and shapely.covers(outers, axons).all()
    np.testing.assert_allclose(table.axon_area_um2, shapely.area(axons) * 0.23**2, atol=1e-6)
    np.testing.assert_allclose(table.g_ratio, np.sqrt(shapely.area(axons) / shapely.area(outers)), atol=1e-6)
    np.testing.assert_allclose(table[["x_px", "y_px"]], shapely.get_coordinates(shapely.centroid(axons)), atol=1e-5)


def test_density_is_over_the_area_that_fibers_fill(results):
    per_mm2 = 1e6 / (58 * 0.23) ** 2  # One ring in each square of the grid.
    assert results.summary.density_per_mm2[0] == pytest.approx(per_mm2, rel=0.08)


def test_seams_do_not_show_and_jobs_change_no_byte(image, results, tmp_path):
    runs = [
        myelinscope.segment(image, tmp_path / str(jobs), pixel_size_um=0.23, tile_px=256, jobs=jobs) for jobs in (1, 3)
    ]
    whole, tiled = get_counted_fibers(results), get_counted_fibers(runs[0])
    same = find_nearest_fibers(tiled, whole[["x_px", "y_px"]])
    assert len(tiled) == len(whole)
    assert same.distance_px.max() < 0.1
    errors = np.abs(same.g_ratio.to_numpy() - whole.g_ratio.to_numpy())
    assert np.quantile(errors, 0.95) < 0.005 and errors.max() < 0.02  # The network sees slightly beyond the margin.
    assert same.g_ratio.mean() == pytest.approx(whole.g_ratio.mean(), abs=0.001)
    for name in ("summary.csv", "rings/fibers.csv", "rings/fibers.geojson", "rings/regions.csv", "rings/run.json"):
        assert (runs[0].directory / name).read_bytes() == (runs[1].directory / name).read_bytes()


def test_a_fiber_40_um_across_comes_out_whole_from_a_seam(tmp_path):
    rings = np.array([[256, 256, 87, 0.7], [510, 250, 87, 0.65], [770, 262, 80, 0.75]])
    path = save_image(draw_ring_image(rings, (512, 1024)), tmp_path / "giants.png")
    fibers = get_counted_fibers(myelinscope.segment(path, tmp_path / "out", pixel_size_um=0.23, tile_px=256))
    assert (assert_found(fibers, rings).status == "accepted").all()


def test_fibers_centered_exactly_on_seams_come_out_once(tmp_path):
    rings = np.array([[x, y, 20, 0.7] for x in range(64, 1024, 64) for y in range(64, 512, 64)])
    path = save_image(draw_ring_image(rings, (512, 1024)), tmp_path / "grid.png")
    assert_found(
        get_counted_fibers(myelinscope.segment(path, tmp_path / "out", pixel_size_um=0.23, tile_px=256)), rings
    )


@pytest.mark.parametrize("pixel_um", [0.05, 0.11, 0.46])
def test_other_resolutions(tmp_path, pixel_um):
    rings = create_ring_grid((300, 300), radii=(14, 24), g_ratios=(0.55, 0.72)) * ([0.23 / pixel_um] * 3 + [1])
    path = save_image(
        draw_ring_image(rings, (round(69 / pixel_um),) * 2, blur_px=0.25 / pixel_um), tmp_path / "rings.png"
    )
    assert_found(
        get_counted_fibers(myelinscope.segment(path, tmp_path / "out", pixel_size_um=pixel_um)),
        rings,
        max_distance_px=0.23 / pixel_um,
    )


def test_pixels_that_are_not_square_and_bright_myelin(image, tmp_path):
    squeezed = 255 - np.asarray(Image.open(image).resize((900, 500), Image.Resampling.LANCZOS))
    tifffile.imwrite(tmp_path / "a.ome.tif", squeezed, metadata={"PhysicalSizeX": 0.23, "PhysicalSizeY": 0.23 * 1.4})
    fibers = get_counted_fibers(myelinscope.segment(tmp_path / "a.ome.tif", tmp_path / "out", myelin="bright"))
    assert assert_found(fibers, RINGS / (1, 1.4, 1, 1)).eccentricity.median() < 0.3


def test_the_wrong_polarity_is_not_passed_in_silence(tmp_path):
    from myelinscope.nerve.simulation import simulate_nerve

    path = save_image(255 - simulate_nerve(side_px=640).image, tmp_path / "negative.png")
    assert "--myelin" in myelinscope.segment(path, tmp_path / "out", pixel_size_um=0.23).summary.warnings[0]


def test_glass_gives_an_empty_table_and_says_so(tmp_path):
    done = run_command(
        "segment",
        save_image(np.full((2000, 2000), 230, np.uint8), tmp_path / "glass.png"),
        "--out",
        tmp_path / "out",
        "--pixel-size",
        0.23,
    )
    assert done.returncode == 0 and "No myelinated fibers" in done.stdout
    table = pd.read_csv(tmp_path / "out/glass/fibers.csv")
    assert table.empty and "g_ratio" in table


def test_sections_on_one_slide_are_regions_of_their_own(tmp_path):
    patch = create_ring_grid((300, 300))
    rings = np.r_[patch, patch + np.array([2900, 0, 0, 0]), patch + np.array([900, 0, 0, 0])]
    results = myelinscope.measure(
        save_image(draw_ring_mask(rings, (300, 3200)), tmp_path / "a.png"), tmp_path / "out", pixel_size_um=0.4
    )
    regions = results["a"].regions
    assert regions.section.tolist() == ["Section 1", "Section 1", "Section 2"]
    assert regions.fiber_count.tolist() == [len(patch)] * 3


def test_drawn_regions_decide_what_counts(tmp_path):
    boxes = {"Whole": shapely.box(-50, 0, 464, 348), "Inner": shapely.box(0, 0, 116, 116)}
    features = [
        {"type": "Feature", "geometry": mapping(box), "properties": {"name": name}} for name, box in boxes.items()
    ]
    (tmp_path / "r.geojson").write_text(json.dumps(features), encoding="utf-8-sig")
    path = save_image(draw_ring_mask(RINGS, SHAPE), tmp_path / "a.png")
    regions = myelinscope.measure(path, tmp_path / "out", pixel_size_um=0.25, regions=tmp_path / "r.geojson")[
        "a"
    ].regions
    assert dict(zip(regions.region, regions.fiber_count, strict=True)) == {"Whole": 8 * 6 - 4, "Inner": 4}
    np.testing.assert_allclose(regions.density_per_mm2, 1e6 / (58 * 0.25) ** 2)


def test_exported_masks_measure_as_the_results_do(results, tmp_path):
    masks = myelinscope.export_masks(results.directory, tmp_path / "masks")
    again = get_counted_fibers(myelinscope.measure(masks, tmp_path / "out", pixel_size_um=0.23))
    assert_found(
        again, get_counted_fibers(results)[["x_px", "y_px", "fiber_diameter_um", "g_ratio"]].to_numpy(), bias=0.002
    )


@pytest.mark.parametrize(
    ("values", "cause"), [((0, 1, 2), "grey values 1, 2"), ((0, 0, 255), "no myelin"), ((0, 255, 127), "swapped")]
)
def test_masks_with_other_values_are_refused(tmp_path, values, cause):
    path = save_image(np.array(values, np.uint8)[draw_ring_mask(RINGS, SHAPE) // 127], tmp_path / "a.png")
    assert cause in myelinscope.measure(path, tmp_path / "out", pixel_size_um=0.2).outcome.failed["a"]
    assert not (tmp_path / "out/a").exists()


def test_the_demo_finds_the_known_answer(tmp_path):
    comparison = myelinscope.demo(tmp_path).comparison
    assert comparison.known["fibers"] > 300
    np.testing.assert_allclose(comparison.found, comparison.known, rtol=0.03)
