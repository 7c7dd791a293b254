"""`sheaths`, `train-sheaths` and `evaluate-sheaths`."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from myelinscope.cli import Commands, add_device, add_jobs, add_pixel_size, add_reset, parse_number, preload_in_worker
from myelinscope.cli.output import (
    format_reasons,
    format_well_summary,
    print_failures,
    print_image_lines,
    print_skipped,
    print_warnings,
)
from myelinscope.culture.settings import CONFLICT_POLICIES, METHODS, SheathSettings
from myelinscope.shell import quote_argument

if TYPE_CHECKING:
    from myelinscope.culture.pipeline.commands import CultureRun

NUMERIC_OPTIONS = (
    ("--min-length", "min_length_um", "UM", "remove shorter sheaths"),
    ("--min-width", "min_width_um", "UM", "remove thinner sheaths"),
    ("--min-brightness", "min_brightness", "X", "remove sheaths fainter than this fraction of the bright marker"),
    ("--lone-factor", "lone_factor", "X", "a cell with one or two sheaths needs one of X times the minimum length"),
    ("--max-angle", "max_angle_deg", "DEG", "cut what runs further off the nanofibers, as a sticky link"),
    ("--ridge-width", "ridge_width_um", "UM", "the width that the ridge filter looks for"),
    ("--ridge-sensitivity", "ridge_sensitivity", "X", "2 finds ridges half as bright"),
    ("--nucleus-diameter", "nucleus_diameter_um", "UM", "the typical diameter of a nucleus"),
)


def add_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    sheaths = commands.add_parser("sheaths", help="find each cell's sheaths in oligodendrocyte cultures")
    sheaths.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="images of wells, or directories of them"
    )
    sheaths.add_argument("--out", type=Path, required=True, metavar="DIR", help="the result directory")
    _add_read_options(sheaths)
    _add_settings(sheaths)
    add_reset(sheaths)
    add_jobs(sheaths)
    sheaths.set_defaults(run=_run_sheaths)

    inputs_help = "images, or directories of them; beside NAME.tif lies NAME.zip, or a directory NAME of ROI sets"
    train = commands.add_parser("train-sheaths", help="train a sheath model on cells traced in ImageJ")
    train.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help=inputs_help)
    train.add_argument("--out", type=Path, required=True, metavar="DIR", help="the new model's directory")
    _add_read_options(train)
    train.add_argument(
        "--recipe",
        choices=["default", "xu"],
        default="default",
        help="default fine-tunes the shipped model; xu trains the paper's network from scratch",
    )
    train.add_argument("--steps", type=int, metavar="N", help="training batches (default: 1500; for xu, 50000)")
    add_device(train)
    train.set_defaults(run=_run_train)

    evaluate = commands.add_parser("evaluate-sheaths", help="compare the sheaths found with cells traced in ImageJ")
    evaluate.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help=inputs_help)
    evaluate.add_argument("--out", type=Path, metavar="DIR", help="where to write the tables of cells and of wells")
    _add_read_options(evaluate)
    _add_settings(evaluate)
    evaluate.set_defaults(run=_run_evaluate)


def _add_read_options(parser: ArgumentParser) -> None:
    add_pixel_size(parser)
    channel_help = "a name, a number from 1, or the word in its files' names"
    parser.add_argument("--marker-channel", metavar="C", help=f"{channel_help} (default: MBP, O4 or red)")
    parser.add_argument("--nuclei-channel", metavar="C", help=f"{channel_help} (default: DAPI, Hoechst or blue)")


def _add_settings(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("sheath detection and selection")
    group.add_argument("--method", choices=METHODS, help="a network, or a ridge filter (default: unet)")
    group.add_argument("--model", type=Path, metavar="DIR", help="a directory that `train-sheaths` wrote")
    for option, name, unit, meaning in NUMERIC_OPTIONS:
        text = f"{meaning} (default: {getattr(SheathSettings, name)})"
        group.add_argument(option, dest=name, type=parse_number, metavar=unit, help=text)
    group.add_argument(
        "--contested",
        choices=CONFLICT_POLICIES,
        help="a sheath that two cells claim goes to the one with more sheaths, or to neither (default: more)",
    )
    group.add_argument(
        "--fiber-angle",
        dest="fiber_angle_deg",
        type=parse_number,
        metavar="DEG",
        help="the nanofibers' direction, anticlockwise from the horizontal (default: found in each image)",
    )


def _collect_options(arguments: Namespace, *extra_names: str) -> dict[str, Any]:
    names = ["marker_channel", "nuclei_channel", *extra_names, *(field.name for field in fields(SheathSettings))]
    options = {name: value for name in names if (value := getattr(arguments, name, None)) is not None}
    return options | {"pixel_size_um": arguments.pixel_size, "progress": True}


def _run_sheaths(arguments: Namespace) -> int:
    options = _collect_options(arguments, "model", "jobs", "scheduler", "reset")
    with preload_in_worker("myelinscope.culture.pipeline.well_job"):
        from myelinscope.culture.pipeline.commands import measure_sheaths

        return print_wells(measure_sheaths(arguments.inputs, arguments.out, **options))


def _run_train(arguments: Namespace) -> int:
    from myelinscope.culture.training.commands import train_sheaths

    model = train_sheaths(arguments.inputs, arguments.out, **_collect_options(arguments, "recipe", "steps", "device"))
    print(f"The model is in {model.directory}. Give that directory to `sheaths` or `evaluate-sheaths` with --model.")
    return 0


def _run_evaluate(arguments: Namespace) -> int:
    from myelinscope.culture.training.commands import evaluate_sheaths

    agreement = evaluate_sheaths(arguments.inputs, arguments.out, **_collect_options(arguments, "model"))
    for well in agreement.wells.itertuples():
        scores = f"Jaccard {well.jaccard:.2f} for the well, {well.mean_cell_jaccard:.2f} a traced cell; "
        counts = f"{well.found_sheaths} sheaths found, {well.traced_sheaths} traced"
        print(f"{well.slide}: {scores if well.traced_sheaths else ''}{counts}")
    return 0


def run_demo(out: Path) -> int:
    """Run the culture demo in the directory `out`, print its results, and return the exit status."""
    from myelinscope.culture.pipeline.demo import demo_cultures

    demo = demo_cultures(out, progress=True)
    print(f"A simulated well, measured like any other:\n\n{demo.comparison.to_string(float_format='{:g}'.format)}\n")
    return print_wells(demo.results)


def print_wells(run: "CultureRun") -> int:
    """Print the summary and the failures of `run`, and return the exit status."""
    wells = run.wells
    records = {name: wells[name].record for name in run.outcome.finished}
    print_skipped(run.outcome, "wells")
    print_image_lines(records, format_well_summary, "wells")
    if reasons := format_reasons(record.reasons for record in records.values()):
        print(f"Removed, and listed separately: {reasons}.")
    print_warnings(records)
    if records:
        overview = run.directory / next(iter(records)) / "overview.jpg"
        print(f"\nNext: look at {overview}. The numbers are in {run.directory / 'summary.csv'}.")
        print(f"To compare treatments:  myelinscope report {quote_argument(run.directory)} --samples PLATE_MAP")
    return print_failures(run.outcome.failed)
