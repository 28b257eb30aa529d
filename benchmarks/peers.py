"""The repair beside Fairlearn's mitigators, each time at the peer's share of positive decisions.

All start from the tuned logistic regression of sixty_forty.py. The post-processors are fitted on
the same held-out scores of it.
"""

import warnings
from typing import Any

import joblib
import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from fairlearn.reductions import EqualizedOdds, ExponentiatedGradient
from sixty_forty import SEEDS, YARDSTICK, in_one_cell, judge, side_by_side, split
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import cross_val_predict

from fairreg import FairregWarning, ScoreRepair
from fairreg.datasets import Dataset


class GivenScores(BaseEstimator):
    """Hands `ThresholdOptimizer` scores that were made elsewhere."""

    def fit(self, X: Any, y: Any) -> "GivenScores":
        self.fitted_ = True
        return self

    def predict(self, X: Any) -> Any:
        return X[:, 0].astype(float)  # Fairlearn fails on float32.


def measure(data: Dataset, seed: int) -> pd.DataFrame:
    warnings.simplefilter("ignore", FairregWarning)
    train, test = split(data, seed)
    who: dict[str, Any] = {"sensitive_features": train.sensitive_features}
    new_who = {"sensitive_features": test.sensitive_features}
    plain = clone(YARDSTICK).fit(train.X, train.y).best_estimator_
    held_out = cross_val_predict(plain, train.X, train.y, cv=5, method="predict_proba")[:, 1]
    scores = plain.predict_proba(test.X)[:, 1]

    reduction = ExponentiatedGradient(plain, EqualizedOdds()).fit(train.X, train.y, **who)
    peers = {"ExponentiatedGradient": reduction.predict(test.X, random_state=seed)}
    for objective in ("accuracy_score", "balanced_accuracy_score"):
        optimizer = ThresholdOptimizer(
            estimator=GivenScores(), constraints="equalized_odds", objective=objective,
            predict_method="predict",
        ).fit(held_out[:, None], train.y, **who)  # fmt: skip
        decided = optimizer.predict(scores[:, None], **new_who, random_state=seed)
        peers[f"ThresholdOptimizer, {objective.removesuffix('_score')}"] = decided

    rows = {}
    for peer, decided in peers.items():
        # The share is all that is taken from the test rows; their labels are not.
        share, blind = np.mean(decided), peer == "ExponentiatedGradient"
        threshold = float(np.quantile(held_out, 1 - share))
        repair = ScoreRepair(threshold=threshold, level_up=False, random_state=seed)
        repair.fit(held_out, train.y, **who, features=train.X if blind else None)
        repaired = repair.predict_proba(scores, **new_who, features=test.X)[:, 1]
        for name, found in {
            "the peer": np.asarray(decided) == 1,
            "the repair": repaired > np.quantile(repaired, 1 - share),
            "no mitigation": scores > np.quantile(scores, 1 - share),
        }.items():
            rows[peer, name] = {"positive": found.mean(), **judge(test, found)}
    return pd.DataFrame(rows).T.rename_axis(["peer", "decisions"])


def beside_fairlearn(data: Dataset, seeds: range = SEEDS) -> pd.DataFrame:
    runs = joblib.Parallel(-1)(joblib.delayed(measure)(data, seed) for seed in seeds)
    means = pd.concat(runs).groupby(["peer", "decisions"], sort=False).mean()
    cells = in_one_cell(means[["gap", "sensitivity", "balanced accuracy"]])
    table = side_by_side(cells)
    shares = means["positive"].xs("the peer", level="decisions")
    table.insert(0, "decided positive", shares.map("{:.0%}".format))
    return table
