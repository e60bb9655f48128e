"""Past data as a stand-in for an experiment that has not run yet."""

from dataclasses import replace
from difflib import get_close_matches

from cuped_sql.errors import Problem, SpecError, listing
from cuped_sql.moments import guards
from cuped_sql.moments.cells import Keys
from cuped_sql.moments.plan import ONE_GROUP, Plan, make_plan
from cuped_sql.sources.base import Relation
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Warehouse


def past_plan(experiment: Experiment, warehouse: Warehouse, relation: Relation) -> Plan:
    """The spec's plan with no segments. The variant column may not exist yet, unless it looks misspelt."""
    variant = experiment.variant
    known = [name.strip().lower() for name in (*(relation.columns or ()), *relation.labels)]
    absent = isinstance(variant, str) and not get_close_matches(variant.lower(), known, cutoff=0.82)
    if absent and "variant" not in relation.roles:
        experiment = replace(experiment, variant=None, control=None)
    return make_plan(replace(experiment, segments=()), warehouse.dialect, relation, warehouse)


def untreated(experiment: Experiment, plan: Plan, keys: Keys) -> tuple[str, str]:
    """The group to learn from, and a note that says which it is."""
    if plan.variant is ONE_GROUP:
        return guards.find_control(
            plan, ONE_GROUP.label, keys
        ), "from all rows, as there is no variant column"
    control = guards.find_control(plan, experiment.control, keys)
    return control, f'from the control variant, "{control}", alone'


def planned_shares(experiment: Experiment, keys: Keys) -> tuple[float, float]:
    """The shares of control and of the smallest other variant, whose test is the weakest."""
    weights = dict(experiment.allocation or dict.fromkeys(map(str, range(max(2, len(keys.variants)))), 1.0))
    total = sum(weights.values())
    name = next(iter(weights))
    if experiment.allocation and experiment.control is not None:
        name = guards.match_variant(experiment.control, list(weights)) or ""
        if not name:
            message = f'there is no weight for "{experiment.control}", only for {listing(weights)}. Add it.'
            raise SpecError(Problem(("allocation",), message))
    return weights.pop(name) / total, min(weights.values()) / total
