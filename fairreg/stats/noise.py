"""Whether one metric's gap exceeds noise, as an audit would say. For repairs and searches."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fairreg import registry
from fairreg.data.groups import Grouping
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.metrics.metric import Metric, get_metric, metric_name
from fairreg.metrics.statistics import defined_mean
from fairreg.stats.bounds import ALPHA
from fairreg.stats.extra_metrics import ExtraMetric
from fairreg.stats.gap_tests import N_BOOT, GapTests, comparable_parts, judge, measure_parts
from fairreg.stats.gaps import (
    ALL_TERMS,
    TESTS,
    WEIGHTS,
    GroupingTests,
    quantities_of,
    weight_of_trends,
)

# A user's metric is called on every permutation. This many give its floor to about 5%.
FLOOR_DRAWS = 200


class Pilot(NamedTuple):
    """A cheap test of the gap's own quantities alone, which settles the clear cases.

    Attributes
    ----------
    within : float
        Above this p-value, a gap is clearly within noise. Further tests would only raise it.
    margin : float
        A gap is clearly beyond noise if it would be so at an error rate this many times smaller.
    """

    n_draws: int
    within: float
    margin: float


# More draws need less room for their own error.
PILOTS = (Pilot(149, within=0.2, margin=5), Pilot(999, within=0.08, margin=2))


@dataclass(frozen=True)
class NoiseCheck:
    """One gap, judged among all the tests of a default audit of these predictions.

    A metric that is not bundled is judged as ``audit(metrics=[metric])`` judges it. A part with
    one class has no gap.

    Attributes
    ----------
    intersections : bool
        Whether the gap among the intersections counts, besides each attribute's.
    """

    predictions: Predictions
    metric: str | Metric
    intersections: bool = False
    seed: int = 0

    @cached_property
    def beyond_noise(self) -> dict[Any, bool]:
        """By part, whether the gap of any attribute exceeds noise."""
        verdicts = dict.fromkeys(self.predictions.parts, False)
        for pilot in PILOTS if self._bundled else ():
            if (settled := self._settle(pilot)) is not None:
                return verdicts | settled
        for name, tests in self._tests.items():
            gaps = [tests.gap(grouping.name, self._name) for grouping in self._groupings(name)]
            verdicts[name] = any(gap.exceeds_noise for gap in gaps)
        return verdicts

    @cached_property
    def noise_floors(self) -> dict[Any, float]:
        """By part, a fair model's gap, averaged over the attributes."""
        floors = dict.fromkeys(self.predictions.parts, np.nan)
        for name in self._parts:
            each = [self._noise_floor(name, grouping) for grouping in self._groupings(name)]
            floors[name] = float(defined_mean(np.array(each)))
        return floors

    @cached_property
    def _name(self) -> str:
        return metric_name(self.metric)

    @cached_property
    def _bundled(self) -> bool:
        """A user's metric may have the name of one of ours."""
        if self._name not in registry.specs("metric"):  # Such as the gap in calibration.
            return isinstance(self.metric, str) and self._name in ALL_TERMS
        return self._name in ALL_TERMS and get_metric(self._name) == get_metric(self.metric)

    @cached_property
    def _parts(self) -> dict[Any, PredictedPart]:
        return comparable_parts(self.predictions)

    @cached_property
    def _tests(self) -> dict[Any, GapTests]:
        metrics = {} if self._bundled else {self._name: get_metric(self.metric)}
        return measure_parts(self._parts, metrics, N_BOOT, self.seed)

    def _groupings(self, part: Any) -> list[Grouping]:
        sample = self._parts[part].sample
        return sample.groupings if self.intersections else sample.attributes.each()

    def _noise_floor(self, name: Any, grouping: Grouping) -> float:
        if self._bundled:
            return self._tests[name].gap(grouping.name, self._name).noise_floor
        extra = ExtraMetric(self._name, get_metric(self.metric), self._parts[name], grouping)
        return extra.noise_floor(FLOOR_DRAWS, np.random.default_rng(self.seed))

    def _settle(self, pilot: Pilot) -> dict[Any, bool] | None:
        """Each part's verdict, unless some part's is too close for this pilot."""
        drawing = quantities_of(self._name), pilot.n_draws, np.random.default_rng(self.seed)
        drawn = [
            {g.name: GroupingTests(p.questions, p.sample, g, *drawing) for g in self._groupings(n)}
            for n, p in self._parts.items()
        ]
        verdicts = {}
        for name, tests in zip(self._parts, judge(drawn), strict=True):
            if min(tests.adjusted.values(), default=1) > pilot.within:
                verdicts[name] = False
            elif any(self._is_beyond(own, pilot.margin) for own in tests.groupings.values()):
                verdicts[name] = True
            else:
                return None
        return verdicts

    def _is_beyond(self, tests: GroupingTests, margin: float) -> bool:
        """Both by the tail of the draws and by exact limits, since a tiny group fools the tail.

        A trend has no exact limits, so it takes the full test.
        """
        n_groupings = len(self._parts) * (len(self.predictions.sample.attributes.names) + 1)
        of_trends = sum(weight_of_trends(part.sample) for part in self._parts.values())
        total = n_groupings * sum(WEIGHTS.values()) + of_trends
        alpha = ALPHA / (margin * total)  # For a weight of 1.
        return any(
            evidence[0] > -np.log(alpha)
            and tests.compare(TESTS[test]).low(alpha * WEIGHTS[test]) > 0
            for test, evidence in tests.evidence.items()
            if test in TESTS
        )
