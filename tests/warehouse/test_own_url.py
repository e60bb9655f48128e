"""--url runs the conformance tests in a scratch schema, and leaves nothing behind."""

import subprocess
import sys

from cuped_sql.warehouse.render import ROOT


def test_on_a_postgres_of_ones_own(postgres):
    everything = "select nspname from pg_namespace union all select relname from pg_class"
    before = set(postgres.rows(everything))
    options = ["--url", postgres.url, "-q", "-p", "no:cacheprovider", "-k", "view_in_a_schema or csv"]
    command = [sys.executable, "-m", "pytest", *options, "tests/sources/test_sources.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "1 passed" in done.stdout
    assert set(postgres.rows(everything)) <= before
