"""Intervals that hold for many changes at once, from the largest error in each draw."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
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
Key = TypeVar("Key", bound=tuple[Hashable, ...])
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
        margin = math.hypot(self.value - self.low, other.high - other.value)
        return self.value - other.value > margin


def differences(
    predictions: ByMethod[Label],
    reference: Label,
    measures: Mapping[str, Measure],
    alpha: float = ALPHA,
    *,
    all_pairs: bool = False,
) -> dict[tuple[Label, str], Difference]:
    """Each other method minus the reference in each measure, with simultaneous intervals."""
    changes = {
        (method, name): measure(Pair(own, predictions[reference]))
        for method, own in predictions.items()
        for name, measure in measures.items()
        if method != reference
    }
    return with_intervals(changes, alpha, all_pairs=all_pairs)


def with_intervals(
    changes: Mapping[Key, Change], alpha: float = ALPHA, *, all_pairs: bool = False
) -> dict[Key, Difference]:
    """Intervals that hold for all the changes at once. A key is a method, then what is measured.

    With `all_pairs` they also allow for the reference having been picked from among the methods.
    """
    changes = _moderated(changes)
    errors = np.array([change.errors for change in changes.values() if not np.isnan(change.value)])
    if not len(errors):
        return dict.fromkeys(changes, Difference())
    largest = _largest_z(errors)
    for k in range(1, len(errors) if all_pairs else 0):
        largest = np.maximum(largest, _largest_z(errors[k:] - errors[k - 1]))
    tails = stats.norm.sf(np.quantile(largest, 1 - alpha, axis=-1)).clip(max=alpha / 2)
    return {key: _with_interval(change, tails) for key, change in changes.items()}


def _moderated(changes: Mapping[Key, Change]) -> dict[Key, Change]:
    """Give each of several methods at least their median variation between fits.

    Among many methods with a few fits each, one always looks steady by chance.
    """
    raised, by_measure = dict(changes), defaultdict[Hashable, dict[Key, Change]](dict)
    for key, change in changes.items():
        by_measure[key[1:]][key] = change
    for rivals in by_measure.values():
        known = [change.training for change in rivals.values() if not np.isnan(change.value)]
        floor, rng = float(np.median(known)) if known else 0.0, np.random.default_rng(0)
        for key, change in rivals.items():
            lacking = max(0.0, floor - change.training)
            errors = change.errors + rng.normal(0, np.sqrt(lacking), change.errors.shape[1])
            raised[key] = replace(change, errors=errors, training=change.training + lacking)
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
