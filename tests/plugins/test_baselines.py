"""The properties that each comparison method's paper claims."""

import math
import tracemalloc

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn.functional import normalize

import fairreg
from fairreg.inspection import probe_attributes
from fairreg.metrics.logistic import fit_logistic
from fairreg.nn.layers import Features
from fairreg.training.steps import Optimisation, balanced
from fairreg_baselines.br_net import squared_correlations
from fairreg_baselines.dfr import balanced_subsample
from fairreg_baselines.group_dro import WorstCase
from fairreg_baselines.leace import Eraser
from fairreg_baselines.reweight import balancing_weights
from fairreg_orth.method import kl_from_prior, negative_entropy
from fairreg_parade.method import correlation
from samples import images, table

X, y, S = table()


def fitted(name, attributes=S, **params):
    return fairreg.create(name, epochs=3, threshold=None, random_state=0, **params).fit(
        X, y, sensitive_features=attributes
    )


def same(first, second):
    return (first.predict_proba(X) == second.predict_proba(X)).all()


def test_erm_ignores_the_attributes():
    assert same(fitted("erm"), fitted("erm", S.to_numpy()[::-1]))


def test_balancing():
    keys = torch.tensor([0, 0, 0, 0, 2, 2, 5, 5, 5])
    assert [float(balancing_weights(keys)[keys == k].sum()) for k in (0, 2, 5)] == pytest.approx(
        [3] * 3
    )
    assert balancing_weights(torch.tensor([0, 1, 0, 1])).tolist() == [1] * 4
    skewed = torch.arange(10_000) < 100
    assert (
        balanced(skewed.long())(np.arange(10_000), np.random.default_rng(0)) < 100
    ).mean() == pytest.approx(0.5, abs=0.02)
    assert not same(fitted("reweight"), fitted("reweight", resample=True))


def test_group_dro_descends_on_the_new_q():
    worst_case = WorstCase(torch.tensor([5, 5, 0]), eta=math.log(3), adjustment=0)
    assert float(worst_case(torch.tensor([1.0, 0, 0]))) == pytest.approx(0.75)
    assert worst_case.log_q.exp().tolist() == pytest.approx([0.75, 0.25, 0])


def test_jtt_repeats_the_errors_and_is_erm_without_repeats(monkeypatch):
    assert same(fitted("jtt", repeats=1), fitted("erm"))
    seen, run = [], fairreg.Trainer.run
    monkeypatch.setattr(
        fairreg.Trainer,
        "run",
        lambda self, *s, **k: seen.append(k.get("rows")) or run(self, *s, **k),
    )
    fitted("jtt", repeats=4, first_epochs=3)
    second = seen[1].bincount().numpy()
    assert (second == np.where(fitted("erm").predict(X) != y, 4, 1)).all()


def test_jtt_warns_when_the_first_model_is_perfect():
    with pytest.warns(fairreg.FairregWarning, match="no errors"):
        fairreg.JTTClassifier(epochs=1, first_epochs=20, random_state=0).fit(y.to_frame(), y)


@pytest.mark.parametrize("joint", [False, True])
def test_adv_without_its_term_is_erm(joint):
    assert same(fitted("adv", alpha=0, joint=joint), fitted("erm"))
    assert not same(fitted("adv", joint=joint), fitted("erm"))


@pytest.mark.parametrize("name", ["adv", "br-net"])
def test_each_step_changes_only_its_own_parameters(monkeypatch, name):
    update, checked = Optimisation.update, []

    def one_step_at_a_time(self, batch):
        steps, optimizers = self.steps, self.optimizers
        for step, optimizer in zip(steps, optimizers, strict=True):
            self.steps, self.optimizers = [step], [optimizer]
            before = [p.detach().clone() for p in self.parameters]
            loss = update(self, batch)
            moved = {
                p for p, old in zip(self.parameters, before, strict=True) if not torch.equal(p, old)
            }
            checked.append(
                bool(moved)
                and moved <= set(step.parameters)
                and all(p.grad is None for p in self.parameters)
            )
        self.steps, self.optimizers = steps, optimizers
        return loss

    monkeypatch.setattr(Optimisation, "update", one_step_at_a_time)
    fitted(name)
    assert len(checked) > 10
    assert all(checked)


def test_br_net_correlation():
    v, ones = torch.randn(20, 1), torch.ones(20, 1)
    assert float(squared_correlations(3 * v + 2, v, ones)) == pytest.approx(1, abs=1e-4)
    u = v.clone().requires_grad_()
    penalty = squared_correlations(u, ones, ones).sum()
    assert penalty.item() == pytest.approx(0, abs=1e-4)
    assert torch.autograd.grad(penalty, u)[0].isfinite().all()


def test_parade_reverses_the_encoders_gradient_only():
    torch.manual_seed(0)
    target, sensitive = (normalize(torch.randn(9, 16)).requires_grad_() for _ in range(2))
    layer = nn.Linear(16, 16)
    c = correlation(target, sensitive, lambda s: normalize(layer(s)))
    assert ((c >= 0) & (c <= 1 / 16)).all()
    plain = (target * normalize(layer(sensitive))).square().mean(1)
    with_reversal, without = (
        torch.autograd.grad(v.mean(), [target, sensitive, layer.weight]) for v in (c, plain)
    )
    torch.testing.assert_close(with_reversal, (-without[0], -without[1], without[2]))


def test_orth_terms():
    prior, mean = torch.eye(3)[0], torch.zeros(1, 3, requires_grad=True)
    assert kl_from_prior(prior[None], torch.zeros(1, 3), prior) == 0
    assert torch.autograd.grad(kl_from_prior(mean, torch.zeros(1, 3), prior), mean)[0].tolist() == [
        [-1, 0, 0]
    ]
    assert float(negative_entropy(torch.zeros(1, 4))) == pytest.approx(-math.log(4))
    assert (negative_entropy(torch.randn(50, 4)) > -math.log(4)).all()


def test_dfr_subsamples_evenly_and_spares_the_others_a_tiny_cell():
    cells = np.repeat([0, 1, 2, 3], [100, 40, 25, 2])
    assert np.bincount(cells[balanced_subsample(cells, 10, np.random.default_rng(0))]).tolist() == [
        25,
        25,
        25,
        2,
    ]


def test_dfr_keeps_erms_head_when_its_penalty_removes_every_feature():
    rows, labels, attributes = table(600)
    clf = fairreg.DFRClassifier(c=1e-4, epochs=20, random_state=0)
    with pytest.warns(fairreg.FairregWarning, match="removed every feature"):
        clf.fit(rows, labels, sensitive_features=attributes)
    assert fairreg.metrics.auc(labels, clf.predict_proba(rows)[:, 1]) > 0.8


@pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")
def test_dfr_leaves_the_encoder_and_its_batch_statistics_alone(monkeypatch):
    sums, run = [], fairreg.Trainer.run

    def noting(self, step, **options):
        run(self, step, **options)
        sums.append(fairreg.checksum(step.modules[0].encoder))

    monkeypatch.setattr(fairreg.Trainer, "run", noting)
    network = Features(nn.Conv2d(1, 2, 3, 4), nn.BatchNorm2d(2), dim=32)
    pixels, labels, attributes = images(200)
    clf = fairreg.DFRClassifier(encoder=fairreg.ModuleEncoder(network), finetune=True, epochs=1)
    assert (
        sums == []
        and [
            fairreg.checksum(clf.fit(pixels, labels, sensitive_features=attributes).model_.encoder)
        ]
        == sums
    )


def test_leace_removes_all_covariance_and_is_idempotent():
    torch.manual_seed(0)
    concepts = nn.functional.one_hot((torch.rand(500) ** 4 * 4).long()).double()
    features = torch.randn(500, 12).double() + concepts @ torch.randn(4, 12).double()
    eraser = Eraser(12, 4).double()
    eraser.fit(features, concepts, 1e-9)
    erased = eraser(features)
    assert ((erased - erased.mean(0)).T @ concepts).abs().max() < 1e-8
    torch.testing.assert_close(eraser(erased), erased)
    embedded = fitted("leace").embed(X)
    assert abs(np.cov(embedded.T, S.T)[:-2, -2:]).max() < 1e-5


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_convex_solver_matches_scikit_learn(n_classes):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(n_classes, size=400), rng.random(400)
    features = rng.normal(size=(400, 5)) + np.eye(5)[labels] + 3
    found = fit_logistic(features, labels, weights, n_classes, ridge=0.01)
    peer = LogisticRegression(C=1 / (0.01 * weights.sum()), tol=1e-8, max_iter=1000).fit(
        features, labels, sample_weight=weights
    )
    assert found[0] == pytest.approx(peer.coef_, abs=5e-3)


def correlated(n_rows, n_columns, n_classes):
    """Columns that share a few strong directions, as a backbone's do."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(n_rows, 80)) / np.arange(1, 81) ** 0.6
    features = causes @ rng.normal(size=(80, n_columns)) + rng.normal(3, 0.3, (n_rows, n_columns))
    return features, (2 * causes[:, :n_classes] + rng.gumbel(size=(n_rows, n_classes))).argmax(1)


@pytest.mark.parametrize(("n_rows", "n_classes", "strength"), [(200, 2, 0), (900, 3, 1000)])
def test_the_convex_solver_reaches_the_optimum_on_wide_features(n_rows, n_classes, strength):
    features, labels = correlated(n_rows, 500, n_classes)
    weights = np.random.default_rng(1).random(n_rows)
    contrasts = strength**0.5 * (features[:4] - features[4:8]) / 10
    found = fit_logistic(features, labels, weights, n_classes, ridge=0.1, contrasts=contrasts)
    slopes, bias = (torch.tensor(each, requires_grad=True) for each in found)

    def loss():
        optimiser.zero_grad()
        scores = torch.tensor(features) @ slopes.T + bias
        scores = nn.functional.pad(scores, (n_classes - len(bias), 0))
        each = nn.functional.cross_entropy(scores, torch.tensor(labels), reduction="none")
        penalty = 0.05 * slopes.square().sum() + (torch.tensor(contrasts) @ slopes.T).square().sum()
        (total := each @ torch.tensor(weights / weights.sum()) + penalty).backward()
        return total.detach()

    slopes.data = slopes.data.contiguous()
    optimiser = torch.optim.LBFGS([slopes, bias], max_iter=200, line_search_fn="strong_wolfe")
    assert optimiser.step(loss) - loss() < 1e-6


def test_leace_erases_wide_features_with_little_more_damage_than_the_closed_form():
    from concept_erasure import LeaceEraser

    features, groups = map(torch.tensor, correlated(1000, 600, 3))
    concepts, eraser = nn.functional.one_hot(groups).double(), Eraser(600, 3).double()
    eraser.fit(features, concepts, 1e-9)
    erased = eraser(features)
    assert ((erased - erased.mean(0)).T @ concepts).abs().max() < 1e-7
    settings = {"svd_tol": 1e-9, "constrain_cov_trace": False}
    exact, projected = (
        (LeaceEraser.fit(features, concepts, method=method, **settings)(features) - features).norm()
        for method in ("leace", "orth")
    )
    assert (erased - features).norm() < 1.05 * exact < projected


def test_the_convex_solver_needs_no_matrix_of_the_columns_squared():
    features, labels = correlated(60, 6000, 2)
    tracemalloc.start()
    fit_logistic(features, labels, np.ones(60), 2, ridge=1.0, contrasts=features[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 6000**2 / 10


def test_the_convex_solver_gives_the_prevalence_of_wide_features_that_never_vary():
    slopes, bias = fit_logistic(
        np.ones((40, 300)), 1 * (np.arange(40) < 10), np.ones(40), 2, ridge=1
    )
    assert slopes.sum() + bias == pytest.approx(np.log(1 / 3), abs=1e-3)


def test_fair_probe_equalises_mean_scores_within_each_class():
    def spread(strength):
        p = fitted("fair-probe", strength=strength).predict_proba(X)
        means = S.assign(y=y, score=np.log(p[:, 1] / p[:, 0])).groupby(["y", *S]).score.mean()
        return means.groupby("y").std().max()

    assert spread(1000) < 0.01 * spread(0)


def test_parades_penalty_is_at_its_floor_for_an_embedding_that_is_the_attribute():
    signs = normalize(torch.randn(2, 16).sign())[torch.arange(10) % 2]
    assert correlation(signs, signs, torch.nn.Identity()).tolist() == pytest.approx([16**-2] * 10)


def test_orths_target_code_keeps_the_attributes_however_confused_its_discriminator():
    clf = fairreg.OrthClassifier(lambda_entropy=10.0, random_state=0).fit(
        X, y, sensitive_features=S
    )
    assert probe_attributes(clf.embed(X), sensitive_features=S).min() > 0.85
