"""The page's own sentences. Its reader has not seen the spec, so they use none of its keys."""

from string import Formatter
from typing import Any

from markupsafe import Markup

from cuped_sql.errors import counted
from cuped_sql.notes import Note
from cuped_sql.readout.table import Readout
from cuped_sql.report.markup import inline
from cuped_sql.report.text import label
from cuped_sql.report.verdicts import CAUSES, Finding, interval_name
from cuped_sql.spec import OVERALL, RawSource

# By the codes of notes.py. A note that is not here keeps its own sentence.
NOTES = {
    "null_variant": "{rows:#row} left out, with no variant recorded",
    "null_assignment": "{rows:#assignment} left out, with no variant recorded",
    "unfinished_windows": "units that joined on {day} or later were measured for less time than the rest",
    "zero_filled": "a unit with no activity counts as 0 in {column}",
    "no_events": 'there is no "{events}" data up to {needed}',
    "events_start_late": 'the "{events}" data starts on {day}, but is needed from {needed}',
    "events_end_early": 'the "{events}" data ends on {day}, but is needed up to {needed}',
    "no_matching_ids": 'none of the "{events}" data belongs to a unit in this experiment, so its ids may be '
    "of another kind",
    "empty_where": "a filter on the data matches nothing from {first} to {last}",
    "triggered": "only the units that reached the change count: {percent:.6g}% of those assigned",
    "dated_start": "only the day on which a unit joined is known, so time is counted from its start",
    "no_attributes": "nothing more is known about {units:#unit}, which still count",
    "mixed_clusters": "the split is checked row by row, as one cluster can hold several variants",
    "cr1_stands_in": "with this many clusters, the margin of error comes from a simpler formula",
    "old_method": "these results were saved by an older release, which did not allow for changes in the "
    "split, units still being measured or lopsided data",
    "split_changed": "the split between variants is not the same throughout, and changes most at {stratum}",
    "split_fails_in_strata": "the split is off among the units in {strata}",
    "split_fails_on_days": "the split is off among the units that joined on {days}",
    "split_fails_in_segment": "the split is off where {segment} is {values}",
    "end_added": "the end date was set after results had been seen, so the stricter daily test still applies",
    "end_moved": "the end date was {day} when results were first seen, so the stricter daily test still "
    "applies",
    "one_variant_strata": "{units:#unit} add nothing, as all who joined alongside them got the same variant",
    "dropped": "{rows:#row} left out, with no value recorded",
    "open_windows": "{units:#unit} left out, not yet measured for the full time",
    "waiting": "too few units have been measured for the full time, and the next will be on {day}",
    "withheld_stalled": "no verdict, as this metric's data stops on {day}",
    "capped": "values of {column} above {cap:.6g} count as {cap:.6g}",
    "capped_below": "values of {column} below {cap:.6g} count as {cap:.6g}",
    "capped_share": "limiting extreme values changes {column} on {rows:#row}, by {percent:.6g}% of its total",
    "null_covariate": "{column} is unknown on {rows:#row}, which still count",
    "shared_slopes": "one adjustment serves all variants, as the earlier data does not vary within one",
    "covariate_left_out": 'the adjustment does not use "{columns}", which added no information',
    "borrowed_variance": "the smaller variant does not vary, so its margin of error is taken from the other",
    "variance_floor": "the margin of error is widened by {percent:.6g}%, as the data is lopsided and the "
    "variants differ in size",
    "quantile_rounded": "the values are recorded in steps of {step:.6g}, which the estimate allows for",
    "quantile_atom": "many values equal this percentile, so its interval is a cautious one",
    "quantile_gap": "few values lie on one side of this percentile, so its interval is a cautious one",
    "mde_out_of_reach": "too few units will have joined to detect the lift that this experiment looks for",
    "no_lift": "there is no lift in percent, as the control is too close to 0",
}
NOT_TESTED = {
    "Sample ratio": "No planned split was given to compare with.",
    "Balance": "There is no data from before the experiment to compare the groups on.",
}
WITHHELD = {
    "switchers": "Many units saw more than one variant, so the groups are mixed.",
    "sample_ratio": "Units were not split between the variants as planned, so a difference may come from "
    "who is in each group and not from the change.",
    "trigger": "More units reached the change in one variant than in another, so the groups are not alike.",
    "balance": "The groups differed before the experiment, so a difference may not come from the change.",
    "stalled": "Some of the data stopped arriving.",
}


class _Safely(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("#"):
            return counted(value, format_spec[1:])
        return inline(format(value, format_spec))


def note(given: Note) -> Markup:
    try:
        return Markup(_Safely().format(NOTES[given.code], **given.values))
    except KeyError:  # also a stored note from a release that gave it other values
        return Markup("<span dir=ltr>{}</span>").format(inline(given.sentence))


def sentence(finding: Finding) -> Markup:
    """The whole finding in words, for a reader who skips the numbers."""
    variant, metric = inline(label(finding.row["variant"])), inline(finding.row["metric"])
    interval = interval_name(finding.results)
    if finding.verdict == "unclear" and finding.row["margin"]:
        return Markup('"{}" is not shown to be safe for {}.').format(variant, metric)
    if finding.verdict == "unclear":
        return Markup('"{}" may have raised or lowered {}. {}').format(variant, metric, finding.caveat)
    if finding.verdict == "safe":
        return Markup('"{}" is safe for {}.').format(variant, metric)
    if finding.verdict == "withheld":
        return inline(f"Do not use these numbers: {CAUSES[finding.row['withheld_because']]}.")
    if finding.caveat:
        return inline(finding.caveat)
    moved = "raised" if finding.row["estimate"] > 0 else "lowered"
    template = Markup('"{}" {} {} by about {} ({}: {}).')
    return template.format(variant, moved, metric, finding.size, interval, finding.span)


def warning(results: Readout) -> tuple[str, str] | None:
    """Where verdicts are withheld: what not to use, and why."""
    causes = [row["withheld_because"] for row in results.rows if row["segment"] == OVERALL]
    if not any(causes):
        return None
    headline = "Do not use these numbers." if all(causes) else "Do not use the numbers marked withheld."
    return headline, " ".join(WITHHELD[cause] for cause in dict.fromkeys(causes) if cause)


def no_timeline(results: Readout, metric: str | None = None) -> str:
    if any(row["metric"] == metric for row in results.history):
        return "No plot over time, as fewer than two days have an estimate."
    if results.history:
        return "No plot over time, as this metric is new or its definition has changed."
    if results.experiment.output:
        return (
            "No plot over time, as this report has no earlier day with the metrics as they are now defined."
        )
    return "No plot over time, as this experiment's results are not saved from day to day."


def no_decision(results: Readout) -> str:
    if results.decisions:
        return ""
    if results.stored:
        return "No decision, as no metric was marked as primary when these final results were saved."
    return "No decision, as no metric is marked as primary."


def start(results: Readout) -> str:
    """What a unit's days are counted from."""
    return "assignment" if results.rows[0]["triggered_share"] is None else "reaching the change"


def no_enrolment(results: Readout) -> str:
    if results.experiment.strata is not None:
        return "No plot of units by day, as this analysis does not group units by the day they joined."
    if results.stored and isinstance(results.experiment.source, RawSource):
        return "No plot of units by day, as these final results were saved without it."
    return "No plot of units by day, as the data does not say when each unit joined."


def no_spans(results: Readout) -> str:
    """Empty if there are some. Only here does the page name a flag, for the reader to pass on."""
    missing = f"No plot by time since {start(results)}"
    if results.effect_by_time:
        return ""
    if not isinstance(results.experiment.source, RawSource):
        return f"{missing}, as that takes the times of single events."
    if results.effect_by_time is not None:
        return f"{missing}, as no metric can be split into two finished spans of days."
    if results.stored:
        remedy = "If the tables still hold the data, a run with --restate and --html adds it."
        return f"{missing}, as these final results were saved without it. {remedy}"
    remedy = "To get it, run with --html, or in Python with effect_by_time=True."
    return f"{missing}. {remedy} If that was done, the log says why it failed."
