"""What an experiment's stored days mean for a run: its history, and which rows must not be replaced."""

import math
from collections.abc import Sequence
from datetime import date, timedelta

from cuped_sql import clock
from cuped_sql.errors import DataError, Problem, SpecError
from cuped_sql.jobs import output
from cuped_sql.readout.table import COLUMNS, Row, grouped
from cuped_sql.sources.events import Events
from cuped_sql.spec import OVERALL, Experiment

LATE_ROWS = timedelta(days=3)  # how long a day's events may go on arriving
PROMPT = timedelta(days=2)  # how soon after its as_of a look at a source with no times still shows that day
SMALL_LOSS = 0.01  # deletions on request take a few units out of any table, and are no purge
RESTATE = "They were left as they are. To replace them, run with --restate."


class History:
    """The overall rows of one experiment, by day. Its methods take rows as the results table holds them."""

    def __init__(self, experiment: Experiment, rows: Sequence[Row]) -> None:
        self.experiment, self.spec_hash = experiment, output.spec_hash(experiment)
        self.days: dict[date, list[Row]] = grouped(rows, lambda row: row["as_of"])

    def remember(self, rows: Sequence[Row]) -> None:
        self.days[rows[0]["as_of"]] = _overall(rows)

    def has_days_before(self, day: date) -> bool:
        return any(stored < day for stored in self.days)

    def before(self, rows: Sequence[Row]) -> list[Row]:
        """The earlier days of each metric that is still computed the same way, under its present name."""
        earlier = [row for day in sorted(self.days) if day < rows[0]["as_of"] for row in self.days[day]]
        pairs = self._unchanged(earlier, _overall(rows))
        return [{name: old[name] for name in COLUMNS} | {"metric": new["metric"]} for old, new in pairs]

    def _unchanged(self, stored: Sequence[Row], present: Sequence[Row]) -> list[tuple[Row, Row]]:
        """Each stored row, with every present one of the same metric and variant."""
        hashed = (row for rows in (*self.days.values(), present) for row in rows if row["metric_hash"])
        hashes = {(row["spec_hash"], row["metric"]): row["metric_hash"] for row in hashed}

        def identity(row: Row) -> object:
            """A row of format 1 takes its metric's hash from any later row of the same spec."""
            in_spec = row["spec_hash"], row["metric"]
            return row["metric_hash"] or hashes.get(in_spec, in_spec), row["variant"]

        by_identity = grouped(present, identity)
        return [(old, new) for old in stored for new in by_identity.get(identity(old), ())]

    def final_day(self, source: Events, day: date) -> date | None:
        """The day whose stored rows stand for this one for good, if there is one."""
        today = clock.today(source.spec.timezone)

        def is_final(stored: date) -> bool:
            row = self.days[stored][0]
            if row["running"] is None:  # format 1 did not say
                ended = stored == source.end or (stored > source.end and row["spec_hash"] == self.spec_hash)
            else:
                ended = not row["running"]
            return ended and stored <= today and today - min(stored, source.end) > LATE_ROWS

        same_data = [stored for stored in self.days if stored == day or min(stored, day) >= source.end]
        return max(
            filter(is_final, same_data), key=lambda stored: self.days[stored][0]["run_at"], default=None
        )

    def check_can_go_back(self, day: date) -> None:
        """For a source with no times, whose rows are always today's."""
        if day in self.days and self.days[day][0]["run_at"].date() - day <= PROMPT < clock.today() - day:
            cause = f"the rows for {day} were stored at the time, and this source cannot go back to that day."
            raise SpecError(Problem(output.PLACE, f"{cause} {RESTATE}"))

    def check_not_purged(self, rows: Sequence[Row]) -> None:
        """For raw tables. Late rows add to a day, so a day that has shrunk has lost its data."""
        day, present = rows[0]["as_of"], _overall(rows)
        stored = self.days.get(day)
        if stored and (loss := _lost_units(stored, present) or self._lost_events(stored, present)):
            cause = f"the tables seem to have been purged since the rows for {day} were stored"
            raise DataError(f"source: {cause}: {loss}. {RESTATE}")

    def _lost_events(self, stored: Sequence[Row], present: Sequence[Row]) -> str | None:
        pairs = self._unchanged(stored, present)
        if pairs and all(_is_same(old, new) for old, new in pairs):
            return None
        known = [(note.code, note.values) for note in output.notes_of(stored[0])]
        for note in output.notes_of(present[0]):
            if note.code in ("no_events", "events_start_late") and (note.code, note.values) not in known:
                return note.sentence
        if clock.today() - present[0]["as_of"] <= LATE_ROWS:  # until then, corrections are expected
            return None
        for old, new in pairs:
            is_ratio = self.experiment.metrics[new["metric"]].per
            if not is_ratio and abs(_mean(new)) < abs(_mean(old)) * (1 - SMALL_LOSS):
                return f"the mean of {new['metric']} has gone from {_mean(old):,.6g} to {_mean(new):,.6g}"
        return None


def _overall(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["segment"] == OVERALL]


def _lost_units(stored: Sequence[Row], present: Sequence[Row]) -> str | None:
    if stored[0]["assignments_hash"] not in (None, present[0]["assignments_hash"]):
        return None  # another filter gives other units
    then, now = _units(stored), _units(present)
    return f"{then:,.0f} units have become {now:,.0f}" if now < then * (1 - SMALL_LOSS) else None


def _units(rows: Sequence[Row]) -> float:
    """With those seen in two variants, whom a late assignment takes out of the analysis."""
    counts: dict[str, int] = {}
    for row in rows:
        for variant, side in (row["control"], "control"), (row["variant"], "treatment"):
            counts[variant] = max(counts.get(variant, 0), row[f"n_{side}"], row[f"assigned_{side}"] or 0)
    switched = [float(note.values["units"]) for note in output.notes_of(rows[0]) if note.code == "switched"]
    return sum(counts.values()) + sum(switched)


def _mean(row: Row) -> float:
    total = sum(row[f"n_{side}"] * (row[f"mean_{side}"] or 0) for side in ("control", "treatment"))
    return float(total / max(1, row["n_control"] + row["n_treatment"]))


def _is_same(old: Row, new: Row) -> bool:
    return all(math.isclose(old[name] or 0, new[name] or 0) for name in ("mean_control", "std_error"))
