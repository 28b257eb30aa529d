"""The gaps of one grouping: what each is made of, and what a fair model would show."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fairreg.data.groups import Floats, Grouping
from fairreg.data.sample import Sample
from fairreg.data.targets import Question
from fairreg.metrics.statistics import GAP_TERMS, defined_mean, largest, spread, term_values
from fairreg.stats import significance, trends
from fairreg.stats.bounds import ALPHA, Proportion, Summary
from fairreg.stats.calibration import BANDS
from fairreg.stats.cells import Cells
from fairreg.stats.contrasts import ClassEstimates, Comparison, Contrast
from fairreg.stats.extra_metrics import ExtraMetric
from fairreg.stats.quantities import measure
from fairreg.stats.trends import Trend

# Each gap is the widest range among its terms, over all classes and levels.
ALL_TERMS = GAP_TERMS | {"tpr_gap": ("tpr",), "calibration_gap": BANDS, "mean_gap": ("mean",)}
# Two of them have no row in an audit's table, but its tests decide on them too.
TERMS = {name: terms for name, terms in ALL_TERMS.items() if name not in ("delta_tpr", "delta_fpr")}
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
# Along an ordered attribute, a trend in a rate is a further test of the gaps in that rate.
TREND_TESTS = {test: f"{test} trend" for test in trends.QUANTITIES}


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


def quantities_of(metric: str) -> list[str]:
    """The quantities that those tests compare."""
    return [quantity for test in tests_of(metric) for quantity in TESTS[test]]


def weight_of_trends(sample: Sample, attribute: str | None = None) -> float:
    """On the scale of `WEIGHTS`: that of one attribute's trends, or of all attributes'.

    It grows with the other tests, so that a further attribute does not take a trend's power.
    """
    multiples = trends.trend_weights(sample)
    multiple = sum(multiples.values()) if attribute is None else multiples.get(attribute, 0)
    return multiple * sum(WEIGHTS.values()) * len(sample.groupings)


class GroupingTests:
    """One grouping's gaps, before they are judged among all that share the error rate.

    Attributes
    ----------
    classes : tuple of ClassEstimates
    bundled : dict
        Each of `ALL_TERMS`, without its interval, which takes all pairs of groups.
    gaps : dict
        Those that an audit lists, and the user's.
    statistics : dict
        By test, the observed statistic and then each permutation's, in the worst class.
    summaries : dict
        The user's metrics that are no gaps.
    trends : dict
        Of an ordered attribute, by the test of the same rate.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        sample: Sample,
        grouping: Grouping,
        quantities: Sequence[str],
        n_draws: int,
        rng: np.random.Generator,
    ) -> None:
        self.cells, self._crossed = Cells.compared(sample, grouping), sample.crossed(grouping)
        self.statistics: dict[str, Floats] = {}
        self.summaries: dict[str, Summary] = {}
        # Only one class's row-sized arrays live at a time.
        drawn = [self._draw(question, quantities, n_draws, rng) for question in questions]
        self.classes, ranges, statistics = zip(*drawn, strict=True)
        self.trends: dict[str, Trend] = {}
        self._weights: dict[str, float] = dict(WEIGHTS)
        of_trends = {}
        if grouping.order:
            # A stream of their own leaves the other tests' draws as they are without an order.
            own_rng = np.random.default_rng(deepcopy(rng).integers(2**63))
            rates = [test for test in TREND_TESTS if test in quantities]
            of_trends = self._draw_trends(questions, sample, grouping, rates, n_draws, own_rng)
        self.bundled = {
            metric: self._test(
                np.fmax.reduce([own[term] for own in ranges for term in ALL_TERMS[metric]]),
                {t: np.max([own[t] for own in statistics], axis=0) for t in tests_of(metric)}
                | {TREND_TESTS[t]: of_trends[t] for t in tests_of(metric) if t in of_trends},
            )
            for metric in made_of(ALL_TERMS, quantities)
        }
        self.gaps = {metric: gap for metric, gap in self.bundled.items() if metric in TERMS}

    def add(self, extra: ExtraMetric, n_draws: int, n_boot: int, rng: np.random.Generator) -> None:
        """Add a user's metric, which replaces ours of that name. A gap is a test of its own."""
        value, null, summary = extra.observed(), np.empty(0), Summary()
        if not np.isnan(value):
            resampled = extra.bootstrap(n_boot, int(rng.integers(2**32)))
            null = extra.permuted(n_draws, rng) if extra.metric.gap else null
            summary = extra.interval(value, resampled, null)
        self.bundled.pop(extra.name, None)
        self.gaps.pop(extra.name, None)
        if extra.metric.gap:
            sizes = np.abs(np.r_[value, null])
            gap = self._test(sizes, {f"metric {extra.name}": sizes})
            self.gaps[extra.name] = replace(gap, **summary._asdict())
        else:
            self.summaries[extra.name] = summary

    def compare(self, terms: Sequence[str]) -> Comparison:
        return Comparison(terms, self.classes, self.cells)

    @cached_property
    def described(self) -> dict[str, Gap]:
        """The `gaps`, with their intervals and their groups."""
        return {name: self._describe(name, gap) for name, gap in self.gaps.items()}

    @cached_property
    def evidence(self) -> dict[str, Floats]:
        """By test, how surprising the observed statistic is, and then each null draw."""
        return {
            test: significance.evidence(statistic, self._weights.get(test, OTHER_WEIGHT))
            for test, statistic in self.statistics.items()
        }

    def _draw(
        self, question: Question, names: Sequence[str], n_draws: int, rng: np.random.Generator
    ) -> tuple[ClassEstimates, dict[str, Floats], dict[str, Floats]]:
        """One class's estimates, each term's range at the worst level, and each test's statistic.

        The last two hold the observed figure first, and then each permutation's.
        """
        quantities = measure(question, self.cells, names)
        values = {
            name: np.concatenate([own.estimate.value[None], own.null_draws(n_draws, rng)])
            for name, own in quantities.items()
        }
        statistics = {
            # Bands of scores count as levels do: a difference may be in one, or add up over them.
            test: significance.max_chi_square(
                np.concatenate([values[name] for name in TESTS[test]], axis=1),
                np.concatenate([quantities[name].null_variance for name in TESTS[test]]),
                self._crossed,
            )
            for test in made_of(TESTS, names)
        }
        shares = [name for name in names if isinstance(quantities[name].estimate, Proportion)]
        values |= {name: values[name].clip(0, 1) for name in shares}
        terms = {term for metric in made_of(ALL_TERMS, names) for term in ALL_TERMS[metric]}
        ranges = {term: largest(spread(term_values(term, values))) for term in terms}
        return ClassEstimates.of(question.label, quantities), ranges, statistics

    def _draw_trends(
        self,
        questions: Sequence[Question],
        sample: Sample,
        grouping: Grouping,
        rates: Sequence[str],
        n_draws: int,
        rng: np.random.Generator,
    ) -> dict[str, Floats]:
        """Fill in `trends`, and return the statistics of those that are tests of their own."""
        statistics, weight = {}, weight_of_trends(sample, grouping.name)
        for test in rates:
            trend, statistic = trends.measure_trend(questions, test, sample, grouping, n_draws, rng)
            # A rate that is the same in all rows has nothing to test.
            if weight and np.isfinite(statistic[0]):
                trend, statistics[test] = replace(trend, tested=True), statistic
                self._weights[TREND_TESTS[test]] = weight * trends.SHARES[test]
            self.trends[test] = trend
        return statistics

    def _test(self, sizes: Floats, statistics: dict[str, Floats]) -> Gap:
        """From the gap as observed and in each permutation. An undefined one adds no tests."""
        if np.isnan(sizes[0]):
            return Gap()
        self.statistics |= statistics
        p_value = significance.p_value(np.max(list(statistics.values()), axis=0))
        floor, tests = float(defined_mean(sizes[1:])), tuple(statistics)
        return Gap(float(sizes[0]), noise_floor=floor, p_value=p_value, tests=tests)

    def _describe(self, metric: str, gap: Gap) -> Gap:
        if not gap.tests or gap.tests[0] not in TESTS:  # Undefined, or the user's.
            return gap
        comparison = self.compare(TERMS[metric])
        clearest = self.compare(quantities_of(metric)).clearest()
        # The normal limits of a tiny group's risk reach beyond any difference between two risks.
        most = max(1.0, gap.value) if TERMS[metric] == BANDS else np.inf
        low, high = comparison.low(), min(comparison.high(), most)
        return replace(gap, low=low, high=high, clearest=clearest, **comparison.widest())
