"""Score a nerve model on the test and validation splits of the public data.

python benchmarks/accuracy.py [--model DIR] [NAME ...]
python benchmarks/accuracy.py --plot OUT.png [--model DIR]

The names are the keys of `SCORERS`; by default all are run. A plot shows the shipped model beside DIR.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from common import NERVE, SECTION, SHARED, create_slide
from morphology import score_morphology, score_mouse_morphology
from phantoms import plot_phantoms, score_conditions, score_em_phantoms, score_phantoms
from PIL import Image

import myelinscope
from myelinscope.models.manifest import INT8_GRAPH, Model

sys.path += [str(SHARED / "tools"), str(Path(__file__).resolve().parents[1] / "tests")]
from score import score

from helpers import create_ring_grid, draw_ring_image, find_nearest_fibers, save_image

RABBIT = NERVE / "rabbit_tb/23G-15_40X_26_0006.png"
RABBIT_PIXEL_UM = 0.217
SECTION_PIXEL_UM = 0.2268
MOUSE_PIXEL_UM = 0.11
"""The mouse images state no pixel size; this one follows from their fibers."""
WHORL_PX = (325, 665)


def segment_and_count(inputs: object, output_directory: Path, **options: object) -> pd.DataFrame:
    """Segment, and return the counted fibers."""
    return myelinscope.segment(inputs, output_directory, **options).fibers.query("status != 'rejected'")


def score_image(image: Path, labels: Path, output_directory: Path, **options: object) -> dict[str, float]:
    """Return the independent scorer's figures for one image."""
    myelinscope.segment(image, output_directory, jobs=1, **options)
    return score(output_directory / image.stem / "fibers.geojson", labels)


def score_tracings(output_directory: Path, model: Path | None) -> None:
    """Print the scores on the traced test images."""
    for row in pd.read_csv(NERVE / "manifest.csv").query("split == 'test'").dropna(subset="labels_file").itertuples():
        options = {"pixel_size_um": row.pixel_size_um, "myelin": "bright" if row.modality == "SEM" else "dark"}
        print(
            row.file, score_image(NERVE / row.file, NERVE / row.labels_file, output_directory, model=model, **options)
        )


def score_retraced(output_directory: Path, model: Path | None) -> None:
    """Print how well the rabbit tracing agrees with itself, where two of its train images overlap."""
    strips = {"0002": np.s_[:60, :-19], "0003": np.s_[964:, 19:]}
    images, tracings = (
        [
            np.array(Image.open(directory / f"23G-15_40X_26_{name}.png").convert("L"))[strip].copy()
            for name, strip in strips.items()
        ]
        for directory in (RABBIT.parent, RABBIT.parent / "labels")
    )
    warp = cv2.findTransformECC(*images, np.eye(2, 3, dtype=np.float32), cv2.MOTION_AFFINE)[1]
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    second = cv2.warpAffine(tracings[1], warp, tracings[1].shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    myelinscope.measure(
        save_image(second, output_directory / "second.png"), output_directory / "out", pixel_size_um=RABBIT_PIXEL_UM
    )
    first = save_image(tracings[0], output_directory / "first.png")
    print("one tracing against the other:", score(output_directory / "out/second/fibers.geojson", first))


def score_rings(output_directory: Path, model: Path | None) -> None:
    """Print the bias on circular rings of 3 to 14 µm, thick and thin side by side, under a Gaussian blur."""
    for pixel_um in (0.11, 0.23, 0.46):
        shape = (round(300 / pixel_um),) * 2
        rings = create_ring_grid(shape, (1.5 / pixel_um, 7 / pixel_um), (0.45, 0.88), seed=5)
        path = save_image(draw_ring_image(rings, shape, blur_px=0.25 / pixel_um), output_directory / f"{pixel_um}.png")
        fibers = segment_and_count(path, output_directory / f"out{pixel_um}", model=model, pixel_size_um=pixel_um)
        nearest = find_nearest_fibers(fibers, rings)
        is_found = (nearest.distance_px * pixel_um < 0.5).to_numpy()
        true, measured = rings[is_found, 3], nearest.g_ratio[is_found]
        print(
            f"rings at {pixel_um} µm: {is_found.sum()} of {len(rings)} found, {len(fibers) - is_found.sum()} false, "
            f"bias {(measured - true).mean():+.3f}, slope {np.polyfit(true, measured, 1)[0]:.2f}"
        )


def score_brain(output_directory: Path, model: Path | None) -> None:
    """Print the mean scores on the validation images of brain TEM."""
    scores = pd.DataFrame(
        score_image(
            NERVE / row.file, NERVE / row.labels_file, output_directory, model=model, pixel_size_um=row.pixel_size_um
        )
        for row in pd.read_csv(NERVE / "manifest.csv").query("split == 'validation'").itertuples()
    )
    print("brain TEM:", scores.mean().round(3).to_dict(), "smallest count", scores["count"].min())


def score_optic(output_directory: Path, model: Path | None) -> None:
    """Print the count error in optic nerve, beside that of three published programs."""
    tiles = pd.read_csv(NERVE / "rat_optic_counts/counts.csv").query("split == 'test'")
    images = [NERVE / "rat_optic_counts" / file for file in tiles.file]
    fibers = segment_and_count(images, output_directory, model=model, pixel_size_um=0.0637)
    counts = (1 - 0.5 * fibers.on_border).groupby(fibers.slide + ".png").sum()
    tiles["myelinscope"] = tiles.file.map(counts).fillna(0)
    errors = tiles[["myelinscope", "axonet", "axonj", "axonmaster"]].sub(tiles.manual, axis=0)
    print(f"optic, mean absolute error {errors.abs().mean().round(2).to_dict()}, bias {errors.myelinscope.mean():+.2f}")


def score_other_tissue(output_directory: Path, model: Path | None) -> None:
    """Print the count in tissue without nerve."""
    for name in ("ome/OS-2-ndpi.ome.tif", "svs/CMU-1-Small-Region.svs"):
        print(
            name, len(segment_and_count(SHARED / "data/formats" / name, output_directory / name, model=model)), "fibers"
        )


def score_robustness(output_directory: Path, model: Path | None) -> None:
    """Print how the count and the mean g-ratio of real test fields move when the image is degraded."""
    fields = {
        "rabbit": (np.asarray(Image.open(RABBIT).convert("RGB")), RABBIT_PIXEL_UM),
        "section": (np.asarray(Image.open(SECTION))[3000:4600, 3300:4900], SECTION_PIXEL_UM),
    }
    for field, (rgb, pixel_um) in fields.items():
        views = {
            "unchanged": rgb,
            "blurred by 0.3 µm": cv2.GaussianBlur(rgb, (0, 0), 0.3 / pixel_um),
            "half resolution": cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
            "half exposure": rgb / 2,
            "rotated": np.rot90(rgb),
            "gamma 0.7": 255 * (rgb / 255) ** 0.7,
            "gamma 1.4": 255 * (rgb / 255) ** 1.4,
            "zoom 1.4": cv2.resize(rgb, None, fx=1.4, fy=1.4, interpolation=cv2.INTER_CUBIC),
        }
        summaries = []
        for index, (name, view) in enumerate(views.items()):
            path = save_image(np.ascontiguousarray(np.rint(view), np.uint8), output_directory / f"{field}{index}.png")
            options = {"model": model, "pixel_size_um": pixel_um * len(rgb) / len(view), "jobs": 1}
            summaries.append(myelinscope.segment(path, output_directory / path.stem, **options).summary.iloc[0])
            first, last = summaries[0], summaries[-1]
            print(
                f"{field}, {name}: count {last.fiber_count / first.fiber_count - 1:+.1%}, mean g-ratio "
                f"{last.mean_g_ratio - first.mean_g_ratio:+.4f} ({last.mean_g_ratio_all - first.mean_g_ratio_all:+.4f} "
                f"with the excluded), blur {last.blur_um:.2f} µm"
            )


def score_diseased(output_directory: Path, model: Path | None) -> None:
    """Print the figures on regenerating and abnormal fibers. Only the faded rabbit image is a test image."""
    options = {"model": model, "pixel_size_um": RABBIT_PIXEL_UM}
    regenerating = NERVE / "rabbit_tb_unlabelled/22G-13_40X_23_0001.png"
    print("regenerating field:", len(segment_and_count(regenerating, output_directory / "field", **options)), "fibers")

    faded = (255 * (np.asarray(Image.open(RABBIT).convert("RGB")) / 255) ** 0.4).round().astype(np.uint8)
    labels = np.asarray(Image.open(RABBIT.parent / "labels" / RABBIT.name).convert("L"))
    paths = (
        save_image(cv2.resize(image, None, fx=0.55, fy=1.2, interpolation=interpolation), output_directory / name)
        for image, interpolation, name in (
            (faded, cv2.INTER_AREA, "faded.png"),
            (labels, cv2.INTER_NEAREST_EXACT, "labels.png"),
        )
    )
    print("rabbit, faded and oblique:", score_image(*paths, output_directory / "faded", **options))

    run = myelinscope.segment(
        NERVE / "mouse_unlabelled", output_directory / "mouse", model=model, pixel_size_um=MOUSE_PIXEL_UM
    )
    counted = run.fibers.query("status != 'rejected'")
    accepted = counted.query("status == 'accepted'")
    near_whorl = np.hypot(counted.x_px - WHORL_PX[0], counted.y_px - WHORL_PX[1]) < 35
    print(f"mouse: {len(counted)} fibers, {(accepted.g_ratio < 0.25).sum()} accepted with g under 0.25;", end=" ")
    print(
        f"{(near_whorl & (counted.slide == '5522')).sum()} in the whorl;", counted.morphology.value_counts().to_dict()
    )
    score_mouse_morphology(counted)


def score_tiling(output_directory: Path, model: Path | None) -> None:
    """Print the agreement of the section with itself elsewhere on the glass, and in other tiles."""
    slides = {gap: create_slide(output_directory / f"{gap}.ndpi", "--gap", gap) for gap in (328, 712, 336)}
    first = segment_and_count(slides[328], output_directory / "first", model=model)
    for name, gap, options in (("gap 712", 712, {}), ("gap 336", 336, {}), ("tiles of 800", 328, {"tile_px": 800})):
        other = segment_and_count(slides[gap], output_directory / name, model=model, **options)
        partners = find_nearest_fibers(other, first[["x_px", "y_px"]] + gap - 328)
        is_same = (partners.distance_px <= 1) & (
            np.abs(partners.g_ratio.fillna(0) - first.g_ratio.fillna(0).to_numpy()) <= 0.01
        )
        means = [table.g_ratio[table.status == "accepted"].mean() for table in (first, other)]
        print(
            f"{name}: {is_same.mean():.2%} same, count {len(other) / len(first) - 1:+.2%}, g {means[1] - means[0]:+.4f}"
        )


def score_precision(output_directory: Path, model: Path | None) -> None:
    """Print int8 against floating point for each set of real images, train splits too."""
    int8_model = Model.open(model).directory
    float_model = shutil.copytree(int8_model, output_directory / "float", ignore=shutil.ignore_patterns(INT8_GRAPH))
    sets = {
        "nanozoomer": {},
        "rabbit_tb": {"pixel_size_um": RABBIT_PIXEL_UM},
        "rabbit_tb_unlabelled": {"pixel_size_um": RABBIT_PIXEL_UM},
        "tem_fascicles": {"pixel_size_um": 0.0476},
    }
    for name, options in sets.items():
        exact, rounded = (
            segment_and_count(
                sorted((NERVE / name).glob("*.*")), output_directory / f"{name}{index}", model=directory, **options
            )
            for index, directory in enumerate((float_model, int8_model))
        )
        change = np.diff([table.g_ratio[table.status == "accepted"].mean() for table in (exact, rounded)])[0]
        print(f"{name}, {len(exact)} fibers: count {len(rounded) / len(exact) - 1:+.2%}, mean g-ratio {change:+.4f}")


def score_fine_tuning(output_directory: Path, model: Path | None) -> None:
    """Fine-tune on scanning EM without --myelin bright, which the model takes for empty, and score another rat."""
    training, validation = (NERVE / f"rat_sem/sub-{name}.png" for name in ("rat3_sample-data9", "rat4_sample-data12"))
    start = time.perf_counter()
    print(myelinscope.train(training, output_directory / "model", validation=validation, base=model, pixel_size_um=0.1))
    print(f"fine-tuning took {(time.perf_counter() - start) / 60:.1f} min")


SCORERS = {
    "phantoms": score_phantoms,
    "conditions": score_conditions,
    "em_phantoms": score_em_phantoms,
    "tracings": score_tracings,
    "rings": score_rings,
    "retraced": score_retraced,
    "brain": score_brain,
    "optic": score_optic,
    "other_tissue": score_other_tissue,
    "robustness": score_robustness,
    "diseased": score_diseased,
    "morphology": score_morphology,
    "tiling": score_tiling,
    "precision": score_precision,
    "fine_tuning": score_fine_tuning,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.plot:
            models = {"myelinscope": None} | ({arguments.model.name: arguments.model} if arguments.model else {})
            plot_phantoms(Path(scratch), models, arguments.plot)
        for scorer_name in arguments.names or ([] if arguments.plot else SCORERS):
            (directory := Path(scratch, scorer_name)).mkdir()
            SCORERS[scorer_name](directory, arguments.model)
