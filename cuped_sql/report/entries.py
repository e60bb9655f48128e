"""What a page lists: experiments, each with its results, its failures, or both."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from cuped_sql.readout.table import Readout


class Failure(NamedTuple):
    day: date | None
    message: str


@dataclass(frozen=True)
class Entry:
    name: str
    results: Readout | None = None
    """Those of the latest day that has any."""
    failures: Sequence[Failure] = ()
    """Oldest first."""

    @property
    def has_failed(self) -> bool:
        """Whether the last day that was tried has no results. Any that are here are then out of date."""
        if self.results is None:
            return True
        as_of = self.results.rows[0]["as_of"]
        return any(day is None or as_of is None or day > as_of for day, _ in self.failures)
