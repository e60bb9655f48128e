"""The verdicts, as read from both the terminal and the page."""

import html
import re

import pytest

from cuped_sql.notes import Note
from cuped_sql.report.verdicts import STATUSES
from tests.report.made import failed, results, row
from tests.report.scenes import judged, states


def page_text(made):
    body = made.to_html().partition("<main>")[2].partition("<h2>Method")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def verdicts(made, overall=True):
    return [each["verdict"] for each in made if (each["segment"] == "all") == overall]


@pytest.mark.parametrize(
    ("estimate", "better", "verdict"),
    [(2, "higher", "better"), (-2, "higher", "worse"), (2, "lower", "worse"), (-2, "lower", "better")],
)
def test_a_verdict_follows_the_direction_that_is_better(read, estimate, better, verdict):
    text = read(results(row(estimate), better=better)).replace(f"{better} is better", "")
    assert set(re.findall("better|worse", text)) == {verdict}


def test_a_sentence_gives_the_lift_and_its_range():
    sentence = '"new" lowered revenue by about 20.0% (95% interval: 10.2% to 29.8%).'
    assert sentence in page_text(results(row(-2)))


def test_an_interval_across_zero_says_what_it_rules_out(read):
    text = read(results(row(0.2)))
    assert "rule out a fall of more than 7.8% or a rise of more than 11.8%" in text
    assert "no effect" not in text.lower()


def test_without_a_lift_the_metrics_own_units_are_used(read):
    made = results(row(0.2, rel_estimate=None, rel_conf_low=None, rel_conf_high=None))
    assert "a fall of more than 0.78 or a rise of more than 1.18." in read(made)


def test_a_result_lost_to_the_correction_says_why(read):
    made = results(row(1.1, p_value_adj=0.056), row(0, metric="orders"))
    assert verdicts(made) == ["borderline", "unclear"]
    assert "a rise of 1.2% to 20.8%, but with 2 comparisons it could be chance (corrected p = 0.056)" in read(
        made
    )


def test_a_running_experiment_uses_the_always_valid_interval(read):
    assert verdicts(results(row(1.2))) == ["better"]
    text = read(results(row(1.2), running=True))
    assert "So far the data rule out a fall of more than 3.0% or a rise of more than 27.0%" in text
    assert "-0.30 to +2.70" in text
    assert "+0.22" not in text
    assert "21.8%" not in text


@pytest.mark.parametrize(("correction", "verdict"), [("holm", "borderline"), ("none", "better")])
def test_always_valid_p_values_are_corrected_within_their_family(correction, verdict):
    overall = [row(1.6, p_value_seq=0.03), row(0, metric="b"), failed("no_variance", metric="c")]
    segment = row(1.6, p_value_seq=0.03, segment="country", segment_value="US")
    made = results(*overall, segment, running=True, spec={"correction": correction})
    assert verdicts(made) == [verdict, "unclear", "no_estimate"]
    assert verdicts(made, overall=False) == ["better"]


def test_a_failed_sample_ratio_withholds_every_verdict(read):
    segment = row(segment="country", segment_value="US", heterogeneity_p_value=1e-9)
    text = read(results(failed("no_variance", metric="flat"), row(srm_p_value=1e-5), segment))
    assert re.search("Sample ratio:? failed", text)
    assert "withheld" in text
    assert "Do not use these numbers." in text
    assert not re.search("(?<!is )better|worse|raised|effect differs between", text)


def test_no_allocation_is_not_a_pass(read):
    assert re.search("Sample ratio:? not tested", read(results(row())))


@pytest.mark.parametrize("status", STATUSES)
def test_a_row_with_no_estimate_gives_the_reason(read, status):
    assert STATUSES[status] in read(results(failed(status, mean_control=0.0)))


@pytest.mark.parametrize(("smallest", "state"), [(5e-4, "passed"), (1e-6, "failed")])
def test_balance_allows_for_the_number_of_metrics(read, smallest, state):
    rows = [row(metric=f"m{index}", balance_p_value=smallest + index / 50) for index in range(50)]
    assert re.search(f"Balance:? {state}", read(results(*rows)))


def test_metrics_that_share_covariates_count_as_one_balance_test(read):
    rows = [row(metric=f"m{index}", balance_p_value=5e-4) for index in range(50)]
    assert re.search("Balance:? failed", read(results(*rows)))


@pytest.mark.parametrize(
    ("metrics", "running", "claim"),
    [(1, False, "The effect differs"), (3, False, "could be chance"), (1, True, "holds only at the end")],
)
def test_heterogeneity_allows_for_many_tests_and_many_looks(read, metrics, running, claim):
    segment = {"segment": "country", "segment_value": "US", "heterogeneity_p_value": 0.03}
    rows = [row(metric=f"m{index}", **extra) for index in range(metrics) for extra in ({}, segment)]
    assert claim in read(results(*rows, running=running))


@pytest.mark.parametrize(
    ("reduction", "saving"),
    [
        (0.2, "would take 25% more traffic: about 2,500 more units"),
        (-0.04, "raised the variance by 4%"),
        (0.001, "by less than 1%"),
        (1.0, "over 100 times the traffic"),
    ],
)
def test_the_saving_is_given_in_traffic(reduction, saving):
    assert saving in page_text(results(row(variance_reduction=reduction)))


def test_notes_appear_once_and_name_their_metric(read):
    rows = row(notes=[Note("covariate_left_out", columns="x; y")]), row(metric="orders")
    text = read(results(*rows, notes=[Note("null_variant", rows=3)]))
    assert (text.count("3 rows"), text.count("x; y")) == (1, 1)
    assert text.index("revenue") < text.index("x; y")


def test_the_value_that_was_harmed_comes_first_however_small(read):
    assert re.findall(r"S(\d\d) \(?[\d,]+00 ", read(states()))[:2] == ["49", "00"]
    assert "Not shown: 20 values (20 unclear)" in read(states())


@pytest.mark.parametrize("overall", [5, -5])
def test_the_one_value_that_goes_against_all_the_rest_is_shown(read, overall):
    assert re.search(r"S49 \(?200", read(states(overall, smallest=-overall)))


@pytest.mark.parametrize(("value", "shown"), [("", "(empty)"), ("  ", "(blank)")])
def test_a_value_that_cannot_be_seen_has_a_label(read, value, shown):
    assert shown in read(results(row(), row(0, segment="city", segment_value=value)))


def test_a_safe_guardrail_says_so(read):
    assert "safe" in read(judged(results(row(0.1)), "safe"))
