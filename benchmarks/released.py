"""Release 0.1.0, taken from this repository's history and run in the same process."""

import importlib
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from functools import cache
from io import BytesIO
from pathlib import Path

COMMIT = "2cfc9a1"
_MODULES = {}


@cache
def _unpacked(folder):
    command = "git", "archive", COMMIT, "cuped_sql", "sql_templates"
    archive = subprocess.run(
        command, check=True, capture_output=True, cwd=Path(__file__).parent.parent
    ).stdout
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder / COMMIT, filter="data")
    return str(folder / COMMIT)


def _take_out():
    return {
        name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "cuped_sql"
    }


@contextmanager
def released(folder):
    """Inside, `cuped_sql` is that release, also for the modules that it imports late."""
    present = _take_out()
    sys.modules.update(_MODULES)
    sys.path.insert(0, _unpacked(folder))
    try:
        package = importlib.import_module("cuped_sql")
        assert package.__file__.startswith(_unpacked(folder))
        yield package
    finally:
        sys.path.pop(0)
        _MODULES.update(_take_out())
        sys.modules.update(present)
