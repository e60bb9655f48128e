"""Spans of time as a spec writes them: a column's window, and the days that are left out."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

from cuped_sql import limits
from cuped_sql.errors import SpecError
from cuped_sql.spec import rules
from cuped_sql.spec.rules import DAY, Rule

MINUTES = {"m": 1, "h": 60, "d": 24 * 60}
DURATION_TEXT = "^(0|[0-9]{1,5} ?[mhd])$"


def minutes(duration: str) -> int:
    return int(duration[:-1]) * MINUTES[duration[-1]]


def merged_spans(excluded: Iterable[Any]) -> list[list[int]]:
    """The same days however they were written: the first and last of each run, as ordinals."""
    pairs = ((each["from"], each["to"]) if isinstance(each, Mapping) else (each, each) for each in excluded)
    spans: list[list[int]] = []
    for first, last in sorted([date.fromisoformat(day).toordinal() for day in pair] for pair in pairs):
        if spans and first <= spans[-1][1] + 1:
            spans[-1][1] = max(spans[-1][1], last)
        else:
            spans.append([first, last])
    return spans


def _duration(value: object) -> str:
    text = str(value).strip().lower()
    if not re.fullmatch(DURATION_TEXT, text):
        raise rules.expected(DURATION.schema["title"], value)
    return "0m" if text == "0" else text.replace(" ", "")


def _in_order(days: Mapping[str, str]) -> Mapping[str, str]:
    if days["from"] > days["to"]:
        raise SpecError(f"{days['from']} is after to, {days['to']}. Correct one of them.", at=("from",))
    return days


DURATION = Rule(
    _duration,
    {
        "type": ["string", "integer"],
        "pattern": DURATION_TEXT,
        "title": "whole minutes, hours or days, such as 30m, 24h or 7d",
    },
)
WINDOW = rules.record({"from": DURATION, "to": DURATION})
DAY_RANGE = rules.record({"from": DAY, "to": DAY}, ["from", "to"]).then(_in_order)
EXCLUDED_DAYS = rules.list_of(
    Rule(
        lambda value: (DAY_RANGE if isinstance(value, Mapping) else DAY).parse(value),
        {"anyOf": [DAY.schema, DAY_RANGE.schema]},
    ),
    limits.EXCLUDED_SPANS,
)
