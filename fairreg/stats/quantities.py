"""Rates, AUCs and means in each cell: estimates, null distributions, and paired changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fairreg.data.groups import Floats
from fairreg.data.predictions import PredictedPart
from fairreg.data.targets import Question
from fairreg.metrics.statistics import placements, ratio
from fairreg.stats.bounds import MeanEstimate, NormalEstimate, Proportion
from fairreg.stats.calibration import BANDS, Risk, measure_risks
from fairreg.stats.cells import Cells
from fairreg.stats.means import Means
from fairreg.stats.permutations import permuted_deviations

# Pseudo-observations keep a small group from looking precise because its few rows happen to agree.
PSEUDO_COUNT = 2
# A group's variance is raised towards that of all groups, as if by this many patients.
PRIOR_PATIENTS = 10
# Values that differ by this share of their size, as 0.1 + 0.2 and 0.3 do, are equal.
ROUNDING = 1e-14


class Rate(Means):
    """The share of the `counted` rows in which `values` is true."""

    @cached_property
    def estimate(self) -> Proportion:
        return Proportion(self.value, self.count / self.design_effect)

    def null_draws(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """The rates of a fair model: (draws, levels, groups)."""
        return self.level_mean + permuted_deviations(self, n_draws, rng)

    def change_from(self, before: "Rate") -> NormalEstimate:
        """The paired change, with two discordant pseudo-observations, after Bonett and Price."""
        change = _change(before, self)
        pseudo_variance = ratio(PSEUDO_COUNT, self.estimate.size**2)
        return NormalEstimate(change.value, change.variance + pseudo_variance)


@dataclass(frozen=True)
class Auc:
    """An AUC in DeLong's form: the mean placement of the positives, and of the negatives.

    A row's placement is the share of the other class against which it is ranked correctly.
    """

    positives: Means
    negatives: Means

    @classmethod
    def of(cls, question: Question, cells: Cells) -> "Auc":
        """Without scores, the AUC is undefined in every cell."""
        truth, places = question.truth[cells.rows], np.full(len(cells.rows), np.nan)
        if len(question.scores):
            places = placements(truth, question.ranks[cells.rows], cells.codes, cells.weights)
        comparable, places = ~np.isnan(places), np.nan_to_num(places)
        return cls(*(Means(cells, places, comparable & side) for side in (truth, ~truth)))

    @property
    def n_rows(self) -> Floats:
        return self.positives.n_rows + self.negatives.n_rows

    @cached_property
    def estimate(self) -> Proportion:
        """The AUC, with the larger of DeLong's variance and Newcombe's, which never vanishes."""
        auc = np.clip(self.positives.value, 0, 1)
        m, n = (side.count / side.design_effect for side in (self.positives, self.negatives))
        # Each variance is expressed as an effective sample size, so the smaller size is kept.
        shape = (1 - auc) / (2 - auc) + auc / (1 + auc)
        newcombe = m * n / (1 + ((m + n) / 2 - 1) * shape)
        delong = ratio(auc * (1 - auc), self._delong_variance)
        rarer = np.minimum(m, n)
        return Proportion(auc, np.fmin(newcombe, delong) * rarer / (rarer + PSEUDO_COUNT))

    @cached_property
    def null_variance(self) -> Floats:
        first_order = self.positives.null_variance + self.negatives.null_variance
        return first_order * self._covariance_factor + self._second_order_variance

    def null_draws(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """The AUCs of a fair model: (draws, levels, groups).

        Permuting placements, not scores, lets groups with equal AUCs differ in their scores' scale.
        """
        deviations = permuted_deviations(self.positives, n_draws, rng)
        deviations += permuted_deviations(self.negatives, n_draws, rng)
        second_order = np.sqrt(self._second_order_variance) * rng.standard_normal(deviations.shape)
        first_order = deviations * np.sqrt(self._covariance_factor)
        return np.asarray(self.positives.level_mean + first_order + second_order)

    def change_from(self, before: "Auc") -> NormalEstimate:
        """The paired change, with DeLong's variance."""
        sides = _change(before.positives, self.positives), _change(before.negatives, self.negatives)
        pseudo_variance = sum(
            ratio(PSEUDO_COUNT * s.null_variance * s.design_effect, s.count) for s in sides
        )
        return NormalEstimate(sides[0].value, Auc(*sides)._delong_variance + pseudo_variance)

    @cached_property
    def _delong_variance(self) -> Floats:
        """DeLong's variance, with units as clusters."""
        influences = self.positives.unit_influences + self.negatives.unit_influences
        return self.positives.cells.by_cell(influences**2)

    @cached_property
    def _covariance_factor(self) -> float:
        """The factor by which variance grows if a patient's rows of both classes err together."""
        first, second = (
            ratio(side.unit_residuals, side.count.sum())
            for side in (self.positives, self.negatives)
        )
        apart = np.sum(first**2 + second**2)
        return max(1.0, float(np.sum((first + second) ** 2) / apart)) if apart > 0 else 1.0

    @cached_property
    def _second_order_variance(self) -> Floats:
        """The second-order term of the AUC's variance as a U-statistic.

        Placements carry only the first-order terms. This one matters in tiny groups.
        """
        first, second = self.positives, self.negatives
        of_one_pair = first.level_mean * (1 - first.level_mean)
        rest = np.maximum(of_one_pair - first.level_variance - second.level_variance, 0)
        return ratio(rest * first.design_effect * second.design_effect, first.count * second.count)


@dataclass(frozen=True)
class Mean:
    """The mean value in each cell. `means` are of the distances from each level's `centre`."""

    means: Means
    centre: Floats

    @classmethod
    def of(cls, values: Floats, cells: Cells) -> "Mean":
        """Centre the values, or their squares' rounding errors would pass for their variance."""
        own, levels = values[cells.rows], cells.codes // cells.shape[1]
        centre = pd.Series(own).groupby(levels).median().reindex(range(cells.shape[0])).to_numpy()
        distances = own - centre[levels]
        distances[np.abs(distances) <= ROUNDING * np.abs(own)] = 0
        return cls(Means(cells, distances), centre[:, None].astype(np.float64))

    @property
    def n_rows(self) -> Floats:
        return self.means.n_rows

    @cached_property
    def estimate(self) -> MeanEstimate:
        units, errors = self.means.cells.patients, self.means.unit_residuals
        shrunk = (units - 1) * self._own_variance + PRIOR_PATIENTS * self.means.null_variance
        freedom = units - 1 + PRIOR_PATIENTS
        # One skewness serves all cells, since a small group seldom holds its own outliers.
        skewness = np.mean(errors**3) / (np.mean(errors**2) ** 1.5 or 1) if len(errors) else 0
        variance = np.maximum(self._own_variance, shrunk / freedom)
        return MeanEstimate(
            self.centre + self.means.value, variance, freedom, skewness / np.sqrt(units.clip(min=1))
        )

    @cached_property
    def null_variance(self) -> Floats:
        """The larger of a cell's own and the shared one: equal means need not spread alike."""
        return np.maximum(self.means.null_variance, self._own_variance)

    def null_draws(self, n_draws: int, rng: np.random.Generator) -> Floats:
        """The means if the groups did not differ: (draws, levels, groups)."""
        widening = np.sqrt(np.fmax(ratio(self.null_variance, self.means.null_variance), 1))
        deviations = widening * permuted_deviations(self.means, n_draws, rng)
        return self.centre + self.means.level_mean + deviations

    @cached_property
    def _own_variance(self) -> Floats:
        units = self.means.cells.patients
        return np.asarray(self.means.variance * units / np.maximum(units - 1, 1))


Quantity = Rate | Auc | Risk | Mean


def measure(question: Question, cells: Cells, names: Sequence[str]) -> dict[str, Quantity]:
    """Set up these quantities of one class, in this order."""
    truth = question.truth[cells.rows]
    quantities: dict[str, Quantity] = {"prevalence": Rate(cells, truth)}
    if len(question.decided):
        decided = question.decided[cells.rows]
        quantities |= {
            "tpr": Rate(cells, decided, truth),
            "fpr": Rate(cells, decided, ~truth),
            "ppv": Rate(cells, truth, decided),
            "npv": Rate(cells, ~truth, ~decided),
            "decision_rate": Rate(cells, decided),
        }
    # A rate costs nothing until it is asked for, but these take a sort.
    if "auc" in names:
        quantities["auc"] = Auc.of(question, cells)
    if "mean" in names:
        quantities["mean"] = Mean.of(question.scores, cells)
    if BANDS[0] in names:
        quantities |= measure_risks(question, cells)
    return {name: quantities[name] for name in names}


def compared_quantities(part: PredictedPart) -> list[str]:
    """The quantities that gaps are made of, as far as a model's outputs give them."""
    names = ["auc"] if part.has_scores else []
    return [*names, "decision_rate", "tpr", "fpr", *(BANDS if part.has_risks else ())]


def _change(before: Means, after: Means) -> Means:
    return Means(after.cells, after.values.astype(float) - before.values, after.counted)
