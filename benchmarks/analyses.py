"""Analyses of a table with one row per unit. Each generator yields (name, function that sets up a Job)."""

import math
from dataclasses import replace
from functools import partial

import cuped_sql as cs
from benchmarks import peers
from benchmarks.timing import Job


def spec(source, count=1, metric=None, **keys):
    metrics = {f"y{i}": {"covariates": [f"x{i}"], **(metric or {})} for i in range(count)}
    return {"source": source, "variant": "variant", "control": "control", "metrics": metrics, **keys}


def ours(engine, *args, call=cs.analyze, **keys):
    experiment = cs.Experiment.from_dict(spec(*args, **keys))
    return lambda: call(experiment, engine.connection)


def size(rows):
    return f"{rows / 1e6:g}M" if rows >= 1e6 else f"{rows / 1e3:g}k"


def beside_tea(engine, name, rows, count, target=2, peer=peers.tea, **keys):
    table = engine.table(name, rows)
    theirs = peer(engine.ibis.table(table), count)
    return Job(
        ours(engine, table, count, **keys), {"tea-tasting": theirs}, peers.floor(engine, table, count), target
    )


def agreeing(engine, rows, count, target):
    """The main job, after checking that both tools compute the same thing."""
    job = beside_tea(engine, "units", rows, count, target)
    mine = ours(engine, engine.table("units", rows), count, estimator="three_step")().rows[0]
    theirs = job.peers["tea-tasting"]()["control", "treatment"]["y0"]
    assert math.isclose(mine["estimate"], theirs.effect_size, abs_tol=1e-6 * mine["std_error"])
    assert math.isclose(mine["p_value"], theirs.pvalue, abs_tol=1e-6)
    return job


def main_job(engine, rows):
    one, ten = (2, 3.5) if engine.name == "DuckDB" else (1.9, 2.7)
    small, gappy = (3.5, 2.5) if engine.name == "DuckDB" else (3, 2)
    tea = partial(beside_tea, engine)
    yield f"{size(rows)}, 1 metric", lambda: agreeing(engine, rows, 1, one)
    yield f"{size(rows)}, 10 metrics", lambda: agreeing(engine, rows, 10, ten)
    yield "10k, 1 metric", lambda: tea("units", 10_000, 1, 1.2)
    yield "10k, 10 metrics", lambda: tea("units", 10_000, 10, small)
    yield f"{size(rows)}, 1 metric, 25% NULL covariates", lambda: tea("gappy", rows, 1)
    yield f"{size(rows)}, 10 metrics, 25% NULL covariates", lambda: tea("gappy", rows, 10, gappy)
    loop = partial(peers.tea_loop, segment="segment")
    yield (
        f"{size(rows)}, 10 metrics, 8 segment values",
        lambda: tea("units", rows, 10, 9, loop, segments="segment"),
    )
    for name, unit, kind in (
        ("units", "id", "integer"),
        ("keyed", "text_id", "text"),
        ("keyed", "uuid", "UUID"),
    ):
        n = rows if name == "units" else rows // 4
        checked = partial(peers.tea_checked, unit=unit)
        yield f"{size(n)}, 10 metrics, {kind} `unit`", partial(tea, name, n, 10, 2, checked, unit=unit)


def shapes(engine, rows):
    n = rows // 4

    def on(source, table, from_item, count=10, **keys):
        theirs = peers.tea(table, count, keys.get("variant", "variant"), keys.get("control", "control"))
        floor = peers.floor(engine, from_item, count, keys.get("variant", "variant"))
        return Job(ours(engine, source, count, **keys), {"tea-tasting": theirs}, floor)

    def view():
        engine.rows(
            f"create or replace view most as select * from {engine.table('keyed', n)} where shop > 50"
        )
        return on("most", engine.ibis.table("most"), "most")

    def five():
        table = engine.table("keyed", n)
        return on(table, engine.ibis.table(table), table, variant="arm", control="v0")

    def file(suffix, rows):
        path = engine.file("units", rows, suffix)
        return on(path, getattr(engine.ibis, f"read_{suffix}")(path), f"'{path}'")

    def frame(library):
        units = getattr(engine.connection.table(engine.table("units", n)), library)()
        return Job(ours(engine, units, 10), {"tea-tasting": peers.tea(units, 10)})

    yield f"{size(n)}, 10 metrics, view", view
    yield f"{size(n)}, 10 metrics, 5 variants", five
    yield f"{size(n)}, 10 sparse DECIMAL metrics", lambda: beside_tea(engine, "sparse", n, 10)
    yield f"{size(rows // 20)}, 100 metrics", lambda: beside_tea(engine, "wide", rows // 20, 100)
    if engine.name == "DuckDB":
        yield f"{size(n)}, 10 metrics, Parquet", lambda: file("parquet", n)
        yield f"{size(n // 5)}, 10 metrics, CSV", lambda: replace(file("csv", n // 5), target=1.2)
        yield f"{size(n)}, 10 metrics, pandas", lambda: frame("df")
        yield f"{size(n)}, 10 metrics, Polars", lambda: frame("pl")


def features(engine, rows):
    n, ten = rows // 4, [f"x{i}" for i in range(10)]

    def beside(peer, run, name="keyed", rows=n, target=2, columns=1, **keys):
        table = engine.table(name, rows)
        theirs = {peer: run(engine, table)} if peer else {}
        return Job(ours(engine, table, **keys), theirs, peers.floor(engine, table, columns), target)

    def ols(cov_type, covariates=("x0",), **options):
        return "statsmodels", partial(
            peers.statsmodels, covariates=[*covariates], cov_type=cov_type, **options
        )

    def ratios():
        metrics = {f"y{i}": {"per": f"y{i + 1}", "covariates": ten[i : i + 2]} for i in range(0, 10, 2)}
        return beside_tea(engine, "units", rows, 10, peer=partial(peers.tea, ratio=True), metrics=metrics)

    def aa():
        table = engine.table("units", rows)
        test = ours(engine, table, 10, call=partial(cs.aa_test, splits=1000))
        return Job(test, {"our one analysis": ours(engine, table, 10)}, target=1 / 3)

    def fixest(**options):
        return "pyfixest", partial(peers.fixest, **options)

    capped = "tea-tasting", partial(peers.tea_capped, quantile=0.99)
    power = partial(cs.power, rel_effect=0.01)
    yield f"{size(rows)}, 5 ratio metrics", ratios
    yield f"{size(n)}, `winsorize`", lambda: beside(*capped, metric={"winsorize": 0.99})
    bootstrap = "tea-tasting, 100 resamples", partial(peers.tea_quantile, level=0.95)
    yield f"{size(n)}, p95 with CUPED", lambda: beside(*bootstrap, target=20 / 100, metric={"quantile": 0.95})
    yield f"{size(n)}, `lin`", lambda: beside(*ols("HC1", interact=True), estimator="lin")
    yield f"{size(n)}, `classical`", lambda: beside(*ols("nonrobust"), se_type="classical")
    yield f"{size(n)}, 10 covariates", lambda: beside(*ols("HC1", ten), columns=5, metric={"covariates": ten})
    category = {"covariates": ["x0", {"category": "country"}]}
    yield f"{size(n)}, category of 30 levels", lambda: beside(*fixest(absorb="country"), metric=category)
    goal = 20 if engine.name == "DuckDB" else 2
    yield f"{size(rows)}, `hc1`", lambda: beside(*ols("HC1"), "units", rows, goal, se_type="hc1")
    yield f"{size(n)}, `hc3`", lambda: beside(*ols("HC3"), se_type="hc3")
    if engine.name == "DuckDB":
        integers = {"metrics": {"y1": {"covariates": "x1"}}, "se_type": "hc1"}
        yield f"{size(n)}, `hc1`, integer covariate", lambda: beside("duckreg", peers.duckreg, **integers)
    yield f"{size(n)}, `cr2`, 500 clusters", lambda: beside(*fixest(cluster="shop"), cluster="shop")
    many = size(min(n, 1_000_000))
    yield (
        f"{size(n)}, `cr1`, {many} clusters",
        lambda: beside(*fixest(cluster="household"), cluster="household"),
    )
    yield f"{size(n)}, 10,000 segment values", lambda: beside(None, None, segments="city")
    yield (
        f"{size(rows)}, 10 metrics, power",
        lambda: beside_tea(engine, "units", rows, 10, 2, peers.tea_power, call=power),
    )
    yield f"{size(rows)}, 10 metrics, 1,000 A/A splits", aa
