"""The report as HTML that needs no script, file or network."""

import io
import json
from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from ruamel.yaml import YAML

from cuped_sql import clock, limits
from cuped_sql.errors import counted, within_memory, without_passwords
from cuped_sql.readout.table import Readout, grouped
from cuped_sql.report import decisions, enrolment, health, index, markup, plots, spans, verdicts, wording
from cuped_sql.report.entries import Entry
from cuped_sql.report.outline import omitted_metrics, outline
from cuped_sql.report.text import label
from cuped_sql.report.timeline import timeline
from cuped_sql.spec import Experiment
from cuped_sql.version import __version__

SEGMENT_ROWS = 3000


@within_memory()
def page(results: Sequence[Readout | Entry]) -> str:
    """A whole document. Several experiments get an index, with those that need attention first."""
    entries = [each if isinstance(each, Entry) else Entry(each.experiment.name, each) for each in results]
    reports = [
        _report(entry, SEGMENT_ROWS // len(entries), f"e{number}") for number, entry in enumerate(entries, 1)
    ]
    reports.sort(key=lambda report: index.urgency(report["entry"]))
    return _templates().get_template("page.html").render(reports=reports, made=clock.now())


def fragment(results: Readout) -> str:
    """One experiment, for use inside another page. It has no ids, and its styles reach nothing outside it."""
    report = _report(Entry(results.experiment.name, results), SEGMENT_ROWS, None)
    return _templates().get_template("fragment.html").render(report=report)


def _report(entry: Entry, budget: int, anchor: str | None) -> dict[str, Any]:
    results = entry.results
    report = {
        "entry": entry,
        "results": results,
        "anchor": anchor,
        "flags": index.flags(entry),
        "failures": grouped(entry.failures, lambda failure: failure.message),
    }
    if results is None:
        return report
    sections, end = outline(results, budget, in_points=True), results.rows[0]["planned_end"]
    history = grouped(results.history, lambda row: (row["metric"], row["variant"]))
    overall = {(each.row["metric"], each.row["variant"]): each for part in sections for each in part.overall}
    queries, omitted_queries = _abridged(results.sql)
    return report | {
        "sections": sections,
        "omitted": omitted_metrics(results, sections),
        "numbers": {section.metric: number for number, section in enumerate(sections, 1)},
        "decisions": decisions.decisions(results),
        "enrolment": enrolment.chart(results.enrolment),
        "spans": spans.plots(results),
        "checks": health.checks(results),
        "rules": verdicts.ground_rules(results),
        "planned_end": end,
        "timelines": {
            key: timeline([*history.get(key, ()), each.row], end, each.factor)
            for key, each in overall.items()
        },
        "spec": _spec(results.experiment),
        "queries": queries,
        "omitted_queries": omitted_queries,
    }


def _abridged(queries: Sequence[str]) -> tuple[list[str], str]:
    """The first queries, with the middle cut out of any long one, and words for what is left out."""
    shown: list[str] = []
    room, end = limits.SHOWN_SQL, limits.SHOWN_SQL // 10
    for query in queries:
        text = without_passwords(query)  # a password that was cut in two would not be recognised
        if len(text) > 3 * end:
            text = f"{text[:end]}\n-- ... {len(text) - 2 * end:,} characters are left out ...\n{text[-end:]}"
        if (room := room - len(text)) < 0:
            break
        shown.append(text)
    omitted = counted(len(queries) - len(shown), "statement after these")
    return shown, f"Not shown: {omitted}. See results.sql in Python." if len(shown) < len(queries) else ""


def _spec(experiment: Experiment) -> str:
    spec = experiment.to_dict()
    if "frame" in spec["source"]:  # Its rows are units, which a report that is passed around must not hold.
        spec["source"] = {"frame": f"a {type(spec['source']['frame']).__name__} in memory"}
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 1_000_000
    yaml.dump(json.loads(json.dumps(spec, default=str)), out)
    return out.getvalue()


def _finalize(value: object) -> object:
    """Every text that a template writes passes through here."""
    return markup.inline(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("cuped_sql.report"),
        autoescape=True,
        finalize=_finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(code=markup.code, names=markup.names, label=label)
    environment.globals.update(health=health, index=index, plots=plots, verdicts=verdicts, wording=wording)
    environment.globals.update(decisions=decisions, version=__version__)
    return environment
