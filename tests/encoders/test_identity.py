"""Whatever changes a result changes the key of the cache, of a trial and of a checkpoint."""

import functools
import importlib
import os
import re
import sys
import tempfile
import threading
from pathlib import Path
from types import ModuleType
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

import fairreg
from fairreg import ERMClassifier, FairregWarning, ModuleEncoder
from fairreg._utils.digests import digest
from fairreg.benchmark.store import TrialStore
from fairreg.encoders.cache import FeatureCache
from fairreg.errors import ModelFileError
from fairreg.training.checkpoints import Checkpoints
from fairreg.training.identity import method_identity
from samples import Counting, images, python, table

X, y, S = images(40)
# Only what a network or a transform makes of its input can show these.
OUTSIDE = {"gain": 1.0, "offset": 0.0}


class Gain(nn.Module):
    def forward(self, x):
        return x * OUTSIDE["gain"]


def encoder(weights=0, pooling=0, stride=0, slope=0, divisor=0, flip=0):
    torch.manual_seed(weights)
    pool = (nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)[bool(pooling)](2)
    network = nn.Sequential(nn.Conv2d(1, 4, 3, 1 + stride), nn.LeakyReLU(slope / 10), Gain(), pool)

    def transform(pixels):
        image = torch.tensor(pixels)[None] / (255 - 9 * divisor) + OUTSIDE["offset"]
        return image.flip(1) if flip else image

    return ModuleEncoder(network, transform)


OF_ENCODER = ["weights", "pooling", "stride", "slope", "divisor", "flip"]
OF_FEATURES = [*OF_ENCODER, "gain", "offset", "pixel"]
OF_FIT = [*OF_FEATURES, "label", "attribute", "patient", "held_out", "epochs", "seed"]


class Stop(BaseException):
    pass


def key_of(owner, method, work, read):
    """Stop the work where it first uses a key."""

    def stop(self, *arguments):
        raise Stop(read(self, *arguments))

    with mock.patch.object(owner, method, stop), pytest.raises(Stop) as stopped:
        work()
    return stopped.value.args[0]


def keys(**change):
    step = dict.fromkeys(OF_FIT, 0) | change
    pixels, labels, attributes, patients = X.copy(), y.copy(), S.copy(), np.arange(40)
    pixels[7, 3, 3] ^= step["pixel"]
    labels[step["label"]] ^= bool(step["label"])
    attributes.iloc[5, 0] += "x" * step["attribute"]
    patients[1 : 1 + step["patient"]] = 0
    shared = {"sensitive_features": attributes, "patients": patients}
    made, size = encoder(**{name: step[name] for name in OF_ENCODER}), 0.2 + step["held_out"] / 10
    params = {"epochs": 1 + step["epochs"]}
    outside = {"gain": 1 + step["gain"] / 20, "offset": step["offset"] / 20}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(OUTSIDE, outside):
        clf = ERMClassifier(encoder=made, random_state=step["seed"], checkpoint=folder, **params)
        path = TrialStore.path

        def study():
            fairreg.compare(
                pixels, labels, **shared, methods=["erm"], encoder=made, settings=params,
                seeds=[step["seed"]], validation_size=size, cv=None, out=folder,
            )  # fmt: skip

        def fit(**more):
            clf.fit(pixels, labels, **shared, **more)

        return {
            "cache": key_of(FeatureCache, "read", fit, lambda c, found: (c.path.name, *found)),
            "trial": key_of(TrialStore, "path", study, lambda s, trial: path(s, trial).name),
            "checkpoint": key_of(
                Checkpoints, "load", lambda: fit(validation=size), lambda c, run: c.digest
            ),
        }


@functools.cache
def keys_after(*steps):
    """Many examples start from the same inputs."""
    return keys(**dict(steps))


@pytest.mark.parametrize("name", OF_FIT)
@settings(derandomize=True, max_examples=2, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(OF_FIT), st.integers(1, 3), max_size=2), st.integers(1, 3))
def test_changing_any_input_changes_the_keys(name, start, step):
    others = sorted(item for item in start.items() if item[0] != name)
    before, after = keys_after(*others), keys_after(*others, (name, step))
    changed = {kind for kind in before if before[kind] != after[kind]}
    assert changed == {"trial", "checkpoint", *["cache"] * (name in OF_FEATURES)}


@pytest.mark.long
def test_the_same_inputs_give_the_same_keys_in_another_process(monkeypatch):
    code = "from test_identity import *; print(keys(), identity_in_a_notebook(NOTEBOOK))"
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    there = python(code, env=os.environ | {"PYTHONHASHSEED": seed})
    # A key covers the name of this module, and the script that is running.
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(sys.modules, "__main__", ModuleType("__main__"))
    here = importlib.import_module("test_identity")
    assert there == f"{here.keys()} {identity_in_a_notebook(NOTEBOOK)}\n"
    assert keys() == keys()


NOTEBOOK = """
import functools, random, types
from sklearn.base import BaseEstimator
GAIN, COLUMNS, CONFIG = 1, [0], types.SimpleNamespace(offset=1)
CALLS, COUNTS, NOISE = [], {"fits": 0}, random.Random()

@functools.cache
def cached(): return 1

def scaled(x):
    CALLS.append(NOISE.random())
    COUNTS["fits"] += 1
    x[:, COLUMNS] = 0
    return [GAIN * row + CONFIG.offset + cached() for row in x if row in {"a", "b", "c"}]

def make(width, depth):
    class Mine(BaseEstimator):
        layers, fits = depth, 0
        def __init__(self, step=None): self.step = step
        def fit(self, X, power=2):
            Mine.fits += 1
            self.width = width
            return scaled(X) ** power
    return Mine

model = make(3, 4)(step=lambda x: x + 5)
"""


def identity_in_a_notebook(cell, then=""):
    """Its code has no file, so only the objects themselves can show an edit."""
    exec(cell + then, space := {"__name__": "__main__"})
    return method_identity(space["model"], with_outer_data=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x + 5", "x - 5"),  # A lambda.
        ("** power", "* power"),  # A method.
        ("power=2", "power=3"),  # A default.
        ("make(3, 4)", "make(2, 4)"),  # A closure's value, under the name of an attribute.
        ("make(3, 4)", "make(3, 5)"),  # A class's constant.
        ("GAIN * row", "GAIN / row"),  # A function that it calls.
        ("return 1", "return 2"),  # One inside a decorator.
        ("= 1, [0]", "= 2, [0]"),  # A global constant, read in a comprehension.
        ("= 1, [0]", "= 1, [1]"),  # A global list, read in an assignment.
        ("offset=1", "offset=2"),  # A global object.
    ],
)
def test_an_edit_in_a_notebook_changes_the_identity(old, new):
    assert identity_in_a_notebook(NOTEBOOK.replace(old, new)) != identity_in_a_notebook(NOTEBOOK)


def test_counting_calls_and_moving_lines_leave_the_identity_alone():
    ran = "CALLS.append(1); COUNTS['fits'] = type(model).fits = 7"
    assert identity_in_a_notebook("\n\n" + NOTEBOOK, ran) == identity_in_a_notebook(NOTEBOOK)


def test_equal_values_have_one_digest_however_they_are_held():
    row, matrix = (1, 2), np.arange(6).reshape(2, 3)
    assert digest([row, row]) == digest([row, tuple([1, 2])])  # noqa: C409
    assert digest(matrix) == digest(np.asfortranarray(matrix)) != digest(matrix.reshape(3, 2))
    assert digest(torch.ones(2)) == digest(torch.ones(2)) != digest(torch.zeros(2))
    assert digest([threading.Lock(), 1]) == digest([threading.Lock(), 1])
    assert digest(re.compile("a")) != digest(re.compile("b"))
    assert len({digest(v) for v in (torch.float16, torch.float32, np.sin, np.cos, torch.sin)}) == 5


def test_a_masked_array_counts_with_its_mask():
    assert digest(np.ma.array([1, 2], mask=[0, 1])) != digest(np.ma.array([1, 2], mask=[1, 0]))


def test_it_counts_which_of_two_functions_is_used_again():
    first, second = (lambda: 1), (lambda: 2)
    assert digest([first, second, first]) != digest([first, second, second])


METHOD = """
import fairreg
class Mine(fairreg.ERMClassifier):
    def loss(self, model, batch):
        from helper import sign
        return sign() * batch.cross_entropy(model(batch.x))
"""


@pytest.mark.long
def test_a_trial_runs_again_when_a_file_that_the_method_imports_has_changed(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(METHOD)
    (tmp_path / "helper.py").write_text("import constants\ndef sign(): return constants.SIGN")
    (tmp_path / "constants.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    method, (rows, labels, attributes) = importlib.import_module("mine").Mine(epochs=20), table(600)

    def auc(sign):
        (tmp_path / "constants.py").write_text(f"SIGN = {sign}")
        study = fairreg.compare(
            rows, labels, sensitive_features=attributes, methods=[method], seeds=1, cv=None,
            out=tmp_path, n_jobs=1,
        )  # fmt: skip
        for module in ("helper", "constants"):
            sys.modules.pop(module, None)
        return study.by_method("overall", "auc")["value"].item()

    right, reversed_, again = map(auc, (1, -1, -1))
    del sys.modules["mine"]
    assert right > 0.8 and reversed_ == again < 0.5
    assert len(list(tmp_path.glob("trials/*.npz"))) == 2


class Interrupted(ERMClassifier):
    batches = 0

    def loss(self, model, batch):
        Interrupted.batches -= 1
        if Interrupted.batches == 0:
            raise KeyboardInterrupt
        return super().loss(model, batch)


@pytest.fixture
def interrupted(tmp_path):
    rows, labels, _ = table(200)
    clf = Interrupted(epochs=4, batch_size=200, random_state=0, checkpoint=tmp_path)
    Interrupted.batches = 4
    with pytest.raises(KeyboardInterrupt):
        clf.fit(rows, labels)

    def resume(**arguments):
        Interrupted.batches = 0
        found = clf.fit(rows, labels, **arguments).predict_proba(rows)
        fresh = ERMClassifier(epochs=4, batch_size=200, random_state=0)
        assert found.tolist() == fresh.fit(rows, labels, **arguments).predict_proba(rows).tolist()
        return -Interrupted.batches

    return resume


def test_a_checkpoint_does_not_resume_under_other_held_out_rows(interrupted):
    assert interrupted(validation=0.3) == 4
    assert interrupted() == 1


@pytest.mark.parametrize("cut", [True, False])
def test_a_damaged_checkpoint_is_run_again(interrupted, tmp_path, cut):
    (path,) = tmp_path.iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 64
    path.write_bytes(content[:900] if cut else content)
    with pytest.warns(FairregWarning, match=f"{path.name} is damaged"):
        assert interrupted() == 4


@pytest.mark.parametrize("finetune", [False, True])
@pytest.mark.parametrize("name", OF_ENCODER)
def test_load_refuses_another_network_or_transform(tmp_path, name, finetune):
    clf = ERMClassifier(encoder=encoder(), finetune=finetune, epochs=1, random_state=0).fit(X, y)
    clf.save(tmp_path / "m")
    expected = clf.predict_proba(X).tolist()
    assert fairreg.load(tmp_path / "m", encoder=encoder()).predict_proba(X).tolist() == expected
    other = encoder(**{name: 2})
    if finetune and name == "weights":  # The file holds all of them.
        assert fairreg.load(tmp_path / "m", encoder=other).predict_proba(X).tolist() == expected
        return
    with pytest.raises(ModelFileError, match=r"another output|have changed"):
        fairreg.load(tmp_path / "m", encoder=other)


def test_load_refuses_another_kind_of_encoder_or_a_changed_plugin(tmp_path, plugin):
    plugin("encoder", fairreg.Spec("counting", Counting))
    ERMClassifier(encoder="counting", epochs=1).fit(X, y).save(tmp_path / "m")
    with pytest.raises(ModelFileError, match="another kind of encoder"):
        fairreg.load(tmp_path / "m", encoder="cnn")
    darker = lambda self, rows, augment: fairreg.ImageEncoder.transform(self, rows, augment) - 1  # noqa: E731
    with (
        mock.patch.object(Counting, "transform", darker),
        pytest.raises(ModelFileError, match=r"plugin.*changed"),
    ):
        fairreg.load(tmp_path / "m")


def test_a_fitted_model_keeps_its_network_when_the_original_is_trained_on(empty_cache):
    given = encoder()
    first = ERMClassifier(encoder=given, epochs=1, random_state=0).fit(X[:20], y[:20])
    expected = ERMClassifier(encoder=encoder(), epochs=1, random_state=0).fit(X[:20], y[:20])
    nn.init.ones_(given.network[0].weight)
    second = ERMClassifier(encoder=given, epochs=1, random_state=0).fit(X[:20], y[:20])
    found = first.embed(X[20:])
    assert not np.allclose(found, second.embed(X[20:]))
    for file in Path(empty_cache).iterdir():
        file.unlink()
    assert found.tolist() == expected.embed(X[20:]).tolist()


def test_an_estimator_around_a_users_network_prints_as_it_is_written():
    clf = ERMClassifier(encoder=ModuleEncoder(nn.Linear(2, 2)))
    assert repr(clf).startswith("ERMClassifier(encoder=ModuleEncoder(module=Linear(in_features=2")


COLUMNS = [0]


def test_a_trial_runs_again_when_a_list_that_its_function_reads_has_changed(tmp_path):
    rows = np.c_[np.arange(400) % 2, np.zeros(400)] + np.random.default_rng(0).normal(
        0, 0.1, (400, 2)
    )
    steps = make_pipeline(FunctionTransformer(lambda x: x[:, COLUMNS]), LogisticRegression())

    def auc(column):
        COLUMNS[0] = column
        study = fairreg.compare(
            rows, np.arange(400) % 2, sensitive_features=np.arange(400) % 3, methods=[steps],
            seeds=1, cv=None, out=tmp_path,
        )  # fmt: skip
        return study.by_method("overall", "auc")["value"].item()

    assert auc(0) == 1 and auc(1) < 0.7 and auc(0) == 1
    assert len(list(tmp_path.glob("trials/*.npz"))) == 2


def test_another_window_on_scanner_values_is_another_encoder(tmp_path):
    scans = np.random.default_rng(0).normal(0, 400, (40, 8, 8)).astype(np.float32)

    def fit(width):
        network = nn.Sequential(nn.Flatten(), Window())
        with mock.patch.dict(OUTSIDE, width=width):
            clf = ERMClassifier(encoder=ModuleEncoder(network), epochs=1, random_state=0)
            clf.fit(scans, y).save(tmp_path / f"{width}")
            return clf.task_.feature_scale, network

    (narrow, _), (wide, network) = fit(200), fit(1000)
    assert np.mean(narrow) < 200 < np.mean(wide)
    with mock.patch.dict(OUTSIDE, width=200), pytest.raises(ModelFileError, match="another output"):
        fairreg.load(tmp_path / "1000", encoder=ModuleEncoder(network))


class Window(nn.Module):
    def forward(self, x):
        return x.clamp(-OUTSIDE["width"], OUTSIDE["width"])


def test_volumes_and_files_that_only_the_encoder_reads_still_run(tmp_path):
    class Arrays(fairreg.Encoder):
        def transform(self, rows, augment):
            return torch.tensor(np.array([np.load(path) for path in rows])).flatten(1).float()

        def module(self):
            return fairreg.nn.mlp(250, 0.0)

    volumes = np.random.default_rng(0).random((40, 2, 5, 5, 5))
    paths = [tmp_path / f"{number}.npy" for number in range(40)]
    for path, volume in zip(paths, volumes, strict=True):
        np.save(path, volume)
    for rows, made in ((paths, Arrays()), (volumes, ModuleEncoder(nn.Flatten()))):
        study = fairreg.compare(
            rows, y, sensitive_features=S["sex"], methods=["erm"], encoder=made, seeds=1,
            settings={"epochs": 1}, cv=None, out=tmp_path,
        )  # fmt: skip
        assert study.trials["error"].isna().all()
