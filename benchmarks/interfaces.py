"""The command line, dbt, write-back and the report."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cuped_sql as cs
from benchmarks import peers
from benchmarks.analyses import size, spec
from benchmarks.timing import Job

ROOT = Path(__file__).parent.parent
DBT = os.environ.get("CUPED_SQL_DBT", ROOT / ".venv-warehouses/bin/dbt")
# No telemetry; and bytecode is kept, as it is for an installed package.
QUIET = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "PYTHONDONTWRITEBYTECODE": ""}
TEA_SCRIPT = """
import tea_tasting as tt, {library}
metrics = {{f"y{{i}}": tt.Mean(f"y{{i}}", f"x{{i}}") for i in range(10)}}
print(tt.Experiment(metrics).analyze({table}, "control"))
"""


def process(*command, **options):
    return lambda: subprocess.run(command, check=True, capture_output=True, env=os.environ | QUIET, **options)


def command_line(engine, rows):
    def cold(source, url, scripts, target):
        metrics = [f"--metric=y{i}:x{i}" for i in range(10)]
        program = Path(sys.executable).with_name("cuped-sql")
        ours = process(program, "analyze", source, "--variant=variant", "--control=control", *metrics, *url)
        theirs = {
            f"tea-tasting script, {library}": process(
                sys.executable, "-c", TEA_SCRIPT.format(library=library, table=table)
            )
            for library, table in scripts.items()
        }
        return Job(ours, theirs, target=target)

    def parquet(rows, target, libraries=("ibis", "polars")):
        path = engine.file("units", rows, "parquet")
        return cold(path, [], {name: f"{name}.read_parquet({path!r})" for name in libraries}, target)

    def postgres():
        table, url = engine.table("units", rows), engine.url.set(drivername="postgresql")
        url = url.render_as_string(hide_password=False)
        return cold(table, [f"--url={url}"], {"ibis": f"ibis.connect({url!r}).table({table!r})"}, 2)

    if engine.name == "DuckDB":
        yield "command line, 10k, 10 metrics, Parquet, beside Ibis", lambda: parquet(10_000, 3, ["ibis"])
        yield "command line, 10k, 10 metrics, Parquet", lambda: parquet(10_000, 3)
        yield f"command line, {size(rows // 4)}, 10 metrics, Parquet", lambda: parquet(rows // 4, 2)
    else:
        yield f"command line, {size(rows)}, 10 metrics", postgres


def dbt_project(engine, model, table="none"):
    """A project of one model, and the call that compiles it. It looks at empty copies of the tables."""
    folder = Path(tempfile.mkdtemp(dir=engine.folder))
    (folder / "models").mkdir()
    target = engine.dbt_target(folder)
    files = {
        "models/sources.yml": {
            "sources": [{"name": "db", "schema": target["schema"], "tables": [{"name": table}]}]
        },
        "dbt_project.yml": {"name": "timed", "profile": "timed"},
        "packages.yml": {"packages": [{"local": str(ROOT / "sql_templates")}]},
        "profiles.yml": {"timed": {"target": "only", "outputs": {"only": target}}},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "models/timed.sql").write_text(model)
    process(DBT, "deps", cwd=folder)()
    return folder, process(DBT, "compile", "--no-partial-parse", cwd=folder)


def dbt(engine, rows):
    def model(table, count):
        keys = spec(table, count)
        return f"{{{{ cuped_sql.analyze(source('db', {keys.pop('source')!r}), **{keys!r}) }}}}"

    def query(rows):
        table = engine.table("units", rows)
        folder, compile_it = dbt_project(engine, model(table, 10), table)
        compile_it()
        sql = (folder / "target/compiled/timed/models/timed.sql").read_text()
        theirs = {"tea-tasting": peers.tea(engine.ibis.table(table), 10)}
        return Job(
            lambda: engine.rows(sql),
            theirs,
            peers.floor(engine, table, 10),
            2 if engine.name == "DuckDB" else 1.2,
        )

    def compiling():
        table = engine.table("wide", 1_000)
        ours = dbt_project(engine, model(table, 50), table)[1]
        return Job(ours, floor=dbt_project(engine, "select 1 as one")[1])

    yield f"dbt, {size(rows)}, 10 metrics", lambda: query(rows)
    yield "dbt, 10k, 10 metrics", lambda: query(10_000)
    if engine.name == "DuckDB":
        yield "dbt compile, 50 metrics; the floor is an empty model", compiling


def outputs(engine, _):
    def experiment():
        return cs.Experiment.from_dict(spec(engine.table("wide", 10_000), 50, segments={"sql": "id % 20"}))

    def write_back():
        plain = experiment()
        stored = replace(plain, name="timed", output={"table": "results"})
        return Job(lambda: cs.run(stored, engine.connection), floor=lambda: cs.run(plain, engine.connection))

    yield "write-back, 50 metrics x 20 segment values; the floor writes nothing", write_back
    if engine.name == "DuckDB":
        yield (
            "report, 50 metrics x 20 segment values",
            lambda: Job(cs.analyze(experiment(), engine.connection).to_html),
        )
