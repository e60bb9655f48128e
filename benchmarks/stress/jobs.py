"""Jobs of any size on generated data. Each gives a few words on what it made."""

import json
import tempfile
from datetime import date, timedelta
from pathlib import Path

import duckdb

import cuped_sql as cs

START = date(2020, 1, 1)


def day(number):
    return str(START + timedelta(number))


def _connect():
    settings = {"threads": 2, "temp_directory": tempfile.mkdtemp()}
    connection = duckdb.connect(config=settings)
    connection.execute("set enable_progress_bar = false")
    return connection


def _draw(salt, values):
    """A whole number below `values`, which depends on the row's i and the salt alone."""
    return f"(hash(i || '{salt}') % {values})::integer"


def _summary(results, page):
    rows = f"{len(results):,} rows"
    return f"{rows}, a page of {len(results.to_html()) / 1e6:.2f} MB" if page else rows


def _stored(experiment, connection, **days):
    cs.run(experiment, connection, **days)
    [(count,)] = connection.execute("select count(*) from results").fetchall()
    return f"{count:,} stored rows"


def units(
    rows=20_000,
    *,
    variants=2,
    metrics=1,
    covariates=1,
    gaps=False,
    levels=(),
    segments=(),
    strata=(),
    clusters=0,
    quantile=None,
    query=False,
    splits=0,
    page=False,
    **keys,
):
    """One row per unit. `levels`, `segments` and `strata` give each such column's number of values."""
    columns = {"id": "i", "y": _draw("y", 100_000), "store": _draw("store", clusters or 1)}
    columns["variant"] = f"store % {variants}" if clusters else _draw("variant", variants)
    for index in range(covariates):
        draw = _draw(f"x{index}", 1000)
        columns[f"x{index}"] = f"case when {_draw(f'gap{index}', 5)} > 0 then {draw} end" if gaps else draw
    for prefix, counts in ("c", levels), ("g", segments), ("s", strata):
        columns |= {f"{prefix}{index}": _draw(f"{prefix}{index}", n) for index, n in enumerate(counts)}
    connection, select = _connect(), ", ".join(f"{sql} as {name}" for name, sql in columns.items())
    connection.execute(f"create table units as select {select} from range({rows}) as numbers (i)")

    adjusted = [f"x{index}" for index in range(covariates)]
    adjusted += [{"category": f"c{index}"} for index in range(len(levels))]
    metric = {"covariates": adjusted} | ({"quantile": quantile} if quantile else {})
    spec = {
        "source": {"query": "select * from units"} if query else "units",
        "variant": "variant",
        "control": 0,
        "metrics": {f"m{index}": {"value": {"sql": f"y + {index}"}, **metric} for index in range(metrics)},
        "segments": [f"g{index}" for index in range(len(segments))],
    }
    if strata:
        spec["strata"] = [f"s{index}" for index in range(len(strata))]
    if clusters:
        spec["cluster"] = "store"
    experiment = cs.Experiment.from_dict(spec | keys)
    if splits:
        return _summary(cs.aa_test(experiment, connection, splits=splits), page)
    if experiment.output:
        return _stored(experiment, connection)
    return _summary(cs.analyze(experiment, connection), page)


def events(
    columns,
    *,
    users=5_000,
    per_user=20,
    variants=2,
    days=14,
    tables=1,
    periods=0,
    segment_values=0,
    backfill=0,
    source=(),
):
    """Raw tables, with a metric for each of `columns`. Those take the event tables in turn."""
    connection = _connect()
    connection.execute(
        f"""create table assignments as
        select i as id, {_draw("variant", variants)} as variant, {_draw("g", segment_values or 1)} as g,
          timestamp '{START}' + to_minutes({_draw("at", days * 1440)}) as seen_at
        from range({users}) as numbers (i);
        create table events as
        select i % {users} as id, {_draw("amount", 100_000)} as amount,
          timestamp '{START}' + to_minutes({_draw("time", (days + 70) * 1440)} - 56 * 1440) as seen_at
        from range({users * per_user}) as numbers (i)"""
    )
    spec = {
        "name": "stress",
        "unit": "id",
        "variant": "variant",
        "control": 0,
        "source": {
            "assignments": {"table": "assignments", "time": "seen_at"},
            "events": {f"e{index}": {"table": "events", "time": "seen_at"} for index in range(tables)},
            "columns": {f"t{i}": {"from": f"e{i % tables}", **each} for i, each in enumerate(columns)},
            **dict(source),
        },
        "metrics": {f"t{i}": {"quantile": 0.9} if "each" in each else {} for i, each in enumerate(columns)},
    }
    if segment_values:
        spec["segments"] = [{"name": "part", "sql": "g + 1"}]
    if periods:
        weights = [{str(arm): 100 + period % 2 * arm for arm in range(variants)} for period in range(periods)]
        spec["allocation"] = [{"from": day(period), "weights": each} for period, each in enumerate(weights)]
    if not backfill:
        return _summary(cs.analyze(cs.Experiment.from_dict(spec), connection, day(days + 13)), page=False)
    experiment = cs.Experiment.from_dict(spec | {"output": {"table": "results"}})
    return _stored(experiment, connection, start=day(days), as_of=day(days + backfill - 1))


def spec_files(text="", files=1):
    """A sound spec with `text` at its end, which the other files extend in a chain."""
    folder, sound = Path(tempfile.mkdtemp()), {"source": "units", "variant": "variant", "control": 0}
    lines = [f"{key}: {json.dumps(value)}" for key, value in sound.items()]
    (folder / "0.yml").write_text("\n".join([*lines, "metrics:", "  y: {}", text]))
    for index in range(1, files):
        (folder / f"{index}.yml").write_text(f"extends: {index - 1}.yml")
    return f"{len(cs.Experiment.from_yaml(folder / f'{files - 1}.yml').metrics):,} metrics"
