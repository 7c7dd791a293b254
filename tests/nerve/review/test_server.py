"""What the server refuses, what it shows, and how it ends."""

import io
import json
import signal
import sys
import threading
import time
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image

from helpers import run_command
from myelinscope.errors import ResultError
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.review.gallery import GalleryRequest
from nerve_helpers import (
    create_diseased_fibers,
    create_override,
    create_varied_fibers,
    read_fiber_table,
    read_manual_statuses,
    read_summary_row,
    store_slide,
)


def send_request(server, route="", body=None, headers=()):
    address = urlsplit(server.address)
    connection = HTTPConnection(address.netloc, timeout=120)
    try:
        path, headers = address.path * (not route.startswith("/")) + route, dict(headers)
        headers.setdefault("Content-Type", "application/json")
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def build_decision(slide, row, action="rejected"):
    return {"fibers": [[0, row, slide.fibers.fiber_id[row]]], "action": action}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_only_loopback_with_the_token_and_the_right_host_is_served(tmp_path, serve):
    slide, server = store_slide(tmp_path), serve()
    port = urlsplit(server.address).port
    if sys.platform == "win32":  # Under Wine, and with a virtual environment's launcher, the socket has another PID.
        connections = [connection for connection in psutil.net_connections("tcp") if connection.laddr.port == port]
    else:
        connections = psutil.Process(server.process.pid).net_connections()
    listening = [connection.laddr for connection in connections if connection.status == "LISTEN"]
    assert ("127.0.0.1", port) in listening and {address.ip for address in listening} == {"127.0.0.1"}
    assert send_request(server)[0] == send_request(server, headers={"Host": f"localhost:{port}"})[0] == 200
    assert send_request(server, headers={"Host": f"other.invalid:{port}"})[0] == 400
    assert {send_request(server, route)[0] for route in ("/", "/static/review.js", "/wrong/preview/0", "/%C3%A9/")} == {
        403
    }
    assert {send_request(server, route)[0] for route in ("static/../app.py", "nerve/fibers.csv", "static/")} == {404}
    assert send_request(server, "/wrong/decide", build_decision(slide, 0))[0] == 403
    assert send_request(server, "decide", build_decision(slide, 0), {"Host": "other.invalid"})[0] == 400
    assert send_request(server, "decide", build_decision(slide, 0), {"Content-Type": "text/plain"})[0] == 415
    assert not (slide.directory / "decisions.jsonl").exists()

    busy = run_command("review", tmp_path / "results", "--no-browser", "--port", port, timeout=120)
    assert busy.returncode == 1 and f"Port {port} cannot be used" in busy.stderr


@pytest.mark.parametrize("seed", range(2))
def test_a_kill_amid_decisions_loses_none_that_was_confirmed(tmp_path, serve, seed):
    rng, slide, server, confirmed = np.random.default_rng(seed), store_slide(tmp_path), serve(), {}
    kill_timer = threading.Timer(rng.uniform(0, 0.03), server.process.kill)
    for row in range(len(slide.fibers)):
        if row == 5:
            kill_timer.start()
        try:
            assert send_request(server, "decide", build_decision(slide, row))[0] == 200
        except (OSError, HTTPException):
            break
        confirmed[slide.fibers.fiber_id[row]] = "rejected"
    kill_timer.join()
    server.kill()
    assert len(confirmed) >= 5 and confirmed.items() <= read_manual_statuses(slide).items()
    assert int(read_summary_row(slide)["rejected_count"]) == (read_fiber_table(slide).status == "rejected").sum()


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a signal")
def test_tables_recover_from_a_power_failure_a_dead_table_writer_and_a_file_that_cannot_be_replaced(tmp_path, serve):
    slide = store_slide(tmp_path)
    slide.record_decisions([create_override(slide, 0, "rejected")])
    server = serve()
    wait_until(lambda: len(read_manual_statuses(slide)) == 1)

    (table_writer,) = psutil.Process(server.process.pid).children()
    table_writer.kill()
    wait_until(lambda: table_writer.status() == psutil.STATUS_ZOMBIE)
    (blocked := slide.directory / "regions.csv").unlink()
    blocked.mkdir()
    assert send_request(server, "decide", build_decision(slide, 1))[0] == 200
    wait_until(lambda: b"regions.csv cannot be written" in send_request(server, "gallery", {"count": 1})[1])

    blocked.rmdir()
    server.process.send_signal(signal.SIGINT)
    output, errors = server.process.communicate(timeout=120)
    assert (server.process.returncode, errors) == (0, "") and "Every decision is in the tables" in output
    assert len(read_manual_statuses(slide)) == 2 and not slide.is_stale


def test_a_malformed_request_is_refused_and_nothing_is_written(tmp_path, create_client):
    slide, client = store_slide(tmp_path), create_client()
    valid = build_decision(slide, 0)
    for route, body in [
        ("decide", valid | {"action": "drawn"}),
        ("decide", valid | {"fibers": [*valid["fibers"], [0, 1, "another id"]]}),
        ("decide", valid | {"fibers": [[-1, *valid["fibers"][0][1:]]]}),
        ("decide", []),
        ("undo", {"step": 0}),
        ("gallery", {"count": 10**6}),
        ("gallery", {"name": "nothing"}),
        ("gallery", {"trial": {"min_solidity": 90}}),
        ("filter", {"thresholds": {"min_solidity": "high"}}),
        ("filter", {"thresholds": {"min_solidity": 85}}),
        ("undo", {"step": 1e400}),
        ("decide", valid | {"fibers": [[0, 10**30, "x"]]}),
        *(("gallery", {key: value}) for key in GalleryRequest.__struct_fields__ for value in ([["x"]], {"x": []}, 1.5)),
        ("gallery", {"slide": 7}),
        ("gallery", {"offset": -1}),
        ("audit", {"slide": 0, "kind": "status", "target": 0}),
        ("field", {"slide": 0, "index": 0, "digest": "other", "missed": []}),
        ("open", {"slide": 1}),
        ("pick", {"slide": 0, "point": [1], "tolerance_px": 1}),
        ("scene", {"slide": 0, "box": [0, 0, 9, 9], "scale": 0, "color_by": "status"}),
        ("edit", {"slide": 0, "name": "unknown"}),
        *(
            ("edit", {"slide": 0, "name": name, "strokes": strokes})
            for name in ("rejected", "tag", "erase", "draw", "merge", "split", "adjust", "ignore", "region", "train")
            for strokes in ([], [[]], [[[1, 1]]], [[[1, 1], [1, 1], [1, 1]]] * 2)
        ),
        ("surroundings", {"fiber": valid["fibers"][0], "zoom": 1e9}),
    ]:
        response = client.post(f"/t/{route}", json=body)
        assert response.status_code == 400 and response.json["error"], (route, body)
    for content in (b"", b"{", b'{"name": "\xff"}'):
        assert client.post("/t/gallery", data=content, content_type="application/json").status_code == 400
    for image in ("0/0/0/9/9", "1/0/0/99999/99999", "1/9/9/9/9"):
        assert client.get(f"/t/image/0/{image}").status_code == 400
    assert not slide.is_stale


def test_a_decision_that_cannot_be_saved_or_has_lost_its_fiber_is_not_confirmed(tmp_path, create_client, monkeypatch):
    slide, client = store_slide(tmp_path), create_client()
    body = build_decision(slide, 0)

    def raise_disk_full(*arguments):
        raise ResultError("no room")

    with monkeypatch.context() as patch:
        patch.setattr("myelinscope.nerve.results.slide.append_decisions", raise_disk_full)
        assert client.post("/t/decide", json=body).json == {"error": "no room"}
    assert client.post("/t/gallery", json={"name": "decided"}).json["cards"] == []
    store_slide(tmp_path, fibers=create_varied_fibers(seed=5))
    assert "outlines have changed" in client.post("/t/decide", json=body).json["error"]


@pytest.mark.parametrize(("order", "column", "sign"), [("confidence", "confidence", 1), ("size", "fiber_area_um2", -1)])
def test_pages_of_all_slides_hold_each_fiber_once_in_order(tmp_path, create_client, order, column, sign):
    tables = [
        read_fiber_table(store_slide(tmp_path, f"s{seed}", seed)).query("status == 'accepted'") for seed in range(2)
    ]
    store_slide(tmp_path, "empty", fibers=Fibers.create_empty())
    keys, client = {fiber: sign * value for table in tables for fiber, value in table[column].items()}, create_client()
    query = {"slide": None, "name": "accepted", "order": order, "count": 25}
    pages = [client.post("/t/gallery", json=query | {"offset": offset}).json for offset in range(0, len(keys), 25)]
    assert [card["ref"][2] for page in pages for card in page["cards"]] == sorted(keys, key=keys.get)
    assert client.post("/t/gallery", json={"slide": 0, "name": "audit"}).json["audit"]["judged_count"] == 0


@pytest.mark.parametrize("slide_state", ["in place", "moved and given", "moved", "overwritten"])
def test_an_image_shows_its_fiber_whatever_became_of_the_slide(tmp_path, create_client, slide_state):
    slide, new_path = store_slide(tmp_path), tmp_path / "renamed.png"
    pixels = np.asarray(Image.open(slide.source))
    if slide_state != "in place":
        slide.source.rename(new_path)
    if slide_state == "overwritten":
        Image.fromarray(255 - pixels).save(slide.source)
    client = create_client([new_path] if slide_state == "moved and given" else [])
    card = client.post("/t/gallery", json={}).json["cards"][0]
    left, top, right, bottom = card["image_box"]
    outer = np.array(card["outlines"][1])
    assert (outer > (left, top)).all() and (outer < (right, bottom)).all()
    image = Image.open(io.BytesIO(client.get(f"/t/image/0/1/{left}/{top}/{right}/{bottom}").data)).convert("L")
    error = np.abs(np.asarray(image, float) - pixels[top:bottom, left:right]).mean()
    notices = client.post("/t/gallery", json={}).json["notices"]
    if slide_state in ("in place", "moved and given"):
        assert error == 0 and not notices
    else:
        assert 0 < error < 15 and "--slides" in notices[0]


def test_a_blind_review_shuffles_the_slides(tmp_path, create_client):
    for seed, name in enumerate("abcdef"):
        store_slide(tmp_path, name, seed)
    assert create_client().post("/t/start", json={}).json["slides"] == list("abcdef")

    def get_first_fibers(client):
        return [client.post("/t/gallery", json={"slide": n, "count": 1}).json["cards"][0]["ref"][2] for n in range(6)]

    named, blind = get_first_fibers(create_client()), get_first_fibers(create_client(is_blind=True))
    assert blind != named and sorted(blind) == sorted(named)


def test_a_restart_opens_the_last_slide_but_a_blind_review_does_not_follow_a_named_one(tmp_path, create_client):
    for seed, name in enumerate("abc"):
        store_slide(tmp_path, name, seed)
    for slide in (2, None, 1):
        create_client().post("/t/gallery", json={"slide": slide})
        assert create_client().post("/t/start", json={}).json["last_slide"] == slide
        assert create_client(is_blind=True).post("/t/start", json={}).json["last_slide"] == 0


def test_a_blind_review_sends_no_outcome_total_name_or_overview(tmp_path, create_client):
    slides = [store_slide(tmp_path, f"knockout{seed}", seed) for seed in range(2)]
    client = create_client(is_blind=True)
    gallery = client.post("/t/gallery", json={"trial": {"min_solidity": 0.8}})
    ref = gallery.json["cards"][0]["ref"]
    scene = {"slide": 0, "box": [0, 0, 700, 600], "scale": 1, "color_by": "status", "selected": [ref[2]]}
    responses = [
        gallery,
        client.post("/t/decide", json={"fibers": [ref], "action": "accepted"}),
        client.post("/t/surroundings", json={"fiber": ref, "zoom": 2}),
        client.post("/t/open", json={"slide": 0}),
        client.post("/t/scene", json=scene),
    ]
    assert {response.status_code for response in responses} == {200}
    text = " ".join(response.text for response in responses).lower()
    assert not [word for word in ("ratio", "mean", "knockout", "myelin", "axon diameter", "preview") if word in text]
    assert {entry["count"] for entry in gallery.json["lists"]} == {None} and gallery.json["totals"] is None
    assert client.get("/t/preview/0").status_code == 400
    assert client.post("/t/scene", json=scene | {"color_by": "g_ratio"}).status_code == 400
    assert [entry.source for slide in slides for entry in slide.log] == ["blind review"]


def test_fibers_without_an_axon_are_listed_shown_and_left_out_of_the_means(tmp_path, create_client):
    store_slide(tmp_path, fibers=create_diseased_fibers())
    client = create_client()
    page = client.post("/t/gallery", json={"name": "no_axon"}).json
    assert [len(card["outlines"][0]) for card in page["cards"]] == [0, 0]
    assert page["totals"]["mean_g_ratio_all"] == pytest.approx(0.6, abs=0.001)
    details = client.post("/t/surroundings", json={"fiber": page["cards"][0]["ref"], "zoom": 4}).json["details"]
    assert "g-ratio" not in details and details["Morphology"] == "degenerating, no axon"
    scene = {"slide": 0, "box": [0, 0, 720, 600], "scale": 1, "color_by": "morphology"}
    layers, legend = map(client.post("/t/scene", json=scene).json.get, ("layers", "legend"))
    ring_counts = {label: sum(len(x["sizes"]) for x in layers if x["color"] == color) for label, color in legend}
    assert ring_counts == {"No axon": 2, "Normal": 8, "Folded": 2, "Degenerating": 0, "Unknown": 2, "Region": 1}
