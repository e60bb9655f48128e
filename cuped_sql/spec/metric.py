"""One metric of a spec."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from cuped_sql import limits
from cuped_sql.errors import Place, Problem
from cuped_sql.spec import rules
from cuped_sql.spec.design import WINSORIZE, Winsorize
from cuped_sql.spec.names import ColumnSpec
from cuped_sql.spec.record import Record, key
from cuped_sql.spec.rules import COLUMN, TEXT, Rule

MISSING = ("error", "zero", "drop")
COVARIATE = rules.either(TEXT, sql=rules.SQL, category=rules.single("category", COLUMN))


class Use(NamedTuple):
    """One mention of a column in a spec."""

    place: Place
    role: Literal["variant", "unit", "cluster", "stratum", "segment", "outcome", "covariate", "category"]
    column: ColumnSpec


@dataclass(frozen=True, kw_only=True)
class Metric(Record):
    """One outcome and the pre-experiment columns that adjust it. docs/spec.md describes each key."""

    value: ColumnSpec | None = key(COLUMN, "The outcome. Defaults to the metric's name.")
    per: ColumnSpec | None = key(COLUMN, "The denominator of a ratio metric.")
    covariates: Sequence[ColumnSpec] | None = key(
        rules.list_of(COVARIATE, limits.COVARIATES), "Columns fixed before assignment, or auto."
    )
    quantile: float | None = key(
        rules.number(0, 1),
        "The metric is this quantile of value, in place of its mean.",
        dbt_refuses="a quantile needs Python. Give this input to cuped_sql.analyze, or to cuped-sql run.",
    )
    missing: str = key(rules.choice(*MISSING), "What a NULL in value or per means.", "error")
    winsorize: Any = key(WINSORIZE, "Cap outliers at these quantiles. A number alone is the upper one.")
    better: str = key(
        rules.choice("higher", "lower"), "The direction that is a gain.", "higher", changes_estimate=False
    )
    role: str | None = key(
        rules.choice("primary", "guardrail", "secondary"), "Its part in the decision.", changes_estimate=False
    )
    margin: float | None = key(
        rules.number(0), "For a guardrail, the relative loss that is tolerated.", changes_estimate=False
    )
    mde: float | None = key(
        rules.number(0),
        "The relative effect that the experiment is meant to detect.",
        changes_estimate=False,
        dbt_refuses="days_remaining needs Python. Remove it, or give this input to cuped-sql run.",
    )

    def _clashes(self) -> Iterator[Problem]:
        if self.role == "guardrail" and self.margin is None:
            yield Problem(
                ("margin",), "a guardrail needs the relative loss that is tolerated. Add it, as 0.02 for 2%."
            )
        elif self.role != "guardrail" and self.margin is not None:
            yield Problem(("margin",), "only a guardrail has a margin. Add role: guardrail, or remove it.")
        elif self.margin and self.margin >= 1 and self.better == "higher":
            yield Problem(
                ("margin",), "this tolerates losing all of the metric. Write a fraction, as 0.02 for 2%."
            )

    @property
    def caps(self) -> Winsorize | None:
        return Winsorize(upper=self.winsorize) if isinstance(self.winsorize, float) else self.winsorize

    def uses(self, name: str) -> Iterator[Use]:
        place = ("metrics", name)
        yield Use((*place, "value"), "outcome", self.value) if self.value else Use(place, "outcome", name)
        if self.per:
            yield Use((*place, "per"), "outcome", self.per)
        for index, covariate in enumerate(self.covariates or ()):
            if isinstance(covariate, Mapping) and "category" in covariate:
                yield Use((*place, "covariates", index, "category"), "category", covariate["category"])
            else:
                yield Use((*place, "covariates", index), "covariate", covariate)

    def outcomes(self, name: str) -> list[ColumnSpec]:
        return [use.column for use in self.uses(name) if use.role == "outcome"]


METRIC = Rule(
    lambda value: Metric.parse({} if value is None else value),
    {"anyOf": [Metric.rule().schema, {"type": "null"}]},
)
