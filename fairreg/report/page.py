"""One self-contained HTML page: findings first, then sections of text, tables and figures.

Jinja and matplotlib are loaded only once a page is made.
"""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from fairreg.report.tables import Destination, as_text, printable, save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Block: TypeAlias = "str | Sequence[object] | pd.DataFrame | Figure"


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it.

    A string is a paragraph of plain text, and another sequence is a list of sentences. Empty ones
    are left out, and so is a section with nothing else. A figure's label is its alternative text.
    """

    title: str
    blocks: Sequence[Block]


def render_page(
    title: str,
    findings: Sequence[str],
    sections: Iterable[Section],
    path: Destination | None = None,
    *,
    facts: Mapping[str, str | None] | None = None,
    alerts: Sequence[str] = (),
    notebook: bool = False,
) -> str:
    """Return a page that needs no script and no other file, and write it to `path` if given.

    Above the findings stand the `facts` about their subject, and `alerts` about what voids them.
    A `notebook` gets the first two sections, without the page around them and its styles.
    """
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fairreg.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filled = ((each.title, blocks) for each in sections if (blocks := _prepare(each)))
    shown = list(islice(filled, 2 if notebook else None))
    template = templates.get_template("content.html" if notebook else "page.html")
    page = template.render(title=title, findings=findings, facts=facts, alerts=alerts, shown=shown)
    return save(printable(page), path)


def _prepare(section: Section) -> list[tuple[str, Any]]:
    """Each block's kind, and its content as the template takes it."""
    blocks: list[tuple[str, Any]] = []
    for block in section.blocks:
        if isinstance(block, pd.DataFrame):
            blocks.append(("table", as_text(block)))
        elif not isinstance(block, Sequence):
            svg = base64.b64encode(printable(_figure_as_svg(block)).encode()).decode()
            blocks.append(("figure", {"svg": svg, "alt": block.get_label() or section.title}))
        elif block:
            blocks.append(("text" if isinstance(block, str) else "list", block))
    return blocks


def _figure_as_svg(figure: "Figure") -> str:
    import matplotlib

    buffer = io.StringIO()
    # The browser sets the text, so scripts that matplotlib's font lacks still show. The fixed
    # salt and the absent date make the same figure give the same bytes.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "fairreg"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
