"""LaTeX keeps text as text and fits the page, and PDF files have the fonts that publishers take."""

import subprocess
import unicodedata

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages

from fairreg.report import figures, latex, representations
from fairreg.report.latex import Cell, Column, Panel
from typesetting import article, font_types, needs_latex

pytestmark = needs_latex
SHOWN = ["50% & up", "<40", "≥65 ≤90", "#1 {x}", r"\input{x}", "[a] *b", "a--b", "x|y", "São Tomé"]


def test_users_text_is_printed_as_it_was_typed(tmp_path):
    labels = [
        *SHOWN,
        "skin_type",
        "Łódź Čech",
        "女性",
        "Nguyễn",
        "Þór Wałęsa",
        "µ ±1° λΩ",
        'a\n\n"b"\0',
    ]
    columns = [Column(labels[0], label, [Cell("-0.5")] * len(labels)) for label in labels[1:4]]
    table = latex.table([Panel("[who]", labels, columns)], " ".join(labels), "tab:all")
    text = unicodedata.normalize("NFC", article(tmp_path, table))
    for label in [*SHOWN, "[U+5973][U+6027]"]:
        assert label in text
    assert text.count("\N{MINUS SIGN}0.5") == 3 * len(labels)
    assert latex.escape("a_b") == r"a\_b"


def test_every_character_of_the_latin_and_greek_blocks_compiles(tmp_path):
    codes = [*range(0x400), *range(0x1E00, 0x1F00), *range(0x2000, 0x2070), *range(0x2190, 0x2270)]
    assert "≥" in article(tmp_path, "\n\n".join(latex.escape(chr(code)) for code in codes))


@pytest.mark.parametrize("name", ["F", "American Indian or Alaska Native, over 65 " * 2])
def test_a_table_too_large_for_a_page_continues_and_loses_nothing(name, tmp_path):
    values = np.arange(30 * 14).reshape(14, 30) + 1000
    columns = [
        Column(
            f"{name}{k // 2}", name, [Cell(f"0.{v}", "[0.100, 0.900]", latex.BETTER) for v in own]
        )
        for k, own in enumerate(values)
    ]
    table = latex.table([Panel("Method", [f"{name}{k}" for k in range(30)], columns)], "All", "a")
    text = article(tmp_path, table)
    assert all(text.count(f"0.{value}") == 1 for value in values.flat)
    assert "Table 1: (continued)" in text and "Table 2" not in text
    narrow = r"\usepackage{graphicx}\usepackage[textwidth=12.2cm]{geometry}"
    assert "0.1000" in article(tmp_path, table, narrow)


def test_a_table_in_one_column_stays_inside_it(tmp_path):
    cells = [Cell("-0.123", "[-0.234, -0.012]", latex.WORSE)] * 2
    panel = Panel("Method", ["ERM", "Score repair"], [Column("", "Gap", cells)] * 7)
    table = latex.table([panel], "All", "a", wide=False)
    text = article(tmp_path, table, r"\usepackage[textwidth=6.875in]{geometry}")
    assert "table*" not in table and text.count("0.123") == 14


def test_each_kind_of_figure_embeds_truetype_and_leaves_the_settings_alone(tmp_path):
    roc = figures.roc_curves({"≥65": ([0, 1], [0.1, 0.9])})
    grid = figures.gap_map([("Mass", "", False)], ["sex"], [[("0.1", "")]])
    maps = representations.heat_maps(np.zeros((1, 4, 4, 3)), np.zeros((1, 4, 4)))
    maps.suptitle("The user's title")
    for figure in (roc, grid, maps):
        figure.savefig(tmp_path / "figure.pdf")
        assert font_types(tmp_path / "figure.pdf") == {"CID TrueType"}
    roc.savefig(tmp_path / "figure.eps")
    assert b"/FontType 3" not in (tmp_path / "figure.eps").read_bytes()
    assert matplotlib.rcParams["pdf.fonttype"] == 3

    with PdfPages(tmp_path / "pages.pdf") as pages:
        pages.savefig(roc)
    assert b"ROC curves" in subprocess.check_output(["pdftotext", tmp_path / "pages.pdf", "-"])
