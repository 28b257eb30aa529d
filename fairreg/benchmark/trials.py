"""What a trial is: a method with one setting on one split, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fairreg.auditing.compared_groups import without_tiny_groups
from fairreg.benchmark.entries import Method
from fairreg.benchmark.protocol import Split
from fairreg.data.groups import Attributes, Codes, Floats
from fairreg.data.rows import Rows
from fairreg.data.targets import Target
from fairreg.encoders.base import Encoder
from fairreg.metrics.selection import Candidate, SelectionRule, score_candidate


@dataclass(frozen=True)
class Bench:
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
    def attributes(self) -> Attributes:
        """The attributes that results are reported by: a missing value is a group too."""
        assert self.rows.attributes is not None
        return self.rows.attributes.with_unknown()

    def compared_groups(self, rows: Codes) -> Attributes:
        """`attributes` on some rows, without the groups that are too small there to count."""
        return without_tiny_groups(self.attributes.take(rows), self.rows.patients[rows])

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
    repeat: int

    def describe_params(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.params.items())


@dataclass(frozen=True)
class Predictions:
    """Columns follow `Bench.target`. `scores` is None for a method that only decides."""

    scores: Floats | None
    decisions: Codes


@dataclass(frozen=True)
class Outcome:
    """A finished trial, or the reason why it failed."""

    validation: Predictions | None = None
    test: Predictions | None = None
    threshold: float | list[float] | None = None
    seconds: float = 0.0
    peak_mib: float | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    outside: Mapping[str, Predictions] = field(default_factory=dict)
    encoding: list[float] | None = None  # For each attribute, on the validation rows.

    def candidate(self, bench: Bench, split: Split, rule: SelectionRule | None = None) -> Candidate:
        """The validation scores. Selection sees nothing else."""
        assert self.validation is not None
        scores, decisions = self.validation.scores, self.validation.decisions
        scores = bench.target.certain(decisions) if scores is None else scores
        y, attributes = bench.y[split.validation], bench.compared_groups(split.validation)
        return score_candidate(bench.target, y, scores, decisions, attributes, rule)
