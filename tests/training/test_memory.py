"""A device that runs out of memory, which a network stands in for by refusing large batches."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import fairreg
from fairreg.errors import TrainingError
from fairreg.methods.on_features import OnFeatures

pytestmark = pytest.mark.usefixtures("empty_cache")

X = np.random.default_rng(0).random((40, 3, 8, 8), np.float32)
y = np.arange(40) % 2


class Cramped(torch.nn.Module):
    room = largest = 0

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, x):
        Cramped.largest = max(Cramped.largest, len(x))
        if len(x) > Cramped.room:
            raise torch.OutOfMemoryError
        return self.gain * x.flatten(1)


def encoder(room):
    Cramped.room, Cramped.largest = room, 0
    return fairreg.ModuleEncoder(Cramped())


@pytest.mark.parametrize("settings", [{}, {"views": 2}, {"views": "fresh"}, {"finetune": True}])
def test_batch_size_bounds_every_pass_over_images(settings):
    model = fairreg.ERMClassifier(encoder=encoder(40), batch_size=3, epochs=1, **settings)
    model.fit(X, y, validation=0.3).predict_proba(1 - X)
    assert Cramped.largest == 3


@pytest.mark.parametrize("finetune", [False, True])
def test_a_fitted_model_predicts_in_smaller_batches(finetune):
    model = fairreg.ERMClassifier(encoder=encoder(64), finetune=finetune, epochs=1).fit(X, y)
    Cramped.largest = 0
    model.set_params(batch_size=2).predict_proba(1 - X)
    assert Cramped.largest == 2


def test_without_a_batch_size_a_frozen_backbone_halves_its_batches():
    model = OnFeatures(LogisticRegression(), encoder=encoder(3), device="cpu").fit(X, y)
    assert Cramped.largest == 8
    features = model.features_
    restored = features.transform(X) * features.scale + features.mean
    np.testing.assert_allclose(restored, X.reshape(40, -1), atol=1e-5)


def test_no_room_for_one_row_does_not_ask_for_a_smaller_batch():
    model = fairreg.ERMClassifier(encoder=encoder(8), epochs=1).fit(X, y)
    Cramped.room = 0
    with pytest.raises(TrainingError, match="even on one row at a time"):
        model.predict_proba(1 - X)
