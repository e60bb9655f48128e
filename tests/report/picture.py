"""Generated shop experiments. `python -m tests.report.picture` redraws docs/report.png from one."""

import shutil

import duckdb
import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import cuped_sql as cs
from cuped_sql.cli.demo import SHOP
from cuped_sql.jobs.outcomes import entries
from cuped_sql.report.html import page
from cuped_sql.warehouse import macros
from tests.report.test_browser import OFFLINE


def shoppers(count=40_000):
    draw = np.random.default_rng(4)
    habit = draw.gamma(2, 15, count)
    treated = draw.random(count) < 0.5
    return pd.DataFrame(
        {
            "variant": np.where(treated, "one-page checkout", "current checkout"),
            "platform": draw.choice(["android", "ios", "web"], count),
            "pre_revenue": habit * draw.gamma(10, 0.1, count),
            "revenue": habit * draw.gamma(10, 0.1, count) * (1 + 0.02 * treated),
        }
    )


def shop(frame, **changes):
    spec = {
        "name": "Checkout test (generated data)",
        "source": frame,
        "variant": "variant",
        "control": "current checkout",
        "allocation": {"current checkout": 1, "one-page checkout": 1},
        "metrics": {"revenue": {"covariates": ["pre_revenue"]}},
        "segments": ["platform"],
    }
    return cs.Experiment.from_dict(spec | changes)


def demo_page():
    """The demo's shop, analysed on each day of its last two weeks."""
    experiment = cs.Experiment.from_dict(SHOP | {"name": "Checkout test (generated data)"})
    with duckdb.connect() as connection:
        connection.execute(macros.demo_shop())
        run = cs.run(experiment, connection, start="2026-03-08", effect_by_time=True)
    return page(entries(run, {experiment.name: experiment.name}))


if __name__ == "__main__":
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE).new_page()
        tab.set_content(demo_page())
        tab.set_viewport_size({"width": 1100, "height": 800})
        card = tab.locator(".metric").first.bounding_box()
        tab.set_viewport_size({"width": 1100, "height": round(card["y"] + card["height"]) + 12})
        tab.screenshot(path="docs/report.png")
