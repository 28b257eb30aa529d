"""What a trial is: a method with one setting on one split, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fairreg.benchmark.entries import Method
from fairreg.benchmark.protocol import Split
from fairreg.encoder import Encoder
from fairreg.groups import Codes, Floats
from fairreg.selection import Candidate, judge
from fairreg.training.data import Rows


@dataclass(frozen=True)
class Bench:
    """What all trials share. `order` lists the classes so that, of two, the positive is last."""

    rows: Rows
    encoder: Encoder
    order: Codes
    threshold: float | str
    epoch_selection: str | None = None

    @property
    def y(self) -> Codes:
        """Labels as positions in `order`."""
        return np.argsort(self.order)[self.rows.y]

    @property
    def binary(self) -> bool:
        return len(self.order) == 2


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
    """Columns follow `Bench.order`. `scores` is None for a method that only decides."""

    scores: Floats | None
    decisions: Codes


@dataclass(frozen=True)
class Outcome:
    """A finished trial, or the reason why it failed."""

    validation: Predictions | None = None
    test: Predictions | None = None
    threshold: float | None = None
    seconds: float = 0.0
    peak_mib: float | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None

    def candidate(self, bench: Bench, split: Split) -> Candidate:
        """The validation scores. Selection sees nothing else."""
        assert self.validation is not None and bench.rows.attributes is not None
        scores, decisions = self.validation.scores, self.validation.decisions
        scores = np.eye(len(bench.order))[decisions] if scores is None else scores
        attributes = bench.rows.attributes.take(split.validation)
        return judge(bench.y[split.validation], scores, decisions, attributes)
