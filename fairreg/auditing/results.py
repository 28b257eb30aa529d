"""What an audit found, as plain data. `reports` adds the statements, figures and pages.

A single label is the one part None. Tables of findings stand under an index level ``target``.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fairreg.data.groups import JOINT, NOT_RECORDED
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.sample import Sample
from fairreg.data.targets import too_rare
from fairreg.metrics.metric import Metric
from fairreg.report.statements import Statement
from fairreg.stats.contrasts import Contrast, Disparity

OVERALL = "overall"  # The attribute under which a table holds all rows.


@dataclass(frozen=True)
class Subject:
    """The names of the model and of what it predicts, as far as they are known."""

    model: str | None = None
    target: str | None = None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GroupResults:
    """The groups of one part, or of a number per case. `Audit` describes the tables.

    `doubts` are the signs that the arguments are not what the audit takes them for.
    """

    sample: Sample
    gaps: pd.DataFrame
    groups: pd.DataFrame
    overall: pd.DataFrame
    n_tests: int
    disparities: tuple[Disparity, ...]
    doubts: tuple[Statement, ...]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ValueResults(GroupResults):
    """The tables of a number per case, and how many rows had none."""

    greater_is_better: bool | None
    n_without_value: int
    n_boot: int
    subject: Subject
    notes: tuple[str, ...] = ()

    @property
    def missing(self) -> "pd.Series[int]":
        """How many rows are in a group "not recorded", by attribute."""
        return _count_unknown(self.sample)

    @property
    def results(self) -> pd.DataFrame:
        """The table `gaps`, without its column of words."""
        return self.gaps.drop(columns="clearest")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PartResults(GroupResults):
    """One label or finding. `prevalences` has each attribute by which prevalence differs."""

    predicted: PredictedPart
    summary: pd.DataFrame
    prevalences: tuple[Contrast, ...]
    extra_metrics: tuple[str, ...]

    @property
    def results(self) -> pd.DataFrame:
        both = pd.concat([self.gaps.drop(columns="clearest"), self.summary])
        return both.iloc[pd.factorize(both.index.get_level_values(0))[0].argsort(kind="stable")]

    @property
    def n_cases(self) -> int:
        return sum(int(q.truth.sum()) for q in self.predicted.questions)

    @property
    def n_missed(self) -> int:
        return sum(int((q.truth & ~q.decided).sum()) for q in self.predicted.questions)

    @property
    def n_false_alarms(self) -> int:
        return sum(int((~q.truth & q.decided).sum()) for q in self.predicted.questions)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class AuditResults:
    """One model's `parts`, whose verdicts allow for them all, and what they were made from."""

    predictions: Predictions
    parts: dict[Any, PartResults]
    metrics: dict[str, Metric]
    n_boot: int
    seed: int | None
    subject: Subject
    notes: tuple[str, ...] = ()

    @property
    def several(self) -> bool:
        """Whether the parts are findings."""
        return self.predictions.target.findings

    @property
    def sample(self) -> Sample:
        return self.predictions.sample if self.several else self.parts[None].sample

    @cached_property
    def gaps(self) -> pd.DataFrame:
        return under_targets({name: part.gaps for name, part in self.parts.items()})

    @cached_property
    def summary(self) -> pd.DataFrame:
        return under_targets({name: part.summary for name, part in self.parts.items()})

    @cached_property
    def groups(self) -> pd.DataFrame:
        return under_targets({name: part.groups for name, part in self.parts.items()})

    @cached_property
    def overall(self) -> pd.DataFrame:
        table = under_targets({name: part.overall for name, part in self.parts.items()})
        return table.droplevel(1) if self.several else table

    @property
    def results(self) -> pd.DataFrame:
        """`gaps` and `summary` in one table, with each attribute's rows together."""
        return under_targets({name: part.results for name, part in self.parts.items()})

    @property
    def n_tests(self) -> int:
        return sum(part.n_tests for part in self.parts.values())

    @property
    def threshold(self) -> Any:
        """The threshold in use, or a Series with each finding's. None if there is none."""
        each = {name: part.predicted.point.threshold for name, part in self.parts.items()}
        if self.several and any(value is not None for value in each.values()):
            return pd.Series(each, dtype=float).rename_axis("target")
        return each.get(None)

    @property
    def too_rare(self) -> tuple[Any, ...]:
        """The findings with under 20 cases, or under 20 others."""
        return tuple(labels.name for labels in self.predictions.labels if too_rare(labels))

    @property
    def missing(self) -> "pd.Series[int]":
        """How many rows are in a group "not recorded", by attribute."""
        return _count_unknown(self.sample)


@dataclass(frozen=True, repr=False, eq=False)
class PartChanges:
    """One label or finding under two models. `PairedAudit` describes the tables."""

    before: PartResults
    after: PartResults
    changes: pd.DataFrame
    groups: pd.DataFrame


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PairedResults:
    """Two models' results on the same rows, and the changes from the first to the second."""

    before: AuditResults
    after: AuditResults
    parts: dict[Any, PartChanges]

    @cached_property
    def changes(self) -> pd.DataFrame:
        return under_targets({name: part.changes for name, part in self.parts.items()})

    @cached_property
    def groups(self) -> pd.DataFrame:
        return under_targets({name: part.groups for name, part in self.parts.items()})

    @property
    def results(self) -> pd.DataFrame:
        """The same table as `changes`."""
        return self.changes


def under_targets(tables: Mapping[Any, pd.DataFrame], level: str = "target") -> pd.DataFrame:
    """The parts' tables as one. Findings get a first index level."""
    joined: pd.DataFrame = tables[None] if None in tables else pd.concat(tables, names=[level])
    return joined


def distinct(table: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    """Leave out the intersection of a single attribute, which repeats it."""
    return table if len(sample.groupings) > 1 else table.drop(JOINT, level="attribute")


def name_of(column: object) -> str | None:
    """The name of a Series, if it has one in words."""
    name = getattr(column, "name", None)
    return name if isinstance(name, str) and name else None


def _count_unknown(sample: Sample) -> "pd.Series[int]":
    unknown = sample.attributes.to_frame() == NOT_RECORDED
    unknown[JOINT] = unknown.any(axis=1)
    return unknown.sum().rename("missing").rename_axis("attribute")
