"""Whether one metric's gap exceeds noise, as an audit would say. For repairs and searches."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fairreg import registry
from fairreg.data.groups import Grouping
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.metrics.metric import Metric, get_metric, metric_name
from fairreg.metrics.statistics import defined_mean
from fairreg.stats.bounds import ALPHA
from fairreg.stats.extra_metrics import ExtraMetric
from fairreg.stats.gap_tests import N_BOOT, GapTests, comparable_parts, judge, measure_parts
from fairreg.stats.gaps import ALL_TERMS, TESTS, WEIGHTS, GroupingTests, quantities_of

# A pilot of this many draws, of the gap's own quantities alone, settles the clear cases.
PILOT_DRAWS = 149
# Further tests only raise an adjusted p-value, and a pilot does not take 0.05 for this much.
CLEARLY_WITHIN = 0.2
# A gap is clearly beyond noise if it would still be so at an error rate this many times smaller.
CLEAR_MARGIN = 5
# A user's metric is called on every permutation. This many give its floor to about 5%.
FLOOR_DRAWS = 200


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
        if self._bundled and (settled := self._settle_by_pilot()) is not None:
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
        ours = self._name in ALL_TERMS and self._name in registry.specs("metric")
        return ours and get_metric(self._name) == get_metric(self.metric)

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

    def _settle_by_pilot(self) -> dict[Any, bool] | None:
        """Each part's verdict, unless some part's is so close that it takes the audit's draws."""
        rng, quantities = np.random.default_rng(self.seed), quantities_of(self._name)
        pilots = [
            {
                g.name: GroupingTests(part.questions, part.sample, g, quantities, PILOT_DRAWS, rng)
                for g in self._groupings(name)
            }
            for name, part in self._parts.items()
        ]
        verdicts = {}
        for name, pilot in zip(self._parts, judge(pilots), strict=True):
            if min(pilot.adjusted.values(), default=1) > CLEARLY_WITHIN:
                verdicts[name] = False
            elif any(map(self._is_clearly_beyond, pilot.groupings.values())):
                verdicts[name] = True
            else:
                return None
        return verdicts

    def _is_clearly_beyond(self, pilot: GroupingTests) -> bool:
        """Both by the tail of the draws and by exact limits, since a tiny group fools the tail."""
        n_groupings = len(self._parts) * (len(self.predictions.sample.attributes.names) + 1)
        alpha = ALPHA / (CLEAR_MARGIN * n_groupings * sum(WEIGHTS.values()))
        return any(
            evidence[0] > -np.log(alpha) and pilot.compare(TESTS[test]).low(alpha) > 0
            for test, evidence in pilot.evidence.items()
        )
