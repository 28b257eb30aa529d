"""Tables, figures and pages keep users' labels as text."""

import io
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from sklearn.metrics import roc_auc_score

from fairreg import audit, audit_pair
from fairreg.report import figures, tables
from fairreg.report.page import Section, render_page
from fairreg.report.statements import phrases
from fairreg.report.statements.audit_changes import Change, ErrorsChange, MetricChange

SCRIPT = "<script>document.title='run'</script>"
LABELS = [SCRIPT, "=1+1", "_hidden", r"$\nonsense{$", "女性"]


@pytest.fixture(scope="module")
def found():
    rng = np.random.default_rng(0)
    y, group = rng.integers(2, size=1000), rng.choice(LABELS, 1000)
    score = (rng.random(1000) + y * (group != SCRIPT)) / 2
    return audit(y, score, sensitive_features={"<b>origin</b>": group})


def test_a_figure_that_rounds_to_zero_has_no_sign():
    assert tables.as_text(pd.DataFrame({"x": [-1e-9, -0.001]}))[1] == [["0.000"], ["-0.001"]]
    assert tables.with_interval(-1e-9, -0.1, -0.0) == "0.000 [-0.100, 0.000]"
    assert phrases.number(-0.0) == "0"
    change = Change(-1e-9, -2e-9, -0.6, -1e-9, clear=True)
    said = str(MetricChange("sex", "auc", change))
    assert "from 0.000 to 0.000 (change 0.000, 95% interval -0.600 to 0.000)" in said
    falling = change._replace(before=2, after=2 - 1e-9)
    assert "(change 0, 95% interval -1 to 0)" in str(ErrorsChange(None, falling, falling, "rows"))


def test_the_page_of_a_tiny_change_shows_no_signed_zero(monkeypatch):
    monkeypatch.setattr("fairreg.report.page._figure_as_svg", lambda figure: "<svg/>")
    rng = np.random.default_rng(0)
    y, group = rng.integers(2, size=(2, 4000))
    score = (rng.random(4000) + 0.3 * y) / 1.3
    nudged = (score + rng.normal(0, 1e-4, 4000)).clip(0, 1)
    pair = audit_pair(y, score, nudged, sensitive_features=group, n_boot=20)
    assert pair.results["value"].between(-0.0004, 0, inclusive="neither").any()
    assert not re.findall(r"[-+]0(?:\.0+)?(?![.\d]*\d)", pair.to_html().partition("<h1")[2])


def test_an_attribute_may_be_named_intersection(monkeypatch):
    monkeypatch.setattr("fairreg.report.page._figure_as_svg", lambda figure: "<svg/>")
    y, sex, other = np.random.default_rng(0).integers(2, size=(3, 200))
    who = {"sex": sex, "intersection": other}
    page = audit(y, np.linspace(0, 1, 200), sensitive_features=who, n_boot=20).to_html()
    assert "<td>intersection</td>" in page and "<td>joint</td>" in page


def test_csv_defuses_formulas_and_keeps_numbers():
    labels = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\tx", "-1", "a,b"]
    table = pd.DataFrame({"=value": -1 / 3, "n": -2}, pd.Index(labels, name="group"))
    read = pd.read_csv(io.StringIO(tables.to_csv(table)))
    assert read.columns.tolist() == ["group", "'=value", "n"]
    assert read["group"].tolist() == [f"'{label}" for label in labels[:6]] + labels[6:]
    assert read.iloc[0, 1:].tolist() == [-1 / 3, -2]


def test_markdown_and_latex_escape_markup():
    table = pd.DataFrame({"group": ["[a|b] <i>\n\\input{x} 5% $"], "p_value": [-0.25], "n": np.nan})
    assert tables.to_markdown(table).splitlines() == [
        "| group | p_value | n |",
        "| --- | ---: | ---: |",
        r"| \[a\|b\] \<i\> \\input{x} 5% \$ | -0.250 |  |",
    ]
    assert tables.to_latex(table).splitlines()[2:5] == [
        r"group & p\_value & n \\",
        r"\midrule",
        r"{[}a\textbar{}b] \textless{}i\textgreater{} \textbackslash{}input\{x\} 5\% \$"
        r" & -0.250 &  \\",
    ]


def test_roc_curve_encloses_the_auc_with_ties():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=5000)
    for score in (rng.normal(y), rng.normal(y).round()):
        figure = figures.roc_curves({"_both": (y, score), "one class": ([1, 1], [0.2, 0.3])})
        fpr, tpr = figure.axes[0].lines[-1].get_data()
        assert np.trapezoid(tpr, fpr) == pytest.approx(roc_auc_score(y, score), abs=0.001)
        assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_both"]


def test_calibration_curve_shows_each_bins_share():
    score = np.repeat([0.2, 0.9], 100)
    y = np.r_[np.arange(100) < 30, np.arange(100) < 60]
    line = figures.calibration_curves({"all": (y, score)}).axes[0].lines[-1]
    np.testing.assert_allclose(line.get_xydata(), [[0.2, 0.3], [0.9, 0.6]])


def test_page_escapes_all_text_and_repeats_byte_for_byte():
    def page():
        figure = figures.roc_curves({SCRIPT: ([0, 1], [0.1, 0.9])})
        figure.set_label(f'">{SCRIPT}')
        blocks = [SCRIPT, pd.DataFrame({SCRIPT: [SCRIPT]}), figure]
        return render_page(SCRIPT, [SCRIPT], [Section(SCRIPT, blocks)])

    html = page()
    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 8
    assert html == page()


def test_audit_exports_one_row_for_each_attribute_and_metric(found, tmp_path):
    found.to_csv(tmp_path / "new" / "results.csv")
    read = pd.read_csv(tmp_path / "new" / "results.csv", index_col=["attribute", "metric"])
    assert read.index.is_unique
    assert len(read) == 10
    np.testing.assert_allclose(read["value"], found.results["value"])
    assert r"\textless{}b\textgreater{}origin" in found.to_latex()
    assert r"\<b\>origin" in found.to_markdown()
    assert "&lt;b&gt;origin" in found._repr_html_()


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = [
        "headless",
        "no-first-run",
        "window-size=1100,900",
        f"user-data-dir={tmp_path / 'user'}",
    ]
    unwanted = ["gpu", "quic", "background-networking", "component-update", "sync"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("no-sandbox")  # Chromium does not start as root without it.
    for flag in flags + [f"disable-{feature}" for feature in unwanted]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, Service(driver)) as session:
        yield session


def test_audit_page_in_a_browser(found, browser, tmp_path):
    found.to_html(tmp_path / "audit.html")
    browser.get((tmp_path / "audit.html").as_uri())

    def each(selector, expression):
        query = f"return [...document.querySelectorAll('{selector}')].map(e => {expression})"
        return browser.execute_script(query)

    assert browser.title == "Fairness audit"
    assert each("li", "e.textContent") == found.findings()[:-1]  # The last is the list of facts.
    assert each(".findings", "e.getBoundingClientRect().bottom")[-1] < 700
    assert set(LABELS) <= set(each("td", "e.textContent"))
    assert each("script, b", "e.tagName") == []
    assert each("img", "e.naturalWidth > 300") == [True] * 7
    assert all(each("[src], [href]", "(e.src || e.href).startsWith(`data:`)"))
    assert all(each("html, .table", "e.scrollWidth <= e.clientWidth"))


def test_no_control_character_reaches_a_page_a_table_or_the_terminal():
    y, group = [0, 1] * 20, ["F\x1b[2J\x00"] * 20 + ["M"] * 20
    found = audit(y, y_pred=[0] * 20 + y[:20], sensitive_features=group, n_boot=50)
    for text in (found.to_html(), found.to_markdown(), found.to_latex(), repr(found)):
        assert "2J" in text and not {"\x1b", "\x00"} & set(text)


def test_a_tsv_file_gets_tabs(tmp_path):
    table = pd.DataFrame({"a": ["x,y"], "b": [1.5]})
    tables.to_csv(table, tmp_path / "t.tsv.gz")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.tsv.gz", sep="\t"), table)
