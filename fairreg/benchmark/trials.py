"""What a trial is: a method with one setting on one split, and what came of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fairreg.benchmark.design import Split
from fairreg.benchmark.entries import Entry
from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.predictions import Predictions
from fairreg.data.rows import Rows
from fairreg.data.sample import Sample
from fairreg.data.targets import Target, Threshold
from fairreg.data.thresholds import ThresholdRules
from fairreg.encoders.base import Encoder
from fairreg.errors import InputError
from fairreg.metrics.selection import SelectionRule
from fairreg.report.statements import Statement
from fairreg.report.statements.study_notes import Caveat


class Outputs(NamedTuple):
    """Columns follow `StudyData.target`. `scores` is None for a method that only decides."""

    scores: Floats | None
    decisions: Codes

    def take(self, rows: Codes | Flags) -> "Outputs":
        return Outputs(None if self.scores is None else self.scores[rows], self.decisions[rows])


@dataclass(frozen=True)
class StudyData:
    """What all trials share. In `target`, the positive one of two classes is the second.

    `pos_label` is the class that the threshold is for, if it is for one. `external` has other
    hospitals' rows, which are only ever predicted. With `probes`, a trial also measures how well
    its features encode the attributes. With `local_labels`, it is also adapted to each cohort.
    """

    rows: Rows
    encoder: Encoder
    target: Target
    pos_label: Any
    threshold: Any
    epoch_selection: SelectionRule | None = None
    external: Mapping[str, Rows] = field(default_factory=dict)
    probes: bool = False
    local_labels: int | None = None

    def cohorts(self, split: Split) -> dict[str, Rows]:
        """The rows from outside on which a split's model is tested, by the name of their cohort."""
        if split.site is None or split.outside is None:
            return dict(self.external)
        return {split.site: self.rows.take(split.outside), **self.external}

    @cached_property
    def y(self) -> Codes:
        """The labels, as `target` codes them."""
        return self.target.encode(self.rows.labels, "y")

    @cached_property
    def sample(self) -> Sample:
        """The groups that results are reported by: a missing value is a group too."""
        assert self.rows.attributes is not None
        return Sample(self.rows.attributes.with_unknown(), self.rows.patients)

    def predictions(self, rows: Codes, outputs: Outputs, folds: Codes | None = None) -> Predictions:
        """A model's `outputs` for these rows. `folds` says which fit predicted each."""
        sample = replace(self.sample.take(rows), folds=folds)
        return Predictions.of(self.target, self.y[rows], *outputs, sample)

    @property
    def binary(self) -> bool:
        """Whether there are two classes, or findings that each have two."""
        return self.target.shape[1] == 2

    @property
    def positive(self) -> int | None:
        """The code of `pos_label`, or 1 for findings. Without one, no threshold applies."""
        if self.binary:
            return 1
        return None if self.pos_label is None else self.target.positive(self.pos_label)

    def rules_of(self, method: Entry) -> ThresholdRules | None:
        """The rules of a method that does not decide itself. None takes the most probable class."""
        threshold = method.estimator.threshold if method.has_own_threshold else self.threshold
        if threshold is not None and self.positive is not None:
            return ThresholdRules.parse(threshold, self.target)
        if threshold is not None and method.has_own_threshold:
            raise InputError(
                f"The threshold of {method.label} applies to two classes, and y has more. Leave it "
                "out, or name the positive class."
            )
        return None

    def choose_threshold(self, method: Entry, rows: Codes, scores: Any) -> Threshold:
        """Apply `rules_of` to the method's scores on these rows."""
        rules, positive = self.rules_of(method), self.positive
        return (
            rules.choose(self.y[rows], scores, positive) if rules and positive is not None else None
        )

    def decided(self, scores: Any, threshold: Threshold) -> Outputs:
        return Outputs(scores, self.target.decide(scores, self.positive, threshold))


@dataclass(frozen=True, eq=False)
class Trial:
    method: Entry
    params: Mapping[str, Any]
    split: Split


@dataclass(frozen=True)
class Outcome:
    """A finished trial, or the reason why it failed."""

    validation: Outputs | None = None
    test: Outputs | None = None
    outside: Mapping[str, Outputs] = field(default_factory=dict)
    threshold: float | list[float] | None = None
    seconds: float = 0.0
    peak_mib: float | None = None
    warnings: list[str] = field(default_factory=list)
    encoding: list[float] | None = None  # For each attribute, on the validation rows.
    error: str | None = None
    adapted: Mapping[str, Outputs] = field(default_factory=dict)  # Of the unlabelled rows outside.


Outcomes = dict[Trial, Outcome]


def pooled(fits: Outcomes, part: str = "test") -> tuple[Codes, Outputs, Codes]:
    """One part of each fold: the rows in the order they were given in, their outputs and folds."""
    scores, decisions = zip(*(getattr(outcome, part) for outcome in fits.values()), strict=True)
    outputs = Outputs(None if scores[0] is None else np.vstack(scores), np.concatenate(decisions))
    rows = np.concatenate([getattr(trial.split, part) for trial in fits])
    order, fold = np.argsort(rows), np.repeat(range(len(fits)), list(map(len, decisions)))
    return rows[order], outputs.take(order), fold[order]


def describe_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())


def trial_notes(outcomes: Outcomes) -> list[Statement]:
    """What failed or warned, once for each method and message."""
    counts = Counter(
        (Caveat.FAILED if outcome.error else Caveat.WARNED, trial.method.label, message)
        for trial, outcome in outcomes.items()
        for message in filter(None, [outcome.error, *outcome.warnings])
    )
    return [
        caveat.note(method=method, n_trials=count, message=message)
        for (caveat, method, message), count in counts.items()
    ]
