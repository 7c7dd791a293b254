"""Random specimens with exact labels, for training."""

from dataclasses import replace

import numpy as np

from myelinscope.geometry.synthetic import sample_log_uniform
from myelinscope.nerve.simulation.artifacts import draw_artifacts
from myelinscope.nerve.simulation.canvas import OVERSAMPLING, Canvas
from myelinscope.nerve.simulation.packing import pack_fibers
from myelinscope.nerve.simulation.population import (
    sample_central_population,
    sample_peripheral_population,
    sample_regenerating_population,
)
from myelinscope.nerve.simulation.tissue import (
    draw_cells,
    draw_collars,
    draw_endoneurium,
    draw_neuropil,
    draw_surroundings,
)

SPECIMEN_PX = 640
KIND_PROBABILITIES = {"peripheral": 0.47, "clean": 0.25, "regenerating": 0.17, "central": 0.11}
"""A clean specimen has intact fibers on plain endoneurium, and nothing else."""


def simulate_specimen(seed: int, side_px: int = SPECIMEN_PX) -> Canvas:
    """Return a stained resin section of a random kind, `side_px` canvas pixels wide, for light microscopy."""
    rng = np.random.default_rng([0, seed])
    kind = rng.choice(list(KIND_PROBABILITIES), p=list(KIND_PROBABILITIES.values()))
    pixel_size_um = rng.uniform(0.2, 0.25) if rng.random() < 0.7 else sample_log_uniform(rng, 0.08, 0.2)
    if kind == "central":
        pixel_size_um = sample_log_uniform(rng, 0.075, 0.14)
    samplers = {"regenerating": sample_regenerating_population, "central": sample_central_population}
    population = samplers.get(kind, sample_peripheral_population)(rng, pixel_size_um)
    canvas = Canvas.create_blank(rng, side_px, pixel_size_um / OVERSAMPLING)
    level = population.endoneurium_density
    contrast = sample_log_uniform(rng, 0.02, 0.16) * (1 - level)
    if kind == "clean":
        draw_endoneurium(canvas, level, contrast * (rng.random() < 0.75))
        intact = replace(population, incisure_fraction=0, folded_fraction=0, degenerating_fraction=0)
        roughness = sample_log_uniform(rng, 0.005, 0.15)
        pack_fibers(canvas, replace(intact, roughness=roughness, mottle=rng.uniform(0, 0.08)))
        return canvas

    draw_endoneurium(canvas, level, contrast)
    if rng.random() < 0.15:
        fascicle = canvas.sample_texture(0.7 * side_px * canvas.pixel_size_um) > rng.uniform(-0.8, 1.2)
        draw_surroundings(canvas, fascicle, level)
    draw_cells(canvas, level)
    if kind == "regenerating":
        canvas.occupied |= canvas.sample_texture(rng.uniform(4, 12)) > rng.uniform(0, 2)  # Leaves clusters.
        pack_fibers(canvas, population)
        draw_collars(canvas, rng.uniform(0.3, 1.3), population.axon_density - level + rng.uniform(0, 0.12))
    else:
        pack_fibers(canvas, population)
        draw_collars(canvas, rng.uniform(0.05, 0.6), rng.uniform(-0.7 * level, 0.3 * (1 - level)))
    draw_artifacts(canvas)
    return canvas


def simulate_large_fibers(seed: int, side_px: int = SPECIMEN_PX) -> Canvas:
    """Return fibers of about 50 to 200 canvas pixels, for use without oversampling."""
    rng = np.random.default_rng([2, seed])
    pixel_size_um = sample_log_uniform(rng, 0.08, 0.24)
    canvas = Canvas.create_blank(rng, side_px, pixel_size_um)
    population = replace(
        sample_peripheral_population(rng, pixel_size_um),
        diameter_um=sample_log_uniform(rng, 60, 190) * pixel_size_um,
        packing=rng.uniform(0.25, 1),
        g_ratio=rng.uniform(0.48, 0.85),
        roughness=sample_log_uniform(rng, 0.005, 0.12),
        collapse=sample_log_uniform(rng, 0.03, 0.4),
        mottle=rng.uniform(0, 0.1),
    )
    level = population.endoneurium_density
    draw_endoneurium(canvas, level, sample_log_uniform(rng, 0.02, 0.16) * (1 - level) * (rng.random() < 0.7))
    pack_fibers(canvas, population)
    return canvas


def simulate_micrograph(seed: int, side_px: int = SPECIMEN_PX) -> Canvas:
    """Return white matter or peripheral nerve at the resolution of electron microscopy."""
    rng = np.random.default_rng([1, seed])
    pixel_size_um = sample_log_uniform(rng, 0.02, 0.045)
    canvas = Canvas.create_blank(rng, side_px, pixel_size_um / OVERSAMPLING)
    axon_density = rng.uniform(0.1, 0.45)
    population = replace(
        sample_central_population(rng, pixel_size_um),
        diameter_um=sample_log_uniform(rng, 25, 130) * pixel_size_um,
        packing=rng.uniform(0.2, 1.2),
        g_ratio=rng.uniform(0.58, 0.88),
        roughness=rng.uniform(0.02, 0.1),
        obliquity=1,
        incisure_fraction=rng.uniform(0, 0.35),
        degenerating_fraction=0,
        axon_density=axon_density,
        mottle=rng.uniform(0.06, 0.18),
    )
    draw_neuropil(canvas, float(np.clip(axon_density + rng.normal(0.12, 0.1), 0.1, 0.6)))
    pack_fibers(canvas, population)
    granules = canvas.sample_texture(rng.uniform(1, 3) * pixel_size_um)
    canvas.density += rng.uniform(0.03, 0.14) * granules * np.clip(1.3 - canvas.density, 0.3, 1)
    return canvas
