"""The protocol of most tables on real data: random 60/40 splits.

In `measure`, test rows are decided at the threshold that gives them the training rows' positive
rate, so no model shrinks its gap by making fewer positive decisions.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

import fairreg
from fairreg import metrics
from fairreg.data.inputs import as_inputs
from fairreg.datasets import Dataset, load_table
from fairreg.nn.runtime import choose_runtime
from fairreg.training.features import frozen_features

SEEDS = range(10)  # Defaults are chosen on seeds from 100.
IN_SHORT = ["AUC", "gap", "sensitivity"]
RESULTS = Path(__file__).parents[1] / "out/results"


def ham10000_images(folder: Path) -> Dataset:
    """The rows with both attributes known."""
    data = load_table(
        folder / "ham10000/metadata.csv", image="path", target="malignant",
        sensitive=["sex", "age:59"], missing=["unknown"],
    )  # fmt: skip
    return data.take(data.sensitive_features.notna().all(axis=1))


def ham10000(folder: Path, blocks: str) -> Dataset:
    """DINOv2-small's features for those rows."""
    data = ham10000_images(folder)
    encoder = fairreg.HuggingFaceEncoder("facebook/dinov2-small")
    features = encoded(data, encoder, "float32")
    # The last block's come first, so one pass over the images gives both.
    n_columns = {"auto": None, "last": encoder.state["output_dim"]}[blocks]
    return replace(data, X=features[:, :n_columns])


def out_of_fold_scores(data: Dataset, seed: int) -> np.ndarray:
    """Each row's score from an ERM that was trained on the other four folds."""
    model = fairreg.ERMClassifier(threshold=None, random_state=seed)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    scores = cross_val_predict(model, data.X, data.y, cv=folds, method="predict_proba")
    return np.asarray(scores[:, 1])


def held_out_scores(data: Dataset, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """ERM's scores of a split's training rows, out of fold, and of its test rows."""
    train, test = split(data, seed)
    model = fairreg.ERMClassifier(threshold=None, random_state=seed).fit(train.X, train.y)
    return out_of_fold_scores(train, seed), model.predict_proba(test.X)[:, 1]


def _ham10000_scores(folder: Path, blocks: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    return held_out_scores(ham10000(folder, blocks), seed)


# Like a study's trials, these stay in out/results.
ham10000_scores = joblib.Memory(RESULTS, verbose=0).cache(_ham10000_scores)


def encoded(
    data: Dataset, encoder: fairreg.Encoder, precision: str = "auto", device: str = "auto"
) -> np.ndarray:
    """The images' frozen features, which also stay in the cache."""
    inputs = as_inputs(data.X)
    encoder.state = encoder.prepare(inputs.rows)
    runtime = choose_runtime(device, precision, images=True, verbose=True)
    return frozen_features(encoder, inputs, 1, runtime)[0].numpy()


def split(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """The training and test rows. A matrix is standardised by the former."""
    order = np.random.default_rng(seed).permutation(len(data))
    train, test = map(data.take, np.split(order, [int(0.6 * len(data))]))
    if not isinstance(data.X, np.ndarray) or data.X.ndim != 2:
        return train, test
    scale = StandardScaler().fit(train.X).transform
    return replace(train, X=scale(train.X)), replace(test, X=scale(test.X))


def judge(test: Dataset, decided: Any) -> dict[str, float]:
    """The gap of some decisions, and what they cost."""
    y, attributes = np.asarray(test.y), test.sensitive_features
    gaps = [metrics.delta_ed(y, 1 * decided, sensitive_features=s) for _, s in attributes.items()]
    return {"gap": float(np.mean(gaps)), "sensitivity": decided[y == 1].mean()}


def by_name(name: str, **params: Any) -> Any:
    """A method. The protocol keeps the share of positive decisions, and so must a repair."""
    return fairreg.create(name, **params, **({"level_up": False} if name == "repair" else {}))


def scores_only(model: Any) -> Any:
    """The protocol sets the threshold, so a network need hold no rows out for one of its own."""
    return model.set_params(threshold=None) if isinstance(model, fairreg.Debiaser) else model


def measure(estimator: Any, data: Dataset, seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore", fairreg.FairregWarning)
    train, test = split(data, seed)
    model = scores_only(clone(estimator)).set_params(random_state=seed)
    model.fit(train.X, train.y, sensitive_features=train.sensitive_features)
    who: dict[str, Any] = {"sensitive_features": test.sensitive_features}
    scores = model.predict_proba(test.X)[:, 1]
    threshold = float(np.quantile(scores, 1 - train.y.mean()))
    return {
        "AUC": metrics.auc(test.y, scores),
        **judge(test, scores >= threshold),
        "joint gap": metrics.delta_ed(test.y, 1 * (scores >= threshold), **who),
    }


def tabulate(data: Dataset, models: Mapping[str, Any], seeds: range = SEEDS) -> pd.DataFrame:
    """The change is from the first model, on the same splits, with its standard error."""
    runs = {}
    for name, model in models.items():
        work = (joblib.delayed(measure)(model, data, seed) for seed in seeds)
        runs[name] = pd.DataFrame(joblib.Parallel(-1)(work))
    first = next(iter(runs.values()))["gap"]
    table = pd.DataFrame({name: run.mean() for name, run in runs.items()}).T.rename_axis("model")
    changes = [(run["gap"] - first) / first.mean() for run in runs.values()]
    shown = [
        f"{c.mean():+.0%} ± {c.sem():.0%}".removesuffix(" ± nan%") * bool(c.any()) for c in changes
    ]
    return table.assign(change=shown)


def in_one_cell(table: pd.DataFrame, digits: int = 3) -> "pd.Series[str]":
    return table.map(lambda value: f"{value:.{digits}f}").agg(" / ".join, axis=1)


def side_by_side(cells: "pd.Series[str]") -> pd.DataFrame:
    """The second index level as columns, with both levels in their given order."""
    return cells.unstack().reindex(index=cells.index.unique(0), columns=cells.index.unique(1))
