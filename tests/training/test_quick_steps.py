"""The loop's shortcuts give what torch's own ways do, to the last bit."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import fairreg
from fairreg.training import steps
from fairreg.training.adam import Adam
from fairreg.training.batch import Batch
from samples import table

X, y, S = table(300)


def scores(method):
    return method.fit(X, y, sensitive_features=S).predict_proba(X)


@pytest.mark.parametrize("name", ["adv", "br-net", "fcro"])
@pytest.mark.parametrize("optimizer", ["adam", "adamw"])
def test_a_fit_is_the_same_without_the_shortcuts(monkeypatch, name, optimizer):
    method = fairreg.create(name, epochs=2, optimizer=optimizer, random_state=0)
    quick = scores(method)
    monkeypatch.setattr(Adam, "quick_step", lambda self: self.step())
    monkeypatch.setattr(steps, "_backward", lambda loss, inputs: loss.backward(inputs=inputs))
    monkeypatch.setattr(Batch, "_is_plain", False)
    assert (scores(method) == quick).all()


def test_a_parameter_may_get_its_first_gradient_late_or_none_for_a_while():
    ours = nn.ModuleList([nn.Linear(2, 1), nn.Linear(2, 1)])
    theirs = copy.deepcopy(ours)
    quick = Adam(ours.parameters(), weight_decay=0.1, decoupled_weight_decay=True, fused=True)
    plain = torch.optim.AdamW(theirs.parameters(), weight_decay=0.1, fused=True)
    for used in (0, 0, 1, 1, 0):
        for layers, step in ((ours, quick.quick_step), (theirs, plain.step)):
            layers.zero_grad()
            layers[used](torch.ones(2)).square().backward()
            step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_a_plugins_hook_on_its_optimiser_sees_every_step():
    seen = []

    class Hooked(fairreg.ERMClassifier):
        def train(self, model, trainer):
            optimizer = trainer.optimizer(model)
            optimizer.register_step_pre_hook(lambda *_: seen.append(1))
            trainer.run(fairreg.Step(lambda batch: self.loss(model, batch), model, optimizer))

    scores(Hooked(epochs=2, batch_size=100, threshold=None))
    assert len(seen) == 6


def test_weights_that_a_method_gives_a_batch_count():
    class Reweighing(fairreg.ERMClassifier):
        in_place: bool = False

        def loss(self, model, batch):
            batch.weight = batch.weight.mul_(batch.y) if self.in_place else batch.weight * batch.y
            return batch.cross_entropy(model(batch.x))

    for in_place in (False, True):
        assert scores(Reweighing(in_place=in_place, epochs=20, random_state=0))[:, 1].min() > 0.5


@pytest.mark.parametrize("column", ["y", "s"])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_method_may_mark_labels_or_attributes_as_unknown(column, in_place):
    losses = []

    class Masking(fairreg.ERMClassifier):
        def loss(self, model, batch):
            codes = getattr(batch, column) if in_place else getattr(batch, column).clone()
            codes[::2] = -1
            batch, even_odds = replace(batch, **{column: codes}), batch.x.new_zeros(len(batch), 2)
            losses[:] = batch.cross_entropy(even_odds), batch.attribute_cross_entropy(even_odds, 0)
            return batch.cross_entropy(model(batch.x))

    scores(Masking(epochs=1, batch_size=100, threshold=None))
    known_labels = 0.5 if column == "y" else 1
    assert list(map(float, losses)) == pytest.approx([known_labels * math.log(2), math.log(2)])


def test_a_group_of_parameters_may_ask_for_amsgrad():
    ours, theirs = (torch.ones(2, requires_grad=True) for _ in range(2))
    quick, plain = (
        adam([{"params": [parameter], "amsgrad": True}], betas=(0.9, 0.5), fused=True)
        for adam, parameter in [(Adam, ours), (torch.optim.Adam, theirs)]
    )
    for size in (10.0, 0.1, 0.1):
        ours.grad, theirs.grad = torch.full((2,), size), torch.full((2,), size)
        quick.quick_step()
        plain.step()
    assert torch.equal(ours, theirs)
