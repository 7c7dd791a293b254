"""Display names of the reasons for exclusion and rejection, shared by the review page and the report."""

REASON_LABELS = {
    "solidity": "Crumpled",
    "eccentricity": "Oblique",
    "area": "Tiny",
    "border": "Cut by the border",
    "too_large": "Too large",
    "open_sheath": "Open sheath",
    "dark_axon": "Dark axon",
    "no_axon": "No visible axon",
    "degenerating": "Degenerating",
    "fold": "In a fold or tear",
    "blur": "Out of focus",
    "no_sheath": "No sheath",
    "confidence": "Doubtful",
    "stray": "Outside the nerve",
    "ignored": "In an ignored area",
    "review": "Decided by a person",
}


def get_reason_label(reason: str) -> str:
    """Return the display name of `reason`, a key from the `reasons` column of fibers.csv."""
    return REASON_LABELS.get(reason, reason.replace("_", " ").capitalize())
