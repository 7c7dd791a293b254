import sys
from ctypes.util import find_library
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from myelinscope.io.sheet_files import MAX_BYTES, SheetError
from myelinscope.io.sheets import read_sheet
from myelinscope.reporting.slide_matching import match_slides

COLUMNS = ["slide", "animal", "group"]
CLEAN = "slide,animal,group\ns1,007,NA\ns2,010,Nérve\ns3,1.10,Nérve\n"
ROWS = [line.split(",") for line in CLEAN.splitlines()[1:]]


def read(tmp_path, content):
    path = tmp_path / "samples.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_sheet(path, COLUMNS, ["stain"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("slide,animal,group", "Slide,ANIMAL ,Group\xa0"),
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        "Crush study, 2026, group 2\n\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("s3,1.10,Nérve", 'slide,animal,group\n"s3","1.10","Ne\u0301rve\u200b"'),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("slide,animal,group", "Image,Mouse ID,Genotype"),
        CLEAN.replace("slide,animal,group", "File name,animal_no.,Treatment"),
        CLEAN.replace("group", "group,genotype,treatment"),
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    table, notes = read(tmp_path, text)
    assert (table[COLUMNS].to_numpy().tolist(), list(table.stain), notes) == (ROWS, [""] * 3, [])


def test_a_workbook_reads_as_excel_shows_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the slide"])
    tab = book.create_sheet("Mice")
    for row in (["Crush study"], [], ["Slide", "Animal", "Group"], ROWS[0], ["s2", 10, "Nérve"], ["s3", "1.10"]):
        tab.append([None, *row])
    tab["C5"].number_format = "000"
    tab.merge_cells("D5:D6")
    book.save(tmp_path / "samples.xlsx")
    table, _ = read_sheet(tmp_path / "samples.xlsx", COLUMNS)
    assert (table.to_numpy().tolist(), list(table.index)) == (ROWS, [4, 5, 6])

    book.copy_worksheet(tab)
    book.save(tmp_path / "samples.xlsx")
    with pytest.raises(SheetError, match=r"several tabs \(Mice, Mice Copy\)"):
        read_sheet(tmp_path / "samples.xlsx", COLUMNS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column named slide or animal or group"),
        (CLEAN.replace("animal", "cage"), "no column named animal\\."),
        (CLEAN.replace("group", "Genotype,Treatment"), "genotype and treatment, each of which could be the group"),
        (CLEAN.replace("NA", "Tr").replace("Nérve", "tr"), 'group "tr", and an earlier row "Tr"'),
        (CLEAN.replace("NA", "shi/+").replace("Nérve", "Shi/+"), 'group "Shi/\\+", and an earlier row'),
        (CLEAN.replace("group", "group,Group"), "two columns named group"),
        (CLEAN.replace("010", ""), "Row 3 .* has no animal"),
        (CLEAN.replace("NA", "crush, 7 days"), "Row 2 .* more cells"),
        (CLEAN.replace("NA", '"NA'), "Row 2 .* quotation mark"),
        (CLEAN + "s4,7,NA\n", 'Row 5 .* animal "7", and an earlier row "007"'),
        ("slide,animal,group\ns1,,\n", "no row that is filled in"),
        (b"\xd0\xcf\x11\xe0 truncated", "damaged"),
        (b"PK\x03\x04 cut short", "damaged"),
        pytest.param(b"a" * (MAX_BYTES + 1), "too large", id="large"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(SheetError, match=cause) as error:
        read(tmp_path, content)
    assert "samples.csv" in str(error.value)


@pytest.mark.parametrize("column", [1, 2, 3])
@pytest.mark.parametrize(
    ("one", "other", "is_similar"),
    [("PDL.", "PDL", True), ("wild type", "Wildtype", True), ("wild-type", "wild_type", True), ("m01", "m 1", True),
     ("contrôle", "controle", True), ("0.5 mg", "0,5mg", True), ("+/-", "+/\u2212", True), ("T.B.", "TB", True),
     ("AA", "Aa", True), ("ob/ob", "Ob/ob", True), ("Trembler tt", "Trembler Tt", True),
     ("Cre", "Cre-", False), ("+/+", "+/-", False), ("0.5", "0.05", False), ("1.1", "11", False), (".5", "5", False),
     ("1-1", "11", False), ("m10", "m1", False), ("m101", "m11", False), ("Cre- Tam+", "Cre Tam+", False)],
)  # fmt: skip
def test_names_that_differ_only_in_punctuation_are_refused_and_signs_and_numbers_count(
    tmp_path, column, one, other, is_similar
):
    rows = [["slide", "animal", "group", "stain"], ["s1", "a", "x", ""], ["s2", "b", "x", ""]]
    rows[1][column], rows[2][column] = one, other
    text = "\n".join(map(";".join, rows))
    if is_similar:
        with pytest.raises(SheetError, match=f"Row 3 .* {rows[0][column]} .* spell them alike"):
            read(tmp_path, text)
    else:
        assert list(read(tmp_path, text)[0][rows[0][column]]) == [one, other]


@pytest.mark.parametrize(("first", "second"), [("Control", "control"), ("Wt", "wt"), ("PDL", "pdl")])
def test_groups_that_differ_in_letter_case_merge_with_a_warning(tmp_path, first, second):
    table, (note,) = read(tmp_path, CLEAN.replace("NA", first).replace("Nérve", second))
    assert set(table.group) == {first}
    assert f'"{second}" is read as "{first}"' in note


@pytest.mark.skipif(
    sys.platform == "win32" and not find_library("bcryptprimitives"),
    reason="python-calamine needs Windows' bcryptprimitives.dll, which Wine 8 lacks",
)
@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_xls_and_ods_match_the_csv(suffix):
    table, notes = read_sheet(Path(__file__).with_name("sheets") / f"samples.{suffix}", COLUMNS)
    assert table.to_numpy().tolist() == [["s1", "007", "NA"], ["s2", "10", "Nérve"], ["s3", "1.10", "Nérve"]]
    assert (list(table.index), notes) == ([4, 5, 6], [])


def test_a_factor_is_not_a_candidate_for_the_group(tmp_path):
    (tmp_path / "samples.csv").write_text("Image,Mouse,Genotype,Treatment\ns1,m1,wt,drug\n")
    table, _ = read_sheet(tmp_path / "samples.csv", COLUMNS, factor="treatment")
    assert table.iloc[0].to_dict() == {"slide": "s1", "animal": "m1", "group": "wt", "treatment": "drug"}


def test_unfilled_rows_are_named(tmp_path):
    table, (note,) = read(tmp_path, CLEAN + "s4,,\n")
    assert (len(table), "row 5 (s4)" in note) == (3, True)


SOURCES = {
    "nerve": Path("/scans/a/nerve.ndpi"),
    "nerve_2": Path("/scans/b/nerve.ndpi"),
    "m1.2": Path("/scans/m1.2.ome.tif"),
    "m1": Path("/scans/m1.png"),
    "007": Path("/scans/007.svs"),
}


def match(*typed, failed=None):
    return match_slides(pd.DataFrame({"slide": typed}), Path("samples.csv"), SOURCES, failed or {})


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("NERVE", "nerve"), (r"D:\b\nerve.ndpi", "nerve_2"), ("m1.2", "m1.2"), ("M1.2.ome.tif", "m1.2"),
     ("m1.ndpi", "m1"), ("7", "007")],
)  # fmt: skip
def test_slides_as_people_name_them(typed, expected):
    assert list(match(typed)[0].slide) == [expected]


def test_a_name_that_two_slides_have_is_refused():
    with pytest.raises(SheetError, match="nerve or nerve_2"):
        match("nerve.ndpi")


def test_slides_missing_from_either_side_are_named():
    table, notes = match("m1", "m1.3", "torn.tif", failed={"torn": Path("/scans/torn.tif")})
    assert list(table.slide) == ["m1"]
    assert notes[0].endswith(": m1.3.")
    assert notes[1].endswith(": nerve, nerve_2, m1.2, 007.")
