import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import fairreg
from fairreg import FRPClassifier
from fairreg_frp import method, poincare
from fairreg_frp.graph import Modulator, PromptMap
from fairreg_frp.loss import variance
from samples import images, table

with warnings.catch_warnings(action="ignore"):
    import geoopt

EXTENSIONS = {"conditional": True, "memory": True, "learn_curvature": True, "curriculum": True}


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(0, 10**6), st.floats(0.1, 3), st.floats(0.01, 1))
def test_the_ball_matches_geoopt(seed, c, size):
    ball = geoopt.PoincareBall(torch.tensor(c, dtype=torch.float64))
    v = size * torch.tensor(np.random.default_rng(seed).normal(size=(6, 5)))
    x = poincare.exp0(v, c)
    torch.testing.assert_close(x, ball.expmap0(v / 2))
    torch.testing.assert_close(poincare.log0(x, c), v)
    torch.testing.assert_close(ball.dist0(x), v.norm(dim=1))
    torch.testing.assert_close(poincare.mobius_add(x, x.flip(0), c), ball.mobius_add(x, x.flip(0)))
    torch.testing.assert_close(
        poincare.distances(x, c), ball.dist(x[:, None], x[None]), atol=1e-6, rtol=1e-6
    )


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.sampled_from([0, 1e-20, 1e-3, 1, 50, 1e6]), st.floats(0.1, 3))
def test_gradients_are_finite_at_the_origin_the_edge_and_on_duplicates(size, c):
    v = (size * torch.tensor([[1.0, 2], [1, 2], [-1, -2]])).requires_grad_()
    c = torch.tensor(c, requires_grad=True)
    x = poincare.exp0(v, c)
    total = (
        poincare.distances(x, c).sum()
        + poincare.log0(poincare.mobius_add(x, x.flip(0), c), c).sum()
    )
    assert all(value.isfinite().all() for value in (total, *torch.autograd.grad(total, [v, c])))


def test_the_modulator_is_symmetric_and_keeps_rows_summing_to_one():
    torch.manual_seed(0)
    uniform = torch.full((4, 4), 0.25)
    edges = Modulator(4)(uniform, 5 * torch.eye(4))
    torch.testing.assert_close(edges.sum(1), torch.ones(4))
    # Symmetric weights, renormalised by row, have equal products around a cycle in both directions.
    w = 2 * edges - uniform
    torch.testing.assert_close(w[0, 1] * w[1, 2] * w[2, 0], w[1, 0] * w[2, 1] * w[0, 2])
    assert not torch.allclose(edges, uniform, atol=1e-3)


def test_the_fairness_loss_is_the_population_variance_of_present_groups():
    means = torch.tensor([[1.0], [3.0], [50.0]])
    assert variance(means, torch.tensor([[1.0], [1.0], [0.0]])) == 1
    assert variance(means, torch.tensor([[1.0], [0.0], [0.0]])) == 0


@pytest.mark.parametrize("options", [{}, EXTENSIONS])
@pytest.mark.parametrize("on_clip", [False, True])
def test_every_parameter_is_trained(monkeypatch, clip, on_clip, options):
    watched = {}

    def watching(loss, modules):
        named = torch.nn.ModuleList(modules).named_parameters()
        # The heads have been trained by now.
        trained = [(name, p) for name, p in named if not name.startswith("0.heads.")]
        watched.update({name: (p, p.detach().to("cpu", copy=True)) for name, p in trained})
        return fairreg.Step(loss, modules)

    monkeypatch.setattr(method, "Step", watching)
    X, y, S = images() if on_clip else table()
    text = [f"finding {i % 5}" for i in range(len(y))] if on_clip else None
    FRPClassifier(
        encoder=clip if on_clip else "mlp",
        epochs=3,
        optimizer="adamw",
        weight_decay=0,
        random_state=0,
        **options,
    ).fit(X, y, sensitive_features=S, text=text)
    assert {"1.graph.modulator.mu_logit", "1.graph.modulator.source.weight", "0.context"} <= set(
        watched
    )
    assert ("1.graph.log_curvature" in watched) == bool(options)
    assert [name for name, (now, before) in watched.items() if torch.equal(now.cpu(), before)] == []


def scores_on_clip(clip, **options):
    X, y, S = images()
    text = [None, "", *(f"note {i}" for i in range(58))]
    options = {"head_folds": 2} | options
    clf = FRPClassifier(encoder=clip, epochs=3, lr=0.01, dropout=0, random_state=0, **options)
    return clf.fit(X, y, sensitive_features=S, text=text).predict_proba(X)


@pytest.fixture(scope="module")
def default_scores(clip):
    return scores_on_clip(clip)


@pytest.mark.parametrize(
    "switch",
    [
        {"modulator": False},
        {"hyperbolic": False},
        {"graph": False},
        {"use_text": False},
        {"lambda_fair": 0},
        {"symmetric": True},
        {"conditional": False},
        {"memory": False},
        {"learn_curvature": True},
        {"curriculum": True},
        {"head_folds": 0},
    ],
    ids=str,
)
def test_each_switch_changes_the_model(clip, default_scores, switch):
    assert (scores_on_clip(clip, **switch) != default_scores).any()


def test_prediction_runs_no_tower(clip):
    X, y, S = images()
    clf = FRPClassifier(encoder=clip, epochs=1).fit(X, y, sensitive_features=S)
    expected = clf.predict_proba(X)
    clf.model_.tower.forward = None
    assert (clf.predict_proba(X[::-1])[::-1] == expected).all()


@pytest.mark.parametrize("S", [[None] * 60, ["one group"] * 60])
def test_the_extensions_cope_without_groups(S):
    X, y, _ = table(60)
    with warnings.catch_warnings(action="ignore"):
        clf = FRPClassifier(epochs=2, **EXTENSIONS).fit(X, y, sensitive_features=S)
    assert np.isfinite(clf.predict_proba(X)).all()


def test_the_papers_preset_is_the_published_objective_and_gives_way_to_arguments():
    X, y, S = table(200)

    def scores(**params):
        clf = FRPClassifier(epochs=2, random_state=0, **params)
        return clf.fit(X, y, sensitive_features=S).predict_proba(X)

    published = {"lambda_fair": 0.1, "symmetric": True, "conditional": False, "memory": False}
    assert (scores(preset="paper") == scores(**published)).all()
    assert (scores(preset="paper", memory=True) == scores(**published | {"memory": True})).all()
    with pytest.raises(fairreg.InputError, match="preset must be None or 'paper', not 'Paper'"):
        scores(preset="Paper")


def test_a_prompt_map_has_a_linear_layers_gradients_in_memory_that_it_reuses():
    ours, plain, places = PromptMap(3, 5), torch.nn.Linear(3, 5), set()
    ours.load_state_dict(plain.state_dict())
    for uses in (1, 2, 1):
        rows, found = torch.randn(uses, 3, requires_grad=True), []
        for layer in (ours, plain):
            layer.zero_grad()
            rows.grad = None
            wanted = [rows, *layer.parameters()]
            sum(layer(row).square().sum() for row in rows).backward(inputs=wanted)
            found.append([tensor.grad for tensor in wanted])
        torch.testing.assert_close(*found)
        places.add(ours.weight.grad.data_ptr())
    assert places == {ours.spare.data_ptr()}
