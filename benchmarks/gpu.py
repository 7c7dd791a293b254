"""Time `segment` on a GPU and on the CPU, and compare their fibers. The slides repeat the demo's simulated nerve.

python benchmarks/gpu.py [--device cuda] [--model DIR] [--repeats 5 25]
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile
from common import measure_command
from scipy.spatial import KDTree

from myelinscope.nerve.simulation import simulate_nerve

PERIOD_PX = 1280
TILE_PX = 256


def write_slide(path: Path, repeats: int) -> None:
    """Write an SVS pyramid of `repeats` × `repeats` nerves. Each distinct tile is encoded once."""
    nerve = simulate_nerve(side_px=PERIOD_PX)
    period_tiles = PERIOD_PX // TILE_PX
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for downsample in (1, 4, 16):
            reduced = cv2.resize(nerve.image, None, fx=1 / downsample, fy=1 / downsample, interpolation=cv2.INTER_AREA)
            blocks = np.tile(reduced[..., ::-1], (downsample, downsample, 1)).reshape(
                period_tiles, TILE_PX, -1, TILE_PX, 3
            )
            encoded = {
                (row, column): cv2.imencode(".jpg", blocks[row, :, column])[1].tobytes()
                for row, column in product(range(period_tiles), repeat=2)
            }
            side_px = repeats * PERIOD_PX // downsample
            indices = [index % period_tiles for index in range(-(-side_px // TILE_PX))]
            file.write(
                (encoded[position] for position in product(indices, repeat=2)),
                shape=(side_px, side_px, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="rgb",
                description=f"Aperio simulation\n|MPP = {nerve.pixel_size_um}",
                metadata=None,
            )


def describe_agreement(cpu: pd.DataFrame, gpu: pd.DataFrame) -> str:
    """Compare the counted fibers of the tables `cpu` and `gpu`."""
    cpu, gpu = (table[table.status != "rejected"] for table in (cpu, gpu))
    distances, _ = KDTree(gpu[["x_px", "y_px"]]).query(cpu[["x_px", "y_px"]])
    cpu_g_ratio, gpu_g_ratio = (table.g_ratio[table.status == "accepted"].mean() for table in (cpu, gpu))
    return (
        f"{len(gpu)} fibers for the CPU's {len(cpu)}, {np.mean(distances < 1):.2%} of which match within a pixel; "
        f"mean g-ratio {gpu_g_ratio - cpu_g_ratio:+.4f}"
    )


def compare_devices(directory: Path, repeats: int, device: str, model: Path | None) -> None:
    """Segment a slide of `repeats` × `repeats` nerves in `directory` with `model`, on the CPU and on `device`."""
    write_slide(slide := directory / "slide.svs", repeats)
    print(f"{(repeats * PERIOD_PX) ** 2 / 1e6:.0f} megapixels", flush=True)
    tables = []
    for index, name in enumerate(("cpu", device)):
        options = ["--device", name, "--out", directory / str(index), *(["--model", model] if model else [])]
        timing = measure_command("segment", slide, *options)
        print(f"  {name}: {timing.seconds:.1f} s, {timing.cpu_s:.1f} CPU-s, {timing.peak_gb:.2f} GB", flush=True)
        tables.append(pd.read_csv(directory / str(index) / "slide/fibers.csv"))
    print(f"  {describe_agreement(*tables)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--repeats", type=int, nargs="+", default=[5, 25])
    arguments = parser.parse_args()
    for count in arguments.repeats:
        with tempfile.TemporaryDirectory() as scratch:
            compare_devices(Path(scratch), count, arguments.device, arguments.model)
