"""Plans against what then happens: python -m benchmarks.simulations.planning [RUNS [SCENARIO ...]]

`power` reads one generated past with no experiment in it, and gives a number of days. Fresh experiments of
that length then go through `analyze`, for the final test after daily looks.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

import duckdb
import numpy as np
import pandas as pd

import cuped_sql as cs

START = date(2026, 3, 2)
HISTORY = 14  # days of events before the start
USERS = 12_000
LOOKS = (7, 14)  # the days on which days_remaining is read
RUNS_FOR_LOOKS = 15
COLUMNS = {
    "revenue": {"from": "visits", "sum": "amount"},
    "revenue_7d": {"from": "visits", "sum": "amount", "window": {"to": "7d"}},
    "visits": {"from": "visits", "count": "*"},
    "seconds": {"from": "visits", "sum": "seconds"},
}


@dataclass(frozen=True)
class Scenario:
    name: str
    metrics: Mapping[str, Any]
    """The first is planned for, and has an `mde`."""
    gain: float
    """In the chance that a visit ends in an order."""
    slows: bool = True
    """Whether users enrol at their first visit. Otherwise as many arrive on each day."""
    past_days: int = 35
    first_week_share: float = 0.5
    switchers: float = 0
    source: Mapping[str, Any] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        return next(iter(self.metrics))


def day(number: int) -> date:
    return START + timedelta(number - 1)


def load(
    connection: duckdb.DuckDBPyConnection, scenario: Scenario, days: int, gain: float, seed: int
) -> None:
    """Users visit at rates of their own. With no gain, there is no experiment and so no variant column."""
    random = np.random.default_rng(seed)
    users = USERS if scenario.slows else USERS // 30 * days
    rate = random.gamma(1.2, 0.15, users)
    user = np.repeat(np.arange(users), random.poisson(rate * (HISTORY + days)))
    time = random.uniform(-HISTORY, days, len(user))
    assigned = np.full(users, np.inf) if scenario.slows else random.uniform(0, days, users)
    if scenario.slows:
        np.minimum.at(assigned, user[time >= 0], time[time >= 0])
    treated = random.random(users) < np.where(assigned < 7, scenario.first_week_share, 0.5)
    chance = 0.25 * (1 + gain * (treated[user] & (time >= assigned[user])))
    visits = {
        "user_id": user,
        "seen": _timestamps(time),
        "amount": (random.random(len(user)) < chance) * random.lognormal(3, 0.5, len(user)),
        "seconds": random.exponential(60, len(user)),
        "saw_cart": random.random(len(user)) < 0.6,
    }
    first = np.flatnonzero(assigned < days)
    again = first[random.random(len(first)) < scenario.switchers]
    assignments = {
        "user_id": np.append(first, again),
        "seen": _timestamps(np.append(assigned[first], assigned[again] + 0.5)),
        "variant": np.where(np.append(treated[first], ~treated[again]), "new", "old"),
    }
    if not (gain or scenario.switchers):
        del assignments["variant"]
    for name, columns in ("visits", visits), ("assignments", assignments):
        connection.execute(f"drop table if exists {name}")
        connection.from_df(pd.DataFrame(columns)).create(name)


def _timestamps(days: Any) -> Any:
    return np.datetime64(START, "us") + (days * 86_400e6).astype("timedelta64[us]")


def spec(scenario: Scenario, days: int) -> cs.Experiment:
    source = {
        "assignments": {"table": "assignments", "time": "seen"},
        "events": {"visits": {"table": "visits", "time": "seen"}},
        "columns": COLUMNS,
        "history_days": HISTORY,
        "end": day(days),
        **scenario.source,
    }
    allocation: Any = {"old": 1, "new": 1}
    if (share := scenario.first_week_share) != 0.5:
        ramp = {"from": START, "weights": {"old": 1 - share, "new": share}}
        allocation = [ramp, {"from": day(8), "weights": allocation}]
    roles = {"unit": "user_id", "variant": "variant", "control": "old", "allocation": allocation}
    return cs.Experiment.from_dict({"source": source, "metrics": scenario.metrics, **roles})


def planned(connection: duckdb.DuckDBPyConnection, scenario: Scenario) -> tuple[int, float]:
    """The days, and the power at that whole number of days. With a primary, both are for shipping."""
    load(connection, scenario, scenario.past_days, 0, seed=0)
    past = spec(scenario, scenario.past_days)
    row = cs.power(past, connection).rows[0]
    days = row["ship_days"] or row["days"]
    row = cs.power(past, connection, days=days).rows[0]
    return days, row["ship_power"] or row["power"]


def achieved(connection: duckdb.DuckDBPyConnection, scenario: Scenario, days: int, runs: int) -> float:
    wins = 0
    for seed in range(1, runs + 1):
        load(connection, scenario, days, scenario.gain, seed)
        row = cs.analyze(spec(scenario, days), connection, earlier_looks=True).rows[0]
        wins += row["decision"] == "ship" if row["decision"] else row["verdict"] == "better"
    return wins / runs


def foreseen(connection: duckdb.DuckDBPyConnection, scenario: Scenario, look: int, runs: int) -> float:
    """The median length that `days_remaining` gives on the day of a look. It is infinite for no answer."""
    lengths = []
    for seed in range(1, runs + 1):
        load(connection, scenario, look, scenario.gain, seed)
        remaining = cs.analyze(spec(scenario, 100), connection, day(look)).rows[0]["days_remaining"]
        lengths.append(np.inf if remaining is None else look + remaining)
    return float(np.median(lengths))


NULLS = {f"seconds_{i}": {"value": {"sql": f"sin({i} * seconds)"}, "covariates": []} for i in range(1, 9)}
GUARDRAILS = {
    "visits": {"role": "guardrail", "margin": 0.035},
    "duration": {"value": "seconds", "per": "visits", "role": "guardrail", "margin": 0.03, "better": "lower"},
}
SCENARIOS = [
    Scenario("Steady enrolment, 7-day window", {"revenue_7d": {"mde": 0.15}}, 0.15, slows=False),
    Scenario("Steady enrolment, open-ended", {"revenue": {"mde": 0.12}}, 0.12, slows=False),
    Scenario("Slowing enrolment, open-ended", {"revenue": {"mde": 0.06}}, 0.06),
    Scenario("The same, projected from 14 days", {"revenue": {"mde": 0.06}}, 0.06, past_days=14),
    Scenario(
        "Slowing, window, trigger, ramp, switchers, a day left out",
        {"revenue_7d": {"mde": 0.2}},
        0.2,
        first_week_share=0.1,
        switchers=0.03,
        source={
            "trigger": {"from": "visits", "where": "saw_cart"},
            "switchers": "drop",
            "exclude_days": [day(10)],
        },
    ),
    Scenario("One of nine metrics gains", {"revenue": {"mde": 0.08}, **NULLS}, 0.08),
    Scenario(
        "A primary and two guardrails ship", {"revenue": {"role": "primary", "mde": 0.07}, **GUARDRAILS}, 0.07
    ),
]


def main(runs: int, scenarios: list[Scenario]) -> None:
    print("| Scenario | Days | Planned | Achieved |", *(f"Foreseen on day {look} |" for look in LOOKS))
    print("|---|--:|--:|--:|" + "--:|" * len(LOOKS))
    with duckdb.connect(config={"threads": 1}) as connection:
        for scenario in scenarios:
            days, power = planned(connection, scenario)
            lengths = [foreseen(connection, scenario, look, RUNS_FOR_LOOKS) for look in LOOKS]
            cells = [scenario.name, days, f"{power:.1%}", f"{achieved(connection, scenario, days, runs):.1%}"]
            cells += [f"{length:.0f}" if length < np.inf else "none" for length in lengths]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    chosen = [SCENARIOS[int(number)] for number in sys.argv[2:]]
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500, chosen or SCENARIOS)
