"""Training data for the thickness network: fields in which the segmentation's outlines are matched to the true ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sources
import torch
from scipy.spatial import KDTree
from stream import create_em_specimen_sampler, create_sharp_sample, create_specimen_sampler, render_specimen

from myelinscope.arrays import FloatArray, GrayImage, Indices, Mask
from myelinscope.geometry.box import Box
from myelinscope.geometry.rings import Rings
from myelinscope.models.manifest import Model
from myelinscope.nerve.core_instances import find_core_instances
from myelinscope.nerve.detection import detect_fibers
from myelinscope.nerve.measures import compute_perimeters
from myelinscope.nerve.model.engines import load_engine
from myelinscope.nerve.selection import MIN_CONFIDENCE
from myelinscope.nerve.sheath_profiles import describe_sheaths
from myelinscope.nerve.simulation.canvas import OVERSAMPLING
from myelinscope.nerve.simulation.specimens import simulate_micrograph, simulate_specimen
from myelinscope.nerve.training.camera import capture_images, wrap_digital_images
from myelinscope.nerve.training.microscope import Images, render_images, sample_microscopes
from myelinscope.nerve.training.sampler import PatchSampler, Source
from myelinscope.nerve.training.samples import Plane, convert_canvas

FIELD_PX = 224
FIELD_CORE = Box(12, 12, FIELD_PX - 12, FIELD_PX - 12)
CAMERAS_PER_FIELD = 4
MIN_FIBER_COUNT = 4
MIN_SCANNER_PIXEL_UM = 0.16


class Field(NamedTuple):
    """The N fibers that were detected in one image. Areas and perimeters are (N, 2): axon, then fiber."""

    features: FloatArray
    centers: FloatArray
    areas: FloatArray
    perimeters: FloatArray
    true_areas: FloatArray
    """NaN where unknown."""
    edge_width_px: float


def _measure_outlines(axons: Rings, outers: Rings) -> tuple[FloatArray, FloatArray]:
    (axon_areas, _), (fiber_areas, centers) = axons.compute_area_and_centroid(), outers.compute_area_and_centroid()
    return np.column_stack([axon_areas, fiber_areas]), centers


def match_fibers(
    centers: FloatArray, areas: FloatArray, other_centers: FloatArray, other_areas: FloatArray
) -> tuple[Indices, Mask]:
    """Return each fiber's index among the others, and whether that is the same fiber."""
    distances, indices = KDTree(other_centers).query(centers)
    ratios = np.abs(np.log(other_areas[indices] / areas))
    return indices, (distances < 1 + 0.1 * np.sqrt(areas[:, 1])) & (ratios[:, 1] < 0.6) & (ratios[:, 0] < 1.3)


def detect_field(model: Model, gray: GrayImage, pixel_size_um: float, edge_width_px: float) -> Field | None:
    """Return the fibers that `model` finds clear of the border, or None if they are too few."""
    axons, outers, has_axon, attributes = detect_fibers(
        load_engine(model)(gray), gray, FIELD_CORE, model, pixel_size_um
    )
    if len(axons) < MIN_FIBER_COUNT:
        return None
    outers = outers.take(has_axon)
    bounds = outers.compute_bounds()
    is_usable = attributes["confidence"][has_axon] > MIN_CONFIDENCE
    is_usable &= (bounds.min(1) > 4) & (bounds.max(1) < FIELD_PX - 4)
    if is_usable.sum() < MIN_FIBER_COUNT:
        return None
    axons, outers = axons.take(is_usable), outers.take(is_usable)
    areas, centers = _measure_outlines(axons, outers)
    perimeters = np.column_stack([compute_perimeters(axons), compute_perimeters(outers)])
    features = describe_sheaths(axons, outers, gray, pixel_size_um)
    return Field(features, centers, areas, perimeters, np.full_like(areas, np.nan), edge_width_px)


def capture_fields(
    model: Model,
    images: Images,
    planes: torch.Tensor,
    pixel_size_um: float,
    degradation: tuple[float, float] = (0.3, 0.2),
) -> Iterator[Field]:
    """Yield one image through several cameras, with the true areas from its (8, H, W) `planes`.

    `degradation` is the probability of a further blur, and that of a coarse scan.
    """
    labels = (255 * planes[Plane.AXON : Plane.CORE + 2]).round().byte().numpy()
    truth = find_core_instances(np.ascontiguousarray(labels), Box(0, 0, FIELD_PX, FIELD_PX))
    if truth.has_axon.sum() < MIN_FIBER_COUNT:
        return
    true_areas, true_centers = _measure_outlines(truth.axons, truth.outers.take(truth.has_axon))
    for _ in range(CAMERAS_PER_FIELD):
        gray, edge_width_px = capture_images(images, *degradation)
        if field := detect_field(model, gray[0, 0].numpy(), pixel_size_um, float(edge_width_px)):
            indices, is_matched = match_fibers(field.centers, field.areas, true_centers, true_areas)
            field.true_areas[is_matched] = true_areas[indices[is_matched]]
            yield field


def generate_fields(model: Model, image_directory: Path, seed: int) -> Iterator[tuple[str, list[Field]]]:
    """Yield fields without end, by kind. Those of kind "real" are one sharp image and its degraded copies."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    em_specimens = create_em_specimen_sampler(image_directory)
    micrographs = PatchSampler(sources.load_micrograph_sources(image_directory)[:3], "cpu")
    section = image_directory / "section/section.jpg"
    real_sources = [
        Source(
            [sources.create_empty_sample(sources.read_image(section), sources.read_image(section, "usable"))],
            2,
            (0.9, 1.1),
        )
    ]
    for name in ("rabbit_tb", "rabbit_tb_unlabelled"):
        samples = [
            sources.create_empty_sample(sources.read_image(path)) for path in sources.list_images(image_directory, name)
        ]
        real_sources.append(Source(samples, 1, (0.9, 1.1)))
    real = PatchSampler(real_sources, "cpu")

    def render_fields(sampler: PatchSampler, specimen_pixel_um: float) -> list[Field]:
        return list(capture_fields(model, *render_specimen(sampler, specimen_pixel_um, FIELD_PX)))

    def copy_fields(sampler: PatchSampler, pixel_size_um: float) -> list[Field]:
        planes = sampler.sample_patches(1, FIELD_PX)[0]
        return list(capture_fields(model, wrap_digital_images(planes[:, Plane.IMAGE]), planes[0], pixel_size_um))

    for index in range(seed * 10**6, (seed + 1) * 10**6):
        canvas = simulate_specimen(index)
        specimen, pixel_size_um = convert_canvas(canvas), canvas.pixel_size_um
        simulated = create_specimen_sampler(specimen)
        for _ in range(2):
            yield "simulated", render_fields(simulated, pixel_size_um)
        if index % 2:
            yield "em_specimen", render_fields(em_specimens, sources.EM_SPECIMEN_PIXEL_UM)
        elif index % 4:
            yield "micrograph", copy_fields(micrographs, 0.08 * 2.3 ** rng.random())
        else:
            is_micrograph = index % 8 == 0
            image = create_sharp_sample(convert_canvas(simulate_micrograph(index)) if is_micrograph else specimen)
            sampler = PatchSampler([Source([image], 1, (0.8, 1.2))], "cpu")
            yield "simulated", copy_fields(sampler, 0.025 if is_micrograph else pixel_size_um * OVERSAMPLING)
        if index % 2 == 0:
            images = wrap_digital_images(real.sample_patches(1, FIELD_PX)[0][:, Plane.IMAGE])
            views = (capture_images(images, *degradation)[0][0, 0].numpy() for degradation in ((0, 0), (1, 0), (0, 1)))
            fields = [detect_field(model, gray, 0.222, np.nan) for gray in views]
            if all(fields):
                yield "real", fields


def generate_defocused_fields(model: Model, image_directory: Path, seed: int) -> Iterator[tuple[str, list[Field]]]:
    """Yield simulated fields without end whose only blur is defocus, the commonest fault of a slide scan."""
    torch.manual_seed(seed)
    for index in range(seed * 10**6, (seed + 1) * 10**6):
        canvas = simulate_specimen(index)
        if canvas.pixel_size_um * OVERSAMPLING < MIN_SCANNER_PIXEL_UM:
            continue
        sampler = create_specimen_sampler(convert_canvas(canvas))
        for _ in range(2):
            planes, _, zoom = sampler.sample_patches(1, FIELD_PX * OVERSAMPLING)
            pixel_size_um = (canvas.pixel_size_um * OVERSAMPLING / zoom)[:, None, None]
            defocus_um = torch.empty_like(pixel_size_um).uniform_(0.5, 1.4) * torch.randn(()).sign()
            microscope = sample_microscopes(pixel_size_um)._replace(defocus_um=defocus_um, slant_um=0 * defocus_um)
            images = render_images(planes[:, Plane.IMAGE], microscope)
            planes = torch.nn.functional.avg_pool2d(planes, OVERSAMPLING)[0]
            yield "simulated", list(capture_fields(model, images, planes, float(pixel_size_um), (0, 0)))


def generate_blurred_fields(model: Model, image_directory: Path, seed: int) -> Iterator[tuple[str, list[Field]]]:
    """Yield simulated fields without end whose only blur is Gaussian, as that of incoherent light nearly is."""
    torch.manual_seed(seed)
    for index in range(seed * 10**6, (seed + 1) * 10**6):
        canvas = simulate_specimen(index)
        planes = create_specimen_sampler(create_sharp_sample(convert_canvas(canvas))).sample_patches(1, FIELD_PX)[0]
        images = wrap_digital_images(planes[:, Plane.IMAGE])
        yield "simulated", list(capture_fields(model, images, planes[0], canvas.pixel_size_um * OVERSAMPLING, (1, 0.1)))
