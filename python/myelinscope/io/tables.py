"""CSV tables whose text a spreadsheet never evaluates as a formula."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np
import orjson

DIGITS, MIN_FIXED_POINT = 6, 0.01
"""Numbers have `DIGITS` decimals or, below `MIN_FIXED_POINT`, that many significant digits."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NEEDS_QUOTES = re.compile(r'[",\r\n]')
UNQUOTED_VALUES = re.compile(r"(\w[\w-]*+\0?+)*+")


def escape_formula(value: str) -> str:
    """Return `value`, prefixed if a spreadsheet would otherwise evaluate it as a formula."""
    return f"'{value}" if value.startswith(FORMULA_STARTS) else value


def serialize_csv(columns: Mapping[str, Any]) -> bytes:
    """Return `columns`, a list or array for each heading, as CSV. A missing number is an empty cell."""
    # The csv module needs a Python object per cell, which dominates the time for a fiber table.
    arrays = [values if isinstance(values, list) else np.asarray(values) for _, values in columns.items()]
    parts: list[list[str]] = []
    for are_floats, group in groupby(arrays, _is_float_array):
        adjacent_columns = list(group)
        parts += [_format_float_cells(adjacent_columns)] if are_floats else map(_format_cells, adjacent_columns)
    lines = [",".join(map(_format_cell, columns)), *map(",".join, zip(*parts, strict=True))]
    table = "\n".join([line or '""' for line in lines] + [""])  # CSV parsers skip an empty line.
    # Excel needs a byte-order mark for non-ASCII text. Other parsers mishandle it, so ASCII tables have none.
    return table.encode("ascii" if table.isascii() else "utf-8-sig", "backslashreplace")


def _is_float_array(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f" and len(values) > 0


def _format_float_cells(columns: list[Any]) -> list[str]:
    """Return for each row the comma-joined cells of `columns`."""
    exact = np.column_stack(columns).astype(float, copy=False)
    numbers = exact.round(DIGITS)
    is_small = (np.abs(exact) < MIN_FIXED_POINT) & (exact != 0)
    numbers[is_small] = [_round_number(number) for number in exact[is_small].tolist()]
    # NaN is serialized as null, whose letters occur in no number.
    return orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].translate(None, b"nul").decode().split("],[")


def _round_number(number: float) -> float:
    return float(f"{number:.{DIGITS}{'g' if abs(number) < MIN_FIXED_POINT else 'f'}}")


def _format_cells(values: Any) -> list[str]:
    values = values if isinstance(values, list) else values.tolist()
    if set(map(type, values)) not in ({str}, {bool}):  # As dict keys, 1, 1.0 and True are equal.
        return list(map(_format_cell, values))
    distinct = set(values)
    if isinstance(values[0], str) and UNQUOTED_VALUES.fullmatch("\0".join(distinct)):  # Fast path for unique ids.
        return list(values)
    cells = {value: _format_cell(value) for value in distinct}
    return list(map(cells.__getitem__, values))


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else str(_round_number(value))
    text = escape_formula(value) if isinstance(value, str) else "" if value is None else str(value)
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text
