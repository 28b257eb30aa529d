from typing import Any

import numpy as np
from fairlearn.metrics import MetricFrame

from fairreg import Metric


def score_gap(y_true: Any, y_score: Any, *, sensitive_features: Any) -> float:
    """The range, over the groups, of the mean score of their positive rows."""
    frame = MetricFrame(
        metrics=lambda y, score: score[y == 1].mean() if y.any() else np.nan,
        y_true=y_true,
        y_pred=y_score,
        sensitive_features=sensitive_features,
    )
    return float(frame.difference())


SCORE_GAP = Metric(score_gap, takes="scores", greater_is_better=False, gap=True, given_label=True)
