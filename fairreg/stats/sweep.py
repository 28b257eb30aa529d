"""Errors and gaps at every threshold."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairreg.data.groups import Codes, Floats, Grouping
from fairreg.data.targets import Question, reaches
from fairreg.metrics.statistics import gap, ratio

STEPS = 100


def sweep_thresholds(
    question: Question, groupings: Sequence[Grouping], threshold: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By threshold: the errors per 1,000 rows, and each grouping's equalised-odds gap."""
    truth, scores = question.truth, question.scores
    places = np.linspace(0, 1, STEPS // 2 + 1)
    # The cases' own quantiles keep the curve smooth when they are rare.
    quantiles = [np.quantile(s, places, method="lower") for s in (scores, scores[truth]) if len(s)]
    thresholds = np.unique(np.concatenate([*quantiles, [threshold]]))
    # A float32 score just below the chosen threshold reaches it.
    scores = np.where(reaches(scores, threshold), np.maximum(scores, threshold), scores)
    steps = np.searchsorted(thresholds, scores, side="right")

    def rates(codes: Codes, n_groups: int) -> dict[str, Floats]:
        """The share flagged in each class: (thresholds, groups)."""
        shape = 2, len(thresholds) + 1, n_groups + 1
        cells = np.ravel_multi_index((1 * truth, steps, codes + 1), shape)
        counts = np.bincount(cells, minlength=int(np.prod(shape))).reshape(shape)[..., 1:]
        reaching = counts[:, ::-1].cumsum(axis=1)[:, ::-1].astype(float)
        return dict(zip(("fpr", "tpr"), ratio(reaching[:, 1:], reaching[:, :1]), strict=True))

    fpr, tpr = (rate[:, 0] for rate in rates(np.zeros(len(truth), np.int64), 1).values())
    index = pd.Index(thresholds, name="threshold")
    errors = {"missed": truth.mean() * (1 - tpr), "false_alarms": (1 - truth.mean()) * fpr}
    gaps = {g.name: gap("delta_ed", rates(g.codes, len(g.labels))) for g in groupings}
    return 1000 * pd.DataFrame(errors, index), pd.DataFrame(gaps, index)
