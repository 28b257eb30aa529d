"""Makes a user's text safe to show. It loads no matplotlib."""

import re

LONGEST_LABEL = 48
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """A user's text with spaces for the characters that break XML or steer a terminal."""
    return _CONTROLS.sub(" ", text)


def one_line(label: object) -> str:
    """A user's label, short enough to draw."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    if len(text) > LONGEST_LABEL:
        return f"{text[: LONGEST_LABEL // 2]}…{text[1 - LONGEST_LABEL // 2 :]}"
    return text
