"""The planes that a nerve network returns. Saved models depend on them."""

from enum import IntEnum

MAX_EDGE_WIDTH_PX = 16


class Output(IntEnum):
    """Full-resolution planes, from 0 to 1. A semantic network has only the first two."""

    AXON = 0
    """The fraction of the pixel that lies inside a sheath."""
    FIBER = 1
    """The fraction that lies inside a fiber's outer outline."""
    CORE = 2
    """Rises from 0 on each fiber's outer outline to the probability that it is a fiber."""
    ATTRIBUTES = 3
    """Each 2 × 2 pixels hold the values of `Attribute`, in row-major order."""


class Attribute(IntEnum):
    """Half-resolution planes, defined within a fiber's core."""

    FOLDED = 0
    """Only a training target: the outlines show a fold more reliably."""
    DEGENERATING = 1
    EDGE_WIDTH = 2
    """The image's edge width in pixels, as an exponent of `MAX_EDGE_WIDTH_PX`."""
