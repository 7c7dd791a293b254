"""Time `segment` and `measure` beside their peers, in one run.

    python benchmarks/speed.py [--baseline OTHER_CHECKOUT] [--model DIR] [--runs N] [CASE ...]

The cases are section, cores, gigapixel, small, plain and masks. The last two need the peers:

    pip install -e ".[train]" loguru requests imageio && pip install --no-deps axondeepseg==5.5.0
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import NERVE, PACKAGE_ROOT, SECTION, Timing, create_slide, measure_command
from PIL import Image

RABBIT = "23G-15_40X_26_0006.png"
RABBIT_UM = 0.217


def tile_labels(rows: int, columns: int) -> np.ndarray:
    """Return the rabbit test labels, repeated."""
    return np.tile(np.asarray(Image.open(NERVE / "rabbit_tb/labels" / RABBIT).convert("L")), (rows, columns))


def measure_axondeepseg_s(labels: np.ndarray) -> float:
    """Time AxonDeepSeg's measures, without its import or any file."""
    from AxonDeepSeg.morphometrics.compute_morphometrics import get_axon_morphometrics
    from loguru import logger

    logger.remove()
    warnings.simplefilter("ignore", FutureWarning)
    started = time.perf_counter()
    get_axon_morphometrics(im_axon=labels == 255, im_myelin=labels == 127, pixel_size=RABBIT_UM)
    return time.perf_counter() - started


def measure_baseline_network_s() -> float:
    """Time the paper's UNet over the section at its own pixel size, without imports or decoding."""
    import torch
    from monai.inferers import sliding_window_inference

    from myelinscope.nerve.model.networks import ThomsonUNet

    network = ThomsonUNet().unet.eval()
    image = torch.tensor(np.asarray(Image.open(SECTION).convert("L")))[None, None] / 255
    started = time.perf_counter()
    with torch.inference_mode():
        sliding_window_inference(image, 512, 1, network, overlap=0.25, mode="gaussian")
    return time.perf_counter() - started


class Cases:
    """Each method `time_CASE` prints the figures of one case, and writes into `directory`."""

    def __init__(self, directory: Path, baseline: Path | None, model: Path | None, run_count: int) -> None:
        self.directory = directory
        self.baseline = baseline
        self.model = model
        self.run_count = run_count
        self.output_directories: list[Path] = []

    def _run_command(self, *arguments: object, checkout: Path | None = None) -> Timing:
        """Run a command of this package, or of `checkout`, into a new output directory."""
        self.output_directories.append(self.directory / f"out{len(self.output_directories)}")
        if self.model and arguments[0] == "segment" and not checkout:
            arguments += ("--model", self.model)
        return measure_command(
            *arguments,
            "--out",
            self.output_directories[-1],
            package_root=checkout / "python" if checkout else PACKAGE_ROOT,
        )

    def _measure_medians(self, *commands: Callable[[], Timing]) -> list[Timing]:
        """Run `commands` in turn, so that a changing load affects them equally."""
        runs = [[command() for command in commands] for _ in range(self.run_count)]
        return [Timing(*figures) for figures in np.median(runs, axis=0)]

    def _read_fiber_count(self) -> int:
        return int(pd.read_csv(self.output_directories[-1] / "summary.csv").fiber_count.sum())

    def _compare_job_counts(self, label: str, *arguments: object) -> None:
        one, two = self._measure_medians(*(partial(self._run_command, *arguments, "--jobs", jobs) for jobs in (1, 2)))
        tables = {tuple(map(Path.read_bytes, sorted(out.glob("*/*.csv")))) for out in self.output_directories}
        assert len(tables) == 1 and all(tables), "the tables are missing, or depend on --jobs"
        print(f"{label}: {describe_timing(two)}; {one.seconds / two.seconds:.2f} times as fast as --jobs 1")

    def time_section(self) -> None:
        """The whole command, against the baseline checkout."""
        checkouts = [self.baseline, None] if self.baseline else [None]
        commands = (partial(self._run_command, "segment", SECTION, checkout=checkout) for checkout in checkouts)
        *others, current = self._measure_medians(*commands)
        print(f"the section, {self._read_fiber_count()} fibers: {describe_timing(current)}")
        for other in others:
            print(f"  baseline: {describe_timing(other)}; {other.seconds / current.seconds:.2f} times as long")

    def time_cores(self) -> None:
        """One slide of four sections, with one job and with two."""
        slide = create_slide(self.directory / "four.ndpi", "--grid", 2, 2)
        self._compare_job_counts("a slide of four sections", "segment", slide)

    def time_gigapixel(self) -> None:
        """25 sections on 1.2 gigapixels. With two jobs on two idle cores, one core is idle during the serial part."""
        slide = create_slide(self.directory / "slide.ndpi", "--grid", 5, 5)
        timing = self._run_command("segment", slide, "--jobs", 2)
        serial_s = 2 * timing.seconds - timing.cpu_s
        print(f"25 sections, {self._read_fiber_count()} fibers: {describe_timing(timing)}")
        print(f"  serial part: {serial_s:.1f} s, {serial_s / timing.cpu_s:.1%} of the CPU time")

    def time_small(self) -> None:
        """Many small images, with one job and with two."""
        (self.directory / "in").mkdir()
        image = Image.open(NERVE / "rabbit_tb" / RABBIT)
        for number in range(300):
            image.crop((number, number, number + 512, number + 512)).save(
                self.directory / f"in/{number}.jpg", quality=92
            )
        self._compare_job_counts("300 small images", "segment", self.directory / "in", "--pixel-size", RABBIT_UM)

    def time_plain(self) -> None:
        """The plain pipeline on the section."""
        network_s = measure_baseline_network_s()
        measures_s = measure_axondeepseg_s(tile_labels(3, 3))
        print(f"plain pipeline: {network_s:.1f} + {measures_s:.1f} = {network_s + measures_s:.1f} s")

    def time_masks(self) -> None:
        """`measure` against AxonDeepSeg."""
        Image.fromarray(labels := tile_labels(5, 6)).save(mask := self.directory / "mask.png")
        (timing,) = self._measure_medians(partial(self._run_command, "measure", mask, "--pixel-size", RABBIT_UM))
        peer_s = measure_axondeepseg_s(labels)
        print(f"measure, {self._read_fiber_count()} fibers: {describe_timing(timing)}")
        print(f"  AxonDeepSeg: {peer_s:.1f} s; {peer_s / timing.seconds:.1f} times as long")


def describe_timing(timing: Timing) -> str:
    """Return the wall time, CPU time and peak memory of `timing`."""
    return f"{timing.seconds:.2f} s, {timing.cpu_s:.1f} CPU-s, {timing.peak_gb:.2f} GB"


def main() -> None:
    """Run the cases that the command line names; by default, all."""
    names = [name.removeprefix("time_") for name in vars(Cases) if name.startswith("time_")]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("cases", nargs="*")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(names):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    for name in arguments.cases or names:
        with tempfile.TemporaryDirectory() as scratch:
            getattr(Cases(Path(scratch), arguments.baseline, arguments.model, arguments.runs), f"time_{name}")()


if __name__ == "__main__":
    main()
