"""How one method differs from another on the same rows: in AUC, gap, groups' rates or a metric."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from scipy.stats import chi2

from fairreg.data.groups import Floats
from fairreg.data.predictions import Predictions
from fairreg.metrics.metric import Metric
from fairreg.metrics.statistics import defined_mean, ratio, spread
from fairreg.stats.bounds import ALPHA
from fairreg.stats.paired import means
from fairreg.stats.paired.bootstrap import DRAWS, Noise, add_variance_floor, draw_noise
from fairreg.stats.paired.means import N_BLOCKS, GroupMeans, Reader, blocks_of, folds_of
from fairreg.stats.paired.performance import mean_gap

RATES = ("sensitivity", "specificity")
JACKKNIFE_BLOCKS = 20  # A metric is called once for each.
# From a table and its noise to the value, its errors under both views, and those of sampling alone.
Summary = Callable[[GroupMeans, Noise], Floats]


@dataclass(frozen=True)
class Change:
    """One method minus another.

    Attributes
    ----------
    value : float
    errors : array (2, draws)
        Draws of `value` minus the truth, under two views of where the truth lies. An interval
        spans both. They differ only for ``delta_ed``, which is not linear in the rates.
    training : float
        The part of their variance that comes from the variation between fits.
    n_fits, n_blocks : int
        How many fits, and blocks of patients, the two parts were estimated from.
    """

    value: float
    errors: Floats
    training: float
    n_fits: int
    n_blocks: int

    @property
    def sampling_error(self) -> float:
        """The standard error from the choice of patients alone."""
        return float(np.sqrt(self.errors[0].var() - self.training))

    @property
    def degrees_of_freedom(self) -> float:
        """By Satterthwaite's approximation."""
        share = self.training / (self.errors[0].var() or 1)
        parts = (share, self.n_fits), (1 - share, self.n_blocks)
        return float(1 / sum(part**2 / max(1, count - 1) for part, count in parts))


UNDEFINED = Change(np.nan, np.full((2, DRAWS), np.nan), np.nan, 0, 0)


class Pair:
    """Two methods on the repeats that both finished. Each figure is a mean over those."""

    def __init__(
        self, rival: Mapping[int, Predictions], reference: Mapping[int, Predictions]
    ) -> None:
        shared = sorted(rival.keys() & reference.keys())
        self.repeats = [[each[r] for r in shared] for each in (rival, reference)]
        self.samples = [predictions.sample for predictions in self.repeats[0]]
        self.groupings = next(iter(reference.values())).sample.attributes.each()
        self.n_folds = max((int(folds_of(sample).max()) + 1 for sample in self.samples), default=1)
        self.rng = np.random.default_rng(0)

    def auc(self) -> Change:
        tables = self._tables(means.class_placements, 1)
        return self.change([_linear_change(a.as_auc(), b.as_auc()) for a, b in tables])

    def sensitivity(self) -> Change:
        """On all rows, as a mean over the classes or findings."""
        each = self._rates(None, _mean_over_classes)
        return self.change([(rival - reference)[..., 0, 0] for rival, reference in each])

    def gap(self) -> Change:
        """The mean per-attribute ``delta_ed``."""
        by_attribute = [
            [rival - reference for rival, reference in self._rates(k, _gap, between_groups=True)]
            for k in range(len(self.groupings))
        ]
        return self.change(list(defined_mean(np.array(by_attribute), axis=0)))

    def group_rates(self) -> Iterator[tuple[tuple[str, str, str], float, Change]]:
        """Each (attribute, group, rate), with the reference's value and the change."""
        for k, grouping in enumerate(self.groupings):
            if not (grouping.labels and (each := list(self._rates(k, _mean_over_classes)))):
                continue
            rival, reference = np.swapaxes(each, 0, 1)
            for rate, code in np.ndindex(rival.shape[-2:]):
                before = defined_mean(defined_mean(reference[:, 0, 0, :, rate, code], axis=0))
                change = self.change(list((rival - reference)[..., rate, code]))
                yield (grouping.name, grouping.labels[code], RATES[rate]), float(before), change

    def change(self, by_part: list[Floats], n_blocks: int = N_BLOCKS) -> Change:
        """From a `Summary`'s (4, draws, repeats) for each part."""
        if not by_part:
            return UNDEFINED
        value, *errors, sampling = defined_mean(defined_mean(np.array(by_part), axis=0))
        if np.isnan(value[0]):
            return UNDEFINED
        n_fits = len(self.samples) * self.n_folds
        n_patients = np.count_nonzero(np.bincount(np.hstack([s.patient_ids for s in self.samples])))
        training = max(0.0, float(errors[0].var() - sampling.var()))
        n_blocks = min(int(n_patients), n_blocks)
        return Change(float(value[0]), np.array(errors), training, n_fits, n_blocks)

    def _tables(self, read: Reader, n_groups: int) -> Iterator[list[GroupMeans]]:
        """Both methods' tables for each part that is judged."""
        for name in dict.fromkeys(name for each in self.repeats[0] for name in each.judged):
            yield [
                GroupMeans.measure([p.judged.get(name) for p in each], read, n_groups, self.n_folds)
                for each in self.repeats
            ]

    def _rates(
        self, attribute: int | None, summary: Summary, *, between_groups: bool = False
    ) -> Iterator[tuple[Floats, Floats]]:
        n_groups = 1 if attribute is None else max(1, len(self.groupings[attribute].labels))
        for rival, reference in self._tables(means.correct_decisions(attribute), n_groups):
            noises = draw_noise(rival, reference, between_groups=between_groups)
            first, second = add_variance_floor(noises, rival.counts, self.rng)
            yield summary(rival, first), summary(reference, second)


Measure = Callable[[Pair], Change]
STANDARD: dict[str, Measure] = {"auc": Pair.auc, "delta_ed": Pair.gap}


def of_metric(metric: Metric) -> Measure:
    """The change in a metric's mean over the attributes. Its terms come from the jackknife."""

    @cache
    def left_out(predictions: Predictions, n_folds: int) -> Floats:
        blocks = blocks_of(predictions.sample) % JACKKNIFE_BLOCKS
        folds = folds_of(predictions.sample)
        kept = [None, *(blocks != k for k in range(JACKKNIFE_BLOCKS))]
        kept += [folds != k for k in range(n_folds)]
        try:
            gaps = np.array([mean_gap(predictions, metric, rows) for rows in kept])
        except Exception:  # A study's notes say why a metric fails.
            return np.full(len(kept), np.nan)
        return -gaps if metric.greater_is_better else gaps

    def table(repeats: list[Predictions], n_folds: int) -> GroupMeans:
        values = np.column_stack([left_out(predictions, n_folds) for predictions in repeats])
        return GroupMeans.by_jackknife(values[0], values[1:-n_folds], values[-n_folds:])

    def measure(pair: Pair) -> Change:
        if not pair.samples:
            return UNDEFINED
        rival, reference = (table(repeats, pair.n_folds) for repeats in pair.repeats)
        return pair.change([_linear_change(rival, reference)], JACKKNIFE_BLOCKS)

    return measure


def _linear_change(rival: GroupMeans, reference: GroupMeans) -> Floats:
    """Of tables that hold one number for each repeat."""
    first, second = map(_linear, (rival, reference), draw_noise(rival, reference))
    return (first - second)[..., 0, 0]


def _linear(table: GroupMeans, noise: Noise) -> Floats:
    parts = np.broadcast_arrays(table.values, noise.total, noise.total, noise.sampling)
    return np.where(np.isnan(table.values), np.nan, parts)


def _mean_over_classes(table: GroupMeans, noise: Noise) -> Floats:
    each = _linear(table, noise)
    return defined_mean(each.reshape(*each.shape[:3], -1, len(RATES), each.shape[-1]), axis=3)


def _gap(table: GroupMeans, noise: Noise) -> Floats:
    """A gap is a maximum, whose error depends on how near the true rates are to a tie.

    The first view puts the truth anywhere around the observed rates. The second puts it at a tie
    if the data allow one, where noise can only widen the gap.
    """
    comparable = 0 * spread(table.values)  # NaN where a rate has fewer than two groups.

    def gap(rates: Floats) -> Floats:
        # Group by group, since NumPy is slow to reduce a short last axis.
        groups = np.moveaxis(rates, -1, 0)
        ranges = reduce(np.fmax, groups) - reduce(np.fmin, groups)
        return np.asarray(reduce(np.fmax, np.moveaxis(ranges + comparable, -1, 0)))

    observed, tied = table.values, _towards_tie(table)
    errors = (
        gap(observed) - gap(observed - noise.total),
        gap(tied + noise.total) - gap(tied),
        gap(observed) - gap(observed - noise.sampling),
    )
    return np.array(np.broadcast_arrays(gap(observed), *errors))


def _towards_tie(table: GroupMeans) -> Floats:
    """Shrink the groups' rates to their mean, by as much of their spread as may be noise."""
    present = table.counts > 0
    weights = present / (np.sum(table.by_block**2, axis=0) + 1 / (table.counts + 2) ** 2)
    total = np.nansum(weights * table.values, axis=-1, keepdims=True)
    mean = ratio(total, weights.sum(axis=-1, keepdims=True))
    chi_square = np.nansum(weights * (table.values - mean) ** 2, axis=-1, keepdims=True)
    from_noise = chi2.isf(ALPHA, present.sum(axis=-1, keepdims=True) - 1)
    kept = np.sqrt(np.nan_to_num(1 - ratio(from_noise, chi_square)).clip(0))
    return np.asarray(mean + kept * (table.values - mean))
