"""Where an analysis stands among an experiment's looks, which decides the test behind its verdicts."""

import math
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple, Self

from cuped_sql.notes import Note
from cuped_sql.sources.base import Source


@dataclass(frozen=True)
class Stored:
    """What the results table says of the other looks."""

    first_day: date
    first_end: date | None
    """The `end` under which results were first stored. Only that day can have a final test."""
    earlier_size: tuple[date, int] | None = None
    """A recent earlier day, and the units assigned by then."""
    is_first_look: bool = False


class Marked(NamedTuple):
    """What units from raw tables say of the whole experiment, in the columns of these names after cuped_."""

    running: bool = False
    calendar_share: float | None = None
    end: date | None = None
    triggered_share: float | None = None
    trigger_imbalance: float | None = None


@dataclass(frozen=True)
class Look:
    day: date
    """The last day of the data, as far as is known."""
    running: bool
    """Whether the verdicts rest on the always-valid columns."""
    ended: bool
    earlier_looks: bool = False
    end: date | None = None
    stored: Stored | None = None
    marked_share: float | None = None

    @classmethod
    def at(cls, source: Source[Any], stored: Stored | None, earlier_looks: bool, is_open: bool) -> Self:
        """`is_open` says that the experiment goes on, where the source's own days do not show it."""
        end = None if source.end == date.max else source.end
        ended = not (source.running or is_open)
        end_changed = bool(end and stored and stored.first_end != end)
        return cls(source.data_day, end_changed or not ended, ended, earlier_looks, end, stored)

    def told(self, marked: Marked) -> Self:
        """With the `end` of a table that dbt built, where the spec has none."""
        if self.end or not marked.end:
            return self
        stored = self.stored
        if stored and stored.is_first_look:
            stored = replace(stored, first_end=marked.end)
        running = marked.running or bool(stored and stored.first_end != marked.end)
        told = replace(self, end=marked.end, stored=stored, marked_share=marked.calendar_share)
        return replace(told, running=running, ended=not marked.running)

    @property
    def first_end(self) -> date | None:
        return self.stored.first_end if self.stored else self.end

    @property
    def has_final_test(self) -> bool:
        return self.end is not None and self.end == self.first_end

    @property
    def notes(self) -> list[Note]:
        if not self.end or self.has_final_test:
            return []
        return [Note("end_moved", day=str(self.first_end)) if self.first_end else Note("end_added")]

    def calendar_share(self, start: date | None) -> float:
        """The days so far, as a share of those planned. NaN without a start, or a plan that still holds."""
        if not self.has_final_test:
            return math.nan
        if self.marked_share:
            return self.marked_share
        start = start or (self.stored.first_day if self.stored else None)
        if not (start and self.first_end) or start > min(self.day, self.first_end):
            return math.nan
        return ((self.day - start).days + 1) / ((self.first_end - start).days + 1)
