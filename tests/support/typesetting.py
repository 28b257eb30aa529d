"""Compiles LaTeX, and reads PDF files as a publisher would."""

import shutil
import subprocess

import pytest

needs_latex = pytest.mark.skipif(
    not all(map(shutil.which, ["pdflatex", "pdftotext", "pdffonts"])),
    reason="needs pdflatex and poppler-utils",
)


def _output(*command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace")


def compiled(source):
    """The text of the PDF, if nothing is missing or runs off the page."""
    _output("pdflatex", "-halt-on-error", "-no-shell-escape", source.name, folder=source.parent)
    log = source.with_suffix(".log").read_text(errors="replace")
    for fault in ("Overfull \\hbox", "Float too large", "Missing character"):
        assert fault not in log, log[log.index(fault) :][:500]
    return _output("pdftotext", "-layout", source.with_suffix(".pdf"), "-")


def article(folder, body, preamble=r"\usepackage[textwidth=6.5in]{geometry}"):
    """Two columns. By default graphicx is absent, so that no table can shrink to fit."""
    source = folder / "article.tex"
    opening = rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs}}{preamble}"
    source.write_text(f"{opening}\n\\begin{{document}}\n{body}\n\\end{{document}}\n", "utf-8")
    return compiled(source)


def font_types(pdf):
    heading, _, *fonts = _output("pdffonts", pdf).splitlines()
    return {font[heading.index("type") : heading.index("encoding")].strip() for font in fonts}
