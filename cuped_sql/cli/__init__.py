"""The command line: parse, call, set the exit code. A command loads its libraries only when it runs."""

import io
import sys
from typing import Any

import click

from cuped_sql.cli import analyze, console, demo, planning, run, specs
from cuped_sql.errors import CupedError, without_passwords
from cuped_sql.version import __version__
from cuped_sql.warehouse.render import keep_compiled
from cuped_sql.warehouse.signals import terminable

SPEC_COMMANDS = [specs.init, specs.schema, specs.validate, specs.compile_]
COMMANDS = [analyze.analyze, demo.demo, run.run, planning.power, planning.aa, *SPEC_COMMANDS]
SETTINGS = {"help_option_names": ["-h", "--help"]}
EPILOG = """\b
Examples:
  cuped-sql demo
  cuped-sql analyze units.csv --variant arm --control A --metric y:pre_y
  cuped-sql init && cuped-sql run experiment.yml

\b
Exit codes: 0 done, 1 data or warehouse failure, 2 bad spec or usage,
3 a --fail-on check failed.

\b
Shell completion (also zsh_source and fish_source):
  eval "$(_CUPED_SQL_COMPLETE=bash_source cuped-sql)"
"""


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a locale's own encoding cannot hold every name
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        keep_compiled()
        try:
            with terminable():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            console.say("Interrupted.")
            ctx.exit(130)
        except click.UsageError as error:  # it quotes a stray argument, which may be a URL
            raise click.UsageError(without_passwords(error.format_message()), error.ctx) from None
        except CupedError as error:
            console.say(f"Error: {error}")
            ctx.exit(error.exit_code)


@click.group("cuped-sql", cls=_Commands, commands=COMMANDS, epilog=EPILOG, context_settings=SETTINGS)
@click.version_option(__version__, message="cuped-sql %(version)s")
def main() -> None:
    """Analyse A/B tests with CUPED, inside the warehouse that holds the data."""
