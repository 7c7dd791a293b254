"""A named area of an image."""

import uuid
from dataclasses import dataclass
from functools import cached_property

import shapely


@dataclass(frozen=True)
class Region:
    """A named area over which fibers are aggregated. `outline` is in level-0 pixels."""

    name: str
    outline: shapely.Geometry
    section: str = ""

    @cached_property
    def id(self) -> str:
        """A UUID derived from the name and the outline. The region's annotation in QuPath has it too."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, self.name + encode_wkb_hex(self.outline)))


def encode_wkb_hex(geometry: shapely.Geometry) -> str:
    """Return `geometry.wkb_hex`, several times as fast."""
    return bytes(geometry.wkb).hex().upper()
