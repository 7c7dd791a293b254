"""The slide view in Chromium: each gesture, through to the tables."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from scipy.ndimage import binary_fill_holes, distance_transform_edt

from helpers import draw_ring_image, save_image
from myelinscope.geometry.rings import Rings
from myelinscope.io.images import encode_jpeg
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.model.manifest import INSTANCE_ARCHITECTURE, open_nerve_model
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.review.audits import summarize_audits
from myelinscope.nerve.review.outline_edits import Outline, split_outline
from myelinscope.nerve.review.proposals import FiberProposer
from myelinscope.nerve.training.tracings import read_tracings
from myelinscope.slides.formats import compute_fingerprint
from nerve_helpers import CIRCLE, PIXEL_UM, SIZE_PX, read_fiber_table, read_summary_row, store_slide

RADIUS_PX = 22
G_RATIO = 0.65
CENTERS = np.array([(x, y) for y in range(60, 560, 80) for x in range(80, 660, 80)], float)
MISSED, HALVED, FUSED, FUSED_NEIGHBOR, DENTED = CENTERS[[10, 12, 25, 26, 29]]
LOOP = CIRCLE[[*range(0, 40, 2), 0]]


def create_faulty_fibers(shift_px=0.0):
    """Return the image's fibers, but one is missed, one in two halves, two share an outline, and one has a dent."""
    outlines = []
    for center in CENTERS:
        axon, outer = (shapely.Polygon(center + CIRCLE * RADIUS_PX * factor) for factor in (G_RATIO, 1))
        x, y = center
        if (center == HALVED).all():
            halves = shapely.box(0, 0, x, 600), shapely.box(x, 0, 720, 600)
            outlines += [(axon & half.buffer(-2), outer & half) for half in halves]
        elif (center == FUSED).all():
            outlines.append((axon, shapely.LineString([FUSED, FUSED_NEIGHBOR]).buffer(RADIUS_PX)))
        elif (center == DENTED).all():
            outlines.append((axon - shapely.box(x + 4, y - 20, x + 20, y + 20), outer))
        elif not (center == [MISSED, FUSED_NEIGHBOR]).all(1).any():
            outlines.append((axon, outer))
    rings = (Rings.from_polygons(polygons) for polygons in zip(*outlines, strict=True))
    return Fibers.from_outlines(*(r.replace_points(r.points + shift_px) for r in rings), PIXEL_UM, SIZE_PX)


def store_faulty_slide(directory, model=None, shift_px=0.0):
    slide = SlideResult(directory / "results" / "nerve")
    if not slide.directory.exists():
        slide = store_slide(directory)
    image = draw_ring_image([(*center, RADIUS_PX, G_RATIO) for center in CENTERS], SIZE_PX[::-1])
    source = save_image(image, slide.source)
    provenance = slide.stored_segmentation.provenance | {
        "source": {"fingerprint": compute_fingerprint(source)},
        "model": model and {"name": model.name, "checksum": model.checksum},
    }
    segmentation = replace(
        slide.stored_segmentation,
        provenance=provenance,
        fibers=create_faulty_fibers(shift_px),
        faults={"fold": shapely.box(70, 500, 250, 580)},
        preview_jpeg=encode_jpeg(np.dstack([image[::2, ::2]] * 3)),
    )
    slide.store(segmentation, slide.selection, source, directory)
    return SlideResult(slide.directory)


def find_counted(slide, center):
    """Return the rows of fibers.csv that are counted and lie at `center`."""
    table = read_fiber_table(slide).query("status != 'rejected'")
    return table[np.hypot(table.x_px - center[0], table.y_px - center[1]) < RADIUS_PX]


def assert_true_fiber(slide, center, tolerance=0.03):
    (fiber,) = find_counted(slide, center).itertuples()
    assert fiber.drawn and fiber.g_ratio == pytest.approx(G_RATIO, abs=tolerance)
    assert np.hypot(fiber.x_px - center[0], fiber.y_px - center[1]) < 1.5


@pytest.fixture
def open_slide_view(serve, open_tab):
    def open_view(*options):
        tab = open_tab(serve(*options))
        tab.click("[data-mode=slide]")
        return tab

    return open_view


def test_the_view_shows_the_slide_in_register_and_leads_to_the_gallery_and_back(tmp_path, open_slide_view):
    slide = store_faulty_slide(tmp_path, open_nerve_model())
    tab = open_slide_view()
    tab.press("f")
    tab.click_point(MISSED)
    assert tab.get_message() == "Added a fiber from the network · saved"
    tab.press("Escape")
    center = CENTERS[20]
    assert max(tab.read_color("layers", (120, y))[3] for y in (499.5, 500.5)) > 0 and "Fold" in tab.get_text("#legend")
    tab.page.mouse.move(*tab.convert_to_screen(center))
    for _ in range(3):
        tab.page.mouse.wheel(0, -200)
    tab.page.wait_for_function("() => JSON.parse(view.dataset.box)[0] > 250")
    tab.wait_until_idle()
    grays = [tab.read_color("tiles", center + np.array([0, offset]))[0] for offset in (0, 18, 26)]
    assert grays == pytest.approx([215, 60, 200], abs=12)
    assert max(tab.read_color("layers", center + np.array([0, y]))[3] for y in np.arange(21.7, 22.3, 0.1)) > 100
    length_um = float(tab.get_text("#view .scale-bar").split()[0])
    bar_px = np.diff(tab.convert_to_screen([center, center + np.array([length_um / PIXEL_UM[0], 0])]), axis=0)[0, 0]
    assert tab.page.locator("#view .scale-bar").bounding_box()["width"] == pytest.approx(bar_px, abs=1)
    box = tab.get_view_box()
    tab.draw_stroke([center, center + 5])
    assert tab.get_view_box() == pytest.approx(box - 5, abs=0.3)

    fiber_id = find_counted(slide, center).index[0]
    tab.click_point(center)
    tab.press("e", "t")
    tab.page.keyboard.type("Onion bulb\n")
    tab.wait_until_idle()
    tab.select_option("#color-by", "Tags")
    assert "Onion bulb" in tab.get_text("#legend") and "Onion bulb" in tab.get_text("#selection-details")
    tab.press("v")
    assert tab.get_fiber_ids(".current.excluded") == [fiber_id]
    tab.press("ArrowRight")
    (next_id,) = tab.get_fiber_ids(".current")
    tab.press("v", "r")
    tab.wait_for_tables()
    assert_true_fiber(slide, MISSED, tolerance=0.1)
    table = read_fiber_table(slide)
    assert table.loc[fiber_id, ["status", "tags"]].tolist() == ["excluded", "Onion bulb"]
    assert table.status[next_id] == "rejected"
    assert tab.get_view_box().reshape(2, 2).mean(0) == pytest.approx(
        table.loc[next_id, ["x_px", "y_px"]].tolist(), abs=25
    )


def test_corrected_outlines_reach_the_tables_outlast_a_segmentation_and_can_be_undone(tmp_path, open_slide_view):
    slide = store_faulty_slide(tmp_path)
    tab = open_slide_view("--name", "Ada")
    tab.press("f")
    tab.click_point((20, 20))
    assert "No fiber was found" in tab.get_message()
    tab.click_point(MISSED + 4)
    assert tab.get_message() == "Added a fiber from the image, as excluded · saved"
    assert "Excluded by Ada" in tab.get_text("#selection-details")
    tab.press("m")
    tab.draw_stroke(HALVED + np.array([(-8, 0), (8, 0)]))
    tab.press("s")
    tab.draw_stroke(FUSED + np.array([(40, -35), (40, 35)]))
    tab.press("j")
    tab.draw_stroke(DENTED + RADIUS_PX * G_RATIO * CIRCLE[[32, 34, 36, 38, 0, 2, 4, 6, 8]])
    tab.wait_for_tables()
    for center in (MISSED, HALVED, DENTED):
        assert_true_fiber(slide, center)
    assert [len(find_counted(slide, center)) for center in (FUSED, FUSED_NEIGHBOR)] == [1, 1]

    tab.press("d")
    for factor in (1, G_RATIO):
        tab.draw_stroke(FUSED + RADIUS_PX * factor * LOOP)
    store_faulty_slide(tmp_path, shift_px=0.4)
    for center in (MISSED, HALVED, DENTED, FUSED):
        assert_true_fiber(slide, center)
    assert (read_fiber_table(slide).status != "rejected").sum() == len(CENTERS)
    assert {(entry.who, entry.source) for entry in SlideResult(slide.directory).log} == {("Ada", "review")}

    tab.press("Escape")
    tab.click_point(MISSED)
    tab.press("Delete")
    tab.wait_for_tables()
    assert find_counted(slide, MISSED).empty
    tab.press(*"uuuuuu", "Shift+U")
    tab.wait_for_tables()
    assert read_fiber_table(slide).drawn.sum() == 1 and len(find_counted(slide, HALVED)) == 2
    assert_true_fiber(slide, MISSED)


@pytest.mark.parametrize("architecture", ["fast-unet", INSTANCE_ARCHITECTURE])
@pytest.mark.parametrize("probability", [1, 0.35])
def test_proposal_lowers_the_threshold_only_as_needed(tmp_path, monkeypatch, architecture, probability):
    def predict_planes(gray):
        is_fiber = binary_fill_holes(gray < 130)
        core = np.minimum(distance_transform_edt(is_fiber) / 7, 1)
        planes = [is_fiber & (gray >= 130), is_fiber, core, 0 * gray]
        return (255 * probability * np.array(planes)).astype(np.uint8)

    model = replace(open_nerve_model(), architecture=architecture, threshold=0.5, has_thickness_network=False)
    monkeypatch.setattr("myelinscope.nerve.review.proposals.open_stored_model", lambda *_: model)
    monkeypatch.setattr("myelinscope.nerve.review.proposals.load_engine", lambda _: predict_planes)
    proposer = FiberProposer(store_faulty_slide(tmp_path, model), [], 2 * RADIUS_PX)
    axon, outer = proposer.detect_with_network(shapely.Point(MISSED + 4))
    assert outer.centroid.coords[0] == pytest.approx(MISSED, abs=0.5)
    assert np.sqrt(shapely.area([axon, outer]) / np.pi) == pytest.approx(RADIUS_PX * np.array([G_RATIO, 1]), abs=0.7)
    assert proposer.detect_with_network(shapely.Point(MISSED + 40)) is None


@pytest.mark.parametrize("g_ratio", [0.4, 0.8])
def test_split_through_the_axon_gives_two_fibers(g_ratio):
    outline = Outline(*(shapely.Polygon(CIRCLE * RADIUS_PX * factor) for factor in (g_ratio, 1)))
    parts = split_outline(outline, shapely.LineString([(0, -30), (0, 30)]), lambda _: None)
    assert [part.outer.area for part in parts] == pytest.approx([outline.outer.area / 2] * 2)
    assert all(0.15 < part.axon.area / outline.axon.area < 0.45 for part in parts)


def test_areas_and_regions_change_the_counts_and_areas_and_feed_training(tmp_path, open_slide_view):
    slide = store_faulty_slide(tmp_path)
    tab = open_slide_view()

    def read_region_area_px():
        tab.wait_for_tables()
        return sum(region.outline.area for region in SlideResult(slide.directory).segmentation.regions)

    whole_px = np.prod(SIZE_PX)
    tab.press("i")
    tab.draw_stroke([(40, 20), (200, 20), (200, 100), (40, 100)])
    tab.click_point((100, 520))
    assert read_region_area_px() == pytest.approx(whole_px - 160 * 80 - 180 * 80, abs=500)
    assert read_fiber_table(slide).reasons.str.contains("ignored").sum() == 2 + 3  # In the lasso and in the fold.
    tab.click_point((100, 60))
    tab.press("u", "u", "u", "g")
    tab.draw_stroke([(600, 2), (600, 300), (600, 598)])
    assert read_region_area_px() == pytest.approx(600 * 600, rel=0.005)
    counted_count = sum(int(read_summary_row(slide)[f"{status}_count"]) for status in ("accepted", "excluded"))
    assert counted_count == len(create_faulty_fibers()) - 7
    tab.draw_stroke([(610, 20), (700, 20), (700, 580), (610, 580), (610, 25)])
    assert tab.get_message() == "Added a region · saved"
    assert read_region_area_px() == pytest.approx(600 * 600 + 90 * 560, rel=0.005)

    tab.press("w")
    tab.draw_stroke([(40, 340), (200, 420)])
    (tracing,) = read_tracings(tmp_path / "results", None, None, "dark")
    assert (tracing.mask == 255).sum() == pytest.approx(2 * np.pi * (RADIUS_PX * G_RATIO) ** 2, rel=0.03)


def test_a_recall_audit_counts_the_marks_and_announces_its_end(tmp_path, open_slide_view):
    slide = store_faulty_slide(tmp_path)
    tab = open_slide_view()
    tab.click("[data-mode=gallery]")
    tab.click("#recall-button")
    tab.page.fill("#audit-target", "2")
    tab.click("#audit-start")
    assert tab.get_text("#range") == "Field 1 of 2"
    with tab.page.expect_response("**/recall") as response:
        tab.reload()
    corner = np.array(response.value.json()["field"]["box"][:2])
    for offset in (10, 50, 10, 30):  # The second click on a mark removes it.
        tab.click_point(corner + np.array([offset, 20]))
    tab.press("Enter", "Enter")
    assert tab.page.is_visible("#audit-end") and not tab.page.is_visible("#view")
    (summary,) = summarize_audits([slide])
    assert (summary.kind, summary.error_count, summary.is_complete) == ("recall", 2, True)
    assert tab.get_text("#interval").startswith(f"2 of {summary.fiber_count} fibers missed")
    tab.press("u")
    assert tab.get_text("#range") == "Field 2 of 2" and not summarize_audits([slide])[0].is_complete
    tab.click("[data-mode=slide]")
    assert "Accepted" in tab.get_text("#legend") and not tab.page.is_visible("#error")
