"""Finds a text file's header by the spec's column names. DuckDB's sniffer may skip data as a title."""

import csv
import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from cuped_sql.errors import DataError, SpecError, suggestion
from cuped_sql.spec import FileSource
from cuped_sql.spec.names import folded, matching
from cuped_sql.warehouse import Warehouse

DELIMITERS = ",;\t|"
HEADER_LINES = 200
PADDING = ' \t\xa0\ufeff"'
EMPTY_ROW = rf"[{PADDING}]*(\(\d+ rows?( affected)?\))?"  # the row count is what psql and sqlcmd end with


def refusal(message: str) -> SpecError:
    return SpecError(message, at=("source",))


def exactly(file: str) -> str:
    """The pattern that matches this file alone."""
    return file if "://" in file else glob.escape(file)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skip: int
    header: tuple[str, ...]
    has_short_empty_rows: bool

    def position(self, name: str, file: str) -> int:
        matches = matching(name, self.header)
        if not matches:
            raise refusal(f'"{name}" is in other files but not in {file}. Narrow the pattern.')
        if len(matches) > 1:
            places = " and ".join(str(i) for i, each in enumerate(self.header, 1) if each in matches)
            raise refusal(f'{file} has "{name}" more than once, as columns {places}. Rename one.')
        return self.header.index(matches[0])


def find_layout(warehouse: Warehouse, file: str, source: FileSource, names: list[str]) -> Layout | None:
    """The header is the row with the most of `names`. An empty file has no layout."""
    start = source.skip or 0
    end = start + (HEADER_LINES if source.skip is None else 1)
    query = warehouse.dialect.lines_query(exactly(file), source, start + HEADER_LINES)
    lines = [line or "" for [line] in warehouse.rows(query)]
    if not "".join(lines).strip():
        return None
    wanted = set(map(folded, names))
    tables = {delimiter: list(_split(lines, delimiter)) for delimiter in source.delimiter or DELIMITERS}
    rows = [(each, at, row) for each in tables for at, row in enumerate(tables[each][start:end], start)]

    def score(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, at, row = candidate
        return len(wanted.intersection(map(folded, row))), sum(map(bool, row)), -at

    delimiter, skip, header = max(rows, key=score, default=("", 0, []))
    used = [i for i, name in enumerate(header) if folded(name) in wanted]
    if not used:
        raise refusal(
            f'no column "{names[0]}" in {file}, nor any other of the spec. '
            f"{suggestion(names[0], header):.300} If that is not the header, close any quote above it, "
            "or set delimiter (--delimiter), skip (--skip) or encoding (--encoding)."
        )
    for number, row in enumerate(tables[delimiter][start:skip], 1):  # a sort can move the header down
        cells = [row[i] for i in used] if len(row) == len(header) else []
        if all(cells) and any(re.match(r"[-+.]*\d", cell) for cell in cells):
            raise DataError(
                f"source: row {number} of {file} looks like data, but the header is below it. Move the "
                f"header to the top, or set skip: {skip} (--skip) to leave out the rows above it."
            )
    short = [line for line in lines[skip:] if line and line.count(delimiter) < len(header) - 1]
    has_short_empty_rows = any(re.fullmatch(EMPTY_ROW, line.replace(delimiter, "")) for line in short)
    return Layout(delimiter, skip, tuple(header), has_short_empty_rows)


def _split(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    ended = (f"{line}\n" for line in lines)
    with suppress(csv.Error):  # a field over the module's limit, which the header is unlikely to be below
        for row in csv.reader(ended, delimiter=delimiter, skipinitialspace=delimiter != " "):
            yield [cell.strip(PADDING) for cell in row]
