import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

import fairreg
from fairreg import ERMClassifier, FCROClassifier, ModuleEncoder
from fairreg.data.inputs import as_inputs
from samples import image_files, images, table

N = 320
Y, SEX = np.arange(N) % 2, np.arange(N) // 2 % 2


class Generated(Dataset):
    """Makes each item when asked, and knows how many were in memory at once."""

    def __init__(self, shape):
        self.shape, self.alive, self.most = shape, weakref.WeakValueDictionary(), 0

    def __len__(self):
        return N

    def __getitem__(self, index):
        x = torch.randn(self.shape, generator=torch.Generator().manual_seed(index)) + Y[index]
        self.alive[id(x)] = x
        self.most = max(self.most, len(self.alive))
        return x, Y[index], {"sex": SEX[index]}


def linear(width):
    torch.manual_seed(0)
    return ModuleEncoder(nn.Sequential(nn.Flatten(), nn.Linear(width, 16)))


@pytest.mark.usefixtures("short_recipes")
@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("shape", [(24,), (2, 3, 4), (1, 2, 3, 4)])
def test_fcro_trains_a_users_network_without_loading_the_dataset(shape, finetune, tmp_path):
    data = Generated(shape)
    model = FCROClassifier(encoder=linear(24), finetune=finetune, epochs=4, lr=0.01, random_state=0)
    model.fit(data, Y, sensitive_features=SEX, validation=0.2).save(tmp_path / "model")
    scores = fairreg.load(tmp_path / "model", encoder=linear(24)).predict_proba(data)
    assert roc_auc_score(Y, scores[:, 1]) > 0.95
    assert data.most <= 65
    stacked = torch.stack([data[k][0] for k in range(N)])
    np.testing.assert_allclose(model.predict_proba(stacked), scores, atol=1e-5)


def test_items_reach_the_network_as_they_are():
    tokens = torch.randint(9, (40, 5), generator=torch.Generator().manual_seed(0))
    network, data = nn.Embedding(9, 3), TensorDataset(tokens)
    model = ERMClassifier(encoder=ModuleEncoder(network), epochs=1, precision="float32")
    features = model.fit(data, Y[:40]).input_features(data)
    np.testing.assert_array_equal(features, network(tokens).flatten(1).detach())
    own = fairreg.from_module(nn.Sequential(network, nn.Flatten(), nn.Linear(15, 2)))
    np.testing.assert_allclose(
        own.predict_proba(data), own.module(tokens).softmax(1).detach(), 1e-5
    )


class Listed:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def test_a_dataset_of_pictures_or_vectors_equals_their_array():
    (pixels, y, _), (frame, labels, _) = images(), table()
    vectors = torch.tensor(np.asarray(frame, np.float32))
    for encoder, array, data, truth in [
        ("cnn", pixels, Listed([(Image.fromarray(p), 0) for p in pixels]), y),
        ("auto", vectors, Subset(TensorDataset(vectors, vectors), range(len(vectors))), labels),
    ]:
        first, second = (
            ERMClassifier(encoder=encoder, epochs=2, random_state=0).fit(X, truth).predict_proba(X)
            for X in (array, data)
        )
        np.testing.assert_allclose(first, second, atol=1e-6)


def test_a_dataset_that_augments_leaves_no_wrong_features_in_the_cache(empty_cache):
    plain = torch.randn(40, 2, 3, generator=torch.Generator().manual_seed(0))

    class Flipping(Listed):
        def __getitem__(self, index):
            return self.items[index].flip(1) if torch.rand(()) < 0.5 else self.items[index]

    encoder = ModuleEncoder(nn.Identity())
    model = ERMClassifier(encoder=encoder, epochs=1, random_state=0).fit(Flipping(plain), Y[:40])
    np.testing.assert_array_equal(model.input_features(Listed(plain)), plain.flatten(1))


def test_a_study_takes_a_dataset():
    data = Generated((2, 3, 4))
    study = fairreg.compare(
        data, Y, sensitive_features=SEX, methods=["erm", "repair"], encoder=linear(24), seeds=1,
        cv=None, n_jobs=1, settings={"epochs": 20},
    )  # fmt: skip
    assert study.results.query("metric == 'auc'")["value"].min() > 0.95
    assert data.most <= 65


class Stream(IterableDataset):
    def __iter__(self):
        return iter([])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (DataLoader(Generated((3,))), r"loader\.dataset"),
        (Stream(), "map-style"),
        (Listed([{"image": 1, "label": 0}] * N), "dicts, with the keys image, label"),
        (Listed([(0, torch.ones(3), 1)] * N), "start with a number"),
        (TensorDataset(torch.ones(N), torch.ones(N, 4)), "start with a number"),
        ([{"image": np.ones((8, 8)), "age": 50}] * N, "under 'image', beside 'age'"),
        ([(np.ones((8, 8)), 0, "F")] * N, r"row\[0\] for row in X"),
        (Listed([]), "no rows"),
    ],
)
def test_what_is_no_indexed_dataset_of_inputs_is_refused(X, message):
    with pytest.raises(fairreg.InputError, match=message):
        ERMClassifier(encoder=linear(3)).fit(X, Y)


def test_tokens_reach_a_users_network_in_a_repair_a_study_and_a_search():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    tokens = torch.from_numpy(rng.integers(20, size=(200, 6)) + 20 * y[:, None])
    X, S = torch.utils.data.TensorDataset(tokens, torch.from_numpy(y)), rng.integers(2, size=200)
    own = {"encoder": fairreg.ModuleEncoder(torch.nn.Embedding(40, 4))}
    quick = {"methods": ["erm", "fair-probe"], "settings": {"epochs": 2}, "n_jobs": 1}
    repair = fairreg.RepairClassifier(fairreg.ERMClassifier(epochs=2), **own)
    for model in (repair, fairreg.FairSearch(budget=1, folds=2, **own, **quick)):
        assert model.fit(X, y, sensitive_features=S).predict_proba(X).shape == (200, 2)
    study = fairreg.compare(X, y, sensitive_features=S, seeds=1, cv=None, **own, **quick)
    assert study.trials["error"].isna().all()


def test_a_pair_of_numbers_may_hold_the_label_and_is_refused():
    class Pairs(torch.utils.data.Dataset):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return 0.5, index % 2

    with pytest.raises(fairreg.InputError, match="may be the label"):
        fairreg.ERMClassifier().fit(Pairs(), np.arange(10) % 2)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: Listed([(k, image, label, "F") for k, (image, label) in enumerate(rows)]),
        lambda rows: Listed([{"image": image, "label": label} for image, label in rows]),
        lambda rows: [{"label": label, "image": image} for image, label in rows],
        list,
    ],
)
def test_the_image_is_found_among_an_items_index_and_label(wrap, tmp_path):
    paths, y, _ = image_files(tmp_path, 10)
    for given in (paths, torch.tensor(images(10)[0])):
        inputs = as_inputs(wrap(list(zip(given, y, strict=True))))
        assert inputs.kind == "images"
        np.testing.assert_array_equal([np.asarray(row) for row in inputs.rows], given)


def test_a_table_of_paths_and_labels_is_not_trained_on_its_labels(tmp_path):
    paths, y, _ = image_files(tmp_path, 10)
    manifest = pd.DataFrame({"file": list(map(str, paths)), "dx": np.where(y, "ill", "well")})
    with pytest.raises(fairreg.InputError, match=r"label in 'dx'.*Pass X\['file'\] alone"):
        ERMClassifier().fit(manifest, y)


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("container", [TensorDataset, torch.clone])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_row_that_is_not_finite_gets_no_score(finetune, container, value):
    good = torch.randn(12, 2, 3, generator=torch.Generator().manual_seed(0))
    bad = good.clone()
    bad[7, 1, 1] = value
    # The ReLU would hide -inf from a check of the scores.
    encoder = ModuleEncoder(nn.Sequential(nn.ReLU(), nn.Linear(3, 2)))
    model = ERMClassifier(encoder=encoder, finetune=finetune, epochs=1)
    with pytest.raises(fairreg.InputError, match="X holds NaN or infinite"):
        model.fit(container(bad), Y[:12])
    with pytest.raises(fairreg.InputError, match="X holds NaN or infinite"):
        model.fit(container(good), Y[:12]).predict(container(bad))


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("container", [TensorDataset, torch.Tensor.numpy])
def test_a_network_may_fill_in_nan_itself(finetune, container):
    class Filling(nn.Linear):
        def forward(self, x):
            return super().forward(x.nan_to_num())

    X = torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
    X[7, 1] = np.nan
    model = ERMClassifier(encoder=ModuleEncoder(Filling(3, 2)), finetune=finetune, epochs=1)
    scores = model.fit(container(X), Y[:12]).predict_proba(container(X))
    assert scores == pytest.approx(model.predict_proba(container(X.nan_to_num())))


def test_an_empty_or_overflowing_row_of_a_table_is_named():
    X = np.random.default_rng(0).normal(size=(12, 3))
    model, own = ERMClassifier(epochs=1), ERMClassifier(encoder=linear(3), finetune=True, epochs=1)
    model.fit(X, Y[:12]), own.fit(X, Y[:12])
    X[7] = np.nan
    with pytest.warns(fairreg.FairregWarning, match=r"no value at all \(positions 7\)"):
        model.predict(X)
    with pytest.raises(fairreg.InputError, match="X holds NaN"):
        own.predict(X)
    X[7] = 1e38
    own.model_.requires_grad_(False)
    for weight in own.model_.parameters():
        weight.fill_(10)
    with pytest.raises(fairreg.InputError, match="1 of 12 rows, at the positions 7"):
        own.predict(X)
