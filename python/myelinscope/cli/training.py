"""`train` and `evaluate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import myelinscope
from myelinscope.cli import Commands, add_device, add_model, add_myelin, add_pixel_size, preload_in_worker
from myelinscope.shell import quote_argument


def add_commands(commands: Commands) -> None:
    """Add this module's commands to `commands`."""
    train = commands.add_parser("train", help="fine-tune a model on tracings of your own slides")
    _add_tracing_options(train, "the new model's directory, for --model")
    train.add_argument(
        "--validation", nargs="+", type=Path, metavar="INPUT", help="tracings to score on, and not to train on"
    )
    add_model(train, "the model to start from")
    train.add_argument("--from-scratch", action="store_true", help="start from random weights")
    train.add_argument(
        "--recipe", default="default", metavar="NAME", help="default, or thomson for the published method"
    )
    train.add_argument("--steps", type=int, metavar="N", help="training batches (default: 1000, or 20000 from scratch)")
    add_device(train)
    train.set_defaults(run=_run_train)

    evaluate = commands.add_parser("evaluate", help="score a model against tracings")
    _add_tracing_options(evaluate, "where to write the tables and plots")
    add_model(evaluate)
    evaluate.set_defaults(run=_run_evaluate)


def _add_tracing_options(parser: ArgumentParser, out: str) -> None:
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="traced images, directories of them, or QuPath projects"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help=out)
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="PATH",
        help="masks or GeoJSON (default: labels/NAME.png or NAME.geojson beside each image)",
    )
    add_pixel_size(parser)
    add_myelin(parser)


def _collect_tracing_options(arguments: Namespace) -> dict[str, Any]:
    return {"labels": arguments.labels, "pixel_size_um": arguments.pixel_size, "myelin": arguments.myelin}


def _run_train(arguments: Namespace) -> int:
    options = {name: getattr(arguments, name) for name in ("validation", "from_scratch", "recipe", "steps", "device")}
    scores = myelinscope.train(
        arguments.inputs,
        arguments.out,
        base=arguments.model,
        progress=True,
        **options,
        **_collect_tracing_options(arguments),
    )
    print(f"On tracings that it did not train on:\n\n{scores.to_string(float_format='{:.4g}'.format)}\n")
    before, after = scores.loc[["dice_axon", "dice_myelin", "f1"]].mean()
    if not after > before:
        print("The new model is no better there than the one before it. Trace more fibers, or keep that one.")
    myelin = " --myelin bright" if arguments.myelin == "bright" else ""
    print(
        f"Use the new model with: myelinscope segment INPUT --out DIR --model {quote_argument(arguments.out)}{myelin}"
    )
    return 0


def _run_evaluate(arguments: Namespace) -> int:
    with preload_in_worker("myelinscope.nerve.pipeline.slide_job"):
        evaluation = myelinscope.evaluate(
            arguments.inputs, arguments.out, model=arguments.model, **_collect_tracing_options(arguments)
        )
    scores = evaluation.scores[["image", "count", "traced_count", "f1", "dice_axon", "dice_myelin"]]
    for table in (scores, evaluation.agreement):
        print(table.to_string(index=False, float_format="{:.3g}".format), end="\n\n")
    print(f"All scores, the matched fibers and the Bland-Altman plots are in {arguments.out}.")
    return 0
