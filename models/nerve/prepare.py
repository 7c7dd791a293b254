"""Collect the train splits of the public data in one small directory, which is all that training reads.

    python models/nerve/prepare.py DATA IMAGES

IMAGES receives `SET/NAME.jpg`, gray with myelin dark, and beside it whichever of these are known: `NAME.fibers.png`
(whole-fiber labels), `NAME.axons.png` and `NAME.background.png` (pixels that hold no fiber).
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile
from PIL import Image
from skimage.data import immunohistochemistry
from skimage.morphology import remove_small_objects
from sources import COUNTS_FILE, PIXEL_SIZES_FILE, resize_image

from myelinscope.arrays import GrayImage, Mask
from myelinscope.nerve.training.traced_samples import label_traced_fibers

SECTION_TRAIN_COLUMNS = 3168
# Model-labelled: a generous outline of the fascicle in the train half of the section. No fiber lies outside it.
SECTION_FASCICLE = np.array([
    (3168, 1080), (2500, 1200), (2250, 1000), (2000, 900), (1500, 900), (1150, 1100), (500, 2400), (560, 2900),
    (780, 3300), (950, 3700), (1200, 4020), (1650, 4400), (1950, 4450), (2080, 4750), (2400, 5060), (2800, 5260),
    (3168, 5320),
])  # fmt: skip
SECTION_FOLD = np.array([(1900, 500), (1880, 1800), (1650, 2500), (1000, 3150), (600, 3700), (0, 3700), (0, 500)])
SECTION_ROWS = slice(300, 5900)
WRINKLE_BLUE = 68
"""In the section, wrinkles have less blue than this, and myelin more."""
OPTIC_ZOOM = 0.0637 / 0.08
MISC_ZOOMS = {"axonseg_img_test": 0.35, "axonseg_mini_test": 0.4, "axonseg_test_axonseg": 0.4, "astih_BF1_281b38": 1.5}
"""These bring images of unknown scale near the working resolution."""
UNUSABLE_IMAGE = "astih_BF1_figA"
"""A figure, shrunk too far to show its sheaths."""


def read_gray(path: Path) -> GrayImage:
    """Return an 8-bit image as gray."""
    return np.array(Image.open(path).convert("L"))


def write_image(stem: Path, gray: GrayImage, **labels: np.ndarray) -> None:
    """Write an image and its label images."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(gray).save(f"{stem}.jpg", quality=94)
    for name, image in labels.items():
        Image.fromarray(image if image.dtype == bool else image.astype(np.uint16)).save(f"{stem}.{name}.png")


def register_image(image: GrayImage, tracing: GrayImage) -> GrayImage:
    """Return `image` moved under its tracing. Most tracings lie a fraction of a pixel off, all in one direction."""
    myelin = cv2.GaussianBlur(((tracing > 64) & (tracing < 192)).astype(np.float32), (0, 0), 1)
    darkness = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 8) - image
    _, shift = cv2.findTransformECC(myelin, darkness, np.eye(2, 3, dtype=np.float32), cv2.MOTION_TRANSLATION)
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, shift, image.shape[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)


def write_traced_image(stem: Path, image: GrayImage, tracing: GrayImage) -> None:
    """Write an image with the labels of its tracing."""
    is_axon = remove_small_objects(tracing > 192, max_size=4)  # Some tracings have a speck wherever two sheaths meet.
    fibers = label_traced_fibers(is_axon, tracing > 64)
    write_image(stem, register_image(image, tracing), fibers=fibers, axons=is_axon, background=tracing <= 64)


def write_section(path: Path, output_directory: Path) -> None:
    """Write the train half of the real section: its fascicle outside the fold, and the tissue around it."""
    rgb = np.asarray(Image.open(path))[:, :SECTION_TRAIN_COLUMNS]
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)

    def rasterize(outline: np.ndarray) -> Mask:
        return cv2.fillPoly(np.zeros_like(gray), [outline], 1) > 0

    fascicle = rasterize(SECTION_FASCICLE)
    is_near_tissue = cv2.blur((gray < 170).astype(np.float32), (151, 151)) > 0.03
    usable = fascicle & ~rasterize(SECTION_FOLD)
    wrinkles = usable & (rgb[..., 2] < WRINKLE_BLUE)
    masks = {"background": is_near_tissue & ~fascicle, "fascicle": fascicle, "usable": usable, "wrinkles": wrinkles}
    cropped = {name: mask[SECTION_ROWS] for name, mask in masks.items()}
    write_image(output_directory / "section/section", gray[SECTION_ROWS], **cropped)


def prepare_images(data_directory: Path, output_directory: Path) -> None:
    """Write every training image."""
    nerve = data_directory / "nerve"
    manifest = pd.read_csv(nerve / "manifest.csv").query("split == 'train'")
    for row in manifest.itertuples():
        path = Path(row.file)
        stem = output_directory / path.with_suffix("")
        image = read_gray(nerve / path)
        if isinstance(row.labels_file, str):
            write_traced_image(
                stem, 255 - image if row.modality == "SEM" else image, read_gray(nerve / row.labels_file)
            )
        elif path.stem != UNUSABLE_IMAGE:
            zoom = OPTIC_ZOOM if path.parent.name == "rat_optic_counts" else MISC_ZOOMS.get(path.stem, 1)
            write_image(stem, resize_image(image, zoom))
    counts = pd.read_csv(nerve / "rat_optic_counts/counts.csv").query("split == 'train'")
    counts.to_csv(output_directory / COUNTS_FILE, index=False)
    manifest[["file", "pixel_size_um"]].to_csv(output_directory / PIXEL_SIZES_FILE, index=False)
    write_section(nerve / "nanozoomer/section.tif", output_directory)

    tissues = {
        "hematoxylin_eosin": tifffile.imread(data_directory / "formats/ome/OS-1-detail.ome.tif"),
        "colon": immunohistochemistry(),
    }
    for name, rgb in tissues.items():
        write_image(output_directory / "other_tissue" / name, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    for path in sorted((data_directory / "cultures/nuclei").glob("*.png"))[::2]:
        labels = tifffile.imread(path.with_name(f"{path.stem}_labels.tif"))
        write_image(output_directory / "nuclei" / path.stem, read_gray(path), nuclei=labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    prepare_images(**vars(parser.parse_args()))
