"""`report`."""

import gc
import os
from argparse import Namespace
from pathlib import Path

from myelinscope.cli import Commands, parse_number
from myelinscope.stats.group_tests import GroupTest

GC_THRESHOLD = 200_000


def add_commands(commands: Commands) -> None:
    """Add `report` to `commands`."""
    report = commands.add_parser("report", help="write a page of figures, tables and statistics")
    report.add_argument("results", type=Path, metavar="DIR", help="a result directory")
    sheets = report.add_mutually_exclusive_group()
    sheets.add_argument(
        "--samples",
        type=Path,
        metavar="SHEET",
        help=".csv, .txt, .xlsx, .xls or .ods, with the columns slide, animal or well, and group; or a QuPath "
        "project with these in its image metadata (default: the project that DIR was pushed to, if it has them)",
    )
    sheets.add_argument("--write-samples", type=Path, metavar="SHEET", help="only write such a sheet, to fill in")
    report.add_argument("--paired", action="store_true", help="the same animals are in several groups")
    report.add_argument(
        "--control",
        metavar="GROUP",
        help="the group to subtract (default: the sheet's first); if its name starts with a minus, write --control=-/-",
    )
    report.add_argument(
        "--size-classes", type=parse_number, nargs="+", metavar="UM",
        help="axon diameters between size classes (default: the terciles)",
    )  # fmt: skip
    report.add_argument(
        "--factor", metavar="COLUMN", help="a further column of the sheet, such as sex or time, for a two-way ANOVA"
    )
    report.add_argument(
        "--test", choices=[test.value for test in GroupTest], default=GroupTest.WELCH.value,
        help="the test of independent groups (default: %(default)s)",
    )  # fmt: skip
    report.add_argument("--bin-width", type=parse_number, metavar="UM", help="bin width of the diameter histograms")
    report.add_argument("--colors", nargs="+", metavar="COLOR", help='group colors, control first: black "#D55E00"')
    report.set_defaults(run=_run_report)


def _run_report(arguments: Namespace) -> int:
    if arguments.write_samples:
        from myelinscope.api import write_sample_sheet

        path = write_sample_sheet(arguments.results, arguments.write_samples)
        print(f"Fill in the empty columns in {path}, then give it to report with --samples.")
        return 0

    # Imports and plots allocate millions of live objects, which the default threshold of 700 rescans repeatedly.
    gc.set_threshold(GC_THRESHOLD)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle threads would spin on the worker's core.
    from myelinscope.reporting.rendering import start_figure_worker

    with start_figure_worker("myelinscope.reporting.plots"):
        from myelinscope.api import report

        result = report(
            arguments.results, arguments.samples, paired=arguments.paired, control=arguments.control,
            size_classes_um=arguments.size_classes, factor=arguments.factor, test=arguments.test,
            bin_width_um=arguments.bin_width, colors=arguments.colors, progress=True,
        )  # fmt: skip
    if result.findings:
        print(*result.findings, sep="\n", end="\n\n")
    for warning in reversed(result.warnings):  # The most severe is printed last, nearest the prompt.
        print(f"Warning: {warning}")
    print(f"Open {result.path} in a browser. Its tables and figures are in the same directory.")
    return 0
