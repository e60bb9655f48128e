"""Whether an experiment's numbers can be trusted, in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from cuped_sql.errors import counted
from cuped_sql.moments.guards import match_allocation
from cuped_sql.report.rounding import p_is, percent
from cuped_sql.report.text import listed
from cuped_sql.results import OVERALL, SRM_THRESHOLD, Results, Row

BALANCE_THRESHOLD = 0.001  # for the whole experiment, however many metrics it has
MOST_NOTES = 20


@dataclass(frozen=True)
class Check:
    name: str
    state: str
    """One of passed, warning, failed and not tested."""
    detail: str


def checks(results: Results) -> list[Check]:
    return [_sample_ratio(results), _balance(results)]


def scope(results: Results) -> str:
    """How much data, and up to when."""
    # Where clusters hold several variants, it is the units that were randomised, and so counted.
    controls = results.assigned[results.rows[0]["control"]]
    clusters = results.experiment.cluster and any(controls < (row["n_control"] or 0) for row in results.rows)
    size = counted(sum(results.assigned.values()), "cluster" if clusters else "unit")
    as_of = results.rows[0]["as_of"]
    return size + (f" as of {as_of}" if as_of else "") + (", still running" if results.running else "")


def split(results: Results) -> list[tuple[str, str, str, str]]:
    """Each variant's name, count, share and planned share."""
    counts, allocation = results.assigned, results.experiment.allocation
    weights = match_allocation(allocation, list(counts)) if allocation else {}
    return [
        (
            name,
            f"{count:,}",
            percent(count / sum(counts.values()), 1),
            percent(weights[name] / sum(weights.values()), 1) if name in weights else "",
        )
        for name, count in counts.items()
    ]


def left_out(results: Results) -> list[str]:
    """The notes on the whole experiment, then those on rows that single metrics drop."""
    dropped = [
        f"{row['metric']}: {note}"
        for row in results.rows
        if row["segment"] == OVERALL
        for note in _own_notes(row, results.notes)
        if note.endswith(" dropped")
    ]
    return [*results.notes, *_first_notes(list(dict.fromkeys(dropped)))]


def remarks(rows: Sequence[Row], known: Sequence[str] = ()) -> list[str]:
    """The rows' distinct notes after the `known` ones. A note that only some rows carry says which."""
    found: dict[str, list[Row]] = {}
    for row in rows:
        for note in _own_notes(row, known):
            found.setdefault(note, []).append(row)
    return _first_notes([f"Note{_where(carriers, rows)}: {note}" for note, carriers in found.items()])


def _own_notes(row: Row, known: Sequence[str]) -> list[str]:
    return list(filter(None, (row.get("notes") or "").removeprefix("; ".join(known)).split("; ")))


def _first_notes(notes: list[str]) -> list[str]:
    rest = len(notes) - MOST_NOTES
    return notes[:MOST_NOTES] + [f"CSV and JSON output have {counted(rest, 'note')} more."] * (rest > 0)


def _where(carriers: Sequence[Row], rows: Sequence[Row]) -> str:
    if len(carriers) == len(rows) or "metric" not in rows[0]:
        return ""
    whole = {row["metric"] for row in carriers if row.get("segment", OVERALL) == OVERALL}
    places = (
        row["metric"] + ("" if row["metric"] in whole else f" ({row['segment']} {row['segment_value']})")
        for row in carriers
    )
    return f" on {listed(list(dict.fromkeys(places)))}"


def _sample_ratio(results: Results) -> Check:
    if results.srm_p_value is None:
        return Check("Sample ratio", "not tested", "Give the planned split as allocation to test it.")
    p_value = p_is(results.srm_p_value, SRM_THRESHOLD)
    if not results.srm_failed:
        return Check("Sample ratio", "passed", f"The split agrees with the plan ({p_value}).")
    return Check(
        "Sample ratio",
        "failed",
        f"The split is not the planned one ({p_value}), so the groups may not be comparable and "
        "verdicts are withheld. Look for a fault in assignment or logging.",
    )


def _balance(results: Results) -> Check:
    rows = [row for row in results.rows if row["segment"] == OVERALL and row["balance_p_value"] is not None]
    if not rows:
        return Check("Balance", "not tested", "No estimate uses a covariate to compare the groups on.")
    # Metrics that share their covariates repeat one test.
    tests = len({(row["variant"], f"{row['balance_p_value']:.6e}") for row in rows})
    smallest = min(1, tests * min(row["balance_p_value"] for row in rows))
    evidence = p_is(smallest, BALANCE_THRESHOLD) + (f", allowing for {tests:,} tests" if tests > 1 else "")
    uneven = [row["metric"] for row in rows if tests * row["balance_p_value"] < BALANCE_THRESHOLD]
    if not uneven:
        return Check("Balance", "passed", f"The groups looked alike beforehand ({evidence}).")
    return Check(
        "Balance",
        "warning",
        f"The groups differ in the covariates of {listed(list(dict.fromkeys(uneven)))} ({evidence}). "
        "Check that assignment was random and that the covariates were fixed before it.",
    )
