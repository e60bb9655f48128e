"""Which columns a spec may mean, known before a file or a frame is read."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from cuped_sql.moments.plan import is_category
from cuped_sql.spec import Experiment

SQL_WORD = re.compile(r"""'(?:[^']|'')*'|--.*|"((?:[^"]|"")+)"|\b([^\W\d]\w*)\b(?!\s*[('])""")


def folded(name: str) -> str:
    return " ".join(name.lower().split())


@dataclass(frozen=True)
class Uses:
    """The names in a spec, each with its roles: variant, id, level or number."""

    plain: Mapping[str, set[str]]
    in_sql: Mapping[str, set[str]]
    """Every word of an expression that could be a column, folded."""
    folded: frozenset[str]

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        specs = [(experiment.variant, "variant"), (experiment.unit, "id"), (experiment.cluster, "id")]
        specs += [(each, "level") for each in experiment.segments]
        for name, metric in experiment.metrics.items():
            for each in metric.value or name, metric.per, *(metric.covariates or ()):
                level = isinstance(each, Mapping) and is_category(each) and each["category"]
                specs.append((level, "level") if level else (each, "number"))
        plain: dict[str, set[str]] = defaultdict(set)
        in_sql: dict[str, set[str]] = defaultdict(set)
        for spec, role in specs:
            if isinstance(spec, str):
                plain[spec].add(role)
            elif spec:
                for quoted, bare in SQL_WORD.findall(spec["sql"]):
                    if word := folded(quoted.replace('""', '"') or bare):
                        in_sql[word] |= {role, "parsed"} if "strptime" in spec["sql"].lower() else {role}
        return cls(dict(plain), dict(in_sql), frozenset([*map(folded, plain), *in_sql]))

    def mentions(self, name: str) -> bool:
        return folded(name) in self.folded
