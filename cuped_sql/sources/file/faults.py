"""DuckDB's complaints about a file, put in terms of the options that a spec has."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cuped_sql.errors import DataError, Problem, SpecError, WarehouseError
from cuped_sql.spec.sources import FileSource

FIRST_ROW = "If a cell of the first row holds a line break, remove that."
CAUSES = {
    r"is not latin-1 encoded": (
        "is not latin-1 text. It may be Windows-1252, as Excel's plain CSV is: save it as CSV UTF-8 instead."
    ),
    r"Invalid unicode|is not \S+ encoded": (
        "is not {encoding} text{at}. Set encoding: latin-1 or utf-16 (--encoding), or save it as CSV UTF-8."
    ),
    r"Expected Number of Columns: (\d+) Found: (\d+)": (
        "has a row whose fields do not match the header's {0}{at}: {text}. Remove it if it is blank or "
        "a footer. Else give it every field, and quote any value that holds the delimiter or a decimal "
        "comma. From R's write.table, use row.names = FALSE."
    ),
    r"unterminated quote|Maximum line size": (
        "has an unbalanced quote, or a line over 2 MB{at}: {text}. "
        f'Close the quote, and inside quotes write " as "". {FIRST_ROW}'
    ),
    r"state machine reached an invalid state": (
        "mixes line endings (CRLF and LF) or has a stray quote. Save it again with one kind of line ending. "
        + FIRST_ROW
    ),
}
SPELLINGS = {
    r"[+-]?[1-9]\d{0,2}[.,]\d{3}": (
        'Its mark may be a decimal mark or a thousands separator: set decimal: "{mark}" (--decimal) '
        'or thousands: "{mark}" (--thousands).'
    ),
    r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?": 'For a decimal {word}, set decimal: "{mark}" (--decimal).',
    r"[+-]?\d{1,3}([.,'\s]\d{2,3})+([.,]\d+)?": (
        'For a thousands separator, set thousands: "{mark}" (--thousands), and decimal (--decimal) to match.'
    ),
    r".*([$€£¥]\s*-?\d|\d\s*[$€£¥%]).*": "Save the column as plain numbers, with no currency or % sign.",
    r".*": "Correct it, or list it in gaps (--gap) if it means that the value is missing.",
}


def refusal(message: str) -> SpecError:
    return SpecError(Problem(("source",), message))


@contextmanager
def explained(spec: FileSource) -> Iterator[None]:
    source = spec.to_dict()
    try:
        yield
    except WarehouseError as error:
        if not spec.is_parquet and (
            message := _bad_value(str(error), source) or _bad_file(str(error), source)
        ):
            raise DataError(f"source: {message}") from None
        raise
    except DataError as error:
        if "holds NaN" in str(error) and not spec.is_parquet:
            raise DataError(f"{error} If NaN marks a missing value, list it in gaps (--gap).") from None
        raise


def _bad_value(error: str, source: Mapping[str, Any]) -> str | None:
    """The errors that files.sql raises."""
    if not (found := re.match(r"[\w ]+: cuped-sql: (.*)", error, re.DOTALL)):
        return None
    message = f"in {source['file']}, {found[1]}"
    if not (number := re.search(r' holds "(.*)", which is not a plain number\.$', message, re.DOTALL)):
        return message
    value = number[1]
    remedy = next(text for form, text in SPELLINGS.items() if re.fullmatch(form, value, re.DOTALL))
    mark = next((each if each in ".,'" else " " for each in re.findall(r"[.,'\s]", value)), "")
    return f"{message} {remedy.format(mark=mark, word='comma' if mark == ',' else 'point')}"


def _bad_file(error: str, source: Mapping[str, Any]) -> str | None:
    def part(pattern: str) -> str:
        return found[1].strip() if (found := re.search(pattern, error)) else ""

    line = part(r"CSV Error on Line: (\d+)")
    for pattern, cause in CAUSES.items():
        if found := re.search(pattern, error):
            words = cause.format(
                *found.groups(),
                at=f", on line {line}" if line else "",
                text=repr(part(r"Original Line: \s*?(.*)")[:100]),
                encoding=source.get("encoding", "utf-8"),
            )
            return f"{part(r'  file = (.*)') or source['file']} {words}"
    return None
