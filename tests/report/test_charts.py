"""A chart on a page puts each value where its axis says."""

import base64
import re
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from fairreg.report import figures, group_charts
from fairreg.report.chart import Chart, Panel, Series
from fairreg.report.page import Section, render_page


def on_a_page(chart):
    encoded = re.search(r'base64,([^"]+)', render_page("", [], [Section("", [chart])]))[1]
    return ElementTree.fromstring(base64.b64decode(encoded))


def labelled(svg, anchor, axis):
    texts = [t for t in svg.findall("{*}text") if t.text and t.get("text-anchor") == anchor]
    return {text.text: float(text.get(axis)) for text in texts}


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (-3, 0.25), (0.9, 1e-4), (1e6, 2500)])
def test_points_read_off_the_axes_are_the_data(offset, scale):
    x, y = offset + scale * np.random.default_rng(0).random((2, 5))
    svg = on_a_page(Chart("", [Panel("", [Series(x, y, marker="o")])], 4, 3))
    for values, anchor, axis in ((x, "middle", "x"), (y, "end", "y")):
        ticks = labelled(svg, anchor, axis)
        numbers = [float(label.replace(",", "")) for label in ticks]
        read = np.polyfit(list(ticks.values()), numbers, 1)
        places = [float(dot.get(f"c{axis}")) for dot in svg.findall("{*}circle")]
        assert np.polyval(read, places) == pytest.approx(values, abs=scale / 1000, rel=0)


def test_each_row_has_its_own_label_and_interval_on_the_page_and_in_matplotlib():
    labels = ["</text><script>", "no cases", "女性 & $x$"]
    values = {"v": [0.2, np.nan, 0.6], "v_low": [0.1, np.nan, 0.3], "v_high": [0.5, np.nan, 0.7]}
    chart = group_charts.intervals(pd.DataFrame(values, labels), {"v": "V"})
    svg = on_a_page(chart)
    rows = labelled(svg, "end", "y")
    assert list(rows) == labels
    dots = [float(dot.get("cy")) for dot in svg.findall("{*}circle")]
    assert dots == [rows[labels[0]], rows[labels[2]]] == sorted(dots)
    (whiskers,) = (p.get("d") for p in svg.findall("{*}path") if "L" in p.get("d"))
    assert re.sub(r"[\d. ]", "", whiskers) == "MLML"
    drawn = figures.draw(chart).axes[0].lines
    np.testing.assert_equal(
        drawn[0].get_xydata()[[0, 1, 6, 7]], [[0.1, 0], [0.5, 0], [0.3, 2], [0.7, 2]]
    )


@pytest.mark.parametrize("values", [[], [np.nan], [0, 0], [0.5], [np.inf, 1]])
def test_data_without_a_range_still_gets_axes(values):
    svg = on_a_page(Chart("", [Panel("", [Series(values, values, marker="o")])], 4, 3))
    assert len(labelled(svg, "middle", "x")) > 1
    assert len(svg.findall("{*}circle")) == np.isfinite(values).sum()


def test_an_audit_command_loads_none_of_the_slow_libraries(tmp_path):
    rng = np.random.default_rng(0)
    table = {"y": rng.integers(2, size=200), "p": rng.random(200), "s": ["a", "b"] * 100}
    pd.DataFrame(table).to_csv(tmp_path / "scores.csv", index=False)
    command = "-X importtime -m fairreg audit scores.csv --target y --score p --sensitive s"
    ran = subprocess.run(
        [sys.executable, *command.split()], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    loaded = {line.split()[-1] for line in ran.stderr.splitlines()}
    assert "pandas" in loaded
    assert not loaded & {"matplotlib", "scipy.stats", "scipy.optimize", "sklearn", "torch"}


def test_control_characters_and_dollars_stay_text_in_every_figure():
    name = "$\\frac$\x01\x1b"
    chart = Chart(name, [Panel(name, [Series([0], [0], labels=[name])], name, name)], 3, 3)
    drawn = figures.draw(chart)
    for figure in (chart, drawn):
        assert "".join(on_a_page(figure).itertext()).count("$\\frac$") == 4
    drawn.suptitle("Mass\x01")
    with warnings.catch_warnings(action="ignore"):
        assert "Mass " in "".join(on_a_page(drawn).itertext())
