"""What holds for every method."""

import functools

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import fairreg
from fairreg.datasets import make_shortcut_table
from fairreg.testing import check_debiaser
from samples import BUNDLED, CLIP_ONLY, METHODS, ON_TABLES, images, small_mlp, table


@pytest.mark.parametrize("name", METHODS)
def test_conformance(name, shallow_clip):
    on_clip = {"encoder": shallow_clip, "epochs": 1}
    on_table = {"encoder": small_mlp(), "epochs": 2}
    method = fairreg.create(name, **on_clip if name in CLIP_ONLY else on_table)
    if name == "fairclip":
        method.set_params(group_batch=4, blur=1.0)
    check_debiaser(method, skip=["sample_weights"] if name == "clip" else [])  # It learns nothing.


@pytest.mark.parametrize("name", ["frp", "coop", "cocoop"])
def test_conformance_on_clip(name, shallow_clip):
    check_debiaser(fairreg.create(name, encoder=shallow_clip, epochs=1))


@pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")
@pytest.mark.parametrize("name", BUNDLED)
@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")
def test_every_setting_that_a_search_may_try_fits(name, shallow_clip):
    X, y, S = images(16) if name in CLIP_ONLY else table(200)
    method = fairreg.create(name, random_state=0)
    if "folds" in method.get_params():
        method.set_params(folds=2)
    if name in METHODS:
        method.set_params(epochs=1, encoder=shallow_clip if name in CLIP_ONLY else small_mlp())
    else:
        S = S.iloc[:, 0]  # A reduction takes the longer, the more groups it has.
    space = method.search_space
    for turn in range(max(map(len, space.values()))):
        setting = {key: values[turn % len(values)] for key, values in space.items()}
        fitted = clone(method).set_params(**setting).fit(X, y, sensitive_features=S)
        if hasattr(fitted, "predict_proba"):
            assert np.allclose(fitted.predict_proba(X).sum(axis=1), 1, atol=1e-5), setting
        else:
            assert set(fitted.predict(X, sensitive_features=S)) == {0, 1}, setting


@pytest.mark.parametrize("name", CLIP_ONLY)
def test_clip_methods_say_what_they_need(name):
    X, y, S = table()
    with pytest.raises(fairreg.InputError, match="needs images and a CLIP encoder"):
        fairreg.create(name).fit(X, y, sensitive_features=S)


@pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")
@pytest.mark.parametrize("name", ON_TABLES)
def test_defaults_learn_three_separated_classes(name):
    rng = np.random.default_rng(0)
    y, S = rng.integers(3, size=1000), rng.integers(3, size=(1000, 2))
    X = rng.normal(size=(1000, 10)) + 5 * np.eye(10)[y]
    clf = fairreg.create(name, random_state=0).fit(X[:90], y[:90], sensitive_features=S[:90])
    assert clf.score(X[90:], y[90:]) >= 0.9


@functools.cache
def held_out(name, **params):
    data = make_shortcut_table(12_000)
    train, test = data.take(range(2000)), data.take(range(2000, 12_000))
    clf = fairreg.create(name, threshold="prevalence", random_state=0, **params)
    clf.fit(train.X, train.y, sensitive_features=train.sensitive_features)
    gaps = [
        fairreg.metrics.delta_ed(test.y, clf.predict(test.X), sensitive_features=s)
        for _, s in test.sensitive_features.items()
    ]
    return fairreg.metrics.auc(test.y, clf.predict_proba(test.X)), np.mean(gaps)


# Their published objectives can be met without removing the attributes: see docs/methods.md, and
# the tests of why in test_baselines.py and below.
INEFFECTIVE = {"parade", "orth"}
MITIGATING = [n for n in ON_TABLES if fairreg.create(n).needs.attributes and n not in INEFFECTIVE]


@pytest.mark.long
@pytest.mark.parametrize("name", MITIGATING)
def test_a_planted_shortcut_is_used_less_than_by_erm(name):
    (auc, gap), (erm_auc, erm_gap) = held_out(name), held_out("erm")
    assert erm_auc > 0.9
    assert gap < 0.8 * erm_gap
    assert auc > 0.7


@pytest.mark.long
def test_frp_as_published_keeps_the_shortcut():
    assert held_out("frp", preset="paper")[1] > 0.8 * held_out("erm")[1]


def test_fairclips_penalty_narrows_the_groups_similarities(shallow_clip):
    X, y, S = images(320)

    def spread(strength):
        clf = fairreg.FairCLIPClassifier(
            encoder=shallow_clip,
            strength=strength,
            epochs=3,
            lr=1e-3,
            blur=0.1,
            threshold=None,
            random_state=0,
        )
        model = clf.fit(X, y, sensitive_features=S["sex"]).model_
        prompts = torch.nn.functional.normalize(model.class_features).numpy()
        matched = pd.Series((clf.embed(X) * prompts[y]).sum(1))
        return np.ptp(matched.groupby(S["sex"]).mean())

    assert spread(100.0) < spread(0.0)
