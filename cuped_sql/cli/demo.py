"""cuped-sql demo."""

from pathlib import Path

import click

from cuped_sql.cli import console
from cuped_sql.spec import Experiment, Metric
from cuped_sql.warehouse.render import ROOT, macros

REAL = """\
Real data: the National Supported Work job-training experiment (LaLonde 1986;
Dehejia and Wahba 1999). Earnings in 1975 say little about those in 1978, so
CUPED has little to work with."""
GENERATED = """\
Generated data: a shop whose new checkout raises revenue, most of all while it
is new. Past spending predicts spending well, so CUPED narrows the interval."""
SHOP = {
    "name": "shop (generated data)",
    "unit": "user_id",
    "variant": "variant",
    "control": "control",
    "allocation": {"control": 1, "new_checkout": 1},
    "source": {
        "assignments": {"table": "assignments", "time": "assigned_at"},
        "events": {"visits": {"table": "visits", "time": "visited_at"}},
        "columns": {
            "revenue": {"from": "visits", "sum": "amount"},
            "sessions": {"from": "visits", "count": "*"},
        },
        "history_days": 14,
        "end": "2026-03-21",
    },
    "metrics": {"revenue": {"role": "primary"}, "sessions": {"role": "guardrail", "margin": 0.03}},
}


@click.command(epilog="\b\nExamples:\n  cuped-sql demo\n  cuped-sql demo --html report.html")
@console.format_option
@console.html_option
@console.verbose_option
def demo(form: str, html: Path | None) -> None:
    """Analyse one real and one generated experiment, with no set-up."""
    from cuped_sql.analysis import analyze
    from cuped_sql.warehouse import connect

    real = Experiment(
        name="job training (real data)",
        source=ROOT / "fixtures" / "nsw.csv",
        variant={"sql": "case treat when 1 then 'training' else 'control' end"},
        control="control",
        metrics={"earnings_1978": Metric(value="re78", covariates=["re75"])},
    )
    with connect(None) as warehouse:
        warehouse.rows(macros.demo_shop())
        results = [
            analyze(real),
            analyze(Experiment.from_dict(SHOP), warehouse, effect_by_time=html is not None),
        ]
    if form == "table":
        for text, each in zip((REAL, "\n" + GENERATED), results, strict=True):
            console.echo(text + "\n")
            console.show([each], form)
    else:
        console.show(results, form)
    console.write_report(results, html)
