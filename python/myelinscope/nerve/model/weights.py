"""Loading and saving the torch network of a nerve model."""

from pathlib import Path

from myelinscope.io.files import write_file
from myelinscope.models.manifest import THICKNESS_WEIGHTS, Model
from myelinscope.models.weights import load_weights, write_model_directory
from myelinscope.nerve.model.networks import ARCHITECTURES, Network, Probabilities


def load_network(model: Model) -> Network:
    """Return a model's network, ready to run."""
    network = ARCHITECTURES[model.architecture]()
    load_weights(network, model)
    return network.eval()


def save_model(
    network: Network,
    directory: Path,
    name: str,
    pixel_range_um: tuple[float, float],
    threshold: float,
    pale_axons: bool = True,
    fine_pixel_um: float | None = None,
    thickness_weights: Path | None = None,
) -> Model:
    """Write a nerve model's directory, with a copy of the file `thickness_weights`. `Model` defines the rest."""
    if thickness_weights:
        directory.mkdir(parents=True, exist_ok=True)
        write_file(directory / THICKNESS_WEIGHTS, thickness_weights.read_bytes())
    return write_model_directory(
        network,
        Probabilities(network),
        network.input_channels,
        directory,
        name,
        network.architecture,
        pixel_range_um,
        threshold,
        pale_axons=pale_axons,
        fine_pixel_um=fine_pixel_um,
        thickness_network=bool(thickness_weights),
    )
