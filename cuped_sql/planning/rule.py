"""The tests that the readout will run, and the chance that they pass."""

import math
from dataclasses import dataclass

import numpy as np

from cuped_sql.planning.baselines import Past
from cuped_sql.spec import Experiment
from cuped_sql.stats import planning
from cuped_sql.stats.decisions import final_share
from cuped_sql.stats.planning import Design

LARGEST_NOISY_LIFT = 0.5  # a larger one more likely means a mean near 0, as of gains and losses


@dataclass(frozen=True)
class Rule:
    experiment: Experiment
    treatments: int
    after_looks: bool
    """Whether the test is a final one, after daily looks."""

    def role(self, metric: str) -> str:
        return self.experiment.metrics[metric].role or "secondary"

    def with_role(self, role: str) -> list[str]:
        return [name for name in self.experiment.metrics if self.role(name) == role]

    def comparisons(self, metric: str) -> int:
        """Those that its test is corrected for. To be safe, a guardrail is not corrected."""
        if self.role(metric) == "guardrail" or self.experiment.correction == "none":
            return 1
        return len(self.with_role(self.role(metric))) * self.treatments

    def level(self, metric: str, units: float) -> float:
        """If its effect is the only real one in its family, Holm's and BH's levels are Bonferroni's."""
        return self._final_alpha(units) / self.comparisons(metric)

    def fault(self, past: Past, metric: str, *, relative: bool) -> str | None:
        """The status of a metric that cannot be planned."""
        found = past.metrics[metric]
        faults = {
            "too_few_units": found.randomised < 2,
            "zero_denominator": math.isnan(found.mean),
            "no_variance": not all(0 < variance < math.inf for variance in found.variances),
            "zero_mean": relative and found.mean == 0,
        }
        return next((status for status, applies in faults.items() if applies), None)

    def design(self, past: Past, metric: str, effect: float, *, adjusted: bool | None = None) -> Design:
        """For a guardrail, `effect` is its margin, in its own units. `adjusted` follows the estimator."""
        if adjusted is None:
            adjusted = self.experiment.estimator != "unadjusted"
        found = past.metrics[metric]
        variance = found.variances[0 if adjusted else 1]
        if self.role(metric) == "guardrail":
            loss = -effect if self.experiment.metrics[metric].better == "higher" else effect
            variance = planning.variance_at_margin(
                variance, found.variances[1], past.shares, loss / found.mean
            )
        elif found.noise_per_lift:
            variance *= 1 + found.noise_per_lift * min(effect / found.mean, LARGEST_NOISY_LIFT)
        return Design(variance, past.shares, lambda units: self.level(metric, units), past.units_per_cluster)

    def chance_to_ship(self, past: Past, primary: str, effect: float, units: float) -> float:
        """If this primary gains `effect`, and no other metric changes."""
        others = [0.0] * (len(self.with_role("primary")) - 1)
        gain = self._deviate(past, primary, effect, units)
        headrooms = []
        for name in self.with_role("guardrail"):
            margin = (self.experiment.metrics[name].margin or 0) * abs(past.metrics[name].mean)
            headrooms.append(self._deviate(past, name, margin, units))
        alpha, correction = self._final_alpha(units), self.experiment.correction
        return planning.chance_to_ship(
            [gain, *others], headrooms, alpha, correction, treatments=self.treatments
        )

    def can_ship(self, past: Past) -> bool:
        """A guardrail with no estimate is never safe."""
        return not any(self.fault(past, name, relative=True) for name in self.with_role("guardrail"))

    def _deviate(self, past: Past, metric: str, effect: float, units: float) -> float:
        return self.design(past, metric, effect).normal_deviate(effect, units)

    def _final_alpha(self, units: float) -> float:
        progress = units / self.experiment.planned_units if self.experiment.planned_units else 1.0
        return self.experiment.alpha * (float(final_share(np.array(progress))) if self.after_looks else 1)
