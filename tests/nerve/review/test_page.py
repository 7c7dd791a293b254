"""The gallery in Chromium, against the real command."""

import re
import shutil
from datetime import datetime

from myelinscope import filter_fibers
from myelinscope.nerve.results.directory import NerveResults
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.nerve.review.audits import summarize_audits
from nerve_helpers import create_varied_fibers, read_fiber_table, read_manual_statuses, read_summary_row, store_slide


def test_keys_undo_reload_and_a_killed_server_leave_every_confirmed_decision_in_the_tables(tmp_path, serve, open_tab):
    slide = store_slide(tmp_path)
    tab = open_tab(server := serve("--name", "Zoë"))
    ids = tab.get_fiber_ids()
    assert tab.has_images() and set(read_fiber_table(slide).status[ids]) == {"excluded"}

    tab.page.keyboard.type("aerr")  # Faster than the responses arrive.
    tab.press("u")
    expected = {ids[0]: "accepted", ids[1]: "excluded", ids[2]: "rejected"}
    assert tab.get_manual_statuses() == expected and tab.get_fiber_ids(".current") == [ids[3]]
    tab.press("Shift+ArrowRight", "Shift+ArrowRight", "r")
    assert tab.get_manual_statuses() == expected | dict.fromkeys(ids[3:6], "rejected")

    tab.reload()
    assert tab.get_fiber_ids() == ids and tab.get_fiber_ids(".current") == [ids[6]]
    tab.press("Control+z")
    assert tab.get_manual_statuses() == expected
    tab.press("Shift+U", "ArrowLeft", "c", "Shift+A")
    expected = dict.fromkeys(ids, "accepted") | {ids[1]: "excluded"} | {ids[n]: "rejected" for n in (2, 3, 5)}
    assert tab.get_manual_statuses() == expected

    tab.press("n")
    assert not set(later := tab.get_fiber_ids()) & set(ids)
    tab.press("r")
    assert server.kill()[1] == ""
    assert read_manual_statuses(slide) == expected | {later[0]: "rejected"}
    assert int(read_summary_row(slide)["rejected_count"]) == 6 + 4
    last = SlideResult(slide.directory).decisions[-1]
    assert (last.who, last.source) == ("Zoë", "review") and datetime.fromisoformat(last.when).tzinfo

    tab.press("a")
    assert "Not saved" in tab.get_text("#error") and tab.get_manual_statuses() == {later[0]: "rejected"}


def test_two_tabs_a_filter_and_a_new_segmentation_lose_nothing(tmp_path, serve, open_tab):
    slide, server = store_slide(tmp_path), serve()
    first, second = open_tab(server), open_tab(server)
    ids = first.get_fiber_ids()
    first.press("a", "a")
    second.press("ArrowRight", "r", "e")
    first.press("u")  # Its fiber has since been rejected in the other tab.
    expected = {ids[0]: "accepted", ids[1]: "rejected", ids[2]: "excluded"}
    assert first.get_manual_statuses() == expected and "Left as it is" in first.get_text("#message")

    filter_fibers(tmp_path / "results", min_solidity=0.8)
    second.page.wait_for_function("() => document.querySelector('#min_solidity input').value === '0.8'")
    second.click("[data-list=rejected]")
    expected[second.get_fiber_ids()[0]] = "accepted"
    second.press("a")
    second.wait_for_tables()
    assert read_manual_statuses(slide) == expected and SlideResult(slide.directory).selection.min_solidity == 0.8

    before = read_fiber_table(slide).reset_index().query("decided_by != ''").status
    store_slide(tmp_path, fibers=create_varied_fibers(shift_px=0.5))
    second.page.wait_for_selector(f"[data-fiber='{[*expected][-1]}']", state="detached")
    assert list(second.get_manual_statuses().values()) == ["accepted"]
    assert read_fiber_table(slide).reset_index().query("decided_by != ''").status.equals(before)


def test_sliders_predict_what_applying_them_gives_and_each_view_shows_its_fibers(tmp_path, serve, open_tab):
    slide = store_slide(tmp_path)
    tab, before = open_tab(serve()), read_fiber_table(slide)
    tab.click("[data-list=solidity]")
    crumpled = before.query("status == 'excluded' and solidity < 0.9").sort_values("solidity", ascending=False)
    assert tab.get_fiber_ids() == crumpled.index[: len(tab.get_fiber_ids())].tolist()
    assert tab.page.is_visible(".card path")
    tab.press("o")
    assert not tab.page.is_visible(".card path")
    tab.press("o", "Space")
    assert tab.has_images() and tab.page.locator("#scene .neighbor").count() >= 3
    assert f"{crumpled.g_ratio.iloc[0]:.3f}" in tab.get_text("#details") and tab.page.is_visible("#map image")
    tab.press("Escape", "+")
    last_card, stage = (tab.page.locator(selector).last.bounding_box() for selector in (".card", "#stage"))
    assert last_card["y"] + last_card["height"] <= stage["y"] + stage["height"]

    tab.page.fill("#min_solidity input[type=range]", "0.85")
    tab.click("[data-list=trial]")
    changing = tab.get_fiber_ids(".card.accepted")
    predicted = tab.page.locator("#totals .changed").all_inner_texts()
    assert changing and read_fiber_table(slide).equals(before)
    tab.click("#apply")
    row = read_summary_row(slide)
    assert predicted == [row["accepted_count"], row["excluded_count"], f"{float(row['mean_g_ratio']):.3f}"]
    assert set(before.status[changing]) == {"excluded"} and set(read_fiber_table(slide).status[changing]) == {
        "accepted"
    }


def test_a_threshold_is_read_as_typed_or_refused_and_undo_takes_it_back(tmp_path, serve, open_tab):
    slide = store_slide(tmp_path)
    tab = open_tab(serve())
    first_id = tab.get_fiber_ids()[0]
    tab.press("r")

    def set_solidity(text):
        tab.page.fill("#min_solidity input[type=text]", "")
        tab.page.keyboard.type(text)
        tab.wait_until_idle()

    for text in ("85", "-0.5", "0.8.5", "high"):
        set_solidity(text)
        assert text in tab.get_text("#threshold-error") and tab.page.is_disabled("#apply")
    set_solidity("0,85")
    tab.click("#apply")
    assert SlideResult(slide.directory).selection.min_solidity == 0.85
    tab.press("Control+z")
    assert read_summary_row(slide)["min_solidity"] == "0.9" and read_manual_statuses(slide) == {first_id: "rejected"}
    assert NerveResults(tmp_path / "results").get_selection().min_solidity == 0.9
    tab.press("Control+Shift+z")
    assert read_summary_row(slide)["min_solidity"] == "0.85"


def test_a_decision_covers_only_the_intended_fibers_names_stay_text_and_buttons_in_view(tmp_path, serve, open_tab):
    store_slide(tmp_path, "a&amp;b")
    tab = open_tab(serve("--name", name := "<b>Ada</b>"))
    ids = tab.get_fiber_ids()
    tab.click("footer .rejected", click_count=2, delay=100)
    assert tab.get_manual_statuses() == {ids[0]: "rejected"}
    tab.press("Shift+ArrowRight", "Shift+ArrowRight", "Shift+R")
    assert tab.get_manual_statuses() == dict.fromkeys(ids[:4], "rejected")
    tab.press("ArrowLeft", "Space")
    assert name in tab.get_text("#details") and name in tab.get_text("#directory")
    assert "a&amp;b" in tab.get_text("#details")
    is_uncovered = """button => {
        const {left, right, bottom} = button.getBoundingClientRect();
        return button.contains(document.elementFromPoint((left + right) / 2, bottom - 3));
    }"""
    buttons = tab.page.locator("main button:visible").all()
    assert tab.page.is_visible("#about button") and all(button.evaluate(is_uncovered) for button in buttons)


def test_a_blind_audit_of_moved_slides_ends_at_its_target(tmp_path, serve, open_tab):
    slides = [store_slide(tmp_path, f"knockout{seed}", seed) for seed in range(2)]
    rule_statuses = {fiber: status for slide in slides for fiber, status in read_fiber_table(slide).status.items()}
    shutil.rmtree(tmp_path / "slides")
    tab = open_tab(server := serve("--blind"))
    tab.click("[data-list=audit]")
    tab.page.fill("#audit-target", "9")
    tab.click("#audit-start")
    ids = tab.get_fiber_ids(".card.unjudged")
    assert ids == sorted(rule_statuses)[:9] and tab.has_images()
    tab.press("Space")
    assert not re.search(r"Slide \d|ratio|knockout", tab.get_text("body")) and not tab.page.is_visible("#map")
    tab.press("Escape", "a")
    assert tab.get_text("#audit-progress") == "1 of 9 fibers judged" and not tab.page.is_visible("#audit-end")
    tab.press("Shift+A")
    error_count = sum(rule_statuses[fiber] != "accepted" for fiber in ids)
    assert error_count and tab.get_text("#interval").startswith(f"{error_count} of 9 wrong")
    assert tab.page.is_visible("#audit-end") and "all slides" in tab.get_text("#audit-coverage")
    tab.page.wait_for_selector("#notices:has-text('overview')")
    assert "knockout" not in tab.page.content() and "has moved" in server.kill()[1]
    (summary,) = summarize_audits([SlideResult(slide.directory) for slide in slides])
    assert (summary.error_count, summary.fiber_count, summary.is_blind) == (error_count, 9, True)
