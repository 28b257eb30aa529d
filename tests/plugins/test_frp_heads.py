"""FRP's default on a frozen CLIP and on wide features: prompts that correct cross-fitted heads."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import fairreg
from fairreg import FRPClassifier, metrics
from fairreg_frp.residual import FoldHeads
from samples import images, table

pytestmark = pytest.mark.usefixtures("short_recipes")


def fitted(encoder, X, y, S, text=None, **params):
    quick = {"n_ctx": 4, "threshold": None, "random_state": 0}
    clf = FRPClassifier(encoder=encoder, **quick | params)
    return clf.fit(X, y, sensitive_features=S, text=text)


def embeddings(n):
    """A table with a shortcut, spread over 2,100 noisy columns."""
    (factors, y, S), rng = table(n), np.random.default_rng(0)
    mixing = rng.normal(size=(factors.shape[1], 2100))
    return np.asarray(factors) @ mixing + rng.normal(size=(n, 2100)), y, S


@pytest.mark.parametrize("rows", [images, embeddings])
def test_the_prompts_narrow_the_heads_gap_and_the_risks_stay_calibrated(clip, rows):
    X, X_new, y, y_new, S, S_new = train_test_split(*rows(2500), train_size=1000, shuffle=False)
    encoder = clip if rows is images else "mlp"

    def judge(**params):
        risks = fitted(encoder, X, y, S, **params).predict_proba(X_new)[:, 1]
        flagged = 1 * (risks >= np.quantile(risks, 1 - y.mean()))
        gaps = [metrics.delta_ed(y_new, flagged, sensitive_features=s) for _, s in S_new.items()]
        return risks, np.mean(gaps)

    (plain, plain_gap), (risks, gap) = judge(lambda_fair=0), judge()
    assert gap < 0.75 * plain_gap
    assert metrics.auc(y_new, risks) > metrics.auc(y_new, plain) - 0.03
    for fifth in np.array_split(np.argsort(risks), 5):
        assert risks[fifth].mean() == pytest.approx(y_new.iloc[fifth].mean(), abs=0.1)


def test_a_weight_that_is_given_may_cost_more_auc_than_the_default():
    X, y, S = embeddings(600)
    default, given = (fitted("mlp", X, y, S, lambda_fair=weight) for weight in (None, 15))
    assert torch.equal(default.model_.class_features, given.model_.class_features)
    assert 0 < default.model_.share < given.model_.share == 1


def test_no_head_scores_a_patient_that_it_has_seen(monkeypatch, clip):
    X, _, S = images(60)
    # Each patient has two like images and a random label, which only a leak can predict.
    rows, y = (
        np.repeat(np.arange(60), 2),
        np.repeat(np.random.default_rng(0).integers(2, size=60), 2),
    )
    seen, cross_fit = {}, FoldHeads.cross_fit

    def watching(heads, trainer):
        trainer.recipe = fairreg.Recipe(60, 128, lr=0.003, weight_decay=0)
        seen["held out"] = cross_fit(heads, trainer)
        with torch.no_grad():
            seen["trained"] = heads(trainer.batch(np.arange(120)).x)
        return seen["held out"]

    monkeypatch.setattr(FoldHeads, "cross_fit", watching)
    clf = FRPClassifier(encoder=clip, n_ctx=2, epochs=1, threshold=None, random_state=0)
    clf.fit(X[rows], y, sensitive_features=S.iloc[rows], patients=rows)
    auc = {name: metrics.auc(y, z.softmax(1)[:, 1].cpu()) for name, z in seen.items()}
    assert auc["held out"] < 0.7 < 0.9 < auc["trained"]


def test_few_rows_of_noise_give_no_confident_risks(clip):
    (X, _, S), X_new = images(40), images(200, seed=1)[0]
    y, y_new = np.split(np.random.default_rng(0).integers(2, size=240), [40])
    assert log_loss(y_new, fitted(clip, X, y, S).predict_proba(X_new)) < np.log(2) + 0.1


@pytest.mark.parametrize("n_rows", [2, 4, 7])
def test_there_may_be_fewer_rows_than_heads(clip, n_rows):
    X = images(n_rows)[0]
    clf = fitted(clip, X, np.arange(n_rows) % 2, ["one group"] * n_rows, epochs=2)
    assert np.isfinite(clf.predict_proba(X)).all()


@pytest.mark.parametrize("several", ["classes", "findings"])
def test_each_class_or_finding_is_learnt_at_its_prevalence(clip, several):
    X, _, S = images(400)
    marks = pd.DataFrame({"left": S["sex"] == "male", "low": S["age"] == "older"}).astype(int)
    y = (
        marks.sum(axis=1)
        if several == "classes"
        else marks.mask(np.arange(800).reshape(-1, 2) % 7 == 0)
    )
    notes = [f"finding {i % 5}" for i in range(400)]
    clf = fitted(clip, X[:300], y[:300], S["site"][:300], notes[:300], epochs=5)
    risks, truth = clf.predict_proba(X[300:]), pd.get_dummies(y) if several == "classes" else marks
    for column, present in zip(risks.T, truth[300:].to_numpy(int).T, strict=True):
        assert metrics.auc(present, column) > 0.9
        assert column.mean() == pytest.approx(present.mean(), abs=0.07)


@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_it_learns_from_volumes_and_is_saved(shallow_clip, tmp_path, pooling):
    X, _, S = images(80)
    volumes, y = np.repeat(X[:, None], 6, axis=1), 1 * (S["sex"] == "male")
    encoder = fairreg.VolumeEncoder(shallow_clip, slices=2, pooling=pooling)
    clf = fitted(encoder, volumes[:60], y[:60], S["site"][:60], epochs=2)
    risks = clf.predict_proba(volumes[60:])
    assert metrics.auc(y[60:], risks[:, 1]) > 0.9
    clf.save(tmp_path / "model")
    np.testing.assert_allclose(fairreg.load(tmp_path / "model").predict_proba(volumes[60:]), risks)


def test_fresh_views_come_in_small_batches(shallow_clip):
    X, y, S = images()
    clf = fitted(shallow_clip, X, y, S, views="fresh", epochs=1)
    assert clf.recipe_.batch_size == 128
    assert np.isfinite(clf.predict_proba(X)).all()


def test_the_papers_preset_reads_clips_own_embedding_alone(clip, clip_folder):
    X, y, S = images()
    last = fairreg.CLIPEncoder(str(clip_folder), blocks="last")
    whole, alone = (fitted(e, X, y, S, preset="paper", epochs=2) for e in (clip, last))
    np.testing.assert_allclose(whole.predict_proba(X), alone.predict_proba(X), atol=1e-5)
    published = fairreg.Recipe(50, 32, 0.002, 5e-4, optimizer="sgd", warmup="linear")
    assert FRPClassifier(preset="paper").recipe(whole.task_) == published


def test_on_the_last_block_the_rotation_changes_nothing(clip_folder):
    last = fairreg.CLIPEncoder(str(clip_folder), blocks="last")
    rotation = fitted(last, *images(200), epochs=1).model_.rotation
    # The tiny tower's layer norm leaves one of its directions empty.
    assert rotation.trace() > len(rotation) - 2.5


def test_a_wide_table_gets_heads_and_a_narrow_one_does_not(tmp_path):
    X, y, S = embeddings(200)
    wide, narrow = (fitted("mlp", rows, y, S, epochs=2) for rows in (X, X[:, :20]))
    assert [clf.settings(clf.task_).head_folds for clf in (wide, narrow)] == [5, 0]
    wide.save(tmp_path / "model")
    assert (fairreg.load(tmp_path / "model").predict_proba(X) == wide.predict_proba(X)).all()


def test_a_file_from_before_the_heads_predicts_as_it_did(shallow_clip, tmp_path, monkeypatch):
    X, y, S = images()
    clf = fitted(shallow_clip, X, y, S, head_folds=0, epochs=1)
    params = {name: v for name, v in clf.get_params(deep=False).items() if name != "head_folds"}
    monkeypatch.setattr(clf, "get_params", lambda deep=True: params)
    clf.save(tmp_path / "model")
    assert b"head_folds" not in (tmp_path / "model").read_bytes()
    loaded = fairreg.load(tmp_path / "model")
    assert loaded.head_folds == 0
    assert (loaded.predict_proba(X) == clf.predict_proba(X)).all()


def test_heads_are_refused_where_they_cannot_be(clip):
    with pytest.raises(fairreg.InputError, match="head_folds must be 2 or more, or 0"):
        fitted(clip, *images(), head_folds=1)
    with pytest.raises(fairreg.InputError, match="head_folds=3 needs a pretrained backbone"):
        fitted("mlp", *table(), head_folds=3)
