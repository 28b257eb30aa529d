"""ERM with ``encoder="fast"`` against a transformers loop and logistic regression, from files.

The encoder's size and blocks were chosen on Fitzpatrick17k's splits with seeds from 100.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from blocks import image_set
from PIL import Image
from sixty_forty import encoded
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairreg
from fairreg.datasets import Dataset

sys.path.append(str(Path(__file__).with_name("speed")))
from timing import empty_cache, one_thread

BACKBONE = "facebook/dinov2-small"
N_SPLITS, N_TIMED = 5, 32
PRECISIONS = ("bfloat16", "float32")
PENALTIES = {"C": [0.001, 0.003, 0.01, 0.03, 0.1, 1]}


def splits(data: Dataset) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The training and test rows of 60/40 splits by patient."""
    patients = np.arange(len(data)) if data.patients is None else data.patients
    for seed in range(N_SPLITS):
        splitter = GroupShuffleSplit(1, train_size=0.6, random_state=seed)
        yield next(splitter.split(patients, groups=patients))


def plain_loop(paths: Sequence[Any], precision: str) -> tuple[np.ndarray, float]:
    """The pooled output of whole images at 224 px, and the CPU seconds for each image.

    It gets the faster of two batch sizes.
    """
    model = transformers.AutoModel.from_pretrained(BACKBONE)
    processor = transformers.AutoImageProcessor.from_pretrained(
        BACKBONE, size={"shortest_edge": 224}
    )
    times = []
    for size in (8, 32):
        started, features = time.process_time(), []
        for start in range(0, len(paths), size):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + size]]
            with torch.inference_mode(), torch.autocast("cpu", enabled=precision == "bfloat16"):
                features.append(model(**processor(images, return_tensors="pt")).pooler_output)
        times.append((time.process_time() - started) / len(paths))
    return torch.cat(features).float().numpy(), min(times)


def fit(train: Dataset, encoder: str, precision: str, seed: int = 0) -> Any:
    model = fairreg.ERMClassifier(
        encoder=encoder, device="cpu", precision=precision, random_state=seed
    )
    return model.fit(train.X, train.y, patients=train.patients)


@one_thread()
def times_as_fast(train: Dataset, precision: str) -> float:
    """Ours is the whole fit. The loop is scaled up from a sample, and its regression is free."""
    sample = list(train.X)[:N_TIMED]
    before, started = plain_loop(sample, precision)[1], time.process_time()
    fit(train, "fast", precision)
    ours = time.process_time() - started
    return len(train) * min(before, plain_loop(sample, precision)[1]) / ours


def erm_auc(data: Dataset, encoder: str) -> float:
    aucs = []
    for seed, (train, test) in enumerate(map(data.take, rows) for rows in splits(data)):
        scores = fit(train, encoder, "float32", seed).predict_proba(test.X)[:, 1]
        aucs.append(fairreg.metrics.auc(test.y, scores))
    return float(np.mean(aucs))


def plain_auc(data: Dataset) -> float:
    """The loop's features are the first columns of the default ones, which are in the cache."""
    sample = plain_loop(list(data.X)[:4], "float32")[0]
    features = encoded(data, fairreg.HuggingFaceEncoder(BACKBONE), "float32")[:, : sample.shape[1]]
    np.testing.assert_allclose(features[: len(sample)], sample, atol=1e-3)
    y, aucs = np.asarray(data.y), []
    for train, test in splits(data):
        tuned = GridSearchCV(LogisticRegression(max_iter=1000), PENALTIES, scoring="roc_auc", cv=3)
        model = make_pipeline(StandardScaler(), tuned).fit(features[train], y[train])
        aucs.append(fairreg.metrics.auc(y[test], model.predict_proba(features[test])[:, 1]))
    return float(np.mean(aucs))


def measure(data: Dataset) -> dict[str, Any]:
    row: dict[str, Any] = {"AUC, plain loop": plain_auc(data), "AUC, auto": erm_auc(data, "auto")}
    with empty_cache():
        train = data.take(next(splits(data))[0])
        speeds = {f"speed, {name}": f"{times_as_fast(train, name):.1f}x" for name in PRECISIONS}
        return row | {"AUC, fast": erm_auc(data, "fast")} | speeds


def against_a_plain_loop(
    folder: Path, names: Sequence[str] = ("ham10000", "fitzpatrick17k")
) -> pd.DataFrame:
    rows = {name: measure(image_set(folder, name)) for name in names}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("set")
