"""Applying selection thresholds to a result directory, also while a batch writes into it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import Timeout

from myelinscope.errors import ResultError
from myelinscope.nerve.results.directory import NerveResults
from myelinscope.nerve.selection import Selection, update_selection

THREAD_COUNT = 3
"""Drawing, encoding and writing release the GIL. Each thread holds one slide."""


def filter_fibers(
    results: str | Path,
    *,
    max_eccentricity: float | None = None,
    min_solidity: float | None = None,
    min_axon_area_um2: float | None = None,
) -> NerveResults:
    """Apply new thresholds, as in `segment`, to the directory `results`. Those not given, ids and decisions stay.

    A batch that is running in that directory applies them to its own slides when it ends.

    Args:
        results: The result directory.
        max_eccentricity: Exclude more oblique axons.
        min_solidity: Exclude less convex axons.
        min_axon_area_um2: Exclude smaller axons.
    """
    thresholds = validate_thresholds(max_eccentricity, min_solidity, min_axon_area_um2)
    directory = NerveResults.open(results)
    pending = directory.add_pending_thresholds(thresholds)
    with ExitStack() as stack:
        with suppress(Timeout):  # A running batch clears them instead.
            stack.enter_context(directory.create_run_lock().acquire(timeout=0))
            stack.callback(directory.clear_pending_thresholds, pending)
        errors = apply_pending_thresholds(directory)
    if errors:
        raise ResultError(" ".join([*errors, "Any other slide has the new thresholds."]))
    return directory


def validate_thresholds(
    eccentricity: float | None, solidity: float | None, area_um2: float | None
) -> dict[str, float | None]:
    """Return the thresholds `eccentricity`, `solidity` and `area_um2` by field name, or raise if one is invalid."""
    thresholds = {"max_eccentricity": eccentricity, "min_solidity": solidity, "min_axon_area_um2": area_um2}
    update_selection(Selection(), thresholds)  # Raises for invalid values before anything is written.
    return thresholds


def apply_pending_thresholds(results: NerveResults) -> list[str]:
    """Apply the thresholds that `filter` last requested to every slide in `results`, and return any errors."""
    thresholds = results.pending_thresholds
    results.save_selection(results.get_selection(**thresholds))

    def refresh_slide(name: str) -> str | None:
        try:
            slide = results[name]
            with slide.lock_directory():  # A batch may be replacing this slide's selection.
                slide.refresh(update_selection(slide.selection, thresholds))
        except ResultError as error:
            return str(error)
        return None

    executor = ThreadPoolExecutor(THREAD_COUNT)
    try:
        return list(filter(None, executor.map(refresh_slide, results.slides)))
    finally:
        executor.shutdown(cancel_futures=True)
        results.write_summary()


def flush_pending_thresholds(results: NerveResults) -> None:
    """Apply thresholds that `filter` requested during a batch. The caller must hold the run lock of `results`."""
    while thresholds := results.pending_thresholds:
        errors = apply_pending_thresholds(results)
        results.clear_pending_thresholds(thresholds)
        if errors:
            raise ResultError(" ".join([*errors, "Any other slide has the thresholds that `filter` set."]))
