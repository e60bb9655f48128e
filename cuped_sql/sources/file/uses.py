"""Which columns a spec may mean, known before a file is read."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from cuped_sql.spec import Experiment
from cuped_sql.spec.names import folded, names_in

ROLES = {"variant": "variant", "unit": "id", "cluster": "id", "segment": "level", "category": "level"}


@dataclass(frozen=True)
class Uses:
    """The names in a spec, each with its roles: variant, id, level or number."""

    plain: Mapping[str, set[str]]
    in_sql: Mapping[str, set[str]]
    """Every word of an expression that could be a column, folded."""
    folded: frozenset[str]

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        plain: dict[str, set[str]] = defaultdict(set)
        in_sql: dict[str, set[str]] = defaultdict(set)
        for use in experiment.uses():
            role = ROLES.get(use.role, "number")
            if isinstance(use.column, str):
                plain[use.column].add(role)
                continue
            for name in names_in(use.column):
                in_sql[folded(name)] |= (
                    {role, "parsed"} if "strptime" in use.column["sql"].lower() else {role}
                )
        return cls(dict(plain), dict(in_sql), frozenset([*map(folded, plain), *in_sql]))

    def mentions(self, name: str) -> bool:
        return folded(name) in self.folded
