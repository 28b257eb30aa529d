"""Sites that the default models on DINOv2-small have not seen: fairer models, and adapted ones.

`SiteAdapter`'s prior and limits were chosen at the two HAM10000 sources, with other seeds, and
MILK10k played no part in that. An adapted AUC varies by about 0.01 with the rows that are drawn.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from blocks import IMAGE_SETS, image_set
from sixty_forty import IN_SHORT, by_name, judge, side_by_side, split
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairreg
from fairreg.data.predictions import Predictions
from fairreg.datasets import Dataset, load_table
from fairreg.deployment import local_rows
from fairreg.deployment.adaptation import Adaptation, ScoredSite
from fairreg.stats.paired.performance import overall
from fairreg.stats.shift import measure_shift

HOME, MILK = "no shift", "MILK10k"
SITES = ("rosendahl", "vidir_modern", MILK, HOME)
MODELS, DRAWS, SHIFT_DRAWS = range(3), 8, 100
LABELS, USUAL_LABELS = (50, 200, 500), 200
TUNED_RIDGE = GridSearchCV(
    LogisticRegression(max_iter=1000),
    {"C": [0.001, 0.003, 0.01, 0.03, 0.1, 1]},
    scoring="roc_auc",
    cv=3,
)
FAIRER: dict[str, tuple[str, dict[str, Any]]] = {
    "repair, with attributes": ("repair", {"use_attributes": True}),
    "repair, without": ("repair", {}),
    "frp": ("frp", {}),
    "fcro": ("fcro", {}),
}


def home_and_away(folder: Path, site: str, seed: int) -> tuple[Dataset, Dataset]:
    """The rows to train on, and the site's."""
    table = folder / "ham10000/metadata.csv"
    data = load_table(table, image="path", site="site", **IMAGE_SETS["ham10000"])
    data = data.take(data.sensitive_features.notna().all(axis=1))
    if site == HOME:
        return split(data, seed)
    if site == MILK:
        return data, image_set(folder, "milk10k")
    there = np.asarray(data.sites == site)
    return data.take(~there), data.take(there)


def fitted_at(home: Dataset, method: str, seed: int, **params: Any) -> Any:
    encoder = fairreg.HuggingFaceEncoder("facebook/dinov2-small")
    model = by_name(method, encoder=encoder, random_state=seed, **params)
    if isinstance(model, fairreg.Debiaser):
        model.set_params(precision="float32")
    return model.fit(
        home.X, home.y, sensitive_features=home.sensitive_features, patients=home.patients
    )


def unadapted(
    home: Dataset, away: Dataset, method: str, seed: int, **params: Any
) -> "pd.Series[float]":
    """The model keeps the threshold that it chose at home."""
    model = fitted_at(home, method, seed, **params)
    who = {"sensitive_features": away.sensitive_features} if params.get("use_attributes") else {}
    auc = fairreg.metrics.auc(away.y, model.predict_proba(away.X, **who)[:, 1])
    return pd.Series({"AUC": auc, **judge(away, model.predict(away.X, **who) == 1)})


def fairer_elsewhere(folder: Path, seed: int = 0) -> pd.DataFrame:
    """Each method minus ERM, at the two sources of HAM10000 that have enough cases."""
    changes = {}
    for site in SITES[:2]:
        rows = home_and_away(folder, site, seed)
        plain = unadapted(*rows, "erm", seed)
        for label, (method, params) in FAIRER.items():
            changes[label, site] = unadapted(*rows, method, seed, **params) - plain
    cells = pd.DataFrame(changes).T[IN_SHORT].map("{:+z.2f}".format).agg(" / ".join, axis=1)
    return side_by_side(cells).rename_axis("method")


def draws(n_rows: int, seed: int, count: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    return (rng.permutation(n_rows) for _ in range(count))


def one_model(folder: Path, site: str, seed: int) -> "pd.Series[float]":
    """Means over the draws. The site is scored once, and each draw takes `SiteAdapter`'s steps."""
    home, away = home_and_away(folder, site, seed)
    model = fitted_at(home, "erm", seed)
    y, target = away.y.to_numpy(), model.task_.target
    whole = model.input_features(away.X, projected=False)
    scores, features = model.predict_proba(away.X), model.input_features(away.X)
    policy = local_rows.decision_policy(model, target, None, None)

    def shifted(rows: np.ndarray) -> bool:
        assert model.feature_summary_ is not None
        return measure_shift(model.feature_summary_, whole[rows], np.arange(len(rows))).clear

    def judged(rows: np.ndarray, risks: np.ndarray, threshold: object) -> dict[str, float]:
        groups = away.sensitive_features.iloc[rows].to_numpy()
        decided = Predictions.check(y[rows], risks, threshold=threshold, sensitive_features=groups)
        return overall(decided) | {"excess risk": risks.mean() - y[rows].mean()}

    records = []
    for order in draws(len(y), seed, DRAWS):
        record = {}
        for n_labels in LABELS:
            local, rest = order[:n_labels], order[n_labels:]
            rows = ScoredSite(target, y, scores, features, np.arange(len(y)), shifted(local))
            rows = rows.take(local)
            fitted = Adaptation.fit(rows, policy, rows.learnable(policy.positive))
            risks = fitted.probabilities(target, scores[rest], features[rest])[:, 1]
            before = judged(rest, scores[rest, 1], model.threshold_)
            after = judged(rest, risks, fitted.threshold(target))
            record[f"{n_labels} labels"] = after["auc"]
            if n_labels == USUAL_LABELS:
                alone = make_pipeline(StandardScaler(), PCA(), clone(TUNED_RIDGE))
                own = alone.fit(whole[local], y[local]).predict_proba(whole[rest])[:, 1]
                record |= {f"{name} before": value for name, value in before.items()}
                record |= {f"{name} after": value for name, value in after.items()}
                record["alone"] = fairreg.metrics.auc(y[rest], own)
        records.append(record)
    flagged = [shifted(order[:USUAL_LABELS]) for order in draws(len(y), seed, SHIFT_DRAWS)]
    return pd.DataFrame(records).assign(flagged=np.mean(flagged)).mean()


def adapted(folder: Path) -> pd.DataFrame:
    each = {site: pd.DataFrame(one_model(folder, site, s) for s in MODELS).mean() for site in SITES}
    means = pd.DataFrame(each).T
    names = {"auc before": "AUC as it came", **{f"{n} labels": f"{n} labels" for n in LABELS}}
    names["alone"] = f"the {USUAL_LABELS} alone"
    table = means[list(names)].rename(columns=names)
    for name in ("sensitivity", "specificity", "excess risk"):
        before, after = (
            means[f"{name} {when}"].map("{:z.2f}".format) for when in ("before", "after")
        )
        table[name] = before + " → " + after
    table["called shifted"] = means["flagged"].map("{:.0%}".format)
    return table.T.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.3f}").rename_axis(
        ""
    )
