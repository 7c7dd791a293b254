"""Time `sheaths`, `report`, `filter` and `evaluate` beside another checkout, each on its own results.

    python benchmarks/baseline.py OTHER_CHECKOUT WORK [CASE ...]

Inputs and results are created in WORK on first use, and are reused by later runs.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import shapely
from common import Timing, measure_command
from report import SLIDES, draw_mask, write_sample_sheet

from myelinscope.culture.pipeline.demo import serialize_culture
from myelinscope.culture.simulation.well import simulate_culture
from myelinscope.io.geojson import serialize_feature_collection

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.append(str(CHECKOUT / "tests"))
import command_tour  # noqa: E402

DISTINCT_MASK_COUNT = 3
LARGE_SIDE_FIBERS = 317
"""The side of a square of 100,000 fibers."""


def write_well(path: Path) -> None:
    """Write a well of 8,000² pixels with 1,000 cells."""
    path.write_bytes(serialize_culture(simulate_culture(1, (4000, 4000), 1000 / 16, 75, ensheathing_fraction=0.25)))


def write_masks(directory: Path) -> None:
    """Write different masks of 10,000 fibers each."""
    directory.mkdir()
    for seed in range(DISTINCT_MASK_COUNT):
        draw_mask(directory / f"mask{seed}.png", seed=seed)


def write_regions(path: Path, count: int, side_px: int = 3200) -> None:
    """Write `count` round regions that cover a square of `side_px`, and overlap their neighbors."""
    columns = round(count**0.5)
    step = side_px / columns
    outlines = (
        shapely.Point((index % columns + 0.5) * step, (index // columns + 0.5) * step).buffer(0.6 * step)
        for index in range(count)
    )
    features = (
        {"type": "Feature", "geometry": shapely.geometry.mapping(outline), "properties": {"name": f"area {index}"}}
        for index, outline in enumerate(outlines)
    )
    path.write_bytes(serialize_feature_collection(features))


class Cases:
    """Each method `time_CASE` runs one command of the package in `checkout`, and keeps its results in `directory`."""

    def __init__(self, checkout: Path, directory: Path) -> None:
        self.checkout = checkout
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def _run_command(self, *arguments: object) -> Timing:
        return measure_command(*arguments, cwd=self.directory, package_root=self.checkout / "python")

    def _get_input(self, name: str, write: Callable[[Path], object]) -> Path:
        if not (path := self.directory.parent / name).exists():
            write(path)
        return path

    def _get_results(self, name: str, *arguments: object) -> Path:
        if not (path := self.directory / name).exists():
            self._run_command(*arguments, "--out", path)
        return path

    def _get_empty_path(self) -> Path:
        shutil.rmtree(path := self.directory / "output", ignore_errors=True)
        return path

    def _get_small_study(self) -> Path:
        return self._get_input("small", lambda path: command_tour.write_inputs(path, 4, 1280, (4, 4)))

    def _get_small_results(self) -> Path:
        return self._get_results("small", "segment", self._get_small_study() / "slides")

    def _time_filter(self, results: Path) -> Timing:
        """Alternate between two thresholds, so that every run changes the files."""
        is_lowered = '"min_solidity": 0.85' in next(results.glob("*/run.json")).read_text("utf-8")
        eccentricity, solidity = (0.95, 0.9) if is_lowered else (0.99, 0.85)
        return self._run_command("filter", results, "--max-eccentricity", eccentricity, "--min-solidity", solidity)

    def _time_regions(self, count: int) -> Timing:
        mask = self._get_input("masks", write_masks) / "mask0.png"
        regions = self._get_input(f"regions{count}.geojson", lambda path: write_regions(path, count))
        options = "--pixel-size", 0.25, "--regions", regions, "--out", self._get_empty_path()
        return self._run_command("measure", mask, *options)

    def time_well(self) -> Timing:
        """`sheaths`, 8,000² pixels and 1,000 candidates."""
        return self._run_command(
            "sheaths", self._get_input("well.ome.tif", write_well), "--out", self._get_empty_path()
        )

    def time_report_small(self) -> Timing:
        """`report`, four slides of 1,280²."""
        sheet = self._get_small_study() / "samples.csv"
        return self._run_command("report", self._get_small_results(), "--samples", sheet)

    def time_report_large(self) -> Timing:
        """`report`, 100 slides and a million fibers."""
        measured = self._get_results("masks", "measure", self._get_input("masks", write_masks), "--pixel-size", 0.25)
        if not (results := self.directory / "study").exists():
            shutil.copytree(measured, results, ignore=shutil.ignore_patterns("mask*"))
            for index in range(SLIDES):
                source = measured / f"mask{index % DISTINCT_MASK_COUNT}"
                shutil.copytree(source, results / f"slide{index:03}", copy_function=os.link)
        return self._run_command("report", results, "--samples", self._get_input("samples.csv", write_sample_sheet))

    def time_filter_small(self) -> Timing:
        """`filter`, four slides of 1,280²."""
        return self._time_filter(self._get_small_results())

    def time_filter_large(self) -> Timing:
        """`filter`, one slide of 100,000 fibers."""
        mask = self._get_input("large.png", lambda path: draw_mask(path, LARGE_SIDE_FIBERS))
        return self._time_filter(self._get_results("large", "measure", mask, "--pixel-size", 0.25))

    def time_evaluate(self) -> Timing:
        """`evaluate`, four slides of 1,280²."""
        study = self._get_small_study()
        return self._run_command("evaluate", study / "slides", "--labels", study / "labels", "--out", "scores")

    def time_regions_1000(self) -> Timing:
        """`measure`, 10,000 fibers in 1,000 regions."""
        return self._time_regions(1000)

    def time_regions_10000(self) -> Timing:
        """`measure`, 10,000 fibers in 10,000 regions."""
        return self._time_regions(10000)


def main() -> None:
    """Print one table row per case."""
    names = [name.removeprefix("time_") for name in vars(Cases) if name.startswith("time_")]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("other_checkout", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", default=names, help=f"any of {', '.join(names)} (default: all)")
    parser.add_argument("--repeat", type=int, default=1, help="report the fastest of this many runs")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    versions = Cases(arguments.other_checkout.resolve(), work / "other"), Cases(CHECKOUT, work / "this")
    print("| case | other checkout | this checkout | speedup |\n|---|---|---|---|")
    for name in arguments.cases:
        runs = [[getattr(version, f"time_{name}")() for version in versions] for _ in range(arguments.repeat)]
        other, this = map(min, zip(*runs, strict=True))
        cells = [f"{run.seconds:.2f} s, {run.cpu_s:.2f} CPU-s, {run.peak_gb:.2f} GB" for run in (other, this)]
        speedup = f"{other.seconds / this.seconds:.2f}; {other.cpu_s / this.cpu_s:.2f} by CPU time"
        print(f"| {getattr(Cases, f'time_{name}').__doc__[:-1]} | {' | '.join(cells)} | {speedup} |", flush=True)


if __name__ == "__main__":
    main()
