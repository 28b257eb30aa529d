"""The decisions that a search's choice must not fall behind: its plain model's, or an incumbent's.

Cases and false alarms are counted by their weights. The groups are the intersectional ones and
everyone together. As in a repair, a group of so few patients that no table shows it counts only
within everyone.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fairreg.benchmark.trials import Outputs, StudyData
from fairreg.data.disclosure import withheld
from fairreg.data.groups import MISSING, Codes, Flags, Floats
from fairreg.data.predictions import Predictions
from fairreg.data.targets import FEWEST_CASES, Threshold, reaches
from fairreg.data.thresholds import ThresholdRule, ThresholdRules

ROUNDING = 1e-9  # Of a sum of weights, as a share of all of them.


class Verdict(NamedTuple):
    """Whether no group finds fewer cases, and whether the false alarms are within the limit."""

    keeps_cases: bool = True
    keeps_alarms: bool = True


class _Part(NamedTuple):
    """The labels of one yes/no part, and the decisions to keep up with."""

    cases: Flags
    others: Flags
    flagged: Flags
    groups: Codes
    weights: Floats

    def take(self, rows: Codes) -> "_Part":
        return _Part(*(column[rows] for column in self))  # type: ignore[arg-type]

    def alarms(self, decided: Flags) -> float:
        return float(self.weights[self.others & decided].sum())

    def keeps_cases(self, decided: Flags) -> bool:
        change = self.weights * self.cases * (1.0 * decided - self.flagged)
        changes = np.append(np.bincount(self.groups + 1, change)[1:], change.sum())
        return bool(changes.min() >= -ROUNDING * self.weights.sum())

    def finding(self, found: float, cases: Flags, scores: Floats) -> float:
        """The highest threshold that finds this weight of these cases, or all of them."""
        share = min(found / self.weights[cases].sum(), 1.0)
        return ThresholdRule("sensitivity", share).choose(cases, scores, self.weights)

    def keeping_cases(self, scores: Floats, errors: float) -> Iterator[float]:
        """For each group, the threshold that finds as many cases and some standard `errors` more.

        A threshold that finds all the same cases needs no such margin.
        """
        each = (self.cases & (self.groups == group) for group in range(self.groups.max() + 1))
        for cases in chain([self.cases], each):
            if not (found := self.weights[cases & self.flagged].sum()):
                continue
            differ = reaches(scores, self.finding(found, cases, scores)) != self.flagged
            error = np.linalg.norm(self.weights[cases & differ])
            with_margin = self.finding(found + errors * error, cases, scores)
            yield max(with_margin, scores[cases & self.flagged].min())

    def matching_alarms(self, scores: Floats) -> float:
        """The lowest threshold that raises no more false alarms."""
        cleared = self.weights[self.others & ~self.flagged].sum()
        if not cleared:
            return float(scores.min())
        highest = -self.finding(cleared, self.others, -scores)
        just_above = np.nextafter(np.float32(highest), np.float32(np.inf))
        return float(scores[scores > highest].min(initial=max(just_above, scores.max())))


@dataclass
class Promise(ABC):
    """No group may find fewer cases than under `decisions`, which are coded as the labels are."""

    name: ClassVar[str]
    origin: ClassVar[str]  # Of a threshold that it chose.

    data: StudyData
    decisions: Codes

    @abstractmethod
    def threshold(self, scores: Floats, by_rule: Threshold) -> Threshold:
        """The threshold at which these scores of all rows come nearest to keeping the promise."""

    @abstractmethod
    def rough_threshold(self, rows: Codes, scores: Floats, by_rule: Threshold) -> Threshold:
        """The same for one fold, so that a candidate is screened near its operating point."""

    @abstractmethod
    def allows_alarms(self, alarms: Floats) -> bool:
        """Whether these false alarms, one count for each part, are few enough."""

    def verdict(self, decisions: Codes) -> Verdict:
        pairs = list(zip(self._parts, self._by_part(decisions) == self.data.positive, strict=True))
        alarms = np.array([part.alarms(decided) for part, decided in pairs]) * (1 - ROUNDING)
        return Verdict(all(p.keeps_cases(d) for p, d in pairs), self.allows_alarms(alarms))

    @cached_property
    def _parts(self) -> list[_Part]:
        positive, rows = self.data.positive, self.data.rows
        joint, sample = rows.groups(), self.data.sample
        tiny = withheld(joint, sample.patients, sample.min_group_size).figures
        groups = np.where(tiny[joint.codes], MISSING, joint.codes)
        columns = zip(self._by_part(self.data.y), self._by_part(self.decisions), strict=True)
        return [
            _Part(y == positive, (y >= 0) & (y != positive), own == positive, groups, rows.weights)
            for y, own in columns
        ]

    def _with_scores(self, scores: Floats) -> Iterator[tuple[_Part, Floats]]:
        positive = scores if self.data.target.findings else scores[:, self.data.positive]
        return zip(self._parts, self._by_part(positive), strict=True)

    def _one_or_all(self, thresholds: Any) -> Threshold:
        return np.array(thresholds, float) if self.data.target.findings else float(thresholds[0])

    @staticmethod
    def _by_part(values: Any) -> Any:
        return values.reshape(len(values), -1).T


@dataclass
class LevelUp(Promise):
    """Against the best plain model, whose held-out `scores` these are."""

    name: ClassVar[str] = "level_up"
    origin: ClassVar[str] = (
        "lowered until no group finds fewer cases among the held-out rows than under the plain "
        "model"
    )

    scores: Floats

    def threshold(self, scores: Floats, by_rule: Threshold) -> Threshold:
        """The rule's, lowered as far as some group needs. A number that the user gave stays.

        Two models differ by chance on new patients, so one standard error is kept in hand.
        """
        return self._lowered(self._with_scores(scores), by_rule, errors=1)

    def rough_threshold(self, rows: Codes, scores: Floats, by_rule: Threshold) -> Threshold:
        fold = ((part.take(rows), own) for part, own in self._with_scores(scores))
        return self._lowered(fold, by_rule, errors=0)

    def _lowered(
        self, scored: Iterator[tuple[_Part, Floats]], by_rule: Threshold, errors: float
    ) -> Threshold:
        rules = ThresholdRules.parse(self.data.threshold, self.data.target).rules
        each = zip(scored, rules, np.ravel(np.asarray(by_rule)), strict=True)
        return self._one_or_all([
            start if rule.name == "fixed" else min([start, *part.keeping_cases(own, errors)])
            for (part, own), rule, start in each
        ])  # fmt: skip

    def allows_alarms(self, alarms: Floats) -> bool:
        """Flagging nearly everyone closes any gap, and the budget of AUC does not count its price.

        So a candidate must be no dearer than levelling up by the plain model's one threshold.
        """
        return bool(alarms.sum() <= self._alarms_by_one_threshold)

    @cached_property
    def _alarms_by_one_threshold(self) -> float:
        """At which every group with enough cases reaches the best served one's sensitivity."""
        total = 0.0
        for part, scores in self._with_scores(self.scores):
            groups = (
                part.cases & (grouping.codes == code)
                for grouping in self.data.sample.groupings
                for code in range(len(grouping.labels))
            )
            large = [cases for cases in groups if cases.sum() >= FEWEST_CASES]
            rates = [np.average(part.flagged[own], weights=part.weights[own]) for own in large]
            rule = ThresholdRule("sensitivity", max(rates, default=0))
            lowest = min((rule.choose(own, scores, part.weights) for own in large), default=np.inf)
            total += part.alarms(part.flagged | reaches(scores, lowest))
        return total


class BeatIncumbent(Promise):
    """Against the model in use, with no more false alarms than it raises for each finding."""

    name: ClassVar[str] = "incumbent"
    origin: ClassVar[str] = (
        "set to raise the incumbent's false alarms among the held-out rows, or more if a group "
        "would find fewer cases"
    )

    @cached_property
    def predictions(self) -> Predictions:
        return self.data.predictions(np.arange(len(self.decisions)), Outputs(None, self.decisions))

    def threshold(self, scores: Floats, by_rule: Threshold) -> Threshold:
        """It spends the incumbent's false alarms, and more only if some group needs them."""
        return self._one_or_all([
            min([part.matching_alarms(own), *part.keeping_cases(own, errors=0)])
            for part, own in self._with_scores(scores)
        ])  # fmt: skip

    def rough_threshold(self, rows: Codes, scores: Floats, by_rule: Threshold) -> Threshold:
        each = self._with_scores(scores)
        return self._one_or_all([part.take(rows).matching_alarms(own) for part, own in each])

    def allows_alarms(self, alarms: Floats) -> bool:
        return bool((alarms <= [part.alarms(part.flagged) for part in self._parts]).all())
