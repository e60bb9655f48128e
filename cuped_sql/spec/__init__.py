"""The spec: one vocabulary for Python, YAML and dbt."""

from cuped_sql.spec.experiment import Experiment, Metric

__all__ = ["Experiment", "Metric"]
