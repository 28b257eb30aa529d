"""One self-contained HTML page: findings first, then sections of text, tables and figures."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import jinja2
import pandas as pd

from fairreg.report.tables import Destination, as_text, save
from fairreg.report.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Block: TypeAlias = "str | tuple[str, ...] | pd.DataFrame | Figure"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fairreg.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it.

    Parameters
    ----------
    title : str
    blocks : sequence of str, tuple of str, DataFrame or Figure
        A string is a paragraph of plain text, and a tuple a list. A figure's label
        (``Figure.set_label``) is its alternative text.
    """

    title: str
    blocks: Sequence[Block]


def render_page(
    title: str,
    findings: Sequence[str],
    sections: Sequence[Section],
    path: Destination | None = None,
    *,
    facts: Mapping[str, str] | None = None,
    alerts: Sequence[str] = (),
) -> str:
    """Return a page that needs no script and no other file, and write it to `path` if given.

    Above the findings stand the `facts` about their subject, and `alerts` about what voids them.
    """
    top = {"title": title, "findings": findings, "facts": facts, "alerts": alerts}
    return save(_render("page.html", top, sections), path)


def render_fragment(
    title: str,
    findings: Sequence[str],
    sections: Sequence[Section],
    *,
    facts: Mapping[str, str] | None = None,
    alerts: Sequence[str] = (),
) -> str:
    """Return the same content without the page and its styles, for a notebook's output cell."""
    top = {"title": title, "findings": findings, "facts": facts, "alerts": alerts}
    return _render("content.html", top, sections)


def _render(template: str, top: Mapping[str, Any], sections: Sequence[Section]) -> str:
    prepared = [(s.title, [_prepare(block, s.title) for block in s.blocks]) for s in sections]
    return printable(_TEMPLATES.get_template(template).render(**top, sections=prepared))


def _prepare(block: Block, heading: str) -> dict[str, Any]:
    if isinstance(block, pd.DataFrame):
        header, rows, numeric = as_text(block)
        return {"kind": "table", "header": header, "rows": rows, "numeric": numeric}
    if isinstance(block, tuple):
        return {"kind": "list", "entries": block}
    if isinstance(block, str):
        return {"kind": "text", "text": block}
    svg = base64.b64encode(printable(_figure_as_svg(block)).encode()).decode()
    return {"kind": "figure", "svg": svg, "alt": str(block.get_label() or heading)}


def _figure_as_svg(figure: "Figure") -> str:
    import matplotlib

    buffer = io.StringIO()
    # The browser sets the text, so scripts that matplotlib's font lacks still show. The fixed
    # salt and the absent date make the same figure give the same bytes.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fairreg"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
