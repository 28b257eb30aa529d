import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg.benchmark.local_labels import draw
from fairreg.data.rows import check_rows
from sites import erm, hospital

PARTS = {"home": hospital(900, 0), "away": hospital(700, 1, away=True), "small": hospital(210, 2)}
X, y, S = (
    pd.concat([getattr(rows, name) for rows in PARTS.values()], ignore_index=True)
    for name in ("X", "y", "sensitive_features")
)
SITES = np.repeat(list(PARTS), list(map(len, PARTS.values())))


def study(**params):
    methods = {"erm": erm(), "logistic": LogisticRegression()}
    settings = {"sites": SITES, "local_labels": 200, "seeds": 1, "test_size": 0.2, "n_jobs": 1}
    return fairreg.compare(
        X, y, sensitive_features=S, methods=methods, verbose=False, **settings | params
    )


def test_each_method_gets_its_adapted_figures_also_from_stored_trials(tmp_path, monkeypatch):
    first = study(out=tmp_path)
    away = first.adapted.xs("away")
    assert list(away.index) == ["erm", "logistic"]
    assert (away["auc_before"] < 0.76).all() and (away["auc_after"] > 0.82).all()
    findings = " ".join(first.findings())
    assert "At away, adapting erm to 200 local labels takes AUC from" in findings
    assert "At small, there are no adapted figures" in findings
    assert "AUC after" in (tmp_path / "report.html").read_text()
    assert len(pd.read_csv(tmp_path / "adapted.csv")) == 4

    with monkeypatch.context() as patch:
        patch.setattr("fairreg.benchmark.execution._fit", None)
        pd.testing.assert_frame_equal(study(out=tmp_path).adapted, first.adapted)
    assert study(out=tmp_path, local_labels=None).adapted.empty
    assert not (tmp_path / "adapted.csv").exists()


def test_no_patient_is_both_labelled_and_tested():
    rows = check_rows(X, y, patients=np.arange(len(y)) // 7)
    labelled, others = draw(rows, 200, 0)
    assert 200 - 7 < len(labelled) <= 200 and len(labelled) + len(others) == len(y)
    assert not set(rows.patients[labelled]) & set(rows.patients[others])


@pytest.mark.parametrize(
    "params, message", [({"sites": None}, "Give sites="), ({"local_labels": 0.5}, "whole number")]
)
def test_local_labels_that_cannot_be_used(params, message):
    with pytest.raises(fairreg.InputError, match=message):
        study(**params)
