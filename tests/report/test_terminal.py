import re
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import pytest
from rich.cells import cell_len

import cuped_sql as cs
from cuped_sql.notes import Note
from cuped_sql.report.terminal import render
from cuped_sql.results import PrintedTable
from tests.report.made import crowded, grid, results, row
from tests.report.scenes import judged


def widest(text):
    return max(map(cell_len, text.splitlines()))


@pytest.mark.parametrize("width", [60, 80, 120])
def test_long_names_fit_and_are_never_cut_short(width):
    made = crowded()
    text = render(made, width)
    assert widest(text) <= width
    joined = "".join(text.split())
    assert all("".join(each[key].split()) in joined for each in made for key in ("metric", "variant"))


@pytest.mark.parametrize("size", [1e-100, 1e-7, 1, 1e10, 1e100])
def test_any_magnitude_fits_80_columns(size):
    text = render(results(row(2.7 * size, 0.001 * size, 5.9 * size)), 80)
    assert widest(text) <= 80
    low, high = re.search(r"\+(\S+) to \+(\S+)", text).groups()
    assert [float(end.replace(",", "")) / size for end in (low, high)] == pytest.approx([2.698, 2.702])


def test_a_wider_screen_shows_more_columns():
    made = results(row(variant="Womens E-Mail"))
    narrow, wide = (render(made, width).splitlines()[7].split() for width in (80, 120))
    assert " ".join(narrow) == "Womens E-Mail 10.00 +2.00 +1.02 to +2.98 +20.0% <0.001 75% better"
    assert set(wide) - set(narrow) == {"10,000", "+10.2%", "+29.8%"}


def test_the_unadjusted_interval_stands_beneath_unless_cuped_changed_nothing():
    adjusted, unadjusted = render(results(row()), 80).splitlines()[7:9]
    assert " ".join(unadjusted.split()) == "no CUPED +2.25 +0.29 to +4.21"
    assert adjusted.index(" to ") == unadjusted.index(" to ")
    assert "no CUPED" not in render(results(row(variance_reduction=0.001)), 80)


@pytest.mark.parametrize("tool", [partial(cs.power, rel_effect=0.01), partial(cs.aa_test, splits=50)])
def test_planning_tables_fit_80_columns_under_plain_titles(tool):
    metrics = {name: cs.Metric(value="y", covariates=["x"]) for name in ("revenue per user", "m" * 70)}
    past = cs.Experiment(
        source={"query": "select i % 7 as x, x + i % 5 as y from range(999) t(i)"}, metrics=metrics
    )
    text = render(tool(past), 80)
    assert widest(text) <= 80
    assert [text.count(each) for each in (*metrics, "Metric", "_")] == [1, 1, 1, 0]


def test_colour_adds_nothing_but_colour():
    made = crowded()
    assert "\x1b" not in str(made)
    coloured = render(made, 100, color=True)
    assert "\x1b[1;32mbetter" in coloured
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured) == render(made, 100)


def test_safe_has_a_colour_and_a_result_that_may_be_chance_has_none():
    made = judged(results(row(0.1), row(1.1, p_value_adj=0.2, metric="orders")), "safe")
    assert "\x1b[36msafe" in render(made, 100, color=True)
    assert "  borderline\n" in render(made, 100, color=True)


def test_names_carry_no_control_codes_or_markup():
    name = "[bold]a\x1b[2J\n\u202eb"
    names = dict.fromkeys(["metric", "variant", "control"], name) | {"notes": [Note("uncoded", text=name)]}
    rows = row(**names), row(**names, segment=name, segment_value=name)
    text = render(
        results(*rows, spec={"name": name}, notes=[Note("zero_filled", aggregate="min", column=name)]), 200
    )
    assert text.replace("\n", "").isprintable()
    assert text.count("[bold]a") == text.count("[bold]a\\x1b[2J\\n\\u202eb") == 9


def test_a_segment_with_many_values_shows_those_with_a_verdict_and_counts_the_rest():
    text = render(grid(["revenue"], ["new"], [f"city{index}" for index in range(10_000)]), 200)
    shown = [line.split() for line in text.splitlines() if line.startswith("    city")]
    assert len(shown) == 30
    assert {words[-1] for words in shown} <= {"better", "worse"}
    tally = re.search(r"Not shown: 9,970 values \((.*?)\)", text)[1]
    assert sum(int(count.replace(",", "")) for count in re.findall(r"\d[\d,]*", tally)) == 9970


@dataclass(frozen=True, repr=False)
class Sizes(PrintedTable):
    columns = {"metric": str, "units_needed": int, "power": float, "hidden": float, "notes": str}  # noqa: RUF012
    shown = {"Metric": "{metric}", "Units\nneeded": "{units_needed:,}", "Power": "{power:.0%}"}  # noqa: RUF012


def sizes(*rows):
    notes = [[Note("uncoded", text=letter) for letter in each[-1] or ""] for each in rows]
    rows = [dict(zip(Sizes.columns, each, strict=True)) for each in rows]
    return Sizes(results(row()).experiment, rows, notes)


def test_another_table_prints_its_shown_columns_and_distinct_notes():
    assert repr(sizes(("revenue", 12_000, 0.8, 1.0, "a"), ("y", None, 0.05, 1.0, "ab"))).splitlines() == [
        "experiment",
        "",
        "          Units",
        "Metric   needed  Power",
        "revenue  12,000    80%",
        "y                   5%",
        "",
        "Note: a",
        "Note on y: b",
    ]


def test_another_table_that_is_too_wide_loses_nothing():
    text = render(sizes(("m" * 50, 12_000, 0.8, 1.0, None)), 36)
    assert widest(text) <= 36
    assert all(part in text for part in ("12,000", "80%"))


def test_printing_loads_nothing_that_only_the_page_needs():
    code = "import sys, cuped_sql.report.terminal; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"ruamel.yaml", "cuped_sql.report.html"} & set(loaded.split())
