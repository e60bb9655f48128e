"""Finds each part's header by the spec's column names. DuckDB's sniffer may skip data as a title."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from cuped_sql.errors import DataError, listing, suggestion
from cuped_sql.sources.file.parts import Part, parts_of
from cuped_sql.sources.file.paths import exactly, refusal
from cuped_sql.spec.files import Files, format_of
from cuped_sql.spec.names import folded, matching
from cuped_sql.warehouse import Warehouse

HEADER_LINES = 200
SENTENCE = re.compile(r"#|.*[^\W\d]{2}: |[^\W\d]{3,} .*[ -]|\d+ (rows|records)")
PADDING = ' \t\xa0\ufeff"'


@dataclass(frozen=True)
class Layout:
    header: tuple[str, ...]
    delimiter: str | None = None  # JSON has none
    skip: int = 0
    width: int = 0  # with room for empty fields beyond the header's: one, or as many as the first rows have
    footers: tuple[str, ...] = ()  # the first field of each

    def place(self, name: str, part: Part) -> int | str:
        """A column's position, or else the value that it has throughout the part."""
        matches = matching(name, self.header)
        if len(matches) > 1:
            places = " and ".join(str(i) for i, each in enumerate(self.header, 1) if each in matches)
            raise refusal(f'{part.name} has "{name}" more than once, as columns {places}. Rename one.')
        spellings = [key for key in self.header if folded(key) == folded(name)]
        if not self.delimiter and len(spellings) > 1:  # each would be a gap in the other's rows
            raise refusal(f"{part.name} has the keys {listing(spellings)}. Spell them alike, or rename one.")
        if not matches and not matching(name, part.constants):
            raise refusal(f'"{name}" is in other files but not in {part.name}. Name fewer files or sheets.')
        return self.header.index(matches[0]) if matches else part.constants[matching(name, part.constants)[0]]


def layouts(reader: Warehouse, file: str, spec: Files, names: list[str]) -> list[tuple[Part, Layout]]:
    """Of a file, or of the sheets that have some of `names`. What is empty has none."""
    found = [(part, layout) for part in parts_of(file, spec) if (layout := _find(reader, part, spec, names))]
    scores = [sum(bool(matching(name, layout.header)) for name in names) for _, layout in found]
    if found and not max(scores):
        raise refusal(
            f'no column "{names[0]}" in {found[0][0].name}, nor any other of the spec. '
            f"{suggestion(names[0], found[0][1].header):.300} If that is not the header, close any quote "
            "above it, or set delimiter (--delimiter), skip (--skip) or encoding (--encoding)."
        )
    if spec.sheet or not found:
        return found
    is_by_sheet = matching("sheet_name", names)
    least = 1 if is_by_sheet else min(2, max(scores))  # a sheet that explains the columns has one in a row
    found = [each for each, score in zip(found, scores, strict=True) if score >= least]
    if len(found) > 1 and not is_by_sheet:
        sheets = listing(part.constants["sheet_name"] for part, _ in found)
        raise refusal(
            f"the sheets {sheets} of {file} each have columns of the spec. Name one or more in sheet "
            "(--sheet). If each is a variant, set variant (--variant) to sheet_name."
        )
    return found


def _find(reader: Warehouse, part: Part, spec: Files, names: list[str]) -> Layout | None:
    """The header is the row with the most of `names`."""
    if format_of(part.name) == "JSON":
        keys = tuple(key for [key] in reader.rows(reader.dialect.json_keys_query(exactly(part.path))))
        return Layout(keys) if keys else None
    start = spec.skip or 0
    end = start + (HEADER_LINES if spec.skip is None else 1)
    query = reader.dialect.lines_query(exactly(part.path), part.encoding, start + HEADER_LINES)
    lines = [f"{line or ''}\n" for [line] in reader.rows(query)]
    if not "".join(lines).strip():
        return None
    wanted = set(map(folded, names))
    delimiters = "," if "sheet_name" in part.constants else spec.delimiter or ",;\t|"
    tables = {delimiter: list(_split(lines, delimiter)) for delimiter in delimiters}
    rows = [(each, at, row) for each in tables for at, row in enumerate(tables[each][start:end], start)]

    def score(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, at, row = candidate
        return len(wanted.intersection(map(folded, row))), sum(map(bool, row)), -at

    delimiter, skip, header = max(rows, key=score, default=(delimiters[0], 0, []))
    used = [i for i, name in enumerate(header) if folded(name) in wanted]
    for number, row in enumerate(tables[delimiter][start:skip], start + 1):  # a sort can move the header down
        cells = [row[i] for i in used] if len(row) == len(header) else []
        if all(cells) and any(re.match(r"[-+.]*\d", cell) for cell in cells):
            raise DataError(
                f"source: row {number} of {part.name} looks like data, but the header is below it. Move the "
                f"header to the top, or set skip: {skip} (--skip) to leave out the rows above it."
            )
    width = max((len(row) for row in tables[delimiter][skip:] if not any(row[len(header) :])), default=0)
    width = max(width, len(header) + 1)
    return Layout(tuple(header), delimiter, skip, width, tuple(_footers(part, delimiter, len(header))))


def _footers(part: Part, delimiter: str, width: int) -> Iterator[str]:
    """A footer is a sentence below the last row. Unlike a variant's name, it starts no other line there."""
    rows = [row for line in part.tail.splitlines() for row in _split([line], delimiter) if any(row)]
    starts = [row[0] for row in rows]
    for first, *rest in reversed(rows):
        is_whole_row = width == 1 or (any(rest) and len(rest) + 1 >= width)
        if is_whole_row or starts.count(first) > 1 or not SENTENCE.match(first.lstrip("(")):
            return
        yield first


def _split(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    with suppress(csv.Error):  # a field over the module's limit, which the header is unlikely to be below
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "):
            yield [cell.strip(PADDING) for cell in row]
