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
Generated data: a shop whose new checkout raises revenue by 2%. Past spending
predicts spending well, so CUPED narrows the interval."""


@click.command(epilog="\b\nExamples:\n  cuped-sql demo\n  cuped-sql demo --html report.html")
@console.format_option
@console.html_option
@console.verbose_option
def demo(form: str, html: Path | None) -> None:
    """Analyse one real and one generated experiment, with no set-up."""
    from cuped_sql.analysis import analyze

    real = Experiment(
        name="job training (real data)",
        source=ROOT / "fixtures" / "nsw.csv",
        variant={"sql": "case treat when 1 then 'training' else 'control' end"},
        control="control",
        metrics={"earnings_1978": Metric(value="re78", covariates=["re75"])},
    )
    generated = Experiment(
        name="shop (generated data)",
        source={"query": macros.demo_shop()},
        variant="variant",
        control="control",
        allocation={"control": 1, "new_checkout": 1},
        metrics={name: Metric(covariates=[f"pre_{name}"]) for name in ("revenue", "sessions")},
    )
    results = [analyze(real), analyze(generated)]
    if form == "table":
        for text, each in zip((REAL, "\n" + GENERATED), results, strict=True):
            console.echo(text + "\n")
            console.show([each], form)
    else:
        console.show(results, form)
    console.write_report(results, html)
