import json

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from fairreg import FCROClassifier, FCROLoss, InputError
from fairreg.metrics import delta_ed
from fairreg_fcro.subspace import leading_basis, updated_basis
from fairreg_fcro.terms import row_loss
from samples import Counting, images, table


@pytest.mark.parametrize("conditional", [False, True])
def test_losses_match_the_authors_values(data_dir, conditional):
    path = data_dir.parent / "spec" / "fcro-vectors.json"
    if not path.exists():
        pytest.skip("the authors' reference values are not beside the data folder")
    vectors = json.loads(path.read_text())
    target, sensitive = (
        normalize(torch.tensor(vectors[k], dtype=torch.float64))
        for k in ("z_target", "z_sensitive")
    )
    y = vectors["y"] if conditional else None
    found = (
        FCROLoss(vectors["rank"], noise_free=False).fit(sensitive, y).terms(target, sensitive, y)
    )
    suffix = "_conditional" if conditional else ""
    assert [float(v) for v in found] == pytest.approx(
        [vectors["expected"][k + suffix] for k in ("column", "row")], abs=1e-12
    )


def low_rank_rows(n):
    torch.manual_seed(0)
    return torch.randn(n, 8) * torch.tensor([9, 6, 3, 0.1, 0.1, 0.1, 0.1, 0.1])


@pytest.mark.parametrize(("rank", "kept"), [(2, 2), (0.99, 3), (0.01, 1)])
def test_rank_is_a_count_or_a_share(rank, kept):
    rows = low_rank_rows(500)
    basis = leading_basis(rows.T @ rows, rank)
    top = torch.linalg.svd(rows).Vh[:kept]
    torch.testing.assert_close(basis @ basis.T, top.T @ top, atol=1e-4, rtol=0)


def test_the_accumulated_subspace_approaches_the_static_one():
    rows, basis = low_rank_rows(512), torch.zeros(8, 8)
    for batch in rows.split(64):
        basis = updated_basis(basis, batch, 0.99)
    static = leading_basis(rows.T @ rows, 0.99)
    torch.testing.assert_close(basis @ basis.T, static @ static.T, atol=0.03, rtol=0)


def test_the_noise_free_row_loss_is_small_for_independent_branches_only():
    torch.manual_seed(0)
    a, b, ones = normalize(torch.randn(64, 32)), normalize(torch.randn(64, 32)), torch.ones(64)
    assert row_loss(a, b, ones, noise_free=True) < 0.1 * row_loss(a, b, ones, noise_free=False)
    assert row_loss(a, a, ones, noise_free=True) > 0.5 * row_loss(a, a, ones, noise_free=False)


def test_a_class_with_one_row_is_left_out_of_the_average():
    torch.manual_seed(0)
    a, b, y = torch.randn(6, 4), torch.randn(6, 4), torch.tensor([0, 0, 0, 0, 0, 1])
    penalty = FCROLoss(rank=1).fit(b, y)
    torch.testing.assert_close(penalty.terms(a, b, y), penalty.terms(a[:5], b[:5], y[:5]))


@pytest.mark.parametrize(("params", "share"), [({}, 0.1), ({"prior_correction": False}, 0.5)])
def test_balanced_batches_leave_the_class_prior_intact_unless_asked(params, share):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 2)), rng.random(2000) < 0.1
    clf = FCROClassifier(epochs=5, random_state=0, **params)
    clf.fit(X, y, sensitive_features=X[:, 0] > 0)
    assert clf.predict_proba(X)[:, 1].mean() == pytest.approx(share, abs=0.04)


def test_the_live_branch_equals_the_stored_one_without_augmentation():
    X, y, S = table()
    live, stored = (
        FCROClassifier(epochs=2, live=live, random_state=0)
        .fit(X, y, sensitive_features=S)
        .predict_proba(X)
        for live in (True, False)
    )
    assert live == pytest.approx(stored, abs=1e-3)


def test_the_papers_recipe_runs():
    X, y, S = images()
    clf = FCROClassifier(
        preset="paper",
        encoder=Counting(),
        finetune=True,
        accumulative=True,
        rank=0.99,
        conditional=False,
        epochs=2,
    )
    assert np.linalg.norm(clf.fit(X, y, sensitive_features=S).embed(X), axis=1) == pytest.approx(
        1, abs=1e-5
    )
    with pytest.raises(InputError, match="rank must be"):
        clf.set_params(rank=2.5).fit(X, y, sensitive_features=S)


def test_the_papers_preset_has_the_published_losses_and_weights():
    X, y, S = table(200)
    published = {
        "lambda_col": 80, "lambda_row": 500, "live": True, "noise_free": False,
        "decisions": False, "logit_scale": 1, "prior_correction": False,
    }  # fmt: skip
    preset, spelt_out, default = (
        FCROClassifier(epochs=2, random_state=0, **params)
        .fit(X, y, sensitive_features=S)
        .predict_proba(X)
        for params in ({"preset": "paper"}, published, {})
    )
    assert (preset == spelt_out).all() and (preset != default).all()


@pytest.mark.long
def test_the_loss_on_decisions_keeps_the_gap_closed_over_many_steps():
    X, y, S = table(20_000)

    def gap(**params):
        clf = FCROClassifier(
            threshold="prevalence", epochs=8, sensitive_epochs=2, random_state=0, **params
        )
        decided = clf.fit(X[:10_000], y[:10_000], sensitive_features=S[:10_000]).predict(X[10_000:])
        gaps = [delta_ed(y[10_000:], decided, sensitive_features=S[a][10_000:]) for a in S]
        return np.mean(gaps)

    assert gap() < 0.6 * gap(decisions=False)
