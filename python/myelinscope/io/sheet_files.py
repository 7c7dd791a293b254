"""Decoding of CSV, text and workbook files into rows of strings."""

import csv
import io
import warnings
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from myelinscope.errors import MyelinscopeError
from myelinscope.io.tables import FORMULA_STARTS

MAX_BYTES = 20 * 10**6
MAX_CELLS = 10**6
ZIP_SIGNATURE = b"PK\x03\x04"
XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
Rows = dict[int, list[str]]
"""Cells by 1-based row number, as a spreadsheet displays it."""


class SheetError(MyelinscopeError):
    """A sample sheet or plate map cannot be read, or contradicts itself."""


def read_tabs(path: Path, score_rows: Callable[[Rows], int]) -> dict[str, Rows]:
    """Return the rows of each visible tab by title. A text file has one tab, with an empty title.

    Args:
        path: A .csv, .txt, .xlsx, .xls or .ods file. Its content, not its suffix, selects the reader.
        score_rows: Rates a parse of a text file. The delimiter with the highest score is used.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SheetError(
            f"{path} cannot be opened ({error.strerror}). Check its path, or close it in Excel."
        ) from error
    check_size(path, len(content) <= MAX_BYTES)
    if content.startswith((ZIP_SIGNATURE, XLS_SIGNATURE)):
        return _read_workbook(path, content)
    return {"": _read_text(path, content, score_rows)}


def check_size(path: Path, is_within_limit: bool) -> None:
    """Raise the size limit's error for `path` unless `is_within_limit`."""
    if not is_within_limit:
        raise SheetError(
            f"{path} is too large for a sheet (over {MAX_BYTES // 10**6} MB or {MAX_CELLS:,} cells). "
            "Copy the table alone into a new file."
        )


def _read_text(path: Path, content: bytes, score_rows: Callable[[Rows], int]) -> Rows:
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    check_size(path, sum(map(text.count, ",;\t\n")) <= MAX_CELLS)

    def parse_rows(delimiter: str) -> Rows:
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        return {number: [_remove_formula_escape(cell) for cell in cells] for number, cells in enumerate(lines, 1)}

    try:
        rows = max(map(parse_rows, ",;\t"), key=score_rows)
    except csv.Error as error:
        raise SheetError(f"{path} cannot be read as CSV ({error}). Save it as .xlsx or CSV.") from error
    if text.count('"') % 2 and any("\n" in cell or "\r" in cell for cell in rows[len(rows)]):
        raise SheetError(f"Row {len(rows)} of {path} opens a quotation mark and never closes it. Close or delete it.")
    return rows


def _remove_formula_escape(cell: str) -> str:
    """Remove the apostrophe that `serialize_csv` puts before a formula's first character."""
    return cell[1:] if cell.startswith(tuple(f"'{sign}" for sign in FORMULA_STARTS)) else cell


def _read_workbook(path: Path, content: bytes) -> dict[str, Rows]:
    try:
        if content.startswith(ZIP_SIGNATURE):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                check_size(path, sum(member.file_size for member in archive.infolist()) <= MAX_BYTES)
                if "xl/workbook.xml" in archive.namelist():
                    return _read_xlsx(path, content)
        return _read_xls_or_ods(path, content)
    except SheetError:
        raise
    except Exception as error:  # Both libraries propagate the exceptions of their zip and XML parsers.
        raise SheetError(
            f"{path} is not an .xlsx, .xls or .ods workbook, or is damaged or password-protected. "
            "Save it again as .xlsx or CSV."
        ) from error


def _read_xlsx(path: Path, content: bytes) -> dict[str, Rows]:
    """Read with openpyxl, which unlike calamine exposes the number format that displays 7 as 007."""
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # They concern styles and drop-down lists.
        workbook = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    tabs = {}
    for tab in (tab for tab in workbook.worksheets if tab.sheet_state == "visible"):
        check_size(path, tab.max_row * tab.max_column <= MAX_CELLS)
        rows = {
            number: ["" if cell.data_type == "e" else _format_cell(cell.value, cell.number_format) for cell in cells]
            for number, cells in enumerate(tab.iter_rows(), 1)
        }
        _fill_merged_cells(rows, ((area.min_row, area.max_row, area.min_col - 1) for area in tab.merged_cells.ranges))
        tabs[tab.title] = rows
    return tabs


def _read_xls_or_ods(path: Path, content: bytes) -> dict[str, Rows]:
    from python_calamine import SheetVisibleEnum, load_workbook

    is_xls = content.startswith(XLS_SIGNATURE)  # calamine does not read the merged cells of .ods files.
    workbook = load_workbook(io.BytesIO(content))
    tabs = {}
    for title in (tab.name for tab in workbook.sheets_metadata if tab.visible == SheetVisibleEnum.Visible):
        tab = workbook.get_sheet_by_name(title, load_merged_cells=is_xls)
        last_row, last_column = tab.end or (0, 0)
        check_size(path, (last_row + 1) * (last_column + 1) <= MAX_CELLS)
        values = tab.to_python(skip_empty_area=False)
        rows = {number: [_format_cell(cell) for cell in cells] for number, cells in enumerate(values, 1)}
        if is_xls:
            areas = tab.merged_cell_ranges or []
            _fill_merged_cells(rows, ((top + 1, bottom + 1, left) for (top, left), (bottom, _) in areas))
        tabs[title] = rows
    return tabs


def _fill_merged_cells(rows: Rows, ranges: Iterable[tuple[int, int, int]]) -> None:
    """Copy each range's first value down. A range is (first row number, last row number, 0-based column index)."""
    for first, last, column in ranges:
        for number in range(first + 1, min(last, len(rows)) + 1):
            if column < len(rows[number]):
                rows[number][column] = rows[first][column]


def _format_cell(value: Any, number_format: str = "") -> str:
    """Return `value` as a spreadsheet displays it. An integer is zero-padded if `number_format` is such as 000."""
    if value is None:
        return ""
    if type(value) in (int, float) and float(value).is_integer():
        return str(int(value)).zfill(len(number_format) if set(number_format) == {"0"} else 0)
    return str(value).removesuffix(" 00:00:00")
