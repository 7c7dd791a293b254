"""The pages on results, review and the report, against a real result directory."""

import json
import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

from myelinscope.cli.main import build_parser, main
from myelinscope.reporting import style
from myelinscope.results.decisions import Decision
from report_helpers import create_blank_figure_files

DOCS = Path(__file__).parents[3] / "docs"


def read_commands(page):
    lines = re.findall(r"^    myelinscope (.*)", (DOCS / page).read_text("utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def read_documented_names(page, heading):
    """Return the names in the first column of the tables under a heading."""
    text = (DOCS / page).read_text("utf-8").partition(f"# {heading}\n")[2].partition("\n#")[0]
    return {name for cell in re.findall(r"^\|(.*?)\|", text, re.MULTILINE) for name in re.findall("`(.*?)`", cell)}


def read_columns(*paths):
    return {name for path in paths for name in pd.read_csv(path)}


@pytest.fixture(scope="module")
def directory(measured, tmp_path_factory):
    """Run the pages' commands on a study that has every kind of table."""
    directory = tmp_path_factory.mktemp("manual")
    slides = measured[1]
    shutil.copytree(measured[0], directory / "results")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr(style, "_serialize_figure", create_blank_figure_files)
        for arguments in [*read_commands("review.md"), *read_commands("report.md")]:
            if "--samples" in arguments:
                sheet = pd.read_excel("samples.xlsx", engine="openpyxl")
                assert list(sheet.slide) == list(slides.slide)
                sheet["animal"] = list("aaabbbcccddd")
                sheet["group"] = list("xxxyyyzzzzzz")
                sheet["sex"] = list("fffmmmfffmmm")
                arguments += ["--factor", "sex"]
                sheet.assign(stain=["TB", "TB", "PPD"] * 4).to_excel("samples.xlsx", index=False)
            assert arguments[0] == "review" or main(arguments) == 0  # The review has tests of its own, and never ends.
    return directory / "results"


def test_the_commands_that_need_a_browser_or_qupath_are_well_formed():
    arguments = [*read_commands("review.md"), *read_commands("qupath.md")]
    assert len(arguments) > 5 and all(callable(build_parser().parse_args(line).run) for line in arguments)


def test_every_file_is_described(directory):
    files = {f"NAME/{path.name}" for path in directory.glob("m001a/[!.]*")} | {"NAME/.fibers.checksum"}
    files |= {path.name + "/" * path.is_dir() for path in directory.iterdir() if not path.name.startswith("m00")}
    assert files | {"NAME/decisions.jsonl", "NAME/qupath/"} == read_documented_names(
        "results.md", "The result directory"
    )
    files = {path.name for path in directory.glob("report/*.*")}
    assert files | {"figures/", "report/", "like_quality.csv"} == read_documented_names("report.md", "Files")


def test_every_column_and_key_is_described_and_no_other(directory):
    slide = directory / "m001a"
    summary_columns = {
        name.removesuffix("_all") for name in read_columns(directory / "summary.csv", slide / "regions.csv")
    }
    reported = {name.removesuffix("_all") for name in read_columns(*directory.glob("report/*.csv"))}
    reported -= read_columns(slide / "fibers.csv") - {"edge_width_um"}
    reported = {name for name in reported if not name.startswith("sheet_")} | {"edge_width_um"}
    assert read_documented_names("report.md", "Columns") == reported - {
        name.removeprefix("mean_") for name in summary_columns
    }
    for heading, names in {
        "fibers.csv": read_columns(slide / "fibers.csv"),
        "summary.csv and regions.csv": summary_columns | {"tag_NAME_percent"},
        "run.json": set(json.loads((slide / "run.json").read_bytes())),
        "decisions.jsonl": {field.name for field in fields(Decision)},
    }.items():
        assert read_documented_names("results.md", heading) == names
