"""Wide features reach a method as their principal components."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import fairreg
import fairreg.inspection
from fairreg.nn.projection import fit_projection
from samples import images


def embeddings(n, width=2100, seed=0):
    """Twenty hidden factors in every column, and a label that follows the first."""
    rng = np.random.default_rng(seed)
    factors, mixing = rng.normal(size=(n, 20)), np.random.default_rng(9).normal(size=(20, width))
    return (factors @ mixing + rng.normal(size=(n, width))).astype(np.float32), factors[:, 0] > 0


def erm(**params):
    return fairreg.ERMClassifier(**{"threshold": None, "epochs": 10, "random_state": 0} | params)


def test_the_components_hold_the_factors_and_are_half_whitened():
    X = torch.from_numpy(embeddings(200, 300)[0])
    narrow = fit_projection(X, 300)(X)
    assert narrow.shape == (200, 50)
    sizes = torch.linalg.svdvals(narrow)
    raw = torch.linalg.svdvals((X - X.mean(0)) / X.std(0))
    assert float(sizes[0] / sizes[19]) ** 2 == pytest.approx(float(raw[0] / raw[19]), rel=0.02)
    assert sizes[19] > 2 * sizes[20]
    assert 0.5 < narrow.std(0).min() < narrow.std(0).max() < 1.5


def test_a_column_of_its_own_beside_an_embedding_is_kept():
    X = torch.from_numpy(embeddings(200, 2100)[0])
    X[:, 7] = torch.from_numpy(np.random.default_rng(1).normal(size=200))
    projection = fit_projection(X, 2100)
    assert 7 in projection.kept
    assert len(projection.kept) < 21
    assert torch.equal(projection(X)[:, : len(projection.kept)], X[:, projection.kept])


@pytest.mark.parametrize("X", [torch.randn(200, 300), torch.zeros(200, 300), torch.randn(3, 300)])
def test_independent_or_constant_columns_and_very_few_rows_stay_as_they_are(X):
    assert fit_projection(X, 300) is None


def test_each_slice_of_a_volume_is_projected():
    X = torch.from_numpy(embeddings(120, 100)[0])
    projection = fit_projection(X.view(40, 300).repeat(3, 1), 100, n_joint=4)
    torch.testing.assert_close(projection(X.view(40, 300)), projection(X).view(40, -1))
    assert torch.equal(projection(X)[:, :4], X[:, :4])


def test_a_wide_table_is_learnt_saved_and_predicted_row_by_row(tmp_path):
    (X, y), (new_X, new_y) = embeddings(400), embeddings(200, seed=1)
    model = erm(epochs=30).fit(X, y)
    scores = model.predict_proba(new_X)
    assert model.task_.vector_dim == 100
    assert roc_auc_score(new_y, scores[:, 1]) > 0.95
    model.save(tmp_path / "model")
    assert np.array_equal(fairreg.load(tmp_path / "model").predict_proba(new_X[5:6]), scores[5:6])


@pytest.mark.parametrize(("width", "n_dropouts"), [(2100, 2), (100, 1)])
def test_a_cautious_network_drops_components_twice(width, n_dropouts):
    network = erm(epochs=1).fit(*embeddings(200, width)).task_.encoder(cautious=True)
    assert sum(isinstance(layer, torch.nn.Dropout) for layer in network.modules()) == n_dropouts


@pytest.mark.parametrize(("strength", "width"), [(0.0, 2100), (0.3, 50)])
def test_a_probe_takes_components_only_for_its_penalty(strength, width, tmp_path):
    (X, y), groups = embeddings(200), np.arange(200) % 2
    model = fairreg.create("fair-probe", strength=strength, threshold=None)
    assert model.fit(X, y, sensitive_features=groups).task_.vector_dim == width
    assert model.task_.predictability == 0  # It has no learning rate to set.
    model.save(tmp_path / "model")
    assert np.array_equal(fairreg.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_the_projection_can_be_switched_off():
    model = erm(encoder=fairreg.MLPEncoder(project=False), epochs=1).fit(*embeddings(40))
    assert model.task_.vector_dim == 2100


@pytest.mark.parametrize("views", [2, "fresh"])
def test_clip_keeps_its_embedding_beside_the_components(clip, monkeypatch, tmp_path, views):
    monkeypatch.setattr("fairreg_encoders.pretrained.WIDEST_UNPROJECTED", 0)
    X, y, _ = images(80)
    model = erm(encoder=clip, views=views, epochs=1, precision="float32").fit(X, y)
    task, x = model.task_, torch.from_numpy(model.input_features(X))
    own = task.source.backbone()(task.source.transform(list(X), False))[:, :32]
    torch.testing.assert_close(task.features()(x), own, atol=1e-4, rtol=0)
    assert torch.equal(task.all_features()(x), x[:, 32:])
    assert x.shape[1] < task.source.state["dim"] / 2
    model.save(tmp_path / "model")
    assert np.array_equal(fairreg.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))
    assert fairreg.inspection.grad_cam(model, X[:2]).shape == (2, 16, 16)


def test_labels_that_the_features_predict_get_a_higher_rate_than_noisy_ones():
    X, y = embeddings(400)
    noisy = np.where(np.random.default_rng(1).random(400) < 0.3, ~y, y)
    rates = [erm(epochs=1).fit(X, labels).recipe_.lr for labels in (y, noisy)]
    assert rates == pytest.approx([1e-3, 3e-4])


def test_a_patients_other_rows_do_not_make_random_labels_look_predictable():
    rng = np.random.default_rng(1)
    patients = np.repeat(np.arange(100), 4)
    X = embeddings(100)[0][patients] + rng.normal(0, 0.1, (400, 2100))
    model = erm(epochs=1).fit(X, rng.integers(2, size=100)[patients], patients=patients)
    assert model.task_.predictability < 0.1


def test_unknown_labels_do_not_count_in_how_predictable_findings_are():
    X, y = embeddings(400)
    findings = np.c_[y, ~y].astype(float)
    full = erm(epochs=1).fit(X, findings).task_.predictability
    findings[::10, 1] = np.nan
    assert erm(epochs=1).fit(X, findings).task_.predictability == pytest.approx(full, abs=0.06)
    assert full > 0.45


def test_a_wide_row_has_the_same_score_alone_as_among_others():
    X, y = embeddings(200)
    model = erm(epochs=1).fit(X, y)
    scores = model.predict_proba(X)
    for rows in ([7], [7, 199, 3], range(70)):
        assert np.array_equal(model.predict_proba(X[rows]), scores[rows])
