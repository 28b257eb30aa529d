"""Splits a gap in sensitivity or specificity into case mix, threshold and discrimination.

The rate's *own* class is the cases for sensitivity, and the negatives for specificity. The *other*
class gives the other error rate. Pairs of figures hold the worse group first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairreg.data.groups import MISSING, Codes, Floats, Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.metrics.statistics import largest, ratio, spread
from fairreg.stats.bounds import ALPHA, MeanEstimate, NormalEstimate, Proportion, Summary
from fairreg.stats.cells import Cells
from fairreg.stats.contrasts import ClassEstimates, Comparison, Side, best_pair, tukey_tail
from fairreg.stats.group_table import FEWEST_PATIENTS
from fairreg.stats.quantities import PSEUDO_COUNT, Rate
from fairreg.stats.standardisation import Linearised, OverlapWeights, StandardisedRows
from fairreg.stats.trends import QUANTITIES, correct_rows

PARTS = ("case_mix", "threshold", "discrimination")
LEAST_OVERLAP = 0.1
FEWEST_EFFECTIVE = 10  # The independent rows that a group must still be worth, once weighted.
FEWEST_ERRORS = 3  # Of the other kind, in each group, for a threshold to be found from them.
CURVE_POINTS = 201
TIE_BREAK = 1e-12
BETTER_MINUS_WORSE = np.array([-1.0, 1.0])
NO_GROUP, UNDEFINED = Side("", np.nan, 0), Summary()


class Obstacle(Enum):
    """Why a gap is split only in part, or not at all."""

    ONE_GROUP = "no two groups to compare"
    TOO_FEW = "too few patients"
    NO_OVERLAP = "the covariates hardly overlap"
    NO_SCORES = "no scores"
    TOO_FEW_OTHERS = "too few patients of the other class"
    NO_OVERLAP_OF_OTHERS = "the covariates hardly overlap in the other class"
    TOO_FEW_ERRORS = "too few errors of the other kind"


class Alone(NamedTuple):
    """The case mix and the overlap, if one covariate were the only one."""

    case_mix: Summary
    overlap: float


@dataclass(frozen=True)
class GapParts:
    """One attribute's gap in one rate, and its parts. What an `obstacle` prevents is NaN.

    Attributes
    ----------
    test : str
        "tpr" for sensitivity, or "fpr" for specificity.
    label : object
        The class, or None if only one is judged.
    standardised : Summary
        The gap without its case mix.
    covariates : dict
        By name, what each would explain alone.
    rates, other_errors : tuple of float
        Each group's rate and its other error rate, both standardised.
    curves : ndarray of shape (2, points)
        Each group's standardised rate, at evenly spaced other error rates from 0 to 1.
    """

    attribute: str
    test: str
    label: Any = None
    worse: Side = NO_GROUP
    better: Side = NO_GROUP
    observed: Summary = UNDEFINED
    standardised: Summary = UNDEFINED
    case_mix: Summary = UNDEFINED
    threshold: Summary = UNDEFINED
    discrimination: Summary = UNDEFINED
    overlap: float = np.nan
    obstacle: Obstacle | None = None
    covariates: dict[str, Alone] = field(default_factory=dict)
    rates: tuple[float, ...] = ()
    other_errors: tuple[float, ...] = ()
    curves: Floats | None = field(default=None, repr=False, compare=False)

    @property
    def quantity(self) -> str:
        return QUANTITIES[self.test]

    @property
    def measured_parts(self) -> dict[str, Summary]:
        """Those that no obstacle prevents. The case mix counts only with covariates."""
        return {part: own for part in PARTS if (own := getattr(self, part)).low < own.high}


class Pair(NamedTuple):
    """Two groups' codes in one class. Limits at `tail` hold for whichever pair was chosen."""

    question: int
    groups: tuple[int, int]
    tail: float


class RocCurve:
    """One group's rate as a function of its other error rate. Ties are straight segments."""

    def __init__(self, own: Floats, other: Floats) -> None:
        """From each class's weight at each rank, in the order in which a threshold passes them."""
        self._own, self._other = (np.r_[0, np.cumsum(each)] / each.sum() for each in (own, other))

    def place(self, errors: Floats) -> tuple[Codes, Floats]:
        """The ranks that the threshold has passed at these error rates, and the next one's share.

        It goes as far as it can without a further error.
        """
        passed = np.searchsorted(self._other[1:-1], errors + 1e-12, "right")
        reached, width = self._other[passed], self._other[passed + 1] - self._other[passed]
        return passed, np.where(errors < 1, np.nan_to_num(ratio(errors - reached, width)), 1)

    def __call__(self, errors: Floats) -> Floats:
        passed, share = self.place(errors)
        return np.asarray((1 - share) * self._own[passed] + share * self._own[passed + 1])

    def slope(self, errors: Floats, size: float) -> float:
        """Woodruff's estimate: a secant from an error rate to its confidence limit at this size.

        Of the two limits, the steeper secant is kept, since a slope from few rows is noisy.
        """
        limits = Proportion(errors, np.array([size])).bounds()
        places = np.r_[limits.low, errors, limits.high].clip(0, 1)
        return float(np.nanmax(ratio(np.diff(self(places)), np.diff(places))))


class Decomposer:
    """Splits the gaps of one part between the groups of one attribute."""

    def __init__(
        self, part: PredictedPart, grouping: Grouping, covariates: Sequence[Grouping]
    ) -> None:
        self.part, self.grouping, self.covariates = part, grouping, covariates
        self.cells = Cells.compared(part.sample, grouping, by_level=False)
        self._models: dict[tuple[Any, ...], OverlapWeights] = {}

    def decompose(self, test: str) -> GapParts:
        """All parts of the gap that the audit's findings describe."""
        rates = self._rates(test, self.cells)
        classes = [ClassEstimates.of(k, {test: rate}) for k, rate in enumerate(rates)]
        contrast = Comparison([test], classes, self.cells).clearest()
        if contrast is None:
            return GapParts(self.grouping.name, test, obstacle=Obstacle.ONE_GROUP)
        worse, better = (
            self.grouping.labels.index(side.group) for side in (contrast.lower, contrast.higher)
        )
        pair = self._pair(rates, contrast.label or 0, worse, better)
        parts, standardised = self._standardise(test, pair, rates[pair.question])
        return parts if standardised is None else self._split(parts, pair, standardised)

    def standardise_within(self, test: str) -> tuple[GapParts, float]:
        """The gap at the same mix of the confounder, the one covariate; and in its worst level.

        The two groups are those that lie most clearly apart from their levels' means.
        """
        rates = self._rates(test, self.cells)
        by_level = self._rates(test, Cells.compared(self.part.sample, self.grouping))
        residuals, variances = [], []
        for rate, pooled in zip(by_level, rates, strict=True):
            share = ratio(rate.count, rate.count.sum(axis=0))
            # The pooled rate breaks ties, and is NaN for a group that is not compared.
            distance = np.nansum(share * (rate.value - rate.level_mean), axis=0)
            residuals.append(distance + TIE_BREAK * pooled.value[0])
            variances.append(np.nansum(share**2 * rate.null_variance, axis=0) + TIE_BREAK)
        bounds = NormalEstimate(np.array(residuals), np.array(variances)).bounds()
        chosen = best_pair(lambda pairs: ratio(pairs.value, pairs.down), bounds)
        worst_level = float(largest(np.concatenate([spread(rate.value) for rate in by_level])))
        if np.isinf(chosen.value):
            return GapParts(self.grouping.name, test, obstacle=Obstacle.ONE_GROUP), worst_level
        pair = self._pair(rates, chosen.row, chosen.lower, chosen.higher)
        return self._standardise(test, pair, rates[pair.question])[0], worst_level

    def _rates(self, test: str, cells: Cells) -> list[Rate]:
        rows = (correct_rows(question, test) for question in self.part.questions)
        return [Rate(cells, correct[cells.rows], counted[cells.rows]) for correct, counted in rows]

    def _pair(self, rates: list[Rate], question: int, worse: int, better: int) -> Pair:
        n_groups = max(int(np.count_nonzero(rate.count)) for rate in rates)
        return Pair(question, (worse, better), tukey_tail(n_groups, ALPHA / len(rates)))

    def _standardise(self, test: str, pair: Pair, rate: Rate) -> tuple[GapParts, Linearised | None]:
        """The observed gap, its case mix, and what is left."""
        question, limits = self.part.questions[pair.question], rate.estimate.bounds(pair.tail)[0]
        worse, better = (
            Side(self.grouping.labels[k], float(rate.value[0, k]), int(rate.count[0, k]))
            for k in pair.groups
        )
        observed = Summary.of(limits[pair.groups[1]] - limits[pair.groups[0]])
        label = question.label if len(self.part.questions) > 1 else None
        parts = GapParts(self.grouping.name, test, label, worse, better, observed)
        if self._too_few(rate, pair):
            return replace(parts, obstacle=Obstacle.TOO_FEW), None
        plain = self._rows(pair, test == "tpr", [])
        correct = correct_rows(question, test)[0][plain.rows]
        gap_term = correct, BETTER_MINUS_WORSE
        pooled = plain.combine(gap_term)
        if not self.covariates:
            rates = worse.value, better.value
            nothing = Summary(0.0, 0.0, 0.0)
            return replace(parts, standardised=observed, case_mix=nothing, rates=rates), pooled

        def case_mix(covariates: Sequence[Grouping]) -> Alone:
            rows = self._rows(pair, test == "tpr", covariates)
            sizes = rows.rates(correct).size
            if not _overlap(rows, sizes):
                return Alone(UNDEFINED, rows.overlap)
            return Alone(_summary(pooled - rows.combine(gap_term), sizes, pair.tail), rows.overlap)

        together = case_mix(self.covariates)
        several = len(self.covariates) > 1
        alone = {each.name: case_mix([each]) if several else together for each in self.covariates}
        parts = replace(parts, covariates=alone, **together._asdict())
        if np.isnan(together.case_mix.value):
            return replace(parts, obstacle=Obstacle.NO_OVERLAP), None
        own = self._rows(pair, test == "tpr", self.covariates)
        estimate, standardised = own.rates(correct), own.combine(gap_term)
        return replace(
            parts,
            standardised=_summary(standardised, estimate.size, pair.tail),
            rates=tuple(estimate.value.tolist()),
        ), standardised

    def _split(self, parts: GapParts, pair: Pair, standardised: Linearised) -> GapParts:
        """Compare the groups' ROC curves at their pooled other error rate."""
        question, of_cases = self.part.questions[pair.question], parts.test == "tpr"
        if not self.part.has_scores:
            return replace(parts, obstacle=Obstacle.NO_SCORES)
        other_rate = self._rates("fpr" if of_cases else "tpr", self.cells)[pair.question]
        if self._too_few(other_rate, pair):
            return replace(parts, obstacle=Obstacle.TOO_FEW_OTHERS)
        own, other = (self._rows(pair, side, self.covariates) for side in (of_cases, not of_cases))
        wrong = question.decided != question.truth
        errors, sizes = other.rates(wrong[other.rows]), own.rates(wrong[own.rows]).size
        if self.covariates and not _overlap(other, errors.size):
            return replace(parts, obstacle=Obstacle.NO_OVERLAP_OF_OTHERS)
        shares = np.bincount(other.sides) / len(other.sides)
        pooled = np.array([shares @ errors.value]).clip(0, 1)
        ranks = question.ranks.max() - question.ranks if of_cases else question.ranks
        curves = _curves(ranks, own, other)
        slopes = np.array([curve.slope(pooled, errors.size[k]) for k, curve in enumerate(curves)])
        if min(pooled[0], 1 - pooled[0]) * errors.size.min() < FEWEST_ERRORS and slopes.any():
            return replace(parts, obstacle=Obstacle.TOO_FEW_ERRORS)
        passed, share = np.concatenate([curve.place(pooled) for curve in curves], axis=1)

        def moved(rows: StandardisedRows) -> Floats:
            """Which rows their group's new threshold has passed."""
            beyond = passed[rows.sides] - ranks[rows.rows]
            return np.asarray(np.where(beyond == 0, share[rows.sides], beyond > 0))

        signs = BETTER_MINUS_WORSE
        at_fixed = own.combine((moved(own), signs))
        # Noise in a group's other error rate, or in the pooled one, moves it along its curve.
        along = other.combine(
            (moved(other), signs * slopes), (wrong[other.rows], -shares * (signs @ slopes))
        )
        discrimination = Linearised(at_fixed.value, at_fixed.influences - along.influences)
        drawn = np.array([curve(np.linspace(0, 1, CURVE_POINTS)) for curve in curves])
        return replace(
            parts,
            threshold=_summary(standardised - discrimination, sizes, pair.tail),
            discrimination=_summary(discrimination, sizes, pair.tail),
            other_errors=tuple(errors.value.tolist()),
            curves=drawn,
        )

    def _rows(self, pair: Pair, cases: bool, covariates: Sequence[Grouping]) -> StandardisedRows:
        """One class of the two groups. Both rates use the same weights, which are fitted once."""
        (worse, better), cells = pair.groups, self.cells
        in_class = self.part.questions[pair.question].truth[cells.rows] == cases
        kept = in_class & ((cells.codes == worse) | (cells.codes == better))
        rows, second = cells.rows[kept], cells.codes[kept] == better
        key = pair.question, frozenset(pair.groups), cases, *(each.name for each in covariates)
        model = self._models.get(key) or OverlapWeights(second, covariates, rows)
        if len(covariates) == len(self.covariates):
            self._models[key] = model
        return StandardisedRows(rows, 1 * second, self.part.sample.patients, model)

    def _too_few(self, rate: Rate, pair: Pair) -> bool:
        patients = self.cells.by_cell(rate.unit_sizes > 0)[0, list(pair.groups)]
        return bool(patients.min() < FEWEST_PATIENTS)


def describe_levels(part: PredictedPart, gap: GapParts, covariate: Grouping) -> pd.DataFrame:
    """By level and group: the group's share of rows there, and its rate. Tiny cells are blank."""
    sample, names = part.sample, (gap.worse.group, gap.better.group)
    question = next(q for q in part.questions if gap.label is None or q.label == gap.label)
    grouping = sample.compared(next(g for g in sample.groupings if g.name == gap.attribute))
    correct, counted = correct_rows(question, gap.test)
    members = [counted & (grouping.codes == grouping.labels.index(name)) for name in names]
    sides = Grouping(gap.attribute, names, np.select(members, [0, 1], MISSING))
    cells = Cells.cross(sides, covariate, sample.patients)
    rate = Rate(cells, correct[cells.rows])
    limits, shown = rate.estimate.bounds(), cells.patients >= sample.min_group_size
    shares = np.where(shown | (rate.count == 0), rate.count / rate.count.sum(axis=0), np.nan)
    rates = np.where(shown, [limits.value, limits.low, limits.high], np.nan)
    index = pd.MultiIndex.from_product([covariate.labels, names], names=["level", "group"])
    columns = ["share", "rate", "rate_low", "rate_high"]
    table = pd.DataFrame(np.reshape([shares, *rates], (4, -1)).T, index, columns)
    return table[shown.any(axis=1).repeat(2)]


def _overlap(rows: StandardisedRows, sizes: Floats) -> bool:
    return bool(rows.overlap >= LEAST_OVERLAP and (sizes >= FEWEST_EFFECTIVE).all())


def _curves(ranks: Codes, own: StandardisedRows, other: StandardisedRows) -> list[RocCurve]:
    def weights(rows: StandardisedRows, side: int) -> np.ndarray:
        return np.bincount(ranks[rows.rows], rows.weights * (rows.sides == side), ranks.max() + 1)

    return [RocCurve(weights(own, side), weights(other, side)) for side in (0, 1)]


def _summary(estimate: Linearised, sizes: Floats, tail: float) -> Summary:
    """Student's limits. Pseudo-observations keep a group without errors from looking certain."""
    variance = estimate.influences @ estimate.influences + np.sum(PSEUDO_COUNT / sizes**2)
    figures = estimate.value, variance, max(sizes.min() - 1, 1), 0
    bounds = MeanEstimate(*map(np.array, figures)).bounds(tail)
    return Summary.of(bounds)
