"""What the rules work on: a table held as columns. scripts/generate_macros.py has its twin in SQL."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from cuped_sql.notes import Note
from cuped_sql.stats import decisions
from cuped_sql.stats.moments import Array


class Columns(SimpleNamespace):
    """Each attribute is a column, with NaN for NULL. The methods are all that works across rows."""

    def note(self, code: str, applies: Array, **values: Array) -> None:
        for at in np.flatnonzero(applies).tolist():
            self.row_notes[at] += (Note(code, **{name: column[at] for name, column in values.items()}),)

    def count(self, p_value: Array, family: Array) -> Array:
        """How many p-values each row's family has."""
        counts: Array = np.bincount(family, np.isfinite(p_value))[family].astype(int)
        return counts

    def least(self, values: Array) -> Array:
        """Over all the rows, and NaN if none has a value."""
        return np.full(len(values), np.fmin.reduce(values))

    def corrected(self, p_value: Array, correction: str, family: Array, test: Sequence[Array] = ()) -> Array:
        """Within each family, numbered from 0. Rows that agree in every column of `test` count as one."""
        adjusted, tested = np.full(len(p_value), np.nan), np.isfinite(p_value)
        for number in set(family[tested].tolist()):
            rows = np.flatnonzero(tested & (family == number))
            if not test:
                adjusted[rows] = decisions.adjust(p_value[rows], correction)
                continue
            keys = list(zip(*(column[rows].tolist() for column in test), strict=True))
            distinct = dict(zip(keys, p_value[rows].tolist(), strict=True))
            found = decisions.adjust(np.array(list(distinct.values())), correction)
            by_key = dict(zip(distinct, found.tolist(), strict=True))
            adjusted[rows] = [by_key[key] for key in keys]
        return adjusted

    def optional(self, flag: str, rule: Callable[[Self], None], gives: Sequence[str]) -> None:
        """Run a rule only if the spec has a use for it. Otherwise the numbers that it gives are NULL."""
        if getattr(self, flag):
            rule(self)
        else:
            vars(self).update(dict.fromkeys(gives, np.nan))

    def any_of_variant(self, condition: Array) -> Array:
        """Whether it holds on some row of each row's variant."""
        variants = set(self.variant[condition].tolist())
        return np.array([variant in variants for variant in self.variant.tolist()])

    def concat(self, *texts: Array | str) -> Array:
        joined: Array = np.array("", object)
        for text in texts:
            joined = np.asarray(joined + np.asarray(text, object), object)
        return joined

    def listed_by_variant(self, clause: Array) -> Array:
        """The clauses of each row's variant, in the order of the metrics and separated by semicolons."""
        clauses: dict[str, list[str]] = {variant: [] for variant in self.variant.tolist()}
        for at in np.flatnonzero(clause != "").tolist():
            clauses[self.variant[at]].append(clause[at])
        lists = {variant: "; ".join(own) for variant, own in clauses.items()}
        return np.array([lists[variant] for variant in self.variant.tolist()], object)


def first_match(*cases: tuple[Array, Array | str | None], otherwise: Any) -> Array:
    labels: Array = np.array(otherwise, object) if isinstance(otherwise, str) else otherwise
    for condition, label in reversed(cases):
        labels = np.where(condition, np.array(label, object), labels)
    return labels
