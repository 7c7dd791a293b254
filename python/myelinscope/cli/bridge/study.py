"""Handlers of the requests on a whole study. Each takes the parsed request.json, and returns the response."""

import _thread
import math
import signal
import threading
import time
from contextlib import AbstractContextManager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

import psutil

import myelinscope
from myelinscope.api import Results
from myelinscope.cli.bridge.messages import Message, report_progress, write_event
from myelinscope.errors import MyelinscopeError
from myelinscope.qupath_io.annotations import override_annotations
from myelinscope.qupath_io.state import ImageState
from myelinscope.results.report import read_report_options
from myelinscope.stats.group_tests import GroupTest

STOP_FILE = Path("stop")
POLL_INTERVAL_S = 0.2
SCORE_LABELS = {
    "count": "Fibers detected",
    "traced_count": "Fibers traced",
    "f1": "Detection F1",
    "dice_axon": "Axon Dice",
    "dice_myelin": "Myelin Dice",
    "g_ratio_bias": "g-ratio bias (model minus tracing)",
}


def handle_settings(request: Message) -> Message:
    """Return the stored settings of `results`, with which the dialogs start."""
    results = Results.open(request["results"])
    return {
        "hasWells": results.has_wells,
        "thresholds": None if results.has_wells else asdict(results.get_selection()),
        "report": read_report_options(results),
        "tests": list(GroupTest),
    }


def handle_filter(request: Message) -> Message:
    """Apply `thresholds`, which are keywords of `filter_fibers`, to `results`."""
    myelinscope.filter_fibers(request["results"], **request["thresholds"])
    return {}


def handle_review(request: Message) -> Message:
    """Serve the review page of `results`, until STOP_FILE exists or QuPath's process `pid` has ended."""
    qupath_process = psutil.Process(request["pid"])

    def wait_for_stop() -> None:
        # A blocking read of standard input would hang other threads' imports on Windows.
        while qupath_process.is_running() and not STOP_FILE.exists():
            time.sleep(POLL_INTERVAL_S)
        _thread.interrupt_main()

    def report_address(address: str) -> None:
        write_event("address", address)
        threading.Thread(target=wait_for_stop, daemon=True).start()

    signal.signal(signal.SIGINT, signal.default_int_handler)  # QuPath may have been started with SIGINT ignored.
    myelinscope.serve_review(
        request["results"],
        blind=request["blind"],
        who=request["reviewer"],
        slides=request["slideDirectory"] or None,
        browser=False,
        announce=report_address,
    )
    return {}


def handle_report(request: Message) -> Message:
    """Write the report of `results` with its last options, updated by `options`. An empty text means the default."""
    options = read_report_options(Results.open(request["results"]))
    options |= {key: None if value == "" else value for key, value in request.get("options", {}).items()}
    report = myelinscope.report(request["results"], **options)
    return {"page": str(report.path), "lines": [*(f"Warning: {text}" for text in report.warnings), *report.findings]}


def handle_evaluate(request: Message) -> Message:
    """Score `model` on the Validation rectangles of `project`, and write the tables into `output`."""
    with _load_states(request):
        evaluation = myelinscope.evaluate(
            request["project"], request["output"], model=request["model"] or None, **_get_tracing_options(request)
        )
    scores = {**evaluation.scores.iloc[-1], "g_ratio_bias": evaluation.agreement.bias.iloc[0]}
    return {
        "lines": [
            "\n".join(f"{label}: {_format_score(scores[key])}" for key, label in SCORE_LABELS.items()),
            f"All scores, the matched fibers and the Bland-Altman plots are in {request['output']}",
        ]
    }


def handle_train(request: Message) -> Message:
    """Fine-tune `model` for `steps` on the tracings of `project`, and write the new model into `output`."""
    if not find_spec("monai"):
        raise MyelinscopeError(
            "Fine-tuning needs PyTorch, which is not installed. Choose Extensions > myelinscope > Set up Python..., "
            'and select "Include fine-tuning". If you installed myelinscope yourself, add its "train" extra.'
        )
    steps = request.get("steps")
    with _load_states(request):
        scores = myelinscope.train(
            request["project"],
            request["output"],
            base=request["model"] or None,
            steps=None if steps is None else int(steps),
            progress=report_progress,
            **_get_tracing_options(request),
        )
    rows = [
        f"{label}: {_format_score(scores['before'][key])} before, {_format_score(scores['after'][key])} after"
        for key, label in SCORE_LABELS.items()
    ]
    return {
        "lines": [
            "\n".join(["On tracings that it did not train on:", *rows]),
            f'If it is better, segment again with this directory as "Model": {request["output"]}',
        ]
    }


def handle_demo(request: Message) -> Message:
    """Simulate and measure a nerve in `results`, and return its file and the comparison with the ground truth."""
    demo = myelinscope.demo(request["results"])
    rows = [
        f"{name}: {_format_score(expected)} simulated, {_format_score(measured)} measured"
        for name, expected, measured in demo.comparison.itertuples()
    ]
    slide_name = [*demo.results.outcome.done, *demo.results.outcome.skipped][0]
    return {"image": str(demo.results[slide_name].source), "lines": ["\n".join(["A simulated nerve:", *rows])]}


def _load_states(request: Message) -> AbstractContextManager[None]:
    """`states` maps each entry's data directory to the file that `ImageObjects.writeState` wrote."""
    return override_annotations(
        {
            Path(entry_directory).resolve(): ImageState.read(Path(state_path)).user_annotations
            for entry_directory, state_path in request["states"].items()
        }
    )


def _get_tracing_options(request: Message) -> Message:
    return {"pixel_size_um": request.get("pixelSize"), "myelin": request["myelin"]}


def _format_score(value: float) -> str:
    if math.isnan(value):
        return "not available"
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:.3f}"
