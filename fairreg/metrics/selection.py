"""Named rules that choose among epochs or trials by their scores on validation rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairreg import registry
from fairreg.data.groups import Attributes, Codes, Flags
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.sample import Sample
from fairreg.data.targets import Target
from fairreg.errors import InputError, UndefinedMetricWarning, unknown_name
from fairreg.metrics.metric import Metric, get_metric, metric_name
from fairreg.metrics.statistics import defined_mean, pooled_auc

RULES = ("auc", "worst-group-auc", "gap:0.02", "top-five")


@dataclass(frozen=True)
class Candidate:
    """One model's validation scores. `gap` is the mean `part_gap` of the rule's metric."""

    auc: float
    worst_group_auc: float
    gap: float
    one_decision: bool

    @classmethod
    def of(cls, predictions: Predictions, rule: "SelectionRule | None" = None) -> "Candidate":
        """Score one model on held-out rows, as `rule` needs. Several findings are averaged."""
        metric = rule.metric if rule and rule.metric else get_metric("delta_ed")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UndefinedMetricWarning)
            by_part = [
                (pooled_auc(part.questions), _worst_group_auc(part), part_gap(metric, part))
                for part in predictions.judged.values()
            ]
        auc, worst, gap = defined_mean(np.reshape(by_part, (-1, 3)), axis=0).tolist()
        asked = (q for part in predictions.parts.values() for q in part.questions)
        return cls(auc, worst, gap, all(q.decided.all() or not q.decided.any() for q in asked))


def part_gap(metric: Metric, part: PredictedPart, rows: Flags | None = None) -> float:
    """A metric's mean over the attributes, signed so that lower is better.

    On some of the `rows`, the groups that are compared are still those of all rows.
    """
    groupings = map(part.sample.compared, part.sample.attributes.each())
    values = [metric.measure(part.questions, groups, rows) for groups in groupings]
    return mean_over_attributes(metric, values) * (-1 if metric.greater_is_better else 1)


def _worst_group_auc(part: PredictedPart) -> float:
    if not part.sample.attributes.names:
        return np.nan
    joint = part.sample.compared_attributes.joint()
    return get_metric("worst_group_auc").measure(part.questions, joint)


def mean_over_attributes(metric: Metric, values: Sequence[float]) -> float:
    """A gap with a sign counts by its size, since 0 is fair and opposite gaps do not cancel."""
    return float(defined_mean(np.abs(values) if metric.gap else np.array(values, float)))


@dataclass(frozen=True)
class SelectionRule:
    """``"auc"``, ``"worst-group-auc"``, ``"gap:BUDGET"``, FCRO's ``"top-five"``, or a metric's.

    A rule with a `metric` takes that metric's best value within `auc_budget` of the best AUC.
    """

    name: str
    auc_budget: float = 0.0
    metric: Metric | None = None

    @classmethod
    def parse(
        cls, rule: "str | Metric | SelectionRule", metrics: Mapping[str, Metric] | None = None
    ) -> "SelectionRule":
        """Read a rule as users write it. It may name one of `metrics`, or a registered metric."""
        if isinstance(rule, SelectionRule):
            return rule
        if isinstance(rule, Metric):
            return cls(metric_name(rule), np.inf, rule)
        name, _, number = str(rule).rpartition(":")
        budget = float(number) if name and number.replace(".", "", 1).isdecimal() else np.inf
        name, known = name if budget < np.inf else str(rule), metrics or {}
        if name in known:
            return cls(name, budget, known[name])
        if name == "gap" and budget < np.inf:
            return cls(name, budget)
        if rule in RULES:
            return cls(name)
        if name not in registry.specs("metric"):
            raise unknown_name("selection rule", rule, [*RULES, *known, *registry.specs("metric")])
        return cls(name, budget, get_metric(name))

    def __str__(self) -> str:
        has_budget = self.name == "gap" or (self.metric and self.auc_budget < np.inf)
        return f"{self.name}:{self.auc_budget:g}" if has_budget else self.name

    def check(self, target: Target, y: Codes, attributes: Attributes | None) -> None:
        """Refuse validation rows on which no model can be scored, so that the rule has no say."""
        attributes = attributes or Attributes.none(len(y))
        sample = Sample(attributes, np.arange(len(y)), min_group_size=1)

        def deciding(decisions: Codes) -> Candidate:
            sure = target.certain(decisions)
            return Candidate.of(Predictions.of(target, y, sure, decisions, sample), self)

        perfect = deciding(y.clip(0))
        if self.metric and np.isnan(perfect.gap):  # A ratio of error rates needs some errors.
            guessed = deciding(np.random.default_rng(0).permutation(y).clip(0))
            perfect = replace(perfect, gap=guessed.gap)
        needed = {"auc": perfect.auc, "worst-group-auc": perfect.worst_group_auc}
        if np.isnan(perfect.auc):
            reason = "the validation rows hold one class only. Hold out more rows."
        elif not np.isnan(needed.get(self.name, perfect.gap)):
            return
        elif not attributes.names:
            reason = "it needs the validation rows' sensitive_features. Pass them, or use 'auc'."
        else:
            reason = (
                "too few groups have the classes that it needs among the validation rows. Hold "
                "out more rows, merge groups, or use 'auc'."
            )
        raise InputError(f"The selection rule {self.name!r} cannot be computed: {reason}")

    def choose(self, candidates: Sequence[Candidate]) -> int:
        """The position of the best. One decision for everyone has no gap, and never wins by it."""
        useful = [i for i, c in enumerate(candidates) if not c.one_decision]
        pool = sorted(
            useful or range(len(candidates)), key=lambda i: _last_if_nan(-candidates[i].auc)
        )
        if self.name == "worst-group-auc":
            return min(pool, key=lambda i: _last_if_nan(-candidates[i].worst_group_auc))
        if self.name == "top-five":
            pool = pool[:5]
        elif self.name == "gap" or self.metric:
            floor = candidates[pool[0]].auc - self.auc_budget
            pool = [i for i in pool if not candidates[i].auc < floor]
        else:
            return pool[0]
        return min(pool, key=lambda i: _last_if_nan(candidates[i].gap))


def _last_if_nan(value: float) -> float:
    return float("inf") if np.isnan(value) else value
