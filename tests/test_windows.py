"""Paths as Windows writes them, and text for a log in its encoding, cp1252."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fairreg
from fairreg.cli import main
from fairreg.data.inputs import as_inputs
from scored import patients

FORMS = {
    "list": list,
    "column": pd.Series,
    "table": lambda paths: pd.DataFrame({"path": paths}),
    "Path objects": lambda paths: [Path(path) for path in paths],
    "pairs": lambda paths: [(path, 1) for path in paths],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize(("name", "kind"), [("a.png", "images"), ("series", "volumes")])
def test_backslashes_lead_to_the_same_files(tmp_path, monkeypatch, form, quote, name, kind):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans" / "series").mkdir(parents=True)
    Image.new("L", (8, 8)).save(tmp_path / "scans" / "a.png")
    inputs = as_inputs(FORMS[form]([f"{quote}scans\\{name}{quote}"] * 2))
    assert (inputs.kind, list(map(str, inputs.rows))) == (kind, [f"scans{os.sep}{name}"] * 2)


@pytest.mark.skipif(os.name == "nt", reason="There, the drive may exist.")
@pytest.mark.parametrize("path", [r"D:\scans\7", "D:/scans/7", r"\\archive\scans\7"])
def test_folders_on_a_drive_that_is_not_here_are_no_categories(path):
    with pytest.raises(fairreg.InputError, match="no Windows drives"):
        as_inputs(pd.DataFrame({"path": [path] * 2}))


def test_categories_with_backslashes_stay_a_table():
    values = ["ORIGINAL\\PRIMARY", "\\N", "\\", "A:1"]
    assert as_inputs(pd.DataFrame({"type": values})).rows["type"].tolist() == values


def test_results_can_be_printed_to_a_windows_log():
    rows = patients(1500)
    years = np.random.default_rng(0).uniform(20, 90, len(rows))
    worse = np.where(years < 40, rows.p / 20, rows.p)
    groups = {"sensitive_features": rows[["sex", "age"]]}
    subgroups = fairreg.find_subgroups(rows.y, worse, candidates={"years": years})
    assert "years <= " in repr(subgroups)
    for result in (
        subgroups,
        fairreg.audit(rows.y, worse, **groups),
        fairreg.audit_pair(rows.y, worse, rows.p, **groups),
    ):
        assert repr(result).encode("cp1252", "replace").decode("cp1252") == repr(result)


@pytest.mark.parametrize("flags", [[], ["--help"]])
def test_a_command_spells_out_what_a_windows_log_lacks(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fairreg.auditing.Audit.sections", lambda self: iter([]))
    patients(300).replace({"M": "男", "F": "女"}).to_csv("t.csv", index=False)
    log = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", log)
    command = ["audit", "t.csv", "--target", "y", "--score", "p", "--sensitive", "sex"]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--resamples", "20", *flags])
    printed = log.buffer.getvalue().decode("cp1252")
    escaped = {word[:5] for word in printed.split("\\")[1:]}
    assert escaped == (set() if flags else {"u7537", "u5973"})
