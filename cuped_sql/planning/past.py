"""Past data as a stand-in for an experiment that has not run yet."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from difflib import get_close_matches

from cuped_sql.errors import Problem, SpecError, listing
from cuped_sql.moments import guards
from cuped_sql.moments.cells import Keys
from cuped_sql.moments.plan import ONE_GROUP, Plan, make_plan
from cuped_sql.notes import Note, sentences
from cuped_sql.readout.table import Row
from cuped_sql.readout.tabulate import Tabulated
from cuped_sql.sources.automatic import with_automatic_covariates
from cuped_sql.sources.base import Relation
from cuped_sql.spec import Experiment
from cuped_sql.warehouse import Warehouse

MISSPELT = 0.82  # difflib's similarity, above which a name is taken for a slip


def past_plan(experiment: Experiment, warehouse: Warehouse, relation: Relation) -> Plan:
    """The spec's plan with no segments. The variant column may not exist yet, unless it looks misspelt."""
    experiment, variant = with_automatic_covariates(experiment, relation.names), experiment.variant
    known = [name.strip().lower() for name in (*(relation.columns or ()), *relation.labels)]
    absent = isinstance(variant, str) and not get_close_matches(variant.lower(), known, cutoff=MISSPELT)
    if absent and "variant" not in relation.roles:
        experiment = replace(experiment, variant=None, control=None)
    return make_plan(
        replace(experiment, segments=(), allocation=None), warehouse.dialect, relation, warehouse
    )


def untreated(experiment: Experiment, plan: Plan, keys: Keys) -> tuple[str, Note]:
    """The group to learn from, and a note that says which it is."""
    if plan.variant is ONE_GROUP:
        return guards.find_control(plan, ONE_GROUP.label, keys), Note("from_all_rows")
    control = guards.find_control(plan, experiment.control, keys)
    return control, Note("from_control", control=control)


def planned_shares(experiment: Experiment, keys: Keys) -> tuple[float, float]:
    """The shares of control and of the smallest other variant, whose test is the weakest."""
    if not experiment.allocation:
        even = 1 / max(2, len(keys.variants))
        return even, even
    # Of a schedule, the last period that compares anything stands for the whole.
    periods = [{name: weight for name, weight in each.items() if weight} for each in experiment.weights]
    weights = next((each for each in reversed(periods) if len(each) > 1), None)
    if not weights:
        raise SpecError("no period has two variants. Give a weight to a second one.", at=("allocation",))
    total = sum(weights.values())
    control = next(iter(weights)) if experiment.control is None else experiment.control
    if not (name := guards.match_variant(control, list(weights))):
        message = f'there is no weight for "{control}", only for {listing(weights)}. Add it.'
        raise SpecError(Problem(("allocation",), message))
    return weights.pop(name) / total, min(weights.values()) / total


def planned_treatments(experiment: Experiment, keys: Keys) -> int:
    """How many variants will be compared with control."""
    planned = {name for weights in experiment.weights for name, weight in weights.items() if weight}
    return max(1, len(planned or keys.variants) - 1)


def in_order(experiment: Experiment, columns: Iterable[str], by_metric: Mapping[str, Row]) -> Tabulated:
    """One row per metric of the spec, with None in each column that it has no value for."""
    blank = dict.fromkeys(columns) | {"experiment": experiment.name}
    rows: list[Row] = [blank | {"metric": name} | by_metric[name] for name in experiment.metrics]
    return [row | {"notes": sentences(row["notes"])} for row in rows], [row["notes"] for row in rows]
