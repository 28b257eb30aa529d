"""`Predictions`: the one checked object that audits, repairs, searches and studies take."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fairreg.data import decisions as deciding
from fairreg.data.containers import unwrap
from fairreg.data.decisions import OperatingPoint
from fairreg.data.disclosure import MIN_GROUP_SIZE
from fairreg.data.groups import Codes, Floats
from fairreg.data.orders import Ordered
from fairreg.data.sample import Sample
from fairreg.data.scores import are_probabilities, read_finding_scores
from fairreg.data.targets import (
    Part,
    Question,
    Target,
    reaches,
    read_target,
    too_rare,
    true_classes,
)
from fairreg.data.thresholds import ThresholdRule, ThresholdRules
from fairreg.errors import InputError


@dataclass(frozen=True, eq=False)
class PredictedPart:
    """A model's outputs for one part of a target, on the rows where its label is known.

    Attributes
    ----------
    labels : Part
        The finding's name, or None for a single label; its rows among all; their classes.
    questions : list of Question
        Truth, scores and decisions: of the positive class, or else of each against the rest.
    point : OperatingPoint
    sample : Sample
        Those rows' groups and patients.
    """

    labels: Part
    questions: list[Question]
    point: OperatingPoint
    sample: Sample

    @classmethod
    def among(
        cls, everyone: Sample, labels: Part, questions: list[Question], point: OperatingPoint
    ) -> Self:
        """Give a part its own rows of `everyone`."""
        own = everyone if len(labels.rows) == len(everyone) else everyone.take(labels.rows)
        return cls(labels, questions, point, replace(own, classes=true_classes(questions)))

    @property
    def name(self) -> Any:
        return self.labels.name

    @property
    def has_scores(self) -> bool:
        return bool(len(self.questions[0].scores))

    @cached_property
    def has_risks(self) -> bool:
        """Whether the scores are probabilities, so that calibration can be compared."""
        return all(
            q.ranks.max(initial=0) > 1 and are_probabilities(q.scores) for q in self.questions
        )

    @cached_property
    def undecided(self) -> list[Question]:
        """The classes for which everyone or nobody is flagged, or nearly."""
        return list(filter(deciding.decides_alike, self.questions))

    @property
    def decides_alike(self) -> bool:
        """Whether nearly everyone gets one decision, so that small gaps in errors mean nothing."""
        return len(self.undecided) >= max(sum(bool(q.truth.any()) for q in self.questions), 1)

    def at_threshold(self, threshold: float, origin: str) -> Self:
        """The same scores, decided at another threshold."""
        questions = [replace(q, decided=reaches(q.scores, threshold)) for q in self.questions]
        point = OperatingPoint(ThresholdRule("fixed", threshold), threshold, origin)
        return replace(self, questions=questions, point=point)


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's scores and decisions, with the true labels and who the rows are.

    Attributes
    ----------
    target : Target
    parts : dict
        By name, each part that can be measured. A single label is the one part None.
    sample : Sample
        All rows, also those in which some finding is unknown.
    labels : list of Part
        All parts of the target, also those that lack a class here.
    counted : tuple, optional
        The findings that means take in, where these must match another cohort's.
    """

    target: Target
    parts: dict[Any, PredictedPart]
    sample: Sample
    labels: list[Part]
    counted: tuple[Any, ...] | None = None

    @classmethod
    def check(
        cls,
        y: Any,
        y_score: Any = None,
        *,
        sensitive_features: Any,
        y_pred: Any = None,
        threshold: Any = None,
        threshold_origin: str | None = None,
        pos_label: Any = None,
        patients: Any = None,
        within: Any = None,
        sample_weight: Any = None,
        min_group_size: int = MIN_GROUP_SIZE,
        ordered: Ordered = None,
    ) -> Self:
        """Read a user's arguments, which are those of `audit`, and make the decisions."""
        y = unwrap(y, "y")
        target, codes = read_target(y)
        sample = Sample.check(
            len(codes), sensitive_features, patients, within, sample_weight, min_group_size, ordered
        )
        labels = target.parts(codes)
        if not target.findings:
            decided = deciding.decide(
                y, y_score, y_pred, threshold, threshold_origin, pos_label, sample.weights
            )
            return cls(
                target, {None: PredictedPart.among(sample, labels[0], *decided)}, sample, labels
            )
        target.positive(pos_label)
        scores, decisions = (
            given
            if given is None
            else read_finding_scores(given, target.classes, len(codes), threshold)
            for given in (y_score, y_pred)
        )
        if decisions is not None and not np.isin(decisions, (0, 1)).all():
            raise InputError("y_pred must hold 0 or 1 for each finding. Pass scores as y_score.")
        rules = None if threshold is None else ThresholdRules.parse(threshold, target).rules
        parts = {}
        for column, part in enumerate(labels):
            if part.y.all() or not part.y.any():
                continue
            decided = deciding.decide(
                part.y,
                None if scores is None else scores[part.rows, column],
                None if decisions is None else decisions[part.rows, column].astype(np.int64),
                rules and rules[column],
                threshold_origin,
                weights=None if sample.weights is None else sample.weights[part.rows],
                scale=scores,
            )
            own = PredictedPart.among(sample, part, *decided)
            parts[part.name] = replace(own, sample=own.sample.without_empty_groups())
        if not parts:
            raise InputError("No finding in y is both present and absent, and both are needed.")
        return cls(target, parts, sample, labels)

    @classmethod
    def of(
        cls,
        target: Target,
        y: Codes,
        probabilities: Floats | None,
        decisions: Codes,
        sample: Sample,
    ) -> Self:
        """From a model's own outputs, coded as `target` says. Of two classes, 1 is the positive."""
        labels, parts = target.parts(y), {}
        for part in (part for part in labels if len(part.rows)):
            scores = None if probabilities is None else part.probabilities(probabilities)
            asked = part.target.questions(
                part.y, scores=scores, decisions=part.decisions(decisions)
            )
            parts[part.name] = PredictedPart.among(sample, part, asked, OperatingPoint.given())
        return cls(target, parts, sample, labels)

    @cached_property
    def judged(self) -> dict[Any, PredictedPart]:
        """The parts that a mean over findings takes in: all but the too rare, unless all are."""
        if self.counted is not None:
            return {name: part for name, part in self.parts.items() if name in self.counted}
        return {
            n: part for n, part in self.parts.items() if not too_rare(part.labels)
        } or self.parts

    def only(self, name: Any) -> Self:
        """One finding as a single label, on the rows where it is known."""
        part = self.parts[name]
        (labels,) = part.labels.target.parts(part.labels.y)
        parts = {None: replace(part, labels=labels)}
        return type(self)(labels.target, parts, part.sample, [labels])

    def map(self, change: Callable[[PredictedPart], PredictedPart]) -> Self:
        """The same, with each part changed."""
        return replace(self, parts={name: change(part) for name, part in self.parts.items()})
