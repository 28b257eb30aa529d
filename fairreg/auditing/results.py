"""What an audit found, as plain data. `reports` adds the findings, figures and pages."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fairreg.auditing.sample import ModelOutputs, Sample
from fairreg.data.groups import JOINT, NOT_RECORDED
from fairreg.stats.contrasts import Contrast
from fairreg.stats.family import Disparity

OVERALL = "overall"  # The attribute under which a table holds all rows.


@dataclass(frozen=True)
class Subject:
    """The names of the model and of what it predicts, as far as they are known."""

    model: str | None = None
    target: str | None = None


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GroupResults:
    """What an audit of scores and one of values share. `Audit` describes each field."""

    gaps: pd.DataFrame
    groups: pd.DataFrame
    overall: pd.DataFrame
    sample: Sample
    n_boot: int
    n_tests: int
    disparities: tuple[Disparity, ...] = ()
    subject: Subject = Subject()
    notes: tuple[str, ...] = ()

    @property
    def missing(self) -> "pd.Series[int]":
        """How many rows are in a group "not recorded", by attribute."""
        unknown = self.sample.attributes.to_frame() == NOT_RECORDED
        unknown[JOINT] = unknown.any(axis=1)
        return unknown.sum().rename("missing").rename_axis("attribute")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class AuditResults(GroupResults):
    """One model's tables, and the checked arguments behind them."""

    summary: pd.DataFrame
    model: ModelOutputs
    cautions: tuple[str, ...] = ()
    extra_metrics: tuple[str, ...] = ()
    prevalences: tuple[Contrast, ...] = ()  # For each attribute by which prevalence differs.
    n_findings: int = 1  # How many findings share the verdict's chance of a false alarm.

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle without `disparities` has its verdicts in `gaps` alone, as users' metrics do."""
        vars(self).update({"extra_metrics": tuple(state["gaps"].index.unique("metric"))} | state)

    @property
    def threshold(self) -> float | None:
        """The threshold in use, or None where the top class is decided or decisions are given."""
        return self.model.threshold

    @property
    def results(self) -> pd.DataFrame:
        """`gaps` and `summary` in one table, with each attribute's rows together."""
        both = pd.concat([self.gaps.drop(columns="clearest"), self.summary])
        return both.iloc[pd.factorize(both.index.get_level_values(0))[0].argsort(kind="stable")]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ValueResults(GroupResults):
    """The tables of a number per case, and the rows that had none."""

    greater_is_better: bool | None
    n_without_value: int
    cautions: tuple[str, ...] = ()

    @property
    def results(self) -> pd.DataFrame:
        """The table `gaps`, without its column of words."""
        return self.gaps.drop(columns="clearest")


@dataclass(frozen=True, repr=False, eq=False)
class PairedResults:
    """Two models' results on the same rows, and the changes from the first to the second."""

    changes: pd.DataFrame
    before: AuditResults
    after: AuditResults
    groups: pd.DataFrame = field(kw_only=True)

    @property
    def results(self) -> pd.DataFrame:
        """The same table as `changes`."""
        return self.changes
