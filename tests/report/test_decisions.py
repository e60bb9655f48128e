"""The decision and what bears on it, as read from both the terminal and the page."""

import datetime
from dataclasses import replace

import pytest

from cuped_sql.report.entries import Entry, Failure
from cuped_sql.report.html import page
from cuped_sql.report.rounding import percentile
from tests.readout.logs import broken_split
from tests.report.made import TODAY, results, row
from tests.report.scenes import decided
from tests.report.test_verdicts import page_text


def changed(made, **columns):
    return replace(made, rows=[each | columns for each in made.rows])


def test_decisions_come_first_and_then_the_metrics_by_role(read):
    text = read(decided({"bad": -0.1, "good": 0.1}))
    reasons = "Do not ship: revenue got worse.", "Ship: latency is within its 5% margin; revenue improved."
    assert text.index(reasons[0]) < text.index(reasons[1]) < text.index("Sample ratio")
    metrics = text.partition("Sample ratio")[2]
    assert metrics.index("revenue") < metrics.index("latency") < metrics.index("clicks")


def test_a_guardrail_gives_its_margin_and_its_worst_lift(read):
    made = decided({"new": 0.1}, delay=0.045)
    assert made.decisions == {"new": "do_not_ship"}
    worst = 100 * made.rows[1]["worst_lift"]
    assert f"The margin allows a rise of 5%. At worst, the lift is {worst:+.2f}%." in read(made)


def test_a_worst_lift_is_not_rounded_onto_the_margin(read):
    made = results(row(0, role="guardrail", margin=0.1, worst_lift=-0.09996))
    assert "At worst, the lift is -9.996%." in read(made)


@pytest.mark.parametrize(
    ("days", "words"),
    [
        (0, "There are now enough units to detect a lift of 2%."),
        (1, "About 1 day more to detect a lift of 2%."),
        (6, "About 6 days more to detect a lift of 2%, which is past the planned end."),
    ],
)
def test_days_remaining(read, days, words):
    made = results(row(0, mde=0.02, days_remaining=days, as_of=TODAY), running=True)
    assert words in read(changed(made, planned_end=TODAY + datetime.timedelta(5)))


def test_a_clear_verdict_gives_no_days_remaining(read):
    assert "to detect" not in read(results(row(2, mde=0.02, days_remaining=9), running=True))


def test_a_prior_gives_a_chance_that_is_never_certain_and_none_when_withheld(read):
    posterior = {
        "chance_to_win": 0.9999,
        "posterior_lift": 0.1,
        "posterior_low": 0.03,
        "posterior_high": 0.17,
    }
    text = read(results(row(**posterior))).replace(":", "").replace("%.", "%")
    assert "Chance to win >99% Shrunk lift +10.0% (+3.0% to +17.0%)" in text
    assert "Chance to win" not in read(results(row(srm_p_value=0.0, **posterior)))


def test_a_quantile_is_named(read):
    assert "95th percentile" in read(results(row(quantile=0.95)))
    names = [percentile(each).split()[0] for each in (0.5, 0.01, 0.11, 0.22, 0.999)]
    assert names == ["median", "1st", "11th", "22nd", "99.9th"]


def test_an_experiment_whose_end_was_moved_is_not_still_running(read):
    text = read(changed(results(row(0), running=True), ended=True))
    assert "still running" not in text
    assert "So far" not in text
    assert "always valid" in text


def test_earlier_looks_explain_a_borderline_verdict(read):
    made = changed(results(row(p_value_adj=0.04228)), verdict="borderline", verdict_alpha=0.04226)
    text = read(made)
    assert "after the earlier looks at the results it could be chance (p = 0.0423, and it takes less" in text
    assert "comparisons" not in text


def test_comparisons_are_counted_by_role(read):
    text = read(decided({"a": 0, "b": 0}))
    assert (
        "2 comparisons of primary metrics and 2 comparisons of guardrails and 2 comparisons of other" in text
    )


def test_a_failed_split_says_where(read):
    assert "on 2026-03-05 to 2026-03-06" in read(broken_split())
    rows = row(), row(segment="country", segment_value="DE", srm_segment_p_value=1e-5)
    assert "The split is off here (p < 0.001)." in read(results(*rows))


def test_the_page_gives_a_triggers_share_and_says_why_there_is_no_decision():
    text = page_text(results(row(triggered_share=0.125)))
    assert "12.5% of those assigned" in text
    assert "No decision, as no metric is marked as primary." in text


def test_a_decision_that_is_out_of_date_is_marked_and_kept_from_the_index():
    stale = Entry("stale", decided({"new": 0.1}), [Failure(None, "no connection")])
    index, _, rest = page([stale, results(row())]).partition("<main>")[2].partition("</nav>")
    assert "ship" not in index
    assert "<small>out of date</small>" in rest
