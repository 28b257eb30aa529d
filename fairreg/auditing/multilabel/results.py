"""What an audit of several findings found, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fairreg.auditing.reports import Audit, PairedAudit
from fairreg.auditing.results import Subject
from fairreg.auditing.sample import Sample


def under_targets(tables: Mapping[Any, pd.DataFrame], level: str = "target") -> pd.DataFrame:
    """The findings' tables as one, under a first index level."""
    joined: pd.DataFrame = pd.concat(tables, names=[level])
    return joined


def stack(each: Mapping[Any, Any], table: str) -> pd.DataFrame:
    """Each finding's table of this name, under a first index level ``target``."""
    return under_targets({name: getattr(own, table) for name, own in each.items()})


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FindingsResults:
    """`judged` is `by_target` with verdicts that allow for all the findings."""

    by_target: dict[Any, Audit]
    judged: dict[Any, Audit]
    cases: dict[Any, int]
    too_rare: tuple[Any, ...]
    sample: Sample
    subject: Subject
    notes: tuple[str, ...] = ()

    @cached_property
    def gaps(self) -> pd.DataFrame:
        return stack(self.judged, "gaps")

    @cached_property
    def summary(self) -> pd.DataFrame:
        return stack(self.judged, "summary")

    @cached_property
    def groups(self) -> pd.DataFrame:
        return stack(self.judged, "groups")

    @cached_property
    def overall(self) -> pd.DataFrame:
        return stack(self.judged, "overall").droplevel(1)

    @property
    def results(self) -> pd.DataFrame:
        """`gaps` and `summary` in one table."""
        return stack(self.judged, "results")

    @property
    def threshold(self) -> "pd.Series[float] | None":
        """Each finding's threshold, or None where decisions are given."""
        each = pd.Series({name: own.threshold for name, own in self.judged.items()}, dtype=float)
        return None if each.isna().all() else each.rename_axis("target")

    @property
    def n_tests(self) -> int:
        return sum(found.n_tests for found in self.judged.values())


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PairedFindingsResults:
    """The same for two models."""

    by_target: dict[Any, PairedAudit]
    judged: dict[Any, PairedAudit]
    before: FindingsResults
    after: FindingsResults

    @cached_property
    def changes(self) -> pd.DataFrame:
        return stack(self.judged, "changes")

    @cached_property
    def groups(self) -> pd.DataFrame:
        return stack(self.judged, "groups")

    @property
    def results(self) -> pd.DataFrame:
        """The same table as `changes`."""
        return self.changes
