"""Wrappers and commands that need a model's scores and its features read the rows once."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fairreg
from fairreg.data.inputs import as_inputs
from fairreg.training import reuse
from samples import images, table

X, y, S = images()


@pytest.fixture
def decoded(monkeypatch):
    """How many images each call has decoded."""
    counts, transform = [], fairreg.CNNEncoder.transform

    def counting(self, rows, augment):
        counts.append(len(rows))
        return transform(self, rows, augment)

    monkeypatch.setattr(fairreg.CNNEncoder, "transform", counting)
    return counts


@pytest.fixture(scope="module", params=["erm", "fcro"])
def model(request):
    method = fairreg.create(request.param, encoder="cnn", epochs=1, random_state=0)
    return method.fit(X, y, sensitive_features=S, validation=0.5)


def test_what_is_kept_equals_a_fresh_reading(model):
    inputs, some = as_inputs(X), np.arange(5, 40)
    scores, features = model.predict_proba(X), model.input_features(X)
    with reuse.reading_once():
        assert (model.predict_proba(inputs) == scores).all()
        assert (model.input_features(inputs) == features).all()
        assert (model.input_features(reuse.take(inputs, some)) == features[some]).all()
        assert model.input_features(X[::-1]) == pytest.approx(features[::-1], abs=0.02)


def test_kept_wide_features_are_projected_as_fresh_ones_are():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 10)) @ rng.normal(size=(10, 2100))
    wide = fairreg.ERMClassifier(epochs=1, random_state=0).fit(rows, rows[:, 0] > 0)
    calls = wide.predict_proba, wide.input_features, partial(wide.input_features, projected=False)
    fresh = [call(rows) for call in calls]
    assert fresh[1].shape[1] < fresh[2].shape[1]
    with reuse.reading_once():
        for call, expected in 2 * list(zip(calls, fresh, strict=True)):
            np.testing.assert_array_equal(call(rows), expected)


def test_nothing_is_kept_between_calls():
    rows, labels, _ = table(200)
    rows, erm = np.array(rows), fairreg.ERMClassifier(epochs=2).fit(rows, labels)
    with reuse.reading_once():
        before = erm.predict_proba(rows)
    rows[:] = rows[::-1].copy()
    with reuse.reading_once():
        assert (erm.predict_proba(rows) == before[::-1]).all()


def test_an_adapter_decodes_each_image_once(model, decoded):
    fairreg.SiteAdapter(model).fit(X, y)
    assert sum(decoded) == len(X)


def test_the_predict_command_checks_for_a_shift_without_reading_again(
    model, decoded, cli, tmp_path, monkeypatch
):
    paths = [tmp_path / f"{row}.png" for row in range(len(X))]
    for path, image in zip(paths, X, strict=True):
        Image.fromarray(image // 8).save(path)
    pd.DataFrame({"path": paths}).to_csv(tmp_path / "dark.csv", index=False)
    model.save(tmp_path / "model.fairreg")
    monkeypatch.chdir(tmp_path)
    decoded.clear()
    status, *printed = cli("predict", "model.fairreg", "dark.csv", "--image", "path")
    assert status == 0 and "differ" in "".join(printed)
    assert len(X) <= sum(decoded) < 1.2 * len(X)  # Loading probes the encoder with a few.
