"""The spec: one vocabulary for Python, YAML and dbt."""

from cuped_sql.spec.experiment import Experiment
from cuped_sql.spec.metric import Metric
from cuped_sql.spec.names import OVERALL, ColumnSpec, matching, names_in
from cuped_sql.spec.raw import RawSource
from cuped_sql.spec.sources import FileSource

__all__ = ["OVERALL", "ColumnSpec", "Experiment", "FileSource", "Metric", "RawSource", "matching", "names_in"]
