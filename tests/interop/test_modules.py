"""What `from_module` makes of a network's outputs, and where it decides."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn

from fairreg import InputError, create, from_module

X = torch.randn(200, 4, generator=torch.Generator().manual_seed(0))


class Ending(nn.Linear):
    """Small logits, which all lie between 0 and 1, and then `last`."""

    def __init__(self, last, width=1):
        super().__init__(4, width)
        self.last = last
        with torch.no_grad():
            self.weight.copy_(torch.eye(width, 4) / 20)
            self.bias.fill_(0.5)
        self.requires_grad_(False)

    def forward(self, x):
        return self.last(super().forward(x))


def logits(width=1):
    return X[:, :width] / 20 + 0.5


@pytest.mark.parametrize(
    ("last", "width", "expected"),
    [
        (lambda z: z, 1, logits().sigmoid()),
        (lambda z: 2 * z - 0.5, 1, (2 * logits() - 0.5).sigmoid()),
        (lambda z: z.sigmoid().squeeze(1), 1, logits().sigmoid()),
        (lambda z: torch.stack([z.sigmoid()] * 2).mean(0), 1, logits().sigmoid()),
        (nn.Softmax(1), 2, logits(2).softmax(1)),
        (nn.LogSoftmax(1), 2, logits(2).softmax(1)),
        (lambda z: z.log_softmax(1).exp(), 2, logits(2).softmax(1)),
        (lambda z: torch.from_numpy(z.numpy()), 1, logits().sigmoid()),
        (lambda z: (z.repeat(1, 4), z), 2, logits(2).softmax(1)),
        (lambda z: {"logits": z, "aux": -z}, 2, logits(2).softmax(1)),
    ],
)
def test_outputs_are_read_alike_in_any_batch(last, width, expected):
    wrapped, expected = from_module(Ending(last, width)), expected[:, -1].numpy()
    assert wrapped.predict_proba(X)[:, 1] == pytest.approx(expected, abs=1e-6)
    with torch.inference_mode():
        assert wrapped.predict_proba(X[:1])[0, 1] == pytest.approx(expected[0], abs=1e-6)


@pytest.mark.parametrize(
    ("network", "options", "cause"),
    [
        (Ending(nn.Hardsigmoid()), {}, "outputs='probabilities' or"),
        (Ending(lambda z: 9 * z), {"outputs": "probabilities"}, "outputs='logits'"),
        (Ending(nn.Sigmoid(), 2), {}, "findings="),
        (Ending(lambda z: (z, -z), 2), {}, "unclear which"),
    ],
)
def test_what_cannot_be_known_is_asked_for(network, options, cause):
    with pytest.raises(InputError, match=cause):
        from_module(network, **options).predict(X[:1])


def test_a_transformers_own_description_of_its_outputs_counts():
    network = Ending(lambda z: SimpleNamespace(logits=z), 2)
    network.config = SimpleNamespace(
        problem_type="multi_label_classification", id2label={0: "Mass", 1: "Edema"}
    )
    wrapped = from_module(network)
    assert wrapped.classes_.tolist() == ["Mass", "Edema"]
    assert wrapped.predict_proba(X) == pytest.approx(logits(2).sigmoid().numpy(), abs=1e-6)
    with pytest.raises(InputError, match="in that order"):
        from_module(network, findings=["Edema", "Mass"])
    with pytest.raises(InputError, match="with findings="):
        from_module(network, classes=["a", "b"])


def test_labelled_rows_set_the_threshold():
    ill = (X[:, 0] > 1.5).numpy()
    y, wrapped = (
        np.where(ill, "ill", "well"),
        from_module(Ending(nn.Identity()), classes=["well", "ill"]),
    )
    fitted = clone(wrapped).fit(X, y)
    assert fitted.predict(X).tolist() == y.tolist()
    assert "as many of the rows given to fit" in fitted.threshold_origin_
    assert set(wrapped.predict(X)) == {"ill"}
    with pytest.raises(InputError, match="Call fit"):
        wrapped.set_params(threshold="sensitivity:0.9").predict(X)
    findings = (X[:, :2] > 1.5).numpy()
    several = from_module(Ending(nn.Identity(), 2), findings=["a", "b"]).fit(X, findings)
    assert (several.predict(X) == findings).all()


@pytest.mark.parametrize("name", ["repair", "fairlearn-threshold"])
def test_a_trained_network_is_not_given_encoded_features(name):
    wrapper = create(name, estimator=from_module(Ending(nn.Identity())))
    with pytest.raises(InputError, match="trained already"):
        wrapper.fit(X, X[:, 0] > 0, sensitive_features=X[:, 1] > 0)


def test_one_of_three_classes_is_flagged_as_often_as_it_occurs():
    logits = np.c_[X[:, :2], X[:, 0] - 9]  # The third class is never the most probable.
    y = np.where(np.arange(len(X)) < 20, 2, 0)
    wrapped = from_module(nn.Identity(), classes=[0, 1, 2], pos_label=2).fit(logits, y)
    assert (wrapped.predict(logits) == 2).sum() == 20
