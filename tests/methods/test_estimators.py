import random

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils.estimator_checks import check_estimator

import fairreg
from fairreg import ERMClassifier, FCROClassifier, FRPClassifier, InputError
from fairreg.errors import TrainingError
from samples import Counting, Interrupted, images, small_mlp, table

LEADING = [ERMClassifier, FRPClassifier, FCROClassifier]
MINIBATCH = "Repeating a row changes the batches and their number; a weight does not."


class WithAttributes:
    """scikit-learn's checks pass no attributes, without which a fairness method refuses."""

    def fit(self, X, y, sample_weight=None):
        groups = None if y is None else np.arange(np.asarray(y).shape[0]) % 2
        return super().fit(X, y, sample_weight=sample_weight, sensitive_features=groups)


class FRP(WithAttributes, FRPClassifier):
    pass


class FCRO(WithAttributes, FCROClassifier):
    pass


@pytest.mark.filterwarnings("ignore::fairreg.FairregWarning")
@pytest.mark.parametrize(
    ("method", "small"),
    [
        (ERMClassifier, {"lr": 0.05}),
        (FRP, {"lr": 0.02, "n_ctx": 2, "layers": 1}),
        (FCRO, {"lr": 0.02, "dim": 32, "sensitive_epochs": 1}),
    ],
    ids=["erm", "frp", "fcro"],
)
def test_scikit_learn_checks(method, small):
    expected = {
        f"check_sample_weight_equivalence_on_{k}_data": MINIBATCH for k in ("dense", "sparse")
    }
    quick = method(encoder=small_mlp(), epochs=4, **small)
    results = check_estimator(quick, expected_failed_checks=expected, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("method", LEADING)
def test_the_seed_fixes_the_result_and_no_global_state_moves(method):
    X, y, S = table()

    def state():
        numpy_state = np.random.get_state()
        return (
            torch.get_rng_state().tolist(),
            numpy_state[1].tolist(),
            numpy_state[2],
            random.getstate(),
            torch.get_num_threads(),
        )

    before = state()
    first, again, other, unseeded = (
        method(epochs=2, random_state=seed).fit(X, y, sensitive_features=S).predict_proba(X)
        for seed in (1, 1, 2, None)
    )
    assert state() == before
    assert (first == again).all()
    assert not np.allclose(first, other)
    assert not np.allclose(first, unseeded)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1]}, "y has 2 rows where 300"),
        ({"y": np.ones(300)}, "only one class"),
        ({"y": ["a"] * 299 + [np.nan]}, "no label"),
        ({"sensitive_features": [0, 1]}, "sensitive_features has 2 rows"),
        ({"sensitive_features": pd.Series(range(300), name="id")}, "'id' has 300 distinct.*50"),
        ({"sample_weight": -np.ones(300)}, "not negative"),
        ({"patients": [None] * 300}, "patients is empty"),
        ({"text": ["note"] * 300}, "needs a CLIP encoder"),
        ({"validation": 1.5}, "between 0 and 1"),
    ],
)
def test_bad_data_gives_one_clear_error(change, message):
    X, y, S = table()
    with pytest.raises(InputError, match=message):
        FRPClassifier().fit(**{"X": X, "y": y, "sensitive_features": S} | change)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"encoder": "mpl"}, "Did you mean 'mlp'"),
        ({"encoder": "cnn"}, "takes images"),
        ({"encoder": torch.nn.Linear(2, 2)}, "ModuleEncoder"),
        ({"epochs": 0}, "epochs must be"),
        ({"views": 0}, "views must be"),
        ({"precision": "half"}, "Unknown precision"),
        ({"device": "gpu"}, "Unknown device"),
        ({"selection": "auc"}, "Pass validation="),
    ],
)
def test_bad_settings_give_one_clear_error(params, message):
    X, y, _ = table()
    with pytest.raises(InputError, match=message):
        ERMClassifier(**params).fit(X, y)


def test_limits_on_classes_and_groups():
    X = np.zeros((30_000, 1))
    with pytest.raises(InputError, match="limit is 1000"):
        ERMClassifier().fit(X, np.arange(30_000))
    S = np.random.default_rng(0).integers(50, size=(30_000, 3))
    with pytest.raises(InputError, match="limit is 10000"):
        ERMClassifier().fit(X, np.arange(30_000) % 2, sensitive_features=S)


def test_a_diverging_loss_stops_the_fit():
    X, y, _ = table()
    with pytest.raises(TrainingError, match=r"NaN.*Lower lr"):
        ERMClassifier(optimizer="sgd", lr=1e12).fit(X, y)


def test_running_out_of_memory_names_the_setting():
    class Hungry(fairreg.Debiaser):
        def loss(self, model, batch):
            raise torch.OutOfMemoryError

    X, y, S = table()
    with pytest.raises(TrainingError, match="Lower batch_size"):
        Hungry().fit(X, y, sensitive_features=S)


def test_a_threshold_needs_the_positive_class_and_follows_it():
    X, y, _ = table()
    labels = np.where(y, "malignant", "normal")
    with pytest.raises(InputError, match="pos_label"):
        ERMClassifier(threshold=0.2).fit(X, labels)
    clf = ERMClassifier(epochs=3, threshold="sensitivity:0.95", pos_label="malignant")
    held = {"validation": (X[150:], labels[150:])}
    clf.fit(X[:150], labels[:150], **held)
    assert (clf.predict(X[150:])[y[150:] == 1] == "malignant").mean() == pytest.approx(
        0.95, abs=0.02
    )
    clf.set_params(threshold="prevalence").fit(X[:150], labels[:150], **held)
    assert (clf.predict(X[150:]) == "malignant").sum() == y[150:].sum()
    with pytest.warns(fairreg.FairregWarning, match="rests on 2. held-out cases"):
        clf.set_params(threshold="sensitivity:0.95", random_state=0).fit(X, labels)


@pytest.mark.parametrize("method", LEADING)
def test_selection_goes_back_to_the_chosen_epoch(method):
    X, y, S = table(60)
    held = table(60)[0], 1 - y, S  # Reversed labels: the more it learns, the worse it scores.
    clf = method(epochs=8, selection="auc", random_state=0).fit(
        X, y, sensitive_features=S, validation=held
    )
    scored = clf.history_.dropna(subset="auc")
    assert scored["auc"].max() > scored["auc"].iloc[-1]
    assert fairreg.metrics.auc(held[1], clf.predict_proba(X)) == pytest.approx(scored["auc"].max())


def test_rows_of_weight_zero_leave_no_trace():
    X, y, _ = table()
    clf = ERMClassifier(epochs=2, random_state=0)
    weighted = clf.fit(X, y, sample_weight=np.arange(300) < 200).predict_proba(X)
    assert (weighted == clf.fit(X[:200], y[:200]).predict_proba(X)).all()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_stays_close_and_out_of_the_losses(precision):
    X, y, S = images()
    found = [
        FCROClassifier(encoder="cnn", epochs=1, precision=p, random_state=0).fit(
            X, y, sensitive_features=S
        )
        for p in (precision, "float32")
    ]
    low, full = (clf.predict_proba(X) for clf in found)
    assert 0 < abs(low - full).max() < 0.2
    assert found[0].embed(X).dtype == np.float32


@pytest.mark.usefixtures("short_recipes")
@pytest.mark.parametrize("method", LEADING)
def test_finetuning_trains_a_copy_of_the_backbone(method):
    X, y, S = images()
    encoder = Counting()
    before = fairreg.checksum(encoder.backbone())
    clf = method(encoder=encoder, finetune=True, epochs=1).fit(X, y, sensitive_features=S)
    tuned = next(p for p in clf.model_.parameters() if p.shape == (24, 192))
    assert not torch.equal(tuned, encoder.backbone()[1].weight)
    assert fairreg.checksum(encoder.backbone()) == before


@pytest.mark.usefixtures("short_recipes")
def test_a_fit_resumes_from_its_last_finished_epoch(tmp_path, monkeypatch):
    X, y, S = images(64)
    clf = Interrupted(
        encoder=Counting(), finetune=True, end_to_end=True, epochs=4, checkpoint=tmp_path,
        selection="top-five", batch_size=32,
    )  # fmt: skip
    arguments = {"sensitive_features": S, "validation": (X, y, S)}
    monkeypatch.setattr(Interrupted, "calls_left", 8)  # Two batches an epoch.
    whole = clf.fit(X, y, **arguments).predict_proba(X)
    Interrupted.calls_left = 5
    with pytest.raises(KeyboardInterrupt):
        clf.fit(X, y, **arguments)
    Interrupted.calls_left = 4
    assert (clf.fit(X, y, **arguments).predict_proba(X) == whole).all()
    assert not list(tmp_path.iterdir())


def test_a_model_file_holds_no_lone_patients_diagnosis(tmp_path):
    X, y, _ = table(200)
    race, ids = np.where(np.arange(200) < 6, "Alone", "Many"), np.arange(200).clip(min=5)
    model = ERMClassifier(epochs=1, threshold=None)
    model.fit(X, y, sensitive_features=race, patients=ids).save(tmp_path / "m")
    task = fairreg.load(tmp_path / "m").task_
    assert task.cell_counts == [[0, 0], np.bincount(y).tolist()]
