"""Whether a run saw less data than stored rows did. Late rows only add, so what has shrunk was lost."""

import json
from collections.abc import Iterator, Mapping, Sequence

from cuped_sql.jobs import output
from cuped_sql.readout.facts import size_of
from cuped_sql.readout.table import Row
from cuped_sql.spec import Experiment

SMALL_LOSS = 0.01  # deletions on request take a few units out of any table, and are no purge
CORRECTIONS = 0.05  # what refunds and corrections may take from a total while its rows are still arriving
FLAGGED = 0.2  # of the units, which the attributes' where may come to leave out, as when bots are found
ONE_UNIT = 0.5  # what a big spender may take from a total by turning up in a second variant


def lost_units(stored: Sequence[Row], present: Sequence[Row], is_filtered: bool) -> str | None:
    """With those seen in two variants, whom a late assignment takes out of the analysis."""
    then, now = (_units(rows) + _switched(rows) for rows in (stored, present))
    return (
        f"{then:,.0f} units have become {now:,.0f}"
        if now < then * (1 - (FLAGGED if is_filtered else SMALL_LOSS))
        else None
    )


def lost_events(
    stored: Sequence[Row],
    present: Sequence[Row],
    shares: Mapping[str, float],
    is_recent: bool,
    is_filtered: bool,
) -> str | None:
    """Units that have left the analysis take their events with them, and `lost_units` judges those."""
    least = min(1, _units(present) / max(1, _units(stored))) - (CORRECTIONS if is_recent else SMALL_LOSS)
    if _switched(present) > _switched(stored) or is_filtered:
        least = min(least, 1 - ONE_UNIT)
    losses = (f"{name} has shrunk by {1 - share:.0%}" for name, share in shares.items() if share < least)
    return next(losses, None)


def kept(stored: Sequence[Row], present: Sequence[Row]) -> dict[str, float]:
    """For each column that both read under one `winsorize`, its size now as a share of its size then."""
    then, now = _input_sizes(stored), _input_sizes(present)
    return {key[0]: now[key] / size for key, size in then.items() if size and key in now}


def _input_sizes(rows: Sequence[Row]) -> dict[tuple[str, str], float]:
    sizes: dict[tuple[str, str], float] = {}
    for row in rows:
        for label, winsorize, size in json.loads(row["input_sizes"] or "[]"):
            # A metric that drops rows sees less of a column.
            sizes[label, winsorize] = max(size, sizes.get((label, winsorize), 0))
    return sizes


def implied_kept(experiment: Experiment, stored: Sequence[Row], present: Sequence[Row]) -> dict[str, float]:
    """Format 1 has no input_sizes, but its estimates show a loss too."""
    has_same_units = _units(present) <= _units(stored) * (1 + SMALL_LOSS)

    def implied(rows: Sequence[Row]) -> Iterator[tuple[str, float]]:
        for row in rows:
            name, error = f'{row["metric"]} for "{row["variant"]}"', row["std_error_unadjusted"]
            n_control, n_treatment = row["n_control"], row["n_treatment"]
            total = n_control * (row["mean_control"] or 0) + n_treatment * (row["mean_treatment"] or 0)
            if not experiment.metrics[row["metric"]].per:
                yield name, size_of(total, (error or 0) ** 2 * n_control * n_treatment)
            elif error:
                yield f"the precision of {name}", abs(total) / (n_control + n_treatment) / error
            if has_same_units and error and row["std_error"]:
                yield f"the precision that the pre-period adds to {name}", error / row["std_error"]

    now = dict(implied(present))
    return {name: now.get(name, 0) / size for name, size in implied(stored) if size}


def assigned(rows: Sequence[Row]) -> int:
    """How many were randomised, as the sample-ratio test counts them."""
    if rows[0]["assigned_control"] is None:  # format 1
        return _units(rows)
    by_variant = {row["variant"]: row["assigned_treatment"] for row in rows}
    return int(rows[0]["assigned_control"] + sum(by_variant.values()))


def _units(rows: Sequence[Row]) -> int:
    counts: dict[str, int] = {}
    for row in rows:
        for variant, side in (row["control"], "control"), (row["variant"], "treatment"):
            counts[variant] = max(counts.get(variant, 0), row[f"n_{side}"], row[f"assigned_{side}"] or 0)
    return sum(counts.values())


def _switched(rows: Sequence[Row]) -> float:
    return sum(float(note.values["units"]) for note in output.notes_of(rows[0]) if note.code == "switched")
