"""What an audit found, as plain data. `reports` adds the statements, figures and pages.

A single label is the one part None. Tables of findings stand under an index level ``target``.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from fairreg.data.groups import JOINT, NOT_RECORDED
from fairreg.data.predictions import PredictedPart, Predictions
from fairreg.data.requirements import Floors
from fairreg.data.sample import Sample
from fairreg.data.targets import too_rare
from fairreg.metrics.metric import Metric
from fairreg.report.statements import Statement
from fairreg.report.statements.audit_changes import Errors
from fairreg.report.statements.audit_verdicts import describe_contrast
from fairreg.stats.contrasts import Contrast, Disparity
from fairreg.stats.gaps import Gap
from fairreg.stats.trends import Trend

OVERALL = "overall"  # The attribute under which a table holds all rows.
INTERVAL_COLUMNS = ["value", "low", "high"]
TEST_COLUMNS = ["noise_floor", "p_value", "p_adjusted", "exceeds_noise"]
TREND_COLUMNS = ["slope", "low", "high", "p_value", "p_adjusted", "exceeds_noise"]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GroupResults:
    """The groups of one part, or of a number per case. `Audit` describes the tables.

    `tested` holds the gaps by attribute and metric. `doubts` are the signs that the arguments are
    not what the audit takes them for.
    """

    sample: Sample
    tested: dict[str, dict[str, Gap]]
    disparities: tuple[Disparity, ...]
    groups: pd.DataFrame
    overall: pd.DataFrame
    doubts: tuple[Statement, ...]

    @property
    def each_gap(self) -> dict[tuple[str, str], Gap]:
        return {(by, name): gap for by, own in self.tested.items() for name, gap in own.items()}

    @property
    def n_tests(self) -> int:
        return sum(bool(gap.tests) for gap in self.each_gap.values())

    @cached_property
    def gaps(self) -> pd.DataFrame:
        columns = [*INTERVAL_COLUMNS, *TEST_COLUMNS, "higher_group", "lower_group", "quantity"]
        if "class" in self.groups.index.names:
            columns.append("class")
        if self.sample.within:
            columns.append("level")
        rows = {by: {n: gap.as_row() for n, gap in own.items()} for by, own in self.tested.items()}
        table = tabulate(self.sample, rows, [*columns, "clearest"])
        return table.assign(clearest=table["clearest"].map(describe_contrast, na_action="ignore"))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PartResults(GroupResults):
    """One label or finding. `prevalences` has each attribute by which prevalence differs."""

    predicted: PredictedPart
    summary: pd.DataFrame
    prevalences: tuple[Contrast, ...]
    metrics: dict[str, Metric]  # The user's own.
    each_trend: tuple[Trend, ...]

    @cached_property
    def trends(self) -> pd.DataFrame:
        each = self.each_trend
        keys = [[trend.attribute for trend in each], [trend.quantity for trend in each]]
        columns = {name: [getattr(trend, name) for trend in each] for name in TREND_COLUMNS}
        index = pd.MultiIndex.from_arrays(keys, names=["attribute", "quantity"])
        table = pd.DataFrame(columns, index).astype({"exceeds_noise": bool})
        table["per"] = ["unit" if trend.continuous else "level" for trend in each]
        if len(self.predicted.questions) > 1:
            table["class"] = [trend.label for trend in each]
        return table

    @property
    def results(self) -> pd.DataFrame:
        both = pd.concat([self.gaps.drop(columns="clearest"), self.summary])
        return both.iloc[pd.factorize(both.index.get_level_values(0))[0].argsort(kind="stable")]

    @cached_property
    def errors(self) -> Errors:
        return count_errors([self])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ValueResults(GroupResults):
    """The tables of a number per case, and how many rows had none."""

    greater_is_better: bool | None
    n_without_value: int
    n_boot: int
    model_name: str | None
    target_name: str | None
    notes: tuple[str, ...] = ()

    @property
    def missing(self) -> "pd.Series[int]":
        """How many rows are in a group "not recorded", by attribute."""
        return _count_unknown(self.sample)

    @property
    def results(self) -> pd.DataFrame:
        """The table `gaps`, without its column of words."""
        return self.gaps.drop(columns="clearest")


@dataclass(frozen=True, repr=False, eq=False)
class AuditResults:
    """One model's `parts`, whose verdicts allow for them all, and what they were made from.

    `required` holds the floors of each part that has any, even of one that could not be audited.
    """

    predictions: Predictions
    parts: dict[Any, PartResults]
    n_boot: int
    seed: int | None
    model_name: str | None = None
    target_name: str | None = None
    notes: tuple[str, ...] = ()
    required: dict[Any, Floors] = field(default_factory=dict)

    @property
    def several(self) -> bool:
        """Whether the parts are findings."""
        return self.predictions.target.findings

    @property
    def sample(self) -> Sample:
        return self.predictions.sample if self.several else self.parts[None].sample

    @property
    def missing(self) -> "pd.Series[int]":
        """How many rows are in a group "not recorded", by attribute."""
        return _count_unknown(self.sample)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        return under_targets({name: part.gaps for name, part in self.parts.items()})

    @cached_property
    def trends(self) -> pd.DataFrame:
        return under_targets({name: part.trends for name, part in self.parts.items()})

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


@dataclass(frozen=True, repr=False, eq=False)
class PartChanges:
    """One label or finding under two models. `PairedAudit` describes the tables."""

    before: PartResults
    after: PartResults
    changes: pd.DataFrame
    groups: pd.DataFrame
    trends: pd.DataFrame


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

    @cached_property
    def trends(self) -> pd.DataFrame:
        return under_targets({name: part.trends for name, part in self.parts.items()})

    @property
    def results(self) -> pd.DataFrame:
        """The same table as `changes`."""
        return self.changes


def under_targets(tables: Mapping[Any, pd.DataFrame], level: str = "target") -> pd.DataFrame:
    """The parts' tables as one. Findings get a first index level."""
    joined: pd.DataFrame = tables[None] if None in tables else pd.concat(tables, names=[level])
    return joined


def tabulate(sample: Sample, rows: Mapping[str, Any], columns: list[str]) -> pd.DataFrame:
    """Turn each grouping's rows, by metric, into one table."""
    tables = {
        name: pd.DataFrame(list(own.values()), pd.Index(list(own), name="metric"), columns)
        for name, own in rows.items()
    }
    return sample.stack(tables)


def count_errors(parts: Iterable[PartResults]) -> Errors:
    """Summed over the parts and their classes."""
    questions = [question for part in parts for question in part.predicted.questions]
    rows = ((q.truth, q.truth & ~q.decided, ~q.truth & q.decided) for q in questions)
    return Errors(*(sum(int(each.sum()) for each in kind) for kind in zip(*rows, strict=True)))


def _count_unknown(sample: Sample) -> "pd.Series[int]":
    unknown = sample.attributes.to_frame() == NOT_RECORDED
    if unknown.shape[1] > 1:
        unknown[JOINT] = unknown.any(axis=1)
    return unknown.sum().rename("missing").rename_axis("attribute")
