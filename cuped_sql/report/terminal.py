"""Tables for a terminal. The text is the same with and without colour."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Self

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.text import Text

from cuped_sql.errors import listed
from cuped_sql.readout.table import Readout, Row, Table
from cuped_sql.report import decisions, health, plots, verdicts
from cuped_sql.report.outline import Section, omitted_metrics, outline
from cuped_sql.report.rounding import bound, number, percent
from cuped_sql.report.text import label, one_line
from cuped_sql.report.verdicts import MEANINGS, NEARLY_ALL, Finding, interval_name
from cuped_sql.spec import OVERALL

BOLD, DIM = "bold", "dim"
STYLES = {
    "better": "bold green",
    "worse": "bold red",
    "failed": "bold red",
    "safe": "cyan",
    "withheld": "bold yellow",
    "ship": "bold green",
    "do not ship": "bold red",
    "invalid": "bold yellow",
}
SEGMENT_ROWS = 300
GAP = "  "
NARROWEST = 20
WITHOUT = "no CUPED"
# Columns in the order that a narrow screen loses them.
EXTRAS = ("Units", "Lift interval", "Control")
ESSENTIALS = ("Saved", "Lift", "p", "Effect")


class Screen:
    def __init__(self, width: int, color: bool) -> None:
        self.width, self.color, self.console = width, color, Console(width=width)

    def paint(self, text: str, style: str | None) -> str:
        return Style.parse(style).render(text) if self.color and style else text

    def wrap(self, text: str, style: str | None = None, indent: int = 0, hang: int = 0) -> list[str]:
        """Lines after the first are indented `hang` more."""
        first, *rest = Text(one_line(text)).wrap(self.console, self.width - indent - hang)
        lines = [" " * indent + first.plain, *(" " * (indent + hang) + line.plain for line in rest)]
        return [self.paint(line.rstrip(), style) for line in lines]

    def items(self, texts: Iterable[str], style: str | None = None) -> list[str]:
        return [line for text in texts for line in self.wrap(text, style, hang=2)]


@dataclass(frozen=True)
class Layout:
    """A column of names, then columns of numbers by title."""

    screen: Screen
    label_width: int
    widths: Mapping[str, int]

    @classmethod
    def fitted(cls, findings: Sequence[Finding], screen: Screen) -> Self:
        rows = [*map(_cells, findings), *map(_unadjusted, findings)]
        widest = {title: max(len(row.get(title, "")) for row in rows) for title in rows[0]}
        widths = {title: max(len(title), width) for title, width in widest.items() if width}
        longest = max(indent + cell_len(name) for indent, name in map(_label, findings))
        longest = max(longest, 4 + len(WITHOUT)) if any(map(_unadjusted, findings)) else longest
        verdict = max(len("Verdict"), *(len(each.verdict) for each in findings))

        def room() -> int:
            return screen.width - sum(widths.values()) - len(GAP) * (len(widths) + 1) - verdict

        # Extras give way to the names. The others stay while they fit, as a name can take a line of its own.
        for titles, wanted in (EXTRAS, min(longest, screen.width // 4)), (ESSENTIALS, 2):
            for title in titles:
                if room() < wanted:
                    widths.pop(title, None)
        return cls(screen, max(0, min(longest, room())), widths)

    def line(self, name: str, cells: Mapping[str, str], last: str = "", indent: int = 0) -> list[str]:
        """A name too long for the space before its numbers goes above them: cut short, it could mislead."""
        numbers = (cells.get(title, "").rjust(width) for title, width in self.widths.items())
        line = GAP.join([" " * self.label_width, *numbers, last]).rstrip()
        taken = indent + cell_len(name)
        if line[: taken + len(GAP)].isspace() or not line:
            return [(" " * indent + name + line[taken:]).rstrip()]
        return [*self.screen.wrap(name, indent=indent), line]

    def entry(self, finding: Finding) -> list[str]:
        indent, name = _label(finding)
        verdict = self.screen.paint(finding.verdict, STYLES.get(finding.verdict))
        return self.line(name, _cells(finding), verdict, indent)


def render(table: Table, width: int | None = None, color: bool = False) -> str:
    """The table in lines of at most `width` cells: by default the terminal's width, or 80."""
    screen = Screen(max(NARROWEST, width or shutil.get_terminal_size().columns), color)
    return "\n".join(_results(table, screen) if isinstance(table, Readout) else _simple(table, screen))


def _results(results: Readout, screen: Screen) -> Iterator[str]:
    yield from screen.wrap(f"{results.experiment.name}: {health.scope(results)}", BOLD)
    if decided := decisions.decisions(results):
        yield ""
        for variant, state, reason in decided:
            yield from screen.items([f'"{label(variant)}": {reason}'], STYLES.get(state, BOLD))
            yield from _harms(results, variant, screen)
        yield ""
    control = results.rows[0]["control"]
    sizes = [
        f'{count:,} in "{name}"' + (" (control)" if name == control else "")
        for name, (count, _) in results.split.items()
    ]
    yield from screen.wrap(f"Split: {listed(sizes, 10)}.", hang=2)
    for check in health.checks(results):
        words = filter(None, [f"{check.name}: {check.state}.", check.detail, check.remedy])
        yield from screen.items([" ".join(words)], STYLES.get(check.state))
    yield from screen.items(f"Note: {note}" for note in health.experiment_notes(results))
    sections = outline(results, SEGMENT_ROWS)
    shown = [each for section in sections for each in section.findings]
    layout = Layout.fitted(shown, screen)
    [header] = layout.line("", {title: title for title in layout.widths}, "Verdict")
    yield from ["", screen.paint(header, DIM)]
    for section in sections:
        yield from screen.wrap(_title(section), BOLD)
        yield from _section(section, layout, screen)
    remarks = ["Saved is the share of the variance that CUPED removed."] if "Saved" in layout.widths else []
    remarks += filter(None, [omitted_metrics(results, sections), *verdicts.ground_rules(results)])
    terse = {each.verdict for each in shown if each.row["segment"] != OVERALL}
    remarks += [
        f"{word.capitalize()}: {MEANINGS[word]}." for word in ("unclear", "borderline") if word in terse
    ]
    footer = screen.items(remarks, DIM)
    footer += _notes(health.remarks([each.row for each in shown], [each.notes for each in shown]), screen)
    yield from ["", *footer] if footer else []


def _harms(results: Readout, variant: str, screen: Screen) -> Iterator[str]:
    harms = decisions.harms(results, variant)
    for harm in harms:
        text = f"{harm.metric} is worse where {harm.segment} is {listed(harm.values)}."
        yield from screen.wrap(text, STYLES["worse"], indent=2)
    if harms:
        yield from screen.wrap(decisions.NOT_BY_SEGMENT, DIM, indent=2)


def _title(section: Section) -> str:
    role = "" if section.role == "secondary" else section.role
    direction = "lower is better" if section.overall[0].row["better"] == "lower" else ""
    traits = ", ".join(filter(None, [role, section.percentile, direction]))
    return f"{section.metric} ({traits})" if traits else section.metric


def _section(section: Section, layout: Layout, screen: Screen) -> Iterator[str]:
    for each in section.overall:
        yield from layout.entry(each)
        if cells := _unadjusted(each):
            yield from (screen.paint(line, DIM) for line in layout.line(WITHOUT, cells, indent=4))
        if each.caveat and each.verdict != "withheld":
            yield from screen.wrap(each.caveat, DIM, indent=2)
        if each.has_no_time_left:
            yield from screen.wrap("The keys are end and post_days, or unfinished: include.", DIM, indent=2)
        for words in decisions.against_margin, decisions.time_needed, decisions.with_prior:
            if text := words(each):
                yield from screen.wrap(text, DIM, indent=2)
    for part in section.breakdowns:
        yield from screen.wrap(f"{part.variant} by {part.segment}. {part.heterogeneity}", indent=2)
        for each in part.shown:
            yield from layout.entry(each)
            if each.verdict == "no estimate" and each.row["status"] != "waiting":
                yield from screen.wrap(each.caveat, DIM, indent=6)
            if text := health.split_in_segment(each.row, part.split_level):
                yield from screen.wrap(text, DIM, indent=6)
        if part.omitted:
            yield from screen.wrap(part.omitted, DIM, indent=4)


def _label(finding: Finding) -> tuple[int, str]:
    """A row's indent and name."""
    row = finding.row
    indent, name = (2, row["variant"]) if row["segment"] == OVERALL else (4, row["segment_value"])
    return indent, one_line(label(name))


def _notes(remarks: Sequence[health.Remark], screen: Screen) -> list[str]:
    texts = [
        f"Note on {listed(places)}: {note}" if places else f"Note: {note}"
        for note, places in remarks[: health.MOST_NOTES]
    ]
    return screen.items(filter(None, [*texts, health.more_notes(remarks)]))


def _cells(finding: Finding) -> dict[str, str]:
    reduction = finding.row["variance_reduction"] if finding.saving else None
    return {
        "Units": f"{finding.units:,}",
        "Control": finding.value("mean_control"),
        "Effect": finding.effect,
        interval_name(finding.results): finding.effect_range,
        "Lift": finding.lift,
        "Lift interval": finding.lift_range,
        "p": finding.p_text,
        "Saved": "" if reduction is None else ">99%" if reduction > NEARLY_ALL else percent(reduction),
    }


def _unadjusted(finding: Finding) -> dict[str, str]:
    """The cells beneath an overall row, where CUPED made a difference that shows."""
    row = finding.row
    before = plots.unadjusted(finding) if row["segment"] == OVERALL else None
    if not before or abs(row["variance_reduction"]) < verdicts.NEGLIGIBLE_SAVING:
        return {}
    ends = " to ".join(bound(end, row["std_error"]) for end in (before.low, before.high))
    return {"Effect": finding.value("estimate_unadjusted", "+"), interval_name(finding.results): ends}


def _simple(table: Table, screen: Screen) -> Iterator[str]:
    """The `shown` columns. A title has up to two lines, and the first column holds the names."""
    key, *titles = table.shown
    rows = [{title: _filled(text, row) for title, text in table.shown.items()} for row in table.rows]
    header = [{title: title.rpartition("\n")[part] for title in table.shown} for part in (0, 2)]
    widths = {title: max(cell_len(row[title]) for row in header + rows) for title in table.shown}
    longest = widths.pop(key)
    room = screen.width - sum(widths.values()) - len(GAP) * len(titles)
    layout = Layout(screen, max(0, min(longest, room)), widths)
    yield from [*screen.wrap(table.experiment.name, BOLD), ""]
    for row in header:
        yield from (screen.paint(line, DIM) for line in layout.line(row[key], row) if line)
    for row in rows:
        yield from layout.line(row[key], row)
    notes = _notes(health.remarks(table.rows, table.notes, skip=()), screen)
    yield from ["", *notes] if notes else []


def _filled(template: str, row: Row) -> str:
    """Empty if a value is missing. A float with no format of its own gets three digits."""
    specs = {name: spec for _, name, spec, _ in Formatter().parse(template) if name}
    if any(row[name] is None for name in specs):
        return ""
    rounded = {name: number(row[name]) for name in specs if isinstance(row[name], float) and not specs[name]}
    return one_line(template.format_map(row | rounded))
