"""Prints tables and notes. Users' labels are never read as markup or as terminal codes."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, and the marks that reverse the direction of what follows.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def say(*lines: object, file: TextIO | None = None) -> None:
    """Print each line, with its control characters spelt out."""
    for line in lines:
        print(_visible(str(line)), file=file)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> None:
    table = Table(title=title or None, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        table.add_column(Text(_visible(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_visible(cell)) for cell in row))
    # In a file or a pipe, a row stays on one line.
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_notes(notes: Iterable[str], file: TextIO | None = None) -> None:
    say(*(f"Note: {note}" for note in notes), file=file)


def operating_point(fitted: Any) -> str:
    """How a fitted model decides, as a phrase."""
    threshold, origin = (
        getattr(fitted, name, None) for name in ("threshold_", "threshold_origin_")
    )
    if threshold is None:
        return "for the most probable class" if hasattr(fitted, "threshold_") else "by its own rule"
    at = (
        f"a score of {threshold:z.3g}"
        if isinstance(threshold, float)
        else "each finding's threshold"
    )
    return f"at {at}, which was {origin}" if origin else f"at {at}"


def _visible(text: str) -> str:
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)
