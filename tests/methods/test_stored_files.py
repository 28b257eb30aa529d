"""Files that commit d421ab6 stored, with what it predicted from them. Never write them again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fairreg
from fairreg.benchmark.store import read_outcome

STORED = Path(__file__).parents[1] / "fixtures" / "d421ab6"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def arguments(name):
    """The rows that the model of this name was asked about."""
    if name.startswith(("timm", "cnn", "volume")):
        with np.load(STORED / "pixels.npz") as arrays:
            return arrays["volumes" if name.startswith("volume") else "images"], {}
    rows = pd.read_csv(STORED / "rows.csv")
    features = rows.filter(regex=r"^x\d")
    if name == "score-repair":
        return rows["score"], {"sensitive_features": rows.filter(like="attribute")}
    if name == "score-repair-features":
        return rows["score"], {"features": features}
    return features, {}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_predicts_as_it_did_and_again_once_saved_anew(name, tmp_path):
    X, others = arguments(name)
    stored = fairreg.load(STORED / f"{name}.fairreg")
    stored.save(tmp_path / "again", **({"embed_backbone": True} if "timm" in name else {}))
    for model in (stored, fairreg.load(tmp_path / "again")):
        found = model.predict_proba(X, **others)
        np.testing.assert_allclose(found, EXPECTED[name]["probabilities"], atol=2e-5)
        assert model.predict(X, **others).tolist() == EXPECTED[name]["decisions"]


def test_a_stored_trial_opens():
    outcome = read_outcome(STORED / "trial.npz")
    assert (outcome.threshold, outcome.test.scores[0, 1]) == pytest.approx((0.4263831, 0.5097187))
    assert (outcome.test.decisions.sum(), len(outcome.test.decisions)) == (30, 75)


def test_a_stored_model_gets_its_defaults_as_settings():
    plain, ruled, cropped = (
        fairreg.load(STORED / f"{name}.fairreg") for name in ("erm", "sensitivity", "timm-centre")
    )
    assert (plain.threshold, plain.threshold_) == (None, None)
    assert "most probable" in plain.threshold_origin_
    assert "sensitivity:0.9" in ruled.threshold_origin_
    assert cropped.encoder.stretch is False
