"""Time `report` on 100 slides and a million fibers. The target is 60 s on two cores.

It needs the test extra and Chromium on PATH.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image
from playwright.sync_api import sync_playwright

import myelinscope
from myelinscope import SlideResult

SLIDES = 100
SIDE_FIBERS = 100
STEP_PX = 32


def draw_mask(path: Path, side_fibers: int = SIDE_FIBERS, seed: int = 0) -> None:
    """Draw `side_fibers` × `side_fibers` rings of random size, of which about a tenth are oblique."""
    rng = np.random.default_rng(seed)
    shape = (side_fibers, 1, side_fibers, 1)
    offsets = np.arange(STEP_PX) + 0.5 - STEP_PX / 2
    radius = rng.uniform(8, 14, shape)
    aspect_ratio = np.where(rng.random(shape) < 0.1, 3.5, 1)
    distance = np.hypot(offsets[:, None, None] * aspect_ratio, offsets) / radius
    mask = np.select([distance < rng.uniform(0.55, 0.75, shape), distance < 1], np.uint8([255, 127]))
    Image.fromarray(mask.reshape(side_fibers * STEP_PX, -1)).save(path)


def make_study(directory: Path) -> None:
    """Measure one mask, and store it as each slide with its own g-ratios."""
    draw_mask(directory / "mask.png")
    first = myelinscope.measure(directory / "mask.png", directory / "first", pixel_size_um=0.25)["mask"]
    results = myelinscope.Results.create(directory / "results")
    rng = np.random.default_rng(1)
    segmentation = first.segmentation
    for index in range(SLIDES):
        scaled = ("g_ratio", "axon_diameter_um", "fiber_diameter_um", "myelin_thickness_um")
        columns = segmentation.fibers.columns | {
            name: segmentation.fibers.columns[name] * rng.normal(1, 0.02) for name in scaled
        }
        varied = replace(segmentation, fibers=replace(segmentation.fibers, columns=columns))
        SlideResult(results.directory / f"slide{index:03}").store(varied, first.selection, first.source, directory)
    write_sample_sheet(directory / "samples.csv")


def write_sample_sheet(path: Path) -> None:
    """Assign the slides to 25 animals in four groups, with two stains and two sections each."""
    rows = [(f"slide{i:03}", f"mouse {i // 4}", f"group {i // 4 % 4}", ("PPD", "TB")[i % 2]) for i in range(SLIDES)]
    pd.DataFrame(rows, columns=["slide", "animal", "group", "stain"]).to_csv(path, index=False)


def measure_report(directory: Path) -> None:
    """Run the command from start to exit, and print what it took."""
    command = [
        sys.executable,
        "-m",
        "myelinscope",
        "report",
        directory / "results",
        "--samples",
        directory / "samples.csv",
    ]
    start = time.perf_counter()
    cpu = 0.0
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            cpu = sum(process.cpu_times()[:2])
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        sys.exit("report failed")
    elapsed = time.perf_counter() - start
    report = directory / "results" / "report"
    fibers = pd.read_csv(report / "animals.csv").fiber_count.sum()
    page_mb = (report / "index.html").stat().st_size / 1e6
    print(f"report, {SLIDES} slides, {fibers:,} fibers: {elapsed:.1f} s (target 60), {cpu:.1f} CPU-s")
    print(f"peak memory {peak / 1e9:.2f} GB, page {page_mb:.0f} MB")


def measure_page_load(page: Path) -> None:
    """Load the page in a browser, and open its last slide."""
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.set_default_timeout(120_000)
        start = time.perf_counter()
        tab.goto(page.as_uri())
        print(f"the page loads in {time.perf_counter() - start:.1f} s")
        tab.locator("summary").last.click()
        tab.wait_for_function("() => document.querySelector('details:last-of-type[open] [loading=lazy]').naturalWidth")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        make_study(Path(temporary_directory))
        measure_report(Path(temporary_directory))
        measure_page_load(Path(temporary_directory, "results/report/index.html"))
