"""Text from specs and data, as HTML in which it stays text and disturbs nothing around it."""

import unicodedata
from collections.abc import Sequence

from markupsafe import Markup, escape

from cuped_sql.errors import listed, without_passwords
from cuped_sql.report.text import one_line, plain

RIGHT_TO_LEFT = {"R", "AL", "AN"}


def inline(text: str) -> Markup:
    """A name that reads from right to left is isolated, or it would pull in the numbers beside it."""
    text = one_line(without_passwords(text))
    if text.isascii() or RIGHT_TO_LEFT.isdisjoint(map(unicodedata.bidirectional, text)):
        return escape(text)
    return Markup("<bdi>{}</bdi>").format(text)


def names(texts: Sequence[str]) -> Markup:
    """The first few, and a count of the rest."""
    return Markup(listed([inline(text) for text in texts]))


def code(text: str) -> Markup:
    """For where line breaks are kept, or tags are not read."""
    return escape(plain(without_passwords(text).replace("\r\n", "\n").expandtabs(4)))
