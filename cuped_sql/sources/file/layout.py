"""Where a text file's header is, and what separates its fields.

DuckDB's own sniffer may take data rows for a title or a comment and skip them. The spec names the
columns, so the header is simply the row that holds the most of those names.
"""

import csv
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cuped_sql.errors import DataError
from cuped_sql.sources.file.faults import refusal
from cuped_sql.spec.names import folded
from cuped_sql.warehouse import Warehouse

DELIMITERS = ",;\t|"
LINES = 200
BLANK_LINES = 100_000  # how far to look for short empty rows, which need a slower reader
PADDING = ' \t\xa0\ufeff"'


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skip: int
    """Rows above the header."""
    header: tuple[str, ...]
    short_blanks: bool
    """Whether some empty row has fewer fields than the header, as a line of spaces has."""

    def position(self, name: str, file: str) -> int | None:
        """The column of exactly that name, or else the one that differs in letter case and spaces alone."""
        found = [i for i, each in enumerate(self.header) if each == name]
        found = found or [i for i, each in enumerate(self.header) if folded(each) == folded(name)]
        if len(found) > 1:
            places = " and ".join(str(i + 1) for i in found)
            raise refusal(
                f'the header of {file} has "{name}" more than once, as columns {places}. Rename one.'
            )
        return found[0] if found else None


def find_layout(
    warehouse: Warehouse, file: str, source: Mapping[str, Any], wanted: Callable[[str], bool]
) -> Layout:
    first = source.get("skip", 0)
    fetched = warehouse.rows(warehouse.dialect.lines_query(file, source, first + LINES))
    lines = [f"{line or ''}\n" for [line] in fetched]
    tables = {mark: _split(lines, mark) for mark in source.get("delimiter", DELIMITERS)}
    candidates = [
        (mark, at)
        for mark, rows in tables.items()
        for at in range(first, len(rows))[: 1 if "skip" in source else None]
        if any(rows[at])
    ]
    if not candidates:
        if any(line.strip() for line in lines) and "skip" in source:
            raise refusal(f"{file} has no header on row {first + 1}. Correct skip (--skip).")
        raise DataError(f"source: {file} is empty. It needs a header and a row for each unit.")

    def score(candidate: tuple[str, int]) -> tuple[int, int, int]:
        mark, at = candidate
        row = tables[mark][at]
        return sum(map(wanted, set(row))), sum(map(bool, row)), -at

    mark, at = max(candidates, key=score)
    rows = tables[mark]
    if "skip" not in source and any(map(wanted, rows[at])):
        _check_titles(file, rows[:at], rows[at], wanted)
    below = rows[at:]
    if len(lines) == first + LINES:
        blanks = warehouse.rows(warehouse.dialect.blank_lines_query(file, source, BLANK_LINES, first + LINES))
        below += _split([line for [line] in blanks], mark)
    short_blanks = any(0 < len(row) < len(rows[at]) and not any(row) for row in below)
    return Layout(mark, at, tuple(rows[at]), short_blanks)


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    try:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
        return [[cell.strip(PADDING) for cell in row] for row in rows]
    except csv.Error:  # a field over the module's limit, which the header is unlikely to be below
        return _split(lines[: len(lines) // 2], delimiter)


def _check_titles(
    file: str, above: list[list[str]], header: list[str], wanted: Callable[[str], bool]
) -> None:
    """A sorted file can have its header among the rows."""
    for number, row in enumerate(above, 1):
        cells = [cell for name, cell in zip(header, row, strict=False) if wanted(name)]
        if len(row) == len(header) and all(cells) and any(cell.lstrip("+-.")[:1].isdigit() for cell in cells):
            raise DataError(
                f"source: row {number} of {file} looks like data, but the header is below it, on row "
                f"{len(above) + 1}. Move the header to the top, or set skip: {len(above)} (--skip) "
                f"to leave out the rows above it."
            )
