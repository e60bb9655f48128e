"""The whole decision rule under daily looks: python -m benchmarks.simulations.decisions [RUNS]

Each run draws a day's sums for two primaries, three guardrails and ten secondaries, hands the estimates
so far to the readout's own rules, and stops at the first `ship`. Outcomes are normal and independent.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from cuped_sql import Experiment, power
from cuped_sql.readout import rules
from cuped_sql.readout.decision import decide
from cuped_sql.readout.looks import Look
from cuped_sql.readout.tabulate import describe
from cuped_sql.stats import decisions, planning
from cuped_sql.stats.moments import Array

START = date(2026, 3, 1)
UNITS = 20_000  # in each variant, by the end
MARGIN = 0.02  # the control's means are 1, so an effect is a lift
PRIMARIES, GUARDRAILS, SECONDARIES = 2, 3, 10
METRICS = (
    {f"primary_{i}": {"role": "primary"} for i in range(PRIMARIES)}
    | {f"guardrail_{i}": {"role": "guardrail", "margin": MARGIN} for i in range(GUARDRAILS)}
    | {f"secondary_{i}": {} for i in range(SECONDARIES)}
)
EXPERIMENT = Experiment.from_dict({"source": "units", "variant": "arm", "control": "old", "metrics": METRICS})
LEAST_DEVIATE = 2.5  # no always-valid boundary is this low, so a day with no such primary need not be read


@dataclass(frozen=True)
class Scenario:
    name: str
    gains: tuple[float, float]
    """Of the primaries, in standard errors at the end."""
    margin: float = 8
    """The guardrails' margin, in those too."""
    loses_margin: bool = False
    """Whether one guardrail has lost exactly that."""
    days: int = 28
    growth: float = 1
    """The units so far go with the days to this power."""
    has_end: bool = True

    @property
    def error(self) -> float:
        return MARGIN / self.margin

    @property
    def predicted(self) -> float:
        """By `power`, which plans for one primary that gains. Other truths get the formula behind it."""
        if self.gains[0] and not (self.gains[1] or self.loses_margin):
            deviation = self.error * (UNITS / 2) ** 0.5
            past = f"select 1 + {deviation} * (2 * (i % 2) - 1) as y from range({UNITS}) as units(i)"
            metrics = {name: metric | {"value": "y"} for name, metric in METRICS.items()}
            plan = Experiment.from_dict({"source": {"query": past, "end": START}, "metrics": metrics})
            return power(plan, rel_effect=self.gains[0] * self.error, units=2 * UNITS).rows[0]["ship_power"]
        headrooms = [0 if self.loses_margin else self.margin] + [self.margin] * (GUARDRAILS - 1)
        final_alpha = EXPERIMENT.alpha * float(decisions.final_share(np.array(1.0)))
        return planning.chance_to_ship(self.gains, headrooms, final_alpha, EXPERIMENT.correction)


@dataclass(frozen=True)
class Rates:
    ships: float
    single_test: float
    """The share that one analysis at the end would ship."""
    days_saved: float


NO_EFFECT = Scenario("No effect", (0, 0))
AT_MARGIN = Scenario("A sure gain; one guardrail has lost its margin", (8, 0), loses_margin=True)
ONE_GAIN = Scenario("One primary gains", (3.15, 0))
TIGHT = Scenario("Both gain; tight guardrails", (3, 3), margin=3.7)
LARGE_GAIN = Scenario("One gains twice as much", (6.3, 0))
SCENARIOS = [
    *(replace(each, days=days) for days in (28, 90) for each in (NO_EFFECT, AT_MARGIN, ONE_GAIN, TIGHT)),
    LARGE_GAIN,
    replace(NO_EFFECT, name="No effect; enrolment slows (√days)", growth=0.5),
    replace(NO_EFFECT, name="No effect; enrolment speeds up (days³)", growth=3),
    replace(NO_EFFECT, name="No effect; no `end`", days=365, has_end=False),
    Scenario("One gains; tight guardrails", (3.7, 0), margin=3.9),
]


@np.errstate(all="ignore")
def decision(control: Array, treatment: Array, units: int, error: float, look: Look) -> str:
    """From each metric's two means, and the standard error of their difference."""
    size = len(METRICS)

    def same(value: object) -> Array:
        return np.full(size, value, object if isinstance(value, str) else float)

    row = rules.Columns(metric_index=np.arange(size), row_notes=[()] * size, closed_share=1.0)
    describe(row, EXPERIMENT, look, START)
    row.segment, row.variant, row.solved_status = same("all"), same("new"), same("ok")
    row.trigger_imbalance, row.is_rate = same(np.nan), np.zeros(size, bool)
    row.first_due = row.stalled_on = row.unused_covariates = same("")
    row.srm_p_value = row.balance_tail = row.heterogeneity_tail = row.floor_factor = same(np.nan)
    row.triggered_share = same(np.nan)
    row.switcher_share = row.borrowed_variance = same(0)
    row.n_control = row.n_treatment = same(units)
    row.control_mean, row.treatment_mean = control, treatment
    row.estimate = row.plain_estimate = treatment - control
    row.std_error = row.plain_error = same(error)
    row.control_error, row.control_correlation = same(error / 2**0.5), same(-(0.5**0.5))
    row.p_value = decisions.two_sided(row.estimate / error, same(2 * units - 2))
    row.critical = decisions.critical(same(2 * units - 2), EXPERIMENT.alpha)
    rules.read_out(row)
    decide(row)
    return str(row.decision[0])


def looks(scenario: Scenario) -> Iterator[Look]:
    end = START + timedelta(scenario.days - 1) if scenario.has_end else None
    for day in (START + timedelta(days) for days in range(scenario.days)):
        yield Look(day, running=day != end, ended=day == end, earlier_looks=day > START, end=end)


def simulate(scenario: Scenario, runs: int, seed: int = 0) -> Rates:
    random, days = np.random.default_rng(seed), list(looks(scenario))
    units = np.ceil(UNITS * (np.arange(1, scenario.days + 1) / scenario.days) ** scenario.growth) + 50
    deviation = scenario.error * np.sqrt(units[-1] / 2)
    errors, new_units = deviation * np.sqrt(2 / units), np.diff(units, prepend=0)
    means = np.ones((2, 1, len(METRICS)))
    means[1, 0, :PRIMARIES] += np.array(scenario.gains) * scenario.error
    means[1, 0, PRIMARIES] -= MARGIN if scenario.loses_margin else 0
    only_look = Look(days[-1].day, running=False, ended=True)

    ships = single_ships = days_saved = 0
    for _ in range(runs):
        noise = random.normal(size=(2, scenario.days, len(METRICS))) * deviation * np.sqrt(new_units)[:, None]
        control, treatment = means + noise.cumsum(1) / units[:, None]
        deviates = (treatment - control)[:, :PRIMARIES].max(1) / errors
        for at, look in enumerate(days):
            if look.running and deviates[at] < LEAST_DEVIATE:
                continue
            if decision(control[at], treatment[at], units[at], errors[at], look) == "ship":
                ships, days_saved = ships + 1, days_saved + len(days) - 1 - at
                break
        single_ships += decision(control[-1], treatment[-1], units[-1], errors[-1], only_look) == "ship"
    return Rates(ships / runs, single_ships / runs, days_saved / runs)


def main(runs: int) -> None:
    print("| Truth | Looks | Runs | Ships | One test at the end | Planned | Days saved |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for seed, scenario in enumerate(SCENARIOS):
        count = runs if any(scenario.gains) else 4 * runs  # these are quick, as few days need reading
        rates = simulate(scenario, count, seed)
        planned = f"{scenario.predicted:.1%}" if scenario.has_end else ""
        cells = [scenario.name, scenario.days, f"{count:,}", f"{rates.ships:.1%}", f"{rates.single_test:.1%}"]
        print("|", " | ".join(map(str, [*cells, planned, f"{rates.days_saved:.1f}"])), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3_000)
