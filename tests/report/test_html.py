import datetime
import html
import re

import pandas as pd
import pytest
from ruamel.yaml import YAML

import cuped_sql as cs
from cuped_sql.report import timeline
from tests.report.made import TODAY, failed, grid, results, row


def test_50_metrics_by_20_segment_values_are_all_shown_in_under_2_mb():
    values = [f"Region number {index}" for index in range(20)]
    page = grid([f"metric_{index}" for index in range(50)], ["a", "b", "c"], values, days=60).to_html()
    assert page.count("<span>Region number") == 50 * 3 * 20
    assert len(page.encode()) < 2_000_000


def test_10_000_segment_values_leave_the_page_small():
    page = grid(["revenue"], ["new"], [f"city{index}" for index in range(10_000)]).to_html()
    assert "Not shown: 9,970 values" in page
    assert len(page) < 50_000


def test_the_spec_on_the_page_reads_back_as_the_experiment():
    made = results(
        row(), better="lower", spec={"allocation": {"old": 9, "new": 1}, "segments": ["a", {"sql": "b < 1"}]}
    )
    spec = html.unescape(re.search("Spec</summary><pre>(.*?)</pre>", made.to_html(), re.DOTALL)[1])
    assert cs.Experiment.from_dict(YAML(typ="safe").load(spec)) == made.experiment


def test_a_frames_rows_never_reach_the_report():
    made = results(row(), spec={"source": pd.DataFrame({"email": ["ann@example.com"]})})
    assert "a DataFrame in memory" in made.to_html()
    assert "ann@" not in made.to_html() + made._repr_html_() + repr(made)


@pytest.mark.parametrize(
    "login",
    ["postgresql://ann:hunter2@db/x", "host=db password=hunter2 user=ann", "host=db password=''a hunter2''"],
)
def test_a_password_in_a_source_is_masked(login):
    query = f"select * from postgres_scan('{login}', 'public', 'units')"
    page = results(row(), spec={"source": {"query": query}}, sql=[query]).to_html()
    assert page.count("postgres_scan") == 2
    assert "hunter2" not in page


@pytest.mark.parametrize("size", [1e-100, 1, 1e100])
def test_bars_sit_where_the_axis_says(size):
    page = results(row(2 * size, 0.5 * size, 10 * size)).to_html()
    ticks = [
        (float(x), float(label)) for x, label in re.findall(r'<text[^>]* x="([\d.]+)%" y="15">(.*?)<', page)
    ]
    (left, least), *_, (right, most) = ticks
    ends = re.findall(r'<line x1="([\d.]+)%" x2="([\d.]+)%"', page)
    values = [
        (least + (float(x) - left) / (right - left) * (most - least)) / size for bar in ends for x in bar
    ]
    assert values == pytest.approx([1.02, 2.98, 0.29, 4.21], abs=0.02)


def test_one_wild_segment_runs_off_the_plot_with_an_arrow_at_each_end():
    errors = {"a": 0.5, "b": 0.6, "tiny": 500}
    segments = [row(2, error, segment="city", segment_value=name) for name, error in errors.items()]
    assert results(row(), *segments).to_html().count("<path") == 2


def test_a_long_history_is_thinned_and_keeps_both_ends():
    rows = [row(back / 100, as_of=TODAY - datetime.timedelta(back)) for back in range(1000)]
    days = timeline.timeline(rows)
    points = [tuple(map(float, point.split(","))) for point in days.line.split()]
    assert (days.first, days.last, len(points)) == (rows[-1]["as_of"], TODAY, timeline.MOST_DAYS)
    assert (points[0][0], points[-1][0]) == (0, 100)
    assert points[0][1] < points[-1][1]  # The effect fell, and y points down.


@pytest.mark.parametrize("span", [1, 3, 6, 7, 13, 27, 60, 200, 999])
def test_dates_are_evenly_spaced_and_sit_where_their_days_do(span):
    first = TODAY - datetime.timedelta(span)
    dates = timeline.timeline([row(as_of=first), row(as_of=TODAY)]).dates
    assert min(3, span + 1) <= len(dates) <= 7
    assert sum(not each.is_minor for each in dates) <= 4
    for each in dates:
        day = first + datetime.timedelta(round(each.position / 100 * span))
        assert each.label == f"{day.day} {day:%b}"


@pytest.mark.parametrize(
    ("days_left", "last", "end"), [(10, 50, 100), (0, 100, 100), (-5, 100, 50), (999, 100, None)]
)
def test_the_axis_reaches_a_planned_end_that_is_not_far_off(days_left, last, end):
    rows = [row(as_of=TODAY - datetime.timedelta(10)), row(as_of=TODAY)]
    days = timeline.timeline(rows, TODAY + datetime.timedelta(days_left))
    assert (float(days.line.split()[-1].split(",")[0]), days.end_at) == (last, end)


YESTERDAY = {"as_of": TODAY - datetime.timedelta(1)}


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({}, "are not saved from day to day"),
        ({"spec": {"name": "a", "output": {"table": "t"}}}, "has no earlier day"),
        ({"history": [row(metric="other", **YESTERDAY)]}, "is new or its definition has changed"),
        ({"history": [failed("waiting", **YESTERDAY)]}, "fewer than two days have an estimate"),
    ],
)
def test_a_missing_timeline_says_why(given, reason):
    page = results(row(as_of=TODAY), **given).to_html()
    assert "Over time" not in page
    assert page.count(reason) == 1


def test_two_days_make_a_timeline():
    page = grid(["revenue"], ["new"], days=1).to_html()
    assert "Over time" in page
    assert "No plot over time" not in page
