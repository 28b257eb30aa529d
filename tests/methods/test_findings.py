import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_score

import fairreg
from fairreg.datasets import make_shortcut_findings
from fairreg.testing.running import sample_findings
from samples import BUNDLED, CLIP_ONLY, METHODS

DATA = make_shortcut_findings(900, unknown=0.1)
X, Y, S = DATA.X, DATA.y, DATA.sensitive_features
SINGLE_LABEL_ONLY = {
    "boosting",
    "dfr",
    "group-dro",
    "jtt",
    "fairclip",
    "fairlearn-eg",
    "fairlearn-threshold",
    "aif360-reweighing",
}


def aucs(scores, truth=Y):
    return [
        roc_auc_score(column.dropna(), scores[column.notna(), k])
        for k, (_, column) in enumerate(truth.items())
    ]


@pytest.mark.parametrize("name", BUNDLED)
def test_every_method_takes_findings_or_refuses_before_any_work(name, shallow_clip, tmp_path):
    inputs, truth, groups = sample_findings("images") if name in CLIP_ONLY else (X, Y, S)
    model = fairreg.create(name)
    if name in SINGLE_LABEL_ONLY:
        with pytest.raises(fairreg.InputError, match="finding"):
            model.set_params(encoder="no such encoder").fit(
                inputs, truth, sensitive_features=groups
            )
        return
    model.set_params(random_state=0)
    if name in CLIP_ONLY:
        model.set_params(encoder=shallow_clip, epochs=1)
    elif name in METHODS:
        model.set_params(epochs=8, lr="5x")
    scores = model.fit(inputs, truth, sensitive_features=groups).predict_proba(inputs)
    assert scores.shape == model.predict(inputs).shape == truth.shape
    assert model.classes_.tolist() == list(truth)
    assert name in CLIP_ONLY or np.mean(aucs(scores)) > 0.75
    if hasattr(model, "save") and name not in METHODS:  # The conformance kit reloads the others.
        model.save(tmp_path / "model")
        np.testing.assert_allclose(fairreg.load(tmp_path / "model").predict_proba(inputs), scores)


@pytest.mark.parametrize("name", ["erm", "fcro", "frp", "adv", "parade", "orth", "coop"])
def test_an_unknown_label_sends_no_gradient_to_its_output(name):
    unknown = Y.assign(finding_3=np.nan)
    with pytest.warns(fairreg.FairregWarning, match="not learnt: 'finding_3'"):
        model = fairreg.create(name, epochs=1).fit(X, unknown, sensitive_features=S)
    logits = torch.randn(Y.shape, requires_grad=True)
    codes = torch.tensor(model.task_.target.encode(unknown, "y"))
    model.task_.target.losses(logits, codes).sum().backward()
    np.testing.assert_array_equal(logits.grad == 0, unknown.isna())


def test_the_input_of_a_row_with_no_known_label_has_no_effect():
    unknown, other = Y.copy(), X.copy()
    unknown[:50] = np.nan
    other[:50] = X[:50][::-1].to_numpy()  # The columns keep their mean and spread.
    first, second = (
        fairreg.ERMClassifier(epochs=3, threshold=None, random_state=0)
        .fit(inputs, unknown)
        .predict_proba(X)
        for inputs in (X, other)
    )
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_every_container_gives_the_same_model():
    forms = [Y, Y.to_numpy(), Y.astype("boolean"), Y.astype("Int8"), torch.tensor(Y.to_numpy())]
    first, *others = (
        fairreg.ERMClassifier(epochs=1, random_state=0).fit(X, y).predict_proba(X) for y in forms
    )
    for scores in others:
        np.testing.assert_array_equal(scores, first)


def test_a_threshold_is_a_rule_for_each_finding_or_a_mapping():
    fixed = dict.fromkeys(Y, 0.5) | {"finding_1": 0.1, "finding_2": "sensitivity:0.9"}
    model = fairreg.ERMClassifier(threshold=fixed, epochs=3, random_state=0)
    model.fit(X, Y, validation=(X, Y))
    decided = model.predict(X)
    np.testing.assert_array_equal(decided[:, 1], model.predict_proba(X)[:, 1] >= 0.1)
    assert decided[Y["finding_2"] == 1, 2].mean() == pytest.approx(0.9, abs=0.02)
    with pytest.raises(fairreg.InputError, match="finding_5"):
        model.set_params(threshold=dict.fromkeys(Y.columns[:5], 0.5)).fit(X, Y)


def test_scorers_take_the_mean_auc_and_the_worst_gap():
    model = fairreg.ERMClassifier(epochs=5, random_state=0).fit(X, Y)
    scores, decided = model.predict_proba(X), model.predict(X)
    gaps = [
        fairreg.metrics.delta_ed(c.dropna(), decided[c.notna(), k], sensitive_features=S[c.notna()])
        for k, (_, c) in enumerate(Y.items())
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = fairreg.make_scorer("delta_ed", joint=True)
        assert scorer(model, X, Y, sensitive_features=S) == -max(gaps)
    assert fairreg.make_scorer("auc")(model, X, Y) == pytest.approx(np.mean(aucs(scores)))
    assert cross_val_score(model, X, Y, cv=KFold(2), scoring=fairreg.make_scorer("auc")).min() > 0.6


def test_a_users_network_gives_one_probability_for_each_finding():
    network = torch.nn.Linear(X.shape[1], 6)
    model = fairreg.from_module(network, findings=list(Y))
    expected = network(torch.tensor(X.to_numpy(np.float32))).sigmoid().detach()
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    np.testing.assert_array_equal(model.predict(X), expected >= 0.5)


def test_a_repair_shifts_only_the_findings_with_a_gap(tmp_path):
    held, test = map(make_shortcut_findings(6000, unknown=0.1).take, np.split(np.arange(6000), 2))
    rng = np.random.default_rng(0)

    def biased(data):
        shortcuts = np.pad(data.sensitive_features.to_numpy(), [(0, 0), (0, 4)])
        return expit(
            2 * data.y.fillna(0).to_numpy() + shortcuts + rng.normal(size=data.y.shape) - 2
        )

    repair = fairreg.ScoreRepair()
    repair.fit(biased(held), held.y, sensitive_features=held.sensitive_features)
    assert [own.changed_ for own in repair.by_target_.values()] == [True] * 2 + [False] * 4
    repair.save(tmp_path / "repair")
    scores, who = biased(test), {"sensitive_features": test.sensitive_features}
    repaired = fairreg.load(tmp_path / "repair").predict_proba(scores, **who)
    np.testing.assert_array_equal(repaired[:, 2:], scores[:, 2:])
    shifted = test.y.iloc[:, :2], scores[:, :2], repaired[:, :2]
    found = fairreg.audit_pair(*shifted, threshold="prevalence", n_boot=20, **who)
    for k in range(2):
        key = (f"finding_{k}", f"attribute_{k}", "delta_ed")
        assert found.after.gaps.loc[key, "value"] < found.before.gaps.loc[key, "value"] / 3


def test_a_study_reports_each_finding_and_resumes(tmp_path):
    methods = ["erm", LogisticRegression(), "fairlearn-eg"]
    labels = Y.iloc[:, :2].assign(rare=np.arange(len(Y)) < 9)
    quick = {"seeds": 2, "cv": 2, "settings": {"epochs": 6, "lr": "10x"}, "n_jobs": 1}
    first, second = (
        fairreg.compare(X, labels, sensitive_features=S, methods=methods, out=tmp_path, **quick)
        for _ in range(2)
    )
    pd.testing.assert_frame_equal(first.by_target, second.by_target)
    assert any("fairlearn-eg" in note and "finding" in note for note in first.notes)
    assert any("rare" in note for note in first.notes)
    each = pd.read_csv(tmp_path / "by_target.csv").query("metric == 'auc' and method == 'erm'")
    assert set(each["target"]) == set(labels)
    assert each.set_index("target").loc[Y.columns[:2], "value"].min() > 0.7
    assert "Each finding" in (tmp_path / "report.html").read_text()


@pytest.mark.long
def test_a_search_takes_findings(tmp_path):
    search = fairreg.FairSearch(
        methods=["erm", "fair-probe"], budget=4, folds=2, settings={"epochs": 8, "lr": "5x"},
        n_jobs=1, verbose=False, random_state=0,
    )  # fmt: skip
    search.fit(X, Y, sensitive_features=S).save(tmp_path / "model")
    assert np.mean(aucs(search.predict_proba(X))) > 0.8
    np.testing.assert_array_equal(fairreg.load(tmp_path / "model").predict(X), search.predict(X))


@pytest.mark.parametrize("name", ["erm", "coop"])
def test_each_output_starts_near_its_findings_prevalence(name):
    rare = Y.assign(rare=np.arange(len(Y)) % 100 == 0)
    model = fairreg.create(name, epochs=1, lr=1e-9, random_state=0).fit(X, rare)
    assert np.median(model.predict_proba(X)[:, -1]) < 0.1


def test_the_default_score_passes_over_unknown_labels():
    model = fairreg.ERMClassifier(epochs=2, random_state=0).fit(X, Y)
    right = (Y.eq(model.predict(X)) | Y.isna()).all(axis=1)
    assert model.score(X, Y.iloc[:, ::-1]) == pytest.approx(right.mean())


@pytest.mark.parametrize("name", ["erm", "fair-probe", "frp", "fcro"])
def test_a_finding_that_is_never_labelled_is_never_found(name):
    model = fairreg.create(name, epochs=2, random_state=0)
    with pytest.warns(fairreg.FairregWarning, match="not learnt"):
        model.fit(X, Y.assign(unread=np.nan), sensitive_features=S)
    assert not model.predict(X)[:, -1].any()


def test_thresholds_by_number_survive_saving(tmp_path):
    model = fairreg.ERMClassifier(epochs=1, threshold=dict(enumerate([0.3, 0.2])))
    model.fit(X, Y.to_numpy()[:, :2]).save(tmp_path / "model")
    again = sklearn.clone(fairreg.load(tmp_path / "model")).fit(X, Y.to_numpy()[:, :2])
    assert again.threshold_.tolist() == [0.3, 0.2]


NOISY = expit(np.random.default_rng(0).normal(2 * Y.fillna(0) - 1))


@pytest.mark.parametrize(
    ("labels", "scores"), [("label_{}", "score_{}"), ("{}_true", "{}"), ("{} (label)", "P({})")]
)
def test_columns_match_by_name_whatever_each_table_adds_to_it(labels, scores):
    names = ["Effusion", "Edema", "Mass"]
    truth = Y.iloc[:, :3].set_axis([labels.format(name) for name in names], axis=1)
    found = pd.DataFrame(NOISY[:, :3], columns=[scores.format(name) for name in names])
    expected = np.mean(aucs(NOISY)[:3])
    assert fairreg.metrics.auc(truth, found.iloc[:, ::-1]) == pytest.approx(expected)
    numbered = pd.DataFrame(truth.to_numpy()), pd.DataFrame(NOISY)[[2, 0, 1]]
    assert fairreg.metrics.auc(*numbered) == pytest.approx(expected)


def test_thresholds_in_an_unclear_order_are_refused():
    scores, cuts = pd.DataFrame(NOISY, columns=Y.columns), np.linspace(0.2, 0.7, 6)
    found = fairreg.audit(Y, scores, sensitive_features=S, threshold=cuts, n_boot=20)
    assert found.threshold.tolist() == cuts.tolist()
    with pytest.raises(fairreg.InputError, match="order of the thresholds"):
        fairreg.audit(Y.iloc[:, ::-1], scores, sensitive_features=S, threshold=cuts)
    with pytest.raises(fairreg.InputError, match="order of the thresholds"):
        fairreg.ScoreRepair(threshold=cuts).fit(scores, Y.iloc[:, ::-1], sensitive_features=S)


def test_the_verdict_does_not_clear_a_finding_that_only_one_group_has_labels_for():
    sex = pd.Series(np.arange(len(Y)) % 2, name="sex")
    labels = Y.iloc[:, :3].assign(finding_2=Y["finding_2"].mask(sex == 1))
    known, some_unknown = (
        " ".join(fairreg.audit(labels, NOISY[:, :3], sensitive_features=s, n_boot=99).findings())
        for s in (sex, sex.mask(sex.index < 30))
    )
    assert "of 2 findings" in known and "labels to compare: finding_2" in known
    assert "no labels for it: finding_2 (sex “1”)." in some_unknown


def test_a_repair_refuses_a_sensitivity_that_has_no_case_to_go_by():
    repair = fairreg.ScoreRepair(threshold="sensitivity:0.5")
    with pytest.raises(fairreg.InputError, match=r"finding_1: .* needs cases"):
        repair.fit(NOISY[:, :2], Y.iloc[:, :2].assign(finding_1=0), sensitive_features=S)
