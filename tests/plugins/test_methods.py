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
from samples import BUNDLED, CLIP_ONLY, METHODS, ON_TABLES, images, table


@pytest.mark.parametrize("name", METHODS)
def test_conformance(name, clip):
    method = fairreg.create(name, **({"encoder": clip} if name in CLIP_ONLY else {}))
    if name == "fairclip":
        method.set_params(group_batch=4, blur=0.1)
    check_debiaser(method, skip=["sample_weights"] if name == "clip" else [])  # It learns nothing.


@pytest.mark.parametrize("name", ["frp", "coop", "cocoop"])
def test_conformance_on_clip(name, clip):
    check_debiaser(fairreg.create(name, encoder=clip))


@pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")
@pytest.mark.parametrize("name", BUNDLED)
@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")
def test_every_setting_that_a_search_may_try_fits(name, clip):
    X, y, S = images(32) if name in CLIP_ONLY else table(200)
    method = fairreg.create(name, random_state=0)
    if name in METHODS:
        method.set_params(epochs=1, encoder=clip if name in CLIP_ONLY else "auto")
    drawn = [{key: value} for key, values in method.search_space.items() for value in values]
    assert drawn
    for setting in drawn:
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
    assert fairreg.create(name, random_state=0).fit(X, y, sensitive_features=S).score(X, y) >= 0.9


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


def test_fairclips_penalty_narrows_the_groups_similarities(clip):
    X, y, S = images(320)

    def spread(strength):
        clf = fairreg.FairCLIPClassifier(
            encoder=clip,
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

    assert spread(10.0) < spread(0.0)
