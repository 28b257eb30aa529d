"""The one test of whether a gap exceeds noise. All gaps of all parts share one error rate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from fairreg.data.groups import Floats
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.sample import Sample
from fairreg.data.targets import Question
from fairreg.errors import InputError
from fairreg.metrics.metric import Metric
from fairreg.stats import significance
from fairreg.stats.bounds import ALPHA
from fairreg.stats.contrasts import Disparity
from fairreg.stats.extra_metrics import ExtraMetric
from fairreg.stats.gaps import OF_DECISIONS, TESTS, TREND_TESTS, Gap, GroupingTests
from fairreg.stats.limits import check_draws
from fairreg.stats.quantities import compared_quantities
from fairreg.stats.trends import Trend

N_BOOT = 1000
MOST_THREADS = 4  # Each holds one part's memory.

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class GapTests:
    """One part's gaps, judged. Intervals and contrasts are computed when first asked for.

    Attributes
    ----------
    groupings : dict
        By attribute, as `Sample.groupings` names them.
    adjusted : dict
        By attribute and test, the p-value among all tests that share the error rate.
    """

    groupings: dict[str, GroupingTests]
    adjusted: dict[tuple[str, str], float]

    @cached_property
    def gaps(self) -> dict[str, dict[str, Gap]]:
        """By attribute and metric."""
        return {
            name: {metric: self._judged(name, gap) for metric, gap in tests.described.items()}
            for name, tests in self.groupings.items()
        }

    @cached_property
    def disparities(self) -> tuple[Disparity, ...]:
        """What differs beyond noise, the worst harm first."""
        return tuple(
            Disparity(test, contrast, self.adjusted[name, test])
            for test, quantities in TESTS.items()
            for name, tests in self.groupings.items()
            if self.adjusted.get((name, test), 1) <= ALPHA
            and (contrast := tests.compare(quantities).clearest())
        )

    @cached_property
    def trends(self) -> tuple[Trend, ...]:
        """Of each ordered attribute. One that is no test of its own has the verdict of its gap."""
        judged = []
        for name, tests in self.groupings.items():
            for test, trend in tests.trends.items():
                adjusted = self.adjusted.get((name, TREND_TESTS[test] if trend.tested else test), 1)
                # The gap may also be that of the rows whose level is unknown.
                judged.append(replace(trend, p_adjusted=float(np.maximum(adjusted, trend.p_value))))
        return tuple(judged)

    def gap(self, attribute: str, metric: str) -> Gap:
        """One gap, also one that an audit does not list. A bundled one lacks its interval."""
        tests = self.groupings[attribute]
        return self._judged(attribute, (tests.bundled | tests.gaps).get(metric, Gap()))

    def alone(self) -> "GapTests":
        """The same draws, judged as if no other part shared the error rate."""
        return judge([self.groupings])[0]

    def _judged(self, attribute: str, gap: Gap) -> Gap:
        if not gap.tests:
            return gap
        least = min(self.adjusted[attribute, test] for test in gap.tests)
        # A trend beyond noise puts its gaps beyond noise, whatever their other tests say.
        by_trend = [self.adjusted[attribute, t] for t in gap.tests if t in TREND_TESTS.values()]
        p_value = min([gap.p_value, *by_trend])
        return replace(gap, p_value=p_value, p_adjusted=max(least, p_value))


def measure_gaps(
    predictions: Predictions,
    *,
    metrics: Mapping[str, Metric] | None = None,
    n_boot: int = N_BOOT,
    seed: int | None = 0,
) -> dict[Any, GapTests]:
    """Test the bundled gaps and the user's `metrics`, in each part that has two classes."""
    parts, metrics = comparable_parts(predictions), metrics or {}
    check_draws(predictions.sample, n_boot, seed, sum(len(p.questions) for p in parts.values()))
    on_scores = [name for name, metric in metrics.items() if metric.takes == "scores"]
    if on_scores and not all(part.has_scores for part in parts.values()):
        raise InputError(
            f"The metric {on_scores[0]!r} takes scores, and only decisions were given. Pass the "
            "model's scores as y_score."
        )
    return measure_parts(parts, metrics, n_boot, seed, n_boot)


def measure_value_gaps(
    values: Floats, sample: Sample, *, n_boot: int = N_BOOT, seed: int | None = 0
) -> GapTests:
    """Test the gap in the mean of a number per case."""
    check_draws(sample, n_boot, seed)
    # The values stand as the scores of one class.
    rng, asked = np.random.default_rng(seed), [Question(None, np.ones(len(values), bool), values)]
    own = {g.name: GroupingTests(asked, sample, g, ["mean"], n_boot, rng) for g in sample.groupings}
    return judge([own])[0]


def measure_parts(
    parts: Mapping[Any, PredictedPart],
    metrics: Mapping[str, Metric],
    n_draws: int,
    seed: int | None,
    n_boot: int = 0,
) -> dict[Any, GapTests]:
    """`measure_gaps` of `comparable_parts`, without its limits.

    Every part has the same seed, so that its figures are those of its own audit. `n_boot` resamples
    give the `metrics` their intervals.
    """

    def draw(part: PredictedPart) -> dict[str, GroupingTests]:
        # Separate streams, so that asking for another metric leaves the bundled ones as they were.
        rng, extra_rng = np.random.default_rng(seed).spawn(2)
        sample, quantities, groupings = part.sample, compared_quantities(part), {}
        for grouping in sample.groupings:
            tests = GroupingTests(part.questions, sample, grouping, quantities, n_draws, rng)
            for name, metric in metrics.items():
                tests.add(ExtraMetric(name, metric, part, grouping), n_draws, n_boot, extra_rng)
            for name, gap in tests.gaps.items():
                # A model that decides alike for all cannot show a gap in its decisions.
                if name in of_decisions and gap.value == 0 and part.decides_alike:
                    tests.gaps[name] = Gap()
            groupings[grouping.name] = tests
        return groupings

    of_decisions = {*OF_DECISIONS, *(n for n, m in metrics.items() if m.takes == "decisions")}
    # A user's metric may not be safe in a thread.
    drawn = list(map(draw, parts.values())) if metrics else in_threads(draw, list(parts.values()))
    return dict(zip(parts, judge(drawn), strict=True))


def comparable_parts(predictions: Predictions) -> dict[Any, PredictedPart]:
    """The parts that have two classes, each without its rows of weight 0."""
    parts = {name: _without_weightless(part) for name, part in predictions.parts.items()}
    return {name: part for name, part in parts.items() if np.diff(part.labels.y).any()}


def judge(parts: Sequence[dict[str, GroupingTests]]) -> list[GapTests]:
    """Adjust each p-value for all the tests of these parts."""
    evidence = [
        {(name, test): row for name, tests in part.items() for test, row in tests.evidence.items()}
        for part in parts
    ]
    # Parts with one seed draw alike, which would make a maximum over them too small.
    shifted = [
        np.r_[row[0], np.roll(row[1:], shift)]
        for shift, rows in enumerate(filter(None, evidence))
        for row in rows.values()
    ]
    adjusted = iter(significance.step_down(np.array(shifted)).tolist() if shifted else ())
    return [
        GapTests(part, {key: next(adjusted) for key in rows})
        for part, rows in zip(parts, evidence, strict=True)
    ]


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map over parts. NumPy's permutations and sorts release the interpreter's lock."""
    if len(items) < 2:
        return list(map(function, items))
    from joblib import Parallel, cpu_count, delayed  # An audit of one label starts without it.

    threads = Parallel(min(MOST_THREADS, cpu_count()), require="sharedmem")
    return list(threads(map(delayed(function), items)))


def _without_weightless(part: PredictedPart) -> PredictedPart:
    weights = part.sample.weights
    if weights is None or weights.all():
        return part
    kept = weights > 0
    questions = [question.take(kept) for question in part.questions]
    labels = replace(part.labels, rows=part.labels.rows[kept], y=part.labels.y[kept])
    sample = part.sample.take(kept).without_empty_groups()
    return replace(part, labels=labels, questions=questions, sample=sample)
