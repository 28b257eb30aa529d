"""Exporting post-processors, whose own NumPy code is traced."""

import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import fairreg
from exported import assert_repeats, new_patients, patients, serve

pytestmark = pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")

EXAMPLE = Path(__file__).parents[2] / "docs/example_plugin/fairreg_example/postprocessor.py"
X, y, S = patients(2000)
NEW, NEW_S = new_patients()
PROMISES = {
    "level up": {},
    "trade": {"level_up": False, "intersections": True, "max_auc_loss": 0.2},
    "calibration": {"constraints": "calibration"},
    "require": {"require": {"sensitivity": 0.8}},
}
SCALES = {
    "probabilities": lambda z: expit(z).round(3),
    "percentages": lambda z: (100 * expit(2 * z)).round(),
    "logits": lambda z: z,
    "ratings": lambda z: (3 + z).round().clip(1, 5),
}


def logits(rows):
    return ((rows.marker.fillna(210) - 230) / 30 + (175 - rows.height) / 10).to_numpy()


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("promise", PROMISES)
def test_a_repair_by_attributes_makes_the_very_same_decisions(promise, scale, tmp_path):
    scores, new = SCALES[scale](logits(X)), SCALES[scale](logits(NEW))
    repair = fairreg.ScoreRepair(**PROMISES[promise]).fit(scores, y, sensitive_features=S)
    outputs = serve(repair, tmp_path, check=scores)(score=new, **NEW_S)
    assert repair.changed_
    assert_repeats(outputs, repair, new, 1e-6, sensitive_features=NEW_S)
    assert np.array_equal(outputs[1], repair.predict(new, sensitive_features=NEW_S))


@pytest.mark.parametrize("promise", PROMISES)
@pytest.mark.parametrize("columns", [["height", "age"], ["height", "ward"]], ids=str)
def test_a_repair_by_features(promise, columns, tmp_path):
    repair = fairreg.ScoreRepair(**PROMISES[promise])
    repair.fit(logits(X), y, sensitive_features=S, features=X[columns])
    given = NEW[columns] if "ward" in columns else {"features": NEW[columns]}
    outputs = serve(repair, tmp_path)(score=logits(NEW), **given)
    assert repair.changed_
    assert_repeats(outputs, repair, logits(NEW), 1e-5, features=NEW[columns])


def test_scores_to_check_may_have_any_index(tmp_path):
    repair = fairreg.ScoreRepair().fit(logits(X), y, sensitive_features=S, features=X[["height"]])
    served = serve(repair, tmp_path, check=pd.Series(logits(X)).sample(frac=1, random_state=0))
    features = NEW[["height"]]
    outputs = served(score=logits(NEW), features=features)
    assert_repeats(outputs, repair, logits(NEW), features=features)


def test_tied_scores_that_float32_rounds_down_stay_flagged(tmp_path):
    for offset in (1000, 1000.03, 1000.07):
        scores = offset + logits(X).round(1)
        repair = fairreg.ScoreRepair(constraints="calibration").fit(scores, y, sensitive_features=S)
        decisions = serve(repair, tmp_path)(score=scores, **S)[1]
        assert np.array_equal(decisions, repair.predict(scores, sensitive_features=S))


def test_one_of_several_classes(tmp_path):
    def scores(rows):
        return softmax(np.c_[rows.smoker, logits(rows), ~rows.smoker], axis=1)

    labels = np.where(y, "b", np.where(X.smoker, "a", "c"))
    repair = fairreg.ScoreRepair(pos_label="b").fit(scores(X), labels, sensitive_features=S)
    outputs = serve(repair, tmp_path, check=scores(X))(score=scores(NEW), **NEW_S)
    assert repair.changed_ and set(outputs[1]) == {0, 1, 2}
    assert_repeats(outputs, repair, scores(NEW), sensitive_features=NEW_S)


@pytest.mark.parametrize("by", ["attributes", "features"])
def test_findings_of_which_one_is_too_rare_to_repair(by, tmp_path):
    def scores(rows):
        return expit(np.c_[logits(rows), logits(rows) - 1, logits(rows) - 3])

    findings = pd.DataFrame({"a": y, "b": np.where(X.smoker, np.nan, y), "c": X.index < 5})
    features = {"features": X[["height", "ward"]]} if by == "features" else {}
    repair = fairreg.ScoreRepair().fit(scores(X), findings, sensitive_features=S, **features)
    given = NEW[["height", "ward"]] if features else NEW_S
    outputs = serve(repair, tmp_path)(score=scores(NEW), **given)
    assert repair.changed_ and list(repair.by_target_) == ["a", "b"]
    more = {"features" if features else "sensitive_features": given}
    assert_repeats(outputs, repair, scores(NEW), **more)


@pytest.mark.parametrize("by", ["attributes", "features"])
def test_a_repair_that_changed_nothing_takes_the_same_inputs(by, tmp_path):
    scores = expit(y + np.random.default_rng(0).normal(size=len(y)))
    features = {"features": X[["height"]]} if by == "features" else {}
    repair = fairreg.ScoreRepair().fit(scores, y, sensitive_features=S, **features)
    outputs = serve(repair, tmp_path)(score=scores, **(features or S))
    assert not repair.changed_
    assert_repeats(outputs, repair, scores, **(features or {"sensitive_features": S}))


def test_a_score_that_is_missing_or_on_another_scale_gets_no_decision(tmp_path):
    repair = fairreg.ScoreRepair().fit(expit(logits(X)), y, sensitive_features=S)
    probabilities, decisions = serve(repair, tmp_path)(score=[0, np.nan, 37, -2, 1], **S[:5])
    assert decisions.tolist() == [0, -1, -1, -1, 1] and np.isnan(probabilities[1:4]).all()


class ByName(fairreg.Postprocessor):
    def learn(self, rows):
        return {}

    def adjust(self, state, rows):
        return expit(rows.logits + (rows.attributes.to_frame().race == "Zzyzx"))


@pytest.mark.parametrize(
    "repair", [ByName(), *(fairreg.ScoreRepair(**p) for p in PROMISES.values())]
)
def test_a_tiny_group_is_named_only_if_it_is_treated_apart_and_then_with_a_warning(
    repair, tmp_path
):
    tiny = S.copy()
    tiny.loc[np.flatnonzero(y)[:2], "race"] = "Zzyzx"
    repair.fit(logits(X), y, sensitive_features=tiny)
    with warnings.catch_warnings(record=True, action="always") as caught:
        served = serve(repair, tmp_path)
    warned = any("race: Zzyzx" in str(each.message) for each in caught)
    assert warned == (b"Zzyzx" in served.path.read_bytes()) == isinstance(repair, ByName)
    assert_repeats(served(score=logits(X), **tiny), repair, logits(X), sensitive_features=tiny)


def test_a_plugins_post_processor_needs_no_code_for_export(tmp_path):
    repair = runpy.run_path(EXAMPLE)["CaseMeans"]().fit(logits(X), y, sensitive_features=S)
    outputs = serve(repair, tmp_path)(score=logits(NEW), **NEW_S)
    assert repair.changed_
    assert_repeats(outputs, repair, logits(NEW), sensitive_features=NEW_S)


@pytest.mark.parametrize(
    ("adjusted", "reason"),
    [
        (lambda s: np.interp(s, [0, 1], [0.1, 0.9]), "calls interp"),
        (lambda s: s / s.max(), "depend on the other rows"),
        (lambda s: pd.Series(s).rank(pct=True), "Cannot export this Plugin"),
        (lambda s: s / len(s), "disagrees"),
    ],
)
def test_code_that_cannot_be_traced_is_refused(adjusted, reason, tmp_path):
    class Plugin(fairreg.Postprocessor):
        def learn(self, rows):
            return {}

        def adjust(self, state, rows):
            return adjusted(rows.scores)

    repair, asarray = Plugin().fit(logits(X), y, sensitive_features=S), np.asarray
    with pytest.raises(fairreg.ExportError, match=reason):
        fairreg.export(repair, tmp_path / "model.onnx")
    assert not any(tmp_path.iterdir()) and np.asarray is asarray
