"""What a trial is: a method with one setting on one split, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from fairreg.benchmark.design import Split
from fairreg.benchmark.entries import Method
from fairreg.data.groups import Codes, Flags, Floats
from fairreg.data.predictions import Predictions
from fairreg.data.rows import Rows
from fairreg.data.sample import Sample
from fairreg.data.targets import Target
from fairreg.encoders.base import Encoder
from fairreg.metrics.selection import SelectionRule


class Outputs(NamedTuple):
    """Columns follow `StudyData.target`. `scores` is None for a method that only decides."""

    scores: Floats | None
    decisions: Codes

    def take(self, rows: Codes | Flags) -> "Outputs":
        return Outputs(None if self.scores is None else self.scores[rows], self.decisions[rows])


@dataclass(frozen=True)
class StudyData:
    """What all trials share. In `target`, the positive one of two classes is the second.

    `external` has other hospitals' rows, which are only ever predicted. With `probes`, a trial
    also measures how well its features encode the attributes.
    """

    rows: Rows
    encoder: Encoder
    target: Target
    threshold: Any
    epoch_selection: SelectionRule | None = None
    external: Mapping[str, Rows] = field(default_factory=dict)
    probes: bool = False
    flagged_class: Any = None  # Among more than two that stay apart, the one with the threshold.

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
    def pos_label(self) -> Any:
        """The class that the threshold is for, if it is for one."""
        return (
            self.target.classes.tolist()[1] if self.target.shape == (1, 2) else self.flagged_class
        )

    @property
    def positive(self) -> int | None:
        """That class's code, or 1 for findings. Without one, no threshold applies."""
        if self.binary:
            return 1
        return None if self.flagged_class is None else self.target.positive(self.flagged_class)


@dataclass(frozen=True)
class Trial:
    method: Method
    params: Mapping[str, Any]
    split: Split

    def describe_params(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.params.items())


@dataclass(frozen=True)
class Outcome:
    """A finished trial, or the reason why it failed."""

    validation: Outputs | None = None
    test: Outputs | None = None
    threshold: float | list[float] | None = None
    seconds: float = 0.0
    peak_mib: float | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    outside: Mapping[str, Outputs] = field(default_factory=dict)
    encoding: list[float] | None = None  # For each attribute, on the validation rows.
