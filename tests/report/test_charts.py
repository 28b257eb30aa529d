"""Figures put each value in its row, and keep their text inside the frame."""

import base64
import re
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from fairreg.report import figures
from fairreg.report.page import Section, render_page


def texts_on_a_page(figure):
    encoded = re.search(r'base64,([^"]+)', render_page("", [], [Section("", [figure])]))[1]
    svg = ElementTree.fromstring(base64.b64decode(encoded))
    return [text.text for text in svg.findall(".//{*}text")]


def estimates(labels, values):
    values = np.array(values, float)
    return pd.DataFrame({"v": values, "v_low": values - 0.1, "v_high": values + 0.3}, labels)


def test_each_row_has_its_own_label_and_interval():
    labels = ["</text><script>", "no cases", "女性 & $x$"]
    figure = figures.intervals(estimates(labels, [0.2, np.nan, 0.6]), {"v": "V"})
    assert [text for text in texts_on_a_page(figure) if text in labels] == labels
    (axes,) = figure.axes
    whiskers, dots = (line.get_xydata() for line in axes.lines)
    assert axes.yaxis_inverted() and axes.get_yticks().tolist() == [0, 1, 2]
    np.testing.assert_allclose(whiskers[[0, 1, 6, 7]], [[0.1, 0], [0.5, 0], [0.5, 2], [0.9, 2]])
    np.testing.assert_allclose(dots, [[0.2, 0], [np.nan, 1], [0.6, 2]])


@pytest.mark.parametrize("values", [[], [np.nan], [0, 0], [np.inf, 1]])
def test_data_without_a_range_still_gets_axes(values):
    figure = figures.intervals(estimates(range(len(values)), values), {"v": "V"})
    assert len(texts_on_a_page(figure)) > len(values) + 2


@pytest.mark.parametrize("label", ["F", "AMERICAN INDIAN OR ALASKA NATIVE, WOMAN", "W" * 200])
def test_no_text_is_cut_off(label):
    curves = {f"{k}{label}": ([0, 1], [0.1, 0.9]) for k in range(25)}
    for figure in (
        figures.intervals(estimates([label], [0.5]), {"v": "V"}),
        figures.roc_curves(curves),
    ):
        drawn = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
        assert (drawn.min >= 0).all() and (drawn.max <= figure.get_size_inches()).all()


def test_control_characters_and_dollars_stay_text():
    name = "$\\frac$\x01\x1b"
    figure = figures.intervals(estimates([name], [0.5]), {"v": name})
    assert "".join(texts_on_a_page(figure)).count("$\\frac$") == 2
    figure.suptitle("Mass\x01")
    with warnings.catch_warnings(action="ignore"):
        assert "Mass " in texts_on_a_page(figure)


def test_only_a_page_loads_matplotlib_and_no_audit_loads_a_slow_library(tmp_path):
    rng = np.random.default_rng(0)
    table = {"y": rng.integers(2, size=200), "p": rng.random(200), "s": ["a", "b"] * 100}
    pd.DataFrame(table).to_csv(tmp_path / "scores.csv", index=False)
    program = """
import runpy, sys, fairreg
y = [0, 1] * 20
audit = fairreg.audit(y, y_pred=y, sensitive_features=sorted(y))
repr(audit), audit.to_csv()
assert not {"matplotlib", "jinja2"} & set(sys.modules)
try:
    runpy.run_module("fairreg", run_name="__main__")
finally:
    print(*sys.modules)
"""
    arguments = ["audit", "scores.csv", "--target", "y", "--score", "p", "--sensitive", "s"]
    command = [sys.executable, "-c", program, *arguments]
    loaded = set(subprocess.check_output(command, cwd=tmp_path, text=True).split())
    assert "matplotlib" in loaded
    assert not loaded & {"matplotlib.pyplot", "scipy.stats", "scipy.optimize", "sklearn", "torch"}
