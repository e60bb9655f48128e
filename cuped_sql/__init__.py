"""A/B test analysis with one-step CUPED, computed inside your warehouse."""

from importlib import import_module
from typing import TYPE_CHECKING

from cuped_sql.errors import CupedError, DataError, SpecError, WarehouseError
from cuped_sql.spec import Experiment, Metric
from cuped_sql.version import __version__

if TYPE_CHECKING:
    from cuped_sql.analysis import analyze, from_moments, to_sql
    from cuped_sql.jobs.job import run
    from cuped_sql.jobs.outcomes import RunError
    from cuped_sql.planning import aa_test, power
    from cuped_sql.results import Results
else:
    _HOMES = {
        **dict.fromkeys(["analyze", "from_moments", "to_sql"], "analysis"),
        **dict.fromkeys(["aa_test", "power"], "planning"),
        **dict.fromkeys(["run", "RunError"], "jobs.job"),
        "Results": "results",
    }

    def __getattr__(name):
        """SciPy and the YAML parser load on first use, so that a scheduler can import specs cheaply."""
        if name not in _HOMES:
            raise AttributeError(f"module 'cuped_sql' has no attribute {name!r}")
        return getattr(import_module(f"cuped_sql.{_HOMES[name]}"), name)

    def __dir__():
        return __all__


__all__ = [
    "CupedError",
    "DataError",
    "Experiment",
    "Metric",
    "Results",
    "RunError",
    "SpecError",
    "WarehouseError",
    "__version__",
    "aa_test",
    "analyze",
    "from_moments",
    "power",
    "run",
    "to_sql",
]
