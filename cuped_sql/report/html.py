"""The report as HTML that needs no script, file or network."""

import io
import json
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from ruamel.yaml import YAML

from cuped_sql.errors import without_passwords
from cuped_sql.readout.table import Readout, grouped
from cuped_sql.report import health, plots, verdicts
from cuped_sql.report.outline import outline
from cuped_sql.report.text import one_line, plain
from cuped_sql.spec import Experiment
from cuped_sql.version import __version__

SEGMENT_ROWS = 3000


def page(results: Sequence[Readout]) -> str:
    """A whole document. Several experiments get an index."""
    reports = [
        _report(each, SEGMENT_ROWS // len(results), f"e{index}") for index, each in enumerate(results, 1)
    ]
    return _templates().get_template("page.html").render(reports=reports)


def fragment(results: Readout) -> str:
    """One experiment, for use inside another page. It has no ids, and its styles reach nothing outside it."""
    return _templates().get_template("fragment.html").render(report=_report(results, SEGMENT_ROWS, None))


def _report(results: Readout, budget: int, anchor: str | None) -> dict[str, Any]:
    sections = outline(results, budget)
    overall = [each for section in sections for each in section.overall]
    tally = Counter(each.verdict for each in overall)
    days = grouped(
        [*results.history, *(each.row for each in overall)], lambda row: (row["metric"], row["variant"])
    )
    return {
        "results": results,
        "anchor": anchor,
        "sections": sections,
        "checks": health.checks(results),
        "rules": verdicts.ground_rules(results),
        "tally": {verdict: tally[verdict] for verdict in verdicts.MEANINGS if tally[verdict]},
        "timelines": {key: plots.timeline(rows) for key, rows in days.items()},
        "spec": _spec(results.experiment),
    }


def _spec(experiment: Experiment) -> str:
    spec = experiment.to_dict()
    if "frame" in spec["source"]:  # Its rows are units, which a report that is passed around must not hold.
        spec["source"] = {"frame": f"a {type(spec['source']['frame']).__name__} in memory"}
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 1_000_000
    yaml.dump(json.loads(json.dumps(spec, default=str)), out)
    return out.getvalue()


def _code(text: str) -> Markup:
    return escape(plain(without_passwords(text).replace("\r\n", "\n").expandtabs(4)))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("cuped_sql.report"),
        autoescape=True,
        finalize=lambda value: (
            one_line(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["code"] = _code
    environment.globals.update(health=health, plots=plots, verdicts=verdicts, version=__version__)
    return environment
