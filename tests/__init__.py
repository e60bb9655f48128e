import os

import pytest

# The matrices here are small: BLAS threads only fight the database servers for the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
pytest.register_assert_rewrite("tests.support.checks")
