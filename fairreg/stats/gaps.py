"""The bundled gaps of one grouping: what each is made of, and what a fair model would show."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fairreg.data.groups import Codes, Floats, Grouping
from fairreg.data.predictions import PredictedPart
from fairreg.metrics.statistics import largest, spread
from fairreg.stats import significance
from fairreg.stats.bounds import ALPHA, Proportion
from fairreg.stats.cells import Cells
from fairreg.stats.contrasts import ClassEstimates, Comparison, Contrast
from fairreg.stats.quantities import Quantity, measure
from fairreg.stats.risk import BANDS

# A term is a quantity, or a sum or difference of two. Each gap is the widest range among its
# terms, over all classes and levels. For deodds, |a| + |b| = max(|a + b|, |a - b|); its single
# rates serve the groups that lack a class.
TERMS = {
    "delta_auc": ("auc",),
    "dpd": ("decision_rate",),
    "delta_ed": ("tpr", "fpr"),
    "deodds": ("tpr + fpr", "tpr - fpr", "tpr", "fpr"),
    "tpr_gap": ("tpr",),
    "calibration_gap": BANDS,
    "mean_gap": ("mean",),
}
# These have no row in an audit's table, but its tests decide on them too.
ALL_TERMS = TERMS | {"delta_tpr": ("tpr",), "delta_fpr": ("fpr",)}
OF_DECISIONS = ("dpd", "delta_ed", "deodds", "tpr_gap")
# Each test asks whether the groups differ in some quantities. Gaps that share those share the
# test, so a gap that adds no quantity costs no power.
TESTS = {
    "mean": ("mean",),
    "tpr": ("tpr",),
    "risk": BANDS,
    "fpr": ("fpr",),
    "auc": ("auc",),
    "decision_rate": ("decision_rate",),
}
# Each test's share of the false alarms. The decision rate follows prevalence, so it gets least.
WEIGHTS = {"tpr": 3, "auc": 3, "fpr": 2, "risk": 2, "decision_rate": 1}
OTHER_WEIGHT = 3


@dataclass(frozen=True)
class Gap:
    """One metric's gap between the groups of a grouping. All is NaN without two groups.

    Attributes
    ----------
    noise_floor : float
        The mean gap of a fair model.
    tests : tuple of str
        Those of which one must find a difference, for this gap to exceed noise.
    higher_group, lower_group, quantity, label, level
        Where a bundled gap is widest. `label` is the class.
    """

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    noise_floor: float = np.nan
    p_value: float = np.nan
    p_adjusted: float = np.nan
    tests: tuple[str, ...] = ()
    higher_group: str | None = None
    lower_group: str | None = None
    quantity: str | None = None
    label: Any = None
    level: str | None = None
    clearest: Contrast | None = None

    @property
    def exceeds_noise(self) -> bool:
        return bool(self.p_adjusted <= ALPHA)

    def as_row(self) -> dict[str, Any]:
        """By column of the table of gaps, whatever it has."""
        row = vars(self) | {"exceeds_noise": self.exceeds_noise, "class": self.label}
        return {name: value for name, value in row.items() if value is not None}


@dataclass(frozen=True)
class ClassDraws(ClassEstimates):
    """One class's estimates, and what its permutations leave once the rows are forgotten.

    Attributes
    ----------
    ranges : dict
        By term, its range over the groups at the worst level.
    statistics : dict
        By test.

    Both hold the observed figure first, and then each permutation's.
    """

    ranges: dict[str, Floats]
    statistics: dict[str, Floats]


def made_of(table: Mapping[str, Sequence[str]], quantities: Collection[str]) -> list[str]:
    """The entries of `TERMS` or `TESTS` that these quantities suffice for."""
    return [
        name
        for name, terms in table.items()
        if all(quantity in quantities for term in terms for quantity in term.split()[::2])
    ]


def tests_of(metric: str) -> list[str]:
    """The tests of which one must find a difference for this gap to exceed noise."""
    return made_of(TESTS, ALL_TERMS[metric])


def permute_groups(
    label: Any,
    quantities: Mapping[str, Quantity],
    crossed: Sequence[Codes],
    n_draws: int,
    rng: np.random.Generator,
) -> ClassDraws:
    """Draw one class's quantities under the null, and summarise each draw."""
    estimates = {name: quantity.estimate for name, quantity in quantities.items()}
    values = {
        name: np.concatenate([estimates[name].value[None], quantity.null_draws(n_draws, rng)])
        for name, quantity in quantities.items()
    }
    statistics = {
        # Bands of scores count as levels do: a difference may be in one, or add up over them.
        test: significance.max_chi_square(
            np.concatenate([values[name] for name in TESTS[test]], axis=1),
            np.concatenate([quantities[name].null_variance for name in TESTS[test]]),
            crossed,
        )
        for test in made_of(TESTS, quantities)
    }
    values |= {q: values[q].clip(0, 1) for q in values if isinstance(estimates[q], Proportion)}
    terms = {term for metric in made_of(ALL_TERMS, quantities) for term in ALL_TERMS[metric]}
    ranges = {term: largest(spread(_term_values(term, values))) for term in terms}
    counts = {name: quantity.counts for name, quantity in quantities.items()}
    return ClassDraws(label, estimates, counts, ranges, statistics)


@dataclass(frozen=True)
class GroupingDraws:
    """All classes' draws in one grouping."""

    classes: Sequence[ClassDraws]
    cells: Cells
    _described: dict[str, Gap] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        part: PredictedPart,
        grouping: Grouping,
        quantities: Sequence[str],
        n_draws: int,
        rng: np.random.Generator,
    ) -> Self:
        """Only one class's row-sized arrays live at a time."""
        cells, crossed = Cells.compared(part.sample, grouping), part.sample.crossed(grouping)
        classes = [
            permute_groups(q.label, measure(q, cells, quantities), crossed, n_draws, rng)
            for q in part.questions
        ]
        return cls(classes, cells)

    def statistic(self, test: str) -> Floats:
        """A test's statistic in each draw, for the class where it is largest."""
        return np.asarray(np.max([each.statistics[test] for each in self.classes], axis=0))

    def compare(self, terms: Sequence[str]) -> Comparison:
        return Comparison(terms, self.classes, self.cells)

    def gap(self, metric: str) -> Gap:
        """A bundled gap's value, noise floor and p-value, which cost next to nothing."""
        if metric not in made_of(ALL_TERMS, self.classes[0].estimates):
            return Gap()
        terms, tests = ALL_TERMS[metric], tuple(tests_of(metric))
        gaps = largest(np.array([each.ranges[t] for each in self.classes for t in terms]).T)
        if np.isnan(gaps[0]):
            return Gap()
        p_value = significance.p_value(np.max([self.statistic(test) for test in tests], axis=0))
        return Gap(float(gaps[0]), noise_floor=float(gaps[1:].mean()), p_value=p_value, tests=tests)

    def described(self, metric: str) -> Gap:
        """A gap that is defined, with its interval and its groups, which take all their pairs."""
        if metric in self._described:
            return self._described[metric]
        gap, comparison = self.gap(metric), self.compare(TERMS[metric])
        widest, labels = comparison.estimates.widest(), self.cells.groups.labels
        of_class, term, level = comparison.locate(widest)
        # The normal limits of a tiny group's risk reach beyond any difference between two risks.
        most = max(1.0, gap.value) if TERMS[metric] == BANDS else np.inf
        self._described[metric] = replace(
            gap,
            low=comparison.estimates.low(),
            high=min(comparison.estimates.high(), most),
            higher_group=labels[widest.higher],
            lower_group=labels[widest.lower],
            quantity=term,
            label=of_class.label,
            level=self.cells.level_name(level, [widest.lower, widest.higher]),
            clearest=self.compare([q for test in gap.tests for q in TESTS[test]]).clearest(),
        )
        return self._described[metric]


def _term_values(term: str, quantities: Mapping[str, Floats]) -> Floats:
    match term.split():
        case [first, "+", second]:
            return quantities[first] + quantities[second]
        case [first, "-", second]:
            return quantities[first] - quantities[second]
    return quantities[term]
