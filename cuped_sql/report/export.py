"""Result rows as JSON and CSV."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

from cuped_sql.errors import within_memory
from cuped_sql.readout.table import Row, Table
from cuped_sql.report.text import one_line

NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?")
# In many locales a spreadsheet also starts a cell after a semicolon, and some take full-width signs.
FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


@within_memory()
def to_json(tables: Sequence[Table]) -> str:
    """One array of every table's rows, a row to a line."""
    return "[" + ",".join(f"\n{json.dumps(row, allow_nan=False)}" for row in _rows(tables)) + "\n]\n"


@within_memory()
def to_csv(tables: Sequence[Table]) -> str:
    """Every table's rows under one header. Text that would start a formula gets a leading apostrophe."""
    out = io.StringIO()
    names = list(dict.fromkeys(name for table in tables for name in table.columns))
    writer = csv.DictWriter(out, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in _rows(tables))
    return out.getvalue()


def _rows(tables: Sequence[Table]) -> Iterator[Row]:
    for table in tables:
        for row in table.rows:
            yield {name: _portable(row[name]) for name in table.columns}


def _portable(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value.isoformat() if isinstance(value, date) else value


def _inert(value: Any) -> Any:
    if not isinstance(value, str) or NUMBER.fullmatch(value):
        return value
    return FORMULA_START.sub("'", one_line(value))
