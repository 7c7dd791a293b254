"""Connectivity between the marker in a crop and the crop's target cell."""

import cv2
import numpy as np

from myelinscope.arrays import Mask
from myelinscope.culture.crops import CellCrop

MIN_PROCESS_INTENSITY = 0.07
MAX_GAP_UM = 3.6
"""Gaps up to this length are bridged: thin processes are beaded, and one missed bead must not detach an arbor."""


def threshold_marker(crop: CellCrop, sensitivity: float = 1) -> Mask:
    """Return the (rows, columns) mask of marker-positive pixels in `crop`. `sensitivity` divides the threshold."""
    return np.asarray(cv2.blur(crop.marker, (3, 1)) > max(MIN_PROCESS_INTENSITY, 1.5 * crop.noise) / sensitivity)


def find_connected_region(crop: CellCrop, foreground: Mask) -> Mask:
    """Return the part of `foreground` (rows, columns) connected to the target nucleus of `crop`, bridging gaps."""
    bridged = cv2.dilate((foreground | crop.target_mask).view(np.uint8), crop.grid.create_ellipse(MAX_GAP_UM / 2))
    seeds = np.flatnonzero(crop.target_mask)
    while len(seeds := seeds[bridged.flat[seeds] == 1]):
        cv2.floodFill(bridged, None, divmod(int(seeds[0]), crop.grid.columns)[::-1], 2, flags=8)
    return np.asarray(bridged == 2)
