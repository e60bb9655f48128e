"""Before an experiment: how large it must be, and whether its tests will hold their level."""

from cuped_sql.planning.aa import AAResults, aa_test
from cuped_sql.planning.sizing import power
from cuped_sql.planning.table import PowerResults

__all__ = ["AAResults", "PowerResults", "aa_test", "power"]
