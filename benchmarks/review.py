"""`filter` and `review` on a gigapixel slide with 100,000 fibers. It needs the test extra and Chromium on PATH."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import psutil
import shapely
import tifffile
from common import compile_package, measure_command
from playwright.sync_api import Page, sync_playwright

import myelinscope
from myelinscope.geometry.rings import Rings
from myelinscope.io.images import encode_jpeg
from myelinscope.nerve.fibers import Fibers
from myelinscope.nerve.results.directory import NerveResults
from myelinscope.nerve.results.slide import SlideResult
from myelinscope.slides.formats import compute_fingerprint

FIBER_COUNT = 100_000
MIN_PIXEL_COUNT = 10**9
TILE_PX = 256
PYRAMID_STEPS = (1, 2, 4, 8)
DECISION_COUNT = 40
PROPOSAL_COUNT = 8
VIEW_KEYS = ["+", "ArrowRight"] * 6 + ["ArrowLeft"] * 8
IS_IDLE = "() => !document.querySelector('body[aria-busy=true], #view:not([hidden])[aria-busy=true]')"
MEASURE_KEY = """key => new Promise((resolve) => {
    const start = performance.now();
    const observer = new MutationObserver(() => {
        if (document.querySelector('body[aria-busy=true], #view:not([hidden])[aria-busy=true]')) return;
        observer.disconnect();
        resolve(performance.now() - start);
    });
    observer.observe(document.body, {subtree: true, attributeFilter: ["aria-busy"]});
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
})"""
WATCH_CLICK = """() => {
    window.clickLatency = new Promise((resolve) => {
        let start;
        addEventListener("pointerup", () => (start = performance.now()), {once: true, capture: true});
        const stop = () => requestAnimationFrame(() => resolve(performance.now() - start));
        for (const id of ["message", "error"]) {
            new MutationObserver(stop).observe(document.getElementById(id), {childList: true});
        }
    });
}"""


def write_repeated_image(path: Path, image: np.ndarray, copy_count: int) -> None:
    """Write `copy_count` × `copy_count` copies of the square RGB `image` to `path`, as a JPEG pyramid."""
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as writer:
        for step in PYRAMID_STEPS:
            level = cv2.resize(image, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
            period = np.tile(level, (math.lcm(TILE_PX, len(level)) // len(level),) * 2 + (1,))
            tiles = {
                (y, x): imagecodecs.jpeg8_encode(period[y : y + TILE_PX, x : x + TILE_PX].copy(), 90)
                for y, x in product(range(0, len(period), TILE_PX), repeat=2)
            }
            side = len(level) * copy_count
            writer.write(
                (tiles[y % len(period), x % len(period)] for y, x in product(range(0, side, TILE_PX), repeat=2)),
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                **({"subifds": len(PYRAMID_STEPS) - 1} if step == 1 else {"subfiletype": 1}),
            )


def create_results(directory: Path) -> tuple[SlideResult, np.ndarray]:
    """Repeat the demo's fascicle over a large slide in `directory`. Return it, and the centers of omitted fibers."""
    (small,) = myelinscope.demo(directory / "demo").results.slides.values()
    segmentation = small.stored_segmentation
    fibers = segmentation.fibers
    image = tifffile.imread(small.source)
    copy_count = math.ceil(math.sqrt(max(FIBER_COUNT / len(fibers), MIN_PIXEL_COUNT / len(image) ** 2)))
    size_px = (len(image) * copy_count,) * 2
    source = directory / "large.ome.tif"
    write_repeated_image(source, image, copy_count)

    corners = len(image) * np.array(list(np.ndindex(copy_count, copy_count)))
    corners = corners[np.argsort(np.abs(corners - corners.mean(0)).max(1), kind="stable")]
    corners = corners[: math.ceil((FIBER_COUNT + PROPOSAL_COUNT) / len(fibers))]
    omitted = np.flatnonzero(small.fibers.status == "accepted")[::20][:PROPOSAL_COUNT]
    has_axon = fibers.columns["has_axon"]
    axons, outers = (
        Rings.concatenate([rings.replace_points(rings.points + corner) for corner in corners])
        for rings in (fibers.axons.take(has_axon), fibers.outers)
    )
    repeated = Fibers.from_outlines(axons, outers, small.pixel_size_um, size_px, np.tile(has_axon, len(corners)))
    downsample = 2 ** math.ceil(math.log2(size_px[0] / 2400))
    large = replace(
        segmentation,
        provenance=segmentation.provenance
        | {"size_px": size_px, "source": {"fingerprint": compute_fingerprint(source)}, "content_sha256": None},
        fibers=repeated.take(np.delete(np.arange(len(repeated)), omitted)[:FIBER_COUNT]),
        regions=[
            replace(region, name=f"{region.name}.{n}", outline=shapely.affinity.translate(region.outline, *corner))
            for n, corner in enumerate(corners)
            for region in segmentation.regions
        ],
        faults={},
        preview_jpeg=encode_jpeg(np.tile(image[::downsample, ::downsample], (copy_count, copy_count, 1))),
        preview_downsample=downsample,
    )
    results = NerveResults.create(directory / "results")
    SlideResult(results.directory / "large").store(large, small.selection, source, directory)
    results.write_summary()
    return results["large"], repeated.centers[omitted]


def print_latencies(label: str, latencies_ms: list[float], server_cpu_s: float, limit_ms: int) -> None:
    """Print the distribution of `latencies_ms`, and `server_cpu_s` per action."""
    print(
        f"{label}: median {np.median(latencies_ms):.0f} ms, slowest {max(latencies_ms):.0f} ms (limit {limit_ms} ms); "
        f"{1000 * server_cpu_s / len(latencies_ms):.0f} ms of server CPU each",
        flush=True,
    )


def measure_proposal(page: Page, center: np.ndarray) -> float:
    """Move the slide view of `page` to the level-0 `center`, click there, and return the ms until it is outlined."""
    bounds = page.locator("#view").bounding_box()
    middle = np.array([bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2])
    box = np.reshape(json.loads(page.get_attribute("#view", "data-box")), (2, 2))
    page.mouse.move(*middle)
    page.mouse.down()
    page.mouse.move(*(middle - (center - box.mean(0)) * bounds["width"] / np.ptp(box[:, 0])))
    page.mouse.up()
    page.wait_for_function(IS_IDLE)
    page.evaluate(WATCH_CLICK)
    page.mouse.click(*middle)
    latency_ms = page.evaluate("window.clickLatency")
    page.wait_for_function(IS_IDLE)
    if not page.inner_text("#message").startswith("Added") or page.is_visible("#error"):
        raise RuntimeError(page.inner_text("#error"))
    return latency_ms


def measure_page(page: Page, server: psutil.Process, omitted_centers: np.ndarray) -> None:
    """Time the views and decisions on `page`, which shows the gallery of `server`, and add the omitted fibers."""

    def get_cpu_s() -> float:
        return sum(server.cpu_times()[:2])

    def measure_keys(label: str, keys: list[str], limit_ms: int) -> None:
        start_cpu_s = get_cpu_s()
        latencies_ms = []
        for key in keys:
            latencies_ms.append(page.evaluate(MEASURE_KEY, key))
            time.sleep(0.15)
        print_latencies(label, latencies_ms, get_cpu_s() - start_cpu_s, limit_ms)

    start = time.perf_counter()
    page.click("[data-mode=slide]")
    page.wait_for_function(IS_IDLE)
    print(f"first slide view: {time.perf_counter() - start:.2f} s after the click (limit 2 s)")
    with page.expect_response("**/status"):  # The first poll loads the network.
        pass
    while server.cpu_percent(1) > 5:
        pass
    measure_keys("new view", VIEW_KEYS, 200)
    page.keyboard.press("f")
    start_cpu_s = get_cpu_s()
    latencies_ms = [measure_proposal(page, center) for center in omitted_centers]
    print_latencies(
        "proposed fiber (its CPU includes the reload after it)", latencies_ms, get_cpu_s() - start_cpu_s, 300
    )
    page.click("[data-mode=gallery]")
    page.wait_for_function(IS_IDLE)
    measure_keys("decision", ["r"] * DECISION_COUNT, 100)


def measure_review(slide: SlideResult, omitted_centers: np.ndarray) -> None:
    """Run `review` on `slide` in Chromium, from the command's start to a kill. See `measure_page`."""
    compile_package()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1366, "height": 680})
        page.set_default_timeout(120_000)
        start = time.perf_counter()
        command = [sys.executable, "-m", "myelinscope", "review", slide.directory.parent, "--no-browser"]
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().split()[-1]
                listening = time.perf_counter()
                page.goto(address)
                page.wait_for_function(
                    "() => document.querySelector('.card') && [...document.images].every(image => image.complete)"
                )
                now = time.perf_counter()
                print(
                    f"first gallery: {now - start:.2f} s after the command starts (limit 2 s), {now - listening:.2f} s "
                    f"after the address is printed; {sum(server.cpu_times()[:2]):.2f} s of server CPU"
                )
                measure_page(page, server, omitted_centers)
                if (status := Path(f"/proc/{server.pid}/status")).exists():
                    peak_kb = int(status.read_text().partition("VmHWM:")[2].split()[0])
                    print(f"server's peak memory: {peak_kb / 1e6:.2f} GB (limit 1 GB)", flush=True)
            finally:
                start = time.perf_counter()
                server.kill()
                sys.stderr.write(server.communicate()[1])  # Returns when the table writer has exited.
    saved_count = (slide.directory / "fibers.csv").read_text().count(",rejected,review")
    print(
        f"fibers.csv holds {saved_count} of {DECISION_COUNT} decisions {time.perf_counter() - start:.1f} s after a kill"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        result, centers = create_results(Path(scratch))
        print(
            f"One slide of {result.size_px[0]:,} × {result.size_px[1]:,} pixels with {FIBER_COUNT:,} fibers", flush=True
        )
        measure_review(result, centers)
        timing = measure_command("filter", result.directory.parent, "--min-solidity", 0.85)
        print(f"filter: {timing.seconds:.2f} s, {timing.cpu_s:.2f} CPU s (limit 3 s)")
