"""What the earlier blocks of DINOv2-small add, from images, on 60/40 splits by patient."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sixty_forty import IN_SHORT, in_one_cell, judge, side_by_side

import fairreg
from fairreg.datasets import Dataset, load_table

SPLITS = range(3)
BY_SEX_AND_AGE = {"sensitive": ["sex", "age:59"], "patient": "patient"}
IMAGE_SETS: dict[str, dict[str, Any]] = {
    "ham10000": {"target": "malignant", "missing": ["unknown"], **BY_SEX_AND_AGE},
    "fitzpatrick17k": {"target": "malignant", "sensitive": ["skin_type:3"]},
    "milk10k": {"target": "malignant", **BY_SEX_AND_AGE},
    "nih_cxr14": {"target": "effusion", **BY_SEX_AND_AGE},
}
MODELS = [("erm", "last"), ("erm", "auto"), ("fcro", "auto"), ("frp", "auto")]


def image_set(folder: Path, name: str) -> Dataset:
    """The rows whose attributes are known."""
    data = load_table(folder / name / "metadata.csv", image="path", **IMAGE_SETS[name])
    return data.take(data.sensitive_features.notna().all(axis=1))


def measure(data: Dataset, method: str, blocks: str, seed: int) -> dict[str, float]:
    """A model as `fit` makes it by default, at its own threshold."""
    patients = pd.factorize(data.patients)[0] if data.patients is not None else np.arange(len(data))
    in_training = np.random.default_rng(seed).permutation(patients.max() + 1) < 0.6 * patients.max()
    train, test = data.take(in_training[patients]), data.take(~in_training[patients])
    encoder = fairreg.HuggingFaceEncoder("facebook/dinov2-small", blocks=blocks)
    model = fairreg.create(method, encoder=encoder, precision="float32", random_state=seed)
    model.fit(
        train.X, train.y, sensitive_features=train.sensitive_features, patients=train.patients
    )
    probabilities = model.predict_proba(test.X)
    decided = model.decide(probabilities) == 1
    return {"AUC": fairreg.metrics.auc(test.y, probabilities[:, 1]), **judge(test, decided)}


def on_other_images(folder: Path) -> pd.DataFrame:
    """HAM10000 has tables of its own."""
    means = {}
    for name in ("fitzpatrick17k", "milk10k", "nih_cxr14"):
        data = image_set(folder, name)
        for method, blocks in MODELS:
            runs = pd.DataFrame([measure(data, method, blocks, seed) for seed in SPLITS])
            means[name, f"{method}, {blocks}"] = runs.mean()
    return side_by_side(in_one_cell(pd.DataFrame(means).T[IN_SHORT])).rename_axis("set")
