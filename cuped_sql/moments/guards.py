"""What makes data unfit to analyse, and the words for it, for live scans and stored moments alike."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cuped_sql import limits
from cuped_sql.errors import DataError, counted, listing
from cuped_sql.moments import sizes
from cuped_sql.moments.cells import Cells, Keys
from cuped_sql.moments.plan import MetricPlan, Plan
from cuped_sql.sources.columns import Column
from cuped_sql.spec.automatic import is_automatic


def limited_keys(plan: Plan) -> list[tuple[str, Column, int, str]]:
    """Each grouping column that has a limit: its place in the spec, itself, that limit and the remedy."""
    remedy = "Group them first"
    keys = [("variant", plan.variant, limits.VARIANTS, "Name the column that holds each unit's variant")]
    keys += [(f"segments[{i}]", each, limits.SEGMENT_VALUES, remedy) for i, each in enumerate(plan.segments)]
    return keys + [("category", each, limits.LEVELS, remedy) for each in plan.categories]


def check_distinct(plan: Plan, counts: Iterable[int]) -> None:
    for (place, column, most, remedy), count in zip(limited_keys(plan), counts, strict=False):
        if count > most:
            raise DataError(
                f'{place}: "{column.label}" has more than {most:,} distinct values, which is the limit. '
                f"Is it an id? {remedy}."
            )


def check_keys(plan: Plan, keys: Keys, returned: int = 0) -> None:
    values = Counter(segment for segment, _ in keys.fits)
    segments = [values[number] for number in range(1, len(plan.segments) + 1)]
    check_distinct(plan, [len(keys.variants), *segments, *(len(set(levels)) for levels in keys.levels.T)])
    if returned > limits.CELLS:
        raise DataError(
            f"{sizes.grouping(plan)} split the rows into more than {limits.CELLS:,} groups, "
            f"which is the limit. {sizes.fewer_groups(plan)}."
        )
    sizes.check_results(plan, keys)
    if plan.cluster:
        nameless = keys.overall & np.equal(keys.cluster, np.array(None))
        check_ids("cluster", plan.cluster, keys.rows[nameless].sum())


def check_ids(place: str, column: Column, nulls: float) -> None:
    if nulls:
        raise DataError(
            f'{place}: "{column.label}" is NULL on {counted(nulls, "row")}, counting blank ids as NULL. '
            "Fill them in or filter them out."
        )


def repeated_units(unit: Column, finding: str) -> DataError:
    return DataError(
        f'unit: "{unit.label}" must have one row per unit, but {finding}. '
        f"Aggregate to one row per unit, or name it as cluster instead of unit to keep its finer rows."
    )


def check_caps(
    plan: Plan, metric: MetricPlan, column: Column, extremes: Sequence[float], flattens: bool
) -> None:
    """Few may have bought in an experiment's first days, so until its end such a column stays uncapped."""
    if flattens and not plan.running and (rule := metric.winsorize):
        level, cap = (rule.upper, extremes[0]) if rule.upper else (rule.lower, extremes[1])
        raise DataError(
            f'metrics.{metric.name}.winsorize: the {level} quantile of "{column.label}" is {cap:g}, and that '
            f"cap would make it constant. Cap less, or set nonzero: true if most values are 0."
        )


def check_values(cells: Cells) -> None:
    metric = cells.metric
    for i, column in enumerate(metric.outcomes, 1):
        if nulls := cells.nulls(i):
            raise DataError(
                f'metrics.{metric.name}: "{column.label}" is NULL on {nulls:,} of '
                f"{cells.total('n'):,.0f} rows. Set missing: zero if NULL means that nothing happened, "
                f"or missing: drop if it means unknown."
            )
    for i, column in enumerate(metric.columns, 1):
        name = "the history of its events" if is_automatic(column.label) else f'"{column.label}"'
        if not math.isfinite(cells.total(f"sum_{i}")):
            raise DataError(
                f"metrics.{metric.name}: {name} holds NaN or infinity. "
                f"Correct those values, or make them NULL."
            )
        if not math.isfinite(cells.total(f"product_{i}_{i}")):
            raise DataError(f"metrics.{metric.name}: {name} is too large to square. Rescale it.")


def match_variant(name: object, variants: Sequence[str]) -> str | None:
    """By its text; else 0 also finds 0.00, and true also finds True."""

    def meaning(label: str) -> object:
        try:
            return float(label)
        except ValueError:
            return label.lower() if label.lower() in ("true", "false") else label

    if name in variants:
        return str(name)
    matches = [each for each in variants if meaning(each) == meaning(str(name))]
    return matches[0] if len(matches) == 1 else None


def _check_spellings(plan: Plan, variants: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    looks: dict[str, str] = {}
    for each in variants:
        if (twin := seen.setdefault(" ".join(each.lower().split()), each)) != each:
            raise DataError(
                f'variant: "{plan.variant.label}" holds "{twin}" and "{each}", which differ only in '
                f"letter case or spaces. Set spellings: merge (--spellings) if they are one variant, "
                f"or spellings: keep if they are two."
            )
        look = unicodedata.normalize("NFKC", each).lower().rstrip(".")
        if (twin := looks.setdefault(look, each)) != each:
            raise DataError(
                f'variant: "{plan.variant.label}" holds {twin!a} and {each!a}, which look like one name. '
                "Correct the file, or set spellings: keep (--spellings) if they are two variants."
            )


def find_control(plan: Plan, control: object, keys: Keys) -> str:
    if plan.doubts_spellings:
        _check_spellings(plan, keys.variants)
    column = f'"{plan.variant.label}"'
    if not keys.variants:
        left_out = keys.unassigned + keys.switched
        cause = (
            f"{column} gives no variant for any of its {left_out:,} rows" if left_out else "it has no rows"
        )
        raise DataError(f"source: there is nothing to analyse, because {cause}. Check its filters and dates.")
    if (found := match_variant(control, keys.variants)) is None:
        raise DataError(
            f'control: no rows have {column} = "{control}". The variants found are {listing(keys.variants)}; '
            f"set control to one of them."
        )
    return found


def order_variants(plan: Plan, control: object, keys: Keys) -> list[str]:
    """Control first."""
    first = find_control(plan, control, keys)
    if len(keys.variants) == 1:
        raise DataError(
            f'variant: "{plan.variant.label}" holds only one variant, "{first}", '
            f"so there is nothing to compare. Check the source's filters."
        )
    return [first, *(each for each in keys.variants if each != first)]


def match_allocation(
    periods: Sequence[Mapping[str, float]], variants: Sequence[str]
) -> dict[str, list[float]]:
    """Each variant's weight in each period, under the data's own spelling.

    A planned variant with no rows stays, and fails the test.
    """
    names = dict.fromkeys(name for weights in periods for name in weights)
    matched = {
        match_variant(name, variants) or name: [each.get(name, 0) for each in periods] for name in names
    }
    if unplanned := [each for each in variants if each not in matched]:
        raise DataError(
            f"allocation: the data has {listing(unplanned)}, but there are weights only for "
            f"{listing(names)}. Give every variant a weight."
        )
    return matched
