"""Several findings at once: planted shortcuts, one model against one each, and the audit."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from review_simulation import noise
from scipy import special  # Its functions, imported by name into a script, do not pickle.
from sixty_forty import SEEDS, by_name, in_one_cell, judge, scores_only, side_by_side, split

import fairreg
from fairreg import metrics
from fairreg.data.splits import hold_out
from fairreg.datasets import Dataset, load_table, make_shortcut_findings

FEWEST_CASES, N_FINDINGS, DATASETS = 50, 14, 400


def shortcuts(seeds: range = SEEDS) -> pd.DataFrame:
    """The first two of six findings go with an attribute each."""
    records = []
    for seed in seeds:
        train, test = split(make_shortcut_findings(10_000, random_state=seed), seed)
        for name in ("erm", "fcro", "frp", "repair"):
            model = scores_only(by_name(name, random_state=seed))
            model.fit(train.X, train.y, sensitive_features=train.sensitive_features)
            for k, scores in enumerate(model.predict_proba(test.X).T):
                y, attributes = test.y.iloc[:, k], test.sensitive_features
                own = Dataset(test.X, y, attributes.iloc[:, [k] if k < 2 else [0, 1]])
                decided = scores >= np.quantile(scores, 1 - train.y.iloc[:, k].mean())
                found = {"AUC": metrics.auc(y, scores), **judge(own, decided)}
                records.append({"method": name, "finding": y.name, **found})
    means = pd.DataFrame(records).groupby(["finding", "method"], sort=False).mean()
    return side_by_side(in_one_cell(means[["AUC", "gap", "sensitivity"]]))


def together(folder: Path, seeds: range = range(5)) -> pd.DataFrame:
    """One ERM model against one for each finding, on NIH's cached DINOv2 features."""
    data = load_table(
        folder / "nih_cxr14/metadata.csv", image="path", target="findings", separator="|",
        sensitive=["sex"], patient="patient",
    )  # fmt: skip
    Y = data.y.loc[:, data.y.sum() >= FEWEST_CASES]
    encoder = fairreg.HuggingFaceEncoder("facebook/dinov2-small", blocks="last")
    fairreg.ERMClassifier(encoder=encoder, epochs=1).fit(data.X, Y)  # It caches the features.
    assert data.patients is not None
    records, patients = [], pd.factorize(data.patients)[0]
    for seed in seeds:
        train, test = hold_out(np.zeros(len(Y), int), patients, 0.3, seed)
        hidden = np.random.default_rng(seed).random(Y.shape) < 0.1
        model = fairreg.ERMClassifier(encoder=encoder, threshold=None, random_state=seed)
        for labels, known in (("all known", Y), ("a tenth unknown", Y.mask(hidden))):
            X, y, scores, seconds = data.X.iloc[train], known.iloc[train], [], 0.0
            for _, column in y.items():
                seconds += cpu_seconds(partial(model.fit, X[column.notna()], column.dropna()))
                scores.append(model.predict_proba(data.X.iloc[test])[:, 1])
            each = metrics.auc(Y.iloc[test], np.column_stack(scores))
            share = cpu_seconds(partial(model.fit, X, y)) / seconds
            one = metrics.auc(Y.iloc[test], model.predict_proba(data.X.iloc[test]))
            records.append((labels, each, one, share))
    columns = ["labels", "AUC, one each", "AUC, one for all", "share of the time"]
    return pd.DataFrame(records, columns=columns).groupby("labels", sort=False).mean()


def fair_model(n_rows: int, rows_each: int, rng: np.random.Generator) -> dict[str, Any]:
    """Findings of 1% to 25% that go together, in 12 groups. A tenth of the labels are unknown."""
    ids = np.arange(n_rows) // rows_each
    shares = {"sex": [0.5, 0.5], "age": [0.6, 0.4], "race": [0.7, 0.2, 0.1]}
    S = pd.DataFrame({name: rng.choice(len(p), n_rows, p=p)[ids] for name, p in shares.items()})

    def correlated(in_patient: float) -> Any:
        own = np.column_stack([noise(ids, in_patient, rng) for _ in range(N_FINDINGS + 1)])
        return np.sqrt(0.3) * own[:, :1] + np.sqrt(0.7) * own[:, 1:]

    y = correlated(0.7) < special.ndtri(np.geomspace(0.25, 0.01, N_FINDINGS))
    scores, unknown = special.expit(correlated(0.5) + 1.7 * y - 1), rng.random(y.shape) < 0.1
    y = np.where(unknown, np.nan, y)
    return {"y": y, "y_score": scores, "sensitive_features": S, "patients": ids}


def audits() -> pd.DataFrame:
    """How often the verdict on a fair model's 14 findings is a false alarm."""
    rates = {}
    for rows_each in (1, 4):
        alarms = []
        for rng in np.random.default_rng(rows_each).spawn(DATASETS):
            found: Any = fairreg.audit(**fair_model(2000, rows_each, rng), n_boot=199)
            alone = any(own.gaps["exceeds_noise"].any() for own in found.by_target.values())
            alarms.append((found.gaps["exceeds_noise"].any(), alone))
        rates[f"{rows_each} per patient"] = np.mean(alarms, axis=0)
    index = pd.Index(["one audit of all", "any of 14 audits"], name="false alarms")
    return pd.DataFrame(rates, index)


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started
