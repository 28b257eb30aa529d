"""Paired differences in the user's own metrics, which a study can only call on rows."""

import warnings
from collections.abc import Mapping

import numpy as np
from scipy import stats

from fairreg.benchmark.differences import BLOCKS, PairedDifference
from fairreg.benchmark.evaluation import Scored
from fairreg.benchmark.simultaneous import POWER, Interval
from fairreg.data.groups import Floats
from fairreg.metrics.metric import Metric


def jackknife_intervals(
    scored: Mapping[str, Mapping[int, Scored]], baseline: str, metrics: Mapping[str, Metric]
) -> dict[tuple[str, str], Interval]:
    """Each method minus the baseline in each metric's per-attribute mean, all at once."""
    rivals, found = [method for method in scored if method != baseline], {}
    for name, metric in metrics.items() if rivals else ():
        reference = {repeat: _left_out(each, metric) for repeat, each in scored[baseline].items()}
        for method in rivals:
            changes = [
                _left_out(each, metric) - reference[repeat]
                for repeat, each in scored[method].items()
                if repeat in reference
            ]
            found[method, name] = _interval(np.array(changes), len(rivals) * len(metrics))
    return found


def _left_out(scored: Scored, metric: Metric) -> Floats:
    """The metric on all rows, without each block of patients, and then without each fold."""
    folds = range(scored.n_folds if scored.n_folds > 1 else 0)
    undefined = np.full(1 + BLOCKS + len(folds), np.nan)
    if metric.takes == "scores" and scored.scores is None:
        return undefined
    try:
        values = [scored.gap(metric, without_block=k) for k in range(-1, BLOCKS)]
        values += [scored.gap(metric, without_fold=k) for k in folds]
    except Exception:  # The study's notes say why a metric fails.
        return undefined
    return -np.array(values) if metric.greater_is_better else np.array(values)  # `gap` negates.


def _interval(changes: Floats, comparisons: int) -> Interval:
    if not len(changes):
        return Interval(*[np.nan] * 4)
    by_block, by_fold = np.hsplit(changes, [1 + BLOCKS])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # It may be undefined without some rows.
        difference = PairedDifference.of(by_block, by_fold if by_fold.size else None)
    low, high = difference.interval(comparisons)
    detectable = (high - low) / 2 + stats.norm.ppf(POWER) * difference.standard_error
    return Interval(difference.value, low, high, detectable)
