"""Intervals that hold for many changes at once, from the largest error in each draw."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import stats

from fairreg.data.groups import Floats
from fairreg.data.predictions import Predictions
from fairreg.metrics.statistics import ratio
from fairreg.stats.bounds import ALPHA
from fairreg.stats.paired.changes import Change, Measure, Pair

POWER = 0.8
Label = TypeVar("Label")
ByMethod = Mapping[Label, Mapping[int, Predictions]]  # And then by repeat.


class Difference(NamedTuple):
    """A change with its interval.

    `detectable` is the smallest true change that would be called one, four times in five.
    """

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    detectable: float = math.nan
    n_fits: int = 0

    def exceeds(self, other: "Difference") -> bool:
        """Whether it is clearly larger than one that was measured on other patients."""
        return self.value - other.value > math.hypot(
            self.value - self.low, other.high - other.value
        )


def differences(
    predictions: ByMethod[Label],
    reference: Label,
    measures: Mapping[str, Measure],
    alpha: float = ALPHA,
    *,
    all_pairs: bool = False,
) -> dict[tuple[Label, str], Difference]:
    """Each other method minus the reference in each measure, with simultaneous intervals."""
    rivals = [method for method in predictions if method != reference]
    by_measure = {
        name: _moderated([measure(Pair(predictions[m], predictions[reference])) for m in rivals])
        for name, measure in measures.items()
    }
    changes = {(m, name): by_measure[name][k] for k, m in enumerate(rivals) for name in measures}
    intervals = simultaneous(list(changes.values()), alpha, all_pairs=all_pairs)
    return dict(zip(changes, intervals, strict=True))


def group_differences(
    predictions: ByMethod[Label], reference: Label
) -> dict[tuple[Label, str, str, str], tuple[float, Difference]]:
    """By method, attribute, group and rate: the reference's value, and the difference from it."""
    before, by_rate = {}, defaultdict[tuple[str, str, str], dict[Label, Change]](dict)
    for method in (method for method in predictions if method != reference):
        for key, value, change in Pair(predictions[method], predictions[reference]).group_rates():
            if not np.isnan(change.value):
                before[method, *key], by_rate[key][method] = value, change
    changes = {
        (method, *key): change
        for key, own in by_rate.items()
        for method, change in zip(own, _moderated(list(own.values())), strict=True)
    }
    intervals = simultaneous([changes[key] for key in before])
    return dict(zip(before, zip(before.values(), intervals, strict=True), strict=True))


def simultaneous(
    changes: Sequence[Change], alpha: float = ALPHA, *, all_pairs: bool = False
) -> list[Difference]:
    """With `all_pairs` they also allow for the reference having been picked from among them."""
    errors = np.array([change.errors for change in changes if not np.isnan(change.value)])
    if not len(errors):
        return [Difference()] * len(changes)
    largest = _largest_z(errors)
    for k in range(1, len(errors) if all_pairs else 0):
        largest = np.maximum(largest, _largest_z(errors[k:] - errors[k - 1]))
    tails = stats.norm.sf(np.quantile(largest, 1 - alpha, axis=-1)).clip(max=alpha / 2)
    return [_with_interval(change, tails) for change in changes]


def _moderated(changes: Sequence[Change]) -> list[Change]:
    """Give each of several methods at least their median variation between fits.

    Among many methods with a few fits each, one always looks steady by chance.
    """
    known = [change.training for change in changes if not np.isnan(change.value)]
    floor, rng = float(np.median(known)) if known else 0.0, np.random.default_rng(0)
    raised = []
    for change in changes:
        lacking = max(0.0, floor - change.training)
        errors = change.errors + rng.normal(0, np.sqrt(lacking), change.errors.shape[1])
        raised.append(replace(change, errors=errors, training=change.training + lacking))
    return raised


def _largest_z(errors: Floats) -> Floats:
    deviations = np.abs(errors - errors.mean(axis=-1, keepdims=True))
    z = np.nan_to_num(ratio(deviations, errors.std(axis=-1, keepdims=True)))
    return np.asarray(z.max(axis=0))


def _with_interval(change: Change, tails: Floats) -> Difference:
    if np.isnan(change.value):
        return Difference()
    centres, spreads = change.value - change.errors.mean(axis=1), change.errors.std(axis=1)
    margins = stats.t.isf(tails, change.degrees_of_freedom) * spreads
    low, high = min(change.value, *(centres - margins)), max(change.value, *(centres + margins))
    detectable = (high - low) / 2 + stats.norm.ppf(POWER) * max(spreads)
    return Difference(change.value, low, high, detectable, change.n_fits)
