"""The page speaks to someone who has not seen the spec."""

import re
from string import Formatter

import pytest

from cuped_sql.notes import ON_A_ROW, ON_THE_EXPERIMENT, SENTENCES, Note
from cuped_sql.report import wording
from tests.report.made import failed, results, row
from tests.report.test_verdicts import page_text

JARGON = re.compile(r"\w_\w|NULL|collinear|covariate|strat(a|um)|allocation|winsoriz|\bcr[12]\b|\blin\b|--")


def example(code):
    fields = {name: spec for _, name, spec, _ in Formatter().parse(SENTENCES[code]) if name}
    return Note(code, **{name: 3 if spec else "x" for name, spec in fields.items()})


@pytest.mark.parametrize("code", ON_THE_EXPERIMENT | ON_A_ROW)
def test_no_note_uses_the_specs_words(code):
    assert not JARGON.search(page_text(results(row(), notes=[example(code)])))


@pytest.mark.parametrize("code", wording.NOTES)
def test_each_wording_fits_its_notes_values(code):
    assert "<span" not in wording.note(example(code))


@pytest.mark.parametrize(
    "first",
    [
        row(srm_p_value=0.0, balance_p_value=0.0),
        failed("too_few_units", notes=[Note("open_windows", units=9)]),
    ],
)
def test_nor_does_a_failure(first):
    assert not JARGON.search(page_text(results(first)))


def test_a_note_with_no_wording_keeps_its_sentence():
    assert "Note: 1 < 2" in page_text(results(row(), notes=[Note("uncoded", text="1 < 2")]))


def test_a_password_in_a_note_or_a_name_is_masked():
    url = "postgresql://ann:hunter2@db/x"
    assert "hunter2" not in results(row(variant=url), notes=[Note("uncoded", text=url)]).to_html()
