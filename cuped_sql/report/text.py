"""Text from the data, made safe to show."""

import re

# Control characters but the newline, the marks that reorder text, and surrogates, which no encoding takes.
CONTROLS = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def plain(text: str) -> str:
    """The text with each control code written out, as Python would escape it. Newlines are kept."""
    return CONTROLS.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """As `plain`, with newlines written out too, so that a name cannot pose as a row of its own."""
    return plain(text).replace("\n", "\\n")


def label(name: str) -> str:
    """A value from the data, with a word in place of one that could not be seen."""
    if name.strip():
        return name
    return "(blank)" if name else "(empty)"
