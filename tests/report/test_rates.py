"""Rates are shown in percent, and their effects in percentage points."""

from tests.report.made import results, row
from tests.report.test_verdicts import page_text


def bought(estimate):
    return page_text(results(row(estimate, 0.004, 0.1, metric="bought", is_rate=True)))


def test_a_rate_reads_in_percent_and_points():
    text = bought(0.0227)
    assert "raised bought by about 2.27 percentage points (95% interval: 1.49 to 3.05 points)." in text
    assert "Control 10.00% Variant 12.27% Effect +2.27 pp Lift +22.7%" in text
    assert "+1.49 to +3.05 pp With CUPED Without 0 2 4 percentage points" in text
    assert "0.02" not in text


def test_what_is_ruled_out_is_in_points_too():
    assert "a fall of more than 0.78 percentage points or a rise of more than 0.78 points." in bought(0)


def test_the_terminal_keeps_the_metrics_own_units():
    assert "+0.0227" in repr(results(row(0.0227, 0.004, 0.1, is_rate=True)))
