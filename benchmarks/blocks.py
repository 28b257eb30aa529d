"""What the earlier blocks of DINOv2-small add, from images, on 60/40 splits by patient."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sixty_forty import ham10000, in_one_cell, judge, side_by_side, tabulate

import fairreg
from fairreg.datasets import Dataset, load_table

SPLITS = range(3)
IN_SHORT = ["AUC", "gap", "sensitivity"]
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


def on_image_sets(folder: Path, names: tuple[str, ...] = tuple(IMAGE_SETS)) -> pd.DataFrame:
    warnings.simplefilter("ignore", fairreg.FairregWarning)
    means = {}
    for name in names:
        data = image_set(folder, name)
        for method, blocks in MODELS:
            runs = pd.DataFrame([measure(data, method, blocks, seed) for seed in SPLITS])
            means[name, f"{method}, {blocks}"] = runs.mean()
    table = pd.DataFrame(means).T[IN_SHORT]
    mean = pd.concat({"mean": table.groupby(level=1, sort=False).mean()})
    return side_by_side(in_one_cell(pd.concat([table, mean]))).rename_axis("set")


def every_method(folder: Path) -> pd.DataFrame:
    """Each bundled method that gives scores, on HAM10000's last block and on the default ones."""
    made = {spec.name: fairreg.create(spec.name) for spec in fairreg.list_debiasers()}
    trained = {
        n: m for n, m in made.items() if isinstance(m, fairreg.Debiaser) and not m.needs.clip
    }
    features = {blocks: ham10000(folder, blocks) for blocks in ("last", "auto")}
    return pd.DataFrame({
        blocks: in_one_cell(tabulate(data, {"erm": made["erm"], **trained}, SPLITS)[IN_SHORT])
        for blocks, data in features.items()
    })  # fmt: skip
