"""Which parts of FRP and FCRO matter, what a search gains, and one model for several findings.

    python benchmarks/ablations.py DATA_FOLDER

These use DINOv2-small's last block, which is too narrow for FRP's heads, so that its prompts alone
decide. The findings below date from versions 0.1 to 0.3.

- FRP's gain comes from the weight of its loss, and from taking the variance within classes. Its
  memory keeps most of the gain at half the loss of AUC. The graph, a learned curvature and the
  curriculum make no measurable difference.
- FCRO's row loss does the work, and does more without its noise and with the decisions. The column
  loss adds nothing, and part of the gain comes from the class-balanced batches alone. Stopping the
  sensitive branch early does not help. The unconditional form removes the label's own signal,
  because prevalence differs by age.
- Without levelling up, `FairSearch` about halves ERM's gap within its budget of 0.02 AUC, and
  misses more cases.
- One ERM model for ChestX-ray14's commoner findings ranks as well as one for each, in about the
  time of one of those, also when a tenth of the labels are unknown.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sixty_forty import ham10000, tabulate

import fairreg
from fairreg import create, metrics
from fairreg.data.splits import hold_out
from fairreg.datasets import load_table
from fairreg.report.tables import to_markdown

SEEDS, FEWEST_CASES = range(5), 50
FRP: dict[str, dict[str, Any]] = {
    "frp": {},
    "lambda 1": {"lambda_fair": 1.0},
    "no memory": {"memory": False},
    "unconditional": {"conditional": False},
    "no graph": {"graph": False},
    "learned curvature": {"learn_curvature": True},
    "curriculum": {"curriculum": True},
}
FCRO: dict[str, dict[str, Any]] = {
    "fcro": {},
    "row loss with its noise": {"noise_free": False},
    "row loss without the decisions": {"decisions": False},
    "2-epoch sensitive branch": {"sensitive_epochs": 2},
    "no penalties": {"lambda_col": 0, "lambda_row": 0},
    "column loss only": {"lambda_row": 0},
    "row loss only": {"lambda_col": 0},
    "unconditional": {"conditional": False},
}


def variants(method: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {label: create(method, **params) for label, params in settings.items()}


def against(folder: Path, baseline: str, models: dict[str, Any]) -> pd.DataFrame:
    table = tabulate(ham10000(folder, "last"), {baseline: create(baseline), **models}, SEEDS)
    return table[["AUC", "gap", "change", "sensitivity", "joint gap"]]


def one_model_or_many(folder: Path) -> pd.DataFrame:
    """On 70/30 splits by patient."""
    data = load_table(
        folder / "nih_cxr14/metadata.csv", image="path", target="findings", separator="|",
        sensitive=["sex"], patient="patient",
    )  # fmt: skip
    Y = data.y.loc[:, data.y.sum() >= FEWEST_CASES]
    encoder = fairreg.HuggingFaceEncoder("facebook/dinov2-small", blocks="last")
    fairreg.ERMClassifier(encoder=encoder, epochs=1).fit(data.X, Y)  # It caches the features.
    assert data.patients is not None
    records, patients = [], pd.factorize(data.patients)[0]
    for seed in SEEDS:
        train, test = hold_out(np.zeros(len(Y), int), patients, 0.3, seed)
        hidden = np.random.default_rng(seed).random(Y.shape) < 0.1
        model = fairreg.ERMClassifier(encoder=encoder, threshold=None, random_state=seed)
        for labels, known in (("all known", Y), ("a tenth unknown", Y.mask(hidden))):
            X, y, scores, seconds = data.X.iloc[train], known.iloc[train], [], 0.0
            for _, column in y.items():
                seconds += seconds_to_fit(model, X[column.notna()], column.dropna())
                scores.append(model.predict_proba(data.X.iloc[test])[:, 1])
            each = metrics.auc(Y.iloc[test], np.column_stack(scores))
            share = seconds_to_fit(model, X, y) / seconds
            one = metrics.auc(Y.iloc[test], model.predict_proba(data.X.iloc[test]))
            records.append((labels, each, one, share))
    columns = ["labels", "AUC, one each", "AUC, one for all", "share of the time"]
    return pd.DataFrame(records, columns=columns).groupby("labels", sort=False).mean()


def seconds_to_fit(model: Any, X: Any, y: Any) -> float:
    started = time.process_time()
    model.fit(X, y)
    return time.process_time() - started


if __name__ == "__main__":
    data_folder = Path(sys.argv[1])
    print(to_markdown(against(data_folder, "coop", variants("frp", FRP))))
    print(to_markdown(against(data_folder, "erm", variants("fcro", FCRO))))
    search = fairreg.FairSearch(level_up=False, verbose=False, n_jobs=1)
    print(to_markdown(against(data_folder, "erm", {"FairSearch": search})))
    print(to_markdown(one_model_or_many(data_folder)))
