"""cuped-sql init, schema, validate and compile: work on a spec that reads no rows."""

import json
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path

import click

from cuped_sql.cli import console
from cuped_sql.errors import CupedError, SpecError, refuse_database_url
from cuped_sql.report.text import one_line
from cuped_sql.spec.experiment import SCHEMA, Experiment
from cuped_sql.warehouse import connect

SCHEMA_FILE = "cuped-sql.schema.json"
STARTER = Path(__file__).parents[1] / "spec" / "starter.yml"


def _schema() -> str:
    from cuped_sql.spec.yaml_file import json_schema

    return json.dumps(json_schema(SCHEMA), indent=2) + "\n"


@click.command(epilog="\b\nExamples:\n  cuped-sql init\n  cuped-sql init specs/checkout.yml")
@click.argument("path", type=click.Path(path_type=Path), default="experiment.yml")
def init(path: Path) -> None:
    """Write a commented, working spec.

    PATH is experiment.yml by default. A schema for editors goes beside it.
    """
    refuse_database_url(str(path))
    path = path / "experiment.yml" if path.is_dir() or not path.suffix else path
    if path.exists():
        raise SpecError(f'"{path}" exists, and was left as it is. Give another path.')
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(SCHEMA_FILE).write_text(_schema(), encoding="utf-8")
        path.write_bytes(STARTER.read_bytes())
    except OSError as error:
        raise CupedError(f'Cannot write "{path}": {error.strerror}. Give another path.') from None
    console.say(f"Wrote {path} and {path.with_name(SCHEMA_FILE)}. Try: cuped-sql run {path}")


@click.command(epilog=f"\b\nExample:\n  cuped-sql schema > specs/{SCHEMA_FILE}")
def schema() -> None:
    """Print the JSON Schema of spec files, for editors."""
    click.echo(_schema(), nl=False)


@click.command(
    epilog="\b\nExamples:\n  cuped-sql validate specs/*.yml\n"
    "  cuped-sql validate specs --url postgresql://me@db/shop"
)
@console.specs_argument
@console.url_option
@console.verbose_option
def validate(specs: tuple[str, ...], url: str | None) -> None:
    """Check each SPEC. With a URL, also check its tables and columns, reading no rows."""
    from cuped_sql.jobs.retries import Link
    from cuped_sql.jobs.specs import check, load, refuse_rivals

    loaded = load(specs)
    errors: dict[CupedError, str] = {}
    refuse_rivals(loaded)
    with closing(Link(partial(connect, url), retries=0)) as link:
        for spec in loaded:
            try:
                click.echo(one_line(f"ok      {spec.label}: {check(spec, link, bool(url))}"))
            except CupedError as error:
                errors[error] = spec.label
                click.echo(one_line(f"failed  {spec.label}"))
    console.say_errors(errors)
    click.get_current_context().exit(max((error.exit_code for error in errors), default=0))


@click.command(
    "compile",
    epilog="\b\nExamples:\n  cuped-sql compile experiment.yml --dialect postgres\n"
    "  cuped-sql compile experiment.yml --url postgresql://me@db/shop",
)
@console.spec_argument
@click.option("--dialect", metavar="NAME", help="Write for this engine, and connect to none.")
@console.as_of_option
@console.url_option
@console.verbose_option
def compile_(spec: str, dialect: str | None, as_of: datetime | None, url: str | None) -> None:
    """Print the query that gives SPEC's moments. With a URL and no --dialect, types are looked up."""
    from cuped_sql.analysis import to_sql
    from cuped_sql.spec.yaml_file import SpecFile

    file = SpecFile(spec, SCHEMA)
    experiment = file.parsed(Experiment.from_dict)
    with file.locating():
        click.echo(to_sql(experiment, (dialect or "duckdb").lower(), None if dialect else url, as_of))
