"""Pooled, worst-group, mean within-group and equity-scaled AUC, with their intervals."""

from collections.abc import Sequence

import numpy as np

from fairreg.stats.bounds import TAIL, Bounds, Estimate, Summary, mean_of_classes

SUMMARIES = ("auc", "worst_group_auc", "mean_group_auc", "es_auc")


def auc_summaries(pooled: Sequence[Estimate], by_group: Sequence[Estimate]) -> dict[str, Summary]:
    """Each of `SUMMARIES`, from each class's AUC on all rows and in each group."""
    overall, each = mean_of_classes(pooled), mean_of_classes(by_group)
    rows = dict.fromkeys(SUMMARIES, Summary()) | {"auc": Summary.of(overall)}
    defined = ~np.isnan(each.value)
    if not defined.any():
        return rows
    n_groups = defined.sum()
    each, simultaneous = each[defined], mean_of_classes(by_group, TAIL / n_groups)[defined]
    down, up = np.linalg.norm(each.down), np.linalg.norm(each.up)
    # Noise picks the group that looks worst, so the upper limit must hold for all groups at once
    # (Bonferroni). The lower limit need only hold for the group that truly is worst.
    worst = Summary(each.value.min(), each.low.min(), simultaneous.high.min())
    return rows | {
        "worst_group_auc": worst,
        "mean_group_auc": Summary.of(Bounds(*np.array([each.value.sum(), down, up]) / n_groups)),
        "es_auc": _equity_scaled(overall, each, simultaneous),
    }


def _equity_scaled(overall: Bounds, each: Bounds, simultaneous: Bounds) -> Summary:
    """The pooled AUC over 1 plus the groups' summed distances from it.

    Noise inflates the sum, so its lower limit counts only how far each group's simultaneous
    interval lies from the pooled AUC.
    """
    distances, differences = each.value - overall.value, simultaneous - overall
    least = np.maximum(np.maximum(differences.low, -differences.high), 0).sum()
    # Every group's distance shares the pooled AUC's error, which cancels between the groups
    # above it and those below.
    shared = np.sign(distances).sum() * np.maximum(overall.down, overall.up)
    total = np.abs(distances).sum()
    most = total + np.linalg.norm(np.r_[np.maximum(each.down, each.up), shared])
    value, low, high = Summary.of(overall)
    return Summary(value / (1 + total), low / (1 + most), high / (1 + least))
