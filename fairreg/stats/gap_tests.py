"""The one test of whether a gap exceeds noise. All gaps of all parts share one error rate."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from fairreg.data.groups import Floats
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.sample import Sample
from fairreg.errors import InputError
from fairreg.metrics.metric import Metric
from fairreg.stats import significance
from fairreg.stats.bounds import ALPHA
from fairreg.stats.cells import Cells
from fairreg.stats.contrasts import Disparity
from fairreg.stats.extra_metrics import ExtraDraws, ExtraMetric
from fairreg.stats.gaps import (
    OF_DECISIONS,
    OTHER_WEIGHT,
    TERMS,
    TESTS,
    WEIGHTS,
    Gap,
    GroupingDraws,
    made_of,
    permute_groups,
)
from fairreg.stats.limits import check_draws
from fairreg.stats.quantities import compared_quantities
from fairreg.stats.summaries import Summary
from fairreg.stats.values import Mean

N_BOOT = 1000
MOST_THREADS = 4  # Each holds one part's memory.

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class GroupingTests:
    """One grouping's gaps before they are judged, and by test the statistics that decide."""

    draws: GroupingDraws
    gaps: dict[str, Gap]
    statistics: dict[str, Floats]
    extras: dict[str, ExtraDraws] = field(default_factory=dict)

    @classmethod
    def of(cls, draws: GroupingDraws) -> Self:
        """Start with the bundled gaps."""
        gaps = {name: draws.gap(name) for name in made_of(TERMS, draws.classes[0].estimates)}
        return cls(draws, gaps, {t: draws.statistic(t) for gap in gaps.values() for t in gap.tests})

    def add(self, name: str, drawn: ExtraDraws) -> None:
        """Add a user's metric, which replaces ours of that name."""
        self.extras[name] = drawn
        self.gaps.pop(name, None)
        if drawn.extra.metric.gap:
            self.gaps[name] = drawn.gap()
            self.statistics |= dict.fromkeys(self.gaps[name].tests, drawn.statistic)

    def undefine_zeros(self, metrics: Iterable[str]) -> None:
        """Make these gaps undefined where they are 0, for a model that cannot show any."""
        self.gaps |= {name: Gap() for name in metrics if self.gaps.get(name, Gap()).value == 0}

    def described(self, metric: str) -> Gap:
        """A gap with its interval."""
        gap = self.gaps[metric]
        if not gap.tests:
            return gap
        if metric in self.extras:
            return replace(gap, **self.extras[metric].summary._asdict())
        return self.draws.described(metric)

    @cached_property
    def evidence(self) -> dict[str, Floats]:
        """By test, how surprising the observed statistic is, and then each null draw."""
        return {
            test: significance.evidence(statistic, WEIGHTS.get(test, OTHER_WEIGHT))
            for test, statistic in self.statistics.items()
        }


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
            name: {metric: self._judged(name, tests.described(metric)) for metric in tests.gaps}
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
            and (contrast := tests.draws.compare(quantities).clearest())
        )

    @property
    def summaries(self) -> dict[str, dict[str, Summary]]:
        """By attribute, the user's metrics that are no gaps."""
        return {
            name: {key: own.summary for key, own in tests.extras.items() if key not in tests.gaps}
            for name, tests in self.groupings.items()
        }

    @property
    def n_tests(self) -> int:
        """The number of gaps that have a p-value."""
        return sum(bool(gap.tests) for t in self.groupings.values() for gap in t.gaps.values())

    def noise_floor(self, attribute: str, metric: str) -> float:
        """The mean gap of a fair model, or NaN if the gap is undefined."""
        return self._gap(attribute, metric).noise_floor

    def exceeds_noise(self, attribute: str, metric: str) -> bool:
        return self._judged(attribute, self._gap(attribute, metric)).exceeds_noise

    def alone(self) -> "GapTests":
        """The same draws, judged as if no other part shared the error rate."""
        return judge([self.groupings])[0]

    def _gap(self, attribute: str, metric: str) -> Gap:
        tests = self.groupings[attribute]
        if metric in tests.gaps or metric in tests.extras:
            return tests.gaps.get(metric, Gap())
        return tests.draws.gap(metric)

    def _judged(self, attribute: str, gap: Gap) -> Gap:
        if not gap.tests:
            return gap
        least = min(self.adjusted[attribute, test] for test in gap.tests)
        return replace(gap, p_adjusted=max(least, gap.p_value))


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
    return measure_parts(parts, metrics, n_boot, seed)


def measure_value_gaps(
    values: Floats, sample: Sample, *, n_boot: int = N_BOOT, seed: int | None = 0
) -> GapTests:
    """Test the gap in the mean of a number per case."""
    check_draws(sample, n_boot, seed)
    rng, groupings = np.random.default_rng(seed), {}
    for grouping in sample.groupings:
        cells, crossed = Cells.compared(sample, grouping), sample.crossed(grouping)
        draws = permute_groups(None, {"mean": Mean.of(values, cells)}, crossed, n_boot, rng)
        groupings[grouping.name] = GroupingTests.of(GroupingDraws([draws], cells))
    return judge([groupings])[0]


def measure_parts(
    parts: Mapping[Any, PredictedPart], metrics: Mapping[str, Metric], n_boot: int, seed: int | None
) -> dict[Any, GapTests]:
    """`measure_gaps` of `comparable_parts`, without its limits.

    Every part has the same seed, so that its figures are those of its own audit.
    """

    def draw(part: PredictedPart) -> dict[str, GroupingTests]:
        return _draw_part(part, metrics, n_boot, seed)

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


def _draw_part(
    part: PredictedPart, metrics: Mapping[str, Metric], n_boot: int, seed: int | None
) -> dict[str, GroupingTests]:
    # Separate streams, so that asking for another metric leaves the bundled ones as they were.
    rng, extra_rng = np.random.default_rng(seed).spawn(2)
    sample, groupings = part.sample, {}
    quantities = compared_quantities(part.has_scores, part.has_risks)
    of_decisions = [name for name, metric in metrics.items() if metric.takes == "decisions"]
    for grouping in sample.groupings:
        draws = GroupingDraws.of(part, grouping, quantities, n_boot, rng)
        tests = groupings[grouping.name] = GroupingTests.of(draws)
        for name, metric in metrics.items():
            cells = Cells.compared(sample, grouping, by_level=metric.gap)
            extra = ExtraMetric(name, metric, part.questions, cells)
            tests.add(name, ExtraDraws.of(extra, sample.patients, n_boot, extra_rng))
        if part.decides_alike:
            tests.undefine_zeros([*OF_DECISIONS, *of_decisions])
    return groupings


def _without_weightless(part: PredictedPart) -> PredictedPart:
    weights = part.sample.weights
    if weights is None or weights.all():
        return part
    kept = weights > 0
    questions = [question.take(kept) for question in part.questions]
    labels = replace(part.labels, rows=part.labels.rows[kept], y=part.labels.y[kept])
    sample = part.sample.take(kept).without_empty_groups()
    return replace(part, labels=labels, questions=questions, sample=sample)
