"""The planned split, which may follow a schedule, and the caps on outliers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from itertools import pairwise
from typing import Any

from cuped_sql import limits
from cuped_sql.errors import Problem, SpecError
from cuped_sql.spec import rules
from cuped_sql.spec.record import Record, key
from cuped_sql.spec.rules import FLAG, Rule

Weights = Mapping[Any, float]


def _local_time(value: object) -> str:
    try:
        time = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
    except ValueError:
        raise rules.expected(LOCAL_TIME.schema["title"], value) from None
    if time.tzinfo:
        raise SpecError("a time here is in the source's timezone. Write it without an offset.")
    return time.isoformat(" ", "seconds")


def _checked_schedule(periods: tuple[Any, ...]) -> tuple[Any, ...] | None:
    for index, period in enumerate(periods):
        if not any(period["weights"].values()):
            raise SpecError("these are all 0. Give some variant a weight.", at=(index, "weights"))
    for index, (earlier, later) in enumerate(pairwise(periods), 1):
        if later["from"] <= earlier["from"]:
            raise SpecError(f"this is not after {earlier['from']}. List them in order.", at=(index, "from"))
    return periods or None


LOCAL_TIME = Rule(
    _local_time,
    {"type": "string", "format": "local-time", "title": "a date or a time such as 2026-03-08 14:30"},
)
WEIGHTS = rules.mapping_of(rules.number(0), limits.VARIANTS)
PERIOD = rules.record(
    {"from": LOCAL_TIME, "weights": rules.mapping_of(rules.number(0, or_equal=True), limits.VARIANTS)},
    ["from", "weights"],
)
SCHEDULE = rules.list_of(PERIOD, limits.PERIODS).then(_checked_schedule)
ALLOCATION = Rule(
    lambda value: (SCHEDULE if isinstance(value, list | tuple) else WEIGHTS).parse(value),
    {"anyOf": [WEIGHTS.schema, SCHEDULE.schema["anyOf"][0]]},
)
PRIOR = rules.record({"mean": rules.number(-1), "sd": rules.number(0)}, ["sd"])
UPPER = rules.number(0.5, 1, or_equal=True)


@dataclass(frozen=True, kw_only=True)
class Winsorize(Record):
    lower: float | None = key(rules.number(0, 0.5), "Raise smaller values to this quantile.")
    upper: float | None = key(UPPER, "Cut larger values to this quantile.")
    nonzero: bool = key(
        FLAG, "Take the quantiles among the values that are not 0, and leave 0 as it is.", False
    )
    covariates: bool = key(FLAG, "Cap each covariate too, at its own quantiles.", True)

    def _clashes(self) -> Iterator[Problem]:
        if not (self.lower or self.upper):
            yield Problem((), "this caps nothing. Give upper, lower or both.")


def _winsorize(value: object) -> float | Winsorize:
    if isinstance(value, Mapping | Winsorize):
        return Winsorize.parse(value)
    if isinstance(value, float) and 0 < value < 0.5:
        raise SpecError(
            f"this is the upper quantile, so {value:g} would flatten {1 - value:.4g} of the values. "
            f"Write {1 - value:g}, or {{lower: {value:g}, upper: {1 - value:g}}} for both tails."
        )
    upper: float = UPPER.parse(value)
    return upper


WINSORIZE = Rule(_winsorize, {"anyOf": [UPPER.schema, Winsorize.rule().schema]})
