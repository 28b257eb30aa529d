"""Every bundled encoder and metric passes the kit, and each check can fail."""

import numpy as np
import pytest
import torch

import fairreg
from fairreg import Debiaser, Metric, metrics
from fairreg.nn.layers import Classifier, Features
from fairreg.testing import check_debiaser, check_encoder, check_metric, debiasers
from samples import DINO, RESNET, Counting


@pytest.mark.parametrize(
    "name", ["auto", "fast", "identity", "mlp", "cnn", RESNET, DINO, "clip", "module"]
)
def test_bundled_encoders(name, clip):
    check_encoder(
        {"clip": clip, "module": fairreg.ModuleEncoder(torch.nn.Linear(6, 3))}.get(name, name)
    )


@pytest.mark.parametrize("name", [spec.name for spec in fairreg.list_metrics()])
def test_bundled_metrics(name):
    check_metric(name)


class ChangesItsSettings(Debiaser):
    def build(self, task):
        self.lr = 0.01
        return super().build(task)


class HoldsALambda(Debiaser):
    def train(self, model, trainer):
        model.helper = lambda: None


class Shifted(Classifier):
    shift = 0

    def forward(self, x):
        return super().forward(x) + torch.tensor([0, self.shift])


class ForgetsItsShift(Debiaser):
    def build(self, task):
        return Shifted(task.encoder(), 2)

    def train(self, model, trainer):
        model.shift = 1


class IgnoresWeights(Debiaser):
    def loss(self, model, batch):
        return batch.losses(model(batch.x)).mean()


class Unseeded(Debiaser):
    def loss(self, model, batch):
        return batch.cross_entropy(model(batch.x + np.random.default_rng().normal()))


class CentresTheBatch(Debiaser):
    def build(self, task):
        norm = torch.nn.BatchNorm1d(task.vector_dim, track_running_stats=False)
        return torch.nn.Sequential(norm, super().build(task))


class TakesUnknownAsAbsent(Debiaser):
    needs = fairreg.Needs(targets=fairreg.BOTH_TARGETS)

    def loss(self, model, batch):
        return batch.mean(batch.target.losses(model(batch.x), batch.y.clamp(min=0)))


class ReadsUndeclaredAttributes(Debiaser):
    needs = fairreg.Needs(attributes=False)

    def loss(self, model, batch):
        return batch.cross_entropy(model(batch.x) * batch.s[:, [0]])


def penalised(penalty):
    class Penalised(Debiaser):
        def loss(self, model, batch):
            logits = model(batch.x)
            return batch.cross_entropy(logits) + penalty(logits, batch)

    return Penalised


class SearchesForNothing(Debiaser):
    strength_range = fairreg.Strength("lacking", 0, 1)


BROKEN_METHODS = {
    "declarations": SearchesForNothing,
    "cloning": ChangesItsSettings,
    "pickling": HoldsALambda,
    "saving": ForgetsItsShift,
    "sample_weights": IgnoresWeights,
    "seed": Unseeded,
    "prediction": CentresTheBatch,
    "several_findings": TakesUnknownAsAbsent,
    "no_attributes": ReadsUndeclaredAttributes,
    "many_classes": penalised(lambda z, b: b.s[:, 0].bincount().sum()),
    "one_row_group": penalised(
        lambda z, b: sum(z[b.group == g, 0].var() for g in b.group.unique())
    ),
    "uniform_batches": penalised(lambda z, b: z[b.y == 1].mean()),
    "finite_gradients": penalised(
        lambda z, b: (z[b.y == 0][0] - z[b.y == 0][1]).square().sum().sqrt()
    ),
}


@pytest.mark.filterwarnings("ignore:var()")
@pytest.mark.parametrize("check", [check.__name__ for check in debiasers.CHECKS])
def test_each_debiaser_check_can_fail(check):
    broken = BROKEN_METHODS[check](encoder=fairreg.MLPEncoder(dropout=0))
    with pytest.raises(AssertionError, match=f"- {check}: "):
        check_debiaser(broken, skip=set(BROKEN_METHODS) - {check})


def encoder_with(**methods):
    return type("Broken", (Counting,), methods)()


def hiding(self, X):
    self.hidden = 2
    return Counting.prepare(self, X)


SHARED = Counting().module()
BROKEN_ENCODERS = {
    "plain_state": encoder_with(
        prepare=hiding, transform=lambda s, r, a: s.hidden * Counting.transform(s, r, a)
    ),
    "rows_apart": encoder_with(transform=lambda s, r, a: Counting.transform(s, r, a) / len(r)),
    "augmentation": encoder_with(
        transform=lambda s, r, a: (
            Counting.transform(s, r, False) + a * np.random.default_rng().normal()
        )
    ),
    "width": encoder_with(module=lambda s: Features(Counting.module(s), dim=5)),
    "fresh_modules": encoder_with(module=lambda s: SHARED),
    "fingerprint": encoder_with(
        module=lambda s: Features(torch.nn.Flatten(), torch.nn.Linear(192, 4), dim=4)
    ),
    "saving": encoder_with(prepare=lambda s, X: Counting.prepare(s, X) | {"odd": {1, 2}}),
}


@pytest.mark.parametrize("check", BROKEN_ENCODERS)
def test_each_encoder_check_can_fail(check):
    with pytest.raises(AssertionError, match=f"- {check}: "):
        check_encoder(BROKEN_ENCODERS[check])


BROKEN_METRICS = {
    "one_number": Metric(metrics.group_auc, "scores"),
    "row_order": Metric(lambda y, p, sensitive_features: p[:100].mean(), "scores"),
    "group_names": Metric(
        lambda y, p, sensitive_features: p[sensitive_features == min(sensitive_features)].mean()
    ),
    "direction": Metric(metrics.auc, "scores", greater_is_better=False),
    "zero_when_fair": Metric(metrics.es_auc, "scores", gap=True),
    "given_label": Metric(metrics.dpd, gap=True, given_label=True),
}


@pytest.mark.parametrize("check", BROKEN_METRICS)
def test_each_metric_check_can_fail(check):
    with pytest.raises(AssertionError, match=f"- {check}: "):
        check_metric(BROKEN_METRICS[check])
