"""Text for QuPath's window: progress lines, and messages that name the menu's fields instead of command-line flags."""

import re
import sys
from typing import Any

Message = dict[str, Any]
"""A request or a response, as JSON. A response's `lines` and `errors` are shown to the user."""

FIELD_LABELS = {
    "--pixel-size": "Pixel size",
    "--myelin": "Myelin",
    "--model": "Model",
    "--inside": "Inside class",
    "--reset": "Reset stored settings",
    "--max-eccentricity": "Maximum eccentricity",
    "--min-solidity": "Minimum solidity",
    "--min-axon-area": "Minimum axon area",
    "--samples": "Sample sheet",
    "--control": "Control group",
    "--paired": "Paired",
    "--factor": "Second factor",
    "--test": "Test",
    "--marker-channel": "Marker channel",
    "--nuclei-channel": "Nuclei channel",
    "--min-length": "Minimum length",
    "--min-width": "Minimum width",
    "--min-brightness": "Minimum brightness",
    "--nucleus-diameter": "Nucleus diameter",
    "--fiber-angle": "Nanofiber angle",
    "--steps": "Steps",
    "--out": "Output directory",
    "--slides": "Slide directory",
}
FIELD_LABELS_BY_KEYWORD = {flag[2:].replace("-", "_"): f'"{label}"' for flag, label in FIELD_LABELS.items()}
CHANGED_KEYWORD = re.compile(r"\b(\w+?)(?:_um2?|_deg)?(?= changed from )")
"""A Python keyword and its unit, in the reason for measuring an image again."""
MENU_ITEMS = {
    "segment": "Segment project",
    "sheaths": "Measure sheaths",
    "filter": "Set thresholds",
    "review": "Open review page",
    "report": "Open report",
    "train": "Fine-tune model",
    "qupath pull": "Save corrections",
    "qupath push": "Import results",
}
REPLACEMENTS = {
    # A flag that comes with its Python keyword.
    r"(?:`\w+`|\b\w+_\w+|\bfactor) \((--[\w-]+)\)|(--[\w-]+) \(`\w+`\)": r"\1\2",
    r"give the slide's faults\.geojson to --regions": 'choose "Show folds and blur" and "Ignore selected annotations"',
    r"(?:add|give) --myelin bright": 'set "Myelin" to bright',
    r"give a? ?report a (?:sample sheet|plate map) with --samples": "assign the groups in the menu",
    r" or push with --replace": "",
    r" and push with --replace": " and the image's fibers",
    r": try it alone with --jobs 1": ": close other programs, and segment it alone",
    r"Use fewer --jobs": "Segment it alone",
    r"or draw --regions": 'or draw the fascicles and choose "Segment selected annotations"',
    r"a directory that `train` or `train-sheaths` wrote": "a model's directory, or leave it empty",
    r"a directory that `myelinscope train-sheaths` wrote": "a model for cultures, or leave it empty",
    r" Give it to `myelinscope measure`\.": " Remove it from the project.",
    r"Give its --recipe, or --from-scratch": "Choose another --model",
    r"Try --device cpu, or --from-scratch": "Check the tracings",
    r"Try a smaller --tile-size, or --device cpu": "Close other programs, and try again",
    r'It needs the "czi" extra.*': "This Python has no CZI reader. Export the image from QuPath as OME-TIFF.",
}


def rewrite_for_menu(message: str) -> str:
    """Return `message` with its flags and commands replaced by the menu's fields and items."""
    message = CHANGED_KEYWORD.sub(lambda match: FIELD_LABELS_BY_KEYWORD.get(match[1], match[0]), message)
    for pattern, replacement in REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    for flag, label in FIELD_LABELS.items():
        message = re.sub(rf"(?<![^\s(]){flag}(?![\w-]|\.\w)", f'"{label}"', message)
    for command, item in MENU_ITEMS.items():
        message = re.sub(f"`(?:myelinscope )?{command}`", f'"{item}"', message)
    return message


def write_event(name: str, value: object) -> None:
    """Write a line with `name` and `value` for Python.groovy. It is a single write, since several threads call this."""
    sys.stdout.write(f"myelinscope {name} {value}\n")
    sys.stdout.flush()


def report_progress(fraction: float) -> None:
    """Set the progress bar to `fraction`, from 0 to 1."""
    write_event("progress", f"{fraction:.4f}")
