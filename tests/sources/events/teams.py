"""Several experiments over the same generated tables, whose events come in visits."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

import cuped_sql as cs
from tests.sources.events import logs
from tests.sources.events.logs import AS_OF, assert_same

NEW_YORK = "America/New_York"
ADDITIVE = {name: column for name, column in logs.COLUMNS.items() if "count_distinct" not in column}
FEW = {name: logs.COLUMNS[name] for name in ("revenue", "splurged")}
SOURCES = [
    {},
    {"post_days": 5},
    {"pre_days": 2, "end": "2026-03-11", "history_days": 9},
    {"start": "2026-03-03", "enrol_until": "2026-03-08", "switchers": "first", "post_days": 3},
    {"exclude_days": ["2026-03-05"], "post_days": 3, "unfinished": "include", "history_days": 4},
]


def reads_of(table, statements):
    return [sql for sql in statements if re.search(rf"\b{table}\b", sql, re.I)]


def in_visits(seed=1, units=60):
    """Each event gains others within seconds or hours of it, and each assignment moves by some seconds."""
    frames, rng = logs.generate(seed, units), np.random.default_rng(seed)
    moved = frames["assignments"].assigned_at + pd.to_timedelta(
        frames["assignments"].user_id % 3 * 7, unit="s"
    )
    visits = {"assignments": frames["assignments"].assign(assigned_at=moved)}
    for name in "orders", "visits":
        frame, time = frames[name], logs.TIMES[name]
        near = [
            frame.assign(
                **{time: frame[time] + pd.to_timedelta(rng.integers(-most, most, len(frame)), unit="s")}
            )
            for most in (15, 20_000)
        ]
        visits[name] = pd.concat([frame, *near], ignore_index=True)
    return visits


FRAMES = in_visits()


class Shop:
    def __init__(self, engine, frames=FRAMES, kinds=logs.KINDS, zone="UTC"):
        self.engine, self.kinds, self.zone = engine, kinds, zone
        self.tables = logs.load(engine, frames, kinds, zone)

    def spec(self, source=None, **keys):
        """It has the automatic covariates if it sets history_days."""
        source = {"columns": ADDITIVE, "timezone": self.zone, **(source or {})}
        metrics = {
            name: {"missing": "drop"} if name in ("least", "most") else {} for name in source["columns"]
        }
        spec = logs.spec(self.tables, source, self.kinds, **{"metrics": metrics, **keys})
        return replace(spec, metrics=metrics) if "history_days" in source else spec

    def team(self, source=None, **keys):
        """Each enrols its own units, at its own times."""
        team = []
        for number, own in enumerate(SOURCES):
            assignments = {"table": self.tables["assignments"], "time": "assigned_at"}
            assignments["where"] = f"experiment = 'ours' and (user_id % 5 <> {number} or country = 'US')"
            team.append(
                self.spec({"assignments": assignments, **own, **(source or {})}, name=f"e{number}", **keys)
            )
        return team

    def check(self, specs, as_of=AS_OF, table="cuped_stage", **options):
        """Run them, and compare each day with an analysis of its own. All must have read such a `table`."""
        found = cs.run(specs, self.engine.connection, as_of=as_of, **options).results
        for results in found:
            alone = cs.analyze(results.experiment, self.engine.connection, results.rows[0]["as_of"])
            assert_same(results, alone, but=())
            assert not table or table in "".join(results.sql)
        return found
