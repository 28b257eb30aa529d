"""Captioned LaTeX tables that fit a page, and text that stays text under pdfLaTeX.

The tables need booktabs. With graphicx, they also shrink to a page that is narrower than usual.
"""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

# The text of a two-column page, in points across and in lines down, with room for a caption.
PAGE_WIDTH, PAGE_LINES = 468, 48
COLUMN_WIDTH = 240  # One of its columns, in a journal's page of seven inches.
# In points, at \footnotesize: a digit, and the space between two columns.
LETTER, BETWEEN_COLUMNS = 4.25, 8
# A longer label or heading is wrapped.
LABEL_LETTERS, HEADING_LETTERS = 26, 13
NARROW_LABEL_LETTERS, COLUMN_LABEL_LETTERS = 14, 11  # Where the columns need the room.
BETTER, WORSE = "better", "worse"

_SHRUNK = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_OPENING = r"""\documentclass[twocolumn]{article}
\usepackage{booktabs,graphicx}
\usepackage[textwidth=7in,textheight=9in,columnsep=0.25in]{geometry}
\extrafloats{200}
\begin{document}
\sloppy
"""
# LaTeX floats no wide table on to the page where it is given, so this sets one above the columns.
_HEADPIECE = r"""\twocolumn[{\renewenvironment{table*}[1][]
{\expandafter\def\csname @captype\endcsname{table}}{\par\bigskip}
"""
_MATH = {
    "≥": r"\geq", "≤": r"\leq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "°": r"^\circ",
    "\N{MULTIPLICATION SIGN}": r"\times", "\N{MINUS SIGN}": "-", "\N{MICRO SIGN}": r"\mu",
    "·": r"\cdot", "∞": r"\infty", "→": r"\rightarrow", "←": r"\leftarrow", "↑": r"\uparrow",
    "↓": r"\downarrow", "†": r"\dagger", "‡": r"\ddagger", "²": "^2", "³": "^3", "λ": r"\lambda",
    "Λ": r"\Lambda",
}  # fmt: skip
_GREEK = "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u",
    "\u0307": ".", "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d",
    "\u0327": "c",
}  # fmt: skip
# What LaTeX sets in its default font encoding, and the letters that it has only in T1.
_KNOWN = re.compile(r"[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿŁłŒœ\u0131\u2013\u2014\u2018\u2019“”…]")
_ONLY_IN_T1 = "ĄąĘęĮįŲųÐðÞþĐđŊŋ«»„"
_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    # These could be read as options of the line break before a row, or join into another sign.
    | {character: f"{{{character}}}" for character in "[*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
    | {sign: f"${command}$" for sign, command in _MATH.items()}
    | {letter: rf"{{\fontencoding{{T1}}\selectfont {letter}}}" for letter in _ONLY_IN_T1}
)


def escape(text: str) -> str:
    """Any text as one line of LaTeX.

    pdfLaTeX shows a character that its fonts lack, such as a Chinese one, by its code point.
    """
    words = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", text))
    return re.sub("-(?=-)", "-{}", "".join(map(_character, " ".join(words.split()))))


def _character(character: str) -> str:
    if character in _ESCAPES or _KNOWN.match(character):
        return _ESCAPES.get(character, character)
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1]
        return f"$\\{name.title() if character.isupper() else name.lower()}$"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if marks and letter.isascii() and set(marks) <= _ACCENTS.keys():
        for mark in marks:
            letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
        return letter
    # Only XeLaTeX and LuaLaTeX define \Umathchar.
    return rf"\ifdefined\Umathchar {character}\else{{[}}U+{ord(character):04X}]\fi{{}}"


@dataclass(frozen=True)
class Cell:
    """A figure, its `spread` in smaller type, and whether it is clearly `BETTER` or `WORSE`."""

    value: str = "--"
    spread: str = ""
    verdict: str | None = None

    def lines(self, *, stacked: bool) -> list[str]:
        """The spread stands beside the figure or, if `stacked`, below it."""
        value, spread = (_signs(text) for text in (self.value, self.spread))
        marked = {BETTER: rf"\textbf{{{value}}}", WORSE: rf"{value}\rlap{{$^\dagger$}}"}
        lines = [marked.get(self.verdict or "", value), spread and rf"{{\scriptsize {spread}}}"]
        return lines if stacked else [(r"\ \ " if self.verdict == WORSE else " ").join(lines)]

    def letters(self, *, stacked: bool) -> float:
        """Its width in digits, of which punctuation takes less."""
        value, spread = (
            sum(0.62 if c in ".,[]() " else 1.6 if c in "+-±" else 1 for c in text)
            for text in (self.value, self.spread)
        )
        value, spread = 1.15 * value if self.verdict else value, 0.94 * spread
        return max(value + 1, spread) if stacked else value + 1 + spread


@dataclass(frozen=True)
class Column:
    """Neighbours with one `group` stand under it."""

    group: str
    heading: str
    cells: Sequence[Cell]

    def width(self, *, stacked: bool) -> float:
        headings = (1.15 * len(line) for line in _wrapped(self.heading, HEADING_LETTERS))
        cells = (cell.letters(stacked=stacked) for cell in self.cells)
        return LETTER * max(*headings, *cells) + BETWEEN_COLUMNS


@dataclass(frozen=True)
class Panel:
    """One block of a table: a label for each row under the `heading`, and the columns."""

    heading: str
    labels: Sequence[str]
    columns: Sequence[Column]
    label_letters: int = LABEL_LETTERS
    width: float = PAGE_WIDTH

    def without(self, row: int) -> "Panel":
        columns = [replace(c, cells=[*c.cells[:row], *c.cells[row + 1 :]]) for c in self.columns]
        return Panel(self.heading, [*self.labels[:row], *self.labels[row + 1 :]], columns)

    @property
    def room(self) -> float:
        """The points that the labels leave for the columns."""
        lines = (_wrapped(label, self.label_letters) for label in (self.heading, *self.labels))
        longest = max(len(line) + 2 * bool(k) for each in lines for k, line in enumerate(each))
        return self.width - 1.15 * LETTER * longest

    def fits(self, *, stacked: bool) -> bool:
        return sum(column.width(stacked=stacked) for column in self.columns) <= self.room

    def in_column(self) -> "Panel":
        """For one column of the page, with its labels wrapped if the figures need the room."""
        panel = replace(self, width=COLUMN_WIDTH)
        if panel.fits(stacked=True):
            return panel
        return replace(panel, label_letters=COLUMN_LABEL_LETTERS)


def table(panels: Sequence[Panel], caption: str, label: str, *, wide: bool | None = None) -> str:
    """The panels under one caption, as many floats as they need. All text is escaped here.

    A `wide` table spans both columns. By default, only one that does not fit into a column is.
    """
    if wide is None:
        wide = not all(panel.in_column().fits(stacked=True) for panel in panels)
    panels = panels if wide else [panel.in_column() for panel in panels]
    stacked = not all(panel.fits(stacked=False) for panel in panels)
    floats: list[list[str]] = [[]]
    free = PAGE_LINES
    for panel in (part for whole in panels for part in _narrowed(whole, stacked)):
        for tabular, n_lines in _tabulars(panel, stacked):
            if n_lines > free and floats[-1]:
                floats, free = [*floats, []], PAGE_LINES
            floats[-1].append(tabular)
            free -= n_lines
    first = rf"\caption{{{escape(caption)}}}\label{{{label}}}"
    further = itertools.repeat(r"\addtocounter{table}{-1}\caption[]{(continued)}")
    each = zip(itertools.chain([first], further), floats, strict=False)
    return "\n".join(_float("table*" if wide else "table", *parts) for parts in each)


def document(paragraph: str, tables: Sequence[str], figures: dict[str, str]) -> str:
    """A two-column article with a paragraph, tables, and each figure's file and caption."""
    floats = [
        f"\\begin{{figure*}}[tp]\n\\centering\n{_SHRUNK}{{\\includegraphics{{{file}}}}}\n"
        f"\\caption{{{escape(caption)}}}\n\\end{{figure*}}\n"
        for file, caption in figures.items()
    ]
    opening, (first, *others) = _OPENING, tables
    if first.count(r"\begin{table*}") == 1 and first.count("\\\\") <= PAGE_LINES / 2:
        opening, tables = f"{opening}{_HEADPIECE}{first}}}]\n", others
    text = f"{opening}\\section*{{Methods}}\n{escape(paragraph)}\n"
    return "\n".join([text, *tables, *floats, "\\end{document}\n"])


def _float(environment: str, caption: str, tabulars: Sequence[str]) -> str:
    lines = [
        rf"\begin{{{environment}}}[{'tp' if environment == 'table*' else 'htp'}]",
        r"\centering",
        caption,
        r"\medskip\footnotesize\frenchspacing\setlength{\tabcolsep}{4pt}",
        r"\providecommand{\resizebox}[3]{#3}% Without graphicx, nothing shrinks.",
        "\n\\par\\medskip\n".join(tabulars),
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _narrowed(panel: Panel, stacked: bool) -> Iterator[Panel]:
    """Move the columns that do not fit to further panels, keeping a group together if it fits."""

    def width(columns: Sequence[Column]) -> float:
        return sum(column.width(stacked=stacked) for column in columns)

    if not panel.fits(stacked=stacked):
        panel = replace(panel, label_letters=min(panel.label_letters, NARROW_LABEL_LETTERS))
    groups = [list(own) for _, own in itertools.groupby(panel.columns, lambda c: c.group)]
    units = [u for g in groups for u in ([g] if width(g) <= panel.room else [[c] for c in g])]
    # The panels are about equally wide, so that the last is not one lonely column.
    even = width(panel.columns) / -(-width(panel.columns) // panel.room)
    kept: list[Column] = []
    for unit in units:
        if kept and (width(kept + unit) > panel.room or width(kept) >= even):
            yield replace(panel, columns=kept)
            kept = []
        kept += unit
    yield replace(panel, columns=kept)


def _tabulars(panel: Panel, stacked: bool) -> Iterator[tuple[str, int]]:
    """The panel's rows, a page at a time, and the lines that each takes."""
    header, pages = _header(panel, stacked), [list[str]()]
    for k, label in enumerate(panel.labels):
        cells = [column.cells[k].lines(stacked=stacked) for column in panel.columns]
        first, *rest = map(escape, _wrapped(label, panel.label_letters))
        row = _lines([[first, *(rf"\quad {line}" for line in rest)], *cells])
        if len(header) + len(pages[-1]) + len(row) > PAGE_LINES and pages[-1]:
            pages.append([])
        if len(row) > 1 and pages[-1]:
            pages[-1][-1] += r" \addlinespace[2pt]"
        pages[-1] += row
    for rows in pages:
        lines = [
            _SHRUNK + "{%",
            rf"\begin{{tabular}}{{@{{}}l{'c' * len(panel.columns)}@{{}}}}",
            *(r"\toprule", *header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}"),
        ]
        yield "\n".join(lines), len(header) + len(rows) + 2


def _header(panel: Panel, stacked: bool) -> list[str]:
    spans, rules, start = [[""]], "", 2
    for group, own in itertools.groupby(panel.columns, lambda column: column.group):
        widths = [column.width(stacked=stacked) for column in own]
        letters = max(6, int(sum(widths) / LETTER / 1.15))
        spanning = rf"\multicolumn{{{len(widths)}}}{{c}}"
        spans.append([f"{spanning}{{{escape(line)}}}" for line in ["", *_wrapped(group, letters)]])
        rules += rf"\cmidrule(lr){{{start}-{start + len(widths) - 1}}}" if group else ""
        start += len(widths)
    headings = [
        _wrapped(panel.heading, panel.label_letters),
        *(_wrapped(column.heading, HEADING_LETTERS) for column in panel.columns),
    ]
    names = _lines(_at_the_bottom([["", *map(escape, lines)] for lines in headings]))
    return [*_lines(_at_the_bottom(spans)), rules, *names] if rules else names


def _at_the_bottom(cells: Sequence[Sequence[str]]) -> list[list[str]]:
    """Make the cells equally tall. The first line of each is what fills it up."""
    tallest = max(map(len, cells))
    return [[blank] * (tallest - 1 - len(lines)) + lines for blank, *lines in cells]


def _lines(cells: Sequence[Sequence[str]]) -> list[str]:
    lines = itertools.zip_longest(*cells, fillvalue="")
    return [" & ".join(line) + r" \\" for line in lines if any(line)]


def _wrapped(text: str, letters: int) -> list[str]:
    """Only a word that is longer than a label may be is cut."""
    longest = min(max(map(len, text.split(" "))), LABEL_LETTERS)
    return textwrap.wrap(text, max(letters, longest)) or [""]


def _signs(number: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", number).replace("±", r"$\pm$")
