import pytest

from cuped_sql.report.terminal import render
from tests.report.test_verdicts import page_text


@pytest.fixture(
    params=[page_text, lambda made: " ".join(render(made, 200).split())], ids=["page", "terminal"]
)
def read(request):
    return request.param
