"""The page that `run` writes lists every experiment, whatever became of it."""

import html
import json
import re
from datetime import datetime
from pathlib import Path

import pytest

import cuped_sql as cs
from cuped_sql import clock
from tests.jobs.made import DAY, ON_T, DuckFile, command, raw_source, save
from tests.support.postgres import HOST, USER, free_port

pytestmark = pytest.mark.usefixtures("folder", "short_waits")


def run(line):
    save("r.html", "yesterday's page")
    code = command(f"run {line} --html r.html").exit_code
    page = Path("r.html").read_text(encoding="utf-8")
    return code, " ".join(html.unescape(re.sub("<[^>]*>", " ", page.partition("<main>")[2])).split())


def test_specs_that_fail_are_listed_first_with_their_errors():
    save("specs/a.yml", f"name: Sound\nsource: ../t.csv\n{ON_T}")
    save("specs/b.yml", f"name: Misspelt\nsource: t.csv\n{ON_T}segmnts: []\n")
    save("specs/c.yml", "metrics: [")
    code, text = run("specs")
    assert code == 2
    assert re.search("3 experiments .* Misspelt No results. run failed specs/c.yml No .* Sound 8 units", text)
    assert 'segmnts: unknown key. Did you mean "segments"?' in text


def test_the_page_is_rewritten_and_dated_when_all_fail(monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: datetime(2026, 4, 1, 6, 30))
    assert run("missing.yml")[1].startswith("Made 2026-04-01 06:30 UTC missing.yml run failed")


def test_the_page_is_rewritten_when_the_run_cannot_start(monkeypatch):
    def refuse(*_, **__):
        raise cs.SpecError("a fault in the options")

    monkeypatch.setattr("cuped_sql.jobs.job.run", refuse)
    code, text = run(save("a.yml", f"name: Sound\nsource: t.csv\n{ON_T}"))
    assert code == 2
    assert re.search("Sound run failed .* a fault in the options", text)


def test_no_password_reaches_the_page():
    url = f"postgresql://{USER}:hunter22@{HOST}:{free_port()}/db"
    save("a.yml", f"source: units\n{ON_T}")
    save("b.yml", f"name: '{url}'\nextends: '{url}'\n")
    save("c.yml", f"name: '{url}'\n")
    assert run(f"a.yml b.yml c.yml {url} --url {url} --retries 0")[1].count("run failed") == 8
    assert "hunter22" not in Path("r.html").read_text()


def backfill(folder, failing):
    """With 1, the metric is NULL from the second day on. With 0, it is NULL on the first."""
    shop = DuckFile(folder / "shop.duckdb")
    source = raw_source(shop)
    source["columns"]["late"] = {"from": "orders", "any": True, "where": "seen >= '2026-03-03'"}
    value = {"sql": f"case when variant <> 'control' and late = {failing} then null else y end"}
    keys = {"source": source, "unit": "user_id", "variant": "variant", "control": "control"}
    save("a.yml", json.dumps(keys | {"metrics": {"y": {"value": value}}}))
    return run(f"a.yml --url {shop.url} --from {DAY} --as-of 2026-03-04")


def test_a_backfill_whose_last_days_fail_is_out_of_date(folder):
    code, text = backfill(folder, failing=1)
    assert code == 1
    assert (
        f"run failed The latest analysis failed. The numbers below are out of date: they stop at {DAY}."
        in text
    )
    assert "As of 2026-03-03, 2026-03-04: " in text


def test_a_backfill_whose_first_day_fails_is_current_and_plots_the_rest(folder):
    code, text = backfill(folder, failing=0)
    assert code == 1
    assert "1 day missing" in text
    assert "Over time" in text
    assert "out of date" not in text
