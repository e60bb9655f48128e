"""Each file or sheet as text that DuckDB can read: in place, or else through a temporary copy."""

import codecs
import csv
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import Any

import numpy as np
from python_calamine import CalamineError, CellError, load_workbook

from cuped_sql.errors import DataError, suggestion
from cuped_sql.sources.file.paths import path_columns, refusal
from cuped_sql.spec.files import Files, format_of

COPIES = "cuped-sql-copies-"
ROW_COUNT = r"\(\d+ rows?( affected)?\)"  # what psql and sqlcmd end with
FILLER = re.compile(rf'("?)( +|{ROW_COUNT})\1(\r|\n|$)')
TAIL_BYTES = 4096
ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"\r\n'))
BLANK_STARTS = b'\0 \t,;|:~^"\xa0\xc2'  # a space, a delimiter or a closing quote; UTF-16 pads with zeros


@dataclass(frozen=True)
class Part:
    name: str  # in messages
    path: str
    constants: dict[str, str]  # the columns that its path and its sheet's name give
    encoding: str = "utf-8"
    may_span_lines: bool = True  # whether a quoted value may
    may_start_blank: bool = True  # whether a row's first field may be empty
    tail: str = ""  # its last lines


def parts_of(file: str, spec: Files) -> list[Part]:
    part = Part(file, file, path_columns(file), spec.encoding or "utf-8")
    try:
        if format_of(file) == "workbook":
            return list(_sheets(part, spec))
        if "://" in file or file.endswith(".zst") or (format_of(file) == "JSON" and part.encoding == "utf-8"):
            return [part]
        part, marks = _surveyed(part)
        if format_of(file) == "CSV" and _suits_duckdb(part, marks):
            return [part]
        with _open(file, "rt", part.encoding) as lines:  # Python ends each of them with LF
            return [_copy(part, spec, ("\n" if FILLER.match(line) else line for line in lines))]
    except UnicodeError as error:
        raise DataError(f"source: in {file}, {error}. Set encoding (--encoding), such as cp1252.") from None
    except (OSError, EOFError, zlib.error, CalamineError) as error:
        raise DataError(f"source: cannot read {file}: {error}. Save it again, with no password.") from None


def _open(file: str, mode: str, encoding: str | None = None) -> Any:
    opener: Any = gzip.open if file.lower().endswith(".gz") else open
    return opener(file, mode, encoding=encoding)


def _chunks(file: str) -> Iterator[bytes]:
    with _open(file, "rb") as data:
        while chunk := data.read(1 << 20):
            yield chunk


def _surveyed(part: Part) -> tuple[Part, bytes]:
    """Also its marks: the line endings, and the quotes that no other in their line closes."""
    kept, tail, may_start_blank = [], b"", False
    for chunk in _chunks(part.path):
        may_start_blank = may_start_blank or _may_start_blank(tail[-2:] + chunk)
        tail = (tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
        if b'"' in chunk or b"\r" in chunk:
            kept.append(chunk.translate(None, ALL_BUT_MARKS).replace(b'""', b""))
        elif b"\n" in chunk:  # the usual case, which costs next to nothing
            kept.append(b"\n")
    marks = b"".join(kept).replace(b'""', b"")
    part = replace(part, may_span_lines=b'"' in marks, may_start_blank=may_start_blank)
    return replace(part, tail=tail.decode(part.encoding, "replace")), marks


def _may_start_blank(chunk: bytes) -> bool:
    data = np.frombuffer(chunk, np.uint8)
    ends = np.flatnonzero(data[:-2] == ord("\n" if b"\n" in chunk else "\r"))
    starts = np.where(data[ends + 1] == ord('"'), data[ends + 2], data[ends + 1]).tobytes()
    return any(mark in starts for mark in BLANK_STARTS)


def ragged_line(file: str, encoding: str, delimiter: str, fields: str, start: str) -> str:
    """Finds a row that the SQL has refused, since SQL knows no line numbers."""
    with suppress(OSError, UnicodeError, csv.Error), _open(file, "rt", encoding) as lines:
        rows = csv.reader(lines, delimiter=delimiter)
        for row in rows:
            is_ragged = len(row) < int(fields) or any(row[int(fields) :])
            if is_ragged and "".join(row).strip() and row[0].strip() == start.strip():
                return f"\nLine: {rows.line_num}\n{delimiter.join(row):.150}"
    return f'\nIt starts with "{start}".'


def _suits_duckdb(part: Part, marks: bytes) -> bool:
    """It wants one kind of line ending, and takes short rows only where no value spans lines."""
    endings = re.sub(rb'"[^"]*"', b"", marks)
    is_mixed = len({endings.count(each) for each in (b"\r", b"\n", b"\r\n")} - {0}) > 1
    if is_mixed or marks.startswith(b'"') or part.encoding not in ("utf-8", "utf-16", "latin-1"):
        return False
    if part.encoding == "utf-16" and next(_chunks(part.path), b"").startswith(codecs.BOM_BE):
        return False
    filler = re.compile(f"[\r\n]{FILLER.pattern}".encode())
    narrowed = (chunk.replace(b"\0", b"") for chunk in _chunks(part.path))  # UTF-16 pads ASCII with zeros
    return not (part.may_span_lines and any(map(filler.search, narrowed)))


def _sheets(book_part: Part, spec: Files) -> Iterator[Part]:
    with load_workbook(book_part.path) as book:
        for name in dict.fromkeys(spec.sheet or book.sheet_names):
            if name not in book.sheet_names:
                raise refusal(f'no sheet "{name}" in {book_part.name}. {suggestion(name, book.sheet_names)}')
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            rows = [[_cell_text(cell, spec.decimal or ".") for cell in row] for row in cells]
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            text = io.StringIO(newline=None)  # which ends each line with LF
            margin = sheet.start[1] if sheet.start else 0
            csv.writer(text).writerows(row[margin:] for row in rows)
            part = Part(f'sheet "{name}" of {book_part.name}', "", book_part.constants | {"sheet_name": name})
            yield _copy(part, spec, [text.getvalue()])


def _cell_text(cell: object, decimal: str) -> str:
    """The number 1.125 becomes 1.1250, whose point cannot be taken for a thousands separator."""
    if isinstance(cell, float):
        number = str(int(cell)) if cell.is_integer() else repr(cell)
        return re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", number).replace(".", decimal)
    if isinstance(cell, CellError):
        return cell.value
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix=COPIES)  # it goes when the process ends


def _copy(part: Part, spec: Files, lines: Iterable[str]) -> Part:
    """It takes the place of an earlier copy at once, since another thread may be reading that."""
    with NamedTemporaryFile("w", encoding="utf-8", newline="", dir=_folder().name, delete=False) as copy:
        copy.writelines(lines)
    os.replace(copy.name, path := os.path.join(_folder().name, str(hash((part.name, repr(spec))))))
    return _surveyed(replace(part, path=path, encoding="utf-8"))[0]


def without_copies(sql: str) -> str:
    if COPIES in sql:
        raise refusal("stored SQL cannot name the temporary copy that this file needs. Save it as CSV UTF-8.")
    return sql
