"""How AUC and each gap change between two models scored on the same rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fairreg.data.groups import Floats
from fairreg.data.predictions import PredictedPart
from fairreg.stats.bounds import Bounds, mean_of_classes
from fairreg.stats.cells import Cells
from fairreg.stats.contrasts import ClassEstimates, Comparison, best_pair
from fairreg.stats.extra_metrics import ExtraMetric, percentiles
from fairreg.stats.gaps import TERMS, made_of
from fairreg.stats.quantities import Auc, compared_quantities, measure

# A change's lower and upper limit, given the probability with which each may fail.
ChangeLimits = Callable[[float], tuple[float, float]]
# The Bonferroni split of that probability among the three limits behind `_largest_rise`.
CHANGE_SHARE, BEFORE_SHARE, AFTER_SHARE = 0.6, 0.2, 0.2


def auc_limits(before: PredictedPart, after: PredictedPart) -> ChangeLimits:
    """The limits of the change in the pooled AUC."""
    cells, pairs = Cells.shown(before.sample), zip(before.questions, after.questions, strict=True)
    changes = [Auc.of(new, cells).change_from(Auc.of(old, cells)) for old, new in pairs]

    def limits(tail: float) -> tuple[float, float]:
        change = mean_of_classes(changes, tail)
        return change.low.item(), change.high.item()

    return limits


def gap_limits(
    before: PredictedPart, after: PredictedPart, cells: Cells
) -> dict[str, ChangeLimits]:
    """The limits of the change in each bundled gap that both models have."""
    names = [name for name in compared_quantities(before) if name in compared_quantities(after)]
    by_class = []
    for questions in zip(before.questions, after.questions, strict=True):
        # Any: each quantity meets its own kind, which the dictionaries' type cannot say.
        old: Any = measure(questions[0], cells, names)
        new: Any = measure(questions[1], cells, names)
        changes = ClassEstimates(None, {q: new[q].change_from(old[q]) for q in names}, {})
        by_class.append((ClassEstimates.of(None, old), ClassEstimates.of(None, new), changes))

    def limits(metric: str, tail: float) -> tuple[float, float]:
        old, new, change = (
            Comparison(TERMS[metric], classes, cells) for classes in zip(*by_class, strict=True)
        )
        changes = change.bounds(CHANGE_SHARE * tail)
        # The lower limit is the upper limit of the change back, from `after` to `before`.
        return -_largest_rise(new, old, -changes, tail), _largest_rise(old, new, changes, tail)

    return {metric: partial(limits, metric) for metric in made_of(TERMS, names)}


def _largest_rise(before: Comparison, after: Comparison, changes: Bounds, tail: float) -> float:
    """An upper limit for the gap `after` minus the gap `before`.

    For the pair that is widest afterwards, the rise is at most that pair's own change, and it is
    that pair's difference minus the gap before. The first bound is tight when the models are
    alike, the second when the gap has closed.
    """
    least_before = before.low(alpha=2 * BEFORE_SHARE * tail)

    def rise(changed: Bounds, afterwards: Bounds) -> Floats:
        return np.minimum(changed.high, afterwards.high - least_before)

    return best_pair(rise, changes, after.bounds(AFTER_SHARE * tail)).value


def bootstrap_limits(
    metrics: list[ExtraMetric], noise_floors: tuple[float, float], n_draws: int, seed: int
) -> ChangeLimits:
    """An extra metric's paired bootstrap interval: both models see the same resamples.

    Noise may inflate either model's gap, so the limits are widened by the noise floors.
    """
    before, after = (metric.bootstrap(n_draws, seed) for metric in metrics)
    floor_before, floor_after = np.nan_to_num(noise_floors)

    def limits(tail: float) -> tuple[float, float]:
        low, high = percentiles(after - before, tail)
        return low - floor_after, high + floor_before

    return limits
