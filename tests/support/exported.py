"""Runs an exported file as a server would, from its documented inputs alone."""

import json

import numpy as np
import onnxruntime
import pandas as pd

import fairreg


class Served:
    def __init__(self, path):
        self.path, self.session = path, onnxruntime.InferenceSession(path)
        stored = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key: json.loads(text) for key, text in stored.items()}
        self.types = {each.name: each.type for each in self.session.get_inputs()}

    def __call__(self, **given):
        """The probabilities and the decisions."""
        assert given.keys() == self.types.keys()
        return self.session.run(None, {name: self._typed(name, given[name]) for name in given})

    def _typed(self, name, values):
        if self.types[name] == "tensor(string)":
            missing = self.metadata["inputs"][name]["missing"]
            return np.array([missing if pd.isna(each) else str(each) for each in values], object)
        return np.asarray(values, np.uint8 if self.types[name] == "tensor(uint8)" else np.float32)

    def each_image(self, images):
        return [np.concatenate(x) for x in zip(*(self(image=[i]) for i in images), strict=True)]


def serve(model, folder, **options):
    fairreg.export(model, folder / "model.onnx", **options)
    return Served(folder / "model.onnx")


def assert_repeats(outputs, model, X, tolerance=1e-4, **more):
    """The probabilities vary and agree, and so does every decision away from the threshold."""
    (probabilities, decisions), expected = outputs, model.predict_proba(X, **more)
    assert np.ptp(expected, axis=0).max() > 10 * np.abs(probabilities - expected).max()
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=tolerance)
    labels = decisions if decisions.ndim == 2 else model.classes_[decisions]
    same = (labels == model.predict(X, **more)).reshape(len(labels), -1).all(axis=1)
    threshold = 0.5 if model.threshold_ is None else model.threshold_
    assert (same | (np.abs(expected - threshold).min(axis=1) <= tolerance)).all()


def patients(n=900, seed=0):
    """A mixed table with gaps, a label, and attributes whose groups a model serves unequally."""
    rng = np.random.default_rng(seed)
    S = pd.DataFrame({"sex": rng.choice(["F", "M"], n), "race": rng.choice(["a", "b", None], n)})
    y = 1 * (rng.random(n) < np.where(S.sex == "F", 0.5, 0.15))
    X = pd.DataFrame({
        "marker": 200 + 40 * (y + rng.normal(size=n)),
        "ward": rng.choice(["ICU", "général", None], n),
        "age": np.where(rng.random(n) < 0.2, np.nan, rng.integers(20, 90, n)),
        "sex": S.sex,
        "smoker": rng.random(n) < 0.3,
        "height": 175 - 15 * (S.sex == "F") + rng.normal(0, 4, n),
    })  # fmt: skip
    return X, y, S


def new_patients():
    """With a category that training did not see, and gaps where it had none."""
    X, _, S = patients(200, seed=1)
    X.loc[:20, "ward"], X.loc[15:30, "marker"], S.loc[40:50, "race"] = "new", np.nan, "c"
    X.loc[60:70, "sex"] = S.loc[60:70, "sex"] = None
    return X, S
